//! Values on one set of rows: which joins they need, and in how many steps they are computed.
//!
//! Everything goes into one `SELECT` when it can. A further step, which passes on all columns of the one
//! before, comes only for a window, for a collapse with parameters, or when an expression would otherwise
//! grow too deep or be repeated at length.

use std::mem;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Planner,
    render::{Render, unbracketed},
    text::{Names, SqlQuery},
};
use crate::featureql::{
    dag::{Children, NodeId, Op},
    error::{Checked, Fault, code},
};

/// An expression that is read twice becomes a column beyond this many nodes.
const REPEATED_SIZE: usize = 64;
/// Any expression becomes a column beyond this height; engines refuse much deeper ones.
const HEIGHT: usize = 100;

/// The rows, and the values that come with them.
#[derive(Default)]
pub struct Base {
    pub from: Vec<String>,
    pub values: FxHashMap<NodeId, String>,
    pub scans: Vec<Scan>,
    pub conditions: Vec<String>,
    /// How many groupings made these rows.
    pub level: usize,
}

/// A source that is among the rows' own relations.
pub struct Scan {
    pub source: usize,
    pub alias: String,
    pub keys: Vec<NodeId>,
    /// A condition without which a lookup finds nothing.
    pub has_key: Option<String>,
}

impl Base {
    pub fn cross_join(&mut self, relation: String) {
        self.from.push(if self.from.is_empty() { relation } else { format!("CROSS JOIN {relation}") });
    }

    /// Two relations that give the same input must agree on it.
    pub fn set(&mut self, input: NodeId, value: String) {
        match self.values.get(&input) {
            Some(known) => self.conditions.push(format!("{known} = {value}")),
            None => drop(self.values.insert(input, value)),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    /// Written out wherever it is read.
    #[default]
    Inline,
    /// A column of the base or of a join.
    Column,
    /// Computed in one step and read in later ones.
    Stored,
}

#[derive(Clone, Copy, Default)]
struct Placement {
    kind: Kind,
    uses: usize,
    size: usize,
    height: usize,
    /// The first step that can write it.
    step: usize,
}

impl Placement {
    fn readable_from(&self) -> usize {
        self.step + usize::from(self.kind == Kind::Stored)
    }
}

/// What makes lookups or collapses share a join, beside their arguments.
#[derive(PartialEq, Eq, Hash)]
enum Joined {
    Source(usize),
    /// Children, keys, parameters, and the aggregate itself where it cannot share its rows.
    Grain(Children, Vec<NodeId>, Vec<NodeId>, Option<NodeId>),
}

#[derive(Default)]
struct Step {
    name: String,
    /// The nodes of each join.
    joins: Vec<Vec<NodeId>>,
    conditions: Vec<NodeId>,
    /// What later steps read of this one.
    passed_on: Vec<NodeId>,
}

struct Frame<'f, 'a, 'p> {
    planner: &'f mut Planner<'a, 'p>,
    base: Base,
    partition: Option<NodeId>,
    placed: FxHashMap<NodeId, Placement>,
    steps: Vec<Step>,
    /// The step being written.
    current: usize,
    column_names: FxHashMap<NodeId, String>,
    names: Names,
    /// The SQL of shared nodes in the current step.
    written: FxHashMap<NodeId, String>,
}

impl Planner<'_, '_> {
    /// A query with an unnamed column for each root. Windows are also partitioned by `partition`.
    pub(super) fn frame(
        &mut self,
        base: Base,
        roots: &[NodeId],
        conditions: &[NodeId],
        partition: Option<NodeId>,
    ) -> Checked<SqlQuery> {
        let mut frame = Frame {
            planner: self,
            base,
            partition,
            placed: FxHashMap::default(),
            steps: Vec::new(),
            current: 0,
            column_names: FxHashMap::default(),
            names: Names::default(),
            written: FxHashMap::default(),
        };
        let nodes = frame.count_uses(&[roots, conditions].concat())?;
        frame.place(&nodes, roots, conditions);
        frame.write(roots)
    }
}

impl Frame<'_, '_, '_> {
    /// The nodes that are evaluated, sorted so that each follows its arguments.
    fn count_uses(&mut self, roots: &[NodeId]) -> Checked<Vec<NodeId>> {
        let mut nodes = Vec::new();
        for &root in roots.iter().chain(&self.partition.clone()) {
            let mut pending = vec![(root, 1)];
            while let Some((id, times)) = pending.pop() {
                let placement = self.placed.entry(id).or_default();
                placement.uses += times;
                if placement.uses > times {
                    continue;
                }
                nodes.push(id);
                if self.read_from_base(id) {
                    continue;
                }
                let (dag, dialect) = (&self.planner.dag, self.planner.dialect);
                let args = dag[id].args.iter().copied();
                match &dag[id].op {
                    Op::Input(_) => return Err(self.not_grouped(id, root)),
                    Op::Aggregate(_) if dag.facts(id).level <= self.base.level => {
                        return Err(self.not_grouped(id, root));
                    }
                    Op::Aggregate(call) | Op::Window(call) => {
                        pending.extend(args.take(call.evaluated()).map(|arg| (arg, 1)))
                    }
                    Op::Call(signature) => {
                        let template = dialect.translation(signature).unwrap_or_default();
                        pending.extend(
                            args.enumerate().map(|(at, arg)| (arg, super::render::mentions(template, at))),
                        );
                    }
                    Op::Lookup { .. } | Op::Collapse(_) => pending.extend(args.map(|arg| (arg, 2))),
                    _ => pending.extend(args.map(|arg| (arg, 1))),
                }
            }
        }
        nodes.sort_unstable();
        Ok(nodes)
    }

