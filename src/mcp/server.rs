//! The MCP server, on standard input and output or on streamable HTTP.

use std::sync::Arc;

use anyhow::Result;
use axum::{Router, extract::Request, response::IntoResponse};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use serde_json::{Map, Value as Json};

use super::Remote;
use crate::{
    http::{self, Guard},
    ops::service::{Answer, Fault, Form, Order, Service, ToolCard, ToolList},
};

/// More would crowd everything else out of a model's context.
const MAX_RESULT_BYTES: usize = 24_000;

/// Who carries out the calls.
#[derive(Clone)]
pub enum Source {
    Local(Arc<Service>),
    Remote(Arc<Remote>),
}

impl Source {
    async fn list(&self) -> Result<ToolList, Fault> {
        match self {
            Source::Local(service) => Ok(service.tool_list()),
            Source::Remote(remote) => remote.list().await,
        }
    }

    async fn call(&self, name: &str, arguments: Map<String, Json>) -> Result<Answer, Fault> {
        match self {
            Source::Remote(remote) => remote.call(name, arguments).await,
            Source::Local(service) => {
                let definitions = service.definitions();
                let order = Order::new(definitions.tool(name)?, definitions, arguments, Form::Text);
                service.clone().perform(order).await
            }
        }
    }
}

struct Handler {
    source: Source,
    /// A remote's, as they were at the start.
    instructions: String,
}

fn tool(ToolCard { name, description, input_schema, read_only, .. }: ToolCard) -> Tool {
    let schema = input_schema.as_object().cloned().unwrap_or_default();
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(read_only))
}

fn result(Answer { mut body, form, succeeded }: Answer) -> CallToolResult {
    let size = body.len();
    let structured =
        (form == Form::Json && size <= MAX_RESULT_BYTES).then(|| serde_json::from_str(&body).ok());
    if size > MAX_RESULT_BYTES {
        // The end stays, since that is where a run's counts and a result's guidance are.
        let head = body.floor_char_boundary(MAX_RESULT_BYTES - 2000);
        let tail = body.floor_char_boundary(size - 1500);
        let note = format!(
            "\n[{} of {size} bytes are left out here. Ask for less: filter, or set a limit.]\n",
            tail - head
        );
        body.replace_range(head..tail, &note);
    }
    let content = vec![ContentBlock::text(body.trim_end())];
    let mut result =
        if succeeded { CallToolResult::success(content) } else { CallToolResult::error(content) };
    result.structured_content = structured.flatten();
    result
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let instructions = match &self.source {
            Source::Local(service) => service.tool_list().instructions,
            Source::Remote(_) => self.instructions.clone(),
        };
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("rowmake", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let list = self.source.list().await.map_err(|fault| ErrorData::internal_error(fault.text(), None))?;
        Ok(ListToolsResult::with_all_items(list.tools.into_iter().map(tool).collect()))
    }

    /// Every fault is a result, which the model gets to read, and never an error of the protocol.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.source.call(&request.name, request.arguments.unwrap_or_default());
        let answer = context.ct.run_until_cancelled(call).await;
        let answer = answer.unwrap_or_else(|| Err(Fault::new(400, "CANCELLED", "the call was cancelled")));
        let refused = |fault: Fault| Answer { body: fault.text(), form: Form::Text, succeeded: false };
        Ok(result(answer.unwrap_or_else(refused)).into())
    }
}

/// Serves until the client closes standard input.
pub async fn serve_stdio(source: Source) -> Result<()> {
    let instructions =
        source.list().await.map_err(|fault| anyhow::anyhow!("{fault}; {}", fault.hint))?.instructions;
    Handler { source, instructions }.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

/// It keeps no sessions, so a restart is nothing that a client notices.
pub fn router(service: Arc<Service>, guard: Arc<Guard>) -> Router {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(service.definitions().settings.max_body)
        // The guard checks them, just as it does for the API.
        .disable_allowed_hosts();
    let handler = move || Ok(Handler { source: Source::Local(service.clone()), instructions: String::new() });
    let transport =
        Arc::new(StreamableHttpService::new(handler, Arc::new(NeverSessionManager::default()), config));
    Router::new().fallback(async move |request: Request| {
        match guard.check_sender(request.headers()).and_then(|()| guard.check_token(request.headers())) {
            Ok(()) => transport.handle(request).await.into_response(),
            Err(fault) => http::refusal(&fault, Form::Json),
        }
    })
}
