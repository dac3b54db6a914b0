//! The one graph that every job is a node of: keys, scheduling, caching and events.
//!
//! Nothing here knows SQL, YAML or the terminal.

mod context;
mod forecast;
mod key;
mod outcome;
mod schedule;
mod settle;
mod shard;
mod wait;
mod watchdog;

use std::{hash::BuildHasher, sync::Arc, time::Duration};

use parking_lot::Mutex;
pub use petgraph::graph::NodeIndex as NodeId;
use petgraph::{Direction, graph::DiGraph, visit::EdgeRef};

pub use self::{
    context::Context,
    key::Key,
    outcome::{
        Checks, Event, Failure, Forecast, Link, NodeResult, Observer, Outcome, Report, Status, Summary,
        Transient,
    },
    schedule::{RunOptions, STACK_BYTES, run},
    shard::Shard,
    wait::{Waiting, block_on},
    watchdog::{Cancel, Stop, Watch},
};

/// Jobs differ only in what they hash and in what they do when they run.
///
/// A job is dropped as soon as its node is settled, cached or not. Live state that jobs share through
/// an `Arc` therefore lasts exactly as long as one of them may still need it.
pub trait Job: Send + Sync {
    /// Names everything that can change the result. Called once the node's dependencies are done.
    fn describe(&self, key: &mut Key) -> anyhow::Result<()>;

    /// An error is a failure with that message.
    fn run(&self, context: &Context) -> anyhow::Result<Outcome>;

    /// What the scheduler calls. A job that waits on a network does its work here, awaiting
    /// [`Cancel::wait`], and its `run` is [`block_on`] of this. While it waits it holds its place in its pool
    /// but no worker, so the pool limits such jobs and `-j` does not.
    fn start<'a>(&'a self, context: &'a Context) -> Waiting<'a, anyhow::Result<Outcome>> {
        Box::pin(async move { self.run(context) })
    }

    /// On a cache hit: whether an effect that lives outside the cache is still there.
    fn still_holds(&self, _cached: &Outcome) -> bool {
        true
    }

    /// A guess at the running time, used until one has been measured.
    fn estimate(&self) -> Duration {
        Duration::from_millis(1)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// For each command or query that the job waits on.
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub pool: Option<Pool>,
    pub max_age: Option<Duration>,
    pub never_cache: bool,
    /// A failure here does not stop other nodes from starting.
    pub keep_going: bool,
    /// Its dependants go ahead of other work, so that few open databases wait at any time.
    pub leaves_live_state: bool,
    /// The variables that the definition was rendered from. They are in no key, but `why` can name them.
    pub notes: Vec<(String, String)>,
    /// Where a test runs, for reports that compare backends.
    pub backend: Option<Arc<str>>,
}

#[derive(Debug, Clone)]
pub struct Pool {
    pub name: String,
    pub size: usize,
}

pub struct Node {
    /// The target that it belongs to.
    pub target: Arc<str>,
    /// Unique within the target and steady across edits. Dependants' keys name the node by it.
    pub id: Arc<str>,
    /// What reports call it.
    pub name: Arc<str>,
    /// `run`, `sql`, `snippet` and so on. Part of the key.
    pub kind: &'static str,
    pub file: Option<Arc<str>>,
    pub line: Option<usize>,
    /// Files and folders that the node owns. One that ends in `/` is made before it runs.
    pub outputs: Vec<String>,
    pub policy: Arc<Policy>,
    job: Mutex<Option<Box<dyn Job>>>,
}

const GROUP: &str = "group";

impl Node {
    pub fn new(
        kind: &'static str,
        target: Arc<str>,
        name: Arc<str>,
        policy: Arc<Policy>,
        job: Box<dyn Job>,
    ) -> Node {
        let job = Mutex::new(Some(job));
        Node {
            target,
            id: name.clone(),
            name,
            kind,
            file: None,
            line: None,
            outputs: Vec::new(),
            policy,
            job,
        }
    }

    /// Does nothing but wait for its dependencies, and has no result of its own.
    pub fn group(name: Arc<str>) -> Node {
        Node {
            target: name.clone(),
            id: name.clone(),
            name,
            kind: GROUP,
            file: None,
            line: None,
            outputs: Vec::new(),
            policy: Arc::default(),
            job: Mutex::new(None),
        }
    }

    pub fn is_group(&self) -> bool {
        self.kind == GROUP
    }

    /// Finds the node's history, lock and steps. It is in no key.
    fn identity(&self) -> u64 {
        rustc_hash::FxBuildHasher.hash_one((&self.target, &self.id))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    /// The dependency's outputs, or its key if it has none, are part of the dependant's key.
    Needs,
    /// The dependant reads some of the dependency's outputs, and names those in its key itself.
    Reads,
    /// As `Needs`, but the dependant runs even if the dependency did not succeed, and then sees no details.
    Gathers,
    /// Order alone: the dependant runs whatever became of the dependency.
    After,
}

/// Edges point from a dependency to its dependant.
#[derive(Default)]
pub struct Graph {
    inner: DiGraph<Node, Edge>,
}

#[derive(Debug, thiserror::Error)]
#[error("dependency cycle: {}", .0.join(" -> "))]
pub struct Cycle(pub Vec<String>);

impl Graph {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.inner.add_node(node)
    }

    pub fn depend(&mut self, dependant: NodeId, edge: Edge, dependency: NodeId) {
        self.inner.add_edge(dependency, dependant, edge);
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.inner[id]
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.inner.node_indices().map(|id| (id, &self.inner[id]))
    }

    pub fn dependencies(&self, id: NodeId) -> impl Iterator<Item = (Edge, NodeId)> {
        self.inner.edges_directed(id, Direction::Incoming).map(|edge| (*edge.weight(), edge.source()))
    }

    fn dependants(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.inner.neighbors_directed(id, Direction::Outgoing)
    }

    /// Dependencies first.
    pub fn order(&self) -> Result<Vec<NodeId>, Cycle> {
        sort(&self.inner, |node| node.name.to_string())
    }
}

/// Sorts a graph whose edges point from dependency to dependant, or spells out a cycle in it.
pub fn sort<N, E>(graph: &DiGraph<N, E>, name: impl Fn(&N) -> String) -> Result<Vec<NodeId>, Cycle> {
    let dependencies = |id| graph.neighbors_directed(id, Direction::Incoming);
    let mut waiting: Vec<usize> = graph.node_indices().map(|id| dependencies(id).count()).collect();
    let mut order: Vec<NodeId> = graph.node_indices().filter(|id| waiting[id.index()] == 0).collect();
    let mut done = 0;
    while let Some(&id) = order.get(done) {
        done += 1;
        for dependant in graph.neighbors(id) {
            waiting[dependant.index()] -= 1;
            order.extend((waiting[dependant.index()] == 0).then_some(dependant));
        }
    }
    // Each node left over waits for another, so following those leads round a cycle.
    let stuck = |id: &NodeId| waiting[id.index()] > 0;
    let mut path = indexmap::IndexSet::new();
    let mut next = graph.node_indices().find(stuck);
    while let Some(id) = next {
        if let (start, false) = path.insert_full(id) {
            return Err(Cycle(path.iter().skip(start).chain([&id]).map(|id| name(&graph[*id])).collect()));
        }
        next = dependencies(id).find(stuck);
    }
    Ok(order)
}
