//! Checks the definitions, and finds them by name.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

use super::{
    Entity, Field, Refusal, Selection, Service, Source, Tool, Type, View,
    definitions::{self as written, Definitions, OnlineStore, Short},
    model::distinct,
    tools,
};
use crate::cache::Digest;

pub struct Registry {
    /// An error here, such as an unset variable in its URL, matters only to what uses the online store.
    pub online_store: Result<OnlineStore, String>,
    pub memory_limit: Option<String>,
    pub entities: IndexMap<String, Entity>,
    /// The named ones, and those written inside a view.
    pub sources: IndexMap<String, Arc<Source>>,
    pub views: IndexMap<String, Arc<View>>,
    pub services: IndexMap<String, Service>,
    /// Lookups and actions.
    pub tools: IndexMap<String, Tool>,
    /// The pipeline's `training_set` targets, for lineage.
    pub training_sets: Vec<(String, Selection)>,
}

/// A fault in one definition.
#[derive(Debug, thiserror::Error)]
#[error("`{name}` in {section}: {message}")]
pub struct Mistake {
    pub section: &'static str,
    pub name: String,
    message: String,
}

/// Names become file names, Redis keys and URL parts.
fn check_name(name: &str) -> Result<()> {
    let allowed = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '-');
    ensure!(
        (1..=128).contains(&name.len()) && name.chars().all(allowed),
        "its name must be 1 to 128 letters, digits, `_` or `-`"
    );
    Ok(())
}

/// SQL and some file systems ignore case, so names must differ by more.
fn check_distinct<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = rustc_hash::FxHashSet::default();
    for name in names {
        ensure!(seen.insert(name.to_lowercase()), "the name `{name}` is used twice");
    }
    Ok(())
}

fn fields(written: &IndexMap<String, Short<Type, written::Field>>) -> Vec<Field> {
    let field = |(name, field): (&String, &Short<Type, written::Field>)| match field.clone() {
        Short::Short(kind) => {
            Field { name: name.clone(), kind, description: String::new(), default: None, example: None }
        }
        Short::Full(written::Field { kind, description, default, example }) => {
            Field { name: name.clone(), kind, description, default, example }
        }
    };
    written.iter().map(field).collect()
}

fn find<'a, T>(kind: &str, all: &'a IndexMap<String, T>, name: &str) -> Result<&'a T, Refusal> {
    all.get(name).ok_or_else(|| Refusal::unknown(kind, name, all.keys().map(String::as_str)))
}

impl Registry {
    pub fn new(written: &Definitions) -> Result<Registry> {
        let mut registry = Registry {
            online_store: Ok(written.online_store.clone().unwrap_or(OnlineStore::Sqlite {})),
            training_sets: Vec::new(),
            memory_limit: written.memory_limit.clone(),
            entities: IndexMap::new(),
            sources: IndexMap::new(),
            views: IndexMap::new(),
            services: IndexMap::new(),
            tools: IndexMap::new(),
        };
        fn each<T>(
            section: &'static str,
            all: &IndexMap<String, T>,
            mut add: impl FnMut(&str, &T) -> Result<()>,
        ) -> Result<()> {
            all.iter().try_for_each(|(name, item)| {
                // Flattened, so that a mistake in a definition is not taken for one in a request.
                let added = check_name(name).and_then(|()| add(name, item));
                added.map_err(|error| {
                    Mistake { section, name: name.clone(), message: format!("{error:#}") }.into()
                })
            })
        }
        each("entities", &written.entities, |name, entity| registry.add_entity(name, entity))?;
        each("sources", &written.sources, |name, source| registry.add_source(name, source).map(drop))?;
        each("views", &written.views, |name, view| registry.add_view(name, view))?;
        each("services", &written.services, |name, service| registry.add_service(name, service))?;
        each("lookups", &written.lookups, |name, tool| registry.add_tool(name, tool, false))?;
        each("actions", &written.actions, |name, tool| registry.add_tool(name, tool, true))?;
        check_distinct(registry.views.keys().chain(registry.services.keys()).map(String::as_str))
            .context("features: views and services share one set of names")?;
        Ok(registry)
    }

