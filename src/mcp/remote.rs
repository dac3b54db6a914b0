//! Tools that another machine's `rowmake serve` carries out. Nothing here reads the project or its stores.

use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response, Url, header};
use serde_json::{Map, Value as Json};

use crate::{
    http, net,
    ops::service::{Answer, Fault, Form, ToolList},
};

pub struct Remote {
    base: Url,
    client: reqwest::Client,
    token: Option<String>,
    allow_writes: bool,
    trace: bool,
    /// As last listed.
    known: Mutex<Option<ToolList>>,
}

impl Remote {
    pub fn new(url: &str, allow_writes: bool, trace: bool) -> Result<Remote> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.filter(|url| url.password().is_none() && url.query().is_none());
        let base =
            base.context("--url must look like http://127.0.0.1:8101; a token goes in ROWMAKE_TOKEN")?;
        let client = net::client_for(&base).connect_timeout(Duration::from_secs(10)).build()?;
        Ok(Remote { base, client, token: http::token(), allow_writes, trace, known: Mutex::default() })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Fault> {
        let url = format!("{}{path}", self.base.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method.clone(), &url).header(header::ACCEPT, "text/plain");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        if !self.allow_writes {
            request = request.header(http::READ_ONLY_HEADER, "true");
        }
        let response = finish(request).send().await.map_err(|error| self.unreachable(error))?;
        if self.trace {
            eprintln!("http | {method} {url} {}", response.status());
        }
        Ok(response)
    }

    fn unreachable(&self, error: reqwest::Error) -> Fault {
        let message = format!("no answer from {}: {:#}", self.base, anyhow::Error::from(error.without_url()));
        Fault::unavailable(message).hint("check that `rowmake serve` is running there")
    }

    /// Write tools are offered only if both sides allow them.
    pub async fn list(&self) -> Result<ToolList, Fault> {
        let response = self.send(Method::GET, "/tools", |it| it.timeout(Duration::from_secs(30))).await?;
        let text = response.text().await.map_err(|error| self.unreachable(error))?;
        let list: ToolList = serde_json::from_str(&text).map_err(|_| {
            let said = text.lines().take(2).collect::<Vec<_>>().join("; ");
            Fault::unavailable(format!("{} did not list its tools: {said:.300}", self.base))
                .hint("give the address of the HTTP API, not that of the MCP port")
        })?;
        *self.known.lock() = Some(list.clone());
        Ok(list)
    }

    pub async fn call(&self, name: &str, arguments: Map<String, Json>) -> Result<Answer, Fault> {
        let card = |list: &ToolList| list.tools.iter().find(|tool| tool.name == name).cloned();
        let known = self.known.lock().as_ref().and_then(card);
        let card = match known {
            Some(card) => card,
            None => {
                let list = self.list().await?;
                card(&list)
                    .ok_or_else(|| Fault::no_tool(name, list.tools.iter().map(|it| it.name.as_str())))?
            }
        };
        let own = card
            .routes
            .iter()
            .find_map(|route| Some((route.method == "GET", route.fill(arguments.clone())?)));
        let response = match own.unwrap_or_else(|| (false, (format!("/tools/{name}"), arguments))) {
            (true, (path, _)) => self.send(Method::GET, &path, |it| it).await,
            (false, (path, body)) => self.send(Method::POST, &path, |it| it.json(&body)).await,
        }?;
        let succeeded =
            response.status().is_success() && !response.headers().contains_key(http::FAILED_HEADER);
        let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == "application/json");
        let body = response.text().await.map_err(|error| self.unreachable(error))?;
        Ok(Answer { body, form: if is_json { Form::Json } else { Form::Text }, succeeded })
    }
}
