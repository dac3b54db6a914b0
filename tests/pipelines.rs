//! Pipeline files, scheduling and the commands around a build.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::harness::{Output, Sandbox, eventually, signal};

const NOTHING: [&str; 0] = [];
const CHAIN: &str = "targets:
  a: {run: head -c 1 in > a.out, inputs: [in], outputs: [a.out]}
  b: {run: cp a.out b.out, inputs: [a.out], outputs: [b.out]}
  c: {run: cp b.out c.out, inputs: ['b.*'], outputs: [c.out]}
";

#[test]
fn init_gives_a_project_that_builds_and_is_not_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.run(&[]).exits(2).says("rowmake init");
    sandbox.run(&["init"]).exits(0);
    assert_eq!(sandbox.ran(&[]).len(), 6);
    assert_eq!(sandbox.read("out/best.csv"), "customer,total\nnorth,120\n");
    assert_eq!(sandbox.ran(&["-C", "out", "best.csv"]), NOTHING);
    sandbox.run(&["list"]).exits(0).says("Everything below (default)");
    sandbox.run(&["init"]).exits(2).says("already exists");
    sandbox.run(&["completions", "bash"]).exits(0).says("_rowmake()");
}

#[test]
fn only_what_changed_runs() {
    let sandbox = Sandbox::with_pipeline(CHAIN);
    assert_eq!(sandbox.write("in", "x1").ran(&["c"]), ["a", "b", "c"]);
    assert_eq!(sandbox.write("in", "x1").ran(&[]), NOTHING);
    assert_eq!(sandbox.write("in", "x2").ran(&[]), ["a"], "equal output stops the rebuild");
    assert_eq!(sandbox.write("in", "y").ran(&[]), ["a", "b", "c"]);
    assert_eq!(sandbox.write("in", "x1").ran(&[]), NOTHING);
    assert_eq!(sandbox.read("c.out"), "x");
    assert_eq!(sandbox.ran(&["run", "b", "--force"]), ["a", "b"]);
}

#[test]
fn a_task_without_outputs_passes_on_its_key() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          migrate: {run: 'true', inputs: [schema]}
          load: {run: 'true', deps: [migrate]}
          poll: {run: 'true', cache: false}
          notify: {run: 'true', deps: [poll]}",
    );
    assert_eq!(sandbox.write("schema", "1").ran(&[]).len(), 4);
    assert_eq!(sandbox.ran(&[]), ["notify", "poll"]);
    assert_eq!(sandbox.write("schema", "2").ran(&["load"]), ["load", "migrate"]);
}

#[test]
fn a_dry_run_tells_will_from_may() {
    let sandbox = Sandbox::with_pipeline(CHAIN);
    let plan = || -> Vec<_> {
        sandbox.json(&["-n"])["results"].as_array().unwrap().iter().map(|it| it["plan"].clone()).collect()
    };
    sandbox.write("in", "x").run(&["--check"]).exits(1);
    assert_eq!(plan(), ["will_run"; 3]);
    sandbox.ran(&[]);
    sandbox.run(&["--check"]).exits(0);
    sandbox.remove("a.out");
    assert_eq!(plan(), ["will_restore", "cached", "cached"]);
    sandbox.write("in", "y");
    assert_eq!(plan(), ["will_run", "may_run", "may_run"]);
}

