//! The `features` section, and the targets that use it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{AtKey, Definition, Fields, Kind, Matrix, Pipeline, Planner, Project, Target, instance};
use crate::{
    cache::pattern::normalize,
    featureql::{Detail, Session, dialect_for},
    features::{
        Definitions, Input, Materialize, Mistake, Origin, PushFile, Registry, Source, Store, TrainingSet,
        View, definitions,
    },
    graph::{Node, NodeId, Policy},
};

const SECTION: &str = "features";

impl Project {
    /// The feature store as its definitions are now. Keep it for as long as they stand.
    pub fn feature_store(&self) -> Result<Store> {
        let cache = self.open_cache(true);
        self.pipeline(&cache)?.feature_store(self)
    }
}

impl Pipeline {
    pub fn feature_store(&self, project: &Project) -> Result<Store> {
        let (mut all, mut store_fault) = (Definitions::default(), None);
        for Definition { file, value } in self.section(SECTION) {
            for (key, value) in value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
            {
                let mut add = |keys: &[&str], part: Json| {
                    let part = self
                        .templates
                        .value(part, &Matrix::new())
                        .and_then(|part| Ok(Definitions::deserialize(part)?));
                    let merged = part.and_then(|part| all.merge(part)).with_context(|| keys.join("."));
                    merged.map_err(|error| self.located(*file, keys, error))
                };
                // One entry at a time, so that an error has its line.
                match value.as_object() {
                    _ if key == "online_store" => {
                        store_fault = store_fault.or(add(&[SECTION, key], json!({key: value})).err());
                    }
                    Some(entries) => entries.iter().try_for_each(|(name, entry)| {
                        add(&[SECTION, key, name], json!({key: {name: entry}}))
                    })?,
                    None => add(&[SECTION, key], json!({key: value}))?,
                }
            }
        }
        let mut registry = Registry::new(&all).map_err(|error| self.place_mistake(error))?;
        if let Some(fault) = store_fault {
            registry.online_store = Err(format!("{fault:#}"));
        }
        if self.targets.iter().any(|target| target.kind == Kind::TrainingSet) {
            let instances =
                instance::expand(self).0.into_iter().filter(|it| it.declared.kind == Kind::TrainingSet);
            // A target that cannot be read says so when it is built.
            let selected = instances.filter_map(|instance| {
                let names = instance.declared.other_keys().list("training_set").ok()?;
                let names = self.templates.list(names, &instance.matrix()).ok()?;
                Some((instance.name.to_string(), registry.select(&names).ok()?))
            });
            registry.training_sets = selected.collect();
        }
        Ok(Store::open(registry, &project.data_folder()))
    }

    fn place_mistake(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(Mistake { section, name, .. }) = error.downcast_ref() else { return error };
        let (section, name) = (*section, name.clone());
        match self.section(SECTION).iter().find(|part| part.value[section].get(&name).is_some()) {
            Some(part) => self.located(part.file, &[SECTION, section, &name], error),
            None => error,
        }
    }
}

