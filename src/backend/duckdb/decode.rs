//! DuckDB's types and vectors as rowmake's columns and values.

use std::ptr;

use duckdb::v2::{self as sys, DUCKDB_V2_LOGICAL_TYPE_ID::*};
use jiff::SignedDuration;

use super::ffi::{Owned, call, out, owned, to_string};
use crate::{
    backend::{Cells, EngineError},
    rows::{Column, DataType, Row, Value},
};

type Result<T> = std::result::Result<T, EngineError>;
type TypeHandle = sys::duckdb_v2_logical_type_handle;
type Vector = sys::duckdb_v2_vector_handle;

pub(super) fn columns(result: sys::duckdb_v2_result_handle) -> Result<Vec<Column>> {
    let schema = owned!(out!(duckdb_v2_result_get_schema(result))?, duckdb_v2_schema_destroy);
    (0..out!(duckdb_v2_schema_get_count(*schema))?)
        .map(|index| {
            let mut name = sys::duckdb_v2_str::default();
            let logical = out!(duckdb_v2_schema_get_field(*schema, index, &mut name))?;
            Ok(Column {
                name: to_string(name),
                type_name: type_name(logical)?,
                data_type: data_type(logical)?,
            })
        })
        .collect()
}

fn type_name(logical: TypeHandle) -> Result<String> {
    let length = out!(duckdb_v2_logical_type_to_text(logical, ptr::null_mut(), 0))?;
    let mut bytes = vec![0u8; length as usize + 1];
    out!(duckdb_v2_logical_type_to_text(logical, bytes.as_mut_ptr().cast(), length + 1))?;
    Ok(String::from_utf8_lossy(&bytes[..length as usize]).into_owned())
}

/// The name and value of a type's parameter, such as a struct's field or an array's size.
fn parameter(logical: TypeHandle, index: u64) -> Result<(String, Owned<sys::duckdb_v2_value_handle>)> {
    let mut name = sys::duckdb_v2_str::default();
    let value = out!(duckdb_v2_logical_type_get_param(logical, index, &mut name))?;
    Ok((to_string(name), owned!(value, duckdb_v2_value_destroy)))
}

fn data_type(logical: TypeHandle) -> Result<DataType> {
    let child = |index| {
        let (name, value) = parameter(logical, index)?;
        let child = owned!(out!(duckdb_v2_value_get_type(*value))?, duckdb_v2_logical_type_destroy);
        Ok((name, data_type(*child)?))
    };
    Ok(match out!(duckdb_v2_logical_type_get_id(logical))? {
        DUCKDB_V2_LOGICAL_TYPE_ID_BOOLEAN => DataType::Boolean,
        DUCKDB_V2_LOGICAL_TYPE_ID_TINYINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_SMALLINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_INTEGER
        | DUCKDB_V2_LOGICAL_TYPE_ID_BIGINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_HUGEINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_UTINYINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_USMALLINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_UINTEGER
        | DUCKDB_V2_LOGICAL_TYPE_ID_UBIGINT
        | DUCKDB_V2_LOGICAL_TYPE_ID_UHUGEINT => DataType::Integer,
        DUCKDB_V2_LOGICAL_TYPE_ID_DECIMAL => DataType::Decimal,
        DUCKDB_V2_LOGICAL_TYPE_ID_FLOAT => DataType::Float,
        DUCKDB_V2_LOGICAL_TYPE_ID_DOUBLE => DataType::Double,
        DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR | DUCKDB_V2_LOGICAL_TYPE_ID_ENUM => DataType::Text,
        DUCKDB_V2_LOGICAL_TYPE_ID_DATE => DataType::Date,
        id if time_unit(id).is_some() => DataType::Timestamp,
        DUCKDB_V2_LOGICAL_TYPE_ID_LIST | DUCKDB_V2_LOGICAL_TYPE_ID_ARRAY => {
            DataType::List(Box::new(child(0)?.1))
        }
        DUCKDB_V2_LOGICAL_TYPE_ID_MAP => DataType::Map(Box::new(child(0)?.1), Box::new(child(1)?.1)),
        DUCKDB_V2_LOGICAL_TYPE_ID_STRUCT | DUCKDB_V2_LOGICAL_TYPE_ID_TUPLE => DataType::Struct(
            (0..out!(duckdb_v2_logical_type_get_param_count(logical))?).map(child).collect::<Result<_>>()?,
        ),
        _ => DataType::Other,
    })
}

