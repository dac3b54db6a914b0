//! `context/data_schema.yaml`: a dataset's tables, types and keys.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{text, written};

/// A dataset's tables, types and keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schema {
    /// By their names in SQL, such as `harbour_eval.vessels`, without quotes.
    pub tables: IndexMap<String, TableSchema>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableSchema {
    /// What one row is. The model is shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Each name with its SQL type.
    pub columns: IndexMap<String, String>,
    /// Unique and never NULL, in the data and in all its variants.
    #[serde(default)]
    pub primary_key: Vec<String>,
    /// Data variants drop a row together with its parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    /// Columns that data variants leave as they are, because something holds between their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixed: Vec<String>,
}

/// Many to one: it refers to the primary key of `table`. Its values may be NULL, or match no row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForeignKey {
    /// The columns that hold the parent's key.
    pub columns: Vec<String>,
    /// The parent.
    pub table: String,
    /// The columns of `table`; its primary key if left out.
    #[serde(default)]
    pub references: Vec<String>,
}

/// A table's name with each part quoted.
pub fn quoted_table(name: &str) -> String {
    name.split('.').map(text::sql_identifier).collect::<Vec<_>>().join(".")
}

impl Schema {
    pub fn parse(path: &str, yaml: &str) -> Result<Schema> {
        let mut schema: Schema = written::yaml(path, yaml)?;
        let declared = schema.clone();
        for (name, table) in &mut schema.tables {
            table.complete(&declared).with_context(|| format!("{path}: table `{name}`"))?;
        }
        Ok(schema)
    }

    /// By its full name, or by a short one that only one table has. Case is ignored.
    pub fn table(&self, name: &str) -> Option<(&str, &TableSchema)> {
        let tables = || self.tables.iter().map(|(name, table)| (name.as_str(), table));
        let is_short =
            |full: &str| full.rsplit('.').next().is_some_and(|short| short.eq_ignore_ascii_case(name));
        let mut by_short_name = tables().filter(|(full, _)| is_short(full));
        let by_full_name = tables().find(|(full, _)| full.eq_ignore_ascii_case(name));
        by_full_name.or_else(|| by_short_name.next().filter(|_| by_short_name.next().is_none()))
    }

    /// The tables in one SQL schema, or all of them.
    pub fn within(&self, database: Option<&str>) -> Schema {
        let is_inside = |name: &str| database.is_none_or(|database| name.split('.').next() == Some(database));
        let tables = self.tables.iter().filter(|(name, _)| is_inside(name));
        Schema { tables: tables.map(|(name, table)| (name.clone(), table.clone())).collect() }
    }

    /// As a prompt shows it.
    pub fn to_prompt(&self) -> String {
        let mut out = String::new();
        for (name, table) in &self.tables {
            let columns: Vec<String> =
                table.columns.iter().map(|(name, ty)| format!("{name} {ty}")).collect();
            let _ = writeln!(out, "{name}({})", columns.join(", "));
            table.description.iter().for_each(|description| _ = writeln!(out, "  {description}"));
            if !table.primary_key.is_empty() {
                let _ = writeln!(out, "  primary key ({})", table.primary_key.join(", "));
            }
            for ForeignKey { columns, table, references } in &table.foreign_keys {
                let _ =
                    writeln!(out, "  ({}) references {table}({})", columns.join(", "), references.join(", "));
            }
        }
        out
    }
}

impl TableSchema {
    /// A column's declared name and type. Case is ignored.
    pub fn column(&self, name: &str) -> Option<(&str, &str)> {
        let mut columns = self.columns.iter().map(|(name, ty)| (name.as_str(), ty.as_str()));
        columns.find(|(declared, _)| declared.eq_ignore_ascii_case(name))
    }

    fn spelled(&self, names: &[String]) -> Result<Vec<String>> {
        let known = || self.columns.keys().map(String::as_str);
        let spell = |name: &String| {
            let column = self.column(name).map(|(declared, _)| declared.to_owned());
            column.with_context(|| format!("unknown column `{name}`{}", text::suggest(name, known())))
        };
        names.iter().map(spell).collect()
    }

    /// Checks every name, and spells it as it was declared.
    fn complete(&mut self, schema: &Schema) -> Result<()> {
        ensure!(!self.columns.is_empty(), "it lists no `columns`");
        (self.primary_key, self.fixed) = (self.spelled(&self.primary_key)?, self.spelled(&self.fixed)?);
        let complete = |key: &ForeignKey| {
            let others = text::suggest(&key.table, schema.tables.keys().map(String::as_str));
            let (name, parent) =
                schema.table(&key.table).with_context(|| format!("unknown table `{}`{others}", key.table))?;
            let primary = parent.spelled(&parent.primary_key)?;
            let references =
                if key.references.is_empty() { primary.clone() } else { parent.spelled(&key.references)? };
            ensure!(
                [references.len(), key.columns.len()] == [primary.len(); 2]
                    && primary.iter().all(|it| references.contains(it)),
                "the foreign key ({}) must refer to the whole primary key of {name}",
                key.columns.join(", ")
            );
            Ok(ForeignKey { columns: self.spelled(&key.columns)?, table: name.to_owned(), references })
        };
        self.foreign_keys = self.foreign_keys.iter().map(complete).collect::<Result<_>>()?;
        Ok(())
    }
}

/// A query for the number of values of `key` that repeat or hold a NULL.
pub(super) fn key_faults(table: &str, key: &[String]) -> String {
    let key: Vec<String> = key.iter().map(|column| text::sql_identifier(column)).collect();
    let (table, columns, nulls) = (quoted_table(table), key.join(", "), key.join(" IS NULL OR "));
    format!(
        "SELECT count(*) FROM (SELECT 1 FROM {table} GROUP BY {columns} HAVING count(*) > 1 OR {nulls} IS NULL)"
    )
}
