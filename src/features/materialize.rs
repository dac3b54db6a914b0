//! The job that makes a view's materialized layer equal to the newest row of each entity in its source.

use std::{
    fs::TryLockError,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{
    Input, Micros, Store, View,
    codec::{self, Entry, MANIFEST_KEY, SUMMARY_KEY},
    history::Head,
    input::{Part, data_files},
    now,
    online::{Layer, Writer},
    pushdown::Need,
    sqlite::{is_damage, open_lock_file},
    workspace::{Workspace, entry, with_enough_memory},
};
use crate::{
    cache::{BUILD, Digest},
    graph::{Context, Job, Key, Outcome, Status, Stop},
    text::count,
};

/// The newest event of a view that has no rows.
pub(super) const NO_EVENT: Micros = Micros::MIN;
/// The memory for sorting, besides a little for each feature.
const SORT_MEGABYTES: usize = 160;
/// How many pushed rows are merged at a time.
const BATCH_ROWS: usize = 2048;

pub struct Materialize {
    pub store: Arc<Store>,
    pub view: Arc<View>,
    /// `None` for a view that has only what was pushed to its offline side.
    pub input: Option<Input>,
    /// Also undo the view's online pushes.
    pub reset: bool,
    pub has_max_age: bool,
}

/// What a materialized layer was made from. It is kept in the store itself, beside the rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The build, the view's layout, and all that a query depends on.
    definition: Digest,
    files: Vec<(String, Digest)>,
    pushes: Head,
    pub(super) entities: u64,
    newest_event: Micros,
}

impl Manifest {
    /// With its bytes. A write that did not finish leaves none.
    pub(super) fn stored(store: &Store, view: &View) -> Result<Option<(Manifest, Vec<u8>)>> {
        let bytes = store.get_one(view, Layer::Materialized, MANIFEST_KEY)?;
        Ok(bytes.and_then(|bytes| Some((postcard::from_bytes(bytes.strip_prefix(b"\0")?).ok()?, bytes))))
    }

    fn entry(&self) -> Result<Entry> {
        Ok((MANIFEST_KEY.to_vec(), postcard::to_vec(&(0u8, self))?))
    }

    /// Equal for layers that hold the same rows, however they came by them.
    fn stamp(&self) -> String {
        let files = self.files.iter().flat_map(|(path, digest)| [path.as_bytes(), &digest.0]);
        Digest::of_parts([&self.definition.0[..], &self.pushes.digest.0].into_iter().chain(files)).to_string()
    }
}

/// The node's details.
#[derive(Serialize, Deserialize)]
struct Details {
    view: String,
    entities: u64,
    stamp: String,
}

/// Which of two rows with equal times is right depends on their files' order, and a stored row's is not kept.
#[derive(Debug, thiserror::Error)]
#[error("a new file ties with a stored row")]
struct UndecidedTie;

/// A write in progress.
struct Load {
    writer: Box<dyn Writer>,
    manifest: Manifest,
}

impl Load {
    /// For keys that are known to be new.
    fn add(&mut self, entries: &[Entry]) -> Result<()> {
        self.manifest.entities += entries.len() as u64;
        self.put(entries)
    }

    fn put(&mut self, entries: &[Entry]) -> Result<()> {
        for (_, row) in entries {
            self.manifest.newest_event = self.manifest.newest_event.max(codec::times(row)?.0);
        }
        self.writer.put(entries)
    }

    /// Keeps the newer row of each of some distinct keys. `is_later`: these come after all that is stored.
    fn merge(&mut self, entries: &[Entry], is_later: bool) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let stored = self.writer.get(&entries.iter().map(|(key, _)| &key[..]).collect::<Vec<_>>())?;
        let mut newer = Vec::new();
        for ((key, row), stored) in entries.iter().zip(stored) {
            match stored {
                None => self.manifest.entities += 1,
                Some(stored) if stored == *row || codec::times(&stored)? > codec::times(row)? => continue,
                Some(stored) if !is_later && codec::times(&stored)? == codec::times(row)? => {
                    return Err(UndecidedTie.into());
                }
                Some(_) => {}
            }
            newer.push((key.clone(), row.clone()));
        }
        self.put(&newer)
    }
}

/// Keeps, for each key, the row with the latest times, and of those the last.
pub(super) fn keep_newest(newest: &mut IndexMap<Vec<u8>, Vec<u8>>, (key, row): Entry) {
    let kept = newest.entry(key).or_default();
    if row.get(..codec::TIMES_LENGTH) >= kept.get(..codec::TIMES_LENGTH) {
        *kept = row;
    }
}

