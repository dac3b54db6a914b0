//! Online reads over HTTP beside `feast serve`, on the same Parquet files. `wrk` must be on the PATH.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value as Json, json};

use crate::{
    features::{feast, feast_python},
    http::Server,
    measure::{rowmake, shared, time},
};

const ROUNDS: usize = 3;
/// Each request asks for the seven features of random cards and customers.
const SCRIPT: &str = r#"
local requests, at = {}, 0
function init(arguments)
  local entities, customers = tonumber(arguments[1]), tonumber(arguments[2])
  local function keys(prefix, count)
    local all = {}
    for i = 1, entities do all[i] = '"' .. prefix .. math.random(0, count - 1) .. '"' end
    return table.concat(all, ",")
  end
  for i = 1, 200000 / entities do
    local body = '{"feature_service":"fraud_model_v2","entities":{"card_id":[' .. keys("C-", 600)
      .. '],"customer_id":[' .. keys("CU-", customers) .. ']}}'
    requests[i] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local errors = summary.errors
  io.stderr:write(string.format("[%f,%f,%d]", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
"#;

fn serve(folder: &Path) -> Result<Server> {
    let service = "features: {services: {fraud_model_v2: [card_velocity, customer_profile]}}";
    fs::write(folder.join("pipelines/service.yaml"), service)?;
    time(&mut rowmake(folder, &["features", "materialize"]))?;
    Server::ours(folder)
}

/// Requests a second, and the 99th percentile in milliseconds.
fn load(
    server: &Server,
    script: &Path,
    connections: usize,
    entities: usize,
    customers: usize,
) -> Result<(f64, f64)> {
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-d3s", &format!("-c{connections}"), "-s"]).arg(script);
    wrk.args([
        format!("{}/get-online-features", server.url),
        "--".into(),
        entities.to_string(),
        customers.to_string(),
    ]);
    let (rate, slow, errors): (f64, f64, u64) =
        serde_json::from_slice(&wrk.output().context("cannot start wrk")?.stderr)?;
    ensure!(errors == 0, "{errors} requests failed");
    Ok((rate, slow))
}

/// Feast's order of features is arbitrary.
fn by_name(reply: &str) -> Json {
    let reply: Json = serde_json::from_str(reply).unwrap_or_else(|_| reply.into());
    let Some(names) = reply["metadata"]["feature_names"].as_array() else { return reply };
    json!(BTreeMap::from_iter(
        names.iter().enumerate().map(|(at, name)| (name.to_string(), &reply["results"][at]))
    ))
}

fn check_same_replies(ours: &Server, theirs: &Server) -> Result<()> {
    for sample in ["get-online-features", "materialize", "push", "get-online-features"] {
        let pair: Json =
            serde_json::from_slice(&fs::read(shared(&format!("data/feast/pair-{sample}.json"))?)?)?;
        let ask = |server: &Server| {
            let (status, reply) = server.post(&format!("/{sample}"), &pair["request"]["body"])?;
            anyhow::Ok((status, by_name(&reply)))
        };
        let (ours, theirs) = (ask(ours)?, ask(theirs)?);
        ensure!(ours == theirs && ours.0 == 200, "/{sample}: rowmake gave {ours:?}, and Feast {theirs:?}");
    }
    println!("Feast's sample requests get equal replies from both servers");
    Ok(())
}

pub fn beside_feast_serve() -> Result<()> {
    let (small, _) = feast(&["seed", "sqlite"], json!({"kind": "sqlite"}))?;
    let (large, _) = feast(&["1000000", "sqlite", "--generate-only"], json!({"kind": "sqlite"}))?;
    let mut command = Command::new(Path::new(&feast_python()?).with_file_name("feast"));
    command
        .args(["serve", "--no-access-log", "--max-requests", "0"])
        .current_dir(small.path())
        .env("FEAST_USAGE", "False");
    let servers = [serve(small.path())?, Server::start(&mut command)?, serve(large.path())?];
    check_same_replies(&servers[0], &servers[1])?;

    let script = small.path().join("requests.lua");
    fs::write(&script, SCRIPT)?;
    for (entities, connections) in [(1, 1), (1, 16), (100, 16)] {
        let mut rounds = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            for ((server, customers), figures) in servers.iter().zip([500, 500, 1_000_000]).zip(&mut rounds) {
                figures.push(load(server, &script, connections, entities, customers)?);
            }
        }
        let [ours, theirs, million] = rounds.map(|mut figures| {
            figures.sort_by(|one, other| one.0.total_cmp(&other.0));
            figures[ROUNDS / 2]
        });
        let show = |(rate, slow): (f64, f64)| format!("{rate:.0}/s, p99 {slow:.2} ms");
        println!(
            "{entities} a request, {connections} at once: rowmake {}   Feast {}   {:.1}x",
            show(ours),
            show(theirs),
            ours.0 / theirs.0
        );
        println!("  with 1M customers stored: {}   {:.2}x slower", show(million), ours.0 / million.0);
    }
    Ok(())
}
