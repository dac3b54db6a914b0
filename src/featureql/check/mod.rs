//! Names and types: a syntax tree becomes a [`Dag`]. This file checks each definition once.

mod binding;
mod call;
mod convert;
mod create;
mod expression;
mod live;
mod names;
mod query;
mod reduction;
mod related;
mod rows;
mod show;
mod variant;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::variant::Variant;
use super::{
    Catalog, Identifier, Origin, Span, Type,
    dag::{Dag, NodeId},
    error::{Checked, Fault, code},
    limits,
    syntax::{
        Renames,
        ast::{Executor, Expr, ExprKind, Item, Name, Query},
    },
};

type DefinitionId = usize;

struct Definition<'a> {
    name: String,
    expr: &'a Expr,
    /// In the text; absent for a feature of the catalog.
    span: Option<Span>,
    dependencies: IndexSet<DefinitionId, FxBuildHasher>,
}

#[derive(Clone)]
enum Meaning {
    Value(NodeId),
    Entity,
    Keyset(Origin, Vec<(Identifier, Type)>),
    Executor(Executor),
}

/// Where the expression being checked stands.
#[derive(Clone, Copy, Default)]
struct Place {
    /// 0 is the query itself.
    variant: usize,
    defining: Option<DefinitionId>,
    /// Inside a feature of the catalog: the name in the text that led there.
    stored_via: Option<Span>,
    /// The innermost `TRANSFORM`.
    rows: Option<usize>,
    /// Aggregates here are over children, not over a `TRANSFORM`'s rows.
    in_related: bool,
}

pub(super) struct Checker<'a> {
    pub dag: Dag,
    pub warnings: Vec<Fault>,
    catalog: &'a Catalog,
    definitions: Vec<Definition<'a>>,
    local: IndexMap<String, DefinitionId, FxBuildHasher>,
    stored: FxHashMap<String, DefinitionId>,
    namespaces: Vec<String>,
    /// Set by `CREATE`, with its `IN` namespace: the definitions replace the catalog's, and nothing is bound.
    creating: Option<Option<String>>,
    renames: Renames,
    meanings: FxHashMap<(usize, DefinitionId), Meaning>,
    /// The definitions being checked, outermost first.
    open: IndexSet<DefinitionId, FxBuildHasher>,
    /// Those checked, each after its dependencies.
    finished: Vec<DefinitionId>,
    inputs: FxHashMap<DefinitionId, NodeId>,
    variants: Vec<Variant>,
    row_scopes: Vec<rows::RowScope<'a>>,
    /// The columns of a `SHOW`.
    shown: IndexMap<&'static str, NodeId>,
    /// The binding that the query gives each input.
    bound: FxHashMap<NodeId, usize>,
    /// The inputs that have one value.
    constants: FxHashMap<NodeId, NodeId>,
    /// What other nodes become with those values.
    with_constants: FxHashMap<NodeId, NodeId>,
    at: Place,
    depth: usize,
}

impl<'a> Checker<'a> {
    /// `work` is what earlier statements of the same text took.
    pub fn new(catalog: &'a Catalog, work: usize) -> Self {
        let mut dag = Dag::default();
        dag.work = work;
        Checker {
            dag,
            warnings: Vec::new(),
            catalog,
            definitions: Vec::new(),
            local: IndexMap::default(),
            stored: FxHashMap::default(),
            namespaces: Vec::new(),
            creating: None,
            renames: Renames::default(),
            meanings: FxHashMap::default(),
            open: IndexSet::default(),
            finished: Vec::new(),
            inputs: FxHashMap::default(),
            variants: vec![Variant::default()],
            row_scopes: Vec::new(),
            shown: IndexMap::new(),
            bound: FxHashMap::default(),
            constants: FxHashMap::default(),
            with_constants: FxHashMap::default(),
            at: Place::default(),
            depth: 0,
        }
    }

    fn declare(&mut self, query: &'a Query) -> Checked<()> {
        for item in query.defined.iter().chain(&query.returned) {
            let Some(name) = item.defines().filter(|_| self.creating.is_some() || !only_renames(item)) else {
                continue;
            };
            if name.parts.iter().any(|part| part.contains('.')) {
                let hint = "put the dots outside the quotes";
                return Err(Fault::new(code::SYNTAX, name.span, "a quoted name cannot hold a dot", hint));
            }
            let full = match &self.creating {
                Some(Some(namespace)) if name.parts.len() == 1 => format!("{namespace}.{}", name.key()),
                _ => name.key(),
            };
            let id = self.add_definition(&full, &item.expr, Some(name.span));
            if self.shown.contains_key(full.as_str()) || self.local.insert(full, id).is_some() {
                return Err(defined_twice(name));
            }
        }
        if let Some(item) = query.defined.iter().find(|item| item.names.is_empty()) {
            return Err(Fault::new(
                code::SYNTAX,
                item.span,
                "this defines nothing",
                "write `NAME := expression`",
            ));
        }
        for namespace in &query.namespaces {
            let prefix = format!("{}.", namespace.key());
            self.spend(self.local.len() / 16, namespace.span)?;
            if !self.known_names().any(|name| name.starts_with(&prefix)) {
                let known = self.known_names().filter_map(|name| Some(name.rsplit_once('.')?.0));
                let hint = format!(
                    "FROM names namespaces of features; a table is read with EXTERNAL_COLUMNS, and plain SQL starts \
                     with /* SQL */{}",
                    crate::text::suggest(&prefix[..prefix.floor_char_boundary(200)], known)
                );
                let message = format!("no feature is in the namespace {}", namespace.key());
                return Err(Fault::new(code::UNKNOWN_FEATURE, namespace.span, message, hint));
            }
            self.namespaces.push(namespace.key());
        }
        Ok(())
    }

