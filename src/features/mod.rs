//! The feature store: definitions, the online store, and the jobs that fill it.
//!
//! A view's online data has two layers. The materialized one is a pure function of the view's source,
//! the pushed one holds the newest pushed event of each entity, and a read takes the newer of the two.

mod casts;
pub mod catalog;
mod codec;
pub mod definitions;
pub mod feast;
mod freshness;
mod history;
mod input;
mod lookup;
mod materialize;
mod model;
mod online;
mod push;
mod pushdown;
mod read;
mod records;
mod registry;
mod scan;
mod sqlite;
mod store;
mod tools;
mod training;
mod types;
mod workspace;

pub use self::{
    definitions::Definitions,
    freshness::Freshness,
    input::Input,
    lookup::Lookup,
    materialize::Materialize,
    model::{Entity, Field, Origin, Selection, Service, Source, Tool, View},
    push::{Destination, PushFile, Pushed},
    read::{Reading, Readings, Status},
    records::{Records, parse_json_rows},
    registry::{Mistake, Registry},
    store::Store,
    tools::Answer,
    training::TrainingSet,
    types::{Type, read_time},
};

/// A mistake in what was asked, as opposed to a fault in a store.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// No view, service, feature or row has that name.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Invalid(String),
}

impl Refusal {
    pub fn unknown<'a>(kind: &str, name: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> Refusal {
        let available = listed(names.clone());
        Refusal::Unknown(match crate::text::nearest(name, names) {
            Some(near) => {
                format!("there is no {kind} `{name}`; did you mean `{near}`? Available: {available}")
            }
            None => format!("there is no {kind} `{name}`. Available: {available}"),
        })
    }
}

/// Names for a message, cut short where there are very many.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 40;
    let names: Vec<&str> = names.into_iter().collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => names.join(", "),
        count => format!("{} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

/// Microseconds since 1970, the unit of every time in the store.
pub type Micros = i64;

fn now() -> Micros {
    jiff::Timestamp::now().as_microsecond()
}

/// RFC 3339, in UTC.
pub fn time_text(time: Micros) -> String {
    jiff::Timestamp::from_microsecond(time).map_or_else(|_| time.to_string(), |time| time.to_string())
}

/// The two largest units of a span, such as `6h58m`.
pub fn span_text(seconds: i64) -> String {
    let (sign, rest) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    let parts = [(rest / 86_400, 'd'), (rest / 3600 % 24, 'h'), (rest / 60 % 60, 'm'), (rest % 60, 's')];
    let shown = parts.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0);
    let text: String = shown.map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".to_owned() } else { format!("{sign}{text}") }
}
