//! Just enough of SQL's lexical rules to tell words from strings and comments. It accepts any text.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, a bare name or a number.
    Word,
    QuotedName,
    Text,
    /// One byte of punctuation.
    Mark(u8),
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    /// As written, quotes included.
    pub source: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn is_word(&self, word: &str) -> bool {
        self.kind == Kind::Word && self.source.eq_ignore_ascii_case(word)
    }

    pub fn is_mark(&self, mark: u8) -> bool {
        self.kind == Kind::Mark(mark)
    }

    /// Without its quotes.
    pub fn value(&self) -> String {
        let source = self.source;
        let inner =
            |open: usize, close: usize| source.get(open..source.len().saturating_sub(close)).unwrap_or("");
        match (self.kind, source.as_bytes()[0]) {
            (Kind::QuotedName, _) => inner(1, 1).replace("\"\"", "\""),
            (Kind::Text, b'\'') => inner(1, 1).replace("''", "'"),
            (Kind::Text, b'$') => dollar_tag(source).map_or("", |tag| inner(tag.len(), tag.len())).to_owned(),
            (Kind::Text, _) => inner(2, 1).replace("''", "'"),
            _ => source.to_owned(),
        }
    }
}

pub fn tokenize(sql: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::with_capacity(sql.len() / 4);
    tokens.extend(tokens_from(sql, 0));
    tokens
}

/// The tokens from this offset on, read only as far as they are asked for.
pub fn tokens_from(sql: &str, mut next: usize) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (next, &sql.as_bytes()[next..]);
            let first = *rest.first()?;
            let (kind, length) = match (first, rest.get(1)) {
                _ if first.is_ascii_whitespace() => (None, 1),
                (0x80.., _)
                    if let Some(space) = sql[start..].chars().next().filter(|it| is_odd_space(*it)) =>
                {
                    (None, space.len_utf8())
                }
                (b'-', Some(b'-')) => (None, memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())),
                (b'/', Some(b'*')) => (None, block_comment(rest).unwrap_or(rest.len())),
                (b'\'', _) => (Some(Kind::Text), quoted(rest, false).unwrap_or(rest.len())),
                (b'e' | b'E', Some(b'\'')) => {
                    (Some(Kind::Text), quoted(&rest[1..], true).map_or(rest.len(), |length| length + 1))
                }
                (b'"', _) => (Some(Kind::QuotedName), quoted(rest, false).unwrap_or(rest.len())),
                (b'$', _) if let Some(tag) = dollar_tag(&sql[start..]) => {
                    let body = memchr::memmem::find(&rest[tag.len()..], tag.as_bytes());
                    (Some(Kind::Text), body.map_or(rest.len(), |body| body + 2 * tag.len()))
                }
                _ if in_word(first) => {
                    let word = &sql[start..][..rest.iter().take_while(|byte| in_word(**byte)).count()];
                    (Some(Kind::Word), word.find(is_odd_space).unwrap_or(word.len()))
                }
                _ => (Some(Kind::Mark(first)), 1),
            };
            next += length;
            if let Some(kind) = kind {
                return Some(Token { kind, source: &sql[start..next], start });
            }
        }
    })
}

/// The tokens of each statement that has any.
pub fn statements<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    tokens.split(|token| token.is_mark(b';')).filter(|statement| !statement.is_empty())
}

/// Where these tokens stand in their text.
pub fn span(tokens: &[Token]) -> Range<usize> {
    tokens
        .first()
        .zip(tokens.last())
        .map_or(0..0, |(first, last)| first.start..last.start + last.source.len())
}

/// DuckDB takes these for spaces, and text that was copied from a page often has them.
fn is_odd_space(letter: char) -> bool {
    matches!(
        letter,
        '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{205f}' | '\u{2060}' | '\u{3000}' | '\u{feff}'
    )
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The length of the quoted text that `text` starts with, if it ends.
pub fn quoted(text: &[u8], backslashes: bool) -> Option<usize> {
    let (quote, mut at) = (text[0], 1);
    while let Some(&byte) = text.get(at) {
        at += match byte {
            b'\\' if backslashes => 2,
            _ if byte != quote => 1,
            _ if text.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
    None
}

/// The length of the block comment that `text` starts with, if it ends. Such comments nest.
pub fn block_comment(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = text.get(at..at + 2) {
        match pair {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" if depth == 1 => return Some(at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    None
}

/// The `$$` or `$tag$` that `text` starts with.
fn dollar_tag(text: &str) -> Option<&str> {
    let name = text[1..].bytes().take_while(|byte| in_word(*byte)).count();
    let is_parameter = text[1..].starts_with(|first: char| first.is_ascii_digit());
    (text[1 + name..].starts_with('$') && !is_parameter).then(|| &text[..name + 2])
}
