use serde_json::{Value as Json, json};

use super::{Server, demo, send};
use crate::harness::{Output, Sandbox};

fn stories(call: impl Fn(&str, Json) -> Output) {
    let explain = |entity: Json| {
        call("explain_features_for_entity", json!({"feature_service": "fraud_model_v2", "entity": entity}))
            .exits(0)
    };
    call("list_feature_services", json!({})).exits(0).says("fraud_model_v2");
    call("resolve_card", json!({"card_id": "C-4471"})).exits(0).says("C-4471 is owned by CU-8842");
    let declined = explain(json!({"card_id": "C-4471", "customer_id": "CU-8842"}));
    declined.says("FRESH 6 / STALE 0 / MISSING 1").says("2140").says("58.2").says("unknown, not zero");

    let silent = json!({"card_id": "C-7788", "customer_id": "CU-3310"});
    call("check_feature_freshness", json!({}))
        .exits(0)
        .never_says("STALE")
        .says("proves nothing about any one entity");
    explain(silent.clone()).says("STALE 3").says("past the TTL of 2h");
    call("push_swipe", json!({"card_id": "C-7788"})).exits(0);
    explain(silent.clone()).says("FRESH 7");
    let reset = json!({"view": "card_velocity", "reset": true});
    call("trigger_materialization", reset).exits(0).says("check_feature_freshness");
    explain(silent).says("STALE 3");

    call("describe_feature_view", json!({"name": "a/b"})).exits(1).says("Available: card_velocity");
    call("resolve_card", json!({})).exits(1).says("resolve_card takes: card_id");
    call("query", json!({"query": "RETURN F := NOPE;"})).exits(1).says("UE/UNKNOWN-FEATURE");
    call("resolve", json!({})).exits(1).says("Available: list_feature_views");
}

#[test]
fn the_demos_stories_play_out() {
    let sandbox = demo();
    stories(|tool, arguments| sandbox.run(&["mcp", "--allow-writes", "call", tool, &arguments.to_string()]));
    sandbox.run(&["mcp", "demo"]).exits(0).says("C-4471 is owned by CU-8842").says("FRESH 6");
}

#[test]
fn with_a_url_it_is_only_a_client() {
    let (project, laptop) = (demo(), Sandbox::new());
    let server = Server::start(&project, &["--allow-writes"]);
    let mcp = |arguments: &[&str]| laptop.run(&[&["mcp", "--url", &server.url], arguments].concat());
    stories(|tool, arguments| mcp(&["call", "--allow-writes", tool, &arguments.to_string()]));
    let traced = mcp(&["--trace", "call", "resolve_card", r#"{"card_id": "C-4471"}"#]);
    traced
        .says(&format!("http | GET {}/cards/C-4471 200 OK", server.url))
        .says("mcp | tools/call resolve_card");
    assert_eq!(mcp(&["tools", "--json"]).exits(0).json(), project.json(&["mcp", "tools"]));
    let create = json!({"query": "CREATE FEATURES IN X AS RETURN F := 1;"}).to_string();
    mcp(&["call", "query", &create]).exits(1).says("--allow-writes");
}

#[test]
fn tools_are_annotated_and_their_output_is_bounded() {
    let sandbox = demo();
    let listing = sandbox.json(&["mcp", "tools", "--allow-writes"]);
    assert!(listing["instructions"].as_str().unwrap().contains("resolve_card"));
    let writers =
        listing["tools"].as_array().unwrap().iter().filter(|it| it["annotations"]["readOnlyHint"] == false);
    let writers: Vec<_> = writers.map(|tool| &tool["name"]).collect();
    assert_eq!(writers, ["push_features", "trigger_materialization", "query", "run", "push_swipe"]);

    let many = json!({"query": "FROM range(50000)"}).to_string();
    let output = sandbox
        .run(&["mcp", "--direct-sql", "call", "direct_sql_query", &many])
        .exits(0)
        .says("Ask for less");
    assert!(output.stdout.len() < 25_000);
    let card = sandbox.json(&["mcp", "call", "resolve_card", r#"{"card_id": "C-4471"}"#]);
    assert_eq!(card["rows"][0]["customer_id"], "CU-8842");
}

#[test]
fn the_mcp_port_speaks_streamable_http() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let arguments = json!({"query": "RETURN F := 6 * 7;", "structured": true});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "query", "arguments": arguments}});
    let request = server.client.post(&server.mcp_url).header("accept", "application/json, text/event-stream");
    assert_eq!(
        send(request.json(&call)).ok()["result"]["structuredContent"]["dataframe"],
        json!([{"F": 42}])
    );
}
