//! Statements and their clauses, an item on each line.

use super::{INDENT, Writer};
use crate::featureql::{Span, syntax::ast::*};

impl Writer<'_> {
    pub(super) fn comments_before(&mut self, offset: usize, indent: &str) {
        while let Some(comment) = self.comments.first().filter(|comment| comment.start < offset) {
            self.out += &format!("{indent}{}\n", self.text[comment.start..comment.end].trim_end());
            self.comments = &self.comments[1..];
        }
    }

    pub(super) fn statement(&mut self, statement: &Statement) {
        self.comments_before(statement.span.start, "");
        match &statement.kind {
            StatementKind::Query(query) => self.query(query),
            StatementKind::Create { replace, namespace, query } => {
                self.put(if *replace { "CREATE OR REPLACE FEATURES" } else { "CREATE FEATURES" });
                self.namespace(namespace);
                self.put(" AS\n");
                self.items("SELECT", &query.returned);
                self.later_clauses(query);
            }
            StatementKind::Drop { if_exists, names, namespace } => {
                self.put(if *if_exists { "DROP FEATURES IF EXISTS" } else { "DROP FEATURES" });
                self.namespace(namespace);
                self.put(if names.is_empty() { "" } else { " " });
                self.each(names, Self::name);
            }
            StatementKind::Show { subject, namespace, query } => {
                self.put(if *subject == Subject::Docs { "SHOW DOCS" } else { "SHOW FEATURES" });
                self.namespace(namespace);
                if !query.returned.is_empty() {
                    self.items(" (INCLUDE (", &query.returned);
                    self.put("\n))");
                }
                self.later_clauses(query);
            }
            StatementKind::Hybrid { parts, tail } => {
                self.put("/* SQL */");
                for (index, (sql, query)) in parts.iter().enumerate() {
                    self.out += &format!("{}FEATUREQL/*\n", &self.text[sql.start..sql.end]);
                    self.query(query);
                    self.put("\n");
                    self.comments_before(parts.get(index + 1).map_or(tail, |(sql, _)| sql).start, "");
                    self.put("*/");
                }
                self.out += &self.text[tail.start..tail.end];
                return;
            }
        }
        self.put(";\n");
    }

    fn namespace(&mut self, namespace: &Option<Name>) {
        if let Some(namespace) = namespace {
            self.put(" IN ");
            self.name(namespace);
        }
    }

    pub(super) fn query(&mut self, query: &Query) {
        if !query.defined.is_empty() {
            self.items("DEFINE", &query.defined);
            self.line_break();
        }
        self.items(if query.distinct { "RETURN DISTINCT" } else { "RETURN" }, &query.returned);
        self.later_clauses(query);
    }

    fn later_clauses(&mut self, query: &Query) {
        if !query.namespaces.is_empty() {
            self.line_break();
            self.put("FROM ");
            self.each(&query.namespaces, Self::name);
        }
        if !query.bindings.is_empty() {
            self.line_break();
            self.items("FOR", &query.bindings);
        }
        if let Some(filter) = &query.filter {
            self.line_break();
            self.put("WHERE");
            self.start_line(filter.span);
            self.expr(filter, 1);
        }
        if let Some(last) = query.order.last() {
            self.line_break();
            self.put("ORDER BY");
            self.start_line(last.expr.span);
            self.each(&query.order, Self::sort_key);
        }
        for (keyword, count) in [("LIMIT", query.limit), ("OFFSET", query.offset)] {
            if let Some(count) = count {
                self.line_break();
                self.put(&format!("{keyword} {count}"));
            }
        }
    }

    fn line_break(&mut self) {
        self.put(if self.multiline { "\n" } else { " " });
    }

    fn start_line(&mut self, content: Span) {
        self.line_break();
        if self.multiline {
            self.comments_before(content.end, INDENT);
            self.put(INDENT);
        }
    }

    fn items(&mut self, keyword: &str, items: &[Item]) {
        self.put(keyword);
        for (index, item) in items.iter().enumerate() {
            self.put(if index == 0 { "" } else { "," });
            self.start_line(item.span);
            match item.names.as_slice() {
                [] => {}
                [name] => self.name(name),
                names => {
                    self.put("(");
                    self.each(names, Self::name);
                    self.put(")");
                }
            }
            self.put(if item.names.is_empty() { "" } else { " := " });
            match items.get(index + 1) {
                Some(next) if next.names.is_empty() => self.expr(&item.expr, 1),
                _ => self.open_ended(&item.expr),
            }
        }
    }
}
