//! Scores and how far they can be trusted. The unit is the task: its repeats are not independent evidence.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Graded;
use crate::llm::Usage;

/// The normal quantile for 95%.
const Z: f64 = 1.959_964;

/// One model under one profile, at one hop.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub model: String,
    pub profile: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<u8>,
    pub tasks: usize,
    pub answers: usize,
    /// The mean over tasks of the share of repeats that were correct.
    pub score: f64,
    pub interval: (f64, f64),
    pub robust_score: f64,
    /// The fewest repeats that any task has.
    pub k: usize,
    /// The chance that at least one of k tries at a task is correct, and that all are.
    pub pass_at_k: f64,
    pub pass_all_k: f64,
    pub usage: Usage,
    pub median_latency_ms: f64,
}

impl Standing {
    pub fn label(&self) -> String {
        super::label(self.entrant())
    }

    pub(super) fn entrant(&self) -> (&str, &str, Option<u8>) {
        (&self.model, &self.profile, self.hop)
    }
}

/// In the order in which the keys first appear.
pub(super) fn group_by<'a, K: std::hash::Hash + Eq>(
    results: impl IntoIterator<Item = &'a Graded>,
    key: impl Fn(&'a Graded) -> K,
) -> IndexMap<K, Vec<&'a Graded>> {
    let mut groups = IndexMap::<K, Vec<&Graded>>::new();
    results.into_iter().for_each(|result| groups.entry(key(result)).or_default().push(result));
    groups
}

pub(super) fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1);
    values.fold(0.0, |sum, value| sum + value) / count as f64
}

pub(super) fn share_correct(results: &[&Graded]) -> f64 {
    mean(results.iter().map(|result| f64::from(u8::from(result.correct))))
}

/// The best first.
pub fn leaderboard(results: &[Graded]) -> Vec<Standing> {
    let mut standings: Vec<Standing> =
        group_by(results, Graded::entrant).values().map(|results| standing(results)).collect();
    standings.sort_by(|a, b| {
        a.hop.cmp(&b.hop).then(b.score.total_cmp(&a.score)).then(b.robust_score.total_cmp(&a.robust_score))
    });
    standings
}

fn standing(results: &[&Graded]) -> Standing {
    let tasks = group_by(results.iter().copied(), |result| &result.task);
    let over_tasks = |measure: &dyn Fn(&[&Graded]) -> f64| mean(tasks.values().map(|tries| measure(tries)));
    let k = tasks.values().map(Vec::len).min().unwrap_or(1);
    let always = |tries: &[&Graded], correct| {
        chance_of_only(tries.iter().filter(|it| it.correct == correct).count(), tries.len(), k)
    };
    let (score, mut usage) = (over_tasks(&share_correct), Usage::default());
    results.iter().for_each(|result| usage += result.usage);
    let mut latencies: Vec<f64> = results.iter().map(|result| result.usage.latency_ms).collect();
    latencies.sort_by(f64::total_cmp);
    Standing {
        model: results[0].model.clone(),
        profile: results[0].profile.clone(),
        hop: results[0].hop,
        tasks: tasks.len(),
        answers: results.len(),
        score,
        interval: wilson(score, tasks.len()),
        robust_score: over_tasks(&|tries| mean(tries.iter().map(|it| f64::from(u8::from(it.robust))))),
        k,
        pass_at_k: over_tasks(&|tries| 1.0 - always(tries, false)),
        pass_all_k: over_tasks(&|tries| always(tries, true)),
        usage,
        median_latency_ms: latencies[latencies.len() / 2],
    }
}

/// That `drawn` of `all`, taken without replacement, are all among `some`.
fn chance_of_only(some: usize, all: usize, drawn: usize) -> f64 {
    (0..drawn).map(|taken| some.saturating_sub(taken) as f64 / (all - taken) as f64).product()
}

/// Wilson's interval, which stays honest at 0% and 100%.
fn wilson(share: f64, count: usize) -> (f64, f64) {
    let pull = Z * Z / count as f64;
    let spread = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt();
    let bound = |side: f64| ((share + pull / 2.0 + side * spread) / (1.0 + pull)).clamp(0.0, 1.0);
    (bound(-1.0), bound(1.0))
}

/// The exact two-sided sign test: the chance of so uneven a split if either way were as likely.
pub(super) fn sign_test(better: usize, worse: usize) -> f64 {
    let changed = (better + worse) as f64;
    let mut log_term = -changed * std::f64::consts::LN_2;
    let tail = (0..=better.min(worse)).map(|taken| {
        let term = log_term.exp();
        log_term += ((changed - taken as f64) / (taken as f64 + 1.0)).ln();
        term
    });
    (2.0 * tail.sum::<f64>()).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_the_textbook() {
        let (low, high) = wilson(0.8, 10);
        assert_eq!(format!("{low:.4} {high:.4} {:.4}", wilson(1.0, 30).0), "0.4902 0.9433 0.8865");
        assert_eq!(
            format!("{:.5} {} {:.4}", sign_test(9, 1), sign_test(0, 0), sign_test(1050, 950)),
            "0.02148 1 0.0268"
        );
        assert_eq!(format!("{:.1} {}", chance_of_only(3, 5, 2), chance_of_only(1, 5, 2)), "0.3 0");
    }
}
