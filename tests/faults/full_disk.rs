//! A limit on the size of a process's files stands for a full disk: writes beyond it fail.

use std::os::unix::process::CommandExt;

use serde_json::json;

use super::project::Project;
use crate::{
    eval::pets,
    harness::{Output, Sandbox},
    mock_model::{MockModel, Response},
};

fn run_with_room(sandbox: &Sandbox, arguments: &[&str], bytes: u64) -> Output {
    let mut command = sandbox.command(arguments);
    // SAFETY: both calls are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes });
            Ok(())
        })
    };
    Output::of(command.spawn().unwrap())
}

/// In the system's words or SQLite's.
fn blames_the_disk(output: &Output) -> bool {
    let said = format!("{}{}", output.stdout, output.stderr).to_lowercase();
    ["file too large", "disk i/o error", "disk is full"].iter().any(|words| said.contains(words))
}

for_each_kind!(says_so_and_recovers);

fn says_so_and_recovers(target: &str) {
    let (mut project, mut noticed) = (Project::with_belongings(), 0);
    for room in [100, 40_000, 200_000] {
        project.advance();
        let output = run_with_room(&project, &[target], room);
        let is_clear = output.status == 0 || ([1, 2].contains(&output.status) && blames_the_disk(&output));
        assert!(is_clear, "with {room} bytes, status {}:\n{}{}", output.status, output.stdout, output.stderr);
        noticed += usize::from(blames_the_disk(&output));
        assert_eq!(project.observe(&[target]), project.cold_copy().observe(&[target]), "after {room} bytes");
    }
    assert!(noticed > 0);
    project.has_its_belongings();
}

#[test]
fn a_write_that_does_not_fit_is_refused_and_changes_nothing() {
    let project = Project::with_belongings();
    project.write("wrong.slt", format!("{}query I\nSELECT 1\n----\n2\n", "# A long comment.\n".repeat(20)));
    let before = (project.served(), project.read("wrong.slt"));
    let writes: [(&[&str], u64); 4] = [
        (&["query", "CREATE OR REPLACE FEATURE KEPT AS 'lost'"], 100),
        (&["features", "push", "swipes", "swipes.csv"], 40_000),
        (&["features", "push", "swipes", "swipes.csv", "--to", "both"], 40_000),
        (&["slt", "wrong.slt", "--bless"], 100),
    ];
    for (arguments, room) in writes {
        let output = run_with_room(&project, arguments, room);
        assert!(output.status > 0 && blames_the_disk(&output), "{}{}", output.stdout, output.stderr);
    }
    assert_eq!((project.served(), project.read("wrong.slt")), before);
    project.has_its_belongings();
}

#[test]
fn an_init_that_did_not_fit_can_be_repeated() {
    let sandbox = Sandbox::new();
    assert!(blames_the_disk(&run_with_room(&sandbox, &["init"], 100).exits(2)));
    sandbox.run(&["init"]).exits(0);
    sandbox.run(&[]).exits(0);
}

#[test]
fn a_command_whose_complaint_did_not_fit_is_explained() {
    let sandbox = Sandbox::with_pipeline("targets: {t: {run: seq 9 > out, outputs: [out]}}");
    run_with_room(&sandbox, &[], 0).exits(1).says("its output may be lost: File too large");
}

#[test]
fn no_more_replies_are_bought_once_one_cannot_be_kept() {
    let (sandbox, mock) = (pets(), MockModel::script([Response::text(&"Hmm. ".repeat(60_000))]));
    let models = json!([{"id": "m", "base_url": mock.base_url()}]);
    let campaign =
        json!({"suite": "pets", "profiles": ["sql"], "models": models, "concurrency": 1, "repeats": 6});
    sandbox.write("campaigns/c.json", campaign.to_string());
    assert!(blames_the_disk(&run_with_room(&sandbox, &["eval", "run", "c"], 1_500_000).exits(1)));
    sandbox.json(&["eval", "run", "c"]);
    assert_eq!(mock.count(), 2 * 6 + 1);
}
