//! Spider's layout: `tables.json`, a file of questions, and `database/<id>/<id>.sqlite`.

use std::{
    fs,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use rusqlite::{OpenFlags, types::ValueRef};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value as Json;

use super::{
    Destination, Draft, Imported, LeftOut,
    from_sqlite::{Class, Source, SourceColumn, to_duckdb},
};
use crate::{
    eval::{check_name, expected_of},
    rows::{Row, Table, Value},
    text::{self, sql_identifier, sql_string},
};

const NOTES: &str = "Text is compared with regard to letter case, except by ILIKE. Some VARCHAR columns hold numbers.\n\
    A `row_id` column was added to tables that had no key; no question asks for it.\n";
const CREDIT: &str = "Adapted from Spider (Tao Yu and others, EMNLP 2018, https://yale-lily.github.io/spider), which is \
    published under CC BY-SA 4.0, and so is this folder. The data was converted to Parquet, and the queries to DuckDB's SQL.";

#[derive(Deserialize)]
struct Question {
    db_id: String,
    question: String,
    query: String,
}

/// Keys are given as positions among all the columns of the database.
#[derive(Deserialize)]
struct Declared {
    db_id: String,
    table_names_original: Vec<String>,
    column_names_original: Vec<(isize, String)>,
    primary_keys: Vec<Json>,
    foreign_keys: Vec<(usize, usize)>,
}

struct Loaded {
    sqlite: rusqlite::Connection,
    source: Source,
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let name = path.display().to_string();
    let bytes = fs::read(path)
        .with_context(|| format!("cannot read {name}; give the folder that has tables.json and database/"))?;
    serde_json::from_str(&text::from_utf8(&name, bytes)?).context(name)
}

/// A task is numbered by its question's place in the file, whichever others are left out.
pub fn spider(folder: &Path, questions: &str, destination: Destination) -> Result<Imported> {
    let declared: Vec<Declared> = read_json(&folder.join("tables.json"))?;
    let questions: Vec<Question> = read_json(&folder.join(questions))?;
    let mut draft = Draft::new(destination)?;
    let reserved = draft
        .connection
        .query("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")?;
    let reserved: Vec<String> = reserved.rows.iter().map(|row| row[0].to_string()).collect();
    let mut databases = IndexMap::<&str, Loaded>::new();
    for (question, number) in questions.iter().zip(1..) {
        let id = question.db_id.as_str();
        if !databases.contains_key(id) {
            let declared = declared
                .iter()
                .find(|it| it.db_id == id)
                .with_context(|| format!("tables.json has no database `{id}`"))?;
            databases.insert(
                id,
                load(folder, declared, &reserved, &mut draft).with_context(|| format!("database `{id}`"))?,
            );
        }
        match convert(&question.query, &databases[id], &mut draft) {
            Ok((sql, table)) => draft.add_task(number, &question.question, "", Some(id), &sql, &table)?,
            Err(error) => draft.report.left_out.push(LeftOut {
                task: format!("T{number}"),
                sql: question.query.split_whitespace().collect::<Vec<_>>().join(" "),
                reason: format!("{error:#}").lines().next().unwrap_or_default().to_owned(),
            }),
        }
    }
    draft.finish(NOTES, CREDIT)
}

/// The query in DuckDB's SQL with its rows, if SQLite's own rows are a right answer to it.
fn convert(gold: &str, database: &Loaded, draft: &mut Draft) -> Result<(String, Table)> {
    let (width, rows) = query(&database.sqlite, gold).context("it fails on SQLite")?;
    let sql = to_duckdb(gold, &database.source)?;
    let (table, expected) = expected_of(&sql, &mut *draft.connection).context("it fails on DuckDB")?;
    expected
        .check(width, &rows)
        .map_err(|mismatch| anyhow!("SQLite answers otherwise: {}", mismatch.reason))?;
    Ok((sql, table))
}

fn query(sqlite: &rusqlite::Connection, sql: &str) -> Result<(usize, Vec<Row>)> {
    let mut statement = sqlite.prepare(sql)?;
    ensure!(statement.readonly(), "it is not a query");
    let width = statement.column_count();
    let value = |cell: ValueRef| match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Double(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Value::Text(String::from_utf8_lossy(bytes).into_owned())
        }
    };
    let rows = statement.query_map([], |row| (0..width).map(|at| row.get_ref(at).map(value)).collect())?;
    Ok((width, rows.collect::<Result<_, _>>()?))
}

