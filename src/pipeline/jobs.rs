//! A target's keys to its jobs.

use std::{collections::BTreeMap, ffi::OsString, num::NonZeroUsize, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use super::{
    AtKey, Fields, Kind, Matrix, Planner, backends::DEFAULT_BACKEND, fields::scalar, instance::Instance,
};
use crate::{
    backend::Engine,
    cache::pattern::normalize,
    graph::{Job, Node, NodeId, Policy, Pool},
    shell::{Command, Environment},
    slt::{self, Blessings, Dialect, Selection, Setup, Suite},
    sql_target::SqlTarget,
    text,
};

/// An error that has its own file and line, and needs no target's.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(super) struct Elsewhere(pub(super) anyhow::Error);

/// What targets have in common, made once.
#[derive(Default)]
pub(super) struct Shared {
    plain_policy: Arc<Policy>,
    plain_environment: Arc<Environment>,
    engines: FxHashMap<String, Arc<Engine>>,
    pub(super) feature_store: Option<Arc<crate::features::Store>>,
}

/// An instance with its templates rendered and the keys that every kind has read.
pub struct Target {
    pub name: Arc<str>,
    pub kind: Kind,
    pub matrix: Matrix,
    /// As written, not rendered.
    script: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub deps: Vec<String>,
    pub policy: Arc<Policy>,
    pub environment: Arc<Environment>,
    /// The keys of its kind.
    pub fields: Fields,
}

/// Test files to run, from an `slt` target or from the command line.
#[derive(Clone, Default)]
pub struct Tests<'t> {
    pub target: Arc<str>,
    pub patterns: Vec<String>,
    pub backend: Option<String>,
    pub dialect: Option<Dialect>,
    pub labels: Vec<String>,
    pub inputs: Vec<String>,
    pub environment: Arc<Environment>,
    pub policy: Policy,
    pub halt_on_fail: bool,
    /// Snippet files that are not on disk, each with its path.
    pub texts: Vec<(&'t str, &'t str)>,
    pub selection: Selection,
    pub blessings: Option<Arc<Blessings>>,
    pub guest: Option<Arc<slt::Guest>>,
}

fn normalized(mut paths: Vec<String>) -> Vec<String> {
    for path in &mut paths {
        if let std::borrow::Cow::Owned(normal) = normalize(path) {
            *path = normal;
        }
    }
    paths
}

