//! Building targets, and saying what a build would do.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Operation, Reply, matrix::Matrix};
use crate::{
    cache::Standstill,
    graph::{self, Forecast, NodeResult, Report, RunOptions, Status},
    pipeline::{Goal, Plan},
    text::count,
};

const RESTART_PAUSE: Duration = Duration::from_secs(3);

/// Build targets, running only what has changed
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// Targets or their outputs; the default ones if none is given
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
}

impl Operation for Run {
    const NAME: &'static str = "run";
    const WRITES: bool = true;
    type Reply = RunReply;

    fn call(self, call: &Call) -> Result<RunReply> {
        build(call, &Goal::Targets(&self.targets)).map(RunReply::from)
    }
}

/// Plans and runs a goal, first building any file that planning has to read.
pub fn build(call: &Call, goal: &Goal) -> Result<Report> {
    let start = Instant::now();
    let RunOptions { dry_run, force, explain, shard, .. } = call.options;
    let is_plain = !(dry_run || force || explain) && shard.is_none() && call.project.trail.is_none();
    let mut standstill = match goal {
        Goal::Targets(targets) if is_plain => Some(call.project.standstill(targets)),
        _ => None,
    };
    if let Some(names) = standstill.as_mut().and_then(Standstill::check) {
        let report = Report::all_cached(names, call.observer);
        return Ok(Report { duration: start.elapsed(), ..report });
    }
    let cache = call.project.open_cache(dry_run);
    standstill.iter_mut().for_each(|standstill| standstill.hand_over(&cache));
    let (mut built, mut report, mut restarted) = (Vec::new(), Report::default(), false);
    let (pipeline, mut plan) = cache.files.look_ahead_during(|| {
        let mut pipeline = call.project.pipeline(&cache)?;
        pipeline.tools = Some(&super::tools::BuiltIn);
        pipeline.plan(call.project, &cache, goal, &built).map(|plan| (pipeline, plan))
    })?;
    loop {
        let Plan { mut graph, waits_for, only_commands } = plan;
        if let Some(shard) = call.options.shard.filter(|_| waits_for.is_empty()) {
            graph.order()?;
            graph = graph.into_shard(shard);
        }
        report = graph::run(&graph, &cache, &call.options, call.observer, report)?;
        if !restarted && report.forget_transient() {
            let warning = "a backend did not answer; restarting what failed or was blocked".to_owned();
            (call.observer)(graph::Event::Warning(&warning));
            report.warnings.push(warning);
            let _ = graph::block_on(call.options.cancel.pause(RESTART_PAUSE));
            (restarted, plan) = (true, pipeline.plan(call.project, &cache, goal, &built)?);
            continue;
        }
        let unbuilt = report
            .results
            .iter()
            .any(|result| result.forecast.is_some_and(|forecast| forecast != Forecast::Cached));
        if !waits_for.is_empty() && (unbuilt || !report.succeeded()) {
            let warning = format!("the rest cannot be planned until {} is built", waits_for.join(", "));
            (call.observer)(graph::Event::Warning(&warning));
            report.warnings.push(warning);
        } else if !waits_for.is_empty() {
            built.extend(waits_for);
            plan = pipeline.plan(call.project, &cache, goal, &built)?;
            continue;
        }
        if let Some(standstill) =
            standstill.filter(|_| only_commands && report.summary.cached == report.results.len())
        {
            let _ = standstill.record(&cache, report.results.iter().map(|result| &*result.name).collect());
        }
        report.duration = start.elapsed();
        // Freeing a large graph takes a tenth of a cached run, and nobody has to wait for that.
        std::thread::spawn(move || drop((graph, pipeline, cache)));
        return Ok(report);
    }
}

#[derive(Debug, Serialize)]
pub struct RunReply {
    #[serde(flatten)]
    pub report: Report,
    /// `path:line` of each expectation that `--bless` rewrote.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blessed: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Matrix>,
}

impl From<Report> for RunReply {
    fn from(report: Report) -> RunReply {
        RunReply { matrix: Matrix::of(&report), report, blessed: Vec::new() }
    }
}

impl Reply for RunReply {
    fn report(&self) -> Option<&Report> {
        Some(&self.report)
    }
}

impl fmt::Display for RunReply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.blessed.iter().try_for_each(|place| writeln!(out, "blessed {place}"))?;
        self.matrix.iter().try_for_each(|matrix| write!(out, "{matrix}"))?;
        write_report(&self.report, out)
    }
}

