//! `RELATED`: many to one swaps an input for a key; one to many collapses an aggregate onto it.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::{Checker, Meaning, call::Fitted, convert::entity_clash};
use crate::featureql::{
    Span,
    dag::{Binding, Children, Collapse, NodeId, Op, Parts, Reduction, Rows},
    error::{Checked, Fault, code},
    limits,
    syntax::ast::{Expr, ExprKind, Name},
};

pub(super) type Replacements = FxHashMap<NodeId, NodeId>;

/// A source, and for each key column the input that it is looked up by, where it is a plain input.
type Access = (usize, Vec<Option<NodeId>>);

impl<'a> Checker<'a> {
    pub(super) fn related(
        &mut self,
        arguments: &'a [Expr],
        children: &[Name],
        span: Span,
    ) -> Checked<NodeId> {
        let Some((target, keys)) = arguments.split_last() else {
            return Err(Fault::new(
                code::TYPE,
                span,
                "RELATED needs a feature",
                "write KEY.RELATED(FEATURE)",
            ));
        };
        let keys = match keys {
            [Expr { kind: ExprKind::Row(items), .. }] => self.exprs(items.iter().map(|item| &item.expr))?,
            _ => self.exprs(keys)?,
        };
        let target = self.related_target(target)?;
        let children: Vec<NodeId> =
            children.iter().map(|name| self.input_named(name)).collect::<Checked<_>>()?;
        if !children.is_empty() && self.dag.facts(target).level == 0 {
            let hint = "drop it, or aggregate the children, as in RELATED(COUNT(A_ID) FOR A_ID, B_ID)";
            return Err(Fault::new(
                code::MISPLACED,
                span,
                "FOR in RELATED names the rows of an aggregate",
                hint,
            ));
        }
        let (node, used_keys) = self.relate(&keys, target, &[], &children, span)?;
        if !used_keys && !keys.is_empty() && !self.dag.is_constant(target) {
            return Err(self.unrelated(&keys, target, span));
        }
        Ok(node)
    }

    pub(super) fn related_target(&mut self, target: &'a Expr) -> Checked<NodeId> {
        let outer = std::mem::replace(&mut self.at.in_related, true);
        let target = self.expr(target);
        self.at.in_related = outer;
        target
    }

    pub(super) fn unrelated(&self, keys: &[NodeId], target: NodeId, span: Span) -> Fault {
        if self.dag.facts(target).level > 0 {
            let hint = "add GROUP BY with the children's foreign key, or write RELATED(...) with no key for one \
                value over all rows";
            return Fault::new(code::GRAIN, span, "this aggregate is not grouped by the key", hint);
        }
        let (key, inputs) = (&self.dag[keys[0]].ty, &self.dag.facts(target).inputs);
        let mut entities = inputs.iter().filter_map(|&input| self.dag[input].ty.entity());
        if let Some((own, other)) = key.entity().zip(entities.next()) {
            return entity_clash(other, own, span);
        }
        let hint =
            format!("its inputs are {}; the key must have the type and entity of one", self.listed(inputs));
        Fault::new(code::TYPE, span, format!("a key of type {key} fits no input of this feature"), hint)
    }

    fn listed(&self, inputs: &[NodeId]) -> String {
        let named = |&input: &NodeId| {
            format!("{} ({})", self.dag.label(input).unwrap_or("a row"), self.dag[input].ty)
        };
        inputs.iter().map(named).collect::<Vec<_>>().join(", ")
    }