impl Materialize {
    /// Sorts the rows of `parts` by key in DuckDB, and hands the newest of each key to another thread.
    fn read(
        &self,
        workspace: &mut Workspace,
        parts: &[Part],
        mut write: impl FnMut(&[Entry]) -> Result<()> + Send,
    ) -> Result<()> {
        let view = &*self.view;
        let rows = workspace.gather("source", view, &Vec::from_iter(0..view.features.len()), parts)?;
        // As text, which is the order of the stored keys.
        let keys: String = (0..view.keys.len()).map(|at| format!("k{at}::VARCHAR, ")).collect();
        let sql = format!("FROM {rows} ORDER BY {keys} event DESC, created DESC, place DESC");
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel::<Vec<Entry>>(4);
            // Written rows come back to be freed, which is far quicker on the thread that allocated them.
            let (give_back, written) = mpsc::channel();
            let writing = scope.spawn(move || {
                receiver
                    .into_iter()
                    .try_for_each(|entries| write(&entries).map(|()| drop(give_back.send(entries))))
            });
            let mut last_key = None;
            let reading = workspace.stream(&sql, move |mut rows| {
                written.try_iter().for_each(drop);
                rows.dedup_by(|row, earlier| row[..view.keys.len()] == earlier[..view.keys.len()]);
                let mut entries = rows.iter().map(|row| entry(view, row)).collect::<Result<Vec<_>>>()?;
                if entries.first().is_some_and(|(key, _)| Some(key) == last_key.as_ref()) {
                    entries.remove(0);
                }
                last_key = entries.last().map(|(key, _)| key.clone()).or(last_key.take());
                sender.send(entries).map_err(|_| anyhow!("the store stopped taking rows"))
            });
            writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(reading)
        })
    }

    /// Adds what is new to the stored layer. `None` if anything that it was made from has changed.
    fn amend(
        &self,
        context: &Context,
        megabytes: usize,
        wanted: &Manifest,
        stored: &(Manifest, Vec<u8>),
    ) -> Result<Option<(Load, String)>> {
        let (stored, bytes) = stored;
        let old: FxHashSet<_> = stored.files.iter().collect();
        let new: Vec<_> = wanted.files.iter().filter(|file| !old.contains(file)).collect();
        let has_only_grown = stored.definition == wanted.definition
            && new.len() + old.len() == wanted.files.len()
            && self.store.history.extends(&self.view.name, stored.pushes)?;
        if !has_only_grown {
            return Ok(None);
        }
        let mut files = None;
        if !new.is_empty() {
            let parts = new.iter().map(|(path, _)| Part::of(path)).collect::<Result<Vec<_>>>()?;
            files = Some((Workspace::open(&self.store, megabytes, Some(context))?, parts));
        }
        let Some(writer) = self.store.online()?.amend(&self.view.name, bytes)? else { return Ok(None) };
        let manifest =
            Manifest { entities: stored.entities, newest_event: stored.newest_event, ..wanted.clone() };
        let mut load = Load { writer, manifest };
        if let Some((workspace, parts)) = &mut files {
            let is_later = wanted.files.starts_with(&stored.files) && stored.pushes == Head::default();
            match self.read(workspace, parts, |entries| load.merge(entries, is_later)) {
                Err(error) if error.is::<UndecidedTie>() => return Ok(None),
                read => read?,
            }
        }
        self.add_pushes(&mut load, stored.pushes)?;
        let added = if new.is_empty() { "offline pushes".to_owned() } else { count(new.len(), "new file") };
        Ok(Some((load, format!("added {added}"))))
    }

    fn rebuild(&self, context: &Context, megabytes: usize, wanted: &Manifest) -> Result<(Load, String)> {
        let mut source = None;
        if let Some(input) = &self.input {
            let mut workspace = Workspace::open(&self.store, megabytes, Some(context))?;
            let features = Vec::from_iter(0..self.view.features.len());
            let need = Need { view: &self.view, features: &features, requests: None };
            let parts =
                input.parts((context.cache, Some(context)), &mut workspace, &need.label(), Some(&need))?;
            source = Some((parts, workspace));
        }
        let mut load =
            Load { writer: self.store.online()?.replace(&self.view.name)?, manifest: wanted.clone() };
        if let Some((parts, workspace)) = &mut source {
            self.read(workspace, &parts.files, |entries| load.add(entries))?;
        }
        self.add_pushes(&mut load, Head::default())?;
        let how = source.and_then(|(parts, _)| {
            parts.warning.or(Some(format!("fetched {}", count(parts.fetched? as usize, "row"))))
        });
        Ok((load, how.unwrap_or("read the whole source".to_owned())))
    }

    fn add_pushes(&self, load: &mut Load, after: Head) -> Result<()> {
        let mut newest = IndexMap::new();
        self.store.history.replay(&self.view.name, after, load.manifest.pushes, |entries| {
            for entry in entries {
                keep_newest(&mut newest, entry);
                if newest.len() == BATCH_ROWS {
                    load.merge(&Vec::from_iter(newest.drain(..)), true)?;
                }
            }
            Ok(())
        })?;
        load.merge(&Vec::from_iter(newest), true)
    }

    /// Each file with its digest, and a number that any write to one of them changes.
    fn files(&self, context: &Context) -> Result<(Vec<(String, Digest)>, u64)> {
        let Some(Input::Files(pattern)) = &self.input else { return Ok(Default::default()) };
        let files = data_files(pattern, context.cache)?;
        let versions = files.iter().fold(0u64, |sum, (_, state)| sum.wrapping_add(state.version));
        Ok((files.into_iter().map(|(path, state)| (path, state.digest)).collect(), versions))
    }

    fn definition(&self, context: &Context) -> Digest {
        let query = match self.input {
            Some(Input::Query(_)) if context.may_reuse_steps() => context.step_base(),
            // Nothing vouches for this query's rows, so no later run may take them for its own.
            Some(Input::Query(_)) => Digest::of(fastrand::u128(..).to_le_bytes()),
            _ => Digest::default(),
        };
        Digest::of_parts([BUILD.as_bytes(), self.view.layout().as_bytes(), &query.0])
    }

    /// Two targets may name one view, and then they take turns.
    fn take_turn(&self, context: &Context) -> Result<std::fs::File> {
        let lock = open_lock_file(&self.store.lock_path("materialize", &self.view.name))?;
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) if context.cancel.is_set() => {
                    return Err(Stop::Interrupted.into());
                }
                Err(TryLockError::WouldBlock) => context.sleep(Duration::from_millis(20)),
                locked => return Ok(locked.map(|()| lock)?),
            }
        }
    }

    fn bring_up_to_date(&self, context: &Context, megabytes: usize) -> Result<(Manifest, String)> {
        let _turn = self.take_turn(context)?;
        let (files, versions) = self.files(context)?;
        let pushes = self.store.history.head(&self.view.name)?;
        let definition = self.definition(context);
        let wanted = Manifest { definition, files, pushes, entities: 0, newest_event: NO_EVENT };
        // Files vouch for themselves, even when a dependency that is not cached makes this node run.
        let may_reuse = !context.is_forced && !context.node.policy.never_cache;
        let stored = match Manifest::stored(&self.store, &self.view) {
            Err(error) if is_damage(&error) => None,
            stored => stored?,
        };
        let amended = match stored.filter(|_| may_reuse) {
            Some((stored, _)) if stored.stamp() == wanted.stamp() => {
                return Ok((stored, "unchanged".to_owned()));
            }
            Some(stored) => self.amend(context, megabytes, &wanted, &stored)?,
            None => None,
        };
        let (Load { writer, mut manifest }, how) =
            amended.map_or_else(|| self.rebuild(context, megabytes, &wanted), Ok)?;
        context.cache.files.look_again();
        if self.files(context).ok().is_none_or(|(_, now)| now != versions) {
            // The rows are not those of the digests taken earlier, so the next run must start afresh.
            manifest.definition = Digest::default();
        }
        writer.commit(&[codec::summary(&self.view, manifest.newest_event, now()), manifest.entry()?])?;
        Ok((manifest, how))
    }
}

