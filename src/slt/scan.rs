//! What a record would do, found without running it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::{
    Dialect,
    record::{Action, Expect, Record},
    requirements,
    scope::Scope,
    walk::{Flow, MAX_ITERATIONS, Visitor},
};
use crate::backend::{Effects, UNKNOWN};

/// One top-level record, with all that a loop holds.
#[derive(Default)]
pub(super) struct Scanned {
    pub(super) effects: Effects,
    /// The checks that it makes, and those that it skips.
    pub(super) checks: u64,
    pub(super) skips: BTreeMap<String, u64>,
    /// What it does depends on the run, or reaches beyond its database: no part of its file can be left out.
    pub(super) opaque: bool,
    /// The `require` lines whose answer depends on the machine.
    pub(super) requirements: Vec<Vec<String>>,
    pub(super) ends_file: bool,
}

pub(super) struct Scanner {
    pub(super) scope: Scope,
    labels: FxHashSet<String>,
    visited: i64,
    current: Scanned,
}

impl Scanner {
    pub(super) fn new(scope: Scope) -> Scanner {
        Scanner { scope, labels: FxHashSet::default(), visited: 0, current: Scanned::default() }
    }

    /// Records must come in their file's order.
    pub(super) fn scan(&mut self, record: &Record) -> Scanned {
        let variables =
            matches!(record.action, Action::Define { .. } | Action::RequireVariable { .. } | Action::Loop(_));
        self.current.effects.writes = variables && record.skip.is_none();
        self.current.ends_file = self.walk(record) == Flow::Stop;
        self.current.effects.reads.dedup();
        std::mem::take(&mut self.current)
    }
}

impl Visitor for Scanner {
    fn scope(&mut self) -> &mut Scope {
        &mut self.scope
    }

    fn act(&mut self, record: &Record) -> Result<Flow> {
        self.visited += 1;
        ensure!(self.visited <= MAX_ITERATIONS, "a file may run at most {MAX_ITERATIONS} records");
        let (scope, scanned) = (&mut self.scope, &mut self.current);
        let effects = &mut scanned.effects;
        match &record.action {
            Action::Sql(sql) => {
                scanned.checks += 1;
                effects.then(&sql.language.effects(&scope.fill(&sql.text, sql.substitute)?));
                // Later queries on a named connection may count on it being open.
                (effects.writes, effects.session) =
                    (effects.writes || sql.connection.is_some(), effects.session || sql.connection.is_some());
                match &sql.expect {
                    Expect::Bind(names) => {
                        scope.variables.extend(names.iter().map(|name| (name.clone(), UNKNOWN.to_owned())));
                        effects.writes = true;
                    }
                    Expect::Rows(rows) if scope.dialect == Dialect::Duckdb => {
                        // The first query with a label sets what the later ones must return.
                        effects.writes |=
                            rows.label.as_ref().is_some_and(|label| self.labels.insert(label.clone()));
                        if let Some(path) = rows.expected_file() {
                            effects.reads.add_path(&scope.fill(path, false)?);
                        }
                    }
                    _ => {}
                }
                return Ok(Flow::Next);
            }
            Action::Shell(_) => {
                scanned.checks += 1;
                scanned.opaque = true;
                effects.reads.add_unknown("it has a `system` record");
            }
            Action::Require(words) => {
                effects.reads.extensions.extend(requirements::extension(words).map(str::to_owned));
                scanned.requirements.extend(requirements::of_machine(words).map(|_| words.clone()));
            }
            Action::Load { path: Some(path), read_only: true, .. } => {
                let path = scope.fill(path, false)?;
                effects.reads.add_path(&path);
                effects.reads.add_path(&format!("{path}.wal"));
            }
            Action::Unzip { from, to } => {
                for path in [from].into_iter().chain(to) {
                    effects.reads.add_path(&scope.fill(path, false)?);
                }
            }
            Action::ResetLabel(label) => _ = self.labels.remove(label),
            _ => {}
        }
        effects.writes = true;
        Ok(Flow::Next)
    }

    fn skipped(&mut self, reason: &str) {
        *self.current.skips.entry(reason.to_owned()).or_default() += 1;
    }

    fn unmet(&mut self, _: String) {
        self.current.opaque = true;
    }

    fn broken(&mut self, _: &Record, _: anyhow::Error) {
        self.current.opaque = true;
    }

    fn stored(&mut self, _: &str) -> Result<Vec<String>> {
        self.current.opaque = true;
        Ok(vec![UNKNOWN.to_owned()])
    }

    fn concurrently(&mut self, iterations: Vec<Vec<(String, String)>>, body: &[Record]) -> Result<Flow> {
        // Each iteration has a connection of its own, whose transaction says nothing of the main one's.
        let transaction = self.current.effects.transaction;
        let stopped = iterations.into_iter().any(|values| self.iterate(values, body) == Flow::Stop);
        self.current.effects.transaction = transaction;
        Ok(if stopped { Flow::Stop } else { Flow::Next })
    }
}
