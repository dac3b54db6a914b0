//! Coded errors: a [`Fault`] knows a span, and becomes an [`Error`] when it meets the text.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Byte offsets into the query text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }
}

/// `UE/` is the user's mistake, `UW/` a warning, and `SE/` a fault of the surroundings.
pub mod code {
    pub const SYNTAX: &str = "UE/SYNTAX";
    pub const LIMIT: &str = "UE/LIMIT";
    pub const UNKNOWN_FEATURE: &str = "UE/UNKNOWN-FEATURE";
    pub const UNKNOWN_FUNCTION: &str = "UE/UNKNOWN-FUNCTION";
    pub const UNKNOWN_FIELD: &str = "UE/UNKNOWN-FIELD";
    pub const UNKNOWN_ENTITY: &str = "UE/UNKNOWN-ENTITY";
    pub const UNKNOWN_TYPE: &str = "UE/UNKNOWN-TYPE";
    pub const UNKNOWN_COLUMN: &str = "UE/UNKNOWN-COLUMN";
    pub const AMBIGUOUS: &str = "UE/AMBIGUOUS";
    pub const DUPLICATE_NAME: &str = "UE/DUPLICATE-NAME";
    pub const CYCLE: &str = "UE/CYCLE";
    pub const TYPE: &str = "UE/TYPE-MISMATCH";
    pub const ENTITY: &str = "UE/ENTITY-MISMATCH";
    pub const LITERAL: &str = "UE/INVALID-LITERAL";
    pub const MISPLACED: &str = "UE/MISPLACED";
    pub const BINDING: &str = "UE/INVALID-BINDING";
    pub const UNBOUND: &str = "UE/UNBOUND-INPUT";
    pub const GRAIN: &str = "UE/GRAIN";
    pub const EXISTS: &str = "UE/FEATURE-EXISTS";
    pub const IN_USE: &str = "UE/FEATURE-IN-USE";
    pub const SOURCE: &str = "UE/SOURCE";
    pub const DUPLICATE_KEY: &str = "UE/DUPLICATE-KEY";
    pub const EVALUATION: &str = "UE/EVALUATION";
    pub const SQL: &str = "UE/SQL";
    pub const READ_ONLY: &str = "UE/READ-ONLY";
    /// The backend's dialect has no translation for something.
    pub const UNSUPPORTED: &str = "UE/UNSUPPORTED";
    /// The engine gave no answer.
    pub const BACKEND: &str = "SE/BACKEND";
    pub const CATALOG: &str = "SE/CATALOG";
    pub const UNUSED_FEATURE: &str = "UW/UNUSED-FEATURE";
    pub const UNUSED_BINDING: &str = "UW/UNUSED-BINDING";
    pub const NOT_KEPT: &str = "UW/NOT-KEPT";
    pub const NULL_COMPARISON: &str = "UW/NULL-COMPARISON";
}

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub code: &'static str,
    pub message: String,
    pub hint: String,
    pub span: Span,
}

pub(super) type Checked<T> = Result<T, Fault>;

impl Fault {
    pub fn new(code: &'static str, span: Span, message: impl Into<String>, hint: impl Into<String>) -> Fault {
        Fault { code, message: message.into(), hint: hint.into(), span }
    }

    pub fn lack(span: Span, engine: &str, super::Lack(what): super::Lack) -> Fault {
        Fault::new(
            code::UNSUPPORTED,
            span,
            format!("{engine} has no {what}"),
            "write it another way, or use another backend",
        )
    }

    pub fn past_limit(span: Span, limit: usize, what: &str) -> Fault {
        let message = format!("the query has more than {limit} {what}");
        Fault::new(code::LIMIT, span, message, "split it into smaller queries, or move data into a table")
    }

    pub fn locate(self, text: &str) -> Error {
        let start = text.floor_char_boundary(self.span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line = text[..start].matches('\n').count() + 1;
        let column = text[line_start..start].trim_start_matches('\u{feff}').chars().count() + 1;

        // Only the neighbourhood is drawn: a generated query may be one enormous line.
        let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |at| start + at);
        let from = text.floor_char_boundary(line_start.max(start.saturating_sub(60)));
        let to = text.floor_char_boundary(line_end.min(start + 70));
        let marked = start - from..text.floor_char_boundary(self.span.end).clamp(start, to) - from;
        let snippet = Snippet::source(&text[from..to])
            .line_start(line)
            .annotation(AnnotationKind::Primary.span(marked));
        let excerpt = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        Error {
            code: self.code.to_owned(),
            message: self.message,
            location: vec![Location { line, column }],
            hint: self.hint,
            excerpt,
        }
    }
}

/// Both count from 1; a column is a character.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    pub line: usize,
    pub column: usize,
}

/// An error or a warning, as users see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "QueryError")]
pub struct Error {
    pub code: String,
    pub message: String,
    pub location: Vec<Location>,
    /// What to write instead.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hint: String,
    /// The line in question, with carets under the place.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub excerpt: String,
}

impl Error {
    /// An error that belongs to no place in the text.
    pub fn new(code: &str, message: impl Into<String>, hint: impl Into<String>) -> Error {
        let (message, hint) = (message.into(), hint.into());
        Error { code: code.to_owned(), message, location: Vec::new(), hint, excerpt: String::new() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.code)?;
        if let Some(Location { line, column }) = self.location.first() {
            write!(out, " at line {line}, column {column}")?;
        }
        write!(out, ": {}", self.message)?;
        if !self.excerpt.is_empty() {
            write!(out, "\n{}", self.excerpt)?;
        }
        if !self.hint.is_empty() {
            write!(out, "\nhint: {}", self.hint)?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// "did you mean `x`?" or "available: ...", else the fallback.
pub(super) fn near_names<'a>(name: &str, known: impl IntoIterator<Item = &'a str>, fallback: &str) -> String {
    // Edit distance is quadratic, and no slip of the hand is this long.
    let suggestion = if name.len() > 200 { String::new() } else { crate::text::suggest(name, known) };
    suggestion.strip_prefix("; ").unwrap_or(fallback).to_owned()
}
