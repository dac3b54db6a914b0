//! Operations that read the online store.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{OnStore, Reply, ttl_text, write_table};
use crate::features::{
    Field, Freshness, Reading, Readings, Records, Refusal, Selection, Status, Store, View, span_text,
    time_text,
};

fn select(store: &Store, service: Option<String>, mut features: Vec<String>) -> Result<Selection, Refusal> {
    features.splice(..0, service);
    store.registry.select(&features)
}

fn entity(selection: &Selection, readings: &Readings, row: usize) -> Map<String, Json> {
    let keys = selection.keys().into_iter().zip(&readings.keys);
    keys.map(|(key, values)| (key.name.clone(), values[row].to_json())).collect()
}

fn entity_text(entity: &Map<String, Json>) -> String {
    let part = |(name, value): (&String, &Json)| {
        format!("{name}={}", value.as_str().map_or(value.to_string(), str::to_owned))
    };
    entity.iter().map(part).collect::<Vec<_>>().join(" ")
}

/// Read the online values of features for one or more entities, each with its status.
/// explain_features_for_entity also gives their ages and the reason for each null
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    /// A feature service's name
    #[serde(default, alias = "service", alias = "feature_view", alias = "view")]
    pub feature_service: Option<String>,
    /// Views, or single features as view:feature
    #[serde(default, deserialize_with = "super::one_or_many")]
    pub features: Vec<String>,
    /// A list of objects, each with every key that the features need
    #[serde(alias = "entity_rows", alias = "entity")]
    #[schemars(with = "Vec<Map<String, Json>>")]
    pub entities: Json,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Values {
    pub rows: Vec<EntityValues>,
}

/// Features go by their names, or as view:feature where two share one.
#[derive(Debug, Serialize, JsonSchema)]
pub struct EntityValues {
    pub entity: Map<String, Json>,
    pub values: Map<String, Json>,
    #[schemars(with = "std::collections::BTreeMap<String, Status>")]
    pub statuses: IndexMap<String, Status>,
}

impl OnStore for Get {
    const NAME: &'static str = "get_online_features";
    type Reply = Values;

    fn on(self, store: &Store) -> Result<Values> {
        let selection = select(store, self.feature_service, self.features)?;
        let entities = Records::from_json(self.entities)?;
        let readings = store.read(&selection, &entities)?;
        let mut uses = rustc_hash::FxHashMap::<&str, usize>::default();
        selection.features().for_each(|(_, field)| *uses.entry(&field.name).or_default() += 1);
        let names: Vec<String> = (selection.features())
            .map(
                |(view, it)| {
                    if uses[&*it.name] > 1 { format!("{}:{}", view.name, it.name) } else { it.name.clone() }
                },
            )
            .collect();
        let rows = (0..entities.len()).map(|row| {
            let named =
                names.iter().zip(&readings.features).map(|(name, column)| (name.clone(), &column[row]));
            EntityValues {
                entity: entity(&selection, &readings, row),
                values: named.clone().map(|(name, reading)| (name, reading.value.to_json())).collect(),
                statuses: named.map(|(name, reading)| (name, reading.status)).collect(),
            }
        });
        Ok(Values { rows: rows.collect() })
    }
}

impl Reply for Values {}

impl Display for Values {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.rows.iter().flat_map(|row| {
            row.values.iter().zip(row.statuses.values()).map(|((name, value), status)| {
                [entity_text(&row.entity), name.clone(), value.to_string(), status.as_str().to_owned()]
            })
        });
        write_table(out, ["ENTITY", "FEATURE", "VALUE", "STATUS"], rows)
    }
}

