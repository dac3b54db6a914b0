//! The `sql` target: SQL whose last query is written to the target's outputs.

use std::{path::Path, sync::Arc};

use anyhow::{Result, bail};

use crate::{
    backend::{
        Effects, Engine, OpenOptions, Storage,
        tokens::{span, statements, tokenize},
    },
    cache::pattern::is_within,
    graph::{Context, Job, Key, Outcome},
    shell::Environment,
    text::sql_string,
};

pub struct SqlTarget {
    /// Runs as it is.
    preamble: String,
    /// The last query, if any output is to be written from it.
    query: String,
    /// Each output that rowmake writes, with its COPY options.
    copies: Vec<(String, &'static str)>,
    /// An output that is the database in which the SQL runs.
    database: Option<String>,
    effects: Effects,
    has_max_age: bool,
    inputs: Vec<String>,
    engine: Arc<Engine>,
    environment: Arc<Environment>,
}

enum Format {
    Copy(&'static str),
    Database,
}

fn format_of(output: &str) -> Option<Format> {
    let name = output.to_ascii_lowercase();
    let plain = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(&name);
    Some(match Path::new(plain).extension()?.to_str()? {
        "parquet" => Format::Copy("FORMAT parquet"),
        "csv" => Format::Copy("FORMAT csv, HEADER"),
        "tsv" => Format::Copy("FORMAT csv, HEADER, DELIMITER '\t'"),
        "json" => Format::Copy("FORMAT json, ARRAY"),
        "jsonl" | "ndjson" => Format::Copy("FORMAT json"),
        "duckdb" | "ddb" | "db" => Format::Database,
        _ => return None,
    })
}

/// The options with which COPY writes a file of this name, if its extension is a format of rows.
pub fn copy_options(output: &str) -> Option<&'static str> {
    if let Format::Copy(options) = format_of(output)? { Some(options) } else { None }
}

impl SqlTarget {
    pub fn new(
        sql: &str,
        inputs: Vec<String>,
        outputs: &[String],
        has_max_age: bool,
        engine: Arc<Engine>,
        environment: Arc<Environment>,
    ) -> Result<SqlTarget> {
        let mut effects = Effects::of(sql);
        let (mut copies, mut database) = (Vec::new(), None);
        for output in outputs.iter().map(|output| output.trim_end_matches('/')) {
            let is_own = |path: &String| is_within(path.strip_suffix(".wal").unwrap_or(path), output);
            let named_in_sql = effects.reads.files.iter().any(is_own);
            effects.reads.files.retain(|path| !is_own(path));
            match format_of(output) {
                _ if named_in_sql => {}
                Some(Format::Copy(options)) => copies.push((output.to_owned(), options)),
                Some(Format::Database) if engine.backend.server().is_some() => {
                    bail!("a server cannot write {output}; end its name in .parquet")
                }
                Some(Format::Database) if database.is_none() && engine.backend.seed_file().is_none() => {
                    database = Some(output.to_owned());
                }
                Some(Format::Database) => bail!("to write {output} here, ATTACH it in the SQL"),
                None => bail!(
                    "cannot tell the format of {output}: end it in .parquet, .csv, .tsv, .json, .jsonl or .duckdb, \
                     or write it with COPY in the SQL"
                ),
            }
        }
        let Some(last) = statements(&tokenize(sql)).last().map(span) else { bail!("its SQL is empty") };
        let (preamble, query) = if copies.is_empty() { (sql, "") } else { (&sql[..last.start], &sql[last]) };
        let (preamble, query) = (preamble.to_owned(), query.to_owned());
        Ok(SqlTarget { preamble, query, copies, database, effects, has_max_age, inputs, engine, environment })
    }

    /// The files and globs that its SQL names.
    pub fn reads(&self) -> Vec<String> {
        [self.effects.reads.files.clone(), self.engine.files()].concat()
    }

    fn copy_statements(&self, query: &str) -> String {
        let copy = |source: &str, (path, options): &(String, &str)| {
            format!("COPY {source} TO {} ({options});", sql_string(path))
        };
        match &self.copies[..] {
            [] => String::new(),
            [only] => copy(&format!("({query})"), only),
            // The query runs once, so that all outputs hold the same rows.
            all => {
                format!("CREATE TEMP TABLE rowmake_result AS FROM ({query});")
                    + &all.iter().map(|output| copy("rowmake_result", output)).collect::<String>()
            }
        }
    }
}

impl Job for SqlTarget {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let vouched = !self.inputs.is_empty() || self.has_max_age;
        key.name_unless_it_has_outputs();
        key.define("the SQL", &self.preamble);
        key.define("the SQL", &self.query);
        self.engine.describe_live(key, vouched, &self.effects, self.has_max_age);
        self.environment.describe(key);
        self.inputs.iter().try_for_each(|input| key.input(input))?;
        self.effects.reads.describe(key, vouched);
        if (self.effects.volatile || self.engine.seed.volatile) && !self.has_max_age {
            key.unknowable("it reads the clock or draws random numbers; give it a `max_age` to cache it");
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let file = |path: &String| Storage::File { path: path.into(), read_only: false };
        let options = OpenOptions {
            only_reads: !self.effects.writes && !self.engine.seed.queries_matter,
            storage: self.database.as_ref().map_or(Storage::Live, file),
            settings: self.environment.engine_settings(),
            ..OpenOptions::default()
        };
        self.engine.work(context, &options, |connection| {
            connection.execute(&self.preamble)?;
            if !self.query.is_empty() {
                connection.export(&self.query, &|rows| rows, &|rows| self.copy_statements(rows))?;
            }
            Ok(Outcome::default())
        })
    }
}
