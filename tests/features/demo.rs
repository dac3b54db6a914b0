//! The fraud demo, and the commands that describe definitions.

use serde_json::json;

use super::{CARDS, Online, PIPELINE, Project};
use crate::harness::repository;

on_both_stores!(shows_the_six_personas, swipes_at_once_are_all_counted);

pub(super) fn demo(online: Online) -> Project {
    Project::new(online, &std::fs::read_to_string(repository("pipelines/fraud.yaml")).unwrap())
}

fn shows_the_six_personas(online: Online) {
    let project = demo(online);
    assert_eq!(project.ran(&["fraud_demo"]).len(), 3);
    assert_eq!(project.ran(&["fraud_demo"]), [""; 0]);
    let size = |view: &str, key: &str| {
        project.query(&format!("SELECT count(*), count(DISTINCT {key}) FROM '@out/fraud/{view}.parquet'"))
    };
    assert_eq!(
        [size("card_velocity", "card_id"), size("customer_profile", "customer_id")].concat(),
        ["14394 600", "15000 500"]
    );

    project.features("call resolve_card card_id=C-4471").exits(0).says("C-4471 is owned by CU-8842");
    project.features("call resolve_card card_id=C-9999").exits(2).says("There is no card C-9999");
    assert_eq!(
        project.explain("fraud_model_v2 card_id=C-4471 customer_id=CU-8842"),
        "7 FRESH, 17 FRESH, 2140.0 FRESH, 58.2 FRESH, 14 FRESH, \"US\" FRESH, null NULL_IN_SOURCE"
    );
    for (keys, counts) in [
        ("card_id=C-1002 customer_id=CU-1002", "FRESH 7 / STALE 0 / MISSING 0"),
        ("card_id=C-7788 customer_id=CU-3310", "FRESH 4 / STALE 3 / MISSING 0"),
        ("card=C-9999 customer=CU-5150", "FRESH 4 / STALE 0 / MISSING 3"),
    ] {
        project.features(&format!("explain fraud_model_v2 {keys}")).exits(0).says(counts);
    }
    assert_eq!(
        project.query("SELECT count(*) FROM '@out/fraud/cards.parquet' WHERE customer_id = 'CU-5150'"),
        ["0"]
    );
    let risk =
        "card_velocity:txn_count_1h,customer_profile:chargebacks_lifetime card_id=C-3355 customer_id=CU-4402";
    assert_eq!(project.explain(risk), "1 FRESH, 4 FRESH");

    let quiet_card = || project.explain("card_velocity:amount_sum_1h card_id=C-7788");
    project.features("freshness --check").exits(0).says("proves nothing about any one entity");
    for undo in
        ["reset card_velocity", "materialize card_velocity --reset", "materialize card_velocity --reset"]
    {
        assert_eq!(quiet_card(), "42.5 STALE");
        project.features("call push_swipe card_id=C-7788 amount=18.5").exits(0);
        project.features("materialize --force").exits(0);
        assert_eq!(quiet_card(), "18.5 FRESH");
        project.features(undo).exits(0);
    }
    assert_eq!(quiet_card(), "42.5 STALE");
}

fn swipes_at_once_are_all_counted(online: Online) {
    let project = demo(online);
    let swipes =
        [(); 6].map(|()| project.spawn(&["features", "call", "push_swipe", "card_id=new", "amount=2"]));
    swipes.into_iter().for_each(|child| drop(crate::harness::Output::of(child).exits(0)));
    assert_eq!(project.explain("card_velocity card_id=new"), "6 FRESH, 6 FRESH, 12.0 FRESH");
}

#[test]
fn the_data_is_made_again_once_it_has_aged() {
    let project = demo(Online::Sqlite);
    project.edit(PIPELINE, "max_age: 30m", "max_age: 1ms").run(&["fraud_demo"]).exits(0);
    assert!(project.ran(&["fraud_demo"]).contains(&"fraud_data".to_owned()));
}

#[test]
fn arguments_stay_text_in_a_lookup() {
    let project = demo(Online::Sqlite);
    project.features("call resolve_card card_id=a").exits(2).says("build the target that makes it");
    project.run(&["fraud_data"]).exits(0);
    project
        .run(&["features", "call", "resolve_card", "card_id=x' OR '1'='1"])
        .exits(2)
        .says("There is no card x' OR");
    project.features("call resolve_card").exits(2).says("card_id is missing. resolve_card takes: card_id");
    project.features("call push_swipe card_id=a amount=much").exits(2).says("amount must be a DOUBLE");
}

#[test]
fn describes_definitions_without_touching_a_store() {
    let project = demo(Online::Sqlite);
    project.write("pipelines/store.yaml", "features: {online_store: {kind: redis, url: '{{ env.UNSET }}'}}");
    project.write("pipelines/train.yaml", "targets: {train: {training_set: ['card_velocity:txn_count_1h']}}");
    let list = project.features("list --json").exits(0).json();
    assert_eq!(
        (&list["views"][0]["kind"], &list["views"][1]["ttl_seconds"]),
        (&json!("push"), &json!(604_800))
    );
    project.features("describe fraud_model_v2").exits(0).says("keys needed: card_id, customer_id");
    project
        .features("search dollars HOUR")
        .exits(0)
        .says("card_velocity:amount_sum_1h")
        .never_says("avg_amount_30d");
    let lineage = project.features("lineage card_velocity:txn_count_1h").exits(0);
    lineage
        .says("out/fraud/card_velocity.parquet")
        .says("service fraud_model_v2, training_set train, action push_swipe");
    project.features("lineage amount_sum_1h").exits(0).never_says("train");
    project.features("consumers customer_profile").exits(0).says("fraud_model_v2").never_says("push_swipe");
    project.features("freshness").exits(2).says("pipelines/store.yaml:1").says("UNSET is not set");
    assert!(!project.exists(".rowmake"));
}

