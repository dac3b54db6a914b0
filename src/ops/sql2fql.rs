//! SQL to FeatureQL.

use std::{collections::BTreeMap, fmt, fs};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Call, Operation, Reply,
    campaign::{CampaignReply, load, run_campaign},
    run::build,
};
use crate::{
    backend::{Backend, OpenOptions, duckdb::DuckDb},
    cache::Cache,
    eval::{Campaign, Graded, ModelSpec, SUITES_FOLDER, Schema, Suite, check_name, expected_of},
    featureql::{Catalog, DuckDbDialect, Session},
    graph::Report,
    llm::Budget,
    pipeline::{Goal, Kind, Planner},
    snf::{self, BUILTIN, Table, Tag, Violation},
    text::{self, count},
};

/// Count the shapes of a suite's SQL, with no model
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// A folder in benchmarks/
    pub suite: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Histogram {
    pub histogram: BTreeMap<Tag, usize>,
    pub tasks: IndexMap<String, Vec<Tag>>,
    /// The tasks that use EXCEPT or INTERSECT.
    pub fragment_limits: Vec<String>,
    /// The tasks whose SQL could not be tagged, and why.
    pub refused: IndexMap<String, String>,
}

impl Operation for Plan {
    const NAME: &'static str = "sql2fql_plan";
    const WRITES: bool = false;
    type Reply = Histogram;

    fn call(self, call: &Call) -> Result<Histogram> {
        let loaded = parking_lot::Mutex::new(None);
        let load = |planner: &mut Planner| {
            Suite::load(&self.suite, planner.cache).map(|suite| *loaded.lock() = Some(suite))
        };
        build(call, &Goal::Nodes(&load))?;
        let suite = loaded.into_inner().context("the suite was not loaded")?;
        let (tables, mut plan) = (Table::all_in(&suite.schema), Histogram::default());
        for (id, task) in &suite.tasks {
            match snf::tags(task.oracle_sql(), &tables) {
                Err(refusal) => drop(plan.refused.insert(id.clone(), refusal.0)),
                Ok(tags) => {
                    tags.iter().for_each(|tag| *plan.histogram.entry(*tag).or_default() += 1);
                    plan.fragment_limits.extend(tags.contains(&Tag::FragmentLimit).then(|| id.clone()));
                    plan.tasks.insert(id.clone(), tags.into_iter().collect());
                }
            }
        }
        Ok(plan)
    }
}

impl Reply for Histogram {}

impl fmt::Display for Histogram {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = self.histogram.values().max().map_or(1, |most| *most.max(&40));
        for (tag, tasks) in &self.histogram {
            writeln!(out, "{:<18} {tasks:>4} {}", tag.name(), "#".repeat((tasks * 40).div_ceil(most)))?;
        }
        self.refused.iter().try_for_each(|(task, reason)| writeln!(out, "refused {task}: {reason}"))?;
        if !self.fragment_limits.is_empty() {
            writeln!(out, "fragment limits (EXCEPT, INTERSECT): {}", self.fragment_limits.join(", "))?;
        }
        writeln!(out, "{}", count(self.tasks.len() + self.refused.len(), "task"))
    }
}

fn read_text(path: &str) -> Result<String> {
    text::from_utf8(path, fs::read(path).with_context(|| format!("cannot read {path}"))?)
}

fn read(call: &Call, typed: &str) -> Result<String> {
    read_text(&call.project.locate(typed))
}

/// `source` is a data_schema.yaml, or the name of a suite.
fn tables(call: &Call, source: &str) -> Result<Vec<Table>> {
    let of_suite = format!("{SUITES_FOLDER}/{source}/context/data_schema.yaml");
    let yaml = match check_name("a suite", source).is_ok() && fs::exists(&of_suite)? {
        true => read_text(&of_suite)?,
        false => read(call, source)?,
    };
    Ok(Table::all_in(&Schema::parse(source, &yaml)?))
}

/// Say whether SQL is in Spine Normal Form, and where it is not
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The query
    #[arg(allow_hyphen_values = true)]
    pub sql: String,
    /// A data_schema.yaml, or the name of a suite
    #[arg(long, visible_alias = "suite")]
    pub schema: String,
    /// The query that it stands for, whose column order it must keep
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    pub original: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub snf: bool,
    pub violations: Vec<Violation>,
}

impl Operation for Check {
    const NAME: &'static str = "sql2fql_check";
    const WRITES: bool = false;
    type Reply = Checked;

    fn call(self, call: &Call) -> Result<Checked> {
        let violations = snf::check(&self.sql, self.original.as_deref(), &tables(call, &self.schema)?)?;
        Ok(Checked { snf: violations.is_empty(), violations })
    }
}

impl Reply for Checked {
    fn succeeded(&self) -> bool {
        self.snf
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.violations.iter().try_for_each(|violation| writeln!(out, "{violation}"))?;
        writeln!(out, "{}", if self.snf { "in SNF" } else { "not in SNF" })
    }
}

/// Take a campaign's models from SQL to SNF to FeatureQL, and grade each hop
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The name of a file in campaigns/, or a path
    pub campaign: String,
    /// Fail if any model scores below this at either hop, from 0 to 1
    #[arg(long, value_name = "SCORE")]
    pub min_score: Option<f64>,
    /// Send no new request once this run has spent so many dollars
    #[arg(long, value_name = "DOLLARS")]
    pub max_cost: Option<f64>,
}

impl Operation for Run {
    const NAME: &'static str = "sql2fql_run";
    const WRITES: bool = true;
    type Reply = CampaignReply;

