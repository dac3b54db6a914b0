//! The `backends` section.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};

use super::{AtKey, Fields, Pipeline, fields::scalar};
use crate::{
    backend::{Backend, duckdb::DuckDb},
    cache::pattern::normalize,
    text,
};

/// Exists without being declared.
pub const DEFAULT_BACKEND: &str = "duckdb";

impl Pipeline {
    pub fn backend_names(&self) -> Result<Vec<String>> {
        let mut names = indexmap::IndexSet::from([DEFAULT_BACKEND.to_owned()]);
        names.extend(self.definitions("backends")?.into_keys());
        Ok(names.into_iter().collect())
    }

    /// `None` is the default one.
    pub fn backend(&self, name: Option<&str>) -> Result<Arc<dyn Backend>> {
        let name = name.unwrap_or(DEFAULT_BACKEND);
        match self.read("backends", name, |value| declared(name, Fields::of(value)?))? {
            Some(backend) => Ok(backend),
            None if name == DEFAULT_BACKEND => Ok(Arc::new(DuckDb::default())),
            None => bail!(
                "unknown backend `{name}`{}",
                text::suggest(name, self.backend_names()?.iter().map(String::as_str))
            ),
        }
    }
}

fn declared(name: &str, mut fields: Fields) -> Result<Arc<dyn Backend>> {
    match fields.text("kind")?.unwrap_or_else(|| name.to_owned()).to_lowercase().as_str() {
        "duckdb" => {
            fields.only(["path", "settings"].into_iter())?;
            let path = fields
                .text("path")?
                .map(|path| normalize(&path).into_owned())
                .filter(|path| path != ":memory:");
            let settings =
                fields.map("settings")?.0.into_iter().map(|(name, value)| Ok((name, scalar(value)?)));
            Ok(Arc::new(DuckDb { path, settings: settings.collect::<Result<_>>()? }))
        }
        kind => {
            Err(anyhow!("unknown kind `{kind}`{}", text::suggest(kind, ["duckdb"]))
                .context(AtKey("kind".into())))
        }
    }
}
