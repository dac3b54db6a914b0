//! Tests that a request chose or wrote. They run in a sandbox, and their setup is noted for the server.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;

use super::{
    language::Language,
    record::{Action, Expect, Record, Snippet, Sql},
};
use crate::{
    backend::{Reads, Sandbox, tokens::tokens_from},
    cache::pattern::is_within,
};

pub struct Guest {
    pub sandbox: Sandbox,
    /// What the selected tests build on, dependencies first. It is known whether or not they are cached.
    pub setup: Mutex<Vec<SetupSnippet>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SetupSnippet {
    /// As in the run's results.
    pub name: String,
    pub id: String,
    /// Those that change something, each with whether it is FeatureQL.
    pub statements: Vec<(String, bool)>,
}

impl Guest {
    pub fn new(sandbox: Sandbox) -> Guest {
        Guest { sandbox, setup: Mutex::default() }
    }

    /// Other files cannot change a result, so they are not even opened for their digests.
    pub(super) fn forget_unreadable(&self, reads: &mut Reads) {
        let root = std::env::current_dir().unwrap_or_default();
        let absolute = |path: &str| root.join(path).to_string_lossy().trim_end_matches("/.").to_owned();
        let is_below = |path: &str, folder: &str| {
            path == folder || (!path.contains("..") && is_within(&absolute(path), &absolute(folder)))
        };
        reads.files.retain(|path| self.sandbox.readable.iter().any(|allowed| is_below(path, allowed)));
        reads.extensions.clear();
    }

    /// `snippets` are in dependency order, each with its name and the indices of its dependencies.
    pub(super) fn note_setup(&self, snippets: &[(&str, &Snippet, Vec<usize>)]) {
        // Whether a test builds on it, and whether something that is kept does.
        let (mut used, mut required) = (vec![false; snippets.len()], vec![false; snippets.len()]);
        let mut setup = Vec::new();
        for (index, (name, snippet, depends)) in snippets.iter().enumerate().rev() {
            let changes: Vec<&Sql> = snippet.records.iter().filter_map(change).collect();
            let id = snippet.id.clone().unwrap_or_else(|| (*name).to_owned());
            let removes = |sql: &&Sql| {
                let first = tokens_from(&sql.text, 0).next();
                first.is_some_and(|it| ["drop", "delete", "truncate"].iter().any(|word| it.is_word(word)))
            };
            let is_teardown = !changes.is_empty() && changes.iter().all(removes);
            let checks_nothing = changes.len() == snippet.records.len();
            let is_kept =
                !changes.is_empty() && (required[index] || (!is_teardown && (used[index] || checks_nothing)));
            for at in depends {
                required[*at] |= is_kept || required[index];
                used[*at] |= !is_teardown;
            }
            if is_kept {
                let statement = |sql: &&Sql| (sql.text.clone(), sql.language == Language::FeatureQl);
                let statements = changes.iter().map(statement).collect();
                setup.push(SetupSnippet { name: (*name).to_owned(), id, statements });
            }
        }
        setup.reverse();
        *self.setup.lock() = setup;
    }
}

fn change(record: &Record) -> Option<&Sql> {
    let Action::Sql(sql) = &record.action else { return None };
    let is_run = record.skip.is_none() && !matches!(sql.language, Language::Client(_));
    let must_fail = matches!(sql.expect, Expect::Error { .. });
    (is_run && !must_fail && sql.language.effects(&sql.text).writes).then_some(&**sql)
}

/// What `find` finds, if all are tests inside the project. Any other file would be quoted by its error.
pub(super) fn own_tests(
    pattern: &str,
    extensions: &[&str],
    find: impl FnOnce() -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    const REFUSAL: &str = "a request may name only test files inside the project";
    ensure!(!pattern.starts_with('/') && pattern.split('/').all(|part| part != ".."), REFUSAL);
    let (paths, root) = (find()?, std::env::current_dir()?);
    for path in &paths {
        let real = Path::new(path).canonicalize()?;
        let is_test =
            real.extension().is_some_and(|found| extensions.iter().any(|it| found.eq_ignore_ascii_case(it)));
        ensure!(is_test && real.starts_with(&root), REFUSAL);
    }
    Ok(paths)
}

pub(super) fn check_action(action: &Action) -> Result<()> {
    let what = match action {
        Action::Shell(_) => "a shell command",
        Action::Load { path: Some(_), .. } | Action::Unzip { .. } => "a record that opens a file",
        _ => return Ok(()),
    };
    bail!("{what} is not allowed in a test that a request runs; use `rowmake slt`, or run it as a target")
}

/// What a request writes itself is held to plain records.
pub(super) fn check_inline(snippet: &Snippet) -> Result<()> {
    match snippet.records.iter().find(|record| !matches!(record.action, Action::Sql(_))) {
        Some(record) => bail!(
            "{}:{}: only statement, query and client records are allowed in CONTENT that a request gives",
            snippet.file,
            record.line
        ),
        None => Ok(()),
    }
}
