//! Rewriting failed expectations, and nothing else, from what the engine returned.

use std::{collections::BTreeMap, fs, ops::Range, sync::Arc};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::record::{Action, Place, Record, Source};
use crate::cache::{Digest, write_atomically};

/// The parts of a record that should read differently.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Rewrite {
    pub(super) header: Option<String>,
    /// The type letters in the header: as written, and as they should be.
    pub(super) columns: Option<(String, String)>,
    /// The expected error in the header.
    pub(super) error: Option<String>,
    pub(super) schema: Option<String>,
    pub(super) block: Option<Vec<String>>,
    pub(super) without_block: bool,
}

/// Collects rewrites during a run, to be applied after it.
#[derive(Default)]
pub struct Blessings {
    by_file: Mutex<BTreeMap<Arc<str>, FileRewrites>>,
}

struct FileRewrites {
    source: Arc<Source>,
    /// By header line. `None` where runs of one record, in a loop or on several backends, disagree.
    rewrites: BTreeMap<usize, Option<(Place, Rewrite)>>,
}

impl Blessings {
    pub(super) fn propose(&self, record: &Record, rewrite: Rewrite) {
        let place = match &record.action {
            Action::Sql(sql) => &sql.place,
            Action::Shell(shell) => &shell.place,
            _ => return,
        };
        let mut by_file = self.by_file.lock();
        let new_file = || FileRewrites { source: record.source.clone(), rewrites: BTreeMap::new() };
        let rewrites = &mut by_file.entry(record.source.path.clone()).or_insert_with(new_file).rewrites;
        match rewrites.get_mut(&place.header) {
            Some(earlier) => drop(earlier.take_if(|(_, earlier)| *earlier != rewrite)),
            None => drop(
                rewrites
                    .insert(place.header, (rewrite != Rewrite::default()).then(|| (place.clone(), rewrite))),
            ),
        }
    }

    /// One expectation cannot fit a record that passed in some iterations of a loop and failed in others.
    pub(super) fn keep(&self, record: &Record) {
        self.propose(record, Rewrite::default());
    }

    /// Writes the files, and gives `path:line` of each record that changed.
    pub fn apply(&self) -> Result<Vec<String>> {
        let mut changed = Vec::new();
        for (path, FileRewrites { source, rewrites }) in std::mem::take(&mut *self.by_file.lock()) {
            let rewrites: Vec<_> = rewrites.into_values().flatten().collect();
            if rewrites.is_empty() {
                continue;
            }
            let whole = fs::read_to_string(&*path).with_context(|| format!("cannot read {path}"))?;
            let (mark, text) =
                whole.split_at(whole.len() - whole.strip_prefix('\u{feff}').unwrap_or(&whole).len());
            ensure!(
                Digest::of(text) == source.digest,
                "{path} changed during the run, so it was not blessed"
            );
            let blessed = mark.to_owned() + &rewritten(text, &rewrites);
            if blessed != whole {
                // Through a link to the file that it names, which a rename would replace.
                fs::canonicalize(&*path)
                    .and_then(|file| write_atomically(&file, blessed.as_bytes()))
                    .with_context(|| format!("cannot write {path}"))?;
                changed.extend(rewrites.iter().map(|(place, _)| format!("{path}:{}", place.header + 1)));
            }
        }
        Ok(changed)
    }
}

/// `rewrites` are in the file's order. Every other byte stays as it is.
fn rewritten(text: &str, rewrites: &[(Place, Rewrite)]) -> String {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let ending = if lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
    let mut replace = |range: Range<usize>, new_lines: Vec<String>| {
        result.extend(lines[copied..range.start].iter().copied());
        if !result.is_empty() && !result.ends_with('\n') {
            result += ending;
        }
        result.extend(new_lines.into_iter().map(|line| line + ending));
        copied = range.end;
    };
    for (place, rewrite) in rewrites {
        if let Some((line, schema)) = place.schema.zip(rewrite.schema.as_ref()) {
            replace(line..line + 1, vec![format!("# schema: {schema}")]);
        }
        let header = lines[place.header].trim_end();
        let with_columns = rewrite.columns.as_ref().map(|(old, new)| header.replacen(old, new, 1));
        let kind = header.split_ascii_whitespace().next().unwrap_or_default();
        let with_error = rewrite.error.as_ref().map(|error| format!("{kind} error {error}"));
        if let Some(header) = rewrite.header.clone().or(with_columns).or(with_error) {
            replace(place.header..place.header + 1, vec![header]);
        }
        if let Some(block) = &rewrite.block {
            replace(
                place.block.clone(),
                ["----".to_owned()].into_iter().chain(block.iter().cloned()).collect(),
            );
        } else if rewrite.without_block {
            replace(place.block.clone(), Vec::new());
        }
    }
    result + &lines[copied..].concat()
}
