//! The text of a query: an argument, a file or standard input.

use std::io::{self, Read};

use anyhow::{Context, Result};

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
            _ => {
                let mut bytes = Vec::new();
                io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
                from_utf8("standard input", bytes)?
            }
        };
        Ok(self.operation)
    }
}
