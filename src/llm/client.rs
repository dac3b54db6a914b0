//! One request to one endpoint, with its retries and what it may spend.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Url, header};
use serde::{Deserialize, Serialize};

use super::reply::{Fault, Reply};
use crate::{
    graph::{Cancel, Stop},
    net,
};

pub const OLLAMA_URL: &str = "http://127.0.0.1:11434/v1";
const OPENROUTER_URL: &str = "https://openrouter.ai/api/v1";
const OPENROUTER_KEY: &str = "OPENROUTER_API_KEY";
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_ERROR_CHARS: usize = 400;
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// An endpoint that asks for a longer wait is given up on.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Endpoint {
    url: Url,
    /// Read only when a request has to be sent.
    key_variable: Option<String>,
}

impl Endpoint {
    /// OpenRouter, without a `base_url`. Any other endpoint is sent a key only if its variable is named.
    pub fn new(base_url: Option<&str>, key_variable: Option<&str>) -> anyhow::Result<Endpoint> {
        let url = Url::parse(base_url.unwrap_or(OPENROUTER_URL)).ok();
        let mut url = url
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .with_context(|| format!("the base URL must look like {OLLAMA_URL}"))?;
        anyhow::ensure!(
            url.password().is_none(),
            "the base URL holds a password; name a variable that has the key"
        );
        url.set_path(&format!("{}/chat/completions", url.path().trim_end_matches('/')));
        let key_variable = key_variable.or(base_url.is_none().then_some(OPENROUTER_KEY)).map(str::to_owned);
        Ok(Endpoint { url, key_variable })
    }

    /// Where requests go, without a query, which may hold a secret.
    pub fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Retries {
    /// Further tries after the first.
    pub count: u32,
    /// The first wait. Each later one is about twice the last.
    pub backoff: Duration,
    /// For each try.
    pub timeout: Duration,
}

impl Default for Retries {
    fn default() -> Retries {
        Retries { count: 5, backoff: Duration::from_secs(1), timeout: Duration::from_secs(600) }
    }
}

/// Dollars for a million tokens, for endpoints that report no cost.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// For a million tokens sent.
    pub input: f64,
    /// For a million tokens received.
    pub output: f64,
}

/// What the clients of one run may spend together. Requests already sent are still paid for.
#[derive(Default)]
pub struct Budget {
    max_cost: Option<f64>,
    spent: Mutex<f64>,
    closed: OnceLock<String>,
}

impl Budget {
    pub fn new(max_cost: Option<f64>) -> Budget {
        Budget { max_cost, ..Budget::default() }
    }

    /// One that lets no request be sent.
    pub fn closed(reason: &str) -> Budget {
        Budget { closed: reason.to_owned().into(), ..Budget::default() }
    }

