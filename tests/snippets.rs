//! Snippet files: names, isolation, selection and reruns.

use crate::harness::Sandbox;

const SHELF: &str = "\
# count
# depends: table
query N:I
SELECT count(*) AS n FROM t
----
2

# table
statement ok
CREATE TABLE t AS SELECT * FROM range(2) r(i)

# grow
# depends: table
query I
INSERT INTO t VALUES (7) RETURNING i
----
7

# sum
# depends: table
query I
SELECT sum(i) FROM t
----
1

# grown
# depends: grow
query I rowsort
FROM t
----
7
0
1
";

fn with_file(text: &str) -> Sandbox {
    let sandbox = Sandbox::with_pipeline("targets: {tests: {slt: [corpus]}}");
    sandbox.write("corpus/a.slt", text);
    sandbox
}

/// The ids of the snippets that ran, and how many records reached the engine.
#[track_caller]
fn work(sandbox: &Sandbox, arguments: &[&str]) -> (String, u64) {
    let report = sandbox.json(arguments);
    let ran = report["results"].as_array().unwrap().iter().filter(|result| result["cached"] == false);
    let ids: Vec<_> =
        ran.map(|result| result["name"].as_str().unwrap().rsplit('.').next().unwrap()).collect();
    (ids.join(" "), report["summary"]["statements"].as_u64().unwrap())
}

#[test]
fn siblings_are_isolated_and_share_one_setup_at_any_parallelism() {
    let sandbox = with_file(SHELF);
    for jobs in ["-j1", "-j2", "-j8"] {
        assert_eq!(work(&sandbox, &[jobs, "--force"]), ("count table grow sum grown".into(), 5));
    }
    let first = &sandbox.json(&[])["results"][0];
    assert_eq!((&first["name"], &first["line"]), (&"corpus/a.slt#1.count".into(), &1.into()));
}

#[test]
fn an_edit_reruns_the_snippet_with_its_setup_and_what_depends_on_it() {
    let sandbox = with_file(SHELF);
    sandbox.ran(&[]);
    assert_eq!(work(sandbox.edit("corpus/a.slt", "sum(i)", "max(i)"), &[]), ("sum".into(), 2));
    assert_eq!(
        work(sandbox.edit("corpus/a.slt", "RETURNING i", "RETURNING 7"), &[]),
        ("grow grown".into(), 3)
    );
    assert_eq!(work(sandbox.edit("corpus/a.slt", "r(i)", "s(i)"), &[]).0, "count table grow sum grown");
    let moved = sandbox.edit(
        "corpus/a.slt",
        "# count",
        "# A new first snippet.\n# new\nstatement ok\nSELECT 1\n\n# count",
    );
    assert_eq!(work(moved, &[]), ("new".into(), 1));
    sandbox.edit("corpus/a.slt", "s(i)", "q(i)").run(&["why", "table"]).says("the snippet changed");
}

#[test]
fn hidden_writes_and_session_state_do_not_leak_or_get_lost() {
    let reader = |id: &str, setup: &str, sql: &str, value: &str| {
        format!("# {id}\n# depends: {setup}\nquery\n{sql}\n----\n{value}\n\n")
    };
    let mut text = "\
# counter
statement ok
CREATE SEQUENCE s; CREATE VIEW next AS SELECT nextval('s')

# session
statement ok
CREATE TABLE base AS SELECT 1 AS i; CREATE TEMP TABLE copy AS FROM base; UPDATE base SET i = 2; SET TimeZone = 'Asia/Tokyo'

# open
statement ok
BEGIN; CREATE TABLE pending AS SELECT 5

# aborts
# depends: open
statement error
SELECT error('no') FROM pending

"
    .to_owned();
    for copy in 0..4 {
        text += &reader(&format!("view{copy}"), "counter", "FROM next", "1");
        text += &reader(
            &format!("temp{copy}"),
            "session",
            "SELECT i, current_setting('TimeZone') FROM copy",
            "1\tAsia/Tokyo",
        );
        text += &reader(&format!("transaction{copy}"), "open", "FROM pending", "5");
    }
    assert_eq!(with_file(&text).ran(&["-j4"]).len(), 16);
}

