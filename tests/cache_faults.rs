//! The ways in which content-hashed caches go wrong. A task shows that it ran by appending to `runs`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use crate::harness::{Output, Sandbox, eventually, files_in, is_alive, replace_file, signal};

const NOTHING: [&str; 0] = [];

/// A project whose one target, `t`, has these keys.
fn task(keys: &str) -> Sandbox {
    Sandbox::with_pipeline(&format!("targets:\n  t: {{{keys}}}\n"))
}

fn runs(sandbox: &Sandbox) -> usize {
    sandbox.read("runs").lines().count()
}

fn set_mode(sandbox: &Sandbox, path: &str, mode: u32) {
    fs::set_permissions(sandbox.path(path), fs::Permissions::from_mode(mode)).unwrap();
}

fn in_cache(sandbox: &Sandbox, wanted: impl Fn(&[u8]) -> bool) -> Vec<PathBuf> {
    let paths = files_in(&sandbox.path("cache")).into_iter();
    paths.filter(|path| fs::read(path).is_ok_and(|bytes| wanted(&bytes))).collect()
}

/// Shell that says it has started, and goes on once there is a file `go`.
const WAIT: &str = "echo >> runs; while [ ! -e go ]; do sleep 0.01; done";

#[test]
fn a_declared_variable_is_in_the_key_and_an_undeclared_one_is_hidden() {
    let mut sandbox = task("run: 'echo ${MODE-unset} ${OTHER-unset} > out', env: [MODE], outputs: [out]");
    sandbox.set("OTHER", "x").ran(&[]);
    assert_eq!(sandbox.read("out"), "unset unset\n");
    for (value, written) in [("", "unset\n"), ("a", "a unset\n"), ("b", "b unset\n")] {
        assert_eq!(sandbox.set("MODE", value).ran(&[]), ["t"]);
        assert_eq!(sandbox.read("out"), written);
    }
    assert_eq!(sandbox.set("OTHER", "y").ran(&[]), NOTHING);
}

#[test]
fn a_changed_tool_reruns_the_task() {
    let mut sandbox = Sandbox::with_pipeline(
        "targets:
          named: {run: make-it > a, outputs: [a]}
          declared: {run: 'p=make-it; $p > b', tools: [make-it], outputs: [b]}
          script: {run: sh bin/make-it > c, outputs: [c]}",
    );
    sandbox.set("PATH", &format!("{}:/usr/bin:/bin", sandbox.path("bin").display()));
    for version in ["1", "2"] {
        set_mode(sandbox.write("bin/make-it", format!("#!/bin/sh\necho {version}\n")), "bin/make-it", 0o755);
        assert_eq!(sandbox.ran(&[]), ["declared", "named", "script"]);
        assert_eq!(sandbox.read("b").trim(), version);
    }
}

#[test]
fn every_file_of_a_glob_counts_although_git_ignores_it() {
    let sandbox = task("run: 'grep -r . data | sort > out', inputs: ['data/*'], outputs: [out]");
    sandbox.write(".gitignore", "data\n").run(&[]).exits(1).says("data/* matches no file");
    let changes: [&dyn Fn(); 5] = [
        &|| _ = sandbox.write("data/a", "1"),
        &|| _ = sandbox.write("data/a", "2"),
        &|| _ = sandbox.write("data/.b", "3"),
        &|| _ = sandbox.remove("data/a"),
        &|| fs::rename(sandbox.path("data/.b"), sandbox.path("data/c")).unwrap(),
    ];
    for change in changes {
        change();
        assert_eq!(sandbox.ran(&[]), ["t"]);
    }
    assert_eq!(sandbox.read("out"), "data/c:3\n");
}

#[test]
fn each_field_of_a_definition_is_in_the_key_and_its_layout_is_not() {
    let sandbox = task("run: 'touch a bc ab c', dir: ., outputs: [ab, c], env: {N: 1}");
    sandbox.write("sub/.keep", "").ran(&[]);
    for (old, new) in
        [("[ab, c]", "[a, bc]"), ("N: 1", "N: 2"), ("dir: .", "dir: sub/.."), ("touch a", "touch  a")]
    {
        assert_eq!(sandbox.edit("pipelines/main.yaml", old, new).ran(&[]), ["t"], "{new}");
    }
    let same = "# A comment.\n[targets.t]\nenv = {N = 2}\noutputs = ['./a', 'bc']\ndir = 'sub/..'\nretries = 3\nrun = 'touch  a bc ab c'";
    assert_eq!(sandbox.remove("pipelines/main.yaml").write("pipelines/other.toml", same).ran(&[]), NOTHING);
}

