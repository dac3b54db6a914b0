//! Small pieces of SQL that can be recognized from their tokens alone.

use crate::backend::tokens::{Kind, Token};

/// In `CREATE TABLE t(i INT)`, `t(...)` is no call.
pub(super) fn follows_definition(before: &[Token]) -> bool {
    let verbs = ["create", "replace", "temp", "temporary", "unlogged"];
    before.last().is_some_and(|last| verbs.iter().any(|verb| last.is_word(verb)))
}

pub(super) fn follows_is_distinct(before: &[Token]) -> bool {
    matches!(before, [.., is, distinct] if distinct.is_word("distinct") && (is.is_word("is") || is.is_word("not")))
}

pub(super) fn dotted_name(tokens: &[Token]) -> String {
    let dots = tokens.iter().skip(1).step_by(2).take_while(|token| token.is_mark(b'.')).count();
    tokens.iter().take(2 * dots + 1).map(Token::value).collect()
}

/// The tokens up to the first that is outside all brackets and is `stop`, or that closes an outer bracket.
fn until<'t, 'a>(tokens: &'t [Token<'a>], stop: Option<u8>) -> &'t [Token<'a>] {
    let mut depth = 0;
    let ends = |token: &Token| {
        match token.kind {
            Kind::Mark(b'(' | b'[' | b'{') => depth += 1,
            Kind::Mark(b')' | b']' | b'}') => depth -= 1,
            _ => {}
        }
        depth < 0 || (depth == 0 && stop.is_some_and(|stop| token.is_mark(stop)))
    };
    &tokens[..tokens.iter().position(ends).unwrap_or(tokens.len())]
}

/// What is inside the bracket that `tokens` starts with.
pub(super) fn arguments<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    until(&tokens[1..], None)
}

pub(super) fn first_argument<'t, 'a>(arguments: &'t [Token<'a>]) -> &'t [Token<'a>] {
    until(arguments, Some(b','))
}

/// The value of a string, of strings joined with `||`, or of a list of those.
pub(super) fn literals(expression: &[Token]) -> Option<Vec<String>> {
    let (mut values, mut joined) = (Vec::<String>::new(), false);
    for (index, token) in expression.iter().enumerate() {
        let after_cast = index > 0 && expression[index - 1].is_mark(b':');
        match token.kind {
            Kind::Text | Kind::QuotedName if token.kind == Kind::Text || token.source.contains('.') => {
                match values.last_mut() {
                    Some(last) if joined => last.push_str(&token.value()),
                    _ => values.push(token.value()),
                }
            }
            Kind::Mark(b'|') if index > 0 && !expression[index - 1].is_mark(b']') => joined = true,
            Kind::Mark(b',') => joined = false,
            Kind::Mark(b'[' | b']' | b'(' | b')' | b':') => {}
            Kind::Word
                if after_cast || ["array", "list_value", "null"].iter().any(|word| token.is_word(word)) => {}
            _ => return None,
        }
    }
    Some(values)
}
