//! What a job reports, and what a run makes of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize, ser::SerializeMap};

use super::Node;
use crate::cache::Digest;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    #[default]
    Pass,
    Fail,
    Skip,
    Blocked,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Status::Pass => "PASS",
            Status::Fail => "FAIL",
            Status::Skip => "SKIP",
            Status::Blocked => "BLOCKED",
        }
    }

    pub fn is_success(self) -> bool {
        matches!(self, Status::Pass | Status::Skip)
    }
}

/// One thing that went wrong inside a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub file: String,
    pub line: usize,
    pub message: String,
    /// The SQL or the command.
    pub source: String,
    /// A diff, or what the engine said.
    pub detail: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}: {}", self.file, self.line, self.message)?;
        self.source.lines().try_for_each(|line| write!(out, "\n  | {line}"))?;
        self.detail.lines().try_for_each(|line| write!(out, "\n  {line}"))
    }
}

/// The records inside a node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

impl std::ops::AddAssign for Checks {
    fn add_assign(&mut self, other: Checks) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

/// What is not marked `skip` here is cached, and comes back on a hit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub message: Option<String>,
    pub checks: Checks,
    /// How many records were skipped for each reason.
    pub skips: BTreeMap<String, u64>,
    /// A JSON object of further fields for the node's result, or empty. A node without outputs that has
    /// details passes them on, so its dependants rerun when they change. Only they see a field named `_x`.
    pub details: String,
    #[serde(skip)]
    pub failures: Vec<Failure>,
    /// What a command printed.
    #[serde(skip)]
    pub log: String,
    /// Records sent to an engine, replayed setup included.
    #[serde(skip)]
    pub statements: u64,
    /// The keys of the steps that hold now. They are kept even if the node fails.
    #[serde(skip)]
    pub steps: Vec<Digest>,
    /// It failed only because a server did not answer, and may be tried again.
    #[serde(skip)]
    pub transient: bool,
}

/// A job's error that sets [`Outcome::transient`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Transient(pub String);

impl Outcome {
    pub fn with(status: Status, message: impl Into<String>) -> Outcome {
        Outcome { status, message: Some(message.into()), ..Outcome::default() }
    }
}

/// What a dry run expects of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Forecast {
    Cached,
    /// Cached, with outputs to be put back.
    WillRestore,
    WillRun,
    /// It runs if a dependency that runs gives another output.
    MayRun,
}

#[derive(Debug, Clone)]
pub struct NodeResult {
    pub name: Arc<str>,
    pub target: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<usize>,
    pub backend: Option<Arc<str>>,
    pub outcome: Outcome,
    pub cached: bool,
    /// Since the run began.
    pub started: Duration,
    pub duration: Duration,
    /// Given if [`super::RunOptions::explain`] is set.
    pub ran_because: Vec<String>,
    /// Set in a dry run.
    pub forecast: Option<Forecast>,
    /// Why it has to run, in a dry run; why it could not be cached, in a real one.
    pub reasons: Vec<String>,
    pub(super) identity: u64,
    /// What dependants put in their keys. `None` when it cannot be known, which leaves them uncached.
    pub(super) token: Option<Digest>,
    /// The epoch of the files by which it and its ancestors had written all that they write.
    pub(super) written_by: u64,
    /// The node whose failure blocked this one.
    pub(super) culprit: Option<Arc<str>>,
}

impl NodeResult {
    pub(super) fn of(node: &Node, outcome: Outcome) -> NodeResult {
        NodeResult {
            name: node.name.clone(),
            target: node.target.clone(),
            file: node.file.clone(),
            line: node.line,
            backend: node.policy.backend.clone(),
            outcome,
            cached: false,
            started: Duration::ZERO,
            duration: Duration::ZERO,
            ran_because: Vec::new(),
            forecast: None,
            reasons: Vec::new(),
            identity: node.identity(),
            token: None,
            written_by: 0,
            culprit: None,
        }
    }

    /// Whether a real run would, or might, run it.
    pub(super) fn is_pending(&self) -> bool {
        matches!(self.forecast, Some(Forecast::WillRun | Forecast::MayRun))
    }

    /// Its name, with its target's where a matrix gives several results that name.
    pub fn label(&self) -> String {
        match self.target.ends_with(']') && self.name != self.target {
            true => format!("{} in {}", self.name, self.target),
            false => self.name.to_string(),
        }
    }

    /// The message with every failure spelled out.
    pub fn explanation(&self) -> Option<String> {
        let failures = self.outcome.failures.iter().map(Failure::to_string);
        let parts: Vec<String> = failures.chain(self.outcome.message.clone()).collect();
        (!parts.is_empty()).then(|| parts.join("\n"))
    }

    pub fn details(&self) -> serde_json::Map<String, serde_json::Value> {
        serde_json::from_str(&self.outcome.details).unwrap_or_default()
    }
}

