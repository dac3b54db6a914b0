//! Deciding one node: blocked, cached, restored or run.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::atomic::Ordering::Relaxed,
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow};

use super::{
    Context, Edge, Event, Job, Key, Node, NodeId, NodeResult, Outcome, Status, Stop, key::changes,
    schedule::Run,
};
use crate::cache::{Claim, Digest, Entry, Fetched, Output, clear_outputs, now_ms};

/// The pause before each further try of a node whose failure was transient.
const QUICK_RETRIES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(250), Duration::from_millis(1000)];

fn not_run(node: &Node, why: &str) -> NodeResult {
    NodeResult::of(node, Outcome::with(Status::Blocked, format!("not run: {why}")))
}

/// Equal outputs stop a rebuild. A node with no output is known by its key and what it reported.
fn token(
    node: &Node,
    key: Option<Digest>,
    created_ms: u64,
    outputs: &[Output],
    outcome: &Outcome,
) -> Option<Digest> {
    if !node.outputs.is_empty() {
        return postcard::to_vec(outputs).ok().map(Digest::of);
    }
    let renewed = node.policy.max_age.map_or(0, |_| created_ms);
    Some(Digest::of_parts([&key?.0, &renewed.to_le_bytes()[..], outcome.details.as_bytes()]))
}

/// A node on its way to being settled.
pub(super) struct Task<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) node: &'a Node,
    pub(super) job: Option<&'a dyn Job>,
    /// Those that gate it, by id.
    pub(super) dependencies: Vec<(&'a Node, Edge, &'a NodeResult)>,
}

impl Run<'_> {
    pub(super) async fn settle(&self, id: NodeId) -> NodeResult {
        let node = self.graph.node(id);
        let job = node.job.lock().take();
        let gates = self.graph.dependencies(id).filter(|(edge, _)| *edge != Edge::After);
        let mut dependencies: Vec<_> = gates
            .filter_map(|(edge, id)| Some((self.graph.node(id), edge, self.settled[id.index()].get()?)))
            .collect();
        dependencies.sort_by_key(|(node, edge, _)| (*edge != Edge::Reads).then_some(&node.id));
        let before = self.graph.dependencies(id).filter_map(|(_, id)| self.settled[id.index()].get());
        let since = before.fold(self.first_epoch, |since, settled| since.max(settled.written_by));
        let task = Task { run: self, node, job: job.as_deref(), dependencies };
        let mut settling = pin!(task.settle(since));
        let guarded = poll_fn(|waker| {
            catch_unwind(AssertUnwindSafe(|| settling.as_mut().poll(waker))).unwrap_or_else(|_| {
                Poll::Ready(Err(anyhow!("rowmake hit an internal error; please report it")))
            })
        });
        let mut settled = guarded.await.unwrap_or_else(|error| NodeResult::of(node, failure(&error)));
        if settled.written_by == 0 {
            settled.written_by = self.cache.files.epoch();
        }
        settled
    }
}

fn failure(error: &anyhow::Error) -> Outcome {
    Outcome { transient: error.is::<super::Transient>(), ..Outcome::with(Status::Fail, format!("{error:#}")) }
}

impl<'a> Task<'a> {
    /// A hit needs to see the files only as its ancestors left them, in the epoch `since`. So what runs
    /// elsewhere in the graph does not make it look again.
    async fn settle(&self, since: u64) -> Result<NodeResult> {
        if let Some(held_back) = self.held_back() {
            return Ok(held_back);
        }
        if self.run.options.dry_run {
            return self.forecast();
        }
        let (cache, key) = (self.run.cache, self.key_since(since)?);
        let Some(job) = self.job else {
            return Ok(NodeResult { written_by: since, ..self.group(&key) });
        };
        let digest = key.digest();
        if let Some((entry, outcome)) = self.usable(&key, cache.get(digest))
            && cache.outputs_are(&self.node.outputs, &entry.outputs, since)
        {
            return Ok(NodeResult { written_by: since, ..self.hit(&key, digest, &entry, outcome) });
        }
        let key = if since == cache.files.epoch() { key } else { self.key()? };
        Box::pin(self.settle_miss(job, key)).await
    }

