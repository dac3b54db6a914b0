//! `rowmake features ...`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::{Map, Value as Json};

use super::{session::Session, text::standard_input};
use crate::{
    features::{Destination, parse_json_rows},
    ops::features::{catalog, values, writes},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    List(catalog::ListAll),
    Describe(catalog::Describe),
    /// Find features by words in their names, descriptions, views, entities, owners or tags
    Search {
        #[arg(required = true, value_name = "WORD")]
        words: Vec<String>,
    },
    /// Trace a feature from its source, through its view, to everything that reads it
    Lineage {
        #[arg(required = true, num_args = 1..=2, value_name = "VIEW:FEATURE")]
        feature: Vec<String>,
    },
    Consumers(catalog::GetConsumers),
    /// Say whether each view as a whole is still being fed; with --check, exit with 1 unless all are fresh
    Freshness(values::CheckFreshness),
    /// Read online values with their statuses; repeat the keys for several entities
    Get(Read),
    /// Read one entity's values with the age of each, and the reason for any null or stale one
    Explain(Read),
    Materialize(writes::Materialize),
    /// Push rows; the newest event of each entity wins
    Push {
        /// A push name, or a view's name
        name: String,
        /// A JSON, CSV or Parquet file; JSON itself; or - for JSON on standard input
        rows: String,
        #[arg(long, value_enum, default_value_t)]
        to: Destination,
    },
    /// Run a lookup or an action that the pipeline declares
    Call {
        name: String,
        #[arg(value_name = "PARAMETER=VALUE")]
        arguments: Vec<String>,
    },
    Reset(writes::Reset),
    Prune(writes::Prune),
    ImportFeast(writes::ImportFeast),
}

#[derive(clap::Args)]
pub(super) struct Read {
    /// A service, a view or a view:feature; several may be joined by commas
    #[arg(value_name = "VIEW_OR_SERVICE")]
    features: String,
    #[arg(value_name = "KEY=VALUE")]
    keys: Vec<String>,
}

impl Read {
    fn names(&self) -> Vec<String> {
        self.features.split(',').map(|name| name.trim().to_owned()).collect()
    }
}

/// A name that comes again starts the next row.
fn rows(assignments: &[String]) -> Result<Vec<Map<String, Json>>> {
    let (mut rows, mut row) = (Vec::new(), Map::new());
    for assignment in assignments {
        let Some((name, value)) = assignment.split_once('=') else {
            anyhow::bail!("expected NAME=VALUE, found `{assignment}`")
        };
        if row.contains_key(name) {
            rows.push(std::mem::take(&mut row));
        }
        row.insert(name.to_owned(), value.into());
    }
    rows.push(row);
    Ok(rows)
}

pub(super) fn perform(session: &Session, command: Command) -> Result<ExitCode> {
    match command {
        Command::List(operation) => session.perform(operation),
        Command::Describe(operation) => session.perform(operation),
        Command::Search { words } => session.perform(catalog::Search { query: words.join(" ") }),
        Command::Lineage { feature } => {
            session.perform(catalog::GetLineage { view: None, feature: feature.join(":") })
        }
        Command::Consumers(operation) => session.perform(operation),
        Command::Freshness(operation) => {
            session.perform(values::CheckFreshness { must_be_fresh: session.flags.check, ..operation })
        }
        Command::Get(read) => session.perform(values::Get {
            feature_service: None,
            features: read.names(),
            entities: rows(&read.keys)?.into(),
        }),
        Command::Explain(read) => session.perform(values::Explain {
            feature_service: None,
            features: read.names(),
            entity: rows(&read.keys)?.into(),
        }),
        Command::Materialize(operation) => session.perform(operation),
        Command::Push { name, rows, to } if rows == "-" => {
            session.perform(writes::Push { name, rows: parse_json_rows(&standard_input()?)?, to })
        }
        Command::Push { name, rows, to } if rows.trim_start().starts_with(['{', '[']) => {
            session.perform(writes::Push { name, rows: parse_json_rows(&rows)?, to })
        }
        Command::Push { name, rows, to } => {
            session.perform(writes::PushFile { name, path: session.project.locate(&rows), to })
        }
        Command::Call { name, arguments } => {
            let mut rows = rows(&arguments)?;
            ensure!(rows.len() == 1, "give each parameter once");
            session.perform(writes::CallTool { name, arguments: rows.remove(0) })
        }
        Command::Reset(operation) => session.perform(operation),
        Command::Prune(operation) => session.perform(operation),
        Command::ImportFeast(operation) => session.perform(operation),
    }
}
