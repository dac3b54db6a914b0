//! Loading, exporting and scoring.

use super::*;

#[test]
fn the_shipped_suites_export_unflagged_and_their_solutions_score_100() {
    let sandbox = shipped();
    let report = sandbox.json(&["reference", "packages"]);
    let results = graded(&report);
    assert_eq!(results.len(), 3 * (30 + 15 + 10));
    assert!(
        results.iter().all(|result| result["robust"] == true && result["flags"] == json!([])),
        "{results:?}"
    );
    assert!(sandbox.read("out/packages/harbour_eval/oracle/T1.json").contains("Northern Petrel"));
    assert!(!sandbox.read("out/packages/harbour_eval/subject/questions.md").contains("SELECT"));
    assert_eq!(sandbox.ran(&["reference", "packages"]), [""; 0]);
}

#[test]
fn export_refuses_solutions_that_disagree() {
    let sandbox = pets();
    sandbox
        .edit(SOLUTIONS, "----\n18", "----\n19")
        .run(&["eval", "export", "pets"])
        .exits(1)
        .says("- 19\n+ 18")
        .says("pets.slt:30");
    sandbox.write(SOLUTIONS, SNIPPETS.replace("AGE > 2\n----\n3\t3\n", "AGE > 2 AND ID > 3\n----\n"));
    sandbox.run(&["eval", "export", "pets"]).exits(1).says("disagrees with the SQL solution").says("- 3→3");
    assert!(!sandbox.exists("out/packages/pets"));
}

#[test]
fn export_flags_empty_answers_and_ties_at_a_limit() {
    for (solution, flag) in
        [("WHERE age > 9\n----\nNULL", "is empty"), ("GROUP BY id ORDER BY id % 2 LIMIT 1\n----\n", "a tie")]
    {
        let sandbox = pets();
        sandbox.edit(SOLUTIONS, "\n----\n18", &format!(" {solution}")).run(&["slt", SOLUTIONS, "--bless"]);
        sandbox.run(&["eval", "export", "pets"]).exits(0).says("flagged pets/T2").says(flag);
    }
}

#[test]
fn a_faulty_suite_says_where() {
    for (file, old, new, status, message) in [
        ("questions.md", "# T1", "Welcome\n# T1", 2, "questions.md:1: nothing may come before"),
        ("hints.md", "Filter", "## More\nFilter", 2, "hints.md:3: the only headings"),
        ("benchmark.yaml", "total_sql", "totl_sql", 2, "did you mean `total_sql`"),
        ("benchmark.yaml", "pets_data", "pets.slt", 2, "is a path"),
        ("context/data_schema.yaml", "[id]", "[age]", 1, "primary key of `zoo.pets` repeats"),
    ] {
        pets()
            .edit(&format!("benchmarks/pets/{file}"), old, new)
            .run(&["eval", "export", "pets"])
            .exits(status)
            .says(message);
    }
}

#[test]
fn files_saved_on_windows_give_the_same_package() {
    let sandbox = pets();
    sandbox.json(&["package"]);
    for file in ["benchmark.yaml", "questions.md", "hints.md", "pets.slt", "context/data_schema.yaml"] {
        let path = format!("benchmarks/pets/{file}");
        sandbox.write(&path, format!("\u{feff}{}", sandbox.read(&path).replace('\n', "\r\n")));
    }
    assert_eq!(sandbox.ran(&["package"]), [""; 0]);
}

#[test]
fn slips_in_written_files_are_read_as_meant_or_named() {
    let (sandbox, mock) = (pets(), MockModel::start(right_answer));
    campaign(&sandbox, &mock, json!({"query_timeout": 30, "$schema": "campaign.json"}));
    sandbox.json(RUN);
    let (campaign, schema) = ("../../campaigns/c.json", "context/data_schema.yaml");
    for (file, old, new, says) in [
        ("questions.md", "# T2. ", "#T2.\u{a0}", "0 ran"),
        ("hints.md", "age.", "age.\n```\n# T2. Total", "hints.md:4: this code block is never closed"),
        ("hints.md", "age.", "age.\n#T2 Total", "hints.md:4: the only headings"),
        ("benchmark.yaml", "  - {id: T1", "\t- {id: T1", "not tabs"),
        ("benchmark.yaml", "dataset: ", "dataset:\u{a0}", "not no-break spaces"),
        ("benchmark.yaml", "dataset", "```yaml\ndataset", "remove the ```"),
        (schema, "age: BIGINT", "age: BIGINT, age: DATE", "duplicate entry"),
        (schema, "age: BIGINT", "age: BIGNIT", "`BIGNIT` is no type"),
        (campaign, "{", "// Mine\n{", "c.json:1: expected value at line 1 column 1; JSON has no comments"),
        (campaign, "\"retries\":2", "\"retries\":\"2\"", "retries: invalid type"),
        (campaign, "\"base_url", "\"baseurl", "models[0].baseurl: unknown field"),
    ] {
        let path = format!("benchmarks/pets/{file}");
        let clean = sandbox.read(&path);
        sandbox.edit(&path, old, new).run(RUN).says(says);
        sandbox.write(&path, clean);
    }
    assert_eq!(mock.count(), 2);
}

