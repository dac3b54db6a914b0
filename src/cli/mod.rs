//! The command line: arguments in, an operation's reply out.

mod ask;
mod eval;
mod features;
mod man;
mod mcp;
mod serve;
mod session;
mod sql2fql;
mod text;

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::{session::Session, text::WithText};
use crate::{
    ops::{cache, doctor, init, merge, run, slt, targets, tools},
    pipeline::ProjectOptions,
};

#[derive(Parser)]
#[command(name = "rowmake", version, about, disable_help_subcommand = true)]
#[command(override_usage = "rowmake [OPTIONS] [TARGET]...\n       rowmake [OPTIONS] <COMMAND>")]
#[command(
    after_help = "Exit status: 0 success, 1 a node or test failed, 2 bad usage or definitions, 130 interrupted."
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Run,
    #[command(flatten, next_help_heading = "Project")]
    project: ProjectOptions,
    #[command(flatten, next_help_heading = "Running")]
    flags: Flags,
}

#[derive(clap::Args)]
struct Flags {
    /// How many nodes to run at once [default: the number of cores]
    #[arg(short, long, value_name = "N", global = true)]
    jobs: Option<std::num::NonZeroUsize>,
    /// After a failure, go on with whatever does not depend on it; tests always do
    #[arg(short, long, global = true)]
    keep_going: bool,
    /// Say what would run and why, and change nothing
    #[arg(short = 'n', long, global = true)]
    dry_run: bool,
    /// A dry run that exits with 1 if anything is out of date
    #[arg(long, global = true)]
    check: bool,
    /// Run even what is cached
    #[arg(long, global = true)]
    force: bool,
    /// Run again whenever a file that it read changes
    #[arg(long, global = true)]
    watch: bool,
    /// Print no progress
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE", global = true)]
    junit: Option<PathBuf>,
    /// Also write a page with the run's graph, timeline and failures
    #[arg(long, value_name = "FILE", global = true)]
    html: Option<PathBuf>,
    /// Do part I of N; together the parts run each test once
    #[arg(long, value_name = "I/N", global = true)]
    shard: Option<crate::graph::Shard>,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(run::Run),
    List(targets::List),
    Graph(targets::Draw),
    Why(run::Why),
    Slt(slt::Slt),
    Query(WithText<tools::Query>),
    Translate(WithText<tools::Translate>),
    Validate(WithText<tools::Validate>),
    Diagnose(WithText<tools::Diagnose>),
    Sql(WithText<tools::Sql>),
    Describe(tools::Describe),
    Docs(tools::Help),
    /// Export suites, run campaigns on models, and report their scores
    #[command(subcommand)]
    Eval(eval::Command),
    /// Translate SQL to FeatureQL through Spine Normal Form
    #[command(subcommand)]
    Sql2fql(sql2fql::Command),
    /// Read, load and describe the feature store
    #[command(subcommand)]
    Features(features::Command),
    Serve(serve::Serve),
    Mcp(mcp::Mcp),
    Ask(ask::Ask),
    Doctor(doctor::Doctor),
    Merge(merge::Merge),
    Init(init::Init),
    Schema(crate::ops::schema::Schema),
    /// Show, shrink or check the cache
    #[command(subcommand)]
    Cache(cache::Upkeep),
    /// Print a completion script
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

/// The grammar of the command line.
pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let json = arguments.flags.json;
    dispatch(arguments).unwrap_or_else(|error| session::refuse(&error, json))
}

fn dispatch(Arguments { command, run, project, flags }: Arguments) -> Result<ExitCode> {
    anyhow::ensure!(
        command.is_none() || run.targets.is_empty(),
        "give targets or a command; `rowmake run` takes any name as a target"
    );
    let serves = matches!(command, Some(Command::Serve(_) | Command::Mcp(_) | Command::Ask(_)));
    anyhow::ensure!(
        !(serves && (flags.dry_run || flags.check)),
        "this command has no dry run; without --allow-writes it changes nothing"
    );
    let session = Session::new(&project, flags)?;
    match command.unwrap_or(Command::Run(run)) {
        Command::Run(operation) => session.perform(operation),
        Command::List(operation) => session.perform(operation),
        Command::Graph(operation) => session.perform(operation),
        Command::Why(operation) => session.perform(operation),
        Command::Slt(operation) => session.perform(operation),
        Command::Query(given) => session.perform(given.read(&session.project, |it| &mut it.query)?),
        Command::Translate(given) => session.perform(given.read(&session.project, |it| &mut it.query)?),
        Command::Validate(given) => session.perform(given.read(&session.project, |it| &mut it.query)?),
        Command::Diagnose(given) => session.perform(given.read(&session.project, |it| &mut it.query)?),
        Command::Sql(given) => session.perform(given.read(&session.project, |it| &mut it.query)?),
        Command::Describe(operation) => session.perform(operation),
        Command::Docs(operation) => session.perform(operation),
        Command::Sql2fql(command) => sql2fql::perform(&session, command),
        Command::Eval(command) => eval::perform(&session, command),
        Command::Features(command) => features::perform(&session, command),
        Command::Serve(command) => command.perform(&session),
        Command::Mcp(command) => command.perform(&session),
        Command::Ask(command) => command.perform(&session),
        Command::Doctor(operation) => session.perform(operation),
        Command::Merge(operation) => session.perform(operation),
        Command::Init(operation) => session.perform(operation),
        Command::Schema(operation) => session.perform(operation),
        Command::Cache(operation) => session.perform(operation),
        Command::Man => man::print(&self::command()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "rowmake", &mut script);
            let _ = std::io::stdout().write_all(&script);
            Ok(ExitCode::SUCCESS)
        }
    }
}
