//! What all engines behind a network share: private databases, faults that are not answers, and fingerprints.

mod fingerprint;
pub(super) mod http;
mod names;
mod portable;
mod spool;
pub(crate) mod values;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub use self::{fingerprint::Fingerprint, portable::Flavor};
use self::{fingerprint::Readings, portable::Namespace, spool::Spool};
use super::{
    Backend, Cause, Cells, Connection, Database, Delivery, EngineError, Interrupter, OpenOptions, Reshape,
    Storage, duckdb::DuckDb,
};
use crate::rows::Table;

/// Rows that are handed over at once.
pub(super) const BATCH_ROWS: usize = 2048;
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a connection's unqualified names lead.
#[derive(Debug, Clone, Copy)]
pub enum Place<'a> {
    /// The database or schema that the backend names.
    Live,
    /// What private databases are copied from.
    Template,
    Private(&'a str),
}

/// The protocol of one kind of server.
pub trait Driver: Send + Sync {
    fn flavor(&self) -> Flavor;

    /// Which server, user and database this is. It holds no secret.
    fn address(&self) -> String;

    fn version(&self) -> Result<String, EngineError>;

    fn connect(&self, place: Place, options: &OpenOptions) -> Result<Box<dyn Connection>, EngineError>;

    /// Makes a database, schema or dataset: whichever keeps tests apart on this engine.
    fn create(&self, name: &str, seeded: bool) -> Result<(), EngineError>;

    /// With all that it holds. One that is missing is no error.
    fn remove(&self, name: &str) -> Result<(), EngineError>;

    /// The names of all that `create` could have made.
    fn list(&self) -> Result<Vec<String>, EngineError>;

    /// The catalog or project that holds private schemas, on engines whose SQL can name others.
    fn catalog(&self) -> Option<&str> {
        None
    }

    fn has_template(&self) -> bool {
        false
    }

    /// The SQL of the template's views and functions.
    fn template_definitions(&self) -> Result<String, EngineError> {
        Ok(String::new())
    }
}

#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    driver: Box<dyn Driver>,
    fingerprint: Fingerprint,
    readings: Readings,
    /// How often the server has failed to answer.
    faults: AtomicU64,
    /// A fault that took long to show, and until when to assume that it lasts.
    outage: Mutex<Option<(EngineError, Instant)>>,
}

impl Server {
    pub fn new(driver: impl Driver + 'static, fingerprint: Fingerprint) -> Server {
        let (readings, faults, outage) = Default::default();
        Server(Arc::new(Shared { driver: Box::new(driver), fingerprint, readings, faults, outage }))
    }

    pub fn flavor(&self) -> Flavor {
        self.0.driver.flavor()
    }

    pub fn has_template(&self) -> bool {
        self.0.driver.has_template()
    }

    /// Removes the private databases of runs that have died, and gives their names.
    pub fn reconcile(&self, dry_run: bool) -> Result<Vec<String>, EngineError> {
        let mut left = self.0.driver.list()?;
        left.retain(|name| names::is_abandoned(name));
        left.sort();
        left.iter().filter(|_| !dry_run).try_for_each(|name| self.0.driver.remove(name))?;
        Ok(left)
    }

    fn noted(&self, error: EngineError) -> EngineError {
        self.0.faults.fetch_add(u64::from(error.is_fault()), Relaxed);
        error
    }

    /// Any error on the way to a database is a fault. A thousand tests do not each wait for a dead host.
    fn reach<T>(&self, step: impl FnOnce(&dyn Driver) -> Result<T, EngineError>) -> Result<T, EngineError> {
        if let Some((error, _)) = self.0.outage.lock().as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Err(self.noted(error.clone()));
        }
        let start = Instant::now();
        step(&*self.0.driver).map_err(|error| {
            let error = if error.is_fault() { error } else { error.because(Cause::Unavailable) };
            if start.elapsed() >= CONNECT_TIMEOUT {
                *self.0.outage.lock() = Some((error.clone(), Instant::now() + 3 * start.elapsed()));
            }
            self.noted(error)
        })
    }
}

