//! The variables that a target declares, and the small base that every command gets.

use std::{collections::BTreeMap, ffi::OsString, os::unix::fs::PermissionsExt, process::Command, sync::Arc};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::{
    cache::{Cache, pattern::normalize, variables},
    graph::Key,
};

/// Passed on without being hashed: they say where things are, and differ between machines.
const INHERITED: [&str; 3] = ["PATH", "HOME", "TMPDIR"];
const FIXED: [(&str, &str); 2] = [("TZ", "UTC"), ("LANG", "C.UTF-8")];

/// The epoch of the files in which a program was looked for, and where it was.
type Lookup = (u64, Option<Arc<str>>);

#[derive(Default)]
pub struct Environment {
    /// `None` is a variable that is declared but not set.
    declared: BTreeMap<String, Option<OsString>>,
    /// Whether this process's own variables are out of sight.
    is_sealed: bool,
    /// Thousands of commands name the same few programs.
    programs: RwLock<FxHashMap<String, Lookup>>,
}

impl Environment {
    pub fn new(declared: BTreeMap<String, Option<OsString>>) -> Environment {
        Environment { declared, ..Environment::default() }
    }

    /// One in which no variable is set.
    pub fn sealed() -> Environment {
        Environment { is_sealed: true, ..Environment::default() }
    }

    /// The declared value, or else this process's.
    pub fn get(&self, name: &str) -> Option<OsString> {
        self.declared.get(name).cloned().unwrap_or_else(|| variables::get(name).filter(|_| !self.is_sealed))
    }

    /// The engine's settings that follow from the declared variables.
    pub fn engine_settings(&self) -> Vec<(String, String)> {
        let zone = self.declared.get("TZ").into_iter().flatten();
        zone.map(|zone| ("TimeZone".to_owned(), zone.to_string_lossy().into_owned())).collect()
    }

    pub fn describe(&self, key: &mut Key) {
        for (name, value) in &self.declared {
            key.variable(name, value.as_deref());
        }
    }

    pub fn apply(&self, command: &mut Command) {
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)))).envs(FIXED);
        command.envs(self.declared.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
    }

    /// The file that a command word starts, when run in `folder`.
    pub(super) fn find_program(&self, name: &str, folder: Option<&str>, cache: &Cache) -> Option<Arc<str>> {
        let from_folder = |path: &str| -> Arc<str> {
            match folder.filter(|_| !path.starts_with('/')) {
                Some(folder) => normalize(&format!("{folder}/{path}")).into(),
                None => normalize(path).into(),
            }
        };
        if name.contains('/') {
            return Some(from_folder(name));
        }
        let epoch = cache.files.epoch();
        if folder.is_none()
            && let Some((_, path)) = self.programs.read().get(name).filter(|(found_in, _)| *found_in == epoch)
        {
            return path.clone();
        }
        let is_program = |path: &Arc<str>| {
            cache
                .files
                .probe(path, true)
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let search = self.get("PATH").unwrap_or_default();
        let path = std::env::split_paths(&search)
            .filter_map(|at| Some(from_folder(at.join(name).to_str()?)))
            .find(is_program);
        if folder.is_none() {
            self.programs.write().insert(name.to_owned(), (epoch, path.clone()));
        }
        path
    }
}
