//! FeatureQL's tools on the command line.

use std::{io::Write, process::Stdio};

use serde_json::json;

use crate::harness::{Output, Sandbox};

const VESSELS: &str = "CREATE SCHEMA harbour_eval;
    CREATE TABLE harbour_eval.vessels AS FROM (VALUES (1, 'Tern', 11.04), (2, 'Skua', 14.2), (3, 'Auk', 11.06), (4, 'Eider', NULL))
        t(id, name, draught_m)";

const DEEP_VESSELS: &str = "WITH
    VESSELS := ENTITY(), VESSEL_ID := INPUT(BIGINT#VESSELS),
    FLEET := EXTERNAL_COLUMNS(id BIGINT#VESSELS BIND TO VESSEL_ID, name VARCHAR, draught_m DOUBLE
        FROM TABLE(harbour_eval.vessels))
SELECT VESSEL_ID := BIND_SQL(SELECT id FROM harbour_eval.vessels), FLEET[name] AS VESSEL_NAME
WHERE FLEET[draught_m] >.1 11 -- in decimetres
ORDER BY 1";

fn harbour() -> Sandbox {
    let sandbox = Sandbox::with_pipeline("backends: {duckdb: {path: harbour.duckdb}}");
    sandbox.run(&["sql", VESSELS]).exits(0);
    sandbox
}

#[test]
fn a_query_needs_no_project_and_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    let reply = sandbox.json(&["query", "RETURN F := 1;", "--backend", "duckdb", "--timeit=2"]);
    assert_eq!(
        (&reply["dataframe"], &reply["errors"], &reply["warnings"]),
        (&json!([{"F": 1}]), &json!([]), &json!([]))
    );
    assert_eq!((&reply["timings"]["timeit"]["runs"], reply["sql"].is_string()), (&json!(2), true));
    assert!(!sandbox.exists(".rowmake"));
    sandbox.run(&["sql", "CREATE TABLE t (a INT)"]).exits(0).says("UW/NOT-KEPT");
}

