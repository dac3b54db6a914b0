//! Measuring, shrinking and checking the cache.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{Cache, Digest, history::History, index::Index, log::Batch};

pub const DEFAULT_MAX_BYTES: u64 = 10 << 30;
/// Every run loads the index, so results that no node uses now are kept only up to this many.
const MAX_SPARE_RESULTS: usize = 100_000;
const COLLECT_EVERY: Duration = Duration::from_secs(24 * 3600);
const KEEP_STEPS_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
pub(super) const COLLECTED_STAMP: &str = "collected";

#[derive(Debug, Clone, Default, Serialize)]
pub struct Stats {
    pub results: usize,
    pub blobs: usize,
    pub blob_bytes: u64,
    /// Blobs, the index and the bookkeeping together.
    pub total_bytes: u64,
}

fn older_than(path: &Path, age: Duration) -> bool {
    fs::metadata(path)
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|since| since >= age))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Cache {
    fn index_as_it_is_now(&self) -> Index {
        Index::load(self.folder.join("results"))
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats { results: self.index_as_it_is_now().entries().len(), ..Stats::default() };
        for (_, _, size) in self.blobs.list() {
            stats.blobs += 1;
            stats.blob_bytes += size;
        }
        let entries = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|metadata| metadata.is_file());
        stats.total_bytes = files.map(|metadata| metadata.len()).sum();
        stats
    }

    pub(super) fn collect_if_due(&self) -> io::Result<()> {
        if older_than(&self.folder.join(COLLECTED_STAMP), COLLECT_EVERY) {
            self.collect(DEFAULT_MAX_BYTES)?;
        }
        Ok(())
    }

    /// Keeps results up to `max_bytes`: first those that a checkout is at now, then the newest.
    pub fn collect(&self, max_bytes: u64) -> io::Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let mut current = FxHashSet::default();
        for checkout in children(&self.folder.join("checkouts")) {
            if fs::read_to_string(checkout.join("path")).is_ok_and(|path| !Path::new(&path).exists()) {
                fs::remove_dir_all(&checkout)?;
                continue;
            }
            current.extend(History::load(&checkout).keys());
            let keep_for = if max_bytes == 0 { Duration::ZERO } else { KEEP_STEPS_FOR };
            children(&checkout.join("steps"))
                .filter(|path| older_than(path, keep_for))
                .try_for_each(fs::remove_file)?;
        }

        let index = self.index_as_it_is_now();
        let mut entries: Vec<_> = index.entries().into_iter().enumerate().collect();
        entries.sort_by_key(|(_, (key, _, _))| !current.contains(&key.short()));
        entries.truncate(current.len() + MAX_SPARE_RESULTS);
        let blobs: Vec<_> = self.blobs.list().collect();
        let mut unkept: FxHashMap<Digest, u64> =
            blobs.iter().filter_map(|(_, digest, size)| Some(((*digest)?, *size))).collect();
        let mut room = max_bytes;
        entries.retain(|(_, (_, entry, record))| {
            let needed =
                record.len() as u64 + entry.blobs().filter_map(|digest| unkept.get(&digest)).sum::<u64>();
            let fits = needed <= room;
            if fits {
                room -= needed;
                entry.blobs().for_each(|digest| _ = unkept.remove(&digest));
            }
            fits
        });
        entries.sort_by_key(|(age, _)| std::cmp::Reverse(*age));
        let mut batch = Batch::default();
        entries.iter().for_each(|(_, (_, _, record))| batch.push_encoded(record));

        // Blobs go first, since on a full disk the new index needs their room.
        for (path, digest, _) in blobs {
            // A young draft belongs to a run that is writing it.
            if digest.map_or_else(|| older_than(&path, COLLECT_EVERY), |digest| unkept.contains_key(&digest))
            {
                fs::remove_file(path)?;
            }
        }
        self.index.log.replace(&batch)?;
        File::create(self.folder.join(COLLECTED_STAMP))?.set_modified(std::time::SystemTime::now())
    }

    /// Reads every blob. Removes the damaged ones and the results that need a lost one, and says which.
    pub fn verify(&self) -> io::Result<Vec<String>> {
        let blobs: Vec<_> = self.blobs.list().filter_map(|(path, digest, _)| Some((path, digest?))).collect();
        let (sound, damaged): (Vec<_>, Vec<_>) = blobs.into_par_iter().partition(|(path, digest)| {
            File::open(path)
                .and_then(|file| Digest::of_stream(file, io::sink()))
                .is_ok_and(|found| found == *digest)
        });
        let sound: FxHashSet<Digest> = sound.into_iter().map(|(_, digest)| digest).collect();
        let mut faults = Vec::new();
        for (path, digest) in damaged {
            fs::remove_file(path)?;
            faults.push(format!("blob {digest} was damaged"));
        }
        let (index, mut batch) = (self.index_as_it_is_now(), Batch::default());
        for (key, entry, record) in index.entries().into_iter().rev() {
            if entry.blobs().all(|digest| sound.contains(&digest)) {
                batch.push_encoded(record);
            } else {
                let name =
                    entry.outputs.first().map_or_else(|| key.to_string(), |output| output.path.clone());
                faults.push(format!("the result for {name} had lost a blob"));
            }
        }
        if !faults.is_empty() {
            self.index.log.replace(&batch)?;
        }
        Ok(faults)
    }
}
