//! Which nodes are running: a lock that keeps two runs from doing one node, and a journal that
//! outlives a crash. The system releases both when a process dies.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use super::log::in_folder;

pub(super) struct Claims {
    folder: PathBuf,
    locks: OnceLock<Option<File>>,
    journal: OnceLock<Option<(File, PathBuf)>>,
}

/// The right to run a node and to write its outputs, until dropped.
pub struct Claim<'a> {
    claims: &'a Claims,
    node: u64,
    journaled: Option<&'a str>,
}

impl Claims {
    pub(super) fn in_folder(folder: &Path) -> Claims {
        Claims { folder: folder.to_owned(), locks: OnceLock::new(), journal: OnceLock::new() }
    }

    /// `None` while another run holds it. Where locks cannot be had, runs go ahead without them.
    pub(super) fn try_claim(&self, node: u64) -> Option<Claim<'_>> {
        let taken = self.set_lock(node, libc::F_WRLCK as _).is_err_and(|error| {
            matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::PermissionDenied)
        });
        (!taken).then(|| Claim { claims: self, node, journaled: None })
    }

    /// Each node has one byte of one file, so any number of locks costs one descriptor.
    fn set_lock(&self, node: u64, kind: libc::c_short) -> io::Result<()> {
        let Some(file) = self.locks.get_or_init(|| create(&self.folder.join("locks")).ok()) else {
            return Ok(());
        };
        // SAFETY: `flock` is plain data, and the descriptor is open for as long as `self` lives.
        let status = unsafe {
            let range =
                libc::flock { l_type: kind, l_start: (node >> 2) as _, l_len: 1, ..std::mem::zeroed() };
            libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    fn note(&self, sign: char, name: &str) {
        let journal = self.journal.get_or_init(|| {
            let path = self.folder.join(format!("running/{:016x}", fastrand::u64(..)));
            let file = create(&path).ok()?;
            file.lock().ok().map(|()| (file, path))
        });
        if let Some((file, _)) = journal {
            let _ = (&*file).write_all(format!("{sign}{name}\n").as_bytes());
        }
    }

    /// The nodes that were running in runs that died. Each is reported once.
    pub(super) fn take_abandoned(&self) -> Vec<String> {
        let mut running = indexmap::IndexSet::new();
        for path in fs::read_dir(self.folder.join("running"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            if File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
                for line in fs::read_to_string(&path).unwrap_or_default().lines() {
                    match line.split_at_checked(1) {
                        Some(("+", name)) => running.insert(name.to_owned()),
                        Some((_, name)) => running.swap_remove(name),
                        None => false,
                    };
                }
                let _ = fs::remove_file(path);
            }
        }
        running.into_iter().collect()
    }
}

fn create(path: &Path) -> io::Result<File> {
    in_folder(path, || File::options().create(true).append(true).open(path))
}

impl Drop for Claims {
    fn drop(&mut self) {
        if let Some(Some((_, path))) = self.journal.get() {
            let _ = fs::remove_file(path);
        }
    }
}

impl<'a> Claim<'a> {
    /// Should the process die before this claim is dropped, the next run says `name`.
    pub fn journal(&mut self, name: &'a str) {
        self.claims.note('+', name);
        self.journaled = Some(name);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(name) = self.journaled {
            self.claims.note('-', name);
        }
        let _ = self.claims.set_lock(self.node, libc::F_UNLCK as _);
    }
}
