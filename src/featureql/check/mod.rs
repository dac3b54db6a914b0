//! Names and types: a syntax tree becomes a [`Dag`]. This file checks each definition once.

mod binding;
mod call;
mod convert;
mod expression;
mod live;
mod names;
mod query;
mod reduction;
mod related;
mod rows;
mod show;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    Catalog, Feature, Identifier, Origin, Span, Type,
    dag::{Dag, NodeId},
    error::{Checked, Fault, code},
    limits,
    syntax::{
        Renames,
        ast::{Executor, Expr, ExprKind, Item, Name, Query},
        format_expression,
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

/// The swaps of one `VARIANT`, each with whether it was ever met.
#[derive(Default)]
struct Variant {
    outer: usize,
    swaps: FxHashMap<DefinitionId, (NodeId, bool)>,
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

    /// The features that a `CREATE` defines, then those of the catalog that depend on them, checked anew.
    pub fn create(
        &mut self,
        namespace: Option<&Name>,
        query: &'a Query,
    ) -> Checked<(Vec<Feature>, Vec<Feature>)> {
        self.creating = Some(namespace.map(Name::key));
        if let Some(item) = query.returned.iter().find(|item| item.defines().is_none()) {
            let hint = "write `NAME := expression`; bindings belong in queries";
            return Err(Fault::new(
                code::MISPLACED,
                item.span,
                "the catalog holds only named features",
                hint,
            ));
        }
        self.declare(query)?;
        self.check_definitions()?;
        let created: Vec<Feature> = self.local.values().map(|&id| self.describe(id)).collect();
        let mut dependants = Vec::new();
        let replaced: Vec<&str> = created
            .iter()
            .map(|feature| feature.name.as_str())
            .filter(|name| self.catalog.get(name).is_some())
            .collect();
        let downstream =
            if replaced.is_empty() { IndexSet::new() } else { self.catalog.downstream_of(replaced) };
        for name in downstream {
            if let (false, Some(id)) = (self.local.contains_key(name), self.find_stored(name, query.span)?) {
                self.meaning(id, query.span)?;
                dependants.push(self.describe(id));
            }
        }
        Ok((created, dependants))
    }

    /// Every feature that was checked, each after its dependencies.
    pub fn features(&self) -> Vec<Feature> {
        self.finished.iter().map(|&id| self.describe(id)).collect()
    }

    fn describe(&self, id: DefinitionId) -> Feature {
        let definition = &self.definitions[id];
        let (datatype, inputs) = match self.meanings.get(&(0, id)) {
            Some(Meaning::Value(node)) => {
                let inputs = self.dag.facts(*node).inputs.iter().filter_map(|&input| self.dag.label(input));
                (self.dag[*node].ty.to_string(), inputs.map(str::to_owned).collect())
            }
            Some(Meaning::Keyset(..)) => ("KEYSET".to_owned(), Vec::new()),
            Some(Meaning::Executor(_)) => ("SOURCE".to_owned(), Vec::new()),
            _ => ("ENTITY".to_owned(), Vec::new()),
        };
        Feature {
            name: definition.name.clone(),
            datatype,
            function: outermost_function(definition.expr).to_owned(),
            inputs,
            formula: format_expression(definition.expr, definition.span.map(|_| &self.renames)),
            dependencies: definition
                .dependencies
                .iter()
                .map(|&id| self.definitions[id].name.clone())
                .collect(),
            position: 0,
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
        let mut variant = self.at.variant;
        while variant != 0 {
            self.dag.work += 1;
            if let Some((node, met)) = self.variants[variant].swaps.get_mut(&id) {
                *met = true;
                return Ok(Meaning::Value(*node));
            }
            variant = self.variants[variant].outer;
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

    fn variant(
        &mut self,
        target: &'a Expr,
        replaced: &[Name],
        with: &'a [Expr],
        span: Span,
    ) -> Checked<NodeId> {
        if replaced.len() != with.len() {
            let message = format!("REPLACING lists {}, but WITH lists {}", replaced.len(), with.len());
            return Err(Fault::new(code::SYNTAX, span, message, "give one replacement for each feature"));
        }
        let mut variant = Variant { outer: self.at.variant, ..Variant::default() };
        let (mut ids, mut arguments) = (Vec::new(), related::Replacements::default());
        for (name, replacement) in replaced.iter().zip(with) {
            let (id, original, node) = (self.resolve(name)?, self.value_of(name)?, self.expr(replacement)?);
            let ty = self.dag[original].ty.clone();
            let common =
                self.common_type(&[original, node], replacement.span, "a feature and its replacement")?;
            let is_literal = matches!(self.dag[node].op, super::dag::Op::Literal(_));
            let node =
                if is_literal && common == ty { self.widen(node, &ty, replacement.span)? } else { node };
            let node = self.stand_in(original, node, &mut arguments);
            if variant.swaps.insert(id, (node, false)).is_some() {
                let message = format!("{} is replaced twice", name.key());
                return Err(Fault::new(code::DUPLICATE_NAME, name.span, message, "list it once"));
            }
            ids.push(id);
        }
        let (outer, own) = (self.at, self.variants.len());
        self.variants.push(variant);
        self.at.variant = own;
        let node = self.expr(target);
        self.at = outer;
        let node = node?;
        if let Some((name, _)) = replaced.iter().zip(ids).find(|(_, id)| !self.variants[own].swaps[id].1) {
            let message = format!("{} does not depend on {}", format_expression(target, None), name.key());
            return Err(Fault::new(
                code::MISPLACED,
                name.span,
                message,
                "replace a feature that it is computed from",
            ));
        }
        let stand_ins: Vec<NodeId> = arguments.keys().copied().collect();
        self.substitute(node, &stand_ins, &mut arguments, span)
    }

    /// An input's replacement has its value from the outer row, so it goes in last and a fresh input holds its
    /// place. Put in at once, it would be read from the children or the parent of any `RELATED` in the target.
    fn stand_in(&mut self, original: NodeId, value: NodeId, arguments: &mut related::Replacements) -> NodeId {
        let is_input = matches!(self.dag[original].op, super::dag::Op::Input(_));
        let Some(label) = self.dag.labels.get(&original).filter(|_| is_input).cloned() else { return value };
        let (declared, given) = (&self.dag[original].ty, &self.dag[value].ty);
        let input = self.dag.input(if given.stored_like(declared) { declared } else { given }.clone());
        self.dag.labels.insert(input, label);
        arguments.insert(input, value);
        input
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

fn outermost_function(expr: &Expr) -> &str {
    match &expr.kind {
        ExprKind::Literal(_) | ExprKind::Type(_) => "LITERAL",
        ExprKind::Name(_) => "ALIAS",
        ExprKind::Prefix(operator, _)
        | ExprKind::Postfix(operator, _)
        | ExprKind::Infix(operator, _)
        | ExprKind::Rounded(operator, ..)
        | ExprKind::Among { operator, .. } => operator,
        ExprKind::Between { .. } => "BETWEEN",
        ExprKind::Case { .. } => "CASE",
        ExprKind::Cast { .. } => "CAST",
        ExprKind::Array(_) => "ARRAY",
        ExprKind::Row(_) => "ROW",
        ExprKind::Index(_) => "FIELD",
        ExprKind::Call(call) => &call.name,
        ExprKind::Entity => "ENTITY",
        ExprKind::Input(_) => "INPUT",
        ExprKind::External(_) => "EXTERNAL_COLUMNS",
        ExprKind::Keyset(_) => "KEYSET",
        ExprKind::Executor(executor) => executor.function(),
        ExprKind::Redis(..) => "EXTERNAL_REDIS",
        ExprKind::Bind(_) => "BIND",
        ExprKind::Extend(_) => "EXTEND",
        ExprKind::Transform(..) => "TRANSFORM",
        ExprKind::Variant { .. } => "VARIANT",
    }
}
