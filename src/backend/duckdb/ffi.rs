//! The calling conventions of DuckDB's C API, written once.
//!
//! The macros are the only way this driver calls DuckDB. They are sound as long as each handle passed is
//! held by an [`Owned`] or borrowed from one that is still in scope.

use std::{ops::Deref, ptr};

use duckdb::v2::{self as sys, DUCKDB_V2_ERROR as Status};

use crate::backend::EngineError;

/// Calls a function whose last parameter receives the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        let mut error = std::ptr::null_mut();
        let status = unsafe { duckdb::v2::$function($($argument,)* &mut error) };
        $crate::backend::duckdb::ffi::check(status, error)
    }};
}

/// Calls a function whose last two parameters receive its result and the error.
macro_rules! out {
    ($function:ident($($argument:expr),*) $(-> $result:ty)?) => {{
        let mut result = std::mem::MaybeUninit$(::<$result>)?::zeroed();
        $crate::backend::duckdb::ffi::call!($function($($argument,)* result.as_mut_ptr()))
            .map(|()| unsafe { result.assume_init() })
    }};
}

pub(super) use call;
pub(super) use out;

pub(super) fn check(status: Status, error: sys::duckdb_v2_error_info_handle) -> Result<(), EngineError> {
    if status == Status::DUCKDB_V2_ERROR_NONE {
        return Ok(());
    }
    let error = Owned::new(error, sys::duckdb_v2_error_info_destroy);
    let mut message = sys::duckdb_v2_str { ptr: ptr::null(), len: 0 };
    // SAFETY: DuckDB accepts a null handle here, and the text is copied before the handle is destroyed.
    unsafe { sys::duckdb_v2_error_info_get_text(*error, &mut message) };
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
    destroy: unsafe extern "C" fn(*mut H) -> Status,
}

impl<H> Owned<H> {
    pub(super) fn new(handle: H, destroy: unsafe extern "C" fn(*mut H) -> Status) -> Self {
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
        unsafe { (self.destroy)(&mut self.handle) };
    }
}
