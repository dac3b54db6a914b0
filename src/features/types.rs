//! The types that a key or a feature can have, and how JSON is read as one of them.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, civil, tz::Offset};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Micros;
use crate::{rows::Value, text::sql_string};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Type {
    Boolean,
    Integer,
    Bigint,
    Float,
    Double,
    Decimal { digits: u8, scale: u8 },
    Varchar,
    Date,
    Timestamp,
    List(Box<Type>),
}

/// From the year 1 to the year 9999, less a day for zones.
pub(super) const TIMES: std::ops::Range<Micros> = -62_135_596_800_000_000..253_402_207_200_000_000;

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Type, String> {
        const DEEPEST_LIST: usize = 4;
        let name = text.to_ascii_uppercase().replace(' ', "");
        if let Some(item) = name.strip_suffix("[]").filter(|_| name.matches('[').count() <= DEEPEST_LIST) {
            return Ok(Type::List(Box::new(item.parse()?)));
        }
        let decimal = || {
            let (digits, scale) = name.strip_prefix("DECIMAL(")?.strip_suffix(')')?.split_once(',')?;
            let (digits, scale) = (digits.parse().ok()?, scale.parse().ok()?);
            ((1..=38).contains(&digits) && scale <= digits).then_some(Type::Decimal { digits, scale })
        };
        Ok(match name.as_str() {
            "BOOLEAN" | "BOOL" => Type::Boolean,
            "INTEGER" | "INT" | "INT32" => Type::Integer,
            "BIGINT" | "INT64" => Type::Bigint,
            "FLOAT" | "REAL" | "FLOAT32" => Type::Float,
            "DOUBLE" | "FLOAT64" => Type::Double,
            "VARCHAR" | "TEXT" | "STRING" => Type::Varchar,
            "DATE" => Type::Date,
            "TIMESTAMP" | "TIMESTAMPTZ" => Type::Timestamp,
            _ => decimal().ok_or_else(|| {
                format!(
                    "unknown type `{text}`; use BOOLEAN, INTEGER, BIGINT, FLOAT, DOUBLE, DECIMAL(10,2), \
                     VARCHAR, DATE, TIMESTAMP, or a list such as DOUBLE[]"
                )
            })?,
        })
    }
}

impl TryFrom<String> for Type {
    type Error = String;

    fn try_from(text: String) -> Result<Type, String> {
        text.parse()
    }
}

impl From<Type> for String {
    fn from(value: Type) -> String {
        value.to_string()
    }
}

/// As DuckDB spells it.
impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Type::Boolean => "BOOLEAN",
            Type::Integer => "INTEGER",
            Type::Bigint => "BIGINT",
            Type::Float => "FLOAT",
            Type::Double => "DOUBLE",
            Type::Varchar => "VARCHAR",
            Type::Date => "DATE",
            Type::Timestamp => "TIMESTAMP",
            Type::Decimal { digits, scale } => return write!(out, "DECIMAL({digits},{scale})"),
            Type::List(item) => return write!(out, "{item}[]"),
        })
    }
}

impl Type {
    pub(super) fn can_be_key(&self) -> bool {
        matches!(self, Type::Varchar | Type::Integer | Type::Bigint | Type::Boolean | Type::Date)
    }

    /// What a value that was refused should have been.
    pub(super) fn expectation(&self) -> String {
        match self {
            Type::Timestamp => "a time such as 2026-01-31T09:30:00Z".to_owned(),
            Type::Date => "a date such as 2026-01-31".to_owned(),
            Type::Integer => "an INTEGER".to_owned(),
            other => format!("a {other}"),
        }
    }

    /// The JSON Schema of its values.
    pub fn json_schema(&self) -> Json {
        match self {
            Type::Boolean => serde_json::json!({"type": "boolean"}),
            Type::Integer | Type::Bigint => serde_json::json!({"type": "integer"}),
            Type::Float | Type::Double | Type::Decimal { .. } => serde_json::json!({"type": "number"}),
            Type::Varchar => serde_json::json!({"type": "string"}),
            Type::Date => serde_json::json!({"type": "string", "format": "date"}),
            Type::Timestamp => serde_json::json!({"type": "string", "format": "date-time"}),
            Type::List(item) => serde_json::json!({"type": "array", "items": item.json_schema()}),
        }
    }

    /// The value, unless reading it as this type would change it. Text may spell any scalar.
    pub(super) fn read(&self, json: &Json) -> Option<Value> {
        match (self, json) {
            (_, Json::Null) => Some(Value::Null),
            (Type::List(item), Json::Array(items)) => {
                items.iter().map(|json| item.read(json)).collect::<Option<_>>().map(Value::List)
            }
            (Type::List(_), Json::String(text)) => {
                self.read(&serde_json::from_str(text).ok().filter(Json::is_array)?)
            }
            (Type::Varchar, Json::String(text)) => Some(Value::Text(text.clone())),
            (Type::Varchar | Type::Date | Type::Timestamp, Json::Number(_)) => None,
            (Type::Boolean, Json::Bool(value)) => Some(Value::Bool(*value)),
            // Past 2^53 a number with a fraction or an exponent has already lost digits.
            (Type::Bigint, Json::Number(number))
                if number.is_f64() && number.as_f64()?.abs() >= 2f64.powi(53) =>
            {
                None
            }
            (_, Json::Number(number)) if number.is_f64() => self.read_text(&number.as_f64()?.to_string()),
            (_, Json::Number(number)) => self.read_text(&number.to_string()),
            (_, Json::String(text)) => self.read_text(text.trim()),
            _ => None,
        }
    }

