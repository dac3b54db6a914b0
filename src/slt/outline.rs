//! A snippet file's statements and expected tables, for jobs that run them in their own way.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{
    language::Language,
    parse::parse_snippets,
    record::{Action, Expect, Record, Sort},
};

#[derive(Debug)]
pub struct Outline {
    pub id: String,
    pub file: Arc<str>,
    pub line: usize,
    pub depends: Vec<String>,
    /// The error is a record that is more than one statement or query.
    pub steps: Result<Vec<Step>>,
}

#[derive(Debug, Clone)]
pub struct Step {
    pub text: String,
    pub is_featureql: bool,
    /// Whether it is a `query` record.
    pub is_query: bool,
    pub table: Option<WrittenTable>,
}

#[derive(Debug, Clone)]
pub struct WrittenTable {
    pub lines: Vec<String>,
    pub ordered: bool,
}

/// The named snippets of a file, as they apply to DuckDB.
pub fn outline(path: &str, text: &str) -> Result<Vec<Outline>> {
    let named = parse_snippets(path, text, &["duckdb"])?.into_iter().filter_map(|snippet| {
        Some(Outline {
            id: snippet.id?,
            file: snippet.file,
            line: snippet.line,
            depends: snippet.depends.into_iter().map(|(id, _)| id).collect(),
            steps: snippet
                .records
                .into_iter()
                .filter(|record| record.skip.is_none())
                .filter_map(step)
                .collect(),
        })
    });
    Ok(named.collect())
}

/// A record that is meant to fail, or that calls a tool, leaves nothing behind, and is no step.
fn step(record: Record) -> Option<Result<Step>> {
    let Action::Sql(sql) = record.action else {
        let place = format!("{}:{}", record.source.path, record.line);
        return Some(Err(anyhow!("{place}: only `statement` and `query` records can be used here")));
    };
    let is_query = matches!(sql.expect, Expect::Rows(_));
    let table = match sql.expect {
        Expect::Error { .. } => return None,
        _ if matches!(sql.language, Language::Client(_)) => return None,
        Expect::Rows(rows) if !rows.jmespath && rows.sort != Sort::Values => {
            Some(WrittenTable { ordered: rows.sort == Sort::None, lines: rows.lines })
        }
        _ => None,
    };
    let is_featureql = matches!(sql.language, Language::FeatureQl);
    Some(Ok(Step { text: sql.text, is_featureql, is_query, table }))
}
