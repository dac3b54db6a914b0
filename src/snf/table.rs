//! What the translator knows of a table.

use super::Refusal;
use crate::eval::{Schema, TableSchema};

const ROW_ID: &str = "rowid";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    /// With its SQL schema, if it has one.
    pub name: String,
    pub columns: Vec<Column>,
    /// The positions of its primary key, which is unique and never NULL. Empty if it has none.
    pub key: Vec<usize>,
    /// Whether its last column is DuckDB's `rowid`, which stands in for a primary key and which `*` leaves out.
    pub has_row_id: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: String,
    /// The table whose whole key it holds.
    pub references: Option<String>,
}

impl Table {
    pub fn all_in(schema: &Schema) -> Vec<Table> {
        let table = |(name, table): (&String, &TableSchema)| {
            let column = |(name, ty): (&String, &String)| {
                let foreign = table.foreign_keys.iter().find(|key| key.columns == [name.as_str()]);
                Column {
                    name: name.clone(),
                    ty: ty.clone(),
                    references: foreign.map(|key| key.table.clone()),
                }
            };
            let key = table.primary_key.iter().filter_map(|name| table.columns.get_index_of(name)).collect();
            let columns = table.columns.iter().map(column).collect();
            let mut known = Table { name: name.clone(), columns, key, has_row_id: false };
            if known.key.is_empty() && table.column(ROW_ID).is_none() {
                (known.key, known.has_row_id) = (vec![known.columns.len()], true);
                known.columns.push(Column {
                    name: ROW_ID.to_owned(),
                    ty: "BIGINT".to_owned(),
                    references: None,
                });
            }
            known
        };
        schema.tables.iter().map(table).collect()
    }

    pub(super) fn short_name(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    pub(super) fn lacks_key(&self) -> Refusal {
        Refusal(format!(
            "the table {} has no primary key in the schema, and a column of its own hides `{ROW_ID}`",
            self.name
        ))
    }
}
