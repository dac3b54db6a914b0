//! The text of a query: an argument, a file or standard input.

use std::{
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::session::INTERRUPTED;
use crate::{pipeline::Project, text::from_utf8};

#[derive(clap::Args)]
pub(super) struct WithText<Operation: clap::Args> {
    /// The text itself, or - for standard input
    #[arg(value_name = "TEXT", required_unless_present = "file", conflicts_with = "file")]
    text: Option<String>,
    /// Read the text from this file
    #[arg(long, value_name = "FILE")]
    file: Option<String>,
    #[command(flatten)]
    operation: Operation,
}

impl<Operation: clap::Args> WithText<Operation> {
    /// The operation, with the text in the field that `place` picks.
    pub(super) fn read(
        mut self,
        project: &Project,
        place: fn(&mut Operation) -> &mut String,
    ) -> Result<Operation> {
        *place(&mut self.operation) = match (self.text, self.file) {
            (Some(text), _) if text != "-" => text,
            (_, Some(file)) if file != "-" => {
                let bytes =
                    std::fs::read(project.locate(&file)).with_context(|| format!("cannot read {file}"))?;
                from_utf8(&file, bytes)?
            }
            _ => standard_input()?,
        };
        Ok(self.operation)
    }
}

/// A signal does not break off a read, and nothing has been started yet, so meanwhile one ends the process.
pub(super) fn standard_input() -> Result<String> {
    let (reading, mut bytes) = (Arc::new(AtomicBool::new(true)), Vec::new());
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), reading.clone())?;
    }
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    reading.store(false, Relaxed);
    from_utf8("standard input", bytes)
}