#[test]
fn why_names_the_file_variable_or_dependency_and_no_secret() {
    let mut sandbox = Sandbox::with_pipeline(
        "vars: {n: 1}
targets:
  first: {run: 'true', inputs: [schema]}
  t: {run: 'echo {{ vars.n }} {{ env.TOKEN }} > out', inputs: [data], outputs: [out], env: [MODE], deps: [first]}",
    );
    (0..100).for_each(|index| _ = sandbox.write(&format!("data/{index}"), "x"));
    sandbox.set("TOKEN", "hunter2").write("schema", "1").ran(&[]);
    assert_eq!(
        sandbox.write("data/42", "y").run(&["why", "t"]).stdout,
        "t will run\n  file data/42 changed\n"
    );
    sandbox.ran(&[]);
    sandbox.run(&["why", "t"]).says("t is up to date\n  it was last built because file data/42 changed");
    sandbox.run(&["why", "t", "--set", "n=2"]).says("variable vars.n changed");
    sandbox.write("schema", "2").ran(&["first"]);
    sandbox.run(&["why", "out", "--json"]).says("dependency first changed");
    sandbox.set("MODE", "hunter3").run(&["why", "t"]).says("variable MODE changed").never_says("hunter");
    sandbox.edit("pipelines/main.yaml", "> out", "> out; false").run(&[]).exits(1).never_says("hunter");
    for entry in walkdir::WalkDir::new(sandbox.path("cache")).into_iter().flatten() {
        let text = String::from_utf8_lossy(&std::fs::read(entry.path()).unwrap_or_default()).into_owned();
        assert!(!text.contains("hunter") || entry.path().to_string_lossy().contains("blobs"), "{entry:?}");
    }
}

