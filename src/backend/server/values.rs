//! Cells that servers send as text.

use jiff::{civil, tz::TimeZone};

use crate::{
    backend::{Delivery, EngineError},
    rows::{Column, DataType, Shape, Value},
};

/// What does not parse, such as the date `infinity`, stays text.
pub fn scalar(text: &str, data_type: &DataType) -> Value {
    let parsed = match data_type {
        DataType::Boolean => Some(Value::Bool(text.starts_with('t'))),
        DataType::Integer => text.parse().ok().map(Value::Int),
        DataType::Decimal => {
            text.ends_with(|last: char| last.is_ascii_digit()).then(|| Value::Decimal(text.into()))
        }
        DataType::Float | DataType::Double => text.parse().ok().map(Value::Double),
        DataType::Date => text.parse().ok().map(Value::Date),
        DataType::Timestamp => timestamp(text).map(Value::Timestamp),
        _ => None,
    };
    parsed.unwrap_or_else(|| Value::Text(text.to_owned()))
}

/// For engines that send values, not their own text for them.
pub fn as_text(value: Value) -> Value {
    match value {
        Value::Null | Value::Text(_) => value,
        Value::Timestamp(time) => Value::Text(format!("{} {}", time.date(), time.time())),
        other => Value::Text(other.to_string()),
    }
}

/// In UTC if it has an offset. A zone's name would need a database of zones, so such a time stays text.
fn timestamp(text: &str) -> Option<civil::DateTime> {
    let text = text.strip_suffix(" UTC").unwrap_or(text).replace(" +", "+").replace(" -", "-");
    let instant = text.parse().map(|instant| TimeZone::UTC.to_datetime(instant));
    instant.or_else(|_| text.parse()).ok()
}

/// Delivers the result of a statement that gives no rows: how many it changed, if it says.
pub fn deliver_count(
    changed: Option<i64>,
    receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
) -> Result<(), EngineError> {
    let Some(changed) = changed else { return receive(Delivery::Start(Vec::new(), Shape::Nothing)) };
    let column = Column { name: "Count".into(), type_name: "BIGINT".into(), data_type: DataType::Integer };
    receive(Delivery::Start(vec![column], Shape::Changed))?;
    receive(Delivery::Rows(vec![vec![Value::Int(changed)]]))
}
