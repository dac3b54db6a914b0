//! Suites and campaigns.

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Call, Operation, Reply,
    campaign::{CampaignReply, load, replay_only, run_campaign},
    run::{build, write_report},
};
use crate::{
    cache::Cache,
    eval::{
        self, Comparison,
        import::{self, Destination, Imported},
    },
    graph::{Event, Policy, Report},
    llm::Budget,
    pipeline::{Goal, Kind, Planner},
    text::count,
};

/// Check that a suite's solutions agree, and split it into subject and oracle
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// A folder in benchmarks/
    pub suite: String,
}

#[derive(Debug, Serialize)]
pub struct Exported(pub Report);

impl Operation for Export {
    const NAME: &'static str = "eval_export";
    const WRITES: bool = true;
    type Reply = Exported;

    fn call(self, call: &Call) -> Result<Exported> {
        let add = |planner: &mut Planner| {
            planner.add_export(&self.suite, self.suite.as_str().into(), &Policy::default()).map(drop)
        };
        build(call, &Goal::Nodes(&add)).map(Exported)
    }
}

impl Reply for Exported {
    fn report(&self) -> Option<&Report> {
        Some(&self.0)
    }
}

impl fmt::Display for Exported {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for result in &self.0.results {
            let details = result.details();
            for flag in details.get("flags").and_then(|flags| flags.as_array()).into_iter().flatten() {
                writeln!(out, "flagged {}: {}", result.name, flag.as_str().unwrap_or_default())?;
            }
            details
                .get("package")
                .and_then(|folder| folder.as_str())
                .iter()
                .try_for_each(|it| writeln!(out, "package: {it}"))?;
        }
        write_report(&self.0, out)
    }
}

/// Put a campaign's tasks to its models, and score and report their answers
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The name of a file in campaigns/, or a path
    pub campaign: String,
    /// Fail if any model scores below this, from 0 to 1
    #[arg(long, value_name = "SCORE")]
    pub min_score: Option<f64>,
    /// Send no new request once this run has spent so many dollars
    #[arg(long, value_name = "DOLLARS")]
    pub max_cost: Option<f64>,
}

/// Score a campaign's recorded replies and write its report, calling no model
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Rescore {
    /// The name of a file in campaigns/, or a path
    pub campaign: String,
    /// Fail if any model scores below this, from 0 to 1
    #[arg(long, value_name = "SCORE")]
    pub min_score: Option<f64>,
}

impl Operation for Run {
    const NAME: &'static str = "eval_run";
    const WRITES: bool = true;
    type Reply = CampaignReply;

    fn call(self, call: &Call) -> Result<CampaignReply> {
        let load = |cache: &Cache| load(call, &self.campaign, self.min_score, cache);
        run_campaign(call, Kind::Campaign, &load, &|campaign| {
            Budget::new(self.max_cost.or(campaign.max_cost))
        })
    }
}

impl Operation for Rescore {
    const NAME: &'static str = "eval_report";
    const WRITES: bool = true;
    type Reply = CampaignReply;

    fn call(self, call: &Call) -> Result<CampaignReply> {
        let load = |cache: &Cache| load(call, &self.campaign, self.min_score, cache);
        run_campaign(call, Kind::Campaign, &load, &|_| replay_only())
    }
}

/// Show which tasks changed between two campaigns, with a paired test
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    /// A campaign or a copy of its log folder; add @MODEL to take one model
    pub a: String,
    /// The same, to compare with it
    pub b: String,
}

impl Operation for Compare {
    const NAME: &'static str = "eval_compare";
    const WRITES: bool = false;
    type Reply = Comparison;

    fn call(self, call: &Call) -> Result<Comparison> {
        eval::compare(&self.a, &self.b, &|typed| call.project.locate(typed))
    }
}

impl Reply for Comparison {}

/// Remove the scratch databases that killed runs left behind, here and on the backends
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Reconcile {}

