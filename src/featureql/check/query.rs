//! A whole query: what it returns, and for which bindings.

use std::mem;

use rustc_hash::FxHashSet;

use super::{Checker, Meaning, only_renames};
use crate::featureql::{
    Literal, Span, Type,
    dag::{Children, NodeId, Op, Output, Rows, Select},
    error::{Checked, Fault, code},
    syntax::{
        ast::{Binding, Direction, Expr, ExprKind, Item, Query},
        format_expression,
    },
};

impl<'a> Checker<'a> {
    /// The query's rows, and the type of each column.
    pub fn query(&mut self, query: &'a Query) -> Checked<(Select, Vec<Type>)> {
        self.declare(query)?;
        let items = || query.defined.iter().chain(&query.returned).chain(&query.bindings);
        let bindings: Vec<(&Item, &Binding)> =
            items().filter_map(|item| Some((item, item.binding()?))).collect();
        let indexes: Vec<usize> =
            bindings.iter().map(|(item, _)| self.declare_binding(item)).collect::<Checked<_>>()?;
        for (&index, (item, binding)) in indexes.iter().zip(&bindings) {
            self.bind(index, binding, item.span)?;
        }
        let (outputs, spans) = self.outputs(&query.returned)?;
        let types = outputs.iter().map(|output| self.dag[output.node].ty.clone()).collect();
        let mut select = self.presentation(query, outputs)?;
        self.warn_of_unused_definitions();
        self.check_definitions()?;

        let clauses = query.filter.iter().flat_map(|filter| select.conditions.iter().map(|_| filter.span));
        let spans: Vec<Span> =
            spans.into_iter().chain(clauses).chain(query.order.iter().map(|key| key.expr.span)).collect();
        let mut roots = Vec::new();
        let outputs = select.outputs.iter_mut().map(|output| (&mut output.node, Some(output.name.as_str())));
        let tests = select.conditions.iter_mut().chain(select.order.iter_mut().map(|(key, _)| key));
        for ((root, name), span) in outputs.chain(tests.map(|node| (node, None))).zip(spans) {
            *root = self.with_constants(*root, span)?;
            if let Some(&input) =
                self.dag.facts(*root).inputs.iter().find(|input| !self.bound.contains_key(input))
            {
                return Err(self.unbound(input, span));
            }
            let name = self.dag.label(*root).or(name).unwrap_or("this").into();
            self.dag.labels.insert(*root, (name, span));
            roots.push(*root);
        }
        select.bindings = self.row_bindings(&indexes, &roots);
        self.order_as_listed(&mut select, &roots);
        Ok((select, types))
    }

    pub(super) fn outputs(&mut self, items: &'a [Item]) -> Checked<(Vec<Output>, Vec<Span>)> {
        let (mut outputs, mut spans) = (Vec::new(), Vec::new());
        for item in items {
            if item.names.is_empty() || only_renames(item) {
                let name = item
                    .expr
                    .as_name()
                    .map_or_else(|| format_expression(&item.expr, None), |name| name.key());
                outputs.push(Output { name, node: self.expr(&item.expr)? });
                spans.push(item.span);
                continue;
            }
            for name in &item.names {
                outputs.push(Output { name: name.key(), node: self.value_of(name)? });
                spans.push(item.span);
            }
        }
        Ok((outputs, spans))
    }

    /// The clauses that every kind of query has.
    pub(super) fn presentation(&mut self, query: &'a Query, outputs: Vec<Output>) -> Checked<Select> {
        let filter = query.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        let conditions = filter.map_or(Vec::new(), |filter| self.dag.conjuncts(filter));
        let mut order = Vec::new();
        for key in &query.order {
            let node = self.sort_value(&key.expr, &outputs)?;
            if query.distinct && outputs.iter().all(|output| output.node != node) {
                let message = "with DISTINCT, rows are ordered only by what is returned";
                return Err(Fault::new(
                    code::MISPLACED,
                    key.expr.span,
                    message,
                    "return this too, or drop DISTINCT",
                ));
            }
            order.push((node, key.direction));
        }
        let Query { distinct, limit, offset, span, .. } = *query;
        Ok(Select { outputs, distinct, bindings: Vec::new(), conditions, order, limit, offset, span })
    }

    /// A number or a name means a returned column before anything else.
    fn sort_value(&mut self, key: &'a Expr, outputs: &[Output]) -> Checked<NodeId> {
        match &key.kind {
            ExprKind::Literal(Literal::Integer(digits)) => {
                let output =
                    digits.parse::<usize>().ok().and_then(|position| outputs.get(position.checked_sub(1)?));
                output.map(|output| output.node).ok_or_else(|| {
                    let hint = format!("order by a name, or by a position from 1 to {}", outputs.len());
                    Fault::new(code::MISPLACED, key.span, format!("no column is at position {digits}"), hint)
                })
            }
            ExprKind::Name(name) => {
                let name = name.key();
                outputs
                    .iter()
                    .find(|output| output.name == name)
                    .map_or_else(|| self.expr(key), |output| Ok(output.node))
            }
            _ => self.expr(key),
        }
    }

