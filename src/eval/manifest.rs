//! `benchmark.yaml`, as it is written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Profile;

/// A suite's dataset, tasks and episodes. It names snippets, which are looked for in the suite's folder and then in
/// the whole project.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The snippet whose SQL creates the tables, with no clock and no random numbers.
    pub dataset: String,
    /// A query that must not give 0, false or NULL.
    pub health: Option<String>,
    /// For each profile, the snippets whose FeatureQL fills its catalog.
    #[serde(default)]
    pub profiles: BTreeMap<Profile, Vec<String>>,
    /// Each has a section in questions.md.
    pub tasks: Vec<TaskEntry>,
    /// Tasks that can be asked in one conversation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub episodes: Vec<Episode>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskEntry {
    /// T and a number.
    #[schemars(regex(pattern = "^T[0-9]+$"))]
    pub id: String,
    /// Reports give a score for each difficulty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difficulty: Option<u8>,
    /// The one SQL schema whose tables the model is shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// Reports give a score for each tag.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// The snippet that solves it under each profile. Only `sql` is required.
    pub solutions: BTreeMap<Profile, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Episode {
    /// What a campaign's `tasks` call it.
    pub id: String,
    /// Task ids, in the order in which they are asked.
    pub tasks: Vec<String>,
}
