//! `rowmake ask`: a host in which a model answers questions with the MCP server's tools.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::{Map, Value as Json, json};

use super::{Session, mcp::ServerOptions, session::INTERRUPTED};
use crate::{
    graph::{Stop, block_on},
    llm::{self, Conversation, Ending, Endpoint, Event, Limits, Model, Tool, ToolResult, Toolbox},
    mcp::Client,
    ops::doctor::ModelOptions,
    text,
};

/// Have a model answer a question with the project's tools
#[derive(clap::Args)]
pub struct Ask {
    /// With none, questions are read from standard input, one on each line
    question: Vec<String>,
    #[command(flatten)]
    model: ModelOptions,
    /// Offer only these tools, which helps a small model most
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tools: Vec<String>,
    /// How many replies the model may take for one question
    #[arg(long, value_name = "N", default_value = "10")]
    max_steps: std::num::NonZeroUsize,
    /// How many tokens one reply may have
    #[arg(long, value_name = "N")]
    max_tokens: Option<u32>,
    #[command(flatten)]
    server: ServerOptions,
}

struct McpTools {
    client: Client,
    tools: Vec<Tool>,
}

impl McpTools {
    fn new(client: Client, chosen: &[String]) -> Result<McpTools> {
        let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
        let tool = |tool: &Json| Tool {
            name: text(&tool["name"]),
            description: text(&tool["description"]),
            parameters: tool["inputSchema"].clone(),
            answers: false,
        };
        let mut tools: Vec<Tool> = client.tools()?.iter().map(tool).collect();
        let (chosen, names) =
            (chosen.iter().map(|name| name.trim()), tools.iter().map(|it| it.name.as_str()));
        if let Some(unknown) = chosen.clone().find(|name| names.clone().all(|known| known != *name)) {
            bail!(
                "there is no tool `{unknown}` (those that write need --allow-writes){}",
                text::suggest(unknown, names)
            );
        }
        tools.retain(|tool| chosen.len() == 0 || chosen.clone().any(|name| name == tool.name));
        Ok(McpTools { client, tools })
    }
}

impl Toolbox for McpTools {
    fn tools(&self) -> Vec<Tool> {
        self.tools.clone()
    }

    fn call(&mut self, name: &str, arguments: &Map<String, Json>) -> ToolResult {
        match self.client.call(name, arguments.clone()) {
            Ok(outcome) => Ok(outcome.text),
            Err(error) => error.downcast::<Stop>().map_or_else(|error| Ok(format!("error: {error:#}")), Err),
        }
    }
}

/// A model's text may hold sequences that a terminal would obey.
fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

fn note(speaker: &str, text: &str) {
    printable(text).lines().for_each(|line| drop(writeln!(io::stderr(), "{speaker} | {line}")));
}

impl Ask {
    pub(super) fn perform(self, session: &Session) -> Result<ExitCode> {
        let options = &self.model;
        let mut client =
            llm::Client::new(Endpoint::new(Some(options.base_url()), options.api_key_env.as_deref())?);
        // Somebody is waiting, and would rather hear that the endpoint is down.
        client.retries.count = 1;
        let mut model = Model::new(client, &options.model);
        model.parameters.insert("temperature".into(), 0.into());
        model.parameters.extend(self.max_tokens.map(|limit| ("max_tokens".to_owned(), limit.into())));
        let mut toolbox = McpTools::new(self.server.connect(session)?, &self.tools)?;
        let limits = Limits { steps: self.max_steps.get(), tokens: None, guardrails: true };
        let mut conversation =
            Conversation::new(&model, &toolbox.client.instructions(), limits, &session.cancel);
        let mut ask = |question: &str| self.answer(question, &mut conversation, &mut toolbox, session);
        let answered =
            if self.question.is_empty() { converse(session, ask) } else { ask(&self.question.join(" ")) };
        Ok(if session.cancel.is_set() { INTERRUPTED } else { u8::from(!answered) }.into())
    }

    fn answer(
        &self,
        question: &str,
        conversation: &mut Conversation,
        toolbox: &mut McpTools,
        session: &Session,
    ) -> bool {
        let (quiet, trace, mut calls) = (session.flags.quiet, self.server.trace, Vec::new());
        let mut observe = |event: Event| match event {
            Event::Guardrail(guardrail) => note("HOST", &guardrail.to_string()),
            Event::Calling(call) if !quiet => note("CALL", &format!("{} {}", call.name, call.arguments)),
            Event::Returned(call, result) => {
                calls.push(json!({"tool": call.name, "arguments": call.arguments, "result": result}));
                if !quiet {
                    note("TOOL", result);
                }
            }
            Event::Replied(llm::Reply { usage, .. }) if trace => {
                let (read, written, took) = (usage.input_tokens, usage.output_tokens, usage.latency_ms);
                note(" llm", &format!("{read} tokens in, {written} out ({took:.0}ms)"));
            }
            _ => {}
        };
        let earlier = conversation.messages.len();
        let problem = match block_on(conversation.ask(question, toolbox, &mut observe)) {
            Ok(Ending::Replied) if !conversation.answer().trim().is_empty() => None,
            Ok(_) => Some(
                "the model gave no answer; offer it fewer tools with --tools, or try a larger one".to_owned(),
            ),
            Err(error) => Some(error.to_string()),
        };
        if let Some(problem) = problem {
            conversation.messages.truncate(earlier);
            let _ = super::session::refuse(&anyhow::anyhow!(printable(&problem)), session.flags.json);
            return false;
        }
        let answer = conversation.answer().trim();
        let _ = match session.flags.json {
            true => writeln!(
                io::stdout(),
                "{}",
                json!({"answer": answer, "calls": calls, "usage": conversation.usage})
            ),
            false => writeln!(io::stdout(), "{}", printable(answer)),
        };
        true
    }
}

/// One conversation, until the input ends. Says whether every question was answered.
fn converse(session: &Session, mut ask: impl FnMut(&str) -> bool) -> bool {
    // Read on a thread of its own, so that Ctrl-C at the prompt is noticed.
    let (sender, lines) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let prompt = || drop(io::stdin().is_terminal().then(|| write!(io::stderr(), "> ")));
    let mut answered = true;
    prompt();
    while !session.cancel.is_set() {
        match lines.recv_timeout(Duration::from_millis(50)).as_deref().map(str::trim) {
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) | Ok("exit" | "quit") => break,
            Ok("") => {}
            Ok(question) => answered &= ask(question),
        }
        prompt();
    }
    answered
}
