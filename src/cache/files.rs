//! The digests of files, remembered under their stat so that an unchanged file is not read again.

use std::{
    fs::{self, File, Metadata},
    hash::BuildHasher,
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    Digest, Trail,
    log::{Batch, Log, records},
    pattern::Pattern,
    sights::{Sight, Sights},
    stat::Stat,
};

const SHARDS: usize = 64;
const WORTH_LOOKING_AHEAD: usize = 2000;
/// Waiting out a file's youth is cheaper than reading one of this size twice.
const WORTH_WAITING_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Copy)]
pub struct FileState {
    pub digest: Digest,
    pub executable: bool,
    pub size: u64,
    /// Differs after any write, even one that puts the old contents back.
    pub version: u64,
}

/// What is at a path, following links.
#[derive(Debug, Clone, Copy)]
pub enum Found {
    File(FileState),
    Folder,
    /// A pipe, socket or device, whose contents cannot be known.
    Special,
    Nothing,
}

#[derive(Clone, Copy)]
struct Known {
    stat: Stat,
    digest: Digest,
    /// The file was past its youth when it was read, so its stat stands for its contents.
    trusted: bool,
    saved: bool,
    /// The epoch in which it was last looked at; 0 for never in this run.
    seen: u64,
    /// It was then found to be the file itself, and not a link to it.
    plain: bool,
}

impl Known {
    fn state(&self) -> FileState {
        let Stat { executable, size, .. } = self.stat;
        FileState { digest: self.digest, executable, size, version: FxBuildHasher.hash_one(self.stat) }
    }
}

type Shard = FxHashMap<Box<str>, Known>;

pub struct Files {
    pub trail: Option<Arc<Trail>>,
    log: Log,
    logged: usize,
    shards: [Mutex<Shard>; SHARDS],
    /// Within one epoch nothing has run, so each file is looked at once.
    epoch: AtomicU64,
    /// All that the first epoch has seen besides the files in `shards`. `None` once anything is in doubt.
    other_sights: Mutex<Option<Sights>>,
}

impl Files {
    pub(super) fn load(path: PathBuf) -> Files {
        let log = Log::at(path);
        let bytes = log.read_from(0);
        let capacity = bytes.len() / 80 / SHARDS;
        let shards =
            std::array::from_fn(|_| Mutex::new(Shard::with_capacity_and_hasher(capacity, FxBuildHasher)));
        let mut files = Files {
            trail: None,
            log,
            logged: 0,
            shards,
            epoch: AtomicU64::new(1),
            other_sights: Mutex::new(Some(Sights::default())),
        };
        for record in records(&bytes) {
            if let Ok((path, stat, digest)) = postcard::from_bytes::<(&str, Stat, Digest)>(&bytes[record]) {
                let known = Known { stat, digest, trusted: true, saved: true, seen: 0, plain: false };
                files.shards[shard_of(path)].get_mut().insert(path.into(), known);
                files.logged += 1;
            }
        }
        files
    }

