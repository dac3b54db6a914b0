use std::os::unix::fs::symlink;

use serde_json::{Value as Json, json};

use super::{Server, demo, inline, send};
use crate::harness::Sandbox;

const PRIVATE: &str = "private-4d1f";

#[test]
fn any_address_but_loopback_needs_a_token() {
    let mut sandbox = Sandbox::new();
    sandbox
        .run(&["serve", "--host", "0.0.0.0", "--port", "0", "--mcp-port", "0"])
        .exits(2)
        .says("ROWMAKE_TOKEN");
    sandbox.set("ROWMAKE_TOKEN", PRIVATE);
    let server = Server::start(&sandbox, &[]);
    assert!(server.url.starts_with("http://127.0.0.1:"));
    server.get("/health").is(200);
    for path in ["/capabilities", "/openapi.json", "/nowhere"] {
        server.get(path).is(401);
        send(server.getting(path).bearer_auth("other")).is(401);
    }
    send(server.client.post(&server.mcp_url)).is(401);
    send(server.getting("/capabilities").bearer_auth(PRIVATE)).is(200).never_says(PRIVATE);
    sandbox
        .run(&["mcp", "--trace", "--url", &server.url, "call", "capabilities"])
        .exits(0)
        .never_says(PRIVATE);
    Sandbox::new().run(&["mcp", "--url", &server.url, "tools"]).exits(2).says("ROWMAKE_TOKEN");
    server.stop().never_says(PRIVATE);
}

#[test]
fn foreign_hosts_and_origins_are_refused() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &["--allow-host", "features.test"]);
    for (name, value) in [
        ("host", "other.test"),
        ("host", "localhost.other.test:80"),
        ("origin", "http://other.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        send(server.getting("/capabilities").header(name, value)).is(403);
        send(server.client.post(&server.mcp_url).header(name, value)).is(403);
    }
    for (name, value) in
        [("host", "localhost:9"), ("host", "[::1]"), ("host", "features.test"), ("origin", &server.url)]
    {
        send(server.getting("/capabilities").header(name, value)).is(200);
    }
}

