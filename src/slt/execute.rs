//! Running records against a database.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc};

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{
    Dialect, Setup,
    check::{self, Mismatch},
    language::{self, Language},
    record::{Action, ErrorText, Expect, Record, Retry, Shell, Sql},
    requirements,
    scope::Scope,
    session::Session,
    walk::{Flow, Visitor},
};
use crate::{
    backend::{Cause, Cells, Effects, EngineError, Storage},
    featureql::Catalog,
    graph::{Checks, Context, Failure, Outcome, Status, Stop},
    rows::{Shape, Table, Value},
    shell,
};

/// Everything that earlier records leave for later ones. The session closes before its folder goes.
pub(super) struct State {
    pub(super) session: Session,
    pub(super) scope: Scope,
    /// The features that a snippet and its ancestors have created.
    pub(super) catalog: Catalog,
    /// The hash that each of DuckDB's labels stands for.
    pub(super) labels: Arc<Mutex<FxHashMap<String, String>>>,
    /// Errors with one of these texts skip the rest of the file.
    pub(super) ignored_errors: Vec<String>,
    /// Errors with one of these texts fail even where an error is expected.
    pub(super) fatal_errors: Vec<String>,
}

impl State {
    pub(super) fn new(setup: &Setup, dialect: Dialect, file: Arc<str>, only_reads: bool) -> State {
        let texts = |texts: &[&str]| {
            texts.iter().filter(|_| dialect == Dialect::Duckdb).map(|text| (*text).to_owned()).collect()
        };
        State {
            session: Session::new(setup, dialect, only_reads),
            scope: Scope::running(dialect, file, setup.environment.clone()),
            catalog: Catalog::default(),
            labels: Arc::default(),
            ignored_errors: texts(&["HTTP", "Unable to connect"]),
            fatal_errors: texts(&["INTERNAL", "differs from original result!"]),
        }
    }

    pub(super) fn fork(&mut self) -> Result<State, EngineError> {
        Ok(State {
            session: self.session.fork()?,
            scope: self.scope.clone(),
            catalog: self.catalog.clone(),
            labels: self.labels.clone(),
            ignored_errors: self.ignored_errors.clone(),
            fatal_errors: self.fatal_errors.clone(),
        })
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) checks: Checks,
    pub(super) skips: BTreeMap<String, u64>,
    pub(super) failures: Vec<Failure>,
    pub(super) statements: u64,
    /// The requirement that skipped the rest of the file.
    pub(super) unmet: Option<String>,
    /// The database is not in the state that later records assume.
    pub(super) derailed: bool,
    /// The server failed to answer a record, which says nothing about the record.
    pub(super) fault: Option<Cause>,
}

impl Tally {
    pub(super) fn add(&mut self, other: Tally) {
        self.checks += other.checks;
        other.skips.into_iter().for_each(|(reason, count)| *self.skips.entry(reason).or_default() += count);
        self.failures.extend(other.failures);
        self.statements += other.statements;
        self.unmet = self.unmet.take().or(other.unmet);
        self.derailed |= other.derailed;
        self.fault = self.fault.or(other.fault);
    }

    pub(super) fn into_outcome(self) -> Outcome {
        let only_skips = self.skips.keys().next().filter(|_| self.checks.passed == 0).cloned();
        let (status, message) = match self.unmet.or(only_skips) {
            _ if !self.failures.is_empty() => (Status::Fail, None),
            Some(reason) => (Status::Skip, Some(reason)),
            None => (Status::Pass, None),
        };
        let Tally { checks, skips, failures, statements, fault, .. } = self;
        let transient = fault == Some(Cause::Transient);
        Outcome { transient, status, message, checks, skips, failures, statements, ..Outcome::default() }
    }
}

pub(super) struct Runner<'r> {
    pub(super) state: &'r mut State,
    pub(super) tally: Tally,
    setup: &'r Setup,
    context: &'r Context<'r>,
}

