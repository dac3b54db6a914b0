//! Suites from Spider's layout and from TPC-H.

use rowmake::eval::Schema;

use super::*;

#[test]
fn sqlites_meaning_carries_over() {
    let sandbox = Sandbox::with_pipeline("targets: {}");
    sandbox.write("spider/database/shop/shop.sqlite", "");
    let sqlite = rusqlite::Connection::open(sandbox.path("spider/database/shop/shop.sqlite")).unwrap();
    sqlite
        .execute_batch(
            "CREATE TABLE item (id INT PRIMARY KEY, name TEXT, size TEXT, \"desc\" TEXT, price INT);
             INSERT INTO item VALUES (1, 'Axe', '10', '3kg', 7), (2, 'awl', '9', 'x', NULL), (3, 'Saw', '100', NULL, 4);
             CREATE TABLE sale (item TEXT, units INT);
             INSERT INTO sale VALUES ('1', 5), ('1', 0), ('3', 2);",
        )
        .unwrap();
    let queries = [
        "SELECT id FROM item WHERE name = \"Axe\" OR \"size\" = 9",
        "SELECT id FROM item WHERE name LIKE 'a%'",
        "SELECT name FROM item ORDER BY price LIMIT 1",
        "SELECT name FROM item ORDER BY id LIMIT 1, 1",
        "SELECT name, max(price) FROM item",
        "SELECT i.name, count(*) FROM item i JOIN sale s ON s.item = i.id GROUP BY i.id ORDER BY i.price",
        "SELECT id FROM item WHERE size > 50",
        "SELECT avg(size), sum(\"desc\") FROM item",
        "SELECT price / 2, price / units FROM item JOIN sale WHERE price = '7'",
        "SELECT name FROM item WHERE id NOT IN (SELECT item FROM sale)",
        "SELECT * FROM sale",
        "SELECT typeof(price) FROM item",
    ];
    let columns = json!([[-1, "*"], [0, "id"], [1, "item"]]);
    let declared = json!([{"db_id": "shop", "table_names_original": ["item", "sale"], "column_names_original": columns,
        "primary_keys": [1, 2], "foreign_keys": [[2, 1]]}]);
    let questions =
        Json::from_iter(queries.map(|query| json!({"db_id": "shop", "question": "What?", "query": query})));
    sandbox.write("spider/tables.json", declared.to_string()).write("spider/dev.json", questions.to_string());
    let import = ["eval", "import", "spider", "spider", "--name", "shop"];
    let imported = sandbox.json(&import);
    assert_eq!(
        (&imported["imported"], &imported["left_out"][0]["task"]),
        (&json!(11), &json!("T12")),
        "{imported}"
    );
    assert_eq!(imported["given_row_ids"], json!(["shop.sale"]));
    sandbox.run(&import).exits(2).says("exists");

    let answer = "DEFINE ID := INPUT(BIGINT), ITEM := EXTERNAL_COLUMNS(id BIGINT BIND TO ID, name VARCHAR FROM TABLE(shop.item))
        RETURN ID FOR ID := BIND_COLUMNS(id FROM TABLE(shop.item)) WHERE ITEM[name] ILIKE 'a%'";
    let mock = MockModel::script([submit(answer)]);
    campaign(
        &sandbox,
        &mock,
        json!({"suite": "shop", "profiles": ["scratch"], "tasks": ["T2"], "variants": 2}),
    );
    assert_eq!(graded(&sandbox.json(RUN))[0]["robust"], true);
    sandbox.json(&["eval", "export", "shop"]);
}

#[test]
#[ignore = "needs ../shared"]
fn nearly_all_of_spider_imports_and_exports() {
    let (sandbox, spider) = (Sandbox::with_pipeline("targets: {}"), repository("../shared/data/spider"));
    let imported = sandbox.json(&["eval", "import", "spider", spider.to_str().unwrap()]);
    assert!(imported["imported"].as_f64().unwrap() >= 0.97 * 495.0, "{imported}");
    sandbox.json(&["eval", "export", "spider"]);
}

#[test]
#[ignore = "generates 300 MB of text"]
fn all_of_tpch_imports_and_exports() {
    let sandbox = Sandbox::with_pipeline("targets: {}");
    assert_eq!(sandbox.json(&["eval", "import", "tpch", "--scale", "0.01"])["imported"], 22);
    sandbox.json(&["eval", "export", "tpch"]);
    let schema = Schema::parse("tpch", &sandbox.read("benchmarks/tpch/context/data_schema.yaml")).unwrap();
    assert!(
        schema.tables.values().all(|table| !table.primary_key.is_empty() && table.column("row_id").is_none())
    );
    assert_eq!(schema.tables["tpch.partsupp"].primary_key, ["ps_partkey", "ps_suppkey"]);
    // Query 6 at this scale, as other implementations answer it.
    assert!(sandbox.read("out/packages/tpch/oracle/T6.json").contains("1193053.2253"));
}