/// What one tick of a timestamp type is.
fn time_unit(id: sys::DUCKDB_V2_LOGICAL_TYPE_ID) -> Option<fn(i64) -> SignedDuration> {
    match id {
        DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_SEC => Some(SignedDuration::from_secs),
        DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_MS => Some(SignedDuration::from_millis),
        DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP | DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_TZ => {
            Some(SignedDuration::from_micros)
        }
        DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_NS | DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_TZ_NS => {
            Some(SignedDuration::from_nanos)
        }
        _ => None,
    }
}

pub(super) struct Decoder {
    factory: sys::duckdb_v2_factory_handle,
    varchar: Owned<TypeHandle>,
}

impl Decoder {
    /// `factory` is a connection's, so that casts follow its settings. It must outlive the decoder.
    pub(super) fn new(factory: sys::duckdb_v2_factory_handle) -> Result<Self> {
        let id = DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR;
        let varchar = out!(duckdb_v2_factory_create_type_from_id(factory, id, ptr::null(), ptr::null(), 0))?;
        Ok(Decoder { factory, varchar: owned!(varchar, duckdb_v2_logical_type_destroy) })
    }

    pub(super) fn rows(
        &self,
        chunk: sys::duckdb_v2_data_chunk_handle,
        width: usize,
        cells: Cells,
    ) -> Result<Vec<Row>> {
        let height = out!(duckdb_v2_data_chunk_get_size(chunk))? as usize;
        let mut rows: Vec<Row> = (0..height).map(|_| Vec::with_capacity(width)).collect();
        for index in 0..width as u64 {
            let vector = out!(duckdb_v2_data_chunk_get_vector(chunk, index))?;
            let values = if cells == Cells::Typed { self.typed(vector)? } else { self.cast_to_text(vector)? };
            rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
        }
        Ok(rows)
    }

    fn cast_to_text(&self, vector: Vector) -> Result<Vec<Value>> {
        let chunk = out!(duckdb_v2_data_chunk_create(self.factory, &*self.varchar, 1))?;
        let chunk = owned!(chunk, duckdb_v2_data_chunk_destroy);
        let target = out!(duckdb_v2_data_chunk_get_vector(*chunk, 0))?;
        let mode = sys::DUCKDB_V2_CAST_MODE::DUCKDB_V2_CAST_MODE_NORMAL;
        call!(duckdb_v2_vector_cast(self.factory, vector, target, mode, &mut false, ptr::null_mut()))?;
        Ok(Flat::of(target)?.map(text_value))
    }

