//! A node's key: named parts, written once and used both to hash and to explain.

use std::ffi::OsStr;

use anyhow::{Context, bail};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::cache::{
    BUILD, Cache, Digest, FileState, Found,
    pattern::{is_glob, is_within},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Kind {
    Build,
    Definition,
    File,
    Variable,
    Tool,
    Dependency,
}

/// A part as history keeps it. It holds no value, since a value may be a secret.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Part {
    kind: Kind,
    name: String,
    digest: u64,
}

pub struct Key<'a> {
    cache: &'a Cache,
    /// The node's own outputs, which a glob among its inputs must not pick up.
    outputs: &'a [String],
    pub(super) node_id: &'a str,
    /// See [`super::Policy::notes`].
    pub(super) notes: &'a [(String, String)],
    /// Files that were looked at in this epoch or later are not looked at again.
    pub(super) since: u64,
    /// Postcard records of kind, name and value, each prefixed with its length.
    bytes: Vec<u8>,
    steps_share: usize,
    /// Changes when any file in the key is written, even with the same contents.
    file_versions: u64,
    pub(super) faults: u64,
    unknowable: Option<String>,
}

impl<'a> Key<'a> {
    pub(super) fn new(cache: &'a Cache, kind: &str, outputs: &'a [String]) -> Key<'a> {
        let bytes = Vec::with_capacity(512);
        let mut key = Key {
            cache,
            outputs,
            node_id: "",
            notes: &[],
            since: cache.files.epoch(),
            bytes,
            steps_share: 0,
            file_versions: 0,
            faults: 0,
            unknowable: None,
        };
        key.push(Kind::Build, kind, BUILD.as_bytes());
        for output in outputs {
            key.push(Kind::Definition, "outputs", output.as_bytes());
        }
        key
    }

    fn push(&mut self, kind: Kind, name: &str, value: &[u8]) {
        self.bytes.push(kind as u8);
        for field in [name.as_bytes(), value] {
            let mut length = [0; 10];
            self.bytes.extend_from_slice(postcard::to_slice(&field.len(), &mut length).unwrap_or_default());
            self.bytes.extend_from_slice(field);
        }
    }

    pub fn cache(&self) -> &'a Cache {
        self.cache
    }

    /// A piece of the definition. `why` says "`name` changed".
    pub fn define(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.push(Kind::Definition, name, value.as_ref());
    }

    /// For work that is done for its effect: two such nodes are different work even if they read alike.
    pub fn name_unless_it_has_outputs(&mut self) {
        if self.outputs.is_empty() {
            self.define("the name", self.node_id);
        }
    }

    /// An environment variable. Unset is not the same as empty.
    pub fn variable(&mut self, name: &str, value: Option<&OsStr>) {
        self.push(
            Kind::Variable,
            name,
            &value.map_or(Vec::new(), |value| [b"=", value.as_encoded_bytes()].concat()),
        );
    }

    pub(super) fn dependency(&mut self, name: &str, token: Digest) {
        self.push(Kind::Dependency, name, &token.0);
    }

    /// A program, by its contents and not by where it is installed.
    pub fn tool(&mut self, name: &str, path: &str) {
        if !self.is_output(path)
            && let Ok(Found::File(state)) = self.look(path)
        {
            self.file_state(Kind::Tool, name, state);
        }
    }

    fn look(&self, path: &str) -> std::io::Result<Found> {
        self.cache.files.look_since(path, self.since)
    }

    fn is_output(&self, path: &str) -> bool {
        self.outputs.iter().any(|output| is_within(path, output.trim_end_matches('/')))
    }

    /// A declared input: a normalized file, folder or glob, which must stand for something.
    pub fn input(&mut self, pattern: &str) -> anyhow::Result<()> {
        match self.files(pattern)? {
            true => Ok(()),
            false if is_glob(pattern) => bail!("the input {pattern} matches no file"),
            false => bail!("the input {pattern} does not exist, and no target makes it"),
        }
    }

    /// A file, folder or glob that may be read. Says whether there is anything at it.
    pub fn files(&mut self, pattern: &str) -> anyhow::Result<bool> {
        let unreadable = |path: &str| format!("cannot read the input {path}");
        let found = self.look(pattern).with_context(|| unreadable(pattern))?;
        if self.found(pattern, found) {
            return Ok(true);
        }
        let mut exists = matches!(found, Found::Folder);
        if exists || is_glob(pattern) {
            for path in self.cache.files.list(pattern).with_context(|| unreadable(pattern))? {
                if !self.is_output(&path) {
                    exists |= self.found(&path, self.look(&path).with_context(|| unreadable(&path))?);
                }
            }
        }
        Ok(exists)
    }

    fn found(&mut self, path: &str, found: Found) -> bool {
        match found {
            Found::File(state) => self.file_state(Kind::File, path, state),
            Found::Special => self.unknowable(format!("it reads {path}, which is not a regular file")),
            Found::Folder | Found::Nothing => return false,
        }
        true
    }

    fn file_state(&mut self, kind: Kind, name: &str, state: FileState) {
        let mut value = [state.executable as u8; 33];
        value[..32].copy_from_slice(&state.digest.0);
        self.push(kind, name, &value);
        self.file_versions = self.file_versions.wrapping_add(state.version);
    }

    /// Something that can change the result cannot be hashed, so the node is not cached.
    pub fn unknowable(&mut self, reason: impl Into<String>) {
        self.unknowable.get_or_insert_with(|| reason.into());
    }

    /// A server's count of faults. Like the writing of a file, one while the node runs keeps it out of the cache.
    pub fn count_faults(&mut self, faults: u64) {
        self.faults += faults;
    }

    /// Every part so far also goes into the keys of the node's steps; see [`super::Context::step_base`].
    pub fn share_with_steps(&mut self) {
        self.steps_share = self.bytes.len();
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.bytes)
    }

    pub(super) fn step_base(&self) -> Digest {
        Digest::of(&self.bytes[..self.steps_share])
    }

    pub(super) fn why_not_cached(&self) -> Option<&str> {
        self.unknowable.as_deref()
    }

    /// Whether no file was even written between the making of two keys.
    pub(super) fn is_undisturbed(&self, later: &Key) -> bool {
        self.bytes == later.bytes && self.file_versions == later.file_versions
    }

    /// Parts that share a name count as one.
    pub(super) fn parts(&self) -> Vec<Part> {
        let mut parts = indexmap::IndexMap::<_, u64, rustc_hash::FxBuildHasher>::default();
        parts.extend(
            self.notes
                .iter()
                .map(|(name, value)| ((Kind::Variable, name.as_str()), Digest::of(value).short())),
        );
        let mut rest = &self.bytes[..];
        while let Ok(((kind, name, value), after)) = postcard::take_from_bytes::<(Kind, &str, &[u8])>(rest) {
            let digest = parts.entry((kind, name)).or_default();
            *digest = Digest::of_parts([&digest.to_le_bytes(), value]).short();
            rest = after;
        }
        parts.into_iter().map(|((kind, name), digest)| Part { kind, name: name.to_owned(), digest }).collect()
    }
}

/// One sentence for each part that differs.
pub(super) fn changes(before: &[Part], now: &[Part]) -> Vec<String> {
    let mut earlier: FxHashMap<_, _> =
        before.iter().map(|part| ((part.kind, &part.name), part.digest)).collect();
    let mut changes = Vec::new();
    for part in now {
        match earlier.remove(&(part.kind, &part.name)) {
            Some(digest) if digest == part.digest => {}
            Some(_) => changes.push(part.sentence("changed")),
            None => changes.push(part.sentence("was added")),
        }
    }
    let removed = before.iter().filter(|part| earlier.contains_key(&(part.kind, &part.name)));
    changes.extend(removed.map(|part| part.sentence("was removed")));
    changes.dedup();
    changes
}

impl Part {
    fn sentence(&self, verb: &str) -> String {
        let name = &self.name;
        match self.kind {
            Kind::Build => "rowmake's build or the target's kind changed".to_owned(),
            Kind::Definition => format!("{name} {verb}"),
            Kind::File => format!("file {name} {verb}"),
            Kind::Variable => format!("variable {name} {verb}"),
            Kind::Tool => format!("tool {name} {verb}"),
            Kind::Dependency => format!("dependency {name} {verb}"),
        }
    }
}
