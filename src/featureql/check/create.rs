//! Checked definitions as entries of the catalog.

use indexmap::IndexSet;

use super::{Checker, DefinitionId, Meaning};
use crate::featureql::{
    Feature,
    error::{Checked, Fault, code},
    syntax::{
        ast::{Expr, ExprKind, Name, Query},
        format_expression,
    },
};

impl<'a> Checker<'a> {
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
