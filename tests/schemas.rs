//! The JSON Schemas: current, true to the loader, and passed by every shipped file.

use std::{fs, process::Command};

use serde_json::{Value as Json, json};

use crate::harness::{Sandbox, repository};

/// Each kind, and where its shipped files are.
const KINDS: [(&str, &[&str]); 4] = [
    ("pipeline", &["pipelines", "src/ops/starter/main.yaml"]),
    ("campaign", &["campaigns"]),
    ("benchmark", &["benchmarks"]),
    ("data-schema", &["benchmarks"]),
];

fn shipped(kind: &str) -> String {
    fs::read_to_string(repository(&format!("schemas/{kind}.json"))).unwrap()
}

#[test]
fn the_shipped_schemas_are_current() {
    for (kind, _) in KINDS {
        let printed = Sandbox::new().run(&["schema", kind]).exits(0).stdout;
        assert!(printed == shipped(kind), "run `rowmake schema {kind} > schemas/{kind}.json`");
    }
}

#[test]
fn the_pipeline_schema_has_the_keys_that_the_loader_takes() {
    let schema: Json = serde_json::from_str(&shipped("pipeline")).unwrap();
    let agrees = |part: &Json, pipeline: Json, arguments: &[&str]| {
        let mut keys: Vec<&str> =
            part["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        keys.retain(|key| *key != "kind");
        keys.sort_unstable();
        let sandbox = Sandbox::with_pipeline(&pipeline.to_string());
        sandbox.run(arguments).says(&format!("available: {}\n", keys.join(", ")));
    };
    let (sections, unknown) = (&schema["properties"], "zzzzzzzzzzzzzzzzzzzzzzzz");
    agrees(&schema, json!({unknown: 1}), &["list"]);
    agrees(&sections["serve"], json!({"serve": {unknown: 1}}), &["mcp"]);
    let (_template, backends) =
        sections["backends"]["additionalProperties"]["anyOf"].as_array().unwrap().split_last().unwrap();
    let mut kinds = Vec::new();
    for backend in backends {
        let kind = kinds.push_mut(backend["properties"]["kind"]["anyOf"][0]["enum"][0].as_str().unwrap());
        agrees(
            backend,
            json!({"backends": {"b": {"kind": kind, unknown: 1}}}),
            &["sql", "--backend", "b", "SELECT 1"],
        );
    }
    let kinds = json!({"properties": Json::from_iter(kinds.into_iter().map(|kind| (kind, true)))});
    agrees(&kinds, json!({"backends": {"b": {"kind": unknown}}}), &["sql", "--backend", "b", "SELECT 1"]);
}

/// What Python's `jsonschema` finds wrong with a YAML or JSON text.
fn faults(kind: &str, text: &str) -> String {
    let mut tree: serde_yaml::Value = serde_yaml::from_str(text).unwrap();
    tree.apply_merge().unwrap();
    let program = "import json, sys; from jsonschema import Draft7Validator as V
schema = json.load(open(sys.argv[1])); V.check_schema(schema)
for error in V(schema).iter_errors(json.loads(sys.argv[2])): print(error.json_path, error.message)";
    let output = Command::new(std::env::var("ROWMAKE_TEST_MCP_PYTHON").unwrap())
        .args(["-c", program])
        .arg(repository(&format!("schemas/{kind}.json")))
        .arg(serde_json::to_string(&tree).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs a Python with `jsonschema`, which `mcp` brings, in ROWMAKE_TEST_MCP_PYTHON"]
fn a_validator_passes_shipped_files_and_templates_and_fails_slips() {
    for (kind, places) in KINDS {
        let ending = match kind {
            "benchmark" => "/benchmark.yaml",
            "data-schema" => "/data_schema.yaml",
            _ => "",
        };
        let files = places.iter().flat_map(|place| walkdir::WalkDir::new(repository(place))).flatten();
        let files: Vec<_> =
            files.filter(|it| it.path().is_file() && it.path().to_string_lossy().ends_with(ending)).collect();
        assert!(files.len() >= 3, "{kind}");
        for file in files {
            assert_eq!(
                faults(kind, &fs::read_to_string(file.path()).unwrap()),
                "",
                "{}",
                file.path().display()
            );
        }
    }
    let templated = "{x-a: 1, pools: {p: '{{ vars.n }}'}, backends: {b: '{{ vars.b }}'},
        features: {views: {v: {entities: '{{ vars.e }}', features: {f: DOUBLE}}}},
        targets: {a: {slt: t, retries: '{{ vars.n }}', dialect: sqllogictest-rs}, b: {push: p, to: both}, c: null}}";
    assert_eq!(faults("pipeline", templated), "");
    for (kind, slip) in [
        ("pipeline", "{target: {}}"),
        ("pipeline", "{targets: {a: {run: x, ouputs: [y]}}}"),
        ("pipeline", "{targets: {a: {run: x, sql: y}}}"),
        ("pipeline", "{targets: {a: {outputs: y}}}"),
        ("pipeline", "{targets: {a: {run: x, retries: many}}}"),
        ("pipeline", "{backends: {b: {kind: duckdb, url: x}}}"),
        ("pipeline", "{features: {views: {v: {entities: [e], features: {}, tll: 1d}}}}"),
        ("campaign", "{suite: s, models: [m], repeat: 2}"),
        ("campaign", "{suite: s, models: [{id: m, base_ulr: x}]}"),
        ("campaign", "{models: [m]}"),
        ("benchmark", "{dataset: d, tasks: [{id: T1, solutions: {sqll: s}}]}"),
        ("data-schema", "{tables: {t: {columns: {a: INT}, primary_keys: [a]}}}"),
    ] {
        assert_ne!(faults(kind, slip), "", "{slip}");
    }
}
