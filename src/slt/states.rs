//! The database states that snippets run on, each a sequence of snippets that write.
//!
//! The sequences form a tree, so a chain of any length takes linear time and space.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{backend::Effects, cache::Digest};

pub(super) type StateId = usize;
pub(super) const EMPTY: StateId = 0;

pub(super) struct State {
    parent: StateId,
    /// The snippet that turns the parent into this state.
    snippet: usize,
    depth: usize,
    /// Of the ids in the sequence.
    pub(super) digest: Digest,
    /// Only the connection that built it sees all of it.
    pub(super) session: bool,
    queries_matter: bool,
    in_transaction: bool,
    /// A snippet in it could tell a used engine from a new one.
    sees_engine: bool,
    /// So could one that may share or inherit its database.
    leads_to_such: bool,
}

impl State {
    /// Whether a query could leave a trace on it, so that no two snippets may share it.
    pub(super) fn is_fragile(&self) -> bool {
        self.queries_matter || self.in_transaction
    }

    pub(super) fn needs_a_new_engine(&self) -> bool {
        self.sees_engine || self.leads_to_such
    }
}

pub(super) struct States {
    states: Vec<State>,
    children: FxHashMap<(StateId, usize), StateId>,
}

impl std::ops::Index<StateId> for States {
    type Output = State;

    fn index(&self, id: StateId) -> &State {
        &self.states[id]
    }
}

impl States {
    pub(super) fn new(seed: &Effects) -> States {
        let queries_matter = seed.queries_matter;
        let empty = State {
            parent: EMPTY,
            snippet: 0,
            depth: 0,
            digest: Digest::default(),
            session: false,
            queries_matter,
            in_transaction: false,
            sees_engine: false,
            leads_to_such: false,
        };
        States { states: vec![empty], children: FxHashMap::default() }
    }

    /// The state after `snippet` has run on `before`.
    pub(super) fn then(
        &mut self,
        before: StateId,
        snippet: usize,
        (id, effects): (&str, &Effects),
    ) -> StateId {
        *self.children.entry((before, snippet)).or_insert_with(|| {
            let parent = &self.states[before];
            self.states.push(State {
                parent: before,
                snippet,
                depth: parent.depth + 1,
                digest: Digest::of_parts([&parent.digest.0, id.as_bytes()]),
                session: parent.session || effects.session,
                queries_matter: parent.queries_matter || effects.queries_matter,
                in_transaction: effects.transaction.unwrap_or(parent.in_transaction),
                sees_engine: parent.sees_engine || !effects.keeps_to_its_database(),
                leads_to_such: false,
            });
            self.states.len() - 1
        })
    }

    /// For the state that such a snippet leaves, and so for all before it.
    pub(super) fn demand_a_new_engine(&mut self, mut state: StateId) {
        while !std::mem::replace(&mut self.states[state].leads_to_such, true) {
            state = self.states[state].parent;
        }
    }

    /// `first`, followed by the snippets of `second` that are not in it yet.
    pub(super) fn merge<'s>(
        &mut self,
        first: StateId,
        second: StateId,
        about: impl Fn(usize) -> (&'s str, &'s Effects),
    ) -> StateId {
        if first == EMPTY {
            return second;
        }
        let (mut left, mut right, mut present, mut missing) =
            (first, second, FxHashSet::default(), Vec::new());
        while left != right {
            if self[left].depth >= self[right].depth {
                present.insert(self[left].snippet);
                left = self[left].parent;
            } else {
                missing.push(self[right].snippet);
                right = self[right].parent;
            }
        }
        if present.is_empty() {
            return second;
        }
        let missing = missing.into_iter().rev().filter(|snippet| !present.contains(snippet));
        missing.fold(first, |state, snippet| self.then(state, snippet, about(snippet)))
    }

    /// The snippets to run, in order, to reach `state`.
    pub(super) fn sequence(&self, state: StateId) -> Vec<usize> {
        let ancestors =
            std::iter::successors(Some(state), |id| Some(self[*id].parent)).take_while(|id| *id != EMPTY);
        let mut sequence: Vec<usize> = ancestors.map(|id| self[id].snippet).collect();
        sequence.reverse();
        sequence
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diamond_replays_each_ancestor_once_in_depends_order() {
        let effects = Effects::default();
        let about = |_| ("id", &effects);
        let mut states = States::new(&effects);
        let base = states.then(EMPTY, 1, about(1));
        let (left, right) = (states.then(base, 2, about(2)), states.then(base, 3, about(3)));
        let (both, reversed) = (states.merge(left, right, about), states.merge(right, left, about));
        assert_eq!((states.sequence(both), states.sequence(reversed)), (vec![1, 2, 3], vec![1, 3, 2]));
        assert_eq!(states.merge(both, reversed, about), both);
        assert_eq!(states.merge(base, both, about), both);
    }
}