#[test]
fn failures_block_and_skips_skip_their_dependants() {
    let sandbox = with_file(
        "# bad\nstatement ok\nSELEC\n\n# child\n# depends: bad\nstatement ok\nSELECT 1\n\n# grandchild\n# depends: child\n\n\
         # remote\n# backends: trino\nstatement ok\nSELEC\n\n# follower\n# depends: remote\nstatement ok\nSELEC\n\n\
         # padded\nquery T\nSELECT 'a '\n----\na\n\n# fine\nskipif duckdb\nstatement ok\nSELEC\n\nstatement ok\nSELECT 1\n",
    );
    let report = sandbox.run(&["--json"]).exits(1).json();
    let statuses: Vec<_> =
        report["results"].as_array().unwrap().iter().map(|result| &result["status"]).collect();
    assert_eq!(statuses, ["FAIL", "BLOCKED", "BLOCKED", "SKIP", "SKIP", "FAIL", "PASS"]);
    let output = sandbox
        .run(&[])
        .says("corpus/a.slt:2: unexpected error\n  | SELEC")
        .says("skipped 2: only for trino");
    output.says(
        "corpus/a.slt:24: the result differs\n  | SELECT 'a '\n  (- expected, + actual)\n  - a\n  + a·\n",
    );
    sandbox
        .run(&["slt", "corpus", "-j1", "--halt-on-fail", "--force"])
        .exits(1)
        .says("not run: stopped after a failure");
}

#[test]
fn each_kind_of_expectation_can_fail_and_be_blessed() {
    for (record, complaint) in [
        ("query A:I,B:I\nSELECT 1 AS a, 2 AS c\n----\n1\t2", "the columns differ"),
        ("query II\nSELECT 1\n----\n1\t2", "expected 2 columns, got 1"),
        ("# schema: INT|VARCHAR\nquery\nSELECT 1, 2\n----\n1\t2", "the column types differ"),
        ("query I\nFROM range(2)\n----\n1\n0", "the result differs"),
        ("query I rowsort\nVALUES (1), (1), (2)\n----\n1\n2\n2", "the result differs"),
        ("query TT\nSELECT E'a\\tb\\n', ''", "the result differs"),
        ("query R\nSELECT 1e0 / 3\n----\n0.3333", "the result differs"),
        ("# match: jmespath\nquery\nSELECT {a: [1, 2]}\n----\nlength(a)\t`3`", "+ length(a)→2"),
        ("statement error no such thing\nSELECT nope", "the error differs"),
        ("statement error\nSELECT nope\n----\nno such thing", "the error differs"),
        ("statement error\nSELECT 1\n----\noops", "expected an error"),
        ("statement count 2\nSELECT 1", "expected a count of 2, got 1"),
    ] {
        let sandbox = with_file(&format!(
            "# one\n# depends:\n{record}\n\n# two\n# depends: one\nquery I\nSELECT 2\n----\n3"
        ));
        sandbox.run(&[]).exits(1).says(complaint);
        sandbox.run(&["slt", "corpus", "--bless"]).exits(0).says("blessed corpus/a.slt:");
        sandbox.run(&["--force"]).exits(0);
    }
}

#[test]
fn selection_keeps_the_closure_across_files() {
    let sandbox = with_file(SHELF);
    sandbox.write("elsewhere/b.slt", "# far\n# depends: grow\nquery I\nSELECT count(*) FROM t\n----\n3\n");
    assert_eq!(work(&sandbox, &["slt", "elsewhere/b.slt"]).0, "far table grow");
    assert_eq!(work(&sandbox, &["slt", "corpus", "--force", "--where", "NAME LIKE '%.sum'"]).0, "table sum");
    assert_eq!(work(&sandbox, &["slt", "corpus", "--force", "--limit", "1"]).0, "count table");
    sandbox.run(&["slt", "corpus", "--where", "NAME LIKE '%nothing%'"]).exits(2).says("selects none");
    sandbox.run(&["slt", "corpus/b.slt"]).exits(2).says("does not exist");
    sandbox.run(&["slt", "corpus/*.test"]).exits(2).says("matches no test file");
    sandbox.run(&["slt", "pipelines"]).exits(2).says("holds no test file");
    sandbox
        .write("empty.slt", "# Nothing here yet.\n")
        .run(&["slt", "empty.slt"])
        .exits(2)
        .says("holds no test");
}

