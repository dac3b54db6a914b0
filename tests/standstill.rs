//! A build that had nothing to do is not planned again, and still notices every change.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{Sandbox, eventually};

const PIPELINE: &str = "vars: {word: one}
targets:
  file: {run: cp in file.out, inputs: [in], outputs: [file.out]}
  glob: {run: cat data/*.txt > glob.out, inputs: ['data/*.txt'], outputs: [glob.out]}
  folder: {run: touch tree/a, outputs: [tree/]}
  database: {run: touch a.db, outputs: [a.db]}
  passed: {run: echo $PASSED, env: [PASSED]}
  rendered: {run: \"echo {{ env['REN' ~ 'DERED'] | default('') }} {{ vars.word }}\"}
  program: {run: ls in, env: {PATH: 'bin:/usr/bin:/bin'}}";

fn stands_still(sandbox: &Sandbox) -> bool {
    walkdir::WalkDir::new(sandbox.path("cache"))
        .into_iter()
        .flatten()
        .any(|entry| entry.file_name() == "standstill")
}

fn settle(sandbox: &Sandbox) {
    eventually("a run has nothing to do", || sandbox.ran(&[]).is_empty() && stands_still(sandbox));
}

#[test]
fn each_kind_of_change_ends_a_standstill() {
    let mut sandbox = Sandbox::with_pipeline(PIPELINE);
    sandbox.write("in", "a").write("data/a.txt", "a").write("bin/ls", "#!/bin/sh\n");
    settle(&sandbox);
    let untimed = |arguments: &[&str]| sandbox.json(arguments).to_string();
    assert_eq!(untimed(&[]), untimed(&["--shard", "1/1"]), "the report is that of a planned run");

    let mut after = |change: &dyn Fn(&mut Sandbox), arguments: &[&str], reruns: &[&str]| {
        settle(&sandbox);
        change(&mut sandbox);
        assert_eq!(sandbox.ran(arguments), reruns);
        assert!(["file.out", "tree/a"].iter().all(|path| sandbox.exists(path)));
        assert!(!["tree/stray", "a.db.wal"].iter().any(|path| sandbox.exists(path)));
    };
    after(&|it| _ = it.write("in", "b"), &[], &["file"]);
    after(&|it| _ = it.write("data/b.txt", "b"), &[], &["glob"]);
    after(&|it| _ = it.remove("file.out"), &[], &[]);
    after(&|it| _ = it.write("tree/stray", ""), &[], &[]);
    after(&|it| _ = it.write("a.db.wal", ""), &[], &[]);
    after(&|it| _ = it.set("PASSED", ""), &[], &["passed"]);
    after(&|it| _ = it.set("RENDERED", "x"), &[], &["rendered"]);
    after(
        &|it| fs::set_permissions(it.path("bin/ls"), fs::Permissions::from_mode(0o755)).unwrap(),
        &[],
        &["program"],
    );
    after(&|it| _ = it.edit("pipelines/main.yaml", "cp in", "cp ./in"), &[], &["file"]);
    after(&|it| _ = it.write("pipelines/more.yaml", "targets: {more: {run: date}}"), &[], &["more"]);
    after(&|_| {}, &["--set", "word=two"], &["rendered"]);
    after(&|it| _ = it.run(&["cache", "gc", "--max-size", "0"]).exits(0), &["more"], &["more"]);
}

#[test]
fn what_the_clock_or_a_database_decides_never_stands_still() {
    for target in ["{run: date, max_age: 1d}", "{sql: SELECT 1, outputs: [one.csv]}"] {
        let sandbox = Sandbox::with_pipeline(&format!("targets: {{t: {target}}}"));
        for _ in 0..3 {
            sandbox.run(&[]).exits(0);
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        assert!(!stands_still(&sandbox), "{target}");
    }
}

#[test]
fn the_same_words_in_another_folder_are_another_build() {
    let sandbox = Sandbox::with_pipeline(
        "targets: {a: {run: touch a/out, outputs: [a/out]}, b: {run: touch b/out, outputs: [b/out]}}",
    );
    sandbox.write("a/keep", "").write("b/keep", "");
    eventually("it stands still", || sandbox.ran(&["-C", "a", "out"]).is_empty() && stands_still(&sandbox));
    assert_eq!(sandbox.ran(&["-C", "b", "out"]), ["b"]);
}
