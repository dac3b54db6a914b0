//! The processes of `run` targets: with and without a shell, and what becomes of them.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{Sandbox, eventually, signal};

fn script(sandbox: &Sandbox, path: &str, text: &str) {
    fs::set_permissions(sandbox.write(path, text).path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

/// A zombie has ended, whoever has yet to reap it.
fn is_running(sandbox: &Sandbox, pid_file: &str) -> bool {
    let mut ps = std::process::Command::new("ps");
    let state = ps.args(["-o", "state=", "-p", sandbox.read(pid_file).trim()]).output().unwrap().stdout;
    state.first().is_some_and(|state| *state != b'Z')
}

#[test]
fn a_plain_command_does_what_the_shell_would() {
    let commands =
        ["env", "./named a b", "./no-first-line", "cat absent", "absent-program", "./locked", "cat"];
    for command in commands {
        let result = |ending: &str| {
            let sandbox = Sandbox::with_pipeline(&format!(
                "targets: {{t: {{run: '{command} > out{ending}', outputs: [out], env: {{A: b}}}}}}"
            ));
            script(&sandbox, "named", "#!/bin/sh\necho $0 $*; echo aside >&2");
            script(&sandbox, "no-first-line", "echo ran");
            let result = sandbox.write("locked", "").run(&["--json"]).json()["results"][0].take();
            let folder = sandbox.path("").parent().unwrap().to_str().unwrap().to_owned();
            let mut lines = Vec::from_iter(sandbox.read("out").lines().map(|line| line.replace(&folder, "")));
            lines.retain(|line| !line.starts_with("_=") && !line.starts_with("SHLVL="));
            lines.sort();
            (result["status"].clone(), result["log"].clone(), lines)
        };
        assert_eq!(result(""), result(";"), "{command}");
    }
}

#[test]
fn a_server_that_a_task_leaves_outlives_later_timeouts_and_the_run() {
    for (prefix, target, status) in [("", "hung", 1), ("nice", "start", 0)] {
        let sandbox = Sandbox::with_pipeline(
            "targets:
              start: {run: ./start}
              hung: {run: timeout 600 sleep 600, timeout: 50ms, deps: [start]}",
        );
        let server = "echo $$ > draft; mv draft pid; while [ -e start ]; do touch alive; sleep 0.05; done";
        let start = format!("#!/bin/sh\n{prefix} sh -c '{server}' &\nuntil [ -e pid ]; do sleep 0.01; done");
        script(&sandbox, "start", &start);
        sandbox.run(&[target]).exits(status);
        for _ in 0..2 {
            sandbox.remove("alive");
            eventually("the server is alive", || sandbox.exists("alive"));
        }
        sandbox.remove("start");
        eventually("the server stops", || !is_running(&sandbox, "pid"));
    }
}

#[test]
fn a_killed_run_takes_its_commands_and_their_children_with_it() {
    let sandbox = Sandbox::with_pipeline("targets: {first: {run: cat}, slow: {run: ./slow, deps: [first]}}");
    script(&sandbox, "slow", "#!/bin/sh\nsleep 600 &\necho $! > draft; mv draft pid; wait");
    let mut run = sandbox.spawn(&[]);
    eventually("the task starts", || sandbox.exists("pid"));
    signal(&run, libc::SIGKILL);
    run.wait().unwrap();
    eventually("its child ends", || !is_running(&sandbox, "pid"));
}
