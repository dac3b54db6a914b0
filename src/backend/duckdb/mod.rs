//! DuckDB, in process, through its C API.

mod connection;
mod decode;
mod ffi;
#[cfg(not(feature = "bundled"))]
mod library;
mod sandbox;

use std::{
    fs,
    path::{Path, PathBuf},
    ptr,
    sync::Arc,
};

use duckdb::v2 as sys;
use tempfile::TempDir;

pub use self::sandbox::Sandbox;
use self::{
    connection::DuckConnection,
    ffi::{Owned, call, out, owned, text},
};
use super::{Backend, Connection, Database, EngineError, OpenOptions, Storage};

/// Settings that are fixed, or costly to change, once an instance runs. The rest need a running one.
const START_SETTINGS: [&str; 9] = [
    "access_mode",
    "allow_community_extensions",
    "allow_unsigned_extensions",
    "autoinstall_known_extensions",
    "autoload_known_extensions",
    "custom_user_agent",
    "storage_compatibility_version",
    "temp_directory",
    "threads",
];

#[derive(Debug, Clone, Default)]
pub struct DuckDb {
    /// A user's database that tests start from and never change.
    pub path: Option<String>,
    pub settings: Vec<(String, String)>,
}

/// The one version that is loaded, since the C API changes even between patch releases.
pub const VERSION: &str = concat!("v", env!("ROWMAKE_DUCKDB_VERSION"));

/// The files that `LOAD name` could load. There are none for an extension that is built in.
pub fn installed_extension(name: &str) -> Vec<String> {
    let Some(home) = dirs::home_dir() else { return Vec::new() };
    let platforms =
        fs::read_dir(home.join(".duckdb/extensions").join(VERSION)).into_iter().flatten().flatten();
    platforms.map(|platform| format!("{}/{name}.duckdb_extension", platform.path().display())).collect()
}

impl Backend for DuckDb {
    fn kind(&self) -> &'static str {
        "duckdb"
    }

    fn identity(&self) -> String {
        format!("duckdb {VERSION} {:?} {:?}", self.path, self.settings)
    }

    fn seed_file(&self) -> Option<&str> {
        self.path.as_deref()
    }

    fn seed_definitions(&self) -> Result<String, EngineError> {
        let sql = "SELECT sql FROM duckdb_views() WHERE NOT internal UNION ALL
                   SELECT 'CREATE MACRO m() AS ' || macro_definition FROM duckdb_functions()
                   WHERE NOT internal AND macro_definition IS NOT NULL";
        let table =
            self.open(&OpenOptions { only_reads: true, ..OpenOptions::default() })?.connect()?.query(sql)?;
        Ok(table.rows.iter().flatten().map(|definition| format!("{definition};\n")).collect())
    }

    fn open(&self, options: &OpenOptions) -> Result<Box<dyn Database>, EngineError> {
        let (file, read_only, copy) = match (&options.storage, &self.path) {
            (Storage::File { path, read_only }, _) => (Some(path.clone()), *read_only, None),
            (Storage::Seeded | Storage::Live, Some(seed)) if options.only_reads => {
                (Some(PathBuf::from(seed)), true, None)
            }
            (Storage::Seeded | Storage::Live, Some(seed)) => {
                let (folder, file) = private_copy(Path::new(seed))
                    .map_err(|error| EngineError::new(format!("cannot copy the database {seed}: {error}")))?;
                (Some(file), false, Some(folder))
            }
            _ => (None, false, None),
        };
        let mut settings = vec![
            ("autoinstall_known_extensions", "false"),
            ("autoload_known_extensions", "false"),
            ("TimeZone", "UTC"),
        ];
        // DuckDB makes this folder only if it spills. Its default is shared by all, in the user's project.
        let spill = std::env::temp_dir().join(format!("rowmake-spill-{:016x}", fastrand::u64(..)));
        let spill = spill.to_string_lossy();
        if !matches!(options.storage, Storage::File { .. }) {
            settings.push(("temp_directory", &spill));
        }
        if options.single_threaded {
            settings.push(("threads", "1"));
        }
        if read_only {
            settings.push(("access_mode", "read_only"));
        }
        for (name, value) in self.settings.iter().chain(&options.settings) {
            settings.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
            settings.push((name, value));
        }
        let instance = Arc::new(Instance::open(file.as_deref(), &settings, copy)?);
        let Some(sandbox) = options.sandbox.clone() else { return Ok(Box::new(instance)) };
        instance.connect()?.execute(&sandbox.locks())?;
        Ok(Box::new(Confined(instance, Arc::new(sandbox))))
    }
}

/// The copy keeps the file's name, which is also the database's name in SQL.
fn private_copy(seed: &Path) -> std::io::Result<(TempDir, PathBuf)> {
    let folder = tempfile::Builder::new().prefix("rowmake-db-").tempdir()?;
    let file = folder.path().join(seed.file_name().unwrap_or_default());
    // Not `fs::copy`, which would carry over a read-only mode.
    let copy = |from: &Path, to: &Path| std::io::copy(&mut fs::File::open(from)?, &mut fs::File::create(to)?);
    copy(seed, &file)?;
    let log = seed.with_added_extension("wal");
    if log.exists() {
        copy(&log, &file.with_added_extension("wal"))?;
    }
    Ok((folder, file))
}

