//! Trino's types, and its JSON for their values.

use serde::Deserialize;
use serde_json::Value as Json;

use crate::{
    backend::{
        Cells,
        server::values::{as_text, scalar},
    },
    rows::{Column, DataType, Row, Value},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrinoColumn {
    name: String,
    r#type: String,
    type_signature: Json,
}

impl TrinoColumn {
    pub fn column(&self) -> Column {
        let type_name = self.r#type.to_uppercase().replace(", ", ",");
        Column { name: self.name.clone(), type_name, data_type: data_type(&self.type_signature) }
    }
}

fn data_type(signature: &Json) -> DataType {
    let argument = |at: usize| Box::new(data_type(&signature["arguments"][at]["value"]));
    match signature["rawType"].as_str().unwrap_or_default() {
        "boolean" => DataType::Boolean,
        "tinyint" | "smallint" | "integer" | "bigint" => DataType::Integer,
        "decimal" => DataType::Decimal,
        "real" => DataType::Float,
        "double" => DataType::Double,
        "varchar" | "char" => DataType::Text,
        "date" => DataType::Date,
        "timestamp" | "timestamp with time zone" => DataType::Timestamp,
        "array" => DataType::List(argument(0)),
        "map" => DataType::Map(argument(0), argument(1)),
        "row" => {
            let field = |(at, field): (usize, &Json)| {
                let name =
                    field["value"]["fieldName"]["name"].as_str().map_or(format!("field{at}"), str::to_owned);
                (name, data_type(&field["value"]["typeSignature"]))
            };
            DataType::Struct(
                signature["arguments"].as_array().into_iter().flatten().enumerate().map(field).collect(),
            )
        }
        _ => DataType::Other,
    }
}

pub fn row(cells: Vec<Json>, columns: &[Column], wanted: Cells) -> Row {
    let cell = |(cell, column): (Json, &Column)| match (cell, wanted) {
        (Json::String(text), Cells::EngineText) => Value::Text(text),
        (cell, Cells::EngineText) => as_text(value(cell, &column.data_type)),
        (cell, _) => value(cell, &column.data_type),
    };
    cells.into_iter().zip(columns).map(cell).collect()
}

fn value(cell: Json, data_type: &DataType) -> Value {
    match (cell, data_type) {
        (Json::Null, _) => Value::Null,
        (Json::String(text), _) => scalar(&text, data_type),
        (Json::Array(items), DataType::List(element)) => {
            Value::List(items.into_iter().map(|item| value(item, element)).collect())
        }
        (Json::Array(items), DataType::Struct(fields)) => Value::Struct(
            items
                .into_iter()
                .zip(fields)
                .map(|(item, (name, field))| (name.clone(), value(item, field)))
                .collect(),
        ),
        (Json::Object(entries), DataType::Map(_, element)) => {
            Value::Struct(entries.into_iter().map(|(key, item)| (key, value(item, element))).collect())
        }
        (other, _) => scalar(&other.to_string(), data_type),
    }
}
