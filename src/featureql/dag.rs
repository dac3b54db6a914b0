//! The typed form of a query: a graph in which equal expressions are one node.
//!
//! A many-to-one `RELATED` leaves no trace here, as it only swaps an input for a key. Everything that
//! changes grain inside an expression is a [`Collapse`].

use std::{ops::Index, rc::Rc};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    Identifier, Literal, Origin, Signature, Span, Type,
    syntax::ast::{Direction, Frame},
};

/// A node's arguments have smaller ids than it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(usize);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    Literal(Literal),
    /// An integer whose width does not matter where it stands.
    Narrow(Literal),
    Input(usize),
    Call(&'static Signature),
    /// Conditions and results in turn, then the result otherwise.
    Case,
    Cast {
        or_null: bool,
    },
    Array,
    Row,
    Field(usize),
    FieldOfEach(usize),
    /// A column of the source's row whose keys are the arguments.
    Lookup {
        source: usize,
        column: usize,
    },
    Aggregate(Rc<Reduction>),
    Window(Rc<Reduction>),
    /// Its arguments are the values for the aggregate's keys, then those for its parameters.
    Collapse(Rc<Collapse>),
}

/// An aggregate or window call, and how its node's arguments divide.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub signature: &'static Signature,
    pub distinct: bool,
    pub arguments: usize,
    pub filtered: bool,
    pub keys: usize,
    pub order: Vec<Direction>,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, Default)]
pub struct Parts {
    pub arguments: Vec<NodeId>,
    pub filter: Option<NodeId>,
    /// Of `GROUP BY` or `PARTITION BY`.
    pub keys: Vec<NodeId>,
    pub order: Vec<(NodeId, Direction)>,
    /// Never evaluated. It ties a call such as `COUNT(*)` to the rows of its `TRANSFORM`.
    pub anchor: Option<NodeId>,
}

impl Reduction {
    pub fn plain(signature: &'static Signature) -> Reduction {
        let order = Vec::new();
        Reduction { signature, distinct: false, arguments: 0, filtered: false, keys: 0, order, frame: None }
    }

    /// How many arguments are evaluated.
    pub fn evaluated(&self) -> usize {
        self.arguments + usize::from(self.filtered) + self.keys + self.order.len()
    }
}

/// An aggregate over rows of its own, looked up by key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Collapse {
    pub aggregate: NodeId,
    pub children: Children,
    /// Inputs of the aggregate that take their value from the outer row.
    pub parameters: Vec<NodeId>,
    pub conditions: Vec<NodeId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Children {
    /// Every combination of these bindings' rows that agrees on the inputs they share.
    Bindings(Vec<usize>),
    /// The elements of the array that is the first parameter.
    Elements { element: NodeId, place: NodeId },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub args: Vec<NodeId>,
    pub ty: Type,
}

/// What follows from a node and all below it.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// Sorted.
    pub inputs: Rc<[NodeId]>,
    /// How many aggregations of the query's own rows lie below it.
    pub level: usize,
    /// The same, counting those inside a [`Collapse`].
    pub grains: usize,
    pub windowed: bool,
    /// It reads a source or other rows.
    pub relational: bool,
    /// Its size as a tree.
    pub size: usize,
}

