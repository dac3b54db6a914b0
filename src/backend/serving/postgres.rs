//! Rows of PostgreSQL's tables, by key.

use std::time::Duration;

use super::Fetch;
use crate::{
    backend::{
        Backend, Cause, Database, EngineError, OpenOptions, Storage,
        postgres::Postgres,
        server::{Fingerprint, Server},
    },
    graph::Cancel,
    rows::{Row, Value},
    text::{sql_identifier, sql_string},
};

pub struct PostgresExecutor {
    pub(super) server: Server,
    database: Box<dyn Database>,
}

impl PostgresExecutor {
    /// It connects when first asked, and only ever reads.
    pub fn new(driver: Postgres) -> Result<PostgresExecutor, EngineError> {
        let server = Server::new(driver, Fingerprint::default());
        let options = OpenOptions { only_reads: true, storage: Storage::Live, ..OpenOptions::default() };
        Ok(PostgresExecutor { database: server.open(&options)?, server })
    }

    /// A new database on the same server.
    pub(super) fn private(&self) -> Result<PostgresExecutor, EngineError> {
        let database = self.server.open(&OpenOptions::default())?;
        Ok(PostgresExecutor { server: self.server.clone(), database })
    }

    pub(super) fn write(&self, sql: &str) -> Result<(), EngineError> {
        self.database.connect()?.execute(sql)
    }

    pub(super) fn select(
        &self,
        table: &[String],
        fetch: &Fetch,
        keys: &[Row],
        timeout: Duration,
    ) -> Result<Vec<Row>, EngineError> {
        let tuple = |key: &Row| {
            Some(format!("({})", key.iter().map(literal).collect::<Option<Vec<_>>>()?.join(", ")))
        };
        let tuples: Vec<String> = keys.iter().filter_map(tuple).collect();
        if tuples.is_empty() {
            return Ok(Vec::new());
        }
        let quoted = |names: &[String]| Vec::from_iter(names.iter().map(|name| sql_identifier(name)));
        let columns = quoted(fetch.columns);
        let sql = format!(
            "SELECT {} FROM {} WHERE ({}) IN ({})",
            columns.join(", "),
            quoted(table).join("."),
            columns[..fetch.key_count].join(", "),
            tuples.join(", ")
        );
        let mut connection = self.database.connect()?;
        let watch = Cancel::default().watch(Some(timeout), connection.interrupter());
        let found = connection.query(&sql);
        watch.check().map_err(|stop| EngineError::new(stop.to_string()).because(Cause::Transient))?;
        Ok(found?.rows)
    }
}

/// Quoted text takes its column's type, so an index is used. An `E` string means the same under every setting.
/// `None` for text that PostgreSQL cannot hold, and so does not have.
fn literal(value: &Value) -> Option<String> {
    match value {
        Value::Int(number) => Some(number.to_string()),
        Value::Text(text) if text.contains('\0') => None,
        other => Some(format!("E{}", sql_string(&other.to_string().replace('\\', "\\\\")))),
    }
}
