//! A line diff in which whitespace can be seen.

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use similar::{Algorithm, ChangeTag};

const CONTEXT_LINES: usize = 3;
const SHOWN_LINES: usize = 60;

/// `-` marks expected lines and `+` actual ones. In those, a tab is `→` and a space is `·`.
pub fn diff_lines(expected: &[impl AsRef<str>], actual: &[impl AsRef<str>]) -> String {
    let expected: Vec<&str> = expected.iter().map(AsRef::as_ref).collect();
    let actual: Vec<&str> = actual.iter().map(AsRef::as_ref).collect();
    let deadline = Instant::now() + Duration::from_secs(1);
    let changes = similar::capture_diff_slices_deadline(Algorithm::Myers, &expected, &actual, Some(deadline));
    let mut lines = Vec::new();
    for group in similar::group_diff_ops(changes, CONTEXT_LINES) {
        if !lines.is_empty() {
            lines.push((ChangeTag::Equal, "..."));
        }
        let changes = group.iter().flat_map(|change| change.iter_changes(&expected, &actual));
        lines.extend(changes.map(|change| (change.tag(), change.value())));
    }
    let mut text = String::from("(- expected, + actual)");
    for (tag, line) in lines.iter().take(SHOWN_LINES) {
        let _ = write!(text, "\n{tag} {}", visible(line, *tag != ChangeTag::Equal));
    }
    if lines.len() > SHOWN_LINES {
        let _ = write!(text, "\n  ... and {} more lines", lines.len() - SHOWN_LINES);
    }
    text
}

fn visible(line: &str, changed: bool) -> String {
    let mut shown = String::with_capacity(line.len());
    for character in line.chars() {
        match character {
            '\t' => shown.push('→'),
            ' ' => shown.push(if changed { '·' } else { ' ' }),
            other
                if other.is_control()
                    || other.is_whitespace()
                    || matches!(other, '\u{200b}' | '\u{feff}') =>
            {
                shown.extend(other.escape_default());
            }
            other => shown.push(other),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn shows_whitespace_on_changed_lines() {
        let diff = super::diff_lines(&["a b", "1\tx"], &["a b", "1\tx \u{a0}"]);
        assert_eq!(diff, "(- expected, + actual)\n  a b\n- 1→x\n+ 1→x·\\u{a0}");
    }
}
