//! Making suites out of public benchmarks.

mod from_sqlite;
mod spider;
mod tpch;

use std::{collections::BTreeMap, fmt::Write, fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

pub use self::{spider::spider, tpch::tpch};
use super::{
    ForeignKey, Profile, SUITES_FOLDER, Schema, TableSchema, check_name,
    manifest::{Manifest, TaskEntry},
    quoted_table,
    scratch::Scratch,
};
use crate::{
    backend::{Backend, Connection, OpenOptions, duckdb::DuckDb},
    graph::{Cancel, Stop, Watch},
    rows::{Table, Value, render_row},
    text::{sql_identifier, sql_string},
};

/// The key that is added to a table in which no declared one holds.
const ROW_ID: &str = "row_id";

pub struct Destination<'a> {
    pub name: &'a str,
    /// Whether a suite of that name may be replaced.
    pub replace: bool,
    pub data_folder: &'a Path,
    pub cancel: &'a Cancel,
}

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub folder: String,
    pub imported: usize,
    pub left_out: Vec<LeftOut>,
    /// The tables in which no declared key held.
    pub given_row_ids: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub task: String,
    pub sql: String,
    pub reason: String,
}

/// A suite in the making. Nothing is in `benchmarks/` until it is finished.
struct Draft<'a> {
    destination: Destination<'a>,
    _watch: Watch,
    connection: Box<dyn Connection>,
    scratch: Scratch,
    schema: Schema,
    manifest: Manifest,
    setup: String,
    questions: String,
    solutions: String,
    report: Imported,
}

