//! Reading the keys of a definition, as YAML and TOML let people write them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::text;

/// Added to an error, it says which key to point at.
#[derive(Debug, thiserror::Error)]
#[error("`{0}`")]
pub struct AtKey(pub String);

/// Each key is taken out as it is read. An empty value counts as an absent one.
#[derive(Debug, Clone, Default)]
pub struct Fields(pub Map<String, Json>);

/// A number or a boolean is text too, as in `run: true` or `deps: [2024]`.
pub(super) fn scalar(value: Json) -> Result<String> {
    match value {
        Json::String(text) => Ok(text),
        Json::Number(_) | Json::Bool(_) => Ok(value.to_string()),
        Json::Object(_) => {
            bail!("expected text, found a mapping; quote text that starts with {{ or holds `: `")
        }
        Json::Array(_) => bail!("expected text, found a list"),
        Json::Null => bail!("expected text, found nothing"),
    }
}

impl Fields {
    pub fn of(value: Json) -> Result<Fields> {
        match value {
            Json::Object(map) => Ok(Fields(map)),
            Json::Null => Ok(Fields::default()),
            _ => bail!("expected keys with values"),
        }
    }

    pub fn take_with<T>(&mut self, key: &str, read: impl FnOnce(Json) -> Result<T>) -> Result<Option<T>> {
        self.0
            .shift_remove(key)
            .filter(|value| !value.is_null())
            .map(read)
            .transpose()
            .with_context(|| AtKey(key.to_owned()))
    }

    /// A template yields text, so `"3"` and `"false"` do for a number and a boolean.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.take_with(key, |value| {
            let from_text = || serde_yaml::from_str(value.as_str()?).ok();
            T::deserialize(&value).or_else(|error| from_text().ok_or_else(|| anyhow!(error)))
        })
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take_with(key, scalar)
    }

    /// One item may stand without its brackets.
    pub fn list(&mut self, key: &str) -> Result<Vec<String>> {
        let flatten = |value| if let Json::Array(items) = value { items } else { vec![value] };
        let items =
            self.take_with(key, |value| flatten(value).into_iter().flat_map(flatten).map(scalar).collect())?;
        Ok(items.unwrap_or_default())
    }

    pub fn map(&mut self, key: &str) -> Result<Fields> {
        Ok(self.take_with(key, Fields::of)?.unwrap_or_default())
    }

    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        self.take_with(key, |value| text::duration(&scalar(value)?))
    }

    /// Refuses a key that is not one of `known`.
    pub fn only<'k>(&self, known: impl Iterator<Item = &'k str> + Clone) -> Result<()> {
        match self.0.keys().find(|key| !known.clone().any(|known| known == *key)) {
            Some(key) => Err(anyhow!("unknown key{}", text::suggest(key, known)).context(AtKey(key.clone()))),
            None => Ok(()),
        }
    }
}
