//! Rows given as JSON, in any of the shapes that clients send.

use indexmap::IndexMap;
use serde_json::{Map, Value as Json};

use super::{Refusal, listed};

/// Columns of equal length. A cell is `None` where its row lacks the column.
#[derive(Debug, Clone, Default)]
pub struct Records {
    columns: IndexMap<String, Vec<Option<Json>>>,
    len: usize,
}

/// Rows that share few columns would otherwise take far more memory than their text.
const MAX_COLUMNS: usize = 10_000;

/// One JSON document, or a list of them if there is one on each line.
pub fn parse_json_rows(text: &str) -> Result<Json, Refusal> {
    let documents: Result<Vec<Json>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let documents = documents.map_err(|error| Refusal::Invalid(format!("the rows are not JSON: {error}")))?;
    Ok(<[Json; 1]>::try_from(documents).map_or_else(Json::Array, |[only]| only))
}

impl Records {
    /// A list of rows, an object of equally long lists, or one row.
    pub fn from_json(json: Json) -> Result<Records, Refusal> {
        match json {
            Json::Array(rows) => Records::from_rows(rows),
            Json::Object(columns) if !columns.is_empty() && columns.values().all(Json::is_array) => {
                Records::from_columns(columns)
            }
            row => Records::from_rows(vec![row]),
        }
    }

    pub fn from_rows(rows: Vec<Json>) -> Result<Records, Refusal> {
        let mut records = Records { len: rows.len(), ..Records::default() };
        for (index, row) in rows.into_iter().enumerate() {
            let Json::Object(cells) = row else {
                return Err(Refusal::Invalid(format!(
                    "row {} is not an object of names and values",
                    index + 1
                )));
            };
            for (name, cell) in cells {
                let width = records.columns.len() + usize::from(!records.columns.contains_key(&name));
                if width > MAX_COLUMNS || width * records.len > crate::backend::MAX_RESULT_CELLS {
                    return Err(Refusal::Invalid(
                        "the rows have too many cells; send fewer at a time".into(),
                    ));
                }
                records.columns.entry(name).or_insert_with(|| vec![None; records.len])[index] = Some(cell);
            }
        }
        Ok(records)
    }

    pub fn from_columns(columns: Map<String, Json>) -> Result<Records, Refusal> {
        let mut records = Records::default();
        for (name, cells) in columns {
            let Json::Array(cells) = cells else {
                return Err(Refusal::Invalid(format!("the column {name} is not a list")));
            };
            if let Some((first, _)) = records.columns.first().filter(|_| cells.len() != records.len) {
                let lengths = format!("{first} has {} values and {name} has {}", records.len, cells.len());
                return Err(Refusal::Invalid(format!("the columns must be equally long, but {lengths}")));
            }
            records.len = cells.len();
            records.columns.insert(name, cells.into_iter().map(Some).collect());
        }
        Ok(records)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.keys().map(String::as_str)
    }

    /// The first of `names` that is a column, in any letter case.
    pub(super) fn column<'a>(&'a self, names: &[&str]) -> Option<Column<'a>> {
        let alike = |name: &str| self.columns.iter().find(|(it, _)| it.trim().eq_ignore_ascii_case(name));
        let found = names.iter().find_map(|name| self.columns.get_key_value(*name).or_else(|| alike(name)));
        found.map(|(name, cells)| Column { name, cells })
    }

    pub(super) fn given(&self) -> String {
        listed(self.names())
    }
}

pub(super) struct Column<'a> {
    name: &'a str,
    cells: &'a [Option<Json>],
}

impl Column<'_> {
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.cells[row].as_ref().is_none_or(Json::is_null)
    }

    /// A cell as `read` takes it, or a refusal that says where it is and what was `expected`.
    pub(super) fn read<T>(
        &self,
        row: usize,
        read: impl FnOnce(&Json) -> Option<T>,
        expected: impl FnOnce() -> String,
    ) -> Result<T, Refusal> {
        const SHOWN: usize = 60;
        let cell = self.cells[row].as_ref();
        cell.and_then(read).ok_or_else(|| {
            let found =
                cell.map_or("nothing".to_owned(), |cell| cell.to_string().chars().take(SHOWN).collect());
            let place = format!("row {}, column {}", row + 1, self.name);
            Refusal::Invalid(format!("{place}: expected {}, found {found}", expected()))
        })
    }
}
