//! The forms that name live stores.

use super::{
    ast::{Executor, ExprKind, Name, Origin},
    parser::Parser,
};
use crate::{
    backend::serving::{Live, Route},
    featureql::error::{Checked, Fault, code},
    text::duration,
};

impl Parser<'_> {
    /// `'name' [WITH (timeout='500ms', tables=ARRAY['t'])]`
    pub(super) fn executor(&mut self, has_tables: bool) -> Checked<ExprKind> {
        let span = self.peek().span;
        let name = self.text()?;
        if name.contains([':', '/', '@']) {
            let hint = "list it under `executors` of the serving backend, and write its name here";
            return Err(Fault::new(code::SOURCE, span, "a query cannot open an address of its own", hint));
        }
        let mut executor =
            Executor { route: Route { executor: name, timeout: None }, tables: has_tables.then(Vec::new) };
        if self.eat("WITH") {
            self.bracketed(|parser| parser.list(|parser| parser.executor_option(&mut executor)))?;
        }
        Ok(ExprKind::Executor(Box::new(executor)))
    }

    fn executor_option(&mut self, executor: &mut Executor) -> Checked<()> {
        if self.eat("TIMEOUT =") {
            let span = self.peek().span;
            let timeout = duration(&self.text()?).ok().filter(|timeout| !timeout.is_zero());
            let fault = || Fault::new(code::LITERAL, span, "this is not a timeout", "write '500ms' or '2s'");
            executor.route.timeout = Some(timeout.ok_or_else(fault)?);
            return Ok(());
        }
        let Some(tables) = &mut executor.tables else { return Err(self.unexpected("`timeout='500ms'`")) };
        if !self.eat("TABLES = ARRAY [") {
            return Err(self.unexpected("`tables=ARRAY['name']` or `timeout='500ms'`"));
        }
        *tables = self.list(Self::text)?;
        self.expect("]")
    }

    /// `KEY expr [FIELD expr] FROM source`
    pub(super) fn external_redis(&mut self) -> Checked<ExprKind> {
        self.expect("KEY")?;
        let mut keys = vec![self.expression()?];
        if self.eat("FIELD") {
            keys.push(self.expression()?);
        }
        self.expect("FROM")?;
        Ok(ExprKind::Redis(keys, self.name()?))
    }

    /// The inside of `VIEW(feature_view)`, or of `VIEW(source[table])`, which also gives that source.
    pub(super) fn view(&mut self, keyed: bool) -> Checked<(Origin, Option<Name>)> {
        let name = self.name()?;
        if !self.eat("[") {
            return Ok((Origin::Live(Live::View(name.written())), None));
        }
        if !keyed {
            let (message, hint) = ("an executor's table is read only by key", "use EXTERNAL_COLUMNS");
            return Err(Fault::new(code::BINDING, name.span, message, hint));
        }
        let table = self.table_name()?;
        self.expect("]")?;
        Ok((Origin::Table(table), Some(name)))
    }
}
