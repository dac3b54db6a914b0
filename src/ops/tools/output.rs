//! Rows as a table, CSV or JSON, or in a file.

use std::{borrow::Cow, fmt, fs, path::Path};

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;
use serde_json::Value as Json;
use unicode_width::UnicodeWidthStr;

use crate::{
    backend::{
        Connection, EngineError, Reshape,
        tokens::{span, statements, tokenize},
    },
    pipeline::Project,
    rows::{DataType, Table, Value},
    sql_target::copy_options,
    text::{count, sql_string},
};

/// A column is padded to at most this width, so that one long cell does not widen every row.
const WIDEST_PADDING: usize = 60;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    /// CSV in which no text can be taken for a formula
    Spreadsheet,
    /// An array of objects
    Json,
}

/// Where rows go. Only the command line and the library set it: a request cannot name a file.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Output {
    /// How to print the rows [default: table]
    #[arg(long, value_enum, conflicts_with = "path")]
    pub format: Option<Format>,
    /// Write the rows to a .parquet, .csv, .tsv, .json or .jsonl file instead
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub path: Option<String>,
}

impl Output {
    /// Resolves the file from the project's root, and makes its folder.
    pub(super) fn prepare(&mut self, project: &Project) -> Result<()> {
        let Some(path) = &mut self.path else { return Ok(()) };
        *path = project.locate(path);
        if copy_options(path).is_none() {
            bail!("cannot tell the format of {path}: end it in .parquet, .csv, .tsv, .json or .jsonl");
        }
        let folder = Path::new(path).parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
    }

    /// Runs the SQL with its last query streamed to the file, if there is one.
    pub(super) fn redirect(
        &self,
        sql: &str,
        reshape: Reshape,
        connection: &mut dyn Connection,
    ) -> Option<Result<Table, EngineError>> {
        let path = self.path.as_deref()?;
        let (last, options) = (statements(&tokenize(sql)).last().map(span)?, copy_options(path)?);
        let copy = |rows: &str| format!("COPY ({rows}) TO {} ({options})", sql_string(path));
        Some(
            connection
                .execute(&sql[..last.start])
                .and_then(|()| connection.export(&sql[last], reshape, &copy)),
        )
    }
}

/// An object for each row. A column whose name is taken gets a number after it.
pub(super) fn records(table: &Table) -> impl Iterator<Item = Json> {
    let mut taken = FxHashSet::default();
    let unique = |name: &String| {
        let mut names = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        names.find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    let names: Vec<String> = table.columns.iter().map(|column| &column.name).map(unique).collect();
    table.rows.iter().map(move |row| names.iter().cloned().zip(row.iter().map(Value::to_json)).collect())
}

pub(super) fn write(table: &Table, format: Format, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    match format {
        Format::Table if table.columns.is_empty() => Ok(()),
        Format::Table => write_table(table, out),
        Format::Csv | Format::Spreadsheet => write_csv(table, format == Format::Spreadsheet, out),
        Format::Json => {
            out.write_str("[")?;
            for (index, record) in records(table).enumerate() {
                write!(out, "{}\n  {record}", if index == 0 { "" } else { "," })?;
            }
            out.write_str(if table.rows.is_empty() { "]\n" } else { "\n]\n" })
        }
    }
}

/// Control characters are spelled out, so that a cell stays on its line and cannot steer the terminal.
fn printable(text: String) -> String {
    if !text.contains(char::is_control) {
        return text;
    }
    text.chars()
        .map(
            |letter| {
                if letter.is_control() { letter.escape_default().to_string() } else { letter.to_string() }
            },
        )
        .collect()
}

fn write_table(table: &Table, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let header: Vec<String> = table.columns.iter().map(|column| printable(column.name.clone())).collect();
    let cells = |row: &Vec<Value>| row.iter().map(|value| printable(value.to_string())).collect::<Vec<_>>();
    let mut widths: Vec<usize> = header.iter().map(|name| name.width()).collect();
    for row in table.rows.iter().map(cells) {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = cell.width().min(WIDEST_PADDING).max(*width));
    }
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
    for row in [header, rule].into_iter().chain(table.rows.iter().map(cells)) {
        let mut line = String::new();
        for ((cell, width), column) in row.iter().zip(&widths).zip(&table.columns) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let is_number = matches!(
                column.data_type,
                DataType::Integer | DataType::Decimal | DataType::Float | DataType::Double
            );
            line.extend(if is_number { [&*padding, cell, "  "] } else { [cell, &*padding, "  "] });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out, "({})", count(table.rows.len(), "row"))
}

/// NULL is an empty field and empty text is `""`, as DuckDB and PostgreSQL write them.
fn write_csv(table: &Table, for_spreadsheet: bool, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let field = |value: &Value| {
        let text = match value {
            Value::Null => return String::new(),
            Value::Text(text) if for_spreadsheet && text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
                Cow::Owned(format!("'{text}"))
            }
            Value::Text(text) => Cow::Borrowed(text.as_str()),
            other => Cow::Owned(other.to_string()),
        };
        if text.is_empty() || text.contains([',', '"', '\r', '\n']) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text.into_owned()
        }
    };
    let header: Vec<Value> = table.columns.iter().map(|column| Value::Text(column.name.clone())).collect();
    [&header]
        .into_iter()
        .chain(&table.rows)
        .try_for_each(|row| writeln!(out, "{}", row.iter().map(field).collect::<Vec<_>>().join(",")))
}
