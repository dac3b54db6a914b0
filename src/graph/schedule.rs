//! Hands nodes to rayon's workers as they become ready, longest known path first.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    task::{self, Poll, Wake, Waker},
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Cancel, Event, Graph, Link, NodeId, NodeResult, Observer, Report, Status, Waiting};
use crate::cache::Cache;

/// DuckDB plans on the calling thread and expects a main thread's stack.
pub const STACK_BYTES: usize = 16 << 20;
const QUICK_MICROS: u64 = 20_000;

#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// Nodes at once; the number of cores if not given.
    pub jobs: Option<usize>,
    pub keep_going: bool,
    /// Only say what would run, and why.
    pub dry_run: bool,
    pub force: bool,
    /// Do only this part of the work.
    pub shard: Option<super::Shard>,
    /// Also report why each node ran, and the links between nodes.
    pub explain: bool,
    pub cancel: Cancel,
}

/// One run of one graph.
pub(super) struct Run<'a> {
    pub(super) graph: &'a Graph,
    pub(super) cache: &'a Cache,
    pub(super) options: &'a RunOptions,
    pub(super) observer: Observer<'a>,
    pub(super) settled: Vec<OnceLock<NodeResult>>,
    /// The results of an earlier stage of the same run, which stand.
    earlier: FxHashMap<u64, NodeResult>,
    /// A node has failed, and nothing that is not cached may start.
    pub(super) halted: AtomicBool,
    /// Quick retries have not helped one node, so the others do not wait for theirs.
    pub(super) in_outage: AtomicBool,
    pub(super) idle_workers: AtomicIsize,
    /// When the first stage of the run began.
    pub(super) began: Instant,
    /// The epoch of the files when this stage began.
    pub(super) first_epoch: u64,
    /// Results on their way to the shared cache.
    pub(super) uploads: Mutex<Vec<tokio::task::JoinHandle<anyhow::Result<()>>>>,
    warnings: Mutex<Vec<String>>,
    /// The expected microseconds from a node's start to the end of the run.
    path_lengths: Vec<u64>,
}

struct Workers<'s> {
    run: &'s Run<'s>,
    jobs: usize,
    queue: Mutex<Queue<'s>>,
    /// A node that can go on, or `None` when the last worker has left.
    wakes: Sender<Option<NodeId>>,
}

struct Started<'s> {
    id: NodeId,
    rank: u64,
    settling: Waiting<'s, ()>,
}

struct Alarm {
    id: NodeId,
    wakes: Sender<Option<NodeId>>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let _ = self.wakes.send(Some(self.id));
    }
}

/// Among equals, the node that was defined first goes first.
type Ranked = (u64, Reverse<NodeId>);

/// A node waits for its dependencies, is ready, may be parked at a full pool, runs, and is settled.
/// While it runs it may fall asleep and be woken, any number of times.
#[derive(Default)]
struct Queue<'s> {
    waiting_for: Vec<usize>,
    ready: BTreeSet<Ranked>,
    /// For each pool, how many nodes are in it and which are parked.
    pools: FxHashMap<String, (usize, BTreeSet<Ranked>)>,
    workers: usize,
    asleep: FxHashMap<NodeId, Started<'s>>,
    /// These go ahead of nodes that have not started, unless those rank higher.
    woken: VecDeque<Started<'s>>,
    /// Woken while a worker still had them.
    woken_early: FxHashSet<NodeId>,
}

