//! One cell of a result, rendered the same way whichever engine produced it.

use std::fmt::{self, Write};

use jiff::{SignedDuration, civil};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// It serializes with its type, to be read back exactly; [`Value::to_json`] is for others to read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    /// An exact number in plain digits: a decimal, or an integer beyond 64 bits.
    Decimal(String),
    Double(#[serde(with = "as_text")] f64),
    Text(String),
    Date(#[serde(with = "as_text")] civil::Date),
    /// In UTC when the engine's type has a zone.
    Timestamp(#[serde(with = "as_text")] civil::DateTime),
    List(Vec<Value>),
    /// A row's fields in order, or a map's entries.
    Struct(Vec<(String, Value)>),
}

mod as_text {
    use std::{fmt::Display, str::FromStr};

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

impl Value {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Value>()
            + match self {
                Value::Text(text) | Value::Decimal(text) => text.len(),
                Value::List(items) => items.iter().map(Value::bytes).sum(),
                Value::Struct(fields) => fields.iter().map(|(name, field)| name.len() + field.bytes()).sum(),
                _ => 0,
            }
    }

    /// A date from days since 1970, unless it is outside the years -9999 to 9999.
    pub fn from_epoch_days(days: i32) -> Option<Value> {
        EPOCH.date().checked_add(SignedDuration::from_hours(i64::from(days) * 24)).ok().map(Value::Date)
    }

    /// A timestamp from the time since 1970, unless it is outside the years -9999 to 9999.
    pub fn from_epoch(elapsed: SignedDuration) -> Option<Value> {
        EPOCH.checked_add(elapsed).ok().map(Value::Timestamp)
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value on one line of a snippet file, where empty text and line breaks would get lost.
    pub fn to_cell(&self) -> String {
        match self {
            Value::Text(text) if text.is_empty() => "(empty)".to_owned(),
            Value::Text(text) => text.replace('\t', "\\t").replace('\n', "\\n").replace('\r', "\\r"),
            other => other.to_string(),
        }
    }

    /// Numbers stay numbers unless JSON's doubles would change them; then they become text.
    pub fn to_json(&self) -> Json {
        match self {
            Value::Null => Json::Null,
            Value::Bool(value) => Json::Bool(*value),
            Value::Int(value) => Json::from(*value),
            Value::Double(value) if value.is_finite() => Json::from(*value),
            Value::Decimal(digits) => match digits.parse::<serde_json::Number>() {
                Ok(number) if super::same_decimal(&number.to_string(), digits) => Json::Number(number),
                _ => Json::from(digits.as_str()),
            },
            Value::List(items) => items.iter().map(Value::to_json).collect(),
            Value::Struct(fields) => {
                fields.iter().map(|(name, value)| (name.clone(), value.to_json())).collect()
            }
            other => Json::from(other.to_string()),
        }
    }

    /// Compact JSON, written directly so that decimals keep every digit.
    fn write_nested(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => out.write_str("null"),
            Value::Bool(_) | Value::Int(_) | Value::Decimal(_) | Value::List(_) | Value::Struct(_) => {
                write!(out, "{self}")
            }
            Value::Double(value) if value.is_finite() => write!(out, "{self}"),
            other => write!(out, "{}", other.to_json()),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => out.write_str("NULL"),
            Value::Bool(value) => write!(out, "{value}"),
            Value::Int(value) => write!(out, "{value}"),
            Value::Decimal(text) | Value::Text(text) => out.write_str(text),
            Value::Double(value) => write!(out, "{value:?}"),
            Value::Date(date) => write!(out, "{date}"),
            Value::Timestamp(time) => write!(out, "{time}"),
            Value::List(items) => {
                out.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    out.write_str(if index == 0 { "" } else { "," })?;
                    item.write_nested(out)?;
                }
                out.write_char(']')
            }
            Value::Struct(fields) => {
                out.write_char('{')?;
                for (index, (name, value)) in fields.iter().enumerate() {
                    write!(out, "{}{}:", if index == 0 { "" } else { "," }, Json::from(name.as_str()))?;
                    value.write_nested(out)?;
                }
                out.write_char('}')
            }
        }
    }
}