impl Planner<'_> {
    fn feature_store(&mut self) -> Result<Arc<Store>> {
        if let Some(store) = &self.shared.feature_store {
            return Ok(store.clone());
        }
        let store = self.pipeline.feature_store(self.project).map_err(super::jobs::Elsewhere)?;
        Ok(self.shared.feature_store.insert(Arc::new(store)).clone())
    }

    /// `None` until a target has made something that planning must read; see [`Planner::can_read`].
    fn input(&mut self, source: &Source) -> Result<Option<Input>> {
        let (text, is_featureql) = match &source.origin {
            Origin::Path(path) => return Ok(Some(Input::Files(path.clone()))),
            Origin::Target(name) => match &self.outputs_of(name)?[..] {
                [output] => return Ok(Some(Input::Files(normalize(output).into_owned()))),
                outputs => {
                    bail!("the target `{name}` has {} outputs; name one of them with `path`", outputs.len())
                }
            },
            Origin::Sql(text) => (text, false),
            Origin::FeatureQl(text) => (text, true),
        };
        let text =
            self.text_or_file(text.clone(), if is_featureql { ".fql" } else { ".sql" }, &Matrix::new())?;
        let Some((mut text, engine)) = text.zip(self.engine(source.backend.as_deref())?) else {
            return Ok(None);
        };
        if is_featureql {
            let dialect =
                dialect_for(engine.backend.kind()).context("FeatureQL has no dialect for this backend")?;
            let session = Session::stored(&self.project.data_folder(), dialect);
            let translation = session.translate(&text, Detail::Sql)?;
            ensure!(!translation.has_lookups(), "a source needs history, which VIEW(...) and executors lack");
            text = translation.sql;
        }
        Input::query(&text, engine).map(Some)
    }

    /// The outer `None` is as for [`Planner::input`], and the inner one is for a view with no source.
    pub(super) fn input_of(&mut self, view: &View) -> Result<Option<Option<Input>>> {
        let Some(source) = &view.source else { return Ok(Some(None)) };
        Ok(self.input(source).with_context(|| format!("the source of {}", view.name))?.map(Some))
    }

    /// One node for each view that `names` stand for, or for every online view if there are none.
    pub fn add_materialize(
        &mut self,
        target: &Arc<str>,
        names: &[String],
        reset: bool,
        policy: &Arc<Policy>,
    ) -> Result<Vec<NodeId>> {
        let store = self.feature_store()?;
        let views = store.registry.online_views(names)?;
        let mut nodes = Vec::new();
        for view in &views {
            let Some(input) = self.input_of(view)? else { continue };
            let reads = input.as_ref().map(Input::reads).unwrap_or_default();
            let has_max_age = policy.max_age.is_some();
            let job = Materialize { store: store.clone(), view: view.clone(), input, reset, has_max_age };
            let name =
                if views.len() == 1 { target.clone() } else { format!("{target}:{}", view.name).into() };
            let mut node =
                Node::new(Kind::Materialize.name(), target.clone(), name, policy.clone(), Box::new(job));
            node.id = format!("{target}:{}", view.name).into();
            let id = self.graph.add(node);
            self.reads(id, &reads);
            nodes.push(id);
        }
        Ok(nodes)
    }

    pub(super) fn add_materialize_target(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        let names = target.fields.list("materialize")?;
        ensure!(!names.is_empty(), "its `materialize` names no view");
        let reset = target.fields.take("reset")?.unwrap_or(false);
        self.add_materialize(&target.name, &names, reset, &target.policy)
    }

    pub(super) fn add_push(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        let (store, name) = (self.feature_store()?, target.fields.text("push")?.unwrap_or_default());
        store.registry.push_targets(&name).context(AtKey("push".into()))?;
        let from = match (target.fields.text("from")?, &target.inputs[..]) {
            (Some(from), []) => normalize(&from).into_owned(),
            (None, [input]) => input.clone(),
            _ => bail!("give the file, folder or glob to push as `from`"),
        };
        target.inputs = vec![from.clone()];
        let job = PushFile { store, name, from, to: target.fields.take("to")?.unwrap_or_default() };
        Ok(vec![self.add_node(target, job)])
    }

    pub(super) fn add_training_set(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        let store = self.feature_store()?;
        let selection = store
            .registry
            .select(&target.fields.list("training_set")?)
            .context(AtKey("training_set".into()))?;
        let output = match &target.outputs[..] {
            [output] if output.to_lowercase().ends_with(".parquet") => output.clone(),
            _ => bail!("its `outputs` must be one .parquet file"),
        };
        let requests = requests(&mut target.fields)?;
        let inputs = selection.views().map(|view| self.input_of(view)).collect::<Result<Vec<_>>>()?;
        let asked = self.input(&requests).context(AtKey("requests".into()))?;
        let Some((inputs, asked)) = inputs.into_iter().collect::<Option<Vec<_>>>().zip(asked) else {
            return Ok(Vec::new());
        };
        target.inputs = inputs.iter().flatten().chain([&asked]).flat_map(Input::reads).collect();
        let job = TrainingSet {
            store,
            selection,
            inputs,
            requests: (requests, asked),
            output,
            full_names: target.fields.take("full_names")?.unwrap_or(false),
            as_known: target.fields.take("as_known")?.unwrap_or(true),
            has_max_age: target.policy.max_age.is_some(),
        };
        Ok(vec![self.add_node(target, job)])
    }
}

/// A source, or just its path.
fn requests(fields: &mut Fields) -> Result<Source> {
    let source = fields.take_with("requests", |value| {
        let value = if value.is_string() { json!({"path": value}) } else { value };
        Source::new("requests", &definitions::Source::deserialize(value)?)
    });
    source?.context("it needs `requests`: the file or query whose rows give the keys and the times")
}
