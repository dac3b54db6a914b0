//! Makes portable setup run on each server, and keeps what it creates inside its private database.
//!
//! Only tables' definitions, the rows of `INSERT ... VALUES` and the names of schemas are touched.

use std::{borrow::Cow, ops::Range};

use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;

use crate::backend::{
    Cause, EngineError,
    tokens::{Kind, Token, span, statements, tokenize},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    Postgres,
    Trino,
    BigQuery,
}

impl Flavor {
    pub fn kind(self) -> &'static str {
        match self {
            Flavor::Postgres => "postgres",
            Flavor::Trino => "trino",
            Flavor::BigQuery => "bigquery",
        }
    }

    /// A column's type as this engine spells it. One that is not standard stays as it is.
    fn type_name(self, sql: &str, tokens: &[Token]) -> String {
        use Flavor::*;
        if let [element @ .., open, close] = tokens
            && open.is_mark(b'[')
            && close.is_mark(b']')
        {
            let element = self.type_name(sql, element);
            return match self {
                Postgres => format!("{element}[]"),
                Trino => format!("ARRAY({element})"),
                BigQuery => format!("ARRAY<{element}>"),
            };
        }
        let bracket = tokens.iter().position(|token| token.is_mark(b'(')).unwrap_or(tokens.len());
        let (name, size) = (sql[span(&tokens[..bracket])].to_uppercase(), &sql[span(&tokens[bracket..])]);
        match (self, name.as_str(), size) {
            (BigQuery, "BIGINT" | "INTEGER" | "INT" | "SMALLINT" | "TINYINT", "") => "INT64",
            (BigQuery, "DOUBLE" | "DOUBLE PRECISION" | "REAL" | "FLOAT", "") => "FLOAT64",
            (BigQuery, "VARCHAR" | "TEXT" | "CHARACTER VARYING", _) => "STRING",
            (BigQuery, "TIMESTAMP", _) => "DATETIME",
            (BigQuery, "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", _) => "TIMESTAMP",
            (BigQuery, "DECIMAL" | "NUMERIC", "") => "BIGNUMERIC(18,3)",
            (BigQuery, "DECIMAL" | "NUMERIC", _) => return format!("BIGNUMERIC{size}"),
            (Postgres, "DOUBLE", "") => "DOUBLE PRECISION",
            (Postgres, "TINYINT", "") => "SMALLINT",
            (Trino, "TEXT", "") => "VARCHAR",
            (Trino, "FLOAT", "") => "REAL",
            (Trino, "DECIMAL" | "NUMERIC", "") => "DECIMAL(18,3)",
            (Trino, "NUMERIC", _) => return format!("DECIMAL{size}"),
            (Trino, "TIMESTAMP", "") => "TIMESTAMP(6)",
            (Trino, "TIMESTAMPTZ", "") => "TIMESTAMP(6) WITH TIME ZONE",
            _ => &sql[span(tokens)],
        }
        .to_owned()
    }
}

/// A private database. Where that is only a schema, each schema that a test makes is another beside it.
pub struct Namespace {
    pub name: String,
    flavor: Flavor,
    catalog: Option<String>,
    verbatim: bool,
    made: Mutex<Made>,
}

/// By their lower-case names.
#[derive(Default)]
struct Made {
    schemas: IndexSet<String>,
    /// `table` or `schema.table`, with the name and type of each declared column.
    tables: IndexMap<String, Vec<(String, String)>>,
}

type Edits = Vec<(Range<usize>, String)>;

const CONSTRAINTS: [&str; 6] = ["primary", "unique", "foreign", "references", "check", "constraint"];

impl Namespace {
    pub fn new(name: String, flavor: Flavor, catalog: Option<&str>, verbatim: bool) -> Namespace {
        Namespace { name, flavor, catalog: catalog.map(str::to_lowercase), verbatim, made: Mutex::default() }
    }

    /// What the server holds for it.
    pub fn created(&self) -> Vec<String> {
        let made = self.made.lock();
        made.schemas
            .iter()
            .map(|schema| format!("{}_{schema}", self.name))
            .chain([self.name.clone()])
            .collect()
    }

    /// An error in the test's own names. If its database is gone, the server has restarted and lost it.
    pub fn reword(&self, mut error: EngineError) -> EngineError {
        let is_gone = ["' does not exist", " does not exist", " not found"];
        if is_gone.iter().any(|words| error.message.contains(&format!("{}{words}", self.name))) {
            error.cause = Cause::Transient;
        }
        error.message = error.message.replace(&format!("{}_", self.name), "");
        error
    }

