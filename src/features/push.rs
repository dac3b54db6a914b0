//! Pushes. Every row is checked before any is written, and the write is durable when it returns.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{
    Field, Micros, Records, Refusal, Store, Type, View,
    codec::{self, Entry},
    input::{Format, Part, data_files},
    listed,
    materialize::keep_newest,
    now,
    online::Layer,
    records::{Column, parse_json_rows},
    time_text,
    types::read_time,
    workspace::{Workspace, entry},
};
use crate::{
    cache::Digest,
    graph::{Cancel, Context, Job, Key, Outcome, Status, Stop},
    rows::Value,
    text::{count, from_utf8},
};

/// A push is one transaction, and is held in memory.
pub const MAX_PUSH_ROWS: usize = 1_000_000;
/// An event dated further ahead would hide every real one until its day came.
const MAX_LEAD: Micros = 24 * 3600 * 1_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Destination {
    #[default]
    Online,
    /// The view's history, which training sets and the next materialize read.
    Offline,
    #[serde(alias = "both")]
    #[value(alias = "both", alias = "online-and-offline")]
    OnlineAndOffline,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Pushed {
    pub rows: usize,
    pub views: Vec<String>,
    pub to: Destination,
}

impl std::fmt::Display for Pushed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let side = match self.to {
            Destination::Online => "online",
            Destination::Offline => "offline",
            Destination::OnlineAndOffline => "online and offline",
        };
        writeln!(out, "pushed {} to {} ({side})", count(self.rows, "row"), self.views.join(", "))
    }
}

fn check_size(rows: usize) -> Result<(), Refusal> {
    let message =
        || format!("one push takes at most {MAX_PUSH_ROWS} rows; materialize a larger file instead");
    if rows > MAX_PUSH_ROWS { Err(Refusal::Invalid(message())) } else { Ok(()) }
}

fn check_lead(view: &View, row: usize, event: Micros, now: Micros) -> Result<(), Refusal> {
    let place = || format!("row {row}, column {}", view.timestamp());
    let message = || format!("{}: {} is more than a day in the future", place(), time_text(event));
    if event > now + MAX_LEAD { Err(Refusal::Invalid(message())) } else { Ok(()) }
}

fn entries_of_records(view: &View, records: &Records, now: Micros) -> Result<Vec<Entry>, Refusal> {
    check_size(records.len())?;
    if records.is_empty() {
        return Ok(Vec::new());
    }
    let require = |names: &[&str]| {
        records.column(names).ok_or_else(|| {
            let fields = view.keys.iter().chain(&view.features).map(|field| field.name.as_str());
            let needed = listed(fields.chain([view.timestamp()]));
            let given = records.given();
            Refusal::Invalid(format!(
                "the column {} is missing. {} needs: {needed}. Given: {given}",
                names[0], view.name
            ))
        })
    };
    let columns = |fields: &[Field]| -> Result<Vec<_>, Refusal> {
        fields.iter().map(|field| require(&[&field.name, view.column(&field.name)])).collect()
    };
    let (keys, features, events) =
        (columns(&view.keys)?, columns(&view.features)?, require(&[view.timestamp()])?);
    let created = view.created().and_then(|name| records.column(&[name]));
    let entry = |row: usize| {
        let values = |fields: &[Field], columns: &[Column], read: fn(&Type, &Json) -> Option<_>| {
            let value = |(field, column): (&Field, &Column)| {
                column.read(row, |json| read(&field.kind, json), || field.kind.expectation())
            };
            fields.iter().zip(columns).map(value).collect::<Result<Vec<_>, _>>()
        };
        let time = |column: &Column| {
            column.read(row, |json| read_time(json.as_str()?), || Type::Timestamp.expectation())
        };
        let (key, event) = (values(&view.keys, &keys, Type::read_key)?, time(&events)?);
        check_lead(view, row + 1, event, now)?;
        let created = match &created {
            Some(column) if !column.is_null(row) => time(column)?,
            _ if view.created().is_some() => now,
            _ => event,
        };
        Ok((
            codec::key(&key),
            codec::row(view, event, created, &values(&view.features, &features, Type::read)?),
        ))
    };
    (0..records.len()).map(entry).collect()
}

impl Store {
    /// Pushes to every view that has the push name `name`, or else to the view of that name.
    pub fn push(&self, name: &str, records: &Records, to: Destination) -> Result<Pushed> {
        self.push_to(&self.registry.push_targets(name)?, records, to)
    }

    pub fn push_to(&self, views: &[&Arc<View>], records: &Records, to: Destination) -> Result<Pushed> {
        let now = now();
        let entries = views.iter().map(|view| entries_of_records(view, records, now));
        self.write(views, entries.collect::<Result<_, _>>()?, to, None)
    }

    /// Pushes the rows of a JSON, CSV or Parquet file.
    pub fn push_file(&self, name: &str, path: &str, to: Destination, cancel: &Cancel) -> Result<Pushed> {
        let views = self.registry.push_targets(name)?;
        self.write(&views, self.entries_of_files(&views, &[path], None, cancel)?, to, None)
    }

