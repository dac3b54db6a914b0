//! DuckDB's library, loaded at its first use: that takes longer than many a whole command.

use std::{
    path::Path,
    sync::{LazyLock, OnceLock},
};

use libloading::Library;

use crate::backend::EngineError;

/// By name it is found beside the binary too. A program that links this crate has only the build's folder.
static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    let name = libloading::library_filename("duckdb");
    let built_with = Path::new(env!("ROWMAKE_DUCKDB_FOLDER")).join(&name);
    // SAFETY: DuckDB's initializers ask nothing of the program that loads it.
    unsafe { Library::new(&name).or_else(|_| Library::new(&built_with)) }.map_err(|error| {
        format!(
            "cannot load DuckDB ({error}); put {} beside rowmake, or install rowmake again",
            name.display()
        )
    })
});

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
            found
                .map(|symbol| *symbol)
                .map_err(|_| format!("this DuckDB has no {}; rowmake needs 2.0", self.name))
        });
        // SAFETY: `F` is a pointer to a function with this one's signature.
        address
            .as_ref()
            .map(|address| unsafe { std::mem::transmute_copy(address) })
            .map_err(|message| EngineError::new(message).because(crate::backend::Cause::Unavailable))
    }
}
