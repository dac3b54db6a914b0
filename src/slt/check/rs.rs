//! The rules of sqllogictest-rs: lines of text, compared with their whitespace collapsed.

use super::{Mismatch, Verdict, cells, hash_line, or_empty, require};
use crate::{
    rows::{Shape, Table},
    slt::record::{Rows, Sort},
};

const IGNORE: &str = "<slt:ignore>";

pub(super) fn judge(expected: &Rows, table: Table) -> Verdict {
    if table.shape != Shape::Rows && expected.lines.is_empty() {
        return Ok(());
    }
    let width =
        if expected.value_wise || expected.sort == Sort::Values { 1 } else { table.columns.len().max(1) };
    let cells = cells(table, expected.sort, |_, _, text| or_empty(text));
    let actual: Vec<String> = if expected.hash_threshold > 0 && cells.len() > expected.hash_threshold {
        vec![hash_line(&cells)]
    } else {
        cells.chunks(width).map(|row| row.join(" ")).collect()
    };
    let collapse = |line: &String| line.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
    let matches = if expected.lines.iter().any(|line| line.contains(IGNORE)) {
        let (pattern, text) = (expected.lines.join("\n"), actual.join("\n"));
        pattern.split(IGNORE).try_fold(text.as_str(), |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
    } else {
        expected.lines.iter().map(collapse).eq(actual.iter().map(collapse))
    };
    require(matches, || {
        // A line that matches keeps its spelling, so that only real differences show. None may be empty.
        let spelled = |(index, line): (usize, &String)| match (expected.lines.get(index), collapse(line)) {
            (Some(written), line) if collapse(written) == line => written.clone(),
            (_, line) if line.is_empty() => " ".to_owned(),
            (_, line) => line,
        };
        Mismatch::rows(&expected.lines, actual.iter().enumerate().map(spelled).collect())
    })
}
