//! Materialize and push as nodes: what they skip, and that skipping changes nothing.

use std::collections::BTreeMap;

use serde_json::json;

use super::{CARDS, Online, PIPELINE, Project, at, hours_ago};

on_both_stores! {
    any_history_of_changes_serves_the_newest_rows,
    only_new_files_are_read,
    a_push_target_runs_until_its_rows_are_there,
    offline_pushes_are_part_of_the_source,
    a_view_may_have_no_source_or_no_key,
}

/// A key, an hour and a value.
type Row = (u32, u32, u32);

/// Few keys and times, so that ties are common.
fn any_history_of_changes_serves_the_newest_rows(online: Online) {
    let (project, mut random) = (Project::new(online, CARDS), fastrand::Rng::with_seed(4));
    let (mut files, mut offline, mut pushed) = (BTreeMap::<u32, Vec<Row>>::new(), Vec::new(), Vec::new());
    project.write("data/empty.csv", "card_id,at,n\n");
    let mut amended = 0;
    for step in 0..24 {
        let rows: Vec<Row> =
            (0..3).map(|row| (random.u32(..8), step / 6 + random.u32(..2), step * 10 + row)).collect();
        let time = |hour: &u32| at(&format!("0{hour}:00"));
        let as_json = json!(Vec::from_iter(
            rows.iter().map(|(key, hour, n)| json!({"card_id": key, "at": time(hour), "n": n}))
        ));
        match (random.u32(..10), random.u32(10..30)) {
            (0, _) => drop((project.push(as_json, "offline").exits(0), offline.extend(rows))),
            (1, _) => drop((project.push(as_json, "online").exits(0), pushed.extend(rows))),
            (2, _) => drop(files.pop_last().map(|(name, _)| project.remove(&format!("data/{name}.csv")))),
            (_, name) => {
                let lines: String =
                    rows.iter().map(|(key, hour, n)| format!("{key},{},{n}\n", time(hour))).collect();
                project.write(&format!("data/{name}.csv"), format!("card_id,at,n\n{lines}"));
                files.insert(name, rows);
            }
        }
        amended += project.materialize().starts_with("added") as usize;
        let all = || files.values().flatten().chain(&offline).chain(&pushed);
        let newest = |key| all().filter(|row| row.0 == key).max_by_key(|row| row.1).map(|row| row.2);
        let keys: String = (0..8).map(|key| format!(" card_id={key}")).collect();
        let served = project.features(&format!("get v{keys} --json")).exits(0).json();
        let served = served["rows"].as_array().unwrap().iter().map(|row| row["values"]["n"].clone());
        assert_eq!(
            Vec::from_iter(served),
            Vec::from_iter((0..8).map(|key| json!(newest(key)))),
            "step {step}"
        );
    }
    assert!(amended >= 5, "only {amended} steps were incremental");
    let entities = || project.features("freshness --json").json()["views"][0]["entities"].clone();
    let counted = entities();
    project.run(&["online", "--force"]).exits(0).says("read the whole source");
    assert_eq!(entities(), counted);
}

fn only_new_files_are_read(online: Online) {
    let project = Project::new(online, &CARDS.replace("push: swipes", "ttl: 2h"));
    let file = |name: &str, hours: i64, n: u32| {
        project.write(&format!("data/{name}.csv"), format!("card_id,at,n\na,{},{n}\n", hours_ago(hours)));
    };
    file("2", 5, 1);
    assert_eq!(project.materialize(), "read the whole source");
    project.features("freshness --check").exits(1).says("STALE");
    file("1", 1, 2);
    file("3", 4, 3);
    assert_eq!(project.materialize(), "added 2 new files");
    assert_eq!(project.card("a"), "2 FRESH");
    project.features("freshness --check").exits(0);

    project.edit(PIPELINE, "ttl: 2h", "ttl: 60\n      description: cards");
    assert_eq!(project.materialize(), "cached");
    assert_eq!(project.card("a"), "2 STALE");
    project.remove("cache");
    assert_eq!(project.materialize(), "unchanged");

    project.edit(PIPELINE, "online: {", "fetch: {run: 'true', cache: false}\n  online: {deps: [fetch], ");
    file("4", 3, 4);
    assert_eq!([project.materialize(), project.materialize()], ["added 1 new file", "unchanged"]);
}

fn a_push_target_runs_until_its_rows_are_there(online: Online) {
    let project = Project::new(
        online,
        &format!("{CARDS}  late: {{push: swipes, from: late.parquet, to: online_and_offline}}\n"),
    );
    project.parquet("late.parquet", "SELECT 'a' AS card_id, DATE '2026-01-01' AS \"at\", 5 AS n");
    assert_eq!(project.ran(&["late"]), ["late"]);
    assert_eq!(project.ran(&["late"]), [""; 0]);
    for reset in ["reset v", "reset v --offline"] {
        project.features(reset).exits(0);
        assert_eq!(project.card("a"), "null NEVER_MATERIALIZED");
        assert_eq!(project.ran(&["late"]), ["late"]);
        assert_eq!(project.card("a"), "5 FRESH");
    }
}

fn offline_pushes_are_part_of_the_source(online: Online) {
    let project = Project::new(online, CARDS);
    let source = format!("card_id,at,n\na,{},1\n", at("01:00"));
    project.write("data/a.csv", &source).run(&["online"]).exits(0);
    project.push(json!({"card_id": "a", "at": at("02:00"), "n": 2}), "offline").exits(0);
    assert_eq!(project.card("a"), "1 FRESH");
    assert_eq!(project.materialize(), "added offline pushes");
    project.features("reset --all").exits(0).says("v still has offline pushes");
    assert_eq!(project.materialize(), "read the whole source");
    assert_eq!((project.card("a"), project.read("data/a.csv")), ("2 FRESH".to_owned(), source));
    project.features("reset v --offline").exits(0);
    project.materialize();
    assert_eq!(project.card("a"), "1 FRESH");
}

fn a_view_may_have_no_source_or_no_key(online: Online) {
    let project = Project::new(online, &CARDS.replace("      source: {path: data, timestamp: at}\n", ""));
    project.push(json!({"card_id": "a", "event_timestamp": at("01:00"), "n": 1}), "online").exits(0);
    project.materialize();
    assert_eq!([project.card("a"), project.card("b")], ["1 FRESH", "null ENTITY_NOT_FOUND"]);

    project
        .write(PIPELINE, CARDS.replace("[card]", "[]"))
        .write("data/a.csv", "at,n\n2026-01-02,2\n2026-01-01,1\n");
    project.materialize();
    assert_eq!(project.explain("v"), "2 FRESH");
}

/// The acknowledgement is the first thing printed, and the process is killed as soon as it is seen.
#[test]
fn an_acknowledged_push_survives_a_kill() {
    use std::io::Read;
    let project = Project::new(Online::Sqlite, CARDS);
    // With a reader open, the writer cannot fold its log into the file on the way out.
    let (store, row) = (project.store(), |n: u32| json!({"card_id": "a", "at": at("01:00"), "n": n}));
    project.push(row(1), "online").exits(0);
    store.freshness(store.registry.view("v").unwrap()).unwrap();
    let mut child = project.spawn(&["features", "push", "swipes", &row(2).to_string()]);
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(project.card("a"), "2 FRESH");
}
