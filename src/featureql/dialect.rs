//! The seam to an engine's SQL. The defaults are DuckDB's; another dialect overrides what differs.

use super::{Identifier, Literal, Origin, Signature, Type, syntax::closable};
use crate::text::{sql_identifier, sql_string};

/// Every method that returns an expression returns one that is safe to use as an operand.
pub trait Dialect: Send + Sync {
    fn name(&self) -> &'static str;

    /// A template in the notation of the function table, or `None` if the engine has no equivalent.
    fn translation<'a>(&'a self, signature: &'a Signature) -> Option<&'a str> {
        Some(&signature.translation)
    }

    /// A name that the compiler chose, kept exactly.
    fn identifier(&self, name: &str) -> String {
        sql_identifier(name)
    }

    /// A name of the user's database. An engine that folds unquoted names folds them here.
    fn external_identifier(&self, name: &Identifier) -> String {
        self.identifier(&name.text)
    }

    /// A column of the user's relation `t`, as its declared type.
    fn declared_column(&self, name: &Identifier, ty: &Type) -> String {
        self.cast(&format!("t.{}", self.external_identifier(name)), None, ty, false)
    }

    fn string(&self, text: &str) -> String {
        sql_string(text)
    }

    /// An integer may have any width here: the compiler casts those whose width matters.
    fn literal(&self, literal: &Literal) -> String {
        match literal {
            Literal::Null => "NULL".to_owned(),
            Literal::Boolean(value) => if *value { "TRUE" } else { "FALSE" }.to_owned(),
            Literal::Integer(digits) if digits.starts_with('-') => format!("({digits})"),
            Literal::Integer(digits) | Literal::Decimal(digits) | Literal::Double(digits) => digits.clone(),
            Literal::Text(text) => self.string(text),
            Literal::Date(text) => format!("DATE {}", self.string(text)),
            Literal::Timestamp(text) => format!("TIMESTAMP {}", self.string(text)),
            Literal::Interval(text) => format!("INTERVAL {}", self.string(text)),
        }
    }

    fn type_name(&self, ty: &Type) -> String {
        match ty.base() {
            Type::Null => "BIGINT".to_owned(),
            Type::Decimal(None) => "DECIMAL(18,3)".to_owned(),
            Type::Array(element) => format!("{}[]", self.type_name(element)),
            Type::Row(fields) => {
                let fields: Vec<String> = fields
                    .iter()
                    .map(|field| format!("{} {}", self.identifier(&field.name), self.type_name(&field.ty)))
                    .collect();
                format!("STRUCT({})", fields.join(", "))
            }
            scalar => scalar.to_string(),
        }
    }

    /// `from` is unknown for a column of the user's. With `or_null`, a value that does not fit gives NULL.
    fn cast(&self, value: &str, _from: Option<&Type>, to: &Type, or_null: bool) -> String {
        format!("{}({value} AS {})", if or_null { "TRY_CAST" } else { "CAST" }, self.type_name(to))
    }

    /// What `{json_type}` stands for in a template.
    fn json_type(&self, ty: &Type) -> String {
        self.string(&serde_json::Value::from(self.type_name(ty)).to_string())
    }

    /// Never called with no elements: an empty array is a cast of [`Dialect::empty_array`].
    fn array(&self, elements: &[String], _ty: &Type) -> String {
        format!("[{}]", elements.join(", "))
    }

    fn empty_array(&self, ty: &Type) -> String {
        self.cast("[]", None, ty, false)
    }

    fn row(&self, values: &[String], ty: &Type) -> String {
        let fields = ty.fields().into_iter().flat_map(|fields| fields.iter()).zip(values);
        let entries: Vec<String> =
            fields.map(|(field, value)| format!("{}: {value}", self.string(&field.name))).collect();
        format!("{{{}}}", entries.join(", "))
    }

    fn field(&self, row: &str, name: &str) -> String {
        format!("struct_extract({row}, {})", self.string(name))
    }

    /// That field of each row of an array.
    fn field_of_each(&self, rows: &str, name: &str) -> String {
        format!("list_transform({rows}, lambda element: {})", self.field("element", name))
    }

    /// A join that gives a row for each element, with the columns `element` and `place` (from 1).
    fn unnest(&self, array: &str, _ty: &Type, alias: &str) -> String {
        format!("CROSS JOIN unnest({array}) WITH ORDINALITY AS {alias}(element, place)")
    }

