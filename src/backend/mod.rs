//! The seam to SQL engines. Only the modules below it touch a driver.

pub mod bigquery;
pub mod duckdb;
mod effects;
mod engine;
pub mod postgres;
pub mod redis;
pub mod server;
pub mod serving;
pub mod tokens;
pub mod trino;

use std::{path::PathBuf, sync::Arc};

pub use self::{
    duckdb::Sandbox,
    effects::{Effects, Reads, SCRATCH, UNKNOWN},
    engine::Engine,
};
use crate::rows::{Column, Row, Shape, Table};

/// The most cells that one result may hold in memory. Larger ones are streamed or written to a file.
pub const MAX_RESULT_CELLS: usize = 50_000_000;

/// An engine that tests and jobs can run on.
pub trait Backend: Send + Sync {
    /// The engine's name, as in `# backends:` and `onlyif`.
    fn kind(&self) -> &'static str;

    /// The engine's version and the settings that can change a result; part of every key.
    fn identity(&self) -> String;

    /// A file whose contents every database starts from.
    fn seed_file(&self) -> Option<&str> {
        None
    }

    /// The SQL of the seed's views and macros, which may read files that no test mentions.
    fn seed_definitions(&self) -> Result<String, EngineError> {
        Ok(String::new())
    }

    /// What only engines behind a network have.
    fn server(&self) -> Option<&server::Server> {
        None
    }

    /// The servers on which it may make private databases.
    fn servers(&self) -> Vec<&server::Server> {
        Vec::from_iter(self.server())
    }

    /// A database that nobody else sees, removed when dropped.
    fn open(&self, options: &OpenOptions) -> Result<Box<dyn Database>, EngineError>;
}

#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// The caller promises not to write, which spares a copy of the seed.
    pub only_reads: bool,
    /// Give each query one thread, because the caller runs many at once.
    pub single_threaded: bool,
    /// Send setup as it is written, without respelling its types for a server.
    pub verbatim: bool,
    /// It is a test's, which may stand private data in for the executors of a serving backend.
    pub fixtures: bool,
    /// An engine that has served others will do, with a new database. Only SQL that does not
    /// [keep to its database](Effects::keeps_to_its_database) could tell.
    pub second_hand: bool,
    pub storage: Storage,
    /// Settings to start with, by the engine's names.
    pub settings: Vec<(String, String)>,
    /// Confines the SQL. Only DuckDB can; on a server, the account's own rights are all that does.
    pub sandbox: Option<Sandbox>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Storage {
    /// The backend's own starting contents.
    #[default]
    Seeded,
    Empty,
    /// On a server, the database that the backend names: not private, and never removed. Otherwise `Seeded`.
    Live,
    /// This very file, for engines that have files.
    File {
        path: PathBuf,
        read_only: bool,
    },
}

pub trait Database: Send + Sync {
    fn connect(&self) -> Result<Box<dyn Connection>, EngineError>;
}

/// How the cells of a result are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cells {
    Typed,
    /// `Text` or `Null`: the engine's own cast to text, under the session's settings.
    EngineText,
    /// Run to the end and deliver nothing.
    Discard,
}

/// Each statement delivers one `Start` and then its rows.
pub enum Delivery {
    Start(Vec<Column>, Shape),
    Rows(Vec<Row>),
}

/// Rewrites the columns and the rows of a result, each as they come.
pub type Reshape<'a> = &'a dyn Fn(Delivery) -> Delivery;

pub fn reshaped(table: Table, reshape: Reshape) -> Table {
    match [Delivery::Start(table.columns, table.shape), Delivery::Rows(table.rows)].map(reshape) {
        [Delivery::Start(columns, shape), Delivery::Rows(rows)] => Table { columns, rows, shape },
        _ => Table::default(),
    }
}

/// Stops whatever its connection is running, from any thread.
pub type Interrupter = Arc<dyn Fn() + Send + Sync>;

pub trait Connection: Send {
    /// Runs one or more statements, handing over rows in batches as they come.
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError>;

    fn interrupter(&self) -> Interrupter;

    /// Set once the server has failed to answer. Nothing that was made of this connection's errors holds then.
    fn fault(&self) -> Option<&EngineError> {
        None
    }

    /// Rows from outside the engine.
    fn fetch(&mut self, _live: &serving::Live, _fetch: &serving::Fetch) -> Result<Vec<Row>, EngineError> {
        Err(EngineError::new("this backend reaches no live store").because(Cause::Unsupported))
    }

    /// Whether it may be renewed for another user.
    fn has_only_read(&self) -> bool {
        false
    }

    /// Makes it as good as a new connection, and says whether that worked.
    fn renew(&mut self) -> bool {
        false
    }

    fn execute(&mut self, sql: &str) -> Result<(), EngineError> {
        self.stream(sql, Cells::Discard, &mut |_| Ok(()))
    }

    /// One table for each statement.
    fn query_each(&mut self, sql: &str, cells: Cells) -> Result<Vec<Table>, EngineError> {
        let (mut tables, mut held) = (Vec::<Table>::new(), 0);
        self.stream(sql, cells, &mut |delivery| {
            match (delivery, tables.last_mut()) {
                (Delivery::Start(columns, shape), _) => {
                    tables.push(Table { columns, rows: Vec::new(), shape })
                }
                (Delivery::Rows(rows), Some(table)) => {
                    held += rows.len() * table.columns.len();
                    table.rows.extend(rows);
                }
                (Delivery::Rows(_), None) => {}
            }
            if held > MAX_RESULT_CELLS {
                return Err(EngineError::new(format!(
                    "the result has more than {MAX_RESULT_CELLS} cells; aggregate it or write it to a file"
                )));
            }
            Ok(())
        })?;
        Ok(tables)
    }

    /// Writes the rows of `query` to files on this machine, and gives the result of the last of `copies`.
    /// Those are DuckDB's statements, made from its query for the rows. A server's rows go through `reshape`.
    fn export(
        &mut self,
        query: &str,
        _reshape: Reshape,
        copies: &dyn Fn(&str) -> String,
    ) -> Result<Table, EngineError> {
        self.query(&copies(query))
    }

    /// The typed result of the last statement.
    fn query(&mut self, sql: &str) -> Result<Table, EngineError> {
        Ok(self.query_each(sql, Cells::Typed)?.pop().unwrap_or_default())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct EngineError {
    pub message: String,
    /// The five-character code, from engines that have one.
    pub sqlstate: Option<String>,
    pub cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The engine's answer to the SQL, which a test may expect.
    Statement,
    /// An answer too: the engine lacks something that the SQL uses.
    Unsupported,
    /// No answer, and another try may get one.
    Transient,
    /// No answer, and none is to be had: a wrong password, or a full disk.
    Unavailable,
}

impl EngineError {
    pub fn new(message: impl Into<String>) -> Self {
        EngineError { message: message.into(), sqlstate: None, cause: Cause::Statement }
    }

    pub fn because(self, cause: Cause) -> Self {
        EngineError { cause, ..self }
    }

    pub fn is_fault(&self) -> bool {
        matches!(self.cause, Cause::Transient | Cause::Unavailable)
    }
}
