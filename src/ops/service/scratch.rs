//! The databases that requests work on. Whatever a request writes goes to a private copy that lasts until
//! the server stops, and never to the backend's own database.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Stamp, stamp};
use crate::{
    backend::{Backend, Database, OpenOptions, Sandbox, Storage},
    featureql::{Catalog, Session, dialect_for},
    graph::Cancel,
    slt::SetupSnippet,
};

/// A backend as a request may use it.
pub(super) struct Place {
    pub name: String,
    pub backend: Arc<dyn Backend>,
    pub sandbox: Sandbox,
}

impl Place {
    /// For reading, the backend's own database; for writing, a private one.
    pub fn open(&self, only_reads: bool) -> Result<Arc<dyn Database>> {
        // One core is left for online reads.
        let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
        let settings = (self.backend.kind() == "duckdb").then(|| ("threads".to_owned(), threads.to_string()));
        let storage = if only_reads { Storage::Live } else { Storage::Seeded };
        let (settings, sandbox) = (Vec::from_iter(settings), Some(self.sandbox.clone()));
        Ok(self
            .backend
            .open(&OpenOptions {
                only_reads,
                second_hand: true,
                storage,
                settings,
                sandbox,
                ..OpenOptions::default()
            })?
            .into())
    }

    fn identity(&self) -> Identity {
        (self.backend.identity(), stamp(self.backend.seed_file()), self.sandbox.clone())
    }
}

type Identity = (String, Stamp, Sandbox);

#[derive(Default)]
struct Scratch {
    /// `None` until something is written. It is made anew, with its setup, when what it started from changes.
    database: Option<(Identity, Arc<dyn Database>)>,
    catalog: Catalog,
    setup: IndexMap<String, SetupSnippet>,
}

impl Scratch {
    fn database(&mut self, place: &Place, cancel: &Cancel) -> Result<Arc<dyn Database>> {
        let identity = place.identity();
        if let Some((_, database)) = self.database.as_ref().filter(|(known, _)| *known == identity) {
            return Ok(database.clone());
        }
        let (database, mut catalog) = (place.open(false)?, Catalog::default());
        for snippet in self.setup.values() {
            // One that no longer fits is loaded, or reported, when its tests are next run.
            let _ = load(snippet, place, &*database, &mut catalog, cancel);
        }
        anyhow::ensure!(!cancel.is_set(), crate::graph::Stop::Interrupted);
        (self.database, self.catalog) = (Some((identity, database.clone())), catalog);
        Ok(database)
    }
}

fn load(
    snippet: &SetupSnippet,
    place: &Place,
    database: &dyn Database,
    catalog: &mut Catalog,
    cancel: &Cancel,
) -> Result<()> {
    let mut connection = database.connect()?;
    for (text, is_featureql) in &snippet.statements {
        let _watch = cancel.watch(Some(place.sandbox.timeout), connection.interrupter());
        match dialect_for(place.backend.kind()).filter(|_| *is_featureql) {
            Some(dialect) => {
                let mut session = Session::private(catalog.clone(), dialect);
                session.run(text, &mut *connection)?;
                *catalog = session.catalog()?;
            }
            None => connection.execute(text)?,
        }
    }
    Ok(())
}

/// One for each backend.
#[derive(Default)]
pub(super) struct Scratches(Mutex<FxHashMap<String, Arc<Mutex<Scratch>>>>);

impl Scratches {
    fn of(&self, backend: &str) -> Arc<Mutex<Scratch>> {
        self.0.lock().entry(backend.to_owned()).or_default().clone()
    }

    /// There is none until something is written, so a backend's file is open only while it is read.
    pub fn database(
        &self,
        place: &Place,
        writes: bool,
        cancel: &Cancel,
    ) -> Result<Option<Arc<dyn Database>>> {
        let scratch = self.of(&place.name);
        let mut scratch = scratch.lock();
        (writes || scratch.database.is_some()).then(|| scratch.database(place, cancel)).transpose()
    }

    /// The stored features, with those that tests' setup has created on top.
    pub fn catalog(&self, backend: &str, stored: Catalog) -> Catalog {
        let loaded = self.of(backend).lock().catalog.clone();
        match loaded.features().next() {
            None => stored,
            Some(_) => stored.features().chain(loaded.features()).cloned().collect(),
        }
    }

    /// Loads what is not loaded yet, and gives a warning for each snippet that does not fit with the rest.
    pub fn keep(&self, place: &Place, setup: Vec<SetupSnippet>, cancel: &Cancel) -> Result<Vec<String>> {
        let scratch = self.of(&place.name);
        let (mut scratch, mut warnings) = (scratch.lock(), Vec::new());
        let is_edited = |new: &SetupSnippet| {
            scratch.setup.get(&new.id).is_some_and(|old| old.statements != new.statements)
        };
        if setup.iter().any(is_edited) {
            scratch.setup.retain(|id, _| setup.iter().all(|new| new.id != *id));
            scratch.database = None;
        }
        for snippet in setup {
            if !scratch.setup.contains_key(&snippet.id) {
                let database = scratch.database(place, cancel)?;
                match load(&snippet, place, &*database, &mut scratch.catalog, cancel) {
                    Ok(()) => drop(scratch.setup.insert(snippet.id.clone(), snippet)),
                    Err(error) => {
                        warnings.push(format!("{} is not loaded for later queries: {error:#}", snippet.name))
                    }
                }
            }
        }
        Ok(warnings)
    }
}
