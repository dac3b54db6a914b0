//! PostgreSQL. A private database is a real one, copied from the backend's template.
//!
//! This speaks through `postgres-protocol`, not `tokio-postgres`, whose simple queries hide the types of
//! their columns and whose prepared ones hide the server's own text.

mod connection;
mod decode;
mod settings;
mod socket;

use std::sync::Arc;

use parking_lot::Mutex;

use self::{connection::PgConnection, settings::Settings};
use super::{
    Cause, Connection, EngineError, OpenOptions,
    server::{Driver, Flavor, Place},
};
use crate::{
    rows::{Table, Value},
    text::sql_identifier,
};

/// Someone is connected to the template.
const IN_USE: &str = "55006";

pub struct Postgres {
    settings: Arc<Settings>,
    template: Option<String>,
    /// Idle connections for making and dropping databases.
    upkeep: Mutex<Vec<PgConnection>>,
}

impl Postgres {
    /// `parameters` are set on every connection. No error repeats the URL.
    pub fn new(
        url: &str,
        template: Option<String>,
        parameters: Vec<(String, String)>,
    ) -> anyhow::Result<Postgres> {
        Ok(Postgres {
            settings: Settings::parse(url, parameters)?.into(),
            template,
            upkeep: Mutex::default(),
        })
    }

    fn upkeep(&self, sql: &str) -> Result<Table, EngineError> {
        // A database cannot be copied while anyone is connected to it.
        let home = Some(&self.settings.database).filter(|home| self.template.as_ref() != Some(*home));
        let idle = self.upkeep.lock().pop().and_then(|mut idle| idle.renew().then_some(idle));
        let mut connection = match idle {
            Some(idle) => idle,
            None => PgConnection::open(&self.settings, home.map_or("postgres", |home| home), &[])?,
        };
        let table = connection.query(sql)?;
        self.upkeep.lock().push(connection);
        Ok(table)
    }
}

fn texts(table: &Table) -> impl Iterator<Item = String> {
    table.rows.iter().flatten().map(Value::to_string)
}

impl Driver for Postgres {
    fn flavor(&self) -> Flavor {
        Flavor::Postgres
    }

    fn address(&self) -> String {
        let Settings { user, host, port, database, parameters, .. } = &*self.settings;
        format!("{user}@{host}:{port}/{database} {:?} {parameters:?}", self.template)
    }

    fn version(&self) -> Result<String, EngineError> {
        Ok(texts(&self.upkeep("SHOW server_version_num")?).collect())
    }

    fn connect(&self, place: Place, options: &OpenOptions) -> Result<Box<dyn Connection>, EngineError> {
        let (database, is_the_users) = match (place, &self.template) {
            (Place::Private(name), _) => (name, false),
            (Place::Template, Some(template)) => (template.as_str(), true),
            _ => (self.settings.database.as_str(), true),
        };
        let mut parameters = options.settings.clone();
        if is_the_users && options.only_reads {
            parameters.push(("default_transaction_read_only".to_owned(), "on".to_owned()));
        }
        Ok(Box::new(PgConnection::open(&self.settings, database, &parameters)?))
    }

    fn create(&self, name: &str, seeded: bool) -> Result<(), EngineError> {
        let template = self.template.as_deref().filter(|_| seeded);
        let copy =
            template.map_or(String::new(), |template| format!(" TEMPLATE {}", sql_identifier(template)));
        self.upkeep(&format!("CREATE DATABASE {name}{copy}")).map(drop).map_err(|mut error| {
            if !error.is_fault() {
                error.message = format!("cannot make a private database: {error}");
            }
            if error.sqlstate.as_deref() == Some(IN_USE) { error.because(Cause::Transient) } else { error }
        })
    }

    fn remove(&self, name: &str) -> Result<(), EngineError> {
        self.upkeep(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", sql_identifier(name))).map(drop)
    }

    fn list(&self) -> Result<Vec<String>, EngineError> {
        Ok(texts(&self.upkeep("SELECT datname FROM pg_database WHERE pg_has_role(datdba, 'USAGE')")?)
            .collect())
    }

    fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// Only a volatile function can write. Those of extensions, such as `uuid_generate_v4`, are taken not to.
    fn template_definitions(&self) -> Result<String, EngineError> {
        let sql = "SELECT 'CREATE VIEW v AS ' || definition FROM pg_views
                   WHERE schemaname NOT IN ('pg_catalog', 'information_schema')
                   UNION ALL SELECT 'CREATE FUNCTION f() LANGUAGE sql;' FROM pg_proc
                   WHERE provolatile = 'v' AND prokind = 'f' AND prorettype <> 'trigger'::regtype AND oid >= 16384
                   AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = pg_proc.oid AND deptype = 'e')";
        Ok(texts(&self.connect(Place::Template, &OpenOptions::default())?.query(sql)?).collect())
    }
}
