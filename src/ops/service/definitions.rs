//! The project's definitions as a service holds them, read again when their files change.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Entry, Fault, Permissions, Secrets, Service};
use crate::{
    cache::pattern::Pattern,
    features::Store,
    ops::registry,
    pipeline::{PIPELINES_FOLDER, Pipeline, Project, ServeSettings},
};

/// How long online reads may go on without a look at the pipeline's files. Every other request looks.
const RECENT: Duration = Duration::from_millis(200);

pub struct Definitions {
    pub pipeline: Pipeline,
    pub store: Store,
    pub settings: ServeSettings,
    pub entries: Vec<Arc<Entry>>,
    pub(super) secrets: Secrets,
}

impl Definitions {
    pub fn load(project: &Project, permissions: Permissions) -> Result<Definitions> {
        let pipeline = project.pipeline(&project.open_cache(true))?;
        let store = pipeline.feature_store(project)?;
        let mut settings = pipeline.serve_settings(&store.registry)?;
        settings.direct_sql |= permissions.direct_sql;
        let entries = registry::entries(&store.registry, &settings, permissions.allow_writes)?;
        Ok(Definitions { secrets: Secrets::find(&pipeline.files), pipeline, store, settings, entries })
    }

    pub fn tools(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.iter().filter(|entry| entry.is_tool && entry.refusal.is_none())
    }

    pub fn tool(&self, name: &str) -> Result<Arc<Entry>, Fault> {
        let found = self.entries.iter().find(|entry| entry.is_tool && entry.name == name).cloned();
        found.ok_or_else(|| Fault::no_tool(name, self.tools().map(|entry| entry.name.as_str())))
    }
}

/// What shows that a file has changed: its inode, size and time of change.
pub(super) type Stamp = Vec<Option<(u64, u64, i64, i64)>>;

pub(super) fn stamp<'a>(paths: impl IntoIterator<Item = &'a str>) -> Stamp {
    let of = |path| fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    paths.into_iter().map(of).collect()
}

pub(super) fn pipeline_stamp(loaded: &[String]) -> Stamp {
    let present = Pattern::new(PIPELINES_FOLDER).and_then(|all| all.files()).unwrap_or_default();
    stamp(present.iter().chain(loaded.iter().filter(|path| !present.contains(path))).map(String::as_str))
}

pub(super) struct Current {
    pub(super) definitions: Arc<Definitions>,
    checked: Instant,
    /// Why the files as they are now cannot be loaded. The last good definitions stay in force.
    pub(super) problem: Option<String>,
}

impl Current {
    pub(super) fn new(definitions: Definitions) -> Current {
        Current { definitions: Arc::new(definitions), checked: Instant::now(), problem: None }
    }
}

impl Service {
    /// As they were a moment ago.
    pub fn recent_definitions(&self) -> Arc<Definitions> {
        let current = self.current.lock();
        if current.checked.elapsed() < RECENT || self.loaded.is_locked() {
            return current.definitions.clone();
        }
        drop(current);
        self.definitions()
    }

    /// As the files are now, or as they last were when they could be loaded.
    pub fn definitions(&self) -> Arc<Definitions> {
        self.refresh(false);
        self.current.lock().definitions.clone()
    }

    pub(super) fn refresh(&self, always: bool) {
        let mut loaded = self.loaded.lock();
        let old = self.current.lock().definitions.clone();
        let now = pipeline_stamp(&old.pipeline.files);
        if always || now != *loaded {
            *loaded = now;
            let new = Definitions::load(&self.project, self.permissions);
            let mut current = self.current.lock();
            current.problem = new.map(|new| current.definitions = Arc::new(new)).err().map(|error| {
                let mut message = format!("{error:#}");
                Secrets::find(&old.pipeline.files).hide(&mut message);
                eprintln!("warning: the earlier definitions stay in force: {message}");
                message
            });
        }
        self.current.lock().checked = Instant::now();
    }
}
