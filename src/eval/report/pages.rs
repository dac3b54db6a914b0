//! The same tables as text, as Markdown and as a page that needs no script and no other file.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use minijinja::{Environment, context, value::Serde};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{
    Attempt, Graded, Standing, Summary, WriteLogs, label,
    statistics::{group_by, share_correct},
};
use crate::text::count;

/// So many are listed in summary.md; the results have all.
const LISTED_MISSES: usize = 200;

#[derive(Serialize)]
struct Grid {
    title: &'static str,
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The start of a reason, with nothing that a terminal would obey.
pub(super) fn one_line(reason: Option<&str>) -> String {
    reason
        .and_then(|text| text.lines().next())
        .unwrap_or_default()
        .chars()
        .filter(|it| !it.is_control())
        .take(200)
        .collect()
}

fn standings(leaderboard: &[Standing]) -> Grid {
    let k = leaderboard.iter().map(|standing| standing.k).collect::<IndexSet<_>>();
    let k = if k.len() == 1 { k[0].to_string() } else { "k".to_owned() };
    let (some, all) = (format!("pass@{k}"), format!("pass^{k}"));
    let header = [
        "Model",
        "Tasks",
        "Score",
        "95% interval",
        "Robust",
        &some,
        &all,
        "Tokens",
        "Cost",
        "Median latency",
    ];
    let row = |it: &Standing| {
        vec![
            it.label(),
            it.tasks.to_string(),
            percent(it.score),
            format!("{:.1}-{}", 100.0 * it.interval.0, percent(it.interval.1)),
            percent(it.robust_score),
            percent(it.pass_at_k),
            percent(it.pass_all_k),
            it.usage.input_tokens.saturating_add(it.usage.output_tokens).to_string(),
            format!("${:.4}", it.usage.cost),
            format!("{:.2} s", it.median_latency_ms / 1000.0),
        ]
    };
    Grid {
        title: "Leaderboard",
        header: header.map(str::to_owned).to_vec(),
        rows: leaderboard.iter().map(row).collect(),
    }
}

/// For each tag and model, where its translations stopped. It has no row for an eval.
fn failed_hops(results: &[Graded]) -> Grid {
    let mut counts = BTreeMap::<(&str, &str), [usize; 4]>::new();
    for result in results {
        let column = match (result.hop, result.correct) {
            (Some(1), false) => 0,
            (Some(2), false) if result.blocked => 1,
            (Some(2), false) => 2,
            (Some(2), true) => 3,
            _ => continue,
        };
        result.tags.iter().for_each(|tag| counts.entry((tag, &result.model)).or_default()[column] += 1);
    }
    let row = |((tag, model), counts): ((&str, &str), [usize; 4])| {
        [tag, model].map(str::to_owned).into_iter().chain(counts.map(|count| count.to_string())).collect()
    };
    let header = ["Tag", "Model", "Hop 1 failed", "Hop 2 blocked", "Hop 2 failed", "Both passed"];
    Grid {
        title: "Hops by tag",
        header: header.map(str::to_owned).to_vec(),
        rows: counts.into_iter().map(row).collect(),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Grid { header, rows, .. } = standings(&self.leaderboard);
        let lines = || [&header].into_iter().chain(&rows);
        let width = |column: usize| lines().map(|line| line[column].chars().count()).max().unwrap_or(0);
        for line in lines().filter(|_| !rows.is_empty()) {
            write!(out, "{:<1$}", line[0], width(0))?;
            (1..line.len()).try_for_each(|column| write!(out, "  {:>1$}", line[column], width(column)))?;
            writeln!(out)?;
        }
        if self.ungraded > 0 {
            writeln!(out, "incomplete: the scores leave out {}", count(self.ungraded, "ungraded answer"))?;
        }
        writeln!(out, "report: {}report.html", self.logs)
    }
}

pub(super) struct Page<'a> {
    about: &'a WriteLogs,
    summary: &'a Summary,
    results: &'a [Graded],
    /// The leaderboard first.
    grids: Vec<Grid>,
}

