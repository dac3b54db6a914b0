//! A server on loopback, and a client that keeps its connection.

use std::{
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rowmake::graph::{Cancel, block_on};
use serde_json::{Value as Json, json};

use crate::measure::rowmake;

pub struct Server {
    child: Child,
    client: reqwest::Client,
    pub url: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Result<Server> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        command.args(["--host", "127.0.0.1", "--port", &port]).stdout(Stdio::null()).stderr(Stdio::null());
        let url = format!("http://127.0.0.1:{port}");
        let client = rowmake::net::client_for(&url.parse()?).build()?;
        let (server, start) = (Server { child: command.spawn()?, client, url }, Instant::now());
        while server.post("/health", &json!({})).is_err() {
            ensure!(start.elapsed() < Duration::from_secs(120), "{command:?} did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(server)
    }

    pub fn ours(folder: &Path) -> Result<Server> {
        Server::start(&mut rowmake(folder, &["serve", "--allow-writes", "--mcp-port", "0"]))
    }

    /// A request that rowmake marks as failed is an error.
    pub fn post(&self, path: &str, body: &Json) -> Result<(u16, String)> {
        let request = self.client.post(format!("{}{path}", self.url)).json(body);
        block_on(Cancel::default().wait(async move {
            let response = request.send().await?;
            let (status, failed) =
                (response.status().as_u16(), response.headers().contains_key("rowmake-failed"));
            let text = response.text().await?;
            ensure!(!failed, "{text}");
            Ok((status, text))
        }))?
    }
}

impl Drop for Server {
    /// Not `kill`, which would leave Feast's worker behind.
    fn drop(&mut self) {
        // SAFETY: `kill` touches no memory, and the child has not been waited for.
        unsafe { libc::kill(self.child.id() as i32, libc::SIGTERM) };
        let _ = self.child.wait();
    }
}
