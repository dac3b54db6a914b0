use std::{fs, sync::Arc, thread};

use rowmake::featureql::{Doc, DuckDbDialect, Session};

use super::Bench;

#[test]
fn statements_change_all_or_nothing() {
    let mut bench = Bench::shop();
    assert_eq!(bench.rows("CREATE FEATURE TWICE AS SHOP.SPENT * 2"), "TWICE CREATED created as DECIMAL");
    bench.expect(&[
        ("CREATE FEATURES AS SELECT FRESH := 1, TWICE := 2", "UE/FEATURE-EXISTS"),
        ("CREATE OR REPLACE FEATURES AS SELECT FRESH := 1, SHOP.SPENT := 'text'", "UE/TYPE-MISMATCH"),
        ("CREATE OR REPLACE FEATURE SHOP.SPENT AS TWICE", "UE/CYCLE"),
        ("RETURN FRESH", "UE/UNKNOWN-FEATURE"),
        ("DROP FEATURES IN SHOP", "UE/FEATURE-IN-USE"),
        ("DROP FEATURE IF EXISTS NOTHING", ""),
        ("/* SQL */ SELECT * FROM FEATUREQL/* RETURN TWICE FOR SHOP.CUSTOMER_ID := BIND_VALUE(2) */", "15.0"),
        (
            "SHOW FEATURES WHERE IS_DOWNSTREAM_OF(SHOP.SPENT)",
            "TWICE DECIMAL * [\"SHOP.CUSTOMER_ID\"] SHOP.SPENT * 2 14",
        ),
    ]);
    bench.table("CREATE OR REPLACE FEATURE SHOP.SPENT AS 4");
    assert_eq!(bench.rows("SHOW FEATURES WHERE NAME = 'TWICE'"), "TWICE BIGINT * [] SHOP.SPENT * 2 14");
    assert_eq!(bench.rows("DROP FEATURE TWICE"), "TWICE DELETED deleted");
}

#[test]
fn a_clone_of_a_private_catalog_goes_its_own_way() {
    let (mut first, mut second) = (Bench::shop(), Bench::empty());
    second.session = first.session.clone();
    second.table("DROP FEATURES IN SHOP");
    assert_eq!((first.table("SHOW FEATURES").rows.len(), second.table("SHOW FEATURES").rows.len()), (13, 0));
}

#[test]
fn docs_are_rows() {
    let doc =
        |name: &str| Doc { name: name.to_owned(), category: "CODE_SAMPLE", content: format!("about {name}") };
    let mut bench = Bench::empty();
    bench.session = bench.session.with_docs(Arc::new(vec![doc("a"), doc("b"), doc("c")]));
    let query = "SHOW DOCS (INCLUDE (CONTENT, RUN := ROW_NUMBER() WITHIN (WHERE NAME > 'a') OVER (ORDER BY NAME) < 2)) LIMIT 2";
    bench.expect(&[(query, "a CODE_SAMPLE about a NULL | b CODE_SAMPLE about b true")]);
}

#[test]
fn writers_at_once_lose_nothing_and_a_damaged_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Bench { session: Session::stored(folder.path(), &DuckDbDialect), ..Bench::empty() };
    thread::scope(|scope| {
        for writer in 0..6 {
            scope.spawn(move || {
                let mut bench = open();
                (0..5)
                    .for_each(|number| drop(bench.table(&format!("CREATE FEATURE F{writer}_{number} AS 1"))));
            });
        }
    });
    assert_eq!(open().table("SHOW FEATURES").rows.len(), 30);

    let file = folder.path().join("catalog.json");
    for content in ["{\"format\": 2, \"features\": {}}", "{"] {
        fs::write(&file, content).unwrap();
        assert_eq!(open().run("CREATE FEATURE G AS 1").unwrap_err().code, "SE/CATALOG");
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}
