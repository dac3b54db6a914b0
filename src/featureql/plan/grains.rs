//! Grouping: of the query's own rows, and of the children behind a collapse.

use indexmap::IndexSet;

use super::{
    Planner,
    frame::Base,
    text::{Names, SqlQuery},
};
use crate::featureql::{
    Type,
    dag::{Children, Collapse, NodeId, Op, Parts},
    error::{Checked, Fault, code},
    function, limits,
};

/// A set of rows, through all its groupings.
pub struct Scope<'a> {
    pub children: &'a Children,
    /// Each applies after as many groupings as it has aggregates below it.
    pub conditions: Vec<NodeId>,
    pub domain: Option<Domain>,
}

/// The distinct values that outer rows hand to a collapse, numbered. Its rows are computed once for each.
#[derive(Clone)]
pub struct Domain {
    pub cte: String,
    pub id: NodeId,
    /// The inputs that the values stand for.
    inputs: Vec<NodeId>,
}

impl Domain {
    /// The id, then each value.
    pub fn values(&self) -> impl Iterator<Item = (NodeId, String)> {
        let values = self
            .inputs
            .iter()
            .enumerate()
            .map(|(at, &input)| (input, format!("{}.value_{}", self.cte, at + 1)));
        [(self.id, format!("{}.id", self.cte))].into_iter().chain(values)
    }
}

struct Grouped {
    cte: String,
    /// Qualified columns.
    id: String,
    keys: Vec<String>,
    aggregates: Vec<String>,
}

impl Planner<'_, '_> {
    /// A query for `roots` on the scope's rows after `level` groupings. A root may be an aggregate over them.
    pub(super) fn rows(&mut self, scope: &Scope, level: usize, roots: &[NodeId]) -> Checked<SqlQuery> {
        let mut conditions = scope.conditions.clone();
        conditions.retain(|&condition| self.dag.facts(condition).level == level);
        let mut needed = conditions.clone();
        for &root in roots {
            match self.dag.facts(root).level > level {
                true => needed.extend(&self.dag[root].args),
                false => needed.push(root),
            }
        }
        let base = limits::recurse(|| match level {
            0 => self.ungrouped_base(scope, &needed),
            _ => self.grouped_base(scope, level, &needed),
        })?;
        self.frame(Base { level, ..base }, roots, &conditions, scope.domain.as_ref().map(|domain| domain.id))
    }

    fn grouped_base(&mut self, scope: &Scope, level: usize, needed: &[NodeId]) -> Checked<Base> {
        let aggregates = self.dag.top_aggregates(needed, level);
        let keys_of =
            |&aggregate: &NodeId| self.dag.parts(aggregate).keys.into_iter().collect::<IndexSet<_>>();
        let keys = aggregates.first().map(keys_of).unwrap_or_default();
        if let Some(&other) = aggregates.iter().find(|aggregate| keys_of(aggregate) != keys) {
            let (name, span) = self.describe(other, needed);
            let message =
                format!("{name} is grouped differently from {}", self.describe(aggregates[0], needed).0);
            let hint = "give each aggregate the same GROUP BY; for a coarser total use SUM(...) OVER (), or RELATED(...)";
            return Err(Fault::new(code::GRAIN, span, message, hint));
        }
        let keys: Vec<NodeId> = keys.into_iter().collect();
        let grouped = self.group(scope, level, &keys, &aggregates)?;
        let mut base = Base::default();
        let mut values = grouped.aggregates;
        match &scope.domain {
            None => base.from.push(grouped.cte),
            Some(domain) => {
                // With no keys there is a row even for no rows.
                let join = if keys.is_empty() { "LEFT JOIN" } else { "JOIN" };
                base.from = vec![
                    domain.cte.clone(),
                    format!("{join} {} ON {} = {}.id", grouped.cte, grouped.id, domain.cte),
                ];
                base.values.extend(domain.values());
                for (value, &aggregate) in values.iter_mut().zip(&aggregates) {
                    if matches!(&self.dag[aggregate].op, Op::Aggregate(call) if call.signature.counts()) {
                        *value = format!("coalesce({value}, 0)");
                    }
                }
            }
        }
        base.values.extend(keys.into_iter().zip(grouped.keys).chain(aggregates.into_iter().zip(values)));
        Ok(base)
    }

    /// Writes the CTE of one grain.
    fn group(
        &mut self,
        scope: &Scope,
        level: usize,
        keys: &[NodeId],
        aggregates: &[NodeId],
    ) -> Checked<Grouped> {
        let id = scope.domain.as_ref().map(|domain| domain.id);
        let roots: Vec<NodeId> = id.iter().chain(keys).chain(aggregates).copied().collect();
        let mut query = self.rows(scope, level - 1, &roots)?;
        let mut names = Names::default();
        let name = |&node: &NodeId| match &self.dag[node].op {
            Op::Aggregate(call) => self.column_name(&mut names, node, call.signature.function),
            _ => self.column_name(&mut names, node, "key"),
        };
        let columns: Vec<String> = roots.iter().map(name).collect();
        query.name_columns(columns.iter().cloned());
        let positions: Vec<String> = (1..=roots.len() - aggregates.len()).map(|at| at.to_string()).collect();
        if !positions.is_empty() {
            query.tail.push(format!("GROUP BY {}", positions.join(", ")));
        }
        let cte =
            self.names.fresh("by_", keys.first().map_or("all", |&key| self.dag.label(key).unwrap_or("key")));
        self.step(&cte, &query)?;
        let mut columns = columns.iter().map(|column| format!("{cte}.{column}"));
        let id = id.and_then(|_| columns.next()).unwrap_or_default();
        let keys = columns.by_ref().take(keys.len()).collect();
        let aggregates = columns.collect();
        Ok(Grouped { cte, id, keys, aggregates })
    }