    fn check(&self) -> Result<(), Error> {
        match (self.closed.get(), self.max_cost) {
            (Some(reason), _) => Err(Error::NotSent(reason.clone())),
            (_, Some(cap)) if *self.spent.lock() >= cap => Err(Error::NotSent(format!(
                "this run has spent its `max_cost` of ${cap}; run again to go on"
            ))),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    /// The budget is spent, or an earlier request showed that this one would fail.
    #[error("not sent: {0}")]
    NotSent(String),
    #[error(transparent)]
    Stopped(#[from] Stop),
    #[error("{0:#}")]
    Recording(anyhow::Error),
}

pub struct Client {
    pub endpoint: Endpoint,
    pub retries: Retries,
    pub price: Option<Price>,
    pub budget: Arc<Budget>,
    http: OnceLock<Result<reqwest::Client, String>>,
    /// Why no further request can succeed.
    unusable: OnceLock<String>,
}

impl Client {
    pub fn new(endpoint: Endpoint) -> Client {
        let (retries, budget) = (Retries::default(), Arc::default());
        Client { endpoint, retries, price: None, budget, http: OnceLock::new(), unusable: OnceLock::new() }
    }

    /// Sends a request's JSON until it is answered, or until trying again cannot help.
    pub async fn complete(&self, body: &str, cancel: &Cancel) -> Result<Reply, Error> {
        let mut tries = 0;
        loop {
            self.budget.check()?;
            if let Some(reason) = self.unusable.get() {
                return Err(Error::NotSent(reason.clone()));
            }
            let key = self.key().map_err(|reason| self.give_up(reason))?;
            let request = self.request(body, key.as_deref()).map_err(|reason| self.give_up(reason))?;
            let fault = match cancel.wait(exchange(request)).await? {
                Ok(reply) => return Ok(self.pay_for(reply)),
                Err(fault) => fault,
            };
            tries += 1;
            let said = key.map_or_else(|| fault.message.clone(), |key| fault.message.replace(&key, "[key]"));
            let said: String = said.chars().take(MAX_ERROR_CHARS).collect();
            let reason = format!("{}: {said}", self.endpoint.address());
            let backoff = self.retries.backoff.saturating_mul(1 << (tries - 1).min(16)).min(MAX_BACKOFF);
            let wait =
                backoff.mul_f64(0.75 + fastrand::f64() / 2.0).max(fault.retry_after.unwrap_or_default());
            match fault.status {
                402 => {
                    let reason = format!("{reason}; add credit, and run again to go on");
                    return Err(Error::Failed(self.budget.closed.get_or_init(|| reason).clone()));
                }
                401 | 404 => {
                    return Err(self.give_up(format!("{reason}; check the key, the URL and the model")));
                }
                _ if !fault.retryable => return Err(Error::Failed(reason)),
                _ if tries <= self.retries.count && wait <= MAX_RETRY_AFTER => cancel.pause(wait).await?,
                UNREACHABLE => return Err(self.give_up(format!("{reason}; is the server running?"))),
                _ => return Err(Error::Failed(format!("{reason} (gave up after try {tries})"))),
            }
        }
    }

    fn give_up(&self, reason: String) -> Error {
        Error::Failed(self.unusable.get_or_init(|| reason).clone())
    }

    fn key(&self) -> Result<Option<String>, String> {
        let Some(name) = &self.endpoint.key_variable else { return Ok(None) };
        let key = std::env::var(name).unwrap_or_default().trim().to_owned();
        if key.is_empty() {
            Err(format!("set {name} to call {}", self.endpoint.address()))
        } else {
            Ok(Some(key))
        }
    }

    fn request(&self, body: &str, key: Option<&str>) -> Result<RequestBuilder, String> {
        let url = &self.endpoint.url;
        let http = self.http.get_or_init(|| net::client_for(url).build().map_err(causes)).clone()?;
        let request = http.post(url.clone()).timeout(self.retries.timeout);
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body.to_owned());
        Ok(if let Some(key) = key { request.bearer_auth(key) } else { request })
    }

    fn pay_for(&self, mut reply: Reply) -> Reply {
        let usage = &mut reply.usage;
        if let Some(price) = self.price.filter(|_| usage.cost == 0.0) {
            usage.cost =
                (usage.input_tokens as f64 * price.input + usage.output_tokens as f64 * price.output) / 1e6;
        }
        *self.budget.spent.lock() += usage.cost;
        reply
    }
}

/// Stands for the status of a request that found no server.
const UNREACHABLE: u16 = 1;

fn causes(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}

async fn exchange(request: RequestBuilder) -> Result<Reply, Fault> {
    let broken = |error: reqwest::Error| Fault {
        status: if error.is_connect() { UNREACHABLE } else { 0 },
        retryable: !error.is_builder(),
        ..Fault::transient(causes(error))
    };
    let start = Instant::now();
    let mut response = request.send().await.map_err(broken)?;
    let retry_after = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds.to_str().ok()?.parse().ok()?).ok());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Fault { retryable: false, ..Fault::transient("the reply is larger than 16 MiB") });
        }
    }
    let mut reply = Reply::parse(response.status().as_u16(), &body)
        .map_err(|fault| Fault { retry_after: fault.retry_after.or(retry_after), ..fault })?;
    reply.usage.latency_ms = start.elapsed().as_micros() as f64 / 1000.0;
    Ok(reply)
}
