//! The HTTP API, the MCP server, `ask` and `doctor`, through the real binary.

mod api;
mod ask;
mod doctor;
mod feast;
mod mcp;
mod peers;
mod safety;

use std::{
    io::{BufRead, BufReader},
    process::Child,
};

use reqwest::{RequestBuilder, header::HeaderMap};
use rowmake::graph::{Cancel, block_on};
use serde_json::{Value as Json, json};

use crate::harness::{Output, Sandbox, signal};

/// The fraud demo, materialized.
fn demo() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy_in(&["pipelines/fraud.yaml"]).run(&["fraud_demo"]).exits(0);
    sandbox
}

/// A `source` that is one test with this text.
fn inline(content: &str) -> Json {
    json!({"source": format!("SELECT NAME := 'check#001.ok', CONTENT := '{}';", content.replace('\'', "''"))})
}

/// `rowmake serve` on free ports.
pub struct Server {
    child: Option<Child>,
    pub url: String,
    mcp_url: String,
    client: reqwest::Client,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Server {
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Server {
        let mut child =
            sandbox.spawn(&[&["serve", "--json", "--port", "0", "--mcp-port", "0"], options].concat());
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let urls: Json = serde_json::from_str(&line).unwrap();
        let url = |name: &str| urls[name].as_str().unwrap_or_else(|| panic!("{line}")).to_owned();
        let client = rowmake::net::client_for(&url("http").parse().unwrap()).build().unwrap();
        Server { child: Some(child), url: url("http"), mcp_url: url("mcp"), client }
    }

    fn getting(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    fn posting(&self, path: &str, body: &Json) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).json(body)
    }

    fn get(&self, path: &str) -> Reply {
        send(self.getting(path))
    }

    fn post(&self, path: &str, body: Json) -> Reply {
        send(self.posting(path, &body))
    }

    /// The structured reply to FeatureQL, or with `/direct_sql_query` to SQL.
    #[track_caller]
    fn run(&self, path: &str, text: &str) -> Json {
        self.post(path, json!({"query": text, "structured": true})).ok()
    }

    /// Stops it as a service manager would, and gives its log.
    fn stop(mut self) -> Output {
        let child = self.child.take().unwrap();
        signal(&child, libc::SIGTERM);
        Output::of(child).exits(0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }
}

fn wait<T: Send + 'static>(io: impl Future<Output = T> + Send + 'static) -> T {
    block_on(Cancel::default().wait(io)).unwrap()
}

fn send(request: RequestBuilder) -> Reply {
    let exchange = async move {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        reqwest::Result::Ok(Reply { status, headers, text: response.text().await? })
    };
    wait(exchange).unwrap()
}

impl Reply {
    #[track_caller]
    fn is(self, status: u16) -> Reply {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Reply {
        assert!(self.text.contains(text), "no {text:?} in {}", self.text);
        self
    }

    #[track_caller]
    fn never_says(self, text: &str) -> Reply {
        assert!(!self.text.contains(text), "{text:?} in {}", self.text);
        self
    }

    #[track_caller]
    fn ok(self) -> Json {
        serde_json::from_str(&self.is(200).text).unwrap()
    }
}