#[test]
fn errors_say_what_to_do() {
    let project = demo(Online::Sqlite);
    project
        .features("describe nope")
        .exits(2)
        .says("Available: fraud_model_v2, card_velocity, customer_profile");
    project
        .features("get card_velocity:txn_count_2h card_id=a")
        .exits(2)
        .says("did you mean `txn_count_1h`?");
    project
        .features("explain fraud_model_v2 card_id=a")
        .exits(2)
        .says("Keys needed: card_id, customer_id. Given: card_id");
    project.features("push nope {}").exits(2).says("Available: card_swipes");
    project.features("reset -n").exits(2).says("has no dry run");
    project.features("freshness --check").exits(1).says("NEVER_MATERIALIZED");
}

#[test]
fn a_mistake_in_a_definition_has_its_line() {
    for (old, new, line, message) in [
        ("[card]", "[crad]", 6, "did you mean `card`?"),
        ("n: BIGINT", "n: BIGINTEGER", 6, "unknown type `BIGINTEGER`"),
        ("n: BIGINT", "CARD_ID: BIGINT", 6, "the name `CARD_ID` is used twice"),
        ("push: swipes", "ttl: soon", 6, "`soon` is not a duration"),
        ("push: swipes", "pushes: swipes", 6, "unknown field `pushes`"),
        ("path: data", "path: data, sql: x", 6, "exactly one of"),
        ("key: card_id", "key: card_id, type: DOUBLE", 4, "a key cannot be a DOUBLE"),
        ("materialize: [v]", "materialize: [w]", 12, "there is no feature view or service `w`"),
    ] {
        let project = Project::new(Online::Sqlite, &CARDS.replace(old, new));
        project.run(&["online"]).exits(2).says(&format!("{PIPELINE}:{line}: ")).says(message);
    }
}

#[test]
fn a_bare_run_writes_to_no_store() {
    let project = demo(Online::Sqlite);
    assert_eq!(project.ran(&[]), ["fraud_data"]);
}

#[test]
fn imports_what_it_can_from_feast_and_names_the_rest() {
    let source = json!({
        "type": "BATCH_FILE", "timestampField": "ts", "fieldMapping": {"when": "ts", "raw": "n"},
        "fileOptions": {"uri": "data/a.csv"},
    });
    let features = json!([{"name": "n", "valueType": "INT32"}, {"name": "e", "valueType": "FLOAT_LIST"}, {"name": "b", "valueType": "BYTES"}]);
    let dump = json!({
        "entities": [{"spec": {"name": "__dummy", "joinKey": "__dummy_id"}}, {"spec": {"name": "shop", "joinKey": "id"}}],
        "featureViews": [
            {"spec": {
                "name": "v", "description": "per {{ shop }}", "entities": ["shop"], "online": true, "ttl": "0s",
                "entityColumns": [{"name": "id", "valueType": "INT64"}], "features": features, "batchSource": source,
            }},
            {"spec": {"name": "global", "entities": ["__dummy"], "features": features, "batchSource": source}},
            {"spec": {"name": "remote", "features": features, "batchSource": {"type": "BATCH_BIGQUERY"}}},
        ],
        "featureServices": [
            {"spec": {"name": "some", "features": [{"featureViewName": "v", "featureColumns": [{"name": "e"}]}]}},
            {"spec": {"name": "broken", "features": [{"featureViewName": "remote"}]}},
        ],
    });
    let project = Project::new(Online::Sqlite, "");
    project
        .write("dump.json", dump.to_string())
        .write("data/a.csv", "id,when,raw,e\n7,2026-01-01,1,\"[0.1, 2]\"\n");
    let import = || project.features("import-feast dump.json -o pipelines/feast.yaml");
    import().exits(0).says("the feature v:b").says("the view remote").says("the service broken");
    import().exits(2).says("exists");
    project.run(&["online"]).exits(0);
    assert_eq!([project.explain("v:n id=7"), project.explain("some id=07")], ["1 FRESH", "[0.1,2.0] FRESH"]);
    project.features("describe v").says("per {{ shop }}").says("ttl: none");
    project.features("get global").exits(2).says("online: false");
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_feast_registry_serves_the_demo_data() {
    let project = demo(Online::Sqlite);
    project.run(&["fraud_data"]).exits(0);
    std::fs::rename(project.path("out/fraud"), project.path("data")).unwrap();
    let dump = repository("../shared/data/feast/registry-dump.json");
    let imported =
        project.run(&["features", "import-feast", dump.to_str().unwrap()]).exits(0).never_says("warning");
    project.write(PIPELINE, imported.stdout).run(&["online"]).exits(0);
    project
        .features("explain fraud_model_v2 card_id=C-7788 customer_id=CU-3310")
        .says("FRESH 4 / STALE 3 / MISSING 0");
    project.features("describe card_velocity").says("pushed to as: card_swipes").says("ttl: 2h");
}
