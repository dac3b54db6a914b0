//! Where online rows are kept. A store only maps keys to rows, so that all stores behave alike.

mod redis;
mod sqlite;

use std::path::Path;

use anyhow::Result;

use super::{codec::Entry, definitions::OnlineStore};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Materialized,
    Pushed,
}

/// A row, or none, for each key that was asked for.
pub type Rows = Vec<Option<Vec<u8>>>;

pub struct Request<'a> {
    pub view: &'a str,
    pub layer: Layer,
    pub keys: &'a [Vec<u8>],
}

pub trait Online: Send + Sync {
    /// Answers many requests in one round trip, each from one state of its layer.
    fn get(&self, requests: &[Request]) -> Result<Vec<Rows>>;

    /// Writes to the pushed layers of some views, all or nothing. A row never replaces one with later times.
    fn push(&self, views: &[(&str, &[Entry])]) -> Result<()>;

    /// Starts a view's materialized layer anew. Readers see the old one until the commit.
    fn replace(&self, view: &str) -> Result<Box<dyn Writer>>;

    /// Starts changing a materialized layer in place, unless its manifest is no longer `manifest`.
    fn amend(&self, view: &str, manifest: &[u8]) -> Result<Option<Box<dyn Writer>>>;

    fn clear(&self, view: &str, layer: Layer) -> Result<()>;

    /// The views that have anything stored.
    fn views(&self) -> Result<Vec<String>>;
}

/// Dropped without a commit, it leaves the layer as it was, or with a manifest that matches nothing.
pub trait Writer: Send {
    fn get(&mut self, keys: &[&[u8]]) -> Result<Rows>;

    fn put(&mut self, entries: &[Entry]) -> Result<()>;

    /// Writes `last`, which holds the manifest, and ends the write.
    fn commit(self: Box<Self>, last: &[Entry]) -> Result<()>;
}

/// Connects to nothing and makes no file until it is used.
pub fn open(store: &OnlineStore, folder: &Path) -> Result<Box<dyn Online>> {
    Ok(match store {
        OnlineStore::Sqlite {} => Box::new(sqlite::Sqlite::in_folder(folder.join("online"))),
        OnlineStore::Redis { url, namespace } => {
            Box::new(redis::Redis::new(url, namespace.as_deref().unwrap_or("default"))?)
        }
    })
}
