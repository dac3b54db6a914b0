//! `kill -9` at seeded moments.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::project::Project;
use crate::harness::{Output, Sandbox, eventually, files_in, rounds, signal};

/// Says whether the command was still running by then.
fn kill_after(sandbox: &Sandbox, arguments: &[&str], delay: Duration) -> bool {
    let child = sandbox.spawn(arguments);
    std::thread::sleep(delay);
    signal(&child, libc::SIGKILL);
    let output = Output::of(child);
    let was_killed = output.status == -1;
    output.exits(if was_killed { -1 } else { 0 });
    was_killed
}

for_each_kind!(the_next_run_equals_a_cold_one);

fn the_next_run_equals_a_cold_one(target: &str) {
    let (mut project, mut random) = (Project::with_belongings(), Rng::with_seed(9));
    let (mut kills, mut share) = (0, 1.0);
    while kills < rounds(3) {
        project.advance();
        let (cold, calls, start) = (project.cold_copy(), project.model.count(), Instant::now());
        cold.json(&[target]);
        let (length, needed) = (start.elapsed(), project.model.count() - calls);
        let delay = length.mul_f64(share * random.f64());
        match kill_after(&project, &[target], delay) {
            true => kills += 1,
            false => share *= 0.8,
        }
        assert_eq!(project.observe(&[target]), cold.observe(&[target]), "killed after {delay:?}");
        let paid = project.model.count() - calls - needed;
        assert!(paid <= needed + 1, "{paid} calls for {needed}: more than the one in flight was lost");
    }
    project.has_its_belongings();
}

#[test]
fn a_killed_restore_leaves_no_file_behind() {
    let sandbox = Sandbox::with_pipeline(
        "targets:
          big: {run: head -c 100000000 /dev/zero > out/big, outputs: [out/big]}
          names: {run: ls -A out > names, inputs: [out], outputs: [names]}",
    );
    sandbox.ran(&[]);
    let child = sandbox.remove("out").spawn(&[]);
    eventually("the restore starts", || !files_in(&sandbox.path("out")).is_empty());
    signal(&child, libc::SIGKILL);
    Output::of(child);
    sandbox.ran(&[]);
    assert_eq!(sandbox.read("names"), "big\n");
    assert_eq!(sandbox.path("out/big").metadata().unwrap().len(), 100_000_000);
}

#[test]
fn a_push_is_whole_or_absent_and_stays_once_acknowledged() {
    const PUSH: &[&str] = &["features", "push", "swipes", "swipes.csv"];
    let (mut project, mut random) = (Project::with_belongings(), Rng::with_seed(10));
    for _ in 0..rounds(4) {
        project.advance();
        let (before, cold, start) = (project.served(), project.cold_copy(), Instant::now());
        cold.json(PUSH);
        let was_killed = kill_after(&project, PUSH, start.elapsed().mul_f64(0.5 + 0.6 * random.f64()));
        let after = project.served();
        assert!(after == cold.served() || (was_killed && after == before), "{after}");
    }
    project.has_its_belongings();
}

#[test]
fn finished_tests_are_kept_and_the_running_one_is_named() {
    let endless = "SELECT count(*) FROM range(10000000000000) t(i) WHERE hash(i) = 1";
    let sandbox = Sandbox::with_pipeline("targets: {tests: {slt: [a.slt]}}");
    sandbox.write(
        "a.slt",
        format!(
            "# finished\nstatement ok\nCREATE TABLE t (n INT)\n
# running\n# depends: finished\nstatement ok\nCOPY t TO 'started.csv'\n\nstatement ok\n{endless}\n"
        ),
    );
    let child = sandbox.spawn(&[]);
    eventually("the second test starts", || sandbox.exists("started.csv"));
    signal(&child, libc::SIGKILL);
    Output::of(child);
    let next = sandbox.edit("a.slt", endless, "SELECT 1").run(&["--json"]).exits(0);
    let next = next.says("an earlier run died while running: a.slt#2.running\n").json();
    assert_eq!([&next["results"][0]["cached"], &next["results"][1]["cached"]], [true, false]);
    sandbox.run(&[]).exits(0).never_says("died");
}
