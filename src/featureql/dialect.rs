//! The seam to an engine's SQL. The defaults are DuckDB's; another dialect overrides what differs.

use super::{Field, Identifier, Literal, Origin, OutputColumn, Signature, Type, ported, syntax::closable};
use crate::{
    backend::{Delivery, EngineError},
    text::{sql_identifier, sql_string},
};

/// What an engine cannot do with DuckDB's meaning, worded to follow "has no".
#[derive(Debug, Clone)]
pub struct Lack(pub String);

#[derive(Clone)]
pub struct Operand<'a> {
    pub sql: String,
    pub ty: &'a Type,
    /// Its value, if that is written out.
    pub literal: Option<&'a Literal>,
}

impl<'a> Operand<'a> {
    pub fn of(sql: &str, ty: &'a Type) -> Operand<'a> {
        Operand { sql: sql.to_owned(), ty, literal: None }
    }
}

/// A call of a function or an operator, with its parts as SQL.
pub struct Call<'a> {
    pub signature: &'static Signature,
    pub arguments: Vec<Operand<'a>>,
    pub ty: &'a Type,
    pub distinct: bool,
    /// An aggregate's ` ORDER BY ...`, or empty.
    pub order: String,
    pub filter: Option<String>,
    /// ` OVER (...)`, or empty.
    pub window: String,
}

impl Call<'_> {
    /// What one of the function table's placeholders for several arguments or for a clause stands for.
    pub fn clause(&self, placeholder: &str) -> Option<String> {
        let list =
            |from: usize| Vec::from_iter(self.arguments[from..].iter().map(|it| it.sql.as_str())).join(", ");
        let distinct = if self.distinct { "DISTINCT " } else { "" };
        Some(match placeholder {
            "args" => [distinct, &list(0), &self.order].concat(),
            "rest" => list(1),
            "distinct" => distinct.to_owned(),
            "order" => self.order.clone(),
            "over" => {
                self.filter.iter().map(|it| format!(" FILTER (WHERE {it})")).collect::<String>()
                    + &self.window
            }
            _ => return None,
        })
    }
}

/// Braces around anything for which `value` has nothing stay as they are.
pub(super) fn fill(
    mut template: &str,
    value: impl Fn(&str) -> Result<Option<String>, Lack>,
) -> Result<String, Lack> {
    let mut sql = String::new();
    while let Some((before, rest)) = template.split_once('{') {
        let (placeholder, after) = rest.split_once('}').unwrap_or_default();
        sql += before;
        template = match value(placeholder)? {
            Some(value) => {
                sql += &value;
                after
            }
            None => {
                sql += "{";
                rest
            }
        };
    }
    Ok(sql + template)
}

/// Every method that returns an expression returns one that is safe to use as an operand.
pub trait Dialect: Send + Sync {
    fn name(&self) -> &'static str;

    /// A template in the notation of the function table, or `None` if the engine has no equivalent.
    fn translation<'a>(&'a self, signature: &'a Signature) -> Option<&'a str> {
        Some(&signature.translation)
    }

    fn call(&self, call: Call) -> Result<String, Lack> {
        let template = self.translation(call.signature).ok_or_else(|| Lack(call.signature.to_string()))?;
        fill(template, |placeholder| {
            Ok(match placeholder {
                "type" => Some(self.type_name(call.ty)),
                "json_type" => Some(self.json_type(call.ty)),
                _ => match placeholder.parse().ok().and_then(|at: usize| call.arguments.get(at)) {
                    Some(argument) => Some(argument.sql.clone()),
                    None => call.clause(placeholder),
                },
            })
        })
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
        standard_literal(self, literal)
    }

    /// How far a window's frame reaches.
    fn frame_distance(&self, distance: &Literal) -> Result<String, Lack> {
        Ok(self.literal(distance))
    }

    /// Whether the engine has such values at all.
    fn check_type(&self, _ty: &Type) -> Result<(), Lack> {
        Ok(())
    }

