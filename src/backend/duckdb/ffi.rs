//! The calling conventions of DuckDB's C API, written once.
//!
//! The macros are the only way this driver calls DuckDB. They are sound as long as each handle passed is
//! held by an [`Owned`] or borrowed from one that is still in scope.

use std::{ops::Deref, ptr};

use duckdb::v2::{self as sys, DUCKDB_V2_ERROR as Status};

use crate::backend::EngineError;

/// A function of the library, with one `_` for each parameter, or why there is none.
#[cfg(not(feature = "bundled"))]
macro_rules! function {
    ($name:ident($($parameter:ty),*)) => {{
        static SYMBOL: $crate::backend::duckdb::library::Symbol =
            $crate::backend::duckdb::library::Symbol::named(stringify!($name));
        SYMBOL.typed_as(|| -> unsafe extern "C" fn($($parameter),*) -> _ { duckdb::v2::$name })
    }};
}

#[cfg(feature = "bundled")]
macro_rules! function {
    ($name:ident($($parameter:ty),*)) => {
        Ok::<unsafe extern "C" fn($($parameter),*) -> _, $crate::backend::EngineError>(duckdb::v2::$name)
    };
}

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// Calls a function whose last parameter receives the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        use $crate::backend::duckdb::ffi;
        match ffi::function!($function($(ffi::inferred!($argument),)* _)) {
            Ok(function) => {
                let mut error = std::ptr::null_mut();
                let status = unsafe { function($($argument,)* &mut error) };
                ffi::check(status, error)
            }
            Err(error) => Err(error),
        }
    }};
}

/// Takes charge of a handle, which this function destroys.
macro_rules! owned {
    ($handle:expr, $destroy:ident) => {
        $crate::backend::duckdb::ffi::Owned::new(
            $handle,
            $crate::backend::duckdb::ffi::function!($destroy(_)).ok(),
        )
    };
}

/// Calls a function whose last two parameters receive its result and the error.
macro_rules! out {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        $crate::backend::duckdb::ffi::call!($function($($argument,)* result.as_mut_ptr()))
            .map(|()| unsafe { result.assume_init() })
    }};
}

pub(super) use {call, function, inferred, out, owned};

pub(super) fn check(status: Status, error: sys::duckdb_v2_error_info_handle) -> Result<(), EngineError> {
    if status == Status::DUCKDB_V2_ERROR_NONE {
        return Ok(());
    }
    let error = owned!(error, duckdb_v2_error_info_destroy);
    let mut message = sys::duckdb_v2_str { ptr: ptr::null(), len: 0 };
    let get_text = function!(duckdb_v2_error_info_get_text(_, _))?;
    // SAFETY: DuckDB accepts a null handle here, and the text is copied before the handle is destroyed.
    unsafe { get_text(*error, &mut message) };
    Err(EngineError::new(to_string(message)))
}

pub(super) fn text(text: &str) -> sys::duckdb_v2_str {
    text.into()
}

/// Copies text that DuckDB has just lent out.
pub(super) fn to_string(view: sys::duckdb_v2_str) -> String {
    if view.ptr.is_null() {
        return String::new();
    }
    // SAFETY: a view that DuckDB returns addresses `len` bytes.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(view.ptr.cast(), view.len as usize) })
        .into_owned()
}

/// A handle that is destroyed when dropped.
pub(super) struct Owned<H> {
    handle: H,
    destroy: Option<unsafe extern "C" fn(*mut H) -> Status>,
}

impl<H> Owned<H> {
    pub(super) fn new(handle: H, destroy: Option<unsafe extern "C" fn(*mut H) -> Status>) -> Self {
        Owned { handle, destroy }
    }
}

impl<H> Deref for Owned<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.handle
    }
}

impl<H> Drop for Owned<H> {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner, and every destructor accepts null.
        self.destroy.map(|destroy| unsafe { destroy(&mut self.handle) });
    }
}