/// Every failure, then what was skipped, blocked or left uncached, then the counts.
pub fn write_report(
    Report { summary, results, duration, .. }: &Report,
    out: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let (mut skips, mut blocked, mut uncached) =
        (BTreeMap::<&str, u64>::new(), BTreeMap::new(), BTreeMap::new());
    for result in results {
        let (outcome, label) = (&result.outcome, || result.label());
        let message = outcome.message.as_deref().unwrap_or_default();
        match (result.forecast, outcome.status) {
            (Some(Forecast::Cached), _) => {}
            (Some(_), _) => write_forecast(result, out)?,
            (_, Status::Fail) => {
                writeln!(out, "FAIL {}\n{}", label(), result.explanation().unwrap_or_default())?;
                outcome.log.lines().try_for_each(|line| writeln!(out, "  {line}"))?;
                writeln!(out)?;
            }
            (_, Status::Blocked) => blocked.entry(message).or_insert_with(Vec::new).push(label()),
            (_, Status::Skip) if outcome.skips.is_empty() => *skips.entry(message).or_default() += 1,
            _ => result
                .reasons
                .iter()
                .for_each(|reason| uncached.entry(reason).or_insert_with(Vec::new).push(label())),
        }
        outcome.skips.iter().for_each(|(reason, count)| *skips.entry(reason).or_default() += count);
    }
    let some = |names: &[String]| match names {
        [shown @ .., _] if shown.len() >= 5 => {
            format!("{} and {} more", names[..4].join(", "), names.len() - 4)
        }
        _ => names.join(", "),
    };
    blocked.iter().try_for_each(|(why, names)| writeln!(out, "BLOCKED {}: {why}", some(names)))?;
    uncached.iter().try_for_each(|(why, names)| writeln!(out, "not cached: {}: {why}", some(names)))?;
    skips.iter().try_for_each(|(why, count)| writeln!(out, "skipped {count}: {why}"))?;
    match summary.will_run.zip(summary.may_run) {
        Some((will, may)) => write!(out, "{will} will run, {may} may run, {} cached", summary.cached)?,
        None => write!(out, "{} ran, {} cached", summary.ran, summary.cached)?,
    }
    let rest = [(summary.failed, "failed"), (summary.blocked, "blocked"), (summary.skipped, "skipped")];
    rest.iter()
        .filter(|(count, _)| *count > 0)
        .try_for_each(|(count, word)| write!(out, ", {count} {word}"))?;
    let checked = summary.records.passed + summary.records.failed;
    if checked > 0 {
        write!(out, " ({} of {} passed)", summary.records.passed, count(checked as usize, "record"))?;
    }
    writeln!(out, " in {:.2}s", duration.as_secs_f64())
}

fn write_forecast(result: &NodeResult, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let verdict = match result.forecast {
        Some(Forecast::WillRun) => "will run",
        Some(Forecast::MayRun) => "may run",
        Some(Forecast::WillRestore) => "will be restored from the cache",
        _ if result.outcome.status.is_success() => "is up to date",
        _ => {
            return writeln!(
                out,
                "{} cannot run: {}",
                result.label(),
                result.explanation().unwrap_or_default()
            );
        }
    };
    writeln!(out, "{} {verdict}", result.label())?;
    result.reasons.iter().try_for_each(|reason| writeln!(out, "  {reason}"))
}

/// Say whether a target would run, and which file, variable or dependency changed
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Why {
    /// A target, one of its outputs, or a test of a default target
    pub target: String,
}

#[derive(Debug, Serialize)]
pub struct WhyReply(pub Report);

impl Operation for Why {
    const NAME: &'static str = "why";
    const WRITES: bool = false;
    type Reply = WhyReply;

    fn call(self, call: &Call) -> Result<WhyReply> {
        let call = Call {
            options: RunOptions { dry_run: true, ..call.options.clone() },
            observer: &|_| {},
            ..*call
        };
        let unknown = match build(&call, &Goal::Targets(std::slice::from_ref(&self.target))) {
            Ok(report) => return Ok(WhyReply(report)),
            Err(error) => error,
        };
        let (mut report, path) =
            (build(&call, &Goal::Targets(&[])).unwrap_or_default(), call.project.locate(&self.target));
        let is_id = |name: &str| {
            name.split_once('#')
                .and_then(|(_, rest)| rest.split_once('.'))
                .is_some_and(|(_, id)| id == self.target)
        };
        report.results.retain(|result| {
            *result.name == path || result.file.as_deref() == Some(&path) || is_id(&result.name)
        });
        if report.results.is_empty() {
            bail!(unknown);
        }
        report.summarize();
        Ok(WhyReply(report))
    }
}

impl Reply for WhyReply {}

impl fmt::Display for WhyReply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Up to this many nodes that are up to date are shown one by one.
        const FEW: usize = 10;
        let (current, stale): (Vec<_>, Vec<_>) =
            self.0.results.iter().partition(|result| result.forecast == Some(Forecast::Cached));
        stale.iter().try_for_each(|result| write_forecast(result, out))?;
        self.0.warnings.iter().try_for_each(|warning| writeln!(out, "{warning}"))?;
        match current.len() {
            _ if !stale.is_empty() => Ok(()),
            0..=FEW => current.iter().try_for_each(|result| write_forecast(result, out)),
            many => writeln!(out, "all {many} nodes are up to date"),
        }
    }
}
