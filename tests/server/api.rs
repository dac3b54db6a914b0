use serde_json::{Value as Json, json};

use super::{Server, demo, inline, send, wait};
use crate::harness::{Sandbox, eventually};

const SHOP: &str = "\
# shop_tables
statement ok
CREATE TABLE items AS SELECT 1 AS id, 5 AS price;

# shop_features
# depends: shop_tables
statement ok
CREATE FEATURES IN SHOP AS RETURN TAX := 2;

# shop_sale
# depends: shop_features
statement ok
UPDATE items SET price = 4;

query I
SELECT price FROM items;
----
4

# shop_teardown
# depends: shop_sale
statement ok
DROP TABLE items;
";

#[test]
fn the_featureql_tools_answer_as_the_command_line_does() {
    let sandbox = Sandbox::with_pipeline("targets: {}");
    let server = Server::start(&sandbox, &["--allow-writes"]);
    let reply = server
        .post("/query", json!({"query": "RETURN F := 1;", "backend": "duckdb", "structured": true}))
        .ok();
    assert_eq!((&reply["dataframe"], &reply["errors"]), (&json!([{"F": 1}]), &json!([])));
    server.run("/query", "CREATE FEATURES IN SHOP AS RETURN TAX := 2;");
    for (route, command) in [("/translate", "translate"), ("/validate", "validate")] {
        assert_eq!(
            server.run(route, "RETURN F := SHOP.TAX;"),
            sandbox.json(&[command, "RETURN F := SHOP.TAX;"])
        );
    }
    let described = server.post("/describe", json!({"prefixes": ["SHOP"], "structured": true})).ok();
    assert_eq!(described, sandbox.json(&["describe", "SHOP"]));
    assert_eq!(server.run("/diagnose", "RETURN F := 1;")["failed_step"], Json::Null);

    let plain = server.post("/query", json!({"query": "RETURN F := 42;", "debug": "on"})).ok();
    assert!(plain["text"].as_str().unwrap().contains("42") && plain.get("dataframe").is_none(), "{plain}");
    assert!(sandbox.read(plain["debug_log"].as_str().unwrap()).contains("formatted_featureql"));
}

#[test]
fn errors_have_one_shape() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let error = &server.run("/query", "RETURN F := NOPE;")["errors"][0];
    assert_eq!(
        (&error["code"], &error["location"]),
        (&json!("UE/UNKNOWN-FEATURE"), &json!([{"line": 1, "column": 13}]))
    );
    for body in [json!({}), json!({"query": 1}), json!({"query": "", "bakend": "x"}), json!([1])] {
        server.post("/query", body).is(422).says("VALIDATION-ERROR");
    }
    server.post("/sltest", json!({"where": "TRUE", "source": "SHOW DOCS"})).is(422).says("VALIDATION-ERROR");
    server.post("/query", json!({"query": "RETURN F := 1;", "backend": "duck"})).is(400).says("duckdb");
    server.get("/capabilites").is(404).says("/capabilities");
    assert_eq!(server.get("/query").is(405).headers["allow"], "POST");
}

#[test]
fn setup_stays_loaded_whether_or_not_it_was_cached() {
    let sandbox = Sandbox::with_pipeline("serve: {direct_sql: true}");
    sandbox.write("tests/shop.slt", SHOP);
    let prices = |server: &Server| server.run("/direct_sql_query", "FROM items")["dataframe"].clone();
    for (ran, cached) in [(4, 0), (0, 4)] {
        let server = Server::start(&sandbox, &[]);
        assert_eq!(prices(&server), json!([]));
        for (ran, cached) in [(ran, cached), (0, 4)] {
            let reply = server.post("/sltest", json!({"paths": ["tests"]})).never_says("warnings").ok();
            assert_eq!(
                (&reply["summary"]["ran"], &reply["summary"]["cached"]),
                (&json!(ran), &json!(cached))
            );
        }
        assert_eq!(prices(&server), json!([{"id": 1, "price": 5}]));
        assert_eq!(server.run("/query", "RETURN F := SHOP.TAX;")["dataframe"], json!([{"F": 2}]));
    }
    let server = Server::start(&sandbox, &[]);
    server.post("/sltest", json!({"paths": ["tests"]})).ok();
    sandbox.edit("tests/shop.slt", "5 AS price", "6 AS price");
    server.post("/sltest", json!({"paths": ["tests"]})).ok();
    assert_eq!(prices(&server), json!([{"id": 1, "price": 6}]));
    assert!(!sandbox.exists(".rowmake/catalog.json"));
}

#[test]
fn tests_come_from_the_corpus_or_from_the_request() {
    let sandbox = Sandbox::with_pipeline("backends: {second: {kind: duckdb}}");
    let server = Server::start(&sandbox, &[]);
    let corpus =
        server.post("/sltest", json!({"where": "NAME LIKE '%array%#%'", "halt_on_fail": false})).ok();
    assert!(corpus["summary"]["ran"].as_u64() > Some(0) && corpus["summary"]["failed"] == 0, "{corpus}");
    let test =
        |expected: &str| inline(&format!("query A:I,B:I\nSELECT A := 1, B := A + 1;\n----\n1\t{expected}\n"));
    assert_eq!(server.post("/sltest", test("3")).ok()["results"][0]["status"], "FAIL");
    let both = server.post("/sltest_multi", test("2")).ok();
    for backend in ["duckdb", "second"] {
        assert_eq!(both["backends"][backend]["results"][0]["status"], "PASS");
    }
    let lines = server.post("/sltest_stream", test("2")).is(200).text;
    let events: Vec<Json> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Vec::from_iter(events.iter().map(|it| &it["event"])), ["planned", "result", "done"]);
    send(server.posting("/sltest_stream", &test("2")).header("accept", "text/event-stream")).says("data: {");
    server.post("/sltest_stream", json!({"where": "NOPE"})).is(422).says("UE/");
}

