//! JUnit XML: a suite for each target and a case for each result.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::{
    cache::write_atomically,
    graph::{NodeResult, Report, Status},
};

pub fn write(report: &Report, path: &Path) -> Result<()> {
    let mut suites = IndexMap::new();
    for result in &report.results {
        suites
            .entry(&result.target)
            .or_insert_with(|| TestSuite::new(&*result.target))
            .add_test_case(case(result));
    }
    let mut junit = quick_junit::Report::new("rowmake");
    junit.set_time(report.duration).add_test_suites(suites.into_values());
    write_atomically(path, junit.to_string()?.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))
}

fn case(result: &NodeResult) -> TestCase {
    let mut status = match result.outcome.status {
        Status::Pass => TestCaseStatus::success(),
        Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Skip | Status::Blocked => TestCaseStatus::skipped(),
    };
    if let Some(explanation) = result.explanation() {
        status.set_message(explanation.lines().next().unwrap_or_default()).set_description(&*explanation);
    }
    let mut case = TestCase::new(&*result.name, status);
    case.set_classname(&**result.file.as_ref().unwrap_or(&result.target)).set_time(result.duration);
    if result.cached {
        case.add_property(("cached", "true"));
    }
    if !result.outcome.log.is_empty() {
        case.set_system_out(&*result.outcome.log);
    }
    case
}
