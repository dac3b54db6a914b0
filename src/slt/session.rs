//! The databases and connections of one test, each opened when first used.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Dialect, Setup};
use crate::backend::{Backend, Connection, Database, EngineError, OpenOptions, Storage};

/// What makes DuckDB compute as SQLite does, where the corpus relies on it.
const SQLITE_SETTINGS: [(&str, &str); 2] =
    [("integer_division", "true"), ("default_null_order", "nulls_first_on_asc_last_on_desc")];

/// The default connection and the main database have the empty name. Connections drop first.
pub(super) struct Session {
    connections: FxHashMap<String, Box<dyn Connection>>,
    databases: FxHashMap<String, Arc<dyn Database>>,
    backend: Arc<dyn Backend>,
    options: OpenOptions,
    /// The statements that have changed settings, which a restart keeps.
    settings: Vec<String>,
}

impl Session {
    pub(super) fn new(setup: &Setup, dialect: Dialect, only_reads: bool) -> Session {
        let backend = setup.engine.backend.clone();
        let mut settings = setup.environment.engine_settings();
        if dialect == Dialect::Sqlite && backend.kind() == "duckdb" {
            settings.extend(SQLITE_SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        let sandbox = setup.guest.as_ref().map(|guest| guest.sandbox.clone());
        let options = OpenOptions {
            only_reads,
            single_threaded: true,
            fixtures: true,
            verbatim: dialect == Dialect::Rs,
            settings,
            sandbox,
            ..OpenOptions::default()
        };
        Session {
            connections: FxHashMap::default(),
            databases: FxHashMap::default(),
            backend,
            options,
            settings: Vec::new(),
        }
    }

    /// The same databases, through connections of its own.
    pub(super) fn fork(&mut self) -> Result<Session, EngineError> {
        self.database("")?;
        let (databases, backend, options) =
            (self.databases.clone(), self.backend.clone(), self.options.clone());
        Ok(Session { connections: FxHashMap::default(), databases, backend, options, settings: Vec::new() })
    }

    fn database(&mut self, name: &str) -> Result<Arc<dyn Database>, EngineError> {
        if let Some(database) = self.databases.get(name) {
            return Ok(database.clone());
        }
        let storage = if name.is_empty() { self.options.storage.clone() } else { Storage::Empty };
        let database: Arc<dyn Database> =
            self.backend.open(&OpenOptions { storage, ..self.options.clone() })?.into();
        self.databases.insert(name.to_owned(), database.clone());
        Ok(database)
    }

    /// A name such as `other:con1` is a connection to a separate database.
    pub(super) fn connection(&mut self, name: Option<&str>) -> Result<&mut dyn Connection, EngineError> {
        let name = name.unwrap_or_default();
        if !self.connections.contains_key(name) {
            let connection =
                self.database(name.split_once(':').map_or("", |(database, _)| database))?.connect()?;
            self.connections.insert(name.to_owned(), connection);
        }
        self.connections
            .get_mut(name)
            .map(|connection| &mut **connection as _)
            .ok_or_else(|| EngineError::new("no connection"))
    }

    pub(super) fn remember(&mut self, settings: Vec<String>) {
        self.settings.extend(settings);
    }

    /// For a test that could not tell; see [`OpenOptions::second_hand`].
    pub(super) fn accept_used_engines(&mut self) {
        self.options.second_hand = true;
    }

    pub(super) fn set_at_start(&mut self, name: &str, value: &str) {
        self.options.settings.push((name.to_owned(), value.to_owned()));
    }

    pub(super) fn reconnect(&mut self) {
        self.connections.remove("");
    }

    pub(super) fn close(&mut self) {
        self.connections.clear();
        self.databases.clear();
    }

    pub(super) fn load(&mut self, storage: Storage) -> Result<(), EngineError> {
        self.options.storage = storage;
        self.settings.clear();
        self.restart()
    }

    pub(super) fn restart(&mut self) -> Result<(), EngineError> {
        self.close();
        let settings = self.settings.clone();
        let connection = self.connection(None)?;
        for statement in settings {
            // One may name what the restart has removed, such as an attached database.
            let _ = connection.execute(&statement);
        }
        Ok(())
    }
}
