//! The parser's entry points and its cursor over tokens.

use super::{
    ast::{Expr, Identifier, Name, Origin, Script, Statement, StatementKind, TypeExpr},
    lexer::{Kind, Token, hybrid_start, tokenize},
};
use crate::backend::tokens::tokens_from;
use crate::featureql::{
    Span,
    error::{Checked, Fault, code},
    limits,
};

/// Words that start a name only in double quotes.
const RESERVED: &str = "AND ARRAY AS BETWEEN CASE CURRENT_DATE CURRENT_TIMESTAMP DEFINE DISTINCT ELSE END FALSE \
    FOR FROM GROUP HAVING ILIKE IN IS JOIN LIKE LIMIT NOT NULL OFFSET OR ORDER REPLACING RETURN SELECT THEN \
    TRUE UNION USING VIA WHEN WHERE WITH";

pub fn is_reserved(word: &str) -> bool {
    static WORDS: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.iter().any(|reserved| reserved.eq_ignore_ascii_case(word))
}

pub(in crate::featureql) fn parse_script(text: &str) -> Checked<Script> {
    if text.len() > limits::TEXT_BYTES {
        return Err(Fault::past_limit(Span::default(), limits::TEXT_BYTES, "bytes"));
    }
    if let Some(at) = text.find('\0') {
        let span = Span { start: at, end: at + 1 };
        return Err(Fault::new(code::SYNTAX, span, "the text holds a NUL character", "save it as UTF-8"));
    }
    let mut script = Script::default();
    match hybrid_start(text) {
        Some(start) => hybrid(text, start, &mut script)?,
        None => {
            let mut parser = Parser::new(tokenize(text, 0, false, &mut script.comments)?);
            (script.statements, script.origins) = (parser.statements()?, parser.origins);
        }
    }
    Ok(script)
}

pub(in crate::featureql) fn parse_type(text: &str) -> Checked<TypeExpr> {
    let mut parser = Parser::new(tokenize(text, 0, false, &mut Vec::new())?);
    let ty = parser.type_expr()?;
    parser.expect_end()?;
    Ok(ty)
}

pub(in crate::featureql) fn parse_expression(text: &str) -> Checked<Expr> {
    let mut parser = Parser::new(tokenize(text, 0, false, &mut Vec::new())?);
    let expr = parser.expression()?;
    parser.expect_end()?;
    Ok(expr)
}

fn hybrid(text: &str, mut start: usize, script: &mut Script) -> Checked<()> {
    const MARKER: &str = "FEATUREQL/*";
    let is_marker =
        |at: &usize| text.get(*at..at + MARKER.len()).is_some_and(|found| found.eq_ignore_ascii_case(MARKER));
    let mut parts = Vec::new();
    while let Some(end) = tokens_from(text, start).map(|token| token.start).find(is_marker) {
        let mut parser = Parser::new(tokenize(text, end + MARKER.len(), true, &mut script.comments)?);
        if parts.len() == limits::STATEMENTS {
            return Err(Fault::past_limit(parser.peek().span, limits::STATEMENTS, "queries inside its SQL"));
        }
        parts.push((Span { start, end }, parser.query()?));
        parser.eat(";");
        parser.expect_end()?;
        start = parser.peek().span.end;
        script.origins.extend(parser.origins);
    }
    let kind = StatementKind::Hybrid { parts, tail: Span { start, end: text.len() } };
    script.statements.push(Statement { kind, span: Span { start: 0, end: text.len() } });
    Ok(())
}

pub(super) struct Parser<'a> {
    /// The last is always `End`.
    tokens: Vec<Token<'a>>,
    at: usize,
    nesting: usize,
    /// Of the tallest expression finished since the current one began.
    pub height: usize,
    pub origins: Vec<Origin>,
}

impl<'a> Parser<'a> {
    pub fn new(tokens: Vec<Token<'a>>) -> Self {
        Parser { tokens, at: 0, nesting: 0, height: 0, origins: Vec::new() }
    }

