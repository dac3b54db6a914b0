//! FeatureQL over feature views, Redis and PostgreSQL.

use serde_json::{Value as Json, json};

use super::{CARDS, Online, PIPELINE, Project, demo::demo};
use crate::harness::{Sandbox, eventually, repository, signal};

on_both_stores!(the_fraud_features_are_equal_offline_and_online, a_test_that_reads_a_view_is_never_cached);

const FRAUD: &str = "
DEFINE
    CARD_ID := INPUT(VARCHAR),
    CARD := EXTERNAL_COLUMNS(card_id VARCHAR BIND TO CARD_ID, customer_id VARCHAR FROM 'out/fraud/cards.parquet')
RETURN
    CARD_ID,
    V := EXTERNAL_COLUMNS(
        card_id VARCHAR BIND TO CARD_ID, txn_count_1h BIGINT, txn_count_24h BIGINT, amount_sum_1h DOUBLE,
        txn_count_1h__status VARCHAR, event_timestamp TIMESTAMP FROM VIEW(card_velocity)),
    P := EXTERNAL_COLUMNS(
        customer_id VARCHAR BIND TO CARD[customer_id], avg_amount_30d DOUBLE, distinct_merchants_30d BIGINT,
        home_country VARCHAR, chargebacks_lifetime BIGINT, chargebacks_lifetime__status VARCHAR
        FROM VIEW(customer_profile)),
    RATIO := ROUND(V[amount_sum_1h] / P[avg_amount_30d], 1)
FOR CARD_ID := BIND_SQL(SELECT card_id FROM 'out/fraud/cards.parquet' UNION ALL SELECT 'C-9999')
ORDER BY CARD_ID";

const COUNT: &str = "DEFINE K := INPUT(VARCHAR)
    RETURN N := EXTERNAL_COLUMNS(card_id VARCHAR BIND TO K, n BIGINT FROM VIEW(v))[n] FOR K := BIND_VALUE('a')";

#[track_caller]
fn rows(sandbox: &Sandbox, backend: &str, query: &str) -> Json {
    sandbox.json(&["query", "--backend", backend, query])["dataframe"].take()
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}, as .ci/services does"))
}

fn the_fraud_features_are_equal_offline_and_online(online: Online) {
    let project = demo(online);
    project.ran(&["fraud_demo"]);
    let card = |rows: &Json, id: &str| {
        rows.as_array().unwrap().iter().find(|row| row["CARD_ID"] == id).unwrap().clone()
    };
    let (offline, served) = (rows(&project, "duckdb", FRAUD), rows(&project, "serving", FRAUD));
    assert_eq!(served.as_array().unwrap().len(), 601);
    assert_eq!(offline, served);
    let burst = card(&served, "C-4471");
    assert_eq!((&burst["V"]["txn_count_1h"], &burst["RATIO"]), (&json!(7), &json!(36.8)));
    assert_eq!(burst["P"]["chargebacks_lifetime__status"], "NULL_IN_SOURCE");
    for (id, status) in [("C-7788", "STALE"), ("C-9999", "ENTITY_NOT_FOUND")] {
        let velocity = &card(&served, id)["V"];
        assert_eq!(
            (&velocity["txn_count_1h"], &velocity["txn_count_1h__status"]),
            (&Json::Null, &json!(status))
        );
    }

    // Each side reads its own store: a swipe is pushed only online.
    project.features("call push_swipe card_id=C-7788").exits(0);
    assert_eq!(card(&rows(&project, "serving", FRAUD), "C-7788")["V"]["txn_count_1h"], 1);
    assert_eq!(rows(&project, "duckdb", FRAUD), offline);

    let all = "DEFINE K := INPUT(VARCHAR) RETURN N := COUNT(K) FOR K := BIND_COLUMNS(card_id FROM VIEW(card_velocity))";
    assert_eq!(rows(&project, "duckdb", all), json!([{"N": 600}]));
    project.run(&["query", "--backend", "serving", all]).exits(1).says("answers only by key");
    project.run(&["query", &FRAUD.replace("home_country", "home_county")]).exits(1).says("home_country");
    for tool in ["validate", "diagnose"] {
        project.run(&[tool, "--backend", "serving", FRAUD]).exits(0);
    }
}