/// Settles every node. Fails only if the graph has a cycle or no thread can be started.
///
/// A node that has a result in `earlier` is not settled again.
pub fn run(
    graph: &Graph,
    cache: &Cache,
    options: &RunOptions,
    observer: Observer,
    earlier: Report,
) -> anyhow::Result<Report> {
    let start = Instant::now();
    let path_lengths = path_lengths(graph, cache)?;
    let waiting_for: Vec<usize> = graph.nodes().map(|(id, _)| graph.dependencies(id).count()).collect();
    let ready = graph.nodes().map(|(id, _)| id).filter(|id| waiting_for[id.index()] == 0);
    let ready = ready.map(|id| (path_lengths[id.index()], Reverse(id))).collect();
    let jobs = options.jobs.unwrap_or_else(rayon::current_num_threads).max(1);
    let run = Run {
        graph,
        cache,
        options,
        observer,
        settled: graph.nodes().map(|_| OnceLock::new()).collect(),
        halted: AtomicBool::new(false),
        in_outage: AtomicBool::new(false),
        idle_workers: AtomicIsize::new(jobs as isize),
        earlier: earlier.results.into_iter().map(|result| (result.identity, result)).collect(),
        began: start.checked_sub(earlier.duration).unwrap_or(start),
        first_epoch: cache.files.epoch(),
        uploads: Mutex::default(),
        warnings: Mutex::new(earlier.warnings),
        path_lengths,
    };
    observer(Event::Planned(
        graph.nodes().filter(|(_, node)| !node.is_group()).count().saturating_sub(run.earlier.len()),
    ));
    let abandoned = cache.take_abandoned();
    if !abandoned.is_empty() {
        run.warn(format!("an earlier run died while running: {}", abandoned.join(", ")));
    }

    let threads = jobs.min(graph.nodes().len()).max(1);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build()?;
    let (wakes, woken) = mpsc::channel();
    let workers = Workers {
        run: &run,
        jobs,
        queue: Mutex::new(Queue { waiting_for, ready, ..Queue::default() }),
        wakes,
    };
    pool.in_place_scope(|scope| workers.supervise(woken, scope));
    drop(workers);
    for upload in std::mem::take(&mut *run.uploads.lock()) {
        if let Ok(Ok(Err(error))) = super::block_on(options.cancel.wait(upload)) {
            run.warn(error.to_string());
        }
    }
    if let Err(error) = cache.save() {
        run.warn(format!("cannot write the cache: {error}"));
    }

    let settled = run.settled.into_iter().zip(graph.nodes()).filter(|(_, (_, node))| !node.is_group());
    let mut results = Vec::with_capacity(graph.nodes().len());
    results.extend(settled.filter_map(|(settled, _)| settled.into_inner()));
    let mut report = Report {
        results,
        warnings: run.warnings.into_inner(),
        interrupted: options.cancel.is_set(),
        duration: run.began.elapsed(),
        links: if options.explain { links(graph)? } else { Vec::new() },
        ..Report::default()
    };
    report.summarize();
    Ok(report)
}

fn links(graph: &Graph) -> Result<Vec<Link>, super::Cycle> {
    let (order, mut results) = (graph.order()?, 0..);
    let result_of: Vec<_> =
        graph.nodes().map(|(_, node)| (!node.is_group()).then(|| results.next()).flatten()).collect();
    let mut place = vec![0; order.len()];
    order.iter().enumerate().for_each(|(at, id)| place[id.index()] = at);
    let link = |id: NodeId| {
        let needed = graph.dependencies(id).filter(|(edge, _)| *edge != super::Edge::After);
        let needs = needed.map(|(_, needed)| place[needed.index()]).collect();
        Link { target: graph.node(id).target.clone(), result: result_of[id.index()], needs }
    };
    Ok(order.into_iter().map(link).collect())
}

fn path_lengths(graph: &Graph, cache: &Cache) -> Result<Vec<u64>, super::Cycle> {
    let mut lengths = vec![0; graph.nodes().len()];
    for id in graph.order()?.into_iter().rev() {
        let node = graph.node(id);
        let estimate = || node.job.lock().as_ref().map_or(0, |job| job.estimate().as_micros() as u64);
        let own = cache.history.latest(node.identity()).map_or_else(estimate, |latest| latest.micros);
        // Among quick nodes the order of definition wins, which is also the order of their memory.
        let own = own.max(1).next_multiple_of(QUICK_MICROS);
        lengths[id.index()] = own + graph.dependants(id).map(|next| lengths[next.index()]).max().unwrap_or(0);
    }
    Ok(lengths)
}

impl Run<'_> {
    /// Each warning is given once.
    pub(super) fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock();
        if !warnings.contains(&warning) {
            (self.observer)(Event::Warning(&warning));
            warnings.push(warning);
        }
    }

    async fn complete(&self, id: NodeId) {
        let node = self.graph.node(id);
        let may_be_known = !self.earlier.is_empty() && !node.is_group();
        match may_be_known.then(|| self.earlier.get(&node.identity())).flatten() {
            Some(result) => _ = self.settled[id.index()].set(result.clone()),
            None => self.finish(id, self.settle(id).await),
        }
    }

    fn finish(&self, id: NodeId, settled: NodeResult) {
        let node = self.graph.node(id);
        let goes_on = node.policy.keep_going || self.options.keep_going || self.options.dry_run;
        if settled.outcome.status == Status::Fail && !goes_on {
            self.halted.store(true, Relaxed);
        }
        if !node.is_group() {
            (self.observer)(Event::Finished(&settled));
        }
        let _ = self.settled[id.index()].set(settled);
    }
}

