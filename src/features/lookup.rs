//! A view as a table with one row for each entity, from the online store or from its source.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::{
    Input, Reading, Refusal, Status, Store, View, codec,
    history::Head,
    listed,
    materialize::keep_newest,
    now,
    pushdown::Need,
    read::Entity,
    workspace::{Workspace, entry, with_enough_memory},
};
use crate::{
    backend::serving::Fetch,
    cache::Cache,
    rows::{Row, Value},
};

/// After a feature's name, it names the column of that feature's [`Status`].
const STATUS_SUFFIX: &str = "__status";
const SCAN_MEGABYTES: usize = 640;

/// What a query asks of a view.
pub struct Lookup<'a> {
    store: &'a Store,
    view: &'a View,
    /// For each of the view's keys, its place in the query's key.
    key_places: Vec<usize>,
    /// Those after the key.
    columns: Vec<Column>,
    fetch: &'a Fetch<'a>,
}

enum Column {
    Key(usize),
    Value(usize),
    Status(usize),
    EventTime,
}

impl Column {
    fn named(view: &View, name: &str) -> Result<Column, Refusal> {
        let keys = view.keys.iter().enumerate().map(|(at, key)| (key.name.clone(), Column::Key(at)));
        let features = || view.features.iter().enumerate();
        let values = features().map(|(at, it)| (it.name.clone(), Column::Value(at)));
        let statuses = features().map(|(at, it)| (format!("{}{STATUS_SUFFIX}", it.name), Column::Status(at)));
        let time = [(view.timestamp().to_owned(), Column::EventTime)];
        let mut all: Vec<_> = keys.chain(values).chain(time).chain(statuses).collect();
        match all.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(at) => Ok(all.swap_remove(at).1),
            None => Err(Refusal::unknown("column", name, all.iter().map(|(name, _)| name.as_str()))),
        }
    }
}

