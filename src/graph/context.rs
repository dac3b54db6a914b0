//! What a running job may ask of the run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rustc_hash::FxHashSet;

use super::{Cancel, Key, Node, STACK_BYTES, Watch};
use crate::cache::{Cache, Digest};

pub struct Context<'a> {
    pub node: &'a Node,
    pub cache: &'a Cache,
    pub cancel: &'a Cancel,
    /// The id and the `details` of each dependency that it needs, by id.
    pub dependencies: Vec<(&'a str, &'a str)>,
    /// Whether `--force` was given.
    pub is_forced: bool,
    pub(super) step_base: Digest,
    pub(super) reuse_steps: bool,
    /// Negative while helpers hold workers that nodes have since claimed.
    pub(super) idle_workers: &'a AtomicIsize,
}

impl Context<'_> {
    /// Guards one command or query with the node's timeout and the run's cancellation.
    pub fn watch(&self, stop: Arc<dyn Fn() + Send + Sync>) -> Watch {
        self.cancel.watch(self.node.policy.timeout, stop)
    }

    /// Sleeps, unless the run is cancelled first.
    pub fn sleep(&self, duration: Duration) {
        let start = std::time::Instant::now();
        while !self.cancel.is_set() && start.elapsed() < duration {
            std::thread::sleep(duration.saturating_sub(start.elapsed()).min(Duration::from_millis(20)));
        }
    }

    /// What every step's key starts from: the parts before [`Key::share_with_steps`].
    pub fn step_base(&self) -> Digest {
        self.step_base
    }

    /// An empty key, for the parts that one step adds to the base.
    pub fn step_key(&self) -> Key<'_> {
        Key::new(self.cache, "step", &[])
    }

    /// False when earlier work must not be built on: under `--force`, or for a node that is not cached for good.
    pub fn may_reuse_steps(&self) -> bool {
        self.reuse_steps
    }

    /// The steps that earlier runs of this node reported in [`super::Outcome::steps`].
    pub fn passed_steps(&self) -> FxHashSet<Digest> {
        if self.reuse_steps {
            self.cache.steps(self.node.identity()).into_iter().collect()
        } else {
            FxHashSet::default()
        }
    }

    /// Does `work` for `0..count` on this thread, joined by any workers that the run has to spare.
    ///
    /// Each helper gets its state from `hire`. Results come back in order. This does not go through
    /// rayon, where a thread that waits picks up other nodes while it holds this one's lock.
    pub fn spread<S: Send, R: Send>(
        &self,
        count: usize,
        own: &mut S,
        mut hire: impl FnMut(&mut S) -> Option<S>,
        work: impl Fn(&mut S, usize) -> R + Sync,
    ) -> Vec<R> {
        /// With fewer items left, starting a thread costs more than it saves.
        const WORTH_A_HELPER: usize = 4;
        let (next, idle, work) = (&AtomicUsize::new(0), self.idle_workers, &work);
        let take = move || Some(next.fetch_add(1, Relaxed)).filter(|index| *index < count);
        let mut results = Vec::with_capacity(count);
        std::thread::scope(|scope| {
            let mut helpers = Vec::new();
            while let Some(index) = take() {
                let claim = |spare: isize| (spare > 0).then_some(spare - 1);
                if count - index >= WORTH_A_HELPER && idle.try_update(Relaxed, Relaxed, claim).is_ok() {
                    let helper = hire(own).and_then(|mut state| {
                        let help = move || {
                            let mut done = Vec::new();
                            while let Some(index) = (idle.load(Relaxed) >= 0).then(take).flatten() {
                                done.push((index, work(&mut state, index)));
                            }
                            idle.fetch_add(1, Relaxed);
                            done
                        };
                        std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, help).ok()
                    });
                    match helper {
                        Some(helper) => helpers.push(helper),
                        None => _ = idle.fetch_add(1, Relaxed),
                    }
                }
                results.push((index, work(own, index)));
            }
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
