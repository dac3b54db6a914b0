//! Operations that answer from the definitions alone.

mod describe;
mod lineage;
mod list;

use std::fmt::{self, Formatter};

pub use self::{describe::*, lineage::*, list::*};
use super::write_table;
use crate::features::{
    catalog::{FeatureInfo, SourceInfo},
    listed,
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

/// Leaves out those that are empty.
fn write_facts(out: &mut Formatter<'_>, facts: &[(&str, String)]) -> fmt::Result {
    facts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .try_for_each(|(name, value)| writeln!(out, "  {name}: {value}"))
}