    /// `target` at the keys, and whether the keys made a difference. Without `inputs`, types choose them.
    /// Without `children`, what an aggregate reads says which rows it runs over.
    pub(super) fn relate(
        &mut self,
        keys: &[NodeId],
        target: NodeId,
        inputs: &[NodeId],
        children: &[NodeId],
        span: Span,
    ) -> Checked<(NodeId, bool)> {
        // The keys may read the very inputs that they replace, so they go in last, all at once.
        let slots: Vec<NodeId> = keys.iter().map(|&key| self.dag.input(self.dag[key].ty.clone())).collect();
        let collapsed = self.rewrite(target, &mut Replacements::default(), span, &|checker, node| {
            let level = checker.dag.facts(node).level;
            match &checker.dag[node].op {
                _ if level == 0 => Ok(Some(node)),
                Op::Aggregate(_) => checker.collapse_onto(node, &slots, children, span).map(Some),
                Op::Window(_) => {
                    let grouped = checker.dag.top_aggregates(&[node], level)[0];
                    let by_group = checker.value_by(node, checker.dag.parts(grouped).keys, span)?;
                    checker.collapse_onto(by_group, &slots, children, span).map(Some)
                }
                _ => Ok(None),
            }
        })?;
        let grouped = slots.iter().any(|&slot| self.dag.depends_on(collapsed, slot));
        let mut replacements: Replacements = slots.iter().copied().zip(keys.iter().copied()).collect();
        let mut free: Vec<NodeId> = self.dag.facts(collapsed).inputs.to_vec();
        free.retain(|&input| self.dag.label(input).is_some());
        let mut swapped = Vec::new();
        for (index, &key) in keys.iter().enumerate() {
            let input = match inputs.get(index) {
                Some(input) => Some(*input).filter(|input| free.contains(input)),
                None => self.input_for(key, &free, keys.len() - index, grouped, span)?,
            };
            if let Some(input) = input {
                free.retain(|&other| other != input);
                replacements.insert(input, self.assign(key, input, span)?);
                swapped.push(input);
            }
        }
        let replaced: Vec<NodeId> = replacements.keys().copied().collect();
        let mut over_own_rows = Replacements::default();
        let collapsed = self.rewrite(collapsed, &mut over_own_rows, span, &|checker, node| {
            let own: Vec<NodeId> =
                swapped.iter().copied().filter(|&input| checker.dag.depends_on(node, input)).collect();
            match checker.dag[node].op {
                _ if own.is_empty() || !checker.dag.facts(node).windowed => Ok(Some(node)),
                // A window ranks the rows of its own entity, not those that hold the key.
                Op::Window(_) => {
                    let by_key = checker.value_by(node, own.clone(), span)?;
                    checker.collapse_onto(by_key, &own, &[], span).map(Some)
                }
                _ => Ok(None),
            }
        })?;
        let node = self.substitute(collapsed, &replaced, &mut replacements, span)?;
        Ok((node, grouped || !swapped.is_empty()))
    }

    /// The input that a key stands for: one of its entity or, if it has none, one of its type.
    fn input_for(
        &self,
        key: NodeId,
        free: &[NodeId],
        keys_left: usize,
        grouped: bool,
        span: Span,
    ) -> Checked<Option<NodeId>> {
        let entity = self.dag[key].ty.entity();
        let having = |test: &dyn Fn(NodeId) -> bool| -> Vec<NodeId> {
            free.iter().copied().filter(|&input| test(input)).collect()
        };
        let entity_of = |input: NodeId| self.dag[input].ty.entity();
        let fits = |input: NodeId| !grouped && self.unify(self.dag[input].ty.clone(), &[key]).is_ok();
        let candidates = match entity {
            Some(_) => having(&|input| entity_of(input) == entity),
            None => having(&fits),
        };
        if candidates.len() > keys_left {
            let message = format!("the key could stand for any of {}", self.listed(&candidates));
            let hint = "give the key and its input an entity, or write VARIANT(FEATURE REPLACING INPUT_NAME WITH KEY)";
            return Err(Fault::new(code::AMBIGUOUS, span, message, hint));
        }
        Ok(candidates.first().copied())
    }

    /// An aggregate that picks the value which the keys determine.
    fn value_by(&mut self, value: NodeId, keys: Vec<NodeId>, span: Span) -> Checked<NodeId> {
        let Fitted { signature, arguments, ty } = self.fit_named("MIN", vec![value], span)?;
        let parts = Parts { arguments, keys, ..Parts::default() };
        Ok(self.dag.reduce(Op::Aggregate, Reduction::plain(signature), parts, ty))
    }

    fn collapse_onto(
        &mut self,
        aggregate: NodeId,
        keys: &[NodeId],
        children: &[NodeId],
        span: Span,
    ) -> Checked<NodeId> {
        let group = self.dag.parts(aggregate).keys;
        let keys = if group.is_empty() { &[] } else { keys };
        if group.len() != keys.len() {
            let message = format!(
                "the aggregate is grouped by {}, but RELATED has {}",
                crate::text::count(group.len(), "key"),
                keys.len()
            );
            let hint = "write KEY.RELATED(SUM(X) GROUP BY FOREIGN_KEY), or (A, B).RELATED(... GROUP BY X, Y)";
            return Err(Fault::new(code::GRAIN, span, message, hint));
        }
        for (&key, &grouped_by) in keys.iter().zip(&group) {
            self.common_type(&[key, grouped_by], span, "a key and what the aggregate is grouped by")?;
        }
        let (bindings, consumed) = self.children_of(aggregate, children, span)?;
        let mut parameters = self.dag.facts(aggregate).inputs.to_vec();
        parameters.retain(|input| !consumed.contains(input));
        let args = [keys, &parameters].concat();
        let collapse = Collapse {
            aggregate,
            children: Children::Bindings(bindings),
            parameters,
            conditions: Vec::new(),
        };
        let node = self.dag.add(Op::Collapse(Rc::new(collapse)), args, self.dag[aggregate].ty.clone());
        if !self.dag[node].args.is_empty()
            && matches!(&self.dag[aggregate].op, Op::Aggregate(call) if call.signature.counts())
        {
            let zero = self.dag.integer(0);
            return self.apply("COALESCE", vec![node, zero], span);
        }
        Ok(node)
    }

