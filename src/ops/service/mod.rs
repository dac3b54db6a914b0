//! Operations for callers who are not the user at the keyboard: HTTP clients, and models.
//!
//! A service holds the project's definitions as they are now, decides what a request may do, and keeps
//! what outlasts one: the open feature store and the scratch databases.

pub(super) mod about;
pub(super) mod confined;
mod entry;
mod fault;
pub(super) mod feast;
mod route;
mod scratch;
mod secrets;

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Map, Value as Json, json};
use tokio::sync::{Semaphore, mpsc};

pub(super) use self::entry::of_store;
use self::scratch::Scratches;
pub use self::{
    about::{ToolCard, ToolList},
    entry::{Entry, Pace},
    fault::Fault,
    route::Route,
    secrets::Secrets,
};
use super::{Call, registry};
use crate::{
    cache::pattern::Pattern,
    features::Store,
    graph::{Cancel, Event, RunOptions},
    pipeline::{PIPELINES_FOLDER, Pipeline, Project, ServeSettings},
};

/// How long online reads may go on without a look at the pipeline's files. Every other request looks.
const RECENT: Duration = Duration::from_millis(200);
const QUERIES_AT_ONCE: usize = 4;
const RUNS_AT_ONCE: usize = 4;
const DEBUG_FOLDER: &str = "out/logs/debug";
const DEBUG_LOGS: usize = 32;

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Permissions {
    /// Let requests push, materialize, run targets and change the stored catalog
    #[arg(long, global = true)]
    pub allow_writes: bool,
    /// Offer direct_sql_query, which runs plain SQL in the sandbox
    #[arg(long, global = true)]
    pub direct_sql: bool,
}

pub struct Definitions {
    pub pipeline: Pipeline,
    pub store: Store,
    pub settings: ServeSettings,
    pub entries: Vec<Arc<Entry>>,
    secrets: Secrets,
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
type Stamp = Vec<Option<(u64, u64, i64, i64)>>;

fn stamp<'a>(paths: impl IntoIterator<Item = &'a str>) -> Stamp {
    let of = |path| fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
    paths.into_iter().map(of).collect()
}

fn pipeline_stamp(loaded: &[String]) -> Stamp {
    let present = Pattern::new(PIPELINES_FOLDER).and_then(|all| all.files()).unwrap_or_default();
    stamp(present.iter().chain(loaded.iter().filter(|path| !present.contains(path))).map(String::as_str))
}

struct Current {
    definitions: Arc<Definitions>,
    checked: Instant,
    /// Why the files as they are now cannot be loaded. The last good definitions stay in force.
    problem: Option<String>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Json,
    /// Unless the request sets `structured`.
    Text,
}

pub struct Answer {
    pub body: String,
    pub form: Form,
    pub succeeded: bool,
}

/// One call of one operation.
pub struct Order {
    pub definitions: Arc<Definitions>,
    pub entry: Arc<Entry>,
    pub arguments: Map<String, Json>,
    pub form: Form,
    /// Where to tell of the progress of a run.
    pub events: Option<mpsc::UnboundedSender<Json>>,
    /// The caller gives up any right to write.
    pub read_only: bool,
}

