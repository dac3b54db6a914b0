//! The `backends` section.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};

use super::{
    AtKey, Fields, Pipeline,
    fields::scalar,
    serving::{ProjectViews, executors},
};
use crate::{
    backend::{
        Backend,
        bigquery::{BigQuery, BigQueryConfig},
        duckdb::DuckDb,
        postgres::Postgres,
        server::{Fingerprint, Server},
        serving::{self, WithStores},
        trino::{Trino, TrinoConfig},
    },
    cache::pattern::normalize,
    text,
};

/// Exists without being declared.
pub const DEFAULT_BACKEND: &str = "duckdb";

impl Pipeline {
    pub fn backend_names(&self) -> Result<Vec<String>> {
        let mut names = indexmap::IndexSet::from([DEFAULT_BACKEND.to_owned()]);
        names.extend(self.definitions("backends")?.into_keys());
        Ok(names.into_iter().collect())
    }

    /// `None` is the default one.
    pub fn backend(&self, name: Option<&str>) -> Result<Arc<dyn Backend>> {
        let name = name.unwrap_or(DEFAULT_BACKEND);
        if let Some(backend) = self.serving_backends.lock().get(name) {
            return Ok(backend.clone());
        }
        let stores = || {
            let views = ProjectViews::of(self.project.clone());
            WithStores { engine: DuckDb::default(), views, executors: None }
        };
        let backend =
            match self.read("backends", name, |value| declared(name, Fields::of(value)?, stores()))? {
                Some(backend) => backend,
                None if [DEFAULT_BACKEND, serving::KIND].contains(&name) => {
                    declared(name, Fields::default(), stores())?
                }
                None => bail!(
                    "unknown backend `{name}`{}",
                    text::suggest(name, self.backend_names()?.iter().map(String::as_str))
                ),
            };
        if backend.kind() == serving::KIND {
            self.serving_backends.lock().insert(name.to_owned(), backend.clone());
        }
        Ok(backend)
    }
}

fn declared(name: &str, mut fields: Fields, stores: WithStores) -> Result<Arc<dyn Backend>> {
    match fields.text("kind")?.unwrap_or_else(|| name.to_owned()).to_lowercase().as_str() {
        "duckdb" => {
            fields.only(["path", "settings"].into_iter())?;
            let path = fields
                .text("path")?
                .map(|path| normalize(&path).into_owned())
                .filter(|path| path != ":memory:");
            Ok(Arc::new(WithStores { engine: DuckDb { path, settings: settings(&mut fields)? }, ..stores }))
        }
        serving::KIND => {
            fields.only(["executors"].into_iter())?;
            Ok(Arc::new(WithStores { executors: Some(Arc::new(executors(&mut fields)?)), ..stores }))
        }
        "postgres" | "postgresql" => {
            fields.only(["url", "template", "settings", "fingerprint"].into_iter())?;
            let (url, template) = (required(&mut fields, "url")?, fields.text("template")?);
            let driver =
                Postgres::new(&url, template, settings(&mut fields)?).context(AtKey("url".into()))?;
            Ok(Arc::new(Server::new(driver, fingerprint(&mut fields)?)))
        }
        "trino" => {
            let keys =
                ["url", "user", "password", "token", "root_certificate", "catalog", "schema", "settings"];
            fields.only(keys.into_iter().chain(["fingerprint"]))?;
            let driver = Trino::new(TrinoConfig {
                url: required(&mut fields, "url")?,
                user: fields.text("user")?,
                password: fields.text("password")?,
                token: fields.text("token")?,
                root_certificate: fields.text("root_certificate")?,
                catalog: fields.text("catalog")?,
                schema: fields.text("schema")?,
                settings: settings(&mut fields)?,
            });
            Ok(Arc::new(Server::new(driver?, fingerprint(&mut fields)?)))
        }
        "bigquery" => {
            let keys =
                ["project", "dataset", "location", "endpoint", "credentials", "token", "max_bytes_billed"];
            fields.only(keys.into_iter().chain(["fingerprint"]))?;
            let driver = BigQuery::new(BigQueryConfig {
                project: required(&mut fields, "project")?,
                dataset: fields.text("dataset")?,
                location: fields.text("location")?,
                endpoint: fields.text("endpoint")?,
                credentials: fields.text("credentials")?,
                token: fields.text("token")?,
                max_bytes_billed: fields.take("max_bytes_billed")?,
            });
            Ok(Arc::new(Server::new(driver?, fingerprint(&mut fields)?)))
        }
        kind => Err(anyhow!(
            "unknown kind `{kind}`{}",
            text::suggest(kind, ["duckdb", "postgres", "trino", "bigquery", serving::KIND])
        )
        .context(AtKey("kind".into()))),
    }
}

pub(super) fn required(fields: &mut Fields, key: &str) -> Result<String> {
    fields.text(key)?.filter(|text| !text.trim().is_empty()).with_context(|| format!("it needs a `{key}`"))
}

fn settings(fields: &mut Fields) -> Result<Vec<(String, String)>> {
    fields.map("settings")?.0.into_iter().map(|(name, value)| Ok((name, scalar(value)?))).collect()
}

fn fingerprint(fields: &mut Fields) -> Result<Fingerprint> {
    let read = |value| {
        let mut fields = Fields::of(value)?;
        fields.only(["files", "query", "command"].into_iter())?;
        let files = fields.list("files")?.iter().map(|path| normalize(path).into_owned()).collect();
        Ok(Fingerprint { files, query: fields.text("query")?, command: fields.text("command")? })
    };
    Ok(fields.take_with("fingerprint", read)?.unwrap_or_default())
}
