//! An append-only file of checksummed records that several processes can share without locks.
//!
//! A batch is appended with one write. A reader skips whatever fails its checksum and picks up at the
//! next whole record, so a crash or a full disk loses only the record that it tore.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::Serialize;

const MARK: [u8; 2] = [0xF5, 0x9A];
const HEADER: usize = 10;

pub(super) struct Log {
    path: PathBuf,
    appender: Mutex<Option<File>>,
}

impl Log {
    pub(super) fn at(path: PathBuf) -> Log {
        Log { path, appender: Mutex::new(None) }
    }

    /// A log that cannot be read is an empty one: the cache is disposable.
    pub(super) fn read_from(&self, offset: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.read_to_end(&mut bytes)
        });
        bytes
    }

    /// Differs once the log has been replaced.
    pub(super) fn identity(&self) -> Option<u64> {
        fs::metadata(&self.path).ok().map(|metadata| metadata.ino())
    }

    pub(super) fn append(&self, batch: &Batch) -> io::Result<()> {
        let mut appender = self.appender.lock();
        // Another run may have replaced the log, or the user deleted it.
        let file = match appender.take().filter(|file| file.metadata().is_ok_and(|it| it.nlink() > 0)) {
            Some(file) => file,
            None => in_folder(&self.path, || File::options().create(true).append(true).open(&self.path))?,
        };
        appender.insert(file).write_all(&batch.0)
    }

    /// What another run appends meanwhile is lost, which costs it a cache hit and nothing else.
    pub(super) fn replace(&self, batch: &Batch) -> io::Result<()> {
        *self.appender.lock() = None;
        write_atomically(&self.path, &batch.0)
    }
}

#[derive(Default)]
pub(super) struct Batch(Vec<u8>);

impl Batch {
    pub(super) fn of(record: &impl Serialize) -> Batch {
        let mut batch = Batch::default();
        batch.push(record);
        batch
    }

    pub(super) fn push(&mut self, record: &impl Serialize) {
        self.push_encoded(&encode(record));
    }

    pub(super) fn push_encoded(&mut self, record: &[u8]) {
        self.0.extend(MARK);
        self.0.extend((record.len() as u32).to_le_bytes());
        self.0.extend(crc32fast::hash(record).to_le_bytes());
        self.0.extend(record);
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("cache records hold only what postcard can encode")
}

/// Where each whole record lies in `bytes`.
pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        loop {
            if let Some(record) = record_at(bytes, position) {
                position = record.end;
                return Some(record);
            }
            position += 1 + memchr::memmem::find(bytes.get(position + 1..)?, &MARK)?;
        }
    })
}

fn record_at(bytes: &[u8], position: usize) -> Option<Range<usize>> {
    let header = bytes.get(position..position + HEADER)?.strip_prefix(&MARK)?;
    let (length, checksum) = (header.first_chunk()?, header.last_chunk()?);
    let record = position + HEADER..position + HEADER + u32::from_le_bytes(*length) as usize;
    (crc32fast::hash(bytes.get(record.clone())?) == u32::from_le_bytes(*checksum)).then_some(record)
}

/// Does something at `path`, making its folder first if that turns out to be missing.
pub(super) fn in_folder<T>(path: &Path, mut action: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match (action(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            action()
        }
        (result, _) => result,
    }
}

/// A temporary file beside `path`, to be renamed onto it.
pub(super) fn draft_for(path: &Path, mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(mode);
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rowmake-draft-").permissions(permissions);
    in_folder(path, || builder.tempfile_in(path.parent().unwrap_or(Path::new(""))))
}

/// Readers see the old contents or the new, never a part.
pub fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = draft_for(path, 0o666)?;
    draft.write_all(contents)?;
    if let Ok(existing) = fs::metadata(path) {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    draft.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_record_hides_no_other() {
        let whole = |text: &str| Batch::of(&text).0;
        for kept in 0..whole("torn").len() {
            let bytes = [whole("before"), whole("torn")[..kept].to_vec(), whole("after")].concat();
            let found: Vec<&str> =
                records(&bytes).map(|at| postcard::from_bytes(&bytes[at]).unwrap()).collect();
            assert_eq!(found, ["before", "after"], "with {kept} bytes of the torn record");
        }
    }
}