#[test]
fn wrong_answers_are_caught() {
    let raw = "SELECT id, age FROM zoo.pets WHERE age = 3";
    let cases = [
        (format!("RETURN ID, AGE {FOR_PETS} WHERE AGE = 3 ORDER BY ID DESC"), true, ""),
        ("RETURN ID := BIND_VALUES(ARRAY[3, 7, 11]), 3 FROM ZOO".to_owned(), true, "on data variant"),
        (
            "RETURN ID := BIND_VALUES(ARRAY[3, 7, 11, 11]), AGE FROM ZOO".to_owned(),
            false,
            "expected 3 rows, got 4",
        ),
        (format!("RETURN AGE, ID {FOR_PETS} WHERE AGE = 3"), false, "the rows differ"),
        (format!("RETURN ID, AGE FROM ZOO FOR ID := BIND_COLUMNS(id FROM SQL({raw}))"), false, "raw SQL"),
        (format!("/* SQL */ {raw}"), false, "raw SQL"),
        (raw.to_owned(), false, "the query failed"),
    ];
    let answers = cases.clone();
    let mock = MockModel::start(move |request| {
        submit(&answers[request.body["model"].as_str().unwrap().parse::<usize>().unwrap()].0)
    });
    let (sandbox, models) =
        (pets(), Json::from_iter((0..cases.len()).map(|case| model(&case.to_string(), &mock))));
    campaign(
        &sandbox,
        &mock,
        json!({"profiles": ["prebuilt"], "tasks": ["T1"], "models": models, "variants": 3}),
    );
    let report = sandbox.json(RUN);
    assert_eq!(graded(&report).len(), cases.len());
    for (result, (_, correct, reason)) in graded(&report).into_iter().zip(cases) {
        assert!(result["correct"] == correct && result["robust"] == reason.is_empty(), "{result}");
        assert!(result["reason"].as_str().unwrap_or_default().contains(reason), "{result}");
    }
}

#[test]
fn only_the_outermost_order_counts_and_ties_are_free() {
    use rowmake::backend::{Backend, duckdb::DuckDb};
    let mut connection = DuckDb::default().open(&Default::default()).unwrap().connect().unwrap();
    connection.execute("CREATE TABLE t AS SELECT i, i // 2 AS half FROM range(6) r(i)").unwrap();
    for (oracle, answer, is_right) in [
        ("SELECT i FROM t ORDER BY half -- by pairs", "SELECT i FROM t ORDER BY half, i DESC", true),
        ("SELECT i FROM t ORDER BY half;", "SELECT i FROM t ORDER BY half DESC", false),
        ("SELECT i FROM (FROM t ORDER BY i)", "SELECT i FROM t ORDER BY i DESC", true),
        ("SELECT i FROM t ORDER BY half LIMIT 1 OFFSET 2", "SELECT 3", true),
        ("SELECT i FROM t ORDER BY half LIMIT 1 OFFSET 2", "SELECT 4", false),
        ("SELECT i FROM t ORDER BY half FETCH FIRST 1 ROW ONLY", "SELECT 1", true),
        ("SELECT i FROM t LIMIT 1", "SELECT 5", true),
    ] {
        let (expected, rows) = (
            rowmake::eval::expected_of(oracle, &mut *connection).unwrap().1,
            connection.query(answer).unwrap().rows,
        );
        assert_eq!(expected.check(1, &rows).is_ok(), is_right, "{oracle} / {answer}");
    }
}
