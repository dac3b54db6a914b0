//! A dry run: what would become of a node, and why.

use anyhow::Result;

use super::{
    Forecast, Key, Node, NodeResult, Outcome, Status,
    key::{Part, changes},
    settle::Task,
};
use crate::cache::Entry;

fn foreseen(node: &Node, forecast: Forecast, reasons: Vec<String>) -> NodeResult {
    let outcome = Outcome::with(Status::Skip, "not run: dry run");
    NodeResult { forecast: Some(forecast), reasons, ..NodeResult::of(node, outcome) }
}

impl Task<'_> {
    pub(super) fn forecast(&self) -> Result<NodeResult> {
        let (node, cache) = (self.node, self.run.cache);
        let pending: Vec<_> = self.dependencies.iter().filter(|(.., settled)| settled.is_pending()).collect();
        let key = match self.key() {
            // An input may be missing only because its maker has not run.
            Err(_) if !pending.is_empty() => None,
            key => Some(key?),
        };
        let Some(key) = key.as_ref().filter(|_| pending.is_empty()) else {
            let unsure =
                |change: &String| pending.iter().any(|(dependency, ..)| is_about(change, dependency));
            let mut reasons = self.changed(key.as_ref());
            reasons.retain(|change| !unsure(change));
            reasons.extend(key.and_then(|key| self.objection(&key, None)));
            let forecast = if reasons.is_empty() { Forecast::MayRun } else { Forecast::WillRun };
            reasons.extend(
                pending
                    .iter()
                    .map(|(dependency, ..)| format!("dependency {} is out of date", dependency.name)),
            );
            return Ok(foreseen(node, forecast, reasons));
        };
        let digest = key.digest();
        if self.job.is_none() {
            return Ok(self.group(key));
        }
        let stored = cache.get(digest);
        if let Some((entry, outcome)) = self.usable(key, stored.clone()) {
            let intact = cache.outputs_are(&node.outputs, &entry.outputs, key.since);
            if intact || cache.assume_restored(&entry.outputs) {
                let mut settled = self.hit(key, digest, &entry, outcome);
                settled.forecast = Some(if intact { Forecast::Cached } else { Forecast::WillRestore });
                let earlier: Option<Vec<Part>> = cache.history.earlier_parts(node.identity());
                if let Some(earlier) = earlier.filter(|_| self.changed(Some(key)).is_empty()) {
                    let past = changes(&earlier, &key.parts()).into_iter();
                    settled.reasons =
                        past.map(|change| format!("it was last built because {change}")).collect();
                }
                return Ok(settled);
            }
        }
        Ok(foreseen(node, Forecast::WillRun, self.why_it_runs(key, stored.as_ref())))
    }

    /// How `key` differs from that of the node's last success.
    fn changed(&self, key: Option<&Key>) -> Vec<String> {
        match (self.run.cache.history.parts::<Vec<Part>>(self.node.identity()), key) {
            (Some(before), Some(key)) => changes(&before, &key.parts()),
            (None, _) if self.job.is_some() => vec!["it has not succeeded here before".to_owned()],
            _ => Vec::new(),
        }
    }

    /// For a node that the cache cannot settle.
    pub(super) fn why_it_runs(&self, key: &Key, stored: Option<&(Entry, Outcome)>) -> Vec<String> {
        match (self.objection(key, stored), stored, self.changed(Some(key))) {
            (Some(objection), ..) => vec![objection],
            (_, Some(_), _) => vec!["its outputs differ, and the cache has no copy".to_owned()],
            (_, _, changed) if changed.is_empty() => vec!["its result is not in the cache".to_owned()],
            (_, _, changed) => changed,
        }
    }
}

/// Whether a change could be undone, or explained, by `dependency` running.
fn is_about(change: &str, dependency: &Node) -> bool {
    let names = |prefix: &str, name: &str| {
        let rest = change.strip_prefix(prefix).and_then(|rest| rest.strip_prefix(name));
        rest.is_some_and(|rest| rest.starts_with([' ', '/']))
    };
    names("dependency ", &dependency.id)
        || dependency.outputs.iter().any(|path| names("file ", path.trim_end_matches('/')))
}
