//! SQL logic tests: an unchanged rerun beside a cold run, and a cold run beside the `sqllogictest` crate.

use std::{path::Path, process::Command, time::Duration};

use anyhow::Result;
use rowmake::{
    backend::{Backend, Cells, Connection, EngineError, OpenOptions, duckdb::DuckDb},
    rows::{DataType, Shape, Value},
};
use sqllogictest::{DBOutput, DefaultColumnType, Runner};

use crate::measure::{compare, median, print_ratio, rowmake, shared, time};

/// Makes this benchmark's own executable the peer, so that both sides pay for starting a process.
pub const AS_THE_CRATE: &str = "--as-the-crate";

fn run(tests: &Path, folder: &Path) -> Result<Duration> {
    time(rowmake(folder, &["slt", "--cache-dir", "cache"]).arg(tests))
}

pub fn unchanged_rerun() -> Result<()> {
    let (tests, folder) = (shared("data/slt/duckdb")?, tempfile::tempdir()?);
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
        let peer = || time(Command::new(std::env::current_exe()?).arg(AS_THE_CRATE).arg(&file));
        compare(
            &format!("cold {name}"),
            5,
            || run(&file, tempfile::tempdir()?.path()),
            "sqllogictest",
            peer,
        )?;
    }
    Ok(())
}

/// The crate on the same DuckDB and driver, with DuckDB's stock number of threads.
pub fn run_with_the_crate(file: &str) -> Result<()> {
    let settings = [("integer_division", "true"), ("default_null_order", "nulls_first_on_asc_last_on_desc")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let database = DuckDb::default().open(&OpenOptions { settings, ..OpenOptions::default() })?;
    let mut runner = Runner::new(|| std::future::ready(database.connect().map(Driver)));
    runner.with_hash_threshold(8);
    runner.add_label("postgresql");
    runner.run_script("control resultmode valuewise")?;
    Ok(runner.run_file(file)?)
}

struct Driver(Box<dyn Connection>);

impl sqllogictest::DB for Driver {
    type Error = EngineError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, EngineError> {
        let table = self.0.query_each(sql, Cells::EngineText)?.pop().unwrap_or_default();
        if table.shape != Shape::Rows {
            return Ok(DBOutput::StatementComplete(0));
        }
        // The crate does not show a driver the type letters. These files ask for every number as `I`.
        let cell = |(value, column): (&Value, &rowmake::rows::Column)| match (
            value.as_str().map(str::parse::<f64>),
            &column.data_type,
        ) {
            (Some(Ok(number)), DataType::Double | DataType::Decimal) => (number as i64).to_string(),
            _ => value.to_cell(),
        };
        let rows = table.rows.iter().map(|row| row.iter().zip(&table.columns).map(cell).collect()).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; table.columns.len()], rows })
    }
}
