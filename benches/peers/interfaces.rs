//! Each served operation through the command line, the library, HTTP and MCP, on a small and a large input.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rowmake::{
    graph::Cancel,
    mcp::Client,
    ops::{
        Call, Operation, Reply,
        features::{values, writes},
        run, slt, tools,
    },
    pipeline::{Project, ProjectOptions},
};
use serde_json::{Value as Json, json};

use crate::{
    http::Server,
    measure::{copy_of_the_repository, median, rowmake, time},
};

const ROUNDS: usize = 11;

struct Job {
    what: String,
    arguments: Vec<String>,
    name: &'static str,
    input: Json,
    in_library: fn(Json, &Project) -> Result<()>,
}

fn job<O: Operation>(what: &str, arguments: &[&str], input: Json) -> Job {
    let in_library = |input, project: &Project| {
        let reply = serde_json::from_value::<O>(input)?.call(&Call::new(project))?;
        ensure!(reply.succeeded(), "{reply}{}", reply.remarks());
        Ok(())
    };
    let arguments = arguments.iter().map(|argument| argument.to_string()).collect();
    Job { what: what.to_owned(), arguments, name: O::NAME, input, in_library }
}

fn on_query<O: Operation>(size: &str, query: &str) -> Job {
    job::<O>(&format!("{}, {size}", O::NAME), &[O::NAME, query], json!({"query": query}))
}

fn jobs() -> Vec<Job> {
    let mut jobs = Vec::new();
    for (size, features) in [("2 features", 2), ("200 features", 200)] {
        let chain = (1..features).map(|at| format!(", F{at} := F{} % 7 + {at}", at - 1));
        let query = format!("RETURN F0 := 1{}", String::from_iter(chain));
        jobs.extend([
            on_query::<tools::Translate>(size, &query),
            on_query::<tools::Validate>(size, &query),
            on_query::<tools::Query>(size, &query),
            on_query::<tools::Diagnose>(size, &query),
        ]);
    }
    jobs.push(job::<tools::Describe>("describe", &["describe", "SHOP"], json!({"prefixes": ["SHOP"]})));
    jobs.push(job::<tools::Help>("help", &["docs", "array"], json!({"terms": ["array"]})));
    for limit in [5, 1000] {
        let arguments = ["slt", "--limit", &limit.to_string()];
        jobs.push(job::<slt::Slt>(&format!("sltest, {limit} cached"), &arguments, json!({"limit": limit})));
    }
    for target in ["fraud_demo", "conformance", "reference"] {
        jobs.push(job::<run::Run>(&format!("run {target}, cached"), &[target], json!({"targets": [target]})));
    }
    jobs.push(job::<run::Why>("why", &["why", "conformance"], json!({"target": "conformance"})));
    for count in [1, 1000] {
        let cards = Vec::from_iter((0..count).map(|at| format!("C-{}", 4471 + at)));
        let keys = Vec::from_iter(cards.iter().map(|card| format!("card_id={card}")));
        jobs.push(job::<values::Get>(
            &format!("features get, {count}"),
            &Vec::from_iter(["features", "get", "card_velocity"].into_iter().chain(keys.iter().map(String::as_str))),
            json!({"features": "card_velocity", "entities": Json::from_iter(cards.iter().map(|card| json!({"card_id": card})))}),
        ));
        let rows = Json::from_iter(cards.iter().map(|card| {
            json!({"card_id": card, "event_timestamp": "2026-01-01", "txn_count_1h": 1, "txn_count_24h": 2, "amount_sum_1h": 3})
        }));
        jobs.push(job::<writes::Push>(
            &format!("features push, {count}"),
            &["features", "push", "card_swipes", &rows.to_string()],
            json!({"name": "card_swipes", "rows": rows}),
        ));
    }
    jobs.push(job::<values::Explain>(
        "features explain",
        &["features", "explain", "card_velocity", "card_id=C-4471"],
        json!({"features": "card_velocity", "entity": {"card_id": "C-4471"}}),
    ));
    jobs
}

fn timed(mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    work()?;
    median(ROUNDS, || {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    })
}

pub fn each_operation() -> Result<()> {
    let (folder, started_in) = (copy_of_the_repository()?, std::env::current_dir()?);
    let root = folder.path();
    time(&mut rowmake(root, &["fraud_demo"]))?;
    time(&mut rowmake(root, &["query", "CREATE FEATURES IN SHOP AS SELECT A := 1, B := A + 1"]))?;
    let project =
        Project::enter(&ProjectOptions { directory: Some(root.into()), ..ProjectOptions::default() })?;
    let server = Server::ours(root)?;
    let client = Client::start(rowmake(root, &["mcp", "--allow-writes"]), Cancel::default(), false)?;
    println!("{:<32}{:>10}{:>10}{:>10}{:>10}", "", "CLI", "library", "HTTP", "MCP");
    let printed = jobs().into_iter().try_for_each(|Job { what, arguments, name, input, in_library }| {
        let cli = timed(|| time(rowmake(root, &[]).args(&arguments)).map(drop))?;
        let library = timed(|| in_library(input.clone(), &project))?;
        let http = timed(|| {
            let (status, reply) = server.post(&format!("/tools/{name}"), &input)?;
            ensure!(status == 200, "{what} over HTTP: {reply}");
            Ok(())
        })?;
        let mcp = timed(|| {
            let outcome = client.call(name, input.as_object().context("not an object")?.clone())?;
            ensure!(outcome.succeeded, "{what} over MCP: {}", outcome.text);
            Ok(())
        })?;
        println!("{what:<32}{cli:>10.1?}{library:>10.1?}{http:>10.1?}{mcp:>10.1?}");
        Ok(())
    });
    std::env::set_current_dir(started_in)?;
    printed
}
