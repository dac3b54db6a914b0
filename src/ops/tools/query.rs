//! `query` and `sql`: running text and returning its rows.

use std::{fmt, time::Instant};

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    Amount, Findings, Output, SchemaColumn, backend, connected, engine_schema, milliseconds, output,
    project_session, schema_of,
};
use crate::{
    backend::{Backend, Connection, Effects, EngineError, Reshape, reshaped},
    featureql::{self, Error, Session, code},
    ops::{Call, Operation, Reply},
    rows::{Table, Value},
};

const USUAL_TIMED_RUNS: usize = 5;
const MAX_TIMED_RUNS: usize = 100;

/// Run a FeatureQL query, or a statement on the catalog
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// FeatureQL text
    #[arg(skip)]
    pub query: String,
    /// A backend of the pipeline [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
    /// Run the SQL again, 5 times or this many, and report how long it takes
    #[arg(long, value_name = "RUNS", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub timeit: Option<Amount>,
    #[command(flatten)]
    #[serde(skip)]
    pub output: Output,
}

/// Run plain SQL
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// One or more statements; the rows are those of the last
    #[arg(skip)]
    #[serde(alias = "sql")]
    pub query: String,
    /// A backend of the pipeline [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    pub output: Output,
}

#[derive(Debug, Default, Serialize)]
pub struct QueryReply {
    /// What was sent to the engine.
    pub sql: Option<String>,
    pub output_schema: Vec<SchemaColumn>,
    /// In JSON, an object for each row. It is empty when the rows went to a file.
    #[serde(serialize_with = "as_records")]
    pub dataframe: Table,
    pub row_count: usize,
    #[serde(flatten)]
    pub findings: Findings,
    pub timings: Timings,
    #[serde(skip)]
    output: Output,
}

fn as_records<S: Serializer>(table: &Table, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(output::records(table))
}

#[derive(Debug, Default, Serialize)]
pub struct Timings {
    /// Compiling, and asking the engine which keys are unique.
    pub prepare_ms: f64,
    pub execute_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeit: Option<Repeats>,
}

#[derive(Debug, Serialize)]
pub struct Repeats {
    pub runs: usize,
    pub min_ms: f64,
    pub median_ms: f64,
    pub max_ms: f64,
}

impl QueryReply {
    /// Fetches the rows, or has the engine write them to the output's file.
    fn fetch(
        &mut self,
        sql: &str,
        reshape: Reshape,
        connection: &mut dyn Connection,
    ) -> Result<(), EngineError> {
        let started = Instant::now();
        let copy = self.output.redirect(sql, reshape, connection);
        let is_copy = copy.is_some();
        let table = copy.unwrap_or_else(|| Ok(reshaped(connection.query(sql)?, reshape)))?;
        self.timings.execute_ms = milliseconds(started.elapsed());
        match (is_copy, table.rows.first().and_then(|row| row.first())) {
            (true, Some(&Value::Int(written))) => self.row_count = written as usize,
            _ => self.hold(table),
        }
        Ok(())
    }

    fn hold(&mut self, table: Table) {
        if self.output_schema.is_empty() {
            self.output_schema = engine_schema(&table.columns);
        }
        (self.row_count, self.dataframe) = (table.rows.len(), table);
    }

    /// What is written to a database that is only in memory is gone when the command ends.
    fn warn_if_not_kept(mut self, writes: bool, backend: &dyn Backend) -> QueryReply {
        let is_change = self.dataframe.shape != crate::rows::Shape::Rows && self.output.path.is_none();
        let copies = self.sql.as_deref().is_some_and(|sql| !Effects::of(sql).reads.files.is_empty());
        if writes
            && is_change
            && !copies
            && self.succeeded()
            && backend.kind() == "duckdb"
            && backend.seed_file().is_none()
        {
            let hint = "declare `backends: {duckdb: {path: data.duckdb}}` in the pipeline to keep it";
            self.findings.warnings.push(Error::new(
                code::NOT_KEPT,
                "this database is in memory, so the change is not kept",
                hint,
            ));
        }
        self
    }
}

impl Query {
    pub fn answer(&self, session: &mut Session, connection: &mut dyn Connection) -> QueryReply {
        let mut reply = QueryReply { output: self.output.clone(), ..QueryReply::default() };
        if let Err(error) = self.fill(&mut reply, session, connection) {
            reply.findings.errors.push(error);
        }
        reply
    }