#[test]
fn a_matrix_makes_a_node_for_each_combination() {
    let sandbox = Sandbox::with_pipeline(
        "vars: {sizes: [1, 2], greeting: hi, unused: '{{ env.NOT_SET }}'}
targets:
  grid:
    matrix: {size: '{{ vars.sizes }}', colour: [red, blue]}
    run: echo {{ vars.greeting }} > out/{{ matrix.colour }}{{ matrix.size }}
    outputs: ['out/{{ matrix.colour }}{{ matrix.size }}']
  joined: {run: cat out/* > joined, inputs: [out], outputs: [joined]}
  broken: {run: 'echo {{ vars.unused }}', outputs: ['{{ vars.nope }}']}",
    );
    assert_eq!(sandbox.ran(&["grid[size=2,colour=red]"]), ["grid[size=2,colour=red]"]);
    assert_eq!(sandbox.ran(&["joined"]).len(), 4);
    assert_eq!(sandbox.ran(&["grid", "--set", "sizes=[2, 3]"]).len(), 2);
    sandbox.ran(&["out/red1", "--set", "greeting=1.50"]);
    assert_eq!(sandbox.read("out/red1"), "1.50\n");
    sandbox.run(&["broken"]).exits(2).says("`vars.nope` is undefined");
}

#[test]
fn mistakes_in_definitions_say_where_and_what() {
    for (yaml, message) in [
        (
            "targets:\n  a:\n    run: x\n    ouputs: [y]",
            "main.yaml:4: target `a`: `ouputs`: unknown key; did you mean `outputs`?",
        ),
        ("target:\n  a: {}", "main.yaml:1: `target`: unknown key; did you mean `targets`?"),
        (
            "targets:\n  build: {}\n  a:\n    deps: [biuld]",
            "main.yaml:4: target `a`: `deps`: unknown target `biuld`; did you mean `build`?",
        ),
        ("targets:\n  a: {deps: [b]}\n  b: {deps: [c]}\n  c: {deps: [a]}", "cycle: a -> b -> c -> a"),
        ("targets:\n  a: {}\n  a: {}", "duplicate entry with key \"a\""),
        ("targets:\n  a: {run: x, sql: y}", "has both `run` and `sql`"),
        (
            "targets:\n  a:\n    run: x\n    timeout: soon",
            "main.yaml:4: target `a`: `timeout`: `soon` is not a duration",
        ),
        ("targets:\n  a: {run: x, pool: gpu}", "unknown pool `gpu`"),
        ("targets:\n  a: {slt: x, backend: dukdb}", "did you mean `duckdb`?"),
        ("targets:\n  a:\n    run: {{ vars.x }}", "main.yaml:3: a key is not text"),
        ("targets:\n  a: {run: '{{ env.NOT_SET }}'}", "the environment variable NOT_SET is not set"),
        ("targets:\n  a: {sql: SELECT 1, outputs: [a.xyz]}", "cannot tell the format of a.xyz"),
        ("default: [b]\ntargets: {a: {}}", "main.yaml:1: unknown target `b`"),
        ("targets:\n\ta: {}", "not tabs"),
        ("targets:\r  a: {}\r", "its lines end in CR alone"),
        ("targets: [", "main.yaml:"),
    ] {
        Sandbox::with_pipeline(yaml).run(&[]).exits(2).says(message);
    }
    let sandbox = Sandbox::with_pipeline("targets: {totals: {}}");
    sandbox.run(&["totls"]).exits(2).says("did you mean `totals`?");
    sandbox
        .write("pipelines/more.toml", "\n[targets.totals]")
        .run(&[])
        .exits(2)
        .says("more.toml:2: duplicate name `totals`");
}

#[test]
fn a_pipeline_may_have_a_byte_order_mark_windows_lines_and_anchors() {
    let sandbox = Sandbox::with_pipeline(
        "\u{feff}x-base: &base\r\n  env: {A: b}\r\ntargets:\r\n  t:\r\n    <<: *base\r\n    run: |\r\n      echo $A > out\r\n      echo ${#A} >> out\r\n",
    );
    sandbox.ran(&[]);
    assert_eq!(sandbox.read("out"), "b\n1\n");
}

#[test]
fn a_failure_stops_the_run_unless_it_keeps_going() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          bad: {run: ['echo the reason', 'false', 'true']}
          after: {run: 'true', deps: [bad]}
          other: {run: 'true'}",
    );
    sandbox.run(&["-j1"]).exits(1).says("the reason").says("BLOCKED other: not run");
    let report = sandbox.run(&["-k", "--json", "--junit", "reports/junit.xml"]).exits(1).json();
    let summary =
        ["ran", "cached", "failed", "blocked", "skipped"].map(|count| report["summary"][count].clone());
    assert_eq!(summary, [1, 0, 1, 1, 0]);
    assert_eq!(report["results"][1]["message"], "blocked by bad, which failed");
    assert!(sandbox.read("reports/junit.xml").contains(r#"tests="3""#));
    assert!(
        sandbox.read("reports/junit.xml").contains("<failure message=\"the command exited with status 1")
    );
}

#[test]
fn tasks_run_together_up_to_the_limits() {
    let sandbox = Sandbox::with_pipeline(
        "pools: {gpu: 1}
targets:
  meet:
    matrix: {n: [1, 2, 3, 4]}
    run: touch here.{{ matrix.n }}; until [ $(ls here.* | wc -l) = 4 ]; do sleep 0.01; done
    timeout: 60s
  alone:
    matrix: {n: [1, 2, 3, 4]}
    run: mkdir held; sleep 0.05; rmdir held
    pool: gpu",
    );
    assert_eq!(sandbox.ran(&["meet", "-j4"]).len(), 4);
    assert_eq!(sandbox.ran(&["alone", "-j4"]).len(), 4);
}

#[test]
fn the_longest_known_path_goes_first() {
    let sandbox = Sandbox::with_pipeline(
        "targets:\n  quick: {run: echo quick >> order}\n  slow: {run: echo slow >> order; sleep 1}",
    );
    sandbox.ran(&["-j1"]);
    sandbox.ran(&["-j1", "--force"]);
    assert_eq!(sandbox.read("order"), "quick\nslow\nslow\nquick\n");
}

#[test]
fn timeouts_retries_and_ages_hold() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          hung: {run: 'trap \"\" TERM; sleep 600', timeout: 50ms}
          spinning: {sql: SELECT count(*) FROM range(1e15::BIGINT) WHERE hash(range) = 9, timeout: 50ms}
          flaky: {run: 'echo >> tries; [ $(wc -l < tries) = 3 ]', retries: 2}
          clock: {sql: SELECT now(), outputs: [clock.csv]}
          daily: {sql: SELECT now(), outputs: [daily.csv], max_age: 1d}
          aged: {sql: SELECT now(), outputs: [aged.csv], max_age: 1ms}",
    );
    sandbox.run(&["hung"]).exits(1).says("timed out after 50ms");
    sandbox.run(&["spinning"]).exits(1).says("timed out after 50ms");
    sandbox.run(&["flaky"]).exits(0).says("retry 2 of 2");
    sandbox.run(&["clock", "daily", "aged"]).exits(0).says("not cached: clock: it reads the clock");
    assert_eq!(sandbox.ran(&["clock", "daily", "aged"]), ["aged", "clock"]);
}

#[test]
fn sql_targets_find_their_inputs_and_write_each_format() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          last: {sql: \"FROM 'out/*.parquet' ORDER BY n; -- the end\", outputs: [last.tsv, last.jsonl]}
          first: {sql: first.sql, outputs: [out/first.parquet]}",
    );
    sandbox.write(
        "first.sql",
        "CREATE MACRO twice(x) AS 2 * x;\nSELECT twice(n) AS n, '{{ 1 + 1 }}' AS s FROM read_csv('in.csv')",
    );
    assert_eq!(sandbox.write("in.csv", "n\n2\n1\n").ran(&["last"]), ["first", "last"]);
    assert_eq!(sandbox.read("last.tsv"), "n\ts\n2\t2\n4\t2\n");
    assert_eq!(sandbox.ran(&["last"]), NOTHING);
    assert_eq!(sandbox.write("in.csv", "n\n5\n").ran(&["last"]), ["first", "last"]);
    assert_eq!(sandbox.read("last.jsonl"), "{\"n\":10,\"s\":\"2\"}\n");
}

#[test]
fn generated_tests_are_made_before_they_are_read() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          tests: {slt: ['out/*.slt']}
          generate: {run: 'printf \"query N:I\\nSELECT 1 AS n\\n----\\n$(cat in)\" > out/made.slt', inputs: [in], outputs: [out/made.slt]}",
    );
    sandbox.write("in", "1").run(&["tests", "-n"]).exits(0).says("cannot be planned until");
    assert_eq!(sandbox.ran(&["tests"]), ["generate", "out/made.slt#1.unnamed"]);
    sandbox.write("in", "2").run(&["tests"]).exits(1).says("the result differs");
}

#[test]
fn the_graph_is_drawn_in_three_formats() {
    let sandbox = Sandbox::with_pipeline(
        "targets:\n  'say \"hi\"': {run: x, outputs: [f]}\n  b: {run: x, inputs: [f]}",
    );
    sandbox.run(&["graph"]).says(r#"n0 [label="say \"hi\""];"#).says("n0 -> n1;");
    sandbox.run(&["graph", "--format", "mermaid"]).says(r#"n0["say #34;hi#34;"]"#).says("n0 --> n1");
    assert_eq!(sandbox.run(&["graph", "--format", "json"]).json()["edges"], json!([{"from": 0, "to": 1}]));
}

#[test]
fn watch_follows_saves_and_ignores_its_own_outputs() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          t: {run: 'cat data/* > out; echo >> runs; while [ -e hold ]; do sleep 0.01; done', inputs: [data], outputs: [out]}",
    );
    let mut child = sandbox.write("data/a", "0").spawn(&["--watch"]);
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let mut until_idle = || assert!(lines.any(|line| line.unwrap().starts_with("watching")));
    let shows = |text: &str| {
        eventually(text, || std::fs::read_to_string(sandbox.path("out")).is_ok_and(|out| out == text))
    };
    until_idle();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(sandbox.read("runs"), "\n");
    sandbox.write("hold", "");
    (1..=5).for_each(|save| _ = sandbox.write("data/a", save.to_string()));
    shows("5");
    sandbox.write("data/b", "!").remove("hold");
    shows("5!");
    sandbox.edit("pipelines/main.yaml", "cat data/*", "cat data/b");
    shows("!");
    signal(&child, libc::SIGINT);
    Output::of(child).exits(130);
}
