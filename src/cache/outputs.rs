//! What a node left at its declared outputs: listing it, storing it and putting it back.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::{Cache, Digest, FileState, files::is_absent, log::in_folder};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub path: String,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    File { digest: Digest, executable: bool },
    Folder,
    Link(String),
}

impl Content {
    fn of(FileState { digest, executable, .. }: FileState) -> Content {
        Content::File { digest, executable }
    }
}

/// A declared output, and for a database the journals beside it: a stray one would be replayed into it.
fn owned_paths(declared: &[String]) -> impl Iterator<Item = String> {
    declared.iter().map(|path| path.trim_end_matches('/')).flat_map(|path| {
        let database =
            [".db", ".duckdb", ".ddb", ".sqlite", ".sqlite3"].iter().any(|end| path.ends_with(end));
        let suffixes: &[&str] = if database { &["", ".wal", "-wal", "-shm", "-journal"] } else { &[""] };
        suffixes.iter().map(move |suffix| [path, suffix].concat())
    })
}

/// Whether each of `outputs` is a declared one, or lies right inside an earlier one that is a real folder.
pub(super) fn stays_within(outputs: &[Output], declared: &[String]) -> bool {
    let (roots, mut seen): (FxHashSet<String>, _) = (owned_paths(declared).collect(), FxHashMap::default());
    outputs.iter().all(|Output { path, content }| {
        let in_folder =
            |(folder, name)| !matches!(name, "" | "." | "..") && seen.get(folder) == Some(&&Content::Folder);
        (roots.contains(path) || path.rsplit_once('/').is_some_and(in_folder))
            && seen.insert(path.as_str(), content).is_none()
    })
}

impl Cache {
    /// Everything now at the declared outputs, each folder before its contents. Links are not followed.
    pub fn list_outputs(&self, declared: &[String]) -> io::Result<Vec<Output>> {
        self.list_outputs_since(declared, self.files.epoch())
    }

    /// Whether the declared outputs are `stored`, going by what was seen in the epoch `since` or later.
    pub fn outputs_are(&self, declared: &[String], stored: &[Output], since: u64) -> bool {
        self.list_outputs_since(declared, since).is_ok_and(|present| present == stored)
    }

    fn list_outputs_since(&self, declared: &[String], since: u64) -> io::Result<Vec<Output>> {
        let mut outputs = Vec::with_capacity(declared.len());
        let mut pending: Vec<String> = owned_paths(declared).collect();
        pending.sort_unstable_by(|a, b| b.cmp(a));
        while let Some(path) = pending.pop() {
            if let Some(state) = self.files.seen_since(&path, since) {
                outputs.push(Output { path, content: Content::of(state) });
                continue;
            }
            let found = fs::symlink_metadata(&path);
            if !found.as_ref().is_ok_and(fs::Metadata::is_file) {
                self.files.note(&path, false, &found);
            }
            let metadata = match found {
                Err(error) if is_absent(&error) => continue,
                other => other?,
            };
            let unsupported = |what: &str| io::Error::other(format!("{path} {what}"));
            let content = if metadata.is_file() {
                Content::of(self.files.look_with(&path, &metadata)?)
            } else if metadata.is_dir() {
                let first = pending.len();
                for entry in fs::read_dir(&path)? {
                    let child = entry?.path().into_os_string().into_string();
                    pending.push(child.map_err(|_| unsupported("holds a name that is not UTF-8"))?);
                }
                pending[first..].sort_unstable_by(|a, b| b.cmp(a));
                Content::Folder
            } else if metadata.is_symlink() {
                Content::Link(fs::read_link(&path)?.to_string_lossy().into_owned())
            } else {
                return Err(unsupported("is neither a file, a folder nor a link"));
            };
            outputs.push(Output { path, content });
        }
        Ok(outputs)
    }

    pub fn store_outputs(&self, outputs: &[Output]) -> io::Result<()> {
        self.make_folder()?;
        for output in outputs {
            if let Content::File { digest, .. } = output.content {
                self.blobs.put(digest, File::open(&output.path)?)?;
            }
        }
        Ok(())
    }

    /// Turns `present` into `wanted`, touching only what differs.
    pub fn restore_outputs(&self, present: &[Output], wanted: &[Output]) -> io::Result<()> {
        let by_path = |outputs: &'_ [Output]| -> FxHashMap<String, Content> {
            outputs.iter().map(|output| (output.path.clone(), output.content.clone())).collect()
        };
        let (present_at, wanted_at) = (by_path(present), by_path(wanted));
        for stale in present.iter().filter(|output| wanted_at.get(&output.path) != Some(&output.content)) {
            remove(&stale.path)?;
        }
        for output in wanted.iter().filter(|output| present_at.get(&output.path) != Some(&output.content)) {
            let path = Path::new(&output.path);
            match &output.content {
                Content::File { digest, executable } => self.blobs.restore(*digest, path, *executable),
                Content::Folder => fs::create_dir_all(path),
                Content::Link(target) => in_folder(path, || std::os::unix::fs::symlink(target, path)),
            }
            .map_err(|error| {
                io::Error::new(error.kind(), format!("the cached copy of {}: {error}", output.path))
            })?;
        }
        Ok(())
    }

    /// For a dry run: whether `wanted` could be restored. If so, later lookups see it as restored.
    pub fn assume_restored(&self, wanted: &[Output]) -> bool {
        let files = wanted.iter().filter_map(|output| match output.content {
            Content::File { digest, executable } => Some((&output.path, digest, executable)),
            _ => None,
        });
        let restorable = files.clone().all(|(_, digest, _)| self.blobs.path(digest).exists());
        if restorable {
            files.for_each(|(path, digest, executable)| self.files.assume(path, digest, executable));
        }
        restorable
    }
}

/// Gives a node the same start as on a cold run: no old output, and the folders that its outputs go in.
pub fn clear_outputs(declared: &[String]) -> io::Result<()> {
    owned_paths(declared).try_for_each(|path| remove(&path))?;
    let mut folders = declared.iter().filter_map(|path| path.rsplit_once('/')).map(|(folder, _)| folder);
    folders.try_for_each(fs::create_dir_all)
}

fn remove(path: &str) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if is_absent(&error) => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_from_elsewhere_may_name_only_the_declared_outputs() {
        let stays = |paths: &[(&str, Content)]| {
            let outputs = paths
                .iter()
                .map(|(path, content)| Output { path: (*path).to_owned(), content: content.clone() });
            stays_within(&outputs.collect::<Vec<_>>(), &["out/".to_owned()])
        };
        let (folder, link) = (Content::Folder, Content::Link("..".into()));
        assert!(stays(&[("out", folder.clone()), ("out/a", link.clone())]));
        assert!(!stays(&[("other", folder.clone())]));
        assert!(!stays(&[("out", folder.clone()), ("out/..", folder.clone())]));
        assert!(!stays(&[("out", link), ("out/a", folder)]));
    }
}
