//! BigQuery's schemas and rows. Every scalar comes as text, inside `{"v": ...}`.

use jiff::SignedDuration;
use serde_json::Value as Json;

use crate::{
    backend::{
        Cells,
        server::values::{as_text, scalar},
    },
    rows::{Column, DataType, Row, Value},
};

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

pub fn column(field: &Json) -> Column {
    let (type_name, data_type) = match field["type"].as_str().unwrap_or_default() {
        "BOOLEAN" | "BOOL" => ("BOOLEAN", DataType::Boolean),
        "INTEGER" | "INT64" => ("BIGINT", DataType::Integer),
        "NUMERIC" | "BIGNUMERIC" => ("DECIMAL", DataType::Decimal),
        "FLOAT" | "FLOAT64" => ("DOUBLE", DataType::Double),
        "STRING" => ("VARCHAR", DataType::Text),
        "DATE" => ("DATE", DataType::Date),
        "DATETIME" => ("TIMESTAMP", DataType::Timestamp),
        "TIMESTAMP" => ("TIMESTAMP WITH TIME ZONE", DataType::Timestamp),
        "RECORD" | "STRUCT" => (
            "STRUCT",
            DataType::Struct(items(&field["fields"]).map(column).map(|it| (it.name, it.data_type)).collect()),
        ),
        "INTERVAL" => ("BIGQUERY INTERVAL", DataType::Other),
        other => (other, DataType::Other),
    };
    let name = field["name"].as_str().unwrap_or_default().to_owned();
    match field["mode"] == "REPEATED" {
        true => Column {
            name,
            type_name: format!("{type_name}[]"),
            data_type: DataType::List(Box::new(data_type)),
        },
        false => Column { name, type_name: type_name.to_owned(), data_type },
    }
}

pub fn row<'c>(row: &Json, columns: impl Iterator<Item = &'c Column>, wanted: Cells) -> Row {
    let cells = items(&row["f"]).zip(columns).map(|(cell, column)| value(cell, &column.data_type));
    cells.map(|cell| if wanted == Cells::EngineText { as_text(cell) } else { cell }).collect()
}

fn value(cell: &Json, data_type: &DataType) -> Value {
    match (&cell["v"], data_type) {
        (Json::String(text), DataType::Timestamp) if let Ok(micros) = text.parse() => {
            Value::from_epoch(SignedDuration::from_micros(micros))
                .unwrap_or_else(|| Value::Text(text.clone()))
        }
        (Json::String(text), _) => scalar(text, data_type),
        (Json::Array(cells), DataType::List(element)) => {
            Value::List(cells.iter().map(|cell| value(cell, element)).collect())
        }
        (row @ Json::Object(_), DataType::Struct(fields)) => Value::Struct(
            items(&row["f"])
                .zip(fields)
                .map(|(cell, (name, field))| (name.clone(), value(cell, field)))
                .collect(),
        ),
        _ => Value::Null,
    }
}
