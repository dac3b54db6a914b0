//! What is accepted and refused, in sources and in pushes alike.

use serde_json::json;

use super::{CARDS, Online, PIPELINE, Project, at, hours_ago};

on_both_stores!(
    every_type_comes_back_whole,
    a_bad_row_is_named_and_nothing_is_written,
    composite_keys_stay_apart
);

fn every_type_comes_back_whole(online: Online) {
    let types = "{n: BIGINT, i: INTEGER, f: FLOAT, d: 'DECIMAL(30,2)', b: BOOLEAN, s: VARCHAR, day: DATE, t: TIMESTAMP, l: 'BIGINT[]'}";
    let train = "  train: {training_set: v, requests: {sql: FROM 'asked.csv', timestamp: at}, outputs: [t.parquet]}\n";
    let project = Project::new(online, &(CARDS.replace("{n: BIGINT}", types) + train));
    let row = |card: &str| {
        json!({
            "card_id": card, "at": "2026-01-01 02:00:00.000001+02:00", "n": 9007199254740993i64, "i": -7, "f": 0.1,
            "d": "123456789012345678901.50", "b": true, "s": "é, \"x\"", "day": "2024-02-29",
            "t": "2026-01-01T12:00:00.5Z", "l": [9007199254740993i64, null],
        })
    };
    let csv = |card: &str| {
        format!(
            "card_id,at,n,i,f,d,b,s,day,t,l\n{card},2026-01-01 02:00:00.000001+02:00,9007199254740993,-7.0,0.1,\
             123456789012345678901.5,TRUE,\"é, \"\"x\"\"\",2024-02-29,2026-01-01 12:00:00.5,\"[9007199254740993, NULL]\"\n\
             nulls,2026-01-01,,,,,,,,,\n"
        )
    };
    project.write("data/a.csv", csv("csv")).write("pushed.csv", csv("pushed-csv"));
    project
        .write("data/b.jsonl", row("jsonl").to_string())
        .write("pushed.json", json!([row("pushed-json")]).to_string());
    let typed = "types = {n: 'BIGINT', f: 'FLOAT', d: 'DECIMAL(38,3)', l: 'BIGINT[]', t: 'TIMESTAMP_NS'}";
    project.parquet("data/c.parquet", &format!("SELECT * REPLACE (replace(card_id, 'csv', 'parquet') AS card_id) FROM read_csv('@data/a.csv', {typed})"));
    project.materialize();
    project.features("push swipes pushed.csv --to both").exits(0);
    project.features("push swipes pushed.json --to both").exits(0);

    let cards = ["csv", "jsonl", "parquet", "pushed-csv", "pushed-json"];
    for card in cards {
        assert_eq!(
            project.card(card).replace(" FRESH", ""),
            r#"9007199254740993, -7, 0.1, "123456789012345678901.50", true, "é, \"x\"", "2024-02-29", "2026-01-01T12:00:00.5", [9007199254740993,null]"#,
            "{card}"
        );
        project.features(&format!("explain v card_id={card} --json")).says("2026-01-01T00:00:00.000001Z");
    }
    assert_eq!(project.card("nulls"), ["null NULL_IN_SOURCE"; 9].join(", "));

    project.write(
        "asked.csv",
        format!("card_id,at\n{}", cards.map(|card| format!("{card},2026-02-01\n")).concat()),
    );
    project.run(&["train"]).exits(0);
    let expected = "9007199254740993 -7 0.1 123456789012345678901.50 true é, \"x\" 2024-02-29 2026-01-01T12:00:00.5 [9007199254740993,null]";
    assert_eq!(project.query("SELECT * EXCLUDE (card_id, \"at\") FROM '@t.parquet'"), [expected; 5]);
}

