//! Running an answer on the data and its variants, and judging its rows.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Dataset, Oracle, Profile, shared_database::Overrun};
use crate::{
    featureql::{Catalog, DuckDbDialect, Feature, Origin, Session},
    graph::{Cancel, Key},
    rows::Table,
};

/// How answers are run and graded.
#[derive(Debug, Clone)]
pub struct Rules {
    /// How many seeded variants the robust score is taken on.
    pub variants: usize,
    /// For each of a model's statements.
    pub query_timeout: Duration,
    pub memory_bytes: u64,
}

impl Default for Rules {
    fn default() -> Rules {
        Rules { variants: 3, query_timeout: Duration::from_secs(30), memory_bytes: 1 << 30 }
    }
}

/// What a model handed in for one task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Submission {
    pub text: String,
    /// Its catalog at that moment, if it had changed the profile's.
    pub catalog: Option<Vec<Feature>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grade {
    pub correct: bool,
    /// Correct on every variant of the data too.
    pub robust: bool,
    /// Why it is not both.
    pub reason: Option<String>,
    pub diff: Option<String>,
}

impl Grade {
    pub fn wrong(reason: impl Into<String>) -> Grade {
        Grade { reason: Some(reason.into()), ..Grade::default() }
    }
}

/// How often one node's answer ran out of time or memory. That is wrong in this run, but depends on the machine's
/// load, so it keeps the node out of the cache.
#[derive(Default)]
pub struct Overruns(AtomicU64);

impl Overruns {
    pub fn describe(&self, key: &mut Key) {
        key.count_faults(self.0.load(Relaxed));
    }
}

pub struct Grader {
    pub dataset: Dataset,
    pub query_timeout: Duration,
}

/// An answer's rows, and the raw SQL that it used to get them, if any.
type Answered = (Table, Option<&'static str>);

impl Grader {
    pub(super) fn limits(&self) -> String {
        format!("{:?} {}", self.query_timeout, self.dataset.memory_bytes)
    }

    /// What a grade depends on, besides the oracle and the submission.
    pub fn describe(&self, profile: Profile, key: &mut Key) {
        key.define("the query limits", self.limits());
        key.define("the profile", profile.name());
        self.dataset.suite.profiles[&profile].iter().for_each(|text| key.define("the profile", text));
    }

    /// The answer is SQL under the `sql` profile, and FeatureQL under the others. A wrong one is not an error.
    pub fn grade(
        &self,
        oracle: &Oracle,
        profile: Profile,
        submission: &Submission,
        overruns: &Overruns,
        cancel: &Cancel,
    ) -> Result<Grade> {
        for (variant, expected) in oracle.expected.iter().enumerate() {
            let Some(expected) = expected else { continue };
            let (reason, diff) =
                match self.run(variant, profile, submission, Some(self.query_timeout), cancel)? {
                    Err(error) => {
                        overruns.0.fetch_add(error.is::<Overrun>().into(), Relaxed);
                        (format!("the query failed: {error:#}"), None)
                    }
                    Ok((_, Some(escape))) if !oracle.escapes.contains(&profile) => {
                        (format!("it escapes to raw SQL with {escape}, which this task does not need"), None)
                    }
                    Ok((table, _)) => match expected.check(table.columns.len(), &table.rows) {
                        Ok(()) => continue,
                        Err(mismatch) => (mismatch.reason, Some(mismatch.diff)),
                    },
                };
            let reason = if variant == 0 { reason } else { format!("on data variant {variant}, {reason}") };
            return Ok(Grade { correct: variant > 0, diff, ..Grade::wrong(reason) });
        }
        Ok(Grade { correct: true, robust: true, ..Grade::default() })
    }

    /// The inner error is the submission's fault.
    pub(super) fn run(
        &self,
        variant: usize,
        profile: Profile,
        submission: &Submission,
        timeout: Option<Duration>,
        cancel: &Cancel,
    ) -> Result<Result<Answered>> {
        let (database, text) = (self.dataset.database(variant, cancel)?, &submission.text);
        if profile == Profile::Sql {
            return database.with(timeout, cancel, |connection| Ok((connection.query(text)?, None)));
        }
        let provided = self.dataset.catalog(profile, cancel)?;
        let catalog: Catalog =
            submission.catalog.clone().map_or_else(|| provided.clone(), Catalog::from_iter);
        database.with(timeout, cancel, |connection| {
            let answer = Session::private(catalog, &DuckDbDialect).run(text, connection)?;
            let is_provided = |sql: &str| provided.features().any(|feature| feature.formula.contains(sql));
            let mut origins = answer.translation.reads.iter().map(|read| &read.origin);
            let escape = match origins.any(|origin| matches!(origin, Origin::Sql(sql) if !is_provided(sql))) {
                true => Some("SQL(...) or BIND_SQL(...)"),
                false => answer.translation.is_hybrid.then_some("/* SQL */"),
            };
            Ok((answer.table, escape))
        })
    }
}
