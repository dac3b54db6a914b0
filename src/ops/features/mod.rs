//! The feature store's operations.

pub mod catalog;
pub mod values;
pub mod writes;

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Call, Operation, Reply};
use crate::features::{Store, definitions::OneOrMany, span_text};

/// An operation that needs only the store. A server keeps one store open and calls [`OnStore::on`] itself.
pub trait OnStore: Clone + DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    const WRITES: bool = false;
    type Reply: Reply;

    fn on(self, store: &Store) -> Result<Self::Reply>;
}

impl<T: OnStore> Operation for T {
    const NAME: &'static str = T::NAME;
    const WRITES: bool = T::WRITES;
    type Reply = T::Reply;

    fn call(self, call: &Call) -> Result<T::Reply> {
        if T::WRITES {
            refuse_dry_run(call)?;
        }
        self.on(&call.project.feature_store()?)
    }
}

fn refuse_dry_run(call: &Call) -> Result<()> {
    ensure!(!call.options.dry_run, "this command writes, and has no dry run");
    Ok(())
}

/// Rows in aligned columns. Line breaks in a cell become spaces, so that each row stays one line.
fn write_table<const N: usize>(
    out: &mut fmt::Formatter<'_>,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    /// One long value does not push every other row's columns out of sight.
    const WIDEST: usize = 60;
    let rows = rows.into_iter().map(|row| row.map(|cell| cell.replace(char::is_control, " ")));
    let rows: Vec<[String; N]> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count().min(WIDEST)).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())
    })
}

fn ttl_text(seconds: Option<u64>) -> String {
    seconds.map_or("none".to_owned(), |seconds| span_text(seconds.try_into().unwrap_or(i64::MAX)))
}

/// Small models often send one name where a list is asked for.
fn one_or_many<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names: Option<OneOrMany<String>> = serde::Deserialize::deserialize(deserializer)?;
    Ok(names.map_or(Vec::new(), |names| names.0))
}
