//! A scratch DuckDB in which a job reads, checks and sorts its files, within a limit on memory.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use tempfile::TempDir;

use super::{
    Refusal, Store, Type, View,
    casts::{REFUSED, Role},
    codec::{self, Entry},
    input::Part,
    scan::Scan,
};
use crate::{
    backend::{Backend, Cells, Connection, Delivery, EngineError, OpenOptions, duckdb::DuckDb},
    graph::{Context, Watch},
    rows::{Row, Value},
};

/// Each thread needs its own buffers, so more of them would not fit the limit.
const MAX_THREADS: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("DuckDB ran out of memory; set a higher `memory_limit` under `features`")]
struct OutOfMemory;

/// Does `work` within `megabytes`. Very wide rows, such as embeddings, cannot be spilled in pieces that
/// small, so unless the pipeline sets a limit the work is tried again with more.
pub fn with_enough_memory<T>(
    store: &Store,
    megabytes: usize,
    work: impl Fn(usize) -> Result<T>,
) -> Result<T> {
    let mut result = work(megabytes);
    for factor in [4, 16] {
        if store.registry.memory_limit.is_none()
            && result.as_ref().is_err_and(|error| error.is::<OutOfMemory>())
        {
            result = work(megabytes * factor);
        }
    }
    result
}

/// Fields drop in order, and the folder goes last.
pub struct Workspace {
    watch: Option<Watch>,
    connection: Box<dyn Connection>,
    folder: TempDir,
}

