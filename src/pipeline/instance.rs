//! A target for one combination of its matrix.

use std::{borrow::Cow, ops::Range, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::{AtKey, Declared, Fields, Matrix, Pipeline, template::is_template};
use crate::cache::pattern::{is_glob, normalize};

const MAX_COMBINATIONS: usize = 1_000_000;

pub(super) struct Instance<'p> {
    /// `name`, or `name[axis=value,...]`.
    pub(super) name: Arc<str>,
    pub(super) declared: &'p Declared,
    pub(super) matrix: Option<Box<Matrix>>,
    /// Normalized, keeping a final `/`. Empty if they cannot be rendered.
    pub(super) outputs: Cow<'p, [String]>,
    /// What is wrong with it, which matters only to a run that needs it.
    pub(super) fault: Option<anyhow::Error>,
}

/// Every instance, and for each declared target the range of its instances.
pub(super) fn expand(pipeline: &Pipeline) -> (Vec<Instance<'_>>, Vec<Range<usize>>) {
    let mut instances = Vec::with_capacity(pipeline.targets.len());
    let ranges = pipeline.targets.iter().map(|declared| {
        let start = instances.len();
        let plain = |fault| Instance {
            name: declared.name.clone(),
            declared,
            matrix: None,
            outputs: Cow::Borrowed(&[]),
            fault,
        };
        match combinations(pipeline, declared) {
            Ok(None) => instances.push(plain(None).with_outputs(pipeline)),
            Ok(Some(all)) => instances.extend(all.into_iter().map(|matrix| {
                let spell = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let axes: Vec<String> =
                    matrix.iter().map(|(axis, value)| format!("{axis}={}", spell(value))).collect();
                let name = format!("{}[{}]", declared.name, axes.join(",")).into();
                Instance { name, matrix: Some(Box::new(matrix)), ..plain(None) }.with_outputs(pipeline)
            })),
            Err(fault) => instances.push(plain(Some(fault))),
        }
        start..instances.len()
    });
    let ranges = ranges.collect();
    (instances, ranges)
}

fn combinations(pipeline: &Pipeline, declared: &Declared) -> Result<Option<Vec<Matrix>>> {
    declared.other_keys().take_with("matrix", |axes| {
        let mut all = vec![Matrix::new()];
        for (axis, values) in Fields::of(pipeline.templates.value(axes, &Matrix::new())?)?.0 {
            let values = if let Json::Array(values) = values { values } else { vec![values] };
            ensure!(!values.is_empty(), "`{axis}` has no values");
            ensure!(
                all.len() * values.len() <= MAX_COMBINATIONS,
                "it has more than {MAX_COMBINATIONS} combinations"
            );
            let mut seen = rustc_hash::FxHashSet::default();
            if let Some(repeated) = values.iter().find(|value| !seen.insert(value.to_string())) {
                bail!("`{axis}` has the value {repeated} twice");
            }
            let with = |matrix: &Matrix, value: &Json| {
                matrix.clone().into_iter().chain([(axis.clone(), value.clone())]).collect()
            };
            all = all.iter().flat_map(|matrix| values.iter().map(|value| with(matrix, value))).collect();
        }
        Ok(all)
    })
}

impl Instance<'_> {
    pub(super) fn matrix(&self) -> Cow<'_, Matrix> {
        self.matrix.as_deref().map_or_else(Cow::default, Cow::Borrowed)
    }

    fn with_outputs(mut self, pipeline: &Pipeline) -> Self {
        let written = &self.declared.outputs;
        if written.iter().all(|path| !is_template(path) && normalize(path) == *path) {
            self.outputs = Cow::Borrowed(written);
        } else {
            let tidy =
                |path: &String| normalize(path).into_owned() + if path.ends_with('/') { "/" } else { "" };
            match pipeline.templates.list(written.clone(), &self.matrix()).context(AtKey("outputs".into())) {
                Ok(paths) => self.outputs = paths.iter().map(tidy).collect(),
                Err(fault) => self.fault = Some(fault),
            }
        }
        if let Some(glob) = self.outputs.iter().find(|path| is_glob(path) && path.contains('*')) {
            self.fault = Some(
                anyhow::anyhow!("{glob} is a glob; name each file, or the folder")
                    .context(AtKey("outputs".into())),
            );
        }
        self
    }
}
