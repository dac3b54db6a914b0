//! DuckDB, in process, through its C API.

mod connection;
mod decode;
mod ffi;
mod instance;
#[cfg(not(feature = "bundled"))]
mod library;
mod sandbox;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use tempfile::TempDir;

pub use self::sandbox::Sandbox;
use self::{
    connection::DuckConnection,
    instance::{Instance, Recipe},
};
use super::{Backend, Connection, Database, EngineError, OpenOptions, Storage};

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
        let recipe = Recipe {
            settings: settings.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            locks: options.sandbox.as_ref().map(Sandbox::locks),
            spills_privately: !matches!(options.storage, Storage::File { .. }),
        };
        let instance = Instance::open(recipe, file.as_deref(), copy, options.second_hand)?;
        Ok(Box::new(Opened(instance, options.sandbox.clone().map(Arc::new))))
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

struct Opened(Arc<Instance>, Option<Arc<Sandbox>>);

impl Database for Opened {
    fn connect(&self) -> Result<Box<dyn Connection>, EngineError> {
        Ok(Box::new(DuckConnection::open(self.0.clone(), self.1.clone())?))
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
    fn an_engine_is_passed_on_with_nothing_of_its_last_user() {
        // A setting of its own keeps other tests' engines out of this one's.
        let settings = vec![("custom_user_agent".to_owned(), "passed on".to_owned())];
        let run = |second_hand: bool, sql: &str| {
            let options = OpenOptions { second_hand, settings: settings.clone(), ..OpenOptions::default() };
            let table = DuckDb::default().open(&options).unwrap().connect().unwrap().query(sql);
            table.map(|table| Vec::from_iter(table.rows.iter().map(|row| render_row(row))))
        };
        let oid = |second_hand| run(second_hand, "SELECT max(database_oid) FROM duckdb_databases()").unwrap();
        let (new, setup) =
            (oid(false), "CREATE SCHEMA s; CREATE TABLE t(i INT); CREATE TEMP MACRO m() AS 1; BEGIN");
        run(true, setup).unwrap();
        run(true, setup).unwrap();
        assert_eq!(oid(false), new);
        assert_ne!(oid(true), new, "it has served before");
        for trace in
            ["SET GLOBAL threads = 1", "ATTACH ':memory:' AS other", "FROM enable_logging()", "DETACH memory"]
        {
            let _ = run(true, trace);
            assert_eq!(oid(true), new, "{trace}");
        }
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
