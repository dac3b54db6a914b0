//! What SQL depends on outside its database, and how that enters a key.

use serde::{Deserialize, Serialize};

use crate::{backend::duckdb, cache::pattern::normalize, graph::Key};

/// Stands for a test's private folder in SQL that is only being examined.
pub const SCRATCH: &str = "\u{e000}";
/// Stands for text that is not known until the SQL runs.
pub const UNKNOWN: &str = "\u{e001}";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    /// Normalized paths and globs. Those that it writes are here too: that shows as a changed input.
    pub files: Vec<String>,
    pub extensions: Vec<String>,
    /// Something that cannot be hashed.
    pub unknown: Option<String>,
    /// A feature view, whose values expire. No declared input answers for that.
    pub view: bool,
}

impl Reads {
    pub fn extend(&mut self, other: &Reads) {
        self.files.extend_from_slice(&other.files);
        self.extensions.extend_from_slice(&other.extensions);
        self.view |= other.view;
        self.unknown = self.unknown.take().or_else(|| other.unknown.clone());
    }

    pub fn dedup(&mut self) {
        for names in [&mut self.files, &mut self.extensions] {
            names.sort_unstable();
            names.dedup();
        }
    }

    pub fn add_unknown(&mut self, reason: impl Into<String>) {
        self.unknown.get_or_insert_with(|| reason.into());
    }

    pub fn add_path(&mut self, path: &str) {
        let path = path.strip_prefix("file://").unwrap_or(path);
        if path.is_empty() || path.contains(SCRATCH) || path.starts_with(":memory:") {
        } else if path.contains(UNKNOWN) {
            self.add_unknown(COMPUTED_PATH);
        } else if let Some((scheme, _)) =
            path.split_once(':').filter(|(scheme, _)| scheme.len() > 1 && !scheme.contains('/'))
        {
            // Only the scheme is named: the rest may hold a password.
            self.add_unknown(format!("it reads a {scheme}: address"));
        } else if path.starts_with('~') {
            self.add_unknown("it reads from the home folder");
        } else {
            self.files.push(normalize(path).into_owned());
        }
    }

    /// `vouched`: the target declares its inputs, which answers for what cannot be seen here.
    pub fn describe(&self, key: &mut Key, vouched: bool) {
        for pattern in &self.files {
            if let Err(error) = key.files(pattern) {
                key.unknowable(format!("{error:#}"));
            }
        }
        for name in &self.extensions {
            duckdb::installed_extension(name).iter().for_each(|path| key.tool(name, path));
        }
        if self.view {
            key.unknowable("it reads a feature view, whose values change and expire");
        }
        if let Some(reason) = self.unknown.as_ref().filter(|_| !vouched) {
            key.unknowable(format!("{reason}; list what it depends on in its target's `inputs` to cache it"));
        }
    }
}

pub(super) const COMPUTED_PATH: &str = "it computes the name of a file";
