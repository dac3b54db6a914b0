//! Paid replies, and the tool results that led to them. They outlive the cache and rowmake's version.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use serde::{Serialize, de::DeserializeOwned};

use crate::cache::Digest;

const FORMAT: u32 = 1;

/// One SQLite file, opened when it is first needed.
pub struct Recordings {
    path: PathBuf,
    connection: Mutex<Option<Connection>>,
    read_only: bool,
    /// Why a value could not be kept. From then on a miss is an error, so that nothing is paid for in vain.
    write_fault: OnceLock<String>,
}

impl Recordings {
    pub fn in_folder(folder: &Path) -> Recordings {
        Recordings {
            path: folder.join("replies.sqlite"),
            connection: Mutex::new(None),
            read_only: false,
            write_fault: OnceLock::new(),
        }
    }

    /// Keeps nothing new.
    pub fn read_only(self) -> Recordings {
        Recordings { read_only: true, ..self }
    }

    pub fn exist(&self) -> bool {
        self.path.exists()
    }

    fn open(&self) -> Result<Connection> {
        self.path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        // SQLite does not wait for another process while it changes the journal mode.
        let turn = std::fs::File::create(self.path.with_extension("lock"))?;
        turn.lock()?;
        let connection = Connection::open(&self.path)?;
        connection.busy_timeout(std::time::Duration::from_secs(60))?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            [0, FORMAT].contains(&format),
            "it has format {format}, and this rowmake reads format {FORMAT}"
        );
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        if format == 0 {
            connection.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS recordings (key BLOB PRIMARY KEY, json TEXT NOT NULL);
                 PRAGMA user_version = {FORMAT}"
            ))?;
        }
        Ok(connection)
    }

    fn with<T>(&self, action: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut slot = self.connection.lock();
        let connection = slot.take().map_or_else(|| self.open(), Ok);
        connection
            .and_then(|connection| action(slot.insert(connection)))
            .with_context(|| format!("cannot use the recorded replies in {}", self.path.display()))
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<T>> {
        self.with(|connection| {
            let mut select = connection.prepare_cached("SELECT json FROM recordings WHERE key = ?")?;
            let json: Option<String> = select.query_row([&key.0[..]], |row| row.get(0)).optional()?;
            if let (None, Some(fault)) = (&json, self.write_fault.get()) {
                bail!("{fault}; is the disk full? No model is called until replies can be kept");
            }
            Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
        })
    }

    /// Gives back what a later run will read: the first value stored under the key.
    pub(super) fn keep<T: Serialize + DeserializeOwned>(&self, key: Digest, value: T) -> Result<T> {
        if self.read_only {
            return Ok(value);
        }
        self.with(|connection| {
            let mut insert = connection.prepare_cached("INSERT OR IGNORE INTO recordings VALUES (?, ?)")?;
            Ok(insert.execute((&key.0[..], serde_json::to_string(&value)?))?)
        })
        .inspect_err(|error| _ = self.write_fault.set(error.root_cause().to_string()))?;
        Ok(self.get(key)?.unwrap_or(value))
    }
}
