//! The record of a checkout's last build that had nothing to do: every path, listing and variable that it
//! looked at. While those are all as they were, the same build would again do nothing, and needs no plan.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    BUILD, Cache, Digest, checkout_folder,
    log::{Batch, Log, encode, records},
    sights::{self, Sight},
    variables,
};

pub struct Standstill {
    path: PathBuf,
    request: Digest,
    bytes: Vec<u8>,
    /// For each path in a record that has turned out stale, whether it was found unchanged.
    confirmed: Vec<bool>,
}

#[derive(Serialize, Deserialize)]
struct Record<'r> {
    request: Digest,
    variables: (Vec<String>, Digest),
    listings: Vec<(String, Digest)>,
    paths: &'r [u8],
    #[serde(borrow)]
    nodes: Vec<&'r str>,
}

fn read(bytes: &[u8]) -> Option<Record<'_>> {
    postcard::from_bytes(&bytes[records(bytes).next()?]).ok()
}

impl Standstill {
    /// `request` is all that the build depends on besides files and variables.
    pub fn of(cache_folder: &Path, checkout: &Path, request: &impl Serialize) -> Standstill {
        let path = checkout_folder(cache_folder, checkout).join("standstill");
        let request = Digest::of_parts([BUILD.as_bytes(), &encode(request)]);
        Standstill { bytes: Log::at(path.clone()).read_from(0), path, request, confirmed: Vec::new() }
    }

    /// The names of the build's nodes, if nothing has changed.
    pub fn check(&mut self) -> Option<Vec<&str>> {
        let record = read(&self.bytes).filter(|record| record.request == self.request)?;
        let is_listed = |(pattern, names): &(String, Digest)| sights::listing(pattern) == Some(*names);
        let (asked, values) = &record.variables;
        let holds =
            AtomicBool::new(variables::digest(asked) == *values && record.listings.par_iter().all(is_listed));
        let confirm = |sight: Sight| {
            let confirmed = holds.load(Relaxed) && sight.holds();
            if !confirmed {
                holds.store(false, Relaxed);
            }
            confirmed
        };
        self.confirmed = Vec::from_iter(sights::decode(record.paths)).into_par_iter().map(confirm).collect();
        if !holds.load(Relaxed) {
            let _ = fs::remove_file(&self.path);
        }
        holds.into_inner().then_some(record.nodes)
    }

    /// Tells a run that has to plan after all which files need no second look.
    pub fn hand_over(&mut self, cache: &Cache) {
        let (bytes, confirmed) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.confirmed));
        let paths = read(&bytes).map_or(&[][..], |record| record.paths);
        let sights = confirmed.into_iter().zip(sights::decode(paths));
        sights.filter(|(confirmed, _)| *confirmed).for_each(|(_, sight)| cache.files.confirm(&sight));
    }

    /// For a build whose nodes were all cached. Does nothing unless all that it saw can be relied on.
    pub fn record(self, cache: &Cache, nodes: Vec<&str>) -> io::Result<()> {
        // So that the record ends with the results that it stands for.
        cache.files.probe(&cache.folder.join("results").to_string_lossy(), true)?;
        let Some(sights) = cache.files.sights() else { return Ok(()) };
        let asked = variables::asked();
        let values = variables::digest(&asked);
        let (paths, listings) = (&sights.paths[..], sights.listings.into_iter().collect());
        let record = Record { request: self.request, variables: (asked, values), listings, paths, nodes };
        Log::at(self.path).replace(&Batch::of(&record))
    }
}
