//! Which target makes which path. An output is wholly its target's, since a rerun clears it.

use std::cell::OnceCell;

use anyhow::{Result, anyhow};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{DATA_FOLDER, PIPELINES_FOLDER, instance::Instance};
use crate::cache::{
    STORE_FOLDER,
    pattern::{Pattern, is_glob, is_within},
};

pub(super) struct Producers<'i> {
    by_output: FxHashMap<&'i str, usize>,
    /// Every folder that has an output somewhere in it.
    folders: FxHashSet<&'i str>,
    sorted: OnceCell<Vec<(&'i str, usize)>>,
}

/// The folders above `path`, nearest first.
fn above(path: &str) -> impl Iterator<Item = &str> {
    memchr::memrchr_iter(b'/', path.as_bytes()).map(|slash| &path[..slash])
}

impl<'i> Producers<'i> {
    /// An error comes with the index of the instance at fault.
    pub(super) fn new(instances: &'i [Instance]) -> Result<Producers<'i>, (usize, anyhow::Error)> {
        let by_output = FxHashMap::with_capacity_and_hasher(instances.len(), FxBuildHasher);
        let mut all = Producers { by_output, folders: FxHashSet::default(), sorted: OnceCell::new() };
        for (index, instance) in instances.iter().enumerate() {
            for path in instance.outputs.iter().map(|path| path.trim_end_matches('/')) {
                let top = path.split('/').next().unwrap_or_default();
                if matches!(top, "" | "." | "..") {
                    return Err((index, anyhow!("{path} is not inside the project")));
                }
                if [PIPELINES_FOLDER, DATA_FOLDER, ".git"].contains(&top)
                    || path == super::CACHE_FOLDER
                    || path.contains(STORE_FOLDER)
                {
                    return Err((index, anyhow!("{path} is not a place that a target may clear and write")));
                }
                let inside = || {
                    all.folders
                        .contains(path)
                        .then(|| all.by_output.iter().find(|(other, _)| is_within(other, path)))?
                };
                if let Some(other) = all.owner(path).or_else(|| inside().map(|(_, owner)| *owner)) {
                    return Err((index, anyhow!("{path} overlaps an output of `{}`", instances[other].name)));
                }
                all.by_output.insert(path, index);
                above(path).take_while(|folder| all.folders.insert(folder)).for_each(drop);
            }
        }
        Ok(all)
    }

    /// The target whose output is `path` or holds it.
    pub(super) fn owner(&self, path: &str) -> Option<usize> {
        let candidates =
            [path].into_iter().chain(above(path).take_while(|folder| !self.folders.contains(folder)));
        candidates.into_iter().find_map(|path| self.by_output.get(path).copied())
    }

    /// The targets that make any of what a file, folder or glob stands for.
    pub(super) fn of(&self, pattern: &str) -> Vec<usize> {
        if let Some(owner) = self.owner(pattern) {
            return vec![owner];
        }
        if self.by_output.is_empty()
            || !(is_glob(pattern) || pattern == "." || self.folders.contains(pattern))
        {
            return Vec::new();
        }
        let Ok(glob) = Pattern::new(pattern) else { return Vec::new() };
        let sorted = self.sorted.get_or_init(|| {
            let mut sorted: Vec<_> = self.by_output.iter().map(|(path, owner)| (*path, *owner)).collect();
            sorted.sort_unstable();
            sorted
        });
        let prefix = if glob.base() == "." { String::new() } else { format!("{}/", glob.base()) };
        let under = sorted[sorted.partition_point(|(path, _)| **path < *prefix)..]
            .iter()
            .take_while(|(path, _)| path.starts_with(&prefix));
        // An output without an extension may be a folder that the glob reaches into.
        let reaches = |path: &str| {
            !path.rsplit('/').next().is_some_and(|name| name.contains('.')) && glob.reaches_into(path)
        };
        under.filter(|(path, _)| glob.matches(path) || reaches(path)).map(|(_, owner)| *owner).collect()
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &'i str> {
        self.by_output.keys().copied()
    }
}
