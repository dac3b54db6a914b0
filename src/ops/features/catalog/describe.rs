//! One view or service in full.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{names, source_text, write_facts, write_features};
use crate::{
    features::{
        Store,
        catalog::{FieldInfo, ServiceInfo, SourceInfo, ViewInfo},
    },
    ops::features::{OnStore, Reply, ttl_text, write_table},
    text::count,
};

/// Describe one feature view: its keys, TTL, source, owner and features
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DescribeView {
    /// The view's name
    #[serde(alias = "view", alias = "feature_view")]
    pub name: String,
}

impl OnStore for DescribeView {
    const NAME: &'static str = "describe_feature_view";
    type Reply = ViewInfo;

    fn on(self, store: &Store) -> Result<ViewInfo> {
        Ok(store.registry.view_info(store.registry.view(&self.name)?))
    }
}

impl Reply for ViewInfo {}

impl Display for ViewInfo {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{} is a {} view{}",
            self.name,
            self.kind,
            if self.online { "" } else { ", offline only" }
        )?;
        let source = |text: fn(&SourceInfo) -> String| self.source.as_ref().map(text).unwrap_or_default();
        let tags: Vec<_> = self.tags.iter().map(|(name, value)| format!("{name}={value}")).collect();
        write_facts(
            out,
            &[
                ("description", self.description.clone()),
                ("entities", names(&self.entities)),
                ("keys", names(&self.keys)),
                ("ttl", ttl_text(self.ttl_seconds)),
                ("source", source(source_text)),
                ("event time", source(|source| source.timestamp.clone())),
                ("created time", source(|source| source.created.clone().unwrap_or_default())),
                ("pushed to as", self.push.clone().unwrap_or_default()),
                ("owner", self.owner.clone()),
                ("tags", tags.join(", ")),
            ],
        )?;
        let row = |it: &FieldInfo| [it.name.clone(), it.kind.clone(), it.description.clone()];
        write_table(out, ["FEATURE", "TYPE", "DESCRIPTION"], self.features.iter().map(row))
    }
}

/// Describe one feature service: the features that its model reads, and the keys needed to read them
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DescribeService {
    /// The service's name
    #[serde(alias = "service", alias = "feature_service")]
    pub name: String,
}

impl OnStore for DescribeService {
    const NAME: &'static str = "describe_feature_service";
    type Reply = ServiceInfo;

    fn on(self, store: &Store) -> Result<ServiceInfo> {
        Ok(store.registry.service_info(&self.name)?)
    }
}

impl Reply for ServiceInfo {}

impl Display for ServiceInfo {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} is a service of {}", self.name, count(self.features.len(), "feature"))?;
        write_facts(out, &[("description", self.description.clone()), ("keys needed", names(&self.keys))])?;
        write_features(out, &self.features)
    }
}

/// Describe a view or a service
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    #[arg(value_name = "VIEW_OR_SERVICE")]
    pub name: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Description {
    View(Box<ViewInfo>),
    Service(ServiceInfo),
}

impl OnStore for Describe {
    const NAME: &'static str = "describe_features";
    type Reply = Description;

    fn on(self, store: &Store) -> Result<Description> {
        let registry = &store.registry;
        Ok(match (registry.service_info(&self.name), registry.select(&[&self.name])?.views().next()) {
            (Err(_), Some(view)) => Description::View(Box::new(registry.view_info(view))),
            (service, _) => Description::Service(service?),
        })
    }
}

impl Reply for Description {}

impl Display for Description {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Description::View(view) => view.fmt(out),
            Description::Service(service) => service.fmt(out),
        }
    }
}
