//! Rows that a job reads: files, or a query on an engine.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::{
    pushdown::{self, Need},
    workspace::Workspace,
};
use crate::{
    backend::{
        Connection, Effects, Engine, OpenOptions, Storage,
        tokens::{span, statements, tokenize},
    },
    cache::{
        Cache, FileState, Found,
        pattern::{Pattern, is_glob},
    },
    graph::{Context, Key},
    rows::Value,
    text::sql_string,
};

#[derive(Clone)]
pub enum Input {
    /// A normalized file, folder or glob.
    Files(String),
    Query(Arc<Query>),
}

pub struct Query {
    preamble: String,
    query: String,
    effects: Effects,
    engine: Arc<Engine>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Parquet,
    Csv,
    Json,
}

/// One file to scan.
pub(super) struct Part {
    pub path: String,
    /// What errors call it.
    pub label: String,
    pub format: Format,
}

impl Part {
    pub fn of(path: &str) -> Result<Part> {
        let name = path.to_ascii_lowercase();
        let plain = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(&name);
        let format = match Path::new(plain).extension().and_then(|extension| extension.to_str()) {
            // Spark and Trino write Parquet files with no extension.
            Some("parquet" | "parq" | "pq") | None => Format::Parquet,
            Some("csv" | "tsv" | "txt") => Format::Csv,
            Some("json" | "jsonl" | "ndjson") => Format::Json,
            Some(_) => bail!(
                "cannot tell the format of {path}: its name must end in .parquet, .csv, .tsv, .json or .jsonl"
            ),
        };
        Ok(Part { path: path.to_owned(), label: path.to_owned(), format })
    }
}

impl Input {
    /// The rows of the last statement of `sql`.
    pub fn query(sql: &str, engine: Arc<Engine>) -> Result<Input> {
        let last = statements(&tokenize(sql)).last().map(span).context("its SQL is empty")?;
        let (preamble, query) = (sql[..last.start].to_owned(), sql[last].to_owned());
        Ok(Input::Query(Arc::new(Query { preamble, query, effects: Effects::of(sql), engine })))
    }

    /// The files and globs that it names.
    pub fn reads(&self) -> Vec<String> {
        match self {
            Input::Files(pattern) => vec![pattern.clone()],
            Input::Query(query) => [query.effects.reads.files.clone(), query.engine.files()].concat(),
        }
    }

    /// `name` is what `why` calls it. With `has_max_age`, a query may read the clock and still be cached.
    pub(super) fn describe(&self, key: &mut Key, name: &str, has_max_age: bool) -> Result<()> {
        let query = match self {
            Input::Files(pattern) => {
                key.define(name, pattern);
                return key.input(pattern);
            }
            Input::Query(query) => query,
        };
        key.define(name, &query.preamble);
        key.define(name, &query.query);
        query.engine.describe_live(key, has_max_age, &query.effects, has_max_age);
        query.effects.reads.describe(key, has_max_age);
        if (query.effects.volatile || query.engine.seed.volatile) && !has_max_age {
            key.unknowable(format!(
                "{name} reads the clock or draws random numbers; give it a `max_age` to cache it"
            ));
        }
        Ok(())
    }

    /// Its files in order. A query is run into files in the workspace, which errors call `label`, and a server
    /// gives only the rows that are needed. Outside a job there is no `context`, so no timeout and no retry.
    pub(super) fn parts(
        &self,
        (cache, context): (&Cache, Option<&Context>),
        workspace: &mut Workspace,
        label: &str,
        need: Option<&Need>,
    ) -> Result<Parts> {
        let Query { preamble, query, effects, engine } = match self {
            Input::Files(pattern) => {
                let files =
                    data_files(pattern, cache)?.iter().map(|(path, _)| Part::of(path)).collect::<Result<_>>();
                return Ok(Parts { files: files?, ..Parts::default() });
            }
            Input::Query(query) => &**query,
        };
        let server = engine.backend.server();
        let mut download = |connection: &mut dyn Connection| {
            connection.execute(preamble)?;
            let mut to = Download {
                connection,
                folder: workspace.folder().to_owned(),
                label,
                files: Vec::new(),
                rows: 0,
            };
            let obstacle = match server.zip(need) {
                Some((server, need)) => pushdown::download(server.flavor(), query, need, workspace, &mut to)?,
                None => to.fetch(query).map(|()| None)?,
            };
            let warning = obstacle.map(|why| format!("every row of {label} was fetched, because {why}"));
            Ok(Parts { files: to.files, fetched: server.map(|_| to.rows), warning })
        };
        let only_reads = !effects.writes && !engine.seed.queries_matter;
        let options = OpenOptions { only_reads, storage: Storage::Live, ..OpenOptions::default() };
        let parts = match context {
            Some(context) => engine.work(context, &options, download),
            None if effects.writes && server.is_some() => Err(anyhow!("it writes on a server")),
            None => download(&mut *engine.backend.open(&options)?.connect()?),
        };
        parts.with_context(|| label.to_owned())
    }
}

#[derive(Default)]
pub(super) struct Parts {
    pub files: Vec<Part>,
    /// How many rows came from a server.
    pub fetched: Option<i64>,
    /// That more came than were needed, and why.
    pub warning: Option<String>,
}

/// The results of queries, each in a Parquet file.
pub(super) struct Download<'a> {
    pub connection: &'a mut dyn Connection,
    folder: PathBuf,
    label: &'a str,
    files: Vec<Part>,
    rows: i64,
}

impl Download<'_> {
    pub fn fetch(&mut self, query: &str) -> Result<()> {
        let path =
            self.folder.join(format!("{:x}.parquet", fastrand::u64(..))).to_string_lossy().into_owned();
        let copy = |rows: &str| format!("COPY ({rows}) TO {} (FORMAT parquet)", sql_string(&path));
        if let [Value::Int(rows)] = self.connection.export(query, &|rows| rows, &copy)?.rows.concat()[..] {
            self.rows += rows;
        }
        self.files.push(Part { path, label: self.label.to_owned(), format: Format::Parquet });
        Ok(())
    }
}

/// The files at a path, sorted. In a folder or a glob, names that start with `.` or `_` hold no data.
pub(super) fn data_files(pattern: &str, cache: &Cache) -> Result<Vec<(String, FileState)>> {
    let look = |path: &str| cache.files.look(path).with_context(|| format!("cannot read {path}"));
    match look(pattern)? {
        Found::File(state) => return Ok(vec![(pattern.to_owned(), state)]),
        Found::Special => bail!("{pattern} is not a regular file"),
        Found::Nothing if !is_glob(pattern) => bail!("{pattern} does not exist"),
        _ => {}
    }
    let (all, mut files) = (Pattern::new(pattern)?, Vec::new());
    for path in cache.files.list(pattern)? {
        let mut below =
            path.strip_prefix(all.base()).filter(|_| all.base() != ".").unwrap_or(&path).split('/');
        if !below.any(|name| name.starts_with(['.', '_']) && !name.contains('='))
            && let Found::File(state) = look(&path)?
        {
            files.push((path, state));
        }
    }
    ensure!(!files.is_empty(), "{pattern} holds no data file");
    Ok(files)
}
