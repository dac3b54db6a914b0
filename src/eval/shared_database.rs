//! A read-only database in which anyone's SQL may run, within limits, and where no query runs twice.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

use crate::{
    backend::{Cells, Connection, Database, Delivery, Effects, EngineError, Interrupter},
    cache::Digest,
    graph::{Cancel, Stop},
    rows::{Table, Value},
};

/// Of one result that is remembered, and of all of one database's.
const MAX_RESULT_BYTES: usize = 256 << 10;
const MAX_REMEMBERED_BYTES: usize = 16 << 20;

/// Work that failed for want of time or memory, and so might not on another day.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub(super) struct Overrun(anyhow::Error);

pub struct SharedDatabase {
    /// Only queries run on them, which leave nothing behind for the next user.
    idle: Mutex<Vec<Box<dyn Connection>>>,
    database: Box<dyn Database>,
    /// Queries share the memory limit. One that runs out tries again alone, so that no other can fail it.
    turn: RwLock<()>,
    remembered: Mutex<Remembered>,
}

/// Small results by their SQL, each with the time that it took.
#[derive(Default)]
struct Remembered {
    results: FxHashMap<Digest, (Arc<[Table]>, Duration)>,
    bytes: usize,
}

impl Remembered {
    fn insert(&mut self, sql: Digest, tables: &[Table], took: Duration) {
        let mut cells = tables.iter().flat_map(|table| &table.rows).flatten();
        let add = |sum: usize, cell: &Value| Some(sum + cell.bytes()).filter(|sum| *sum <= MAX_RESULT_BYTES);
        let headers = tables.iter().map(|table| size_of_val(table) + size_of_val(&table.columns[..])).sum();
        let Some(bytes) = cells.try_fold(headers, add) else { return };
        if self.bytes + bytes > MAX_REMEMBERED_BYTES {
            *self = Remembered::default();
        }
        self.bytes += bytes;
        self.results.insert(sql, (tables.into(), took));
    }
}

impl SharedDatabase {
    pub(super) fn new(database: Box<dyn Database>) -> SharedDatabase {
        SharedDatabase {
            idle: Mutex::default(),
            database,
            turn: RwLock::new(()),
            remembered: Mutex::default(),
        }
    }

    /// Does `work` on a connection, with `timeout` for each statement. The inner error is the work's own fault,
    /// or an [`Overrun`]; the outer one says nothing about it.
    pub fn with<T>(
        &self,
        timeout: Option<Duration>,
        cancel: &Cancel,
        work: impl FnOnce(&mut dyn Connection) -> Result<T>,
    ) -> Result<Result<T>> {
        let idle = self.idle.lock().pop();
        let inner = idle.map_or_else(|| self.database.connect(), Ok)?;
        let mut confined = Confined { inner, shared: self, timeout, cancel, overran: false };
        let result = work(&mut confined);
        if cancel.is_set() {
            return Err(Stop::Interrupted.into());
        }
        if confined.overran {
            return Ok(result.map_err(|error| Overrun(error).into()));
        }
        self.idle.lock().push(confined.inner);
        Ok(result)
    }
}

struct Confined<'a> {
    inner: Box<dyn Connection>,
    shared: &'a SharedDatabase,
    timeout: Option<Duration>,
    cancel: &'a Cancel,
    overran: bool,
}

fn is_out_of_memory(result: &Result<Vec<Table>, EngineError>) -> bool {
    result.as_ref().is_err_and(|error| error.message.starts_with("Out of Memory"))
}

impl Confined<'_> {
    fn in_time(&mut self, sql: &str, cells: Cells) -> Result<Vec<Table>, EngineError> {
        let watch = self.cancel.watch(self.timeout, self.inner.interrupter());
        let result = self.inner.query_each(sql, cells);
        self.overran |= watch.check().is_err();
        watch.check().map_err(|stop| EngineError::new(stop.to_string())).and(result)
    }

    fn within_limits(&mut self, sql: &str, cells: Cells) -> Result<Vec<Table>, EngineError> {
        let turn = &self.shared.turn;
        let beside_others = turn.read();
        let mut result = self.in_time(sql, cells);
        drop(beside_others);
        if is_out_of_memory(&result) {
            let _alone = turn.write();
            result = self.in_time(sql, cells);
        }
        self.overran |= is_out_of_memory(&result);
        result
    }

    fn tables(&mut self, sql: &str, cells: Cells) -> Result<Vec<Table>, EngineError> {
        let key = (cells == Cells::Typed).then(|| Digest::of(sql.trim_ascii().trim_end_matches(';')));
        let known = key.and_then(|key| self.shared.remembered.lock().results.get(&key).cloned());
        // A solution may take longer than an answer is allowed to.
        if let Some((tables, _)) = known.filter(|(_, took)| self.timeout.is_none_or(|limit| *took < limit)) {
            return Ok(tables.to_vec());
        }
        let effects = Effects::of(sql);
        // The file is read-only, but an attached database or a setting would be seen by other attempts.
        if effects.writes {
            return Err(EngineError::new(
                "this is not a query, and only queries can run: the dataset is read-only",
            ));
        }
        let start = Instant::now();
        let tables = self.within_limits(sql, cells)?;
        if let Some(key) = key.filter(|_| !effects.volatile) {
            self.shared.remembered.lock().insert(key, &tables, start.elapsed());
        }
        Ok(tables)
    }
}

impl Connection for Confined<'_> {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let deliveries =
            |Table { columns, rows, shape }| [Delivery::Start(columns, shape), Delivery::Rows(rows)];
        self.tables(sql, cells)?.into_iter().flat_map(deliveries).try_for_each(receive)
    }

    fn interrupter(&self) -> Interrupter {
        self.inner.interrupter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Backend, OpenOptions, duckdb::DuckDb};

    #[test]
    fn a_query_runs_once_unless_it_is_volatile_or_large() {
        let database = DuckDb::default().open(&OpenOptions::default()).unwrap();
        let mut behind_its_back = database.connect().unwrap();
        behind_its_back.execute("CREATE TABLE t AS SELECT 1 AS x").unwrap();
        let shared = SharedDatabase::new(database);
        let first_cells = || {
            ["FROM t", "SELECT x, random() FROM t", "FROM t, range(100000)"].map(|sql| {
                let table = shared.with(None, &Cancel::default(), |it| Ok(it.query(sql)?));
                table.unwrap().unwrap().rows[0][0].to_string()
            })
        };
        assert_eq!(first_cells(), ["1", "1", "1"]);
        behind_its_back.execute("UPDATE t SET x = 2").unwrap();
        assert_eq!(first_cells(), ["1", "2", "2"]);
    }
}
