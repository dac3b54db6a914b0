//! Seeded variants of a dataset, on which an answer that was right by accident goes wrong.
//!
//! Keys stay unique, references stay whole, and each column keeps to the values that it had.

use anyhow::Result;

use super::{ForeignKey, Schema, TableSchema, quoted_table};
use crate::{
    backend::Connection,
    cache::Digest,
    rows::Value,
    text::{sql_identifier, sql_string},
};

/// Each cell takes another row's value in one of this many variants.
const CELL_CYCLE: usize = 3;
/// Each row is dropped, with its descendants, in one of this many.
const ROW_CYCLE: usize = 6;
/// The values come from about this many rows.
const DONORS: usize = 4096;

/// Fills an empty database with variant `number` (from 1) of the one in the file `original`.
pub(super) fn build(
    connection: &mut dyn Connection,
    original: &str,
    schema: &Schema,
    number: usize,
) -> Result<()> {
    connection.execute(&format!("ATTACH {} AS rowmake_original (READ_ONLY); BEGIN", sql_string(original)))?;
    let mut list = |what: &str, from: &str| {
        let sql =
            format!("SELECT {what} FROM {from} WHERE database_name = 'rowmake_original' AND NOT internal");
        anyhow::Ok(connection.query(&sql)?.rows.iter().map(|row| row[0].to_string()).collect::<Vec<_>>())
    };
    let schemas = list("schema_name", "duckdb_schemas()")?;
    let tables = list("schema_name || '.' || table_name", "duckdb_tables()")?;
    let views = list("sql", "(FROM duckdb_views() ORDER BY view_oid)")?;
    for name in schemas {
        connection.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", sql_identifier(&name)))?;
    }
    let mut varied = Vec::new();
    for name in &tables {
        let declared = schema.table(name).or_else(|| schema.table(name.strip_prefix("main.")?));
        let source = format!("rowmake_original.{}", quoted_table(name));
        let rows = declared
            .map_or_else(|| format!("FROM {source}"), |(name, table)| vary(name, table, &source, number));
        connection.execute(&format!("CREATE TABLE {} AS {rows}", quoted_table(name)))?;
        varied.extend(declared);
    }
    let is_varied = |key: &&ForeignKey| varied.iter().any(|(name, _)| *name == key.table);
    let references = varied
        .iter()
        .flat_map(|(name, table)| table.foreign_keys.iter().filter(is_varied).map(move |key| (*name, key)));
    let references: Vec<(&str, &ForeignKey)> = references.collect();
    let mut shrunk: Vec<&str> = varied.iter().map(|(name, _)| *name).collect();
    while let Some(parent) = shrunk.pop() {
        for (child, key) in references.iter().filter(|(_, key)| key.table == parent) {
            if connection.query(&drop_orphans(child, key, schema))?.rows != [[Value::Int(0)]]
                && !shrunk.contains(child)
            {
                shrunk.push(child);
            }
        }
    }
    views.iter().try_for_each(|view| connection.execute(view))?;
    Ok(connection.execute("COMMIT")?)
}

/// A number for each row that looks random, and differs with `purpose`.
fn draw(purpose: &str) -> String {
    format!("hash(t.rowid + {})", Digest::of(purpose).short() >> 24)
}

fn vary(name: &str, table: &TableSchema, source: &str, number: usize) -> String {
    let in_composite =
        |column| table.foreign_keys.iter().any(|key| key.columns.len() > 1 && key.columns.contains(column));
    let is_free = |column: &&String| !table.primary_key.contains(column) && !table.fixed.contains(column);
    let free = table.columns.keys().filter(is_free).filter(|column| !in_composite(column));
    let (mut donors, mut replaced) = (String::new(), Vec::new());
    for column in free.map(|column| sql_identifier(column)) {
        let (when, which) = (draw(&format!("{name} {column}")), draw(&format!("{name} {column} {number}")));
        donors += &format!(", list({column}) AS {column}");
        replaced.push(format!(
            "CASE WHEN {when} % {CELL_CYCLE} = {} THEN donors.{column}[1 + ({which} % donors.rowmake_count)::BIGINT] \
             ELSE t.{column} END AS {column}",
            number % CELL_CYCLE
        ));
    }
    let replace =
        if replaced.is_empty() { String::new() } else { format!("REPLACE ({})", replaced.join(", ")) };
    format!(
        "SELECT t.* {replace} FROM {source} t,
           (SELECT count(*) AS rowmake_count{donors}
            FROM (FROM {source} t ORDER BY {} LIMIT {DONORS})) donors
         WHERE {} % {ROW_CYCLE} <> {} ORDER BY t.rowid",
        draw(&format!("{name} {number} donors")),
        draw(name),
        number % ROW_CYCLE
    )
}

/// A row that had no parent in the original stays.
fn drop_orphans(child: &str, key: &ForeignKey, schema: &Schema) -> String {
    let equal = |(own, theirs): (&String, &String)| {
        let same_type = schema.tables[child].columns[own] == schema.tables[&key.table].columns[theirs];
        let cast = if same_type { "" } else { "::VARCHAR" };
        format!("c.{}{cast} = p.{}{cast}", sql_identifier(own), sql_identifier(theirs))
    };
    let joined = key.columns.iter().zip(&key.references).map(equal).collect::<Vec<_>>().join(" AND ");
    let (child, parent) = (quoted_table(child), quoted_table(&key.table));
    format!(
        "DELETE FROM {child} c WHERE EXISTS (FROM rowmake_original.{parent} p WHERE {joined})
         AND NOT EXISTS (FROM {parent} p WHERE {joined})"
    )
}