    /// The bindings that give an aggregate its rows, and the inputs that they set.
    ///
    /// The children are the inputs `named`, else the keys that it is grouped through,
    /// with the other keys of their sources. Any other
    /// input is a parameter, which keeps the value that it has on the outer row.
    fn children_of(
        &mut self,
        aggregate: NodeId,
        named: &[NodeId],
        span: Span,
    ) -> Checked<(Vec<usize>, IndexSet<NodeId>)> {
        let parts = self.dag.parts(aggregate);
        let mut accesses = self.accesses(&[parts.keys.as_slice(), &[aggregate]].concat(), span)?;
        let is_key = |input: NodeId| {
            self.dag[input].ty.entity().is_some()
                || accesses.iter().any(|(_, keys)| keys.contains(&Some(input)))
        };
        let seeds = [&parts.keys, &parts.arguments, &vec![aggregate]].into_iter().find_map(|nodes| {
            let inputs = nodes.iter().flat_map(|&node| self.dag.facts(node).inputs.iter().copied());
            let inputs: IndexSet<NodeId> = inputs.filter(|&input| self.dag.label(input).is_some()).collect();
            let keyed: IndexSet<NodeId> = inputs.iter().copied().filter(|&input| is_key(input)).collect();
            [keyed, inputs].into_iter().find(|set| !set.is_empty())
        });
        let seeds = if named.is_empty() { seeds } else { Some(named.iter().copied().collect()) };
        let Some(mut children) = seeds else {
            let hint = "aggregate a feature of the children, as in COUNT(ORDER_ID)";
            return Err(Fault::new(code::GRAIN, span, "nothing says which rows this aggregates", hint));
        };
        let mut next = 0;
        while let Some(&child) = children.get_index(next) {
            let beside =
                accesses.iter().filter(|(_, keys)| keys.contains(&Some(child))).flat_map(|(_, keys)| keys);
            children.extend(beside.flatten().filter(|input| !self.bound.contains_key(input)));
            next += 1;
        }

        let (mut bindings, mut scanned) = (IndexSet::new(), IndexSet::<NodeId>::new());
        for input in children.clone() {
            if self.bound.contains_key(&input) || scanned.contains(&input) || self.creating.is_some() {
                continue;
            }
            if !accesses.iter().any(|(_, keys)| keys.contains(&Some(input))) {
                accesses.push(self.declared_access(input, span)?);
            }
            let is_child = |key: &Option<NodeId>| key.is_some_and(|key| children.contains(&key));
            let reading = || accesses.iter().filter(|(_, keys)| keys.contains(&Some(input)));
            let whole = reading().filter(|(_, keys)| keys.iter().all(is_child));
            let widest = whole.rev().max_by_key(|(_, keys)| keys.len()).or_else(|| reading().next());
            let Some((source, keys)) = widest else { continue };
            let (columns, inputs): (Vec<usize>, Vec<NodeId>) = keys
                .iter()
                .enumerate()
                .filter(|(_, key)| is_child(key))
                .filter_map(|(at, key)| Some((at, (*key)?)))
                .unzip();
            scanned.extend(&inputs);
            bindings.insert(self.implied_binding(inputs, Rows::Keys { source: *source, columns }, span));
        }
        for input in children.clone() {
            // A binding of the very key that the rows are grouped by is the outer rows', and limits nothing.
            if let Some(&binding) =
                self.bound.get(&input).filter(|_| !(scanned.contains(&input) && parts.keys.contains(&input)))
            {
                bindings.insert(binding);
                children.extend(&self.dag.bindings[binding].inputs);
            }
        }
        Ok((bindings.into_iter().collect(), children))
    }

    fn implied_binding(&mut self, inputs: Vec<NodeId>, rows: Rows, span: Span) -> usize {
        self.dag
            .bindings
            .iter()
            .position(|known| known.inputs == inputs && known.rows == rows)
            .unwrap_or_else(|| {
                self.dag.bindings.push(Binding { inputs, rows, span: self.in_text(span) });
                self.dag.bindings.len() - 1
            })
    }

    fn accesses(&mut self, roots: &[NodeId], span: Span) -> Checked<Vec<Access>> {
        let below = self.dag.walk(roots, |node| self.dag.facts(node).relational);
        self.spend(below.len(), span)?;
        let input = |&arg: &NodeId| matches!(self.dag[arg].op, Op::Input(_)).then_some(arg);
        let accesses = below.into_iter().filter_map(|node| match self.dag[node].op {
            Op::Lookup { source, .. } => Some((source, self.dag[node].args.iter().map(input).collect())),
            _ => None,
        });
        Ok(accesses.collect::<IndexSet<Access>>().into_iter().collect())
    }