    pub fn ahead(&self, distance: usize) -> Token<'a> {
        self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        token
    }

    /// From `first` to the last token taken.
    pub fn since(&self, first: Span) -> Span {
        first.to(self.tokens[self.at.saturating_sub(1)].span)
    }

    /// Whether the token at this distance is the keyword or symbol.
    pub fn is(&self, distance: usize, expected: &str) -> bool {
        let token = self.ahead(distance);
        matches!(token.kind, Kind::Word | Kind::Symbol) && token.text.eq_ignore_ascii_case(expected)
    }

    /// Whether these keywords or symbols, separated by spaces, come next.
    pub fn at(&self, phrase: &str) -> bool {
        self.peek().text.as_bytes().first().map(u8::to_ascii_uppercase) == phrase.bytes().next()
            && phrase.split(' ').enumerate().all(|(distance, word)| self.is(distance, word))
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.at += phrase.split(' ').count();
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Checked<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.unexpected(&format!("`{phrase}`"))) }
    }

    pub fn expect_end(&self) -> Checked<()> {
        if self.peek().kind == Kind::End { Ok(()) } else { Err(self.unexpected("the end of the query")) }
    }

    pub fn unexpected(&self, expected: &str) -> Fault {
        let token = self.peek();
        let found = match token.kind {
            Kind::End => "the end of the text".to_owned(),
            _ => format!("`{}`", &token.text[..token.text.floor_char_boundary(40)]),
        };
        let hint = match token.text.to_uppercase().as_str() {
            "GROUP" => {
                "GROUP BY belongs to each aggregate: `TOTAL := SUM(PRICE) GROUP BY CUSTOMER`".to_owned()
            }
            "HAVING" => "test aggregates in WHERE".to_owned(),
            "JOIN" | "LEFT" | "INNER" => {
                "follow a key with `KEY.RELATED(FEATURE)` instead of a join".to_owned()
            }
            "UNION" | "EXCEPT" | "INTERSECT" => "combine queries in SQL: start with /* SQL */".to_owned(),
            "SELECT" => "there are no subqueries: name the value as a feature, or use RELATED".to_owned(),
            "*" => "name the features to return".to_owned(),
            word if token.kind == Kind::Word && is_reserved(word) => format!(
                "write {expected} first; as a name, {word} needs double quotes. Clauses go in the order DEFINE, \
                 RETURN, FROM, FOR, WHERE, ORDER BY, LIMIT"
            ),
            _ => format!("write {expected} here, or check for a missing comma or bracket before it"),
        };
        Fault::new(code::SYNTAX, token.span, format!("expected {expected}, found {found}"), hint)
    }

    /// One level of brackets or prefixes.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        if self.nesting == limits::NESTING {
            return Err(Fault::past_limit(self.peek().span, limits::NESTING, "levels of nesting"));
        }
        self.nesting += 1;
        let parsed = limits::recurse(|| parse(self));
        self.nesting -= 1;
        parsed
    }

    /// One or more, separated by commas, perhaps with one after the last.
    pub fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> Checked<T>) -> Checked<Vec<T>> {
        const ENDINGS: [&str; 13] = [
            ")", "]", ";", "RETURN", "SELECT", "FROM", "FOR", "WHERE", "ORDER BY", "LIMIT", "OFFSET", "VIA",
            "WITH",
        ];
        let mut elements = vec![element(self)?];
        while self.eat(",") && self.peek().kind != Kind::End && !ENDINGS.iter().any(|end| self.at(end)) {
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    pub fn bracketed<T>(&mut self, parse: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        self.expect("(")?;
        let parsed = self.nested(parse)?;
        self.expect(")")?;
        Ok(parsed)
    }

    pub fn is_word(&self, distance: usize) -> bool {
        matches!(self.ahead(distance).kind, Kind::Word | Kind::QuotedWord)
    }

    /// How many tokens the dotted name at this distance takes, without a method's name after it.
    pub fn name_length(&self, distance: usize) -> usize {
        let first = self.ahead(distance);
        if !self.is_word(distance) || is_reserved(first.text) {
            return 0;
        }
        let mut end = distance + 1;
        while self.is(end, ".") && self.is_word(end + 1) && !self.is(end + 2, "(") {
            end += 2;
        }
        end - distance
    }

    pub fn name(&mut self) -> Checked<Name> {
        let (first, length) = (self.peek().span, self.name_length(0));
        if length == 0 {
            return Err(self.unexpected("a name"));
        }
        let parts = (0..length).step_by(2).map(|distance| unquote(self.ahead(distance))).collect();
        self.at += length;
        Ok(Name { parts, span: self.since(first) })
    }

    /// Any word, reserved or not.
    pub fn identifier(&mut self) -> Checked<Identifier> {
        if !self.is_word(0) {
            return Err(self.unexpected("a name"));
        }
        let token = self.advance();
        Ok(Identifier { text: unquote(token), quoted: token.kind == Kind::QuotedWord })
    }

    pub fn field_name(&mut self) -> Checked<Name> {
        let span = self.peek().span;
        Ok(Name { parts: vec![self.identifier()?.text], span })
    }

    pub fn text(&mut self) -> Checked<String> {
        match self.peek().kind {
            Kind::Text => Ok(unquote(self.advance())),
            _ => Err(self.unexpected("text in single quotes")),
        }
    }

    pub fn count(&mut self) -> Checked<u64> {
        match self.peek().text.parse::<i64>() {
            Ok(count) if self.peek().kind == Kind::Integer => {
                self.advance();
                Ok(count.unsigned_abs())
            }
            _ => Err(self.unexpected("a whole number")),
        }
    }
}

fn unquote(token: Token) -> String {
    match token.kind {
        Kind::Text => token.text[1..token.text.len() - 1].replace("''", "'"),
        Kind::QuotedWord => token.text[1..token.text.len() - 1].replace("\"\"", "\""),
        _ => token.text.to_owned(),
    }
}
