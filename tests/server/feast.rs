//! Feast's routes, and the store under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use super::{Server, demo, send};
use crate::harness::eventually;

fn swipe(card: &str, count: usize) -> Json {
    let now = jiff::Timestamp::now().to_string();
    json!({"card_id": [card], "event_timestamp": [now], "txn_count_1h": [count], "txn_count_24h": [1], "amount_sum_1h": [2.0]})
}

fn counts(server: &Server, cards: &[String]) -> Json {
    let request = json!({"features": ["card_velocity:txn_count_1h"], "entities": {"card_id": cards}});
    server.post("/get-online-features", request).ok()["results"][1]["values"].take()
}

#[test]
fn reads_are_columns_with_feasts_statuses() {
    let sandbox = demo();
    let server = Server::start(&sandbox, &[]);
    let request = json!({
        "features": ["card_velocity:amount_sum_1h", "customer_profile:chargebacks_lifetime"],
        "entities": {"customer_id": ["CU-8842", "CU-4402", 7], "card": ["C-4471", "C-7788", "C-9999"]},
        "full_feature_names": true,
    });
    let reply = server.post("/get-online-features", request).says("[2140.0,42.5,null]").ok();
    let column = |name: &str| {
        let names = reply["metadata"]["feature_names"].as_array().unwrap();
        &reply["results"][names.iter().position(|it| it == name).unwrap()]
    };
    assert_eq!(column("customer_id")["values"], json!(["CU-8842", "CU-4402", "7"]));
    let amounts = column("card_velocity__amount_sum_1h");
    assert_eq!(amounts["statuses"], json!(["PRESENT", "OUTSIDE_MAX_AGE", "NOT_FOUND"]));
    assert_eq!(amounts["event_timestamps"][2], "1970-01-01T00:00:00Z");
    assert_eq!(column("customer_profile__chargebacks_lifetime")["statuses"][0], "PRESENT");
    server.post("/get-online-features", json!({"feature_service": "nope", "entities": {}})).is(404);
}

#[test]
fn writes_answer_as_feast_does() {
    let sandbox = demo();
    let server = Server::start(&sandbox, &["--allow-writes"]);
    assert_eq!(
        server.post("/push", json!({"push_source_name": "card_swipes", "df": swipe("A", 8)})).is(200).text,
        ""
    );
    let direct = json!({"feature_view_name": "card_velocity", "df": swipe("B", 9)});
    assert_eq!(server.post("/write-to-online-store", direct).ok(), Json::Null);
    server
        .post("/push", json!({"push_source_name": "nope", "df": swipe("A", 1)}))
        .is(422)
        .says("card_swipes");

    let (early, late) = ("2020-01-01T00:00:00Z", "2040-01-01T00:00:00");
    assert_eq!(server.post("/materialize", json!({"start_ts": early, "end_ts": late})).ok(), Json::Null);
    server.post("/materialize", json!({"start_ts": late, "end_ts": early})).is(422);
    assert_eq!(counts(&server, &["A".into(), "B".into()]), json!([8, 9]));

    sandbox.run(&["features", "reset", "--all"]).exits(0);
    let request = json!({"end_ts": late, "feature_views": ["card_velocity"]});
    server.post("/materialize-incremental?async=true", request).is(202).says("accepted");
    eventually("it is loaded", || counts(&server, &["C-4471".into()]) == json!([7]));
}

#[test]
fn sixteen_clients_pushing_during_materializes_lose_nothing() {
    let sandbox = demo();
    let (server, done) = (&Server::start(&sandbox, &["--allow-writes"]), &AtomicBool::new(false));
    std::thread::scope(|threads| {
        let push = |client: usize| {
            move || {
                let mut cards = Vec::new();
                while cards.len() < 5 || !done.load(Relaxed) {
                    let card = format!("P-{client}-{}", cards.len());
                    let to = ["online", "online_and_offline"][client % 2];
                    let push =
                        json!({"push_source_name": "card_swipes", "df": swipe(&card, cards.len()), "to": to});
                    server.post("/push", push).is(200);
                    cards.push(card);
                }
                cards
            }
        };
        let clients: Vec<_> = (0..16).map(|client| threads.spawn(push(client))).collect();
        let rebuild = |_| server.post("/run", json!({"targets": ["fraud_demo"], "force": true}));
        let runs: Vec<_> = (0..2).map(rebuild).collect();
        done.store(true, Relaxed);
        runs.into_iter().for_each(|run| assert_eq!(run.ok()["summary"]["ran"], 3));
        for cards in clients.into_iter().map(|client| client.join().unwrap()) {
            assert_eq!(counts(server, &cards), Json::from_iter(0..cards.len()));
        }
    });
}

#[test]
fn reads_go_on_while_slow_queries_take_every_turn() {
    let sandbox = demo();
    sandbox.write("pipelines/serve.yaml", "serve: {direct_sql: true, query_timeout: 10m}");
    let server = Server::start(&sandbox, &[]);
    let start = |text: &str| {
        let request = server.posting("/direct_sql_query", &json!({"query": text}));
        super::wait(async move { Some(tokio::spawn(request.send())) }).unwrap()
    };
    let slow: Vec<_> = (0..4).map(|_| start("SELECT sum(hash(range)) FROM range(1e15::BIGINT)")).collect();
    let quick = || server.posting("/query", &json!({"query": "RETURN F := 1;"}));
    let patience = std::time::Duration::from_millis(500);
    eventually("every turn is taken", || {
        let request = quick().timeout(patience);
        super::wait(async move { request.send().await }).is_err()
    });
    (0..50).for_each(|_| assert_eq!(counts(&server, &["C-4471".into()]), json!([7])));
    assert!(slow.iter().all(|query| !query.is_finished()));
    // Their clients hang up, which frees the turns.
    slow.iter().for_each(|query| query.abort());
    send(quick()).is(200);
}