#[derive(Debug, Serialize)]
pub struct Reconciled {
    pub removed: Vec<String>,
    /// The backends that could not be cleaned, each with why.
    pub unreached: Vec<String>,
    pub dry_run: bool,
}

impl Operation for Reconcile {
    const NAME: &'static str = "eval_reconcile";
    const WRITES: bool = true;
    type Reply = Reconciled;

    fn call(self, call: &Call) -> Result<Reconciled> {
        let dead = eval::reconcile(&call.project.data_folder(), call.options.dry_run)?;
        let mut removed: Vec<_> =
            dead.iter().map(|path| call.project.locate(&path.to_string_lossy())).collect();
        let (pipeline, mut unreached) = (call.project.pipeline(&call.project.open_cache(true))?, Vec::new());
        for name in pipeline.backend_names()? {
            // One that cannot be defined here, for want of a variable, is not one that runs here use.
            let backend = pipeline.backend(Some(&name));
            let backend = backend.inspect_err(|error| (call.observer)(Event::Warning(&format!("{error:#}"))));
            for server in backend.iter().flat_map(|backend| backend.servers()) {
                match server.reconcile(call.options.dry_run) {
                    Ok(databases) => {
                        removed.extend(databases.iter().map(|database| format!("{name}: {database}")))
                    }
                    Err(error) => unreached.push(format!("{name}: {error}")),
                }
            }
        }
        Ok(Reconciled { removed, unreached, dry_run: call.options.dry_run })
    }
}

impl Reply for Reconciled {
    fn succeeded(&self) -> bool {
        self.unreached.is_empty()
    }
}

impl fmt::Display for Reconciled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.removed.iter().chain(&self.unreached).try_for_each(|path| writeln!(out, "{path}"))?;
        writeln!(
            out,
            "{} {}",
            if self.dry_run { "would remove" } else { "removed" },
            count(self.removed.len(), "leftover")
        )
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Subcommand)]
#[serde(tag = "source", rename_all = "lowercase", deny_unknown_fields)]
pub enum Import {
    /// Import Spider, checking each gold query's rows against SQLite
    Spider {
        /// The folder with tables.json, dev.json and database/
        #[arg(value_name = "DIR")]
        folder: String,
        /// The suite to make
        #[arg(long, value_name = "SUITE", default_value = "spider")]
        name: String,
        /// The file of questions in that folder
        #[arg(long, value_name = "FILE", default_value = "dev.json")]
        questions: String,
    },
    /// Generate TPC-H's data and its 22 queries
    Tpch {
        /// The scale factor; 1 is about 1 GB
        #[arg(long, default_value_t = 0.01)]
        scale: f64,
        /// The suite to make
        #[arg(long, value_name = "SUITE", default_value = "tpch")]
        name: String,
    },
}

impl Operation for Import {
    const NAME: &'static str = "eval_import";
    const WRITES: bool = true;
    type Reply = Imported;

    fn call(self, call: &Call) -> Result<Imported> {
        ensure!(!call.options.dry_run, "this command has no dry run");
        let (Import::Spider { name, .. } | Import::Tpch { name, .. }) = &self;
        let data_folder = &call.project.data_folder();
        let destination =
            Destination { name, replace: call.options.force, data_folder, cancel: &call.options.cancel };
        match &self {
            Import::Spider { folder, questions, .. } => {
                import::spider(call.project.locate(folder).as_ref(), questions, destination)
            }
            Import::Tpch { scale, .. } => import::tpch(*scale, destination),
        }
    }
}

impl Reply for Imported {}

impl fmt::Display for Imported {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given_row_ids
            .iter()
            .try_for_each(|table| writeln!(out, "added a row id to {table}: no declared key holds"))?;
        self.left_out
            .iter()
            .try_for_each(|it| writeln!(out, "left out {}: {}\n  {}", it.task, it.reason, it.sql))?;
        writeln!(
            out,
            "imported {} of {} into {}",
            self.imported,
            count(self.imported + self.left_out.len(), "task"),
            self.folder
        )
    }
}
