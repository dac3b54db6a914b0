//! Listing and searching the definitions.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{names, source_text, write_features};
use crate::{
    features::{
        Store,
        catalog::{EntityInfo, FeatureInfo, ServiceInfo, SourceInfo, ViewInfo},
        listed,
    },
    ops::features::{OnStore, Reply, ttl_text, write_table},
};

/// An operation without input that lists one kind of definition.
macro_rules! listing {
    ($(#[$doc:meta])* $operation:ident, $name:literal, $reply:ident { $field:ident: $item:ty }, $list:expr, $header:expr, $row:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $operation {}

        #[derive(Debug, Serialize, JsonSchema)]
        pub struct $reply {
            pub $field: Vec<$item>,
        }

        impl OnStore for $operation {
            const NAME: &'static str = $name;
            type Reply = $reply;

            fn on(self, store: &Store) -> Result<$reply> {
                Ok($reply { $field: $list(store) })
            }
        }

        impl Reply for $reply {}

        impl Display for $reply {
            fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
                write_table(out, $header, self.$field.iter().map($row))
            }
        }
    };
}

listing! {
    /// List the feature views, with their keys, TTLs and features
    ListViews, "list_feature_views", Views { views: ViewInfo },
    |store: &Store| store.registry.views.values().map(|view| store.registry.view_info(view)).collect(),
    ["VIEW", "KIND", "KEYS", "TTL", "FEATURES"],
    |view: &ViewInfo| {
        let features = listed(view.features.iter().map(|field| field.name.as_str()));
        [view.name.clone(), view.kind.to_owned(), names(&view.keys), ttl_text(view.ttl_seconds), features]
    }
}

listing! {
    /// List the feature services: the sets of features that models read, with the keys that each needs
    ListServices, "list_feature_services", Services { services: ServiceInfo },
    |store: &Store| store.registry.services.keys().flat_map(|name| store.registry.service_info(name)).collect(),
    ["SERVICE", "KEYS", "FEATURES", "DESCRIPTION"],
    |it: &ServiceInfo| {
        [it.name.clone(), names(&it.keys), format!("{} from {}", it.features.len(), names(&it.views)), it.description.clone()]
    }
}

listing! {
    /// List the entities and their keys
    ListEntities, "list_entities", Entities { entities: EntityInfo },
    |store: &Store| store.registry.entity_infos(),
    ["ENTITY", "KEYS", "VIEWS", "DESCRIPTION"],
    |it: &EntityInfo| {
        let keys: Vec<_> = it.keys.iter().map(|key| format!("{} {}", key.name, key.kind)).collect();
        [it.name.clone(), names(&keys), names(&it.views), it.description.clone()]
    }
}

listing! {
    /// List the batch sources and the push names
    ListSources, "list_data_sources", Sources { sources: SourceInfo },
    |store: &Store| store.registry.source_infos(),
    ["SOURCE", "VIEWS", "FROM"],
    |it: &SourceInfo| [it.name.clone(), names(&it.views), source_text(it)]
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ToolInfo {
    pub name: String,
    /// `lookup` or `action`.
    pub kind: &'static str,
    pub parameters: Vec<String>,
    pub description: String,
}

/// List the views, services, entities, sources, lookups and actions
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ListAll {}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Everything {
    #[serde(flatten)]
    pub views: Views,
    #[serde(flatten)]
    pub services: Services,
    #[serde(flatten)]
    pub entities: Entities,
    #[serde(flatten)]
    pub sources: Sources,
    pub tools: Vec<ToolInfo>,
}

impl OnStore for ListAll {
    const NAME: &'static str = "list_feature_definitions";
    type Reply = Everything;

    fn on(self, store: &Store) -> Result<Everything> {
        let tools = store.registry.tools.values().map(|tool| ToolInfo {
            name: tool.name.clone(),
            kind: tool.kind(),
            parameters: tool.parameters.iter().map(|parameter| parameter.name.clone()).collect(),
            description: tool.description.clone(),
        });
        Ok(Everything {
            views: ListViews {}.on(store)?,
            services: ListServices {}.on(store)?,
            entities: ListEntities {}.on(store)?,
            sources: ListSources {}.on(store)?,
            tools: tools.collect(),
        })
    }
}

impl Reply for Everything {}

impl Display for Everything {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.views.views.is_empty() {
            return writeln!(
                out,
                "No feature view is defined. Add a `features` section to a file in pipelines/."
            );
        }
        writeln!(out, "{}", self.views)?;
        if !self.services.services.is_empty() {
            writeln!(out, "{}", self.services)?;
        }
        write!(out, "{}\n{}", self.entities, self.sources)?;
        if !self.tools.is_empty() {
            writeln!(out)?;
            let row = |it: &ToolInfo| {
                [it.name.clone(), it.kind.to_owned(), names(&it.parameters), it.description.clone()]
            };
            write_table(out, ["CALL", "KIND", "PARAMETERS", "DESCRIPTION"], self.tools.iter().map(row))?;
        }
        Ok(())
    }
}

/// Find features by words in their names, descriptions, views, entities, owners or tags
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Words that must all match, such as "amount hour"
    #[serde(alias = "q")]
    pub query: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Matches {
    pub query: String,
    /// The best 100.
    pub features: Vec<FeatureInfo>,
    pub total: usize,
}

impl OnStore for Search {
    const NAME: &'static str = "search_features";
    type Reply = Matches;

    fn on(self, store: &Store) -> Result<Matches> {
        let mut features = store.registry.search(&self.query);
        let total = features.len();
        features.truncate(100);
        Ok(Matches { query: self.query, features, total })
    }
}

impl Reply for Matches {}

impl Display for Matches {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.features.is_empty() {
            return writeln!(
                out,
                "No feature matches {:?}. Try fewer or shorter words, or list the feature views.",
                self.query
            );
        }
        write_features(out, &self.features)?;
        match self.total - self.features.len() {
            0 => Ok(()),
            more => writeln!(out, "{more} more match; add a word to narrow the search."),
        }
    }
}
