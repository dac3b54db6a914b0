//! The tool loop: ask, run the calls, hand back their results, until the model has answered.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use rustc_hash::FxHashMap;
use serde_json::{Map, Value as Json, json};

use super::{Client, Error, Recordings, Reply, ToolCall, Usage};
use crate::{
    cache::Digest,
    graph::{Cancel, Stop},
    text,
};

const MAX_NUDGES: usize = 2;
const MAX_REPEATS: usize = 3;
const MAX_CALLS_IN_A_REPLY: usize = 64;

#[derive(Debug, Clone)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Json,
    /// It is how the model answers, so it stays when the other tools are withdrawn.
    pub answers: bool,
}

pub type ToolResult = Result<String, Stop>;

pub trait Toolbox: Send {
    fn tools(&self) -> Vec<Tool>;

    /// `name` is one of the tools, but `arguments` need not fit it. The model is told of a failure in the text.
    fn call(&mut self, name: &str, arguments: &Map<String, Json>) -> ToolResult;

    /// Whether the calls so far have answered the question.
    fn is_done(&self) -> bool {
        false
    }

    /// What results depend on besides the conversation. A recorded result is used while this is the same.
    fn identity(&self) -> Digest {
        Digest::default()
    }

    /// Stands in for a call whose result is recorded, to repeat what it did to the toolbox.
    fn replay(&mut self, name: &str, arguments: &Map<String, Json>) -> Result<(), Stop> {
        self.call(name, arguments).map(drop)
    }
}

pub struct Model {
    pub client: Client,
    pub id: String,
    /// Further fields of each request, such as `temperature` and `reasoning`.
    pub parameters: Map<String, Json>,
    pub recordings: Option<Arc<Recordings>>,
}

impl Model {
    pub fn new(client: Client, id: &str) -> Model {
        Model { client, id: id.to_owned(), parameters: Map::new(), recordings: None }
    }

    fn recorded<T: serde::de::DeserializeOwned>(&self, key: Digest) -> Result<Option<T>, Error> {
        self.recordings.as_ref().map_or(Ok(None), |all| all.get(key)).map_err(Error::Recording)
    }

    fn record<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        key: Digest,
        value: T,
    ) -> Result<T, Error> {
        match &self.recordings {
            Some(all) => all.keep(key, value).map_err(Error::Recording),
            None => Ok(value),
        }
    }
}

/// For each question.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Replies. The last is asked for with only the tools that answer.
    pub steps: usize,
    /// Input and output tokens, summed over the requests.
    pub tokens: Option<u64>,
    /// Answer repeated calls from memory, and nudge a model that describes a call instead of making it.
    pub guardrails: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// With a message that calls no tool.
    Replied,
    /// The toolbox has its answer.
    Done,
    OutOfSteps,
    OutOfTokens,
}

