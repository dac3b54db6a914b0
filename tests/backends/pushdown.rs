//! Views whose source is on a server, beside the same views over a file of all its rows.

use serde_json::{Value as Json, json};

use super::{project, rows};
use crate::harness::Sandbox;

/// How a server spells what the source needs.
pub struct Spelling {
    /// The numbers `i`, from 1 to 9,000.
    pub numbers: &'static str,
    /// `#` hours after the start of 2026, and `i % 2` microseconds.
    pub hours: &'static str,
    /// The requests have a hundred keys this long, so that they fill more than one statement.
    pub long_key: usize,
}

/// The name, the entities, and what else each view has.
const VIEWS: [(&str, &[&str], Option<&str>); 3] =
    [("cards", &["card"], Some("5h")), ("shelves", &["shelf", "card"], None), ("world", &[], Some("1h"))];

/// A project with each view twice, as `server_NAME` and `file_NAME`, and the targets `server` and `file`.
pub fn twins(backend: &str, source: &str, long_key: usize) -> Sandbox {
    let requests = format!(
        r#"SELECT i, if(i % 53 = 0, NULL, 'c''"\ é,' || i * 5 % 33 || if(i % 7 = 0, repeat('x', {long_key}), '')) AS card_id,
               nullif(i % 5, 4) AS shop, DATE '2025-12-31' + (i % 3)::INT AS opened, i % 4 < 2 AS is_big,
               if(i % 97 = 0, NULL, TIMESTAMP '2026-01-01' + to_hours(i * 61 % 200) + to_microseconds(i % 3 - 1)) AS asked
           FROM range(700) t(i) ORDER BY hash(i + 1)"#
    );
    let mut pipeline = json!({
        "features": {
            "entities": {
                "card": {"key": "card_id"},
                "shelf": {"key": ["shop", "opened", "is_big"], "type": ["INTEGER", "DATE", "BOOLEAN"]},
            },
            "sources": {"server": {"sql": source, "backend": "server"}, "file": {"target": "copy"}},
        },
        "targets": {"copy": {"sql": source, "backend": "server", "outputs": ["copy.parquet"]}},
    });
    for side in ["server", "file"] {
        pipeline["features"]["sources"][side]["timestamp"] = json!("seen");
        pipeline["features"]["sources"][side]["created"] = json!("made");
        for (name, entities, ttl) in VIEWS {
            pipeline["features"]["views"][format!("{side}_{name}")] =
                json!({"entities": entities, "source": side, "ttl": ttl, "features": {"n": "BIGINT"}});
        }
        pipeline["targets"][side] = json!({
            "training_set": VIEWS.map(|(name, ..)| format!("{side}_{name}")),
            "requests": {"sql": requests, "timestamp": "asked"},
            "full_names": true,
            "as_known": true,
            "outputs": [format!("{side}.parquet")],
        });
    }
    let sandbox = project(backend);
    sandbox.write("pipelines/twins.yaml", pipeline.to_string());
    sandbox
}

/// The result of the target `server`, once its rows are found to be those of `file`.
#[track_caller]
fn compared(sandbox: &Sandbox) -> Json {
    let report = sandbox.json(&["server", "file"]);
    let output = |side: &str| {
        let columns = format!("i, {side}_cards__n AS a, {side}_shelves__n AS b, {side}_world__n AS c");
        rows(sandbox, "duckdb", &format!("SELECT {columns} FROM '{side}.parquet'"))
    };
    assert_eq!(output("server"), output("file"));
    let result = report["results"].as_array().unwrap().iter().find(|it| it["name"] == "server").unwrap();
    assert!(result["matched"].as_object().unwrap().values().all(|it| it.as_u64() > Some(30)), "{result}");
    result.clone()
}

pub fn gives_the_rows_of_the_local_join(backend: &str, spelling: Spelling) {
    let Spelling { numbers, hours, long_key } = spelling;
    let (seen, made) =
        (hours.replace('#', "i * 37 % 190"), hours.replace('#', "i * 37 % 190 + i % 4 * 3 - 3"));
    let source = format!(
        r#"SELECT 'c''"\ é,' || CAST(i % 30 AS VARCHAR) AS card_id, i / 7 % 4 AS shop, i / 11 % 2 = 0 AS is_big,
               CASE WHEN i % 13 < 6 THEN DATE '2026-01-01' ELSE DATE '2026-01-02' END AS opened,
               {seen} AS seen, CASE WHEN i % 11 > 0 THEN {made} END AS made, nullif(i, 77) AS n
           FROM {numbers} ORDER BY i % 17 DESC, n NULLS FIRST"#
    );
    let (sandbox, pipeline) = (twins(backend, &source, long_key), "pipelines/twins.yaml");
    let change = |old: &str, new: &str| sandbox.write(pipeline, sandbox.read(pipeline).replace(old, new));
    for as_known in ["true", "false"] {
        change("\"as_known\":true", &format!("\"as_known\":{as_known}"));
        let result = compared(&sandbox);
        for (name, ..) in VIEWS {
            assert!(result["fetched"][format!("server_{name}")].as_u64().unwrap() <= 700, "{result}");
        }
    }

    sandbox.run(&["features", "materialize", "server_cards", "file_cards"]).exits(0).says("fetched 30 rows");
    let cards = Vec::from_iter((0..30).map(|card| format!(r#"card_id=c'"\ é,{card}"#)));
    let served = |view: &str| {
        let arguments = ["features", "get", view].into_iter().chain(cards.iter().map(String::as_str));
        sandbox.run(&Vec::from_iter(arguments)).exits(0).stdout.replace(view, "")
    };
    assert_eq!(served("server_cards"), served("file_cards"));

    change("i / 7 % 4 AS shop", "CAST(i / 7 % 4 AS VARCHAR) AS shop");
    let result = compared(&sandbox);
    assert_eq!(result["fetched"]["server_shelves"], 9000);
    assert!(result["message"].as_str().unwrap().contains("because its column shop is a VARCHAR"));
    change("CAST(i % 30 AS", "CAST(nullif(i, 8000) % 30 AS");
    sandbox.run(&["server"]).exits(1).says("the query of server_cards: column card_id is null in 1 row");
}
