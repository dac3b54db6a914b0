//! Syntax tree to text, in one layout. Comments move to the line above their item.

use std::fmt;

use rustc_hash::FxHashMap;

use super::{
    ast::*,
    lexer::{starts_word, word_length},
    parser::is_reserved,
};
use crate::{
    backend::serving::Live,
    featureql::{Span, limits},
    text::{sql_identifier, sql_string},
};

/// Full names to write instead of the names at these offsets, as they were spelled there.
pub type Renames = FxHashMap<(usize, String), String>;

const INDENT: &str = "    ";

pub fn format_script(script: &Script, text: &str) -> String {
    let mut writer = Writer { text, comments: &script.comments, multiline: true, ..Writer::default() };
    for statement in &script.statements {
        writer.statement(statement);
    }
    writer.comments_before(text.len(), "");
    writer.out.trim_end().to_owned() + "\n"
}

/// On one line.
pub fn format_expression(expr: &Expr, renames: Option<&Renames>) -> String {
    let mut writer = Writer { renames, ..Writer::default() };
    writer.open_ended(expr);
    writer.out
}

fn is_plain(word: &str) -> bool {
    word.starts_with(starts_word) && word_length(word) == word.len()
}

/// A name without dots, quoted if it has to be.
pub fn write_word(word: &str) -> String {
    if is_plain(word) && !is_reserved(word) { word.to_owned() } else { sql_identifier(word) }
}

/// A dotted name, each part quoted if it has to be.
pub fn write_name(name: &str) -> String {
    dotted(name.split('.'))
}

fn dotted<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    let word = |(index, part): (usize, &str)| {
        if index > 0 && is_plain(part) { part.to_owned() } else { write_word(part) }
    };
    parts.enumerate().map(word).collect::<Vec<_>>().join(".")
}

impl fmt::Display for Identifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&if self.quoted { sql_identifier(&self.text) } else { self.text.clone() })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Table(parts) => {
                write!(
                    out,
                    "TABLE({})",
                    parts.iter().map(Identifier::to_string).collect::<Vec<_>>().join(".")
                )
            }
            Origin::Sql(sql) => write!(out, "SQL({})", closable(sql)),
            Origin::Parquet(path) => out.write_str(&sql_string(path)),
            Origin::Live(Live::View(name)) => write!(out, "VIEW({})", write_name(name)),
            Origin::Live(Live::Redis(_)) => out.write_str("Redis"),
            Origin::Live(Live::Table(_, parts)) => write!(out, "the table {}", parts.join(".")),
        }
    }
}

/// A line comment at the end must not swallow the bracket after it.
pub fn closable(sql: &str) -> String {
    let ends_in_comment = sql.lines().last().is_some_and(|line| line.contains("--"));
    format!("{sql}{}", if ends_in_comment { "\n" } else { "" })
}

fn literal(literal: &Literal) -> String {
    match literal {
        Literal::Null => "NULL".to_owned(),
        Literal::Boolean(value) => value.to_string().to_uppercase(),
        Literal::Integer(digits) | Literal::Decimal(digits) | Literal::Double(digits) => digits.clone(),
        Literal::Text(text) => sql_string(text),
        Literal::Date(text) => format!("DATE {}", sql_string(text)),
        Literal::Timestamp(text) => format!("TIMESTAMP {}", sql_string(text)),
        Literal::Interval(text) => format!("INTERVAL {}", sql_string(text)),
    }
}

fn strength(expr: &Expr) -> u8 {
    match &expr.kind {
        ExprKind::Call(call) if !call.group.is_empty() => 0,
        ExprKind::Prefix("NOT", _) => precedence::NOT,
        ExprKind::Prefix(..) => precedence::SIGN,
        ExprKind::Postfix(..) => precedence::IS,
        ExprKind::Infix(operator, _) | ExprKind::Rounded(operator, ..) => precedence::of_infix(operator),
        ExprKind::Between { .. } | ExprKind::Among { .. } => precedence::MEMBERSHIP,
        // A dot after these would run into the number.
        ExprKind::Literal(Literal::Decimal(digits)) if digits.ends_with('.') => precedence::SIGN,
        _ => precedence::POSTFIX,
    }
}