fn a_test_that_reads_a_view_is_never_cached(online: Online) {
    let project = Project::new(online, CARDS);
    let tests =
        "  offline: {slt: [a.slt], inputs: [a.slt]}\n  served: {slt: [a.slt], backend: serving}\n  online:";
    project.edit(PIPELINE, "  online:", tests);
    let setup = "CREATE FEATURES AS SELECT K := INPUT(VARCHAR),
        N := EXTERNAL_COLUMNS(card_id VARCHAR BIND TO K, n BIGINT FROM VIEW(v))[n]";
    let test = "# reads\n# depends: defines\nquery I\nRETURN N FOR K := BIND_VALUE('a')\n----\n1\n";
    project.write("a.slt", format!("# defines\nstatement ok\n{setup}\n\n{test}"));
    for (n, status) in [(1, 0), (2, 1)] {
        project
            .write("data/a.csv", format!("card_id,at,n\na,2025-01-01,{n}\na,2024-01-01,9\n"))
            .ran(&["online"]);
        project.run(&["offline"]).exits(status);
        project.run(&["served"]).exits(status);
    }
}

#[test]
fn a_view_is_read_offline_from_a_query_too() {
    let source = "sql: \"SELECT 'a' AS card_id, DATE '2025-01-01' AS at, 5 AS n\"";
    let project = Project::new(Online::Sqlite, &CARDS.replace("path: data", source));
    assert_eq!(rows(&project, "duckdb", COUNT), json!([{"N": 5}]));
}

#[test]
fn serving_snippets_are_skipped_on_duckdb() {
    let report = Sandbox::new().json(&["slt", repository("corpus/serving").to_str().unwrap()]);
    let results = report["results"].as_array().unwrap();
    assert!(results.len() > 20);
    assert!(results.iter().all(|it| it["status"] == "SKIP" && it.to_string().contains("only for serving")));
}

#[test]
fn a_store_that_does_not_answer_is_a_failure_and_shows_no_password() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://:sesame@{}", silent.local_addr().unwrap());
    let sandbox =
        Sandbox::with_pipeline(&format!("backends: {{serving: {{executors: {{r: {{url: '{url}'}}}}}}}}"));
    let query = "DEFINE R := SOURCE_REDIS('r' WITH (timeout='50ms')) RETURN EXTERNAL_REDIS(KEY 'k' FROM R)";
    sandbox.run(&["query", "--backend", "serving", query]).exits(1).says("SE/BACKEND").never_says("sesame");
    sandbox.write("a.slt", format!("# expects_an_error\nquery error\n{query}\n"));
    sandbox.run(&["slt", "a.slt", "--backend", "serving"]).exits(1).says("gave no answer");
    sandbox.run(&["query", query]).exits(1).says("--backend serving");
}

fn with_executors() -> Sandbox {
    let mut sandbox =
        Sandbox::with_pipeline(&std::fs::read_to_string(repository("pipelines/serving.yaml")).unwrap());
    for name in ["REDIS_URL", "PG_URL"] {
        sandbox.set(name, &variable(name));
    }
    sandbox.write("pipelines/direct.yaml", "backends: {postgres: {url: '{{ env.PG_URL }}'}}");
    sandbox
}

fn redis() -> ::redis::Connection {
    ::redis::Client::open(variable("REDIS_URL")).unwrap().get_connection().unwrap()
}

#[test]
#[ignore = "needs Redis and PostgreSQL"]
fn serving_snippets_pass_every_time_and_leave_nothing() {
    let (sandbox, corpus) = (with_executors(), repository("corpus/serving"));
    let fixture =
        "# fails\n# depends: serving_redis_keys, serving_postgres_tables\nquery I\nRETURN 1\n----\n2\n";
    sandbox.write("fails.slt", fixture);
    let arguments = ["slt", corpus.to_str().unwrap(), "--backend", "stores", "--json"];
    for extra in [None, None, Some("fails.slt")] {
        let child = sandbox.spawn(&[&arguments[..], extra.as_slice()].concat());
        let own =
            format!("SELECT datname FROM pg_database WHERE split_part(datname, '_', 3) = '{:x}'", child.id());
        let report = crate::harness::Output::of(child).exits(extra.is_some().into()).json();
        let results = report["results"].as_array().unwrap();
        assert!(extra.is_some() || results.iter().all(|it| it["status"] == "PASS" && it["cached"] == false));
        assert_eq!(sandbox.json(&["sql", "--backend", "postgres", &own])["row_count"], 0);
        let left: Vec<String> = ::redis::cmd("KEYS").arg("rowmake:fixture:*").query(&mut redis()).unwrap();
        assert_eq!(left, [""; 0]);
    }
}

