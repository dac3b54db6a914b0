//! A connection URL, read as libpq reads it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

use crate::{backend::server::CONNECT_TIMEOUT, text};

const KEYS: [&str; 12] = [
    "host",
    "port",
    "user",
    "password",
    "dbname",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "connect_timeout",
    "application_name",
    "options",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Not `Debug`, since it holds the password.
pub struct Settings {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: SslMode,
    pub root_certificate: Option<String>,
    /// The files of a certificate and its key.
    pub client_certificate: Option<(String, String)>,
    pub connect_timeout: Duration,
    pub parameters: Vec<(String, String)>,
    pub tls: OnceLock<Result<Arc<rustls::ClientConfig>, String>>,
}

impl Settings {
    pub fn parse(url: &str, mut parameters: Vec<(String, String)>) -> Result<Settings> {
        const FORM: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any / # ? or @ in the \
            password written as %2F %23 %3F or %40";
        // libpq allows a user without a host, which general URLs do not.
        let url = reqwest::Url::parse(&url.trim().replacen("@/", "@localhost/", 1)).ok().context(FORM)?;
        // With such a character unescaped, part of the password would be taken for a name and shown.
        let is_whole = url.fragment().is_none() && !url.path().contains('@');
        let has_keys = url.query_pairs().all(|(key, _)| !key.contains('@'));
        ensure!(matches!(url.scheme(), "postgres" | "postgresql") && is_whole && has_keys, FORM);
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut given = std::collections::BTreeMap::from([
            ("host".to_owned(), decoded(url.host_str().unwrap_or_default().trim_matches(['[', ']']))),
            ("port".to_owned(), url.port().map_or(String::new(), |port| port.to_string())),
            ("user".to_owned(), decoded(url.username())),
            ("password".to_owned(), decoded(url.password().unwrap_or_default())),
            ("dbname".to_owned(), decoded(url.path().trim_start_matches('/'))),
        ]);
        for (key, value) in url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='))
        {
            ensure!(KEYS.contains(&key), "unknown parameter `{key}`{}", text::suggest(key, KEYS));
            given.insert(key.to_owned(), decoded(value));
        }
        let get = |key: &str, variable: &str| {
            given.get(key).filter(|value| !value.is_empty()).cloned().or_else(|| std::env::var(variable).ok())
        };
        let root_certificate = get("sslrootcert", "PGSSLROOTCERT");
        let ssl_mode = match (get("sslmode", "PGSSLMODE").as_deref(), root_certificate.as_deref()) {
            (Some("verify-full"), _) | (None, Some("system")) => SslMode::VerifyFull,
            (Some("verify-ca"), _) | (Some("require"), Some(_)) => SslMode::VerifyCa,
            (Some("require"), None) => SslMode::Require,
            (Some("prefer" | "allow") | None, _) => SslMode::Prefer,
            (Some("disable"), _) => SslMode::Disable,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        for key in ["application_name", "options"] {
            parameters.extend(given.get(key).map(|value| (key.to_owned(), value.clone())));
        }
        let user =
            get("user", "PGUSER").or_else(|| std::env::var("USER").ok()).context("it names no user")?;
        let seconds = get("connect_timeout", "PGCONNECT_TIMEOUT").map(|seconds| seconds.parse()).transpose();
        let seconds = seconds.context("connect_timeout must be a number of seconds")?.filter(|it| *it > 0);
        Ok(Settings {
            host: get("host", "PGHOST").unwrap_or("localhost".to_owned()),
            port: get("port", "PGPORT")
                .map_or(Ok(5432), |port| port.parse())
                .context("its port is not one")?,
            password: get("password", "PGPASSWORD"),
            database: get("dbname", "PGDATABASE").unwrap_or(user.clone()),
            user,
            ssl_mode,
            root_certificate: root_certificate.filter(|path| path != "system"),
            client_certificate: get("sslcert", "PGSSLCERT").zip(get("sslkey", "PGSSLKEY")),
            connect_timeout: seconds.map_or(CONNECT_TIMEOUT, Duration::from_secs),
            parameters,
            tls: OnceLock::new(),
        })
    }
}
