//! A server's result in the form that DuckDB gives it. Where an engine has no rows, nested arrays or
//! intervals like FeatureQL's, its dialect carries them as JSON or by their parts.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value as Json;

use crate::{
    backend::{Delivery, server::values::scalar},
    featureql::{Dialect, DuckDbDialect, Field, OutputColumn, Type},
    rows::{Column, DataType, Interval, Value},
};

pub fn reshape(delivery: Delivery, outputs: &[OutputColumn]) -> Delivery {
    match delivery {
        Delivery::Start(columns, shape) => {
            Delivery::Start(columns.into_iter().zip(outputs).map(column).collect(), shape)
        }
        Delivery::Rows(mut rows) => {
            for (cell, output) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(outputs)) {
                *cell = value(std::mem::replace(cell, Value::Null), &output.ty);
            }
            Delivery::Rows(rows)
        }
    }
}

fn column((given, output): (Column, &OutputColumn)) -> Column {
    let type_name = match output.ty.base() {
        Type::Decimal(None) => given.type_name,
        ty => DuckDbDialect.type_name(ty),
    };
    Column { name: output.name.clone(), type_name, data_type: data_type(&output.ty) }
}

fn data_type(ty: &Type) -> DataType {
    match ty {
        Type::Key(base, _) => data_type(base),
        Type::Boolean => DataType::Boolean,
        Type::Bigint | Type::Null => DataType::Integer,
        Type::Decimal(_) => DataType::Decimal,
        Type::Double => DataType::Double,
        Type::Varchar => DataType::Text,
        Type::Date => DataType::Date,
        Type::Timestamp => DataType::Timestamp,
        Type::Interval => DataType::Other,
        Type::Array(element) => DataType::List(Box::new(data_type(element))),
        Type::Row(fields) => {
            DataType::Struct(fields.iter().map(|it| (it.name.clone(), data_type(&it.ty))).collect())
        }
    }
}

fn value(given: Value, ty: &Type) -> Value {
    match (given, ty.base()) {
        (Value::Text(json), Type::Array(_) | Type::Row(_)) => {
            parse_keeping_digits(&json).map_or(Value::Text(json), |it| from_json(&it, ty))
        }
        (Value::List(items), Type::Array(element)) => {
            Value::List(items.into_iter().map(|item| value(item, element)).collect())
        }
        (Value::Struct(cells), Type::Row(fields)) => Value::Struct(
            cells
                .into_iter()
                .zip(fields.iter())
                .map(|((_, cell), field)| (field.name.clone(), value(cell, &field.ty)))
                .collect(),
        ),
        (Value::Struct(parts), Type::Interval)
            if let [(_, Value::Int(months)), (_, Value::Int(days)), (_, Value::Int(micros))] = parts[..] =>
        {
            Value::Text(Interval { months, days, micros }.to_string())
        }
        (Value::Text(text), Type::Interval) => {
            Value::Text(Interval::parse(&text).map_or(text, |it| it.to_string()))
        }
        (number @ (Value::Int(_) | Value::Decimal(_)), Type::Double | Type::Decimal(_)) => {
            scalar(&number.to_string(), &data_type(ty))
        }
        (other, _) => other,
    }
}

/// With each number turned into text first, since a JSON parser would round a long decimal.
fn parse_keeping_digits(json: &str) -> Option<Json> {
    static STRING_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(-?[0-9][0-9.eE+-]*)"#).expect("it is a valid pattern")
    });
    let quoted = |found: &Captures| {
        found.get(1).map_or(found[0].to_owned(), |number| format!("\"{}\"", number.as_str()))
    };
    serde_json::from_str(&STRING_OR_NUMBER.replace_all(json, quoted)).ok()
}

fn from_json(json: &Json, ty: &Type) -> Value {
    match (json, ty.base()) {
        (Json::Array(items), Type::Array(element)) => {
            Value::List(items.iter().map(|item| from_json(item, element)).collect())
        }
        (Json::Object(members), Type::Row(fields)) => {
            let cell = |field: &Field| {
                // BigQuery spells a name with `_` for every mark.
                let plain = field.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
                let member = members.get(&field.name.to_lowercase()).or_else(|| members.get(&plain));
                (field.name.clone(), member.map_or(Value::Null, |json| from_json(json, &field.ty)))
            };
            Value::Struct(fields.iter().map(cell).collect())
        }
        (Json::String(text), _) => value(scalar(text, &data_type(ty)), ty),
        (Json::Bool(truth), _) => Value::Bool(*truth),
        _ => Value::Null,
    }
}
