//! A SQLite file that many threads and processes share, and that may be deleted under them.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior, ffi};

/// How long a write waits for another process's.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct SharedFile {
    path: PathBuf,
    schema: &'static str,
    /// What to do if it is damaged.
    remedy: &'static str,
    /// Idle connections, each with the inode that it opened.
    idle: Mutex<Vec<(u64, Connection)>>,
    /// Threads queue here, since SQLite would have them sleep and try again.
    writing: Mutex<()>,
}

impl SharedFile {
    pub fn new(path: PathBuf, schema: &'static str, remedy: &'static str) -> SharedFile {
        SharedFile { path, schema, remedy, idle: Mutex::default(), writing: Mutex::default() }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Reads one snapshot. `None` if there is no file, and none is made.
    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<Option<T>> {
        let inode = match fs::metadata(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            found => found.with_context(|| self.cannot("read"))?.ino(),
        };
        self.with_connection(inode, |connection| {
            connection.prepare_cached("BEGIN")?.execute([])?;
            let found = read(connection)?;
            connection.prepare_cached("COMMIT")?.execute([])?;
            Ok(Some(found))
        })
    }

    /// Writes in one transaction, which is on the disk when this returns.
    pub fn write<T>(&self, write: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let _turn = self.writing.lock();
        self.with_connection(self.create()?, |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let written = write(&transaction)?;
            transaction.commit()?;
            Ok(written)
        })
    }

    /// A connection for one long write.
    pub fn connect(&self) -> Result<Connection> {
        self.create()?;
        self.open().map_err(|error| self.explain(error.into(), "open"))
    }

    /// Does `work`, and if the file turns out to be damaged, does it again on a new one.
    pub fn discarding_damage<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if is_damage(&error) => {
                fs::remove_file(&self.path).with_context(|| self.cannot("remove"))?;
                work()
            }
            result => result,
        }
    }

    fn explain(&self, error: anyhow::Error, verb: &str) -> anyhow::Error {
        match () {
            _ if is_damage(&error) => {
                error.context(format!("{} is damaged ({})", self.path.display(), self.remedy))
            }
            // All that SQLite says when it has no room for its own index.
            _ if code(&error) == Some(ErrorCode::SystemIoFailure) => {
                error.context(format!("{} (is the disk full?)", self.cannot(verb)))
            }
            _ if error.is::<rusqlite::Error>() => error.context(self.cannot(verb)),
            _ => error,
        }
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {}", self.path.display())
    }

    /// A connection that met an error is closed, which rolls back whatever it had begun.
    fn with_connection<T>(&self, inode: u64, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let reused = {
            let mut idle = self.idle.lock();
            idle.retain(|(opened, _)| *opened == inode);
            idle.pop()
        };
        let mut connection = match reused {
            Some((_, connection)) => connection,
            None => self.open().map_err(|error| self.explain(error.into(), "open"))?,
        };
        let result = work(&mut connection).map_err(|error| self.explain(error, "use"))?;
        self.idle.lock().push((inode, connection));
        Ok(result)
    }

    fn open(&self) -> rusqlite::Result<Connection> {
        // SQLite would take it for a new database, but one of ours is never without its schema.
        if fs::metadata(&self.path).is_ok_and(|file| file.len() == 0) {
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_NOTADB), None));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(PATIENCE)?;
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8000000; PRAGMA mmap_size = 2000000000",
        )?;
        Ok(connection)
    }

    /// The file's inode. A new file appears with its schema in it, so that no reader finds it half made.
    fn create(&self) -> Result<u64> {
        let make = || {
            let folder = self.path.parent().unwrap_or(Path::new("."));
            let _creating = lock_file(&folder.join("create.lock"))?;
            if !self.exists() {
                // The log of a deleted file must not be applied to the new one.
                for suffix in ["-wal", "-shm"] {
                    let _ = fs::remove_file(format!("{}{suffix}", self.path.display()));
                }
                let draft = self.path.with_extension("new");
                let _ = fs::remove_file(&draft);
                let setup = format!("PRAGMA journal_mode = OFF; {}; PRAGMA journal_mode = WAL", self.schema);
                Connection::open(&draft)?.execute_batch(&setup)?;
                fs::rename(draft, &self.path)?;
            }
            anyhow::Ok(fs::metadata(&self.path)?)
        };
        Ok(fs::metadata(&self.path).or_else(|_| make()).with_context(|| self.cannot("create"))?.ino())
    }
}

fn code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    matches!(code(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Waits for a lock that is held until the file is dropped or its process ends.
pub fn lock_file(path: &Path) -> Result<fs::File> {
    let file = open_lock_file(path)?;
    file.lock()?;
    Ok(file)
}

pub fn open_lock_file(path: &Path) -> Result<fs::File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::File::create(path)).with_context(|| format!("cannot create {}", path.display()))
}
