//! Stops work that has run too long, and all work once a run is cancelled.

use std::{
    sync::{
        Arc, Once, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const TICK: Duration = Duration::from_millis(20);

/// Set it, from any thread or a signal handler, to stop a run.
#[derive(Debug, Clone, Default)]
pub struct Cancel(pub Arc<AtomicBool>);

impl Cancel {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Until the watch is dropped, calls `stop` again and again once `timeout` has passed or this is set.
    pub fn watch(&self, timeout: Option<Duration>, stop: Arc<dyn Fn() + Send + Sync>) -> Watch {
        static START: Once = Once::new();
        START.call_once(|| drop(std::thread::spawn(patrol)));
        let watched = Arc::new(Watched {
            cancel: self.clone(),
            since: Instant::now(),
            timeout,
            stop: Mutex::new(Some(stop)),
        });
        WATCHED.lock().push(Arc::downgrade(&watched));
        Watch(watched)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("timed out after {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("interrupted")]
    Interrupted,
}

struct Watched {
    cancel: Cancel,
    since: Instant,
    timeout: Option<Duration>,
    stop: Mutex<Option<Arc<dyn Fn() + Send + Sync>>>,
}

impl Watched {
    fn due(&self) -> Option<Stop> {
        let overdue = self.timeout.filter(|timeout| self.since.elapsed() >= *timeout);
        self.cancel.is_set().then_some(Stop::Interrupted).or(overdue.map(Stop::TimedOut))
    }
}

pub struct Watch(Arc<Watched>);

impl Watch {
    /// Work that was due to be stopped counts as stopped, however it ended.
    pub fn check(&self) -> Result<(), Stop> {
        self.0.due().map_or(Ok(()), Err)
    }
}

impl Drop for Watch {
    /// Waits out a call in progress, so that no later piece of work is stopped by mistake.
    fn drop(&mut self) {
        *self.0.stop.lock() = None;
    }
}

static WATCHED: Mutex<Vec<Weak<Watched>>> = Mutex::new(Vec::new());

fn patrol() {
    loop {
        std::thread::sleep(TICK);
        let live: Vec<Arc<Watched>> = {
            let mut all = WATCHED.lock();
            all.retain(|watched| watched.strong_count() > 0);
            all.iter().filter_map(Weak::upgrade).collect()
        };
        for watched in live.iter().filter(|watched| watched.due().is_some()) {
            if let Some(stop) = &*watched.stop.lock() {
                stop();
            }
        }
    }
}
