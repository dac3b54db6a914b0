//! What is stored under each key. Entries are found by key and decoded only when asked for.

use std::{io, ops::Range, path::PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Content, Digest, Output,
    log::{Batch, Log, records},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub created_ms: u64,
    pub outputs: Vec<Output>,
    pub(super) value: Stored,
}

/// Large values are blobs, so that loading the index stays quick.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Stored {
    Inline(#[serde(with = "serde_bytes")] Vec<u8>),
    Blob(Digest),
}

impl Default for Stored {
    fn default() -> Self {
        Stored::Inline(Vec::new())
    }
}

impl Entry {
    pub(super) fn blobs(&self) -> impl Iterator<Item = Digest> {
        let files = self.outputs.iter().filter_map(|output| match output.content {
            Content::File { digest, .. } => Some(digest),
            _ => None,
        });
        files.chain(if let Stored::Blob(digest) = self.value { Some(digest) } else { None })
    }
}

/// A stretch of the log, with the place of each key's latest record in it.
#[derive(Default)]
struct Part {
    bytes: Vec<u8>,
    places: FxHashMap<Digest, Range<usize>>,
}

impl Part {
    /// Takes in the whole records at the start of `bytes`, and says how long they were.
    fn extend(&mut self, mut bytes: Vec<u8>) -> u64 {
        let (offset, mut end) = (self.bytes.len(), 0);
        self.places.reserve(bytes.len() / 128);
        for record in records(&bytes) {
            end = record.end;
            if let Some(key) = bytes[record.clone()].first_chunk() {
                self.places.insert(Digest(*key), offset + record.start..offset + record.end);
            }
        }
        bytes.truncate(end);
        if offset == 0 {
            self.bytes = bytes;
        } else {
            self.bytes.append(&mut bytes);
        }
        end as u64
    }

    fn get(&self, key: Digest) -> Option<Entry> {
        postcard::from_bytes(&self.bytes[self.places.get(&key)?.clone()][size_of::<Digest>()..]).ok()
    }
}

pub(super) struct Index {
    pub(super) log: Log,
    loaded: Part,
    /// What was appended since, by any run, how far the log has been read, and which file it then was.
    later: Mutex<(Part, u64, Option<u64>)>,
}

impl Index {
    pub(super) fn load(path: PathBuf) -> Index {
        let (log, mut loaded) = (Log::at(path), Part::default());
        let identity = log.identity();
        let length = loaded.extend(log.read_from(0));
        Index { log, loaded, later: Mutex::new((Part::default(), length, identity)) }
    }

    pub(super) fn get(&self, key: Digest) -> Option<Entry> {
        self.loaded.get(key)
    }

    pub(super) fn get_latest(&self, key: Digest) -> Option<Entry> {
        let (later, offset, identity) = &mut *self.later.lock();
        if std::mem::replace(identity, self.log.identity()) != *identity {
            *offset = 0;
        }
        *offset += later.extend(self.log.read_from(*offset));
        later.get(key).or_else(|| self.loaded.get(key))
    }

    pub(super) fn put(&self, key: Digest, entry: &Entry) -> io::Result<()> {
        self.log.append(&Batch::of(&(key.0, entry)))
    }

    /// Every entry that was loaded with its encoded record, newest first.
    pub(super) fn entries(&self) -> Vec<(Digest, Entry, &[u8])> {
        let mut places: Vec<_> = self.loaded.places.iter().collect();
        places.sort_unstable_by_key(|(_, place)| std::cmp::Reverse(place.start));
        places
            .into_iter()
            .filter_map(|(key, place)| {
                Some((*key, self.loaded.get(*key)?, &self.loaded.bytes[place.clone()]))
            })
            .collect()
    }
}
