//! The feature store beside Feast, on the Parquet files that Feast's script generates.
//!
//! `ROWMAKE_FEAST_PYTHON` is a Python with `feast[redis,duckdb]==0.69.0`. `redis-server` must be on the PATH.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::measure::{median, print_ratio, rowmake, shared, time, time_and_memory};

const PIPELINE: &str = "
features:
  entities: {card: {key: card_id}, customer: {key: customer_id}}
  views:
    card_velocity:
      entities: [card]
      source: {path: data/card_velocity.parquet, created: created}
      push: card_swipes
      ttl: 2h
      features: {txn_count_1h: BIGINT, txn_count_24h: BIGINT, amount_sum_1h: DOUBLE}
    customer_profile:
      entities: [customer]
      source: {path: 'data/customer_profile*.parquet', created: created}
      ttl: 7d
      features:
        {avg_amount_30d: DOUBLE, distinct_merchants_30d: BIGINT, home_country: VARCHAR, chargebacks_lifetime: DOUBLE}
targets:
  online: {materialize: [customer_profile]}
  train: {training_set: [card_velocity, customer_profile], requests: data/spine.parquet, outputs: [train.parquet]}
  partition:
    sql: SELECT * REPLACE (TIMESTAMPTZ '2026-01-01' AS event_timestamp) FROM 'data/customer_profile.parquet' LIMIT 10000
    outputs: [partition.parquet]
";
const ROUNDS: usize = 3;

pub fn feast_python() -> Result<std::ffi::OsString> {
    std::env::var_os("ROWMAKE_FEAST_PYTHON").context("set ROWMAKE_FEAST_PYTHON to a Python with Feast")
}

/// Runs Feast's script in a new folder, which then becomes a rowmake project on the same files.
pub fn feast(arguments: &[&str], online_store: Json) -> Result<(TempDir, Json)> {
    let (folder, mut command) = (tempfile::tempdir()?, Command::new(feast_python()?));
    command.arg(shared("peers/bench_feast.py")?).arg(folder.path()).args(arguments).arg("--no-repeat");
    let output = command.env("FEAST_USAGE", "False").output()?;
    ensure!(output.status.success(), "Feast failed:\n{}", String::from_utf8_lossy(&output.stderr));
    let pipelines = folder.path().join("pipelines");
    fs::create_dir(&pipelines)?;
    fs::write(pipelines.join("main.yaml"), PIPELINE)?;
    fs::write(pipelines.join("store.yaml"), json!({"features": {"online_store": online_store}}).to_string())?;
    Ok((folder, serde_json::from_slice(&output.stdout)?))
}

fn print_beside(what: &str, (ours, mebibytes): (Duration, i64), report: &Json, step: &str) -> Result<()> {
    let theirs = &report["steps"][step]["process"];
    print_ratio(
        what,
        ours,
        "Feast",
        Duration::from_secs_f64(theirs["wall_s"].as_f64().context("Feast gave no time")?),
    );
    println!(
        "  peak memory: rowmake {mebibytes} MiB, Feast {} MiB; load {}",
        theirs["peak_rss_mib"], report["load_average_1m"]
    );
    Ok(())
}

/// The wall time and the peak memory in MiB of a run with no cache and no stored rows.
fn cold(folder: &Path, target: &str) -> Result<(Duration, i64)> {
    time(&mut rowmake(folder, &["features", "reset", "--all"]))?;
    for state in ["cache", ".rowmake"] {
        let _ = fs::remove_dir_all(folder.join(state));
    }
    time_and_memory(&mut rowmake(folder, &[target]))
}

/// The median time and the highest memory.
fn cold_rounds(folder: &Path, target: &str) -> Result<(Duration, i64)> {
    let mut peak = 0;
    let once = || {
        let (elapsed, memory) = cold(folder, target)?;
        peak = peak.max(memory);
        Ok(elapsed)
    };
    Ok((median(ROUNDS, once)?, peak))
}

