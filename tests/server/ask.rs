use std::{io::Write, process::Stdio};

use serde_json::json;

use super::demo;
use crate::{
    harness::{Output, Sandbox},
    mock_model::{MockModel, Response},
};

fn ask(sandbox: &Sandbox, mock: &MockModel, options: &[&str]) -> Output {
    sandbox.run(&[&["ask", "Who owns C-4471?", "--base-url", &mock.base_url()], options].concat())
}

fn resolve(card: &str) -> Response {
    Response::call("resolve_card", json!({"card_id": card}))
}

#[test]
fn the_model_gets_the_servers_instructions_and_tools() {
    let (sandbox, mock) = (demo(), MockModel::script([resolve("C-4471"), Response::text("CU-8842 does.")]));
    let output = ask(&sandbox, &mock, &["--tools", "resolve_card,list_entities", "--quiet"]).exits(0);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("CU-8842 does.\n", ""));
    let last = &mock.requests()[1];
    assert_eq!(last.said_by("system"), [sandbox.json(&["mcp", "tools"])["instructions"].as_str().unwrap()]);
    assert_eq!(last.tools(), ["list_entities", "resolve_card"]);
    assert_eq!(last.said_by("tool"), ["C-4471 is owned by CU-8842"]);
    ask(&sandbox, &mock, &["--tools", "resolve_cart"]).exits(2).says("did you mean `resolve_card`");
}

#[test]
fn a_repeated_call_is_served_from_memory() {
    let mock = MockModel::script([resolve("C-4471"), resolve("C-4471"), Response::text("CU-8842")]);
    let output = ask(&demo(), &mock, &["--trace"]).exits(0).says("HOST | resolve_card was already called");
    assert_eq!(output.stderr.matches("mcp | tools/call").count(), 1);
    assert!(mock.requests()[2].said_by("tool")[1].contains("CU-8842"));
}

#[test]
fn a_model_that_narrates_is_nudged_twice_at_most() {
    let mock = MockModel::start(|_| Response::text("Next, let's call resolve_card."));
    let output = ask(&demo(), &mock, &[]).exits(0);
    assert_eq!((output.stderr.matches("HOST | the model described a call").count(), mock.count()), (2, 3));
}

#[test]
fn tools_are_withdrawn_on_the_last_step_or_after_three_repeats() {
    let sandbox = demo();
    for (cards, reason) in [(usize::MAX, "last step"), (1, "too many repeats")] {
        let mock = MockModel::start(move |request| match request.tools().is_empty() {
            true => Response::text("I give up."),
            false => resolve(&format!("C-{}", request.index % cards)),
        });
        let output = ask(&sandbox, &mock, &["--max-steps", "6"]).exits(0);
        assert_eq!(output.says(&format!("HOST | tools withdrawn ({reason})")).stdout, "I give up.\n");
    }
}

#[test]
fn questions_on_standard_input_are_one_conversation() {
    let mock = MockModel::script([Response::text("one"), Response::error(400), Response::text("three")]);
    let sandbox = Sandbox::new();
    let mut child =
        sandbox.command(&["ask", "--base-url", &mock.base_url()]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"first\n\nsecond\nthird\n").unwrap();
    assert_eq!(Output::of(child).exits(1).stdout, "one\nthree\n");
    assert_eq!(mock.requests()[2].said_by("user"), ["first", "third"]);
}