impl Workspace {
    /// `megabytes` is the limit unless the pipeline sets one.
    pub fn open(store: &Store, megabytes: usize, context: Option<&Context>) -> Result<Workspace> {
        let folder = tempfile::Builder::new().prefix("rowmake-features-").tempdir()?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let limit = store.registry.memory_limit.clone().unwrap_or(format!("{megabytes}MiB"));
        let settings = [
            ("memory_limit", limit),
            ("threads", threads.to_string()),
            ("temp_directory", folder.path().join("spill").to_string_lossy().into_owned()),
        ];
        let settings = settings.map(|(name, value)| (name.to_owned(), value)).to_vec();
        let connection =
            DuckDb::default().open(&OpenOptions { settings, ..OpenOptions::default() })?.connect()?;
        let watch = context.map(|context| context.watch(connection.interrupter()));
        Ok(Workspace { watch, connection, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn explained<T>(&self, result: Result<T, EngineError>) -> Result<T> {
        self.watch.as_ref().map_or(Ok(()), Watch::check)?;
        result.map_err(|error| match error.message.split_once(REFUSED) {
            Some((kind, refusal)) if kind.starts_with("Invalid Input") => {
                Refusal::Invalid(refusal.to_owned()).into()
            }
            _ if error.message.starts_with("Out of Memory") => {
                OutOfMemory.into()
            }
            _ if error.message.contains("Error when sniffing file") => {
                anyhow!("it is not regular CSV: look for an unclosed quote, mixed line ends, or rows of unequal length")
            }
            // What follows is about SQL and options that the user did not write.
            _ => {
                let end = ["\n\nLINE ", "\nPossible fixes", "\nPossible Solution"].iter().filter_map(|it| error.message.find(it)).min();
                anyhow!("{}", error.message[..end.unwrap_or(error.message.len())].trim_end())
            }
        })
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        let result = self.connection.execute(sql);
        self.explained(result)
    }

    pub fn query(&mut self, sql: &str) -> Result<crate::rows::Table> {
        let result = self.connection.query(sql);
        self.explained(result)
    }

    pub fn stream(&mut self, sql: &str, mut receive: impl FnMut(Vec<Row>) -> Result<()>) -> Result<()> {
        let mut failure = None;
        let result = self.connection.stream(sql, Cells::Typed, &mut |delivery| match delivery {
            Delivery::Rows(rows) => receive(rows).map_err(|error| {
                failure = Some(error);
                EngineError::new("stopped")
            }),
            Delivery::Start(..) => Ok(()),
        });
        failure.map_or_else(|| self.explained(result), Err)
    }

    /// A query for a view's checked rows in one file, with the columns `k0`.., `event`, `created`, `place`
    /// and `f0`... `place` grows from row to row and from file to file.
    ///
    /// `pushed_at` is the created time of a pushed file that gives none.
    pub fn rows_of(
        &mut self,
        view: &View,
        features: &[usize],
        (number, part): (usize, &Part),
        pushed_at: Option<i64>,
    ) -> Result<String> {
        let scan = Scan::of(self, part, None)?;
        let field = |field| scan.field(view, field);
        let mut select = Vec::new();
        for (at, key) in view.keys.iter().enumerate() {
            select.push(format!("{} AS k{at}", scan.checked(field(key)?, Role::Key(&key.kind), true)));
        }
        let time =
            |name| Ok::<_, Refusal>(scan.checked(scan.require(&[name], &view.name)?, Role::Time, true));
        let event = time(view.timestamp())?;
        let created = match (view.created(), pushed_at) {
            (Some(name), Some(now)) if scan.find(&[name]).is_none() => format!("{now}::BIGINT"),
            // A row that does not say when it was created counts as known since its event.
            (Some(name), _) => {
                let created = scan.checked(scan.require(&[name], &view.name)?, Role::Time, false);
                format!("coalesce({created}, {})", pushed_at.map_or(event.clone(), |now| now.to_string()))
            }
            (None, _) => event.clone(),
        };
        select.push(format!("{event} AS event, {created} AS created"));
        select.push(format!("{}::BIGINT + rowmake_row AS place", (number as i64) << 40));
        for (at, feature) in features.iter().map(|at| (at, &view.features[*at])) {
            select.push(format!(
                "{} AS f{at}",
                scan.checked(field(feature)?, Role::Feature(&feature.kind), false)
            ));
        }
        Ok(format!("SELECT {} FROM {}", select.join(", "), scan.from))
    }

    /// The names and types of the columns of [`Workspace::rows_of`].
    pub fn columns<'a>(view: &'a View, features: &'a [usize]) -> impl Iterator<Item = (String, &'a Type)> {
        let keys = view.keys.iter().enumerate().map(|(at, key)| (format!("k{at}"), &key.kind));
        let times = ["event", "created", "place"].map(|name| (name.to_owned(), &Type::Bigint));
        keys.chain(times).chain(features.iter().map(|at| (format!("f{at}"), &view.features[*at].kind)))
    }

    /// A relation of a view's checked rows in all of `parts`, which may be the table `name`.
    ///
    /// Each file is read by itself, so that what one holds never changes how another is read.
    pub fn gather(&mut self, name: &str, view: &View, features: &[usize], parts: &[Part]) -> Result<String> {
        if let [only] = parts {
            return Ok(format!("({})", self.rows_of(view, features, (0, only), None)?));
        }
        let columns: Vec<_> =
            Workspace::columns(view, features).map(|(name, kind)| format!("{name} {kind}")).collect();
        self.execute(&format!("CREATE OR REPLACE TABLE {name} ({})", columns.join(", ")))?;
        for part in parts.iter().enumerate() {
            let rows = self.rows_of(view, features, part, None)?;
            self.execute(&format!("INSERT INTO {name} {rows}"))?;
        }
        Ok(name.to_owned())
    }
}

/// A row of [`Workspace::rows_of`], with all the view's features, as it is stored.
pub fn entry(view: &View, row: &[Value]) -> Result<Entry> {
    match row.split_at_checked(view.keys.len()) {
        Some((key, [Value::Int(event), Value::Int(created), _, values @ ..])) => {
            Ok((codec::key(key), codec::row(view, *event, *created, values)))
        }
        _ => bail!("DuckDB gave a row of {} without its times", view.name),
    }
}
