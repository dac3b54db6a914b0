//! SQL that reads a column as a declared type. DuckDB's own casts round and truncate; these refuse.

use super::{Type, types::TIMES};
use crate::{
    rows::{Column, DataType},
    text::{sql_identifier, sql_string},
};

/// Starts the message of an error that the SQL raises about a cell.
pub const REFUSED: &str = "rowmake refused: ";

#[derive(Debug, Clone, Copy)]
pub enum Role<'a> {
    Key(&'a Type),
    Feature(&'a Type),
    /// Read as microseconds.
    Time,
}

/// `place` is SQL for the text that says which row this is.
pub fn checked(column: &Column, role: Role, is_required: bool, place: &str) -> String {
    let cell = sql_identifier(&column.name);
    let (kind, converted) = match role {
        Role::Time => (&Type::Timestamp, micros(&cell, &column.data_type).unwrap_or("NULL::BIGINT".into())),
        Role::Key(kind @ Type::Varchar) if column.data_type == DataType::Integer => {
            (kind, format!("{cell}::VARCHAR"))
        }
        Role::Key(kind) | Role::Feature(kind) => {
            let name = kind.to_string();
            // Times are always looked at, since DuckDB has some that no calendar has.
            if column.type_name == name && !name.contains("DATE") && !name.contains("TIMESTAMP") {
                if !is_required {
                    return cell;
                }
                (kind, cell.clone())
            } else {
                (kind, convert(&cell, &column.data_type, kind).unwrap_or(format!("NULL::{kind}")))
            }
        }
    };
    let complaint = sql_string(&format!(", column {}: expected {}, found ", column.name, kind.expectation()));
    let found = match column.data_type {
        DataType::Text => format!("'\"' || left({cell}::VARCHAR, 60) || '\"'"),
        _ => format!("left({cell}::VARCHAR, 60) || {}", sql_string(&format!(" ({})", column.type_name))),
    };
    let refuse = format!("error('{REFUSED}' || {place} || {complaint} || coalesce({found}, 'null'))");
    // The CASE keeps DuckDB from building every row's message ahead of time, as a shared subexpression.
    let refuse = format!("CASE WHEN rowmake_row > 0 THEN {refuse} END");
    match is_required {
        true => format!("coalesce({converted}, {refuse})"),
        false => format!("CASE WHEN {cell} IS NOT NULL THEN coalesce({converted}, {refuse}) END"),
    }
}

/// The readings of a text column that has no declared type, best first. Each is null for a cell that it would
/// change, such as `007`, `01/02/2026` or an id of twenty digits.
pub fn readings(cell: &str) -> impl Iterator<Item = String> {
    const SPELLINGS: [(Type, &str); 5] = [
        (Type::Bigint, r"-?(0|[1-9]\d*)"),
        (Type::Double, r"-?((0|[1-9]\d{0,14})?\.\d+|0|[1-9]\d{0,14})(e[+-]?\d\d?)?|nan|-?inf(inity)?"),
        (Type::Boolean, "true|false"),
        (Type::Date, r"\d{4}-\d\d-\d\d"),
        (Type::Timestamp, r"\d{4}-\d\d-\d\d([t ]\d\d:.*)?"),
    ];
    SPELLINGS.into_iter().filter_map(move |(kind, spelling)| {
        let value = convert(cell, &DataType::Text, &kind)?;
        Some(format!("CASE WHEN regexp_full_match(trim({cell}), '(?i){spelling}') THEN {value} END"))
    })
}

/// SQL that is null for a value that does not fit, or `None` if no value of the type does.
fn convert(cell: &str, from: &DataType, to: &Type) -> Option<String> {
    let cast = format!("TRY_CAST({cell} AS {to})");
    let only_if = |condition: String| format!("CASE WHEN {condition} THEN {cast} END");
    let is_number =
        matches!(from, DataType::Integer | DataType::Decimal | DataType::Float | DataType::Double);
    let has_at_most = |decimals: u8| {
        format!(r"regexp_full_match({cell}::VARCHAR, '\s*[+-]?(\d+|\d*\.\d{{0,{decimals}}}0*)\s*')")
    };
    Some(match (from, to) {
        (DataType::Text | DataType::Date | DataType::Other, Type::Varchar) => cast,
        (DataType::Boolean | DataType::Text, Type::Boolean) => cast,
        (DataType::Integer, Type::Boolean) => only_if(format!("{cell} IN (0, 1)")),
        (DataType::Integer, Type::Integer | Type::Bigint | Type::Decimal { .. }) => cast,
        (DataType::Text, Type::Integer | Type::Bigint) => only_if(has_at_most(0)),
        (_, Type::Integer | Type::Bigint) if is_number => only_if(format!("{cell} = trunc({cell})")),
        (DataType::Float | DataType::Double, Type::Decimal { .. }) => {
            only_if(format!("{cast}::DOUBLE = {cell}::VARCHAR::DOUBLE"))
        }
        (DataType::Text | DataType::Decimal, Type::Decimal { scale, .. }) => only_if(has_at_most(*scale)),
        // DuckDB reads text that is past a type's range as infinity.
        (DataType::Text, Type::Float | Type::Double) => {
            only_if(format!("NOT isinf({cast}) OR {cell}::VARCHAR ILIKE '%inf%'"))
        }
        (_, Type::Float | Type::Double) if is_number => cast,
        (_, Type::Timestamp) => format!("make_timestamp({})", micros(cell, from)?),
        (_, Type::Date) => {
            let micros = micros(cell, from)?;
            format!("CASE WHEN {micros} % 86400000000 = 0 THEN make_timestamp({micros})::DATE END")
        }
        (DataType::Text, Type::List(_)) => {
            let mut items = format!("TRY_CAST({cell} AS VARCHAR[])");
            // That cast knows none of JSON's escapes, and JSON's own would round a long number.
            if to.to_string().starts_with("VARCHAR") {
                let parsed = format!("TRY_CAST(TRY_CAST({cell} AS JSON) AS VARCHAR[])");
                items = format!("coalesce({parsed}, {items})");
            }
            convert(&items, &DataType::List(Box::new(DataType::Text)), to)?
        }
        (DataType::List(from), Type::List(item)) => {
            let name = format!("item{}", to.to_string().len());
            let items = format!("list_transform({cell}, lambda {name}: {})", convert(&name, from, item)?);
            format!("CASE WHEN list_count({items}) = list_count({cell}) THEN {items} END")
        }
        _ => return None,
    })
}

/// A time without a zone is in UTC. A number is not a time, since its unit is anyone's guess.
fn micros(cell: &str, from: &DataType) -> Option<String> {
    let time = match from {
        DataType::Timestamp | DataType::Date => format!("epoch_us({cell})"),
        // The year comes first, so that 01/02/03 is not read as some day in the year 1.
        DataType::Text => format!(
            r"epoch_us(TRY_CAST(CASE WHEN regexp_matches({cell}::VARCHAR, '^\s*\d{{4}}') THEN {cell}::VARCHAR END AS TIMESTAMPTZ))"
        ),
        _ => return None,
    };
    Some(format!("CASE WHEN {time} >= {} AND {time} < {} THEN {time} END", TIMES.start, TIMES.end))
}