impl Job for Materialize {
    fn describe(&self, key: &mut Key) -> Result<()> {
        if let Some(input) = &self.input {
            input.describe(key, "the source", self.has_max_age)?;
        }
        key.share_with_steps();
        key.define("the view", &self.view.name);
        key.define("the view's columns", self.view.layout());
        key.define("reset", [self.reset as u8]);
        key.define("what was pushed offline", self.store.history.head(&self.view.name)?.digest);
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let megabytes = SORT_MEGABYTES + 2 * self.view.features.len();
        let (manifest, how) = with_enough_memory(&self.store, megabytes, |megabytes| {
            self.bring_up_to_date(context, megabytes)
        })?;
        if self.reset {
            self.store.reset(&self.view)?;
        }
        let details =
            Details { view: self.view.name.clone(), entities: manifest.entities, stamp: manifest.stamp() };
        let entities =
            format!("{} {}", details.entities, if details.entities == 1 { "entity" } else { "entities" });
        Ok(Outcome {
            details: serde_json::to_string(&details)?,
            log: format!("{}: {how}{}\n", self.view.name, if self.reset { "; pushes undone" } else { "" }),
            ..Outcome::with(Status::Pass, entities)
        })
    }

    fn still_holds(&self, cached: &Outcome) -> bool {
        let holds = || {
            let Details { stamp, .. } = serde_json::from_str(&cached.details)?;
            let is_stored =
                Manifest::stored(&self.store, &self.view)?.is_some_and(|(it, _)| it.stamp() == stamp);
            anyhow::Ok(
                is_stored
                    && !(self.reset && self.store.get_one(&self.view, Layer::Pushed, SUMMARY_KEY)?.is_some()),
            )
        };
        holds().unwrap_or(false)
    }

    fn estimate(&self) -> Duration {
        Duration::from_secs(1)
    }
}
