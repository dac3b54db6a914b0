//! The handle that every read, push and job goes through.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    Registry, View,
    history::History,
    online::{self, Layer, Online, Request},
};

/// The number is the format's version.
const FOLDER: &str = "features-v1";

/// Share one among threads for as long as its definitions stand. It keeps a pool of connections, and
/// sees what other handles and processes write.
pub struct Store {
    pub registry: Registry,
    online: Result<Box<dyn Online>, String>,
    pub(super) history: History,
    folder: PathBuf,
}

impl Store {
    /// `state_folder` is the project's `.rowmake`. Nothing is opened or made until it is needed.
    pub fn open(registry: Registry, state_folder: &Path) -> Store {
        let folder = state_folder.join(FOLDER);
        let online = registry
            .online_store
            .clone()
            .and_then(|it| online::open(&it, &folder).map_err(|error| error.to_string()));
        Store { registry, online, history: History::in_folder(&folder), folder }
    }

    pub(super) fn online(&self) -> Result<&dyn Online> {
        self.online.as_deref().map_err(|fault| anyhow::anyhow!("{fault}"))
    }

    pub(super) fn lock_path(&self, kind: &str, name: &str) -> PathBuf {
        self.folder.join(format!("locks/{name}.{kind}"))
    }

    pub(super) fn get_one(&self, view: &View, layer: Layer, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let answers = self.online()?.get(&[Request { view: &view.name, layer, keys: &[key.to_vec()] }])?;
        Ok(answers.into_iter().flatten().flatten().next())
    }

    /// Undoes a view's online pushes, so that it serves what was materialized.
    pub fn reset(&self, view: &View) -> Result<()> {
        self.online()?.clear(&view.name, Layer::Pushed)
    }

    /// Removes everything that the online store holds for a view.
    pub fn empty(&self, view: &str) -> Result<()> {
        [Layer::Pushed, Layer::Materialized]
            .into_iter()
            .try_for_each(|layer| self.online()?.clear(view, layer))
    }

    /// Removes the events that were pushed to a view's offline side.
    pub fn forget_offline_pushes(&self, view: &View) -> Result<()> {
        self.history.clear(&view.name)
    }

    pub fn has_offline_pushes(&self, view: &View) -> Result<bool> {
        Ok(self.history.head(&view.name)? != Default::default())
    }

    /// Views that have online data but are no longer defined as online views.
    pub fn orphans(&self) -> Result<BTreeSet<String>> {
        let is_orphan = |name: &String| self.registry.views.get(name).is_none_or(|view| !view.online);
        Ok(self.online()?.views()?.into_iter().filter(is_orphan).collect())
    }
}