fn load(folder: &Path, declared: &Declared, reserved: &[String], draft: &mut Draft) -> Result<Loaded> {
    let id = &declared.db_id;
    check_name("a database", id)?;
    let path = folder.join(format!("database/{id}/{id}.sqlite"));
    let sqlite = rusqlite::Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .with_context(|| format!("cannot open {}", path.display()))?;
    // Gold queries write strings in double quotes.
    sqlite.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, true)?;
    draft.add_database(id)?;
    let column_at = |position: usize| {
        let (table, column) = declared.column_names_original.get(position)?;
        Some((declared.table_names_original.get(usize::try_from(*table).ok()?)?, column))
    };
    let positions = declared
        .primary_keys
        .iter()
        .flat_map(|key| key.as_array().map_or(std::slice::from_ref(key), Vec::as_slice));
    let listed_keys: Vec<_> =
        positions.filter_map(|position| column_at(position.as_u64()? as usize)).collect();
    let mut source = Source { database: id.clone(), reserved: reserved.to_vec(), ..Source::default() };
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND substr(name, 1, 7) <> 'sqlite_'";
    for name in query(&sqlite, tables)?.1.iter().map(|row| row[0].to_string()) {
        let info = query(
            &sqlite,
            &format!("SELECT name, upper(type), pk FROM pragma_table_info({})", sql_string(&name)),
        )?
        .1;
        let mut rows = query(&sqlite, &format!("SELECT * FROM {}", sql_identifier(&name)))?.1;
        let classify =
            |(at, info): (usize, &Row)| classify(info[0].to_string(), &info[1].to_string(), &mut rows, at);
        let columns: Vec<SourceColumn> = info.iter().enumerate().map(classify).collect();
        let is_listed = |column: &String| {
            listed_keys
                .iter()
                .any(|(table, key)| table.eq_ignore_ascii_case(&name) && key.eq_ignore_ascii_case(column))
        };
        let keys = [
            info.iter().filter(|row| row[2] != Value::Int(0)).map(|row| row[0].to_string()).collect(),
            columns.iter().map(|column| column.name.clone()).filter(is_listed).collect(),
        ];
        let full_name = format!("{id}.{name}");
        let rows = stage(&columns, &rows, draft)?;
        draft.add_table(&full_name, &rows, &keys)?;
        source.has_row_ids.extend(draft.report.given_row_ids.contains(&full_name).then(|| name.clone()));
        source.tables.insert(name, columns);
    }
    let spelled = |position: &usize| {
        let (table, column) = column_at(*position)?;
        let (name, table) = draft.schema.table(&format!("{id}.{table}"))?;
        Some((name.to_owned(), vec![table.column(column)?.0.to_owned()]))
    };
    let keys: Vec<_> = declared
        .foreign_keys
        .iter()
        .filter_map(|(child, parent)| spelled(child).zip(spelled(parent)))
        .collect();
    keys.into_iter().for_each(|((child, columns), (parent, references))| {
        draft.add_foreign_key(&child, columns, &parent, references)
    });
    Ok(Loaded { sqlite, source })
}

/// A column's type follows the values that it stores. Among numbers, blanks and the word `null` become NULL.
fn classify(name: String, declared_type: &str, rows: &mut [Row], at: usize) -> SourceColumn {
    let is_number = |row: &Row| matches!(row[at], Value::Int(_) | Value::Double(_));
    let is_missing = |text: &str| text.trim().is_empty() || text.eq_ignore_ascii_case("null");
    if rows.iter().any(is_number) && rows.iter().filter_map(|row| row[at].as_str()).all(is_missing) {
        rows.iter_mut().filter(|row| row[at].as_str().is_some()).for_each(|row| row[at] = Value::Null);
    }
    let texts = || rows.iter().filter_map(|row| row[at].as_str());
    let declares = |words: &[&str]| words.iter().any(|word| declared_type.contains(word));
    let class = match () {
        _ if texts().next().is_some() => Class::Text,
        _ if rows.iter().any(|row| matches!(row[at], Value::Double(_))) => Class::Real,
        _ if rows.iter().any(is_number) || declares(&["INT"]) => Class::Integer,
        _ if declares(&["REAL", "FLOA", "DOUB", "DEC", "NUM"]) => Class::Real,
        _ => Class::Text,
    };
    let holds = match () {
        _ if texts().all(|text| text.parse::<i64>().is_ok()) => Class::Integer,
        _ if texts().all(|text| text.parse::<f64>().is_ok_and(f64::is_finite)) => Class::Real,
        _ => Class::Text,
    };
    SourceColumn { name, class, holds }
}

/// Writes the rows where DuckDB can read them, and gives the query that does.
fn stage(columns: &[SourceColumn], rows: &[Row], draft: &Draft) -> Result<String> {
    let path = draft.scratch.path().join("rows.jsonl");
    let mut file = BufWriter::new(fs::File::create(&path)?);
    for row in rows {
        let cells: Json =
            row.iter().map(|value| (*value != Value::Null).then(|| value.to_string())).collect();
        writeln!(file, "{{\"cells\":{cells}}}")?;
    }
    file.flush()?;
    let cast = |(column, at): (&SourceColumn, usize)| {
        format!("cells[{at}]::{} AS {}", column.class.sql_type(), sql_identifier(&column.name))
    };
    Ok(format!(
        "SELECT {} FROM read_json({}, format = 'newline_delimited', columns = {{cells: 'VARCHAR[]'}})",
        columns.iter().zip(1..).map(cast).collect::<Vec<_>>().join(", "),
        sql_string(&path.to_string_lossy())
    ))
}
