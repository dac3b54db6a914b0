//! Names, literals and origins as they are written.

use std::fmt;

use crate::{
    backend::serving::Live,
    featureql::syntax::{
        ast::{Identifier, Literal, Origin},
        lexer::{starts_word, word_length},
        parser::is_reserved,
    },
    text::{sql_identifier, sql_string},
};

fn is_plain(word: &str) -> bool {
    word.starts_with(starts_word) && word_length(word) == word.len()
}

/// A name without dots, quoted if it has to be.
pub fn write_word(word: &str) -> String {
    if is_plain(word) && !is_reserved(word) { word.to_owned() } else { sql_identifier(word) }
}

/// A dotted name, each part quoted if it has to be.
pub fn write_name(name: &str) -> String {
    dotted(name.split('.'))
}

pub(super) fn dotted<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    let word = |(index, part): (usize, &str)| {
        if index > 0 && is_plain(part) { part.to_owned() } else { write_word(part) }
    };
    parts.enumerate().map(word).collect::<Vec<_>>().join(".")
}

impl fmt::Display for Identifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&if self.quoted { sql_identifier(&self.text) } else { self.text.clone() })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Table(parts) => {
                write!(
                    out,
                    "TABLE({})",
                    parts.iter().map(Identifier::to_string).collect::<Vec<_>>().join(".")
                )
            }
            Origin::Sql(sql) => write!(out, "SQL({})", closable(sql)),
            Origin::Parquet(path) => out.write_str(&sql_string(path)),
            Origin::Live(Live::View(name)) => write!(out, "VIEW({})", write_name(name)),
            Origin::Live(Live::Redis(_)) => out.write_str("Redis"),
            Origin::Live(Live::Table(_, parts)) => write!(out, "the table {}", parts.join(".")),
        }
    }
}

/// A line comment at the end must not swallow the bracket after it.
pub fn closable(sql: &str) -> String {
    let ends_in_comment = sql.lines().last().is_some_and(|line| line.contains("--"));
    format!("{sql}{}", if ends_in_comment { "\n" } else { "" })
}

pub(super) fn literal(literal: &Literal) -> String {
    match literal {
        Literal::Null => "NULL".to_owned(),
        Literal::Boolean(value) => value.to_string().to_uppercase(),
        Literal::Integer(digits) | Literal::Decimal(digits) | Literal::Double(digits) => digits.clone(),
        Literal::Text(text) => sql_string(text),
        Literal::Date(text) => format!("DATE {}", sql_string(text)),
        Literal::Timestamp(text) => format!("TIMESTAMP {}", sql_string(text)),
        Literal::Interval(text) => format!("INTERVAL {}", sql_string(text)),
    }
}
