//! A server's rows on their way to a file. They are streamed to disk, from where DuckDB reads them.

use std::io::{BufWriter, Write};

use serde_json::Value as Json;
use tempfile::NamedTempFile;

use crate::{
    backend::{Cells, Connection, Delivery, EngineError, Reshape},
    rows::{Column, DataType, Value},
    text::{sql_identifier, sql_string},
};

const DECIMAL_DIGITS: usize = 38;

pub struct Spool {
    file: NamedTempFile,
    columns: Vec<Column>,
    /// For each column, the most digits that its decimals have before the point and after it.
    digits: Vec<(usize, usize)>,
    longest_line: usize,
}

impl Spool {
    /// The rows of one query.
    pub fn fill(
        connection: &mut dyn Connection,
        query: &str,
        reshape: Reshape,
    ) -> Result<Spool, EngineError> {
        let unwritable =
            |error| EngineError::new(format!("cannot write the rows to a temporary file: {error}"));
        let file = tempfile::Builder::new().prefix("rowmake-rows-").tempfile().map_err(unwritable)?;
        let (mut columns, mut digits, mut longest_line) = (Vec::new(), Vec::new(), 0);
        let mut lines = BufWriter::new(file.as_file());
        connection.stream(query, Cells::Typed, &mut |delivery| {
            match reshape(delivery) {
                Delivery::Start(given, _) => (digits, columns) = (vec![(1, 0); given.len()], given),
                Delivery::Rows(rows) => {
                    for row in rows {
                        let cells = row.into_iter().zip(&mut digits).enumerate();
                        let cells = cells.map(|(at, (cell, digits))| (format!("c{at}"), exact(cell, digits)));
                        let line = cells.collect::<Json>().to_string();
                        longest_line = longest_line.max(line.len());
                        writeln!(lines, "{line}").map_err(unwritable)?;
                    }
                }
            }
            Ok(())
        })?;
        lines.into_inner().map_err(|error| unwritable(error.into_error()))?;
        if columns.is_empty() {
            return Err(EngineError::new("the last statement gives no rows to write"));
        }
        Ok(Spool { file, columns, digits, longest_line })
    }

    /// DuckDB's query for them, under the server's names and types.
    pub fn query(&self) -> String {
        let (mut names, mut types) = (Vec::new(), Vec::new());
        for (at, (column, digits)) in self.columns.iter().zip(&self.digits).enumerate() {
            let type_name = local_type(&column.data_type, &column.type_name.to_uppercase(), *digits);
            names.push(format!("c{at}::{type_name} AS {}", sql_identifier(&column.name)));
            // The JSON reader knows no zone by its name, as Trino sends them. The cast does.
            let stored = if type_name == "TIMESTAMPTZ" { "VARCHAR" } else { &type_name };
            types.push(format!("c{at}: {}", sql_string(stored)));
        }
        format!(
            "SELECT {} FROM read_json({}, format = 'newline_delimited', maximum_object_size = {}, columns = {{{}}})",
            names.join(", "),
            sql_string(&self.file.path().to_string_lossy()),
            (self.longest_line + 2).max(16 << 20),
            types.join(", ")
        )
    }
}

/// Decimals go as text, which keeps every digit.
fn exact(value: Value, digits: &mut (usize, usize)) -> Json {
    match value {
        Value::Decimal(text) => {
            let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((&text, ""));
            *digits = (digits.0.max(whole.len()), digits.1.max(fraction.len()));
            Json::String(text)
        }
        Value::Text(text) => Json::String(text),
        Value::List(items) => items.into_iter().map(|item| exact(item, digits)).collect(),
        Value::Struct(fields) => {
            fields.into_iter().map(|(name, value)| (name, exact(value, digits))).collect()
        }
        other => other.to_json(),
    }
}

/// `declared` is the server's name for the type, where it is known.
fn local_type(data_type: &DataType, declared: &str, digits: (usize, usize)) -> String {
    let inner = |data_type| local_type(data_type, "", digits);
    let precision = declared.strip_prefix("DECIMAL(").and_then(|size| size.split(',').next()?.parse().ok());
    match data_type {
        DataType::Boolean => "BOOLEAN".to_owned(),
        DataType::Integer if matches!(declared, "INTEGER" | "SMALLINT" | "TINYINT") => declared.to_owned(),
        DataType::Integer => "BIGINT".to_owned(),
        DataType::Decimal if precision.is_some_and(|it: usize| it <= DECIMAL_DIGITS) => declared.to_owned(),
        DataType::Decimal if digits.0 + digits.1 <= DECIMAL_DIGITS => {
            format!("DECIMAL({DECIMAL_DIGITS},{})", digits.1)
        }
        DataType::Decimal | DataType::Double => "DOUBLE".to_owned(),
        DataType::Float => "FLOAT".to_owned(),
        DataType::Date => "DATE".to_owned(),
        DataType::Timestamp if declared.ends_with("WITH TIME ZONE") => "TIMESTAMPTZ".to_owned(),
        DataType::Timestamp => "TIMESTAMP".to_owned(),
        DataType::List(element) => format!("{}[]", inner(element)),
        DataType::Map(key, value) => format!("MAP({}, {})", inner(key), inner(value)),
        DataType::Struct(fields) => {
            let fields =
                fields.iter().map(|(name, field)| format!("{} {}", sql_identifier(name), inner(field)));
            format!("STRUCT({})", fields.collect::<Vec<_>>().join(", "))
        }
        DataType::Other if matches!(declared, "INTERVAL" | "UUID" | "TIME") => declared.to_owned(),
        DataType::Text | DataType::Other => "VARCHAR".to_owned(),
    }
}
