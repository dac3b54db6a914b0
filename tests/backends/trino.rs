use rowmake::backend::{
    server::{Fingerprint, Server},
    trino::{Trino, TrinoConfig},
};

use super::{PORTABLE, corpus, differential, project, pushdown, rows, variable};
use crate::harness::{Sandbox, eventually};

fn cluster(keys: &str) -> Sandbox {
    project(&format!("kind: trino, url: '{}', {keys}", variable("TRINO_URL")))
}

#[test]
#[ignore = "needs Trino"]
fn no_snippet_of_the_corpus_fails() {
    assert!(corpus(&format!("kind: trino, url: '{}'", variable("TRINO_URL"))) >= 0.9);
}

#[test]
#[ignore = "needs Trino"]
fn functions_mean_what_they_do_on_duckdb() {
    let trino = Trino::new(TrinoConfig { url: variable("TRINO_URL"), ..TrinoConfig::default() }).unwrap();
    differential::agrees_with_duckdb(&Server::new(trino, Fingerprint::default()));
}

#[test]
#[ignore = "needs Trino"]
fn portable_setup_runs_in_private_schemas_that_are_then_gone() {
    let sandbox = cluster("fingerprint: {query: SELECT count(*) FROM tpch.tiny.nation}");
    sandbox.write("tests/a.slt", PORTABLE.replace("shop", "boutique"));
    sandbox.run(&[]).exits(0).says("4 ran");
    sandbox.run(&[]).exits(0).says("4 cached");
    assert_eq!(rows(&sandbox, "server", "SHOW SCHEMAS LIKE '%boutique'"), "[]");
}

#[test]
#[ignore = "needs Trino"]
fn a_session_keeps_its_settings_and_prepared_statements() {
    let sql = "SET SESSION query_max_run_time = '77m'; USE tpch.tiny; PREPARE p FROM SELECT name FROM nation WHERE nationkey = ?;";
    let sandbox = cluster("");
    assert!(rows(&sandbox, "server", &format!("{sql} EXECUTE p USING 3")).contains("CANADA"));
    assert!(
        rows(&sandbox, "server", &format!("{sql} SHOW SESSION LIKE 'query_max_run_time'")).contains("77m")
    );
}

#[test]
#[ignore = "needs Trino"]
fn a_timeout_cancels_the_query() {
    let sandbox = cluster("");
    let sql = format!("SELECT max(comment), {} FROM tpch.sf1000.lineitem", fastrand::u32(..));
    sandbox.write("a.slt", format!("statement error\n{sql}\n"));
    sandbox.run(&["slt", "a.slt", "--backend", "server", "--timeout", "3s"]).exits(1).says("timed out");
    let running = format!("SELECT 1 FROM system.runtime.queries WHERE query = '{sql}' AND state <> 'FAILED'");
    eventually("the query ends", || rows(&sandbox, "server", &running) == "[]");
}

#[test]
#[ignore = "needs Trino"]
fn targets_and_feature_sources_stream_every_page() {
    let sandbox = cluster("catalog: tpch, schema: tiny");
    let pipeline = "
features:
  entities: {customer: {key: custkey, type: BIGINT}}
  views:
    last_order:
      entities: [customer]
      source: {backend: server, timestamp: at, sql: 'SELECT custkey, CAST(orderdate AS TIMESTAMP) AS at, orderkey FROM orders'}
      features: {orderkey: BIGINT}
targets:
  lines:
    backend: server
    sql: SELECT *, CAST(ROW(ARRAY[1.50], 'x') AS ROW(a ARRAY(DECIMAL(3,2)), b VARCHAR)) AS nested FROM lineitem
    outputs: [lines.parquet]
  training:
    training_set: [last_order]
    requests: {backend: server, timestamp: at, sql: \"SELECT custkey, TIMESTAMP '1995-01-01' AS at FROM customer\"}
    outputs: [training.parquet]
";
    sandbox.write("pipelines/more.yaml", pipeline).run(&["lines", "training"]).exits(0);
    let lines =
        "SELECT count(*) AS n, sum(orderkey) AS total, max(shipdate) AS last, max(nested.b) AS b FROM";
    assert_eq!(
        rows(&sandbox, "duckdb", &format!("{lines} 'lines.parquet'")),
        rows(&sandbox, "server", &format!("{} lineitem", lines.replace("nested.b", "'x'")))
    );
    assert_eq!(
        rows(&sandbox, "duckdb", "SELECT count(orderkey) AS n FROM 'training.parquet'"),
        rows(
            &sandbox,
            "server",
            "SELECT count(DISTINCT custkey) AS n FROM orders WHERE orderdate <= DATE '1995-01-01'"
        )
    );
}

#[test]
#[ignore = "needs Trino"]
fn a_time_in_a_named_zone_reaches_a_file() {
    let mut sandbox = cluster("");
    sandbox.write(
        "a.sql",
        "VALUES TIMESTAMP '2026-07-01 12:00:00.5 Europe/Oslo', TIMESTAMP '2026-07-01 12:00:00 -01:00'",
    );
    sandbox.write("pipelines/a.yaml", "targets: {a: {sql: a.sql, backend: server, outputs: [a.csv]}}");
    sandbox.set("TZ", "Asia/Tokyo");
    sandbox.run(&["a"]).exits(0);
    assert_eq!(sandbox.read("a.csv"), "_col0\n2026-07-01 10:00:00.5+00\n2026-07-01 13:00:00+00\n");
}

#[test]
#[ignore = "needs Trino"]
fn a_training_set_is_joined_on_the_server() {
    let spelling = pushdown::Spelling {
        numbers: "UNNEST(sequence(1, 9000)) t(i)",
        hours: "date_add('hour', #, if(i % 2 = 0, TIMESTAMP '2026-01-01', TIMESTAMP '2026-01-01 00:00:00.000001'))",
        long_key: 12_000,
    };
    pushdown::gives_the_rows_of_the_local_join(
        &format!("kind: trino, url: '{}'", variable("TRINO_URL")),
        spelling,
    );
}
