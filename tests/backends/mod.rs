//! The engines behind a network. PostgreSQL and Trino are real servers, which `.ci/services` starts.

mod bigquery;
mod differential;
mod postgres;
mod pushdown;
mod trino;

use crate::harness::Sandbox;

/// Setup that every backend must accept as it is, with a reader and a writer on it.
const PORTABLE: &str = "\
# shop
# depends:
statement ok
CREATE SCHEMA shop;
CREATE OR REPLACE TABLE shop.items (
  id INTEGER PRIMARY KEY, name TEXT NOT NULL, price DECIMAL(8,2), weight DOUBLE, added DATE, seen TIMESTAMP, sold BOOLEAN
);
INSERT INTO shop.items VALUES
  (1, 'it''s', 1.50, 0.25, '2024-02-29', '2024-02-29 10:00:00.123456', TRUE), (2, '', NULL, NULL, NULL, NULL, NULL)

# reads
# depends: shop
query
SELECT * FROM shop.items ORDER BY id
----
1\tit's\t1.50\t0.25\t2024-02-29\t2024-02-29T10:00:00.123456\ttrue
2\t(empty)\tNULL\tNULL\tNULL\tNULL\tNULL

# adds
# depends: shop
statement count 1
INSERT INTO shop.items (id, name) VALUES (3, 'new')

# adds_too
# depends: shop
statement ok
INSERT INTO shop.items (id, name) VALUES (3, 'new')

query
SELECT count(*) FROM shop.items
----
3
";

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("set {name}, as .ci/services does"))
}

/// A project whose backend `server` has these keys, and whose default target runs `tests/` on it.
fn project(backend: &str) -> Sandbox {
    Sandbox::with_pipeline(&format!(
        "default: [tests]\nbackends:\n  server: {{{backend}}}\ntargets:\n  tests: {{slt: [tests], backend: server}}\n"
    ))
}

/// What a query prints as rows of JSON.
#[track_caller]
fn rows(sandbox: &Sandbox, backend: &str, sql: &str) -> String {
    sandbox.json(&["sql", "--backend", backend, sql])["dataframe"].to_string()
}

fn corpus_report(backend: &str) -> serde_json::Value {
    project(backend).run(&["slt", "--backend", "server", "--timeout", "10m", "--json"]).json()
}

/// Runs the corpus, in which nothing may fail, and gives the share that passed.
fn corpus(backend: &str) -> f64 {
    let report = corpus_report(backend);
    let results = report["results"].as_array().unwrap();
    let failed: Vec<_> = results
        .iter()
        .filter(|it| it["status"] == "FAIL")
        .map(|it| it["message"].as_str().unwrap())
        .collect();
    assert!(failed.is_empty(), "{}", failed.join("\n\n"));
    println!("{}", report["summary"]);
    report["summary"]["ran"].as_f64().unwrap() / results.len() as f64
}

#[test]
fn several_backends_are_compared_by_area() {
    let sandbox = project("kind: duckdb, settings: {integer_division: true}");
    sandbox.write(
        "tests/maths/a.slt",
        "# halves\n# depends:\nquery\nSELECT 1 / 2\n----\n0.5\n\n# one\nquery\nSELECT 1\n----\n1\n",
    );
    sandbox.write("tests/text/b.slt", "# elsewhere\n# backends: server\nstatement ok\nSELECT 'a'\n");
    sandbox.run(&["slt", "tests", "--backend", "duckdb,server"]).exits(1).says(
        "passed       duckdb  server\n\
         tests/maths  2/2     1/2, 1 FAILED\n\
         tests/text   0/1     1/1\n\
         differs: tests/maths/a.slt#1.halves: duckdb PASS, server FAIL\n\
         differs: tests/text/b.slt#1.elsewhere: duckdb SKIP, server PASS\n",
    );
}
