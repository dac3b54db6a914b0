//! Snippets as nodes. Each sees the state that its ancestors leave, and nothing else.
//!
//! The readers of a state share one database. When they are done, one writer inherits it; every other
//! writer replays the ancestors into a database of its own.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    Dialect, Setup,
    execute::{Runner, State, Tally},
    record::{Action, Record, Snippet},
    scan::Scanner,
    scope::Scope,
    states::{EMPTY, StateId, States},
    walk::Visitor,
};
use crate::{
    backend::Effects,
    graph::{Checks, Context, Job, Key, Outcome, Status},
};

/// A database that waits for the snippets that hold this.
type Slot = Arc<Mutex<Option<State>>>;

/// The snippets of one run, dependencies first.
struct Plan {
    snippets: Vec<Planned>,
    states: States,
    setup: Arc<Setup>,
}

struct Planned {
    snippet: Snippet,
    effects: Effects,
    before: StateId,
    after: StateId,
}

impl Planned {
    fn about(&self) -> (&str, &Effects) {
        (self.snippet.id.as_deref().unwrap_or_default(), &self.effects)
    }

    fn writes(&self) -> bool {
        self.before != self.after
    }
}

pub(super) struct SnippetJob {
    plan: Arc<Plan>,
    index: usize,
    /// The database to share or to inherit.
    before: Option<Slot>,
    /// Where to leave the database for dependants.
    after: Option<Slot>,
    /// The readers that must finish before this snippet inherits their database.
    pub(super) waits_for: Vec<usize>,
}

/// `snippets` come with the indices of their dependencies, which are earlier ones.
pub(super) fn jobs(snippets: Vec<(Snippet, Vec<usize>)>, setup: &Arc<Setup>) -> Vec<SnippetJob> {
    let effects: Vec<Effects> = snippets.par_iter().map(|(snippet, _)| effects_of(snippet, setup)).collect();
    let (mut states, mut planned) =
        (States::new(&setup.engine.seed), Vec::<Planned>::with_capacity(snippets.len()));
    let mut edges = Vec::with_capacity(snippets.len());
    for (index, ((snippet, depends), effects)) in snippets.into_iter().zip(effects).enumerate() {
        let before = depends
            .iter()
            .fold(EMPTY, |state, at| states.merge(state, planned[*at].after, |at| planned[at].about()));
        let mut entry = Planned { snippet, effects, before, after: before };
        if entry.effects.writes || states[before].is_fragile() {
            entry.after = states.then(before, index, entry.about());
        }
        if !entry.effects.keeps_to_its_database() {
            states.demand_a_new_engine(entry.after);
        }
        planned.push(entry);
        edges.push(depends);
    }
    // The heir is the writer with the longest line of dependants, since all of those gain from it.
    let mut heights = vec![0; planned.len()];
    for (index, depends) in edges.iter().enumerate().rev() {
        depends.iter().for_each(|at| heights[*at] = heights[*at].max(heights[index] + 1));
    }
    let mut users: FxHashMap<StateId, (Slot, Vec<usize>, Option<usize>)> = FxHashMap::default();
    for (index, entry) in planned.iter().enumerate() {
        let (_, readers, heir) = users.entry(entry.before).or_default();
        if !entry.writes() {
            readers.push(index);
        } else if entry.before != EMPTY
            && !entry.effects.queries_matter
            && heir.is_none_or(|heir| heights[heir] < heights[index])
        {
            *heir = Some(index);
        }
    }
    let plan = Arc::new(Plan { snippets: planned, states, setup: setup.clone() });
    let job = |(index, entry): (usize, &Planned)| {
        let (slot, readers, heir) = &users[&entry.before];
        let inherits = *heir == Some(index);
        SnippetJob {
            plan: plan.clone(),
            index,
            before: (inherits || !entry.writes()).then(|| slot.clone()),
            after: users.get(&entry.after).filter(|_| entry.writes()).map(|(slot, ..)| slot.clone()),
            waits_for: if inherits { readers.clone() } else { Vec::new() },
        }
    };
    plan.snippets.iter().enumerate().map(job).collect()
}

fn effects_of(snippet: &Snippet, setup: &Setup) -> Effects {
    let mut scanner =
        Scanner::new(Scope::examining(Dialect::Snippet, snippet.file.clone(), setup.environment.clone()));
    let mut effects = Effects::default();
    snippet.records.iter().for_each(|record| effects.then(&scanner.scan(record).effects));
    effects.reads.dedup();
    setup.guest.iter().for_each(|guest| guest.forget_unreadable(&mut effects.reads));
    effects
}

