//! `rowmake sql2fql ...`

use std::process::ExitCode;

use anyhow::Result;

use super::session::Session;
use crate::ops::sql2fql;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Plan(sql2fql::Plan),
    Check(sql2fql::Check),
    Translate(sql2fql::Translate),
    Run(sql2fql::Run),
}

pub(super) fn perform(session: &Session, command: Command) -> Result<ExitCode> {
    match command {
        Command::Plan(operation) => session.perform(operation),
        Command::Check(operation) => session.perform(operation),
        Command::Translate(operation) => session.perform(operation),
        Command::Run(operation) => session.perform(operation),
    }
}
