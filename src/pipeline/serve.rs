//! The `serve` section, and the data that a project declares.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde_json::Value as Json;

use super::{Fields, Kind, Matrix, Pipeline, duration, fields::scalar, instance};
use crate::{
    backend::{Effects, Sandbox},
    cache::pattern::{Pattern, is_glob, normalize},
    features::{Origin, Registry},
    text,
};

const SECTION: &str = "serve";
const KEYS: [&str; 8] = [
    "data",
    "backends",
    "direct_sql",
    "max_body",
    "max_rows",
    "memory_limit",
    "query_timeout",
    "test_timeout",
];

pub struct ServeSettings {
    /// Backends that have no sandbox, and that requests may use nevertheless.
    pub backends: Vec<String>,
    pub direct_sql: bool,
    pub max_body: usize,
    /// For all the tests of one request.
    pub test_timeout: Duration,
    /// Its `readable` may still hold globs.
    pub limits: Sandbox,
}

impl ServeSettings {
    /// With the files that the declared globs stand for now.
    pub fn sandbox(&self) -> Sandbox {
        let globs = self.limits.readable.iter().filter(|path| is_glob(path));
        let files = globs.flat_map(|glob| Pattern::new(glob).and_then(|all| all.files()).unwrap_or_default());
        let mut sandbox = self.limits.clone();
        sandbox.readable.extend(files.filter(|path| is_data(path)));
        sandbox
    }

    fn set(&mut self, key: &str, value: Json) -> Result<()> {
        let list = |value| Fields::of(serde_json::json!({key: value}))?.list(key);
        let size = |value| {
            let size = scalar(value)?.parse::<ByteSize>().ok().filter(|size| size.as_u64() > 0);
            size.map(|size| size.as_u64()).ok_or_else(|| anyhow!("expected a size such as 16MiB"))
        };
        let span = |value| {
            let span = duration(&scalar(value)?)?;
            ensure!(!span.is_zero(), "it must be longer than 0");
            Ok(span)
        };
        match key {
            "data" => self.limits.readable.extend(list(value)?.iter().map(|it| normalize(it).into_owned())),
            "backends" => self.backends = list(value)?,
            "direct_sql" => self.direct_sql = scalar(value)?.parse().context("expected true or false")?,
            "max_body" => self.max_body = size(value)?.try_into()?,
            "max_rows" => self.limits.max_rows = scalar(value)?.parse().context("expected a whole number")?,
            "memory_limit" => self.limits.memory_bytes = size(value)?,
            "query_timeout" => self.limits.timeout = span(value)?,
            "test_timeout" => self.test_timeout = span(value)?,
            _ => bail!("unknown key{}", text::suggest(key, KEYS)),
        }
        Ok(())
    }
}

/// A target may well depend on the whole project or on `.env`, which does not make those data.
fn is_data(path: &str) -> bool {
    let is_hidden = path.split('/').any(|part| part.starts_with('.') && part != "..");
    let holds_project = || {
        let both = Path::new(path).canonicalize().ok().zip(std::env::current_dir().ok());
        both.is_some_and(|(folder, root)| root.starts_with(folder))
    };
    !is_hidden && path.split('/').next() != Some(super::PIPELINES_FOLDER) && !holds_project()
}

impl Pipeline {
    pub fn serve_settings(&self, features: &Registry) -> Result<ServeSettings> {
        let mut settings = ServeSettings {
            backends: Vec::new(),
            direct_sql: false,
            max_body: 16 << 20,
            test_timeout: Duration::from_secs(600),
            limits: Sandbox { readable: self.declared_data(features), ..Sandbox::default() },
        };
        for key in self.definitions(SECTION)?.keys() {
            self.read(SECTION, key, |value| settings.set(key, value))?;
        }
        Ok(settings)
    }

    /// Targets' outputs, the inputs of all but commands, feature sources, and what the pipeline's SQL reads.
    fn declared_data(&self, features: &Registry) -> Vec<String> {
        let (mut paths, named) = (BTreeSet::new(), |sql: &str| Effects::of(sql).reads.files);
        for instance in instance::expand(self).0 {
            let (declared, matrix): (_, &Matrix) = (instance.declared, &instance.matrix());
            paths.extend(instance.outputs.iter().cloned());
            if declared.kind != Kind::Run {
                paths.extend(self.templates.list(declared.inputs.clone(), matrix).unwrap_or_default());
            }
            if declared.kind == Kind::Sql {
                paths
                    .extend(named(&self.templates.text(declared.script.clone(), matrix).unwrap_or_default()));
            }
        }
        for source in features.sources.values() {
            match &source.origin {
                Origin::Path(path) => paths.extend([path.clone()]),
                Origin::Sql(sql) => paths.extend(named(sql)),
                Origin::FeatureQl(_) | Origin::Target(_) => {}
            }
        }
        paths.extend(features.tools.values().flat_map(|tool| named(&tool.sql)));
        paths.iter().map(|path| normalize(path).into_owned()).filter(|path| is_data(path)).collect()
    }
}