impl<'r> Runner<'r> {
    pub(super) fn new(state: &'r mut State, setup: &'r Setup, context: &'r Context<'r>) -> Runner<'r> {
        Runner { state, tally: Tally::default(), setup, context }
    }

    fn pass(&mut self, record: &Record) {
        self.tally.checks.passed += 1;
        if let Some(blessings) = self.setup.blessings.as_ref().filter(|_| !self.state.scope.loops.is_empty())
        {
            blessings.keep(record);
        }
    }

    fn fail(&mut self, record: &Record, source: &str, mismatch: Mismatch) {
        self.tally.checks.failed += 1;
        if let Some(blessings) = &self.setup.blessings {
            blessings.propose(record, *mismatch.rewrite);
        }
        let file = &*record.source.path;
        // A record in a loop is shown for its first failing iteration.
        if self.tally.failures.iter().any(|failure| failure.line == record.line && failure.file == file) {
            return;
        }
        let values: Vec<String> =
            self.state.scope.loops.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let iteration =
            if values.is_empty() { String::new() } else { format!(" (with {})", values.join(", ")) };
        let (message, source) = (mismatch.message + &iteration, source.to_owned());
        self.tally.failures.push(Failure {
            file: file.to_owned(),
            line: record.line,
            message,
            source,
            detail: mismatch.detail,
        });
    }

    fn with_retries(
        &mut self,
        retry: Retry,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<Mismatch>>,
    ) -> Result<Option<Mismatch>> {
        let mut mismatch = attempt(self)?;
        for _ in 1..retry.attempts {
            if mismatch.is_none() || self.context.cancel.is_set() {
                break;
            }
            self.context.sleep(retry.backoff);
            mismatch = attempt(self)?;
        }
        Ok(mismatch)
    }

    /// The inner error is the engine's answer to the SQL; the outer one is a database that gave none.
    fn send(&mut self, sql: &Sql, text: &str) -> Result<Result<Result<Table, EngineError>, Stop>> {
        let dialect = self.state.scope.dialect;
        let cells = match sql.expect {
            Expect::Success | Expect::Error { .. } => Cells::Discard,
            _ if dialect == Dialect::Snippet => Cells::Typed,
            _ => Cells::EngineText,
        };
        let connection =
            self.state.session.connection(sql.connection.as_deref()).context("cannot open the database")?;
        let watch = self.context.watch(connection.interrupter());
        let tables = match sql.language {
            Language::Sql => connection.query_each(text, cells),
            _ => language::run(sql, text, &mut self.state.catalog, connection, self.setup)
                .map(|table| vec![table]),
        };
        self.tally.statements += 1;
        if let Some(fault) = connection.fault().filter(|_| watch.check().is_ok()) {
            return Err(fault.clone().into());
        }
        let answer = tables.map(|mut tables| {
            let first_with_rows = tables.iter().position(|table| table.shape == Shape::Rows);
            tables.truncate(
                first_with_rows.filter(|_| dialect == Dialect::Duckdb).map_or(usize::MAX, |first| first + 1),
            );
            tables.pop().unwrap_or_default()
        });
        Ok(watch.check().map(|()| answer))
    }

    fn sql(&mut self, record: &Record, sql: &Sql) -> Result<Flow> {
        let text = self.state.scope.fill(&sql.text, sql.substitute)?;
        let mismatch = self.with_retries(sql.retry, |runner| {
            let answer = match runner.send(sql, &text)? {
                Ok(answer) => answer,
                Err(stop) => return Ok(Some(Mismatch::derailing(stop.to_string(), ""))),
            };
            let state = &mut *runner.state;
            if answer.is_ok() && state.scope.dialect == Dialect::Duckdb && sql.connection.is_none() {
                state.session.remember(Effects::of(&text).settings);
            }
            let error = answer.as_ref().err().map_or("", |error| &error.message);
            let ignored = state.ignored_errors.iter().find(|text| error.contains(*text)).cloned();
            let lacks = answer.as_ref().err().filter(|error| error.cause == Cause::Unsupported);
            let lacks =
                lacks.filter(|_| state.scope.dialect == Dialect::Snippet).map(|it| it.message.clone());
            let mismatch = check::judge(sql, answer, state).err();
            // A lack of FeatureQL's is not the error that a bare `statement error` means.
            let passes_by_luck = sql.language != Language::Sql
                && matches!(sql.expect, Expect::Error { text: ErrorText::Any, .. });
            if let Some(reason) = lacks.filter(|_| mismatch.is_some() || passes_by_luck) {
                runner.unmet(reason);
            }
            if let Some(text) = ignored.filter(|_| mismatch.is_some()) {
                runner.unmet(format!("an error mentions `{text}`"));
            }
            Ok(mismatch)
        })?;
        match mismatch {
            _ if self.tally.unmet.is_some() => return Ok(Flow::Stop),
            None => self.pass(record),
            Some(mismatch) => {
                let effects = sql.language.effects(&text);
                let invalidated = ["FATAL", "INTERNAL"].iter().any(|kind| mismatch.detail.starts_with(kind));
                self.tally.derailed |= invalidated || (mismatch.derails && effects.writes);
                self.fail(record, &sql.text, mismatch);
            }
        }
        let carries_on = self.state.scope.dialect == Dialect::Sqlite;
        Ok(if self.tally.derailed && !carries_on { Flow::Stop } else { Flow::Next })
    }

    fn shell(&mut self, record: &Record, shell: &Shell) -> Result<Flow> {
        let script = if shell.substitute {
            self.state.scope.fill_command(&shell.command)
        } else {
            shell.command.clone()
        };
        let mismatch = self.with_retries(shell.retry, |runner| {
            let mut command = std::process::Command::new("bash");
            command.args(["-c", &script]);
            // A test that is cached may see only the variables that are in its key.
            if runner.setup.vouched() {
                command.env_clear();
            }
            runner.setup.environment.apply(&mut command);
            Ok(check::judge_shell(shell, shell::execute(command, runner.context)?).err())
        })?;
        let Some(mismatch) = mismatch else {
            self.pass(record);
            return Ok(Flow::Next);
        };
        self.tally.derailed |= mismatch.derails;
        self.fail(record, &shell.command, mismatch);
        Ok(if self.tally.derailed { Flow::Stop } else { Flow::Next })
    }

    /// DuckDB's runner deletes whatever is at a path that it loads for writing. Here that only ever
    /// happens in the test's own folder, to which any other path is moved.
    fn load(&mut self, path: Option<&str>, read_only: bool, storage_version: Option<&str>) -> Result<()> {
        let State { session, scope, .. } = &mut *self.state;
        session.close();
        if let Some(version) = storage_version {
            session.set_at_start("storage_compatibility_version", version);
        }
        let Some(written) = path.filter(|path| *path != ":memory:") else {
            return Ok(session.load(Storage::Empty)?);
        };
        let (written, folder) = (scope.fill(written, false)?, scope.scratch_folder());
        let written = crate::cache::pattern::normalize(&written);
        let (written, folder) = (Path::new(&*written), Path::new(&folder));
        let moved = folder.join(written.file_name().unwrap_or_default());
        let path = if written.starts_with(folder) || (read_only && !moved.exists()) {
            written.to_owned()
        } else {
            moved
        };
        if !read_only {
            let _ = (fs::remove_file(&path), fs::remove_file(path.with_added_extension("wal")));
        }
        Ok(session.load(Storage::File { path, read_only })?)
    }

    fn unzip(&self, from: &str, to: Option<&str>) -> Result<()> {
        let scope = &self.state.scope;
        let from = scope.fill(from, false)?;
        let name = Path::new(&*from).file_stem().unwrap_or_default();
        let to = match to {
            Some(to) => scope.fill(to, false)?.into_owned().into(),
            None => Path::new(&scope.scratch_folder()).join(name),
        };
        let mut packed = flate2::read::MultiGzDecoder::new(
            fs::File::open(&*from).with_context(|| format!("cannot read {from}"))?,
        );
        io::copy(&mut packed, &mut fs::File::create(to)?).with_context(|| format!("cannot unzip {from}"))?;
        Ok(())
    }
}

