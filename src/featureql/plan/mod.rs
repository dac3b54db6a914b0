//! A checked query to SQL: a CTE for each source, each binding and each grain.
//!
//! `relations` writes what rows are made from, `grains` what groups them, `frame` the joins and steps that
//! compute values on one set of rows, and `render` the expressions.

mod frame;
mod grains;
pub(super) mod live;
mod relations;
mod render;
mod text;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use self::{
    grains::Scope,
    live::{LiveTable, Lookups},
    relations::{BoundRelation, SourceUse},
    text::{Names, SqlQuery},
};
use super::{
    Dialect, Identifier, Lack, Origin, Span, Type,
    dag::{Children, Dag, NodeId, Rows, Select, Source},
    error::{Checked, Fault},
    limits,
};

/// What starts the message of the error that a repeated key raises, before the source's name.
pub const DUPLICATE_KEY: &str = "two rows have the same key in ";

/// Says whether no two rows of a source can share a key, and no key can be NULL.
pub type KeyProof<'a> = dyn FnMut(&Source) -> bool + 'a;

/// A relation of the user's that the SQL reads.
#[derive(Debug, Clone)]
pub struct Read {
    pub origin: Origin,
    /// The feature that declares it, or the input that it binds.
    pub feature: String,
    pub(super) columns: Vec<Identifier>,
    /// How many columns are taken by position.
    pub(super) positions: usize,
    pub(super) span: Span,
}

struct Planner<'a, 'p> {
    dag: &'a mut Dag,
    dialect: &'a dyn Dialect,
    is_unique: &'a mut KeyProof<'p>,
    span: Span,
    names: Names,
    sources: IndexMap<usize, SourceUse>,
    /// `None` while the binding is being written.
    bindings: FxHashMap<usize, Option<BoundRelation>>,
    reads: Vec<Read>,
    live_tables: Vec<LiveTable>,
    /// For each join to a live source, that source's table and a query for the keys.
    key_queries: Vec<(String, String)>,
    /// The sources whose own rows are a binding's.
    scanned: Vec<usize>,
    /// The CTEs of bindings, which any later one may read.
    shared: Vec<String>,
    steps: Vec<String>,
    step_count: usize,
    join_count: usize,
    bytes: usize,
}

pub(super) fn to_sql(
    dag: &mut Dag,
    select: &Select,
    dialect: &dyn Dialect,
    is_unique: &mut KeyProof,
) -> Checked<(String, Vec<Read>, Lookups)> {
    let bound = dag.bindings.iter().filter_map(|binding| match &binding.rows {
        Rows::Columns { origin, .. } => Some(origin),
        _ => None,
    });
    let names = Names::avoiding(dag.sources.iter().map(|source| &source.origin).chain(bound));
    let mut planner = Planner {
        dag,
        dialect,
        is_unique,
        span: select.span,
        names,
        sources: IndexMap::new(),
        bindings: FxHashMap::default(),
        reads: Vec::new(),
        live_tables: Vec::new(),
        key_queries: Vec::new(),
        scanned: Vec::new(),
        shared: Vec::new(),
        steps: Vec::new(),
        step_count: 0,
        join_count: 0,
        bytes: 0,
    };
    let body = planner.select(select)?.text("");
    let mut ctes = planner.source_ctes()?;
    ctes.extend(planner.shared.drain(..).chain(planner.steps.drain(..)));
    let with = if ctes.is_empty() { String::new() } else { format!("WITH {}\n", ctes.join(",\n")) };
    let (sql, lookups) = planner.finish_lookups(with, &body);
    Ok((sql, planner.reads, lookups))
}

impl Planner<'_, '_> {
    fn select(&mut self, select: &Select) -> Checked<SqlQuery> {
        let mut roots: Vec<NodeId> = select.outputs.iter().map(|output| output.node).collect();
        let mut order = Vec::new();
        for &(key, direction) in select.order.iter().filter(|(key, _)| !self.dag.is_constant(*key)) {
            let position = roots.iter().position(|&root| root == key).unwrap_or(roots.len());
            roots.extend((position == roots.len()).then_some(key));
            order.push((position, direction));
        }
        let level = roots.iter().chain(&select.conditions).map(|&root| self.dag.facts(root).level).max();
        let children = Children::Bindings(select.bindings.clone());
        let scope = Scope { children: &children, conditions: select.conditions.clone(), domain: None };
        let mut query = self.rows(&scope, level.unwrap_or(0), &roots)?;

        let mut keys = Vec::new();
        for (position, direction) in order {
            let (column, ty) = (&mut query.columns[position], &self.dag[roots[position]].ty);
            let mut key = self.supported(self.dialect.sortable(column, ty))?;
            // Distinct rows can be sorted only by what they hold, which text in another collation still is.
            if select.distinct && key != *column {
                let lack = || Lack(format!("order for DISTINCT values of the type {ty}"));
                self.supported((*ty.base() == Type::Varchar).then_some(()).ok_or_else(lack))?;
                column.clone_from(&key);
            }
            if key == *column && position < select.outputs.len() {
                key = (position + 1).to_string();
            }
            keys.push(self.dialect.sort_key(&key, direction.descending, direction.nulls_first));
        }
        query.columns.truncate(select.outputs.len());
        for (column, output) in query.columns.iter_mut().zip(&select.outputs) {
            let ty = &self.dag[output.node].ty;
            self.supported(if select.distinct { self.dialect.check_key(ty) } else { Ok(()) })?;
            *column = self.dialect.output(column, ty);
        }
        if !keys.is_empty() {
            query.tail.push(format!("ORDER BY {}", keys.join(", ")));
        }
        query.tail.extend(self.dialect.limit(select.limit, select.offset));
        query.name_columns(select.outputs.iter().map(|output| self.dialect.identifier(&output.name)));
        query.distinct = select.distinct;
        Ok(query)
    }

    /// Adds a CTE after all those so far.
    fn step(&mut self, name: &str, query: &SqlQuery) -> Checked<()> {
        self.step_count += 1;
        if self.step_count > limits::STEPS {
            return Err(Fault::past_limit(self.span, limits::STEPS, "steps in its SQL"));
        }
        self.steps.push(query.as_cte(name, ""));
        Ok(())
    }

    fn count_join(&mut self) -> Checked<()> {
        self.join_count += 1;
        if self.join_count > limits::JOINS {
            return Err(Fault::past_limit(self.span, limits::JOINS, "joins"));
        }
        Ok(())
    }

    /// A quoted name, new among `names`, for a column that holds the node.
    fn column_name(&self, names: &mut Names, node: NodeId, fallback: &str) -> String {
        self.dialect.identifier(&names.fresh("", self.dag.label(node).unwrap_or(fallback)))
    }
}
