//! FeatureQL in snippet files: records, `client` calls, and choosing tests with queries.

use std::sync::Arc;

use rowmake::{
    backend::{Connection, Engine, duckdb::DuckDb},
    cache::Cache,
    featureql::{Doc, Docs, Session},
    graph::{self, Graph, Policy, Report, RunOptions},
    slt::{Setup, Suite, Tools},
};
use serde_json::{Value as Json, json};

use crate::harness::Sandbox;

const MODEL: &str = "# model
statement ok
CREATE FEATURES IN M AS SELECT E := ENTITY(), ID := INPUT(BIGINT#E),
  V := EXTERNAL_COLUMNS(id BIGINT#E BIND TO ID, v BIGINT FROM 'v.parquet')[v]

# lookup
# depends: model
# schema: BIGINT#E|ARRAY(BIGINT)|BIGINT[]
query ID:I,A:T,B:T
SELECT ID := BIND_VALUE(1), A := [V], B := A FROM M
----
1\t[5]\t[5]

# dropped
# depends: model
statement ok
DROP FEATURES IN M

# alone
statement error UE/UNKNOWN-FEATURE
RETURN M.V

# from_sql
query X:I
DEFINE X := INPUT(BIGINT) RETURN X := BIND_SQL(SELECT count(*) FROM 'n.csv')
----
1

# described
# depends: model
# match: jmespath
client describe
{\"prefixes\": [\"M\"]}
----
derived_total\t1
";

fn ids(names: Vec<String>) -> String {
    names.iter().map(|name| name.rsplit('.').next().unwrap()).collect::<Vec<_>>().join(" ")
}

fn model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.slt", MODEL).write("n.csv", "n\n7\n");
    sandbox.run(&["sql", "SELECT 1 AS id, 5 AS v", "-o", "v.parquet"]).exits(0);
    sandbox
}

#[test]
fn a_record_reruns_when_a_file_that_it_reads_changes() {
    let sandbox = model();
    sandbox.run(&["query", "CREATE FEATURE M.V AS 1"]).exits(0);
    assert_eq!(sandbox.ran(&["slt", "m.slt"]).len(), 6);
    assert_eq!(ids(sandbox.ran(&["slt", "m.slt"])), "");
    sandbox.write("n.csv", "n\n8\n");
    assert_eq!(ids(sandbox.ran(&["slt", "m.slt"])), "from_sql");
    sandbox.run(&["sql", "SELECT 1 AS id, 6 AS v", "-o", "v.parquet"]).exits(0);
    sandbox.run(&["slt", "m.slt"]).exits(1).says("#2.lookup");
}

#[test]
fn wrong_expectations_fail() {
    for (old, new) in [
        ("BIGINT#E|", "BIGINT#F|"),
        ("ARRAY(BIGINT)", "ARRAY(DOUBLE)"),
        ("total\t1", "total\t2"),
        ("UE/UNKNOWN-FEATURE", "UE/CYCLE"),
    ] {
        model().edit("m.slt", old, new).run(&["slt", "m.slt"]).exits(1);
    }
    model()
        .edit("m.slt", "client describe", "client query")
        .run(&["slt", "m.slt"])
        .exits(2)
        .says("an ordinary `query` record");
    model().edit("m.slt", "{\"prefixes", "{prefixes").run(&["slt", "m.slt"]).exits(2).says("m.slt:33");
    model()
        .edit("m.slt", "query X:I", "# language: sql\nquery X:I")
        .run(&["slt", "m.slt"])
        .exits(1)
        .says("Parser Error");
}

#[test]
fn where_and_source_keep_the_setup() {
    let sandbox = model();
    let ran = |arguments: &[&str]| ids(sandbox.ran(&[&["slt", "m.slt", "--force"], arguments].concat()));
    assert_eq!(ran(&["--where", "CONTENT LIKE ANY ('%client%', '%DROP%')"]), "model dropped described");
    assert_eq!(
        ran(&["--where", "NAME.SPLIT('.')[-1] > 'e'", "--limit", "2", "--fetch-backend", "duckdb"]),
        "model lookup"
    );
    assert_eq!(
        ran(&["--source", "SHOW DOCS (INCLUDE (CONTENT, RUN := IF(NAME LIKE '%lookup', TRUE)))"]),
        "model lookup"
    );
    let inline = "SELECT NAME := 'x#1.mine', CONTENT := '# depends: model\nstatement ok\nRETURN M.V FOR M.ID := BIND_VALUE(1)'";
    assert_eq!(ran(&["--source", inline]), "model mine");

    sandbox.edit("m.slt", "# alone", "# a_lookup");
    assert_eq!(ran(&["--where", "NAME LIKE '%lookup'"]), "model lookup a_lookup");
    let refused = |arguments: &[&str]| sandbox.run(&[&["slt", "m.slt"], arguments].concat()).exits(2);
    refused(&["--where", "TRUE", "--source", inline]).says("not both");
    refused(&["--where", "NAMES = ''"]).says("line 1, column 1").says("did you mean `NAME`?");
    refused(&["--source", "SHOW DOCS"]).says("must return NAME and CONTENT");
    refused(&["--source", &inline.replace("x#1.", "")]).says("something#001.name");
}

#[test]
fn a_test_may_be_written_in_the_source_itself() {
    let source =
        "RETURN NAME := 'mine#1.quote', CONTENT := 'query N:I,T:T\nRETURN N := 1, T := ''2''\n----\n1\t2'";
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.ran(&["slt", "--source", source]), ["mine#1.quote"]);
    sandbox.run(&["slt", "--source", &source.replace("1\t2", "1\t3")]).exits(1);
}

/// A manual of one page with this text, as another build would have it.
struct OnePage(&'static str);

impl Tools for OnePage {
    fn docs(&self) -> Arc<dyn Docs> {
        Arc::new(vec![Doc::page("page", self.0)])
    }

    fn docs_digest(&self) -> &str {
        self.0
    }

    fn call(&self, _: &str, _: Json, _: &Session, _: &mut dyn Connection) -> anyhow::Result<Json> {
        Ok(json!({"text": self.0}))
    }
}

#[test]
fn a_change_to_the_manual_reruns_only_what_reads_it() {
    let text = "# plain\nstatement ok\nRETURN 1\n\n# shows\nstatement ok\nSHOW DOCS\n\n# asks\nclient help\n{}\n----\nlength(text)\t3\n";
    let folder = tempfile::tempdir().unwrap();
    let ran = |tools: &'static OnePage| {
        let (cache, mut graph) = (Cache::open(folder.path(), folder.path(), false), Graph::default());
        let setup = Setup {
            guest: None,
            engine: Arc::new(Engine::new("duckdb", Arc::new(DuckDb::default()), &cache).unwrap()),
            environment: Arc::default(),
            inputs: Vec::new(),
            dialect: None,
            labels: Vec::new(),
            blessings: None,
            tools: Some(tools),
        };
        let mut suite = Suite::load(&[], setup, &cache).unwrap();
        suite.add_texts(&[("a.slt", text)]).unwrap();
        suite.add_to(&mut graph, &[0, 1, 2], &[], &"slt".into(), &Policy::default(), &cache).unwrap();
        let report = graph::run(&graph, &cache, &RunOptions::default(), &|_| {}, Report::default()).unwrap();
        assert!(report.succeeded());
        report.summary.ran
    };
    assert_eq!([ran(&OnePage("old")), ran(&OnePage("old")), ran(&OnePage("new"))], [3, 0, 2]);
}

/// Not in the corpus, which must pass in the server's sandbox, where no file can be written.
#[test]
fn a_glob_of_parquet_files_is_a_source_and_a_binding() {
    let text = "# parquet
statement ok
COPY (FROM (VALUES (1, 9.50, ['new']), (2, NULL, [])) AS t(id, price, tags)) TO '{TEST_DIR}/items_1.parquet';
COPY (SELECT 3 AS id, 4.25 AS price, ['old', 'rare'] AS tags) TO '{TEST_DIR}/items_2.parquet';

query IRI
DEFINE
    K := INPUT(BIGINT),
    SRC := EXTERNAL_COLUMNS(id BIGINT BIND TO K, price DECIMAL(6,2), tags ARRAY(VARCHAR) FROM '{TEST_DIR}/items_*.parquet')
RETURN K, SRC[price], ARRAY_COUNT(SRC[tags])
FOR K := BIND_COLUMNS(id FROM '{TEST_DIR}/items_*.parquet')
ORDER BY K;
----
1	9.50	1
2	NULL	0
3	4.25	2
";
    Sandbox::new().write("a.slt", text).run(&["slt", "a.slt"]).exits(0).says("2 of 2 records passed");
}
