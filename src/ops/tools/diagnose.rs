//! `diagnose`: a query's features run one by one, to find the first that fails.

use std::{fmt, time::Instant};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{
    Findings, backend, connected, markdown_table, milliseconds, project_session, validate::lone_query,
};
use crate::{
    backend::{Cells, Connection, Delivery},
    featureql::{Detail, Error, Session, Translation, code},
    ops::{Call, Operation, Reply},
};

/// Run a FeatureQL query feature by feature, up to the first that fails
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Diagnose {
    /// FeatureQL text
    #[arg(skip)]
    pub query: String,
    /// A backend of the pipeline [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Markdown.
    pub text: String,
    /// The name of the step that failed: `compile`, a feature, or `query` for the whole.
    pub failed_step: Option<String>,
    pub steps: Vec<Step>,
    /// The engine's plan for the whole query, if it can make one.
    pub explain_json: Option<Json>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StepStatus {
    Pass,
    Fail,
    /// It fails by itself, but only on rows or columns that the query does not read.
    Warn,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: String,
    pub status: StepStatus,
    pub rows: Option<usize>,
    pub duration_ms: f64,
    pub error: Option<Error>,
}

impl Step {
    fn new(name: &str, started: Instant, outcome: Result<Option<usize>, Error>) -> Step {
        let (name, duration_ms) = (name.to_owned(), milliseconds(started.elapsed()));
        match outcome {
            Ok(rows) => Step { name, status: StepStatus::Pass, rows, duration_ms, error: None },
            Err(error) => {
                Step { name, status: StepStatus::Fail, rows: None, duration_ms, error: Some(error) }
            }
        }
    }
}

/// Engines name the kind of an error before a colon, and after it whichever value they met first.
fn same_fault(a: &Error, b: &Error) -> bool {
    a.code == b.code
        && (a.location == b.location || a.message.split(':').next() == b.message.split(':').next())
}

impl Diagnose {
    /// Changes neither the catalog nor the database.
    pub fn answer(&self, session: &Session, connection: &mut dyn Connection) -> Diagnosis {
        let (mut diagnosis, started) = (Diagnosis::default(), Instant::now());
        let translation = session.translate(&self.query, Detail::Steps).and_then(|translation| {
            match lone_query(&translation) {
                Some(_) => Ok(translation),
                None => Err(Error::new(
                    code::READ_ONLY,
                    "diagnose takes one query, whose SQL only reads",
                    "run it with `query`",
                )),
            }
        });
        diagnosis.steps.push(Step::new(
            "compile",
            started,
            translation.as_ref().map(|_| None).map_err(Error::clone),
        ));
        if let Ok(translation) = translation {
            diagnosis.steps.extend(self.run_steps(session, &translation, connection));
            let _ = translation.declare_lookups(connection);
            let plan =
                session.dialect().explain_json(&translation.sql).and_then(|sql| connection.query(&sql).ok());
            diagnosis.explain_json =
                plan.and_then(|plan| serde_json::from_str(plan.rows.last()?.last()?.as_str()?).ok());
            diagnosis.findings.warnings = translation.warnings;
        }
        if let Some(failed) = diagnosis.steps.iter().find(|step| step.status == StepStatus::Fail) {
            diagnosis.failed_step = Some(failed.name.clone());
            diagnosis.findings.errors.extend(failed.error.clone());
        }
        diagnosis.text = diagnosis.markdown();
        diagnosis
    }

    /// The whole query runs first, so that a feature is blamed only for the error that the query has.
    fn run_steps(
        &self,
        session: &Session,
        whole: &Translation,
        connection: &mut dyn Connection,
    ) -> Vec<Step> {
        let mut run = |name: &str, translation: &Translation| {
            let (started, mut rows) = (Instant::now(), 0);
            if let Err(error) = session.look_up(&self.query, translation, connection) {
                return Step::new(name, started, Err(error));
            }
            let outcome = connection.stream(&translation.sql, Cells::Typed, &mut |delivery| {
                rows += if let Delivery::Rows(batch) = delivery { batch.len() } else { 0 };
                Ok(())
            });
            let outcome =
                outcome.map_err(|error| session.explain(&error, &self.query, translation, connection));
            Step::new(name, started, outcome.map(|()| Some(rows)))
        };
        let (last, mut steps) = (run("query", whole), Vec::new());
        for (name, translation) in &whole.steps {
            let mut step = run(name, translation);
            if let Some(error) = &mut step.error {
                if last.error.as_ref().is_some_and(|own| same_fault(own, error)) {
                    if error.code == code::EVALUATION {
                        error.hint = format!("guard {name} with TRY_CAST, NULLIF or CASE, or mend the data");
                    }
                    steps.push(step);
                    return steps;
                }
                step.status = StepStatus::Warn;
            }
            steps.push(step);
        }
        steps.push(last);
        steps
    }
}

impl Diagnosis {
    fn markdown(&self) -> String {
        let row = |step: &Step| {
            let note = step.error.as_ref().map_or(String::new(), |error| error.message.clone());
            let rows = step.rows.map_or(String::new(), |rows| rows.to_string());
            [
                step.name.clone(),
                format!("{:?}", step.status).to_uppercase(),
                rows,
                format!("{:.1}", step.duration_ms),
                note,
            ]
        };
        let steps = markdown_table(["STEP", "STATUS", "ROWS", "MS", "ERROR"], self.steps.iter().map(row));
        let verdict = self
            .failed_step
            .as_ref()
            .map_or("The query runs.".to_owned(), |step| format!("The first failure is at {step}."));
        let findings = self.findings.text();
        let findings = if findings.is_empty() { findings } else { format!("\n```\n{findings}```\n") };
        format!("## Steps\n\n{steps}\n## Result\n\n{verdict}\n{findings}")
    }
}

impl Operation for Diagnose {
    const NAME: &'static str = "diagnose";
    const WRITES: bool = false;
    type Reply = Diagnosis;

    fn call(self, call: &Call) -> Result<Diagnosis> {
        let backend = backend(call, self.backend.as_deref())?;
        let session = project_session(call.project, &*backend)?;
        connected(call, &*backend, false, |connection| self.answer(&session, connection))
    }
}

impl Reply for Diagnosis {
    fn succeeded(&self) -> bool {
        self.failed_step.is_none()
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
