//! Pipeline files to targets, and targets to a graph of jobs.

mod backends;
mod evals;
mod features;
mod fields;
mod file;
mod instance;
mod jobs;
mod kinds;
mod plan;
mod producers;
mod project;
pub mod schema;
mod serve;
mod serving;
mod template;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

pub use self::{
    backends::DEFAULT_BACKEND,
    fields::{AtKey, Fields},
    file::Declared,
    jobs::{Target, Tests},
    kinds::Kind,
    plan::{Goal, Plan, Planner},
    project::{CACHE_FOLDER, DATA_FOLDER, NO_PROJECT, PIPELINES_FOLDER, Project, ProjectOptions},
    serve::ServeSettings,
    template::{Matrix, Templates},
};
pub use crate::text::duration;
use crate::{cache::Cache, slt::Tools};

/// One entry of a top-level section, not yet rendered.
pub struct Definition {
    pub file: usize,
    pub value: Json,
}

/// All of a project's pipeline files together.
#[derive(Default)]
pub struct Pipeline {
    pub files: Vec<String>,
    pub targets: Vec<Declared>,
    pub templates: Templates,
    /// What `client` records and `SHOW DOCS` in its tests reach.
    pub tools: Option<&'static dyn Tools>,
    /// Where its feature views are, for the backends to read.
    project: Option<Project>,
    /// Made once, since they keep connections to their stores.
    serving_backends: parking_lot::Mutex<FxHashMap<String, Arc<dyn crate::backend::Backend>>>,
    /// Each with its file.
    default: Vec<(String, usize)>,
    by_name: FxHashMap<Arc<str>, usize>,
    /// For each section, each file's part of it.
    sections: FxHashMap<String, Vec<Definition>>,
}

impl Pipeline {
    fn load(paths: &[String], overrides: &[(String, String)], cache: &Cache) -> Result<Pipeline> {
        let parse = |path: &String| {
            let format = format!("pipeline {}", path.to_lowercase().ends_with(".toml"));
            cache.derived(&format, path, |bytes| file::parse(path, bytes))
        };
        let files: Vec<Result<file::File>> = paths.par_iter().map(parse).collect();
        let mut pipeline = Pipeline { files: paths.to_vec(), ..Pipeline::default() };
        for (index, file) in files.into_iter().enumerate() {
            pipeline.add(index, file?)?;
        }
        let vars = pipeline.definitions("vars")?.into_iter().map(|(name, var)| (name, var.value));
        pipeline.templates = Templates::new(vars.collect(), overrides);
        Ok(pipeline)
    }

    fn add(&mut self, index: usize, mut file: file::File) -> Result<()> {
        self.default.extend(file.default.into_iter().map(|name| (name, index)));
        for (name, json) in file.sections {
            self.sections
                .entry(name)
                .or_default()
                .push(Definition { file: index, value: serde_json::from_str(&json)? });
        }
        self.by_name.reserve(file.targets.len());
        for (offset, target) in file.targets.iter_mut().enumerate() {
            target.file = index;
            if let Some(first) = self.by_name.insert(target.name.clone(), self.targets.len() + offset) {
                return Err(self.duplicate("targets", &target.name, self.targets[first].file, index));
            }
        }
        if self.targets.is_empty() {
            self.targets = file.targets;
        } else {
            self.targets.append(&mut file.targets);
        }
        Ok(())
    }

    pub fn duplicate(&self, section: &str, name: &str, first: usize, second: usize) -> anyhow::Error {
        self.located(
            second,
            &[section, name],
            anyhow!("duplicate name `{name}`: it is also in {}", self.files[first]),
        )
    }

    /// Starts `error` with the file and line of the nested `keys`.
    pub fn located(&self, file: usize, keys: &[&str], error: anyhow::Error) -> anyhow::Error {
        file::located(&self.files[file], keys, error)
    }

    /// Each file's part of a top-level section.
    pub fn section(&self, section: &str) -> &[Definition] {
        self.sections.get(section).map_or(&[], Vec::as_slice)
    }

    /// The entries of a section by name. A name may be in only one file.
    pub fn definitions(&self, section: &str) -> Result<IndexMap<String, Definition>> {
        let mut all = IndexMap::<String, Definition>::new();
        for Definition { file, value } in self.section(section) {
            for (name, value) in value.as_object().into_iter().flatten() {
                if let Some(first) =
                    all.insert(name.clone(), Definition { file: *file, value: value.clone() })
                {
                    return Err(self.duplicate(section, name, first.file, *file));
                }
            }
        }
        Ok(all)
    }

    /// Renders one entry of a section and reads it, placing any error in its file.
    pub fn read<T>(
        &self,
        section: &str,
        name: &str,
        read: impl FnOnce(Json) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(Definition { file, value }) = self.definitions(section)?.swap_remove(name) else {
            return Ok(None);
        };
        let result = self.templates.value(value, &Matrix::new()).and_then(read);
        let noun = section.trim_end_matches('s');
        result
            .map(Some)
            .with_context(|| format!("{noun} `{name}`"))
            .map_err(|error| self.located(file, &[section, name], error))
    }

    /// The targets that `default` names.
    pub fn named_defaults(&self) -> impl Iterator<Item = &str> {
        self.default.iter().map(|(name, _)| name.as_str())
    }
}
