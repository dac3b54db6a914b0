//! `rowmake serve`: the HTTP API and the MCP server, each on its port.

use std::{
    io::Write,
    net::{IpAddr, Ipv4Addr},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{Router, serve::ListenerExt};
use tokio::net::TcpListener;

use super::Session;
use crate::{
    graph::{Cancel, STACK_BYTES},
    http::{self, Guard},
    mcp,
    ops::service::{Permissions, Service},
};

/// How long requests get to finish once the server is told to stop, and cancelled work to wind up after that.
const GRACE: Duration = Duration::from_secs(5);

/// Serve the HTTP API and the MCP server
#[derive(clap::Args)]
pub struct Serve {
    /// The address to listen on; any but loopback needs ROWMAKE_TOKEN
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,
    /// The port of the HTTP API; 0 takes a free one
    #[arg(long, default_value_t = 8101)]
    port: u16,
    /// The port of the MCP server; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 8100)]
    mcp_port: u16,
    /// Another name that clients reach this server by; may be repeated
    #[arg(long = "allow-host", value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    permissions: Permissions,
}

fn address(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    if text == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { text.parse() }
}

/// Runs a server, and then lets the work that it leaves behind stop in good order.
pub(super) fn run_server(server: impl Future<Output = Result<()>>) -> Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let result = runtime.block_on(server);
    runtime.shutdown_timeout(GRACE);
    result.map(|()| ExitCode::SUCCESS)
}

async fn serve_until(stop: Cancel, listener: TcpListener, router: Router) -> std::io::Result<()> {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router).with_graceful_shutdown(async move { stop.until_set().await }).await
}

impl Serve {
    pub(super) fn perform(self, session: &Session) -> Result<ExitCode> {
        let guard = Arc::new(Guard::new(self.host, self.names, http::token().as_deref())?);
        let service = Arc::new(Service::open(session.project.clone(), self.permissions)?);
        let bind = async |port: u16, option: &str| {
            let listener = TcpListener::bind((self.host, port)).await;
            listener.with_context(|| format!("cannot listen on port {port}; choose another with {option}"))
        };
        run_server(async {
            let (api, tools) = (bind(self.port, "--port").await?, bind(self.mcp_port, "--mcp-port").await?);
            let (api_url, mcp_url) =
                (format!("http://{}", api.local_addr()?), format!("http://{}/mcp", tools.local_addr()?));
            let writes =
                if self.permissions.allow_writes { "allowed" } else { "refused; --allow-writes allows them" };
            let announcement = match session.flags.json {
                true => serde_json::json!({"http": api_url, "mcp": mcp_url}).to_string(),
                false => format!(
                    "HTTP API  {api_url}\nDocs      {api_url}/docs\nMCP       {mcp_url}\nWrites    {writes}"
                ),
            };
            let _ = writeln!(std::io::stdout(), "{announcement}");
            let stop = &session.cancel;
            let api = serve_until(stop.clone(), api, http::router(service.clone(), guard.clone()));
            let tools = serve_until(stop.clone(), tools, mcp::router(service, guard));
            tokio::select! {
                served = async { tokio::try_join!(api, tools) } => Ok(served.map(drop)?),
                () = async { stop.until_set().await; tokio::time::sleep(GRACE).await } => Ok(()),
            }
        })
    }
}
