//! `rowmake sql2fql`, through the real binary.

use std::fs;

use serde_json::{Value as Json, json};

use crate::{
    harness::{Sandbox, repository},
    mock_model::{MockModel, Response},
};

const SNF: &str = "WITH spine AS (
    SELECT id FROM harbour_eval.vessels          -- grain: vessel (full universe)
),
base AS (                                        -- grain: vessel
    SELECT s.id, v.name,
           v.draught_m > 11.0 AS is_deep
    FROM spine s
    JOIN harbour_eval.vessels v ON v.id = s.id
)
SELECT id, name
FROM base
WHERE is_deep
ORDER BY id;";

fn with_suites() -> Sandbox {
    let sandbox = Sandbox::with_pipeline("targets: {}");
    for folder in ["benchmarks", "campaigns"] {
        for entry in
            walkdir::WalkDir::new(repository(folder)).into_iter().flatten().filter(|it| it.path().is_file())
        {
            let inside = entry.path().strip_prefix(repository(folder)).unwrap();
            sandbox.write(&format!("{folder}/{}", inside.display()), fs::read(entry.path()).unwrap());
        }
    }
    sandbox
}

fn hops(reply: &Json) -> Vec<&Json> {
    reply["results"].as_array().unwrap().iter().filter(|result| result["hop"].is_number()).collect()
}

#[test]
fn check_says_where_sql_is_not_in_snf() {
    let sandbox = with_suites();
    let check = |sql: &str| {
        let original = "SELECT id, name FROM harbour_eval.vessels";
        sandbox.run(&["sql2fql", "check", sql, "--schema", "harbour_eval", "--original", original])
    };
    check(SNF).exits(0).says("in SNF");
    for (old, new, said) in [
        ("vessels    ", "vessels WHERE id > 0", "line 2: spine drops rows"),
        ("-- grain: vessel\n", "\n", "base needs a comment"),
        ("v.id = s.id", "v.id >= s.id", "line 8: the join to v is not many-to-one"),
        ("> 11.0", "IN (SELECT 1)", "base has IN (SELECT ...)"),
        ("SELECT id, name", "SELECT name, id", "id is column 1 of the original"),
    ] {
        check(&SNF.replace(old, new)).exits(1).says(said);
    }
}

#[test]
fn a_query_is_verified_or_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("schema.yaml", "tables: {t: {columns: {id: BIGINT, x: BIGINT}, primary_key: [id]}}");
    sandbox.write("data.sql", "CREATE TABLE t AS FROM (VALUES (1, 2), (2, NULL), (3, 1)) v(id, x)");
    let translate =
        |sql| sandbox.run(&["sql2fql", "translate", sql, "--schema", "schema.yaml", "--data", "data.sql"]);
    translate("SELECT id FROM t WHERE id NOT IN (SELECT x FROM t)")
        .exits(0)
        .says("RELATED")
        .says("the rows agree");
    translate("SELECT id FROM t EXCEPT SELECT x FROM t").exits(1).says("EXCEPT is outside the fragment");
    translate("SELECT hash(x) FROM t").exits(1).says("the function hash has no translation rule");
}

#[test]
fn builtin_passes_both_hops_on_the_shipped_suites() {
    let sandbox = with_suites();
    for suite in ["harbour", "analytics", "semantic"] {
        let reply = sandbox.json(&["sql2fql", "run", &format!("{suite}-sql2fql-v0")]);
        let failed: Vec<&Json> = hops(&reply).into_iter().filter(|hop| hop["robust"] != true).collect();
        assert!(hops(&reply).len() >= 20 && failed.is_empty(), "{failed:#?}");
    }
}

#[test]
fn a_failure_is_attributed_to_its_hop() {
    let sandbox = with_suites();
    let translated = sandbox.json(&["sql2fql", "translate", "harbour_eval"]);
    let first = translated["translations"].as_array().unwrap().iter().find(|it| it["task"] == "T1").unwrap();
    let (snf, featureql) = (first["snf"].as_str().unwrap(), first["featureql"].as_str().unwrap());
    let shapeless = snf.replace("-- grain", "--");
    for (answers, correct, reason) in [
        (vec![snf, featureql], [true, true], ""),
        (vec!["SELECT 1"], [false, false], "not tried, because hop 1 failed"),
        (vec![&shapeless], [false, false], "the rows are right, but it is not in SNF"),
        (vec![snf, "RETURN X := NOPE"], [true, false], "no feature is named NOPE"),
    ] {
        let mock =
            MockModel::script(answers.iter().map(|answer| Response::text(&format!("```\n{answer}\n```"))));
        let model = json!({"id": format!("mock{}", answers.concat().len()), "base_url": mock.base_url()});
        sandbox.write(
            "campaigns/mock.json",
            json!({"suite": "harbour_eval", "tasks": ["T1"], "models": [model]}).to_string(),
        );
        let reply = sandbox.json(&["sql2fql", "run", "mock"]);
        let passed =
            |hop: u8| hops(&reply).iter().any(|result| result["hop"] == hop && result["correct"] == true);
        assert_eq!([passed(1), passed(2)], correct, "{reply:#}");
        assert!(reply.to_string().contains(reason), "{reply:#}");
        assert_eq!(mock.count(), answers.len());
        assert!(sandbox.ran(&["sql2fql", "run", "mock"]).is_empty());
    }
}

#[test]
#[ignore = "needs ../shared"]
fn builtin_translates_tpch_and_spider() {
    let sandbox = Sandbox::with_pipeline("targets: {}");
    sandbox.run(&["eval", "import", "tpch"]).exits(0);
    sandbox.run(&["sql2fql", "translate", "tpch"]).exits(0).says("22 of 22 tasks verified");
    sandbox
        .run(&["eval", "import", "spider", repository("../shared/data/spider").to_str().unwrap()])
        .exits(0);
    sandbox.run(&["sql2fql", "translate", "spider"]).exits(0).says("457 of 457 tasks verified");
}