impl<'a> Lookup<'a> {
    pub fn new(store: &'a Store, view: &'a View, fetch: &'a Fetch) -> Result<Lookup<'a>> {
        let (bound, rest) = fetch.columns.split_at(fetch.key_count);
        let place = |name: &str| bound.iter().position(|it| it.eq_ignore_ascii_case(name));
        let key_places: Vec<usize> = view.keys.iter().filter_map(|key| place(&key.name)).collect();
        // A binding takes whole columns, and has no key.
        ensure!(
            bound.is_empty() || (key_places.len(), bound.len()) == (view.keys.len(), view.keys.len()),
            "bind its key, {}, and nothing else",
            listed(view.keys.iter().map(|key| key.name.as_str()))
        );
        let columns = rest.iter().map(|name| Column::named(view, name)).collect::<Result<_, _>>()?;
        Ok(Lookup { store, view, key_places, columns, fetch })
    }

    /// Each key as it was asked for and as the view has it. One that does not fit the view's types matches nothing.
    fn typed<'k>(&self, keys: &'k [Row]) -> Vec<(&'k Row, Row)> {
        let typed = |asked: &'k Row| {
            let parts = self.view.keys.iter().zip(&self.key_places);
            let parts = parts.map(|(key, at)| key.kind.read_key(&asked[*at].to_json()));
            Some((asked, parts.collect::<Option<Row>>()?))
        };
        keys.iter().filter_map(typed).collect()
    }

    /// An expired value is NULL, as it is in a training set. `readings` has one for each of the view's features.
    fn row(&self, asked: &[Value], key: &[Value], readings: &[&Reading]) -> Row {
        let cell = |column: &Column| match *column {
            Column::Key(at) => key[at].clone(),
            Column::Value(at) if readings[at].status == Status::Stale => Value::Null,
            Column::Value(at) => readings[at].value.clone(),
            Column::Status(at) => Value::Text(readings[at].status.as_str().to_owned()),
            Column::EventTime => {
                let newest = readings.iter().filter_map(|reading| reading.event).max();
                newest
                    .map(jiff::SignedDuration::from_micros)
                    .and_then(Value::from_epoch)
                    .unwrap_or(Value::Null)
            }
        };
        asked.iter().cloned().chain(self.columns.iter().map(cell)).collect()
    }

    /// One round trip to the online store.
    pub fn online(&self) -> Result<Vec<Row>> {
        self.view.require_online()?;
        let keys = self.typed(self.fetch.keys()?);
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let column = |at: usize| keys.iter().map(|(_, key)| key[at].clone()).collect();
        let selection = super::Selection::whole(self.store.registry.view(&self.view.name)?);
        let read =
            self.store.read_keys(&selection, (0..self.view.keys.len()).map(column).collect(), keys.len())?;
        let row = |(at, (asked, key)): (usize, &(&Row, Row))| {
            self.row(asked, key, &Vec::from_iter(read.features.iter().map(|readings| &readings[at])))
        };
        Ok(keys.iter().enumerate().map(row).collect())
    }

    /// What the online store would give just after a materialize, with no online pushes.
    pub fn offline(&self, input: Option<&Input>, cache: &Cache) -> Result<Vec<Row>> {
        let keys = self.fetch.keys.map(|keys| self.typed(keys));
        if keys.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let wanted = keys.as_ref().map(|keys| keys.iter().map(|(_, key)| codec::key(key)).collect());
        let newest = with_enough_memory(self.store, SCAN_MEGABYTES, |megabytes| {
            self.newest(input, cache, wanted.as_ref(), megabytes)
        })?;
        let now = now();
        let row = |asked: &[Value], key: &[Value], stored: Option<&Vec<u8>>| {
            let mut entity = Entity::new(self.view, stored.map(Vec::as_slice), None, None)?;
            let reading = |at| match stored {
                Some(_) => entity.reading(at, now),
                None => Ok(Reading { value: Value::Null, status: Status::EntityNotFound, event: None }),
            };
            let readings: Vec<Reading> = (0..self.view.features.len()).map(reading).collect::<Result<_>>()?;
            Ok(self.row(asked, key, &Vec::from_iter(&readings)))
        };
        let Some(keys) = keys else {
            let whole = |(key, stored): (&Vec<u8>, _)| {
                let key: Row = codec::key_parts(key).map(|part| Value::Text(part.into_owned())).collect();
                let mut asked = vec![Value::Null; self.fetch.key_count];
                self.key_places.iter().zip(&key).for_each(|(at, part)| asked[*at] = part.clone());
                row(&asked, &key, Some(stored))
            };
            return newest.iter().map(whole).collect();
        };
        keys.iter().map(|(asked, key)| row(asked, key, newest.get(&codec::key(key)))).collect()
    }

    /// The newest row of each wanted entity, as the store would hold it.
    fn newest(
        &self,
        input: Option<&Input>,
        cache: &Cache,
        wanted: Option<&FxHashSet<Vec<u8>>>,
        megabytes: usize,
    ) -> Result<IndexMap<Vec<u8>, Vec<u8>>> {
        let (view, mut newest) = (self.view, IndexMap::new());
        let mut keep = |entry: codec::Entry| {
            if wanted.is_none_or(|wanted| wanted.contains(&entry.0)) {
                keep_newest(&mut newest, entry);
            }
        };
        if let Some(input) = input {
            let mut workspace = Workspace::open(self.store, megabytes, None)?;
            let features = Vec::from_iter(0..view.features.len());
            let need = Need { view, features: &features, requests: None };
            let parts = input
                .parts((cache, None), &mut workspace, &need.label(), Some(&need))
                .context("its source")?;
            let rows = workspace.gather("source", view, &features, &parts.files)?;
            let keys: String = (0..view.keys.len()).map(|at| format!("k{at}, ")).collect();
            let sql = format!(
                "FROM {rows} QUALIFY row_number() OVER (
                     PARTITION BY {keys} NULL ORDER BY event DESC, created DESC, place DESC) = 1"
            );
            workspace.stream(&sql, |rows| rows.iter().try_for_each(|row| entry(view, row).map(&mut keep)))?;
        }
        let history = &self.store.history;
        history.replay(&view.name, Head::default(), history.head(&view.name)?, |entries| {
            entries.into_iter().for_each(&mut keep);
            Ok(())
        })?;
        Ok(newest)
    }
}
