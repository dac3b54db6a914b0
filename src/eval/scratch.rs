//! Folders that last as long as a run, and that `eval reconcile` removes if it died.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

const FOLDER: &str = "scratch";
const PREFIX: &str = "run-";

pub(super) struct Scratch {
    folder: TempDir,
    /// The system releases it however the process ends.
    _lock: File,
}

/// Locks `.rowmake/scratch`, so that a new folder is never seen before it is claimed.
fn take_turn(data_folder: &Path) -> io::Result<(PathBuf, File)> {
    let parent = data_folder.join(FOLDER);
    fs::create_dir_all(&parent)?;
    let turn = File::open(&parent)?;
    turn.lock().map(|()| (parent, turn))
}

impl Scratch {
    pub fn new(data_folder: &Path) -> io::Result<Scratch> {
        let (parent, _turn) = take_turn(data_folder)?;
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        lock.lock().map(|()| Scratch { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The scratch folders of runs that are no longer alive, removed unless `dry_run`.
pub fn reconcile(data_folder: &Path, dry_run: bool) -> io::Result<Vec<PathBuf>> {
    if !data_folder.join(FOLDER).exists() {
        return Ok(Vec::new());
    }
    let (parent, _turn) = take_turn(data_folder)?;
    let mut dead = Vec::new();
    for entry in fs::read_dir(parent)? {
        let (is_ours, path) =
            entry.map(|it| (it.file_name().to_string_lossy().starts_with(PREFIX), it.path()))?;
        if is_ours && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
            if !dry_run {
                fs::remove_dir_all(&path)?;
            }
            dead.push(path);
        }
    }
    Ok(dead)
}