/// Read one entity's features with the age and status of each, and the reason for any null or stale value.
/// This is the way to tell whether one entity's data is current
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// A feature service's name
    #[serde(default, alias = "service", alias = "feature_view", alias = "view")]
    pub feature_service: Option<String>,
    /// Views, or single features as view:feature
    #[serde(default, deserialize_with = "super::one_or_many")]
    pub features: Vec<String>,
    /// An object with every key that the features need
    #[serde(alias = "entity_row", alias = "entities")]
    #[schemars(with = "Map<String, Json>")]
    pub entity: Json,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub entity: Map<String, Json>,
    pub features: Vec<Explained>,
    pub summary: Counts,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Counts {
    pub fresh: usize,
    pub stale: usize,
    pub missing: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Explained {
    pub view: String,
    pub name: String,
    pub value: Json,
    pub status: Status,
    pub event_timestamp: Option<String>,
    pub age_seconds: Option<i64>,
    pub is_stale: bool,
    pub ttl_seconds: Option<u64>,
    /// Set unless it is fresh.
    pub reason: Option<String>,
}

fn reason(view: &View, reading: &Reading, age: Option<i64>) -> Option<String> {
    let name = &view.name;
    Some(match reading.status {
        Status::Fresh => return None,
        Status::Stale => format!(
            "This entity's newest row in {name} is {} old, past the TTL of {}. Do not trust it as current. \
             Only a newer row fixes that: a push, or one in the source and a materialize.",
            span_text(age.unwrap_or_default()),
            ttl_text(view.ttl.map(|ttl| ttl.as_secs()))
        ),
        Status::NullInSource => {
            "The entity's row has no value here. That means unknown, not zero.".to_owned()
        }
        Status::EntityNotFound => format!("{name} has no row for this entity. Check the key."),
        Status::NeverMaterialized => {
            format!("It has not been written since it was declared. Materialize {name}, or push to it.")
        }
    })
}

impl OnStore for Explain {
    const NAME: &'static str = "explain_features_for_entity";
    type Reply = Explanation;

    fn on(self, store: &Store) -> Result<Explanation> {
        let selection = select(store, self.feature_service, self.features)?;
        let entities = Records::from_json(self.entity)?;
        if entities.len() != 1 {
            return Err(Refusal::Invalid(format!(
                "explain takes one entity, and was given {}",
                entities.len()
            ))
            .into());
        }
        let readings = store.read(&selection, &entities)?;
        let explain = |((view, field), reading): ((&View, &Field), &Reading)| Explained {
            view: view.name.clone(),
            name: field.name.clone(),
            value: reading.value.to_json(),
            status: reading.status,
            event_timestamp: reading.event.map(time_text),
            age_seconds: readings.age_seconds(reading),
            is_stale: reading.status == Status::Stale,
            ttl_seconds: view.ttl.map(|ttl| ttl.as_secs()),
            reason: reason(view, reading, readings.age_seconds(reading)),
        };
        let features: Vec<_> =
            selection.features().zip(readings.features.iter().flatten()).map(explain).collect();
        let count = |status| features.iter().filter(|feature| feature.status == status).count();
        let (fresh, stale) = (count(Status::Fresh), count(Status::Stale));
        let summary = Counts { fresh, stale, missing: features.len() - fresh - stale };
        Ok(Explanation { entity: entity(&selection, &readings, 0), features, summary })
    }
}

impl Reply for Explanation {}

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Counts { fresh, stale, missing } = self.summary;
        writeln!(out, "{}: FRESH {fresh} / STALE {stale} / MISSING {missing}", entity_text(&self.entity))?;
        let row = |it: &Explained| {
            let age = it.age_seconds.map(span_text).unwrap_or_default();
            [format!("{}:{}", it.view, it.name), it.value.to_string(), it.status.as_str().to_owned(), age]
        };
        write_table(out, ["FEATURE", "VALUE", "STATUS", "AGE"], self.features.iter().map(row))?;
        let reasons = self.features.iter().filter_map(|it| Some((it.status.as_str(), it.reason.as_ref()?)));
        indexmap::IndexSet::<_>::from_iter(reasons)
            .iter()
            .try_for_each(|(status, why)| writeln!(out, "{status}: {why}"))
    }
}

/// Say whether each view as a whole is still being fed. This proves nothing about any one entity:
/// use explain_features_for_entity for that
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct CheckFreshness {
    /// Views or services; all online views if none is given
    #[arg(value_name = "VIEW")]
    #[serde(alias = "view", alias = "feature_view", alias = "name", deserialize_with = "super::one_or_many")]
    pub views: Vec<String>,
    /// Count it as a failure unless every view is fresh.
    #[arg(skip)]
    #[serde(skip)]
    pub must_be_fresh: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FreshnessReport {
    pub views: Vec<Freshness>,
    pub note: &'static str,
    #[serde(skip)]
    must_be_fresh: bool,
}

impl OnStore for CheckFreshness {
    const NAME: &'static str = "check_feature_freshness";
    type Reply = FreshnessReport;

    fn on(self, store: &Store) -> Result<FreshnessReport> {
        let views = store.registry.online_views(&self.views)?;
        Ok(FreshnessReport {
            views: views.iter().map(|view| store.freshness(view)).collect::<Result<_>>()?,
            note: "This is about whole views, and proves nothing about any one entity: one can be hours stale inside \
                   a fresh view. For one entity use explain_features_for_entity (`rowmake features explain`).",
            must_be_fresh: self.must_be_fresh,
        })
    }
}

impl Reply for FreshnessReport {
    fn succeeded(&self) -> bool {
        !self.must_be_fresh || self.views.iter().all(|view| view.status == Status::Fresh)
    }
}

impl Display for FreshnessReport {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let ago = |age: Option<i64>| match age {
            Some(age @ ..0) => format!("in {}", span_text(-age)),
            Some(age) => format!("{} ago", span_text(age)),
            None => "never".to_owned(),
        };
        let row = |it: &Freshness| {
            let entities = it.entities.map(|count| count.to_string()).unwrap_or_default();
            let (event, written) = (ago(it.newest_event_age_seconds), ago(it.materialized_age_seconds));
            [
                it.view.clone(),
                it.status.as_str().to_owned(),
                event,
                ttl_text(it.ttl_seconds),
                written,
                entities,
            ]
        };
        write_table(
            out,
            ["VIEW", "STATUS", "NEWEST EVENT", "TTL", "MATERIALIZED", "ENTITIES"],
            self.views.iter().map(row),
        )?;
        for view in self
            .views
            .iter()
            .filter(|it| it.status != Status::NeverMaterialized && !it.never_materialized.is_empty())
        {
            writeln!(
                out,
                "Materialize {} to fill its new features: {}",
                view.view,
                view.never_materialized.join(", ")
            )?;
        }
        writeln!(out, "{}", self.note)
    }
}
