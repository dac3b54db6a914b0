//! What each node of one checkout last succeeded with: for scheduling, for `why` and for `gc`.
//!
//! Nothing here decides whether a node runs.

use std::{io, path::Path, sync::OnceLock};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Digest,
    log::{Batch, Log, records},
};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Latest {
    /// The short form of its key.
    #[serde(with = "postcard::fixint::le")]
    pub key: u64,
    pub micros: u64,
}

/// A log in which a node's later record replaces its earlier ones.
struct ByNode {
    bytes: Vec<u8>,
    places: FxHashMap<u64, std::ops::Range<usize>>,
    /// The record that each node's latest one replaced, until the log is compacted.
    replaced: FxHashMap<u64, std::ops::Range<usize>>,
    logged: usize,
}

impl ByNode {
    fn load(log: &Log) -> ByNode {
        let (bytes, (mut places, mut replaced, mut logged)) =
            (log.read_from(0), <(FxHashMap<_, _>, FxHashMap<_, _>, _)>::default());
        places.reserve(bytes.len().min(1 << 20) / 32);
        for record in records(&bytes) {
            if let Some(node) = bytes[record.clone()].first_chunk().copied().map(u64::from_le_bytes) {
                replaced.extend(places.insert(node, record).map(|earlier| (node, earlier)));
                logged += 1;
            }
        }
        ByNode { bytes, places, replaced, logged }
    }

    fn get<T: DeserializeOwned>(&self, node: u64) -> Option<T> {
        self.decode(self.places.get(&node)?)
    }

    fn decode<T: DeserializeOwned>(&self, place: &std::ops::Range<usize>) -> Option<T> {
        postcard::from_bytes(&self.bytes[place.clone()][size_of::<u64>()..]).ok()
    }

    fn compact(log: &Log) -> io::Result<()> {
        let (current, mut batch) = (ByNode::load(log), Batch::default());
        current.places.values().for_each(|place| batch.push_encoded(&current.bytes[place.clone()]));
        log.replace(&batch)
    }
}

pub struct History {
    latest_log: Log,
    latest: FxHashMap<u64, Latest>,
    logged: usize,
    parts_log: Log,
    /// Much larger than `latest`, and needed only to explain.
    parts: OnceLock<ByNode>,
}

impl History {
    pub(super) fn load(folder: &Path) -> History {
        let latest_log = Log::at(folder.join("latest"));
        let log = ByNode::load(&latest_log);
        let (latest, logged) =
            (log.places.iter().filter_map(|(node, at)| Some((*node, log.decode(at)?))).collect(), log.logged);
        History {
            latest_log,
            latest,
            logged,
            parts_log: Log::at(folder.join("parts")),
            parts: OnceLock::new(),
        }
    }

    pub fn latest(&self, node: u64) -> Option<Latest> {
        self.latest.get(&node).copied()
    }

    pub fn parts<T: DeserializeOwned>(&self, node: u64) -> Option<T> {
        self.parts.get_or_init(|| ByNode::load(&self.parts_log)).get(node)
    }

    /// The parts that came before [`History::parts`], if they are still known.
    pub fn earlier_parts<T: DeserializeOwned>(&self, node: u64) -> Option<T> {
        let parts = self.parts.get_or_init(|| ByNode::load(&self.parts_log));
        parts.decode(parts.replaced.get(&node)?)
    }

    pub(super) fn record(
        &self,
        node: u64,
        key: Digest,
        micros: u64,
        parts: &impl Serialize,
    ) -> io::Result<()> {
        self.parts_log.append(&Batch::of(&(node.to_le_bytes(), parts)))?;
        self.latest_log.append(&Batch::of(&(node.to_le_bytes(), Latest { key: key.short(), micros })))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        self.latest.values().map(|latest| latest.key)
    }

    pub(super) fn compact_if_bloated(&self) -> io::Result<()> {
        if self.logged > 2 * self.latest.len() + 1000 {
            ByNode::compact(&self.latest_log)?;
            ByNode::compact(&self.parts_log)?;
        }
        Ok(())
    }
}
