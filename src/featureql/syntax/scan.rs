//! Finding one's way through SQL text without parsing it.

use std::iter;

use crate::featureql::Span;

pub fn starts_word(character: char) -> bool {
    character.is_alphabetic() || character == '_'
}

pub fn word_length(text: &str) -> usize {
    text.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(text.len())
}

/// The length of the quoted text at the start, whose quotes are doubled inside. `None` if it never ends.
pub fn quoted_length(text: &str, backslash_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != bytes[0] => at += 1,
            _ if bytes.get(at + 1) == Some(&bytes[0]) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

/// The length of the comment at the start. Block comments nest; `None` if one never ends.
pub fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("--") {
        return Some(text.find(['\r', '\n']).unwrap_or(text.len()));
    }
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

pub fn starts_comment(text: &str) -> bool {
    text.starts_with("--") || text.starts_with("/*")
}

fn dollar_quoted_length(text: &str) -> Option<usize> {
    let tag_end = 1 + word_length(&text[1..]);
    if !text[tag_end..].starts_with('$') || text[1..].starts_with(|first: char| first.is_ascii_digit()) {
        return Some(1);
    }
    let (tag, body) = text.split_at(tag_end + 1);
    Some(body.find(tag)? + 2 * tag.len())
}

/// The words, quoted texts and single signs of SQL from `start` on, without its comments.
/// What is never closed takes the rest of the text.
pub fn sql_tokens(text: &str, start: usize) -> impl Iterator<Item = (Span, &str)> {
    let mut at = start;
    iter::from_fn(move || {
        loop {
            let rest = &text[at..];
            let first = rest.chars().next()?;
            let length = match first {
                _ if starts_comment(rest) => comment_length(rest),
                '\'' | '"' | '`' => quoted_length(rest, false),
                'e' | 'E' if rest[1..].starts_with('\'') => quoted_length(&rest[1..], true).map(|n| n + 1),
                '$' => dollar_quoted_length(rest),
                // SQL lets a name hold `$`, where it opens no quote.
                _ if starts_word(first) => rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '$'),
                _ => Some(first.len_utf8()),
            };
            let span = Span { start: at, end: at + length.unwrap_or(rest.len()) };
            at = span.end;
            if !is_blank(first) && !starts_comment(rest) {
                return Some((span, &text[span.start..span.end]));
            }
        }
    })
}

pub fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

/// Where the SQL starts, if the text opens with `/* SQL */`.
pub fn hybrid_start(text: &str) -> Option<usize> {
    let inside = text.trim_start_matches(is_blank).strip_prefix("/*")?.trim_start();
    let after = inside.get(..3).filter(|word| word.eq_ignore_ascii_case("SQL")).map(|_| &inside[3..])?;
    Some(text.len() - after.trim_start().strip_prefix("*/")?.len())
}
