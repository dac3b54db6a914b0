//! Where a feature comes from, and what reads it.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::write_facts;
use super::{names, source_text};
use crate::{
    features::{
        Refusal, Store,
        catalog::{Consumer, FeatureInfo, Lineage},
        listed,
    },
    ops::features::{OnStore, Reply, ttl_text, write_table},
};

/// Trace a feature from its source, through its view, to everything that reads it
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetLineage {
    /// The feature's view. It may be left out if only one view has the feature
    #[serde(default, alias = "feature_view")]
    pub view: Option<String>,
    /// The feature's name, or view:feature
    pub feature: String,
}

impl OnStore for GetLineage {
    const NAME: &'static str = "get_feature_lineage";
    type Reply = Lineage;

    fn on(self, store: &Store) -> Result<Lineage> {
        let registry = &store.registry;
        let named = self.feature.split_once(':').or(self.view.as_deref().map(|view| (view, &*self.feature)));
        if let Some((view, feature)) = named {
            return Ok(registry.lineage(registry.view(view)?, feature)?);
        }
        let owners =
            registry.views.values().filter(|view| view.features.iter().any(|it| it.name == self.feature));
        match &owners.collect::<Vec<_>>()[..] {
            [view] => Ok(registry.lineage(view, &self.feature)?),
            [] => {
                let all =
                    registry.views.values().flat_map(|view| &view.features).map(|field| field.name.as_str());
                Err(Refusal::unknown("feature", &self.feature, all).into())
            }
            views => {
                let views = listed(views.iter().map(|view| view.name.as_str()));
                Err(Refusal::Invalid(format!(
                    "several views have {}: {views}. Write it as view:feature",
                    self.feature
                ))
                .into())
            }
        }
    }
}

impl Reply for Lineage {}

impl Display for Lineage {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let FeatureInfo { view, field } = &self.feature;
        writeln!(out, "{view}:{} ({})", field.name, field.kind)?;
        let source =
            self.source.as_ref().map(|source| format!("column {} of {}", self.column, source_text(source)));
        let consumers: Vec<_> = self.consumers.iter().map(|it| format!("{} {}", it.kind, it.name)).collect();
        write_facts(
            out,
            &[
                ("source", source.unwrap_or_default()),
                ("pushed to as", self.push.clone().unwrap_or_default()),
                ("view", format!("{view}, by {}, ttl {}", names(&self.entities), ttl_text(self.ttl_seconds))),
                ("consumers", names(&consumers)),
            ],
        )
    }
}

/// List the services, training sets and actions that a change to a view would affect
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct GetConsumers {
    /// The view's name
    #[serde(alias = "name", alias = "feature_view")]
    pub view: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Consumers {
    pub view: String,
    pub consumers: Vec<Consumer>,
}

impl OnStore for GetConsumers {
    const NAME: &'static str = "get_feature_consumers";
    type Reply = Consumers;

    fn on(self, store: &Store) -> Result<Consumers> {
        Ok(Consumers {
            consumers: store.registry.consumers(store.registry.view(&self.view)?),
            view: self.view,
        })
    }
}

impl Reply for Consumers {}

impl Display for Consumers {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.consumers.is_empty() {
            return writeln!(
                out,
                "Nothing in the pipeline reads {}. Clients may still read it by name.",
                self.view
            );
        }
        let row = |it: &Consumer| [it.name.clone(), it.kind.to_owned(), names(&it.features)];
        write_table(out, ["CONSUMER", "KIND", "FEATURES USED"], self.consumers.iter().map(row))
    }
}