#[test]
fn mistakes_in_a_file_say_where_and_what() {
    for (old, new, message) in [
        (
            "depends: grow",
            "depends: grwo",
            "corpus/a.slt:27: unknown dependency `grwo`; did you mean `grow`?",
        ),
        ("# sum", "# count", "corpus/a.slt:1 and corpus/a.slt:19: duplicate snippet name `count`"),
        (
            "# table\n",
            "# table\n# depends: grown\n",
            "cycle: corpus/a.slt#2.table -> corpus/a.slt#5.grown -> corpus/a.slt#3.grow -> corpus/a.slt#2.table",
        ),
        ("# depends: grow", "# depend: grow", "corpus/a.slt:27: did you mean `# depends:`?"),
        (
            "statement ok",
            "statment ok",
            "corpus/a.slt:9: `statment` starts no record in the snippet dialect; did you mean `statement`?",
        ),
    ] {
        with_file(&SHELF.replace(old, new)).run(&[]).exits(2).says(message);
    }
}

#[test]
fn files_that_sql_reads_are_inputs_although_nobody_declared_them() {
    let sandbox = with_file(
        "# view\n# depends:\nstatement ok\nCREATE VIEW v AS FROM read_csv('data/*.csv')\n\n\
         # total\n# depends: view\nquery I\nSELECT sum(n) FROM v\n----\n1\n\n# apart\nstatement error\nFROM 'later.csv'\n",
    );
    sandbox.write("data/a.csv", "n\n1\n").ran(&[]);
    assert_eq!(work(&sandbox, &[]), (String::new(), 0));
    assert_eq!(work(sandbox.write("data/b.csv", "n\n0\n"), &[]).0, "view total");
    sandbox.write("data/a.csv", "n\n2\n").run(&[]).exits(1).says("FAIL corpus/a.slt#2.total");
    sandbox.write("later.csv", "n\n2\n").run(&[]).exits(1).says("FAIL corpus/a.slt#3.apart");
}

#[test]
fn a_backend_starts_from_a_users_file_and_never_changes_it() {
    let sandbox = Sandbox::with_pipeline(
        "targets:\n  make: {sql: \"CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS FROM 'v.csv'\", outputs: [own.duckdb]}",
    );
    sandbox.write("v.csv", "n\n1\n").ran(&[]);
    sandbox.write(
        "pipelines/main.yaml",
        "backends: {own: {kind: duckdb, path: own.duckdb}}\ntargets: {tests: {slt: a.slt, backend: own}}",
    );
    sandbox.write(
        "a.slt",
        "# wipe\nstatement count 1\nDELETE FROM t\n\n# both\nquery N:I\nFROM t UNION FROM v\n----\n1\n",
    );
    let before = std::fs::read(sandbox.path("own.duckdb")).unwrap();
    assert_eq!((sandbox.ran(&[]).len(), sandbox.ran(&[]).len()), (2, 0));
    assert_eq!(std::fs::read(sandbox.path("own.duckdb")).unwrap(), before);
    sandbox.write("v.csv", "n\n2\n").run(&[]).exits(1).says("FAIL a.slt#2.both");
    sandbox.remove("own.duckdb").run(&[]).exits(2).says("own.duckdb does not exist");
}

#[test]
fn a_long_chain_of_writers_replays_nothing() {
    let link = |index: usize| {
        format!("# s{index}\n# depends: s{}\nstatement ok\nINSERT INTO t VALUES (1)\n\n", index - 1)
    };
    let text: String = ["# s0\nstatement ok\nCREATE TABLE t (i INT)\n\n".to_owned()]
        .into_iter()
        .chain((1..500).map(link))
        .collect();
    assert_eq!(work(&with_file(&text), &[]).1, 500);
}
