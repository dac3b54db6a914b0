//! Performing an operation for a terminal: signals, progress, output, exit status and `--watch`.

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Flags;
use crate::{
    cache::Trail,
    graph::{Cancel, Forecast, RunOptions},
    ops::{Call, Operation, Reply},
    pipeline::{Project, ProjectOptions},
    report::{html, junit, progress::Progress},
};

const FAILED: u8 = 1;
const REFUSED: u8 = 2;
pub(super) const INTERRUPTED: u8 = 130;

pub(super) struct Session {
    pub(super) project: Project,
    pub(super) flags: Flags,
    pub(super) cancel: Cancel,
}

pub(super) fn refuse(error: &anyhow::Error, json: bool) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error:#}");
    if json {
        let _ =
            writeln!(io::stdout(), "{}", serde_json::json!({"errors": [{"message": format!("{error:#}")}]}));
    }
    REFUSED.into()
}

impl Session {
    pub(super) fn new(options: &ProjectOptions, flags: Flags) -> Result<Session> {
        let cancel = Cancel::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // The first signal lets work stop in good order; a second does not wait.
            signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), cancel.0.clone())?;
            signal_hook::flag::register(signal, cancel.0.clone())?;
        }
        Ok(Session { project: Project::enter(options)?, flags, cancel })
    }

    pub(super) fn perform(&self, operation: impl Operation) -> Result<ExitCode> {
        if !self.flags.watch {
            return self.perform_once(operation, &self.project);
        }
        while !self.cancel.is_set() {
            let (trail, mut project) = (Arc::<Trail>::default(), self.project.clone());
            project.trail = Some(trail.clone());
            let _ = self
                .perform_once(operation.clone(), &project)
                .map_err(|error| refuse(&error, self.flags.json));
            let _ = writeln!(io::stderr(), "watching for changes; Ctrl-C stops");
            self.wait_for_change(&trail);
        }
        Ok(INTERRUPTED.into())
    }

    /// Polls, which works on any file system and cannot miss a save. Returns once the changes have
    /// stood still for a moment, so that a burst of saves makes one run.
    fn wait_for_change(&self, trail: &Trail) {
        let (cache, mut previous) = (self.project.open_cache(true), None);
        while !self.cancel.is_set() {
            let start = Instant::now();
            let differences = trail.differences(&cache.files);
            if differences.is_some() && differences == previous {
                return;
            }
            previous = differences;
            sleep((10 * start.elapsed()).clamp(Duration::from_millis(50), Duration::from_millis(800)));
        }
    }

    fn perform_once(&self, operation: impl Operation, project: &Project) -> Result<ExitCode> {
        let flags = &self.flags;
        let options = RunOptions {
            jobs: flags.jobs.map(usize::from),
            keep_going: flags.keep_going,
            dry_run: flags.dry_run || flags.check,
            force: flags.force,
            shard: flags.shard,
            explain: flags.html.is_some(),
            cancel: self.cancel.clone(),
        };
        let progress = Progress::new(flags.quiet, !flags.json);
        let reply = operation.call(&Call { project, options, observer: &|event| progress.observe(event) });
        drop(progress);
        let reply = match reply {
            Err(_) if self.cancel.is_set() => return Ok(INTERRUPTED.into()),
            reply => reply?,
        };
        match print(&reply, flags.json) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            _ => {}
        }
        if let Some((report, path)) = reply.report().zip(flags.junit.as_ref()) {
            junit::write(report, project.locate(&path.to_string_lossy()).as_ref())?;
        }
        if let Some((report, path)) = reply.report().zip(flags.html.as_ref()) {
            html::write(report, project.locate(&path.to_string_lossy()).as_ref())?;
        }
        let mut results = reply.report().into_iter().flat_map(|report| &report.results);
        let outdated = flags.check
            && results.any(|result| result.forecast.is_some_and(|forecast| forecast != Forecast::Cached));
        let status = match () {
            _ if self.cancel.is_set() => INTERRUPTED,
            _ if outdated || !reply.succeeded() => FAILED,
            _ => 0,
        };
        if !flags.watch {
            // The process is about to end, which frees a large reply faster than dropping it would.
            std::mem::forget(reply);
        }
        Ok(status.into())
    }
}

fn print(reply: &impl Reply, json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        serde_json::to_writer(&mut out, reply)?;
        writeln!(out)?;
    } else {
        write!(out, "{reply}").and_then(|()| out.flush())?;
        io::stderr().write_all(reply.remarks().as_bytes())?;
    }
    out.flush()
}
