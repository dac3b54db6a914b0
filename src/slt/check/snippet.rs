//! The rules of snippet files: typed cells, named columns, schemas and JMESPath matchers.

use serde_json::Value as Json;

use super::{Mismatch, Verdict, check_width, letters, require};
use crate::{
    rows::{Column, Table, Value, diff_lines, render_row, rows_match},
    slt::{
        bless::Rewrite,
        execute::State,
        record::{Rows, Sort},
    },
};

pub(super) fn judge(expected: &Rows, table: &Table, state: &mut State) -> Verdict {
    check_columns(expected, table)?;
    check_schema(&expected.schema, &table.columns, state)?;
    if expected.jmespath {
        return match_payload(&expected.lines, &payload(table));
    }
    let one_a_line: Vec<Vec<Value>>;
    let rows = if expected.sort == Sort::Values {
        one_a_line = table.rows.iter().flatten().map(|value| vec![value.clone()]).collect();
        &one_a_line
    } else {
        &table.rows
    };
    require(rows_match(&expected.lines, rows, expected.sort == Sort::None), || {
        let mut actual: Vec<(String, _)> = rows.iter().map(|row| (render_row(row), row)).collect();
        let mut written = expected.lines.clone();
        if expected.sort != Sort::None {
            actual.sort_by(|a, b| a.0.cmp(&b.0));
            written.sort();
        }
        // A line that matches keeps its spelling, so that only real differences show.
        let spelled = |(index, (text, row)): (usize, (String, _))| {
            let line = written.get(index).filter(|line| rows_match(&[line], std::slice::from_ref(row), true));
            line.cloned().unwrap_or(text)
        };
        Mismatch::rows(&written, actual.into_iter().enumerate().map(spelled).collect())
    })
}

fn check_columns(expected: &Rows, table: &Table) -> Verdict {
    if expected.names.is_empty() {
        return if expected.letters.is_empty() { Ok(()) } else { check_width(&expected.letters, table) };
    }
    let names: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let same = names.len() == expected.names.len()
        && names.iter().zip(&expected.names).all(|(a, b)| a.to_lowercase() == b.to_lowercase());
    require(same, || {
        let columns: Vec<String> = names
            .iter()
            .zip(letters(table).chars())
            .map(|(name, letter)| format!("{name}:{letter}"))
            .collect();
        let header = format!(
            "query {}{}",
            columns.join(","),
            match expected.sort {
                Sort::None => "",
                Sort::Rows => " rowsort",
                Sort::Values => " valuesort",
            }
        );
        let rewrite = Rewrite {
            header: names.iter().all(|name| !name.contains([',', '\n'])).then_some(header),
            ..Rewrite::default()
        };
        Mismatch::new("the columns differ", diff_lines(&[expected.names.join(",")], &[names.join(",")]))
            .fixed_by(rewrite)
    })
}

fn check_schema(expected: &[String], columns: &[Column], state: &mut State) -> Verdict {
    let same = expected.len() == columns.len()
        && expected.iter().zip(columns).all(|(written, column)| is_type(written, column, state));
    require(expected.is_empty() || same, || {
        let actual = columns.iter().map(|column| column.type_name.as_str()).collect::<Vec<_>>().join("|");
        let detail = diff_lines(&[expected.join("|")], &[&actual]);
        Mismatch::new("the column types differ", detail)
            .fixed_by(Rewrite { schema: Some(actual), ..Rewrite::default() })
    })
}

/// A type without its parameters stands for any of them, and the engine knows its own aliases.
fn is_type(written: &str, column: &Column, state: &mut State) -> bool {
    let plain = |name: &str| name.to_uppercase().replace([' ', '"'], "");
    let actual = plain(&column.type_name);
    let family = if actual.ends_with(']') { "ARRAY" } else { actual.split('(').next().unwrap_or_default() };
    let mut as_engine_spells = || {
        let table = state
            .session
            .fork()
            .ok()?
            .connection(None)
            .ok()?
            .query(&format!("SELECT CAST(NULL AS {written})"))
            .ok()?;
        Some(plain(&table.columns.first()?.type_name))
    };
    [actual.as_str(), family].contains(&plain(written).as_str())
        || as_engine_spells().is_some_and(|name| name == actual)
}

/// A single cell is the document itself, parsed if it is JSON text. Any other result is an array of objects.
fn payload(table: &Table) -> Json {
    let object = |row: &Vec<Value>| {
        table
            .columns
            .iter()
            .zip(row)
            .map(|(column, value)| (column.name.clone(), value.to_json()))
            .collect::<Json>()
    };
    match &table.rows[..] {
        [row] if let [cell] = &row[..] => {
            cell.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| cell.to_json())
        }
        rows => rows.iter().map(object).collect(),
    }
}

/// Each line is an expression, a tab, and its value as JSON or as a JMESPath literal.
pub(in crate::slt) fn match_payload(lines: &[String], document: &Json) -> Verdict {
    require(!lines.is_empty(), || {
        Mismatch::new("`# match: jmespath` needs a line of EXPRESSION<tab>VALUE under `----`", "")
    })?;
    let search = |expression: &str, document: &Json| {
        let found = jmespath::compile(expression).and_then(|compiled| compiled.search(document));
        found.map_err(|error| Mismatch::new(format!("cannot evaluate `{expression}`"), error.to_string()))
    };
    let mut actual = Vec::new();
    for line in lines {
        let (expression, written) = line.split_once('\t').ok_or_else(|| {
            Mismatch::new(format!("`{line}` needs a tab between the expression and its value"), "")
        })?;
        let found = search(expression, document)?;
        let wanted = match written.trim() {
            literal if literal.starts_with(['`', '\'']) => search(literal, &Json::Null).ok(),
            json => jmespath::Variable::from_json(json).ok().map(Into::into),
        };
        actual.push(if wanted.is_some_and(|wanted| wanted == found) {
            line.clone()
        } else {
            format!("{expression}\t{found}")
        });
    }
    require(actual == lines, || Mismatch::rows(lines, actual))
}