    async fn settle_miss(&self, job: &dyn Job, key: Key<'_>) -> Result<NodeResult> {
        let digest = key.digest();
        let mut claim = match self.claim().await {
            Ok(claim) => claim,
            Err(stopped) => return Ok(*stopped),
        };
        // Another run may have done the node while this one waited.
        if let Some((entry, outcome)) = self.usable(&key, self.run.cache.get_latest(digest))
            && self.restore(&entry)
        {
            return Ok(self.hit(&key, digest, &entry, outcome));
        }
        if self.run.cache.shared.is_some()
            && self.fetch_shared(&key, digest).await
            && let Some((entry, outcome)) = self.usable(&key, self.run.cache.get_latest(digest))
            && self.restore(&entry)
        {
            return Ok(self.hit(&key, digest, &entry, outcome));
        }
        if let Some(stopped) = self.stopped() {
            return Ok(stopped);
        }
        claim.journal(&self.node.name);
        self.execute(job, &key).await
    }

    fn gates(&self) -> impl Iterator<Item = &(&'a Node, Edge, &'a NodeResult)> {
        self.dependencies.iter().filter(|(_, edge, _)| *edge != Edge::Gathers)
    }

    /// The dependencies that are in its key.
    fn needed(&self) -> impl Iterator<Item = &(&'a Node, Edge, &'a NodeResult)> {
        self.dependencies.iter().filter(|(_, edge, _)| matches!(edge, Edge::Needs | Edge::Gathers))
    }

    fn held_back(&self) -> Option<NodeResult> {
        let status = |settled: &NodeResult| settled.outcome.status;
        if let Some((dependency, _, settled)) = self.gates().find(|(.., it)| !status(it).is_success()) {
            let culprit = match status(settled) {
                Status::Fail => Some(dependency.name.clone()),
                _ => settled.culprit.clone(),
            };
            let message = culprit.as_ref().map(|name| format!("blocked by {name}, which failed"));
            let message = message.or_else(|| settled.outcome.message.clone());
            let outcome = Outcome { status: Status::Blocked, message, ..Outcome::default() };
            return Some(NodeResult { culprit, ..NodeResult::of(self.node, outcome) });
        }
        if self.run.options.cancel.is_set() {
            return Some(not_run(self.node, "interrupted"));
        }
        // A group is done when its members are, skipped or not.
        self.job?;
        let (_, _, skipped) = self.gates().find(|(.., it)| status(it) == Status::Skip && !it.is_pending())?;
        let outcome =
            Outcome { status: Status::Skip, message: skipped.outcome.message.clone(), ..Outcome::default() };
        Some(NodeResult {
            token: skipped.token,
            cached: skipped.cached,
            ..NodeResult::of(self.node, outcome)
        })
    }