#[test]
fn a_write_that_keeps_size_and_modification_time_is_seen() {
    let sandbox = task("run: cat in > out, inputs: [in], outputs: [out]");
    for round in 0..20 {
        let contents = ["aaa", "bbb"][round % 2];
        sandbox.write("in", contents);
        fs::File::options().write(true).open(sandbox.path("in")).unwrap().set_modified(UNIX_EPOCH).unwrap();
        std::thread::sleep(Duration::from_millis(if round % 3 == 0 { 40 } else { 0 }));
        sandbox.ran(&[]);
        assert_eq!(sandbox.read("out"), contents);
    }
}

#[test]
fn a_database_that_changes_or_vanishes_is_not_taken_on_trust() {
    let sandbox = Sandbox::with_pipeline(
        "backends: {warehouse: {kind: duckdb, path: out/w.duckdb}}
targets:
  load: {sql: \"CREATE TABLE t AS FROM 'in.csv'\", outputs: [out/w.duckdb]}
  total: {sql: SELECT sum(n) AS n FROM t, backend: warehouse, outputs: [out/total.csv]}
  vandal: {sql: \"ATTACH '{{ env.DATABASE }}' AS w; DROP TABLE w.t\", cache: false}",
    );
    assert_eq!(sandbox.write("in.csv", "n\n1\n").ran(&["total"]), ["load", "total"]);
    assert_eq!(sandbox.write("in.csv", "n\n1\n2\n").ran(&["total"]), ["load", "total"]);
    let intact = fs::read(sandbox.path("out/w.duckdb")).unwrap();
    let vandal = sandbox.command(&["vandal"]).env("DATABASE", sandbox.path("out/w.duckdb")).spawn().unwrap();
    Output::of(vandal).exits(0);
    assert_ne!(fs::read(sandbox.path("out/w.duckdb")).unwrap(), intact);
    sandbox.write("out/w.duckdb.wal", "stray").remove("out/total.csv");
    assert_eq!(sandbox.ran(&["total"]), NOTHING);
    assert_eq!(fs::read(sandbox.path("out/w.duckdb")).unwrap(), intact);
    assert!(!sandbox.exists("out/w.duckdb.wal"));
    assert_eq!(sandbox.read("out/total.csv"), "n\n3\n");
}

#[test]
fn a_result_made_while_its_input_changed_is_not_cached() {
    for put_back_during_the_run in [false, true] {
        let then = if put_back_during_the_run { "; printf A > in" } else { "" };
        let sandbox = task(&format!("run: '{WAIT}; cat in > out{then}', inputs: [in], outputs: [out]"));
        let child = sandbox.write("in", "A").spawn(&[]);
        eventually("the task starts", || sandbox.exists("runs"));
        std::thread::sleep(Duration::from_millis(30));
        sandbox.write("in", "B").write("go", "");
        Output::of(child).exits(0).says("while it ran");
        sandbox.write("in", "A").ran(&[]);
        assert_eq!(sandbox.read("out"), "A");
    }
}

#[test]
fn an_interrupted_task_is_not_a_success() {
    for (trap, sent, status) in
        [("", libc::SIGINT, 130), ("trap \"exit 0\" INT TERM;", libc::SIGINT, 130), ("", libc::SIGKILL, -1)]
    {
        let sandbox = Sandbox::with_pipeline(&format!(
            "targets:
              t: {{run: '{trap} echo $$ > pid; echo half > out; {WAIT}; echo whole >> out', outputs: [out]}}
              after: {{run: cp out copy, inputs: [out], outputs: [copy]}}"
        ));
        let child = sandbox.spawn(&[]);
        eventually("the task starts", || sandbox.exists("runs"));
        signal(&child, sent);
        Output::of(child).exits(status);
        eventually("the task ends with rowmake", || !is_alive(&sandbox.read("pid")));
        assert!(!sandbox.exists("copy"));
        let next = sandbox.write("go", "").run(&[]).exits(0);
        assert_eq!(next.stderr.contains("an earlier run died while running: t"), sent == libc::SIGKILL);
        assert_eq!(sandbox.read("copy"), "half\nwhole\n");
    }
}

#[test]
fn a_missing_output_is_a_failure_even_if_an_old_one_lies_there() {
    task("run: 'true', outputs: [out]")
        .write("out", "old")
        .run(&[])
        .exits(1)
        .says("did not write its declared output out");
}

#[test]
fn a_damaged_blob_is_never_restored() {
    let sandbox = task("run: 'echo >> runs; echo payload > out', outputs: [out]");
    sandbox.ran(&[]);
    let blob = in_cache(&sandbox, |bytes| bytes == b"payload\n").remove(0);
    for (round, damage) in [Some("pay"), Some("PAYLOAD\n"), None].into_iter().enumerate() {
        fs::remove_file(&blob).unwrap();
        damage.iter().for_each(|text| fs::write(&blob, text).unwrap());
        sandbox.remove("out").run(&[]).exits(0).says("warning: t runs again");
        assert_eq!((sandbox.read("out").as_str(), runs(&sandbox)), ("payload\n", round + 2));
    }
    assert_eq!(sandbox.remove("out").ran(&[]), NOTHING);
    std::io::Write::write_all(
        &mut fs::File::options().append(true).open(sandbox.path("out")).unwrap(),
        b"more",
    )
    .unwrap();
    sandbox.run(&["cache", "verify"]).exits(0);

    replace_file(&blob, b"rot");
    sandbox.run(&["cache", "verify"]).exits(1).says("was damaged");
    sandbox.run(&["cache", "verify"]).exits(0);
}

#[test]
fn two_runs_at_once_do_a_task_once() {
    let sandbox = task(&format!("run: '{WAIT}; echo done > out', outputs: [out]"));
    let children = [sandbox.spawn(&[]), sandbox.spawn(&[]), sandbox.spawn(&[])];
    eventually("the task starts", || sandbox.exists("runs"));
    std::thread::sleep(Duration::from_millis(200));
    sandbox.write("go", "");
    children.into_iter().for_each(|child| _ = Output::of(child).exits(0));
    assert_eq!((sandbox.ran(&[]).len(), runs(&sandbox)), (0, 1));
}

#[test]
fn runs_keep_and_share_their_results_across_a_collection() {
    let sandbox = task(&format!("run: '{WAIT}; cat in > out', inputs: [in], outputs: [out]"));
    sandbox.write("go", "").write("in", "old").ran(&[]);
    // The first run then has the log open, since it stores the parsed file.
    let first = sandbox.remove("go").edit("pipelines/main.yaml", "cat in", "cat in in").spawn(&[]);
    eventually("the task starts", || runs(&sandbox) == 2);
    let second = sandbox.spawn(&[]);
    std::thread::sleep(Duration::from_millis(200));
    sandbox.run(&["cache", "gc", "--max-size", "0"]).exits(0);
    sandbox.write("go", "");
    [first, second].into_iter().for_each(|child| _ = Output::of(child).exits(0));
    assert_eq!((sandbox.ran(&["t"]).len(), runs(&sandbox)), (0, 2));
}

#[test]
fn a_cache_that_is_torn_or_deleted_heals_itself() {
    let sandbox = task(
        "run: 'cat in > out; if [ -e sabotage ]; then rm -r cache sabotage; fi', inputs: [in], outputs: [out]",
    );
    sandbox.write("in", "1").ran(&[]);
    for path in in_cache(&sandbox, |bytes| bytes.len() > 20) {
        let bytes = fs::read(&path).unwrap();
        replace_file(&path, &bytes[..bytes.len() - 7]);
    }
    assert_eq!(sandbox.ran(&[]), ["t"]);
    assert_eq!(sandbox.ran(&[]), NOTHING);
    assert_eq!(sandbox.write("in", "2").write("sabotage", "").ran(&[]), ["t"]);
    sandbox.ran(&[]);
    assert_eq!((sandbox.ran(&[]).len(), sandbox.read("out").as_str()), (0, "2"));
}

#[test]
fn a_hit_leaves_exactly_the_tree_that_the_task_made() {
    let sandbox = task(
        "run: 'echo >> runs; cd d; for f in $(cat ../in); do echo $f > $f; done; chmod +x x; ln -s x link; mkdir empty', inputs: [in], outputs: [d/]",
    );
    for names in ["x", "x y", "x"] {
        sandbox.write("in", names).ran(&[]);
    }
    assert!(!sandbox.exists("d/y"));
    let harms: [&dyn Fn(); 5] = [
        &|| _ = sandbox.remove("d/x"),
        &|| _ = sandbox.write("d/x", "edited"),
        &|| set_mode(&sandbox, "d/x", 0o644),
        &|| _ = sandbox.write("d/empty/stray", ""),
        &|| _ = sandbox.remove("d").write("d", "a file"),
    ];
    for harm in harms {
        harm();
        sandbox.ran(&[]);
        assert_eq!(sandbox.read("d/link"), "x\n");
        assert_ne!(fs::metadata(sandbox.path("d/x")).unwrap().permissions().mode() & 0o100, 0);
        assert_eq!(fs::read_dir(sandbox.path("d/empty")).unwrap().count(), 0);
    }
    assert_eq!(runs(&sandbox), 2);
}

#[test]
fn a_failure_removes_nothing_that_is_not_the_tasks_own() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          good: {run: echo good > out/good, outputs: [out/good]}
          bad: {run: 'echo bad > out/bad; false', outputs: [out/bad], deps: [good]}",
    );
    sandbox.write("out/notes", "mine").write("cache/notes", "mine").run(&[]).exits(1);
    sandbox.run(&["cache", "gc", "--max-size", "0"]).exits(0);
    assert_eq!(
        ["out/good", "out/notes", "cache/notes"].map(|path| sandbox.read(path)),
        ["good\n", "mine", "mine"]
    );
}