impl Order {
    pub fn new(
        entry: Arc<Entry>,
        definitions: Arc<Definitions>,
        arguments: Map<String, Json>,
        form: Form,
    ) -> Order {
        Order { definitions, entry, arguments, form, events: None, read_only: false }
    }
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
        let definitions = Arc::new(Definitions::load(&project, permissions)?);
        Ok(Service {
            project,
            permissions,
            current: Mutex::new(Current { definitions, checked: Instant::now(), problem: None }),
            loaded,
            scratches: Scratches::default(),
            queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            runs: Arc::new(Semaphore::new(RUNS_AT_ONCE)),
            materializing: Arc::default(),
            debug_logs: AtomicUsize::new(0),
        })
    }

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

    fn refresh(&self, always: bool) {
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

    fn answer(&self, order: Order, cancel: Cancel) -> Result<Answer> {
        let Order { definitions, entry, mut arguments, form, events, read_only } = order;
        entry.refusal.clone().map_or(Ok(()), Err)?;
        let may_write = self.permissions.allow_writes && !read_only;
        anyhow::ensure!(may_write || !entry.writes, Fault::read_only(&entry.name));
        let structured = switch(&mut arguments, "structured")?;
        let debugged = switch(&mut arguments, "debug")?.then(|| arguments.clone());
        let secrets = &definitions.secrets;
        let observer = &|event: Event| {
            if let Some((events, mut event)) = events.as_ref().and_then(|to| Some((to, event_json(event)?))) {
                secrets.hide_in(&mut event);
                let _ = events.send(event);
            }
        };
        let call = Call {
            project: &self.project,
            options: RunOptions { cancel, ..RunOptions::default() },
            observer,
        };
        let request = Request { service: self, definitions: &definitions, call, may_write };
        let reply = (entry.handler)(&request, arguments)?;
        let log =
            debugged.map(|arguments| self.write_debug_log(&request, arguments, reply.json()?)).transpose()?;

        let (form, succeeded) = (if structured { Form::Json } else { form }, reply.succeeded());
        let is_data = entry.is_data && succeeded;
        if form == Form::Text {
            let mut body = reply.text() + &log.map(|path| format!("debug log: {path}\n")).unwrap_or_default();
            if !is_data {
                secrets.hide(&mut body);
            }
            return Ok(Answer { body, form, succeeded });
        }
        if is_data && !entry.prefers_text && log.is_none() {
            return Ok(Answer { body: reply.json_text()?, form, succeeded });
        }
        let mut json = reply.json()?;
        if let Json::Object(fields) = &mut json {
            if entry.prefers_text && !structured {
                fields.retain(|name, _| name == "errors" || name == "warnings");
                fields.shift_insert(0, "text".into(), reply.text().into());
            }
            fields.extend(log.map(|path| ("debug_log".to_owned(), path.into())));
            if entry.prefers_text || entry.pace == Pace::Run {
                fields.entry("errors").or_insert(json!([]));
            }
        }
        if !is_data {
            secrets.hide_in(&mut json);
        }
        Ok(Answer { body: json.to_string(), form, succeeded })
    }

    /// Keeps a request, its reply, and all that the compiler makes of its query. Old logs are written over.
    fn write_debug_log(
        &self,
        request: &Request,
        arguments: Map<String, Json>,
        reply: Json,
    ) -> Result<String> {
        let compiler = arguments.get("query").and_then(|query| {
            let asked = json!({"query": query, "backend": arguments.get("backend"), "detail": "full", "check_sql": false});
            let validate = request.definitions.tool("validate").ok()?;
            (validate.handler)(request, asked.as_object()?.clone()).ok()?.json().ok()
        });
        let mut log = json!({"request": arguments, "compiler": compiler, "reply": reply});
        request.definitions.secrets.hide_in(&mut log);
        let path = format!("{DEBUG_FOLDER}/{}.json", self.debug_logs.fetch_add(1, Relaxed) % DEBUG_LOGS);
        fs::create_dir_all(DEBUG_FOLDER).and_then(|()| fs::write(&path, format!("{log:#}\n")))?;
        Ok(path)
    }
}

/// Takes out an argument that every operation accepts.
fn switch(arguments: &mut Map<String, Json>, name: &str) -> Result<bool, Fault> {
    match arguments.shift_remove(name).unwrap_or_default() {
        Json::Null => Ok(false),
        Json::Bool(on) => Ok(on),
        Json::String(word) if word == "on" || word == "off" => Ok(word == "on"),
        _ => Err(Fault::invalid(format!("{name}: expected true, false, \"on\" or \"off\""))),
    }
}

fn event_json(event: Event) -> Option<Json> {
    Some(match event {
        Event::Planned(total) => json!({"event": "planned", "total": total}),
        Event::Started(node) => json!({"event": "started", "name": node.name}),
        Event::Warning(message) => json!({"event": "warning", "message": message}),
        Event::Finished(result) => {
            let mut event = Map::from_iter([("event".to_owned(), "result".into())]);
            event.append(serde_json::to_value(result).ok()?.as_object_mut()?);
            event.into()
        }
    })
}
