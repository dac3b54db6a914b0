//! This process's environment, remembering which variables have been asked for.

use std::{collections::BTreeSet, ffi::OsString};

use parking_lot::Mutex;

use super::Digest;

/// Stands for the list of names. No variable can be called this.
const NAMES: &str = "=";

static ASKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub fn get(name: &str) -> Option<OsString> {
    ASKED.lock().insert(name.to_owned());
    std::env::var_os(name)
}

pub fn names() -> BTreeSet<String> {
    ASKED.lock().insert(NAMES.to_owned());
    std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()).collect()
}

pub(super) fn asked() -> Vec<String> {
    ASKED.lock().iter().cloned().collect()
}

/// Of the values that these have now, any of which may be a secret.
pub(super) fn digest(asked: &[String]) -> Digest {
    Digest::of_parts(asked.iter().map(|name| match name.as_str() {
        NAMES => Digest::of_parts(names()),
        name => Digest::of_parts(std::env::var_os(name).iter().map(|value| value.as_encoded_bytes())),
    }))
}
