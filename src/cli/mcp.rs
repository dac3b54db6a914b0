//! `rowmake mcp`: the server on standard input and output, and commands that talk to one.

use std::{
    io::{Write, stdout},
    process::{Command, ExitCode},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde_json::{Map, Value as Json, json};

use super::{Session, serve::run_server};
use crate::{
    mcp::{self, Client, Remote, Source},
    ops::service::{Permissions, Service},
};

#[derive(clap::Args)]
pub struct ServerOptions {
    /// Be only a client of the `rowmake serve` at this address, with the token in ROWMAKE_TOKEN
    #[arg(long, value_name = "URL", global = true)]
    url: Option<String>,
    /// Print each call, and the HTTP request behind it, on standard error
    #[arg(long, global = true)]
    pub trace: bool,
    #[command(flatten)]
    permissions: Permissions,
}

impl ServerOptions {
    /// Starts `rowmake mcp` with these options, and connects to it.
    pub(super) fn connect(&self, session: &Session) -> Result<Client> {
        let mut server = Command::new(std::env::current_exe()?);
        let Permissions { allow_writes, direct_sql } = self.permissions;
        let switches =
            [(allow_writes, "--allow-writes"), (direct_sql, "--direct-sql"), (self.trace, "--trace")];
        server.arg("mcp").args(session.project.arguments());
        server.args(switches.iter().filter(|(is_on, _)| *is_on).map(|(_, switch)| switch));
        server.args(self.url.iter().flat_map(|url| ["--url", url]));
        Client::start(server, session.cancel.clone(), self.trace)
    }
}

/// Serve MCP on standard input and output, or try its tools
#[derive(clap::Args)]
pub struct Mcp {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tools
    Tools,
    /// Call one tool
    Call {
        tool: String,
        /// Its arguments
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Walk through the tools that read, on this project's own definitions
    Demo,
}

fn say(text: impl std::fmt::Display) {
    let _ = writeln!(stdout(), "{text}");
}

fn status(succeeded: bool) -> ExitCode {
    u8::from(!succeeded).into()
}

impl Mcp {
    pub(super) fn perform(self, session: &Session) -> Result<ExitCode> {
        match &self.action {
            None => self.serve(session),
            Some(Action::Tools) => list(&self.server.connect(session)?, session.flags.json),
            Some(Action::Demo) => demo(&self.server.connect(session)?),
            Some(Action::Call { tool, arguments }) => {
                let mut arguments: Map<String, Json> = serde_json::from_str(arguments)
                    .context(r#"the arguments must be a JSON object, such as '{"name": "value"}'"#)?;
                arguments.extend(session.flags.json.then(|| ("structured".to_owned(), true.into())));
                let outcome = self.server.connect(session)?.call(tool, arguments)?;
                match session.flags.json && serde_json::from_str::<Json>(&outcome.text).is_err() {
                    true if outcome.succeeded => say(json!({"text": outcome.text})),
                    true => say(json!({"errors": [{"message": outcome.text}]})),
                    false => say(&outcome.text),
                }
                Ok(status(outcome.succeeded))
            }
        }
    }

    fn serve(&self, session: &Session) -> Result<ExitCode> {
        let ServerOptions { url, trace, permissions } = &self.server;
        let source = match url {
            Some(url) => Source::Remote(Arc::new(Remote::new(url, permissions.allow_writes, *trace)?)),
            None => Source::Local(Arc::new(Service::open(session.project.clone(), *permissions)?)),
        };
        run_server(async {
            tokio::select! {
                served = mcp::serve_stdio(source) => served,
                () = session.cancel.until_set() => Ok(()),
            }
        })
    }
}

fn list(client: &Client, as_json: bool) -> Result<ExitCode> {
    let tools = client.tools()?;
    if as_json {
        say(json!({"instructions": client.instructions(), "tools": tools}));
        return Ok(ExitCode::SUCCESS);
    }
    let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
    let width = tools.iter().map(|tool| text(&tool["name"]).len()).max().unwrap_or(0);
    for tool in &tools {
        let access = if tool["annotations"]["readOnlyHint"] == true { "read " } else { "write" };
        let description = text(&tool["description"]);
        say(format!(
            "{:width$}  {access}  {}",
            text(&tool["name"]),
            description.split(". ").next().unwrap_or_default()
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Takes its examples from the server's own answers, so that it fits any project.
fn demo(client: &Client) -> Result<ExitCode> {
    let fields = |arguments: Json| arguments.as_object().cloned().unwrap_or_default();
    let fetch = |tool: &str, mut arguments: Json| -> Result<Json> {
        arguments["structured"] = true.into();
        Ok(serde_json::from_str(&client.call(tool, fields(arguments))?.text).unwrap_or_default())
    };
    let mut steps = Vec::new();
    let view = fetch("list_feature_views", json!({}))?["views"][0].take();
    let service = fetch("list_feature_services", json!({}))?["services"][0].take();
    if let Some((name, feature)) = view["name"].as_str().zip(view["features"][0]["name"].as_str()) {
        steps.extend([
            ("list_entities", json!({})),
            ("list_feature_views", json!({})),
            ("describe_feature_view", json!({"name": name})),
            ("search_features", json!({"query": feature.split('_').next()})),
            ("get_feature_lineage", json!({"view": name, "feature": feature})),
            ("get_feature_consumers", json!({"view": name})),
            ("check_feature_freshness", json!({})),
            ("list_feature_services", json!({})),
        ]);
        steps
            .extend(service["name"].as_str().map(|name| ("describe_feature_service", json!({"name": name}))));
    }
    // The pipeline's lookups give real keys, where their parameters have examples.
    let (tools, mut entity) = (client.tools()?, Map::new());
    for tool in tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true) {
        let parameters = fields(tool["inputSchema"]["properties"].clone());
        let example =
            |(name, schema): (&String, &Json)| Some((name.clone(), schema["examples"].get(0)?.clone()));
        let examples =
            parameters.iter().map(example).collect::<Option<Map<_, _>>>().filter(|all| !all.is_empty());
        if let Some((name, examples)) = tool["name"].as_str().zip(examples) {
            entity.extend(fields(fetch(name, examples.clone().into())?["rows"][0].take()));
            steps.push((name, examples.into()));
        }
    }
    let is_known = |key: &Json| key.as_str().is_some_and(|key| entity.contains_key(key));
    if service["keys"].as_array().is_some_and(|keys| keys.iter().all(is_known)) {
        steps
            .push(("get_online_features", json!({"feature_service": service["name"], "entities": [entity]})));
        steps.push((
            "explain_features_for_entity",
            json!({"feature_service": service["name"], "entity": entity}),
        ));
    }
    steps.push(("query", json!({"query": "RETURN GREETING := UPPER('hello'), ANSWER := 6 * 7;"})));
    if client.call("list_targets", Map::new())?.succeeded {
        steps.push(("list_targets", json!({})));
    }
    let mut succeeded = true;
    for (index, (tool, arguments)) in steps.iter().enumerate() {
        say(format!("[{}/{}] {tool} {arguments}", index + 1, steps.len()));
        let outcome = client.call(tool, fields(arguments.clone()))?;
        say(format!("{}\n", outcome.text));
        succeeded &= outcome.succeeded;
    }
    Ok(status(succeeded))
}
