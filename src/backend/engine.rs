//! A backend as the graph sees it: a name, and what it adds to the key of every node that uses it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::{Backend, Cause, Connection, Effects, EngineError, OpenOptions};
use crate::{
    cache::{BUILD, Cache, Digest, Found, now_ms},
    graph::{self, Key, Transient},
};

pub struct Engine {
    /// What the pipeline calls it.
    pub name: String,
    pub backend: Arc<dyn Backend>,
    /// What the views and macros that every database starts with may do.
    pub seed: Effects,
    identity: String,
}

impl Engine {
    pub fn new(name: &str, backend: Arc<dyn Backend>, cache: &Cache) -> Result<Engine> {
        let seed = match backend.seed_file() {
            Some(path) => {
                seed_effects(&*backend, path, cache).with_context(|| format!("backend `{name}`"))?
            }
            // If the server does not answer, its tests will say so.
            None if backend.server().is_some_and(|server| server.has_template()) => {
                let unknown = Effects { queries_matter: true, ..Effects::default() };
                backend.seed_definitions().map_or(unknown, |definitions| Effects::of(&definitions))
            }
            None => Effects::default(),
        };
        Ok(Engine { name: name.to_owned(), identity: backend.identity(), backend, seed })
    }

    /// The files and globs that every node on it depends on.
    pub fn files(&self) -> Vec<String> {
        let fingerprint = self.backend.server().into_iter().flat_map(|server| &server.fingerprint().files);
        self.seed.reads.files.iter().chain(fingerprint).cloned().collect()
    }

    /// For a node that works in a private database.
    pub fn describe(&self, key: &mut Key, vouched: bool) {
        self.describe_in(key, vouched, false);
    }

    /// For a node whose SQL, which has these effects, runs in [`super::Storage::Live`].
    pub fn describe_live(&self, key: &mut Key, vouched: bool, effects: &Effects, has_max_age: bool) {
        if self.backend.server().is_some() && effects.writes && !has_max_age {
            key.unknowable(
                "it writes on a server, where its work may be undone; give it a `max_age` to cache it",
            );
        }
        self.describe_in(key, vouched, true);
    }

    fn describe_in(&self, key: &mut Key, vouched: bool, live: bool) {
        key.define("the backend", &self.identity);
        if self.backend.kind() == super::serving::KIND {
            key.unknowable("a serving backend reads live stores, which may change at any moment");
        }
        self.seed.reads.describe(key, vouched);
        self.backend.server().inspect(|server| server.describe(key, &self.name, live));
    }

    /// Does `work` on a new connection, under the node's timeout. Nothing that may have written is tried again.
    pub fn work<T>(
        &self,
        context: &graph::Context,
        options: &OpenOptions,
        work: impl FnOnce(&mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        let reported = |error: anyhow::Error, may_repeat: bool| match error.downcast_ref() {
            Some(EngineError { cause: Cause::Transient, message, .. }) if may_repeat => {
                Transient(message.clone()).into()
            }
            _ => error,
        };
        let connection = self.backend.open(options).and_then(|database| database.connect());
        let mut connection = connection.map_err(|error| reported(error.into(), true))?;
        let watch = context.watch(connection.interrupter());
        let result = work(&mut *connection);
        watch.check()?;
        result.map_err(|error| reported(error, options.only_reads))
    }
}

/// Remembered by the file's digest, so that a cached run opens no database.
fn seed_effects(backend: &dyn Backend, path: &str, cache: &Cache) -> Result<Effects> {
    let journal = format!("{path}.wal");
    let digest = |path: &str| -> Result<Option<Digest>> {
        Ok(if let Found::File(state) = cache.files.look(path)? { Some(state.digest) } else { None })
    };
    let Some(contents) = digest(path)? else { bail!("its database file {path} does not exist") };
    let key =
        Digest::of_parts([BUILD.as_bytes(), b"seed", &contents.0, &digest(&journal)?.unwrap_or_default().0]);
    let mut effects = match cache.get(key) {
        Some((_, effects)) => effects,
        None => {
            let effects = Effects::of(&backend.seed_definitions()?);
            let _ = cache.put(key, now_ms(), Vec::new(), &effects);
            effects
        }
    };
    effects.reads.files.extend([path.to_owned(), journal]);
    Ok(effects)
}
