//! Running one process so that it can always be stopped, with its children.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{ChildStdin, Command, Stdio},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context as _;
use parking_lot::Mutex;

use crate::graph::{Context, Stop};

/// How much of a command's output is kept, counted from its end.
const KEPT_OUTPUT_BYTES: u64 = 1 << 20;
/// How long a process has to clean up between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

pub struct Finished {
    /// How it went wrong, to follow "the command".
    pub problem: Option<String>,
    /// Standard output, with standard error mixed in unless that was kept apart.
    pub output: String,
    pub errors: String,
}

/// A command for [`execute`]. It starts its script only once the guardian knows of it.
pub fn gated(shell: &str, flags: &str, script: &str) -> Command {
    let mut command = Command::new(shell);
    command.args([flags, &format!("read -r _ || exit; exec </dev/null; {script}")]);
    command
}

pub fn execute(mut command: Command, errors_apart: bool, context: &Context) -> anyhow::Result<Finished> {
    // Files, not pipes: a pipe would stay open for as long as any daemon that the command starts.
    let output = tempfile::tempfile().context("cannot make a file for the command's output")?;
    let errors = if errors_apart { tempfile::tempfile()? } else { output.try_clone()? };
    command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(errors.try_clone()?).process_group(0);
    let mut child = command.spawn().with_context(|| match command.get_current_dir() {
        Some(folder) => format!("cannot start the command in {}", folder.display()),
        None => "cannot start the command".to_owned(),
    })?;
    let group = child.id() as i32;
    guard(|groups| groups.push(group));
    // A shell that has already ended, at a syntax error, says so in its status.
    let _ = child.stdin.take().map(|mut gate| gate.write_all(b"\n"));
    let asked = OnceLock::new();
    let watch = context.watch(Arc::new(move || match asked.get() {
        None => signal(group, asked.set(Instant::now()).map_or(libc::SIGKILL, |()| libc::SIGTERM)),
        Some(at) if at.elapsed() >= GRACE => signal(group, libc::SIGKILL),
        Some(_) => {}
    }));
    let status = child.wait()?;
    let stopped = watch.check();
    drop(watch);
    if stopped.is_err() {
        signal(group, libc::SIGKILL);
    }
    guard(|groups| groups.retain(|other| *other != group));
    let problem = match (stopped, status.code()) {
        (Err(Stop::Interrupted), _) => Some("was interrupted".to_owned()),
        (Err(timeout), _) => Some(timeout.to_string()),
        (Ok(()), Some(0)) => None,
        (Ok(()), Some(code)) => Some(format!("exited with status {code}")),
        (Ok(()), None) => Some(format!("was killed by signal {}", status.signal().unwrap_or_default())),
    };
    Ok(Finished {
        problem,
        output: tail(output)?,
        errors: if errors_apart { tail(errors)? } else { String::new() },
    })
}

fn signal(group: i32, signal: i32) {
    // SAFETY: `killpg` touches no memory.
    unsafe { libc::killpg(group, signal) };
}

fn tail(mut file: File) -> io::Result<String> {
    let length = file.seek(SeekFrom::End(0))?;
    let (cut, mut bytes) = (length.saturating_sub(KEPT_OUTPUT_BYTES), Vec::new());
    if length > 0 {
        file.seek(SeekFrom::Start(cut))?;
        file.take(KEPT_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    }
    let note = if cut > 0 { format!("[{cut} earlier bytes are not shown]\n") } else { String::new() };
    Ok(note + &String::from_utf8_lossy(&bytes))
}

/// Tells a small guardian process which groups are running. When its input ends, because rowmake has
/// died, it kills them: an orphan could otherwise write over the outputs of the next run.
fn guard(change: impl FnOnce(&mut Vec<i32>)) {
    static GUARDIAN: Mutex<(Option<ChildStdin>, Vec<i32>)> = Mutex::new((None, Vec::new()));
    const SCRIPT: &str =
        r#"while read -r line; do live=$line; done; [ -z "$live" ] || kill -s KILL -- $live"#;
    let (input, groups) = &mut *GUARDIAN.lock();
    change(groups);
    if input.is_none() {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT]).current_dir("/").process_group(0);
        *input = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .ok()
            .and_then(|child| child.stdin);
    }
    let line: String = groups.iter().map(|group| format!("-{group} ")).chain(["\n".to_owned()]).collect();
    input.take_if(|input| input.write_all(line.as_bytes()).is_err());
}
