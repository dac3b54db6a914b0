//! Whether a view as a whole is still being fed.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Micros, Status, Store, View,
    codec::{self, Cells, SUMMARY_KEY},
    materialize::{Manifest, NO_EVENT},
    now,
    online::Layer,
    time_text,
};

/// The state of a whole view. It proves nothing about any one entity.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Freshness {
    pub view: String,
    /// STALE when even the newest event, materialized or pushed, is past the TTL.
    pub status: Status,
    pub is_stale: bool,
    pub ttl_seconds: Option<u64>,
    /// When a materialize last wrote to the view. One whose input is unchanged writes nothing.
    pub materialized_at: Option<String>,
    pub materialized_age_seconds: Option<i64>,
    /// How many entities were materialized.
    pub entities: Option<u64>,
    pub newest_event: Option<String>,
    pub newest_event_age_seconds: Option<i64>,
    pub newest_pushed_event: Option<String>,
    /// Features that the last materialize did not write.
    pub never_materialized: Vec<String>,
}

impl Store {
    pub fn freshness(&self, view: &View) -> Result<Freshness> {
        view.require_online()?;
        let summary = self.get_one(view, Layer::Materialized, SUMMARY_KEY)?;
        let materialized = summary.as_deref().map(codec::times).transpose()?;
        let pushed =
            self.get_one(view, Layer::Pushed, SUMMARY_KEY)?.as_deref().map(codec::times).transpose()?;
        let newest = materialized.max(pushed).map(|(event, _)| event).filter(|event| *event != NO_EVENT);

        let (mut cells, mut never_materialized) =
            (Cells::of(summary.as_deref().unwrap_or_default()), Vec::new());
        for (at, feature) in view.features.iter().enumerate() {
            if view.source.is_some() && cells.get(view, at)?.is_none() {
                never_materialized.push(feature.name.clone());
            }
        }
        let now = now();
        let status = match newest {
            _ if never_materialized.len() == view.features.len() => Status::NeverMaterialized,
            None if materialized.is_none() => Status::NeverMaterialized,
            Some(event) if !view.has_expired(event, now) => Status::Fresh,
            _ => Status::Stale,
        };
        let age = |time: Micros| (now - time) / 1_000_000;
        Ok(Freshness {
            view: view.name.clone(),
            status,
            is_stale: status == Status::Stale,
            ttl_seconds: view.ttl.map(|ttl| ttl.as_secs()),
            materialized_at: materialized.map(|(_, written)| time_text(written)),
            materialized_age_seconds: materialized.map(|(_, written)| age(written)),
            entities: Manifest::stored(self, view)?.map(|(manifest, _)| manifest.entities),
            newest_event: newest.map(time_text),
            newest_event_age_seconds: newest.map(age),
            newest_pushed_event: pushed.map(|(event, _)| time_text(event)),
            never_materialized,
        })
    }
}