    /// As [`Type::read`], but never null, and a whole number may stand for text.
    pub(super) fn read_key(&self, json: &Json) -> Option<Value> {
        match json {
            Json::Null => None,
            Json::Number(number) if *self == Type::Varchar && !number.is_f64() => {
                Some(Value::Text(number.to_string()))
            }
            _ => self.read(json),
        }
    }

    fn read_text(&self, text: &str) -> Option<Value> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let fraction = fraction.trim_end_matches('0');
        match self {
            Type::Boolean => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "1" => Some(Value::Bool(true)),
                "false" | "f" | "no" | "0" => Some(Value::Bool(false)),
                _ => None,
            },
            Type::Integer if fraction.is_empty() => {
                whole.parse::<i32>().ok().map(|int| Value::Int(int.into()))
            }
            Type::Bigint if fraction.is_empty() => whole.parse().ok().map(Value::Int),
            Type::Double => text.parse().ok().map(Value::Double),
            Type::Float => {
                let (narrow, wide) = (text.parse::<f32>().ok()?, text.parse::<f64>().ok()?);
                (narrow.is_finite() == wide.is_finite())
                    .then_some(Value::Double(narrow.to_string().parse().ok()?))
            }
            Type::Decimal { digits, scale } => {
                let scale = usize::from(*scale);
                let units: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
                let fits = fraction.len() <= scale && units.unsigned_abs() < 10u128.pow((*digits).into());
                let padded = format!("{:0>width$}", units.unsigned_abs(), width = scale + 1);
                let (whole, fraction) = padded.split_at(padded.len() - scale);
                let (sign, point) = (if units < 0 { "-" } else { "" }, if scale == 0 { "" } else { "." });
                (fits && text.contains(|digit: char| digit.is_ascii_digit()))
                    .then(|| Value::Decimal(format!("{sign}{whole}{point}{fraction}")))
            }
            Type::Date => {
                let time: civil::DateTime = text.parse().ok()?;
                (time.time() == civil::Time::midnight()).then(|| Value::Date(time.date()))
            }
            Type::Timestamp => Value::from_epoch(jiff::SignedDuration::from_micros(read_time(text)?)),
            _ => None,
        }
    }

    /// SQL for a value of this type. Text stays inside a string literal.
    pub(super) fn literal(&self, value: &Value) -> String {
        match (self, value) {
            (_, Value::Null) => format!("CAST(NULL AS {self})"),
            (Type::List(item), Value::List(items)) => {
                let items: Vec<String> = items.iter().map(|value| item.literal(value)).collect();
                format!("CAST([{}] AS {self})", items.join(", "))
            }
            _ => format!("CAST({} AS {self})", sql_string(&value.to_string())),
        }
    }
}

/// An ISO 8601 time. One without an offset is in UTC.
pub fn read_time(text: &str) -> Option<Micros> {
    let text = text.trim();
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    // jiff would ignore a zone's name in brackets.
    let naive = || Offset::UTC.to_timestamp(text.parse().ok().filter(|_| !text.contains('['))?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(naive)?;
    Some(time.as_microsecond()).filter(|time| TIMES.contains(time))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(name: &str, json: Json) -> Option<String> {
        name.parse::<Type>().unwrap().read(&json).map(|value| value.to_string())
    }

    #[test]
    fn reads_what_fits_exactly() {
        for (name, json, expected) in [
            ("BIGINT", json!(9007199254740993i64), "9007199254740993"),
            ("BIGINT", json!(7.0), "7"),
            ("int", json!(" -7 "), "-7"),
            ("DOUBLE", json!(2), "2.0"),
            ("FLOAT", json!(0.1), "0.1"),
            ("DECIMAL(5,2)", json!(-0.5), "-0.50"),
            ("TIMESTAMP", json!("2026-01-01 12:00:00+02:00"), "2026-01-01T10:00:00"),
            ("TIMESTAMP", json!("2026-01-01"), "2026-01-01T00:00:00"),
            ("BIGINT[]", json!([1, null]), "[1,null]"),
        ] {
            assert_eq!(read(name, json).as_deref(), Some(expected));
        }
    }

    #[test]
    fn refuses_what_would_change() {
        for (name, json) in [
            ("BIGINT", json!(1.7)),
            ("BIGINT", json!(1e18)),
            ("BIGINT", json!(true)),
            ("INTEGER", json!(3_000_000_000i64)),
            ("FLOAT", json!(1e300)),
            ("DECIMAL(5,2)", json!(1.005)),
            ("DECIMAL(5,2)", json!(1000)),
            ("DECIMAL(5,2)", json!("")),
            ("VARCHAR", json!(5)),
            ("TIMESTAMP", json!(1767225600)),
            ("TIMESTAMP", json!("01/02/2026")),
            ("TIMESTAMP", json!("2026-01-01T05:00:00[America/New_York]")),
            ("DOUBLE[]", json!(["x"])),
        ] {
            assert_eq!(read(name, json.clone()), None, "{name} {json}");
        }
    }
}
