//! A backend as the graph sees it: a name, and what it adds to the key of every node that uses it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::{Backend, Effects};
use crate::{
    cache::{BUILD, Cache, Digest, Found, now_ms},
    graph::Key,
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
            None => Effects::default(),
        };
        Ok(Engine { name: name.to_owned(), identity: backend.identity(), backend, seed })
    }

    pub fn describe(&self, key: &mut Key, vouched: bool) {
        key.define("the backend", &self.identity);
        self.seed.reads.describe(key, vouched);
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