/// A relation read by key. Declarations with the same origin and keys are one source.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub origin: Origin,
    /// The keys come first.
    pub columns: IndexSet<(Identifier, Type), FxBuildHasher>,
    pub keys: usize,
    /// What its first declaration binds the keys to.
    pub declared_keys: Vec<NodeId>,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub struct Binding {
    pub inputs: Vec<NodeId>,
    pub rows: Rows,
    pub span: Span,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Rows {
    /// Values written out. `place` is an input that numbers the rows.
    Listed { rows: Vec<Vec<NodeId>>, place: NodeId },
    /// Values computed from each `element` of an array.
    Elements { array: NodeId, element: NodeId, values: Vec<NodeId>, place: NodeId },
    /// With no names, the columns are taken by position.
    Columns { origin: Origin, names: Vec<Identifier> },
    /// Every value of these key columns.
    Keys { source: usize, columns: Vec<usize> },
}

#[derive(Debug, Clone)]
pub struct Output {
    pub name: String,
    pub node: NodeId,
}

/// The rows that a query returns.
#[derive(Debug, Clone, Default)]
pub struct Select {
    pub outputs: Vec<Output>,
    pub distinct: bool,
    pub bindings: Vec<usize>,
    pub conditions: Vec<NodeId>,
    pub order: Vec<(NodeId, Direction)>,
    pub limit: Option<u64>,
    pub offset: Option<u64>,
    pub span: Span,
}

#[derive(Debug, Default)]
pub struct Dag {
    nodes: IndexSet<Node, FxBuildHasher>,
    facts: Vec<Facts>,
    pub sources: Vec<Source>,
    pub bindings: Vec<Binding>,
    /// A feature that a node is the value of, for messages and column names.
    pub labels: FxHashMap<NodeId, (Rc<str>, Span)>,
    /// Effort spent so far, to hold against the limit on operations.
    pub work: usize,
}

impl Index<NodeId> for Dag {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Dag {
    pub fn add(&mut self, op: Op, args: Vec<NodeId>, ty: Type) -> NodeId {
        let (index, is_new) = self.nodes.insert_full(Node { op, args, ty });
        if is_new {
            let facts = self.derive(NodeId(index));
            self.facts.push(facts);
        }
        NodeId(index)
    }

    fn derive(&mut self, id: NodeId) -> Facts {
        let node = &self.nodes[id.0];
        let mut facts = Facts { size: 1, ..Facts::default() };
        for below in node.args.iter().map(|arg| &self.facts[arg.0]) {
            if facts.inputs.is_empty() {
                facts.inputs = below.inputs.clone();
            } else if below.inputs.iter().any(|input| facts.inputs.binary_search(input).is_err()) {
                let mut inputs = [&*facts.inputs, &*below.inputs].concat();
                inputs.sort();
                inputs.dedup();
                self.work += inputs.len() / 8;
                facts.inputs = inputs.into();
            }
            facts.level = facts.level.max(below.level);
            facts.grains = facts.grains.max(below.grains);
            facts.windowed |= below.windowed;
            facts.relational |= below.relational;
            facts.size = facts.size.saturating_add(below.size);
        }
        match &node.op {
            Op::Input(_) => facts.inputs = Rc::new([id]),
            Op::Lookup { .. } => facts.relational = true,
            Op::Window(_) => (facts.windowed, facts.relational) = (true, true),
            Op::Aggregate(_) => {
                (facts.level, facts.grains, facts.relational) = (facts.level + 1, facts.grains + 1, true);
            }
            Op::Collapse(collapse) => {
                let inside = collapse.conditions.iter().chain([&collapse.aggregate]);
                facts.grains = inside.fold(facts.grains, |most, node| most.max(self.facts[node.0].grains));
                facts.relational = true;
            }
            _ => {}
        }
        facts
    }

    pub fn facts(&self, id: NodeId) -> &Facts {
        &self.facts[id.0]
    }

    /// Whether it has one value whatever the rows are.
    pub fn is_constant(&self, id: NodeId) -> bool {
        let facts = self.facts(id);
        facts.inputs.is_empty() && facts.level == 0 && !facts.windowed
    }

    pub fn depends_on(&self, id: NodeId, input: NodeId) -> bool {
        self.facts(id).inputs.binary_search(&input).is_ok()
    }

    pub fn input(&mut self, ty: Type) -> NodeId {
        self.add(Op::Input(self.nodes.len()), Vec::new(), ty)
    }

    pub fn literal(&mut self, literal: Literal, ty: Type) -> NodeId {
        self.add(Op::Literal(literal), Vec::new(), ty)
    }

    pub fn text(&mut self, text: impl Into<String>) -> NodeId {
        self.literal(Literal::Text(text.into()), Type::Varchar)
    }

    pub fn integer(&mut self, value: impl ToString) -> NodeId {
        self.literal(Literal::Integer(value.to_string()), Type::Bigint)
    }

    /// A field of a row. It is the field's own node when the row is built in the query.
    pub fn field(&mut self, row: NodeId, index: usize) -> NodeId {
        match &self[row] {
            Node { op: Op::Row, args, .. } => args[index],
            Node { ty, .. } => {
                let ty = ty.fields().map_or(Type::Null, |fields| fields[index].ty.clone());
                self.add(Op::Field(index), vec![row], ty)
            }
        }
    }

    pub fn reduce(&mut self, op: fn(Rc<Reduction>) -> Op, call: Reduction, parts: Parts, ty: Type) -> NodeId {
        let (sorted, order): (Vec<_>, _) = parts.order.into_iter().unzip();
        let (arguments, filtered, keys) = (parts.arguments.len(), parts.filter.is_some(), parts.keys.len());
        let args = parts.arguments.into_iter().chain(parts.filter).chain(parts.keys).chain(sorted);
        let call = Reduction { arguments, filtered, keys, order, ..call };
        self.add(op(Rc::new(call)), args.chain(parts.anchor).collect(), ty)
    }

    /// Empty unless the node is an aggregate or a window.
    pub fn parts(&self, id: NodeId) -> Parts {
        let (Op::Aggregate(call) | Op::Window(call)) = &self[id].op else { return Parts::default() };
        let mut args = self[id].args.iter().copied();
        Parts {
            arguments: args.by_ref().take(call.arguments).collect(),
            filter: if call.filtered { args.next() } else { None },
            keys: args.by_ref().take(call.keys).collect(),
            order: call.order.iter().zip(args.by_ref()).map(|(direction, key)| (key, *direction)).collect(),
            anchor: args.next(),
        }
    }

    /// The nodes below the roots, each once, depth first. It looks below those for which `descend` holds.
    pub fn walk(&self, roots: &[NodeId], descend: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
        let mut pending: Vec<NodeId> = roots.iter().rev().copied().collect();
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                found.push(id);
                if descend(id) {
                    pending.extend(self[id].args.iter().rev());
                }
            }
        }
        found
    }

    /// The aggregates that make the last grouping below the roots.
    pub fn top_aggregates(&self, roots: &[NodeId], level: usize) -> Vec<NodeId> {
        let is_aggregate = |id: NodeId| matches!(self[id].op, Op::Aggregate(_));
        let mut found = self.walk(roots, |id| self.facts(id).level == level && !is_aggregate(id));
        found.retain(|&id| is_aggregate(id) && self.facts(id).level == level);
        found
    }

    /// The conditions that are joined by `AND`.
    pub fn conjuncts(&self, condition: NodeId) -> Vec<NodeId> {
        let is_and = |id: NodeId| matches!(self[id].op, Op::Call(call) if call.function == "AND");
        self.walk(&[condition], is_and).into_iter().filter(|&id| !is_and(id)).collect()
    }

    pub fn label(&self, id: NodeId) -> Option<&str> {
        self.labels.get(&id).map(|(name, _)| &**name)
    }
}
