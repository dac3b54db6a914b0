//! The examples that other people printed for this language, cut from their files and run as they stand.

use serde_json::{Value as Json, json};

use crate::harness::{Sandbox, repository};

const TOOLS: &str = "000_ad969ae01384e657.txt";
const TESTS: &str = "001_784059fe576a16d0.txt";

/// Each piece of the file that starts with `first` and runs up to `end`.
fn printed(file: &str, first: &str, end: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository("../shared/spec").join(file)).unwrap();
    let piece = |(start, _)| {
        text[start..start + first.len() + text[start + first.len()..].find(end).unwrap()].to_owned()
    };
    text.match_indices(first).map(piece).collect()
}

fn inside(file: &str, opening: &str, end: &str) -> Vec<String> {
    printed(file, opening, end).iter().map(|piece| piece[opening.len()..].to_owned()).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn the_queries_give_their_rows() {
    let sandbox = Sandbox::with_pipeline("backends: {duckdb: {path: harbour.duckdb}}");
    let vessels = "CREATE SCHEMA harbour_eval; CREATE TABLE harbour_eval.vessels AS
        FROM (VALUES (3, 'Auk', 11.5), (1, 'Tern', 11.0), (2, 'Skua', 14.2), (4, 'Eider', NULL)) t(id, name, draught_m)";
    sandbox.run(&["sql", vessels]).exits(0);
    let rows = |command: &str, text: &str| sandbox.run(&[command, text, "--format", "csv"]).exits(0).stdout;
    assert_eq!(
        rows("query", &printed(TOOLS, "DEFINE\n", "\n\n")[0]),
        "VESSEL_ID,VESSEL_NAME\n2,Skua\n3,Auk\n"
    );
    assert_eq!(rows("sql", &printed(TOOLS, "WITH spine", "\n\n")[0]), "id,name\n2,Skua\n3,Auk\n");
    let request: Json = serde_json::from_str(&inside(TOOLS, "-d '", "'\n")[0]).unwrap();
    assert_eq!(sandbox.json(&["query", request["query"].as_str().unwrap()])["dataframe"], json!([{"F": 1}]));
}

#[test]
#[ignore = "needs ../shared"]
fn the_records_pass() {
    let example = printed(TESTS, "# my_setup", "\n\nTo author")[0].replace('…', "t (a INT)");
    let clients = printed(TESTS, "# match: jmespath\n", "\n\n");
    assert_eq!(clients.len(), 2);
    let sandbox = Sandbox::new();
    sandbox.write("a.slt", format!("{example}\n\n# validates\n{}\n\n# helps\n{}\n", clients[0], clients[1]));
    assert_eq!(sandbox.ran(&["slt", "a.slt"]).len(), 4);
}

#[test]
#[ignore = "needs ../shared"]
fn the_selections_find_tests_in_the_built_in_corpus() {
    let predicates = [inside(TESTS, "where=\"", "\""), printed(TESTS, "\nNAME LIKE", "\n")].concat();
    let sources =
        [inside(TESTS, "source=\"\"\"", "\"\"\""), printed(TESTS, "\nSHOW DOCS (\n", "\n\n")].concat();
    assert_eq!((predicates.len(), sources.len()), (5, 4));
    let sandbox = Sandbox::new();
    for (flag, text) in
        predicates.iter().map(|text| ("--where", text)).chain(sources.iter().map(|text| ("--source", text)))
    {
        let report = sandbox.json(&["slt", flag, text]);
        let results = report["results"].as_array().unwrap();
        assert!(!results.is_empty() && results.iter().all(|result| result["status"] == "PASS"), "{text}");
    }
}