    /// The source whose only key is this input, when the aggregate reads none.
    fn declared_access(&mut self, input: NodeId, span: Span) -> Checked<Access> {
        let name = self.dag.label(input).unwrap_or_default().to_owned();
        let mut declared: Vec<_> = self.local.values().copied().collect();
        self.spend(declared.len(), span)?;
        for feature in self.catalog.features() {
            if feature.function == "EXTERNAL_COLUMNS" && feature.inputs == [name.as_str()] {
                declared.extend(self.find_stored(&feature.name, span)?);
            }
        }
        let mut found = IndexSet::<Access>::new();
        for id in declared {
            let ExprKind::External(source) = &self.definitions[id].expr.kind else { continue };
            // Only a key that is a plain name can be the input, and checking any other might lead back here.
            let mut keys = source.columns.iter().filter_map(|column| column.bound_to.as_ref());
            let by_name = keys.all(|key| key.as_name().is_some_and(|key| name.ends_with(&key.key())));
            if let (true, false) = (by_name, self.open.contains(&id))
                && let Meaning::Value(row) = self.meaning(id, span)?
            {
                found.extend(
                    self.accesses(&[row], span)?.into_iter().filter(|(_, keys)| *keys == [Some(input)]),
                );
            }
        }
        if found.len() > 1 {
            let origins: Vec<String> =
                found.iter().map(|(source, _)| self.dag.sources[*source].origin.to_string()).collect();
            let message = format!("the children {name} could be the keys of {}", origins.join(" or "));
            return Err(Fault::new(code::AMBIGUOUS, span, message, format!("bind {name} in FOR")));
        }
        found.pop().ok_or_else(|| self.unbound(input, span))
    }

    /// Swaps inputs by `replacements`, which also remembers what each node above them became.
    pub(super) fn substitute(
        &mut self,
        root: NodeId,
        inputs: &[NodeId],
        replacements: &mut Replacements,
        span: Span,
    ) -> Checked<NodeId> {
        self.rewrite(root, replacements, span, &|checker, node| {
            Ok((!inputs.iter().any(|&input| checker.dag.depends_on(node, input))).then_some(node))
        })
    }

    /// Rebuilds the graph below `node`. `replace` gives a node's replacement, or `None` to look inside it.
    pub(super) fn rewrite(
        &mut self,
        node: NodeId,
        done: &mut Replacements,
        span: Span,
        replace: &dyn Fn(&mut Self, NodeId) -> Checked<Option<NodeId>>,
    ) -> Checked<NodeId> {
        if let Some(&known) = done.get(&node) {
            return Ok(known);
        }
        self.spend(1, span)?;
        let rebuilt = match replace(self, node)? {
            Some(replacement) => replacement,
            None => limits::recurse(|| {
                let mut own = self.dag[node].clone();
                for arg in &mut own.args {
                    *arg = self.rewrite(*arg, done, span, replace)?;
                }
                let op = match own.op {
                    Op::Collapse(collapse) => {
                        Op::Collapse(Rc::new(self.settle(&collapse, &mut own.args, span)?))
                    }
                    op => op,
                };
                Ok(self.dag.add(op, own.args, own.ty))
            })?,
        };
        done.insert(node, rebuilt);
        Ok(rebuilt)
    }

    /// Moves a parameter inside when it is constant or is the key itself, which spares a correlated join.
    fn settle(&mut self, collapse: &Collapse, args: &mut Vec<NodeId>, span: Span) -> Checked<Collapse> {
        let mut settled = collapse.clone();
        if matches!(collapse.children, Children::Elements { .. }) {
            return Ok(settled);
        }
        let (group, facts) = (self.dag.parts(collapse.aggregate).keys, self.dag.facts(collapse.aggregate));
        let by_row = facts.level == 1 && !facts.windowed;
        let (values, mut inside) = (args.split_off(group.len()), Replacements::default());
        settled.parameters.clear();
        for (&parameter, value) in collapse.parameters.iter().zip(values) {
            let as_key = group.iter().zip(args.iter()).find(|(grouped_by, key)| {
                let alike = self.dag[**grouped_by].ty.stored_like(&self.dag[parameter].ty);
                by_row
                    && alike
                    && **key == value
                    && collapse.parameters.iter().all(|&p| !self.dag.depends_on(**grouped_by, p))
            });
            match as_key {
                _ if self.dag.is_constant(value) => drop(inside.insert(parameter, value)),
                Some((&grouped_by, _)) => drop(inside.insert(parameter, grouped_by)),
                None => {
                    settled.parameters.push(parameter);
                    args.push(value);
                }
            }
        }
        let moved: Vec<NodeId> = inside.keys().copied().collect();
        settled.aggregate = self.substitute(collapse.aggregate, &moved, &mut inside, span)?;
        Ok(settled)
    }
}