    fn read_from_base(&mut self, id: NodeId) -> bool {
        let node = &self.planner.dag[id];
        if let Op::Lookup { source, column } = node.op
            && let Some(scan) =
                self.base.scans.iter().find(|scan| scan.source == source && scan.keys == node.args)
        {
            let value = self.planner.source_column(source, &scan.alias, column);
            let guarded =
                scan.has_key.as_ref().map(|has_key| format!("CASE WHEN {has_key} THEN {value} END"));
            self.base.values.insert(id, guarded.unwrap_or(value));
        }
        self.base.values.contains_key(&id)
    }

    fn not_grouped(&self, node: NodeId, root: NodeId) -> Fault {
        let subject = if self.planner.dag.label(root).is_some() { root } else { node };
        let (name, span) = self.planner.describe(subject, &[root]);
        let hint = "add it to each aggregate's GROUP BY, or keep these rows and use KEY.RELATED(aggregate GROUP BY \
            FOREIGN_KEY) or a window";
        Fault::new(
            code::GRAIN,
            span,
            format!("{name} reads a value that is neither grouped by nor aggregated"),
            hint,
        )
    }

    fn place(&mut self, nodes: &[NodeId], roots: &[NodeId], conditions: &[NodeId]) {
        let dag = &self.planner.dag;
        let mut joins = IndexMap::<(Joined, &[NodeId]), Vec<NodeId>>::new();
        let mut after_windows = 0;
        for &id in nodes {
            let (node, uses) = (&dag[id], self.placed[&id].uses);
            let mut own = Placement { uses, size: 1, ..Placement::default() };
            if self.base.values.contains_key(&id) {
                self.placed.insert(id, Placement { kind: Kind::Column, ..own });
                continue;
            }
            for (at, below) in
                node.args.iter().enumerate().filter_map(|(at, arg)| Some((at, self.placed.get(arg)?)))
            {
                own.step = own.step.max(below.readable_from());
                if below.kind == Kind::Inline {
                    let times = match &node.op {
                        Op::Call(signature) => super::render::mentions(
                            self.planner.dialect.translation(signature).unwrap_or_default(),
                            at,
                        ),
                        _ => 1,
                    };
                    (own.size, own.height) =
                        (own.size + below.size * times, own.height.max(below.height + 1));
                } else {
                    own.size += 1;
                }
            }
            own.kind = match &node.op {
                Op::Lookup { source, .. } => {
                    joins.entry((Joined::Source(*source), &node.args)).or_default().push(id);
                    Kind::Column
                }
                Op::Collapse(collapse) => {
                    let alone = dag.facts(collapse.aggregate).level > 1 || !collapse.conditions.is_empty();
                    let (keys, parameters) =
                        (dag.parts(collapse.aggregate).keys, collapse.parameters.clone());
                    let grain =
                        Joined::Grain(collapse.children.clone(), keys, parameters, alone.then_some(id));
                    joins.entry((grain, &node.args)).or_default().push(id);
                    own.step += usize::from(!collapse.parameters.is_empty());
                    Kind::Column
                }
                Op::Window(_) => {
                    after_windows = after_windows.max(own.step + 1);
                    Kind::Stored
                }
                Op::Aggregate(_) => Kind::Inline,
                _ if own.height >= HEIGHT || (uses > 1 && own.size > REPEATED_SIZE) => Kind::Stored,
                _ => Kind::Inline,
            };
            self.placed.insert(id, own);
        }
        let last =
            roots.iter().chain(conditions).map(|root| self.placed[root].readable_from()).max().unwrap_or(0);
        self.steps.resize_with(last + 1, Step::default);
        for nodes in joins.into_values() {
            self.steps[self.placed[&nodes[0]].step].joins.push(nodes);
        }
        for condition in conditions {
            self.steps[self.placed[condition].readable_from().max(after_windows)].conditions.push(*condition);
        }
        for step in &mut self.steps[..last] {
            step.name = self.planner.names.fresh("step_", "rows");
        }
    }