impl Planner<'_> {
    pub(super) fn resolve(&self, instance: &Instance) -> Result<Target> {
        let (declared, matrix, templates) =
            (instance.declared, instance.matrix().into_owned(), &self.pipeline.templates);
        let list = |key: &str, items: &Vec<String>| {
            templates.list(items.clone(), &matrix).with_context(|| AtKey(key.to_owned()))
        };
        let mut target = Target {
            name: instance.name.clone(),
            kind: declared.kind,
            script: declared.script.clone(),
            inputs: normalized(list("inputs", &declared.inputs)?),
            outputs: instance.outputs.to_vec(),
            deps: list("deps", &declared.deps)?,
            policy: self.shared.plain_policy.clone(),
            environment: self.shared.plain_environment.clone(),
            fields: Fields::default(),
            matrix,
        };
        for (key, value) in
            declared.other_keys().0.into_iter().filter(|(key, _)| key != "matrix" && key != "description")
        {
            let value = templates.value(value, &target.matrix).with_context(|| AtKey(key.clone()))?;
            target.fields.0.insert(key, value);
        }
        let notes = templates.uses(&target.script, &target.matrix);
        if !target.fields.0.is_empty() || !notes.is_empty() {
            let notes = notes.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
            target.policy = Arc::new(Policy { notes, ..self.policy(&mut target.fields)? });
        }
        if let Some(declared) = target.fields.take_with("env", variables)? {
            target.environment = Arc::new(Environment::new(declared));
        }
        Ok(target)
    }

    fn policy(&self, fields: &mut Fields) -> Result<Policy> {
        let pool = fields.take_with("pool", |name| {
            let name = scalar(name)?;
            let size = |size| {
                scalar(size)?.parse::<NonZeroUsize>().context("its size must be a whole number above 0")
            };
            let Some(size) = self.pipeline.read("pools", &name, size)? else {
                let known = self.pipeline.definitions("pools")?;
                bail!(
                    "unknown pool `{name}`; declare it as `pools: {{{name}: 1}}`{}",
                    text::suggest(&name, known.keys().map(String::as_str))
                );
            };
            Ok(Pool { name, size: size.get() })
        })?;
        Ok(Policy {
            timeout: fields.duration("timeout")?,
            retries: fields.take("retries")?.unwrap_or(0),
            pool,
            max_age: fields.duration("max_age")?,
            never_cache: fields.take("cache")? == Some(false),
            ..Policy::default()
        })
    }

    pub(super) fn add_jobs(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        match target.kind {
            Kind::Group => Ok(Vec::new()),
            Kind::Run => self.add_command(target),
            Kind::Sql => self.add_sql(target),
            Kind::Export | Kind::Campaign | Kind::Sql2fql => self.add_eval_target(target),
            Kind::Materialize => self.add_materialize_target(target),
            Kind::Push => self.add_push(target),
            Kind::TrainingSet => self.add_training_set(target),
            Kind::Slt => {
                let tests = Tests {
                    target: target.name.clone(),
                    patterns: normalized(target.fields.list("slt")?),
                    backend: target.fields.text("backend")?,
                    dialect: target.fields.take("dialect")?,
                    labels: target.fields.list("labels")?,
                    inputs: target.inputs.clone(),
                    environment: target.environment.clone(),
                    policy: Policy::clone(&target.policy),
                    ..Tests::default()
                };
                ensure!(!tests.patterns.is_empty(), "its `slt` names no file");
                self.add_tests(&tests)
            }
        }
    }

    /// The one node of a target, waiting for whatever makes its inputs.
    pub fn add_node(&mut self, target: &mut Target, job: impl Job + 'static) -> NodeId {
        let mut node = Node::new(
            target.kind.name(),
            target.name.clone(),
            target.name.clone(),
            target.policy.clone(),
            Box::new(job),
        );
        node.outputs = std::mem::take(&mut target.outputs);
        let id = self.graph.add(node);
        self.reads(id, &target.inputs);
        id
    }

    /// `None` until a target has made the backend's database; see [`Planner::can_read`].
    pub fn engine(&mut self, name: Option<&str>) -> Result<Option<Arc<Engine>>> {
        let name = name.unwrap_or(DEFAULT_BACKEND);
        if let Some(engine) = self.shared.engines.get(name) {
            return Ok(Some(engine.clone()));
        }
        let backend = self.pipeline.backend(Some(name))?;
        if !self.can_read(&backend.seed_file().map(str::to_owned)) {
            return Ok(None);
        }
        let engine = Arc::new(Engine::new(name, backend, self.cache)?);
        self.shared.engines.insert(name.to_owned(), engine.clone());
        Ok(Some(engine))
    }

    fn add_command(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        // A failure prints the command, which must not give away what came from the environment.
        let shown = target
            .policy
            .notes
            .iter()
            .any(|(name, _)| !name.starts_with("matrix"))
            .then(|| target.script.clone());
        let script = self
            .pipeline
            .templates
            .text(std::mem::take(&mut target.script), &target.matrix)
            .context(AtKey("run".into()))?;
        let command = Command {
            script,
            shown,
            folder: target.fields.text("dir")?,
            inputs: std::mem::take(&mut target.inputs),
            tools: target.fields.list("tools")?,
            environment: target.environment.clone(),
        };
        let makers = self.makers(command.inputs.iter().chain(&command.scripts()));
        let id = self.add_node(target, command);
        self.read_from(id, makers);
        Ok(vec![id])
    }

    /// `text`, or the rendered file that it names. `None` until a target has made that file.
    pub(super) fn text_or_file(
        &mut self,
        text: String,
        extension: &str,
        matrix: &Matrix,
    ) -> Result<Option<String>> {
        if !text.trim().ends_with(extension) || text.trim().contains(char::is_whitespace) {
            return Ok(Some(text));
        }
        let path = normalize(text.trim()).into_owned();
        if !self.can_read([&path]) {
            return Ok(None);
        }
        self.pipeline.templates.text(self.cache.read_text(&path)?, matrix).context(path).map(Some)
    }

    fn add_sql(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        let render = |text| self.pipeline.templates.text(text, &target.matrix).context(AtKey("sql".into()));
        let sql = render(std::mem::take(&mut target.script))?;
        let Some(sql) = self.text_or_file(sql, ".sql", &target.matrix)? else { return Ok(Vec::new()) };
        let Some(engine) = self.engine(target.fields.text("backend")?.as_deref())? else {
            return Ok(Vec::new());
        };
        let has_max_age = target.policy.max_age.is_some();
        let job = SqlTarget::new(
            &sql,
            target.inputs.clone(),
            &target.outputs,
            has_max_age,
            engine,
            target.environment.clone(),
        )?;
        let makers = self.makers(&job.reads());
        let id = self.add_node(target, job);
        self.read_from(id, makers);
        Ok(vec![id])
    }

    pub(super) fn add_tests(&mut self, tests: &Tests) -> Result<Vec<NodeId>> {
        let readable = self.can_read(&tests.patterns);
        let Some(engine) = self.engine(tests.backend.as_deref())?.filter(|_| readable) else {
            return Ok(Vec::new());
        };
        let backend = Some(engine.name.as_str().into());
        let common: Vec<String> = [&tests.patterns[..], &tests.inputs, &engine.files()].concat();
        let setup = Setup {
            engine,
            environment: tests.environment.clone(),
            inputs: tests.inputs.clone(),
            dialect: tests.dialect,
            labels: tests.labels.clone(),
            blessings: tests.blessings.clone(),
            tools: self.pipeline.tools,
            guest: tests.guest.clone(),
        };
        let mut suite = Suite::load(&tests.patterns, setup, self.cache).map_err(Elsewhere)?;
        suite.add_texts(&tests.texts).map_err(Elsewhere)?;
        let selected = tests.selection.apply(&mut suite, self.cache)?;
        ensure!(
            !selected.is_empty(),
            "the filter selects none of the {}",
            text::count(suite.tests().len(), "test")
        );
        let timeout =
            tests.policy.timeout.or(Some(slt::DEFAULT_TIMEOUT)).filter(|timeout| *timeout != Duration::ZERO);
        let policy = Policy { timeout, backend, keep_going: !tests.halt_on_fail, ..tests.policy.clone() };
        let folders = self.folders_to_search(&tests.patterns);
        let added = suite
            .add_to(&mut self.graph, &selected, &folders, &tests.target, &policy, self.cache)
            .map_err(Elsewhere)?;
        let common = self.makers(&common);
        for (id, files) in &added {
            self.read_from(*id, common.clone());
            self.reads(*id, files);
        }
        Ok(added.into_iter().map(|(id, _)| id).collect())
    }

    /// Where a snippet's dependencies may be. Outside a project, nearer folders come first.
    fn folders_to_search(&self, patterns: &[String]) -> Vec<String> {
        let beside = patterns
            .iter()
            .filter_map(|path| Path::new(path).parent()?.to_str())
            .filter(|folder| !folder.is_empty());
        let mut folders: Vec<String> = beside.map(str::to_owned).collect();
        folders.insert(if self.project.exists { 0 } else { folders.len() }, ".".to_owned());
        folders.dedup();
        folders
    }
}

/// `env: [NAME]` and `env: {NAME: null}` pass a variable on; `env: {NAME: value}` sets it.
fn variables(value: Json) -> Result<BTreeMap<String, Option<OsString>>> {
    let mut variables = BTreeMap::new();
    for item in if let Json::Array(items) = value { items } else { vec![value] } {
        let pairs = match item {
            Json::Object(pairs) => pairs.into_iter().collect(),
            other => vec![scalar(other).map(|text| match text.split_once('=') {
                Some((name, value)) => (name.to_owned(), Json::from(value)),
                None => (text, Json::Null),
            })?],
        };
        for (name, value) in pairs {
            let value = if value.is_null() {
                crate::cache::variables::get(&name)
            } else {
                Some(scalar(value).with_context(|| anyhow!("{name}"))?.into())
            };
            variables.insert(name, value);
        }
    }
    Ok(variables)
}
