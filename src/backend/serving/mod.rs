//! Live stores beside DuckDB. A query's rows are fetched from them by key, and DuckDB computes the rest.

mod fixtures;
mod postgres;
mod redis;

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::fixtures::Fixture;
pub use self::{postgres::PostgresExecutor, redis::RedisExecutor};
use super::{
    Backend, Cause, Cells, Connection, Database, Delivery, EngineError, Interrupter, OpenOptions,
    duckdb::DuckDb, server::Server,
};
use crate::{
    rows::{Row, Shape},
    text::suggest,
};

pub const KIND: &str = "serving";
/// The keys in one command or statement.
const BATCH_KEYS: usize = 1000;
/// For one round trip, unless the query says otherwise.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Something that is read by key, outside the engine.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Live {
    View(String),
    /// One key names a string. Two name a hash and its field.
    Redis(Route),
    /// With the parts of its name, exactly as PostgreSQL has them.
    Table(Route, Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub executor: String,
    pub timeout: Option<Duration>,
}

/// It is answered with rows of `columns`, for those of the keys that have any.
pub struct Fetch<'a> {
    /// The first `key_count` are the key's.
    pub columns: &'a [String],
    pub key_count: usize,
    /// Distinct, and without NULLs. `None` asks for every row.
    pub keys: Option<&'a [Row]>,
}

/// The feature views, which are defined above this layer.
pub trait Views: Send + Sync {
    fn read(&self, view: &str, online: bool, fetch: &Fetch) -> Result<Vec<Row>, EngineError>;
}

/// A connection that the pipeline names.
pub enum Executor {
    Redis(RedisExecutor),
    Postgres(PostgresExecutor),
}

/// DuckDB with the feature views. With executors it is the `serving` backend; without, it reads the views' sources.
#[derive(Clone)]
pub struct WithStores {
    pub engine: DuckDb,
    pub views: Arc<dyn Views>,
    pub executors: Option<Arc<IndexMap<String, Executor>>>,
}

impl Backend for WithStores {
    fn kind(&self) -> &'static str {
        if self.executors.is_some() { KIND } else { self.engine.kind() }
    }

    fn identity(&self) -> String {
        match &self.executors {
            Some(_) => format!("{KIND} {}", self.engine.identity()),
            None => self.engine.identity(),
        }
    }

    fn seed_file(&self) -> Option<&str> {
        self.engine.seed_file()
    }

    fn seed_definitions(&self) -> Result<String, EngineError> {
        self.engine.seed_definitions()
    }

    fn servers(&self) -> Vec<&Server> {
        let executors = self.executors.iter().flat_map(|executors| executors.values());
        executors
            .filter_map(|it| if let Executor::Postgres(it) = it { Some(&it.server) } else { None })
            .collect()
    }

    fn open(&self, options: &OpenOptions) -> Result<Box<dyn Database>, EngineError> {
        Ok(Box::new(Arc::new(Opened {
            local: self.engine.open(options)?,
            stores: self.clone(),
            is_confined: options.sandbox.is_some(),
            takes_fixtures: options.fixtures,
            fixtures: Mutex::default(),
        })))
    }
}

struct Opened {
    local: Box<dyn Database>,
    stores: WithStores,
    is_confined: bool,
    takes_fixtures: bool,
    /// What stands in for each executor that a test has written to. Each is removed when dropped.
    fixtures: Mutex<FxHashMap<String, Arc<Executor>>>,
}

impl Opened {
    fn declared(&self, name: &str) -> Result<&Executor, EngineError> {
        let Some(executors) = &self.stores.executors else {
            let message = format!("only a `{KIND}` backend reaches the executor `{name}`");
            return Err(EngineError::new(message).because(Cause::Unsupported));
        };
        executors.get(name).ok_or_else(|| {
            let near = suggest(name, executors.keys().map(String::as_str));
            EngineError::new(format!("the backend's `executors` have none called `{name}`{near}"))
        })
    }