    /// From the last step back, since a step passes on only what later ones turn out to read.
    fn write(mut self, roots: &[NodeId]) -> Checked<SqlQuery> {
        let mut earlier_ctes = mem::take(&mut self.planner.steps);
        self.current = self.steps.len() - 1;
        let mut last = self.step_rows()?;
        for &root in roots {
            last.columns.push(unbracketed(self.operand(root)?));
        }
        let mut ctes = vec![mem::take(&mut self.planner.steps)];
        while self.current > 0 {
            self.current -= 1;
            self.written.clear();
            let mut query = self.step_rows()?;
            query.columns.extend(self.previous().map(|previous| format!("{previous}.*")));
            for id in mem::take(&mut self.steps[self.current].passed_on) {
                let value = match self.placed[&id].kind {
                    Kind::Stored => unbracketed(self.expression(id)?),
                    _ => self.base.values[&id].clone(),
                };
                query.columns.push(format!("{value} AS {}", self.column_names[&id]));
            }
            if query.columns.is_empty() {
                query.columns.push(format!("1 AS {}", self.names.fresh("", "one_row")));
            }
            self.planner.step(&self.steps[self.current].name, &query)?;
            ctes.push(mem::take(&mut self.planner.steps));
        }
        earlier_ctes.extend(ctes.into_iter().rev().flatten());
        self.planner.steps = earlier_ctes;
        Ok(last)
    }

    fn previous(&self) -> Option<&str> {
        Some(&self.steps[self.current.checked_sub(1)?].name)
    }

    /// The current step's `FROM` and `WHERE`.
    fn step_rows(&mut self) -> Checked<SqlQuery> {
        let mut query = SqlQuery::default();
        match self.previous() {
            Some(previous) => query.from.push(previous.to_owned()),
            None => {
                (query.from, query.conditions) =
                    (mem::take(&mut self.base.from), mem::take(&mut self.base.conditions))
            }
        }
        let (joins, conditions) = (
            mem::take(&mut self.steps[self.current].joins),
            mem::take(&mut self.steps[self.current].conditions),
        );
        if query.from.is_empty() && !(joins.is_empty() && conditions.is_empty()) {
            query.from.push("(SELECT 1 AS one) AS one_row".to_owned());
        }
        let required = self.required_joins(&joins, &conditions);
        for (nodes, required) in joins.iter().zip(required) {
            self.join(nodes, required, &mut query)?;
        }
        for condition in conditions {
            query.conditions.push(self.operand(condition)?);
        }
        Ok(query)
    }