/// Fields drop in order: the instance, its environment, then its files.
struct Instance {
    handle: Owned<sys::duckdb_v2_instance_handle>,
    _environment: Owned<sys::duckdb_v2_environment_handle>,
    _copy: Option<TempDir>,
}

// SAFETY: DuckDB lets any thread connect to an instance, and that is all that is done with one.
unsafe impl Send for Instance {}
unsafe impl Sync for Instance {}

impl Instance {
    fn open(
        file: Option<&Path>,
        settings: &[(&str, &str)],
        copy: Option<TempDir>,
    ) -> Result<Self, EngineError> {
        // An environment of its own lets several instances read one file.
        let environment = owned!(out!(duckdb_v2_environment_create())?, duckdb_v2_environment_destroy);
        let (at_start, afterwards): (Vec<_>, Vec<_>) = settings
            .iter()
            .copied()
            .partition(|(name, _)| START_SETTINGS.contains(&name.to_lowercase().as_str()));
        let (names, values): (Vec<_>, Vec<_>) =
            at_start.iter().map(|(name, value)| (text(name), text(value))).unzip();
        let count = names.len() as u64;
        let handle = out!(duckdb_v2_instance_create_with_options(
            *environment,
            names.as_ptr(),
            values.as_ptr(),
            count
        ))?;
        let handle = owned!(handle, duckdb_v2_instance_destroy);
        let path = file.map_or(":memory:".into(), Path::to_string_lossy);
        call!(duckdb_v2_instance_attach(*handle, ptr::null(), &text(&path), ptr::null_mut(), true))?;
        let config = out!(duckdb_v2_instance_get_config(*handle))?;
        for (name, value) in afterwards {
            let scope = sys::DUCKDB_V2_SETTING_SCOPE::DUCKDB_V2_SETTING_SCOPE_GLOBAL;
            call!(duckdb_v2_config_set_option_text(config, &text(name), &text(value), scope))?;
        }
        Ok(Instance { handle, _environment: environment, _copy: copy })
    }
}

impl Database for Arc<Instance> {
    fn connect(&self) -> Result<Box<dyn Connection>, EngineError> {
        Ok(Box::new(DuckConnection::open(self.clone(), None)?))
    }
}

struct Confined(Arc<Instance>, Arc<Sandbox>);

impl Database for Confined {
    fn connect(&self) -> Result<Box<dyn Connection>, EngineError> {
        Ok(Box::new(DuckConnection::open(self.0.clone(), Some(self.1.clone()))?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        backend::Cells,
        rows::{Shape, render_row},
    };

    fn connect() -> Box<dyn Connection> {
        DuckDb::default().open(&OpenOptions::default()).unwrap().connect().unwrap()
    }

    #[test]
    fn decodes_flat_and_nested_values() {
        let table = connect()
            .query(
                "SELECT 1::TINYINT, 18446744073709551615::UBIGINT, 1.50, 0.1::FLOAT, 'longer than twelve bytes',
                        DATE '2024-02-29', TIMESTAMPTZ '2024-01-01 10:00:00.5+02', 'infinity'::DATE, NULL,
                        [{'a': [1, NULL], 'b': 'x'}, NULL], MAP {'k': 1.5}, [1, 2]::INT[2], (1, 'y'), INTERVAL 1 DAY",
            )
            .unwrap();
        assert_eq!(
            render_row(&table.rows[0]).replace('\t', " | "),
            "1 | 18446744073709551615 | 1.50 | 0.1 | longer than twelve bytes | 2024-02-29 | \
             2024-01-01T08:00:00.5 | infinity | NULL | [{\"a\":[1,null],\"b\":\"x\"},null] | {\"k\":1.5} | \
             [1,2] | [1,\"y\"] | 1 day"
        );
        assert_eq!(table.columns[2].type_name, "DECIMAL(3,2)");
    }

    #[test]
    fn engine_text_follows_the_session() {
        let sql = "SET TimeZone = 'Asia/Tokyo'; SELECT [TIMESTAMPTZ '2024-01-01 00:00:00+00']";
        let tables = connect().query_each(sql, Cells::EngineText).unwrap();
        assert_eq!(render_row(&tables[1].rows[0]), "['2024-01-01 09:00:00+09']");
    }

    #[test]
    fn tells_changed_rows_from_a_result_set() {
        let sql =
            "CREATE TABLE t(i INT, j INT); INSERT INTO t VALUES (1, 1), (2, 2); PIVOT t ON i USING sum(j)";
        let tables = connect().query_each(sql, Cells::Typed).unwrap();
        let shapes: Vec<_> = tables.iter().map(|table| table.shape).collect();
        assert_eq!(shapes, [Shape::Nothing, Shape::Changed, Shape::Rows]);
        assert_eq!(render_row(&tables[2].rows[0]), "1\t2");
    }

    #[test]
    fn rows_span_chunks_and_errors_keep_their_text() {
        let mut connection = connect();
        let table = connection.query("SELECT [i, i], 7 FROM range(5000) t(i) WHERE i % 2 = 1").unwrap();
        assert_eq!(render_row(&table.rows[2499]), "[4999,4999]\t7");
        assert!(connection.query("SELECT nope").unwrap_err().message.starts_with("Binder Error"));
    }
}
