//! A campaign's logs: a transcript for each attempt, the results as JSON lines and Parquet, and two summaries.

mod compare;
mod pages;
mod statistics;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use self::statistics::group_by;
pub use self::{
    compare::{Comparison, compare},
    statistics::{Standing, leaderboard},
};
use super::{Campaign, Exam, Grade, Task, details_of, outcome_with, write_file};
use crate::{
    backend::{Backend, OpenOptions, duckdb::DuckDb},
    cache::Digest,
    graph::{Context, Edge, Job, Key, NodeId, Outcome},
    llm::Usage,
    text::{count, sql_string},
};

pub const LOGS_FOLDER: &str = "out/logs";
const RESULTS_FILE: &str = "results.jsonl";
/// So many are on the page, the misses first. It links to the logs of the rest.
const SHOWN_TRANSCRIPTS: usize = 2000;
const PARQUET_COLUMNS: &str = "task: 'VARCHAR', model: 'VARCHAR', profile: 'VARCHAR', hop: 'INTEGER', repeat: 'INTEGER', \
    difficulty: 'INTEGER', tags: 'VARCHAR[]', flags: 'VARCHAR[]', correct: 'BOOLEAN', robust: 'BOOLEAN', \
    blocked: 'BOOLEAN', reason: 'VARCHAR', \
    answer: 'VARCHAR', diff: 'VARCHAR', requests: 'BIGINT', input_tokens: 'BIGINT', output_tokens: 'BIGINT', \
    reasoning_tokens: 'BIGINT', cost: 'DOUBLE', latency_ms: 'DOUBLE', attempt: 'VARCHAR'";

/// The details of a node that grades one answer.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Graded {
    pub task: String,
    pub model: String,
    pub profile: String,
    /// Which step of a translation it grades.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<u8>,
    pub repeat: u32,
    pub difficulty: Option<u8>,
    pub tags: Vec<String>,
    /// What makes the task a poor test.
    pub flags: Vec<String>,
    pub correct: bool,
    pub robust: bool,
    /// It was not tried, because the hop before it failed.
    #[serde(default)]
    pub blocked: bool,
    pub reason: Option<String>,
    pub answer: Option<String>,
    pub diff: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
    /// The id of the node whose `_messages` are its transcript, which may be this node.
    pub attempt: String,
}

impl Graded {
    pub fn new(task: &Task, model: &str, profile: &str, repeat: u32, attempt: &str) -> Graded {
        Graded {
            task: task.id.clone(),
            model: model.to_owned(),
            profile: profile.to_owned(),
            repeat,
            difficulty: task.difficulty,
            tags: task.tags.clone(),
            attempt: attempt.to_owned(),
            ..Graded::default()
        }
    }

    pub fn with(self, Grade { correct, robust, reason, diff }: Grade) -> Graded {
        Graded { correct, robust, reason, diff, ..self }
    }

    /// Results that share this are one line of the leaderboard.
    fn entrant(&self) -> (&str, &str, Option<u8>) {
        (&self.model, &self.profile, self.hop)
    }
}

fn label((model, profile, hop): (&str, &str, Option<u8>)) -> String {
    format!("{model} / {profile}{}", hop.map(|hop| format!(" / hop {hop}")).unwrap_or_default())
}

/// The details of the report's node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub logs: String,
    pub leaderboard: Vec<Standing>,
    /// Answers that have no grade, because their attempt or oracle did not finish. No score counts them.
    pub ungraded: usize,
}

/// Adds the node that writes the logs, and the one that enforces `min_score`.
///
/// The details of each of `scores` are a [`Graded`]. `attempts` are any other nodes that hold transcripts.
pub fn add_report(
    exam: &mut Exam,
    campaign: &Campaign,
    scores: &[NodeId],
    attempts: &[NodeId],
) -> Result<()> {
    if exam.is_rehearsal {
        return Ok(());
    }
    let suite = &exam.grader.dataset.suite;
    let job = WriteLogs {
        campaign: campaign.name.clone(),
        suite: suite.name.clone(),
        variants: campaign.variants,
        titles: suite.tasks.values().map(|task| (task.id.clone(), task.title.clone())).collect(),
        scores: scores.iter().map(|score| exam.graph.node(*score).id.clone()).collect(),
    };
    let name = format!("{}/report", campaign.name);
    let mut node = exam.node("report", &name, job);
    node.outputs = vec![format!("{LOGS_FOLDER}/{}/", campaign.name)];
    let report = exam.add(node, scores.iter().chain(attempts).map(|node| (Edge::Gathers, *node)));
    if let Some(minimum) = campaign.min_score {
        ensure!((0.0..=1.0).contains(&minimum), "the minimum score must be from 0 to 1");
        let gate = exam.node("gate", &format!("{}/min_score", campaign.name), Gate { report: name, minimum });
        exam.add(gate, [(Edge::Needs, report)]);
    }
    Ok(())
}

#[derive(Serialize)]
struct WriteLogs {
    campaign: String,
    suite: String,
    variants: usize,
    titles: IndexMap<String, String>,
    scores: Vec<Arc<str>>,
}