    fn fetch(&self, live: &Live, fetch: &Fetch) -> Result<Vec<Row>, EngineError> {
        let online = self.stores.executors.is_some();
        let (Route { executor: name, timeout }, table) = match live {
            Live::View(_) if !online && self.is_confined => {
                let message = format!("a view's source is outside the sandbox; ask a `{KIND}` backend");
                return Err(EngineError::new(message));
            }
            Live::View(view) => return self.stores.views.read(view, online, fetch),
            Live::Redis(route) => (route, None),
            Live::Table(route, table) => (route, Some(table)),
        };
        let (declared, fixture) = (self.declared(name)?, self.fixtures.lock().get(name).cloned());
        let (executor, timeout) = (fixture.as_deref().unwrap_or(declared), timeout.unwrap_or(TIMEOUT));
        let mut rows = Vec::new();
        for keys in fetch.keys()?.chunks(BATCH_KEYS) {
            let found = match (executor, table) {
                (Executor::Redis(redis), None) => redis.get(keys, timeout),
                (Executor::Postgres(postgres), Some(table)) => postgres.select(table, fetch, keys, timeout),
                (Executor::Redis(_), _) => Err(EngineError::new("it is Redis; declare it with SOURCE_REDIS")),
                (Executor::Postgres(_), _) => {
                    Err(EngineError::new("it is PostgreSQL; declare it with SOURCE_JDBC"))
                }
            };
            rows.extend(found.map_err(|error| of_executor(name, error))?);
        }
        Ok(rows)
    }

    fn write(&self, Fixture { executor: name, body }: Fixture) -> Result<(), EngineError> {
        let declared = self.declared(&name)?;
        if !self.takes_fixtures {
            let message = "ON EXECUTOR is for the fixtures of tests; serving never writes to a live store";
            return Err(EngineError::new(message));
        }
        let mut fixtures = self.fixtures.lock();
        let mut write = || {
            if !fixtures.contains_key(&name) {
                let private = match declared {
                    Executor::Redis(redis) => Executor::Redis(redis.private()),
                    Executor::Postgres(postgres) => Executor::Postgres(postgres.private()?),
                };
                fixtures.insert(name.clone(), Arc::new(private));
            }
            match &*fixtures[&name] {
                Executor::Redis(redis) => redis.write(body),
                Executor::Postgres(postgres) => postgres.write(body),
            }
        };
        write().map_err(|error| of_executor(&name, error))
    }
}

impl Fetch<'_> {
    /// For a store that cannot list its keys.
    pub fn keys(&self) -> Result<&[Row], EngineError> {
        self.keys.ok_or_else(|| {
            EngineError::new("serving answers only by key; give the keys in FOR, as with BIND_VALUES")
        })
    }
}

fn of_executor(name: &str, error: EngineError) -> EngineError {
    EngineError { message: format!("executor `{name}`: {error}"), ..error }
}

impl Database for Arc<Opened> {
    fn connect(&self) -> Result<Box<dyn Connection>, EngineError> {
        Ok(Box::new(Connected { local: self.local.connect()?, database: self.clone(), fault: None }))
    }
}

struct Connected {
    local: Box<dyn Connection>,
    database: Arc<Opened>,
    fault: Option<EngineError>,
}

impl Connected {
    fn noted<T>(&mut self, result: Result<T, EngineError>) -> Result<T, EngineError> {
        self.fault = self.fault.take().or(result.as_ref().err().filter(|error| error.is_fault()).cloned());
        result
    }
}

impl Connection for Connected {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let Some(fixture) = Fixture::parse(sql) else { return self.local.stream(sql, cells, receive) };
        let written = self.database.write(fixture);
        self.noted(written)?;
        receive(Delivery::Start(Vec::new(), Shape::Nothing))
    }

    fn interrupter(&self) -> Interrupter {
        self.local.interrupter()
    }

    fn fault(&self) -> Option<&EngineError> {
        self.fault.as_ref()
    }

    fn fetch(&mut self, live: &Live, fetch: &Fetch) -> Result<Vec<Row>, EngineError> {
        let rows = self.database.fetch(live, fetch);
        self.noted(rows)
    }
}
