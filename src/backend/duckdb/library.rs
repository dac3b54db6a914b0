//! DuckDB's library, loaded at its first use: that takes longer than many a whole command.

use std::{
    ffi::{CStr, c_char},
    path::Path,
    sync::{LazyLock, OnceLock},
};

use anyhow::{Result, ensure};
use libloading::Library;

use super::VERSION;
use crate::backend::{Cause, EngineError};

static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    let name = libloading::library_filename("duckdb");
    // By name it is found beside the binary too. A program that links this crate has only the build's folder.
    load(name.as_ref()).or_else(|_| load(&Path::new(env!("ROWMAKE_DUCKDB_FOLDER")).join(&name))).map_err(|error| {
        let name = name.display();
        format!("cannot load DuckDB {VERSION} ({error:#}); put its {name} beside rowmake, or install rowmake again")
    })
});

fn load(path: &Path) -> Result<Library> {
    // SAFETY: DuckDB's initializers ask nothing of the program, and this function is the same in all its versions.
    unsafe {
        let library = Library::new(path)?;
        let version = library.get::<unsafe extern "C" fn() -> *const c_char>("duckdb_library_version")?;
        let version = CStr::from_ptr(version()).to_str()?;
        ensure!(version == VERSION, "{} is {version}", path.display());
        Ok(library)
    }
}

pub(super) struct Symbol {
    name: &'static str,
    address: OnceLock<Result<unsafe extern "C" fn(), String>>,
}

impl Symbol {
    pub(super) const fn named(name: &'static str) -> Symbol {
        Symbol { name, address: OnceLock::new() }
    }

    /// `declared` gives the bindings' function of this name. It is never called, so nothing links to that.
    pub(super) fn typed_as<F: Copy>(&self, _declared: impl FnOnce() -> F) -> Result<F, EngineError> {
        let address = self.address.get_or_init(|| {
            // SAFETY: every symbol asked for is a function, and the library is never unloaded.
            let found = unsafe { LIBRARY.as_ref()?.get(self.name) };
            found.map(|symbol| *symbol).map_err(|error| format!("cannot use DuckDB's {}: {error}", self.name))
        });
        match address {
            // SAFETY: `F` is a pointer to a function with this one's signature.
            Ok(address) => Ok(unsafe { std::mem::transmute_copy(address) }),
            Err(message) => Err(EngineError::new(message).because(Cause::Unavailable)),
        }
    }
}