    fn warn_of_unused_definitions(&mut self) {
        let checked: FxHashSet<usize> = self.meanings.keys().map(|(_, id)| *id).collect();
        for definition in
            self.local.values().filter(|id| !checked.contains(id)).map(|&id| &self.definitions[id])
        {
            // A source may serve only as the children of an aggregate, which is found later.
            if !matches!(definition.expr.kind, ExprKind::External(_)) {
                let message = format!("{} is defined and never used", definition.name);
                let span = definition.span.unwrap_or_default();
                self.warnings.push(Fault::new(
                    code::UNUSED_FEATURE,
                    span,
                    message,
                    "return it, or remove it",
                ));
            }
        }
    }

    /// An input with one value is that value.
    fn with_constants(&mut self, node: NodeId, span: Span) -> Checked<NodeId> {
        let mut inputs = self.dag.facts(node).inputs.to_vec();
        inputs.retain(|input| self.constants.contains_key(input));
        let mut settled = mem::take(&mut self.with_constants);
        settled.extend(inputs.iter().map(|input| (*input, self.constants[input])));
        let node = self.substitute(node, &inputs, &mut settled, span);
        self.with_constants = settled;
        node
    }

    /// The bindings that make the query's rows: all but those that only say who the children are.
    fn row_bindings(&mut self, bindings: &[usize], roots: &[NodeId]) -> Vec<usize> {
        let (mut as_children, mut seen) = (FxHashSet::default(), FxHashSet::default());
        let mut pending = roots.to_vec();
        for binding in &self.dag.bindings {
            if let Rows::Elements { array, .. } = binding.rows {
                pending.push(array);
            }
        }
        while let Some(node) = pending.pop() {
            if !self.dag.facts(node).relational || !seen.insert(node) {
                continue;
            }
            pending.extend(&self.dag[node].args);
            if let Op::Collapse(collapse) = &self.dag[node].op {
                pending.extend(collapse.conditions.iter().chain([&collapse.aggregate]));
                if let Children::Bindings(children) = &collapse.children {
                    as_children.extend(children.iter().copied());
                }
            }
        }
        let needed = self.bindings_read_by(roots);
        let counts_rows = roots.iter().any(|&root| self.dag.facts(root).level > 0);
        let mut kept = Vec::new();
        for &index in bindings {
            let binding = &self.dag.bindings[index];
            let is_needed = needed.contains(&index);
            if self.constants.contains_key(&binding.inputs[0]) || (!is_needed && as_children.contains(&index))
            {
                continue;
            }
            if !is_needed && !counts_rows {
                let message = "nothing reads this binding, yet each of its values repeats the rows";
                self.warnings.push(Fault::new(
                    code::UNUSED_BINDING,
                    binding.span,
                    message,
                    "return its input, or remove it",
                ));
            }
            kept.push(index);
        }
        kept
    }

    fn bindings_read_by(&self, roots: &[NodeId]) -> FxHashSet<usize> {
        let inputs = roots.iter().flat_map(|&root| self.dag.facts(root).inputs.iter());
        inputs.filter_map(|input| self.bound.get(input).copied()).collect()
    }

    /// Rows for values that were written out come back in their order, unless the query asks for another.
    pub(super) fn order_as_listed(&self, select: &mut Select, roots: &[NodeId]) {
        let place = |&index: &usize| match self.dag.bindings[index].rows {
            Rows::Listed { place, .. } | Rows::Elements { place, .. } => Some((place, Direction::default())),
            _ => None,
        };
        if !select.distinct && roots.iter().all(|&root| self.dag.facts(root).level == 0) {
            select
                .order
                .extend(select.bindings.iter().map(place).collect::<Option<Vec<_>>>().unwrap_or_default());
        }
    }

    /// After [`Checker::query`]: a query for each binding and each feature that it used, dependencies first.
    pub fn steps(&mut self, span: Span) -> Checked<Vec<(String, Select)>> {
        let mut steps = Vec::new();
        for id in self.finished.clone() {
            let Some(&Meaning::Value(node)) = self.meanings.get(&(0, id)) else { continue };
            let (name, node) = (self.definitions[id].name.clone(), self.with_constants(node, span)?);
            // A feature of an unbound input is only ever read through a key, by a later step.
            if self.dag.facts(node).inputs.iter().all(|input| self.bound.contains_key(input)) {
                let mut bindings: Vec<usize> = self.bindings_read_by(&[node]).into_iter().collect();
                bindings.sort_unstable();
                let span = self.definitions[id].span.unwrap_or(span);
                let outputs = vec![Output { name: name.clone(), node }];
                steps.push((name, Select { outputs, bindings, span, ..Select::default() }));
            }
        }
        Ok(steps)
    }
}
