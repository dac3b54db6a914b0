use serde_json::json;

use super::demo;
use crate::mock_model::{MockModel, Response};

#[test]
fn each_fault_comes_with_its_fix() {
    let sandbox = demo();
    let mock = MockModel::start(|_| Response::json(200, json!({"data": [{"id": "small:latest"}]})));
    let doctor = |model: &str| sandbox.run(&["doctor", "--base-url", &mock.base_url(), "--model", model]);
    doctor("small").exits(0).says("OK    view card_velocity").says("serves small").never_says("fix:");
    doctor("large").exits(1).says("has no model large. Available: small:latest").says("--model");

    sandbox.run(&["features", "reset", "--all"]).exits(0);
    sandbox.write("campaigns/first.json", json!({"models": ["vendor/model", "reference"]}).to_string());
    doctor("small")
        .exits(0)
        .says("rowmake features materialize card_velocity")
        .says("OPENROUTER_API_KEY is not set");

    let faults = "backends: {shop: {kind: duckdb, path: gone.duckdb}}\ntargets: {a: {deps: [nope]}, b: {run: '{{ env.UNSET }}'}}";
    sandbox.write("pipelines/more.yaml", faults);
    doctor("small").exits(1).says("FAIL  backend shop").says("nope").says("UNSET");
    sandbox.write("pipelines/more.yaml", "serve: {max_row: 1}");
    doctor("small").exits(1).says("pipelines/more.yaml:1").says("did you mean `max_rows`");
}