#[derive(Debug, thiserror::Error)]
pub enum Guardrail<'a> {
    #[error("{0} was already called with these arguments; its result is served from memory")]
    Repeated(&'a str),
    #[error("the model described a call to {0} instead of making it; nudged")]
    Nudged(&'a str),
    #[error("tools withdrawn ({0}); the model must answer from what it has")]
    Withdrawn(&'static str),
}

pub enum Event<'a> {
    Replied(&'a Reply),
    Calling(&'a ToolCall),
    Returned(&'a ToolCall, &'a str),
    Guardrail(Guardrail<'a>),
}

pub struct Conversation<'a> {
    /// In the wire format.
    pub messages: Vec<Json>,
    pub usage: Usage,
    /// Conversations that differ only in this get replies of their own.
    pub repeat: u32,
    model: &'a Model,
    limits: Limits,
    cancel: &'a Cancel,
}

impl<'a> Conversation<'a> {
    pub fn new(model: &'a Model, system: &str, limits: Limits, cancel: &'a Cancel) -> Conversation<'a> {
        let messages =
            Vec::from_iter((!system.is_empty()).then(|| json!({"role": "system", "content": system})));
        Conversation { messages, usage: Usage::default(), repeat: 1, model, limits, cancel }
    }

    /// The text of the model's last message.
    pub fn answer(&self) -> &str {
        let last = self.messages.iter().rfind(|message| message["role"] == "assistant");
        last.and_then(|message| message["content"].as_str()).unwrap_or_default()
    }

    pub async fn ask(
        &mut self,
        question: &str,
        toolbox: &mut dyn Toolbox,
        observe: &mut (dyn FnMut(Event) + Send),
    ) -> Result<Ending, Error> {
        self.say(question);
        let mut tools = toolbox.tools();
        let mut remembered = FxHashMap::<(String, String), String>::default();
        let (mut repeats, mut nudges, mut tokens) = (0, 0, 0u64);
        for step in 1..=self.limits.steps {
            let is_last = step == self.limits.steps;
            if (is_last || repeats >= MAX_REPEATS) && tools.iter().any(|tool| !tool.answers) {
                tools.retain(|tool| tool.answers);
                observe(Event::Guardrail(Guardrail::Withdrawn(if is_last {
                    "last step"
                } else {
                    "too many repeats"
                })));
                if step > 1 {
                    self.say("Stop exploring, and give your final answer now from what you have.");
                }
            }
            let (key, reply) = self.reply(&tools).await?;
            observe(Event::Replied(&reply));
            tokens =
                tokens.saturating_add(reply.usage.input_tokens).saturating_add(reply.usage.output_tokens);
            let calls = reply.tool_calls();
            for (index, call) in calls.iter().enumerate() {
                observe(Event::Calling(call));
                let result = match arguments(call, index, &tools) {
                    Err(refusal) => refusal,
                    Ok(arguments) => {
                        let same = (call.name.clone(), canonical(&arguments));
                        if let Some(result) = remembered.get(&same).filter(|_| self.limits.guardrails) {
                            repeats += 1;
                            observe(Event::Guardrail(Guardrail::Repeated(&call.name)));
                            format!("You already made this call; do not repeat it. Its result was:\n{result}")
                        } else {
                            let key = Digest::of_parts([
                                &key.0[..],
                                &toolbox.identity().0,
                                &(index as u64).to_le_bytes(),
                            ]);
                            let result = self.run(key, &call.name, &arguments, toolbox)?;
                            remembered.insert(same, result.clone());
                            result
                        }
                    }
                };
                observe(Event::Returned(call, &result));
                self.messages.push(json!({"role": "tool", "tool_call_id": call.id, "content": result}));
            }
            if toolbox.is_done() {
                return Ok(Ending::Done);
            }
            if calls.is_empty() {
                let may_nudge = self.limits.guardrails && nudges < MAX_NUDGES;
                let Some(tool) = may_nudge.then(|| narrated(reply.text(), &tools)).flatten() else {
                    return Ok(Ending::Replied);
                };
                nudges += 1;
                observe(Event::Guardrail(Guardrail::Nudged(tool)));
                self.say(&format!("Do not describe the call to {tool}: make it now."));
            }
            if self.limits.tokens.is_some_and(|limit| tokens >= limit) {
                return Ok(Ending::OutOfTokens);
            }
        }
        Ok(Ending::OutOfSteps)
    }

    fn say(&mut self, text: &str) {
        self.messages.push(json!({"role": "user", "content": text}));
    }

    /// The next reply, with the key that it is recorded under: the endpoint, the request and the repeat.
    async fn reply(&mut self, tools: &[Tool]) -> Result<(Digest, Reply), Error> {
        let model = self.model;
        let mut body = json!({"model": model.id, "messages": self.messages});
        if !tools.is_empty() {
            let offer = |Tool { name, description, parameters, .. }: &Tool| json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}});
            body["tools"] = tools.iter().map(offer).collect();
        }
        model.parameters.iter().for_each(|(name, value)| body[name] = value.clone());
        let body = body.to_string();
        let address = model.client.endpoint.address();
        let key = Digest::of_parts([address.as_bytes(), body.as_bytes(), &self.repeat.to_le_bytes()]);
        let reply: Reply = match model.recorded(key)? {
            Some(reply) => reply,
            None => model.record(key, model.client.complete(&body, self.cancel).await?)?,
        };
        self.usage += reply.usage;
        self.messages.push(reply.for_history());
        Ok((key, reply))
    }

    fn run(
        &self,
        key: Digest,
        name: &str,
        arguments: &Map<String, Json>,
        toolbox: &mut dyn Toolbox,
    ) -> Result<String, Error> {
        match self.model.recorded(key)? {
            Some(result) => Ok(toolbox.replay(name, arguments).map(|()| result)?),
            None => self.model.record(key, toolbox.call(name, arguments)?),
        }
    }
}

/// A call's arguments, or what to tell the model instead of making it.
fn arguments(call: &ToolCall, index: usize, tools: &[Tool]) -> Result<Map<String, Json>, String> {
    if index >= MAX_CALLS_IN_A_REPLY {
        return Err(format!("error: a message may make at most {MAX_CALLS_IN_A_REPLY} calls"));
    }
    if !tools.iter().any(|tool| tool.name == call.name) {
        let others = text::suggest(&call.name, tools.iter().map(|tool| tool.name.as_str()));
        return Err(format!("error: there is no tool `{}`{others}", call.name));
    }
    serde_json::from_str(&call.arguments)
        .map_err(|error| format!("error: the arguments are not a JSON object ({error}): {}", call.arguments))
}

fn canonical(arguments: &Map<String, Json>) -> String {
    let mut sorted = Json::from(arguments.clone());
    sorted.sort_all_objects();
    sorted.to_string()
}

/// The tool that a message says it is about to call.
fn narrated<'t>(message: &str, tools: &'t [Tool]) -> Option<&'t str> {
    static INTENT: LazyLock<Regex> = LazyLock::new(|| {
        let subject =
            r"let['’]?s|let (?:me|us)|(?:i|we)(?:['’]ll| will| need to| should| am going to| are going to)";
        Regex::new(&format!(r"(?i)\b(?:{subject})\b[^.\n]*\b(?:call|use|run|invoke|try)\b[^.\n]*"))
            .expect("a valid pattern")
    });
    let mut words = INTENT
        .find_iter(message)
        .flat_map(|intent| intent.as_str().split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    words.find_map(|word| tools.iter().find(|tool| tool.name == word)).map(|tool| tool.name.as_str())
}