    fn typed(&self, vector: Vector) -> Result<Vec<Value>> {
        let logical = out!(duckdb_v2_vector_get_logical_type(vector))?;
        let logical = owned!(logical, duckdb_v2_logical_type_destroy);
        let id = out!(duckdb_v2_logical_type_get_id(*logical))?;
        let flat = Flat::of(vector)?;
        let child = |index| self.typed(out!(duckdb_v2_vector_get_child(vector, index))?);
        let slice = |items: &[Value], start: u64, length: u64| {
            items.get(start as usize..(start + length) as usize).unwrap_or_default().to_vec()
        };
        Ok(match id {
            DUCKDB_V2_LOGICAL_TYPE_ID_BOOLEAN => flat.map(|value: &u8| Value::Bool(*value != 0)),
            DUCKDB_V2_LOGICAL_TYPE_ID_INTEGER => flat.map(|value: &i32| Value::Int((*value).into())),
            DUCKDB_V2_LOGICAL_TYPE_ID_BIGINT => flat.map(|value: &i64| Value::Int(*value)),
            DUCKDB_V2_LOGICAL_TYPE_ID_DOUBLE => flat.map(|value: &f64| Value::Double(*value)),
            DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR => flat.map(text_value),
            DUCKDB_V2_LOGICAL_TYPE_ID_DATE => {
                self.times(vector, &flat, |days: &i32| Value::from_epoch_days(*days))?
            }
            id if let Some(unit) = time_unit(id) => self.times(vector, &flat, |ticks: &i64| {
                (ticks.unsigned_abs() != i64::MAX as u64).then(|| Value::from_epoch(unit(*ticks)))?
            })?,
            DUCKDB_V2_LOGICAL_TYPE_ID_LIST => {
                let items = child(0)?;
                flat.map(|list: &sys::duckdb_v2_list_entry| {
                    Value::List(slice(&items, list.offset, list.length))
                })
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_MAP => {
                let entries = child(0)?;
                flat.map(|list: &sys::duckdb_v2_list_entry| {
                    Value::Struct(
                        slice(&entries, list.offset, list.length).into_iter().filter_map(map_entry).collect(),
                    )
                })
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_ARRAY => {
                let (items, (_, size)) = (child(0)?, parameter(*logical, 1)?);
                let size = out!(duckdb_v2_value_get_bigint(*size))? as u64;
                flat.map_rows(|row| Value::List(slice(&items, row as u64 * size, size)))
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_STRUCT | DUCKDB_V2_LOGICAL_TYPE_ID_TUPLE => {
                let mut fields = (0..out!(duckdb_v2_logical_type_get_param_count(*logical))?)
                    .map(|index| Ok((parameter(*logical, index)?.0, child(index)?)))
                    .collect::<Result<Vec<_>>>()?;
                flat.map_rows(|row| {
                    let cells = fields.iter_mut().map(|(name, values)| {
                        (
                            name,
                            values
                                .get_mut(row)
                                .map_or(Value::Null, |value| std::mem::replace(value, Value::Null)),
                        )
                    });
                    match id {
                        DUCKDB_V2_LOGICAL_TYPE_ID_TUPLE => {
                            Value::List(cells.map(|(_, value)| value).collect())
                        }
                        _ => Value::Struct(cells.map(|(name, value)| (name.clone(), value)).collect()),
                    }
                })
            }
            _ => {
                let data_type = data_type(*logical)?;
                self.cast_to_text(vector)?.into_iter().map(|text| from_text(text, &data_type)).collect()
            }
        })
    }

    /// Infinities and far-off years have no calendar value here, and keep the engine's text.
    fn times<T>(
        &self,
        vector: Vector,
        flat: &Flat,
        convert: impl Fn(&T) -> Option<Value>,
    ) -> Result<Vec<Value>> {
        let unconverted = Value::Text(String::new());
        let mut values = flat.map(|raw| convert(raw).unwrap_or_else(|| unconverted.clone()));
        if values.contains(&unconverted) {
            let pairs = values.iter_mut().zip(self.cast_to_text(vector)?);
            pairs.filter(|(value, _)| **value == unconverted).for_each(|(value, text)| *value = text);
        }
        Ok(values)
    }
}

fn map_entry(entry: Value) -> Option<(String, Value)> {
    let Value::Struct(fields) = entry else { return None };
    let [(_, key), (_, value)] = <[_; 2]>::try_from(fields).ok()?;
    Some((key.to_string(), value))
}

fn from_text(value: Value, data_type: &DataType) -> Value {
    match (value, data_type) {
        (Value::Text(text), DataType::Integer) => text.parse().map_or(Value::Decimal(text), Value::Int),
        (Value::Text(text), DataType::Decimal) => Value::Decimal(text),
        // Through its shortest text, so that the FLOAT 0.1 does not become 0.10000000149.
        (Value::Text(text), DataType::Float) => text.parse().map_or(Value::Text(text), Value::Double),
        (value, _) => value,
    }
}

fn text_value(bytes: &sys::duckdb_v2_bytes) -> Value {
    // SAFETY: both halves of the union start with the length, which says which half holds the bytes.
    let view = unsafe {
        let inlined = &bytes.value.inlined;
        let short = inlined.length as usize <= inlined.inlined.len();
        let ptr = if short { inlined.inlined.as_ptr() } else { bytes.value.pointer.ptr };
        sys::duckdb_v2_str { ptr, len: inlined.length.into() }
    };
    Value::Text(to_string(view))
}

/// A vector with one slot a row.
struct Flat(sys::duckdb_v2_vector_view);

impl Flat {
    fn of(vector: Vector) -> Result<Flat> {
        call!(duckdb_v2_vector_flatten(vector))?;
        Ok(Flat(out!(duckdb_v2_vector_get_view(vector))?))
    }

    fn map_rows(&self, mut value: impl FnMut(usize) -> Value) -> Vec<Value> {
        let validity = self.0.validity;
        // SAFETY: a mask, where there is one, has a bit for each row.
        let valid =
            |row: usize| validity.is_null() || unsafe { *validity.add(row / 64) } >> (row % 64) & 1 == 1;
        (0..self.0.count as usize).map(|row| if valid(row) { value(row) } else { Value::Null }).collect()
    }

    /// `T` must be the storage type of the vector's logical type.
    fn map<T>(&self, mut value: impl FnMut(&T) -> Value) -> Vec<Value> {
        // SAFETY: a flat vector holds `count` elements, and those of valid rows are initialized.
        self.map_rows(|row| value(unsafe { &*self.0.data.cast::<T>().add(row) }))
    }
}