fn a_bad_row_is_named_and_nothing_is_written(online: Online) {
    let project = Project::new(online, CARDS);
    let good = format!("card_id,at,n\na,{},1\n", at("01:00"));
    project.write("data/a.csv", &good).run(&["online"]).exits(0);
    for (bad, complaint) in [
        (["b", "2026-01-02", "1.7"], "row 2, column n: expected a BIGINT, found \"1.7\""),
        (["b", "2026-01-02", "9223372036854775808"], "row 2, column n: expected a BIGINT"),
        (["", "2026-01-02", "1"], "row 2, column card_id: expected a VARCHAR, found null"),
        (["b", "01/02/2026", "1"], "row 2, column at: expected a time such as"),
        (["b", "1767225600", "1"], "row 2, column at: expected a time such as"),
        (["b", "", "1"], "row 2, column at: expected a time such as"),
    ] {
        project.write("data/b.csv", format!("card_id,at,n\na,2026-01-02,2\n{}\n", bad.join(",")));
        project.run(&["online"]).exits(1).says(&format!("data/b.csv, {complaint}"));
        project
            .features("push swipes data/b.csv --to both")
            .exits(2)
            .says(&format!("data/b.csv, {complaint}"));
        let [card, time, n] = bad.map(|cell| Some(cell).filter(|cell| !cell.is_empty()));
        project
            .push(json!({"card_id": ["a", card], "at": ["2026-01-02", time], "n": [2, n]}), "both")
            .exits(2)
            .says(complaint);
        assert_eq!(project.card("a"), "1 FRESH");
    }
    project.write("data/b.csv", "card_id,at,m\na,2026-01-02,2\n");
    project
        .run(&["online"])
        .exits(1)
        .says("data/b.csv has no column n, which v needs. Its columns: card_id, at, m");
    project
        .push(json!({"card_id": "a", "at": at("02:00")}), "online")
        .exits(2)
        .says("the column n is missing");
    project
        .push(json!({"card_id": "a", "at": hours_ago(-48), "n": 1}), "online")
        .exits(2)
        .says("more than a day in the future");
    project.remove("data/b.csv").run(&["online"]).exits(0);
    assert_eq!(project.card("a"), "1 FRESH");
}

fn composite_keys_stay_apart(online: Online) {
    let project = Project::new(
        online,
        &CARDS.replace("key: card_id", "key: [x, y, z], type: [VARCHAR, VARCHAR, BIGINT]"),
    );
    project
        .write("data/a.csv", "z,y,x,at,n\n7,bc,a,2026-01-01,1\n7,c,ab,2026-01-01,2\n007,c,ab,2026-01-02,3\n");
    project.materialize();
    assert_eq!(
        [project.explain("v y=bc x=a z=7"), project.explain("v x=ab y=c z=7")],
        ["1 FRESH", "3 FRESH"]
    );
    project.features("get v x=a y=bc").exits(2).says("Keys needed: x, y, z");
    project.features("get v x=a y=bc z=seven").exits(2).says("column z: expected a BIGINT");
}

#[test]
fn typed_columns_are_checked_too() {
    let project = Project::new(Online::Sqlite, CARDS);
    for (columns, complaint) in [
        ("1.5::DOUBLE AS n, now() AS \"at\"", "column n: expected a BIGINT, found 1.5 (DOUBLE)"),
        ("true AS n, now() AS \"at\"", "column n: expected a BIGINT, found true (BOOLEAN)"),
        ("1 AS n, 1767225600 AS \"at\"", "column at: expected a time"),
        ("1 AS n, 'infinity'::TIMESTAMP AS \"at\"", "column at: expected a time"),
    ] {
        project.parquet("data/a.parquet", &format!("SELECT 'a' AS card_id, {columns}"));
        project.run(&["online"]).exits(1).says(&format!("data/a.parquet, row 1, {complaint}"));
    }
    project
        .write("data/a.parquet", "not Parquet")
        .run(&["online"])
        .exits(1)
        .says("cannot read data/a.parquet");
}