impl<'s> Workers<'s> {
    /// Hands woken nodes back to the workers, until no node is running or asleep.
    fn supervise<'w>(&'w self, wakes: Receiver<Option<NodeId>>, scope: &rayon::Scope<'w>) {
        let mut queue = self.queue.lock();
        self.hire(&mut queue, scope);
        while queue.workers > 0 || !queue.asleep.is_empty() {
            if let Ok(Some(id)) = MutexGuard::unlocked(&mut queue, || wakes.recv()) {
                match queue.asleep.remove(&id) {
                    Some(started) => queue.woken.push_back(started),
                    None => _ = queue.woken_early.insert(id),
                }
                self.hire(&mut queue, scope);
            }
        }
    }

    /// Starts a worker for each node that can go on, up to the limit.
    fn hire<'w>(&'w self, queue: &mut Queue, scope: &rayon::Scope<'w>) {
        for _ in 0..(queue.ready.len() + queue.woken.len()).min(self.jobs - queue.workers) {
            queue.workers += 1;
            self.run.idle_workers.fetch_sub(1, Relaxed);
            scope.spawn(|scope| self.work(scope));
        }
    }

    fn work<'w>(&'w self, scope: &rayon::Scope<'w>) {
        let mut queue = self.queue.lock();
        while let Some(mut started) = self.take_next(&mut queue) {
            self.hire(&mut queue, scope);
            let id = started.id;
            let step = MutexGuard::unlocked(&mut queue, || {
                let waker = Waker::from(Arc::new(Alarm { id, wakes: self.wakes.clone() }));
                started.settling.as_mut().poll(&mut task::Context::from_waker(&waker))
            });
            match step {
                Poll::Ready(()) => self.release(&mut queue, id, started.rank),
                Poll::Pending if queue.woken_early.remove(&id) => queue.woken.push_back(started),
                Poll::Pending => _ = queue.asleep.insert(id, started),
            }
        }
        queue.workers -= 1;
        self.run.idle_workers.fetch_add(1, Relaxed);
        if queue.workers == 0 {
            let _ = self.wakes.send(None);
        }
    }

    fn take_next(&self, queue: &mut Queue<'s>) -> Option<Started<'s>> {
        let ranks = queue.ready.last().zip(queue.woken.front());
        let outranks = ranks.is_some_and(|((rank, _), woken)| *rank > woken.rank);
        outranks
            .then(|| self.take_ready(queue))
            .flatten()
            .or_else(|| queue.woken.pop_front())
            .or_else(|| self.take_ready(queue))
    }

    fn take_ready(&self, queue: &mut Queue) -> Option<Started<'s>> {
        loop {
            let ranked @ (rank, Reverse(id)) = queue.ready.pop_last()?;
            if let Some(pool) = &self.run.graph.node(id).policy.pool {
                let (inside, parked) = queue.pools.entry(pool.name.clone()).or_default();
                if *inside >= pool.size {
                    parked.insert(ranked);
                    continue;
                }
                *inside += 1;
            }
            return Some(Started { id, rank, settling: Box::pin(self.run.complete(id)) });
        }
    }

    fn release(&self, queue: &mut Queue, id: NodeId, rank: u64) {
        let policy = &self.run.graph.node(id).policy;
        if let Some(pool) = &policy.pool
            && let Some((inside, parked)) = queue.pools.get_mut(pool.name.as_str())
        {
            *inside -= 1;
            queue.ready.extend(parked.pop_last());
        }
        for dependant in self.run.graph.dependants(id) {
            queue.waiting_for[dependant.index()] -= 1;
            if queue.waiting_for[dependant.index()] == 0 {
                let rank = if policy.leaves_live_state {
                    rank + 1
                } else {
                    self.run.path_lengths[dependant.index()]
                };
                queue.ready.insert((rank, Reverse(dependant)));
            }
        }
    }
}