impl Visitor for Runner<'_> {
    fn scope(&mut self) -> &mut Scope {
        &mut self.state.scope
    }

    fn act(&mut self, record: &Record) -> Result<Flow> {
        if self.context.cancel.is_set() {
            bail!(Stop::Interrupted);
        }
        if self.setup.guest.is_some() {
            super::guest::check_action(&record.action)?;
        }
        match &record.action {
            Action::Sql(sql) => return self.sql(record, sql),
            Action::Shell(shell) => return self.shell(record, shell),
            Action::Require(words) if !requirements::is_met(words, self.state.session.connection(None)?) => {
                self.unmet(format!("require {}", words.join(" ")));
                return Ok(Flow::Stop);
            }
            Action::ErrorTexts { always_fail: true, texts } => self.state.fatal_errors = texts.clone(),
            Action::ErrorTexts { always_fail: false, texts } => self.state.ignored_errors = texts.clone(),
            Action::Load { path, read_only, storage_version } => {
                self.load(path.as_deref(), *read_only, storage_version.as_deref())?
            }
            Action::Restart => self.state.session.restart()?,
            Action::Reconnect => self.state.session.reconnect(),
            Action::Unzip { from, to } => self.unzip(from, to.as_deref())?,
            Action::Sleep(duration) => self.context.sleep(*duration),
            Action::ResetLabel(label) => _ = self.state.labels.lock().remove(label),
            _ => {}
        }
        Ok(Flow::Next)
    }

    fn skipped(&mut self, reason: &str) {
        self.tally.checks.skipped += 1;
        *self.tally.skips.entry(reason.to_owned()).or_default() += 1;
    }

    fn unmet(&mut self, reason: String) {
        self.tally.unmet = Some(reason);
    }

    fn broken(&mut self, record: &Record, error: anyhow::Error) {
        let source = if let Action::Sql(sql) = &record.action { &sql.text } else { "" };
        self.tally.derailed = true;
        self.tally.fault = error.downcast_ref::<EngineError>().filter(|it| it.is_fault()).map(|it| it.cause);
        self.fail(record, source, Mismatch::derailing(format!("{error:#}"), ""));
    }

    fn stored(&mut self, variable: &str) -> Result<Vec<String>> {
        let (connection, name) =
            variable.rsplit_once(':').map_or((None, variable), |(connection, name)| (Some(connection), name));
        let connection = self.state.session.connection(connection)?;
        let value = format!("getvariable({})", crate::text::sql_string(name));
        let is_list =
            matches!(connection.query(&format!("SELECT {value}"))?.rows.concat()[..], [Value::List(_)]);
        let sql = if is_list {
            format!("SELECT unnest({value})::VARCHAR")
        } else {
            format!("SELECT {value}::VARCHAR")
        };
        let values = connection.query(&sql)?.rows.concat();
        anyhow::ensure!(is_list || !values.contains(&Value::Null), "the SQL variable {name} is not set");
        Ok(values.iter().map(Value::to_string).collect())
    }

    fn concurrently(&mut self, mut iterations: Vec<Vec<(String, String)>>, body: &[Record]) -> Result<Flow> {
        fastrand::shuffle(&mut iterations);
        let (setup, context) = (self.setup, self.context);
        let states = iterations.iter().map(|_| self.state.fork()).collect::<Result<Vec<_>, _>>()?;
        let tallies = std::thread::scope(|threads| {
            let start = |(values, mut state)| {
                std::thread::Builder::new().stack_size(crate::graph::STACK_BYTES).spawn_scoped(
                    threads,
                    move || {
                        let mut runner = Runner::new(&mut state, setup, context);
                        runner.iterate(values, body);
                        runner.tally
                    },
                )
            };
            let running = iterations.into_iter().zip(states).map(start).collect::<io::Result<Vec<_>>>()?;
            let finished = running
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            io::Result::Ok(finished.collect::<Vec<_>>())
        })?;
        for mut tally in tallies {
            tally
                .failures
                .retain(|failure| self.tally.failures.iter().all(|known| known.line != failure.line));
            self.tally.add(tally);
        }
        Ok(if self.tally.derailed || self.tally.unmet.is_some() { Flow::Stop } else { Flow::Next })
    }
}
