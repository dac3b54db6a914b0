//! A blocking client of an MCP server that runs as a child process.

use std::{process::Stdio, time::Instant};

use anyhow::{Context, Result};
use rmcp::{RoleClient, ServiceExt, model::CallToolRequestParams, service::RunningService};
use serde_json::{Map, Value as Json};
use tokio::{
    process::{Child, Command},
    runtime::Runtime,
};

use crate::graph::{Cancel, Stop};

pub struct Client {
    session: Option<RunningService<RoleClient, ()>>,
    server: Child,
    runtime: Runtime,
    cancel: Cancel,
    trace: bool,
}

pub struct Outcome {
    pub text: String,
    pub succeeded: bool,
}

impl Client {
    pub fn start(server: std::process::Command, cancel: Cancel, trace: bool) -> Result<Client> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (server, session) = runtime.block_on(async {
            let mut server = Command::from(server).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let pipes =
                server.stdout.take().zip(server.stdin.take()).context("the MCP server has no pipes")?;
            let session = ().serve(pipes).await.ok().context("the MCP server did not start")?;
            anyhow::Ok((server, session))
        })?;
        if let Some(info) = session.peer_info().filter(|_| trace) {
            eprintln!(" mcp | initialize: protocol {}", info.protocol_version);
        }
        Ok(Client { session: Some(session), server, runtime, cancel, trace })
    }

    pub fn instructions(&self) -> String {
        self.session
            .as_ref()
            .and_then(|session| session.peer_info()?.instructions.clone())
            .unwrap_or_default()
    }

    fn exchange<T, E: std::error::Error + Send + Sync + 'static>(
        &self,
        what: &str,
        ask: impl AsyncFnOnce(&RunningService<RoleClient, ()>) -> Result<T, E>,
    ) -> Result<T> {
        let (session, start) = (self.session.as_ref().context("the MCP server has stopped")?, Instant::now());
        let answer = self.runtime.block_on(async {
            tokio::select! {
                answer = ask(session) => answer.context("the MCP server did not answer"),
                () = self.cancel.until_set() => Err(Stop::Interrupted.into()),
            }
        });
        if self.trace {
            eprintln!(" mcp | {what} ({:.1?})", start.elapsed());
        }
        answer
    }

    /// As the protocol describes them.
    pub fn tools(&self) -> Result<Vec<Json>> {
        let tools = self.exchange("tools/list", async |session| session.list_all_tools().await)?;
        Ok(tools.iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    pub fn call(&self, name: &str, arguments: Map<String, Json>) -> Result<Outcome> {
        let what = format!("tools/call {name} {}", Json::from(arguments.clone()));
        let request = CallToolRequestParams::new(name.to_owned()).with_arguments(arguments);
        let result = self.exchange(&what, async |session| session.call_tool(request).await)?;
        let texts: Vec<&str> =
            result.content.iter().filter_map(|it| Some(it.as_text()?.text.as_str())).collect();
        Ok(Outcome { text: texts.join("\n"), succeeded: result.is_error != Some(true) })
    }
}

impl Drop for Client {
    /// Closing its input ends the server, which then removes its scratch files.
    fn drop(&mut self) {
        self.runtime.block_on(async {
            if let Some(session) = self.session.take() {
                let _ = session.cancel().await;
            }
            let _ = self.server.wait().await;
        });
    }
}