    /// For each join, whether the conditions drop every row that finds nothing in it. An inner join gives the
    /// same rows then, and leaves the engine free to reorder it.
    fn required_joins(&self, joins: &[Vec<NodeId>], conditions: &[NodeId]) -> Vec<bool> {
        let dag = &self.planner.dag;
        let mut not_null: FxHashSet<NodeId> = conditions.iter().copied().collect();
        for condition in conditions.iter().map(|&condition| &dag[condition]) {
            let Op::Call(signature) = condition.op else { continue };
            match signature.function {
                "=" | "<>" | "<" | "<=" | ">" | ">=" | "LIKE" | "ILIKE" | "BETWEEN" | "IS NOT NULL" => {
                    not_null.extend(&condition.args)
                }
                "IN" => not_null.extend(condition.args.first()),
                _ => {}
            }
        }
        let mut required = vec![false; joins.len()];
        for (index, nodes) in joins.iter().enumerate().rev() {
            let first = &dag[nodes[0]];
            if matches!(first.op, Op::Lookup { .. }) && nodes.iter().any(|node| not_null.contains(node)) {
                required[index] = true;
                not_null.extend(&first.args);
            }
        }
        required
    }

    fn join(&mut self, nodes: &[NodeId], required: bool, query: &mut SqlQuery) -> Checked<()> {
        self.planner.count_join()?;
        let first = self.planner.dag[nodes[0]].clone();
        let values: Vec<String> = first.args.iter().map(|&arg| self.operand(arg)).collect::<Checked<_>>()?;
        let (mut columns, mut aggregates) = (Vec::new(), Vec::new());
        for &node in nodes {
            match &self.planner.dag[node].op {
                Op::Lookup { column, .. } => columns.push(*column),
                Op::Collapse(collapse) => aggregates.push(collapse.aggregate),
                _ => {}
            }
        }
        let columns = match first.op {
            Op::Lookup { source, .. } => {
                let (relation, alias) = self.planner.source_relation(source, &query.from);
                let equal =
                    |(key, value)| format!("{} = {value}", self.planner.source_column(source, &alias, key));
                let equal: Vec<String> = values.iter().enumerate().map(equal).collect();
                let kind = if required { "JOIN" } else { "LEFT JOIN" };
                let mark = self.planner.note_lookup(source, &values, query);
                query.from.push(format!("{kind} {relation} ON {}{mark}", equal.join(" AND ")));
                query.conditions.extend(self.planner.guard(source, &alias, &values));
                columns.into_iter().map(|column| self.planner.source_column(source, &alias, column)).collect()
            }
            Op::Collapse(collapse) => {
                let outer = self.previous().unwrap_or_default().to_owned();
                let (joins, columns) = self.planner.join_collapses(&collapse, aggregates, &values, &outer)?;
                query.from.extend(joins);
                columns
            }
            _ => Vec::new(),
        };
        self.base.values.extend(nodes.iter().copied().zip(columns));
        Ok(())
    }
}

impl<'a, 'p> Render<'a, 'p> for Frame<'_, 'a, 'p> {
    fn planner(&mut self) -> &mut Planner<'a, 'p> {
        self.planner
    }

    fn partition(&self) -> Option<NodeId> {
        self.partition
    }

    fn operand(&mut self, id: NodeId) -> Checked<String> {
        let Placement { kind, uses, step, .. } = self.placed[&id];
        if kind == Kind::Inline {
            if let Some(sql) = self.written.get(&id) {
                return self.planner.counted(sql.clone());
            }
            let sql = self.expression(id)?;
            if uses > 1 {
                self.written.insert(id, sql.clone());
            }
            return Ok(sql);
        }
        if step == self.current {
            return Ok(self.base.values[&id].clone());
        }
        if !self.column_names.contains_key(&id) {
            self.column_names.insert(id, self.planner.column_name(&mut self.names, id, "value"));
            self.steps[step].passed_on.push(id);
        }
        Ok(format!("{}.{}", self.previous().unwrap_or_default(), self.column_names[&id]))
    }
}