#[test]
fn a_run_streams_its_progress_and_stops_when_its_client_leaves() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
           first: {run: echo a > a.txt, outputs: [a.txt]}
           endless: {run: 'echo $$ > pid; exec sleep 600', deps: [first]}",
    );
    let server = Server::start(&sandbox, &["--allow-writes"]);
    assert_eq!(server.get("/targets").ok(), sandbox.json(&["list"]));
    assert_eq!(server.post("/plan", json!({"targets": ["first"]})).ok()["summary"]["will_run"], 1);
    assert!(!sandbox.exists("a.txt"));

    let request = server.posting("/run_stream", &json!({"targets": ["endless"]}));
    let response = wait(async move {
        let (mut response, mut seen) = (request.send().await.unwrap(), Vec::new());
        while !String::from_utf8_lossy(&seen).contains(r#""event":"result","name":"first""#) {
            seen.extend(response.chunk().await.unwrap().unwrap());
        }
        response
    });
    eventually("the command starts", || sandbox.exists("pid") && sandbox.read("pid").ends_with('\n'));
    drop(response);
    let pid: i32 = sandbox.read("pid").trim().parse().unwrap();
    // SAFETY: signal 0 only asks whether the process is there.
    eventually("the command is stopped", || unsafe { libc::kill(pid, 0) } != 0);
    assert_eq!(server.post("/run", json!({"targets": ["first"]})).ok()["summary"]["cached"], 1);
    send(server.posting("/why", &json!({"target": "first"})).header("accept", "text/plain"))
        .says("first is up to date");
}

#[test]
fn the_catalog_lineage_health_and_values_have_routes() {
    let sandbox = demo();
    let server = Server::start(&sandbox, &[]);
    for (route, expected) in [
        ("/entities", "customer_id"),
        ("/data-sources", "card_swipes"),
        ("/feature-views", "customer_profile"),
        ("/feature-views/card_velocity", "txn_count_24h"),
        ("/feature-services", "fraud_model_v2"),
        ("/feature-services/fraud_model_v2", "home_country"),
        ("/features/search?q=last+hour", "amount_sum_1h"),
        ("/cards/C%2D4471", "CU-8842"),
        ("/features/card_velocity/txn_count_1h/lineage", "fraud_model_v2"),
        ("/feature-views/card_velocity/consumers", "push_swipe"),
        ("/feature-views/card_velocity/freshness", "FRESH"),
        ("/health/materialization?views=card_velocity&views=customer_profile", "proves nothing"),
        ("/openapi.json", "/cards/{card_id}"),
        ("/docs", "docs.js"),
    ] {
        server.get(route).is(200).says(expected);
    }
    server.get("/feature-views/cards").is(404).says("Available: card_velocity, customer_profile");
    server.get("/cards/C-9999").is(404).says("There is no card C-9999");
    let stale = json!({"features": ["card_velocity"], "entity": {"card_id": "C-7788"}});
    assert_eq!(server.post("/features/explain", stale).ok()["summary"]["stale"], 3);
    let half = json!({"feature_service": "fraud_model_v2", "entities": [{"card_id": "C-4471"}]});
    server.post("/features/online", half).is(422).says("Keys needed: card_id, customer_id");
}

#[test]
fn edits_are_picked_up_and_a_broken_one_changes_nothing() {
    let sandbox = demo();
    let server = Server::start(&sandbox, &[]);
    sandbox.edit("pipelines/fraud.yaml", "/cards/{card_id}", "/owners/{card_id}");
    server.get("/owners/C-4471").is(200);
    sandbox.edit("pipelines/fraud.yaml", "ttl: 2h", "ttl: 9h");
    let read = json!({"features": ["card_velocity"], "entity": {"card_id": "C-7788"}});
    eventually("reads see it", || {
        server.post("/features/explain", read.clone()).ok()["summary"]["fresh"] == 3
    });

    sandbox.write("pipelines/more.yaml", "features: {services: {other: [nope]}}");
    server.post("/admin/reload", json!({})).is(409).says("pipelines/more.yaml:1");
    server.get("/owners/C-4471").is(200);
    server.get("/capabilities").says("pipelines/more.yaml:1");
    sandbox.remove("pipelines/more.yaml");
    server.post("/admin/reload", json!({})).is(200);
    assert_eq!(server.get("/capabilities").ok()["definitions_error"], Json::Null);
}

#[test]
fn a_serving_backend_answers_from_the_online_store_and_lists_its_executors() {
    let sandbox = super::demo();
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let executors = json!({"cache": {"url": format!("redis://{}", unused.local_addr().unwrap())}});
    let pipeline =
        json!({"backends": {"serving": {"executors": executors}}, "serve": {"backends": ["serving"]}});
    sandbox.write("pipelines/serving.yaml", pipeline.to_string());
    let server = Server::start(&sandbox, &[]);
    assert_eq!(server.get("/capabilities").ok()["serving_executors"], json!(["cache"]));
    let query = "DEFINE K := INPUT(VARCHAR),
        V := EXTERNAL_COLUMNS(card_id VARCHAR BIND TO K, txn_count_1h BIGINT FROM VIEW(card_velocity))
        RETURN N := V[txn_count_1h] FOR K := BIND_VALUE('C-4471')";
    let reply = server.post("/query", json!({"query": query, "backend": "serving", "structured": true})).ok();
    assert_eq!(reply["dataframe"], json!([{"N": 7}]), "{reply}");
    assert!(server.run("/query", query).to_string().contains("outside the sandbox"));
}