    pub(super) fn key(&self) -> Result<Key<'a>> {
        self.key_since(self.run.cache.files.epoch())
    }

    fn key_since(&self, since: u64) -> Result<Key<'a>> {
        let mut key = Key::new(self.run.cache, self.node.kind, &self.node.outputs);
        (key.node_id, key.notes, key.since) = (&self.node.id, &self.node.policy.notes, since);
        if self.node.policy.never_cache {
            key.unknowable("its target has `cache: false`");
        }
        let mut uncached = None;
        for (dependency, _, settled) in self.needed() {
            match settled.token {
                Some(token) => key.dependency(&dependency.id, token),
                None if settled.is_pending() => {}
                None => _ = uncached.get_or_insert(&dependency.name),
            }
        }
        self.job.map_or(Ok(()), |job| job.describe(&mut key))?;
        // A reason of its own comes first, since that is what the user has to mend.
        uncached.inspect(|name| key.unknowable(format!("it depends on {name}, which is not cached")));
        Ok(key)
    }

    pub(super) fn group(&self, key: &Key) -> NodeResult {
        let token = key.why_not_cached().is_none().then(|| key.digest());
        NodeResult { token, ..NodeResult::of(self.node, Outcome::default()) }
    }

    /// Why a result that is stored under the node's key would not do.
    pub(super) fn objection(&self, key: &Key, stored: Option<&(Entry, Outcome)>) -> Option<String> {
        if self.run.options.force {
            return Some("--force was given".to_owned());
        }
        if let Some(reason) = key.why_not_cached() {
            return Some(format!("it is never cached: {reason}"));
        }
        let (entry, outcome) = stored?;
        let age = || Duration::from_millis(now_ms().saturating_sub(entry.created_ms));
        if self.node.policy.max_age.is_some_and(|max_age| age() >= max_age) {
            return Some("its result is older than its max_age".to_owned());
        }
        (!self.job?.still_holds(outcome)).then(|| "what it wrote outside the cache is gone".to_owned())
    }

    pub(super) fn usable(&self, key: &Key, stored: Option<(Entry, Outcome)>) -> Option<(Entry, Outcome)> {
        stored.filter(|stored| self.objection(key, Some(stored)).is_none())
    }

    pub(super) fn hit(&self, key: &Key, digest: Digest, entry: &Entry, outcome: Outcome) -> NodeResult {
        let latest = self.run.cache.history.latest(self.node.identity());
        if latest.is_none_or(|latest| latest.key != digest.short()) {
            let micros = latest.map_or(0, |latest| latest.micros);
            let _ = self.run.cache.record_history(self.node.identity(), digest, micros, &key.parts());
        }
        let token = token(self.node, Some(digest), entry.created_ms, &entry.outputs, &outcome);
        NodeResult { cached: true, token, ..NodeResult::of(self.node, outcome) }
    }

    /// The result of a node that may not start any more.
    fn stopped(&self) -> Option<NodeResult> {
        let interrupted = self.run.options.cancel.is_set().then_some("interrupted");
        let why = interrupted.or(self.run.halted.load(Relaxed).then_some("stopped after a failure"));
        why.map(|why| not_run(self.node, why))
    }

    /// Says whether the shared cache had the result, which is then in the local one.
    async fn fetch_shared(&self, key: &Key<'_>, digest: Digest) -> bool {
        // What nobody had of a setup they will not have of its tests, and its database is waiting.
        let follows_a_miss = self.node.policy.leaves_live_state
            && self.needed().any(|(node, _, it)| node.policy.leaves_live_state && !it.cached);
        let wanted = !follows_a_miss && self.objection(key, None).is_none();
        let Some(fetch) = self.run.cache.fetch_shared(digest).filter(|_| wanted) else { return false };
        let fault = match self.run.options.cancel.wait(fetch).await {
            Ok(Ok(Fetched::Found(entry))) => match self.run.cache.adopt(digest, &entry, &self.node.outputs) {
                Ok(()) => return true,
                Err(error) => format!("cannot use the shared result of {}: {error}", self.node.name),
            },
            Ok(Ok(Fetched::Damaged)) => {
                format!("the shared result of {} is damaged, so it runs again", self.node.name)
            }
            Ok(Err(error)) => error.to_string(),
            Ok(Ok(Fetched::Nothing)) | Err(_) => return false,
        };
        self.run.warn(fault);
        false
    }

    /// Waits while another run does the node, unless this run is stopped first.
    async fn claim(&self) -> Result<Claim<'a>, Box<NodeResult>> {
        loop {
            if let Some(stopped) = self.stopped() {
                return Err(Box::new(stopped));
            }
            match self.run.cache.try_claim(self.node.identity()) {
                Some(claim) => return Ok(claim),
                // Not on a worker: the other run may be waiting for a node that this one has under way.
                None => _ = self.run.options.cancel.pause(Duration::from_millis(20)).await,
            }
        }
    }

    fn restore(&self, entry: &Entry) -> bool {
        let cache = self.run.cache;
        cache.files.look_again();
        let restored = cache
            .list_outputs(&self.node.outputs)
            .and_then(|now| cache.restore_outputs(&now, &entry.outputs));
        cache.files.look_again();
        restored
            .map_err(|error| self.run.warn(format!("{} runs again: cannot use {error}", self.node.name)))
            .is_ok()
    }

    async fn execute(&self, job: &dyn Job, key: &Key<'_>) -> Result<NodeResult> {
        let (run, node) = (self.run, self.node);
        (run.observer)(Event::Started(node));
        let context = Context {
            node,
            cache: run.cache,
            cancel: &run.options.cancel,
            dependencies: self
                .needed()
                .map(|(node, _, it)| (&*node.id, it.outcome.details.as_str()))
                .collect(),
            is_forced: run.options.force,
            step_base: key.step_base(),
            reuse_steps: self.objection(key, None).is_none() && node.policy.max_age.is_none(),
            idle_workers: &run.idle_workers,
        };
        let ran_because = if run.options.explain {
            self.why_it_runs(key, run.cache.get(key.digest()).as_ref())
        } else {
            Vec::new()
        };
        let start = Instant::now();
        let (mut outcome, mut outputs) = self.attempt(job, &context).await;
        for pause in QUICK_RETRIES {
            if !outcome.transient || run.in_outage.load(Relaxed) || context.cancel.pause(pause).await.is_err()
            {
                break;
            }
            run.warn(format!("{} got no answer from its backend; trying again", node.name));
            let sent = outcome.statements;
            (outcome, outputs) = self.attempt(job, &context).await;
            outcome.statements += sent;
        }
        run.in_outage.fetch_or(outcome.transient, Relaxed);
        for retry in 1..=node.policy.retries {
            if outcome.status != Status::Fail || context.cancel.is_set() {
                break;
            }
            run.warn(format!("{} failed; retry {retry} of {}", node.name, node.policy.retries));
            let sent = outcome.statements;
            (outcome, outputs) = self.attempt(job, &context).await;
            outcome.statements += sent;
        }
        let (duration, created_ms) = (start.elapsed(), now_ms());

        let uncached = key.why_not_cached().map(str::to_owned).or_else(|| self.disturbance(key));
        let digest = uncached.is_none().then(|| key.digest());
        let token = token(node, digest, created_ms, &outputs, &outcome);
        if let Some(digest) = digest {
            let stored = (|| {
                if !outcome.steps.is_empty() {
                    run.cache.put_steps(node.identity(), &std::mem::take(&mut outcome.steps))?;
                }
                if outcome.status.is_success() {
                    run.cache.store_outputs(&outputs)?;
                    run.cache.put(digest, created_ms, outputs, &outcome)?;
                    run.uploads.lock().extend(run.cache.share(digest).map(super::wait::start));
                    run.cache.record_history(
                        node.identity(),
                        digest,
                        duration.as_micros() as u64,
                        &key.parts(),
                    )?;
                }
                std::io::Result::Ok(())
            })();
            stored.unwrap_or_else(|error| run.warn(format!("cannot write the cache: {}", error.kind())));
        }
        Ok(NodeResult {
            started: start - run.began,
            duration,
            ran_because,
            token,
            reasons: Vec::from_iter(uncached),
            ..NodeResult::of(node, outcome)
        })
    }

    /// Runs the job once. It has succeeded only if it was not interrupted and made all its outputs.
    async fn attempt(&self, job: &dyn Job, context: &Context<'_>) -> (Outcome, Vec<Output>) {
        let declared = &self.node.outputs;
        let ran = match clear_outputs(declared).context("cannot clear its outputs") {
            Ok(()) => job.start(context).await,
            Err(error) => Err(error),
        };
        let mut outcome = ran.unwrap_or_else(|error| failure(&error));
        context.cache.files.look_again();
        let outputs = match outcome.status {
            _ if context.cancel.is_set() => {
                outcome.failures.clear();
                Err(Stop::Interrupted.into())
            }
            Status::Pass => {
                context.cache.list_outputs(declared).context("cannot read its outputs").and_then(|outputs| {
                    let missing = declared.iter().find(|path| std::fs::symlink_metadata(path).is_err());
                    missing.map_or(Ok(outputs), |path| {
                        Err(anyhow!("it did not write its declared output {path}"))
                    })
                })
            }
            _ => Ok(Vec::new()),
        };
        let outputs = outputs.unwrap_or_else(|error| {
            (outcome.status, outcome.message) = (Status::Fail, Some(format!("{error:#}")));
            Vec::new()
        });
        (outcome, outputs)
    }

    /// A result made from inputs that changed under it belongs to no key.
    fn disturbance(&self, key: &Key) -> Option<String> {
        let later = self.key().ok();
        if later.as_ref().is_some_and(|later| later.faults != key.faults) {
            return Some("its backend failed to answer while it ran".to_owned());
        }
        if later.as_ref().is_some_and(|later| key.is_undisturbed(later)) {
            return None;
        }
        let changes = later.map(|later| changes(&key.parts(), &later.parts())).unwrap_or_default();
        Some(format!("{} while it ran", changes.first().map_or("an input was written", String::as_str)))
    }
}