impl<'a> Draft<'a> {
    fn new(destination: Destination<'a>) -> Result<Draft<'a>> {
        check_name("a suite", destination.name)?;
        let folder = format!("{SUITES_FOLDER}/{}", destination.name);
        ensure!(
            destination.replace || !Path::new(&folder).exists(),
            "{folder} exists; give another --name, or --force to replace it"
        );
        let options = OpenOptions { single_threaded: true, ..OpenOptions::default() };
        let dataset = format!("{}_data", destination.name);
        let connection = DuckDb::default().open(&options)?.connect()?;
        Ok(Draft {
            _watch: destination.cancel.watch(None, connection.interrupter()),
            connection,
            scratch: Scratch::new(destination.data_folder)?,
            schema: Schema::default(),
            setup: format!("# {dataset}\n# depends:\n"),
            manifest: Manifest { dataset, ..Manifest::default() },
            questions: String::new(),
            solutions: String::new(),
            report: Imported { folder, ..Imported::default() },
            destination,
        })
    }

    fn check_cancel(&self) -> Result<(), Stop> {
        if self.destination.cancel.is_set() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> Result<std::path::PathBuf> {
        let path = self.scratch.path().join("suite").join(file);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(fs::write(&path, contents).map(|()| path)?)
    }

    fn add_database(&mut self, name: &str) -> Result<()> {
        let create = format!("CREATE SCHEMA {}", sql_identifier(name));
        writeln!(self.setup, "statement ok\n{create}\n")?;
        Ok(self.connection.execute(&create)?)
    }

    /// Its key is the first of `keys` that is unique and never NULL, or else a new row id.
    fn add_table(&mut self, name: &str, rows: &str, keys: &[Vec<String>]) -> Result<()> {
        self.check_cancel()?;
        let table = quoted_table(name);
        self.connection
            .execute(&format!("CREATE TABLE {table} AS {rows}"))
            .with_context(|| format!("cannot load {name}"))?;
        let mut holds = |key: &&Vec<String>| {
            let repeats = self.connection.query(&super::schema::key_faults(name, key));
            !key.is_empty() && repeats.is_ok_and(|found| found.rows == [[Value::Int(0)]])
        };
        let key = keys.iter().find(&mut holds).cloned();
        let mut columns = self.connection.query(&format!("FROM {table} LIMIT 0"))?.columns;
        let primary_key = match key {
            Some(key) => key,
            None => {
                let mut id = ROW_ID.to_owned();
                while columns.iter().any(|column| column.name.eq_ignore_ascii_case(&id)) {
                    id.push('_');
                }
                let numbered = format!("SELECT *, row_number() OVER () AS {id} FROM {table}");
                self.connection.execute(&format!("CREATE OR REPLACE TABLE {table} AS {numbered}"))?;
                columns = self.connection.query(&format!("FROM {table} LIMIT 0"))?.columns;
                self.report.given_row_ids.push(name.to_owned());
                vec![id]
            }
        };
        let plain = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let file = format!("data/{:03}_{plain}.parquet", self.schema.tables.len() + 1);
        let draft = self.write(&file, "")?;
        self.connection
            .execute(&format!("COPY {table} TO {} (FORMAT parquet)", sql_string(&draft.to_string_lossy())))?;
        let path = sql_string(&format!("{}/{file}", self.report.folder));
        writeln!(self.setup, "statement ok\nCREATE TABLE {table} AS FROM read_parquet({path})\n")?;
        let columns = columns.into_iter().map(|column| (column.name, column.type_name)).collect();
        self.schema
            .tables
            .insert(name.to_owned(), TableSchema { columns, primary_key, ..TableSchema::default() });
        Ok(())
    }

    /// It is left out unless it refers to the key that holds.
    fn add_foreign_key(&mut self, child: &str, columns: Vec<String>, parent: &str, references: Vec<String>) {
        let holds = self.schema.tables.get(parent).is_some_and(|parent| parent.primary_key == references);
        let key = ForeignKey { columns, table: parent.to_owned(), references };
        if let Some(child) =
            self.schema.tables.get_mut(child).filter(|child| holds && !child.foreign_keys.contains(&key))
        {
            child.foreign_keys.push(key);
        }
    }

    fn add_task(
        &mut self,
        number: usize,
        title: &str,
        body: &str,
        database: Option<&str>,
        sql: &str,
        table: &Table,
    ) -> Result<()> {
        let snippet = format!("{}_t{number}_sql", self.destination.name);
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        writeln!(self.questions, "{}\n", format!("# T{number}. {title}\n\n{body}").trim_end())?;
        let (dataset, letters) = (&self.manifest.dataset, "T".repeat(table.columns.len()));
        writeln!(
            self.solutions,
            "# {snippet}\n# depends: {dataset}\n# language: sql\nquery {letters} rowsort\n{sql}\n----"
        )?;
        table.rows.iter().try_for_each(|row| writeln!(self.solutions, "{}", render_row(row)))?;
        self.solutions.push('\n');
        self.manifest.tasks.push(TaskEntry {
            id: format!("T{number}"),
            difficulty: None,
            database: database.map(str::to_owned),
            tags: Vec::new(),
            solutions: BTreeMap::from([(Profile::Sql, snippet)]),
        });
        Ok(self.check_cancel()?)
    }

    fn finish(mut self, notes: &str, credit: &str) -> Result<Imported> {
        self.report.imported = self.manifest.tasks.len();
        if let (0, first) = (self.report.imported, self.report.left_out.first()) {
            anyhow::bail!(
                "no query could be imported{}",
                first.map(|it| format!("; {}: {}", it.task, it.reason)).unwrap_or_default()
            );
        }
        let mut source = format!("# Source\n\n{credit}\n");
        for LeftOut { task, sql, reason } in &self.report.left_out {
            write!(source, "\nLeft out: {task}, because {reason}\n\n    {sql}\n")?;
        }
        for (file, text) in [
            ("benchmark.yaml", serde_yaml::to_string(&self.manifest)?.as_str()),
            ("context/data_schema.yaml", &serde_yaml::to_string(&self.schema)?),
            ("context/data_notes.md", notes),
            ("questions.md", &self.questions),
            ("data.slt", &self.setup),
            ("solutions.slt", &self.solutions),
            ("SOURCE.md", &source),
        ] {
            self.write(file, text)?;
        }
        let folder = &self.report.folder;
        fs::create_dir_all(SUITES_FOLDER)?;
        if Path::new(folder).exists() {
            fs::rename(folder, self.scratch.path().join("replaced"))?;
        }
        fs::rename(self.scratch.path().join("suite"), folder)
            .with_context(|| format!("cannot write {folder}"))?;
        Ok(self.report)
    }
}