impl Serialize for NodeResult {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let outcome = &self.outcome;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("target", &self.target)?;
        map.serialize_entry("file", &self.file)?;
        map.serialize_entry("line", &self.line)?;
        map.serialize_entry("status", &outcome.status)?;
        map.serialize_entry("cached", &self.cached)?;
        map.serialize_entry("duration_ms", &(self.duration.as_micros() as f64 / 1000.0))?;
        map.serialize_entry("message", &self.explanation())?;
        macro_rules! optional {
            ($($name:literal: $value:expr, unless $absent:expr;)*) => {
                $(if !$absent { map.serialize_entry($name, &$value)?; })*
            };
        }
        optional! {
            "records": outcome.checks, unless outcome.checks == Checks::default();
            "failures": outcome.failures, unless outcome.failures.is_empty();
            "skips": outcome.skips, unless outcome.skips.is_empty();
            "log": outcome.log, unless outcome.log.is_empty();
            "plan": self.forecast, unless self.forecast.is_none();
            "ran_because": self.ran_because, unless self.ran_because.is_empty();
            "reasons": self.reasons, unless self.reasons.is_empty();
        }
        let details = self.details();
        let mut shown = details.iter().filter(|(name, _)| !name.starts_with('_'));
        shown.try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for NodeResult {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<NodeResult, D::Error> {
        #[derive(Deserialize)]
        struct Written {
            name: Arc<str>,
            target: Arc<str>,
            file: Option<Arc<str>>,
            line: Option<usize>,
            status: Status,
            cached: bool,
            duration_ms: f64,
            message: Option<String>,
            records: Option<Checks>,
            failures: Option<Vec<Failure>>,
            skips: Option<BTreeMap<String, u64>>,
            log: Option<String>,
            reasons: Option<Vec<String>>,
            #[serde(flatten)]
            details: serde_json::Map<String, serde_json::Value>,
        }
        let it = Written::deserialize(deserializer)?;
        let failures = it.failures.unwrap_or_default();
        // The written message starts with the failures, spelled out.
        let spelled: usize = failures.iter().map(|failure| failure.to_string().len() + 1).sum();
        let outcome = Outcome {
            status: it.status,
            message: it.message.and_then(|message| message.get(spelled..).map(str::to_owned)),
            checks: it.records.unwrap_or_default(),
            skips: it.skips.unwrap_or_default(),
            details: serde_json::Value::Object(it.details).to_string(),
            log: it.log.unwrap_or_default(),
            failures,
            ..Outcome::default()
        };
        let duration = Duration::try_from_secs_f64(it.duration_ms / 1000.0).unwrap_or_default();
        let (target, file, line, cached, reasons) =
            (it.target, it.file, it.line, it.cached, it.reasons.unwrap_or_default());
        Ok(NodeResult {
            target,
            file,
            line,
            cached,
            duration,
            reasons,
            ..NodeResult::of(&Node::group(it.name), outcome)
        })
    }
}

/// Each result is counted once: `ran` are those that ran and passed.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    pub ran: usize,
    pub cached: usize,
    pub failed: usize,
    pub blocked: usize,
    pub skipped: usize,
    pub statements: u64,
    pub records: Checks,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub will_run: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_run: Option<usize>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub summary: Summary,
    pub results: Vec<NodeResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    #[serde(skip)]
    pub duration: Duration,
    /// Every node, dependencies first. Given if [`super::RunOptions::explain`] is set.
    #[serde(skip)]
    pub links: Vec<Link>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Link {
    pub target: Arc<str>,
    /// Its place among the results. A group has none.
    pub result: Option<usize>,
    /// The places of its dependencies among the links.
    pub needs: Vec<usize>,
}

impl Report {
    /// Of a run in which each of these targets was one node, and cached.
    pub fn all_cached<'n>(names: impl IntoIterator<Item = &'n str>, observer: Observer) -> Report {
        let mut node = Node::group("".into());
        let cached = |name: &str| {
            node.name = name.into();
            node.target = node.name.clone();
            NodeResult { cached: true, ..NodeResult::of(&node, Outcome::default()) }
        };
        let mut report = Report { results: names.into_iter().map(cached).collect(), ..Report::default() };
        observer(Event::Planned(report.results.len()));
        report.results.iter().for_each(|result| observer(Event::Finished(result)));
        report.summarize();
        report
    }

    pub fn succeeded(&self) -> bool {
        self.summary.failed + self.summary.blocked == 0 && !self.interrupted
    }

    /// Forgets the failures that were transient, and whatever was blocked, so that another stage runs them.
    /// Says whether there were any.
    pub fn forget_transient(&mut self) -> bool {
        let any = !self.interrupted && self.results.iter().any(|result| result.outcome.transient);
        self.results.retain(|it| !(any && (it.outcome.transient || it.outcome.status == Status::Blocked)));
        any
    }

    /// Counts the results anew.
    pub fn summarize(&mut self) {
        let mut summary = Summary::default();
        for result in &self.results {
            if result.forecast.is_some() {
                summary.will_run.get_or_insert(0);
                summary.may_run.get_or_insert(0);
            }
            *match (result.forecast, result.outcome.status) {
                (Some(Forecast::WillRun), _) => summary.will_run.get_or_insert(0),
                (Some(Forecast::MayRun), _) => summary.may_run.get_or_insert(0),
                (_, Status::Fail) => &mut summary.failed,
                (_, Status::Blocked) => &mut summary.blocked,
                (_, Status::Skip) => &mut summary.skipped,
                (_, Status::Pass) if result.cached => &mut summary.cached,
                (_, Status::Pass) => &mut summary.ran,
            } += 1;
            summary.statements += result.outcome.statements;
            summary.records += result.outcome.checks;
        }
        self.summary = summary;
    }
}

pub enum Event<'a> {
    /// This many results will follow.
    Planned(usize),
    /// Only for a node that is not cached.
    Started(&'a Node),
    Finished(&'a NodeResult),
    Warning(&'a str),
}

/// Hears of a run as it goes, from any of its threads.
pub type Observer<'a> = &'a (dyn Fn(Event) + Sync);
