//! Suites and campaigns, through the real binary.

mod campaigns;
mod import;
mod suites;

use serde_json::{Value as Json, json};

use crate::{
    harness::{Sandbox, repository},
    mock_model::{MockModel, Request, Response},
};

const SOLUTIONS: &str = "benchmarks/pets/pets.slt";
const SNIPPETS: &str = "\
# pets_data
statement ok
CREATE SCHEMA zoo;
CREATE TABLE zoo.pets AS SELECT i AS id, 'pet' || i AS name, i % 4 AS age FROM range(1, 13) t(i)

# pets_model
# depends: pets_data
statement ok
CREATE FEATURES IN ZOO AS SELECT PETS := ENTITY(), ID := INPUT(BIGINT#PETS), AGE := PET[age],
    PET := EXTERNAL_COLUMNS(id BIGINT#PETS BIND TO ID, age BIGINT FROM TABLE(zoo.pets))

# oldest_sql
# depends: pets_data
query II rowsort
SELECT id, age FROM zoo.pets WHERE age = 3
----
3\t3
7\t3
11\t3

# oldest_prebuilt
# depends: pets_model
query II rowsort
RETURN ID, AGE FROM ZOO FOR ID := BIND_COLUMNS(id FROM TABLE(zoo.pets)) WHERE AGE > 2
----
3\t3
7\t3
11\t3

# total_sql
# depends: pets_data
query I
SELECT sum(age) FROM zoo.pets
----
18
";
const ANSWERS: [&str; 2] =
    ["SELECT id, age FROM zoo.pets WHERE age >= 3", "SELECT sum(p.age) FROM zoo.pets p"];
const FOR_PETS: &str = "FROM ZOO FOR ID := BIND_COLUMNS(id FROM TABLE(zoo.pets))";

/// A project with a suite of two tasks.
pub fn pets() -> Sandbox {
    let sandbox = Sandbox::with_pipeline("targets: {score: {campaign: c}, package: {export: pets}}");
    let manifest = "dataset: pets_data\nprofiles: {prebuilt: [pets_model]}\nepisodes: [{id: both, tasks: [T1, T2]}]\ntasks:
  - {id: T1, solutions: {sql: oldest_sql, prebuilt: oldest_prebuilt}}
  - {id: T2, solutions: {sql: total_sql}}\n";
    let schema = "tables: {zoo.pets: {columns: {id: BIGINT, name: VARCHAR, age: BIGINT}, primary_key: [id]}}";
    sandbox
        .write("benchmarks/pets/benchmark.yaml", manifest)
        .write(
            "benchmarks/pets/questions.md",
            "# T1. Oldest\n\nWho is three?\n\n# T2. Total\n\nAdd up the ages.\n",
        )
        .write("benchmarks/pets/hints.md", "# T1. Oldest\n\nFilter by age.\n")
        .write("benchmarks/pets/context/data_schema.yaml", schema)
        .write(SOLUTIONS, SNIPPETS);
    sandbox
}

fn model(id: &str, mock: &MockModel) -> Json {
    json!({"id": id, "base_url": mock.base_url()})
}

/// Writes the campaign `c`: the pets in SQL, put to the mock one at a time, with these keys changed.
fn campaign(sandbox: &Sandbox, mock: &MockModel, changes: Json) {
    let mut campaign = json!({
        "suite": "pets", "profiles": ["sql"], "models": [model("m", mock)], "concurrency": 1, "variants": 0,
        "retries": 2, "backoff": "1ms",
    });
    changes.as_object().unwrap().iter().for_each(|(key, value)| campaign[key] = value.clone());
    sandbox.write("campaigns/c.json", campaign.to_string());
}

const RUN: &[&str] = &["eval", "run", "c"];

fn submit(query: &str) -> Response {
    Response::call("submit", json!({"query": query}))
}

pub fn right_answer(request: &Request) -> Response {
    submit(ANSWERS[usize::from(request.question().contains("Add up"))])
}

fn graded(report: &Json) -> Vec<&Json> {
    report["results"].as_array().unwrap().iter().filter(|result| !result["correct"].is_null()).collect()
}

fn correct(report: &Json) -> Vec<bool> {
    graded(report).iter().map(|result| result["correct"] == true).collect()
}

/// A project with the shipped suites and campaigns.
fn shipped() -> Sandbox {
    let sandbox = Sandbox::new();
    for folder in ["benchmarks", "campaigns", "pipelines/evals.yaml"] {
        for file in
            walkdir::WalkDir::new(repository(folder)).into_iter().flatten().filter(|it| it.path().is_file())
        {
            let path = file.path().strip_prefix(repository("")).unwrap();
            sandbox.write(path.to_str().unwrap(), std::fs::read(file.path()).unwrap());
        }
    }
    sandbox
}