    /// Whether it groups such values as DuckDB does.
    fn check_key(&self, _ty: &Type) -> Result<(), Lack> {
        Ok(())
    }

    /// Whether SQL around a query sees such values as what they are.
    fn is_native(&self, _ty: &Type) -> bool {
        true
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

    /// A cast that the query asks for.
    fn convert(&self, value: &str, from: &Type, to: &Type, or_null: bool) -> Result<String, Lack> {
        Ok(self.cast(value, Some(from), to, or_null))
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

    /// `place` counts from 0.
    fn field(&self, row: &str, _place: usize, field: &Field) -> String {
        format!("struct_extract({row}, {})", self.string(&field.name))
    }

    /// That field of each row of an array.
    fn field_of_each(&self, rows: &str, place: usize, field: &Field) -> String {
        format!("list_transform({rows}, lambda element: {})", self.field("element", place, field))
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
            Origin::Live(_) => return None,
        })
    }

    /// The relation as `t`, with these names for its first columns.
    fn by_position(&self, relation: &str, names: &[&str]) -> String {
        format!("{relation} AS t({})", names.join(", "))
    }

    /// What follows `AS` so that a CTE which is read twice is planned anew for each reader.
    fn inlined(&self) -> &'static str {
        "NOT MATERIALIZED "
    }

    /// A condition for a join that also holds between two NULLs.
    fn same(&self, left: &str, right: &str, _ty: &Type) -> String {
        format!("({left} IS NOT DISTINCT FROM {right})")
    }

    /// A BOOLEAN expression that stops the query with this text when it is evaluated.
    fn raise(&self, message: &str) -> String {
        format!("error({message})")
    }

    /// What to sort by, so that values come in DuckDB's order.
    fn sortable(&self, value: &str, _ty: &Type) -> Result<String, Lack> {
        Ok(value.to_owned())
    }

    /// What to sort by when any order will do, so long as it is always the same.
    fn numbering_key(&self, value: &str, _ty: &Type) -> String {
        value.to_owned()
    }

    /// A value as the query returns it.
    fn output(&self, value: &str, _ty: &Type) -> String {
        value.to_owned()
    }

    /// Whether an error says that the engine cannot do something, not that the query is at fault.
    fn lack_in(&self, _error: &EngineError) -> Option<Lack> {
        None
    }

    /// A result as DuckDB would have given it.
    fn reshape(&self, delivery: Delivery, _columns: &[OutputColumn]) -> Delivery {
        delivery
    }

    /// A key of an aggregate's own `ORDER BY`.
    fn aggregate_sort_key(&self, value: &str, descending: bool, nulls_first: bool) -> String {
        self.sort_key(value, descending, nulls_first)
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

    /// A query whose last cell is the engine's plan as JSON, if it can give one.
    fn explain_json(&self, sql: &str) -> Option<String> {
        Some(format!("EXPLAIN (FORMAT JSON) {sql}"))
    }
}

pub(super) fn standard_literal(dialect: &(impl Dialect + ?Sized), literal: &Literal) -> String {
    match literal {
        Literal::Null => "NULL".to_owned(),
        Literal::Boolean(value) => if *value { "TRUE" } else { "FALSE" }.to_owned(),
        Literal::Integer(digits) if digits.starts_with('-') => format!("({digits})"),
        Literal::Integer(digits) | Literal::Decimal(digits) | Literal::Double(digits) => digits.clone(),
        Literal::Text(text) => dialect.string(text),
        Literal::Date(text) => format!("DATE {}", dialect.string(text)),
        Literal::Timestamp(text) => format!("TIMESTAMP {}", dialect.string(text)),
        Literal::Interval(text) => format!("INTERVAL {}", dialect.string(text)),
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
    if backend_kind == crate::backend::serving::KIND {
        return Some(&DuckDbDialect);
    }
    static DIALECTS: [&dyn Dialect; 4] =
        [&DuckDbDialect, &ported::POSTGRES, &ported::TRINO, &ported::BIGQUERY];
    DIALECTS.into_iter().find(|dialect| dialect.name() == backend_kind)
}
