//! Choosing tests with FeatureQL, in which a suite's tests are the rows of `SHOW DOCS`.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_TIMEOUT, Suite};
use crate::{
    backend::{Backend, Effects, OpenOptions, Sandbox, duckdb::DuckDb},
    cache::{BUILD, Cache, Digest, now_ms},
    featureql::{Catalog, Detail, Doc, DuckDbDialect, Session, Translation},
    graph::Cancel,
    rows::{Table, Value},
};

#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// A predicate over NAME, CATEGORY and CONTENT.
    pub predicate: Option<String>,
    /// A query that returns NAME, CONTENT and perhaps RUN.
    pub source: Option<String>,
    pub limit: Option<usize>,
}

/// A row of a `source`.
#[derive(Serialize, Deserialize)]
pub(super) struct Fetched {
    pub name: String,
    pub content: String,
    pub run: bool,
}

impl Selection {
    /// The indices of the tests to run. A `source` may add tests of its own to the suite.
    pub fn apply(&self, suite: &mut Suite, cache: &Cache) -> Result<Vec<usize>> {
        let session = || {
            let doc = |test: &super::Test| Doc::snippet(&test.name, test.content().unwrap_or_default());
            let docs: Vec<Doc> = suite.tests().iter().map(doc).collect();
            Session::private(Catalog::default(), &DuckDbDialect).with_docs(Arc::new(docs))
        };
        let mut selected: Vec<usize> = match (&self.predicate, &self.source) {
            (Some(_), Some(_)) => {
                bail!("give `where` or `source`, not both; a source has a WHERE of its own")
            }
            (None, Some(_)) if self.limit.is_some() => {
                bail!("`limit` does not go with `source`; put LIMIT in the query")
            }
            (None, None) => (0..suite.tests().len()).collect(),
            (Some(predicate), None) => {
                let session = session();
                let rows = fetch(
                    &session,
                    predicate,
                    &session.docs_where(predicate).context("in `where`")?,
                    false,
                    cache,
                );
                let rows = rows.context("in `where`")?;
                let names: FxHashSet<&str> = rows.iter().map(|row| row.name.as_str()).collect();
                (0..suite.tests().len())
                    .filter(|&index| names.contains(&*suite.tests()[index].name))
                    .collect()
            }
            (None, Some(source)) => {
                let session = session();
                let rows = fetch(
                    &session,
                    source,
                    &session.translate(source, Detail::Sql).context("in `source`")?,
                    true,
                    cache,
                );
                suite.adopt(rows.context("in `source`")?)?
            }
        };
        selected.truncate(self.limit.unwrap_or(usize::MAX));
        Ok(selected)
    }
}

/// Runs on an empty DuckDB that can read no file, whatever the tests run on. The SQL holds all its data, so
/// its rows are cached by its text.
fn fetch(
    session: &Session,
    text: &str,
    query: &Translation,
    with_content: bool,
    cache: &Cache,
) -> Result<Vec<Fetched>> {
    let backend = DuckDb::default();
    let key = Digest::of_parts(
        [BUILD, "selection", &backend.identity(), &query.sql, &with_content.to_string()].map(str::as_bytes),
    );
    if let Some((_, rows)) = cache.get(key) {
        return Ok(rows);
    }
    let sandbox = Some(Sandbox { max_rows: usize::MAX, timeout: DEFAULT_TIMEOUT, ..Sandbox::default() });
    let database = backend.open(&OpenOptions { second_hand: true, sandbox, ..OpenOptions::default() })?;
    let mut connection = database.connect()?;
    let watch = Cancel::default().watch(Some(DEFAULT_TIMEOUT), connection.interrupter());
    let table = session.execute(text, query, &mut *connection);
    watch.check()?;
    let rows = fetched(table?, with_content)?;
    let effects = Effects::of(&query.sql);
    if !effects.volatile && !effects.writes {
        let _ = cache.put(key, now_ms(), Vec::new(), &rows);
    }
    Ok(rows)
}

fn fetched(table: Table, with_content: bool) -> Result<Vec<Fetched>> {
    let column = |name: &str| table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
    let (name, content, run) = (column("NAME"), column("CONTENT"), column("RUN"));
    ensure!(
        name.is_some() && (content.is_some() || !with_content),
        "it must return NAME and CONTENT, as SHOW DOCS (INCLUDE (CONTENT)) does"
    );
    let row = |row: &Vec<Value>| {
        let text = |at: Option<usize>| at.map_or(Some(""), |at| row[at].as_str()).map(str::to_owned);
        let (name, content) =
            text(name).zip(text(content)).context("NAME and CONTENT must be text, and not NULL")?;
        match run.map(|at| &row[at]) {
            None | Some(Value::Bool(true)) => Ok(Fetched { name, content, run: true }),
            Some(Value::Bool(false) | Value::Null) => Ok(Fetched { name, content, run: false }),
            Some(_) => bail!("RUN must be BOOLEAN"),
        }
    };
    table.rows.iter().map(row).collect()
}
