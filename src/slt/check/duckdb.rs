//! DuckDB's rules: rows with tabs or one cell a line, compared as text, patterns, numbers or booleans.

use super::{
    Mismatch, Verdict, as_digit, cells, check_width, hash_line, is_hash_line, or_empty, re2, require,
};
use crate::{
    backend::Cells,
    rows::{Column, DataType, Table, Value, rounds_to},
    slt::{execute::State, record::Rows, scope::Scope},
    text::sql_string,
};

pub(super) fn judge(expected: &Rows, table: Table, state: &mut State) -> Verdict {
    let by_hash = is_hash_line(&expected.lines);
    let above_threshold =
        expected.hash_threshold > 0 && table.rows.len() * table.columns.len() > expected.hash_threshold;
    if !by_hash && expected.label.is_none() && !above_threshold && expected.expected_file().is_none() {
        check_width(&expected.letters, &table)?;
    }
    let columns = table.columns.clone();
    let actual = cells(table, expected.sort, |_, data_type, text| match data_type {
        DataType::Boolean => as_digit(&text),
        _ => or_empty(if text.contains('\0') { text.replace('\0', "\\0") } else { text }),
    });
    if by_hash || expected.label.is_some() {
        let hash = hash_line(&actual);
        let first = expected
            .label
            .as_ref()
            .map(|label| state.labels.lock().entry(label.clone()).or_insert_with(|| hash.clone()).clone());
        return match (&expected.label, first) {
            (Some(label), Some(first)) if !by_hash => require(first == hash, || {
                let detail = crate::rows::diff_lines(&[first], &[hash]);
                Mismatch::new(
                    format!("the result differs from that of the first query labelled {label}"),
                    detail,
                )
            }),
            _ => require(expected.lines[0] == hash, || Mismatch::rows(&expected.lines, vec![hash])),
        };
    }
    match expected.expected_file() {
        Some(path) => {
            let written = read_expected(path, columns.len(), state)
                .map_err(|error| Mismatch::new(format!("cannot read {path}"), error.to_string()))?;
            compare(&written, false, &actual, &columns, &state.scope)
                .map_err(|mismatch| Mismatch::new(mismatch.message, mismatch.detail))
        }
        None => {
            let (lines, width) = (&expected.lines, columns.len());
            let row_wise = (width > 1 && lines.len() * width == actual.len())
                || lines.iter().all(|line| line.contains('\t'));
            compare(lines, row_wise, &actual, &columns, &state.scope)
        }
    }
}

/// A `|`-separated file with a header.
fn read_expected(path: &str, width: usize, state: &mut State) -> anyhow::Result<Vec<String>> {
    let columns: Vec<String> = (0..width).map(|index| format!("c{index}: 'VARCHAR'")).collect();
    let path = sql_string(&state.scope.fill(path, false)?);
    let sql = format!(
        "FROM read_csv({path}, header = true, sep = '|', auto_detect = false, columns = {{{}}})",
        columns.join(", ")
    );
    let tables = state.session.fork()?.connection(None)?.query_each(&sql, Cells::EngineText)?;
    Ok(tables.iter().flat_map(|table| table.rows.iter().flatten()).map(Value::to_string).collect())
}

fn compare(
    lines: &[String],
    row_wise: bool,
    actual: &[String],
    columns: &[Column],
    scope: &Scope,
) -> Verdict {
    let per_line = if row_wise { columns.len().max(1) } else { 1 };
    let line_matches = |index: usize, cells: &[String]| {
        let Some(line) = lines.get(index) else { return false };
        let written: Vec<&str> =
            if row_wise { line.split('\t').filter(|cell| !cell.is_empty()).collect() } else { vec![line] };
        let column = |offset: usize| &columns[(index * per_line + offset) % columns.len()];
        written.len() == cells.len()
            && (0..cells.len()).all(|at| cell_matches(written[at], &cells[at], column(at), scope))
    };
    let chunks = || actual.chunks(per_line).enumerate();
    require(
        lines.len() * per_line == actual.len() && chunks().all(|(index, cells)| line_matches(index, cells)),
        || {
            // A line that matches keeps its spelling, so that a pattern or a rounded number is not rewritten.
            let spelled = |(index, cells): (usize, &[String])| match line_matches(index, cells) {
                true => lines[index].clone(),
                false => cells.iter().map(|cell| spell(cell, row_wise)).collect::<Vec<_>>().join("\t"),
            };
            Mismatch::rows(lines, chunks().map(spelled).collect())
        },
    )
}

/// The format has no way to write a line break, or a tab, but a pattern.
fn spell(cell: &str, row_wise: bool) -> String {
    if !cell.contains(|letter| matches!(letter, '\n' | '\r') || (row_wise && letter == '\t')) {
        return cell.to_owned();
    }
    format!("<REGEX>:{}", regex::escape(cell).replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t"))
}

fn cell_matches(expected: &str, actual: &str, column: &Column, scope: &Scope) -> bool {
    if expected == actual || scope.fill(expected, false).is_ok_and(|filled| filled == actual) {
        return true;
    }
    if let Some(matches) = re2::tagged_match(expected, actual) {
        return matches.unwrap_or(false);
    }
    let number = || expected.trim().replace('_', "");
    match column.data_type {
        DataType::Integer => rounds_to(&number(), 0, actual),
        DataType::Decimal => {
            rounds_to(&number(), actual.split_once('.').map_or(0, |(_, places)| places.len() as u32), actual)
        }
        DataType::Float => number()
            .parse::<f32>()
            .ok()
            .zip(actual.parse::<f32>().ok())
            .is_some_and(|(a, b)| is_close(a.into(), b.into())),
        DataType::Double => {
            number().parse().ok().zip(actual.parse().ok()).is_some_and(|(a, b)| is_close(a, b))
        }
        DataType::Boolean => [("true", "1"), ("false", "0"), ("null", "NULL")]
            .iter()
            .any(|(word, digit)| expected.eq_ignore_ascii_case(word) && actual == *digit),
        _ => false,
    }
}

fn is_close(expected: f64, actual: f64) -> bool {
    match expected.is_finite() && actual.is_finite() {
        true => (expected - actual).abs() <= 0.01 * actual.abs() + 1e-8,
        false => expected == actual || (expected.is_nan() && actual.is_nan()),
    }
}
