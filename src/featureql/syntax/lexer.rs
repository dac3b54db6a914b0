//! Text to tokens.

use crate::{
    backend::tokens::{block_comment, quoted, tokens_from},
    featureql::{
        Span,
        error::{Checked, Fault, code},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedWord,
    Text,
    Integer,
    Decimal,
    Double,
    Symbol,
    /// The `.2` of `>.2`.
    Places,
    /// What stands between the brackets of `SQL(...)` or `BIND_SQL(...)`.
    Sql,
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
}

pub const COMPARISONS: [&str; 8] = ["<=", ">=", "<>", "!=", "==", "=", "<", ">"];
const OTHER_SYMBOLS: [&str; 18] =
    [":=", "::", "||", "//", "(", ")", "[", "]", ",", ";", ".", "#", "+", "-", "*", "/", "%", "^"];

/// Reads from `start` to the end or, for a query `embedded` in SQL, to the `*/` that closes it.
pub(super) fn tokenize<'a>(
    text: &'a str,
    start: usize,
    embedded: bool,
    comments: &mut Vec<Span>,
) -> Checked<Vec<Token<'a>>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = start;
    loop {
        let rest = text[at..].trim_start_matches(is_blank);
        let touches_previous = at == text.len() - rest.len();
        at = text.len() - rest.len();
        let fault = |length, message: &str, hint: &str| {
            Fault::new(code::SYNTAX, Span { start: at, end: at + length }, message, hint)
        };
        let digit_after_dot = rest.starts_with('.') && digits(&rest[1..]) > 0;
        let after_comparison = || tokens.last().is_some_and(|last| COMPARISONS.contains(&last.text));
        let (kind, length) = match rest.chars().next() {
            None if embedded => return Err(fault(0, "FEATUREQL/* is never closed", "end the query with */")),
            None => (Kind::End, 0),
            Some('*') if embedded && rest.starts_with("*/") => (Kind::End, 2),
            Some(first) if rest.starts_with("--") || rest.starts_with("/*") => {
                let length = match first {
                    '-' => rest.find('\n').or(Some(rest.len())),
                    _ => block_comment(rest.as_bytes()),
                };
                let length =
                    length.ok_or_else(|| fault(2, "this comment is never closed", "end it with */"))?;
                comments.push(Span { start: at, end: at + length });
                at += length;
                continue;
            }
            Some(quote @ ('\'' | '"')) => {
                let hint = "close it, and double any quote inside it: 'it''s'";
                let length = quoted(rest.as_bytes(), false)
                    .ok_or_else(|| fault(1, "this quote is never closed", hint))?;
                if quote == '"' && length == 2 {
                    return Err(fault(2, "a name cannot be empty", "text takes single quotes: ''"));
                }
                (if quote == '"' { Kind::QuotedWord } else { Kind::Text }, length)
            }
            Some(_) if digit_after_dot && touches_previous && after_comparison() => {
                (Kind::Places, 1 + digits(&rest[1..]))
            }
            Some(first) if first.is_ascii_digit() || digit_after_dot => number(rest),
            Some(first) if starts_word(first) => (Kind::Word, word_length(rest)),
            Some(first) => match COMPARISONS
                .iter()
                .chain(&OTHER_SYMBOLS)
                .find(|sign| rest.starts_with(**sign))
            {
                Some(symbol) => (Kind::Symbol, symbol.len()),
                None => {
                    let hint = "text takes 'single quotes', and an unusual name \"double quotes\"";
                    return Err(fault(first.len_utf8(), &format!("unexpected character {first:?}"), hint));
                }
            },
        };
        let opens_sql = rest.starts_with('(')
            && tokens.last().is_some_and(|last| {
                last.text.eq_ignore_ascii_case("SQL") || last.text.eq_ignore_ascii_case("BIND_SQL")
            });
        let span = Span { start: at, end: at + length };
        tokens.push(Token { kind, text: &rest[..length], span });
        at = span.end;
        if kind == Kind::End {
            return Ok(tokens);
        }
        if opens_sql {
            let sql = Span { start: at, end: closing_bracket(text, span)? };
            tokens.push(Token { kind: Kind::Sql, text: &text[sql.start..sql.end], span: sql });
            at = sql.end;
        }
    }
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

pub fn starts_word(character: char) -> bool {
    character.is_alphabetic() || character == '_'
}

pub fn word_length(text: &str) -> usize {
    text.find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(text.len())
}

/// Where the SQL starts, if the text opens with `/* SQL */`.
pub fn hybrid_start(text: &str) -> Option<usize> {
    let inside = text.trim_start_matches(is_blank).strip_prefix("/*")?.trim_start();
    let after = inside.get(..3).filter(|word| word.eq_ignore_ascii_case("SQL")).map(|_| &inside[3..])?;
    Some(text.len() - after.trim_start().strip_prefix("*/")?.len())
}

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

fn number(text: &str) -> (Kind, usize) {
    let (mut kind, mut length) = (Kind::Integer, digits(text));
    // The dot of `1.ABS()` belongs to the call.
    if text[length..].strip_prefix('.').is_some_and(|after| !after.starts_with(starts_word)) {
        (kind, length) = (Kind::Decimal, length + 1 + digits(&text[length + 1..]));
    }
    if let Some(exponent) = text[length..].strip_prefix(['e', 'E']) {
        let sign = usize::from(exponent.starts_with(['+', '-']));
        if digits(&exponent[sign..]) > 0 {
            (kind, length) = (Kind::Double, length + 1 + sign + digits(&exponent[sign..]));
        }
    }
    (kind, length)
}

/// Embedded SQL must be one balanced query, so that it cannot reach outside its brackets.
fn closing_bracket(text: &str, opening: Span) -> Checked<usize> {
    let mut depth = 1;
    for token in tokens_from(text, opening.end) {
        let span = Span { start: token.start, end: token.start + 1 };
        match token.source {
            "(" => depth += 1,
            ")" if depth == 1 => return Ok(span.start),
            ")" => depth -= 1,
            ";" => return Err(Fault::new(code::SYNTAX, span, "SQL(...) holds one query", "remove the `;`")),
            _ => {}
        }
    }
    Err(Fault::new(
        code::SYNTAX,
        opening,
        "this bracket is never closed",
        "check the SQL's brackets and quotes",
    ))
}
