//! Online reads. Every value comes with its event time and its status.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Field, Micros, Records, Refusal, Selection, Store, View,
    codec::{self, Cells, SUMMARY_KEY},
    listed, now,
    online::{Layer, Request},
};
use crate::rows::Value;

/// The most values, entities times features, that one read may ask for.
pub const MAX_READINGS: usize = 2_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Fresh,
    /// Older than its view's TTL. The value is still given.
    Stale,
    NullInSource,
    EntityNotFound,
    /// The view, or this feature of it, has not been written since it was declared.
    NeverMaterialized,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Status::Fresh => "FRESH",
            Status::Stale => "STALE",
            Status::NullInSource => "NULL_IN_SOURCE",
            Status::EntityNotFound => "ENTITY_NOT_FOUND",
            Status::NeverMaterialized => "NEVER_MATERIALIZED",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub value: Value,
    pub status: Status,
    pub event: Option<Micros>,
}

pub struct Readings {
    /// The moment at which ages were judged.
    pub now: Micros,
    /// For each of [`Selection::keys`], its value in each entity.
    pub keys: Vec<Vec<Value>>,
    /// For each of [`Selection::features`], its reading for each entity.
    pub features: Vec<Vec<Reading>>,
}

impl Readings {
    pub fn age_seconds(&self, reading: &Reading) -> Option<i64> {
        reading.event.map(|event| (self.now - event) / 1_000_000)
    }
}

impl Store {
    /// Reads many entities in one round trip. Columns that are not keys are ignored, and an entity's name
    /// may stand for its key.
    pub fn read(&self, selection: &Selection, entities: &Records) -> Result<Readings> {
        if entities.len() * selection.features().count() > MAX_READINGS {
            let limit =
                format!("one read gives at most {MAX_READINGS} values; ask for fewer entities at a time");
            return Err(Refusal::Invalid(limit).into());
        }
        let fields = selection.keys();
        let keys = fields.iter().map(|field| self.key_column(field, &fields, entities));
        self.read_keys(selection, keys.collect::<Result<_, _>>()?, entities.len())
    }

    /// As [`Store::read`], given a column of `count` typed values for each of [`Selection::keys`].
    pub fn read_keys(&self, selection: &Selection, keys: Vec<Vec<Value>>, count: usize) -> Result<Readings> {
        let fields = selection.keys();
        anyhow::ensure!(
            keys.len() == fields.len() && keys.iter().all(|column| column.len() == count),
            "a read needs {count} values for each key"
        );
        let mut stored_keys = Vec::new();
        for view in selection.views() {
            view.require_online()?;
            let place = |key: &Field| fields.iter().position(|field| field.name == key.name);
            let columns: Vec<_> = view.keys.iter().filter_map(place).map(|at| &keys[at]).collect();
            let of_entity = |row| codec::key(columns.iter().map(|column| &column[row]));
            stored_keys.push(Vec::from_iter((0..count).map(of_entity).chain([SUMMARY_KEY.to_vec()])));
        }
        let requests = selection.views().zip(&stored_keys).flat_map(|(view, keys)| {
            let pushed = Request { view: &view.name, layer: Layer::Pushed, keys: &keys[..count.max(1)] };
            [Request { view: &view.name, layer: Layer::Materialized, keys }, pushed]
        });
        let answers = self.online()?.get(&requests.collect::<Vec<_>>())?;

        let (now, mut features) = (now(), Vec::new());
        for ((view, chosen), [materialized, pushed]) in selection.0.iter().zip(answers.as_chunks().0) {
            let first = features.len();
            features.extend(chosen.iter().map(|_| Vec::with_capacity(count)));
            let summary = materialized.last().and_then(Option::as_deref);
            for (materialized, pushed) in materialized.iter().zip(pushed).take(count) {
                let mut entity = Entity::new(view, materialized.as_deref(), pushed.as_deref(), summary)?;
                for (column, feature) in features[first..].iter_mut().zip(chosen) {
                    column.push(entity.reading(*feature, now)?);
                }
            }
        }
        Ok(Readings { now, keys, features })
    }

    fn key_column(&self, key: &Field, needed: &[&Field], entities: &Records) -> Result<Vec<Value>, Refusal> {
        let by_entity_name = || {
            let mut named =
                self.registry.entities.iter().filter(|(_, it)| it.keys == std::slice::from_ref(key));
            named.find_map(|(name, _)| entities.column(&[name]))
        };
        let Some(column) = entities.column(&[&key.name]).or_else(by_entity_name) else {
            return Err(Refusal::Invalid(format!(
                "the key {} is missing. Keys needed: {}. Given: {}",
                key.name,
                listed(needed.iter().map(|key| key.name.as_str())),
                entities.given()
            )));
        };
        let read = |row| column.read(row, |json| key.kind.read_key(json), || key.kind.expectation());
        (0..entities.len()).map(read).collect()
    }
}

/// What the two layers hold for one entity of one view.
pub(super) struct Entity<'a> {
    view: &'a View,
    /// The newer first, each with its event time.
    rows: [Option<(Micros, Cells<'a>)>; 2],
    summary: Option<Cells<'a>>,
}

impl<'a> Entity<'a> {
    pub(super) fn new(
        view: &'a View,
        materialized: Option<&'a [u8]>,
        pushed: Option<&'a [u8]>,
        summary: Option<&'a [u8]>,
    ) -> Result<Entity<'a>> {
        let timed =
            |row: Option<&'a [u8]>| row.map(|row| codec::times(row).map(|times| (times, row))).transpose();
        let mut rows = [timed(pushed)?, timed(materialized)?];
        // The sort is stable, so a push wins a tie.
        rows.sort_by_key(|row| std::cmp::Reverse(row.map(|(times, _)| times)));
        let rows = rows.map(|row| row.map(|((event, _), row)| (event, Cells::of(row))));
        Ok(Entity { view, rows, summary: summary.map(Cells::of) })
    }

    /// The older row is used only for a feature that was declared after the newer one was written.
    pub(super) fn reading(&mut self, feature: usize, now: Micros) -> Result<Reading> {
        for (event, cells) in self.rows.iter_mut().flatten() {
            if let Some(value) = cells.get(self.view, feature)? {
                let status = match value {
                    _ if self.view.has_expired(*event, now) => Status::Stale,
                    Value::Null => Status::NullInSource,
                    _ => Status::Fresh,
                };
                return Ok(Reading { value, status, event: Some(*event) });
            }
        }
        let was_materialized = match &mut self.summary {
            Some(summary) => summary.get(self.view, feature)?.is_some(),
            None => false,
        };
        let is_absent = self.rows[0].is_none() && (was_materialized || self.view.source.is_none());
        let status = if is_absent { Status::EntityNotFound } else { Status::NeverMaterialized };
        Ok(Reading { value: Value::Null, status, event: None })
    }
}