    fn shard(&self, path: &str) -> MutexGuard<'_, Shard> {
        self.shards[shard_of(path)].lock()
    }

    /// To be called when files may have been written since they were last looked at.
    pub fn look_again(&self) {
        self.epoch.fetch_add(1, Relaxed);
        self.doubt();
    }

    fn doubt(&self) {
        *self.other_sights.lock() = None;
    }

    /// For whatever decides a key without being a file in it, such as a folder or a program that is missing.
    pub fn probe(&self, path: &str, follow_links: bool) -> io::Result<Metadata> {
        let found = if follow_links { fs::metadata(path) } else { fs::symlink_metadata(path) };
        self.note(path, follow_links, &found);
        found
    }

    pub(super) fn note(&self, path: &str, follow_links: bool, found: &io::Result<Metadata>) {
        let is_stream = |found: &Metadata| !(found.is_file() || found.is_dir() || found.is_symlink());
        match found.as_ref().map(Stat::of) {
            _ if found.as_ref().is_ok_and(is_stream) => self.doubt(),
            Ok(stat) if !stat.youth().is_zero() => self.doubt(),
            Err(error) if !is_absent(error) => self.doubt(),
            stat => self.other_sights.lock().iter_mut().for_each(|sights| {
                sights.push(Sight { path, follow_links, stat: stat.ok() });
            }),
        }
    }

    /// All that has been seen, if it stood still and nothing has run.
    pub(super) fn sights(&self) -> Option<Sights> {
        let mut sights = self.other_sights.lock().take()?;
        for shard in &self.shards {
            for (path, known) in shard.lock().iter().filter(|(_, known)| known.seen > 0) {
                sights.push(Sight { path, follow_links: !known.plain, stat: Some(known.stat) });
            }
        }
        Some(sights)
    }

    /// Spares a second look at a path that has just been found like this.
    pub(super) fn confirm(&self, Sight { path, follow_links, stat }: &Sight) {
        if let Some(known) = self.shard(path).get_mut(*path).filter(|known| Some(known.stat) == *stat) {
            (known.seen, known.plain) = (self.epoch(), !follow_links);
        }
    }

    /// Changes at each [`Files::look_again`].
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    /// The files that a normalized file, folder or glob stands for, sorted.
    pub fn list(&self, pattern: &str) -> io::Result<Vec<String>> {
        let paths = Pattern::new(pattern)?.files()?;
        self.trail.iter().for_each(|trail| trail.listed(pattern, &paths));
        self.other_sights.lock().iter_mut().for_each(|sights| sights.listed(pattern, &paths));
        Ok(paths)
    }

    pub fn look(&self, path: &str) -> io::Result<Found> {
        self.look_since(path, self.epoch())
    }

    /// What was seen in the epoch `since`, or later, will do.
    pub fn look_since(&self, path: &str, since: u64) -> io::Result<Found> {
        let found = self.find(path, since)?;
        self.trail.iter().for_each(|trail| trail.saw(path, found));
        Ok(found)
    }

    fn find(&self, path: &str, since: u64) -> io::Result<Found> {
        let epoch = self.epoch();
        let known = self.shard(path).get(path).copied();
        if let Some(known) = known.filter(|known| known.seen >= since) {
            return Ok(Found::File(known.state()));
        }
        let found = fs::metadata(path);
        if let Some(metadata) = found.as_ref().ok().filter(|metadata| metadata.is_file()) {
            return self.identify(path, metadata, false, known, epoch).map(Found::File);
        }
        self.note(path, true, &found);
        match found {
            Ok(metadata) if metadata.is_dir() => Ok(Found::Folder),
            Ok(_) => Ok(Found::Special),
            Err(error) if is_absent(&error) => Ok(Found::Nothing),
            Err(error) => Err(error),
        }
    }

    /// Does `work` while another core checks the files that earlier runs looked at, as far as it gets.
    pub fn look_ahead_during<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.logged < WORTH_LOOKING_AHEAD {
            return work();
        }
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for shard in &self.shards {
                    let epoch = self.epoch();
                    for (path, known) in shard.lock().iter_mut().take_while(|_| !done.load(Relaxed)) {
                        let is_same = |found: Metadata| found.is_file() && Stat::of(&found) == known.stat;
                        if known.trusted
                            && known.seen != epoch
                            && fs::symlink_metadata(&**path).is_ok_and(is_same)
                        {
                            (known.seen, known.plain) = (epoch, true);
                        }
                    }
                }
            });
            let result = work();
            done.store(true, Relaxed);
            result
        })
    }

    /// A regular file, not a link, that was looked at in the epoch `since` or later.
    pub(super) fn seen_since(&self, path: &str, since: u64) -> Option<FileState> {
        self.shard(path).get(path).filter(|known| known.plain && known.seen >= since).map(Known::state)
    }

    /// For a regular file whose metadata the caller has just read.
    pub(super) fn look_with(&self, path: &str, metadata: &Metadata) -> io::Result<FileState> {
        let epoch = self.epoch();
        let known = self.shard(path).get(path).copied();
        self.identify(path, metadata, true, known, epoch)
    }

    fn identify(
        &self,
        path: &str,
        metadata: &Metadata,
        plain: bool,
        known: Option<Known>,
        epoch: u64,
    ) -> io::Result<FileState> {
        let stat = Stat::of(metadata);
        let known = match known {
            Some(known) if known.trusted && known.stat == stat => Known { seen: epoch, plain, ..known },
            _ => Known { plain, ..read(path, stat, epoch).inspect_err(|_| self.doubt())? },
        };
        let mut shard = self.shard(path);
        let earlier = match shard.get_mut(path) {
            Some(slot) => Some(std::mem::replace(slot, known)),
            None => shard.insert(path.into(), known),
        };
        drop(shard);
        if !known.trusted || earlier.is_some_and(|earlier| earlier.seen > 0 && earlier.stat != stat) {
            self.doubt();
        }
        Ok(known.state())
    }

    /// Lets a dry run reason about a file that a real run would have restored.
    pub(super) fn assume(&self, path: &str, digest: Digest, executable: bool) {
        let mut stat = Stat::default();
        stat.executable = executable;
        let known = Known { stat, digest, trusted: false, saved: true, seen: self.epoch(), plain: false };
        self.shard(path).insert(path.into(), known);
    }

    pub(super) fn save(&self) -> io::Result<()> {
        // Files written by this run were too young to trust then. Reading them now spares the next run.
        self.shards.par_iter().for_each(|shard| {
            for (path, known) in shard.lock().iter_mut() {
                if !known.trusted && known.stat.youth().is_zero() {
                    *known = read(path, known.stat, known.seen).unwrap_or(*known);
                }
            }
        });
        let held: usize = self.shards.iter().map(|shard| shard.lock().len()).sum();
        let rewrite = self.logged > held + held / 2 + 1000;
        let mut batch = Batch::default();
        for shard in &self.shards {
            for (path, known) in shard.lock().iter_mut().filter(|(_, known)| known.trusted) {
                if !known.saved || (rewrite && (known.seen > 0 || fs::exists(&**path).unwrap_or(false))) {
                    batch.push(&(&**path, known.stat, known.digest));
                    known.saved = true;
                }
            }
        }
        match (rewrite, batch.is_empty()) {
            (true, _) => self.log.replace(&batch),
            (false, false) => self.log.append(&batch),
            (false, true) => Ok(()),
        }
    }
}

fn shard_of(path: &str) -> usize {
    (FxBuildHasher.hash_one(path) >> 32) as usize % SHARDS
}

fn read(path: &str, stat: Stat, seen: u64) -> io::Result<Known> {
    if stat.size >= WORTH_WAITING_BYTES {
        std::thread::sleep(stat.youth().min(Duration::from_millis(50)));
    }
    let settled = stat.youth().is_zero();
    let file = File::open(path)?;
    let digest = Digest::of_stream(&file, io::sink())?;
    let trusted = settled && Stat::of(&file.metadata()?) == stat;
    Ok(Known { stat, digest, trusted, saved: false, seen, plain: false })
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sees_same_size_writes_that_keep_the_modification_time() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("in");
        for round in 0..1000 {
            let contents = if round % 2 == 0 { "aaa" } else { "bbb" };
            fs::write(&path, contents).unwrap();
            File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
            if round % 250 == 0 {
                std::thread::sleep(Duration::from_millis(40));
            }
            let files = Files::load(folder.path().join("log"));
            let Found::File(state) = files.look(path.to_str().unwrap()).unwrap() else {
                panic!("not a file")
            };
            assert_eq!(state.digest, Digest::of(contents), "round {round}");
            files.save().unwrap();
        }
    }
}
