//! Whether an error is the expected one.

use regex::Regex;

use super::{Mismatch, Verdict, re2, require};
use crate::{
    backend::EngineError,
    rows::diff_lines,
    slt::{Dialect, bless::Rewrite, execute::State, record::ErrorText},
};

pub(super) fn judge(expected: &ErrorText, error: &EngineError, state: &State) -> Verdict {
    let (message, dialect) = (error.message.as_str(), state.scope.dialect);
    if state.fatal_errors.iter().any(|text| message.contains(text)) {
        return Err(Mismatch::derailing("this error is never acceptable", message));
    }
    // The PostgreSQL driver of sqllogictest-rs puts this before the server's words.
    let as_its_driver_says = format!("db error: {message}");
    let is_its_driver = dialect == Dialect::Rs && error.sqlstate.is_some();
    let texts = [message, if is_its_driver { &as_its_driver_says } else { message }];
    let (written, matches) = match expected {
        ErrorText::Any => return Ok(()),
        ErrorText::SqlState(code) => (code, Ok(error.sqlstate.as_ref() == Some(code))),
        ErrorText::Inline(text) if dialect == Dialect::Snippet && message.contains(text) => return Ok(()),
        ErrorText::Inline(pattern) => {
            (pattern, Regex::new(pattern).map(|regex| texts.iter().any(|text| regex.is_match(text))))
        }
        ErrorText::Block(text) if dialect == Dialect::Rs => {
            (text, Ok(texts.iter().any(|said| text.trim() == said.trim())))
        }
        ErrorText::Block(text)
            if message.contains(text) || message.contains(&*state.scope.fill_placeholders(text)) =>
        {
            return Ok(());
        }
        ErrorText::Block(text) => {
            (text, re2::tagged_match(text, &format!("{message}\n")).unwrap_or(Ok(false)))
        }
    };
    require(matches == Ok(true), || {
        let mut detail =
            diff_lines(&written.lines().collect::<Vec<_>>(), &message.lines().collect::<Vec<_>>());
        if let Err(invalid) = matches {
            detail += &format!("\n{invalid}");
        }
        Mismatch::new("the error differs", detail).fixed_by(rewrite(expected, error, state))
    })
}

fn rewrite(expected: &ErrorText, error: &EngineError, state: &State) -> Rewrite {
    let first_line = error.message.lines().next().unwrap_or_default();
    let inline = |text: String| Rewrite { error: Some(text), ..Rewrite::default() };
    let block = |lines: Vec<String>| Rewrite { block: Some(lines), ..Rewrite::default() };
    match (expected, state.scope.dialect, &error.sqlstate) {
        (ErrorText::SqlState(_), _, Some(code)) => inline(format!("({code})")),
        (ErrorText::Block(_), Dialect::Rs, _) => {
            block(error.message.trim().lines().map(str::to_owned).collect())
        }
        (ErrorText::Block(_), ..) => {
            block(vec![first_line.replace(&state.scope.scratch_folder(), "{TEST_DIR}")])
        }
        // A header's words are joined by single spaces, so the text stops before any other gap.
        (_, dialect, _) => {
            let text = first_line.split('\t').flat_map(|part| part.split("  ")).next().unwrap_or_default();
            inline(if dialect == Dialect::Rs { regex::escape(text) } else { text.to_owned() })
        }
    }
}
