//! The same tests on several backends, side by side.

use std::{collections::BTreeMap, fmt, path::Path};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use crate::graph::{NodeResult, Report, Status};

/// More differences than this are only in the JSON.
const SHOWN: usize = 40;

#[derive(Debug, Serialize)]
pub struct Matrix {
    backends: IndexSet<String>,
    /// By area, which is a test's folder, and then by backend.
    areas: BTreeMap<String, IndexMap<String, Counts>>,
    /// The tests whose status is not the same everywhere, failures first.
    differences: Vec<Difference>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
struct Counts {
    passed: usize,
    /// Blocked ones too.
    failed: usize,
    skipped: usize,
}

#[derive(Debug, Serialize)]
struct Difference {
    name: String,
    statuses: IndexMap<String, Status>,
}

impl Matrix {
    /// `None` unless some test ran on more than one backend.
    pub fn of(report: &Report) -> Option<Matrix> {
        let ran = || {
            report
                .results
                .iter()
                .filter(|it| it.forecast.is_none())
                .filter_map(|it| Some((it, it.backend.as_deref()?)))
        };
        let first = ran().next()?.1;
        ran().find(|(_, backend)| *backend != first)?;
        let mut tests = IndexMap::<&str, IndexMap<&str, &NodeResult>>::new();
        for (result, backend) in ran() {
            let kept = tests.entry(&result.name).or_default().entry(backend).or_insert(result);
            *kept = if kept.outcome.status.is_success() { result } else { kept };
        }
        tests.retain(|_, results| results.len() > 1);
        let folder =
            |result: &NodeResult| Some(Path::new(result.file.as_deref()?).parent()?.to_str()?.to_owned());
        let folders: IndexSet<_> = tests.values().map(|results| folder(results[0])).collect();
        let mut matrix =
            Matrix { backends: IndexSet::new(), areas: BTreeMap::new(), differences: Vec::new() };
        for (name, results) in &tests {
            let area = if folders.len() > 1 {
                folder(results[0])
            } else {
                results[0].file.as_deref().map(str::to_owned)
            };
            let area =
                matrix.areas.entry(area.filter(|it| !it.is_empty()).unwrap_or(".".to_owned())).or_default();
            let statuses: IndexMap<_, _> =
                results.iter().map(|(backend, it)| (backend.to_string(), it.outcome.status)).collect();
            for (backend, status) in &statuses {
                matrix.backends.insert(backend.clone());
                let counts = area.entry(backend.clone()).or_default();
                *match status {
                    Status::Pass => &mut counts.passed,
                    Status::Skip => &mut counts.skipped,
                    Status::Fail | Status::Blocked => &mut counts.failed,
                } += 1;
            }
            if statuses.values().any(|status| *status != statuses[0]) {
                matrix.differences.push(Difference { name: name.to_string(), statuses });
            }
        }
        matrix
            .differences
            .sort_by_key(|difference| difference.statuses.values().all(|status| status.is_success()));
        (!tests.is_empty()).then_some(matrix)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.passed, self.passed + self.failed + self.skipped)?;
        if self.failed > 0 { write!(out, ", {} FAILED", self.failed) } else { Ok(()) }
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![Vec::from_iter(["passed".to_owned()].into_iter().chain(self.backends.clone()))];
        for (area, counts) in &self.areas {
            let cells = self
                .backends
                .iter()
                .map(|backend| counts.get(backend).map_or("-".to_owned(), Counts::to_string));
            lines.push([area.clone()].into_iter().chain(cells).collect());
        }
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        for line in &lines {
            let cells: Vec<_> =
                line.iter().enumerate().map(|(at, cell)| format!("{cell:0$}", width(at))).collect();
            writeln!(out, "{}", cells.join("  ").trim_end())?;
        }
        for Difference { name, statuses } in self.differences.iter().take(SHOWN) {
            let each: Vec<_> =
                statuses.iter().map(|(backend, status)| format!("{backend} {}", status.as_str())).collect();
            writeln!(out, "differs: {name}: {}", each.join(", "))?;
        }
        match self.differences.len().saturating_sub(SHOWN) {
            0 => writeln!(out),
            more => writeln!(out, "and {more} more differ; --json lists them all\n"),
        }
    }
}