/// Compares a sample of what is served with the Parquet file.
fn verify(folder: &Path) -> Result<()> {
    let json = |arguments: &[&str]| -> Result<Json> {
        Ok(serde_json::from_slice(&rowmake(folder, arguments).arg("--json").output()?.stdout)?)
    };
    let sample = "COPY (FROM 'data/customer_profile.parquet' USING SAMPLE 500) TO 'sample.json' (ARRAY)";
    fs::write(
        folder.join("pipelines/sample.yaml"),
        json!({"targets": {"sample": {"sql": sample}}}).to_string(),
    )?;
    time(&mut rowmake(folder, &["sample"]))?;
    let sample: Vec<Json> = serde_json::from_slice(&fs::read(folder.join("sample.json"))?)?;
    let keys = Vec::from_iter(
        sample.iter().map(|row| format!("customer_id={}", row["customer_id"].as_str().unwrap_or_default())),
    );
    let served = json(&Vec::from_iter(
        ["features", "get", "customer_profile"].into_iter().chain(keys.iter().map(String::as_str)),
    ))?;
    for (at, row) in sample.iter().enumerate() {
        let values = served["rows"][at]["values"].as_object().context("a row was not served")?;
        ensure!(values.iter().all(|(name, value)| row[name] == *value), "{values:?} was served for {row}");
    }
    Ok(())
}

pub fn sqlite() -> Result<()> {
    let (folder, report) = feast(&["1000000", "sqlite"], json!({"kind": "sqlite"}))?;
    let ours = cold_rounds(folder.path(), "online")?;
    verify(folder.path())?;
    print_beside("1M entities into SQLite", ours, &report, "materialize")?;
    let (_, tuned) = feast(&["1000000", "sqlite", "--tuned"], Json::Null)?;
    print_beside("the same, with Feast writing in batches", ours, &tuned, "materialize")?;
    println!("unchanged rerun: {:.1?}", median(21, || time(&mut rowmake(folder.path(), &["online"])))?);
    time(&mut rowmake(folder.path(), &["partition"]))?;
    fs::rename(
        folder.path().join("partition.parquet"),
        folder.path().join("data/customer_profile_2.parquet"),
    )?;
    println!("a new file of 10,000 rows: {:.1?}", time(&mut rowmake(folder.path(), &["online"]))?);
    Ok(())
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn redis() -> Result<()> {
    let (address, scratch) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, tempfile::tempdir()?);
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
    let mut server = Server(
        command.current_dir(&scratch).stdout(Stdio::null()).spawn().context("cannot start redis-server")?,
    );
    while TcpStream::connect(address).is_err() {
        ensure!(server.0.try_wait()?.is_none(), "redis-server stopped");
        std::thread::sleep(Duration::from_millis(20));
    }
    let url = |database: u8| format!("redis://{address}/{database}");
    let (folder, report) = feast(&["1000000", &url(0)], json!({"kind": "redis", "url": url(1)}))?;
    let ours = cold_rounds(folder.path(), "online")?;
    verify(folder.path())?;
    print_beside("1M entities into Redis", ours, &report, "materialize")?;
    println!("unchanged rerun: {:.1?}", median(21, || time(&mut rowmake(folder.path(), &["online"])))?);
    Ok(())
}

pub fn ten_million() -> Result<()> {
    let (folder, report) = feast(&["10000000", "sqlite", "--generate-only"], json!({"kind": "sqlite"}))?;
    let (elapsed, mebibytes) = cold(folder.path(), "online")?;
    verify(folder.path())?;
    println!("10M entities into SQLite: {elapsed:.1?}, {mebibytes} MiB; load {}", report["load_average_1m"]);
    Ok(())
}

pub fn training_set() -> Result<()> {
    for (entities, name) in [("seed", "500"), ("1000000", "1M")] {
        let arguments = [entities, "sqlite", "--historical", "100000", "--no-materialize"];
        let (folder, report) = feast(&arguments, json!({"kind": "sqlite"}))?;
        let what = format!("100,000 requests over {name} customers");
        print_beside(&what, cold_rounds(folder.path(), "train")?, &report, "historical")?;
    }
    Ok(())
}