    /// Collapses that differ only in their aggregates, at the outer row's `values`: the joins that bring them,
    /// and the column of each. With parameters, the values must read only the CTE `outer`.
    pub(super) fn join_collapses(
        &mut self,
        collapse: &Collapse,
        mut aggregates: Vec<NodeId>,
        values: &[String],
        outer: &str,
    ) -> Checked<(Vec<String>, Vec<String>)> {
        let (keys, level) =
            (self.dag.parts(collapse.aggregate).keys, self.dag.facts(collapse.aggregate).level);
        let mut scope =
            Scope { children: &collapse.children, conditions: collapse.conditions.clone(), domain: None };
        if level == 1 {
            scope.conditions.extend(self.lift_filters(&mut aggregates));
        }
        if collapse.parameters.is_empty() {
            let grouped = self.group(&scope, level, &keys, &aggregates)?;
            let equal: Vec<String> =
                grouped.keys.iter().zip(values).map(|(key, value)| format!("{key} = {value}")).collect();
            let join = match equal.is_empty() {
                true => format!("CROSS JOIN {}", grouped.cte),
                false => format!("LEFT JOIN {} ON {}", grouped.cte, equal.join(" AND ")),
            };
            return Ok((vec![join], grouped.aggregates));
        }

        let outer_keys: Vec<NodeId> =
            keys.iter().map(|&key| self.dag.input(self.dag[key].ty.clone())).collect();
        for (signature, (&key, &outer_key)) in function("=")
            .into_iter()
            .flat_map(|equal| &equal.signatures)
            .cycle()
            .zip(keys.iter().zip(&outer_keys))
        {
            scope.conditions.push(self.dag.add(Op::Call(signature), vec![key, outer_key], Type::Boolean));
        }
        let domain = self.domain([outer_keys.as_slice(), &collapse.parameters].concat(), values, outer)?;
        let same: Vec<String> = domain
            .values()
            .skip(1)
            .zip(values)
            .map(|((input, own), value)| self.dialect.same(&own, value, &self.dag[input].ty))
            .collect();
        scope.domain = Some(domain.clone());
        let grouped = self.group(&scope, level, &[], &aggregates)?;
        let joins = vec![
            format!("LEFT JOIN {} ON {}", domain.cte, same.join(" AND ")),
            format!("LEFT JOIN {} ON {} = {}.id", grouped.cte, grouped.id, domain.cte),
        ];
        Ok((joins, grouped.aggregates))
    }

    fn domain(&mut self, inputs: Vec<NodeId>, values: &[String], outer: &str) -> Checked<Domain> {
        let names: Vec<String> = (1..=values.len()).map(|at| format!("value_{at}")).collect();
        let mut distinct = SqlQuery {
            distinct: true,
            columns: values.to_vec(),
            from: vec![outer.to_owned()],
            ..SqlQuery::default()
        };
        distinct.name_columns(names.iter().cloned());
        // Numbered by value, so that the numbers agree however often an engine evaluates the CTE.
        let keys = names
            .iter()
            .zip(&inputs)
            .map(|(name, &input)| self.dialect.numbering_key(name, &self.dag[input].ty));
        let id = format!("row_number() OVER (ORDER BY {}) AS id", keys.collect::<Vec<_>>().join(", "));
        let from = vec![format!("(\n{}\n  ) AS t", distinct.text("    "))];
        let cte = self.names.fresh("given_", "values");
        self.step(
            &cte,
            &SqlQuery { columns: [id].into_iter().chain(names).collect(), from, ..SqlQuery::default() },
        )?;
        Ok(Domain { cte, id: self.dag.input(Type::Bigint), inputs })
    }

    /// The conditions that every aggregate's `FILTER` has. Rows that fail one need not be grouped at all,
    /// since a missing group reads like an empty one.
    fn lift_filters(&mut self, aggregates: &mut [NodeId]) -> Vec<NodeId> {
        let conjuncts = |&aggregate: &NodeId| -> IndexSet<NodeId> {
            self.dag
                .parts(aggregate)
                .filter
                .into_iter()
                .flat_map(|filter| self.dag.conjuncts(filter))
                .collect()
        };
        let filters: Vec<IndexSet<NodeId>> = aggregates.iter().map(conjuncts).collect();
        let mut common = filters[0].clone();
        filters.iter().for_each(|filter| common.retain(|condition| filter.contains(condition)));
        for (aggregate, filter) in aggregates.iter_mut().zip(filters) {
            if let (Op::Aggregate(call), true) = (&self.dag[*aggregate].op, filter.len() == common.len()) {
                let parts = Parts { filter: None, ..self.dag.parts(*aggregate) };
                *aggregate =
                    self.dag.reduce(Op::Aggregate, (**call).clone(), parts, self.dag[*aggregate].ty.clone());
            }
        }
        common.into_iter().collect()
    }

    /// A name and place for a node in a message: its own, or those of the root that reads it.
    pub(super) fn describe(&self, node: NodeId, roots: &[NodeId]) -> (String, crate::featureql::Span) {
        let reads = |root: &&NodeId| self.dag.walk(&[**root], |_| true).contains(&node);
        let label = self.dag.labels.get(&node).or_else(|| self.dag.labels.get(roots.iter().find(reads)?));
        label.map_or(("a value".to_owned(), self.span), |(name, span)| (name.to_string(), *span))
    }
}
