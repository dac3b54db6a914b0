//! The feature store. Whatever touches an online store runs on SQLite and on a real Redis.

use std::{ops::Deref, sync::Arc};

use rowmake::{
    backend::{Backend, OpenOptions, duckdb::DuckDb},
    features::{Definitions, Registry, Store},
    rows::render_row,
};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::harness::{Output, Sandbox};

/// Makes two tests of each function, which takes the kind of store.
macro_rules! on_both_stores {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] $(#[$attribute])* fn $test() { super::$test(super::Online::Sqlite) })*
        }
        mod redis {
            $(#[test] #[ignore = "needs Redis"] fn $test() { super::$test(super::Online::Redis) })*
        }
    };
}

mod demo;
mod faults;
mod inputs;
mod loading;
mod serving;
mod training;

#[derive(Clone, Copy, PartialEq)]
enum Online {
    Sqlite,
    Redis,
}

const PIPELINE: &str = "pipelines/main.yaml";

/// One view of cards, `v`, read from the CSV files in `data/`.
const CARDS: &str = "
features:
  entities:
    card: {key: card_id}
  views:
    v:
      entities: [card]
      source: {path: data, timestamp: at}
      push: swipes
      features: {n: BIGINT}
targets:
  online: {materialize: [v]}
";

struct Project {
    sandbox: Sandbox,
    /// The URL and the namespace.
    redis: Option<(String, String)>,
}

impl Deref for Project {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.empty_the_store();
        }
    }
}

impl Project {
    fn new(online: Online, pipeline: &str) -> Project {
        let url = || std::env::var("REDIS_URL").expect("set REDIS_URL");
        let redis = (online == Online::Redis).then(|| (url(), format!("test{}", fastrand::u64(..))));
        let project = Project { sandbox: Sandbox::with_pipeline(pipeline), redis };
        project.write(
            "pipelines/store.yaml",
            json!({"features": {"online_store": project.online_store()}}).to_string(),
        );
        project
    }

    fn online_store(&self) -> Json {
        match &self.redis {
            Some((url, namespace)) => json!({"kind": "redis", "url": url, "namespace": namespace}),
            None => json!({"kind": "sqlite"}),
        }
    }

    /// Behind rowmake's back.
    fn empty_the_store(&self) {
        let Some((url, namespace)) = &self.redis else {
            self.remove(".rowmake/features-v1/online");
            return;
        };
        let mut connection = redis::Client::open(url.as_str()).unwrap().get_connection().unwrap();
        let keys: Vec<String> =
            redis::cmd("KEYS").arg(format!("rowmake:v1:{namespace}:*")).query(&mut connection).unwrap();
        keys.iter().for_each(|key| redis::cmd("DEL").arg(key).exec(&mut connection).unwrap());
    }

    /// A handle in this process, as a server would hold.
    fn store(&self) -> Arc<Store> {
        let mut file: Json = serde_yaml::from_str(&self.read(PIPELINE)).unwrap();
        file["features"]["online_store"] = self.online_store();
        let registry = Registry::new(&Definitions::deserialize(&file["features"]).unwrap()).unwrap();
        Arc::new(Store::open(registry, &self.path(".rowmake")))
    }

    /// `rowmake features`, with arguments that have no spaces in them.
    fn features(&self, arguments: &str) -> Output {
        self.run(&[&["features"], &arguments.split(' ').collect::<Vec<_>>()[..]].concat())
    }

    /// Each feature's value and status.
    #[track_caller]
    fn explain(&self, arguments: &str) -> String {
        let reply = self.features(&format!("explain {arguments} --json")).exits(0).json();
        let feature = |it: &Json| format!("{} {}", it["value"], it["status"].as_str().unwrap());
        reply["features"].as_array().unwrap().iter().map(feature).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    fn card(&self, id: &str) -> String {
        self.explain(&format!("v card_id={id}"))
    }

    fn push(&self, rows: Json, to: &str) -> Output {
        self.run(&["features", "push", "swipes", &rows.to_string(), "--to", to])
    }

    /// Runs the target `online`, and says how it brought its one view up to date.
    #[track_caller]
    fn materialize(&self) -> String {
        let report = self.json(&["online"]);
        let log =
            report["results"].as_array().unwrap().iter().find(|it| it["name"] == "online").unwrap()["log"]
                .as_str();
        log.map_or("cached", |log| log.trim().trim_start_matches("v: ")).to_owned()
    }

    /// The rows of a query in which `@` is the project's folder, with cells joined by spaces.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<String> {
        let mut connection = DuckDb::default().open(&OpenOptions::default()).unwrap().connect().unwrap();
        let table = connection.query(&sql.replace('@', self.path("").to_str().unwrap())).unwrap();
        table.rows.iter().map(|row| render_row(row).replace('\t', " ")).collect()
    }

    #[track_caller]
    fn parquet(&self, path: &str, query: &str) {
        self.write(path, "");
        self.query(&format!("COPY ({query}) TO '@{path}' (FORMAT parquet)"));
    }
}

fn hours_ago(hours: i64) -> String {
    (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours)).to_string()
}

/// A time on one day long ago.
fn at(clock: &str) -> String {
    format!("2026-01-01T{clock}:00Z")
}
