//! Ctrl-C stops work that would otherwise go on for hours.

use std::{
    io::Write,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    eval::pets,
    harness::{Output, Sandbox, eventually, is_alive, signal},
    mock_model::{MockModel, Response},
};

const ENDLESS: &str = "SELECT max(hash(i)) FROM range(10000000000000) t(i)";

#[track_caller]
fn stops_once(mut child: Child, is_under_way: impl Fn(&Child) -> bool) {
    eventually("the work starts", || child.try_wait().unwrap().is_some() || is_under_way(&child));
    if child.try_wait().unwrap().is_none() {
        signal(&child, libc::SIGINT);
    }
    let patience = Instant::now() + Duration::from_secs(30);
    while child.try_wait().unwrap().is_none() && Instant::now() < patience {
        std::thread::sleep(Duration::from_millis(5));
    }
    // So that a failure leaves nothing running.
    child.kill().unwrap();
    Output::of(child).exits(130);
}

/// Whether it has used more processor time than starting takes.
fn is_busy(child: &Child) -> bool {
    let state = std::fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    let ticks = state.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap();
    ticks.parse::<u64>().unwrap() > 50
}

#[test]
fn queries_stop() {
    let source =
        json!({"sql": format!("SELECT 'a' AS id, now() AS event_timestamp, ({ENDLESS})::DOUBLE AS n")});
    let view = json!({"entities": ["e"], "source": source, "features": {"n": "DOUBLE"}});
    let pipeline = json!({
        "features": {
            "entities": {"e": {"key": "id"}}, "views": {"v": view}, "lookups": {"slow": {"sql": ENDLESS}},
        },
        "targets": {
            "export": {"sql": ENDLESS, "outputs": ["a.csv"]},
            "online": {"materialize": ["v"]},
            "train": {"training_set": ["v"], "requests": source, "outputs": ["b.parquet"], "full_names": true},
        },
    });
    let sandbox = Sandbox::with_pipeline(&pipeline.to_string());
    sandbox.write("snippet.slt", format!("# a\n# depends:\nstatement ok\n{ENDLESS}\n"));
    sandbox.write("classic.test", format!("query I\n{ENDLESS}\n----\n1\n"));
    let featureql = format!("DEFINE N := INPUT(DOUBLE) RETURN N FOR N := BIND_SQL({ENDLESS})");
    let commands: [&[&str]; 9] = [
        &["export"],
        &["online"],
        &["train"],
        &["slt", "snippet.slt"],
        &["slt", "classic.test"],
        &["sql", ENDLESS],
        &["query", &featureql],
        &["diagnose", &featureql],
        &["features", "call", "slow"],
    ];
    for arguments in commands {
        println!("{arguments:?}");
        stops_once(sandbox.spawn(arguments), is_busy);
    }
}

#[test]
fn a_commands_children_stop_even_if_they_ignore_signals() {
    let sandbox = Sandbox::with_pipeline(
        "targets: {t: {run: 'trap \"\" INT TERM; sleep 300 & echo $! > draft; mv draft pid; wait'}}",
    );
    stops_once(sandbox.spawn(&[]), |_| sandbox.exists("pid"));
    eventually("the grandchild ends", || !is_alive(&sandbox.read("pid")));
}

#[test]
fn a_wait_for_a_model_stops() {
    let mock = MockModel::start(|_| {
        std::thread::sleep(Duration::from_secs(120));
        Response::error(500)
    });
    let (sandbox, url) = (pets(), mock.base_url());
    let models = json!([{"id": "m", "base_url": url}]);
    let campaign = json!({"suite": "pets", "profiles": ["sql"], "tasks": ["T1"], "models": models});
    sandbox.write("campaigns/c.json", campaign.to_string());
    let commands: [&[&str]; 3] =
        [&["eval", "run", "c"], &["sql2fql", "run", "c"], &["ask", "Why?", "--base-url", &url]];
    for (earlier, arguments) in commands.into_iter().enumerate() {
        stops_once(sandbox.spawn(arguments), |_| mock.count() > earlier);
    }
}

#[test]
fn a_wait_for_standard_input_stops() {
    let sandbox = Sandbox::new();
    for arguments in [&["query", "-"][..], &["features", "push", "swipes", "-"]] {
        let mut child = sandbox.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        // More than a pipe holds, so this returns only once rowmake is reading.
        input.write_all(&vec![b' '; 4 << 20]).unwrap();
        stops_once(child, |_| true);
    }
}

#[test]
fn a_push_and_an_import_stop_and_write_nothing() {
    let sandbox = Sandbox::with_pipeline(
        "features: {entities: {e: {key: id}}, views: {v: {entities: [e], push: p, features: {n: BIGINT}}}}",
    );
    let rows =
        "SELECT i::VARCHAR AS id, DATE '2026-01-01' AS event_timestamp, i AS n FROM range(1000000) t(i)";
    sandbox.json(&["sql", rows, "--output", "rows.csv"]);
    let is_reading = |_: &Child| std::fs::read_dir(sandbox.path("../tmp")).unwrap().count() > 0;
    stops_once(sandbox.spawn(&["features", "push", "p", "rows.csv"]), is_reading);
    sandbox.run(&["features", "get", "v", "id=0"]).says("ENTITY_NOT_FOUND");
    stops_once(sandbox.spawn(&["eval", "import", "tpch", "--scale", "10"]), is_busy);
    assert!(!sandbox.exists("benchmarks/tpch"));
}