#[test]
fn outputs_that_could_destroy_something_are_refused() {
    for (targets, complaint) in [
        ("a: {run: x, outputs: [d]}\n  b: {run: x, outputs: [d/x]}", "d/x overlaps an output of `a`"),
        ("a: {run: x, outputs: [d/x]}\n  b: {run: x, outputs: [./d/]}", "d overlaps an output of `a`"),
        ("a: {run: x, outputs: [d], inputs: [d/in]}", "d/in is also among its outputs"),
        ("a: {run: x, outputs: [d], inputs: ['d/*']}", "d/* is also among its outputs"),
        ("a: {run: x, outputs: [d/../../x]}", "not inside the project"),
        ("a: {run: x, outputs: [/x]}", "not inside the project"),
        ("a: {run: x, outputs: [.]}", "not inside the project"),
        ("a: {run: x, outputs: [pipelines]}", "not a place"),
    ] {
        let sandbox = Sandbox::with_pipeline(&format!("targets:\n  {targets}"));
        sandbox.write("d/in", "precious").run(&[]).exits(2).says(complaint);
        assert_eq!(sandbox.read("d/in"), "precious");
    }
}

#[test]
fn a_dry_run_changes_no_file() {
    let sandbox = task("run: cat in > out, inputs: [in], outputs: [out]");
    let snapshot = || -> Vec<_> {
        let entries = walkdir::WalkDir::new(sandbox.path("")).sort_by_file_name().into_iter().flatten();
        entries.map(|entry| (entry.metadata().unwrap().modified().unwrap(), entry.into_path())).collect()
    };
    for change in ["in", "out", "in"] {
        sandbox.write(change, format!("{:?}", snapshot().len()));
        let before = snapshot();
        sandbox.run(&["-n"]).exits(0).says("t will");
        assert_eq!(snapshot(), before);
        sandbox.ran(&[]);
    }
}

