//! Jobs that wait are limited by their pool, and not by the workers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use rowmake::{
    cache::Cache,
    graph::{self, Context, Graph, Job, Key, Node, Outcome, Policy, Pool, Report, RunOptions, Waiting},
};

const POOL: usize = 16;

#[derive(Default)]
struct Gauge {
    now: AtomicUsize,
    most: AtomicUsize,
}

/// Waits until the pool has been full.
struct Meeting(usize, Arc<Gauge>);

impl Job for Meeting {
    fn describe(&self, key: &mut Key) -> anyhow::Result<()> {
        key.define("the number", self.0.to_le_bytes());
        Ok(())
    }

    fn run(&self, context: &Context) -> anyhow::Result<Outcome> {
        graph::block_on(self.start(context))
    }

    fn start<'a>(&'a self, context: &'a Context) -> Waiting<'a, anyhow::Result<Outcome>> {
        Box::pin(async move {
            let Gauge { now, most } = &*self.1;
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            for _ in 0..2000 {
                context.cancel.pause(Duration::from_millis(1)).await?;
                if most.load(SeqCst) >= POOL {
                    break;
                }
            }
            now.fetch_sub(1, SeqCst);
            Ok(Outcome::default())
        })
    }
}

#[test]
fn one_worker_fills_a_pool_of_waiting_jobs() {
    let (folder, gauge, mut graph) =
        (tempfile::tempdir().unwrap(), Arc::<Gauge>::default(), Graph::default());
    let policy =
        Arc::new(Policy { pool: Some(Pool { name: "calls".into(), size: POOL }), ..Policy::default() });
    for number in 0..4 * POOL {
        let job = Box::new(Meeting(number, gauge.clone()));
        graph.add(Node::new("meeting", "all".into(), number.to_string().into(), policy.clone(), job));
    }
    let (cache, options) = (
        Cache::open(folder.path(), folder.path(), false),
        RunOptions { jobs: Some(1), ..RunOptions::default() },
    );
    let report = graph::run(&graph, &cache, &options, &|_| {}, Report::default()).unwrap();
    assert_eq!((report.summary.ran, gauge.most.load(SeqCst)), (4 * POOL, POOL));
}
