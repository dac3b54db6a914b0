//! Statements, clauses and items.

use super::{
    ast::{Direction, Item, Name, Query, SortKey, Statement, StatementKind, Subject},
    lexer::Kind,
    parser::Parser,
};
use crate::featureql::{
    error::{Checked, Fault, code},
    limits,
};

impl Parser<'_> {
    pub fn statements(&mut self) -> Checked<Vec<Statement>> {
        let mut statements = vec![self.statement()?];
        while self.eat(";") && self.peek().kind != Kind::End {
            if statements.len() == limits::STATEMENTS {
                return Err(Fault::past_limit(self.peek().span, limits::STATEMENTS, "statements"));
            }
            statements.push(self.statement()?);
        }
        self.expect_end()?;
        Ok(statements)
    }

    fn statement(&mut self) -> Checked<Statement> {
        let first = self.peek().span;
        let kind = match self.eat_any(&["CREATE", "DROP", "SHOW"]) {
            Some("CREATE") => self.create()?,
            Some("DROP") => self.drop_features()?,
            Some(_) => self.show()?,
            None => StatementKind::Query(self.query()?),
        };
        Ok(Statement { kind, span: self.since(first) })
    }

    fn not_featureql(&self, expected: &str) -> Fault {
        let hint = format!("write {expected} here; plain SQL must start with /* SQL */");
        Fault { hint, ..self.unexpected(expected) }
    }

    fn namespace(&mut self) -> Checked<Option<Name>> {
        self.eat("IN").then(|| self.name()).transpose()
    }

    fn create(&mut self) -> Checked<StatementKind> {
        let replace = self.eat("OR REPLACE");
        let first = self.peek().span;
        let (mut query, mut namespace) = (Query::default(), None);
        if self.eat("FEATURE") {
            let name = self.name()?;
            self.expect("AS")?;
            let expr = self.expression()?;
            query.returned.push(Item { span: self.since(name.span), names: vec![name], expr });
        } else if self.eat("FEATURES") {
            namespace = self.namespace()?;
            self.expect("AS")?;
            self.eat_any(&["SELECT", "RETURN"]).ok_or_else(|| self.unexpected("`SELECT`"))?;
            query.returned = self.list(Self::item)?;
        } else {
            return Err(self.not_featureql("`FEATURE` or `FEATURES`"));
        }
        if self.eat("FROM") {
            query.namespaces = self.list(Self::name)?;
        }
        query.span = self.since(first);
        Ok(StatementKind::Create { replace, namespace, query })
    }

    fn drop_features(&mut self) -> Checked<StatementKind> {
        self.eat_any(&["FEATURE", "FEATURES"])
            .ok_or_else(|| self.not_featureql("`FEATURE` or `FEATURES`"))?;
        let if_exists = self.eat("IF EXISTS");
        let namespace = self.namespace()?;
        let names = if namespace.is_some() { Vec::new() } else { self.list(Self::name)? };
        Ok(StatementKind::Drop { if_exists, names, namespace })
    }

    fn show(&mut self) -> Checked<StatementKind> {
        let first = self.peek().span;
        let (subject, namespace) = match self.eat_any(&["FEATURES", "DOCS"]) {
            Some("FEATURES") => (Subject::Features, self.namespace()?),
            Some(_) => (Subject::Docs, None),
            None => return Err(self.not_featureql("`FEATURES` or `DOCS`")),
        };
        let mut query = Query::default();
        if self.at("(") {
            query.returned = self.bracketed(|parser| {
                parser.expect("INCLUDE")?;
                parser.bracketed(|parser| parser.list(Self::item))
            })?;
        }
        self.presentation(&mut query)?;
        query.span = self.since(first);
        Ok(StatementKind::Show { subject, namespace, query })
    }

    pub fn query(&mut self) -> Checked<Query> {
        let first = self.peek().span;
        let mut query = Query::default();
        if self.eat_any(&["DEFINE", "WITH"]).is_some() {
            query.defined = self.list(Self::item)?;
            self.eat_any(&["RETURN", "SELECT"]).ok_or_else(|| self.unexpected("`,` or `RETURN`"))?;
        } else {
            self.eat_any(&["RETURN", "SELECT"]).ok_or_else(|| self.not_featureql("`DEFINE` or `RETURN`"))?;
        }
        query.distinct = self.eat("DISTINCT");
        query.returned = self.list(Self::item)?;
        if self.eat("FROM") {
            query.namespaces = self.list(Self::name)?;
        }
        if self.eat("FOR") {
            query.bindings = self.list(Self::item)?;
        }
        if let Some(item) = query.bindings.iter().find(|item| item.binding().is_none()) {
            let hint =
                "write `INPUT_NAME := BIND_VALUE(1)`, or BIND_VALUES, BIND_COLUMNS, BIND_SQL or BIND_KEYSET";
            return Err(Fault::new(code::BINDING, item.span, "FOR takes only bindings", hint));
        }
        self.presentation(&mut query)?;
        query.span = self.since(first);
        Ok(query)
    }

    fn presentation(&mut self, query: &mut Query) -> Checked<()> {
        query.filter = self.eat("WHERE").then(|| self.expression()).transpose()?;
        query.order = self.order_by()?;
        query.limit = self.eat("LIMIT").then(|| self.count()).transpose()?;
        query.offset = self.eat("OFFSET").then(|| self.count()).transpose()?;
        Ok(())
    }

    pub fn order_by(&mut self) -> Checked<Vec<SortKey>> {
        if !self.eat("ORDER BY") {
            return Ok(Vec::new());
        }
        self.list(|parser| {
            let expr = parser.expression()?;
            let descending = parser.eat_any(&["ASC", "DESC"]) == Some("DESC");
            let nulls_first = parser.eat_any(&["NULLS FIRST", "NULLS LAST"]) == Some("NULLS FIRST");
            Ok(SortKey { expr, direction: Direction { descending, nulls_first } })
        })
    }

    /// Whether `NAME :=` or `(A, B) :=` comes next.
    fn at_assignment(&self) -> bool {
        if !self.at("(") {
            return self.name_length(0) > 0 && self.is(self.name_length(0), ":=");
        }
        let end = (1..).find(|&at| !(self.is_word(at) || self.is(at, ",") || self.is(at, "."))).unwrap_or(0);
        self.is(end, ")") && self.is(end + 1, ":=")
    }

    fn item_names(&mut self) -> Checked<Vec<Name>> {
        if self.at("(") { self.bracketed(|parser| parser.list(Self::name)) } else { Ok(vec![self.name()?]) }
    }

    pub fn item(&mut self) -> Checked<Item> {
        let first = self.peek().span;
        let mut names = Vec::new();
        if self.at_assignment() {
            names = self.item_names()?;
            self.expect(":=")?;
        }
        let expr = self.expression()?;
        if names.is_empty() && self.eat("AS") {
            names = self.item_names()?;
        }
        let item = Item { names, expr, span: self.since(first) };
        match (item.names.len(), item.binding()) {
            (0, Some(_)) => {
                let hint = "write `INPUT_NAME := BIND_...`";
                Err(Fault::new(code::BINDING, item.span, "this binding names no input", hint))
            }
            (2.., None) => {
                let hint = "define each feature by itself";
                Err(Fault::new(code::SYNTAX, item.span, "only a binding takes several names", hint))
            }
            _ => Ok(item),
        }
    }
}
