//! The dialects of SQLite, DuckDB and sqllogictest-rs, each by its own rules.

use crate::harness::{Sandbox, repository};

fn fixture(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in std::fs::read_dir(repository("tests/dialects")).unwrap().flatten() {
        sandbox.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    assert!(sandbox.exists(name));
    sandbox
}

/// The file passes as it is and as Windows saves it, and fails after each corruption.
#[track_caller]
fn passes_until_corrupted(name: &str, dialect: &str, records: [u64; 2], corruptions: &[(&str, &str)]) {
    let sandbox = fixture(name);
    let clean = sandbox.read(name);
    for text in [clean.clone(), format!("\u{feff}{}", clean.replace('\n', "\r\n"))] {
        let result = &sandbox.write(name, text).json(&["slt", name, "--force"])["results"][0];
        assert_eq!((&result["status"], &result["dialect"]), (&"PASS".into(), &dialect.into()));
        assert_eq!([&result["records"]["passed"], &result["records"]["skipped"]], records);
    }
    for (old, new) in corruptions {
        let output = sandbox.write(name, &clean).edit(name, old, new).run(&["slt", name]);
        assert_eq!(output.status, 1, "{old} -> {new}: {}", output.stdout);
        output.says(&format!("{name}:"));
    }
}

#[test]
fn sqlites_dialect() {
    let corruptions = [
        ("2.500", "2.5"),
        ("caf@@", "café"),
        ("10\n9", "9\n10"),
        ("hashing to 6", "hashing to 0"),
        ("query IRT", "query IR"),
        ("SELECT 6 / 2\n----\n3", "SELECT 8 / 2\n----\n4"),
        ("SELECT nope", "SELECT 1"),
    ];
    passes_until_corrupted("sqlite.test", "sqlite", [7, 2], &corruptions);
}

#[test]
fn duckdbs_dialect() {
    let corruptions = [
        ("100.9", "102"),
        ("1.004", "1.005"),
        ("1\ttrue", "1\tfalse"),
        ("(empty)\n", "(empty)\nextra\n"),
        ("Referenced column", "Referenced table"),
        ("<REGEX>:Conversion.*", "<REGEX>:Conversion"),
        ("<!REGEX>:.*z.*", "<!REGEX>:.*b.*"),
        ("SELECT 1 + 1", "SELECT 1 + 2"),
        ("onlyif i>0&&i<3", "onlyif i>0"),
        ("SELECT 1.0", "SELECT 1.0, 2"),
        ("load {TEST_DIR}/kept.db readonly", "load {TEST_DIR}/kept.db"),
        ("query I reader", "query I writer"),
    ];
    passes_until_corrupted("duckdb.test", "duckdb", [52, 1], &corruptions);
}

#[test]
fn the_dialect_of_sqllogictest_rs() {
    let corruptions = [
        ("1   a b", "1 a"),
        ("100.0", "100"),
        ("count 2", "count 3"),
        ("error Binder.*nope", "error Parser.*nope"),
        ("Invalid Input Error: two", "two"),
        ("first <slt:ignore> last", "last <slt:ignore> first"),
        ("${UNSET:fallback}", "${UNSET}"),
        ("----\nfrom the shell", "----\nfrom elsewhere"),
        ("connection other\nstatement error", "statement error"),
        ("retry 3", "retry 2"),
        ("include *.part", "include *.none"),
    ];
    passes_until_corrupted("rs.slt", "rs", [15, 1], &corruptions);
}

#[test]
fn the_same_text_means_what_the_dialect_says() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.test", "query I\nSELECT 1.5\n----\n1\n")
        .run(&["slt", "a.test"])
        .exits(0)
        .says("sqlite dialect");
    sandbox.run(&["slt", "a.test", "--dialect", "duckdb"]).exits(1);
}

