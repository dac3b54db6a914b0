//! The `features:` section of a pipeline file, as it is written.

use std::{fmt, marker::PhantomData};

use indexmap::IndexMap;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IntoDeserializer, value},
};

use super::{Destination, Type};

#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Definitions {
    /// Where the latest values are kept; SQLite if not given.
    pub online_store: Option<OnlineStore>,
    /// What DuckDB may hold in memory for one job before it spills to disk.
    pub memory_limit: Option<String>,
    /// What features are about, each with its key.
    pub entities: IndexMap<String, Entity>,
    /// Rows that several views may read.
    pub sources: IndexMap<String, Source>,
    /// Features that share their entities and their source.
    pub views: IndexMap<String, View>,
    /// Features that are read together.
    pub services: IndexMap<String, Short<Vec<String>, Service>>,
    /// Queries over online values, served as routes and tools.
    pub lookups: IndexMap<String, Tool>,
    /// Like lookups, but their rows are pushed.
    pub actions: IndexMap<String, Tool>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum OnlineStore {
    Sqlite {},
    Redis {
        url: String,
        /// Keeps apart projects that share a Redis database.
        namespace: Option<String>,
    },
}

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entity {
    /// One column, or several for a composite key.
    pub key: OneOrMany<String>,
    /// One for all the key's columns, or one for each. VARCHAR if left out.
    #[serde(rename = "type")]
    pub types: Option<OneOrMany<Type>>,
    #[serde(default)]
    pub description: String,
}

/// Rows to read: exactly one of `path`, `sql`, `featureql` and `target`.
#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// A file, a folder or a glob.
    pub path: Option<String>,
    /// A query, or the path of a .sql file.
    pub sql: Option<String>,
    /// A query, or the path of a .fql file.
    pub featureql: Option<String>,
    /// A target whose one output is read.
    pub target: Option<String>,
    /// Where `sql` or `featureql` runs.
    pub backend: Option<String>,
    /// The column of event times; `event_timestamp` if not given.
    pub timestamp: Option<String>,
    /// A column that says when each row became known.
    pub created: Option<String>,
    /// The source's column for each key or feature that it names differently.
    pub columns: IndexMap<String, String>,
    pub description: String,
}

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct View {
    /// Their keys are the view's.
    pub entities: Vec<String>,
    /// One of `sources`, or a source of its own.
    pub source: Option<Short<String, Source>>,
    /// The name that it is pushed to. Views may share one.
    pub push: Option<String>,
    /// Older values are stale online and null in training sets.
    pub ttl: Option<Scalar>,
    /// Each name with its type.
    pub features: IndexMap<String, Short<Type, Field>>,
    /// `false` for a view that only training sets use.
    pub online: Option<bool>,
    /// Shown by `describe` and matched by `search`.
    #[serde(default)]
    pub description: String,
    /// Who answers for it.
    #[serde(default)]
    pub owner: String,
    /// Matched by `search`.
    #[serde(default)]
    pub tags: IndexMap<String, Scalar>,
}

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    #[serde(rename = "type")]
    pub kind: Type,
    #[serde(default)]
    pub description: String,
    /// For a parameter, which it makes optional.
    pub default: Option<serde_json::Value>,
    /// For a parameter: a value that works, which clients are shown.
    pub example: Option<serde_json::Value>,
}

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    /// Each a `view` or a `view:feature`.
    pub features: Vec<String>,
    #[serde(default)]
    pub description: String,
}

/// A lookup, which answers with the rows of its query, or an action, which pushes them.
#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// What clients are told that it does.
    #[serde(default)]
    pub description: String,
    /// Each name with its type.
    #[serde(default)]
    pub parameters: IndexMap<String, Short<Type, Field>>,
    /// Views that the SQL sees as tables of one row: the online values of the entity in the parameters.
    #[serde(default)]
    pub reads: Vec<String>,
    /// The query that gives its rows.
    pub sql: String,
    /// For an action: the push name that gets the rows.
    pub push: Option<String>,
    /// For an action: where the rows go.
    pub to: Option<Destination>,
    /// An HTTP path, with `{parameter}` parts.
    pub route: Option<String>,
    /// What to say of each row, with `{column}` and `{parameter}` parts.
    pub text: Option<String>,
    /// What to say when there is no row.
    pub not_found: Option<String>,
}

impl Definitions {
    /// Adds another file's section.
    pub fn merge(&mut self, other: Definitions) -> anyhow::Result<()> {
        fn add<T>(
            kind: &str,
            all: &mut IndexMap<String, T>,
            more: IndexMap<String, T>,
        ) -> anyhow::Result<()> {
            for (name, item) in more {
                anyhow::ensure!(!all.contains_key(&name), "the {kind} `{name}` is defined in two files");
                all.insert(name, item);
            }
            Ok(())
        }
        fn set<T: PartialEq>(name: &str, current: &mut Option<T>, new: Option<T>) -> anyhow::Result<()> {
            anyhow::ensure!(current.is_none() || new.is_none() || *current == new, "two files set `{name}`");
            *current = current.take().or(new);
            Ok(())
        }
        set("online_store", &mut self.online_store, other.online_store)?;
        set("memory_limit", &mut self.memory_limit, other.memory_limit)?;
        add("entity", &mut self.entities, other.entities)?;
        add("source", &mut self.sources, other.sources)?;
        add("view", &mut self.views, other.views)?;
        add("service", &mut self.services, other.services)?;
        add("lookup", &mut self.lookups, other.lookups)?;
        add("action", &mut self.actions, other.actions)
    }
}

/// A map, or the string or list that stands for one. Unlike an untagged enum, it keeps the inner error.
#[derive(Debug, Clone)]
pub enum Short<S, F> {
    Short(S),
    Full(F),
}

impl<'de, S: Deserialize<'de>, F: Deserialize<'de>> Deserialize<'de> for Short<S, F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<S, F>(PhantomData<(S, F)>);
        impl<'de, S: Deserialize<'de>, F: Deserialize<'de>> de::Visitor<'de> for Either<S, F> {
            type Value = Short<S, F>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a name, a list or a map")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                S::deserialize(text.into_deserializer()).map(Short::Short)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                S::deserialize(value::SeqAccessDeserializer::new(items)).map(Short::Short)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                F::deserialize(value::MapAccessDeserializer::new(map)).map(Short::Full)
            }
        }
        deserializer.deserialize_any(Either(PhantomData))
    }
}

/// Text, which may be written as a number or a boolean.
#[derive(Debug, Clone)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Scalar(text)),
            other if other.is_number() || other.is_boolean() => Ok(Scalar(other.to_string())),
            other => Err(de::Error::custom(format!("expected text, found {other}"))),
        }
    }
}

/// A list of strings, or one string alone.
#[derive(Debug, Clone)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match serde_json::Value::deserialize(deserializer)? {
            items @ serde_json::Value::Array(_) => items,
            one => serde_json::Value::Array(vec![one]),
        };
        Vec::deserialize(items).map(OneOrMany).map_err(de::Error::custom)
    }
}
