//! Twelve faults that users of other feature stores have reported.

use std::time::Duration;

use rowmake::{
    features::{Destination, Records, Status, Store},
    rows::Value,
};
use serde_json::json;

use super::{CARDS, Online, PIPELINE, Project, at, hours_ago};
use crate::harness::{Output, eventually};

on_both_stores! {
    reads_go_on_through_a_materialize_that_is_killed,
    #[ignore = "loads a million entities"]
    memory_does_not_grow_with_the_source,
    fresh_stale_null_and_unknown_are_four_answers,
    the_newest_event_wins_in_any_order,
    a_late_row_is_picked_up,
    a_new_feature_is_backfilled,
    a_correction_is_picked_up_and_an_emptied_store_refilled,
    a_training_set_keeps_every_request_in_order,
    a_later_correction_is_served_but_does_not_leak_into_the_past,
    only_deleted_rows_and_dropped_views_vanish,
    pushes_during_a_materialize_all_land,
    #[ignore = "joins a thousand features"]
    a_wide_training_set_fits_in_a_gibibyte,
}

const TRAIN: &str = "  train: {training_set: [v], requests: {path: asked.csv, timestamp: at}, outputs: [out/train.parquet]}\n";

fn two_views() -> String {
    let second = "    w: {entities: [card], source: {path: data, timestamp: at}, push: swipes, features: {n: BIGINT}}\n";
    CARDS.replace("targets:", &format!("{second}targets:")).replace("[v]", "[v, w]")
}

fn write_cards(project: &Project, count: usize, version: i64) {
    let columns =
        format!("'C-' || i AS card_id, TIMESTAMP '2026-01-01' AS \"at\", {version} AS n, {version} AS m");
    project.parquet("data/cards.parquet", &format!("SELECT {columns} FROM range({count}) t(i)"));
}

fn read(store: &Store, view: &str, cards: &[String]) -> Vec<Vec<(Value, Status)>> {
    let entities = Records::from_json(json!({"card_id": cards})).unwrap();
    let readings = store.read(&store.registry.select(&[view]).unwrap(), &entities).unwrap();
    readings
        .features
        .into_iter()
        .map(|column| column.into_iter().map(|it| (it.value, it.status)).collect())
        .collect()
}

/// The most memory that a run held, in MiB.
fn peak_memory(project: &Project, target: &str) -> u64 {
    let (mut child, mut peak) = (project.spawn(&[target]), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |line| line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024);
        std::thread::sleep(Duration::from_millis(5));
    }
    Output::of(child).exits(0);
    assert!(peak > 0);
    peak
}

/// Whether a rebuild of `v` has written rows that it has not yet committed.
fn is_half_written(project: &Project) -> bool {
    let Some((url, namespace)) = &project.redis else {
        let log = project.path(".rowmake/features-v1/online/v.view.sqlite-wal");
        return log.metadata().is_ok_and(|log| log.len() > 1 << 20);
    };
    let mut connection = ::redis::Client::open(url.as_str()).unwrap().get_connection().unwrap();
    let drafts: Vec<String> = ::redis::cmd("KEYS")
        .arg(format!("rowmake:v1:{namespace}:v:*:draft:*"))
        .query(&mut connection)
        .unwrap();
    drafts.iter().any(|draft| ::redis::cmd("HLEN").arg(draft).query::<u64>(&mut connection).unwrap() > 1000)
}