#[test]
fn text_comes_from_an_argument_a_file_or_standard_input() {
    let sandbox = harbour();
    let table = "VESSEL_ID  VESSEL_NAME\n---------  -----------\n        2  Skua\n        3  Auk\n(2 rows)\n";
    assert_eq!(sandbox.run(&["query", DEEP_VESSELS]).exits(0).stdout, table);
    sandbox.write("deep.fql", format!("\u{feff}{}", DEEP_VESSELS.replace('\n', "\r\n")));
    assert_eq!(sandbox.run(&["query", "--file", "deep.fql"]).exits(0).stdout, table);
    let mut child = sandbox.command(&["translate", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(DEEP_VESSELS.as_bytes()).unwrap();
    let sql = Output::of(child).exits(0).stdout;
    assert_eq!(sandbox.run(&["sql", &sql]).exits(0).stdout, table);
}

#[test]
fn rows_print_as_csv_or_json_or_go_to_a_file() {
    let (sandbox, query) = (Sandbox::new(), "RETURN A := '=1,\"', B := '', C := NULL, A, D := -1");
    let printed = |format| sandbox.run(&["query", query, "--format", format]).exits(0).stdout;
    assert_eq!(printed("csv"), "A,B,C,A,D\n\"=1,\"\"\",\"\",,\"=1,\"\"\",-1\n");
    assert!(printed("spreadsheet").ends_with(",\"'=1,\"\"\",-1\n"));
    assert_eq!(
        printed("json"),
        "[\n  {\"A\":\"=1,\\\"\",\"B\":\"\",\"C\":null,\"A_2\":\"=1,\\\"\",\"D\":-1}\n]\n"
    );

    let numbers = "DEFINE N := INPUT(BIGINT) RETURN N := BIND_VALUES(SEQUENCE(1, 3)), HALF := N / 2";
    sandbox.run(&["query", numbers, "-o", "out/n.parquet"]).exits(0).says("wrote 3 rows to out/n.parquet");
    let lookup = "DEFINE N := INPUT(BIGINT) RETURN H := EXTERNAL_COLUMNS(n BIGINT BIND TO N, half DOUBLE FROM 'out/n.parquet')[half] \
        FOR N := BIND_VALUE(3)";
    assert_eq!(sandbox.json(&["query", lookup])["dataframe"], json!([{"H": 1.5}]));
    sandbox.run(&["query", numbers, "-o", "n.txt"]).exits(2).says("cannot tell the format");
}

#[test]
fn an_error_is_coded_and_placed_and_stays_off_standard_output() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(&["query", "RETURN PRICE := 5, PRISE * 2"]).exits(1).says("^^^^^");
    assert_eq!(output.stdout, "");
    let error = &sandbox.run(&["translate", "RETURN\n  1 +", "--json"]).exits(1).json()["errors"][0];
    assert_eq!(
        (&error["code"], &error["location"]),
        (&json!("UE/SYNTAX"), &json!([{"line": 2, "column": 6}]))
    );
    sandbox.run(&["sql", "RETURN 1"]).exits(1).says("looks like FeatureQL");
}

#[test]
fn validate_asks_the_engine_and_changes_nothing() {
    let sandbox = harbour();
    let reply = sandbox.json(&["validate", DEEP_VESSELS, "--detail", "full"]);
    assert_eq!(reply["output_schema"][0], json!({"NAME": "VESSEL_ID", "TYPE": "BIGINT#VESSELS"}));
    assert_eq!(
        (&reply["sql_valid"], &reply["features"][3]["DEPENDENCIES"]),
        (&json!(true), &json!(["FLEET"]))
    );
    assert!(reply["text"].as_str().unwrap().contains(reply["generated_sql"].as_str().unwrap()));

    let misspelt = DEEP_VESSELS.replace("draught_m", "draft_m");
    sandbox
        .run(&["validate", &misspelt])
        .exits(1)
        .says("UE/UNKNOWN-COLUMN")
        .says("did you mean `draught_m`?");
    assert_eq!(sandbox.json(&["validate", &misspelt, "--no-sql-check"])["sql_valid"], json!(null));
    sandbox.run(&["validate", "CREATE FEATURE F AS 1"]).exits(0);
    sandbox.run(&["validate", "/* SQL */ SELECT 1; DROP TABLE harbour_eval.vessels"]).exits(0);
    assert_eq!(sandbox.json(&["query", DEEP_VESSELS])["row_count"], 2);
    assert!(!sandbox.exists(".rowmake"));
}

#[test]
fn diagnose_blames_a_feature_only_for_the_querys_own_error() {
    let query = |returned: &str| {
        format!(
            "DEFINE T := INPUT(VARCHAR), N := CAST(T AS BIGINT), M := N + 1 RETURN {returned} FOR T := BIND_VALUES(['1', 'x'])"
        )
    };
    let statuses = |reply: &serde_json::Value| {
        let steps = reply["steps"].as_array().unwrap().iter();
        steps
            .map(|step| format!("{} {}", step["name"], step["status"]).replace('"', ""))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let failing = Sandbox::new().run(&["diagnose", &query("M"), "--json"]).exits(1).json();
    assert_eq!(
        (statuses(&failing).as_str(), &failing["failed_step"]),
        ("compile PASS, T PASS, N FAIL", &json!("N"))
    );
    assert_eq!(failing["errors"][0]["location"][0]["column"], 29);
    let guarded = Sandbox::new().json(&["diagnose", &query("IF(T <> 'x', M)")]);
    assert_eq!(statuses(&guarded), "compile PASS, T PASS, N WARN, M WARN, query PASS");
    assert!(!guarded["explain_json"].is_null());
}

#[test]
fn the_catalog_is_kept_and_described() {
    let sandbox = harbour();
    let derived: String = (1..=25).map(|number| format!("D{number} := V[draught_m] * {number},")).collect();
    let create = format!(
        "CREATE FEATURES IN PORT AS SELECT VESSELS := ENTITY(), ID := INPUT(BIGINT#VESSELS), {derived}
         V := EXTERNAL_COLUMNS(id BIGINT#VESSELS BIND TO ID, draught_m DOUBLE FROM TABLE(harbour_eval.vessels)),
         FLEET := KEYSET(id BIGINT#VESSELS FROM TABLE(harbour_eval.vessels))"
    );
    sandbox.run(&["query", &create]).exits(0).says("CREATED");
    assert_eq!(
        sandbox.json(&["query", "RETURN D2 FROM PORT FOR ID := BIND_VALUE(2)"])["dataframe"],
        json!([{"D2": 28.4}])
    );

    let reply = sandbox.json(&["describe", "port"]);
    assert_eq!((&reply["sources"][0]["NAME"], &reply["derived_total"]), (&json!("PORT.V"), &json!(25)));
    assert_eq!(
        (reply["derived"].as_array().unwrap().len(), &reply["derived"][19]["NAME"]),
        (20, &json!("PORT.D20"))
    );
    assert!(reply["text"].as_str().unwrap().contains("| VESSELS | ID | BIGINT | FLEET |\n"));
    assert_eq!(sandbox.json(&["query", reply["next_queries"][0].as_str().unwrap()])["row_count"], 25);
    sandbox.run(&["describe", "PORTS"]).exits(1).says("did you mean `PORT`?");
    sandbox.run(&["describe", ""]).exits(2);
}

#[test]
fn docs_are_built_in() {
    let sandbox = Sandbox::new();
    sandbox.run(&["docs"]).exits(0).says("# Topics");
    sandbox
        .run(&["docs", "date_diff"])
        .exits(0)
        .says("DATE_DIFF(earlier TIMESTAMP, later TIMESTAMP, unit UNIT) -> BIGINT");
    assert_eq!(sandbox.json(&["docs", "query_tools"])["doc_pages"][0]["name"], "docs/tools.md");
    sandbox.run(&["docs", "zzyzx"]).exits(1).says("Nothing matches");
}

#[test]
fn every_example_that_a_page_names_is_in_the_corpus() {
    let manual = rowmake::manual::Manual::built_in();
    for page in &manual.pages {
        page.examples()
            .for_each(|id| assert!(manual.sample(id).is_some(), "{}: no snippet is named {id}", page.path));
    }
}
