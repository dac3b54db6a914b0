//! Joining the reports of shards.

use std::fs;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Call, Operation, run::RunReply};
use crate::graph::{NodeResult, Report};

/// Join the --json reports of shards into one, which fails if any of them did
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    #[arg(value_name = "REPORT", required = true)]
    pub reports: Vec<String>,
}

#[derive(Deserialize)]
struct Written {
    summary: Counts,
    results: Vec<NodeResult>,
    #[serde(default)]
    warnings: Vec<String>,
    #[serde(default)]
    interrupted: bool,
}

#[derive(Deserialize)]
struct Counts {
    statements: u64,
}

impl Operation for Merge {
    const NAME: &'static str = "merge_reports";
    const WRITES: bool = false;
    type Reply = RunReply;

    fn call(self, call: &Call) -> Result<RunReply> {
        let (mut merged, mut results, mut statements) =
            (Report::default(), IndexMap::<_, NodeResult>::new(), 0);
        for path in self.reports.iter().map(|path| call.project.locate(path)) {
            let text = crate::text::from_utf8(
                &path,
                fs::read(&path).with_context(|| format!("cannot read {path}"))?,
            )?;
            let written: Written = serde_json::from_str(&text)
                .with_context(|| format!("{path} is not what a run prints with --json"))?;
            statements += written.summary.statements;
            merged.interrupted |= written.interrupted;
            merged.warnings.extend(written.warnings);
            // Several shards may have needed one node. It has failed if it failed in any.
            for result in written.results {
                let name = (result.target.clone(), result.name.clone());
                if results.get(&name).is_none_or(|earlier| earlier.outcome.status.is_success()) {
                    results.insert(name, result);
                }
            }
        }
        results.sort_keys();
        merged.results = results.into_values().collect();
        merged.duration = merged.results.iter().map(|result| result.duration).sum();
        merged.summarize();
        merged.summary.statements = statements;
        Ok(merged.into())
    }
}
