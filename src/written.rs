//! YAML and JSON as people write them, with errors that say where and what to do.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

/// What is likely wrong around a line that cannot be parsed.
fn advice(text: &str, line: usize, is_yaml: bool) -> &'static str {
    let near = || text.lines().skip(line.saturating_sub(2)).take(2);
    let starts = |marks: &[&str]| near().any(|it| marks.iter().any(|mark| it.trim_start().starts_with(mark)));
    match () {
        _ if text.trim().is_empty() => "; the file is empty",
        _ if text.trim_start().starts_with("```") => "; remove the ``` lines around the text",
        _ if near().any(|it| it.contains('\u{a0}')) => "; it needs plain spaces here, not no-break spaces",
        _ if is_yaml && near().any(|it| it.trim_start_matches(' ').starts_with('\t')) => {
            "; YAML needs plain spaces here, not tabs"
        }
        _ if !is_yaml && starts(&["//", "/*", "#"]) => "; JSON has no comments",
        _ => "",
    }
}

fn yaml_error(path: &str, text: &str, error: &serde_yaml::Error) -> anyhow::Error {
    let line = error.location().map_or(1, |at| at.line());
    anyhow!("{path}:{line}: {error}{}", advice(text, line, true))
}

/// With `<<` merged. A repeated key is refused.
pub fn yaml_tree(path: &str, text: &str) -> Result<serde_yaml::Value> {
    serde_yaml::from_str(text)
        .and_then(|mut tree: serde_yaml::Value| tree.apply_merge().map(|()| tree))
        .map_err(|error| yaml_error(path, text, &error))
}

/// A repeated key is refused here too, where a map would keep its last value.
pub fn yaml<T: DeserializeOwned>(path: &str, text: &str) -> Result<T> {
    serde_yaml::from_str(text)
        .and_then(|value| serde_yaml::from_str::<serde_yaml::Value>(text).map(|_| value))
        .map_err(|error| yaml_error(path, text, &error))
}

pub fn json<T: DeserializeOwned>(path: &str, text: &str) -> Result<T> {
    let located = |error: &serde_json::Error, said: &dyn std::fmt::Display| {
        anyhow!("{path}:{}: {said}{}", error.line(), advice(text, error.line(), false))
    };
    let mut reader = serde_json::Deserializer::from_str(text);
    let value =
        serde_path_to_error::deserialize(&mut reader).map_err(|error| located(error.inner(), &error))?;
    reader.end().map(|()| value).map_err(|error| located(&error, &error))
}
