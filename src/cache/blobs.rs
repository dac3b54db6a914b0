//! File contents by digest. A blob is copied in and out, never linked, and checked whenever it is read.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::{
    Digest,
    log::{draft_for, in_folder},
};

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
        let path = self.path(digest);
        let draft = draft_for(&path, 0o444)?;
        copy_checked(contents, draft.as_file(), digest)?;
        draft.persist(path)?;
        Ok(())
    }

    pub(super) fn read(&self, digest: Digest) -> Option<Vec<u8>> {
        fs::read(self.path(digest)).ok().filter(|bytes| Digest::of(bytes) == digest)
    }

    /// In place: after a kill the next run mends a short file, but would take a draft for the user's own.
    pub(super) fn restore(&self, digest: Digest, to: &Path, executable: bool) -> io::Result<()> {
        let (blob, mode) = (File::open(self.path(digest))?, if executable { 0o777 } else { 0o666 });
        let file = in_folder(to, || File::options().write(true).create_new(true).mode(mode).open(to))?;
        copy_checked(blob, &file, digest).inspect_err(|_| _ = fs::remove_file(to))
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

fn copy_checked(from: impl io::Read, to: &File, digest: Digest) -> io::Result<()> {
    if Digest::of_stream(from, to)? != digest {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its contents do not match their digest"));
    }
    Ok(())
}
