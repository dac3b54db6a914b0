//! What stands for a server's state in a key.

use std::{
    process::{Command, Stdio},
    sync::{OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::{Place, Server};
use crate::{
    backend::{Cells, OpenOptions},
    cache::Digest,
    graph::{Cancel, Key},
};

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// The user's word that the server has not changed while none of these has.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fingerprint {
    pub files: Vec<String>,
    pub query: Option<String>,
    pub command: Option<String>,
}

/// What the query and the command gave, and in which epoch of the run's files: it ends whenever a node has run.
type Reading = Mutex<Option<(u64, Result<Digest, String>)>>;

#[derive(Default)]
pub(super) struct Readings {
    version: OnceLock<String>,
    template: Reading,
    live: Reading,
}

impl Server {
    pub fn fingerprint(&self) -> &Fingerprint {
        &self.0.fingerprint
    }

    /// `name` is the pipeline's for the backend. `live`: the node works in the backend's own database.
    pub fn describe(&self, key: &mut Key, name: &str, live: bool) {
        let (fingerprint, readings) = (self.fingerprint(), &self.0.readings);
        if *fingerprint == Fingerprint::default() {
            return key.unknowable(format!(
                "rowmake cannot see inside the server; give the backend `{name}` a `fingerprint` (files, a query \
                 or a command) to cache its results"
            ));
        }
        let (place, reading) = match live || !self.has_template() {
            true => (Place::Live, &readings.live),
            false => (Place::Template, &readings.template),
        };
        let (mut reading, epoch) = (reading.lock(), key.cache().files.epoch());
        reading.take_if(|(taken, _)| *taken != epoch);
        let (_, state) =
            reading.get_or_insert_with(|| (epoch, self.read(place).map_err(|it| format!("{it:#}"))));
        let files = fingerprint.files.iter().try_for_each(|pattern| key.input(pattern));
        match state.clone().and_then(|state| files.map(|()| state).map_err(|error| format!("{error:#}"))) {
            Ok(state) => key.define("the backend's fingerprint", state),
            Err(error) => key.unknowable(format!("the fingerprint of `{name}` cannot be taken: {error}")),
        }
        key.define("the server's version", readings.version.get().map_or("", String::as_str));
        // Whatever a job made of a fault, it is not kept.
        key.count_faults(self.0.faults.load(Relaxed));
    }

    fn read(&self, place: Place) -> Result<Digest> {
        if self.0.readings.version.get().is_none() {
            let _ = self.0.readings.version.set(self.reach(|driver| driver.version())?);
        }
        let mut parts = Vec::new();
        if let Some(query) = &self.fingerprint().query {
            let options = OpenOptions { only_reads: true, ..OpenOptions::default() };
            let mut connection = self.reach(|driver| driver.connect(place, &options))?;
            let _watch = Cancel::default().watch(Some(QUERY_TIMEOUT), connection.interrupter());
            let tables = connection.query_each(query, Cells::Typed)?;
            parts.extend(
                tables.iter().flat_map(|table| &table.rows).map(|row| format!("{row:?}").into_bytes()),
            );
            parts.sort();
        }
        if let Some(command) = &self.fingerprint().command {
            let output = Command::new("sh").args(["-c", command]).stdin(Stdio::null()).output();
            let output = output.context("cannot start its command")?;
            // Neither the command nor what it printed is shown: both may hold a password.
            ensure!(output.status.success(), "its command ended with {}", output.status);
            parts.push(output.stdout);
        }
        Ok(Digest::of_parts(parts.iter().map(Vec::as_slice)))
    }
}
