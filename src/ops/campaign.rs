//! Running a campaign of either kind, and saying beforehand what it would pay for.

use std::{fmt, path::Path};

use anyhow::Result;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{
    Call, Reply,
    run::{build, write_report},
    tools::BuiltIn,
};
use crate::{
    cache::Cache,
    eval::{ATTEMPT_SUFFIX, Campaign, Exam, REFERENCE, Suite, Summary},
    graph::{self, Forecast, Graph, NodeResult, Policy, Report, RunOptions},
    llm::{Budget, Recordings},
    pipeline::{Goal, Kind, Planner},
    snf::Persisted,
    text::count,
};

#[derive(Debug, Serialize)]
pub struct CampaignReply {
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub summary: Option<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persisted: Option<Persisted>,
    /// In a dry run: the conversations with a model that are neither cached nor recorded in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts_to_make: Option<usize>,
}

type Load<'a> = &'a (dyn Fn(&Cache) -> Result<Campaign> + Sync);

/// A campaign by its name, or by a path from where the user is.
pub(super) fn load(call: &Call, typed: &str, min_score: Option<f64>, cache: &Cache) -> Result<Campaign> {
    let located = call.project.locate(typed);
    let is_path = typed.ends_with(".json") && Path::new(&located).is_file();
    let path = if is_path { format!("./{located}").replace(".//", "/") } else { typed.to_owned() };
    let campaign = Campaign::load(&path, cache)?;
    Ok(Campaign { min_score: min_score.or(campaign.min_score), ..campaign })
}

pub(super) fn replay_only() -> Budget {
    Budget::closed("no reply is recorded; `rowmake eval run` asks for it")
}

pub(super) fn run_campaign(
    call: &Call,
    kind: Kind,
    load: Load,
    budget: &(dyn Fn(&Campaign) -> Budget + Sync),
) -> Result<CampaignReply> {
    let add = |planner: &mut Planner| {
        let campaign = load(planner.cache)?;
        let target = campaign.name.as_str().into();
        planner.add_campaign(kind, budget(&campaign), campaign, target, &Policy::default()).map(drop)
    };
    let report = build(call, &Goal::Nodes(&add))?;
    let attempts_to_make =
        report.summary.will_run.map(|_| attempts_to_make(call, kind, load, &report)).transpose()?;
    let details = |suffix| {
        let node = report.results.iter().rfind(|result| result.name.ends_with(suffix));
        node.map_or("", |result| &result.outcome.details)
    };
    let summary = serde_json::from_str(details("/report")).ok();
    let persisted = serde_json::from_str(details("/persist")).ok();
    Ok(CampaignReply { report, summary, persisted, attempts_to_make })
}

fn attempts_to_make(call: &Call, kind: Kind, load: Load, forecast: &Report) -> Result<usize> {
    let is_due = |it: &&NodeResult| matches!(it.forecast, Some(Forecast::WillRun | Forecast::MayRun));
    let calls_a_model =
        |name: &&str| name.ends_with(ATTEMPT_SUFFIX) && name.split('/').next() != Some(REFERENCE);
    let mut due: FxHashSet<&str> =
        forecast.results.iter().filter(is_due).map(|it| &*it.name).filter(calls_a_model).collect();
    if due.is_empty() || !Recordings::in_folder(&call.project.data_folder()).exist() {
        return Ok(due.len());
    }
    // The project's cache is not for a dry run to write to.
    let folder = tempfile::tempdir()?;
    let cache = Cache::open(folder.path(), &call.project.root, false);
    let campaign = load(&cache)?;
    // Data that a target has yet to make cannot be tried.
    if forecast.results.iter().all(|it| *it.target == campaign.name || it.forecast == Some(Forecast::Cached))
    {
        let replayed = rehearse(call, kind, campaign, &cache)?.results;
        replayed.iter().filter(|it| it.outcome.status.is_success()).for_each(|it| _ = due.remove(&*it.name));
    }
    Ok(due.len())
}

/// Holds the campaign's conversations with recorded replies alone. Those that need no other succeed.
fn rehearse(call: &Call, kind: Kind, campaign: Campaign, cache: &Cache) -> Result<Report> {
    let mut campaign = Campaign { variants: 0, ..campaign };
    campaign.models.retain(|spec| !spec.is_built_in(REFERENCE) && !spec.is_built_in(crate::snf::BUILTIN));
    let (mut graph, suite) = (Graph::default(), Suite::load(&campaign.suite, cache)?);
    let (target, folder) = (campaign.name.as_str().into(), call.project.data_folder());
    let mut exam = Exam::new(&mut graph, suite, campaign.rules(), target, &Policy::default(), &folder);
    exam.is_rehearsal = true;
    kind.add_campaign(&mut exam, campaign, replay_only(), &BuiltIn, cache)?;
    let options =
        RunOptions { jobs: call.options.jobs, cancel: call.options.cancel.clone(), ..RunOptions::default() };
    graph::run(&graph, cache, &options, &|_| {}, Report::default())
}

impl Reply for CampaignReply {
    fn report(&self) -> Option<&Report> {
        Some(&self.report)
    }
}

impl fmt::Display for CampaignReply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_report(&self.report, out)?;
        if let Some(attempts) = self.attempts_to_make {
            return writeln!(
                out,
                "it would make {}; the rest are cached or recorded",
                count(attempts, "attempt")
            );
        }
        self.summary.iter().try_for_each(|summary| write!(out, "\n{summary}"))?;
        self.persisted.iter().try_for_each(|persisted| write!(out, "{persisted}"))
    }
}
