//! The dialects of servers. Each is a table of templates that give DuckDB's meaning on that engine; what has
//! no entry there is unsupported. `templates` describes the notation.

mod calls;
mod literals;
mod reshape;
mod templates;

use std::sync::LazyLock;

use self::templates::{Filling, Templates};
use super::{
    Dialect, DuckDbDialect, Field, Identifier, Literal, Origin, OutputColumn, Signature, Type,
    dialect::{Call, Lack, Operand, standard_literal},
    syntax::closable,
};
use crate::{
    backend::{Cause, Delivery, EngineError, server::Flavor},
    rows::Interval,
    text::{backslash_string, sql_identifier, sql_string},
};

/// What stands before a [`Lack`] in the error that SQL raises on meeting a value it cannot handle.
const LACKS: &str = "rowmake lacks here: ";

pub struct Ported {
    flavor: Flavor,
    templates: LazyLock<Templates>,
}

pub static POSTGRES: Ported = Ported {
    flavor: Flavor::Postgres,
    templates: LazyLock::new(|| Templates::read(include_str!("postgres.txt"))),
};
pub static TRINO: Ported =
    Ported { flavor: Flavor::Trino, templates: LazyLock::new(|| Templates::read(include_str!("trino.txt"))) };
pub static BIGQUERY: Ported = Ported {
    flavor: Flavor::BigQuery,
    templates: LazyLock::new(|| Templates::read(include_str!("bigquery.txt"))),
};

/// Whether the type, or one inside it, passes the test.
fn holds(ty: &Type, test: &impl Fn(&Type) -> bool) -> bool {
    test(ty.base())
        || ty.element().is_some_and(|element| holds(element, test))
        || ty.fields().is_some_and(|fields| fields.iter().any(|field| holds(&field.ty, test)))
}

/// Only the engine knows such a decimal's scale, so no cast may name the type.
fn is_open(ty: &Type) -> bool {
    holds(ty, &|ty| *ty == Type::Decimal(None))
}

impl Ported {
    /// An entry that is no function of FeatureQL's, on these operands.
    fn apply(&self, name: &str, operands: &[(&str, &Type)], ty: &Type) -> Result<String, Lack> {
        let operands: Vec<Operand> = operands.iter().map(|(sql, ty)| Operand::of(sql, ty)).collect();
        Filling::new(self, &operands, ty).entry(name)
    }

    /// For the places where a dialect cannot refuse: the query then does, when it gets there.
    fn or_raise(&self, sql: Result<String, Lack>, ty: &Type) -> String {
        sql.unwrap_or_else(|Lack(what)| {
            let raise = self.raise(&self.string(&format!("{LACKS}{what}")));
            format!("CASE WHEN {raise} THEN CAST(NULL AS {}) END", self.type_name(ty))
        })
    }

    fn simply(&self, name: &str, operands: &[(&str, &Type)], ty: &Type) -> String {
        self.or_raise(self.apply(name, operands, ty), ty)
    }

    fn interval(&self, text: &str) -> Result<String, Lack> {
        let Interval { months, days, micros } = Interval::parse(text)
            .ok_or_else(|| Lack("interval with a fraction of a day or more".to_owned()))?;
        let parts = [months, days, micros].map(|part| part.to_string());
        self.apply("interval", &parts.each_ref().map(|part| (part.as_str(), &Type::Bigint)), &Type::Interval)
    }
}

