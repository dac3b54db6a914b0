//! Pushes to the offline side. They are kept here, never in the user's files, and count as the last
//! part of their view's source.

use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::{codec::Entry, sqlite::SharedFile};
use crate::cache::Digest;

const SCHEMA: &str = "
    CREATE TABLE pushes (id INTEGER PRIMARY KEY, view TEXT NOT NULL, digest BLOB NOT NULL, receipt TEXT, rows BLOB NOT NULL);
    CREATE INDEX by_view ON pushes (view, id);
    CREATE INDEX by_receipt ON pushes (view, receipt) WHERE receipt IS NOT NULL";

pub struct History(SharedFile);

/// A place in a view's history, with a digest of everything up to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    id: i64,
    pub digest: Digest,
}

/// The view's last push at or before `id`.
fn head_at(file: &Connection, view: &str, id: i64) -> Result<Head> {
    let sql = "SELECT id, digest FROM pushes WHERE view = ? AND id <= ? ORDER BY id DESC LIMIT 1";
    let head = |row: &rusqlite::Row| Ok(Head { id: row.get(0)?, digest: Digest(row.get(1)?) });
    Ok(file.prepare_cached(sql)?.query_row((view, id), head).optional()?.unwrap_or_default())
}

fn has_receipt(file: &Connection, view: &str, receipt: &str) -> Result<bool> {
    Ok(file.prepare_cached("SELECT 1 FROM pushes WHERE view = ? AND receipt = ?")?.exists((view, receipt))?)
}

impl History {
    pub fn in_folder(folder: &Path) -> History {
        History(SharedFile::new(
            folder.join("offline.sqlite"),
            SCHEMA,
            "restore it, or move it away to go on without the offline pushes",
        ))
    }

    /// All or nothing. A view that already has the receipt is left as it is.
    pub fn append(&self, views: &[(&str, &[Entry])], receipt: Option<&str>) -> Result<()> {
        self.0.write(|file| {
            for (view, entries) in views {
                if receipt.map_or(Ok(false), |receipt| has_receipt(file, view, receipt))? {
                    continue;
                }
                let rows = postcard::to_vec(entries)?;
                let digest = Digest::of_parts([&head_at(file, view, i64::MAX)?.digest.0[..], &rows]);
                file.prepare_cached("INSERT INTO pushes (view, digest, receipt, rows) VALUES (?, ?, ?, ?)")?
                    .execute((view, digest.0, receipt, rows))?;
            }
            Ok(())
        })
    }

    pub fn has_receipt(&self, view: &str, receipt: &str) -> Result<bool> {
        Ok(self.0.read(|file| has_receipt(file, view, receipt))?.unwrap_or(false))
    }

    pub fn head(&self, view: &str) -> Result<Head> {
        Ok(self.0.read(|file| head_at(file, view, i64::MAX))?.unwrap_or_default())
    }

    /// Whether the history has only grown since `earlier` was its head.
    pub fn extends(&self, view: &str, earlier: Head) -> Result<bool> {
        Ok(self.0.read(|file| head_at(file, view, earlier.id))?.unwrap_or_default() == earlier)
    }

    /// Hands over the pushes after `from` and up to `to`, oldest first.
    pub fn replay(
        &self,
        view: &str,
        from: Head,
        to: Head,
        mut receive: impl FnMut(Vec<Entry>) -> Result<()>,
    ) -> Result<()> {
        let replayed = self.0.read(|file| {
            let mut select =
                file.prepare("SELECT rows FROM pushes WHERE view = ? AND id > ? AND id <= ? ORDER BY id")?;
            for rows in select.query_map((view, from.id, to.id), |row| row.get::<_, Vec<u8>>(0))? {
                receive(postcard::from_bytes(&rows?)?)?;
            }
            Ok(())
        });
        replayed.map(drop)
    }

    pub fn clear(&self, view: &str) -> Result<()> {
        if self.0.exists() {
            self.0.write(|file| Ok(file.execute("DELETE FROM pushes WHERE view = ?", [view])?))?;
        }
        Ok(())
    }
}
