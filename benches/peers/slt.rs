//! SQL logic tests: an unchanged rerun beside a cold run, and a cold run beside the `sqllogictest` crate.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;
use rayon::prelude::*;
use rowmake::{
    backend::{Backend, Cells, Connection, EngineError, OpenOptions, duckdb::DuckDb},
    rows::{DataType, Shape, Value},
};
use sqllogictest::{DBOutput, DefaultColumnType, Runner};

use crate::measure::{compare, copy_of_the_repository, median, print_ratio, rowmake, shared, time};

/// Makes this benchmark's own executable the peer, so that both sides pay for starting a process.
pub const AS_THE_CRATE: &str = "--as-the-crate";

fn run(tests: &[PathBuf], folder: &Path) -> Result<Duration> {
    time(rowmake(folder, &["slt", "--cache-dir", "cache"]).args(tests))
}

pub fn unchanged_rerun() -> Result<()> {
    let (tests, folder) = ([shared("data/slt/duckdb")?], tempfile::tempdir()?);
    let cold = run(&tests, folder.path())?;
    print_ratio(
        "unchanged rerun of DuckDB's 408 files",
        median(21, || run(&tests, folder.path()))?,
        "cold",
        cold,
    );
    Ok(())
}

pub fn beside_the_crate() -> Result<()> {
    for name in ["select1.test", "select2.test", "index/commute/10/slt_good_10.test"] {
        let file = shared(&format!("data/slt/sqlite/test/{name}"))?;
        compare_cold(&format!("cold {name}"), "sqlite", &[file])?;
    }
    Ok(())
}

/// Those of DuckDB's files that the crate can pass.
pub fn small_files_beside_the_crate() -> Result<()> {
    let all = walkdir::WalkDir::new(shared("data/slt/duckdb")?).sort_by_file_name().into_iter().flatten();
    let mut files: Vec<_> = all.map(walkdir::DirEntry::into_path).collect();
    files.retain(|file| {
        file.extension().is_some_and(|it| it == "test")
            && the_crate("duckdb", std::slice::from_ref(file)).is_ok()
    });
    compare_cold(&format!("cold, {} small files", files.len()), "duckdb", &files)
}

fn compare_cold(what: &str, dialect: &str, files: &[PathBuf]) -> Result<()> {
    compare(what, 5, || run(files, tempfile::tempdir()?.path()), "sqllogictest", || the_crate(dialect, files))
}

fn the_crate(dialect: &str, files: &[PathBuf]) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    time(
        Command::new(std::env::current_exe()?).current_dir(&folder).args([AS_THE_CRATE, dialect]).args(files),
    )
}

/// From saving a change to the last query of a corpus file to the end of a bare `rowmake`, for each file.
pub fn one_edit() -> Result<()> {
    let project = copy_of_the_repository()?;
    let run = || time(&mut rowmake(project.path(), &[]));
    let (cold, unchanged, mut times) = (run()?, median(11, run)?, Vec::new());
    let all = walkdir::WalkDir::new(project.path().join("corpus")).sort_by_file_name().into_iter().flatten();
    for file in all.filter(|entry| entry.file_type().is_file()) {
        let text = fs::read_to_string(file.path())?;
        // A `client` record is JSON, and takes no comment.
        if let Some((before, after)) = text.rsplit_once("\n----\n").filter(|_| !text.contains("\nclient ")) {
            fs::write(file.path(), format!("{before} -- edited\n----\n{after}"))?;
            times.push(run()?);
        }
    }
    times.sort();
    let (middle, slowest) = (times[times.len() / 2], times[times.len() - 1]);
    println!("the corpus: cold {cold:.1?}, unchanged {unchanged:.1?}");
    println!("{} edits of one snippet: median {middle:.1?}, slowest {slowest:.1?}", times.len());
    Ok(())
}

/// The crate on the same DuckDB and driver, with DuckDB's stock number of threads. Each file has a new
/// database, and each core takes files.
pub fn run_with_the_crate(as_sqlite: bool, files: &[String]) -> Result<()> {
    let settings = [("integer_division", "true"), ("default_null_order", "nulls_first_on_asc_last_on_desc")];
    let settings =
        settings.iter().filter(|_| as_sqlite).map(|(name, value)| (name.to_string(), value.to_string()));
    let options = OpenOptions { settings: settings.collect(), ..OpenOptions::default() };
    rayon::ThreadPoolBuilder::new().stack_size(rowmake::graph::STACK_BYTES).build_global()?;
    files.par_iter().with_max_len(1).try_for_each(|file| {
        let database = DuckDb::default().open(&options)?;
        let connect = || database.connect().map(|connection| Driver { connection, as_sqlite });
        let mut runner = Runner::new(|| std::future::ready(connect()));
        if as_sqlite {
            runner.with_hash_threshold(8);
            runner.add_label("postgresql");
            runner.run_script("control resultmode valuewise")?;
        }
        Ok(runner.run_file(file)?)
    })
}

struct Driver {
    connection: Box<dyn Connection>,
    as_sqlite: bool,
}

impl sqllogictest::DB for Driver {
    type Error = EngineError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, EngineError> {
        let table = self.connection.query_each(sql, Cells::EngineText)?.pop().unwrap_or_default();
        if table.shape != Shape::Rows {
            return Ok(DBOutput::StatementComplete(0));
        }
        // The crate does not show a driver the type letters. SQLite's files ask for every number as `I`.
        let cell = |(value, column): (&Value, &rowmake::rows::Column)| match (
            value.as_str().map(str::parse::<f64>),
            &column.data_type,
        ) {
            (Some(Ok(number)), DataType::Double | DataType::Decimal) if self.as_sqlite => {
                (number as i64).to_string()
            }
            _ => value.to_cell(),
        };
        let rows = table.rows.iter().map(|row| row.iter().zip(&table.columns).map(cell).collect()).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; table.columns.len()], rows })
    }
}
