//! Two sets of results, task by task.

use std::{fmt, fs, path::Path};

use anyhow::{Context, Result, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::{
    Graded, LOGS_FOLDER, RESULTS_FILE,
    statistics::{group_by, mean, share_correct, sign_test},
};
use crate::{eval::Campaign, text};

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub pairs: Vec<Pair>,
}

#[derive(Debug, Serialize)]
pub struct Pair {
    pub a: String,
    pub b: String,
    /// Those that both sides have, on which the scores are taken.
    pub tasks: usize,
    pub unpaired_tasks: usize,
    pub score_a: f64,
    pub score_b: f64,
    pub better: usize,
    pub worse: usize,
    /// Of the exact sign test, which with one repeat is McNemar's.
    pub p_value: f64,
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub task: String,
    pub a: f64,
    pub b: f64,
    /// Why the worse side was wrong.
    pub reason: Option<String>,
}

/// A campaign or a folder of logs, and after an `@` one of its models.
fn read(given: &str, locate: &dyn Fn(&str) -> String) -> Result<Vec<Graded>> {
    let (place, model) = given.split_once('@').map_or((given, None), |(place, model)| (place, Some(model)));
    let copied = format!("{}/{RESULTS_FILE}", locate(place));
    let path = if Path::new(&copied).exists() {
        copied
    } else {
        format!("{LOGS_FOLDER}/{}/{RESULTS_FILE}", Campaign::name_in(place))
    };
    let lines =
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}; run the campaign first"))?;
    let mut results: Vec<Graded> =
        serde_json::Deserializer::from_str(&lines).into_iter().collect::<Result<_, _>>().context(path)?;
    if let Some(model) = model {
        let others = text::suggest(model, results.iter().map(|result| result.model.as_str()));
        results.retain(|result| result.model == model);
        ensure!(!results.is_empty(), "{place} has no model `{model}`{others}");
    }
    Ok(results)
}

/// Pairs like with like, but lets the model or the profile differ where each side has only one.
pub fn compare(a: &str, b: &str, locate: &dyn Fn(&str) -> String) -> Result<Comparison> {
    let sides = [read(a, locate)?, read(b, locate)?];
    let has_many = |field: fn(&Graded) -> &str| {
        sides.iter().any(|side| side.iter().map(field).collect::<IndexSet<_>>().len() > 1)
    };
    let (by_model, by_profile) = (has_many(|result| &result.model), has_many(|result| &result.profile));
    let [first, second] = sides.each_ref().map(|side| {
        group_by(side, |result| {
            (by_model.then_some(&result.model), by_profile.then_some(&result.profile), result.hop)
        })
    });
    let pairs = first.iter().filter_map(|(key, results)| Some(pair(results, second.get(key)?)));
    let pairs: Vec<Pair> = pairs.filter(|pair| pair.tasks > 0).collect();
    ensure!(
        !pairs.is_empty(),
        "{a} and {b} share no model, profile and task; choose models as CAMPAIGN@MODEL"
    );
    Ok(Comparison { pairs })
}

fn pair(a: &[&Graded], b: &[&Graded]) -> Pair {
    let [by_task_a, by_task_b]: [IndexMap<_, _>; 2] =
        [a, b].map(|side| group_by(side.iter().copied(), |result| &result.task));
    let paired = by_task_a.iter().filter_map(|(task, first)| {
        let second = by_task_b.get(task)?;
        let (a, b) = (share_correct(first), share_correct(second));
        let reason =
            if a < b { first } else { second }.iter().find(|it| !it.correct).and_then(|it| it.reason.clone());
        Some(Change { task: task.to_string(), a, b, reason })
    });
    let mut changes: Vec<Change> = paired.collect();
    let (tasks, score_a, score_b) =
        (changes.len(), mean(changes.iter().map(|it| it.a)), mean(changes.iter().map(|it| it.b)));
    changes.retain(|change| change.a != change.b);
    let better = changes.iter().filter(|change| change.b > change.a).count();
    let worse = changes.len() - better;
    let [a, b] = [a[0], b[0]].map(|it| super::label(it.entrant()));
    let unpaired_tasks = by_task_a.len() + by_task_b.len() - 2 * tasks;
    Pair {
        a,
        b,
        tasks,
        unpaired_tasks,
        score_a,
        score_b,
        better,
        worse,
        p_value: sign_test(better, worse),
        changes,
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for pair in &self.pairs {
            let Pair { a, b, better, worse, p_value, .. } = pair;
            let (from, to, tasks) =
                (100.0 * pair.score_a, 100.0 * pair.score_b, text::count(pair.tasks, "task"));
            writeln!(out, "{a} -> {b}: {from:.1}% -> {to:.1}% on {tasks}")?;
            for Change { task, a, b, reason } in &pair.changes {
                let (way, reason) =
                    (if b > a { "better" } else { "worse " }, super::pages::one_line(reason.as_deref()));
                writeln!(out, "  {way} {task}: {:.0}% -> {:.0}% ({reason})", 100.0 * a, 100.0 * b)?;
            }
            let verdict = if *p_value < 0.05 { "unlikely to be chance" } else { "could be chance" };
            writeln!(out, "  {better} better, {worse} worse; sign test p = {p_value:.3}, {verdict}")?;
            if pair.unpaired_tasks > 0 {
                writeln!(
                    out,
                    "  left out: {} that only one side has",
                    text::count(pair.unpaired_tasks, "task")
                )?;
            }
        }
        Ok(())
    }
}
