//! One pipeline file, parsed and checked but not rendered. This form is cached by the file's digest,
//! so it holds nothing from the environment.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{
    fields::{AtKey, Fields},
    kinds::{KINDS, Kind},
};
use crate::{text, written};

const MAX_FILE_BYTES: usize = 256 << 20;
/// Top-level keys that hold named definitions, kept as they are written until one is needed.
pub(super) const SECTIONS: [&str; 5] = ["vars", "backends", "pools", "features", "serve"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct File {
    pub(super) default: Vec<String>,
    /// Each section that the file has, as JSON.
    pub(super) sections: Vec<(String, String)>,
    pub(super) targets: Vec<Declared>,
}

/// A target as written. The keys that most have stand apart, so that a large pipeline loads quickly.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Declared {
    pub name: Arc<str>,
    pub kind: Kind,
    /// The command or the SQL.
    pub script: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub deps: Vec<String>,
    /// Every other key, as a JSON object, or empty.
    pub rest: String,
    /// Which of the pipeline's files it is in.
    #[serde(skip)]
    pub file: usize,
}

impl Declared {
    pub fn other_keys(&self) -> Fields {
        Fields(if self.rest.is_empty() {
            Default::default()
        } else {
            serde_json::from_str(&self.rest).unwrap_or_default()
        })
    }
}

/// Editors leave hidden copies and lock files beside the real ones.
pub(super) fn is_pipeline(path: &str) -> bool {
    let path = Path::new(path);
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden
        && path.extension().is_some_and(|found| {
            ["yaml", "yml", "toml"].iter().any(|known| found.eq_ignore_ascii_case(known))
        })
}

/// Starts `error` with the place of the nested `keys` in the file, and of the key that it names itself.
pub fn located(path: &str, keys: &[&str], error: anyhow::Error) -> anyhow::Error {
    let text = fs::read_to_string(path).unwrap_or_default();
    let mut position = 0;
    for key in keys.iter().copied().chain(error.downcast_ref::<AtKey>().map(|at| at.0.as_str())) {
        let pattern = format!(
            r#"(?m)(^[ \t\x{{feff}}]*|[{{,\[.][ \t]*)["']?({})["']?[ \t]*[:=\].]"#,
            regex::escape(key)
        );
        let found = regex::Regex::new(&pattern).ok().and_then(|key| key.captures_at(&text, position)?.get(2));
        position = found.map_or(position, |key| key.end());
    }
    anyhow!("{path}:{}: {error:#}", text[..position].matches('\n').count() + 1)
}

pub(super) fn parse(path: &str, bytes: Vec<u8>) -> Result<File> {
    ensure!(
        bytes.len() <= MAX_FILE_BYTES,
        "{path} is larger than the 256 MiB that a pipeline file may be; split it"
    );
    let tree = tree(path, &text::from_utf8(path, bytes)?)?;
    let (mut file, targets) = top_level(tree).map_err(|error| located(path, &[], error))?;
    for (name, value) in targets.0 {
        let target = target(&name, value).with_context(|| format!("target `{name}`"));
        file.targets.push(target.map_err(|error| located(path, &["targets", &name], error))?);
    }
    Ok(file)
}

fn tree(path: &str, text: &str) -> Result<Json> {
    if path.to_lowercase().ends_with(".toml") {
        return toml::from_str(text).map_err(|error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow!("{path}:{line}: {}", error.to_string().trim_end())
        });
    }
    serde_json::to_value(written::yaml_tree(path, text)?).map_err(|_| {
        let line =
            text.lines().position(|line| [": {{", "- {{", "[{{"].iter().any(|start| line.contains(start)));
        anyhow!(
            "{path}:{}: a key is not text; a value that starts with {{{{ needs quotes",
            line.unwrap_or(0) + 1
        )
    })
}

fn top_level(tree: Json) -> Result<(File, Fields)> {
    let mut fields = Fields::of(tree)?;
    // A place for YAML anchors, as in Compose files.
    fields.0.retain(|key, _| !key.starts_with("x-"));
    fields.only(["default", "targets"].into_iter().chain(SECTIONS))?;
    let mut file = File { default: fields.list("default")?, ..File::default() };
    for name in SECTIONS {
        let section = fields.map(name)?.0;
        file.sections
            .extend((!section.is_empty()).then(|| (name.to_owned(), Json::Object(section).to_string())));
    }
    Ok((file, fields.map("targets")?))
}

fn target(name: &str, value: Json) -> Result<Declared> {
    let mut fields = Fields::of(value)?;
    let kinds: Vec<Kind> = KINDS.into_iter().filter(|kind| fields.0.contains_key(kind.name())).collect();
    let kind = match kinds[..] {
        [] => Kind::Group,
        [kind] => kind,
        [first, second, ..] => {
            bail!("it has both `{}` and `{}`; a target has one kind", first.name(), second.name())
        }
    };
    fields
        .only(KINDS.into_iter().filter(|other| kind == Kind::Group || kind == *other).flat_map(Kind::keys))?;
    if let Some(key) = fields.0.keys().find(|key| !kind.keys().any(|known| known == *key)) {
        let kinds = KINDS.map(Kind::name).join(", ");
        return Err(
            anyhow!("it means nothing in a target that has none of {kinds}").context(AtKey(key.clone()))
        );
    }
    let script = match kind {
        Kind::Run => fields.list("run")?.join("\n"),
        Kind::Sql => fields.list("sql")?.join(";\n"),
        _ => String::new(),
    };
    ensure!(
        !matches!(kind, Kind::Run | Kind::Sql) || !script.trim().is_empty(),
        "its `{}` is empty",
        kind.name()
    );
    let (inputs, outputs, deps) = (fields.list("inputs")?, fields.list("outputs")?, fields.list("deps")?);
    let rest = if fields.0.is_empty() { String::new() } else { Json::Object(fields.0).to_string() };
    Ok(Declared { name: name.into(), kind, script, inputs, outputs, deps, rest, file: 0 })
}