#[derive(Default)]
struct Writer<'a> {
    out: String,
    text: &'a str,
    /// Those not yet written.
    comments: &'a [Span],
    renames: Option<&'a Renames>,
    multiline: bool,
    /// Where a name may be a row's field, whose letter case shows in results.
    keep_case: bool,
}

impl Writer<'_> {
    fn put(&mut self, text: &str) {
        self.out.push_str(text);
    }

    fn each<T>(&mut self, elements: &[T], mut write: impl FnMut(&mut Self, &T)) {
        for (index, element) in elements.iter().enumerate() {
            self.put(if index == 0 { "" } else { ", " });
            write(self, element);
        }
    }

    fn comments_before(&mut self, offset: usize, indent: &str) {
        while let Some(comment) = self.comments.first().filter(|comment| comment.start < offset) {
            self.out += &format!("{indent}{}\n", self.text[comment.start..comment.end].trim_end());
            self.comments = &self.comments[1..];
        }
    }

    fn statement(&mut self, statement: &Statement) {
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

    fn query(&mut self, query: &Query) {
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

    fn name(&mut self, name: &Name) {
        let text = match self.renames.and_then(|renames| renames.get(&(name.span.start, name.key()))) {
            Some(full) => match full.strip_suffix(&name.key()).filter(|_| self.keep_case) {
                Some(namespace) => write_name(&format!("{namespace}{}", name.written())),
                None => write_name(full),
            },
            None if self.keep_case => dotted(name.parts.iter().map(String::as_str)),
            None => {
                let parts: Vec<String> = name.parts.iter().map(|part| part.to_uppercase()).collect();
                dotted(parts.iter().map(String::as_str))
            }
        };
        self.put(&text);
    }

    fn keeping_case(&mut self, write: impl FnOnce(&mut Self)) {
        let outer = (self.keep_case, self.multiline);
        (self.keep_case, self.multiline) = (true, false);
        write(self);
        (self.keep_case, self.multiline) = outer;
    }

    fn field(&mut self, name: &Name) {
        self.keeping_case(|writer| writer.name(name));
    }

    /// An item of `ROW` or `EXTEND`.
    fn field_item(&mut self, item: &Item) {
        match (item.names.first(), item.expr.as_name()) {
            (None, Some(name)) => self.field(name),
            (None, None) => self.expr(&item.expr, 1),
            (Some(name), _) => {
                self.expr(&item.expr, 1);
                self.put(" AS ");
                self.field(name);
            }
        }
    }

    fn sort_key(&mut self, key: &SortKey) {
        self.expr(&key.expr, 1);
        self.put(if key.direction.descending { " DESC" } else { "" });
        self.put(if key.direction.nulls_first { " NULLS FIRST" } else { "" });
    }

    fn list(&mut self, exprs: &[Expr]) {
        self.each(exprs, |writer, expr| writer.expr(expr, 1));
    }

    /// In brackets if it holds together less tightly than `needed`.
    fn expr(&mut self, expr: &Expr, needed: u8) {
        let bracketed = strength(expr) < needed;
        self.put(if bracketed { "(" } else { "" });
        self.open_ended(expr);
        self.put(if bracketed { ")" } else { "" });
    }

    /// Where nothing follows that a `GROUP BY` could take for a key.
    fn open_ended(&mut self, expr: &Expr) {
        limits::recurse(|| self.kind(&expr.kind, strength(expr)));
    }

    fn after(&mut self, prefix: &str, expr: &Expr) {
        self.put(prefix);
        self.expr(expr, 1);
    }

    fn kind(&mut self, kind: &ExprKind, own: u8) {
        match kind {
            ExprKind::Literal(value) => self.put(&literal(value)),
            ExprKind::Name(name) => self.name(name),
            ExprKind::Prefix(operator, operand) => {
                self.put(if *operator == "NOT" { "NOT " } else { operator });
                self.expr(operand, own + 1);
            }
            ExprKind::Postfix(operator, operand) => {
                self.expr(operand, own);
                self.put(&format!(" {operator}"));
            }
            ExprKind::Infix(operator, operands) => self.infix(operator, &operands[..], own),
            ExprKind::Rounded(operator, places, operands) => {
                self.infix(&format!("{operator}.{places}"), &operands[..], own);
            }
            ExprKind::Between { negated, operands } => {
                self.infix(if *negated { "NOT BETWEEN" } else { "BETWEEN" }, &operands[..2], own);
                self.put(" AND ");
                self.expr(&operands[2], own + 1);
            }
            ExprKind::Among { operator, value, list } => {
                self.expr(value, own);
                self.put(&format!(" {operator} ("));
                self.list(list);
                self.put(")");
            }
            ExprKind::Case { subject, branches, otherwise } => {
                self.put("CASE");
                subject.iter().for_each(|subject| self.after(" ", subject));
                for (condition, result) in branches {
                    self.after(" WHEN ", condition);
                    self.after(" THEN ", result);
                }
                otherwise.iter().for_each(|otherwise| self.after(" ELSE ", otherwise));
                self.put(" END");
            }
            ExprKind::Array(elements) => {
                self.put("ARRAY[");
                self.list(elements);
                self.put("]");
            }
            ExprKind::Index(operands) => {
                self.expr(&operands[0], precedence::POSTFIX);
                self.put("[");
                match operands[1].as_name() {
                    Some(name) => self.field(name),
                    None => self.expr(&operands[1], 1),
                }
                self.put("]");
            }
            ExprKind::Call(call) => self.call(call),
            ExprKind::Type(ty) => {
                let start = self.out.len();
                self.type_expr(ty);
                let quoted = sql_string(&self.out.split_off(start));
                self.put(&format!("TYPE {quoted}"));
            }
            form => {
                self.open_form(form);
                self.put(")");
            }
        }
    }

    /// A form that looks like a call, up to its closing bracket.
    fn open_form(&mut self, form: &ExprKind) {
        match form {
            ExprKind::Cast { value, to, or_null } => {
                self.after(if *or_null { "TRY_CAST(" } else { "CAST(" }, value);
                self.put(" AS ");
                self.type_expr(to);
            }
            ExprKind::Row(items) => {
                self.put("ROW(");
                self.each(items, Self::field_item);
            }
            ExprKind::Input(ty) => {
                self.put("INPUT(");
                self.type_expr(ty);
            }
            ExprKind::External(columns) => self.columns("EXTERNAL_COLUMNS(", columns, self.multiline),
            ExprKind::Executor(executor) => {
                self.put(&format!("{}({}", executor.function(), sql_string(&executor.route.executor)));
                let tables = executor.tables.iter().filter(|tables| !tables.is_empty()).map(|tables| {
                    format!(
                        "tables=ARRAY[{}]",
                        Vec::from_iter(tables.iter().map(|it| sql_string(it))).join(", ")
                    )
                });
                let timeout = executor.route.timeout.map(humantime::format_duration);
                let options = Vec::from_iter(tables.chain(timeout.map(|it| format!("timeout='{it}'"))));
                if !options.is_empty() {
                    self.put(&format!(" WITH ({})", options.join(", ")));
                }
            }
            ExprKind::Redis(keys, source) => {
                ["EXTERNAL_REDIS(KEY ", " FIELD "]
                    .iter()
                    .zip(keys)
                    .for_each(|(word, key)| self.after(word, key));
                self.put(" FROM ");
                self.name(source);
            }
            ExprKind::Keyset(columns) => self.columns("KEYSET(", columns, false),
            ExprKind::Bind(Binding::Columns(columns)) => self.columns("BIND_COLUMNS(", columns, false),
            ExprKind::Bind(Binding::Value(value)) => self.after("BIND_VALUE(", value),
            ExprKind::Bind(Binding::Values(values)) => self.after("BIND_VALUES(", values),
            ExprKind::Bind(Binding::Sql(sql)) => self.put(&format!("BIND_SQL({}", closable(sql))),
            ExprKind::Bind(Binding::Keyset(name)) => {
                self.put("BIND_KEYSET(");
                self.name(name);
            }
            ExprKind::Extend(extend) => {
                self.after("EXTEND(", &extend.base);
                self.put(" WITH ");
                self.each(&extend.added, Self::field_item);
                self.put(" VIA ");
                self.each(&extend.via, Self::field);
                self.put(if extend.bound_to.is_empty() { "" } else { " BIND TO " });
                self.each(&extend.bound_to, Self::name);
            }
            ExprKind::Transform(rows, query) => {
                self.after("TRANSFORM(", rows);
                self.put(" USING (");
                self.keeping_case(|writer| writer.query(query));
                self.put(")");
            }
            ExprKind::Variant { target, replaced, with } => {
                self.after("VARIANT(", target);
                self.put(" REPLACING ");
                self.each(replaced, Self::name);
                self.put(" WITH ");
                self.list(with);
            }
            _ => self.put("ENTITY("),
        }
    }

    fn infix(&mut self, operator: &str, operands: &[Expr], own: u8) {
        self.expr(&operands[0], own);
        self.put(&format!(" {operator} "));
        self.expr(&operands[1], own + 1);
    }

    fn call(&mut self, call: &Call) {
        let (receiver, arguments) = call.arguments.split_at(usize::from(call.method));
        if let [receiver] = receiver {
            self.expr(receiver, precedence::POSTFIX);
            self.put(".");
        }
        self.put(&call.name);
        self.put(if call.distinct { "(DISTINCT " } else { "(" });
        self.put(if call.star { "*" } else { "" });
        match arguments {
            [only] if call.order.is_empty() => self.open_ended(only),
            _ => self.list(arguments),
        }
        self.put(if call.children.is_empty() { "" } else { " FOR " });
        self.each(&call.children, Self::name);
        self.put(if call.order.is_empty() { "" } else { " ORDER BY " });
        self.each(&call.order, Self::sort_key);
        self.put(")");
        for (keyword, predicate) in [(" FILTER (WHERE ", &call.filter), (" WITHIN (WHERE ", &call.within)] {
            if let Some(predicate) = predicate {
                self.after(keyword, predicate);
                self.put(")");
            }
        }
        if let Some(over) = &call.over {
            self.over(over);
        }
        if !call.group.is_empty() {
            let names_only = call.group.iter().all(|key| key.as_name().is_some());
            self.put(if names_only { " GROUP BY " } else { " GROUP BY (" });
            self.list(&call.group);
            self.put(if names_only { "" } else { ")" });
        }
    }

    fn over(&mut self, over: &Over) {
        self.put(if over.partition.is_empty() { " OVER (" } else { " OVER (PARTITION BY " });
        self.list(&over.partition);
        let mut gap = if over.partition.is_empty() { "" } else { " " };
        if !over.order.is_empty() {
            self.put(&format!("{gap}ORDER BY "));
            self.each(&over.order, Self::sort_key);
            gap = " ";
        }
        if let Some(frame) = &over.frame {
            self.put(&format!("{gap}{}", frame.spell(literal)));
        }
        self.put(")");
    }

    fn columns(&mut self, opening: &str, columns: &Columns, one_a_line: bool) {
        let gap = if one_a_line { format!("\n{INDENT}{INDENT}") } else { " ".to_owned() };
        self.put(opening);
        for (index, column) in columns.columns.iter().enumerate() {
            self.put(if index == 0 { "" } else { "," });
            self.put(if index == 0 && !one_a_line { "" } else { &gap });
            self.put(&column.name.to_string());
            if let Some(ty) = &column.ty {
                self.put(" ");
                self.type_expr(ty);
            }
            column.bound_to.iter().for_each(|key| self.after(" BIND TO ", key));
        }
        match (&columns.via, &columns.origin) {
            (Some(source), Origin::Table(parts)) => {
                self.put(&format!("{gap}FROM VIEW("));
                self.name(source);
                self.put(&format!(
                    "[{}])",
                    Vec::from_iter(parts.iter().map(Identifier::to_string)).join(".")
                ));
            }
            (_, origin) => self.put(&format!("{gap}FROM {origin}")),
        }
        if one_a_line {
            self.put(&format!("\n{INDENT}"));
        }
    }

    fn type_expr(&mut self, ty: &TypeExpr) {
        match ty {
            TypeExpr::Scalar(ty, entity) => {
                self.put(&ty.to_string());
                if let Some(entity) = entity {
                    self.put("#");
                    self.name(entity);
                }
            }
            TypeExpr::Array(element) => {
                self.put("ARRAY(");
                self.type_expr(element);
                self.put(")");
            }
            TypeExpr::Row(fields) => {
                self.put("ROW(");
                self.each(fields, |writer, (name, ty)| {
                    writer.put(&format!("{} ", write_word(&name.written())));
                    writer.type_expr(ty);
                });
                self.put(")");
            }
        }
    }
}
