//! The variables and placeholders that a record's text may hold, by dialect.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, LazyLock, OnceLock},
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use regex::{Captures, Regex};
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use super::{Dialect, record::Condition};
use crate::{
    backend::{SCRATCH, UNKNOWN},
    shell::Environment,
};

/// A test's private folder, made when first named and removed with its last user.
#[derive(Default)]
pub(super) struct Scratch(OnceLock<Option<TempDir>>);

#[derive(Clone)]
pub(super) struct Scope {
    pub(super) dialect: Dialect,
    file: Arc<str>,
    /// `None` while the test is only being examined: what differs from run to run is then a fixed mark.
    scratch: Option<Arc<Scratch>>,
    environment: Arc<Environment>,
    /// The environment variables that have been looked up.
    pub(super) consulted: Arc<Mutex<BTreeSet<String>>>,
    pub(super) variables: FxHashMap<String, String>,
    /// Innermost last.
    pub(super) loops: Vec<(String, String)>,
    test_uuid: u128,
}

fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

impl Scope {
    pub(super) fn examining(dialect: Dialect, file: Arc<str>, environment: Arc<Environment>) -> Scope {
        let (consulted, variables) = Default::default();
        Scope {
            dialect,
            file,
            scratch: None,
            environment,
            consulted,
            variables,
            loops: Vec::new(),
            test_uuid: 0,
        }
    }

    pub(super) fn running(dialect: Dialect, file: Arc<str>, environment: Arc<Environment>) -> Scope {
        Scope {
            scratch: Some(Arc::default()),
            test_uuid: fastrand::u128(..),
            ..Scope::examining(dialect, file, environment)
        }
    }

    pub(super) fn scratch_folder(&self) -> String {
        let Some(scratch) = &self.scratch else { return SCRATCH.to_owned() };
        let folder =
            scratch.0.get_or_init(|| tempfile::Builder::new().prefix("rowmake_test_").tempdir().ok());
        // Without a folder, whatever is written there fails with this in its message.
        folder
            .as_ref()
            .map_or("/dev/null/no-temporary-folder".into(), |folder| folder.path().to_string_lossy())
            .into_owned()
    }

    pub(super) fn environment_variable(&self, name: &str) -> Option<String> {
        self.consulted.lock().insert(name.to_owned());
        self.environment.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// Whether the record under these conditions runs in this iteration.
    pub(super) fn admits(&self, conditions: &[Condition]) -> Result<bool> {
        for Condition { skip_if, variable, operator, value } in conditions {
            let actual = self
                .loop_value(variable)
                .ok_or_else(|| anyhow!("`{variable}` is not a loop variable here"))?;
            if actual.contains(UNKNOWN) {
                continue;
            }
            let value = self.fill_loops(value);
            let number =
                |text: &str| text.parse::<i64>().with_context(|| format!("`{text}` is not a whole number"));
            let holds = match *operator {
                "=" => actual.eq_ignore_ascii_case(&value),
                "<>" => !actual.eq_ignore_ascii_case(&value),
                "<" => number(actual)? < number(&value)?,
                "<=" => number(actual)? <= number(&value)?,
                ">" => number(actual)? > number(&value)?,
                _ => number(actual)? >= number(&value)?,
            };
            if holds == *skip_if {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn loop_value(&self, name: &str) -> Option<&str> {
        self.loops.iter().rev().find(|(variable, _)| variable == name).map(|(_, value)| value.as_str())
    }

    /// SQL or a path, as it is to be used.
    pub(super) fn fill<'t>(&self, text: &'t str, substitute: bool) -> Result<Cow<'t, str>> {
        Ok(match self.dialect {
            Dialect::Duckdb | Dialect::Snippet => match self.fill_loops(text) {
                Cow::Borrowed(text) => self.fill_placeholders(text),
                Cow::Owned(text) => self.fill_placeholders(&text).into_owned().into(),
            },
            Dialect::Rs if substitute => self.substitute(text, 0)?.into(),
            Dialect::Rs | Dialect::Sqlite => text.into(),
        })
    }

    pub(super) fn fill_loops<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.loops.is_empty() {
            text.into()
        } else {
            replace_names(text, |name| self.loop_value(name).map(str::to_owned))
        }
    }

    pub(super) fn fill_placeholders<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let fresh = fastrand::u128(..);
        replace_names(text, |name| {
            let working = || match self.scratch {
                Some(_) => std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
                None => ".".to_owned(),
            };
            Some(match name {
                _ if let Some(value) = self.variables.get(name) => value.clone(),
                "TEST_DIR" | "__TEST_DIR__" => self.scratch_folder(),
                _ if self.dialect == Dialect::Snippet => return None,
                "TEMP_DIR" | "TEMP_DIR_ABSOLUTE" => self.scratch_folder(),
                "WORKING_DIRECTORY" | "WORKING_DIR" | "__WORKING_DIRECTORY__" => working(),
                "BUILD_DIRECTORY" | "__BUILD_DIRECTORY__" => working() + "/build",
                "DATA_DIR" => working() + "/data",
                "TEST_NAME" => self.file.to_string(),
                "BASE_TEST_NAME" => self.file.replace('/', "_"),
                "TEST_UUID" => uuid(self.test_uuid),
                "UUID" => uuid(self.scratch.as_ref().map_or(0, |_| fresh)),
                _ => return None,
            })
        })
    }

