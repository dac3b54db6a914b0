//! What a run saw of the disk, so that `--watch` can tell when another run would see something else.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Digest, Files, Found, sights};

/// The first sight counts, so a save during the run shows as a change afterwards.
#[derive(Default)]
pub struct Trail {
    files: Mutex<FxHashMap<String, Option<(Digest, bool)>>>,
    listings: Mutex<FxHashMap<String, Digest>>,
}

fn contents(found: Found) -> Option<(Digest, bool)> {
    if let Found::File(state) = found { Some((state.digest, state.executable)) } else { None }
}

impl Trail {
    pub(super) fn saw(&self, path: &str, found: Found) {
        self.files.lock().entry(path.to_owned()).or_insert(contents(found));
    }

    pub(super) fn listed(&self, pattern: &str, paths: &[String]) {
        self.listings.lock().entry(pattern.to_owned()).or_insert(Digest::of_parts(paths));
    }

    /// A digest of all that differs now, which is `None` if nothing does.
    pub fn differences(&self, files: &Files) -> Option<Digest> {
        files.look_again();
        let mut differences = Vec::new();
        for (path, seen) in &*self.files.lock() {
            let now = files.look(path).ok().and_then(contents);
            differences.extend((now != *seen).then(|| now.unwrap_or_default().0));
        }
        for (pattern, seen) in &*self.listings.lock() {
            let now = sights::listing(pattern).unwrap_or_default();
            differences.extend((now != *seen).then_some(now));
        }
        (!differences.is_empty()).then(|| Digest::of_parts(differences))
    }
}
