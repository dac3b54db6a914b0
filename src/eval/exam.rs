//! The nodes that every graded run starts with, the dataset and an oracle for each task, and grading itself.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Dataset, Profile, Suite, Task, expected_of};
use crate::{
    cache::Digest,
    featureql::{Catalog, DuckDbDialect, Feature, Origin, Session},
    graph::{Cancel, Context, Edge, Graph, Job, Key, Node, NodeId, Outcome, Policy},
    rows::{Expected, Table, diff_lines, render_row, rows_match},
};

const DATASET: &str = "dataset";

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

/// The details of a task's oracle node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Oracle {
    /// What makes the task a poor test.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// On the data and then on each variant; `None` where the oracle's own SQL fails.
    #[serde(rename = "_expected")]
    pub expected: Vec<Option<Expected>>,
    /// The profiles whose own solution uses raw SQL.
    #[serde(rename = "_escapes")]
    pub escapes: Vec<Profile>,
}

/// The details of the dependency with this id.
pub fn details_of<T: DeserializeOwned>(context: &Context, id: &str) -> Result<T> {
    let found = context.dependencies.binary_search_by_key(&id, |(dependency, _)| dependency).ok();
    let (_, details) =
        context.dependencies[found.with_context(|| format!("{id} is not among its dependencies"))?];
    Ok(serde_json::from_str(details)?)
}

/// A success with these details.
pub fn outcome_with(details: &impl Serialize) -> Result<Outcome> {
    Ok(Outcome { details: serde_json::to_string(details)?, ..Outcome::default() })
}

fn oracle_id(task: &Task) -> String {
    format!("{} oracle", task.id)
}

impl Oracle {
    /// For a node that needs [`Exam::oracle`].
    pub fn of(task: &Task, context: &Context) -> Result<Oracle> {
        details_of(context, &oracle_id(task))
    }
}

/// Adds a target's nodes to a graph.
pub struct Exam<'g> {
    pub graph: &'g mut Graph,
    pub grader: Arc<Grader>,
    /// Builds and checks the data. Whatever queries it needs this node, or an oracle.
    pub dataset: NodeId,
    pub target: Arc<str>,
    /// A failure under it stops no other node.
    pub policy: Arc<Policy>,
    /// Every node added so far.
    pub nodes: Vec<NodeId>,
    oracles: FxHashMap<usize, NodeId>,
}