    fn call(self, call: &Call) -> Result<CampaignReply> {
        let load = |cache: &Cache| load(call, &self.campaign, self.min_score, cache);
        run_campaign(call, Kind::Sql2fql, &load, &|campaign| Budget::new(self.max_cost.or(campaign.max_cost)))
    }
}

/// Translate a suite or one query by rule, and verify the rows
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Translate {
    /// A folder in benchmarks/ or, with --schema, a query
    #[arg(value_name = "SUITE|SQL", allow_hyphen_values = true)]
    pub subject: String,
    /// A data_schema.yaml, or the name of a suite
    #[arg(long)]
    pub schema: Option<String>,
    /// A DuckDB database, or a .sql script that makes the tables, to verify the query's rows on
    #[arg(long, value_name = "FILE", requires = "schema")]
    pub data: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Translation {
    pub task: Option<String>,
    pub snf: Option<String>,
    pub featureql: Option<String>,
    /// Whether both gave the original's rows.
    pub verified: bool,
    /// Why it is refused or wrong.
    pub reason: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Translations {
    pub translations: Vec<Translation>,
    #[serde(flatten)]
    pub report: Option<Report>,
}

impl Translate {
    fn suite(&self, call: &Call) -> Result<Translations> {
        check_name("a suite", &self.subject).context("to translate one query, give --schema")?;
        let by_rule = |_: &Cache| {
            let models = vec![ModelSpec { id: BUILTIN.to_owned(), ..ModelSpec::default() }];
            let (name, suite) = (format!("{}-translate", self.subject), self.subject.clone());
            Ok(Campaign { name, suite, models, ..Campaign::default() })
        };
        let report = run_campaign(call, Kind::Sql2fql, &by_rule, &|_| Budget::default())?.report;
        let mut by_task = IndexMap::<String, Translation>::new();
        for hop in
            report.results.iter().filter_map(|it| serde_json::from_str::<Graded>(&it.outcome.details).ok())
        {
            let entry = by_task.entry(hop.task.clone()).or_default();
            *if hop.hop == Some(1) { &mut entry.snf } else { &mut entry.featureql } = hop.answer;
            (entry.task, entry.reason) = (Some(hop.task), entry.reason.take().or(hop.reason));
            entry.verified = entry.featureql.is_some() && entry.reason.is_none();
        }
        Ok(Translations { translations: by_task.into_values().collect(), report: Some(report) })
    }

    /// How a translation's rows differ from the original's, if they do.
    fn verify(&self, call: &Call, data: &str, snf: &str, featureql: &str) -> Result<Option<String>> {
        let is_script = data.ends_with(".sql");
        if !is_script && !fs::exists(call.project.locate(data))? {
            bail!("there is no database {data}");
        }
        let backend = DuckDb { path: (!is_script).then(|| call.project.locate(data)), ..DuckDb::default() };
        let database = backend.open(&OpenOptions { only_reads: !is_script, ..OpenOptions::default() })?;
        let mut connection = database.connect()?;
        if is_script {
            connection.execute(&read(call, data)?).with_context(|| data.to_owned())?;
        }
        let (_, expected) = expected_of(&self.subject, &mut *connection)?;
        let first = connection.query(snf)?;
        let second =
            Session::private(Catalog::default(), &DuckDbDialect).run(featureql, &mut *connection)?.table;
        Ok([first, second].iter().zip(1..).find_map(|(table, hop)| {
            let mismatch = expected.check(table.columns.len(), &table.rows).err()?;
            Some(format!("hop {hop}: {}\n{}", mismatch.reason, mismatch.diff))
        }))
    }
}

impl Operation for Translate {
    const NAME: &'static str = "sql2fql_translate";
    const WRITES: bool = true;
    type Reply = Translations;

    fn call(self, call: &Call) -> Result<Translations> {
        let Some(schema) = &self.schema else { return self.suite(call) };
        let (tables, mut one) = (tables(call, schema)?, Translation::default());
        let both = snf::to_snf(&self.subject, &tables)
            .and_then(|snf| snf::to_featureql(one.snf.insert(snf), &tables));
        (one.reason, one.featureql) =
            (both.as_ref().err().map(|refusal| format!("refused: {refusal}")), both.ok());
        if let (Some(data), Some(snf), Some(featureql)) = (&self.data, &one.snf, &one.featureql) {
            one.reason = self.verify(call, data, snf, featureql)?;
            one.verified = one.reason.is_none();
        }
        Ok(Translations { translations: vec![one], report: None })
    }
}

impl Reply for Translations {
    fn report(&self) -> Option<&Report> {
        self.report.as_ref()
    }

    fn succeeded(&self) -> bool {
        self.report.as_ref().is_none_or(Report::succeeded)
            && self.translations.iter().all(|it| it.reason.is_none())
    }
}

impl fmt::Display for Translations {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Translation { task, snf, featureql, verified, reason } in &self.translations {
            let task = task.as_ref().map(|task| format!("{task}: ")).unwrap_or_default();
            for (form, text) in [("SNF", snf), ("FeatureQL", featureql)] {
                text.iter().try_for_each(|text| writeln!(out, "-- {task}{form}\n{text};\n"))?;
            }
            let state = if *verified { "the rows agree" } else { "the rows are not verified; give --data" };
            writeln!(out, "-- {task}{}\n", reason.as_deref().unwrap_or(state).replace('\n', "\n-- "))?;
        }
        let Some(report) = &self.report else { return Ok(()) };
        let verified = self.translations.iter().filter(|it| it.verified).count();
        writeln!(out, "-- {verified} of {} verified", count(self.translations.len(), "task"))?;
        if report.succeeded() { Ok(()) } else { super::run::write_report(report, out) }
    }
}