impl Dialect for Ported {
    fn name(&self) -> &'static str {
        self.flavor.kind()
    }

    /// Only to tell how often arguments may be written: [`Dialect::call`] picks the template by their types.
    fn translation<'a>(&'a self, signature: &'a Signature) -> Option<&'a str> {
        self.templates.longest(signature.function)
    }

    fn call(&self, call: Call) -> Result<String, Lack> {
        self.spell_call(call)
    }

    /// PostgreSQL folds the names in SQL around a query to lower case, so plain ones must be so too.
    fn identifier(&self, name: &str) -> String {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        match self.flavor {
            Flavor::Postgres if name.chars().all(is_plain) => sql_identifier(&name.to_lowercase()),
            Flavor::BigQuery => format!("`{}`", name.replace(|letter| !is_plain(letter), "_")),
            _ => sql_identifier(name),
        }
    }

    fn external_identifier(&self, name: &Identifier) -> String {
        match self.flavor {
            Flavor::Postgres if !name.quoted => sql_identifier(&name.text.to_ascii_lowercase()),
            // Left bare where it can be, so that a test's own datasets are recognized.
            Flavor::BigQuery if !name.quoted && !literals::is_reserved_in_bigquery(&name.text) => {
                name.text.clone()
            }
            Flavor::BigQuery => backslash_string(&name.text, '`'),
            _ => sql_identifier(&name.text),
        }
    }

    fn string(&self, text: &str) -> String {
        if self.flavor == Flavor::BigQuery { backslash_string(text, '\'') } else { sql_string(text) }
    }

    fn literal(&self, literal: &Literal) -> String {
        let (text, ty) = match literal {
            Literal::Interval(text) => return self.or_raise(self.interval(text), &Type::Interval),
            Literal::Text(text) => (text, Type::Varchar),
            Literal::Double(digits) => (digits, Type::Double),
            Literal::Decimal(digits) => (digits, Type::Decimal(None)),
            Literal::Timestamp(text) => (text, Type::Timestamp),
            _ => return standard_literal(self, literal),
        };
        self.simply("literal", &[(&self.string(text), &ty)], &ty)
    }

    fn frame_distance(&self, distance: &Literal) -> Result<String, Lack> {
        match (distance, self.flavor) {
            (Literal::Interval(_), Flavor::BigQuery) => Err(Lack("window frame measured in time".to_owned())),
            (Literal::Interval(text), Flavor::Trino) => match Interval::parse(text) {
                Some(Interval { months, days: 0, micros: 0 }) => Ok(format!("INTERVAL '{months}' MONTH")),
                Some(Interval { months: 0, days, micros }) if micros % 1_000_000 == 0 => Ok(format!(
                    "INTERVAL '{}' SECOND",
                    i128::from(days) * 86_400 + i128::from(micros / 1_000_000)
                )),
                _ => Err(Lack("window frame that is not in whole months or whole seconds".to_owned())),
            },
            (Literal::Interval(text), _) => self.interval(text),
            _ => Ok(standard_literal(self, distance)),
        }
    }

    fn type_name(&self, ty: &Type) -> String {
        let fields = |fields: &[Field]| {
            let each = fields
                .iter()
                .map(|field| format!("{} {}", self.identifier(&field.name), self.type_name(&field.ty)));
            each.collect::<Vec<_>>().join(", ")
        };
        match (self.flavor, ty.base()) {
            (_, Type::Null) => self.type_name(&Type::Bigint),
            (Flavor::Postgres, Type::Array(element)) if element.is_nested() => "JSONB[]".to_owned(),
            (Flavor::Postgres, Type::Array(element)) => format!("{}[]", self.type_name(element)),
            (Flavor::Trino, Type::Array(element)) => format!("ARRAY({})", self.type_name(element)),
            (Flavor::BigQuery, Type::Array(element)) => format!("ARRAY<{}>", self.type_name(element)),
            (Flavor::Trino, Type::Row(own)) => format!("ROW({})", fields(own)),
            (Flavor::BigQuery, Type::Row(own)) => format!("STRUCT<{}>", fields(own)),
            (Flavor::Postgres | Flavor::Trino, Type::Decimal(None)) => "DECIMAL(18,3)".to_owned(),
            (_, other) => self.apply("type", &[("", other)], other).unwrap_or_else(|_| other.to_string()),
        }
    }

    fn check_type(&self, ty: &Type) -> Result<(), Lack> {
        let is_array_of_arrays = |ty: &Type| ty.element().is_some_and(|element| element.element().is_some());
        let lacks = self.flavor == Flavor::BigQuery && holds(ty, &is_array_of_arrays);
        if lacks { Err(Lack("array of arrays".to_owned())) } else { Ok(()) }
    }

    fn check_key(&self, ty: &Type) -> Result<(), Lack> {
        // Equal intervals, such as a day and 24 hours, differ in their parts.
        let by_parts = self.flavor == Flavor::Trino
            || (self.flavor == Flavor::Postgres && holds(ty, &|ty| ty.fields().is_some()));
        let lacks = by_parts && holds(ty, &|ty| *ty == Type::Interval);
        if lacks {
            Err(Lack("grouping by intervals, or comparing arrays or rows of them".to_owned()))
        } else {
            Ok(())
        }
    }

    fn is_native(&self, ty: &Type) -> bool {
        match self.flavor {
            Flavor::Postgres => ty.fields().is_none() && !ty.element().is_some_and(Type::is_nested),
            Flavor::Trino => {
                !holds(ty, &|ty| *ty == Type::Interval || (ty.fields().is_some() && is_open(ty)))
            }
            Flavor::BigQuery => !ty.is_nested() && *ty != Type::Interval,
        }
    }

    fn cast(&self, value: &str, from: Option<&Type>, to: &Type, or_null: bool) -> String {
        match from {
            Some(from) => self.or_raise(self.convert(value, from, to, or_null), to),
            None if value == "NULL" => format!("CAST(NULL AS {})", self.type_name(to)),
            None => self.simply("column", &[(value, to)], to),
        }
    }

    fn convert(&self, value: &str, from: &Type, to: &Type, or_null: bool) -> Result<String, Lack> {
        if *from == Type::Null {
            return Ok(self.cast("NULL", None, to, false));
        }
        let operands = [Operand::of(value, from), Operand::of("", to)];
        Filling { or_null, ..Filling::new(self, &operands, to) }.entry("cast")
    }

    fn array(&self, elements: &[String], ty: &Type) -> String {
        let element = ty.element().unwrap_or(&Type::Null);
        let elements: Vec<String> =
            elements.iter().map(|it| self.simply("as_element", &[(it, element)], element)).collect();
        match (self.flavor, is_open(ty)) {
            (_, true) => format!("ARRAY[{}]", elements.join(", ")),
            (Flavor::BigQuery, _) => format!("{}[{}]", self.type_name(ty), elements.join(", ")),
            _ => format!("CAST(ARRAY[{}] AS {})", elements.join(", "), self.type_name(ty)),
        }
    }

    fn empty_array(&self, ty: &Type) -> String {
        self.simply("empty_array", &[], ty)
    }

    fn row(&self, values: &[String], ty: &Type) -> String {
        /// A call of PostgreSQL's takes at most 100 arguments.
        const PAIRS: usize = 50;
        let fields = ty.fields().into_iter().flat_map(|fields| fields.iter()).zip(values);
        match self.flavor {
            Flavor::Postgres => {
                let pairs: Vec<_> = fields
                    .map(|(it, value)| format!("{}, {value}", sql_string(&it.name.to_lowercase())))
                    .collect();
                let objects: Vec<_> = pairs
                    .chunks(PAIRS)
                    .map(|some| format!("jsonb_build_object({})", some.join(", ")))
                    .collect();
                format!("({})", objects.join(" || "))
            }
            Flavor::Trino if is_open(ty) => format!("ROW({})", values.join(", ")),
            Flavor::Trino => format!("CAST(ROW({}) AS {})", values.join(", "), self.type_name(ty)),
            Flavor::BigQuery => format!("{}({})", self.type_name(ty), values.join(", ")),
        }
    }

    fn field(&self, row: &str, place: usize, field: &Field) -> String {
        match self.flavor {
            Flavor::Postgres => {
                let member = format!("({row} -> {})", sql_string(&field.name.to_lowercase()));
                self.simply("unpack", &[(&member, &field.ty)], &field.ty)
            }
            Flavor::Trino => format!("({row})[{}]", place + 1),
            Flavor::BigQuery => format!("({row}).{}", self.identifier(&field.name)),
        }
    }

    fn field_of_each(&self, rows: &str, place: usize, field: &Field) -> String {
        let (value, ty) = (self.field("e", place, field), Type::array(field.ty.clone()));
        let value = self.simply("as_element", &[(&value, &field.ty)], &field.ty);
        self.simply("map", &[(rows, &ty), (&value, &field.ty)], &ty)
    }

    fn unnest(&self, array: &str, ty: &Type, alias: &str) -> String {
        self.simply("unnest", &[(array, ty), (alias, &Type::Null)], ty)
    }

    fn values(&self, columns: &[String], rows: &[Vec<String>]) -> String {
        if self.flavor == Flavor::BigQuery {
            let row = |row: &Vec<String>| {
                let cells: Vec<_> =
                    row.iter().zip(columns).map(|(cell, name)| format!("{cell} AS {name}")).collect();
                format!("STRUCT({})", cells.join(", "))
            };
            return format!(
                "SELECT * FROM UNNEST([{}])",
                rows.iter().map(row).collect::<Vec<_>>().join(", ")
            );
        }
        // Without the word, Trino takes a lone cell that is a row for the row itself.
        let word = if self.flavor == Flavor::Trino { "ROW" } else { "" };
        let rows: Vec<String> = rows.iter().map(|row| format!("{word}({})", row.join(", "))).collect();
        format!("SELECT * FROM (VALUES {}) AS given({})", rows.join(", "), columns.join(", "))
    }

    fn origin(&self, origin: &Origin) -> Option<String> {
        match origin {
            Origin::Table(parts) => {
                Some(parts.iter().map(|part| self.external_identifier(part)).collect::<Vec<_>>().join("."))
            }
            Origin::Sql(sql) => Some(format!("({})", closable(sql))),
            Origin::Parquet(_) | Origin::Live(_) => None,
        }
    }

    fn by_position(&self, relation: &str, names: &[&str]) -> String {
        if self.flavor != Flavor::BigQuery {
            return format!("{relation} AS t({})", names.join(", "));
        }
        let header: Vec<String> = names.iter().map(|name| format!("NULL AS {name}")).collect();
        format!(
            "(SELECT {} FROM UNNEST([1]) WHERE FALSE UNION ALL SELECT * FROM {relation}) AS t",
            header.join(", ")
        )
    }

    fn inlined(&self) -> &'static str {
        if self.flavor == Flavor::Postgres { "NOT MATERIALIZED " } else { "" }
    }

    fn same(&self, left: &str, right: &str, ty: &Type) -> String {
        self.simply("same", &[(left, ty), (right, ty)], &Type::Boolean)
    }

    fn raise(&self, message: &str) -> String {
        self.apply("raise", &[(message, &Type::Varchar)], &Type::Boolean).unwrap_or_default()
    }

    fn sortable(&self, value: &str, ty: &Type) -> Result<String, Lack> {
        self.apply("sort", &[(value, ty)], ty)
    }

    fn numbering_key(&self, value: &str, ty: &Type) -> String {
        self.simply("number_by", &[(value, ty)], ty)
    }

    fn output(&self, value: &str, ty: &Type) -> String {
        self.simply("output", &[(value, ty)], ty)
    }

    fn reshape(&self, delivery: Delivery, columns: &[OutputColumn]) -> Delivery {
        reshape::reshape(delivery, columns)
    }

    fn aggregate_sort_key(&self, value: &str, descending: bool, nulls_first: bool) -> String {
        let direction = |descending| if descending { " DESC" } else { "" };
        match self.flavor {
            Flavor::BigQuery => {
                format!("{value} IS NULL{}, {value}{}", direction(nulls_first), direction(descending))
            }
            _ => self.sort_key(value, descending, nulls_first),
        }
    }

    fn limit(&self, limit: Option<u64>, offset: Option<u64>) -> Vec<String> {
        // BigQuery has no OFFSET without a LIMIT, and adds the two.
        let endless = offset.filter(|_| self.flavor == Flavor::BigQuery).map(|_| 1 << 62);
        let mut lines = [("LIMIT", limit.or(endless)), ("OFFSET", offset)];
        if self.flavor == Flavor::Trino {
            lines.reverse();
        }
        lines.into_iter().filter_map(|(word, rows)| Some(format!("{word} {}", rows?))).collect()
    }

    fn primary_key_query(&self, table: &Origin) -> Option<String> {
        // A parent's key says nothing of its inheritors' rows, and a deferred one nothing of a transaction's.
        let table = self.origin(table).filter(|_| self.flavor == Flavor::Postgres)?;
        Some(format!(
            "SELECT attname, format_type(atttypid, NULL) FROM pg_index JOIN pg_class ON pg_class.oid = indrelid \
             JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = to_regclass({}) \
             AND indisprimary AND indimmediate AND indisvalid AND (relkind = 'p' OR NOT relhassubclass)",
            sql_string(&table)
        ))
    }

    fn dry_run(&self, sql: &str) -> String {
        match self.flavor {
            Flavor::Postgres => format!("EXPLAIN {sql}"),
            Flavor::Trino => format!("EXPLAIN (TYPE VALIDATE) {sql}"),
            Flavor::BigQuery => format!("SELECT * FROM (\n{sql}\n) LIMIT 0"),
        }
    }

    fn explain_json(&self, sql: &str) -> Option<String> {
        DuckDbDialect.explain_json(sql).filter(|_| self.flavor != Flavor::BigQuery)
    }

    fn lack_in(&self, error: &EngineError) -> Option<Lack> {
        let said = error.message.lines().next().unwrap_or_default();
        match said.split_once(LACKS) {
            Some((_, what)) => Some(Lack(what.trim_end_matches('"').to_owned())),
            None if said.contains("value out of range: ") => {
                Some(Lack("arithmetic past the range of a DOUBLE".to_owned()))
            }
            None => (error.cause == Cause::Unsupported).then(|| Lack(format!("way to run this ({said})"))),
        }
    }
}
