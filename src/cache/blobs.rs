//! File contents by digest. A blob is copied in and out, never linked, and checked whenever it is read.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{Digest, log::draft_for};

#[derive(Clone)]
pub(super) struct Blobs {
    pub(super) folder: PathBuf,
}

impl Blobs {
    pub(super) fn path(&self, digest: Digest) -> PathBuf {
        let name = digest.to_string();
        self.folder.join(&name[..2]).join(name)
    }

    /// Fails if `contents` no longer has this digest.
    pub(super) fn put(&self, digest: Digest, contents: impl io::Read) -> io::Result<()> {
        copy_checked(contents, &self.path(digest), digest, 0o444)
    }

    pub(super) fn read(&self, digest: Digest) -> Option<Vec<u8>> {
        fs::read(self.path(digest)).ok().filter(|bytes| Digest::of(bytes) == digest)
    }

    pub(super) fn restore(&self, digest: Digest, to: &Path, executable: bool) -> io::Result<()> {
        copy_checked(File::open(self.path(digest))?, to, digest, if executable { 0o777 } else { 0o666 })
    }

    /// Each file in the store with its size. One that is not named for a digest is a leftover draft.
    pub(super) fn list(&self) -> impl Iterator<Item = (PathBuf, Option<Digest>, u64)> {
        let entries = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| {
            let digest = entry.file_name().to_str().and_then(Digest::from_hex);
            let size = entry.metadata().map_or(0, |metadata| metadata.len());
            (entry.into_path(), digest, size)
        })
    }
}

fn copy_checked(from: impl io::Read, to: &Path, digest: Digest, mode: u32) -> io::Result<()> {
    let draft = draft_for(to, mode)?;
    if Digest::of_stream(from, draft.as_file())? != digest {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its contents do not match their digest"));
    }
    draft.persist(to)?;
    Ok(())
}