    pub fn adapt<'s>(&self, sql: &'s str) -> Cow<'s, str> {
        if self.verbatim && self.catalog.is_none() {
            return Cow::Borrowed(sql);
        }
        let (mut tokens, mut edits, mut made) = (tokenize(sql), Edits::new(), self.made.lock());
        // BigQuery's quotes may go around a whole dotted name, which then reads as it does without them.
        tokens.retain(|token| !token.is_mark(b'`'));
        for statement in statements(&tokens) {
            let target = target(statement);
            if let Some((kind, name)) = &target {
                self.define(sql, statement, (kind, name.clone()), &mut made, &mut edits);
            }
            if self.catalog.is_some() {
                self.qualify(statement, target, &mut made, &mut edits);
            }
        }
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut adapted, mut done) = (String::new(), 0);
        for (range, text) in edits {
            // An edit inside text that another has replaced is moot.
            if let Some(kept) = sql.get(done..range.start) {
                adapted.extend([kept, &text]);
                done = range.end;
            }
        }
        Cow::Owned(adapted + &sql[done..])
    }

    /// Adapts a statement that makes or fills the table whose name is at these tokens.
    fn define(
        &self,
        sql: &str,
        tokens: &[Token],
        (kind, name): (&str, Range<usize>),
        made: &mut Made,
        edits: &mut Edits,
    ) {
        let (table, rest) = (dotted(&tokens[name.clone()]).join("."), &tokens[name.end..]);
        if tokens[0].is_word("create") && kind != "schema" {
            let mut columns = Vec::new();
            if kind == "table" && !self.verbatim {
                self.replace_table(sql, &tokens[..name.end], name.start, edits);
                columns = self.columns(sql, rest, edits);
            }
            made.tables.insert(table, columns);
        } else if tokens[0].is_word("insert")
            && self.flavor != Flavor::Postgres
            && let Some(columns) = made.tables.get(&table)
        {
            self.type_values(sql, rest, columns, edits);
        }
    }

    /// `CREATE OR REPLACE TABLE`, which BigQuery alone has everywhere.
    fn replace_table(&self, sql: &str, head: &[Token], name: usize, edits: &mut Edits) {
        if self.flavor != Flavor::BigQuery && head[1].is_word("or") {
            let own = match &dotted(&head[name..])[..] {
                [schema, table] if self.catalog.is_some() => {
                    format!("\"{}_{schema}\".\"{table}\"", self.name)
                }
                [_] | [_, _] => sql[span(&head[name..])].to_owned(),
                _ => return,
            };
            edits.push((span(&head[..3]), format!("DROP TABLE IF EXISTS {own}; CREATE")));
        }
    }

    /// Respells the types in a list of columns, and leaves out constraints where the engine has none.
    fn columns(&self, sql: &str, tokens: &[Token], edits: &mut Edits) -> Vec<(String, String)> {
        let is_constraint = |token: &Token| CONSTRAINTS.iter().any(|word| token.is_word(word));
        let ends_type = |token: &Token| {
            is_constraint(token)
                || ["not", "null", "default", "collate"].iter().any(|word| token.is_word(word))
        };
        let (mut columns, mut end) = (Vec::new(), 0);
        for item in listed(tokens).0 {
            let is_lacking =
                |it: &Token| is_constraint(it) || (self.flavor == Flavor::Trino && it.is_word("not"));
            let constraint = item.iter().position(is_lacking).filter(|_| self.flavor != Flavor::Postgres);
            let default = item.iter().position(|token| token.is_word("default"));
            let whole = span(item);
            match constraint {
                Some(0) => edits.extend((end > 0).then(|| (end..whole.end, String::new()))),
                Some(at) => {
                    let until = default.filter(|default| *default > at).unwrap_or(item.len());
                    edits.push((span(&item[at..until]), String::new()))
                }
                None => {}
            }
            end = whole.end;
            let written = &item[1..item.iter().position(ends_type).unwrap_or(item.len()).max(1)];
            if !written.is_empty() {
                let type_name = self.flavor.type_name(sql, written);
                edits.push((span(written), type_name.clone()));
                columns.push((item[0].value().to_lowercase(), type_name));
            }
        }
        columns
    }

    /// These engines do not read quoted text as a date or a number, and BigQuery quotes text its own way.
    fn type_values(&self, sql: &str, tokens: &[Token], columns: &[(String, String)], edits: &mut Edits) {
        let (named, rest) = listed(tokens);
        let find =
            |name: &&[Token]| columns.iter().find(|(column, _)| name[0].value().to_lowercase() == *column);
        let columns: Vec<_> = if named.is_empty() {
            columns.iter().map(Some).collect()
        } else {
            named.iter().map(find).collect()
        };
        let mut rows = rest.split_first().filter(|(first, _)| first.is_word("values")).map(|(_, rows)| rows);
        while let Some((cells, after)) = rows.map(listed) {
            for (cell, (_, type_name)) in
                cells.iter().zip(&columns).filter_map(|(cell, it)| Some((cell, (*it)?)))
            {
                edits.extend(self.typed(sql, cell, type_name).map(|typed| (span(cell), typed)));
            }
            rows = after.split_first().filter(|(first, _)| first.is_mark(b',')).map(|(_, rows)| rows);
        }
    }

    fn typed(&self, sql: &str, cell: &[Token], type_name: &str) -> Option<String> {
        let is_text =
            ["VARCHAR", "CHAR", "STRING"].iter().any(|name| type_name.to_uppercase().starts_with(name));
        match (self.flavor, cell) {
            (Flavor::Trino, [text]) if text.kind == Kind::Text && !is_text => {
                Some(format!("CAST({} AS {type_name})", text.source))
            }
            (Flavor::Trino, [open, ..]) if open.is_mark(b'[') => Some(format!("ARRAY{}", &sql[span(cell)])),
            (Flavor::BigQuery, [.., text])
                if text.kind == Kind::Text && cell.len() <= 2 && !type_name.contains("INTERVAL") =>
            {
                let text = crate::text::backslash_string(&text.value(), '\'');
                let unsized_type = type_name.split('(').next().unwrap_or(type_name);
                Some(if is_text { text } else { format!("CAST({text} AS {unsized_type})") })
            }
            _ => None,
        }
    }

    /// Moves the schemas that a statement writes to, and those that the test has made, beside the private one.
    fn qualify(
        &self,
        tokens: &[Token],
        target: Option<(&str, Range<usize>)>,
        made: &mut Made,
        edits: &mut Edits,
    ) {
        let mut at = 0;
        while at < tokens.len() {
            let name = at..at + name_length(&tokens[at..]);
            at = name.end.max(at + 1);
            let parts = dotted(&tokens[name.clone()]);
            let before = name.start.checked_sub(1).map(|before| &tokens[before]);
            let follows = |words: &[&str]| before.is_some_and(|it| words.iter().any(|word| it.is_word(word)));
            let written = target.as_ref().filter(|(_, target)| *target == name).map(|(kind, _)| *kind);
            let is_schema = written == Some("schema") || (name.start == 1 && follows(&["use"]));
            let has_catalog =
                parts.len() > 2 - usize::from(is_schema) && parts.first() == self.catalog.as_ref();
            let skipped = usize::from(has_catalog);
            let Some(schema) = parts.get(skipped) else { continue };
            let is_whole = parts.len() - skipped == 2 - usize::from(is_schema);
            if is_whole && written.is_some() {
                made.schemas.insert(schema.clone());
            }
            let is_table =
                || parts.get(skipped..skipped + 2).is_some_and(|it| made.tables.contains_key(&it.join(".")));
            if made.schemas.contains(schema)
                && (is_table() || is_whole && (is_schema || written.is_some() || follows(&["from", "join"])))
            {
                let token = &tokens[name.start + 2 * skipped];
                let quote = if token.kind == Kind::QuotedName { &token.source[..1] } else { "" };
                let inner = token.source.trim_matches('"').to_lowercase();
                edits.push((
                    span(std::slice::from_ref(token)),
                    format!("{quote}{}_{inner}{quote}", self.name),
                ));
            }
        }
    }
}