    /// A query that gives these rows, of which there is at least one.
    fn values(&self, columns: &[String], rows: &[Vec<String>]) -> String {
        let rows: Vec<String> = rows.iter().map(|row| format!("({})", row.join(", "))).collect();
        format!("SELECT * FROM (VALUES {}) AS given({})", rows.join(", "), columns.join(", "))
    }

    /// A relation for a `FROM` clause, without an alias, or `None` if the engine cannot read it.
    fn origin(&self, origin: &Origin) -> Option<String> {
        Some(match origin {
            Origin::Table(parts) => {
                parts.iter().map(|part| self.external_identifier(part)).collect::<Vec<_>>().join(".")
            }
            Origin::Sql(sql) => format!("({})", closable(sql)),
            Origin::Parquet(path) => format!("read_parquet({})", self.string(path)),
        })
    }

    /// What follows `AS` so that a CTE which is read twice is planned anew for each reader.
    fn inlined(&self) -> &'static str {
        "NOT MATERIALIZED "
    }

    /// A condition for a join that also holds between two NULLs.
    fn same(&self, left: &str, right: &str) -> String {
        format!("({left} IS NOT DISTINCT FROM {right})")
    }

    /// A BOOLEAN expression that stops the query with this text when it is evaluated.
    fn raise(&self, message: &str) -> String {
        format!("error({message})")
    }

    fn sort_key(&self, value: &str, descending: bool, nulls_first: bool) -> String {
        let (direction, nulls) =
            (if descending { " DESC" } else { "" }, if nulls_first { "FIRST" } else { "LAST" });
        format!("{value}{direction} NULLS {nulls}")
    }

    /// The lines that end a query.
    fn limit(&self, limit: Option<u64>, offset: Option<u64>) -> Vec<String> {
        let limit = limit.map(|rows| format!("LIMIT {rows}"));
        limit.into_iter().chain(offset.map(|rows| format!("OFFSET {rows}"))).collect()
    }

    /// A query for the columns of a table's enforced primary key, each with its name and its type's name.
    /// Lookups by such a key need no check for repeats.
    fn primary_key_query(&self, _table: &Origin) -> Option<String> {
        None
    }

    /// A query that gives no row if these keys of the relation `t` only ever rise, and so are unique. Worth
    /// having where that is much cheaper than grouping by them.
    fn key_disorder_query(&self, _relation: &str, _keys: &[String]) -> Option<String> {
        None
    }

    /// A statement that has the engine check a query without running it.
    fn dry_run(&self, sql: &str) -> String {
        format!("EXPLAIN {sql}")
    }

    /// A query whose last cell is the engine's plan as JSON.
    fn explain_json(&self, sql: &str) -> String {
        format!("EXPLAIN (FORMAT JSON) {sql}")
    }
}

#[derive(Debug, Clone, Copy)]
pub struct DuckDbDialect;

impl Dialect for DuckDbDialect {
    fn name(&self) -> &'static str {
        "duckdb"
    }

    fn primary_key_query(&self, table: &Origin) -> Option<String> {
        Some(format!(
            "SELECT name, type FROM pragma_table_info({}) WHERE pk",
            self.string(&self.origin(table)?)
        ))
    }

    /// The window streams, and unordered keys stop it at once.
    fn key_disorder_query(&self, relation: &str, keys: &[String]) -> Option<String> {
        let (mut columns, mut no_rise, mut missing) = (Vec::new(), "TRUE".to_owned(), String::new());
        for (at, key) in keys.iter().enumerate().rev() {
            columns.push(format!("{key} AS key{at}, lag({key}) OVER () AS before{at}"));
            no_rise = format!("key{at} < before{at} OR (key{at} = before{at} AND ({no_rise}))");
            missing += &format!(" OR key{at} IS NULL");
        }
        let columns = columns.join(", ");
        Some(format!(
            "SELECT 1 FROM (SELECT {columns} FROM {relation} AS t) WHERE {no_rise}{missing} LIMIT 1"
        ))
    }
}

/// The dialect of a kind of backend, if FeatureQL runs there.
pub fn dialect_for(backend_kind: &str) -> Option<&'static dyn Dialect> {
    const DIALECTS: [&dyn Dialect; 1] = [&DuckDbDialect];
    DIALECTS.into_iter().find(|dialect| dialect.name() == backend_kind)
}
