//! Adding the nodes of a graded run to a graph. Each starts with the dataset, and an oracle for each task.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use rustc_hash::FxHashMap;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Dataset, Grader, Rules, Suite,
    oracle::{RunSolutions, oracle_id},
};
use crate::{
    cache::Digest,
    graph::{Context, Edge, Graph, Job, Key, Node, NodeId, Outcome, Policy},
};

const DATASET: &str = "dataset";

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
    pub data_folder: PathBuf,
    /// It only finds out which conversations are recorded in full, and so writes no report and records nothing.
    pub is_rehearsal: bool,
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
            data_folder: data_folder.to_owned(),
            is_rehearsal: false,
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

    /// The node that runs a task's solutions, and fails unless they agree. Its details are an [`super::Oracle`].
    pub fn oracle(&mut self, task: usize) -> NodeId {
        if let Some(node) = self.oracles.get(&task) {
            return *node;
        }
        let id = oracle_id(&self.grader.dataset.suite.tasks[task]);
        let node = self.add_for_suite("oracle", &id, RunSolutions(self.grader.clone(), task));
        *self.oracles.entry(task).or_insert(node)
    }
}

/// A digest of the data that does not change with rowmake's build, for a node that needs [`Exam::dataset`].
pub(super) fn data_digest(context: &Context) -> Result<Digest> {
    let details: serde_json::Value = details_of(context, DATASET)?;
    details["digest"].as_str().and_then(Digest::from_hex).context("the dataset has no digest")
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
