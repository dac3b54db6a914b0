//! What a test file says, in any dialect.

use std::{fmt, ops::Range, sync::Arc, time::Duration};

use serde::Serialize;

use super::language::Language;
use crate::cache::Digest;

#[derive(Debug)]
pub struct Source {
    pub path: Arc<str>,
    /// Of the text that was parsed, so that `--bless` never rewrites a file that has changed since.
    pub digest: Digest,
}

/// A record serializes to what decides its result, and not to where it stands.
#[derive(Debug, Serialize)]
pub struct Record {
    #[serde(skip)]
    pub source: Arc<Source>,
    #[serde(skip)]
    pub line: usize,
    /// Why it does not apply to this engine.
    pub skip: Option<String>,
    pub conditions: Vec<Condition>,
    pub action: Action,
}

/// A `skipif` or `onlyif` on a loop variable.
#[derive(Debug, Clone, Serialize)]
pub struct Condition {
    pub skip_if: bool,
    pub variable: String,
    pub operator: &'static str,
    pub value: String,
}

#[derive(Debug, Serialize)]
pub enum Action {
    Sql(Box<Sql>),
    Shell(Box<Shell>),
    Loop(Box<Loop>),
    Continue,
    Halt,
    Require(Vec<String>),
    RequireVariable {
        name: String,
        value: Option<String>,
    },
    /// `test-env` takes the environment's value if there is one; `set variable` does not look.
    Define {
        name: String,
        value: String,
        from_environment: bool,
    },
    /// Replaces the error texts that always fail a record, or those that skip the rest of the file.
    ErrorTexts {
        always_fail: bool,
        texts: Vec<String>,
    },
    Load {
        path: Option<String>,
        read_only: bool,
        storage_version: Option<String>,
    },
    Restart,
    Reconnect,
    Unzip {
        from: String,
        to: Option<String>,
    },
    Sleep(Duration),
    ResetLabel(String),
}

#[derive(Debug, Serialize)]
pub struct Loop {
    pub names: Vec<String>,
    pub values: LoopValues,
    pub concurrent: bool,
    pub body: Vec<Record>,
}

#[derive(Debug, Serialize)]
pub enum LoopValues {
    Range(i64, i64),
    Words(Vec<String>),
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Retry {
    pub attempts: u32,
    pub backoff: Duration,
}

impl Default for Retry {
    fn default() -> Retry {
        Retry { attempts: 1, backoff: Duration::ZERO }
    }
}

/// Where an expectation is written, in lines counted from 0.
#[derive(Debug, Clone, Default)]
pub struct Place {
    pub header: usize,
    /// From `----` to the last expected line. Without a `----`, empty and at the end of the SQL.
    pub block: Range<usize>,
    /// The `# schema:` line.
    pub schema: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Shell {
    pub command: String,
    pub output: Option<String>,
    pub retry: Retry,
    pub substitute: bool,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Debug, Serialize)]
pub struct Sql {
    pub text: String,
    pub connection: Option<String>,
    pub expect: Expect,
    pub retry: Retry,
    /// Whether `$NAME` is replaced, in the one dialect that makes it a choice.
    pub substitute: bool,
    pub language: Language,
    #[serde(skip)]
    pub place: Place,
}

#[derive(Debug, Serialize)]
pub enum Expect {
    Success,
    Count(u64),
    /// With `optional`, success will do too.
    Error {
        text: ErrorText,
        optional: bool,
    },
    Rows(Rows),
    /// One row, whose cells become these variables.
    Bind(Vec<String>),
}

#[derive(Debug, Serialize)]
pub enum ErrorText {
    Any,
    /// On the header line.
    Inline(String),
    Block(String),
    SqlState(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Sort {
    #[default]
    None,
    Rows,
    Values,
}

#[derive(Debug, Default, Serialize)]
pub struct Rows {
    /// One for each column.
    pub letters: String,
    /// Column names, if a snippet gives them.
    pub names: Vec<String>,
    pub schema: Vec<String>,
    /// The lines are JMESPath expressions with their values.
    pub jmespath: bool,
    pub sort: Sort,
    pub label: Option<String>,
    /// SQLite's dialect: the hash written for the first query with this label.
    pub label_hash: Option<String>,
    pub hash_threshold: usize,
    /// sqllogictest-rs: one cell a line.
    pub value_wise: bool,
    pub lines: Vec<String>,
}

impl Rows {
    /// DuckDB's dialect: the file that holds the expected cells.
    pub fn expected_file(&self) -> Option<&str> {
        if let [line] = &self.lines[..] { line.strip_prefix("<FILE>:") } else { None }
    }
}

/// A named part of a snippet file.
#[derive(Debug)]
pub struct Snippet {
    /// `None` for records that come before any name.
    pub id: Option<String>,
    pub file: Arc<str>,
    pub line: usize,
    /// Each id with its line.
    pub depends: Vec<(String, usize)>,
    pub backends: Vec<String>,
    pub records: Vec<Record>,
    /// As written, without its name.
    pub content: String,
}

#[derive(Debug, thiserror::Error)]
pub struct SyntaxError {
    pub file: Arc<str>,
    pub line: usize,
    pub message: String,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.file, self.line, self.message)
    }
}
