//! Progress on standard error: a bar on a terminal, and elsewhere a line for each node that ran.

use std::{
    io::{self, IsTerminal, Write},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::graph::{Event, NodeResult, Status};

pub struct Progress {
    quiet: bool,
    /// What commands print goes to standard output, unless that is taken by JSON.
    show_logs: bool,
    on_terminal: bool,
    /// Made when the first node starts, so that a cached run draws nothing.
    bar: OnceLock<ProgressBar>,
    total: AtomicU64,
    done: AtomicU64,
}

impl Progress {
    pub fn new(quiet: bool, show_logs: bool) -> Progress {
        let on_terminal = io::stderr().is_terminal() && std::env::var_os("CI").is_none();
        let (bar, total, done) = Default::default();
        Progress { quiet, show_logs, on_terminal, bar, total, done }
    }

    pub fn observe(&self, event: Event) {
        match event {
            Event::Planned(total) => {
                self.total.store(total as u64, Relaxed);
                self.done.store(0, Relaxed);
                self.bar.get().inspect(|bar| bar.set_length(total as u64));
            }
            Event::Started(node) if self.on_terminal && !self.quiet => {
                self.bar().set_message(node.name.to_string())
            }
            Event::Started(_) => {}
            Event::Finished(result) => self.finished(result),
            Event::Warning(warning) => self.print(io::stderr(), &format!("warning: {warning}\n")),
        }
    }

    fn bar(&self) -> &ProgressBar {
        self.bar.get_or_init(|| {
            let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
            let bar = ProgressBar::new(self.total.load(Relaxed))
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar.with_position(self.done.load(Relaxed))
        })
    }

    fn finished(&self, result: &NodeResult) {
        let (done, status) = (self.done.fetch_add(1, Relaxed) + 1, result.outcome.status);
        self.bar.get().inspect(|bar| bar.set_position(done));
        if self.quiet || result.cached || result.forecast.is_some() {
            return;
        }
        if !self.on_terminal || status == Status::Fail {
            let details = result.details();
            let dialect = details
                .get("dialect")
                .and_then(|name| name.as_str())
                .map_or(String::new(), |name| format!("{name} dialect, "));
            let (total, millis) = (self.total.load(Relaxed), result.duration.as_millis());
            self.print(
                io::stderr(),
                &format!("[{done}/{total}] {} {} ({dialect}{millis} ms)\n", status.as_str(), result.label()),
            );
        }
        let log = &result.outcome.log;
        if self.show_logs && status == Status::Pass && !log.is_empty() {
            self.print(io::stdout(), &format!("{}\n", log.trim_end_matches('\n')));
        }
    }

    /// A closed pipe is no reason to stop a run.
    fn print(&self, mut to: impl Write, text: &str) {
        let mut write = || drop(to.write_all(text.as_bytes()));
        match self.bar.get() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.get().inspect(|bar| bar.finish_and_clear());
    }
}