    fn add_definition(&mut self, name: &str, expr: &'a Expr, span: Option<Span>) -> DefinitionId {
        self.definitions.push(Definition {
            name: name.to_owned(),
            expr,
            span,
            dependencies: IndexSet::default(),
        });
        self.definitions.len() - 1
    }

    /// Checks every definition of the text, whether it is used or not.
    fn check_definitions(&mut self) -> Checked<()> {
        for index in 0..self.local.len() {
            let id = self.local[index];
            self.meaning(id, self.definitions[id].span.unwrap_or_default())?;
        }
        Ok(())
    }

    /// The value of the feature, field or column with this name.
    fn value_of(&mut self, name: &Name) -> Checked<NodeId> {
        if let Some(node) = self.row_feature(name)? {
            return Ok(node);
        }
        if let (Some(&column), None) = (self.shown.get(name.key().as_str()), self.at.stored_via) {
            return Ok(column);
        }
        let id = self.resolve(name)?;
        let (what, hint) = match self.meaning(id, name.span)? {
            Meaning::Value(node) => return Ok(node),
            Meaning::Entity => ("an entity", format!("use it in a type: INPUT(BIGINT#{})", name.key())),
            Meaning::Executor(_) => {
                ("a source", format!("read it with EXTERNAL_REDIS or FROM VIEW({}[table])", name.key()))
            }
            Meaning::Keyset(..) => ("a keyset", format!("bind an input to it: BIND_KEYSET({})", name.key())),
        };
        Err(Fault::new(
            code::MISPLACED,
            name.span,
            format!("{} is {what} and has no value", name.key()),
            hint,
        ))
    }

    fn meaning(&mut self, id: DefinitionId, used_at: Span) -> Checked<Meaning> {
        if let Some(node) = self.swapped(id) {
            return Ok(Meaning::Value(node));
        }
        let variant = self.at.variant;
        if let Some(meaning) = self.meanings.get(&(variant, id)) {
            return Ok(meaning.clone());
        }
        if let (start, false) = self.open.insert_full(id) {
            return Err(self.cycle(start, used_at));
        }
        let outer = self.at;
        let is_stored = self.definitions[id].span.is_none();
        let stored_via = is_stored.then(|| outer.stored_via.unwrap_or(used_at));
        self.at = Place { variant, defining: Some(id), stored_via, ..Place::default() };
        let checked = self.define(id);
        self.at = outer;
        self.open.pop();
        let meaning = checked.map_err(|fault| match (is_stored, outer.stored_via) {
            (true, None) => {
                let message = format!("{} (in {})", fault.message, self.definitions[id].name);
                Fault { span: used_at, message, ..fault }
            }
            _ => fault,
        })?;
        if let Meaning::Value(node) = meaning {
            let definition = &self.definitions[id];
            let span = definition.span.or(stored_via).unwrap_or(used_at);
            self.dag.labels.entry(node).or_insert_with(|| (definition.name.as_str().into(), span));
        }
        if variant == 0 {
            self.finished.push(id);
        }
        self.meanings.insert((variant, id), meaning.clone());
        Ok(meaning)
    }

    fn cycle(&self, start: usize, span: Span) -> Fault {
        let path = self.open.iter().skip(start).chain(self.open.get_index(start));
        let mut names: Vec<&str> = path.map(|&id| self.definitions[id].name.as_str()).collect();
        if names.len() > 12 {
            names.splice(6..names.len() - 5, ["..."]);
        }
        let message = format!("{} depends on itself: {}", names[0], names.join(" -> "));
        Fault::new(
            code::CYCLE,
            span,
            message,
            "define one of them without the others, or give it another name",
        )
    }

    fn define(&mut self, id: DefinitionId) -> Checked<Meaning> {
        let expr = self.definitions[id].expr;
        Ok(match &expr.kind {
            ExprKind::Entity => Meaning::Entity,
            ExprKind::Executor(executor) => Meaning::Executor(Executor::clone(executor)),
            ExprKind::Input(ty) => {
                let ty = self.resolve_type(ty)?;
                Meaning::Value(*self.inputs.entry(id).or_insert_with(|| self.dag.input(ty)))
            }
            ExprKind::Keyset(declared) => {
                Meaning::Keyset(declared.origin.clone(), self.column_types(declared)?)
            }
            _ => Meaning::Value(self.expr(expr)?),
        })
    }

    /// A place in the text for something at `span`, which may lie in a stored formula.
    fn in_text(&self, span: Span) -> Span {
        self.at.stored_via.unwrap_or(span)
    }

    fn spend(&mut self, operations: usize, span: Span) -> Checked<()> {
        self.dag.work += operations;
        if self.dag.work > limits::OPERATIONS {
            return Err(Fault::past_limit(
                span,
                limits::OPERATIONS,
                "operations once its features are expanded",
            ));
        }
        Ok(())
    }
}

fn defined_twice(name: &Name) -> Fault {
    let message = format!("{} is defined twice", name.key());
    Fault::new(code::DUPLICATE_NAME, name.span, message, "give one of them another name")
}

/// `X AS X`
fn only_renames(item: &Item) -> bool {
    item.defines().zip(item.expr.as_name()).is_some_and(|(name, other)| name.key() == other.key())
}
