//! What was seen of the disk, in a form that can be checked again with one system call for each path.

use std::fs;

use serde::{Deserialize, Serialize};

use super::{Digest, files::is_absent, pattern::Pattern, stat::Stat};

#[derive(Serialize, Deserialize)]
pub(super) struct Sight<'p> {
    pub(super) path: &'p str,
    pub(super) follow_links: bool,
    /// `None` if nothing was there.
    pub(super) stat: Option<Stat>,
}

impl Sight<'_> {
    pub(super) fn holds(&self) -> bool {
        match if self.follow_links { fs::metadata(self.path) } else { fs::symlink_metadata(self.path) } {
            Ok(metadata) => Some(Stat::of(&metadata)) == self.stat,
            Err(error) => is_absent(&error) && self.stat.is_none(),
        }
    }
}

#[derive(Default)]
pub(super) struct Sights {
    /// Encoded one after another.
    pub(super) paths: Vec<u8>,
    /// Each folder or glob, with a digest of the names that it stood for.
    pub(super) listings: indexmap::IndexSet<(String, Digest)>,
}

impl Sights {
    pub(super) fn push(&mut self, sight: Sight) {
        let _ = postcard::to_extend(&sight, &mut self.paths);
    }

    pub(super) fn listed(&mut self, pattern: &str, paths: &[String]) {
        self.listings.insert((pattern.to_owned(), Digest::of_parts(paths)));
    }
}

pub(super) fn decode(mut paths: &[u8]) -> impl Iterator<Item = Sight<'_>> {
    std::iter::from_fn(move || {
        let sight;
        (sight, paths) = postcard::take_from_bytes(paths).ok()?;
        Some(sight)
    })
}

/// A digest of the names that a folder or glob stands for now.
pub(super) fn listing(pattern: &str) -> Option<Digest> {
    Pattern::new(pattern).and_then(|all| all.files()).ok().map(Digest::of_parts)
}
