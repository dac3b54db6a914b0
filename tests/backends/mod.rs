//! The engines behind a network. PostgreSQL and Trino are real servers, which `.ci/services` starts.

mod postgres;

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
