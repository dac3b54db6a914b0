//! Which definition a name means.

use std::sync::Arc;

use indexmap::IndexSet;

use super::{Checker, DefinitionId, rows};
use crate::featureql::{
    Span, Type,
    error::{Checked, Fault, code, near_names},
    syntax::ast::{ExprKind, Name, TypeExpr},
};

impl Checker<'_> {
    pub(super) fn known_names(&self) -> impl Iterator<Item = &str> {
        let own = self.local.keys().map(String::as_str).chain(self.shown.keys().copied());
        own.chain(self.catalog.features().map(|feature| feature.name.as_str()))
    }

    pub(super) fn find_stored(&mut self, name: &str, span: Span) -> Checked<Option<DefinitionId>> {
        if let Some(&id) = self.stored.get(name) {
            return Ok(Some(id));
        }
        let Some(expr) = self.catalog.expression(name) else { return Ok(None) };
        let id = self.add_definition(name, expr.map_err(|fault| Fault { span, ..fault })?, None);
        self.stored.insert(name.to_owned(), id);
        Ok(Some(id))
    }

    /// By its full name. A query's definitions do not reach into the catalog's features.
    fn find_exact(&mut self, name: &str, span: Span) -> Checked<Option<DefinitionId>> {
        match self.local.get(name) {
            Some(&id) if self.at.stored_via.is_none() || self.creating.is_some() => Ok(Some(id)),
            _ => self.find_stored(name, span),
        }
    }

    pub(super) fn find(&mut self, name: &Name) -> Checked<Option<DefinitionId>> {
        let key = name.key();
        if self.at.stored_via.is_some() {
            return self.find_exact(&key, name.span);
        }
        // `X := X + 1` may mean another X, as in `RETURN PRICE := ROUND(PRICE) FROM SHOP`.
        let mut itself = None;
        let own_namespace = self.creating.clone().flatten().map(|namespace| format!("{namespace}.{key}"));
        for full in own_namespace.iter().chain(self.local.contains_key(&key).then_some(&key)) {
            match self.find_exact(full, name.span)? {
                Some(id) if Some(id) == self.at.defining => itself = Some(id),
                Some(id) => return Ok(Some(id)),
                None => {}
            }
        }
        let mut found = IndexSet::<DefinitionId>::new();
        for index in 0..self.namespaces.len() {
            found.extend(self.find_exact(&format!("{}.{key}", self.namespaces[index]), name.span)?);
        }
        self.dag.work += self.namespaces.len();
        if found.is_empty() && !(self.creating.is_some() && self.local.contains_key(&key)) {
            found.extend(self.find_stored(&key, name.span)?);
        }
        Ok(self.only_one(found.into_iter().collect(), name)?.or(itself))
    }

    fn only_one(&self, found: Vec<DefinitionId>, name: &Name) -> Checked<Option<DefinitionId>> {
        if found.len() > 1 {
            let names: Vec<&str> = found.iter().map(|&id| self.definitions[id].name.as_str()).collect();
            let message = format!("{} could be {}", name.key(), names.join(" or "));
            return Err(Fault::new(code::AMBIGUOUS, name.span, message, "write the full name"));
        }
        Ok(found.first().copied())
    }

    pub(super) fn resolve(&mut self, name: &Name) -> Checked<DefinitionId> {
        let Some(id) = self.find(name)? else { return Err(self.unknown_feature(name)) };
        self.note_use(name, id);
        Ok(id)
    }

    fn note_use(&mut self, name: &Name, id: DefinitionId) {
        if self.at.stored_via.is_none() && self.creating.is_some() {
            self.renames.insert((name.span.start, name.key()), self.definitions[id].name.clone());
        }
        if let Some(user) = self.at.defining {
            self.definitions[user].dependencies.insert(id);
        }
    }

    fn unknown_feature(&self, name: &Name) -> Fault {
        let (key, suffix) = (name.key(), format!(".{}", name.key()));
        let hint = match self.known_names().find_map(|full| full.strip_suffix(&suffix)) {
            Some(namespace) => format!("write {namespace}{suffix}, or add `FROM {namespace}`"),
            None => {
                let short = self.known_names().map(|full| {
                    let inside =
                        |namespace: &String| full.strip_prefix(namespace.as_str())?.strip_prefix('.');
                    self.namespaces
                        .iter()
                        .chain(self.creating.iter().flatten())
                        .find_map(inside)
                        .unwrap_or(full)
                });
                let fallback = format!("define it: `{key} := ...`; text takes single quotes");
                near_names(&key, self.row_field_names().chain(short), &fallback)
            }
        };
        Fault::new(code::UNKNOWN_FEATURE, name.span, format!("no feature is named {key}"), hint)
    }

    pub(super) fn resolve_type(&mut self, ty: &TypeExpr) -> Checked<Type> {
        Ok(match ty {
            TypeExpr::Scalar(ty, None) => ty.clone(),
            TypeExpr::Scalar(ty, Some(entity)) => Type::Key(Arc::new(ty.clone()), self.entity(entity)?),
            TypeExpr::Array(element) => Type::array(self.resolve_type(element)?),
            TypeExpr::Row(fields) => {
                let typed =
                    fields.iter().map(|(name, ty)| Ok((name.written(), self.resolve_type(ty)?, name.span)));
                rows::row_type(typed.collect::<Checked<_>>()?)?
            }
        })
    }

    fn entity_names(&self) -> Vec<String> {
        let local =
            self.local.iter().filter(|(_, id)| matches!(self.definitions[**id].expr.kind, ExprKind::Entity));
        let stored = self.catalog.features().filter(|feature| feature.function == "ENTITY");
        local.map(|(name, _)| name.clone()).chain(stored.map(|feature| feature.name.clone())).collect()
    }

    fn entity(&mut self, name: &Name) -> Checked<Arc<str>> {
        let mut found =
            self.find(name)?.filter(|&id| matches!(self.definitions[id].expr.kind, ExprKind::Entity));
        if found.is_none() {
            let (suffix, mut matching) = (format!(".{}", name.key()), IndexSet::<DefinitionId>::new());
            for full in self.entity_names().iter().filter(|full| full.ends_with(&suffix)) {
                matching.extend(self.find_exact(full, name.span)?);
            }
            self.dag.work += self.local.len() / 8;
            found = self.only_one(matching.into_iter().collect(), name)?;
        }
        let Some(id) = found else {
            let fallback = format!("declare it: `{} := ENTITY()`", name.key());
            let hint = near_names(&name.key(), self.entity_names().iter().map(String::as_str), &fallback);
            return Err(Fault::new(
                code::UNKNOWN_ENTITY,
                name.span,
                format!("no entity is named {}", name.key()),
                hint,
            ));
        };
        self.note_use(name, id);
        self.meaning(id, name.span)?;
        Ok(self.definitions[id].name.as_str().into())
    }
}