#[derive(Default, Deserialize)]
struct Transcript {
    #[serde(default, rename = "_messages")]
    messages: Vec<Json>,
    #[serde(default)]
    providers: Vec<String>,
}

#[derive(Serialize)]
struct Log<'a> {
    attempt: &'a str,
    providers: &'a [String],
    results: &'a [&'a Graded],
    messages: &'a [Json],
}

/// One conversation, and what was graded of it.
struct Attempt<'a> {
    /// In the campaign's folder.
    log: String,
    /// Kept only if the page shows it.
    transcript: Option<Transcript>,
    results: Vec<&'a Graded>,
}

/// A name that any file system takes. One that had to be changed gets a digest, to keep it apart from others.
fn file_name(name: &str) -> String {
    let plain: String = name
        .chars()
        .take(100)
        .map(|it| if it.is_ascii_alphanumeric() || "-_.".contains(it) { it } else { '_' })
        .collect();
    if plain == name && !name.starts_with('.') {
        plain
    } else {
        format!("{}-{:.6}", plain.trim_matches(['.', '_']), Digest::of(name).to_string())
    }
}

/// Writes a log for each attempt, holding only the transcripts that the page will show.
fn write_transcripts<'a>(
    results: &'a [Graded],
    folder: &str,
    context: &Context,
) -> Result<IndexMap<&'a str, Attempt<'a>>> {
    let by_attempt = group_by(results, |result| result.attempt.as_str());
    let is_miss = |results: &[&Graded]| results.iter().any(|result| !result.robust);
    let misses = by_attempt.values().filter(|results| is_miss(results)).count();
    let (mut room_for_misses, mut room_for_others) =
        (SHOWN_TRANSCRIPTS, SHOWN_TRANSCRIPTS.saturating_sub(misses));
    let write = |(name, results): (&'a str, Vec<&'a Graded>)| {
        let Graded { profile, model, task, repeat, hop, .. } = results[0];
        let last = results[1..].last().map(|last| format!("-{}", last.task)).unwrap_or_default();
        let hop = hop.map(|hop| format!(".hop{hop}")).unwrap_or_default();
        let log = format!("{}/{}/{task}{last}{hop}.{repeat}.json", file_name(profile), file_name(model));
        let transcript: Transcript = details_of(context, name).unwrap_or_default();
        let Transcript { providers, messages } = &transcript;
        let contents = Log { attempt: name, providers, results: &results, messages };
        write_file(&format!("{folder}{log}"), &(serde_json::to_string_pretty(&contents)? + "\n"))?;
        let room = if is_miss(&results) { &mut room_for_misses } else { &mut room_for_others };
        let transcript = (*room > 0).then_some(transcript);
        *room = room.saturating_sub(1);
        Ok((name, Attempt { log, transcript, results }))
    };
    by_attempt.into_iter().map(write).collect()
}

impl Job for WriteLogs {
    fn describe(&self, key: &mut Key) -> Result<()> {
        key.define("the campaign", serde_json::to_vec(self)?);
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let folder = &context.node.outputs[0];
        let results: Vec<Graded> = self.scores.iter().filter_map(|id| details_of(context, id).ok()).collect();
        let attempts = write_transcripts(&results, folder, context)?;
        let ungraded = self.scores.len() - results.len();
        let summary = Summary { logs: folder.clone(), leaderboard: leaderboard(&results), ungraded };
        let lines = results.iter().map(|result| serde_json::to_string(result).map(|line| line + "\n"));
        write_file(&format!("{folder}{RESULTS_FILE}"), &lines.collect::<Result<String, _>>()?)?;
        let [from, to] = [RESULTS_FILE, "results.parquet"].map(|file| sql_string(&format!("{folder}{file}")));
        let options = OpenOptions { single_threaded: true, ..OpenOptions::default() };
        DuckDb::default().open(&options)?.connect()?.execute(&format!(
            "COPY (FROM read_json({from}, format = 'newline_delimited', columns = {{{PARQUET_COLUMNS}}})) TO {to}"
        ))?;
        let page = pages::Page::new(self, &summary, &results);
        write_file(&format!("{folder}summary.md"), &page.markdown())?;
        write_file(&format!("{folder}report.html"), &page.html(&attempts)?)?;
        outcome_with(&summary)
    }
}

struct Gate {
    report: String,
    minimum: f64,
}

impl Job for Gate {
    fn describe(&self, key: &mut Key) -> Result<()> {
        key.define("min_score", self.minimum.to_le_bytes());
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let Summary { leaderboard, ungraded, .. } = details_of(context, &self.report)?;
        ensure!(ungraded == 0, "the score is not known: {} ungraded", count(ungraded, "answer"));
        let below = leaderboard.iter().filter(|standing| standing.score + 1e-9 < self.minimum);
        let below: Vec<String> =
            below.map(|it| format!("{} scored {:.1}%", it.label(), 100.0 * it.score)).collect();
        if !below.is_empty() {
            bail!("below the minimum of {:.1}%: {}", 100.0 * self.minimum, below.join(", "));
        }
        Ok(Outcome::default())
    }
}