impl<'g> Exam<'g> {
    pub fn new(
        graph: &'g mut Graph,
        suite: Suite,
        rules: Rules,
        target: Arc<str>,
        policy: &Policy,
        data_folder: &Path,
    ) -> Exam<'g> {
        let dataset = Dataset::new(Arc::new(suite), rules.variants, rules.memory_bytes, data_folder);
        let grader = Arc::new(Grader { dataset, query_timeout: rules.query_timeout });
        let policy = Arc::new(Policy { keep_going: true, ..policy.clone() });
        let mut exam = Exam {
            graph,
            grader,
            dataset: NodeId::end(),
            target,
            policy,
            nodes: Vec::new(),
            oracles: FxHashMap::default(),
        };
        exam.dataset = exam.add_for_suite("dataset", DATASET, CheckDataset(exam.grader.clone()));
        exam
    }

    /// A node of this target, to be changed and then given to [`Exam::add`]. Its id is its name.
    pub fn node(&self, kind: &'static str, name: &str, job: impl Job + 'static) -> Node {
        Node::new(kind, self.target.clone(), name.into(), self.policy.clone(), Box::new(job))
    }

    pub fn add(&mut self, node: Node, dependencies: impl IntoIterator<Item = (Edge, NodeId)>) -> NodeId {
        let id = self.graph.add(node);
        dependencies.into_iter().for_each(|(edge, dependency)| self.graph.depend(id, edge, dependency));
        self.nodes.push(id);
        id
    }

    /// Its id leaves out the target, so that an export and all campaigns share its result.
    fn add_for_suite(&mut self, kind: &'static str, id: &str, job: impl Job + 'static) -> NodeId {
        let mut node = self.node(kind, &format!("{}/{id}", self.grader.dataset.suite.name), job);
        node.id = id.into();
        self.add(node, (id != DATASET).then_some((Edge::Needs, self.dataset)))
    }

    /// The node that runs a task's solutions, and fails unless they agree. Its details are an [`Oracle`].
    pub fn oracle(&mut self, task: usize) -> NodeId {
        if let Some(node) = self.oracles.get(&task) {
            return *node;
        }
        let id = oracle_id(&self.grader.dataset.suite.tasks[task]);
        let node = self.add_for_suite("oracle", &id, RunSolutions(self.grader.clone(), task));
        *self.oracles.entry(task).or_insert(node)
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

    /// A digest of the data that does not change with rowmake's build, for a node that needs [`Exam::dataset`].
    pub fn data_digest(context: &Context) -> Result<Digest> {
        let details: serde_json::Value = details_of(context, DATASET)?;
        details["digest"].as_str().and_then(Digest::from_hex).context("the dataset has no digest")
    }

    /// The answer is SQL under the `sql` profile, and FeatureQL under the others. A wrong one is not an error.
    pub fn grade(
        &self,
        oracle: &Oracle,
        profile: Profile,
        submission: &Submission,
        cancel: &Cancel,
    ) -> Result<Grade> {
        for (variant, expected) in oracle.expected.iter().enumerate() {
            let Some(expected) = expected else { continue };
            let (reason, diff) =
                match self.run(variant, profile, submission, Some(self.query_timeout), cancel)? {
                    Err(error) => (format!("the query failed: {error:#}"), None),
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
    fn run(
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

struct CheckDataset(Arc<Grader>);

impl Job for CheckDataset {
    fn describe(&self, key: &mut Key) -> Result<()> {
        self.0.dataset.describe(key)
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        outcome_with(&json!({"digest": self.0.dataset.verify(context.cancel)?.to_string()}))
    }
}

struct RunSolutions(Arc<Grader>, usize);

impl Job for RunSolutions {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let dataset = &self.0.dataset;
        key.define("the number of variants", dataset.variants().to_le_bytes());
        for (profile, solution) in &dataset.suite.tasks[self.1].solutions {
            dataset.suite.profiles[profile].iter().for_each(|text| key.define("a profile", text));
            key.define(&format!("the {profile} solution"), &solution.text);
            key.define(&format!("the {profile} solution's table"), format!("{:?}", solution.table));
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let (grader, cancel, timeout) = (&self.0, context.cancel, context.node.policy.timeout);
        let (task, mut oracle) = (&grader.dataset.suite.tasks[self.1], Oracle::default());
        let blame = |profile: &Profile| {
            format!("{}: `{}`", task.solutions[profile].place, task.solutions[profile].snippet)
        };
        for variant in 0..=grader.dataset.variants() {
            let database = grader.dataset.database(variant, cancel)?;
            let (own, expected) = match database
                .with(timeout, cancel, |it| expected_of(task.oracle_sql(), it))?
            {
                Ok(both) => both,
                Err(error) if variant == 0 => return Err(error.context(blame(&Profile::Sql))),
                Err(_) => {
                    oracle.flags.push(format!("its SQL fails on data variant {variant}, which is left out"));
                    oracle.expected.push(None);
                    continue;
                }
            };
            for (profile, solution) in &task.solutions {
                let submission = Submission { text: solution.text.clone(), catalog: None };
                let answered = match profile {
                    Profile::Sql => Ok((own.clone(), None)),
                    _ => grader.run(variant, *profile, &submission, timeout, cancel)?,
                };
                let checked = answered.and_then(|(table, escape)| {
                    oracle.escapes.extend(escape.filter(|_| variant == 0).map(|_| *profile));
                    if let Some(written) = solution.table.as_ref().filter(|_| variant == 0) {
                        let actual: Vec<String> = table.rows.iter().map(|row| render_row(row)).collect();
                        let matches = rows_match(&written.lines, &table.rows, written.ordered);
                        ensure!(
                            matches,
                            "its rows are not its expected table\n{}",
                            diff_lines(&written.lines, &actual)
                        );
                    }
                    let checked = expected.check(table.columns.len(), &table.rows);
                    checked.map_err(|it| {
                        anyhow!("it disagrees with the SQL solution: {}\n{}", it.reason, it.diff)
                    })
                });
                match checked {
                    Ok(()) => {}
                    Err(error) if variant == 0 => bail!("{}: {error:#}", blame(profile)),
                    Err(_) => oracle
                        .flags
                        .push(format!("its {profile} solution is wrong on data variant {variant}")),
                }
            }
            if variant == 0 {
                oracle.flags.extend(
                    expected.is_vacuous().then(|| "its answer is empty, or only 0 or NULL".to_owned()),
                );
                oracle.flags.extend(expected.cuts_a_tie().then(|| "its LIMIT cuts through a tie".to_owned()));
            }
            oracle.expected.push(Some(expected));
        }
        outcome_with(&oracle)
    }
}