#[test]
fn writes_are_refused_unless_allowed() {
    let sandbox = demo();
    sandbox.write("pipelines/more.yaml", "targets: {made: {run: touch made.csv, outputs: [made.csv]}}");
    let server = Server::start(&sandbox, &[]);
    let document = server.get("/openapi.json").ok();
    let paths = document["paths"].as_object().unwrap();
    let writes: Vec<_> =
        paths.iter().filter(|(_, it)| it["post"]["x-writes"] == true).map(|(path, _)| path).collect();
    for path in ["/run", "/run_stream", "/push", "/features/push", "/materialize", "/tools/push_swipe"] {
        assert!(writes.contains(&&path.to_owned()), "{path}");
    }
    for path in writes.into_iter().map(String::as_str).chain(["/tools/run", "/tools/trigger_materialization"])
    {
        server.post(path, json!({})).is(403).says("--allow-writes");
    }
    server.post("/query", json!({"query": "RETURN A := 1; CREATE FEATURES IN X AS RETURN F := 1;"})).is(403);
    server.post("/direct_sql_query", json!({"query": "SELECT 1"})).is(403).says("--direct-sql");
    server.post("/sltest", inline("statement ok\nFROM 'made.csv'")).is(200).says("FAIL");
    assert!(!sandbox.exists("made.csv") && !sandbox.exists(".rowmake/catalog.json"));

    sandbox.run(&["mcp", "--allow-writes", "-n", "call", "run"]).exits(2).says("no dry run");
    sandbox.run(&["mcp", "tools"]).exits(0).says("resolve_card").never_says("push_").never_says("trigger_");
    sandbox.run(&["mcp", "call", "push_swipe", r#"{"card_id": "C-1"}"#]).exits(1).says("--allow-writes");
}

fn with_private_file() -> Sandbox {
    let mut sandbox = Sandbox::with_pipeline(
        "serve: {direct_sql: true, data: [data, 'parts/*.csv']}
targets:
  totals: {sql: \"FROM 'orders.csv'\", outputs: [out/totals.csv]}
  script: {run: 'true', inputs: [private.csv]}
  everything: {slt: [tests], inputs: ['.', .env]}",
    );
    ["data/a.csv", "parts/1.csv", "orders.csv"].iter().for_each(|path| _ = sandbox.write(path, "n\n1\n"));
    ["private.csv", ".env", "../outside.slt"]
        .iter()
        .for_each(|path| _ = sandbox.write(path, format!("n\n{PRIVATE}\n")));
    symlink("../private.csv", sandbox.path("data/link.csv")).unwrap();
    sandbox.set("HTTP_PROXY", &format!("http://{PRIVATE}.test"));
    sandbox.set("NOTE", PRIVATE);
    sandbox
}

#[test]
fn text_from_a_request_reads_only_declared_data_and_writes_no_file() {
    let sandbox = with_private_file();
    let server = Server::start(&sandbox, &["--allow-writes"]);
    for path in ["data/a.csv", "parts/*.csv", "orders.csv"] {
        assert_eq!(
            server.run("/direct_sql_query", &format!("FROM '{path}'"))["dataframe"],
            json!([{"n": 1}]),
            "{path}"
        );
    }
    for sql in [
        "FROM 'private.csv'",
        "FROM read_text('.env')",
        "FROM read_text('data/../private.csv')",
        "FROM 'data/link.csv'",
        "FROM read_text('pipelines/main.yaml')",
        "COPY (SELECT 2) TO 'data/a.csv'",
        "WITH c AS (COPY (SELECT 2) TO 'out.csv') FROM c",
        "ATTACH 'data/new.duckdb'",
        "LOAD json",
    ] {
        server.post("/direct_sql_query", json!({"query": sql})).says("Permission Error").never_says(PRIVATE);
        server
            .post("/sltest", inline(&format!("statement ok\n{sql}")))
            .says("Permission Error")
            .never_says(PRIVATE);
    }
    let query = "DEFINE N := INPUT(VARCHAR) RETURN N FOR N := BIND_COLUMNS(n FROM SQL(FROM 'private.csv'));";
    sandbox.run(&["query", query]).exits(0).says(PRIVATE);
    for route in ["/query", "/validate", "/diagnose"] {
        server.post(route, json!({"query": query})).says("Permission Error").never_says(PRIVATE);
    }
    server.post("/sltest", json!({"source": query})).is(422).says("Permission Error");
    server.post("/query", json!({"query": "RETURN F := 1;", "output": "data/a.csv"})).is(422);
    assert_eq!(sandbox.read("data/a.csv"), "n\n1\n");
    assert!(!sandbox.exists("out.csv") && !sandbox.exists("data/new.duckdb"));
}

#[test]
fn text_from_a_request_runs_no_command_and_sees_no_variable() {
    let sandbox = with_private_file();
    let wrong = "query T\nSELECT 1\n----\n2\n";
    sandbox.write("tests/shell.slt", "system ok\ntouch ran\n").write("tests/wrong.slt", wrong);
    sandbox
        .write("tests/variable.slt", "control substitution on\n\nquery T\nSELECT '${NOTE:unset}'\n----\nx\n");
    symlink("../../outside.slt", sandbox.path("tests/link.slt")).unwrap();
    let server = Server::start(&sandbox, &["--allow-writes"]);
    server.post("/sltest", json!({"paths": ["tests/shell.slt"]})).says("a shell command is not allowed");
    server.post("/sltest", json!({"paths": ["tests/variable.slt"]})).says("unset").never_says(PRIVATE);
    for content in ["system ok\ntouch ran", "include private.csv", "require-env NOTE", "load private.csv"] {
        server.post("/sltest", inline(content)).is(400).never_says(PRIVATE);
    }
    let outside = sandbox.path("../outside.slt").canonicalize().unwrap();
    for path in ["private.csv", "*.csv", "../outside.slt", outside.to_str().unwrap(), "tests/link.slt"] {
        server.post("/sltest", json!({"paths": [path]})).is(400).says("only test files inside the project");
    }
    server.post("/sltest", json!({"paths": ["tests/wrong.slt"], "bless": true})).is(403);
    server.post("/sltest_multi", json!({"paths": ["tests/wrong.slt"], "bless": true})).is(403);
    server
        .post("/direct_sql_query", json!({"query": "FROM duckdb_settings()"}))
        .says("http_proxy")
        .never_says(PRIVATE);
    server
        .post("/direct_sql_query", json!({"query": "SELECT getenv('NOTE')"}))
        .says("UE/SQL")
        .never_says(PRIVATE);
    assert!(!sandbox.exists("ran") && sandbox.read("tests/wrong.slt") == wrong);
}

#[test]
fn a_request_never_changes_a_backends_own_database() {
    let sandbox =
        Sandbox::with_pipeline("backends: {duckdb: {path: shop.duckdb}}\nserve: {direct_sql: true}");
    sandbox.run(&["sql", "CREATE TABLE t AS SELECT 1 AS n"]).exits(0);
    let server = Server::start(&sandbox, &["--allow-writes"]);
    assert_eq!(server.run("/direct_sql_query", "FROM t")["dataframe"], json!([{"n": 1}]));
    server.run("/direct_sql_query", "UPDATE t SET n = 2");
    assert_eq!(server.run("/direct_sql_query", "FROM t")["dataframe"], json!([{"n": 2}]));
    assert_eq!(sandbox.json(&["sql", "FROM t"])["dataframe"], json!([{"n": 1}]));
}

#[test]
fn bodies_rows_and_time_have_limits() {
    let limits =
        "serve: {direct_sql: true, max_body: 1KB, max_rows: 10, query_timeout: 2s, test_timeout: 1s}";
    let sandbox = Sandbox::with_pipeline(limits);
    let server = Server::start(&sandbox, &[]);
    assert_eq!(server.get("/capabilities").ok()["limits"]["max_body_bytes"], 1000);
    let large = json!({"query": " ".repeat(1000)});
    server.post("/query", large.clone()).is(413).says("max_body");
    send(
        server
            .client
            .post(&server.mcp_url)
            .header("accept", "application/json, text/event-stream")
            .json(&large),
    )
    .is(413);
    server.post("/direct_sql_query", json!({"query": "FROM range(11)"})).says("more than 10 rows");
    let endless = "SELECT sum(hash(range)) FROM range(1e15::BIGINT)";
    server.post("/direct_sql_query", json!({"query": endless})).is(408).says("timed out after 2s");
    server.post("/sltest", inline(&format!("statement ok\n{endless}"))).is(408).says("timed out after 1s");
}

#[test]
fn secrets_are_in_no_reply_and_no_log() {
    let mut sandbox = Sandbox::with_pipeline(
        r#"
features:
  entities: {card: {key: id, type: VARCHAR}}
  views:
    seen: {entities: [card], source: {sql: "FROM t WHERE key = '{{ env.API_KEY }}'"}, features: {n: BIGINT}}
targets:
  leaky: {run: 'echo "$API_KEY $DATABASE"; exit 1', env: [API_KEY, DATABASE]}"#,
    );
    sandbox.set("API_KEY", PRIVATE);
    sandbox.set("DATABASE", &format!("db://user:other-{PRIVATE}-password@db.test"));
    let server = Server::start(&sandbox, &["--allow-writes"]);
    server.get("/data-sources").says("[secret]").never_says(PRIVATE);
    for (route, accept) in [("/run", "*/*"), ("/run", "text/plain"), ("/run_stream", "*/*")] {
        let request = server.posting(route, &json!({"targets": ["leaky"]})).header("accept", accept);
        send(request).says("[secret] db://user:[secret]@db.test").never_says(PRIVATE);
    }
    sandbox.write("pipelines/more.yaml", "serve: {query_timeout: '{{ env.API_KEY }}'}");
    server.post("/admin/reload", Json::Object(Default::default())).is(409).never_says(PRIVATE);
    server.stop().says("[secret]").never_says(PRIVATE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backend_with_no_sandbox_is_offered_only_when_named() {
    let mut sandbox = Sandbox::with_pipeline("backends: {pg: {kind: postgres, url: '{{ env.PG_URL }}'}}");
    sandbox.set("PG_URL", &std::env::var("PG_URL").unwrap());
    let server = Server::start(&sandbox, &["--direct-sql"]);
    let sql = |text: &str| {
        server.post("/direct_sql_query", json!({"query": text, "backend": "pg", "structured": true}))
    };
    sql("SELECT 1").is(403).says("serve: {backends: [pg]}");
    server.post("/sltest", json!({"backend": "pg"})).is(403);
    assert_eq!(server.get("/capabilities").ok()["backends"], json!(["duckdb"]));

    sandbox.write("pipelines/serve.yaml", "serve: {backends: [pg]}");
    let own = |text: &str| sandbox.run(&["sql", "--backend", "pg", text]);
    let table = format!("served_{}", std::process::id());
    own(&format!("CREATE TABLE {table} AS SELECT 1 AS n")).exits(0);
    let read = |table: &str| sql(&format!("SELECT n FROM {table}")).ok()["dataframe"].take();
    let before = read(&table);
    sql("CREATE TABLE scratched AS SELECT 2 AS n").ok();
    let found = json!([before, read(&table), read("scratched")]);
    own(&format!("DROP TABLE {table}")).exits(0);
    assert_eq!(found, json!([[{"n": 1}], [{"n": 1}], [{"n": 2}]]));
    own("SELECT n FROM scratched").exits(1);
    server.stop();
}
