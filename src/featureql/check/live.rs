//! Lookups through executors.

use super::{Checker, Meaning};
use crate::{
    backend::serving::Live,
    featureql::{
        Identifier, Origin, Span, Type,
        dag::{NodeId, Op},
        error::{Checked, Fault, code},
        syntax::ast::{Columns, Executor, Expr, Name},
    },
};

impl<'a> Checker<'a> {
    fn executor(&mut self, name: &Name, has_tables: bool) -> Checked<Executor> {
        let id = self.resolve(name)?;
        match self.meaning(id, name.span)? {
            Meaning::Executor(executor) if executor.tables.is_some() == has_tables => Ok(executor),
            _ => {
                let form = if has_tables { "SOURCE_JDBC" } else { "SOURCE_REDIS" };
                let hint = format!("declare one: `{} := {form}('executor')`", name.key());
                Err(Fault::new(code::TYPE, name.span, format!("{} is not a {form}", name.key()), hint))
            }
        }
    }

    pub(super) fn origin_of(&mut self, declared: &Columns) -> Checked<Origin> {
        let (Some(source), Origin::Table(parts)) = (&declared.via, &declared.origin) else {
            return Ok(declared.origin.clone());
        };
        let Executor { route, tables } = self.executor(source, true)?;
        let parts: Vec<String> = parts.iter().map(Identifier::folded).collect();
        let (table, tables) = (parts.join("."), tables.unwrap_or_default());
        if !tables.is_empty() && !tables.iter().any(|listed| listed.eq_ignore_ascii_case(&table)) {
            let hint = format!("add it to its `tables`, which are {}", tables.join(", "));
            let message = format!("{} has no table {table}", source.key());
            return Err(Fault::new(code::SOURCE, declared.origin_span, message, hint));
        }
        Ok(Origin::Live(Live::Table(route, parts)))
    }

    /// `operands` are the key and perhaps a field.
    pub(super) fn redis(&mut self, operands: &'a [Expr], source: &Name, span: Span) -> Checked<NodeId> {
        let origin = Origin::Live(Live::Redis(self.executor(source, false)?.route));
        let column = |name: &str| (Identifier { text: name.to_owned(), quoted: false }, Type::Varchar);
        let mut keys = Vec::new();
        for operand in operands {
            let key = self.expr(operand)?;
            if !matches!(self.dag[key].ty.base(), Type::Varchar | Type::Null) {
                let message = format!("Redis's keys and fields are VARCHAR, not {}", self.dag[key].ty);
                return Err(Fault::new(code::TYPE, operand.span, message, "write 'prefix:' || ID::VARCHAR"));
            }
            keys.push(key);
        }
        let key_columns = ["key", "field"].map(column);
        let source = self.source(origin, &key_columns[..keys.len()], &keys, span)?;
        let column = self.dag.sources[source].columns.insert_full(column("value")).0;
        Ok(self.dag.add(Op::Lookup { source, column }, keys, Type::Varchar))
    }
}