impl SnippetJob {
    fn planned(&self) -> &Planned {
        &self.plan.snippets[self.index]
    }

    /// The files and globs that its SQL names.
    pub(super) fn reads(&self) -> &[String] {
        &self.planned().effects.reads.files
    }

    fn run_records(&self, snippet: &Snippet, state: &mut State, context: &Context) -> Tally {
        let mut runner = Runner::new(state, &self.plan.setup, context);
        runner.walk_all(&snippet.records);
        runner.tally
    }

    /// Replays the ancestors. One can fail here although it passed alone, if it clashes with another.
    fn build(&self, tally: &mut Tally, context: &Context) -> Option<State> {
        let (plan, own) = (&self.plan, self.planned());
        let only_reads = own.before == EMPTY && !own.writes();
        let mut state = State::new(&plan.setup, Dialect::Snippet, own.snippet.file.clone(), only_reads);
        if !plan.states[own.after].needs_a_new_engine() {
            state.session.accept_used_engines();
        }
        for index in plan.states.sequence(own.before) {
            let ancestor = &plan.snippets[index];
            let replayed = self.run_records(&ancestor.snippet, &mut state, context);
            tally.statements += replayed.statements;
            // An ancestor's own queries were checked on its own state, and may see more on this one.
            if replayed.derailed {
                tally.checks.failed += 1;
                tally.fault = replayed.fault;
                tally.failures = replayed.failures.into_iter().next_back().into_iter().collect();
                tally.failures.iter_mut().for_each(|failure| {
                    failure.message += &format!(", while replaying `{}` as setup", ancestor.about().0)
                });
                return None;
            }
        }
        Some(state)
    }

    fn write(&self, tally: &mut Tally, context: &Context) -> Option<()> {
        let inherited = self.before.as_ref().and_then(|slot| slot.lock().take());
        let mut state = inherited.or_else(|| self.build(tally, context))?;
        tally.add(self.run_records(&self.planned().snippet, &mut state, context));
        if let Some(slot) = self.after.as_ref().filter(|_| tally.failures.is_empty()) {
            slot.lock().get_or_insert(state);
        }
        Some(())
    }

    fn read(&self, slot: &Slot, tally: &mut Tally, context: &Context) -> Option<()> {
        let own = self.planned();
        let mut shared = slot.lock();
        if shared.is_none() {
            *shared = self.build(tally, context);
        }
        let state = shared.as_mut()?;
        // Settings and temporary tables live on one connection, so the readers of such a state take turns.
        match (!self.plan.states[own.before].session).then(|| state.fork().ok()).flatten() {
            Some(mut fork) => {
                drop(shared);
                tally.add(self.run_records(&own.snippet, &mut fork, context));
            }
            None => {
                tally.add(self.run_records(&own.snippet, state, context));
                drop(shared);
            }
        }
        slot.lock().take_if(|_| tally.derailed);
        Some(())
    }
}

impl Job for SnippetJob {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let (Planned { snippet, effects, before, .. }, setup) = (self.planned(), &self.plan.setup);
        setup.describe(key, Dialect::Snippet)?;
        key.define("the snippet", postcard::to_vec(&(&snippet.id, &snippet.backends, &snippet.records))?);
        key.define("the order of its setup", self.plan.states[*before].digest);
        effects.reads.describe(key, setup.vouched());
        let reads_docs = |record: &Record| matches!(&record.action, Action::Sql(sql) if sql.language.reads_docs(&sql.text));
        if snippet.records.iter().any(reads_docs) {
            key.define("the built-in docs", setup.tools.map_or("", |tools| tools.docs_digest()));
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let (own, names) = (self.planned(), self.plan.setup.names(Dialect::Snippet));
        let backends = &own.snippet.backends;
        if !backends.is_empty()
            && !backends.iter().any(|wanted| names.iter().any(|name| name.eq_ignore_ascii_case(wanted)))
        {
            let checks = Checks { skipped: own.snippet.records.len() as u64, ..Checks::default() };
            return Ok(Outcome {
                checks,
                ..Outcome::with(Status::Skip, format!("only for {}", backends.join(", ")))
            });
        }
        let mut tally = Tally::default();
        match self.before.as_ref().filter(|_| !own.writes()) {
            Some(slot) => self.read(slot, &mut tally, context),
            None => self.write(&mut tally, context),
        };
        Ok(tally.into_outcome())
    }
}
