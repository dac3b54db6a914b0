//! The default online store. A SQLite file has one writer at a time, so each view's materialized layer
//! has a file of its own and pushes have another: a long materialize holds up nothing else.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use parking_lot::RwLock;
use rusqlite::{Connection, OptionalExtension, params_from_iter};
use rustc_hash::FxHashMap;

use super::{Layer, Online, Request, Rows, Writer};
use crate::features::{
    codec::{Entry, MANIFEST_KEY, TIMES_LENGTH},
    sqlite::SharedFile,
};

const MATERIALIZED: &str =
    "PRAGMA page_size = 16384; CREATE TABLE rows (key BLOB PRIMARY KEY, row BLOB NOT NULL) WITHOUT ROWID";
const PUSHED: &str =
    "CREATE TABLE rows (view TEXT, key BLOB, row BLOB NOT NULL, PRIMARY KEY (view, key)) WITHOUT ROWID";
const EXTENSION: &str = ".view.sqlite";
const ROWS_A_STATEMENT: usize = 128;

pub struct Sqlite {
    folder: PathBuf,
    materialized: RwLock<FxHashMap<String, Arc<SharedFile>>>,
    pushed: SharedFile,
}

impl Sqlite {
    pub fn in_folder(folder: PathBuf) -> Sqlite {
        let pushed = SharedFile::new(
            folder.join("pushed.sqlite"),
            PUSHED,
            "restore it, or move it away to go on without the online pushes",
        );
        Sqlite { folder, materialized: RwLock::default(), pushed }
    }

    fn file(&self, view: &str) -> Arc<SharedFile> {
        let known = self.materialized.read().get(view).cloned();
        known.unwrap_or_else(|| {
            let file = SharedFile::new(
                self.folder.join(format!("{view}{EXTENSION}")),
                MATERIALIZED,
                "`rowmake features materialize --force` makes it anew",
            );
            self.materialized.write().entry(view.to_owned()).or_insert(Arc::new(file)).clone()
        })
    }

    fn begin(&self, view: &str) -> Result<Box<Transaction>> {
        let connection = self.file(view).connect()?;
        connection
            .execute_batch("PRAGMA mmap_size = 0; PRAGMA cache_size = -16000; PRAGMA wal_autocheckpoint = 0; BEGIN IMMEDIATE")?;
        Ok(Box::new(Transaction(connection)))
    }
}

fn materialized_rows(connection: &Connection, keys: &[impl AsRef<[u8]>]) -> Result<Rows> {
    let mut select = connection.prepare_cached("SELECT row FROM rows WHERE key = ?")?;
    keys.iter().map(|key| Ok(select.query_row([key.as_ref()], |row| row.get(0)).optional()?)).collect()
}

impl Online for Sqlite {
    fn get(&self, requests: &[Request]) -> Result<Vec<Rows>> {
        let mut answers: Vec<Rows> = requests.iter().map(|request| vec![None; request.keys.len()]).collect();
        let (mut pushed, materialized): (Vec<_>, Vec<_>) =
            requests.iter().zip(&mut answers).partition(|(request, _)| request.layer == Layer::Pushed);
        for (request, answer) in materialized {
            if let Some(rows) = self.file(request.view).read(|file| materialized_rows(file, request.keys))? {
                *answer = rows;
            }
        }
        if !pushed.is_empty() {
            self.pushed.read(|file| {
                let mut select = file.prepare_cached("SELECT row FROM rows WHERE view = ? AND key = ?")?;
                for (request, answer) in &mut pushed {
                    for (key, row) in request.keys.iter().zip(answer.iter_mut()) {
                        *row = select.query_row((request.view, key), |row| row.get(0)).optional()?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(answers)
    }

    fn push(&self, views: &[(&str, &[Entry])]) -> Result<()> {
        self.pushed.write(|file| {
            let mut upsert = file.prepare_cached(&format!(
                "INSERT INTO rows VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET row = excluded.row
                 WHERE substr(excluded.row, 1, {TIMES_LENGTH}) >= substr(row, 1, {TIMES_LENGTH})"
            ))?;
            for (view, entries) in views {
                entries.iter().try_for_each(|(key, row)| upsert.execute((view, key, row)).map(drop))?;
            }
            Ok(())
        })
    }

    fn replace(&self, view: &str) -> Result<Box<dyn Writer>> {
        self.file(view).discarding_damage(|| {
            let transaction = self.begin(view)?;
            transaction.0.execute_batch("DELETE FROM rows")?;
            Ok(transaction as Box<dyn Writer>)
        })
    }

    fn amend(&self, view: &str, manifest: &[u8]) -> Result<Option<Box<dyn Writer>>> {
        let mut transaction = self.begin(view)?;
        let is_current = transaction.get(&[MANIFEST_KEY])?[0].as_deref() == Some(manifest);
        Ok(is_current.then_some(transaction as Box<dyn Writer>))
    }

    fn clear(&self, view: &str, layer: Layer) -> Result<()> {
        match layer {
            Layer::Pushed if self.pushed.exists() => self
                .pushed
                .write(|file| Ok(file.execute("DELETE FROM rows WHERE view = ?", [view]).map(drop)?)),
            // Not by removing the file, which a server may have open.
            Layer::Materialized if self.file(view).exists() => {
                let file = self.file(view);
                file.discarding_damage(|| Ok(file.connect()?.execute_batch("DELETE FROM rows; VACUUM")?))
            }
            _ => Ok(()),
        }
    }

    fn views(&self) -> Result<Vec<String>> {
        let pushed = self.pushed.read(|file| {
            let mut select = file.prepare("SELECT DISTINCT view FROM rows")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?)
        })?;
        let mut views = pushed.unwrap_or_default();
        for entry in fs::read_dir(&self.folder).into_iter().flatten() {
            if let Some(view) = entry?.file_name().to_string_lossy().strip_suffix(EXTENSION)
                && self.file(view).read(|file| Ok(file.prepare("SELECT 1 FROM rows")?.exists([])?))?
                    == Some(true)
            {
                views.push(view.to_owned());
            }
        }
        Ok(views)
    }
}

struct Transaction(Connection);

impl Writer for Transaction {
    fn get(&mut self, keys: &[&[u8]]) -> Result<Rows> {
        materialized_rows(&self.0, keys)
    }

    fn put(&mut self, entries: &[Entry]) -> Result<()> {
        let (many, rest) = entries.split_at(entries.len() - entries.len() % ROWS_A_STATEMENT);
        for (entries, size) in [(many, ROWS_A_STATEMENT), (rest, 1)] {
            let sql = format!("INSERT OR REPLACE INTO rows VALUES {}", vec!["(?, ?)"; size].join(", "));
            let mut insert = self.0.prepare_cached(&sql)?;
            for chunk in entries.chunks(size) {
                insert.execute(params_from_iter(chunk.iter().flat_map(|(key, row)| [key, row])))?;
            }
        }
        Ok(())
    }

    fn commit(mut self: Box<Self>, last: &[Entry]) -> Result<()> {
        self.put(last)?;
        self.0.execute_batch("COMMIT")?;
        // The rows are safe in the log already. Moving them out of it only makes reads quicker.
        let _ = self.0.execute_batch("PRAGMA busy_timeout = 1000; PRAGMA wal_checkpoint(TRUNCATE)");
        Ok(())
    }
}
