//! Training sets beside the plain definition of a point-in-time join.

use serde_json::json;

use super::{CARDS, Online, PIPELINE, Project, at};

const TRAIN: &str =
    "  train: {training_set: [v], requests: {path: asked, timestamp: at}, outputs: [train.parquet]}\n";

#[test]
fn gives_what_a_search_for_each_request_gives() {
    let pipeline = CARDS
        .replace("push: swipes", "ttl: 5h")
        .replace("data, timestamp: at", "data, timestamp: at, created: made");
    let project = Project::new(Online::Sqlite, &(pipeline + TRAIN));
    let hour = |salt: u32| format!("TIMESTAMP '2026-01-01' + to_hours((hash(i * 7 + {salt}) % 40)::INT)");
    let source = format!(
        "SELECT (hash(i) % 30)::VARCHAR AS card_id, {} AS \"at\", {} AS made, i AS n FROM range(900) t(i)",
        hour(1),
        hour(2)
    );
    project.parquet("data/a.parquet", &format!("{source} WHERE i < 400"));
    project.parquet("data/b.parquet", &format!("{source} WHERE i >= 400"));
    let asked = format!(
        "SELECT i, nullif(hash(i + 5) % 33, 0) AS card_id, if(i % 97 = 0, NULL, {}) AS \"at\" FROM range(5000) t(i)",
        hour(3)
    );
    project.parquet("asked/1.parquet", &format!("{asked} WHERE i < 3000"));
    project.parquet("asked/2.parquet", &format!("{asked} WHERE i >= 3000"));
    let report = project.json(&["train"]);

    let expected = project.query(
        "SELECT i, (SELECT n FROM '@data/*.parquet' s
                    WHERE s.card_id = r.card_id::VARCHAR AND s.made <= r.at AND s.at BETWEEN r.at - INTERVAL 5 HOUR AND r.at
                    ORDER BY s.at DESC, made DESC, n DESC LIMIT 1)
         FROM '@asked/*.parquet' r ORDER BY i",
    );
    assert_eq!(project.query("SELECT i, n FROM '@train.parquet'"), expected);
    let matched = expected.iter().filter(|row| !row.ends_with("NULL")).count();
    assert!((1000..4500).contains(&matched));
    assert_eq!(report["results"][0]["matched"]["v"], matched);
}

#[test]
fn is_cached_until_its_rows_could_change() {
    let project = Project::new(Online::Sqlite, &format!("{CARDS}{TRAIN}"));
    project.write("data/a.csv", format!("card_id,at,n\n007,{},1\n", at("01:00")));
    project.write("asked/a.csv", format!("card_id,at,amount\n007,{},1.5\n", at("03:00")));
    let joined = || (project.ran(&["train"]).len(), project.query("FROM '@train.parquet'").concat());
    assert_eq!(joined(), (1, "007 2026-01-01T03:00:00 1.5 1".to_owned()));
    let row = json!({"card_id": "007", "at": at("02:00"), "n": 2});
    project.push(row.clone(), "online").exits(0);
    assert_eq!(joined().0, 0);
    project.push(row, "offline").exits(0);
    assert_eq!(joined(), (1, "007 2026-01-01T03:00:00 1.5 2".to_owned()));
    project.edit(PIPELINE, "push: swipes", "ttl: 59m");
    assert_eq!(joined(), (1, "007 2026-01-01T03:00:00 1.5 NULL".to_owned()));
}

#[test]
fn the_requests_own_columns_get_a_type_only_if_no_value_changes() {
    let project = Project::new(Online::Sqlite, &format!("{CARDS}{TRAIN}"));
    project.write("data/a.csv", "card_id,at,n\na,2026-01-01,1\n").write(
        "asked/a.csv",
        "card_id,at,id,zip,due,label,paid,won,day,seen\n\
         a,2026-01-02,12345678901234567891,00123,01/02/2026,1,2,TRUE,2026-01-31,2026-01-31T10:00:00+02:00\n\
         b,2026-01-02,1,10123,03/04/2026,,2.5,false,2026-01-31,2026-01-31\n",
    );
    project.run(&["train"]).exits(0);
    let own = "(SELECT * EXCLUDE (card_id, \"at\", n) FROM '@train.parquet' LIMIT 1)";
    assert_eq!(
        [
            project.query(&format!("FROM {own}")),
            project.query(&format!("SELECT typeof(COLUMNS(*)) FROM {own}"))
        ]
        .concat(),
        [
            "12345678901234567891 00123 01/02/2026 1 2.0 true 2026-01-31 2026-01-31T08:00:00",
            "VARCHAR VARCHAR VARCHAR BIGINT DOUBLE BOOLEAN DATE TIMESTAMP"
        ]
    );
}

#[test]
fn refuses_unreadable_requests_and_clashing_names() {
    let project = Project::new(Online::Sqlite, &(CARDS.replace("[card]", "[]") + TRAIN));
    project.write("data/a.csv", "at,n\n2026-01-01,1\n").write("asked/a.csv", "at\n2026-01-02\nyesterday\n");
    project.run(&["train"]).exits(1).says("asked/a.csv, row 2, column at: expected a time");
    project
        .write("asked/a.csv", "at,n\n2026-01-02,5\n")
        .run(&["train"])
        .exits(1)
        .says("set `full_names: true`");
    assert!(!project.exists("train.parquet"));
    project
        .edit(PIPELINE, "training_set: [v]", "training_set: [v], full_names: true")
        .run(&["train"])
        .exits(0);
    assert_eq!(project.query("SELECT n, v__n FROM '@train.parquet'"), ["5 1"]);
}
