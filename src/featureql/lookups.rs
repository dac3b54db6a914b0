//! Filling the temporary tables through which a query reads live stores.

use rustc_hash::FxHashSet;
use serde_json::Value as Json;

use super::{
    Dialect, DuckDbDialect, Error, Origin, Session, Translation, code,
    error::Fault,
    limits,
    plan::live::{LiveTable, column_name},
};
use crate::{
    backend::{Cause, Connection, EngineError, serving::Fetch},
    rows::{Row, Value},
    text::sql_string,
};

impl Translation {
    /// Whether its SQL runs only after [`Session::look_up`].
    pub fn has_lookups(&self) -> bool {
        !self.lookups.tables.is_empty()
    }

    /// Makes its temporary tables, empty, which is enough for an engine to check the SQL.
    pub fn declare_lookups(&self, connection: &mut dyn Connection) -> Result<(), EngineError> {
        self.lookups.tables.iter().try_for_each(|table| {
            // Casting from these gives the declared types, as it does for a table of the user's.
            let column = |at: usize| {
                let stored = if table.columns[at].1.is_nested() { "JSON" } else { "VARCHAR" };
                format!("{} {stored}", column_name(at))
            };
            let columns = Vec::from_iter((0..table.columns.len()).map(column)).join(", ");
            connection.execute(&format!("CREATE OR REPLACE TEMP TABLE {} ({columns})", table.name))
        })
    }
}

impl Session {
    /// Fetches what a translation of `text` reads from live stores, each key once and many at a time.
    pub fn look_up(
        &self,
        text: &str,
        translation: &Translation,
        connection: &mut dyn Connection,
    ) -> Result<(), Error> {
        let tables = &translation.lookups.tables;
        translation
            .declare_lookups(connection)
            .map_err(|error| self.explain(&error, text, translation, connection))?;
        for table in tables.iter().filter(|table| table.is_scanned) {
            fill(table, None, connection).map_err(|fault| fault.locate(text))?;
        }
        let mut asked = FxHashSet::default();
        for (name, with, query) in &translation.lookups.key_queries {
            let Some(table) = tables.iter().find(|table| table.name == *name && !table.is_scanned) else {
                continue;
            };
            let keys = connection.query(&format!("{with}{query}\nLIMIT {}", limits::LOOKUP_KEYS + 1));
            let mut keys = keys.map_err(|error| self.explain(&error, text, translation, connection))?.rows;
            if asked.len() + keys.len() > limits::LOOKUP_KEYS {
                return Err(
                    Fault::past_limit(table.span, limits::LOOKUP_KEYS, "keys to look up").locate(text)
                );
            }
            keys.retain(|key| !key.contains(&Value::Null) && asked.insert((name, cells(key).to_string())));
            fill(table, Some(&keys), connection).map_err(|fault| fault.locate(text))?;
        }
        Ok(())
    }
}

fn cells(row: &Row) -> Json {
    row.iter().map(|cell| (*cell != Value::Null).then(|| cell.to_string())).collect()
}

fn fill(table: &LiveTable, keys: Option<&[Row]>, connection: &mut dyn Connection) -> Result<(), Fault> {
    let columns: Vec<String> = table.columns.iter().map(|(name, _)| name.folded()).collect();
    let mut insert = || {
        let rows =
            connection.fetch(&table.live, &Fetch { columns: &columns, key_count: table.keys, keys })?;
        if rows.is_empty() {
            return Ok(());
        }
        let picks = Vec::from_iter((1..=columns.len()).map(|at| format!("cells[{at}]"))).join(", ");
        connection.execute(&format!(
            "INSERT INTO {} SELECT {picks} FROM (SELECT unnest(from_json({}, '[[\"VARCHAR\"]]')) AS cells)",
            DuckDbDialect.identifier(&table.name),
            sql_string(&rows.iter().map(cells).collect::<Json>().to_string()),
        ))
    };
    insert().map_err(|error: EngineError| {
        let (code, hint) = match error.cause {
            Cause::Statement => (code::SOURCE, "`rowmake docs serving` says how live stores are read"),
            Cause::Unsupported => (code::UNSUPPORTED, "run it with `--backend serving`"),
            _ => (code::BACKEND, "check that the store is up, and try again"),
        };
        let message = format!("{} cannot be read: {error}", Origin::Live(table.live.clone()));
        Fault::new(code, table.span, message, hint)
    })
}
