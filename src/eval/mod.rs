//! Eval suites, and campaigns that put their questions to models.
//!
//! A campaign is five kinds of node: the dataset, an oracle for each task, attempts, scores and the report.

mod attempt;
mod campaign;
mod dataset;
mod entrants;
mod exam;
mod export;
mod grader;
pub mod import;
mod manifest;
mod model_spec;
mod oracle;
mod ordering;
mod plan;
mod prompts;
mod report;
mod schema;
mod scratch;
mod sections;
mod shared_database;
mod snippets;
mod suite;
mod variants;
mod workbench;

use anyhow::Context;

pub use self::{
    attempt::outcome_of_error,
    campaign::{CAMPAIGNS_FOLDER, Campaign, PromptFiles, Thread},
    dataset::Dataset,
    entrants::{Entrant, describe_model, entrants, repeated},
    exam::{Exam, details_of, outcome_with},
    export::{PACKAGES_FOLDER, add_export},
    grader::{Grade, Grader, Overruns, Rules, Submission},
    manifest::{Episode, Manifest},
    model_spec::ModelSpec,
    oracle::Oracle,
    ordering::expected_of,
    plan::{ATTEMPT_SUFFIX, REFERENCE, add_campaign},
    prompts::code_blocks,
    report::{Comparison, Graded, LOGS_FOLDER, Standing, Summary, add_report, compare, leaderboard},
    schema::{ForeignKey, Schema, TableSchema, quoted_table},
    scratch::reconcile,
    shared_database::SharedDatabase,
    suite::{Profile, SUITES_FOLDER, Solution, Suite, Task, check_name},
    workbench::{TOOLS, Workbench, tools_for},
};

/// Writes one file of a node's output folder.
fn write_file(path: &str, text: &str) -> anyhow::Result<()> {
    let write = || std::fs::write(path, text);
    let make_folder = || std::fs::create_dir_all(path.rsplit_once('/').map_or(".", |(folder, _)| folder));
    write().or_else(|_| make_folder().and_then(|()| write())).with_context(|| format!("cannot write {path}"))
}