#[test]
#[ignore = "needs Redis and PostgreSQL"]
fn live_stores_are_read_in_batches_and_never_written() {
    let (sandbox, name) = (with_executors(), format!("live{}", fastrand::u64(..)));
    let sql = |sql: String| sandbox.run(&["sql", "--backend", "postgres", &sql]).exits(0);
    // Each statement that reads the view has its own time.
    sql(format!(
        "CREATE VIEW {name} AS SELECT id, statement_timestamp() AS at FROM generate_series(1, 5000) id"
    ));
    sql(format!("CREATE VIEW {name}_slow AS SELECT 1 AS id, pg_sleep(60)::text AS at"));
    ::redis::cmd("SET").arg(format!("{name}:2400")).arg("here").exec(&mut redis()).unwrap();
    let query = format!(
        "DEFINE K := INPUT(BIGINT), R := SOURCE_REDIS('cache'), P := SOURCE_JDBC('accounts' WITH (timeout='20s')),
             T := EXTERNAL_COLUMNS(id BIGINT BIND TO K, at VARCHAR FROM VIEW(P[{name}]))
         RETURN FOUND := COUNT(T[id]), BATCHES := COUNT(DISTINCT T[at]),
             VALUE := MAX(EXTERNAL_REDIS(KEY '{name}:' || K::VARCHAR FROM R))
         FOR K := BIND_SQL(FROM range(1, 2501))"
    );
    assert_eq!(rows(&sandbox, "stores", &query), json!([{"FOUND": 2500, "BATCHES": 3, "VALUE": "here"}]));
    let run = |command: &str, text: &str| sandbox.run(&[command, "--backend", "stores", text]).exits(1);
    run("query", &query.replace("2501", "200000")).says("more than 100000 keys");
    run("query", &query.replace("20s", "100ms").replace("]))", "_slow]))")).says("SE/BACKEND");
    run("sql", &format!("ON EXECUTOR cache SET {name}:1 x")).says("never writes to a live store");
    sql(format!("DROP VIEW {name}, {name}_slow"));
    ::redis::cmd("DEL").arg(format!("{name}:2400")).exec(&mut redis()).unwrap();
}

#[test]
#[ignore = "needs Redis and PostgreSQL"]
fn the_fixtures_of_a_killed_run_do_not_stay() {
    // Another test expects to find no fixture in Redis's first database.
    let (mut sandbox, url) = (with_executors(), format!("{}/1", variable("REDIS_URL")));
    let fixtures = ["cache SET left behind", "accounts SELECT pg_sleep(600)"];
    let records = fixtures.map(|fixture| format!("statement ok\nON EXECUTOR {fixture}\n\n")).concat();
    sandbox.set("REDIS_URL", &url).write("a.slt", format!("# hangs\n{records}"));
    let run = sandbox.spawn(&["slt", "a.slt", "--backend", "stores"]);
    let own = format!("SELECT datname FROM pg_database WHERE split_part(datname, '_', 3) = '{:x}'", run.id());
    let databases = || sandbox.json(&["sql", "--backend", "postgres", &own])["row_count"].take();
    eventually("the fixtures are made", || databases() == 1);
    signal(&run, libc::SIGKILL);
    crate::harness::Output::of(run);
    assert_eq!(databases(), 1);
    // With no other backend on that server, only the executor can lead there.
    let only_stores = with_executors();
    only_stores.remove("pipelines/direct.yaml").run(&["eval", "reconcile"]).exits(0).says("stores: rowmake_");
    assert_eq!(databases(), 0);

    let mut redis = ::redis::Client::open(url).unwrap().get_connection().unwrap();
    let left: Vec<String> = ::redis::cmd("KEYS").arg("rowmake:fixture:*:left").query(&mut redis).unwrap();
    let seconds_to_live: i64 = ::redis::cmd("TTL").arg(&left[0]).query(&mut redis).unwrap();
    assert!((1..=6 * 3600).contains(&seconds_to_live));
    ::redis::cmd("DEL").arg(left).exec(&mut redis).unwrap();
}