impl Backend for Server {
    fn kind(&self) -> &'static str {
        self.0.driver.flavor().kind()
    }

    fn identity(&self) -> String {
        format!("{} {}", self.kind(), self.0.driver.address())
    }

    fn server(&self) -> Option<&Server> {
        Some(self)
    }

    fn seed_definitions(&self) -> Result<String, EngineError> {
        self.reach(|driver| driver.template_definitions())
    }

    fn open(&self, options: &OpenOptions) -> Result<Box<dyn Database>, EngineError> {
        let namespace = match options.storage {
            Storage::Live => None,
            Storage::File { .. } => {
                return Err(EngineError::new(format!("{} cannot open a database file", self.kind())));
            }
            Storage::Seeded | Storage::Empty => {
                let name = names::fresh();
                self.reach(|driver| driver.create(&name, options.storage == Storage::Seeded))?;
                Some(Namespace::new(name, self.0.driver.flavor(), self.0.driver.catalog(), options.verbatim))
            }
        };
        let (server, options) = (self.clone(), options.clone());
        Ok(Box::new(Arc::new(Opened { server, options, namespace, idle: Mutex::default() })))
    }
}

struct Opened {
    server: Server,
    options: OpenOptions,
    /// `None` for the backend's own database.
    namespace: Option<Namespace>,
    /// Connections that are as good as new. Each snippet asks for one, and a new one costs more than most tests.
    idle: Mutex<Vec<Box<dyn Connection>>>,
}

impl Drop for Opened {
    /// What cannot be removed now is left for [`Server::reconcile`].
    fn drop(&mut self) {
        self.idle.get_mut().clear();
        for name in self.namespace.iter().flat_map(Namespace::created) {
            let _ = self.server.reach(|driver| driver.remove(&name));
        }
    }
}

impl Database for Arc<Opened> {
    fn connect(&self) -> Result<Box<dyn Connection>, EngineError> {
        let place = self.namespace.as_ref().map_or(Place::Live, |namespace| Place::Private(&namespace.name));
        let idle = self.idle.lock().pop().and_then(|mut idle| idle.renew().then_some(idle));
        let inner = match idle {
            Some(idle) => idle,
            None => self.server.reach(|driver| driver.connect(place, &self.options))?,
        };
        Ok(Box::new(Guarded {
            inner: Some(inner),
            fault: None,
            local: Arc::default(),
            database: self.clone(),
        }))
    }
}

/// After a fault nobody knows what took effect, so the connection gives that fault from then on.
struct Guarded {
    inner: Option<Box<dyn Connection>>,
    fault: Option<EngineError>,
    /// Stops the DuckDB that is writing the server's rows to files.
    local: Arc<Mutex<Option<Interrupter>>>,
    database: Arc<Opened>,
}

impl Connection for Guarded {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let (Some(inner), None) = (&mut self.inner, &self.fault) else {
            return self.fault.clone().map_or(Ok(()), Err);
        };
        let result = match &self.database.namespace {
            Some(namespace) => {
                inner.stream(&namespace.adapt(sql), cells, receive).map_err(|error| namespace.reword(error))
            }
            None => inner.stream(sql, cells, receive),
        };
        self.fault = result.clone().err().filter(EngineError::is_fault);
        result.map_err(|error| self.database.server.noted(error))
    }

    fn interrupter(&self) -> Interrupter {
        let (remote, local) = (self.inner.as_ref().map(|inner| inner.interrupter()), self.local.clone());
        Arc::new(move || remote.iter().chain(&*local.lock()).for_each(|stop| stop()))
    }

    fn export(
        &mut self,
        query: &str,
        reshape: Reshape,
        copies: &dyn Fn(&str) -> String,
    ) -> Result<Table, EngineError> {
        let rows = Spool::fill(self, query, reshape)?;
        let mut local = DuckDb::default().open(&OpenOptions::default())?.connect()?;
        *self.local.lock() = Some(local.interrupter());
        let written = local.query(&copies(&rows.query()));
        *self.local.lock() = None;
        written
    }

    fn fault(&self) -> Option<&EngineError> {
        self.fault.as_ref()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let reusable = self.inner.take().filter(|inner| self.fault.is_none() && inner.has_only_read());
        self.database.idle.lock().extend(reusable);
    }
}