    /// The variables of sqllogictest-rs that do not come from the environment.
    fn own_variable(&self, name: &str) -> Option<String> {
        match name {
            "__TEST_DIR__" => Some(self.scratch_folder()),
            "__NOW__" if self.scratch.is_none() => Some("0".to_owned()),
            "__NOW__" => Some(jiff::Timestamp::now().as_nanosecond().to_string()),
            "__DATABASE__" => Some("memory".to_owned()),
            _ => self.variables.get(name).cloned(),
        }
    }

    /// In a shell record only those are replaced; the rest is left to the shell.
    pub(super) fn fill_command(&self, command: &str) -> String {
        static BARE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$([A-Za-z0-9_]+)").expect("a valid pattern"));
        BARE.replace_all(command, |found: &Captures| {
            self.own_variable(&found[1]).unwrap_or_else(|| found[0].to_owned())
        })
        .into_owned()
    }

    /// `$X`, `${X}` and `${X:fallback}`, with a backslash before a literal `$` or backslash.
    fn substitute(&self, text: &str, depth: usize) -> Result<String> {
        anyhow::ensure!(depth < 32, "fallbacks nest more than 32 deep");
        let (mut filled, mut rest) = (String::new(), text);
        while let Some(at) = rest.find(['$', '\\']) {
            filled.push_str(&rest[..at]);
            let (mark, after) = rest[at..].split_at(1);
            if mark == "\\" {
                let escaped = usize::from(after.starts_with(['$', '\\', '{', '}', ':']));
                filled.push_str(if escaped == 1 { &after[..1] } else { mark });
                rest = &after[escaped..];
                continue;
            }
            let (inside, length) = match after.strip_prefix('{') {
                Some(braced) => closing_brace(braced)
                    .map(|end| (&braced[..end], end + 2))
                    .context("a `${` is not closed")?,
                None => {
                    let end = after
                        .find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
                        .unwrap_or(after.len());
                    (&after[..end], end)
                }
            };
            let (name, fallback) =
                inside.split_once(':').map_or((inside, None), |(name, fallback)| (name, Some(fallback)));
            anyhow::ensure!(!name.is_empty(), "a `$` names no variable; write `\\$` for the sign itself");
            filled += &match (self.own_variable(name).or_else(|| self.environment_variable(name)), fallback) {
                (Some(value), _) => value,
                (None, Some(fallback)) => self.substitute(fallback, depth + 1)?,
                (None, None) => anyhow::bail!("the variable {name} is not set"),
            };
            rest = &after[length..];
        }
        Ok(filled + rest)
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

/// Replaces `{name}`, `${name}` and `__NAME__`. What `value` does not know stays, as a struct literal must.
fn replace_names<'t>(text: &'t str, value: impl Fn(&str) -> Option<String>) -> Cow<'t, str> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\$?\{([A-Za-z0-9_.-]+)\}|(__(?:TEST_DIR|WORKING_DIRECTORY|BUILD_DIRECTORY)__)")
            .expect("a valid pattern")
    });
    if !text.contains('{') && !text.contains("__") {
        return text.into();
    }
    NAME.replace_all(text, |found: &Captures| {
        found
            .get(1)
            .or(found.get(2))
            .and_then(|name| value(name.as_str()))
            .unwrap_or_else(|| found[0].to_owned())
    })
}
