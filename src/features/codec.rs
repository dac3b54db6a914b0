//! The bytes of a stored row, which are the same in every store.
//!
//! A row is its event time, its created time and its cells. Each cell starts with an id made from its
//! feature's name and type, so a row that was written under other definitions is never misread.

use std::io::Write;

use super::{Micros, Type, View};
use crate::rows::Value;

/// The length of the two times, which compare as bytes in the order of their values.
pub const TIMES_LENGTH: usize = 16;

// UTF-8 has neither the byte 0xFF, which joins a key's parts, nor 0xFE, which starts the store's own keys.
/// In either layer: the newest event, when it was written, and a null cell for each feature written.
pub const SUMMARY_KEY: &[u8] = b"\xfesummary";
/// In the materialized layer: what it was made from.
pub const MANIFEST_KEY: &[u8] = b"\xfemanifest";

/// In the pushed layer: proof that a `push` target's rows are there.
pub fn receipt_key(receipt: &str) -> Vec<u8> {
    [b"\xfereceipt ", receipt.as_bytes()].concat()
}

pub fn key<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Vec<u8> {
    let mut key = Vec::with_capacity(24);
    for (index, part) in parts.into_iter().enumerate() {
        key.extend((index > 0).then_some(0xff));
        write_text(part, &mut key);
    }
    key
}

pub fn key_parts(key: &[u8]) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    key.split(|byte| *byte == 0xff).map(String::from_utf8_lossy)
}

fn write_text(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        other => _ = write!(out, "{other}"),
    }
}

/// A key and its row.
pub type Entry = (Vec<u8>, Vec<u8>);

pub fn row<'a>(
    view: &View,
    event: Micros,
    created: Micros,
    values: impl IntoIterator<Item = &'a Value>,
) -> Vec<u8> {
    let mut row = Vec::with_capacity(TIMES_LENGTH + 14 * view.cell_ids.len());
    for time in [event, created] {
        row.extend_from_slice(&(time ^ i64::MIN).to_be_bytes());
    }
    for (id, value) in view.cell_ids.iter().zip(values) {
        row.extend_from_slice(&id.to_le_bytes());
        write_value(value, &mut row);
    }
    row
}

pub fn summary(view: &View, newest_event: Micros, written: Micros) -> Entry {
    (SUMMARY_KEY.to_vec(), row(view, newest_event, written, std::iter::repeat(&Value::Null)))
}

/// A varint that is 0 for null and otherwise one more than the length of the bytes that follow.
fn write_value(value: &Value, out: &mut Vec<u8>) {
    let start = out.len();
    out.push(0);
    match value {
        Value::Null => return,
        Value::Bool(value) => out.push(*value as u8),
        Value::Int(value) => {
            out.extend_from_slice(postcard::to_slice(value, &mut [0; 10]).unwrap_or_default())
        }
        Value::Double(value) => out.extend_from_slice(&value.to_le_bytes()),
        Value::List(items) => items.iter().for_each(|item| write_value(item, out)),
        other => write_text(other, out),
    }
    match out.len() - start {
        length @ ..128 => out[start] = length as u8,
        length => drop(out.splice(start..=start, postcard::to_vec(&length).unwrap_or_default())),
    }
}

/// The next value's bytes, which are `None` for null.
fn take_value<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = postcard::take_from_bytes::<usize>(rest).ok()?;
    let (bytes, after) = after.split_at_checked(length.saturating_sub(1))?;
    *rest = after;
    Some((length > 0).then_some(bytes))
}

fn read_value(kind: &Type, bytes: Option<&[u8]>) -> Option<Value> {
    let Some(mut bytes) = bytes else { return Some(Value::Null) };
    let text = || str::from_utf8(bytes).ok();
    Some(match kind {
        Type::Boolean => Value::Bool(bytes == [1]),
        Type::Integer | Type::Bigint => Value::Int(postcard::from_bytes(bytes).ok()?),
        Type::Float | Type::Double => Value::Double(f64::from_le_bytes(bytes.try_into().ok()?)),
        Type::Varchar => Value::Text(text()?.to_owned()),
        Type::Decimal { .. } => Value::Decimal(text()?.to_owned()),
        Type::Date => Value::Date(text()?.parse().ok()?),
        Type::Timestamp => Value::Timestamp(text()?.parse().ok()?),
        Type::List(item) => {
            let mut items = Vec::new();
            while !bytes.is_empty() {
                items.push(read_value(item, take_value(&mut bytes)?)?);
            }
            Value::List(items)
        }
    })
}

#[derive(Debug, thiserror::Error)]
#[error("a stored row is damaged; `rowmake features reset --all` and a materialize rebuild its view")]
pub struct Damaged;

/// The event time and the created time.
pub fn times(row: &[u8]) -> Result<(Micros, Micros), Damaged> {
    let time = |bytes: &[u8; 8]| i64::from_be_bytes(*bytes) ^ i64::MIN;
    match row.as_chunks().0 {
        [event, created, ..] => Ok((time(event), time(created))),
        _ => Err(Damaged),
    }
}

/// A row's cells, to be asked for in any order. Asking in the order written costs one pass.
pub struct Cells<'a> {
    all: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Cells<'a> {
    pub fn of(row: &'a [u8]) -> Cells<'a> {
        let all = row.get(TIMES_LENGTH..).unwrap_or_default();
        Cells { all, rest: all }
    }

    /// `None` if the row was written without the feature.
    pub fn get(&mut self, view: &View, feature: usize) -> Result<Option<Value>, Damaged> {
        for mut rest in [self.rest, self.all] {
            while let Some((id, after)) = rest.split_first_chunk() {
                rest = after;
                let bytes = take_value(&mut rest).ok_or(Damaged)?;
                if u32::from_le_bytes(*id) == view.cell_ids[feature] {
                    self.rest = rest;
                    return read_value(&view.features[feature].kind, bytes).map(Some).ok_or(Damaged);
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_whole() {
        let long = Value::Text("é".repeat(9000));
        for (kind, value) in [
            ("BIGINT", Value::Int(i64::MIN)),
            ("VARCHAR", Value::Text(String::new())),
            ("VARCHAR", Value::Null),
            ("VARCHAR[]", Value::List(vec![long, Value::Null, Value::Text("x".repeat(127))])),
            ("DOUBLE[][]", Value::List(vec![Value::List(vec![]), Value::List(vec![Value::Double(-0.5)])])),
            ("TIMESTAMP", Value::Timestamp("2026-01-01T00:00:00.000001".parse().unwrap())),
        ] {
            let mut bytes = Vec::new();
            write_value(&value, &mut bytes);
            let mut rest = &bytes[..];
            assert_eq!(read_value(&kind.parse().unwrap(), take_value(&mut rest).unwrap()), Some(value));
            assert!(rest.is_empty());
        }
    }

    #[test]
    fn the_parts_of_a_key_stay_apart() {
        let of = |parts: [&str; 2]| key(&parts.map(|part| Value::Text(part.to_owned())));
        assert_ne!(of(["a", "bc"]), of(["ab", "c"]));
    }
}