/// The kind of thing that a statement writes to, and which of its tokens name it.
fn target(tokens: &[Token]) -> Option<(&'static str, Range<usize>)> {
    const WRITES: [&str; 8] = ["create", "drop", "alter", "insert", "delete", "update", "merge", "truncate"];
    const BEFORE_NAME: [&str; 13] = [
        "or",
        "replace",
        "temp",
        "temporary",
        "materialized",
        "table",
        "view",
        "schema",
        "if",
        "not",
        "exists",
        "into",
        "from",
    ];
    WRITES.iter().find(|word| tokens[0].is_word(word))?;
    let start =
        1 + tokens[1..].iter().take_while(|it| BEFORE_NAME.iter().any(|word| it.is_word(word))).count();
    let kind = ["schema", "view", "table"]
        .into_iter()
        .find(|kind| tokens[..start].iter().any(|it| it.is_word(kind)));
    let length = name_length(&tokens[start..]);
    (length > 0).then_some((kind.unwrap_or_default(), start..start + length))
}

/// How many tokens the dotted name at the start has.
fn name_length(tokens: &[Token]) -> usize {
    let is_name = |token: &Token| matches!(token.kind, Kind::Word | Kind::QuotedName);
    if !tokens.first().is_some_and(is_name) {
        return 0;
    }
    1 + 2 * tokens[1..]
        .as_chunks()
        .0
        .iter()
        .take_while(|[dot, name]| dot.is_mark(b'.') && is_name(name))
        .count()
}

