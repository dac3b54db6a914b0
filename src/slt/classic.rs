//! A classic file as one node, whose records are steps that are rerun only when they must be.
//!
//! A record's key holds the record and every earlier one that writes. So an edited query reruns with the
//! writes before it, and an edited write reruns everything after it.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::{
    Dialect, Setup,
    execute::{Runner, State, Tally},
    parse::{Script, parse_classic},
    record::{Action, Record},
    requirements,
    scan::{Scanned, Scanner},
    scope::Scope,
    walk::{Flow, Visitor},
};
use crate::{
    backend::Reads,
    cache::Digest,
    graph::{Checks, Context, Failure, Job, Key, Outcome, Status},
    text,
};

/// What a file's result depends on besides its own text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Facts {
    pub(super) reads: Reads,
    pub(super) includes: Vec<String>,
    variables: Vec<String>,
    requirements: Vec<Vec<String>>,
    records: usize,
    /// It does not parse, perhaps because of a file that it includes.
    broken: bool,
}

impl Facts {
    pub(super) fn of(path: &str, text: &str, dialect: Dialect, setup: &Setup) -> Facts {
        let Ok(script) = parse_classic(path, text, dialect, &setup.names(dialect)) else {
            return Facts::broken();
        };
        let (scanned, variables) = scan(&script, path, dialect, setup);
        let mut facts =
            Facts { records: script.records.len(), includes: script.includes, variables, ..Facts::default() };
        for step in scanned {
            facts.reads.extend(&step.effects.reads);
            facts.requirements.extend(step.requirements);
        }
        facts.reads.dedup();
        facts
    }

    pub(super) fn broken() -> Facts {
        Facts { broken: true, ..Facts::default() }
    }

    /// Whether the file has no record at all.
    pub(super) fn is_empty(&self) -> bool {
        self.records == 0 && !self.broken
    }

    /// Whether they hold for as long as the file's own text stays the same.
    pub(super) fn follow_from_text(&self) -> bool {
        self.includes.is_empty() && self.variables.is_empty() && !self.broken
    }
}

/// The records up to any that ends the file, and the environment variables that they consult.
fn scan(script: &Script, path: &str, dialect: Dialect, setup: &Setup) -> (Vec<Scanned>, Vec<String>) {
    let mut scanner = Scanner::new(Scope::examining(dialect, path.into(), setup.environment.clone()));
    let mut scanned: Vec<Scanned> = Vec::with_capacity(script.records.len());
    for record in &script.records {
        if scanned.last().is_some_and(|last| last.ends_file) {
            break;
        }
        scanned.push(scanner.scan(record));
    }
    (scanned, scanner.scope.consulted.lock().iter().cloned().collect())
}

pub(super) struct ClassicFile {
    pub(super) path: Arc<str>,
    pub(super) dialect: Dialect,
    pub(super) facts: Facts,
    pub(super) setup: Arc<Setup>,
}

struct Step<'s> {
    record: &'s Record,
    scanned: Scanned,
    key: Digest,
    writes: bool,
    /// Any connection to the database would give it the same answer.
    portable: bool,
    needed: bool,
}

impl Job for ClassicFile {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let Facts { reads, includes, variables, requirements, broken, .. } = &self.facts;
        self.setup.describe(key, self.dialect)?;
        key.define("the path", &*self.path);
        variables.iter().for_each(|name| key.variable(name, self.setup.environment.get(name).as_deref()));
        for words in requirements {
            key.define(&words.join(" "), [u8::from(requirements::of_machine(words) == Some(true))]);
        }
        key.share_with_steps();
        key.input(&self.path)?;
        includes.iter().try_for_each(|pattern| key.files(pattern).map(drop))?;
        reads.describe(key, self.setup.vouched());
        if *broken {
            key.unknowable("it does not parse");
        }
        Ok(())
    }

    fn estimate(&self) -> Duration {
        Duration::from_micros(15_000 + 500 * self.facts.records as u64)
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let text = text::from_utf8(
            &self.path,
            fs::read(&*self.path).with_context(|| format!("cannot read {}", self.path))?,
        )?;
        let details = serde_json::json!({"dialect": self.dialect}).to_string();
        let script = match parse_classic(&self.path, &text, self.dialect, &self.setup.names(self.dialect)) {
            Ok(script) => script,
            Err(error) => {
                let failure = Failure {
                    file: error.file.to_string(),
                    line: error.line,
                    message: error.message,
                    ..Failure::default()
                };
                return Ok(Outcome {
                    status: Status::Fail,
                    failures: vec![failure],
                    details,
                    ..Outcome::default()
                });
            }
        };
        let mut state = State::new(&self.setup, self.dialect, self.path.clone(), false);
        // A test of DuckDB's spill folder expects the stock one, not the private one that others get.
        if self.dialect == Dialect::Duckdb && text.contains("current_setting('temp_directory')") {
            state.session.set_at_start("temp_directory", ".tmp");
        }
        let steps = self.steps(&script, context)?;
        if steps.iter().all(|step| !step.scanned.opaque && step.scanned.effects.keeps_to_its_database()) {
            state.session.accept_used_engines();
        }
        Ok(Outcome { details, ..self.run_steps(steps, &mut state, context) })
    }
}

