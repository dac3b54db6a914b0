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
fn rows_are_verified_on_a_database_whose_table_has_no_key() {
    let sandbox = Sandbox::with_pipeline(
        "targets: {data: {sql: 'CREATE TABLE t AS FROM (VALUES (1, 2), (1, 2), (3, NULL)) v(id, x)', outputs: [t.duckdb]}}",
    );
    sandbox.json(&["data"]);
    let translate = |table: &str, data, sql| {
        sandbox.write("schema.yaml", format!("tables: {{t: {table}}}"));
        sandbox.run(&["sql2fql", "translate", sql, "--schema", "schema.yaml", "--data", data])
    };
    let keyless = "{columns: {id: BIGINT, x: BIGINT}}";
    for sql in
        ["SELECT * FROM t", "SELECT a.*, b.x FROM t a LEFT JOIN t b USING (id)", "SELECT count(*) FROM t"]
    {
        translate(keyless, "t.duckdb", sql).exits(0).says("rowid").says("the rows agree");
    }
    translate(keyless, "none.duckdb", "SELECT x FROM t").exits(2).says("there is no database none.duckdb");
    translate("{columns: {rowid: BIGINT}}", "t.duckdb", "SELECT * FROM t")
        .exits(1)
        .says("has no primary key");
    let false_key = "{columns: {id: BIGINT, x: BIGINT}, primary_key: [id]}";
    translate(false_key, "t.duckdb", "SELECT x FROM t").exits(2).says("the key 1 matches two rows");
}

#[test]
fn editing_a_card_asks_again_only_for_the_tasks_that_use_it() {
    let (sandbox, mock) = (with_suites(), MockModel::script([Response::text("```\nSELECT 1\n```")]));
    let models = json!([{"id": "m", "base_url": mock.base_url()}]);
    let campaign = json!({"suite": "harbour_eval", "models": models, "variants": 0});
    sandbox.write("campaigns/c.json", campaign.to_string());
    sandbox
        .write("pipelines/main.yaml", "targets: {hops: {sql2fql: c}, gated: {sql2fql: c, min_score: 0.5}}");
    sandbox.run(&[]).exits(2).says("every target costs money");
    assert_eq!((hops(&sandbox.json(&["hops"])).len(), mock.count()), (60, 30));

    let users =
        sandbox.json(&["sql2fql", "plan", "harbour_eval"])["histogram"]["lookup"].as_u64().unwrap() as usize;
    assert!((1..30).contains(&users));
    sandbox.write("docs/sql2fql/sql2fql_lookup.md", "Look it up.");
    assert_eq!((sandbox.ran(&["hops"]).len(), mock.count()), (2 * users + 1, 30 + users));
    assert!(mock.requests()[30..].iter().all(|request| request.question().contains("Look it up.")));

    assert_eq!(sandbox.remove("cache").json(&["sql2fql", "run", "c", "-n"])["attempts_to_make"], 0);
    sandbox.run(&["gated"]).exits(1).says("m / sql2fql / hop 2 scored 0.0%");
    assert_eq!(mock.count(), 30 + users);
}

#[test]
fn passing_features_are_persisted_and_stay_so() {
    let (sandbox, mock) = (with_suites(), MockModel::script([Response::text("no")]));
    let campaign = |models: Json| {
        let campaign =
            json!({"suite": "harbour_eval", "tasks": ["T1", "T2"], "models": models, "persist": "port"});
        sandbox.write("campaigns/c.json", campaign.to_string());
    };
    let (run, wrong) = (&["sql2fql", "run", "c"], json!({"id": "m", "base_url": mock.base_url()}));
    let query = |text: &str| sandbox.run(&["query", text]).exits(0);
    query("CREATE FEATURE PORT.MINE AS 1");
    campaign(json!([wrong, "builtin"]));
    sandbox.run(run).exits(0).says("of 2 tasks in PORT");
    let stored = || query("SHOW FEATURES ORDER BY NAME").says("PORT.MINE");
    stored().says("PORT.T1.TABLES.VESSELS").says("PORT.T2.");
    assert!(sandbox.ran(run).is_empty());

    query("DROP FEATURES IN PORT.T1");
    assert_eq!(sandbox.ran(run), ["c/persist"]);
    let data = "CREATE SCHEMA harbour_eval;
        CREATE TABLE harbour_eval.vessels AS FROM (VALUES (1, 'Ark', 12.0)) v(id, name, draught_m)";
    let reads = "RETURN VESSELS_NAME FROM PORT.T1 FOR VESSELS_ID := BIND_VALUES([1])";
    let pipeline = json!({"backends": {"port": {"kind": "duckdb", "path": "port.duckdb"}},
        "targets": {"data": {"sql": data, "outputs": "port.duckdb"}}});
    sandbox.write("pipelines/main.yaml", pipeline.to_string()).json(&["data"]);
    sandbox.run(&["query", "--backend", "port", reads]).exits(0).says("Ark");

    campaign(json!([wrong]));
    sandbox.run(run).exits(0).says("of 0 tasks in PORT");
    stored().never_says("PORT.T");
}

#[test]
fn builtin_passes_both_hops_on_the_shipped_suites() {
    let sandbox = with_suites();
    for suite in ["harbour", "analytics", "semantic"] {
        let name = format!("{suite}-sql2fql-v0");
        sandbox.edit(&format!("campaigns/{name}.json"), "{", &format!("{{\"persist\": \"{suite}\","));
        let reply = sandbox.json(&["sql2fql", "run", &name]);
        assert!(reply["persisted"]["features"].as_object().unwrap().values().all(|count| *count != 0));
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
        (vec!["SELECT 1"], [false, false], "blocked: hop 1 failed"),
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
        let counts = [!correct[0], !correct[0], correct == [true, false], correct[1]].map(u8::from);
        let row = format!(
            "| {} | {} | {} | {} | {} |",
            model["id"].as_str().unwrap(),
            counts[0],
            counts[1],
            counts[2],
            counts[3]
        );
        let [summary, page] =
            ["summary.md", "report.html"].map(|file| sandbox.read(&format!("out/logs/mock/{file}")));
        assert!(summary.contains(&format!("| pointwise {row}")), "{summary}");
        assert_eq!(page.contains(">blocked</a>"), !correct[0]);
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
