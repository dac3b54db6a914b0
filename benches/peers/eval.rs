//! One-turn attempts against a loopback mock, by rowmake and by Inspect.

#[path = "../../tests/mock_model.rs"]
mod mock_model;

use std::{fmt::Write, fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use self::mock_model::{MockModel, Response};
use crate::measure::{median, print_ratio, rowmake, shared, time, write};

pub const TASKS: usize = 1000;

/// Each task has its own question, oracle and answer. No answer is spelled as its oracle is.
fn write_suite(root: &Path) -> Result<()> {
    let (mut manifest, mut questions) = (String::from("dataset: names\ntasks:\n"), String::new());
    let mut snippets = format!(
        "# names\nstatement ok\nCREATE TABLE t AS SELECT i AS id, 'n' || i AS name FROM range({TASKS}) r(i)\n"
    );
    for id in 0..TASKS {
        writeln!(manifest, "  - {{id: T{id}, solutions: {{sql: name_{id}}}}}")?;
        writeln!(questions, "# T{id}. Name\n\nWrite SQL for the name of the row with id {id}")?;
        writeln!(
            snippets,
            "\n# name_{id}\n# depends: names\nquery T\nSELECT t.name FROM t WHERE t.id = {id}\n----\nn{id}"
        )?;
    }
    let files = [
        ("benchmark.yaml", &*manifest),
        ("questions.md", &questions),
        ("all.slt", &snippets),
        (
            "context/data_schema.yaml",
            "tables: {t: {columns: {id: BIGINT, name: VARCHAR}, primary_key: [id]}}",
        ),
    ];
    files.iter().try_for_each(|(name, text)| write(root, &format!("benchmarks/names/{name}"), text))
}

pub fn mock(delay: Duration) -> MockModel {
    MockModel::start(move |request| {
        std::thread::sleep(delay);
        let id = request.question().rsplit(' ').next().unwrap_or_default();
        Response::text(&format!("```sql\nSELECT name FROM t WHERE id = {id}\n```"))
    })
}

/// A project whose campaign `all` has these settings.
pub fn write_project(root: &Path, mock: &MockModel, mut campaign: Json) -> Result<()> {
    write_suite(root)?;
    fs::create_dir(root.join("pipelines"))?;
    campaign["models"] = json!([{"id": "mock", "base_url": mock.base_url()}]);
    (campaign["suite"], campaign["profiles"], campaign["min_score"]) =
        (json!("names"), json!(["sql"]), json!(1));
    write(root, "campaigns/all.json", campaign.to_string())
}

/// The medians of a first run, with nothing cached or recorded, and of the same run again.
fn campaign(delay: Duration, settings: Json) -> Result<(Duration, Duration)> {
    let (mock, mut projects) = (mock(delay), Vec::new());
    let run = |project: &Path| time(&mut rowmake(project, &["eval", "run", "all"]));
    let first = median(3, || {
        let project = tempfile::tempdir()?;
        write_project(project.path(), &mock, settings.clone())?;
        run(projects.push_mut(project).path())
    })?;
    let cached = median(9, || run(projects[0].path()))?;
    ensure!(mock.count() == projects.len() * TASKS, "the mock had {} requests", mock.count());
    Ok((first, cached))
}

/// `python3` must have `inspect-ai` and `openai`.
pub fn beside_inspect() -> Result<()> {
    let output = Command::new("python3").arg(shared("peers/bench_inspect.py")?).arg("--lean").output()?;
    ensure!(output.status.success(), "Inspect failed:\n{}", String::from_utf8_lossy(&output.stderr));
    let runs: Vec<Json> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?;
    let wall = |run: usize| {
        runs.get(run).and_then(|run| run["wall_s"].as_f64()).map(Duration::from_secs_f64).context("no timing")
    };
    let (first, cached) = campaign(Duration::ZERO, json!({"concurrency": 10, "variants": 0}))?;
    print_ratio(&format!("{TASKS} attempts"), first, "Inspect", wall(0)?);
    print_ratio(&format!("{TASKS} attempts, cached"), cached, "Inspect", wall(1)?);
    print_ratio(
        &format!("{TASKS} attempts, regraded on 3 variants"),
        campaign(Duration::ZERO, json!({"concurrency": 10}))?.0,
        "Inspect",
        wall(0)?,
    );
    Ok(())
}

pub fn with_slow_replies() -> Result<()> {
    let (delay, concurrency) = (Duration::from_millis(200), 64);
    let (wall, _) = campaign(delay, json!({"concurrency": concurrency}))?;
    let ideal = delay * TASKS.div_ceil(concurrency) as u32;
    println!(
        "{TASKS} replies of {delay:?}, {concurrency} at once: {wall:.2?}, {:.2}x the ideal {ideal:?}",
        wall.div_duration_f64(ideal)
    );
    Ok(())
}
