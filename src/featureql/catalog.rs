//! Features that outlive a query, and the statements that change them.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Span,
    check::Checker,
    error::{Checked, Fault, code, near_names},
    syntax::{
        ast::{Expr, Name, Query},
        parse_expression,
    },
};

/// A definition, as `SHOW FEATURES` lists it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FeatureDefinition")]
pub struct Feature {
    pub name: String,
    /// Its type, or `ENTITY` or `KEYSET`.
    pub datatype: String,
    /// The outermost function or operator of its formula.
    pub function: String,
    /// The inputs that a query must bind to read it.
    pub inputs: Vec<String>,
    /// In the catalog, every name in it is a full name.
    pub formula: String,
    /// The features that the formula names.
    pub dependencies: Vec<String>,
    /// Its place in the order of creation, from 1.
    pub position: usize,
}

struct Entry {
    feature: Feature,
    parsed: OnceLock<Checked<Expr>>,
}

/// A set of features. A clone shares them until one side changes.
#[derive(Clone, Default)]
pub struct Catalog {
    entries: Arc<BTreeMap<String, Arc<Entry>>>,
}

impl fmt::Debug for Catalog {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.entries.keys()).finish()
    }
}

/// What a statement did to one feature: its name, a status and a message.
pub(super) type Change = [String; 3];

impl FromIterator<Feature> for Catalog {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Catalog {
        let mut catalog = Catalog::default();
        features.into_iter().for_each(|feature| catalog.put(feature));
        catalog
    }
}

impl Catalog {
    /// By name.
    pub fn features(&self) -> impl Iterator<Item = &Feature> {
        self.entries.values().map(|entry| &entry.feature)
    }

    /// By its full name in upper case.
    pub fn get(&self, name: &str) -> Option<&Feature> {
        self.entries.get(name).map(|entry| &entry.feature)
    }

    /// Those in a namespace or below it (all, with none), by position.
    pub fn in_namespace(&self, namespace: Option<&str>) -> Vec<&Feature> {
        let prefix = namespace.map_or(String::new(), |namespace| format!("{namespace}."));
        let mut features: Vec<&Feature> =
            self.features().filter(|feature| feature.name.starts_with(&prefix)).collect();
        features.sort_by_key(|feature| feature.position);
        features
    }

    /// The features that depend on any of these, directly or not.
    pub fn downstream_of<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> IndexSet<&str> {
        let mut users = FxHashMap::<&str, Vec<&str>>::default();
        for feature in self.features() {
            feature.dependencies.iter().for_each(|used| users.entry(used).or_default().push(&feature.name));
        }
        closure(names, |name| users.get(name).cloned().unwrap_or_default())
    }

    /// The features that any of these depends on, directly or not.
    pub fn upstream_of<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> IndexSet<&str> {
        closure(names, |name| {
            self.get(name).into_iter().flat_map(|feature| &feature.dependencies).map(String::as_str).collect()
        })
    }

    pub(super) fn expression(&self, name: &str) -> Option<Checked<&Expr>> {
        let entry = self.entries.get(name)?;
        let parsed = entry.parsed.get_or_init(|| parse_expression(&entry.feature.formula));
        Some(parsed.as_ref().map_err(|fault| {
            let message = format!("the stored formula of {name} cannot be read: {}", fault.message);
            Fault::new(code::CATALOG, Span::default(), message, "define it again with CREATE OR REPLACE")
        }))
    }

    fn put(&mut self, feature: Feature) {
        let name = feature.name.clone();
        Arc::make_mut(&mut self.entries).insert(name, Arc::new(Entry { feature, parsed: OnceLock::new() }));
    }

    pub(super) fn create(
        &mut self,
        replace: bool,
        namespace: Option<&Name>,
        query: &Query,
        work: &mut usize,
    ) -> Checked<Vec<Change>> {
        let mut checker = Checker::new(self, *work);
        let (created, dependants) = checker.create(namespace, query)?;
        *work = checker.dag.work;
        let existing =
            created.iter().zip(&query.returned).find(|(feature, _)| self.get(&feature.name).is_some());
        if let (false, Some((feature, item))) = (replace, existing) {
            let message = format!("{} is already in the catalog", feature.name);
            return Err(Fault::new(
                code::EXISTS,
                item.span,
                message,
                "write CREATE OR REPLACE, or choose another name",
            ));
        }
        let mut last = self.features().map(|feature| feature.position).max().unwrap_or(0);
        let change = |feature: &Feature| {
            let status = if self.get(&feature.name).is_some() { "REPLACED" } else { "CREATED" };
            [
                feature.name.clone(),
                status.to_owned(),
                format!("{} as {}", status.to_lowercase(), feature.datatype),
            ]
        };
        let changes = created.iter().map(change).collect();
        for feature in created.into_iter().chain(dependants) {
            let position = self.get(&feature.name).map_or(last + 1, |old| old.position);
            last = last.max(position);
            self.put(Feature { position, ..feature });
        }
        Ok(changes)
    }

    pub(super) fn drop(
        &mut self,
        if_exists: bool,
        names: &[Name],
        namespace: Option<&Name>,
    ) -> Checked<Vec<Change>> {
        let mut dropped = indexmap::IndexMap::<String, Span>::new();
        for name in names.iter().chain(namespace) {
            let found = match namespace {
                Some(_) => self.in_namespace(Some(&name.key())),
                None => self.get(&name.key()).into_iter().collect(),
            };
            if found.is_empty() && !if_exists {
                let message = format!(
                    "no feature is {} {}",
                    if namespace.is_some() { "in" } else { "named" },
                    name.key()
                );
                let hint = near_names(
                    &name.key(),
                    self.entries.keys().map(String::as_str),
                    "write DROP FEATURES IF EXISTS",
                );
                return Err(Fault::new(code::UNKNOWN_FEATURE, name.span, message, hint));
            }
            dropped.extend(found.into_iter().map(|feature| (feature.name.clone(), name.span)));
        }
        let gone: FxHashSet<&String> = dropped.keys().collect();
        for feature in self.features().filter(|feature| !gone.contains(&feature.name)) {
            if let Some(used) = feature.dependencies.iter().find(|used| gone.contains(used)) {
                let message = format!("{} depends on {used}", feature.name);
                let hint = format!(
                    "drop or replace it too; SHOW FEATURES WHERE IS_DOWNSTREAM_OF({used}) lists all that do"
                );
                return Err(Fault::new(code::IN_USE, dropped[used], message, hint));
            }
        }
        Arc::make_mut(&mut self.entries).retain(|name, _| !gone.contains(name));
        Ok(dropped.into_keys().map(|name| [name, "DELETED".to_owned(), "deleted".to_owned()]).collect())
    }
}

fn closure<'a, 'b>(
    start: impl IntoIterator<Item = &'a str>,
    next: impl Fn(&str) -> Vec<&'b str>,
) -> IndexSet<&'b str> {
    let mut found: IndexSet<&str> = start.into_iter().flat_map(&next).collect();
    let mut visited = 0;
    while let Some(name) = found.get_index(visited) {
        found.extend(next(name));
        visited += 1;
    }
    found
}
