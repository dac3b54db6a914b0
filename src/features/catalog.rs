//! What the definitions say about themselves: descriptions, search, lineage and consumers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Field, Origin, Refusal, Registry, Service, Source, View};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct FieldInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub description: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct EntityInfo {
    pub name: String,
    pub keys: Vec<FieldInfo>,
    pub description: String,
    pub views: Vec<String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct SourceInfo {
    pub name: String,
    /// `path`, `sql`, `featureql`, `target` or `push`.
    pub kind: &'static str,
    /// The path, the query or the target's name.
    pub location: Option<String>,
    pub timestamp: String,
    pub created: Option<String>,
    pub description: String,
    pub views: Vec<String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct ViewInfo {
    pub name: String,
    /// `push` or `batch`.
    pub kind: &'static str,
    pub description: String,
    pub entities: Vec<String>,
    pub keys: Vec<String>,
    pub ttl_seconds: Option<u64>,
    pub online: bool,
    pub features: Vec<FieldInfo>,
    pub source: Option<SourceInfo>,
    pub push: Option<String>,
    pub owner: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct FeatureInfo {
    pub view: String,
    #[serde(flatten)]
    pub field: FieldInfo,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct ServiceInfo {
    pub name: String,
    pub description: String,
    /// The keys that a read of the service must give.
    pub keys: Vec<String>,
    pub views: Vec<String>,
    pub features: Vec<FeatureInfo>,
}

/// Something that would notice a change to a view.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Consumer {
    /// `service`, `lookup`, `action` or `training_set`.
    pub kind: &'static str,
    pub name: String,
    /// The view's features that it uses.
    pub features: Vec<String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Lineage {
    pub feature: FeatureInfo,
    pub source: Option<SourceInfo>,
    /// The feature's column in the source.
    pub column: String,
    pub push: Option<String>,
    pub entities: Vec<String>,
    pub ttl_seconds: Option<u64>,
    pub consumers: Vec<Consumer>,
}

fn field_info(field: &Field) -> FieldInfo {
    FieldInfo {
        name: field.name.clone(),
        kind: field.kind.to_string(),
        description: field.description.clone(),
    }
}

fn feature_info((view, field): (&View, &Field)) -> FeatureInfo {
    FeatureInfo { view: view.name.clone(), field: field_info(field) }
}

impl Registry {
    fn views_where(&self, keep: impl Fn(&View) -> bool) -> Vec<String> {
        self.views.values().filter(|view| keep(view)).map(|view| view.name.clone()).collect()
    }

    pub fn entity_infos(&self) -> Vec<EntityInfo> {
        let info = |(name, entity): (&String, &super::Entity)| EntityInfo {
            name: name.clone(),
            keys: entity.keys.iter().map(field_info).collect(),
            description: entity.description.clone(),
            views: self.views_where(|view| view.entities.contains(name)),
        };
        self.entities.iter().map(info).collect()
    }

    fn source_info(&self, source: &Source) -> SourceInfo {
        let (kind, location) = match &source.origin {
            Origin::Path(path) => ("path", path),
            Origin::Sql(sql) => ("sql", sql),
            Origin::FeatureQl(query) => ("featureql", query),
            Origin::Target(target) => ("target", target),
        };
        SourceInfo {
            name: source.name.clone(),
            kind,
            location: Some(location.clone()),
            timestamp: source.timestamp.clone(),
            created: source.created.clone(),
            description: source.description.clone(),
            views: self.views_where(|view| view.source.as_ref().is_some_and(|it| it.name == source.name)),
        }
    }

    /// Batch sources, then push names.
    pub fn source_infos(&self) -> Vec<SourceInfo> {
        let pushes: indexmap::IndexMap<_, _> =
            self.views.values().filter_map(|view| Some((view.push.as_ref()?, view))).collect();
        let pushes = pushes.into_iter().map(|(name, view)| SourceInfo {
            name: name.clone(),
            kind: "push",
            location: None,
            timestamp: view.timestamp().to_owned(),
            created: view.created().map(str::to_owned),
            description: String::new(),
            views: self.views_where(|view| view.push.as_ref() == Some(name)),
        });
        self.sources.values().map(|source| self.source_info(source)).chain(pushes).collect()
    }

    pub fn view_info(&self, view: &View) -> ViewInfo {
        ViewInfo {
            name: view.name.clone(),
            kind: if view.push.is_some() { "push" } else { "batch" },
            description: view.description.clone(),
            entities: view.entities.clone(),
            keys: view.keys.iter().map(|key| key.name.clone()).collect(),
            ttl_seconds: view.ttl.map(|ttl| ttl.as_secs()),
            online: view.online,
            features: view.features.iter().map(field_info).collect(),
            source: view.source.as_ref().map(|source| self.source_info(source)),
            push: view.push.clone(),
            owner: view.owner.clone(),
            tags: view.tags.clone().into_iter().collect(),
        }
    }

    pub fn service_info(&self, name: &str) -> Result<ServiceInfo, Refusal> {
        let Service { selection, description } = self.service(name)?;
        Ok(ServiceInfo {
            name: name.to_owned(),
            description: description.clone(),
            keys: selection.keys().iter().map(|key| key.name.clone()).collect(),
            views: selection.views().map(|view| view.name.clone()).collect(),
            features: selection.features().map(feature_info).collect(),
        })
    }

    /// Features that have every word of `query` somewhere in their own or their view's names, descriptions
    /// and tags. Those with more of the words in their own name come first.
    pub fn search(&self, query: &str) -> Vec<FeatureInfo> {
        let query = query.to_lowercase();
        let words = || query.split(|letter: char| letter.is_whitespace() || letter == ':');
        let mut found = Vec::new();
        for view in self.views.values() {
            let tags = view.tags.iter().flat_map(|(name, value)| [name, value]);
            let about =
                [&view.name, &view.description, &view.owner].into_iter().chain(&view.entities).chain(tags);
            let about = about.map(|text| text.to_lowercase()).collect::<Vec<_>>().join("\n");
            for feature in &view.features {
                let (name, description) = (feature.name.to_lowercase(), feature.description.to_lowercase());
                let rank = |word| [&name, &description, &about].iter().position(|text| text.contains(word));
                found.extend(words().map(rank).sum::<Option<usize>>().map(|rank| (rank, (&**view, feature))));
            }
        }
        found.sort_by_key(|(rank, _)| *rank);
        found.into_iter().map(|(_, feature)| feature_info(feature)).collect()
    }

    pub fn consumers(&self, view: &View) -> Vec<Consumer> {
        let services = self.services.iter().map(|(name, service)| ("service", name, &service.selection));
        let training_sets =
            self.training_sets.iter().map(|(name, selection)| ("training_set", name, selection));
        let selections = services.chain(training_sets).map(|(kind, name, selection)| {
            let used = selection.features().filter(|(owner, _)| owner.name == view.name);
            Consumer {
                kind,
                name: name.clone(),
                features: used.map(|(_, field)| field.name.clone()).collect(),
            }
        });
        let readers = self.tools.values().filter(|tool| tool.reads.iter().any(|read| read.name == view.name));
        let tools = readers.map(|tool| Consumer {
            kind: tool.kind(),
            name: tool.name.clone(),
            features: view.features.iter().map(|field| field.name.clone()).collect(),
        });
        selections.filter(|consumer| !consumer.features.is_empty()).chain(tools).collect()
    }

    pub fn lineage(&self, view: &View, feature: &str) -> Result<Lineage, Refusal> {
        let field = &view.features[view.feature(feature)?];
        let mut consumers = self.consumers(view);
        consumers.retain(|consumer| consumer.features.contains(&field.name));
        let ViewInfo { source, push, entities, ttl_seconds, .. } = self.view_info(view);
        let column = view.column(feature).to_owned();
        Ok(Lineage {
            feature: feature_info((view, field)),
            source,
            column,
            push,
            entities,
            ttl_seconds,
            consumers,
        })
    }
}
