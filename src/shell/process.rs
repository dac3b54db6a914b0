//! Running one process so that it can always be stopped, with its children.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Stdio},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::Context as _;

use super::group::Group;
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

pub(super) enum Streams {
    Together,
    Apart,
    /// Only standard error is kept, as the output.
    OutputTo(File),
}

pub(super) struct Started {
    child: Child,
    group: Group,
    output: File,
    errors: Option<File>,
}

/// Keeps standard error apart from standard output.
pub fn execute(command: Command, context: &Context) -> anyhow::Result<Finished> {
    Started::new(command, Streams::Apart)?.finish(context)
}

impl Started {
    pub(super) fn new(mut command: Command, streams: Streams) -> anyhow::Result<Started> {
        // Files, not pipes: a pipe would stay open for as long as any daemon that the command starts.
        let file = || tempfile::tempfile().context("cannot make a file for the command's output");
        let (output, errors) = (file()?, matches!(streams, Streams::Apart).then(file).transpose()?);
        command.stdout(if let Streams::OutputTo(file) = streams { file } else { output.try_clone()? });
        command.stderr(errors.as_ref().unwrap_or(&output).try_clone()?);
        let group = Group::empty().context("cannot start /bin/sh")?;
        let child = command.stdin(Stdio::null()).process_group(group.id()).spawn();
        let child = child.with_context(|| match command.get_current_dir() {
            Some(folder) => format!("cannot start the command in {}", folder.display()),
            None => "cannot start the command".to_owned(),
        })?;
        Ok(Started { child, group, output, errors })
    }

    pub(super) fn finish(mut self, context: &Context) -> anyhow::Result<Finished> {
        // Some programs, such as `timeout`, leave the group to lead one of their own.
        let groups = [self.group.id(), self.child.id() as i32];
        let asked = OnceLock::new();
        let watch = context.watch(Arc::new(move || match asked.get() {
            None => signal(groups, asked.set(Instant::now()).map_or(libc::SIGKILL, |()| libc::SIGTERM)),
            Some(at) if at.elapsed() >= GRACE => signal(groups, libc::SIGKILL),
            Some(_) => {}
        }));
        let status = self.child.wait()?;
        let stopped = watch.check();
        drop(watch);
        match stopped {
            Ok(()) => self.group.give_back(),
            Err(_) => signal(groups, libc::SIGKILL),
        }
        let problem = match (stopped, status.code()) {
            (Err(Stop::Interrupted), _) => Some("was interrupted".to_owned()),
            (Err(timeout), _) => Some(timeout.to_string()),
            (Ok(()), Some(0)) => None,
            (Ok(()), Some(code)) => Some(format!("exited with status {code}{}", note_of_a_full_disk())),
            (Ok(()), None) => Some(format!("was killed by signal {}", status.signal().unwrap_or_default())),
        };
        let errors = self.errors.map(tail).transpose()?.unwrap_or_default();
        Ok(Finished { problem, output: tail(self.output)?, errors })
    }
}

fn signal(groups: [i32; 2], signal: i32) {
    for group in groups {
        // SAFETY: `killpg` touches no memory.
        unsafe { libc::killpg(group, signal) };
    }
}

/// A command's own complaint about a full disk could not be kept either.
fn note_of_a_full_disk() -> String {
    let probe = tempfile::tempfile().and_then(|mut file| io::Write::write_all(&mut file, b" "));
    probe.err().map(|error| format!(" (its output may be lost: {error})")).unwrap_or_default()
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
