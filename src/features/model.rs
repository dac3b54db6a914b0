//! Entities, sources, views and services, once they are checked and their names are resolved.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use super::{Destination, Micros, Refusal, Type, definitions as written};
use crate::cache::pattern::normalize;

/// A key column, a feature or a parameter.
#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Type,
    pub description: String,
    pub default: Option<serde_json::Value>,
    pub example: Option<serde_json::Value>,
}

#[derive(Debug)]
pub struct Entity {
    pub keys: Vec<Field>,
    pub description: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    /// A file, a folder or a glob.
    Path(String),
    Sql(String),
    FeatureQl(String),
    Target(String),
}

#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub origin: Origin,
    pub backend: Option<String>,
    pub timestamp: String,
    pub created: Option<String>,
    pub columns: IndexMap<String, String>,
    pub description: String,
}

#[derive(Debug)]
pub struct View {
    pub name: String,
    pub entities: Vec<String>,
    pub keys: Vec<Field>,
    pub features: Vec<Field>,
    /// `None` for a view that is only pushed to.
    pub source: Option<Arc<Source>>,
    pub push: Option<String>,
    pub ttl: Option<Duration>,
    pub online: bool,
    pub description: String,
    pub owner: String,
    pub tags: IndexMap<String, String>,
    /// What each feature's cell is stored under. It changes with the feature's type and the view's keys.
    pub(super) cell_ids: Vec<u32>,
}

pub struct Service {
    pub selection: Selection,
    pub description: String,
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub parameters: Vec<Field>,
    pub reads: Vec<Arc<View>>,
    pub sql: String,
    /// Set for an action, which makes it a write.
    pub push: Option<(String, Destination)>,
    pub route: Option<String>,
    pub text: Option<String>,
    pub not_found: Option<String>,
}

/// Features to read, by view. Cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct Selection(pub(super) Arc<Vec<(Arc<View>, Vec<usize>)>>);

impl Selection {
    pub(super) fn whole(view: &Arc<View>) -> Selection {
        Selection(Arc::new(vec![(view.clone(), (0..view.features.len()).collect())]))
    }

    pub fn views(&self) -> impl Iterator<Item = &Arc<View>> + Clone {
        self.0.iter().map(|(view, _)| view)
    }

    pub fn features(&self) -> impl Iterator<Item = (&View, &Field)> + Clone {
        self.0.iter().flat_map(|(view, chosen)| chosen.iter().map(move |at| (&**view, &view.features[*at])))
    }

    /// The key columns that its views need, each once.
    pub fn keys(&self) -> Vec<&Field> {
        distinct(self.views().flat_map(|view| &view.keys))
    }
}

pub(super) fn distinct<'a>(fields: impl Iterator<Item = &'a Field>) -> Vec<&'a Field> {
    let by_name: IndexMap<&str, &Field> = fields.map(|field| (field.name.as_str(), field)).collect();
    by_name.into_values().collect()
}

impl Source {
    pub fn new(name: &str, written: &written::Source) -> Result<Source> {
        let origins = [
            written.path.as_ref().map(|path| Origin::Path(normalize(path).into_owned())),
            written.sql.clone().map(Origin::Sql),
            written.featureql.clone().map(Origin::FeatureQl),
            written.target.clone().map(Origin::Target),
        ];
        let Ok([origin]) = <[Origin; 1]>::try_from(Vec::from_iter(origins.into_iter().flatten())) else {
            bail!("a source needs exactly one of `path`, `sql`, `featureql` and `target`")
        };
        let is_query = matches!(origin, Origin::Sql(_) | Origin::FeatureQl(_));
        ensure!(is_query || written.backend.is_none(), "`backend` goes with `sql` or `featureql`");
        Ok(Source {
            name: name.to_owned(),
            origin,
            backend: written.backend.clone(),
            timestamp: written.timestamp.as_deref().unwrap_or(DEFAULT_TIMESTAMP).to_owned(),
            created: written.created.clone(),
            columns: written.columns.clone(),
            description: written.description.clone(),
        })
    }

    /// The source's name for a key or a feature.
    pub fn column<'a>(&'a self, field: &'a str) -> &'a str {
        self.columns.get(field).map_or(field, String::as_str)
    }
}

const DEFAULT_TIMESTAMP: &str = "event_timestamp";

impl View {
    pub fn timestamp(&self) -> &str {
        self.source.as_ref().map_or(DEFAULT_TIMESTAMP, |source| &source.timestamp)
    }

    pub fn created(&self) -> Option<&str> {
        self.source.as_ref()?.created.as_deref()
    }

    pub fn column<'a>(&'a self, field: &'a str) -> &'a str {
        self.source.as_ref().map_or(field, |source| source.column(field))
    }

    pub fn feature(&self, name: &str) -> Result<usize, Refusal> {
        let names = self.features.iter().map(|feature| feature.name.as_str());
        let kind = || format!("feature in {} called", self.name);
        names.clone().position(|it| it == name).ok_or_else(|| Refusal::unknown(&kind(), name, names))
    }

    /// A value as old as the TTL is still fresh, here and in a training set.
    pub(super) fn has_expired(&self, event: Micros, now: Micros) -> bool {
        self.ttl.is_some_and(|ttl| i128::from(now) - i128::from(event) > ttl.as_micros() as i128)
    }

    pub(super) fn require_online(&self) -> Result<(), Refusal> {
        let message = || format!("{} has `online: false`, so only training sets can use it", self.name);
        if self.online { Ok(()) } else { Err(Refusal::Invalid(message())) }
    }

    /// All of the definition that decides what is read from the source. A TTL only marks what is read.
    pub(super) fn layout(&self) -> String {
        let field = |field: &Field| format!("{:?} {} {:?}", field.name, field.kind, self.column(&field.name));
        let fields = |fields: &[Field]| fields.iter().map(field).collect::<Vec<_>>();
        format!("{:?}", (fields(&self.keys), fields(&self.features), self.timestamp(), self.created()))
    }
}
