//! One call of an operation, and its reply in the form that was asked for.

use std::{
    fs,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use serde_json::{Map, Value as Json, json};
use tokio::sync::mpsc;

use super::{Definitions, Entry, Fault, Pace, Request, Service};
use crate::{
    graph::{Cancel, Event, RunOptions},
    ops::Call,
};

const DEBUG_FOLDER: &str = "out/logs/debug";
const DEBUG_LOGS: usize = 32;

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

impl Service {
    pub(super) fn answer(&self, order: Order, cancel: Cancel) -> Result<Answer> {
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