fn reads_go_on_through_a_materialize_that_is_killed(online: Online) {
    const COUNT: usize = 150_000;
    let project = Project::new(online, &CARDS.replace("{n: BIGINT}", "{n: BIGINT, m: BIGINT}"));
    write_cards(&project, 100, 1);
    project.materialize();
    write_cards(&project, COUNT, 2);
    let (store, mut reads) = (project.store(), 0);
    // The first and nearly the last in the order of writing.
    let cards = ["C-0", "C-99"].map(str::to_owned);
    let version = || {
        let cells = read(&store, "v", &cards).concat();
        assert!(cells.iter().all(|cell| *cell == (cells[0].0.clone(), Status::Fresh)), "{cells:?}");
        cells[0].0.clone()
    };
    let runs = || {
        let mut child = project.spawn(&["online"]);
        eventually("half of a write", || is_half_written(&project));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(version(), Value::Int(1));
        assert_eq!(project.materialize(), "read the whole source");
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(runs);
        while !writer.is_finished() {
            version();
            reads += 1;
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    assert!(reads > 10);
    assert_eq!(version(), Value::Int(2));
    assert_eq!(project.card(&format!("C-{}", COUNT - 1)), "2 FRESH, 2 FRESH");
}

fn memory_does_not_grow_with_the_source(online: Online) {
    let pipeline = CARDS
        .replace("{n: BIGINT}", "{n: BIGINT, m: BIGINT}")
        .replace("  entities:\n", "  memory_limit: 48MiB\n  entities:\n");
    let project = Project::new(online, &pipeline);
    let [small, large] = [100_000, 1_000_000].map(|count| {
        write_cards(&project, count, 1);
        peak_memory(&project, "online")
    });
    assert!(large < 512 && large < 2 * small, "{small} MiB, then {large} MiB");
    assert_eq!(project.card("C-999999"), "1 FRESH, 1 FRESH");
}

fn fresh_stale_null_and_unknown_are_four_answers(online: Online) {
    let project = Project::new(online, &CARDS.replace("push: swipes", "ttl: 2h"));
    project.write(
        "data/a.csv",
        format!("card_id,at,n\nzero,{0},0\nold,{1},5\nnull,{0},\n", hours_ago(1), hours_ago(6)),
    );
    assert_eq!(project.card("zero"), "null NEVER_MATERIALIZED");
    project.materialize();
    let answers = ["zero", "old", "null", "nobody"].map(|card| project.card(card));
    assert_eq!(answers, ["0 FRESH", "5 STALE", "null NULL_IN_SOURCE", "null ENTITY_NOT_FOUND"]);

    let old = &project.features("explain v card_id=old --json").json()["features"][0];
    assert_eq!((old["is_stale"].clone(), old["age_seconds"].as_i64().unwrap() / 3600), (json!(true), 6));
    project.features("get v card_id=old").exits(0).says("STALE");
    assert_eq!(project.features("get v card_id=old --json").json()["rows"][0]["statuses"]["n"], "STALE");
}

fn the_newest_event_wins_in_any_order(online: Online) {
    let project = Project::new(online, CARDS);
    let row = |hour: u32| json!({"card_id": "a", "at": at(&format!("0{hour}:00")), "n": hour});
    project.push(json!([row(3), row(2), row(1)]), "online").exits(0);
    project.push(row(2), "online").exits(0);
    project.write("data/a.csv", format!("card_id,at,n\na,{},1\n", at("01:00"))).run(&["online"]).exits(0);
    assert_eq!(project.card("a"), "3 FRESH");

    project.write("data/b.csv", format!("card_id,at,n\na,{},4\n", at("04:00"))).run(&["online"]).exits(0);
    assert_eq!(project.card("a"), "4 FRESH");
    // The push was never lost to the newer row.
    project.remove("data/b.csv").run(&["online"]).exits(0);
    assert_eq!(project.card("a"), "3 FRESH");
}

fn a_late_row_is_picked_up(online: Online) {
    let project = Project::new(online, CARDS);
    project.write("data/a.csv", format!("card_id,at,n\na,{},1\n", at("12:00")));
    project.materialize();
    project.write("data/b.csv", format!("card_id,at,n\nlate,{0},2\na,{0},2\n", at("11:30")));
    assert_eq!(project.materialize(), "added 1 new file");
    assert_eq!([project.card("late"), project.card("a")], ["2 FRESH", "1 FRESH"]);
    assert_eq!(project.materialize(), "cached");
}

fn a_new_feature_is_backfilled(online: Online) {
    let project = Project::new(online, CARDS);
    project.write("data/a.csv", format!("card_id,at,n,m\na,{},1,x\n", at("12:00")));
    project.materialize();
    project.edit(PIPELINE, "{n: BIGINT}", "{m: VARCHAR, n: BIGINT}");
    assert_eq!(project.card("a"), "null NEVER_MATERIALIZED, 1 FRESH");
    project.features("freshness").says("to fill its new features: m");
    project.run(&["why", "online"]).says("the view's columns changed");
    assert_eq!(project.materialize(), "read the whole source");
    assert_eq!(project.card("a"), "\"x\" FRESH, 1 FRESH");
}

fn a_correction_is_picked_up_and_an_emptied_store_refilled(online: Online) {
    let (project, cards) = (Project::new(online, CARDS), ["a".to_owned()]);
    let store = project.store();
    // The last is what the cache has seen before, but not what the store holds.
    for value in [1, 2, 1] {
        project.write("data/a.csv", format!("card_id,at,n\na,{},{value}\n", at("12:00")));
        project.materialize();
        assert_eq!(read(&store, "v", &cards), [[(Value::Int(value), Status::Fresh)]]);
    }
    project.empty_the_store();
    assert_eq!(read(&store, "v", &cards), [[(Value::Null, Status::NeverMaterialized)]]);
    assert_eq!(project.materialize(), "read the whole source");
    assert_eq!(read(&store, "v", &cards), [[(Value::Int(1), Status::Fresh)]]);
}

fn a_training_set_keeps_every_request_in_order(online: Online) {
    let project = Project::new(online, &(CARDS.replace("push: swipes", "ttl: 2h") + TRAIN));
    project.write("data/a.csv", format!("card_id,at,n\nz,{},1\nold,{},2\n", at("11:00"), at("01:00")));
    project.write(
        "asked.csv",
        format!("card_id,at,label\nz,{0},yes\nnobody,{0},b\nz,{0},no\nold,{0},a\n", at("12:00")),
    );
    project.run(&["train"]).exits(0);
    let rows = project.query("SELECT card_id, label, n FROM '@out/train.parquet'");
    assert_eq!(rows, ["z yes 1", "nobody b NULL", "z no 1", "old a NULL"]);
}

fn a_later_correction_is_served_but_does_not_leak_into_the_past(online: Online) {
    let project = Project::new(
        online,
        &(CARDS.replace("data, timestamp: at", "data, timestamp: at, created: made") + TRAIN),
    );
    project.write(
        "data/a.csv",
        format!("card_id,at,made,n\na,{0},{1},2\na,{0},{2},1\n", at("10:00"), at("15:00"), at("10:05")),
    );
    project
        .write("asked.csv", format!("card_id,at\na,{}\na,{}\na,{}\n", at("10:01"), at("12:00"), at("15:00")));
    project.run(&["train", "online"]).exits(0);
    assert_eq!(project.query("SELECT n FROM '@out/train.parquet'"), ["NULL", "1", "2"]);
    assert_eq!(project.card("a"), "2 FRESH");

    project
        .edit(PIPELINE, "training_set: [v]", "training_set: [v], as_known: false")
        .run(&["train"])
        .exits(0);
    assert_eq!(project.query("SELECT n FROM '@out/train.parquet'"), ["2", "2", "2"]);
}

fn only_deleted_rows_and_dropped_views_vanish(online: Online) {
    let pipeline = two_views()
        .replace("w: {entities: [card], source: {path: data", "w: {entities: [card], source: {path: w.csv");
    let project = Project::new(online, &pipeline);
    let rows = format!("card_id,at,n\na,{0},1\nb,{0},2\n", at("12:00"));
    project.write("data/a.csv", &rows).write("w.csv", &rows).run(&["online"]).exits(0);
    project.edit("data/a.csv", &format!("b,{},2\n", at("12:00")), "");
    assert_eq!(project.ran(&["online"]), ["online:v"]);
    let served = || [project.card("a"), project.card("b"), project.explain("w card_id=b")];
    assert_eq!(served(), ["1 FRESH", "null ENTITY_NOT_FOUND", "2 FRESH"]);

    project.write(PIPELINE, CARDS);
    project.features("prune -n").exits(0).says("would remove the online data of w\n");
    project.features("prune").exits(0).says("removed the online data of w\n");
    project.features("prune").exits(0).says("every view in the online store is defined");
    project.write(PIPELINE, pipeline);
    assert_eq!(served(), ["1 FRESH", "null ENTITY_NOT_FOUND", "null NEVER_MATERIALIZED"]);
}

fn pushes_during_a_materialize_all_land(online: Online) {
    let project = Project::new(online, &two_views());
    write_cards(&project, 30_000, 1);
    let cards: Vec<String> = (0..1600).map(|number| format!("P-{number}")).collect();
    // Four handles stand for four processes.
    let stores = [(); 4].map(|()| project.store());
    let materialize = project.spawn(&["online"]);
    eventually("the start of a materialize", || project.exists(".rowmake/features-v1/locks/v.materialize"));
    std::thread::scope(|scope| {
        for (cards, store) in cards.chunks(100).zip(stores.iter().cycle()) {
            scope.spawn(move || {
                for card in cards {
                    let row =
                        Records::from_json(json!({"card_id": card, "at": at("12:00"), "n": 7})).unwrap();
                    store.push("swipes", &row, Destination::OnlineAndOffline).unwrap();
                }
            });
        }
    });
    Output::of(materialize).exits(0);
    let all_there = || {
        ["v", "w"]
            .iter()
            .all(|view| read(&stores[0], view, &cards) == [vec![(Value::Int(7), Status::Fresh); 1600]])
    };
    assert!(all_there());
    assert_eq!([project.card("C-29999"), project.explain("w card_id=C-29999")], ["1 FRESH"; 2]);

    // With the online pushes undone, the rows can only come from the offline side.
    project.features("materialize --reset").exits(0).says("v: 31600 entities").says("w: 31600 entities");
    assert!(all_there());
}

fn a_wide_training_set_fits_in_a_gibibyte(online: Online) {
    let views = (0..10).map(|view| {
        let features = serde_json::Map::from_iter((0..100).map(|at| (format!("f{view}_{at}"), json!("DOUBLE"))));
        (format!("v{view}"), json!({"entities": ["card"], "source": {"path": format!("v{view}.parquet")}, "features": features}))
    });
    let views = serde_json::Map::from_iter(views);
    let train = json!({"training_set": Vec::from_iter(views.keys()), "requests": "asked.parquet", "outputs": ["train.parquet"]});
    let pipeline = json!({"features": {"entities": {"card": {"key": "card_id"}}, "views": views}, "targets": {"train": train}});
    let project = Project::new(online, &pipeline.to_string());
    let rows = |more: &str| {
        format!(
            "SELECT 'C-' || i AS card_id, TIMESTAMP '2026-01-01' AS event_timestamp {more} FROM range(17000) t(i)"
        )
    };
    for view in 0..10 {
        let features: String =
            (0..100).map(|at| format!(", (i + {view} * {at})::DOUBLE AS f{view}_{at}")).collect();
        project.parquet(&format!("v{view}.parquet"), &rows(&features));
    }
    project.parquet("asked.parquet", &(rows(", i") + " ORDER BY hash(i)"));
    let peak = peak_memory(&project, "train");
    assert!(peak < 1024, "{peak} MiB");
    assert_eq!(
        project.query("SELECT count(*) FROM '@train.parquet' WHERE f0_0 = i AND f9_99 = i + 891"),
        ["17000"]
    );
}