#[test]
fn collecting_keeps_the_limit_and_the_current_result() {
    let sandbox = task("run: 'yes $(cat in) | head -c 1000000 > out', inputs: [in], outputs: [out]");
    for round in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 2] {
        sandbox.write("in", round.to_string()).ran(&[]);
    }
    assert_eq!(sandbox.json(&["cache", "stats"])["blobs"], 10);
    assert!(
        sandbox.json(&["cache", "gc", "--max-size", "3MB"])["total_bytes"].as_u64().unwrap() <= 3_000_000
    );
    assert_eq!(sandbox.remove("out").ran(&[]), NOTHING);
    assert_eq!(sandbox.write("in", "9").ran(&[]), NOTHING);
    assert_eq!(sandbox.write("in", "0").ran(&[]), ["t"]);
}

#[test]
fn two_checkouts_share_a_cache() {
    let (first, second, shared) = (Sandbox::new(), Sandbox::new(), tempfile::tempdir().unwrap());
    let arguments = ["--cache-dir", shared.path().to_str().unwrap()];
    for sandbox in [&first, &second] {
        sandbox.run(&["init"]).exits(0);
    }
    assert_eq!((first.ran(&arguments).len(), second.ran(&arguments).len()), (6, 0));
    assert_eq!(second.read("out/best.csv"), first.read("out/best.csv"));
}

#[test]
fn a_cache_that_cannot_be_written_only_costs_time() {
    let sandbox = task("run: echo made > out, outputs: [out]");
    sandbox.write("cache", "a file in the way").run(&[]).exits(0).says("cannot write the cache");
    assert_eq!(sandbox.read("out"), "made\n");
}