    fn fill(
        &self,
        reply: &mut QueryReply,
        session: &mut Session,
        connection: &mut dyn Connection,
    ) -> Result<(), Error> {
        let (text, runs) = (&self.query, self.timeit.map_or(0, |amount| amount.or(USUAL_TIMED_RUNS)));
        if runs > MAX_TIMED_RUNS {
            return Err(Error::new(
                code::LIMIT,
                format!("timeit takes at most {MAX_TIMED_RUNS} runs"),
                "ask for fewer",
            ));
        }
        if runs > 0 && featureql::effects(text).writes {
            return Err(Error::new(
                code::READ_ONLY,
                "timeit would repeat a statement that writes",
                "leave timeit out",
            ));
        }
        let started = Instant::now();
        let translation = session.prepare(text, connection)?;
        reply.timings.prepare_ms = milliseconds(started.elapsed());
        (reply.sql, reply.output_schema) = (Some(translation.sql.clone()), schema_of(&translation));
        reply.findings.warnings.clone_from(&translation.warnings);
        let mut run = || {
            reply.fetch(&translation.sql, &|rows| session.reshape(&translation, rows), connection)?;
            reply.timings.timeit = repeat(&translation.sql, runs, connection)?;
            Ok(())
        };
        run().map_err(|error| session.explain(&error, text, &translation, connection))
    }
}

fn repeat(sql: &str, runs: usize, connection: &mut dyn Connection) -> Result<Option<Repeats>, EngineError> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let started = Instant::now();
        connection.execute(sql)?;
        times.push(milliseconds(started.elapsed()));
    }
    times.sort_by(f64::total_cmp);
    Ok((runs > 0).then(|| Repeats {
        runs,
        min_ms: times[0],
        median_ms: times[runs / 2],
        max_ms: times[runs - 1],
    }))
}

impl Sql {
    pub fn answer(&self, connection: &mut dyn Connection) -> QueryReply {
        let mut reply = QueryReply {
            sql: Some(self.query.clone()),
            output: self.output.clone(),
            ..QueryReply::default()
        };
        if let Err(error) = reply.fetch(&self.query, &|rows| rows, connection) {
            let hint = if featureql::is_featureql(&self.query) {
                "this looks like FeatureQL, which `query` runs"
            } else {
                ""
            };
            reply.findings.errors.push(Error::new(code::SQL, error.message, hint));
        }
        reply
    }
}

const NO_DRY_RUN: &str = "a query has no dry run; `rowmake validate` checks one without running it";

impl Operation for Query {
    const NAME: &'static str = "query";
    /// Only when its text does: see [`featureql::effects`] and [`Session::read_only`].
    const WRITES: bool = true;
    type Reply = QueryReply;

    fn call(mut self, call: &Call) -> Result<QueryReply> {
        ensure!(!call.options.dry_run, NO_DRY_RUN);
        self.output.prepare(call.project)?;
        let backend = backend(call, self.backend.as_deref())?;
        let (mut session, writes) =
            (project_session(call.project, &*backend)?, featureql::writes_database(&self.query));
        let reply = connected(call, &*backend, writes, |connection| self.answer(&mut session, connection))?;
        Ok(reply.warn_if_not_kept(writes, &*backend))
    }
}

impl Operation for Sql {
    const NAME: &'static str = "direct_sql_query";
    const WRITES: bool = true;
    type Reply = QueryReply;

    fn call(mut self, call: &Call) -> Result<QueryReply> {
        ensure!(!call.options.dry_run, NO_DRY_RUN);
        self.output.prepare(call.project)?;
        let (backend, writes) = (backend(call, self.backend.as_deref())?, Effects::of(&self.query).writes);
        let reply = connected(call, &*backend, writes, |connection| self.answer(connection))?;
        Ok(reply.warn_if_not_kept(writes, &*backend))
    }
}

impl Reply for QueryReply {
    fn succeeded(&self) -> bool {
        self.findings.errors.is_empty()
    }

    fn remarks(&self) -> String {
        let timed = self.timings.timeit.iter().map(|Repeats { runs, min_ms, median_ms, max_ms }| {
            let prepared = self.timings.prepare_ms;
            format!("prepared in {prepared:.2} ms; {runs} runs: median {median_ms:.2} ms, from {min_ms:.2} to {max_ms:.2}\n")
        });
        self.findings.text() + &timed.collect::<String>()
    }
}

impl fmt::Display for QueryReply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.output.path {
            _ if !self.succeeded() => Ok(()),
            Some(path) => writeln!(out, "wrote {} to {path}", crate::text::count(self.row_count, "row")),
            None => output::write(&self.dataframe, self.output.format.unwrap_or_default(), out),
        }
    }
}
