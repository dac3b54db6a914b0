//! DuckDB's `require` lines.

use crate::backend::Connection;

/// These name no extension. Those not listed in `is_met` hold on any ordinary build.
const CONDITIONS: [&str; 23] = [
    "windows",
    "notwindows",
    "mingw",
    "notmingw",
    "notmusl",
    "64bit",
    "longdouble",
    "vector_size",
    "exact_vector_size",
    "block_size",
    "ram",
    "disk_space",
    "allow_unsigned_extensions",
    "vacuum_rebuild_indexes",
    "no_extension_autoloading",
    "skip_reload",
    "noforcestorage",
    "no_force_storage",
    "nothreadsan",
    "strinline",
    "no_alternative_verify",
    "no_latest_storage",
    "no_vector_verification",
];
const VECTOR_SIZE: u64 = 2048;

pub(super) fn extension(words: &[String]) -> Option<&str> {
    words.first().map(String::as_str).filter(|name| !CONDITIONS.contains(&name.to_lowercase().as_str()))
}

/// The answer, if it depends on the machine and not on the engine.
pub(super) fn of_machine(words: &[String]) -> Option<bool> {
    let has = |available: u64| {
        words[1..].concat().parse::<bytesize::ByteSize>().is_ok_and(|needed| needed.as_u64() <= available)
    };
    match words.first()?.to_lowercase().as_str() {
        "windows" | "mingw" => Some(false),
        "notmusl" => Some(!cfg!(target_env = "musl")),
        "64bit" => Some(cfg!(target_pointer_width = "64")),
        "longdouble" => Some(!cfg!(all(target_os = "macos", target_arch = "aarch64"))),
        // SAFETY: `sysconf` only reads.
        "ram" => Some(has(
            unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) } as u64,
        )),
        "disk_space" => Some(
            rustix::fs::statvfs(std::env::temp_dir()).is_ok_and(|disk| has(disk.f_bavail * disk.f_frsize)),
        ),
        _ => None,
    }
}

pub(super) fn is_met(words: &[String], connection: &mut dyn Connection) -> bool {
    if let Some(name) = extension(words) {
        return connection.execute(&format!("LOAD {}", crate::text::sql_identifier(name))).is_ok();
    }
    let number = words.get(1).and_then(|word| word.parse::<u64>().ok());
    let mut setting = |name: &str| {
        let table = connection.query(&format!("SELECT current_setting('{name}')")).ok()?;
        Some(table.rows.first()?.first()?.to_string())
    };
    of_machine(words).unwrap_or_else(|| match words[0].to_lowercase().as_str() {
        "vector_size" => number.is_some_and(|size| size <= VECTOR_SIZE),
        "exact_vector_size" => number == Some(VECTOR_SIZE),
        "block_size" => setting("default_block_size").as_ref() == words.get(1),
        "no_extension_autoloading" => {
            setting("autoload_known_extensions").is_none_or(|value| value == "false")
        }
        name @ ("allow_unsigned_extensions" | "vacuum_rebuild_indexes") => {
            setting(name).is_some_and(|value| !["false", "0"].contains(&value.as_str()))
        }
        _ => true,
    })
}
