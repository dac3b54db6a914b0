//! `rowmake eval ...`

use std::process::ExitCode;

use anyhow::Result;

use super::session::Session;
use crate::ops::eval;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Export(eval::Export),
    Run(eval::Run),
    Report(eval::Rescore),
    Compare(eval::Compare),
    Reconcile(eval::Reconcile),
    /// Make a suite out of a public benchmark
    #[command(subcommand)]
    Import(eval::Import),
}

pub(super) fn perform(session: &Session, command: Command) -> Result<ExitCode> {
    match command {
        Command::Export(operation) => session.perform(operation),
        Command::Run(operation) => session.perform(operation),
        Command::Report(operation) => session.perform(operation),
        Command::Compare(operation) => session.perform(operation),
        Command::Reconcile(operation) => session.perform(operation),
        Command::Import(operation) => session.perform(operation),
    }
}
