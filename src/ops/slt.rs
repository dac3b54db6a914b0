//! Running test files that no target has to name.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Call, Operation,
    run::{RunReply, build},
};
use crate::{
    graph::Policy,
    manual,
    pipeline::{self, Goal, Tests},
    shell::Environment,
    slt::{Blessings, Dialect, Guest, Selection},
};

/// A rewrite can uncover the next mismatch: in a record's rows after its columns, or in a blocked snippet.
const MAX_BLESS_ROUNDS: usize = 100;

/// Run SQL logic tests
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Slt {
    /// Files, folders or globs; with none, the built-in corpus
    #[arg(value_name = "PATH")]
    pub paths: Vec<String>,
    /// A backend of the pipeline, or several with commas between them [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
    /// Read every file in this dialect instead of detecting it
    #[arg(long)]
    pub dialect: Option<Dialect>,
    /// Run only the tests that match, and the setup that they depend on: "NAME LIKE '%array%'"
    #[arg(long = "where", value_name = "PREDICATE")]
    #[serde(rename = "where")]
    pub predicate: Option<String>,
    /// Run the rows of a FeatureQL query that returns NAME, CONTENT and perhaps RUN
    #[arg(long, value_name = "QUERY")]
    pub source: Option<String>,
    /// Accepted and never needed: tests are always selected on the embedded DuckDB
    #[arg(long, value_name = "BACKEND", hide = true)]
    pub fetch_backend: Option<String>,
    /// Run at most this many tests, besides their setup
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Start no test after one has failed
    #[arg(long)]
    pub halt_on_fail: bool,
    /// Rewrite the expectations that fail
    #[arg(long)]
    pub bless: bool,
    /// How long one record may take; 0 for no limit [default: 2m]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<String>,
    /// Another name for skipif, onlyif and `# backends:` to match; may be repeated
    #[arg(long = "label", value_name = "NAME")]
    pub labels: Vec<String>,
}

impl Default for Slt {
    fn default() -> Slt {
        let (paths, labels) = Default::default();
        Slt {
            paths,
            backend: None,
            dialect: None,
            predicate: None,
            source: None,
            fetch_backend: None,
            limit: None,
            halt_on_fail: true,
            bless: false,
            timeout: None,
            labels,
        }
    }
}

impl Operation for Slt {
    const NAME: &'static str = "sltest";
    const WRITES: bool = false;
    type Reply = RunReply;

    fn call(self, call: &Call) -> Result<RunReply> {
        self.run(call, None)
    }
}

impl Slt {
    /// With a `guest`, the tests are confined and see no environment variable.
    pub fn run(self, call: &Call, guest: Option<Arc<Guest>>) -> Result<RunReply> {
        anyhow::ensure!(!self.bless || !self.paths.is_empty(), "give the files or folders to bless");
        let timeout: Option<Duration> = self.timeout.as_deref().map(pipeline::duration).transpose()?;
        let blessings = self.bless.then(Arc::<Blessings>::default);
        let tests = Tests {
            target: "slt".into(),
            patterns: self.paths.iter().map(|path| call.project.locate(path)).collect(),
            backend: self.backend.clone(),
            dialect: self.dialect,
            labels: self.labels.clone(),
            policy: Policy { timeout, ..Policy::default() },
            halt_on_fail: self.halt_on_fail && !self.bless,
            texts: if self.paths.is_empty() { manual::corpus() } else { Vec::new() },
            selection: Selection {
                predicate: self.predicate.clone(),
                source: self.source.clone(),
                limit: self.limit,
            },
            blessings: blessings.clone(),
            environment: Arc::new(
                guest.as_ref().map_or_else(Environment::default, |_| Environment::sealed()),
            ),
            guest,
            ..Tests::default()
        };
        let mut reply = RunReply::from(build(call, &Goal::Tests(&tests))?);
        for blessings in blessings.iter().cycle().take(MAX_BLESS_ROUNDS) {
            let changed = if reply.report.interrupted { Vec::new() } else { blessings.apply()? };
            if changed.is_empty() {
                break;
            }
            let known = reply.blessed.clone();
            reply.blessed.extend(changed.into_iter().filter(|place| !known.contains(place)));
            reply = RunReply { blessed: reply.blessed, ..build(call, &Goal::Tests(&tests))?.into() };
        }
        Ok(reply)
    }
}
