//! Operations that answer from the definitions alone.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OnStore, Reply, ttl_text, write_table};
use crate::{
    features::{
        Refusal, Store,
        catalog::{Consumer, EntityInfo, FeatureInfo, FieldInfo, Lineage, ServiceInfo, SourceInfo, ViewInfo},
        listed,
    },
    text::count,
};

fn names(names: &[String]) -> String {
    listed(names.iter().map(String::as_str))
}

fn source_text(source: &SourceInfo) -> String {
    let location =
        source.location.as_deref().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    format!("{} {location}", source.kind).trim_end().to_owned()
}

fn write_features(out: &mut Formatter<'_>, features: &[FeatureInfo]) -> fmt::Result {
    let row = |FeatureInfo { view, field }: &FeatureInfo| {
        [format!("{view}:{}", field.name), field.kind.clone(), field.description.clone()]
    };
    write_table(out, ["FEATURE", "TYPE", "DESCRIPTION"], features.iter().map(row))
}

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

/// Leaves out those that are empty.
fn write_facts(out: &mut Formatter<'_>, facts: &[(&str, String)]) -> fmt::Result {
    facts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .try_for_each(|(name, value)| writeln!(out, "  {name}: {value}"))
}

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
