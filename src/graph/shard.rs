//! Splitting a graph between machines, the same way on each.
//!
//! The nodes of one target that depend on each other, such as a setup and its tests, are a unit. Each
//! unit that nothing else needs goes to one shard, which also runs whatever that unit needs.

use std::{cmp::Reverse, collections::BTreeMap, str::FromStr};

use petgraph::{unionfind::UnionFind, visit::EdgeRef};

use super::{Graph, NodeId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    /// From 1 to `count`.
    index: usize,
    count: usize,
}

const MAX_SHARDS: usize = 10_000;

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Shard, String> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.filter(|(index, count)| (1..=*count).contains(index) && *count <= MAX_SHARDS);
        shard
            .map(|(index, count)| Shard { index, count })
            .ok_or(format!("expected I/N, with I from 1 to N and N up to {MAX_SHARDS}"))
    }
}

impl Graph {
    pub fn into_shard(self, shard: Shard) -> Graph {
        let mut units = UnionFind::<usize>::new(self.inner.node_count());
        for edge in self.inner.edge_references() {
            let (from, to) = (self.node(edge.source()), self.node(edge.target()));
            if from.target == to.target && !from.is_group() && !to.is_group() {
                units.union(edge.source().index(), edge.target().index());
            }
        }
        let unit = |id: NodeId| units.find(id.index());
        let jobs = || self.nodes().filter(|(_, node)| !node.is_group());
        let outside = jobs().flat_map(|(id, _)| self.dependencies(id).map(move |(_, needed)| (id, needed)));
        let needed =
            self.closure(outside.filter(|(id, needed)| unit(*id) != unit(*needed)).map(|(_, needed)| needed));

        // Only the definitions count, and no measured time, which would differ between machines.
        let mut by_unit = BTreeMap::<usize, (u128, Vec<NodeId>)>::new();
        for (id, node) in jobs() {
            let (weight, members) = by_unit.entry(unit(id)).or_default();
            *weight += node.job.lock().as_ref().map_or(0, |job| job.estimate().as_micros());
            members.push(id);
        }
        let mut free: Vec<_> = by_unit
            .into_values()
            .filter(|(_, members)| !members.iter().all(|id| needed[id.index()]))
            .collect();
        free.sort_by_key(|(weight, members)| (Reverse(*weight), members[0]));
        let mut loads: std::collections::BinaryHeap<_> =
            (1..=shard.count).map(|index| Reverse((0, index))).collect();
        let mut own = Vec::new();
        for (weight, members) in free {
            if let Some(mut lightest) = loads.peek_mut() {
                let Reverse((load, index)) = &mut *lightest;
                *load += weight.max(1);
                own.extend(members.into_iter().filter(|_| *index == shard.index));
            }
        }
        let kept = self.closure(own.into_iter());
        Graph {
            inner: self
                .inner
                .filter_map_owned(|id, node| kept[id.index()].then_some(node), |_, edge| Some(edge)),
        }
    }

    /// For each node, whether it is one of `starts` or one of them depends on it.
    fn closure(&self, starts: impl Iterator<Item = NodeId>) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.inner.node_count()], starts.collect::<Vec<_>>());
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut reached[id.index()], true) {
                pending.extend(self.dependencies(id).map(|(_, needed)| needed));
            }
        }
        reached
    }
}
