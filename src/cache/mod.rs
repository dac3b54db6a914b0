//! File digests, stored results and their outputs. Any of it can be deleted at any moment.

mod blobs;
mod claims;
mod digest;
mod files;
mod history;
mod index;
mod log;
mod outputs;
pub mod pattern;
mod shared;
mod sights;
mod standstill;
mod stat;
mod trail;
mod upkeep;
pub mod variables;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Context;
use serde::{Serialize, de::DeserializeOwned};

use self::{
    blobs::Blobs,
    claims::Claims,
    index::{Index, Stored},
    log::encode,
};
pub use self::{
    claims::Claim,
    digest::Digest,
    files::{FileState, Files, Found},
    history::History,
    index::Entry,
    log::write_atomically,
    outputs::{Content, Output, clear_outputs},
    shared::{Fetched, Shared},
    standstill::Standstill,
    trail::Trail,
    upkeep::{DEFAULT_MAX_BYTES, Stats},
};

/// A digest of rowmake's source and dependencies.
pub const BUILD: &str = env!("ROWMAKE_BUILD");
/// All that rowmake writes in a cache folder is in here. The number is the format's version.
pub const STORE_FOLDER: &str = "rowmake-cache-v1";
const MAX_INLINE_BYTES: usize = 1024;

/// The cache as one run sees it.
pub struct Cache {
    pub files: Files,
    pub history: History,
    pub shared: Option<Arc<Shared>>,
    folder: PathBuf,
    /// What holds for one checkout alone: file stats, history, locks and steps.
    checkout_folder: PathBuf,
    checkout: PathBuf,
    index: Index,
    blobs: Blobs,
    claims: Claims,
    read_only: bool,
    folder_made: AtomicBool,
}

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn checkout_folder(folder: &Path, checkout: &Path) -> PathBuf {
    let name = Digest::of(checkout.as_os_str().as_encoded_bytes()).short();
    folder.join(format!("{STORE_FOLDER}/checkouts/{name:016x}"))
}

impl Cache {
    /// Writes nothing until there is something to store, and never if `read_only`.
    pub fn open(folder: &Path, checkout: &Path, read_only: bool) -> Cache {
        let (folder, checkout_folder) = (folder.join(STORE_FOLDER), checkout_folder(folder, checkout));
        let (files, (index, history)) = rayon::join(
            || Files::load(checkout_folder.join("files")),
            || (Index::load(folder.join("results")), History::load(&checkout_folder)),
        );
        Cache {
            files,
            history,
            shared: None,
            index,
            blobs: Blobs { folder: folder.join("blobs") },
            claims: Claims::in_folder(&checkout_folder),
            folder,
            checkout_folder,
            checkout: checkout.to_owned(),
            read_only,
            folder_made: AtomicBool::new(false),
        }
    }

    fn make_folder(&self) -> io::Result<()> {
        if self.read_only {
            return Err(io::Error::other("the cache is open read-only"));
        }
        if !self.folder_made.load(Relaxed) {
            fs::create_dir_all(&self.checkout_folder)?;
            for (path, contents) in [
                (self.folder.join(".gitignore"), "*\n".as_bytes()),
                (self.folder.join(upkeep::COLLECTED_STAMP), b""),
                (self.checkout_folder.join("path"), self.checkout.as_os_str().as_encoded_bytes()),
            ] {
                if !path.exists() {
                    write_atomically(&path, contents)?;
                }
            }
            self.folder_made.store(true, Relaxed);
        }
        Ok(())
    }

    /// What was stored under `key` when this run began.
    pub fn get<T: DeserializeOwned>(&self, key: Digest) -> Option<(Entry, T)> {
        self.with_value(self.index.get(key)?)
    }

    /// Also sees what has been stored since, by any run.
    pub fn get_latest<T: DeserializeOwned>(&self, key: Digest) -> Option<(Entry, T)> {
        self.with_value(self.index.get_latest(key)?)
    }