#[test]
fn a_csv_file_as_people_save_it_gives_the_same_rows() {
    let project = Project::new(Online::Sqlite, CARDS);
    for text in [
        "\u{feff}card_id,at,n\r\n#007,2026-01-01,1\r\nb,2026-01-01,2\r\n",
        "Card_ID; AT; N\n#007;2026/01/01 00:00;1\n;;\n\nb;2026-01-01;2\n",
        "Cards of January\n\ncard_id,at,n\n#007,2026-01-01,1\nb,2026-01-01,2\n",
    ] {
        project.write("data/a [1].csv", text).run(&["online"]).exits(0);
        assert_eq!([project.card("#007"), project.card("b")], ["1 FRESH", "2 FRESH"], "{text}");
    }
}

#[test]
fn no_guess_about_a_file_changes_a_key() {
    let project = Project::new(Online::Sqlite, CARDS);
    let (plain, uuid) = ("x,2026-01-01,0\n".repeat(50_000), "550E8400-E29B-41D4-A716-446655440000");
    let json = |card: &str, n: &str| format!(r#"{{"card_id": {card}, "at": "2026-01-01", "n": {n}}}"#);
    for (name, text, card) in [
        ("a.csv", format!("card_id,at,n\n{plain}\"a\",2026-01-01,1\n"), "a"),
        ("a.csv", "card_id,at,n\n'a',2026-01-01,1\n".to_owned(), "'a'"),
        ("a.csv", "n, at, card_id\n1, 2026-01-01, a\n, 2026-01-01, b\n".to_owned(), "a"),
        ("a.jsonl", json(&format!("\"{uuid}\""), "1"), uuid),
        ("a.jsonl", json("\"01-02-03\"", "1"), "01-02-03"),
        ("day=1/a.jsonl", json("\"a\"", "1") + "\n" + &json("7", "2.0"), "a"),
    ] {
        project.write(&format!("data/{name}"), text).run(&["online"]).exits(0);
        assert_eq!(project.card(card), "1 FRESH", "{card}");
        project.remove("data");
    }
    project.write("data/a.jsonl", json("7", "1").replace("2026-01-01", "01-02-2026 10:00:00"));
    project.run(&["online"]).exits(1).says("row 1, column at: expected a time");
    project.write("data/a.jsonl", "").run(&["online"]).exits(1).says("data/a.jsonl is empty");
}

#[test]
fn a_list_in_a_cell_may_be_json_and_no_number_becomes_infinite() {
    let project = Project::new(Online::Sqlite, &CARDS.replace("n: BIGINT", "n: FLOAT, tags: 'VARCHAR[]'"));
    let rows = r#"a,2026-01-01,-inf,"[""\u00e9\n"", null]""#.to_owned() + "\nb,2026-01-01,1,\"['x', y]\"";
    project.write("data/a.csv", format!("card_id,at,n,tags\n{rows}\n")).run(&["online"]).exits(0);
    assert_eq!(project.card("a"), r#""-inf" FRESH, ["é\n",null] FRESH"#);
    assert_eq!(project.card("b"), r#"1.0 FRESH, ["x","y"] FRESH"#);
    project.edit("data/a.csv", "-inf", "1e39").run(&["online"]).exits(1).says("column n: expected a FLOAT");
}

#[test]
fn a_source_may_be_partitions_a_query_or_a_target() {
    let project = Project::new(Online::Sqlite, CARDS);
    project.write("data/at=2026-01-01/part.csv", "card_id,n\na,1\n").write("data/_SUCCESS", "");
    project.materialize();
    assert_eq!(project.card("a"), "1 FRESH");

    let made = "  made: {sql: \"SELECT * REPLACE (n * 10 AS n) FROM 'raw.csv'\", outputs: [made.parquet]}\n";
    let featureql = "featureql: \"WITH C := ENTITY(), CARD_ID := INPUT(VARCHAR#C), \
        R := EXTERNAL_COLUMNS(card_id VARCHAR#C BIND TO CARD_ID, n BIGINT FROM 'made.parquet') \
        SELECT CARD_ID, STAMP := DATE '2026-01-01', N := R[n] + 2 FOR CARD_ID := BIND_VALUES(ARRAY['a'])\", timestamp: stamp";
    for (source, added) in [
        ("target: made, timestamp: at", 0),
        ("sql: \"SELECT *, n + 1 AS m FROM 'made.parquet'\", timestamp: at, columns: {n: m}", 1),
        (featureql, 2),
    ] {
        project.write(PIPELINE, CARDS.replace("path: data, timestamp: at", source) + made);
        for n in [1, 2] {
            project.write("raw.csv", format!("card_id,at,n\na,2026-01-01,{n}\n"));
            assert_eq!(project.ran(&["online"]).last().unwrap(), "online");
            assert_eq!(project.card("a"), format!("{} FRESH", n * 10 + added), "{source}");
        }
        assert_eq!(project.materialize(), "cached");
    }
}

#[test]
fn a_query_that_reads_the_clock_is_cached_only_for_its_max_age() {
    let project = Project::new(
        Online::Sqlite,
        &CARDS.replace("path: data", "sql: \"SELECT 'a' AS card_id, now() AS \\\"at\\\", 1 AS n\""),
    );
    assert_eq!([project.materialize(), project.materialize()], ["read the whole source"; 2]);
    project.edit(PIPELINE, "materialize: [v]", "materialize: [v], max_age: 1h");
    assert_eq!([project.materialize(), project.materialize()], ["read the whole source", "cached"]);
}

#[test]
fn a_redis_that_is_down_is_named_without_its_password() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let project = Project::new(Online::Sqlite, CARDS);
    project.write(
        "pipelines/store.yaml",
        format!("features: {{online_store: {{kind: redis, url: 'redis://:hunter2@{closed}'}}}}"),
    );
    project.features("get v card_id=a").exits(2).says(&format!("Redis at {closed}")).never_says("hunter2");
}

#[test]
#[ignore = "needs Redis"]
fn redis_over_tls_needs_a_trusted_certificate() {
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    let mut project = Project::new(Online::Redis, CARDS);
    project.edit("pipelines/store.yaml", &variable("REDIS_URL"), &variable("REDIS_TLS_URL"));
    project.features("get v card_id=a").exits(2).says("certificate");
    project.sandbox.set("SSL_CERT_FILE", &variable("REDIS_CERT"));
    project.write("data/a.csv", "card_id,at,n\na,2026-01-01,1\n").run(&["online"]).exits(0);
    assert_eq!(project.card("a"), "1 FRESH");
}

#[test]
fn an_irregular_csv_file_is_refused_with_the_cause() {
    let project = Project::new(Online::Sqlite, CARDS);
    for (text, cause) in [
        ("card_id,at,n\na,2026-01-01,1\nb,2026-01-01,1,5\nc,2026-01-01,1\n", "Line: 3"),
        ("card_id,at,n\na,2026-01-01,1\nb,2026-01-01,1\nc,20", "Line: 4"),
        ("card_id,at,n\r\na,2026-01-01,1\nb,2026-01-01,1\r\n", "mixed line ends"),
        ("Cards,,\ncard_id,at,n\na,2026-01-01,1\n", "The header must be the first row"),
    ] {
        project.write("data/a.csv", text).run(&["online"]).exits(1).says("data/a.csv").says(cause);
    }
}

#[test]
#[ignore = "loads twenty million floats"]
fn embeddings_get_the_memory_that_they_need() {
    let project = Project::new(Online::Sqlite, &CARDS.replace("n: BIGINT", "n: 'DOUBLE[]'"));
    let rows = "SELECT i AS card_id, DATE '2026-01-01' AS \"at\", [i + x / 2 FOR x IN range(768)] AS n FROM range(25000) t(i)";
    project.parquet("data/a.parquet", rows);
    project.materialize();
    assert!(project.card("24999").starts_with("[24999.0,24999.5,"));
    project.edit(PIPELINE, "  entities:\n", "  memory_limit: 160MiB\n  entities:\n");
    project.run(&["online", "--force"]).exits(1).says("set a higher `memory_limit`");
}
