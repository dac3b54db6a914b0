//! Running test files that no target has to name.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Call, Operation,
    run::{RunReply, build},
};
use crate::{
    backend::{Backend, OpenOptions, duckdb::DuckDb},
    graph::Policy,
    pipeline::{self, Goal, Tests},
    rows::Value,
    slt::{Blessings, Dialect, Test},
    text::sql_string,
};

/// A rewrite can uncover the next mismatch: in a record's rows after its columns, or in a blocked snippet.
const MAX_BLESS_ROUNDS: usize = 100;

/// Run SQL logic tests
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Slt {
    /// Files, folders or globs
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<String>,
    /// A backend of the pipeline [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
    /// Read every file in this dialect instead of detecting it
    #[arg(long)]
    pub dialect: Option<Dialect>,
    /// Run only the tests that match, and the setup that they depend on: "NAME LIKE '%array%'"
    #[arg(long = "where", value_name = "PREDICATE")]
    #[serde(rename = "where")]
    pub predicate: Option<String>,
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
        anyhow::ensure!(!self.paths.is_empty(), "give the files or folders to test");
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
            select: Some(&|tests| self.select(tests)),
            blessings: blessings.clone(),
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
            reply.report = build(call, &Goal::Tests(&tests))?;
        }
        Ok(reply)
    }
}

impl Slt {
    fn select(&self, tests: &[Test]) -> Result<Vec<usize>> {
        let mut selected: Vec<usize> = match &self.predicate {
            None => (0..tests.len()).collect(),
            Some(predicate) => {
                let names: Vec<String> = tests.iter().map(|test| sql_string(&test.name)).collect();
                let sql = format!(
                    "SELECT place - 1 FROM unnest([{}]) WITH ORDINALITY tests(name, place) WHERE ({predicate}\n) ORDER BY 1",
                    names.join(",")
                );
                let table = DuckDb::default()
                    .open(&OpenOptions::default())?
                    .connect()?
                    .query(&sql)
                    .context("--where")?;
                table
                    .rows
                    .iter()
                    .filter_map(
                        |row| if let [Value::Int(index)] = row[..] { Some(index as usize) } else { None },
                    )
                    .collect()
            }
        };
        selected.truncate(self.limit.unwrap_or(usize::MAX));
        Ok(selected)
    }
}