/// A table, queries, a second write, and more queries.
fn long_file() -> String {
    let queries = |from: usize, rows: usize| -> String {
        (from..from + 100)
            .map(|n| format!("query I nosort\nSELECT count(*) + {n} FROM t\n----\n{}\n\n", n + rows))
            .collect()
    };
    format!(
        "statement ok\nCREATE TABLE t AS FROM 'rows.csv'\n\n{}statement ok\nINSERT INTO t VALUES (5)\n\n{}",
        queries(100, 1),
        queries(200, 2)
    )
}

#[test]
fn an_edit_reruns_one_record_and_the_writes_before_it() {
    let sandbox = Sandbox::new();
    let sent = |status: i32, failures: u64| {
        let summary = &sandbox.run(&["slt", "a.test", "--json", "-j4"]).exits(status).json()["summary"];
        assert_eq!(
            [&summary["records"]["passed"], &summary["records"]["failed"]],
            [202 - failures, failures]
        );
        summary["statements"].as_u64().unwrap()
    };
    sandbox.write("a.test", long_file()).write("rows.csv", "n\n1\n");
    assert_eq!([sent(0, 0), sent(0, 0)], [202, 0]);
    sandbox.edit("a.test", "count(*) + 150", "150 + count(*)");
    assert_eq!(sent(0, 0), 2);
    sandbox.edit("a.test", "+ 110 ", "+ 0 ").edit("a.test", "+ 250 ", "+ 1 ");
    assert_eq!([sent(1, 2), sent(1, 2)], [4, 4]);
    sandbox.write("a.test", format!("# Only a comment is new.\n{}", long_file()));
    assert_eq!(sent(0, 0), 0);
    sandbox.edit("a.test", "VALUES (5)", "VALUES (6)");
    assert_eq!(sent(0, 0), 102);
    sandbox.write("rows.csv", "n\n2\n");
    assert_eq!(sent(0, 0), 202);
}

#[test]
fn what_cannot_be_known_is_not_cached_unless_the_target_declares_its_inputs() {
    let mut sandbox = Sandbox::with_pipeline(
        "targets:\n  open: {slt: shell.slt}\n  declared: {slt: shell.slt, inputs: [flag]}\n  other: {slt: 'tests/*'}",
    );
    sandbox.write("shell.slt", "system ok\ngrep -q yes flag\n").write("flag", "yes");
    sandbox.run(&["open", "declared"]).exits(0).says("not cached: shell.slt: it has a `system` record");
    assert_eq!((sandbox.ran(&["open"]).len(), sandbox.ran(&["declared"]).len()), (1, 0));
    sandbox.write("flag", "no").run(&["declared"]).exits(1);

    sandbox.write("tests/url.slt", "statement error\nFROM 's3://bucket/a.parquet'\n");
    sandbox.write("tests/env.test", "require-env CITY\n\nquery T\nSELECT '{CITY}'\n----\nOslo\n");
    sandbox
        .write("tests/outer.slt", "include inner.part\n")
        .write("tests/inner.part", "statement ok\nSELECT 1\n");
    sandbox.run(&["other"]).exits(0).says("skipped 1: require-env CITY");
    assert_eq!(sandbox.set("CITY", "Oslo").ran(&["other"]), ["tests/env.test", "tests/url.slt"]);
    sandbox
        .write("tests/inner.part", "statement ok\nSELEC\n")
        .run(&["other"])
        .exits(1)
        .says("tests/inner.part:1:");
    sandbox.set("CITY", "Rome").run(&["other"]).exits(1).says("FAIL tests/env.test");
}

#[test]
fn a_hung_query_is_named_and_later_failures_are_still_found() {
    let sandbox = Sandbox::new();
    let text = "query I\nSELECT count(*) FROM range(1e15::BIGINT) WHERE hash(range) = 9\n----\n0\n\nquery I\nSELECT 1\n----\n2\n\n\
                statement ok\nDROP TABLE missing\n\nstatement ok\nSELECT 1\n";
    let output = sandbox.write("a.slt", text).run(&["slt", "a.slt", "--timeout", "2s"]).exits(1);
    output
        .says("a.slt:1: timed out after 2s\n  | SELECT count(*)")
        .says("a.slt:6: the result differs")
        .says("1 record after that did not run");
}

