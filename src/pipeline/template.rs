//! Rendering strings over `vars`, `matrix` and `env`. An undefined name is an error.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use anyhow::{Result, anyhow};
use minijinja::{
    Environment, ErrorKind, UndefinedBehavior, Value,
    value::{Enumerator, Object, Serde},
};
use serde_json::{Map, Value as Json};

use super::fields::scalar;
use crate::{cache::variables, text};

/// One combination of a matrix's values.
pub type Matrix = Map<String, Json>;

#[derive(Default)]
pub struct Templates {
    vars: Map<String, Json>,
    /// The vars that could not be rendered, which matters only to a template that uses one.
    broken: BTreeMap<String, String>,
    /// Made on first use: most large pipelines have no template.
    engine: OnceLock<Environment<'static>>,
}

pub(super) fn is_template(text: &str) -> bool {
    memchr::memchr_iter(b'{', text.as_bytes())
        .any(|at| matches!(text.as_bytes().get(at + 1), Some(b'{' | b'%')))
}

impl Templates {
    /// A var may use the environment and the vars before it.
    pub(super) fn new(vars: Map<String, Json>, overrides: &[(String, String)]) -> Templates {
        let mut templates = Templates::default();
        let mut overrides: Map<_, _> =
            overrides.iter().map(|(name, text)| (name.clone(), Json::from(text.as_str()))).collect();
        for (name, declared) in vars {
            let value = match overrides.shift_remove(&name) {
                Some(Json::String(text)) if !declared.is_string() => {
                    Ok(serde_yaml::from_str(&text).unwrap_or(Json::String(text)))
                }
                Some(text) => Ok(text),
                None => templates.value(declared, &Matrix::new()),
            };
            match value {
                Ok(value) => drop(templates.vars.insert(name, value)),
                Err(error) => drop(templates.broken.insert(name, error.to_string())),
            }
            templates.engine.take();
        }
        templates.vars.extend(overrides);
        templates
    }

    fn engine(&self) -> &Environment<'static> {
        self.engine.get_or_init(|| {
            let mut engine = Environment::new();
            engine.set_undefined_behavior(UndefinedBehavior::Strict);
            engine.add_global("env", Value::from_object(Variables));
            engine.add_global("vars", Serde(&self.vars));
            engine
        })
    }

    /// Renders every string inside `value`.
    pub fn value(&self, value: Json, matrix: &Matrix) -> Result<Json> {
        Ok(match value {
            Json::String(text) if is_template(&text) => self.render(&text, matrix)?,
            Json::Array(items) => {
                items.into_iter().map(|item| self.value(item, matrix)).collect::<Result<_>>()?
            }
            Json::Object(map) => map
                .into_iter()
                .map(|(key, item)| Ok((key, self.value(item, matrix)?)))
                .collect::<Result<_>>()?,
            other => other,
        })
    }

    pub fn text(&self, text: String, matrix: &Matrix) -> Result<String> {
        if is_template(&text) { scalar(self.render(&text, matrix)?) } else { Ok(text) }
    }

    /// An item that yields a list is replaced by its items.
    pub fn list(&self, items: Vec<String>, matrix: &Matrix) -> Result<Vec<String>> {
        if !items.iter().any(|item| is_template(item)) {
            return Ok(items);
        }
        let mut rendered = Vec::new();
        for item in items {
            match self.value(Json::String(item), matrix)? {
                Json::Array(items) => rendered.extend(items.into_iter().map(scalar)),
                other => rendered.push(scalar(other)),
            }
        }
        rendered.into_iter().collect()
    }

    /// Text, unless the whole template is one expression whose value is a list or a mapping.
    fn render(&self, template: &str, matrix: &Matrix) -> Result<Json> {
        let (engine, context) = (self.engine(), context(matrix));
        let expression = template.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let value =
            expression.and_then(|source| engine.compile_expression(source).ok()?.eval(context.clone()).ok());
        match value.and_then(|value| serde_json::to_value(value).ok()) {
            Some(whole @ (Json::Array(_) | Json::Object(_))) => Ok(whole),
            _ => engine
                .render_str(template, context)
                .map(Json::String)
                .map_err(|error| self.explain(template, matrix, &error)),
        }
    }

    /// The names such as `vars.scale` that a template uses, each with its value if it has one.
    pub(super) fn uses(&self, template: &str, matrix: &Matrix) -> BTreeMap<String, Option<String>> {
        if !is_template(template) {
            return BTreeMap::new();
        }
        let names = self
            .engine()
            .template_from_str(template)
            .map(|parsed| parsed.undeclared_variables(true))
            .unwrap_or_default();
        let value = |name: &str| {
            self.engine()
                .compile_expression(name)
                .ok()?
                .eval(context(matrix))
                .ok()
                .filter(|value| !value.is_undefined())
        };
        names.into_iter().map(|name| (name.clone(), value(&name).map(|value| value.to_string()))).collect()
    }

    fn explain(&self, template: &str, matrix: &Matrix, error: &minijinja::Error) -> anyhow::Error {
        let undefined = self.uses(template, matrix).into_iter().find(|(_, value)| value.is_none());
        let Some((name, _)) = undefined.filter(|_| error.kind() == ErrorKind::UndefinedError) else {
            return anyhow!("{}: {}", error.kind(), error.detail().unwrap_or("in a template"));
        };
        let near =
            |name: &str, among: &Map<String, Json>| text::suggest(name, among.keys().map(String::as_str));
        match name.split_once('.') {
            Some(("env", variable)) => anyhow!("the environment variable {variable} is not set"),
            Some(("vars", var)) if let Some(cause) = self.broken.get(var) => {
                anyhow!("`{name}` has no value: {cause}")
            }
            Some(("vars", var)) => anyhow!("`{name}` is undefined{}", near(var, &self.vars)),
            Some(("matrix", axis)) => anyhow!("`{name}` is undefined{}", near(axis, matrix)),
            _ => anyhow!("`{name}` is undefined; names start with `vars.`, `matrix.` or `env.`"),
        }
    }
}

#[derive(Debug)]
struct Variables;

impl Object for Variables {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        variables::get(name.as_str()?).map(|value| value.to_string_lossy().into_owned().into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(variables::names().into_iter().map(Value::from).collect())
    }
}

fn context(matrix: &Matrix) -> Value {
    Value::from_pairs([("matrix", Value::from(Serde(matrix)))])
}
