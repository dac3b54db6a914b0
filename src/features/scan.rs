//! Files as tables. DuckDB is left no guess that could change a value.

use anyhow::{Context as _, Result, ensure};

use super::{
    Field, Refusal, View,
    casts::{Role, checked},
    input::{Format, Part},
    listed,
    workspace::Workspace,
};
use crate::{
    rows::{Column, DataType, Table},
    text::{sql_identifier, sql_string},
};

/// Left to itself, DuckDB goes by the first rows: it takes `'` for a quote, or has no quote at all.
const CSV: &str = r#", all_varchar = true, comment = '', quote = '"', escape = '"'"#;
/// Left to itself, DuckDB reads `01-02-03` as a date, and a row with many fields as one map.
const JSON: &str = ", dateformat = 'iso', timestampformat = 'iso', map_inference_threshold = -1";

/// A file as a table, with a way to say which row is which.
pub struct Scan {
    pub columns: Vec<Column>,
    /// What follows FROM. Its column `rowmake_row` counts from 1.
    pub from: String,
    label: String,
    /// Follows the message about a missing column.
    hint: &'static str,
}

impl Scan {
    /// A CSV file's columns are all text. So are a JSON file's, or with `as_text` only those.
    pub fn of(workspace: &mut Workspace, part: &Part, as_text: Option<&[&str]>) -> Result<Scan> {
        let mut reader = Reader { workspace, part };
        let table = match part.format {
            Format::Parquet => reader.call("read_parquet", ""),
            Format::Csv => reader.csv()?,
            Format::Json => reader.json(as_text)?,
        };
        let columns = reader.columns(&table)?;
        let from = match part.format {
            Format::Parquet => format!("(SELECT *, file_row_number + 1 AS rowmake_row FROM {table})"),
            _ => {
                let cells = columns.iter().map(|it| format!("{} IS NULL", sql_identifier(&it.name)));
                let is_blank = Vec::from_iter(cells).join(" AND ");
                format!(
                    "(FROM (SELECT *, row_number() OVER () AS rowmake_row FROM {table}) WHERE NOT ({is_blank}))"
                )
            }
        };
        let hint = if part.format == Format::Csv { ". The header must be the first row" } else { "" };
        Ok(Scan { columns, from, label: part.label.clone(), hint })
    }

    /// For finding columns in what is no file.
    pub fn of_columns(columns: Vec<Column>, label: &str) -> Scan {
        Scan { columns, from: String::new(), label: label.to_owned(), hint: "" }
    }

    /// The first of `names` that the file has, in any letter case.
    pub fn find(&self, names: &[&str]) -> Option<&Column> {
        names.iter().find_map(|name| self.columns.iter().find(|it| it.name.trim().eq_ignore_ascii_case(name)))
    }

    pub fn require(&self, names: &[&str], needed_by: &str) -> Result<&Column, Refusal> {
        self.find(names).ok_or_else(|| {
            let present = listed(self.columns.iter().map(|column| column.name.as_str()));
            let missing = format!("{} has no column {}, which {needed_by} needs", self.label, names[0]);
            Refusal::Invalid(format!("{missing}. Its columns: {present}{}", self.hint))
        })
    }

    /// The column of one of a view's keys or features.
    pub fn field(&self, view: &View, field: &Field) -> Result<&Column, Refusal> {
        self.require(&[view.column(&field.name), &field.name], &view.name)
    }

    pub fn checked(&self, column: &Column, role: Role, is_required: bool) -> String {
        checked(
            column,
            role,
            is_required,
            &format!("{} || rowmake_row", sql_string(&format!("{}, row ", self.label))),
        )
    }
}

struct Reader<'a> {
    workspace: &'a mut Workspace,
    part: &'a Part,
}

impl Reader<'_> {
    fn call(&self, function: &str, options: &str) -> String {
        // DuckDB would take these characters in a file's name for a glob.
        let escape =
            |letter: char| if "[*?".contains(letter) { format!("[{letter}]") } else { letter.into() };
        let path = sql_string(&self.part.path.chars().map(escape).collect::<String>());
        format!("{function}({path}, hive_types_autocast = false{options})")
    }

    fn query(&mut self, sql: &str) -> Result<Table> {
        let Part { path, label, .. } = self.part;
        ensure!(
            !std::fs::metadata(path).is_ok_and(|file| file.len() == 0),
            Refusal::Invalid(format!("{label} is empty"))
        );
        self.workspace.query(sql).with_context(|| format!("cannot read {label}"))
    }

    fn columns(&mut self, table: &str) -> Result<Vec<Column>> {
        Ok(self.query(&format!("FROM {table} LIMIT 0"))?.columns)
    }

    fn csv(&mut self) -> Result<String> {
        let [headless, table] =
            [false, true].map(|it| self.call("read_csv", &format!(", header = {it}{CSV}")));
        let header = self.query(&format!("FROM {headless} LIMIT 1"))?.rows.concat();
        let header = Vec::from_iter(header.iter().map(|cell| cell.as_str().unwrap_or_default()));
        // One row of another length makes DuckDB take each line for one cell. Told the separator, it names that row.
        if let [only] = header[..]
            && let Some(separator) = only.chars().find(|letter| ",;\t|".contains(*letter))
        {
            let cells =
                Vec::from_iter((0..only.split(separator).count()).map(|at| format!("c{at}: 'VARCHAR'")));
            let options =
                format!(", auto_detect = false, delim = '{separator}', columns = {{{}}}", cells.join(", "));
            self.query(&format!("SELECT count(c0) FROM {}", self.call("read_csv", &options)))?;
        }
        // A space after the header's separator is part of the separator in the rows too.
        if !header.iter().any(|name| name.starts_with(' ')) {
            return Ok(table);
        }
        let spaced = self.columns(&table)?.into_iter().zip(header).filter(|(_, name)| name.starts_with(' '));
        let trimmed = spaced.map(|(column, _)| {
            let cell = sql_identifier(&column.name);
            format!("nullif(regexp_replace({cell}, '^ ', ''), '') AS {cell}")
        });
        Ok(format!("(SELECT * REPLACE ({}) FROM {table})", Vec::from_iter(trimmed).join(", ")))
    }

    fn json(&mut self, as_text: Option<&[&str]>) -> Result<String> {
        fn text_like(data_type: &DataType) -> String {
            if let DataType::List(item) = data_type { text_like(item) + "[]" } else { "VARCHAR".to_owned() }
        }
        let detected = self.columns(&self.call("read_json", &format!(", sample_size = -1{JSON}")))?;
        let types = detected.iter().map(|Column { name, type_name, data_type }| {
            let is_named =
                as_text.is_none_or(|names| names.iter().any(|it| name.trim().eq_ignore_ascii_case(it)));
            // A UUID would lose its capitals, and a column of mixed types would keep its quotes.
            let is_text = is_named || matches!(data_type, DataType::Other | DataType::Text);
            format!(
                "{}: {}",
                sql_string(name),
                sql_string(&if is_text { text_like(data_type) } else { type_name.clone() })
            )
        });
        Ok(self.call("read_json", &format!(", columns = {{{}}}{JSON}", Vec::from_iter(types).join(", "))))
    }
}