    fn add_entity(&mut self, name: &str, written: &written::Entity) -> Result<()> {
        let (names, types) =
            (&written.key.0, written.types.as_ref().map_or(&[Type::Varchar][..], |it| &it.0));
        ensure!(!names.is_empty(), "its `key` names no column");
        ensure!(
            [1, names.len()].contains(&types.len()),
            "give one `type`, or one for each column of its key"
        );
        let mut keys = Vec::new();
        for (name, kind) in names.iter().zip(types.iter().cycle()) {
            ensure!(
                kind.can_be_key(),
                "a key cannot be a {kind}; use VARCHAR, BIGINT, INTEGER, BOOLEAN or DATE"
            );
            let mut earlier = self.entities.values().flat_map(|entity| &entity.keys);
            if let Some(other) = earlier.find(|other| other.name == *name && other.kind != *kind) {
                bail!("its key {name} is a {kind}, but another entity has it as a {}", other.kind);
            }
            keys.push(Field {
                name: name.clone(),
                kind: kind.clone(),
                description: String::new(),
                default: None,
                example: None,
            });
        }
        self.entities.insert(name.to_owned(), Entity { keys, description: written.description.clone() });
        Ok(())
    }

    fn add_source(&mut self, name: &str, written: &written::Source) -> Result<Arc<Source>> {
        ensure!(
            !self.sources.contains_key(name),
            "its source would be called `{name}`, and that name is taken"
        );
        let source = Arc::new(Source::new(name, written)?);
        self.sources.insert(name.to_owned(), source.clone());
        Ok(source)
    }

    fn add_view(&mut self, name: &str, written: &written::View) -> Result<()> {
        let entities = written.entities.iter().map(|name| find("entity", &self.entities, name));
        let entities = entities.collect::<Result<Vec<_>, _>>()?;
        let keys: Vec<Field> =
            distinct(entities.iter().flat_map(|it| &it.keys)).into_iter().cloned().collect();
        let source = match &written.source {
            Some(Short::Short(source)) => Some(find("source", &self.sources, source)?.clone()),
            Some(Short::Full(source)) => Some(self.add_source(&format!("{name}_source"), source)?),
            None if written.push.is_some() => None,
            None => bail!("it needs a `source`, a `push` name, or both"),
        };
        let ttl = written.ttl.as_ref().map(|ttl| crate::text::duration(&ttl.0).context("its ttl"));
        let features = fields(&written.features);
        ensure!(!features.is_empty(), "it has no `features`");
        ensure!(features.iter().all(|it| it.default.is_none()), "a feature cannot have a `default`");
        check_distinct(keys.iter().chain(&features).map(|field| field.name.as_str()))?;
        let cell_id = |feature: &Field| {
            let parts = keys.iter().chain([feature]).flat_map(|it| [it.name.clone(), it.kind.to_string()]);
            Digest::of_parts(parts).short() as u32
        };
        let cell_ids: Vec<u32> = features.iter().map(cell_id).collect();
        let unique = rustc_hash::FxHashSet::from_iter(&cell_ids).len() == cell_ids.len();
        ensure!(unique, "the names of two of its features hash alike; rename the one added last");
        let view = View {
            name: name.to_owned(),
            entities: written.entities.clone(),
            keys,
            features,
            source,
            push: written.push.clone(),
            ttl: ttl.transpose()?.filter(|ttl| !ttl.is_zero()),
            online: written.online.unwrap_or(true),
            description: written.description.clone(),
            owner: written.owner.clone(),
            tags: written.tags.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            cell_ids,
        };
        self.views.insert(name.to_owned(), Arc::new(view));
        Ok(())
    }

    fn add_service(&mut self, name: &str, written: &Short<Vec<String>, written::Service>) -> Result<()> {
        let (features, description) = match written {
            Short::Short(features) => (features, String::new()),
            Short::Full(service) => (&service.features, service.description.clone()),
        };
        self.services.insert(name.to_owned(), Service { selection: self.select(features)?, description });
        Ok(())
    }

