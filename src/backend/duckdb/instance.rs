//! A running DuckDB with one database. Starting one takes as long as a hundred small queries, nearly all
//! of it to register functions, so one that has only worked on a database in memory is kept for the next.

use std::{
    path::{Path, PathBuf},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use duckdb::v2 as sys;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    connection::DuckConnection,
    ffi::{Owned, call, out, owned, text},
};
use crate::backend::{Connection, Effects, EngineError};

/// Settings that are fixed, or costly to change, once an instance runs. The rest need a running one.
const START_SETTINGS: [&str; 9] = [
    "access_mode",
    "allow_community_extensions",
    "allow_unsigned_extensions",
    "autoinstall_known_extensions",
    "autoload_known_extensions",
    "custom_user_agent",
    "storage_compatibility_version",
    "temp_directory",
    "threads",
];

const MAX_IDLE: usize = 16;
/// After this many texts, examining more would cost about as much as starting anew.
const MAX_EXAMINED: usize = 500;

/// Newest last. None has a database.
static IDLE: Mutex<Vec<Engine>> = Mutex::new(Vec::new());

/// All that an engine is started with.
#[derive(PartialEq)]
pub(super) struct Recipe {
    pub(super) settings: Vec<(String, String)>,
    /// The statements that confine it.
    pub(super) locks: Option<String>,
    /// DuckDB's own spill folder is shared by all, in the user's project.
    pub(super) spills_privately: bool,
}

/// The instance drops before its environment.
struct Engine {
    handle: Owned<sys::duckdb_v2_instance_handle>,
    _environment: Owned<sys::duckdb_v2_environment_handle>,
    recipe: Recipe,
    /// DuckDB makes it only if it spills, and removes it when it stops.
    spill_folder: PathBuf,
}

// SAFETY: DuckDB lets any thread connect to an instance, and only its one owner attaches or detaches.
unsafe impl Send for Engine {}
unsafe impl Sync for Engine {}

impl Engine {
    fn start(recipe: Recipe, file: Option<&Path>) -> Result<Engine, EngineError> {
        // An environment of its own lets several instances read one file.
        let environment = owned!(out!(duckdb_v2_environment_create())?, duckdb_v2_environment_destroy);
        let spill_folder = std::env::temp_dir().join(format!("rowmake-spill-{:016x}", fastrand::u64(..)));
        let is_given = recipe.settings.iter().any(|(name, _)| name.eq_ignore_ascii_case("temp_directory"));
        let spill = ("temp_directory".to_owned(), spill_folder.to_string_lossy().into_owned());
        let settings = recipe.settings.iter().chain((recipe.spills_privately && !is_given).then_some(&spill));
        let (at_start, afterwards): (Vec<_>, Vec<_>) =
            settings.partition(|(name, _)| START_SETTINGS.contains(&name.to_lowercase().as_str()));
        let (names, values): (Vec<_>, Vec<_>) =
            at_start.iter().map(|(name, value)| (text(name), text(value))).unzip();
        let count = names.len() as u64;
        let handle = out!(duckdb_v2_instance_create_with_options(
            *environment,
            names.as_ptr(),
            values.as_ptr(),
            count
        ))?;
        let handle = owned!(handle, duckdb_v2_instance_destroy);
        attach(*handle, file)?;
        let config = out!(duckdb_v2_instance_get_config(*handle))?;
        for (name, value) in afterwards {
            let scope = sys::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_GLOBAL;
            call!(duckdb_v2_config_set_option_text(config, &text(name), &text(value), scope))?;
        }
        Ok(Engine { handle, _environment: environment, recipe, spill_folder })
    }

    fn second_hand(recipe: &Recipe) -> Option<Engine> {
        let mut idle = IDLE.lock();
        let engine = idle.iter().rposition(|engine| engine.recipe == *recipe).map(|at| idle.remove(at))?;
        drop(idle);
        attach(*engine.handle, None).ok().map(|()| engine)
    }

    fn keep(self) {
        if !self.spill_folder.exists()
            && call!(duckdb_v2_instance_detach(*self.handle, &text("memory"))).is_ok()
        {
            let mut idle = IDLE.lock();
            idle.push(self);
            let _oldest = (idle.len() > MAX_IDLE).then(|| idle.remove(0));
            drop(idle);
        }
    }
}

fn attach(handle: sys::duckdb_v2_instance_handle, file: Option<&Path>) -> Result<(), EngineError> {
    let path = file.map_or(":memory:".into(), Path::to_string_lossy);
    call!(duckdb_v2_instance_attach(handle, ptr::null(), &text(&path), ptr::null_mut(), true))
}

/// The engine stops before its files go.
pub(super) struct Instance {
    engine: Option<Engine>,
    /// How many more texts may run before the engine is not worth keeping; 0 once it cannot be kept.
    allowance: AtomicUsize,
    _copy: Option<TempDir>,
}

impl Instance {
    /// `copy` is the folder of `file`, if that is a private copy.
    pub(super) fn open(
        recipe: Recipe,
        file: Option<&Path>,
        copy: Option<TempDir>,
        second_hand: bool,
    ) -> Result<Arc<Instance>, EngineError> {
        let is_shareable = second_hand && file.is_none();
        let used = is_shareable.then(|| Engine::second_hand(&recipe)).flatten();
        let locks = recipe.locks.clone().filter(|_| used.is_none());
        let engine = Some(used.map_or_else(|| Engine::start(recipe, file), Ok)?);
        let instance = Arc::new(Instance { engine, allowance: AtomicUsize::new(0), _copy: copy });
        if let Some(locks) = locks {
            DuckConnection::open(instance.clone(), None)?.execute(&locks)?;
        }
        instance.allowance.store(if is_shareable { MAX_EXAMINED } else { 0 }, Relaxed);
        Ok(instance)
    }

    pub(super) fn handle(&self) -> sys::duckdb_v2_instance_handle {
        self.engine.as_ref().map_or(ptr::null_mut(), |engine| *engine.handle)
    }

    /// To be told of all that is to run on it.
    pub(super) fn examine(&self, sql: &str) {
        let may_be_kept = self.allowance.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if may_be_kept && !Effects::of(sql).keeps_to_its_database() {
            self.allowance.store(0, Relaxed);
        }
    }

    pub(super) fn note(&self, error: &EngineError) {
        if ["FATAL", "INTERNAL", "INTERRUPT", "Out of Memory"]
            .iter()
            .any(|kind| error.message.starts_with(kind))
        {
            self.allowance.store(0, Relaxed);
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.take_if(|_| self.allowance.load(Relaxed) > 0) {
            engine.keep();
        }
    }
}
