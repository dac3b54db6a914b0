//! What the system says of a path, which stands for its contents once it is old enough.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Hash, Serialize, Deserialize)]
pub(super) struct Stat {
    pub(super) size: u64,
    #[serde(with = "postcard::fixint::le")]
    modified: i64,
    /// Unlike the modification time, no program can set this back.
    #[serde(with = "postcard::fixint::le")]
    changed: i64,
    inode: u64,
    pub(super) executable: bool,
}

impl Stat {
    pub(super) fn of(metadata: &Metadata) -> Stat {
        let nanoseconds = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Stat {
            size: metadata.len(),
            modified: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
            inode: metadata.ino(),
            executable: metadata.mode() & 0o100 != 0,
        }
    }

    /// How long another write could still get the same timestamps, which tick coarsely.
    pub(super) fn youth(&self) -> Duration {
        let tick = if self.changed % 1_000_000_000 == 0 { 2000 } else { 25 };
        let settled =
            UNIX_EPOCH + Duration::from_nanos(self.changed.max(0) as u64) + Duration::from_millis(tick);
        settled.duration_since(SystemTime::now()).unwrap_or_default()
    }
}