    fn add_tool(&mut self, name: &str, written: &written::Tool, is_action: bool) -> Result<()> {
        ensure!(!self.tools.contains_key(name), "a lookup has the same name");
        match &written.push {
            Some(push) if is_action => drop(self.push_targets(push)?),
            None if is_action => bail!("it needs `push`: the name that its rows are pushed to"),
            None if written.to.is_none() => {}
            _ => bail!("a lookup only reads; move it to `actions` to push"),
        }
        let tool = Tool {
            name: name.to_owned(),
            description: written.description.clone(),
            parameters: fields(&written.parameters),
            reads: written.reads.iter().map(|view| self.view(view).cloned()).collect::<Result<_, _>>()?,
            sql: written.sql.clone(),
            push: written.push.clone().map(|push| (push, written.to.unwrap_or_default())),
            route: written.route.clone(),
            text: written.text.clone(),
            not_found: written.not_found.clone(),
        };
        tools::check(&tool)?;
        self.tools.insert(name.to_owned(), tool);
        Ok(())
    }

    pub fn view(&self, name: &str) -> Result<&Arc<View>, Refusal> {
        find("feature view", &self.views, name)
    }

    pub fn service(&self, name: &str) -> Result<&Service, Refusal> {
        find("feature service", &self.services, name)
    }

    pub fn tool(&self, name: &str) -> Result<&Tool, Refusal> {
        find("lookup or action", &self.tools, name)
    }

    /// The views that a push to `name` reaches: those with that `push` name, or else the view of that name.
    pub fn push_targets(&self, name: &str) -> Result<Vec<&Arc<View>>, Refusal> {
        let mut views: Vec<_> =
            self.views.values().filter(|view| view.push.as_deref() == Some(name)).collect();
        views.extend(self.views.get(name).filter(|_| views.is_empty()));
        if views.is_empty() {
            let pushes = self.views.values().filter_map(|view| view.push.as_deref());
            let names: indexmap::IndexSet<&str> =
                pushes.chain(self.views.keys().map(String::as_str)).collect();
            return Err(Refusal::unknown("push source or view", name, names));
        }
        Ok(views)
    }

    /// The online views that some views or services stand for, or all of them if none is named.
    pub fn online_views(&self, names: &[String]) -> Result<Vec<Arc<View>>, Refusal> {
        if names.is_empty() {
            let views: Vec<_> = self.views.values().filter(|view| view.online).cloned().collect();
            let none = "no online feature view is defined; add a `features` section to a file in pipelines/";
            return if views.is_empty() { Err(Refusal::Unknown(none.to_owned())) } else { Ok(views) };
        }
        self.select(names)?.views().map(|view| view.require_online().map(|()| view.clone())).collect()
    }

    /// Each name is a service, a view or a `view:feature`.
    pub fn select(&self, names: &[impl AsRef<str>]) -> Result<Selection, Refusal> {
        if let [name] = names
            && let Some(service) = self.services.get(name.as_ref())
        {
            return Ok(service.selection.clone());
        }
        let mut chosen = IndexMap::<&str, (&Arc<View>, indexmap::IndexSet<usize>)>::new();
        let known = || self.services.keys().chain(self.views.keys()).map(String::as_str);
        for name in names.iter().map(AsRef::as_ref) {
            let parts = match (name.split_once(':'), self.views.get(name), self.services.get(name)) {
                (Some((view, feature)), ..) => {
                    let view = self.view(view)?;
                    vec![(view, vec![view.feature(feature)?])]
                }
                (_, Some(view), _) => vec![(view, (0..view.features.len()).collect())],
                (.., Some(service)) => {
                    service.selection.0.iter().map(|(view, at)| (view, at.clone())).collect()
                }
                _ => return Err(Refusal::unknown("feature view or service", name, known())),
            };
            for (view, features) in parts {
                chosen.entry(&view.name).or_insert_with(|| (view, Default::default())).1.extend(features);
            }
        }
        if chosen.is_empty() {
            let available = super::listed(known());
            return Err(Refusal::Invalid(format!(
                "name a service, a view or a view:feature. Available: {available}"
            )));
        }
        let parts = chosen.into_values().map(|(view, features)| (view.clone(), Vec::from_iter(features)));
        Ok(Selection(Arc::new(parts.collect())))
    }
}
