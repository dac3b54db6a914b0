//! The shipped corpus, and third parties' test files as they are.

use regex::Regex;
use rowmake::{featureql::functions, manual::Manual};
use serde_json::Value as Json;

use crate::harness::{Sandbox, repository};

#[test]
fn the_default_target_passes_and_is_then_all_cached() {
    let (sandbox, root) = (Sandbox::new(), repository(""));
    let cache = sandbox.path("cache");
    let arguments = ["-C", root.to_str().unwrap(), "--cache-dir", cache.to_str().unwrap()];
    assert!(!sandbox.ran(&arguments).is_empty());
    assert_eq!(sandbox.json(&arguments)["summary"]["ran"], 0);
}

#[test]
fn the_corpus_passes_in_the_sandbox_that_requests_get() {
    Sandbox::with_pipeline("").run(&["mcp", "call", "sltest", "{}"]).exits(0).says("records passed");
}

#[test]
fn the_corpus_has_a_thousand_snippets() {
    let count = Manual::built_in().samples.len();
    assert!(count >= 1000, "only {count}");
}

#[test]
fn every_function_is_called_by_a_query_whose_rows_are_checked() {
    let records = Manual::built_in().samples.iter().flat_map(|sample| sample.content.split("\n\n"));
    let queries = records.filter_map(|record| Some(record.split_once("\n----")?.0));
    let code = queries.flat_map(str::lines).filter(|line| !line.starts_with('#'));
    let call = Regex::new(r"(\w+)\(").unwrap();
    let called: Vec<&str> =
        code.flat_map(|line| call.captures_iter(line)).map(|found| found.extract::<1>().1[0]).collect();
    let names = functions().flat_map(|function| function.aliases.iter().chain([&function.name]));
    let missing: Vec<_> = names.filter(|name| !called.contains(name)).collect();
    assert!(missing.is_empty(), "add a snippet to corpus/ for {missing:?}");
}

fn shared(path: &str) -> String {
    repository("../shared/data/slt").join(path).to_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs ../shared"]
fn duckdbs_own_files_pass() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json(&["slt", &shared("duckdb")])["summary"]["ran"], 408);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0, "a test left a file behind");
}

#[test]
#[ignore = "needs ../shared"]
fn sqlites_own_files_give_their_known_counts() {
    let report = Sandbox::new().run(&["slt", &shared("sqlite"), "--json"]).exits(1).json();
    let results = report["results"].as_array().unwrap();
    let counts = |result: &Json| {
        let (name, records) = (result["name"].as_str().unwrap(), &result["records"]);
        format!("{} {} {}", name.rsplit('/').next().unwrap(), records["passed"], records["failed"])
    };
    let expected = [
        "in1.test 130 2",
        "slt_good_10.test 4261 0",
        "slt_good_3.test 10065 0",
        "slt_good_4.test 1032 0",
        "slt_good_1.test 10012 0",
        "slt_good_13.test 2890 0",
        "select1.test 1031 0",
        "select2.test 1031 0",
    ];
    assert_eq!(results.iter().map(counts).collect::<Vec<_>>(), expected);
    assert_eq!(
        results[0]["failures"].as_array().unwrap().iter().map(|it| &it["line"]).collect::<Vec<_>>(),
        [313, 324]
    );
}

#[test]
#[ignore = "needs ../shared"]
fn risinglights_files_pass_where_duckdb_can_run_them() {
    let report =
        Sandbox::new().run(&["slt", &shared("sqllogictest-rs/risinglight"), "--json"]).exits(1).json();
    let passed = report["results"].as_array().unwrap().iter().filter(|result| result["status"] == "PASS");
    let names: Vec<_> = passed
        .map(|result| result["name"].as_str().unwrap().rsplit('/').next().unwrap().replace(".slt", ""))
        .collect();
    assert_eq!(
        names.join(" "),
        "bigint blob delete filter_null having nullable_and_or_eval repeat replace select where"
    );
}
