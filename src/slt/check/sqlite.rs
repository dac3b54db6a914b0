//! SQLite's rules: the type letters convert, each cell is a line, and text must be equal.

use super::{Mismatch, Verdict, as_digit, cells, check_width, hash_line, or_empty, require};
use crate::{
    rows::{DataType, Table},
    slt::record::Rows,
};

pub(super) fn judge(expected: &Rows, table: Table) -> Verdict {
    check_width(&expected.letters, &table)?;
    let cells = cells(table, expected.sort, |column, data_type, text| {
        let text = if *data_type == DataType::Boolean { as_digit(&text) } else { text };
        match expected.letters.as_bytes()[column] {
            b'I' => (to_integer(&text, data_type) as i32).to_string(),
            b'R' => format!("{:.3}", numeric_prefix(&text)),
            _ => or_empty(
                text.bytes()
                    .map(|byte| if matches!(byte, 0x20..=0x7e) { byte as char } else { '@' })
                    .collect(),
            ),
        }
    });
    let hashed = expected.hash_threshold > 0 && cells.len() > expected.hash_threshold;
    let hash = if hashed || expected.label_hash.is_some() { hash_line(&cells) } else { String::new() };
    let lines = if hashed { vec![hash.clone()] } else { cells };
    if lines != expected.lines {
        return Err(Mismatch::rows(&expected.lines, lines));
    }
    require(expected.label_hash.as_ref().is_none_or(|first| *first == hash), || {
        let label = expected.label.as_deref().unwrap_or_default();
        Mismatch::new(format!("the result differs from that of the first query labelled {label}"), "")
    })
}

/// Reals are cut toward zero. Text counts as far as its digits go.
fn to_integer(text: &str, data_type: &DataType) -> i64 {
    let text = text.trim_start();
    let digits = text
        .bytes()
        .enumerate()
        .take_while(|(at, byte)| byte.is_ascii_digit() || (*at == 0 && b"+-".contains(byte)));
    match (data_type, &text[..digits.count()]) {
        (DataType::Float | DataType::Double, _) => numeric_prefix(text) as i64,
        (_, whole) => whole.parse().unwrap_or_else(|_| numeric_prefix(whole) as i64),
    }
}

fn numeric_prefix(text: &str) -> f64 {
    let text = text.trim_start();
    let longest =
        text.bytes().take(400).take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
    (1..=longest).rev().find_map(|length| text[..length].parse().ok()).unwrap_or(0.0)
}
