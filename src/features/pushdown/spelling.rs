//! The expressions that each server spells its own way.

use serde_json::Value as Json;

use crate::{
    backend::server::Flavor,
    features::Type,
    rows::{Column, DataType},
    text::{backslash_string, sql_identifier, sql_string},
};

pub fn identifier(flavor: Flavor, name: &str) -> String {
    if flavor == Flavor::BigQuery { backslash_string(name, '`') } else { sql_identifier(name) }
}

/// How long a statement may be. Trino and BigQuery refuse a million characters.
pub fn statement_bytes(flavor: Flavor) -> usize {
    if flavor == Flavor::Postgres { 8_000_000 } else { 950_000 }
}

/// `cell` as a key of this type, if the server can read it as rowmake would.
pub fn key(flavor: Flavor, cell: &str, column: &Column, kind: &Type) -> Option<String> {
    use DataType::*;
    let is_padded = column.type_name.starts_with("CHAR");
    let has_plain_text = flavor == Flavor::Postgres || column.type_name == "UUID";
    Some(match (kind, &column.data_type, flavor) {
        (Type::Integer | Type::Bigint, Integer | Decimal, _)
        | (Type::Boolean, Boolean, _)
        | (Type::Date, Date, _) => cell.to_owned(),
        // A column's own collation may take different texts for equal.
        (Type::Varchar, Text, Flavor::Postgres) if !is_padded => format!("{cell} COLLATE \"default\""),
        (Type::Varchar, Text, _) if !is_padded => cell.to_owned(),
        (Type::Varchar, Other, _) if !has_plain_text => return None,
        (Type::Varchar, Text | Integer | Date | Other, _) => match flavor {
            // Unlike a cast, this keeps a CHAR's padding.
            Flavor::Postgres => format!("concat({cell}) COLLATE \"default\""),
            Flavor::Trino => format!("CAST({cell} AS VARCHAR)"),
            Flavor::BigQuery => format!("CAST({cell} AS STRING)"),
        },
        _ => return None,
    })
}

/// Whole microseconds since 1970. A time without a zone is in UTC, whatever the session's zone.
pub fn micros(flavor: Flavor, cell: &str, column: &Column) -> Option<String> {
    Some(match (flavor, &column.data_type) {
        (_, other) if !matches!(other, DataType::Date | DataType::Timestamp) => return None,
        (Flavor::Postgres, _) => format!("CAST(extract(epoch FROM {cell}) * 1000000 AS BIGINT)"),
        (Flavor::BigQuery, _) => format!("UNIX_MICROS(CAST({cell} AS TIMESTAMP))"),
        (Flavor::Trino, DataType::Date) => {
            format!("date_diff('day', DATE '1970-01-01', {cell}) * 86400000000")
        }
        // Only its text has more than milliseconds exactly.
        (Flavor::Trino, _) => {
            let has_zone = column.type_name.ends_with("WITH TIME ZONE");
            let instant = if has_zone { cell.to_owned() } else { format!("with_timezone({cell}, 'UTC')") };
            format!(
                r"CAST(to_unixtime(date_trunc('second', at_timezone({instant}, 'UTC'))) AS BIGINT) * 1000000 + CAST(rpad(coalesce(regexp_extract(CAST({cell} AS VARCHAR), '\.(\d+)', 1), ''), 6, '0') AS BIGINT)"
            )
        }
    })
}

/// A day that can be compared with a date or with either kind of time.
pub fn day(flavor: Flavor, day: jiff::civil::Date) -> String {
    if flavor == Flavor::Trino { format!("DATE '{day}'") } else { format!("'{day}'") }
}

/// One cell of [`table`].
pub fn cell(flavor: Flavor, value: &Json) -> String {
    match value {
        Json::String(text) if flavor == Flavor::Postgres => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        _ => value.to_string(),
    }
}

/// How long a cell is once it is inside a string literal.
pub fn quoted_length(flavor: Flavor, cell: &str) -> usize {
    string(flavor, cell).len() - "''".len()
}

fn string(flavor: Flavor, text: &str) -> String {
    if flavor == Flavor::BigQuery { backslash_string(text, '\'') } else { sql_string(text) }
}

/// A query for a table, given each column's name, type and cells. A column is one literal, since a long
/// list of `VALUES` is slow to plan.
pub fn table(flavor: Flavor, columns: &[(String, &Type, Vec<String>)]) -> String {
    let names = Vec::from_iter(columns.iter().map(|(name, ..)| name.as_str())).join(", ");
    let array = |(_, kind, cells): &(String, &Type, Vec<String>)| {
        let (cells, name) = (cells.join(","), if **kind == Type::Integer { &Type::Bigint } else { *kind });
        let json = || string(flavor, &format!("[{cells}]"));
        match (flavor, name) {
            (Flavor::Postgres, _) => format!("CAST({} AS {name}[])", string(flavor, &format!("{{{cells}}}"))),
            (Flavor::Trino, Type::Date) => {
                format!("CAST(CAST(json_parse({}) AS ARRAY(VARCHAR)) AS ARRAY(DATE))", json())
            }
            (Flavor::Trino, _) => format!("CAST(json_parse({}) AS ARRAY({name}))", json()),
            (Flavor::BigQuery, _) => format!("JSON_VALUE_ARRAY({})", json()),
        }
    };
    if flavor != Flavor::BigQuery {
        return format!(
            "SELECT * FROM unnest({}) AS t({names})",
            Vec::from_iter(columns.iter().map(array)).join(", ")
        );
    }
    let (mut select, mut from) = (Vec::new(), String::new());
    for (at, column @ (name, kind, _)) in columns.iter().enumerate() {
        let type_name = if **kind == Type::Varchar { "STRING".to_owned() } else { kind.to_string() };
        select.push(format!("CAST(cell AS {type_name}) AS {name}"));
        let cells = format!(
            "(SELECT place, {} FROM UNNEST({}) AS cell WITH OFFSET AS place)",
            select[at],
            array(column)
        );
        from += &if at == 0 { cells } else { format!(" JOIN {cells} USING (place)") };
    }
    format!("SELECT {names} FROM {from}")
}
