//! Whether an engine's answer is the expected one, and if not, what the expectation should say.

mod duckdb;
mod errors;
mod re2;
mod rs;
mod snippet;
mod sqlite;

use md5::{Digest as _, Md5};

use super::{
    Dialect,
    bless::Rewrite,
    execute::State,
    record::{Expect, Shell, Sort, Sql},
};
use crate::{
    backend::EngineError,
    rows::{DataType, Shape, Table, Value, diff_lines},
    shell::Finished,
    text::count,
};

pub(super) struct Mismatch {
    pub(super) message: String,
    pub(super) detail: String,
    /// The record did not do what the file assumes, as opposed to returning something else.
    pub(super) derails: bool,
    /// What would make the record pass. Empty if no expectation is to blame.
    pub(super) rewrite: Box<Rewrite>,
}

type Verdict = Result<(), Mismatch>;

impl Mismatch {
    pub(super) fn new(message: impl Into<String>, detail: impl Into<String>) -> Mismatch {
        Mismatch { message: message.into(), detail: detail.into(), derails: false, rewrite: Box::default() }
    }

    pub(super) fn derailing(message: impl Into<String>, detail: impl Into<String>) -> Mismatch {
        Mismatch { derails: true, ..Mismatch::new(message, detail) }
    }

    /// The lines under `----` should be `actual`.
    fn rows(expected: &[String], actual: Vec<String>) -> Mismatch {
        let detail = diff_lines(expected, &actual);
        Mismatch::new("the result differs", detail)
            .fixed_by(Rewrite { block: Some(actual), ..Rewrite::default() })
    }

    fn width(expected: usize, actual: usize) -> Mismatch {
        Mismatch::new(format!("expected {}, got {actual}", count(expected, "column")), "")
    }

    fn fixed_by(self, rewrite: Rewrite) -> Mismatch {
        Mismatch { rewrite: Box::new(rewrite), ..self }
    }
}

pub(super) fn judge(sql: &Sql, answer: Result<Table, EngineError>, state: &mut State) -> Verdict {
    match (&sql.expect, answer) {
        (Expect::Error { text, .. }, Err(error)) => errors::judge(text, &error, state),
        // A new error is never blessed: it is far more often a fault than a new expectation.
        (_, Err(error)) => Err(Mismatch::derailing("unexpected error", error.message)),
        (Expect::Success | Expect::Error { optional: true, .. }, Ok(_)) => Ok(()),
        (Expect::Error { .. }, Ok(_)) => {
            let connection = sql.connection.as_ref().filter(|_| state.scope.dialect == Dialect::Duckdb);
            let header = connection.map_or("statement ok".to_owned(), |name| format!("statement ok {name}"));
            let rewrite = Rewrite { header: Some(header), without_block: true, ..Rewrite::default() };
            Err(Mismatch::derailing("expected an error, but it succeeded", "").fixed_by(rewrite))
        }
        (Expect::Count(expected), Ok(table)) => {
            let actual = match (table.shape, table.rows.first().and_then(|row| row.first())) {
                (Shape::Changed, Some(changed)) => changed.to_string(),
                (Shape::Rows, _) => table.rows.len().to_string(),
                _ => "0".to_owned(),
            };
            let rewrite = Rewrite { header: Some(format!("statement count {actual}")), ..Rewrite::default() };
            require(actual == expected.to_string(), || {
                Mismatch::new(format!("expected a count of {expected}, got {actual}"), "").fixed_by(rewrite)
            })
        }
        (Expect::Bind(names), Ok(table)) => {
            let got =
                format!("{} of {}", count(table.rows.len(), "row"), count(table.columns.len(), "column"));
            let fits = table.rows.len() == 1 && table.columns.len() == names.len();
            require(fits, || {
                Mismatch::derailing(
                    format!("`let` needs one row of {}, got {got}", count(names.len(), "column")),
                    "",
                )
            })?;
            state
                .scope
                .variables
                .extend(names.iter().cloned().zip(table.rows[0].iter().map(Value::to_string)));
            Ok(())
        }
        (Expect::Rows(rows), Ok(table)) => match state.scope.dialect {
            Dialect::Snippet => snippet::judge(rows, &table, state),
            Dialect::Sqlite => sqlite::judge(rows, table),
            Dialect::Duckdb => duckdb::judge(rows, table, state),
            Dialect::Rs => rs::judge(rows, table),
        },
    }
}

pub(super) fn judge_shell(shell: &Shell, finished: Finished) -> Verdict {
    if let Some(problem) = finished.problem {
        return Err(Mismatch::derailing(
            format!("the command {problem}"),
            finished.output + &finished.errors,
        ));
    }
    let lines = |text: &str| text.trim().lines().map(str::to_owned).collect::<Vec<_>>();
    let Some(expected) = shell.output.as_deref().map(lines) else { return Ok(()) };
    require(expected == lines(&finished.output), || Mismatch::rows(&expected, lines(&finished.output)))
}

fn require(holds: bool, otherwise: impl FnOnce() -> Mismatch) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

/// The cells of a classic result, row after row. Sorting is by bytes, after rendering.
fn cells(table: Table, sort: Sort, render: impl Fn(usize, &DataType, String) -> String) -> Vec<String> {
    let Table { columns, rows, .. } = table;
    let cell = |(index, value)| match value {
        Value::Null => "NULL".to_owned(),
        Value::Text(text) => render(index, &columns[index].data_type, text),
        other => render(index, &columns[index].data_type, other.to_string()),
    };
    let mut rows: Vec<Vec<String>> =
        rows.into_iter().map(|row| row.into_iter().enumerate().map(cell).collect()).collect();
    if sort == Sort::Rows {
        rows.sort_unstable();
    }
    let mut cells: Vec<String> = rows.into_iter().flatten().collect();
    if sort == Sort::Values {
        cells.sort_unstable();
    }
    cells
}

fn or_empty(text: String) -> String {
    if text.is_empty() { "(empty)".to_owned() } else { text }
}

fn as_digit(boolean: &str) -> String {
    u8::from(boolean.starts_with('t')).to_string()
}

fn md5_of(cells: &[String]) -> String {
    let mut hasher = Md5::new();
    for cell in cells {
        hasher.update(cell);
        hasher.update("\n");
    }
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hash_line(cells: &[String]) -> String {
    format!("{} values hashing to {}", cells.len(), md5_of(cells))
}

fn is_hash_line(lines: &[String]) -> bool {
    let is_count = |text: &str| text.parse::<u64>().is_ok();
    matches!(lines, [line] if line.split_once(" values hashing to ").is_some_and(|(count, _)| is_count(count)))
}

/// The hash line that expected lines, one cell each, stand for.
pub(super) fn written_hash(lines: &[String]) -> String {
    if is_hash_line(lines) { lines[0].clone() } else { hash_line(lines) }
}

/// Type letters for a header that has too many or too few.
fn letters(table: &Table) -> String {
    let letter = |data_type: &DataType| match data_type {
        DataType::Integer => 'I',
        DataType::Decimal | DataType::Float | DataType::Double => 'R',
        _ => 'T',
    };
    table.columns.iter().map(|column| letter(&column.data_type)).collect()
}

fn check_width(written: &str, table: &Table) -> Verdict {
    let rewrite = || Rewrite { columns: Some((written.to_owned(), letters(table))), ..Rewrite::default() };
    require(written.len() == table.columns.len(), || {
        Mismatch::width(written.len(), table.columns.len()).fixed_by(rewrite())
    })
}