    fn entries_of_files(
        &self,
        views: &[&Arc<View>],
        paths: &[&str],
        context: Option<&Context>,
        cancel: &Cancel,
    ) -> Result<Vec<Vec<Entry>>> {
        let (now, mut all) = (now(), vec![Vec::new(); views.len()]);
        for path in paths {
            let part = Part::of(path)?;
            let in_file = |refusal: Refusal| Refusal::Invalid(format!("{path}, {refusal}"));
            let size = std::fs::metadata(path).with_context(|| format!("cannot read {path}"))?.len();
            if part.format == Format::Json && !path.ends_with(".gz") && !path.ends_with(".zst") {
                const MAX_JSON_BYTES: u64 = 256 << 20;
                if size > MAX_JSON_BYTES {
                    bail!("{path} is larger than the 256 MiB that one push takes; materialize it instead");
                }
                let records = parse_json_rows(&from_utf8(path, std::fs::read(path)?)?)
                    .and_then(Records::from_json)
                    .map_err(in_file)?;
                for (view, entries) in views.iter().zip(&mut all) {
                    entries.extend(entries_of_records(view, &records, now).map_err(in_file)?);
                    check_size(entries.len())?;
                }
                continue;
            }
            let mut workspace = Workspace::open(self, 512, context)?;
            for (view, entries) in views.iter().zip(&mut all) {
                let features = Vec::from_iter(0..view.features.len());
                let sql = workspace.rows_of(view, &features, (0, &part), Some(now))?;
                workspace.stream(&sql, |rows| {
                    ensure!(!cancel.is_set(), Stop::Interrupted);
                    for row in &rows {
                        if let [Value::Int(event), _, Value::Int(number), ..] = row[view.keys.len()..] {
                            check_lead(view, number as usize, event, now).map_err(in_file)?;
                        }
                        entries.push(entry(view, row)?);
                    }
                    Ok(check_size(entries.len())?)
                })?;
            }
        }
        ensure!(!cancel.is_set(), Stop::Interrupted);
        Ok(all)
    }

    /// The offline side goes first, so that whatever was served is also in the history.
    fn write(
        &self,
        views: &[&Arc<View>],
        entries: Vec<Vec<Entry>>,
        to: Destination,
        receipt: Option<&str>,
    ) -> Result<Pushed> {
        if to == Destination::Online && !views.iter().any(|view| view.online) {
            views.iter().try_for_each(|view| view.require_online())?;
        }
        let rows = entries.first().map_or(0, Vec::len);
        let pushed = Pushed { rows, views: views.iter().map(|view| view.name.clone()).collect(), to };
        if rows == 0 {
            return Ok(pushed);
        }
        if to != Destination::Online {
            let all = views.iter().zip(&entries).map(|(view, entries)| (view.name.as_str(), &entries[..]));
            self.history.append(&all.collect::<Vec<_>>(), receipt)?;
        }
        if to != Destination::Offline {
            let mut layers = Vec::new();
            for (view, entries) in views.iter().zip(entries).filter(|(view, _)| view.online) {
                let (mut newest, mut newest_event) = (IndexMap::new(), Micros::MIN);
                for entry in entries {
                    newest_event = newest_event.max(codec::times(&entry.1)?.0);
                    keep_newest(&mut newest, entry);
                }
                let (key, summary) = codec::summary(view, newest_event, now());
                newest.extend(receipt.map(|receipt| (codec::receipt_key(receipt), summary.clone())));
                newest.insert(key, summary);
                layers.push((view.name.as_str(), Vec::from_iter(newest)));
            }
            self.online()?
                .push(&layers.iter().map(|(view, entries)| (*view, &entries[..])).collect::<Vec<_>>())?;
        }
        Ok(pushed)
    }
}

/// The `push` target. It leaves a receipt in the store, and runs again when that is gone.
pub struct PushFile {
    pub store: Arc<Store>,
    pub name: String,
    /// A normalized file, folder or glob.
    pub from: String,
    pub to: Destination,
}

#[derive(Serialize, Deserialize)]
struct Details {
    rows: usize,
    receipt: String,
}

impl Job for PushFile {
    fn describe(&self, key: &mut Key) -> Result<()> {
        for view in self.store.registry.push_targets(&self.name)? {
            key.define("the views", format!("{} {} {}", view.name, view.online, view.layout()));
        }
        key.define("`to`", [self.to as u8]);
        key.input(&self.from)
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let views = self.store.registry.push_targets(&self.name)?;
        let files = data_files(&self.from, context.cache)?;
        // Not the node's key: after an upgrade the same file must not enter the history again.
        let layouts = views.iter().map(|view| Digest::of(view.layout()));
        let receipt =
            Digest::of_parts(files.iter().map(|(_, state)| state.digest).chain(layouts)).to_string();
        let paths: Vec<&str> = files.iter().map(|(path, _)| path.as_str()).collect();
        let entries = self.store.entries_of_files(&views, &paths, Some(context), context.cancel)?;
        let pushed = self.store.write(&views, entries, self.to, Some(&receipt))?;
        let details = serde_json::to_string(&Details { rows: pushed.rows, receipt })?;
        Ok(Outcome { details, ..Outcome::with(Status::Pass, pushed.to_string().trim_end()) })
    }

    fn still_holds(&self, cached: &Outcome) -> bool {
        let holds = || {
            let Details { rows, receipt } = serde_json::from_str(&cached.details)?;
            let mut holds = true;
            for view in self.store.registry.push_targets(&self.name)? {
                if self.to != Destination::Offline && view.online {
                    holds &=
                        self.store.get_one(view, Layer::Pushed, &codec::receipt_key(&receipt))?.is_some();
                }
                if self.to != Destination::Online {
                    holds &= self.store.history.has_receipt(&view.name, &receipt)?;
                }
            }
            anyhow::Ok(holds || rows == 0)
        };
        holds().unwrap_or(false)
    }
}