impl<'a> Page<'a> {
    pub fn new(about: &'a WriteLogs, summary: &'a Summary, results: &'a [Graded]) -> Page<'a> {
        let breakdown = |title, keys: fn(&Graded) -> Vec<String>| {
            let mut counts = BTreeMap::<String, IndexMap<_, (usize, usize)>>::new();
            for (result, key) in
                results.iter().flat_map(|result| keys(result).into_iter().map(move |key| (result, key)))
            {
                let (correct, all) = counts.entry(key).or_default().entry(result.entrant()).or_default();
                (*correct, *all) = (*correct + usize::from(result.correct), *all + 1);
            }
            let row = |(key, counts): (String, IndexMap<_, (usize, usize)>)| {
                let cell = |it: &Standing| {
                    counts
                        .get(&it.entrant())
                        .map(|(correct, all)| format!("{correct}/{all}"))
                        .unwrap_or_default()
                };
                [key].into_iter().chain(summary.leaderboard.iter().map(cell)).collect()
            };
            let header =
                [String::new()].into_iter().chain(summary.leaderboard.iter().map(Standing::label)).collect();
            Grid { title, header, rows: counts.into_iter().map(row).collect() }
        };
        let flagged =
            group_by(results.iter().filter(|result| !result.flags.is_empty()), |result| &result.task);
        let flagged = flagged
            .iter()
            .map(|(task, results)| vec![task.to_string(), results[0].flags.join("; ")])
            .collect();
        let grids = vec![
            standings(&summary.leaderboard),
            breakdown("Correct by difficulty", |result| {
                Vec::from_iter(result.difficulty.map(|level| level.to_string()))
            }),
            failed_hops(results),
            breakdown("Correct by tag", |result| result.tags.clone()),
            Grid { title: "Flagged tasks", header: vec!["Task".to_owned(), "Why".to_owned()], rows: flagged },
        ];
        Page { about, summary, results, grids }
    }

    fn introduction(&self) -> String {
        let WriteLogs { suite, variants, .. } = self.about;
        let mut text = format!(
            "{} on {suite}. Robust answers are also right on {} of the data.",
            count(self.results.len(), "graded answer"),
            count(*variants, "seeded variant")
        );
        if self.summary.ungraded > 0 {
            let _ = write!(
                text,
                " Incomplete: the scores leave out {}.",
                count(self.summary.ungraded, "ungraded answer")
            );
        }
        text
    }

    pub fn markdown(&self) -> String {
        let missed = self.results.iter().filter(|result| !result.robust);
        let row = |it: &Graded| {
            vec![
                it.task.clone(),
                label(it.entrant()),
                it.repeat.to_string(),
                it.tags.join(", "),
                one_line(it.reason.as_deref()),
            ]
        };
        let header = ["Task", "Model", "Repeat", "Tags", "Why"].map(str::to_owned).to_vec();
        let misses =
            Grid { title: "Misses", header, rows: missed.clone().take(LISTED_MISSES).map(row).collect() };
        let line = |cells: &[String]| {
            format!("| {} |\n", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
        };
        let mut text = format!("# {}\n\n{}\n", self.about.campaign, self.introduction());
        for Grid { title, header, rows } in
            self.grids.iter().chain([&misses]).filter(|grid| !grid.rows.is_empty())
        {
            let _ = write!(text, "\n## {title}\n\n{}|{}\n", line(header), "---|".repeat(header.len()));
            text.extend(rows.iter().map(|row| line(row)));
        }
        text.extend(
            missed
                .count()
                .checked_sub(LISTED_MISSES + 1)
                .map(|more| format!("\nresults.jsonl has {} more.\n", more + 1)),
        );
        text
    }

    pub fn html(&self, attempts: &IndexMap<&str, Attempt>) -> Result<String> {
        let by_task = group_by(self.results, |result| &result.task);
        let heat = self.about.titles.iter().filter_map(|(task, title)| {
            let by_entrant = group_by(by_task.get(task)?.iter().copied(), Graded::entrant);
            let cell = |standing: &Standing| {
                let tries = by_entrant.get(&standing.entrant())?;
                let shown = tries.iter().find(|it| !it.robust).unwrap_or(&tries[0]);
                let (place, _, attempt) = attempts.get_full(shown.attempt.as_str())?;
                Some(json!({
                    "text": format!("{}/{}", tries.iter().filter(|it| it.correct).count(), tries.len()),
                    "blocked": tries.iter().all(|it| it.blocked),
                    "percent": (100.0 * share_correct(tries)).round() as u8,
                    "fragile": tries.iter().any(|it| it.correct && !it.robust),
                    "link": if attempt.transcript.is_some() { format!("#a{place}") } else { attempt.log.clone() },
                }))
            };
            Some(json!({"task": task, "title": title, "cells": self.summary.leaderboard.iter().map(cell).collect::<Vec<_>>()}))
        });
        // Thousands of attempts share a few system prompts.
        let mut prompts = IndexSet::new();
        let threads = attempts.iter().enumerate().filter_map(|(place, (name, Attempt { transcript, results, .. }))| {
            let (system, rest): (Vec<&Json>, Vec<&Json>) =
                transcript.as_ref()?.messages.iter().partition(|it| it["role"] == "system");
            let prompt =
                system.first().and_then(|it| it["content"].as_str()).map(|text| prompts.insert_full(text).0);
            let is_all = |holds: fn(&&Graded) -> bool| results.iter().all(holds);
            let verdict = if is_all(|it| it.robust) {
                "correct"
            } else if is_all(|it| it.correct) {
                "fragile"
            } else if is_all(|it| it.blocked) {
                "blocked"
            } else {
                "wrong"
            };
            Some(context! { name => *name, place, verdict, prompt, results => Serde(results), messages => Serde(rest) })
        });
        let threads: Vec<_> = threads.collect();
        let mut environment = Environment::new();
        environment.add_template("report.html", include_str!("report.html"))?;
        Ok(environment.get_template("report.html")?.render(context! {
            campaign => self.about.campaign.as_str(),
            introduction => self.introduction(),
            leaderboard => Serde(&self.summary.leaderboard),
            grids => Serde(&self.grids),
            heat => Serde(heat.collect::<Vec<_>>()),
            left_out => attempts.len() - threads.len(),
            threads,
            prompts => Serde(prompts),
        })?)
    }
}

/// Text that stays text in Markdown.
fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for letter in text.chars() {
        out.extend("\\`*_[]<>|&~".contains(letter).then_some('\\'));
        out.push(if letter.is_control() { ' ' } else { letter });
    }
    out
}
