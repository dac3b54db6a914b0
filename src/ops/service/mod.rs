//! Operations for callers who are not the user at the keyboard: HTTP clients, and models.
//!
//! A service holds the project's definitions as they are now, decides what a request may do, and keeps
//! what outlasts one: the open feature store and the scratch databases.

pub(super) mod about;
mod answer;
pub(super) mod confined;
mod definitions;
mod entry;
mod fault;
pub(super) mod feast;
mod route;
mod scratch;
mod secrets;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(super) use self::entry::of_store;
pub use self::{
    about::{ToolCard, ToolList},
    answer::{Answer, Form, Order},
    definitions::Definitions,
    entry::{Entry, Pace},
    fault::Fault,
    route::Route,
    secrets::Secrets,
};
use self::{
    definitions::{Current, Stamp, pipeline_stamp, stamp},
    scratch::Scratches,
};
use super::Call;
use crate::{graph::Cancel, pipeline::Project};

const QUERIES_AT_ONCE: usize = 4;
const RUNS_AT_ONCE: usize = 4;

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Permissions {
    /// Let requests push, materialize, run targets and change the stored catalog
    #[arg(long, global = true)]
    pub allow_writes: bool,
    /// Offer direct_sql_query, which runs plain SQL in the sandbox
    #[arg(long, global = true)]
    pub direct_sql: bool,
}

pub struct Service {
    project: Project,
    pub permissions: Permissions,
    current: Mutex<Current>,
    /// Held while loading, which online reads do not wait for.
    loaded: Mutex<Stamp>,
    scratches: Scratches,
    queries: Arc<Semaphore>,
    runs: Arc<Semaphore>,
    materializing: Arc<AtomicBool>,
    debug_logs: AtomicUsize,
}

/// What an operation is given.
pub struct Request<'a> {
    pub service: &'a Service,
    pub definitions: &'a Definitions,
    pub call: Call<'a>,
    pub may_write: bool,
}

/// Work stops when nobody waits for it any more.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

impl Service {
    pub fn open(project: Project, permissions: Permissions) -> Result<Service> {
        let loaded = Mutex::new(pipeline_stamp(&[]));
        let definitions = Definitions::load(&project, permissions)?;
        Ok(Service {
            project,
            permissions,
            current: Mutex::new(Current::new(definitions)),
            loaded,
            scratches: Scratches::default(),
            queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            runs: Arc::new(Semaphore::new(RUNS_AT_ONCE)),
            materializing: Arc::default(),
            debug_logs: AtomicUsize::new(0),
        })
    }

    /// Does the work on a thread of its own, once it has its turn.
    pub async fn perform(self: Arc<Self>, order: Order) -> Result<Answer, Fault> {
        let turn = match order.entry.pace {
            _ if order.entry.refusal.is_some() => None,
            Pace::Instant | Pace::Brief => None,
            Pace::Query => self.queries.clone().acquire_owned().await.ok(),
            Pace::Run => self.runs.clone().acquire_owned().await.ok(),
        };
        let waiting = CancelOnDrop(Cancel::default());
        let cancel = waiting.0.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.perform_here(order, cancel)
        });
        work.await.unwrap_or_else(|_| Err(Fault::new(500, "INTERNAL", "rowmake failed; its log says where")))
    }

    pub fn perform_here(&self, order: Order, cancel: Cancel) -> Result<Answer, Fault> {
        let definitions = order.definitions.clone();
        self.answer(order, cancel).map_err(|error| {
            let mut fault = Fault::from(error);
            definitions.secrets.hide(&mut fault.message);
            fault
        })
    }
}
