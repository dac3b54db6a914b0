//! The chat client and the tool loop, against a scripted endpoint.

use std::time::{Duration, Instant};

use rowmake::{
    graph::{Cancel, block_on},
    llm::{Client, Conversation, Ending, Endpoint, Error, Event, Limits, Model, Tool, ToolResult, Toolbox},
};
use serde_json::{Map, Value as Json, json};

use crate::mock_model::{MockModel, Response};

#[derive(Default)]
struct Counter(usize);

impl Toolbox for Counter {
    fn tools(&self) -> Vec<Tool> {
        let parameters = json!({"type": "object"});
        vec![Tool { name: "count".into(), description: "Counts".into(), parameters, answers: false }]
    }

    fn call(&mut self, _: &str, _: &Map<String, Json>) -> ToolResult {
        self.0 += 1;
        Ok(format!("count is {}", self.0))
    }
}

/// How it ended, the guardrails that acted, and how many calls were made.
fn ask(mock: &MockModel) -> (Result<Ending, Error>, Vec<String>, usize) {
    let mut client = Client::new(Endpoint::new(Some(&mock.base_url()), None).unwrap());
    (client.retries.count, client.retries.backoff) = (2, Duration::from_millis(1));
    let (model, cancel) = (Model::new(client, "mock"), Cancel::default());
    let limits = Limits { steps: 8, tokens: None, guardrails: true };
    let (mut counter, mut guardrails) = (Counter::default(), Vec::new());
    let ending = block_on(Conversation::new(&model, "Be brief.", limits, &cancel).ask(
        "How many?",
        &mut counter,
        &mut |event| {
            if let Event::Guardrail(guardrail) = event {
                guardrails.push(guardrail.to_string());
            }
        },
    ));
    (ending, guardrails, counter.0)
}

#[test]
fn results_and_reasoning_go_back_to_the_model() {
    let details = json!([{"type": "reasoning.encrypted", "data": "opaque"}]);
    let call = json!({"function": {"name": "count", "arguments": {"of": "x"}}});
    let first = Response::message(json!({"tool_calls": [call], "reasoning_details": details}));
    let mock = MockModel::script([first, Response::text("one")]);
    assert_eq!(ask(&mock).0.unwrap(), Ending::Replied);
    let second = &mock.requests()[1];
    assert_eq!(second.body["messages"][2]["reasoning_details"], details);
    assert_eq!(second.body["messages"][2]["tool_calls"][0]["id"], second.body["messages"][3]["tool_call_id"]);
    assert_eq!((second.said_by("tool"), second.tools()), (vec!["count is 1"], vec!["count"]));
    assert_eq!(second.authorization, None);
}

#[test]
fn arguments_that_were_cut_off_are_not_sent_back_as_arguments() {
    let call = json!({"id": "a", "function": {"name": "count", "arguments": "{\"of"}});
    let mock = MockModel::script([Response::message(json!({"tool_calls": [call]})), Response::text("sorry")]);
    assert_eq!(ask(&mock).2, 0);
    let second = &mock.requests()[1];
    assert_eq!(second.body["messages"][2]["tool_calls"][0]["function"]["arguments"], "{}");
    assert!(second.said_by("tool")[0].ends_with("{\"of"));
}

#[test]
fn passing_errors_are_retried_even_inside_a_200() {
    let partial = json!({"message": {"content": "half"}, "error": {"code": 502, "message": "upstream"}});
    for fault in [
        Response::error(429),
        Response::error(503),
        Response::json(200, json!({"error": {"code": 429, "message": "slow down"}})),
        Response::json(200, json!({"choices": [partial]})),
        Response::json(200, json!({"choices": [{"message": {"content": "half"}, "finish_reason": "error"}]})),
        Response::json(200, json!({"choices": [{"message": {"content": ""}}]})),
    ] {
        let recovers = MockModel::script([fault.clone(), Response::text("fine")]);
        assert_eq!((ask(&recovers).0.unwrap(), recovers.count()), (Ending::Replied, 2), "{fault:?}");
        let never = MockModel::script([fault]);
        assert!(ask(&never).0.is_err() && never.count() == 3);
    }
}

#[test]
fn lasting_errors_are_not_retried() {
    let unavailable =
        json!({"error": {"code": 503, "message": "gone", "availability": {"retryable": false}}});
    let inside = Response { status: 200, ..Response::error(402) };
    for fault in [400, 401, 402, 403]
        .map(Response::error)
        .into_iter()
        .chain([Response::json(503, unavailable), inside])
    {
        let mock = MockModel::script([fault.clone(), Response::text("fine")]);
        assert!(ask(&mock).0.is_err() && mock.count() == 1, "{fault:?}");
    }
}

#[test]
fn retry_after_is_obeyed() {
    let mock = MockModel::script([
        Response { retry_after: Some("0.2"), ..Response::error(429) },
        Response::text("fine"),
    ]);
    let start = Instant::now();
    assert!(ask(&mock).0.is_ok() && start.elapsed() >= Duration::from_millis(200));
}

#[test]
fn repeats_are_served_from_memory_until_the_tools_are_withdrawn() {
    let mock = MockModel::start(|request| match request.tools().is_empty() {
        true => Response::text("one"),
        false => Response::call("count", json!({})),
    });
    let (ending, guardrails, calls) = ask(&mock);
    assert_eq!((ending.unwrap(), calls, guardrails.len(), mock.count()), (Ending::Replied, 1, 4, 5));
    assert!(guardrails[3].contains("too many repeats"));
}

#[test]
fn a_narrated_call_is_nudged_twice_at_most() {
    let mock = MockModel::script([Response::text("Next, let's call `count` to see.")]);
    assert_eq!((ask(&mock).1.len(), mock.count()), (2, 3));
    let mock = MockModel::script([Response::text("I used count, and there are three.")]);
    assert_eq!((ask(&mock).1.len(), mock.count()), (0, 1));
}
