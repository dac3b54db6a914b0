//! What an endpoint answered, and whether that is an answer at all.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub requests: u64,
    pub input_tokens: u64,
    /// Reasoning tokens included.
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    /// In dollars.
    pub cost: f64,
    /// Of the requests that succeeded, without the waits between tries.
    pub latency_ms: f64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        self.requests += other.requests;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.cost += other.cost;
        self.latency_ms += other.latency_ms;
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The assistant's message. `reasoning_details` is kept as it came.
    pub message: Json,
    pub usage: Usage,
    /// Who served it, from endpoints that route.
    pub provider: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
}

/// An error status, or an error inside a 200.
#[derive(Debug)]
pub(super) struct Fault {
    pub status: u16,
    pub message: String,
    pub retryable: bool,
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn transient(message: impl Into<String>) -> Fault {
        Fault { status: 0, message: message.into(), retryable: true, retry_after: None }
    }

    fn of(status: u16, error: &Json) -> Fault {
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let status = match code.and_then(|code| u16::try_from(code).ok()) {
            // OpenAI reports an empty account as a 429.
            _ if error["code"] == "insufficient_quota" => 402,
            Some(code) if status == 200 && (400..600).contains(&code) => code,
            _ => status,
        };
        let said =
            error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
        let availability = &error["availability"];
        let passing = matches!(status, 200 | 408 | 409 | 425 | 429 | 500 | 502..);
        Fault {
            status,
            message: format!("HTTP {status}: {said}"),
            retryable: status != 402 && availability["retryable"].as_bool().unwrap_or(passing),
            retry_after: availability["retry_after"]
                .as_f64()
                .and_then(|wait| Duration::try_from_secs_f64(wait).ok()),
        }
    }
}

impl Reply {
    pub(super) fn parse(status: u16, body: &[u8]) -> Result<Reply, Fault> {
        let Ok(body) = serde_json::from_slice::<Json>(body) else {
            return Err(Fault::of(
                status,
                &format!("the reply is not JSON: {}", String::from_utf8_lossy(body)).into(),
            ));
        };
        let choice = &body["choices"][0];
        if let Some(error) = [&body["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(Fault::of(status, error));
        }
        if status != 200 || choice["finish_reason"] == "error" || !choice["message"].is_object() {
            return Err(Fault::of(status, &body));
        }
        let (said, used) = (&choice["message"], &body["usage"]);
        let content = match &said["content"] {
            Json::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        let mut message = json!({"role": "assistant", "content": content});
        for name in ["reasoning", "reasoning_content", "reasoning_details"] {
            if !said[name].is_null() {
                message[name] = said[name].clone();
            }
        }
        if let Some(calls) = said["tool_calls"].as_array().filter(|calls| !calls.is_empty()) {
            message["tool_calls"] = calls.iter().enumerate().map(well_formed).collect();
        }
        let tokens = |count: &Json| count.as_u64().unwrap_or(0);
        let usage = Usage {
            requests: 1,
            input_tokens: tokens(&used["prompt_tokens"]),
            output_tokens: tokens(&used["completion_tokens"]),
            reasoning_tokens: tokens(&used["completion_tokens_details"]["reasoning_tokens"]),
            cost: used["cost"].as_f64().unwrap_or(0.0),
            latency_ms: 0.0,
        };
        // A provider that is starting up sends nothing. A model that spent tokens on nothing has answered.
        if content.is_empty() && message["tool_calls"].is_null() && usage.output_tokens == 0 {
            return Err(Fault::transient("the reply is empty"));
        }
        Ok(Reply { message, usage, provider: body["provider"].as_str().map(str::to_owned) })
    }

    pub fn text(&self) -> &str {
        self.message["content"].as_str().unwrap_or_default()
    }

    /// The message to send back. Servers refuse a history in which arguments are not JSON, as when a reply was cut off.
    pub(super) fn for_history(&self) -> Json {
        let mut message = self.message.clone();
        for (index, call) in self.tool_calls().iter().enumerate() {
            if serde_json::from_str::<serde_json::Map<_, _>>(&call.arguments).is_err() {
                message["tool_calls"][index]["function"]["arguments"] = "{}".into();
            }
        }
        message
    }

    pub fn tool_calls(&self) -> Vec<ToolCall> {
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let call = |call: &Json| ToolCall {
            id: text(&call["id"]),
            name: text(&call["function"]["name"]),
            arguments: text(&call["function"]["arguments"]),
        };
        self.message["tool_calls"].as_array().into_iter().flatten().map(call).collect()
    }
}

/// Servers leave out ids or send arguments as an object, and then refuse to be sent the same.
fn well_formed((index, call): (usize, &Json)) -> Json {
    let arguments = match &call["function"]["arguments"] {
        Json::String(text) if !text.trim().is_empty() => text.clone(),
        Json::String(_) | Json::Null => "{}".to_owned(),
        other => other.to_string(),
    };
    let mut whole = call.as_object().cloned().unwrap_or_default();
    if call["id"].as_str().is_none_or(str::is_empty) {
        whole.insert("id".into(), format!("call_{index}").into());
    }
    whole.insert("type".into(), "function".into());
    whole.insert("function".into(), json!({"name": call["function"]["name"], "arguments": arguments}));
    whole.into()
}
