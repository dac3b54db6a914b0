//! Requests to an engine that speaks HTTP, tried again while it is only busy.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Context, ensure};
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url, header::HeaderMap};
use serde::de::DeserializeOwned;

use super::CONNECT_TIMEOUT;
use crate::{
    backend::{Cause, EngineError},
    graph::{Cancel, block_on},
    net,
};

const PAUSES_MS: [u64; 5] = [50, 100, 200, 400, 800];
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Engines answer a poll within seconds, however long the query takes.
const READ_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Http {
    pub base: Url,
    /// What messages call the server.
    label: String,
    root_certificates: Vec<reqwest::Certificate>,
    client: OnceLock<Result<Client, EngineError>>,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: bytes::Bytes,
}

/// No error repeats the text, which may hold a password.
pub fn parse_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.filter(|url| !url.path().contains('@') && url.query().is_none() && url.fragment().is_none())
        .context("expected an address such as https://HOST:PORT")
}

impl Http {
    /// `has_secret`: requests carry a password or a token.
    pub fn new(
        engine: &str,
        mut base: Url,
        has_secret: bool,
        root_certificate: Option<&str>,
    ) -> anyhow::Result<Http> {
        ensure!(
            !has_secret || base.scheme() == "https" || net::is_loopback(&base),
            "credentials are sent only over https, or to this machine"
        );
        let _ = (base.set_username(""), base.set_password(None));
        let read = |path| {
            let bundle = || anyhow::Ok(reqwest::Certificate::from_pem_bundle(&std::fs::read(path)?)?);
            bundle().with_context(|| format!("cannot read the certificates in {path}"))
        };
        let root_certificates = root_certificate.map(read).transpose()?.unwrap_or_default();
        let label = format!("{engine} at {}", base.origin().ascii_serialization());
        Ok(Http { base, label, root_certificates, client: OnceLock::new() })
    }

    /// The base with these segments after it.
    pub fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.base.clone();
        let _ = url.path_segments_mut().map(|mut path| _ = path.pop_if_empty().extend(segments));
        url
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, EngineError> {
        let client = self.client.get_or_init(|| {
            let mut builder =
                net::client_for(&self.base).connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT);
            if !self.root_certificates.is_empty() {
                builder = builder.tls_certs_only(self.root_certificates.clone());
            }
            builder
                .build()
                .map_err(|error| self.fault(Cause::Unavailable, &format!("cannot be set up: {error}")))
        });
        Ok(client.clone()?.request(method, url))
    }

    /// `what` follows the server's name.
    pub fn fault(&self, cause: Cause, what: &str) -> EngineError {
        EngineError::new(format!("{} {what}", self.label)).because(cause)
    }

    /// Only for requests that may be sent twice.
    pub fn send(&self, request: RequestBuilder, cancel: &Cancel) -> Result<Reply, EngineError> {
        let stopped = |stop: crate::graph::Stop| EngineError::new(stop.to_string());
        let mut pauses = PAUSES_MS.map(Duration::from_millis).into_iter();
        loop {
            let unsendable =
                || self.fault(Cause::Unavailable, "cannot be sent a header with such characters");
            let attempt = request.try_clone().ok_or_else(unsendable)?;
            let reply = block_on(cancel.wait(async move {
                let response = attempt.send().await?;
                let (status, headers) = (response.status(), response.headers().clone());
                reqwest::Result::Ok(Reply { status, headers, body: response.bytes().await? })
            }));
            let (problem, asked) = match reply.map_err(stopped)? {
                Ok(reply) if !matches!(reply.status.as_u16(), 429 | 502..=504) => return Ok(reply),
                Ok(reply) => (format!("is busy: {}", reply.status), reply.retry_after()),
                Err(error) => {
                    let is_final = error.is_connect() || error.is_timeout();
                    let problem = format!(
                        "cannot be reached: {}",
                        anyhow::Error::new(error.without_url()).root_cause()
                    );
                    if is_final {
                        return Err(self.fault(Cause::Transient, &problem));
                    }
                    (problem, None)
                }
            };
            let pause = pauses.next().ok_or_else(|| self.fault(Cause::Transient, &problem))?;
            block_on(cancel.pause(asked.unwrap_or(pause).min(LONGEST_PAUSE))).map_err(stopped)?;
        }
    }

    /// Sends a request to stop something, and waits for it only briefly.
    pub fn send_once(&self, request: RequestBuilder) {
        let request = request.timeout(Duration::from_secs(2));
        let _ = block_on(Cancel::default().wait(async move { request.send().await }));
    }

    pub fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T, EngineError> {
        serde_json::from_slice(&reply.body).map_err(|error| {
            self.fault(Cause::Unavailable, &format!("answered outside its protocol: {error}"))
        })
    }
}

impl Reply {
    fn retry_after(&self) -> Option<Duration> {
        self.headers.get("retry-after")?.to_str().ok()?.parse().ok().map(Duration::from_secs)
    }
}