fn dotted(name: &[Token]) -> Vec<String> {
    name.iter().step_by(2).map(|part| part.value().to_lowercase()).collect()
}

/// The items of the bracketed list at the start, if there is one, and what follows it.
fn listed<'t, 'a>(tokens: &'t [Token<'a>]) -> (Vec<&'t [Token<'a>]>, &'t [Token<'a>]) {
    let (mut items, mut start, mut depth) = (Vec::new(), 1, 0);
    for (at, token) in tokens.iter().enumerate().take_while(|_| tokens[0].is_mark(b'(')) {
        depth += i32::from(token.is_mark(b'(') || token.is_mark(b'['));
        depth -= i32::from(token.is_mark(b')') || token.is_mark(b']'));
        if depth == 0 || (depth == 1 && token.is_mark(b',')) {
            items.extend(Some(&tokens[start..at]).filter(|item| !item.is_empty()));
            start = at + 1;
        }
        if depth == 0 {
            return (items, &tokens[start..]);
        }
    }
    (Vec::new(), tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETUP: &str = "CREATE SCHEMA shop; \
        CREATE TABLE shop.t (id INT PRIMARY KEY, x DOUBLE NOT NULL, at TIMESTAMP, s TEXT, UNIQUE (x, s)); \
        INSERT INTO shop.t (s, at) VALUES ('it''s', '2024-01-01'), (NULL, NULL)";

    fn adapted(flavor: Flavor, sql: &str) -> String {
        let catalog = (flavor != Flavor::Postgres).then_some("memory");
        Namespace::new("own".to_owned(), flavor, catalog, false).adapt(sql).into_owned()
    }

    #[test]
    fn one_setup_suits_each_engine() {
        assert_eq!(adapted(Flavor::Postgres, SETUP), SETUP.replace("DOUBLE", "DOUBLE PRECISION"));
        assert_eq!(
            adapted(Flavor::Trino, SETUP),
            "CREATE SCHEMA own_shop; CREATE TABLE own_shop.t (id INT , x DOUBLE , at TIMESTAMP(6), s VARCHAR); \
             INSERT INTO own_shop.t (s, at) VALUES ('it''s', CAST('2024-01-01' AS TIMESTAMP(6))), (NULL, NULL)"
        );
        assert_eq!(
            adapted(Flavor::BigQuery, SETUP),
            "CREATE SCHEMA own_shop; CREATE TABLE own_shop.t (id INT64 , x FLOAT64 NOT NULL, at DATETIME, s STRING); \
             INSERT INTO own_shop.t (s, at) VALUES ('it\\'s', CAST('2024-01-01' AS DATETIME)), (NULL, NULL)"
        );
    }

    #[test]
    fn a_test_reads_the_users_schemas_but_never_writes_to_them() {
        for (written, sent) in [
            (
                "SELECT sales.x FROM sales.t, tpch.tiny.nation",
                "SELECT sales.x FROM sales.t, tpch.tiny.nation",
            ),
            ("DROP SCHEMA IF EXISTS sales CASCADE", "DROP SCHEMA IF EXISTS own_sales CASCADE"),
            ("DROP TABLE `sales.t`", "DROP TABLE `own_sales.t`"),
            ("DELETE FROM memory.\"Sales\".t", "DELETE FROM memory.\"own_sales\".t"),
            (
                "CREATE TABLE s.t AS SELECT s.x FROM u s; SELECT s.x FROM u s, s.t",
                "CREATE TABLE own_s.t AS SELECT s.x FROM u s; SELECT s.x FROM u s, own_s.t",
            ),
        ] {
            assert_eq!(adapted(Flavor::Trino, written), sent);
        }
    }
}
