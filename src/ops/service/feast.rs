//! The requests and replies of Feast's feature server, so that its clients work unchanged.

use std::{fmt, sync::atomic::Ordering::SeqCst};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value as Json, json};

use super::{Fault, Request, about::Plain, of_store};
use crate::{
    features::{Destination, Micros, Reading, Records, Status, read_time},
    ops::{Call, Operation, Reply, features::writes},
    rows::Value,
};

type Columns = Map<String, Json>;
/// How a schema describes [`Columns`].
type Lists = std::collections::BTreeMap<String, Vec<Json>>;

/// Read online features, as columns
#[derive(Deserialize, JsonSchema)]
pub struct GetOnline {
    /// For each key, its value in each entity
    #[schemars(with = "Lists")]
    entities: Columns,
    /// It wins over `features`
    feature_service: Option<String>,
    /// Each as view:feature
    features: Option<Vec<String>>,
    /// Name the features view__feature
    #[serde(default)]
    full_feature_names: bool,
}

#[derive(Serialize)]
pub struct Online {
    results: Vec<Column>,
    metadata: Metadata,
}

#[derive(Serialize)]
struct Metadata {
    feature_names: Vec<String>,
}

struct Column(Vec<Reading>);

/// One part of each reading, written without being gathered first.
struct Each<'a, T>(&'a [Reading], fn(&'a Reading) -> T);

impl<T: Serialize> Serialize for Each<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}

struct Time(Option<Micros>);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.and_then(|time| Timestamp::from_microsecond(time).ok()) {
            Some(time) => serializer.collect_str(&time),
            None => serializer.serialize_str("1970-01-01T00:00:00Z"),
        }
    }
}

impl Serialize for Column {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = |reading: &Reading| match &reading.value {
            Value::Double(number) => Json::from(*number),
            other => other.to_json(),
        };
        let status = |reading: &Reading| match reading.status {
            Status::Fresh | Status::NullInSource => "PRESENT",
            Status::Stale => "OUTSIDE_MAX_AGE",
            Status::EntityNotFound | Status::NeverMaterialized => "NOT_FOUND",
        };
        let mut column = serializer.serialize_map(Some(3))?;
        column.serialize_entry("values", &Each(&self.0, value))?;
        column.serialize_entry("statuses", &Each(&self.0, status))?;
        column.serialize_entry("event_timestamps", &Each(&self.0, |reading| Time(reading.event)))?;
        column.end()
    }
}

impl Reply for Online {}

impl fmt::Display for Online {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

pub fn get_online(input: GetOnline, request: &Request) -> Result<Online> {
    let store = &request.definitions.store;
    let selection = match input.feature_service.filter(|name| !name.is_empty()) {
        Some(name) => store.registry.service(&name)?.selection.clone(),
        None => store.registry.select(&input.features.unwrap_or_default())?,
    };
    let entities = Records::from_columns(input.entities)?;
    let readings = store.read(&selection, &entities).map_err(of_store)?;

    let mut keys: Vec<_> = selection.keys().into_iter().zip(readings.keys).collect();
    keys.sort_by_key(|(key, _)| entities.names().position(|name| name == key.name));
    let mut feature_names: Vec<String> = keys.iter().map(|(key, _)| key.name.clone()).collect();
    feature_names.extend(selection.features().map(|(view, feature)| match input.full_feature_names {
        true => format!("{}__{}", view.name, feature.name),
        false => feature.name.clone(),
    }));
    let mut seen = FxHashSet::default();
    if let Some(name) = feature_names.iter().find(|name| !seen.insert(name.as_str())) {
        return Err(Fault::invalid(format!("two features are named {name}"))
            .hint("set full_feature_names")
            .into());
    }
    let present = |value| Reading { value, status: Status::Fresh, event: None };
    let keys = keys.into_iter().map(|(_, values)| values.into_iter().map(present).collect());
    Ok(Online {
        results: keys.chain(readings.features).map(Column).collect(),
        metadata: Metadata { feature_names },
    })
}

/// Push columns to a push source
#[derive(Deserialize, JsonSchema)]
pub struct Push {
    push_source_name: String,
    /// The keys, the event time and every feature
    #[schemars(with = "Lists")]
    df: Columns,
    #[serde(default)]
    to: Destination,
}

pub fn push(Push { push_source_name, df, to }: Push, request: &Request) -> Result<Plain> {
    let store = &request.definitions.store;
    store.registry.push_targets(&push_source_name).map_err(|unknown| Fault::invalid(unknown.to_string()))?;
    store.push(&push_source_name, &Records::from_columns(df)?, to).map_err(of_store)?;
    Ok(Plain(Json::Null))
}

/// Write columns to one view's online store
#[derive(Deserialize, JsonSchema)]
pub struct Write {
    feature_view_name: String,
    /// The keys, the event time and every feature
    #[schemars(with = "Lists")]
    df: Columns,
}

pub fn write(Write { feature_view_name, df }: Write, request: &Request) -> Result<Plain> {
    let store = &request.definitions.store;
    let view = store.registry.view(&feature_view_name)?;
    store.push_to(&[view], &Records::from_columns(df)?, Destination::Online).map_err(of_store)?;
    Ok(Plain(Json::Null))
}

/// Bring views up to date with their sources. The times are checked, but whole sources are always read
#[derive(Deserialize, JsonSchema)]
pub struct Materialize {
    start_ts: Option<String>,
    end_ts: Option<String>,
    /// All online views if none is given
    feature_views: Option<Vec<String>>,
    /// Answer 202 at once, and go on in the background
    #[serde(default, rename = "async")]
    in_background: bool,
}

fn materialize_now(views: Vec<String>, call: &Call) -> Result<()> {
    let reply = writes::Materialize { views, reset: false }.call(call)?;
    ensure!(reply.succeeded(), Fault::unavailable(reply.to_string()));
    Ok(())
}

pub fn materialize(input: Materialize, request: &Request) -> Result<Plain> {
    let time = |name: &str, text: &Option<String>| {
        let unreadable = || Fault::invalid(format!("{name}: expected a time such as 2026-01-31T09:30:00Z"));
        text.as_deref().map(|text| read_time(text).ok_or_else(unreadable)).transpose()
    };
    let window = time("start_ts", &input.start_ts)?.zip(time("end_ts", &input.end_ts)?);
    ensure!(window.is_none_or(|(start, end)| start <= end), Fault::invalid("start_ts is after end_ts"));
    let views = request.definitions.store.registry.online_views(&input.feature_views.unwrap_or_default())?;
    let views: Vec<String> = views.iter().map(|view| view.name.clone()).collect();
    if !input.in_background {
        return materialize_now(views, &request.call).map(|()| Plain(Json::Null));
    }
    let (busy, project) = (request.service.materializing.clone(), request.call.project.clone());
    ensure!(
        !busy.swap(true, SeqCst),
        Fault::new(409, "BUSY", "a materialize is already running in the background")
    );
    let (accepted, secrets) =
        (json!({"status": "accepted", "feature_views": views}), request.definitions.secrets.clone());
    std::thread::spawn(move || {
        if let Err(error) = materialize_now(views, &Call::new(&project)) {
            let mut message = format!("{error:#}");
            secrets.hide(&mut message);
            eprintln!("warning: a materialize failed: {message}");
        }
        busy.store(false, SeqCst);
    });
    Ok(Plain(accepted))
}
