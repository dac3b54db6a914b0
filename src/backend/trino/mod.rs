//! Trino, through its client protocol. A private database is a schema in the backend's catalog.

mod connection;
mod decode;

use std::sync::Arc;

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;

use self::connection::TrinoConnection;
use super::{
    Connection, EngineError, OpenOptions,
    server::{
        Driver, Flavor, Place,
        http::{Http, parse_url},
    },
};
use crate::{rows::Value, text::sql_identifier};

/// Not `Debug`, since it holds secrets.
#[derive(Default)]
pub struct TrinoConfig {
    /// It may hold a user and a password.
    pub url: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// A JWT or an OAuth 2 access token.
    pub token: Option<String>,
    pub root_certificate: Option<String>,
    pub catalog: Option<String>,
    pub schema: Option<String>,
    /// Session properties.
    pub settings: Vec<(String, String)>,
}

pub struct Trino(Arc<Cluster>);

struct Cluster {
    http: Http,
    user: String,
    password: Option<String>,
    token: Option<String>,
    catalog: String,
    schema: String,
    settings: Vec<(String, String)>,
}

impl Trino {
    pub fn new(config: TrinoConfig) -> Result<Trino> {
        let url = parse_url(&config.url)?;
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|it| !it.is_empty())
        };
        let user = config.user.or(decoded(url.username())).unwrap_or("rowmake".to_owned());
        let (password, token) = (config.password.or(url.password().and_then(decoded)), config.token);
        ensure!(password.is_none() || token.is_none(), "give a password or a token, not both");
        let has_secret = password.is_some() || token.is_some();
        Ok(Trino(Arc::new(Cluster {
            http: Http::new("Trino", url, has_secret, config.root_certificate.as_deref())?,
            user,
            password,
            token,
            catalog: config.catalog.unwrap_or("memory".to_owned()),
            schema: config.schema.unwrap_or("default".to_owned()),
            settings: config.settings,
        })))
    }

    fn texts(&self, sql: &str) -> Result<Vec<String>, EngineError> {
        let table = TrinoConnection::new(self.0.clone(), &self.0.schema, &[]).query(sql)?;
        Ok(table.rows.iter().flatten().map(Value::to_string).collect())
    }
}

impl Driver for Trino {
    fn flavor(&self) -> Flavor {
        Flavor::Trino
    }

    fn address(&self) -> String {
        let Cluster { http, user, catalog, schema, settings, .. } = &*self.0;
        format!("{user} {} {catalog}.{schema} {settings:?}", http.base)
    }

    fn version(&self) -> Result<String, EngineError> {
        Ok(self.texts("SELECT version()")?.concat())
    }

    fn connect(&self, place: Place, options: &OpenOptions) -> Result<Box<dyn Connection>, EngineError> {
        let schema = if let Place::Private(name) = place { name } else { &self.0.schema };
        Ok(Box::new(TrinoConnection::new(self.0.clone(), schema, &options.settings)))
    }

    fn create(&self, name: &str, _seeded: bool) -> Result<(), EngineError> {
        self.texts(&format!("CREATE SCHEMA {name}")).map(drop).map_err(|mut error| {
            if !error.is_fault() {
                error.message =
                    format!("cannot make a private schema in the catalog {}: {error}", self.0.catalog);
            }
            error
        })
    }

    /// Not every connector can drop a schema with what it holds.
    fn remove(&self, name: &str) -> Result<(), EngineError> {
        let (schema, literal) = (sql_identifier(name), crate::text::sql_string(name));
        let drop_schema = format!("DROP SCHEMA IF EXISTS {schema}");
        match self.texts(&drop_schema) {
            Err(error) if !error.is_fault() => {}
            dropped => return dropped.map(drop),
        }
        let listed = format!(
            "SELECT table_type, table_name FROM information_schema.tables WHERE table_schema = {literal}"
        );
        for pair in self.texts(&listed)?.chunks(2) {
            let kind = if pair[0] == "VIEW" { "VIEW" } else { "TABLE" };
            self.texts(&format!("DROP {kind} IF EXISTS {schema}.{}", sql_identifier(&pair[1])))?;
        }
        self.texts(&drop_schema).map(drop)
    }

    fn list(&self) -> Result<Vec<String>, EngineError> {
        self.texts("SHOW SCHEMAS")
    }

    fn catalog(&self) -> Option<&str> {
        Some(&self.0.catalog)
    }
}