    fn with_value<T: DeserializeOwned>(&self, entry: Entry) -> Option<(Entry, T)> {
        let value = match &entry.value {
            Stored::Inline(bytes) => postcard::from_bytes(bytes),
            Stored::Blob(digest) => postcard::from_bytes(&self.blobs.read(*digest)?),
        };
        Some((entry, value.ok()?))
    }

    /// The outputs' contents go first, with [`Cache::store_outputs`].
    pub fn put(
        &self,
        key: Digest,
        created_ms: u64,
        outputs: Vec<Output>,
        value: &impl Serialize,
    ) -> io::Result<()> {
        self.make_folder()?;
        let bytes = encode(value);
        let value = if bytes.len() <= MAX_INLINE_BYTES {
            Stored::Inline(bytes)
        } else {
            let digest = Digest::of(&bytes);
            self.blobs.put(digest, &bytes[..])?;
            Stored::Blob(digest)
        };
        self.index.put(key, &Entry { created_ms, outputs, value })
    }

    /// Remembers what `derive` makes of a file's bytes, so that an unchanged file is not even read.
    ///
    /// `purpose` must name everything else that the result depends on.
    pub fn derived<T: Serialize + DeserializeOwned>(
        &self,
        purpose: &str,
        path: &str,
        derive: impl FnOnce(Vec<u8>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let key = |digest: Digest| Digest::of_parts([BUILD.as_bytes(), purpose.as_bytes(), &digest.0]);
        if let Ok(Found::File(state)) = self.files.look(path)
            && let Some((_, value)) = self.get(key(state.digest))
        {
            return Ok(value);
        }
        let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
        let key = key(Digest::of(&bytes));
        let value = derive(bytes)?;
        let _ = self.put(key, now_ms(), Vec::new(), &value);
        Ok(value)
    }

    /// Reads a file that planning needs, so that `--watch` knows of it.
    pub fn read_text(&self, path: &str) -> anyhow::Result<String> {
        let bytes = self.files.look(path).and_then(|_| fs::read(path));
        crate::text::from_utf8(path, bytes.with_context(|| format!("cannot read {path}"))?)
    }

    pub fn record_history(
        &self,
        node: u64,
        key: Digest,
        micros: u64,
        parts: &impl Serialize,
    ) -> io::Result<()> {
        self.make_folder()?;
        self.history.record(node, key, micros, parts)
    }

    /// The keys of the steps inside a node that have passed, newest first.
    pub fn steps(&self, node: u64) -> Vec<Digest> {
        let bytes = fs::read(self.steps_path(node)).unwrap_or_default();
        bytes.as_chunks().0.iter().map(|key| Digest(*key)).collect()
    }

    /// Keeps as many older steps as there are current ones, so that undoing an edit costs nothing.
    pub fn put_steps(&self, node: u64, passed: &[Digest]) -> io::Result<()> {
        self.make_folder()?;
        let mut kept: indexmap::IndexSet<Digest, rustc_hash::FxBuildHasher> =
            passed.iter().copied().collect();
        let older = self.steps(node);
        let limit = (2 * kept.len()).max(older.len()).max(256);
        kept.extend(older);
        let bytes: Vec<u8> = kept.iter().take(limit).flat_map(|key| key.0).collect();
        write_atomically(&self.steps_path(node), &bytes)
    }

    fn steps_path(&self, node: u64) -> PathBuf {
        self.checkout_folder.join(format!("steps/{node:016x}"))
    }

    /// `None` while another run is doing this node.
    pub fn try_claim(&self, node: u64) -> Option<Claim<'_>> {
        let _ = self.make_folder();
        self.claims.try_claim(node)
    }

    /// The nodes that were running when an earlier run died.
    pub fn take_abandoned(&self) -> Vec<String> {
        if self.read_only { Vec::new() } else { self.claims.take_abandoned() }
    }

    /// Keeps what this run learned about files, and tidies up now and then.
    pub fn save(&self) -> io::Result<()> {
        if self.read_only {
            return Ok(());
        }
        self.make_folder()?;
        self.files.save()?;
        self.history.compact_if_bloated()?;
        self.collect_if_due()
    }
}