#[test]
fn bless_rewrites_only_what_failed() {
    for (name, corruptions) in [
        ("sqlite.test", &[("2.500", "2.5"), ("hashing to 6", "hashing to 0")][..]),
        ("duckdb.test", &[("x\t2", "y\t2"), ("(empty)\n", "(empty)\nextra\n")]),
        (
            "rs.slt",
            &[
                ("2 c", "2 d"),
                ("count 2", "count 3"),
                ("Invalid Input Error: two", "two"),
                ("----\nfrom the shell", "----\nfrom"),
            ],
        ),
    ] {
        let sandbox = fixture(name);
        let clean = sandbox.read(name).replace('\n', "\r\n");
        corruptions.iter().for_each(|(old, new)| _ = sandbox.edit(name, old, new));
        sandbox.write(name, sandbox.read(name).replace('\n', "\r\n")).run(&["slt", name, "--bless"]).exits(0);
        assert_eq!(sandbox.read(name), clean);
    }
}

#[test]
fn bless_leaves_new_errors_and_records_that_no_one_result_fits() {
    let (sandbox, text) = (
        Sandbox::new(),
        "loop i 0 2\n\nquery I\nSELECT {i}\n----\n0\n\nendloop\n\nquery I\nSELECT nope\n----\n1\n",
    );
    sandbox
        .write("a.test", text)
        .run(&["slt", "a.test", "--bless"])
        .exits(1)
        .says("(with i=1)")
        .says("unexpected error");
    assert_eq!(sandbox.read("a.test"), text);
}

#[test]
fn load_never_deletes_a_users_file() {
    let sandbox = Sandbox::new();
    sandbox
        .write("mine.db", "precious")
        .write("a.test", "load mine.db\n\nstatement ok\nCREATE TABLE t (i INT)\n")
        .ran(&["slt", "a.test"]);
    assert_eq!(sandbox.read("mine.db"), "precious");
}

#[test]
fn a_file_that_does_not_parse_fails_with_its_line() {
    for (text, message) in [
        (&b"loop i 0 2\n\nstatement ok\nSELECT 1\n"[..], "a.slt:1: this loop has no `endloop`"),
        (b"statement ok\nSELECT 1\n\nSELECT 2\n", "a.slt:4: `SELECT` starts no record"),
        (b"statement ok\nSELECT 'caf\xe9'\n", "a.slt:2: this is not UTF-8"),
        (b"include a.slt\n", "does a file include itself?"),
        (b"loop i 0 99999999999\n\nendloop\n", "at most 10000000 times"),
    ] {
        Sandbox::new().write("a.slt", text).run(&["slt", "a.slt"]).exits(1).says(message);
    }
}

#[test]
fn no_test_can_tell_that_others_ran_before_it() {
    let (sandbox, oid) = (Sandbox::new(), "SELECT database_oid FROM duckdb_databases() WHERE NOT internal");
    let alone = sandbox.run(&["sql", oid, "--format", "csv"]).exits(0).stdout;
    let plain = "statement ok\nCREATE TABLE t AS FROM (VALUES (NULL), (1)) v(i)\n\nquery I\nFROM t ORDER BY i\n----\n1\nNULL\n";
    let setting = "statement ok\nSET GLOBAL default_null_order = 'nulls_first'\n";
    let curious = format!("query I\n{oid}\n----\n{}\n", alone.lines().last().unwrap());
    let mut snippets = String::new();
    for (at, text) in [plain, plain, setting, plain, &curious].into_iter().enumerate() {
        sandbox.write(&format!("files/{at}.test"), text);
        snippets += &format!(
            "# base{at}\nstatement ok\nCREATE TABLE base(i INT)\n\n# s{at}\n# depends: base{at}\n{text}\n"
        );
    }
    sandbox.write("snippets.slt", snippets).run(&["slt", "-j1", "snippets.slt"]).exits(0).says("10 ran");
    sandbox.run(&["slt", "-j1", "--dialect", "duckdb", "files"]).exits(0).says("5 ran");
}