impl ClassicFile {
    fn steps<'s>(&self, script: &'s Script, context: &Context) -> Result<Vec<Step<'s>>> {
        let (scanned, _) = scan(script, &self.path, self.dialect, &self.setup);
        let all_write =
            self.setup.engine.seed.queries_matter || scanned.iter().any(|step| step.effects.queries_matter);
        let passed =
            if scanned.iter().any(|step| step.opaque) { Default::default() } else { context.passed_steps() };
        let (mut state_key, mut in_transaction, mut session) = (context.step_base(), false, false);
        let mut steps = Vec::with_capacity(scanned.len());
        for (record, scanned) in script.records.iter().zip(scanned) {
            let effects = &scanned.effects;
            // In a transaction a query takes a snapshot, and its error aborts the rest.
            let writes = effects.writes || ((all_write || in_transaction) && record.skip.is_none());
            let mut own = context.step_key();
            own.define("state", state_key);
            own.define("record", postcard::to_vec(record)?);
            effects.reads.describe(&mut own, true);
            let key = own.digest();
            if writes {
                state_key = key;
            }
            session |= effects.session;
            in_transaction = effects.transaction.unwrap_or(in_transaction);
            let portable = !writes && !session && matches!(record.action, Action::Sql(_));
            steps.push(Step { record, key, writes, portable, needed: !passed.contains(&key), scanned });
        }
        let last_needed = steps.iter().rposition(|step| step.needed).unwrap_or(0);
        steps[..last_needed].iter_mut().for_each(|step| step.needed |= step.writes);
        Ok(steps)
    }

    fn run_steps(&self, mut steps: Vec<Step>, state: &mut State, context: &Context) -> Outcome {
        let run = |state: &mut State, step: &Step| {
            let mut runner = Runner::new(state, &self.setup, context);
            (runner.walk(step.record), runner.tally)
        };
        let (mut total, mut passed, mut sound) = (Tally::default(), Vec::new(), true);
        let mut done = 0;
        'file: for batch in steps.chunk_by_mut(|a, b| a.portable && b.portable) {
            let needed: Vec<&Step> = batch.iter().filter(|step| step.needed).collect();
            let results = context.spread(
                needed.len(),
                state,
                |state| state.fork().ok(),
                |state, index| run(state, needed[index]),
            );
            let mut results = results.into_iter();
            for step in batch {
                done += 1;
                let (flow, tally) =
                    step.needed.then(|| results.next()).flatten().unwrap_or_else(|| reused(step));
                let holds = tally.failures.is_empty() && tally.unmet.is_none();
                passed.extend((holds && sound).then_some(step.key));
                // What a failed write leaves behind is not what the keys of later steps stand for.
                sound &= holds || !(step.writes || tally.derailed);
                total.add(tally);
                if flow == Flow::Stop {
                    break 'file;
                }
            }
        }
        let unreached: u64 = steps[done..].iter().map(|step| step.scanned.checks).sum();
        if let Some(reason) = total.unmet.clone().filter(|_| unreached > 0) {
            total.add(Tally {
                checks: Checks { skipped: unreached, ..Checks::default() },
                skips: [(reason, unreached)].into(),
                ..Tally::default()
            });
        }
        let abandoned = (total.derailed && unreached > 0).then(|| {
            format!(
                "{} after that did not run: the database is not as the file assumes",
                text::count(unreached as usize, "record")
            )
        });
        let outcome = total.into_outcome();
        Outcome { steps: passed, message: abandoned.or(outcome.message), ..outcome }
    }
}

/// What a step that passed before counts for.
fn reused(step: &mut Step) -> (Flow, Tally) {
    let skips = std::mem::take(&mut step.scanned.skips);
    let checks = Checks { passed: step.scanned.checks, failed: 0, skipped: skips.values().sum() };
    (
        if step.scanned.ends_file { Flow::Stop } else { Flow::Next },
        Tally { checks, skips, ..Tally::default() },
    )
}
