//! The records that have a body: `statement`, `query`, `client`, `let` and `system`.

use super::{Lines, Parser, Result};
use crate::{
    featureql::is_featureql,
    slt::{
        Dialect,
        check::written_hash,
        language::{CLIENT_TOOLS, Language},
        record::{Action, ErrorText, Expect, Place, Retry, Rows, Shell, Sort, Sql},
    },
};

/// SQLite's runner compares only this much of a label.
const SQLITE_LABEL_LENGTH: usize = 20;

/// What follows a header.
struct Body {
    text: String,
    /// The lines under `----`, if there is one.
    block: Option<Vec<String>>,
    place: Place,
}

impl Parser<'_> {
    fn ends_record(&self, line: &str) -> bool {
        line.is_empty()
            || (matches!(self.dialect, Dialect::Sqlite | Dialect::Snippet) && line.trim().is_empty())
    }

    /// A `long` block runs to two empty lines.
    fn body(&self, lines: &mut Lines, long: bool) -> Result<Body> {
        let header = lines.at - 1;
        let is_rule =
            |line: &str| line == "----" || (self.dialect != Dialect::Rs && line.trim_end() == "----");
        let comment_ends_sql = match self.dialect {
            Dialect::Duckdb => true,
            Dialect::Snippet => lines.lines[header].starts_with("statement ok"),
            Dialect::Sqlite | Dialect::Rs => false,
        };
        let sql = lines.take_until(|line| {
            self.ends_record(line) || is_rule(line) || (comment_ends_sql && line.starts_with('#'))
        });
        let has_block = lines.peek().is_some_and(is_rule);
        if has_block {
            lines.next();
            lines.take_until(|line| self.ends_record(line));
            while long && lines.lines.get(lines.at + 1).is_some_and(|next| !next.is_empty()) {
                lines.next();
                lines.take_until(str::is_empty);
            }
        }
        let kept = |line: &&&str| self.dialect != Dialect::Sqlite || !line.starts_with('#');
        let text = lines.lines[sql.clone()].iter().filter(kept).copied().collect::<Vec<_>>().join("\n");
        if text.trim().is_empty() && self.dialect != Dialect::Duckdb {
            return Err(lines.error_at(header + 1, "this record has no SQL; it goes on the very next line"));
        }
        let block = has_block.then(|| {
            lines.lines[sql.end + 1..lines.at].iter().filter(kept).map(|line| (*line).to_owned()).collect()
        });
        let schema = self.pending.schema.as_ref().map(|(_, line)| *line);
        Ok(Body { text, block, place: Place { header, block: sql.end..lines.at, schema } })
    }

    fn sql(&mut self, body: Body, connection: Option<&str>, expect: Expect, retry: Retry) -> Action {
        let language = self.pending.language.take().unwrap_or_else(|| match self.dialect {
            Dialect::Snippet if is_featureql(&body.text) => Language::FeatureQl,
            _ => Language::Sql,
        });
        Action::Sql(Box::new(Sql {
            text: body.text,
            connection: connection.map(str::to_owned).or(self.pending.connection.take()),
            expect,
            retry,
            substitute: self.substitute,
            language,
            place: body.place,
        }))
    }

    pub(super) fn plain_statement(&mut self, text: String) -> Action {
        self.sql(Body { text, block: None, place: Place::default() }, None, Expect::Success, Retry::default())
    }

    /// Takes `retry N backoff DURATION` off the end of a header.
    fn retry<'w>(&self, words: &'w [&'w str], lines: &Lines) -> Result<(&'w [&'w str], Retry)> {
        match words {
            [before @ .., "retry", attempts, "backoff", backoff]
                if matches!(self.dialect, Dialect::Rs | Dialect::Snippet) =>
            {
                let attempts = lines.number::<std::num::NonZeroU32>(attempts)?.get();
                Ok((before, Retry { attempts, backoff: super::directives::duration(backoff, lines)? }))
            }
            _ => Ok((words, Retry::default())),
        }
    }

    pub(super) fn statement(&mut self, words: &[&str], lines: &mut Lines) -> Result<Action> {
        let (words, retry) = self.retry(&words[1..], lines)?;
        let (line, dialect) = (lines.at, self.dialect);
        let flexible = matches!(dialect, Dialect::Rs | Dialect::Snippet);
        let connection = words.get(1).copied().filter(|_| dialect == Dialect::Duckdb);
        let expect = match words {
            ["error", pattern @ ..] if flexible => return self.failing(pattern, retry, lines),
            ["ok"] => Expect::Success,
            ["ok" | "debug" | "debug_skip", ..] if !flexible => Expect::Success,
            ["count", count] if flexible => Expect::Count(lines.number(count)?),
            ["error", ..] => Expect::Error { text: ErrorText::Any, optional: false },
            ["maybe", ..] if dialect == Dialect::Duckdb => {
                Expect::Error { text: ErrorText::Any, optional: true }
            }
            _ => return Err(lines.error("expected `statement ok` or `statement error`")),
        };
        let mut body = self.body(lines, false)?;
        let expect = match (expect, body.block.take()) {
            (Expect::Error { optional, .. }, Some(block)) if dialect == Dialect::Duckdb => Expect::Error {
                text: if block.is_empty() { ErrorText::Any } else { ErrorText::Block(block.join("\n")) },
                optional,
            },
            (Expect::Error { .. }, None) if dialect == Dialect::Duckdb => {
                return Err(lines
                    .error_at(line, "in DuckDB's dialect this record needs `----` and the expected error"));
            }
            (_, Some(_)) => {
                return Err(
                    lines.error_at(line, "this statement takes no `----` block; use `query` to check rows")
                );
            }
            (expect, None) => expect,
        };
        self.refuse_query_annotations(line, lines)?;
        Ok(self.sql(body, connection, expect, retry))
    }

    fn refuse_query_annotations(&self, line: usize, lines: &Lines) -> Result<()> {
        if self.pending.schema.is_some() || self.pending.jmespath {
            return Err(lines.error_at(
                line,
                "`# schema:` and `# match:` belong right above a `query` that returns rows",
            ));
        }
        Ok(())
    }

    /// `statement error` and `query error`, where the expected text may be on the header line.
    fn failing(&mut self, pattern: &[&str], retry: Retry, lines: &mut Lines) -> Result<Action> {
        let (line, pattern) = (lines.at, pattern.join(" "));
        let mut body = self.body(lines, self.dialect == Dialect::Rs)?;
        let is_state = |code: &&str| {
            code.len() == 5 && code.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
        };
        let text = match body.block.take().map(|block| block.join("\n")) {
            Some(_) if !pattern.is_empty() => {
                return Err(
                    lines.error_at(line, "give the expected error on this line or under `----`, not both")
                );
            }
            Some(block) if !block.is_empty() => ErrorText::Block(block),
            _ if pattern.is_empty() => ErrorText::Any,
            _ => match pattern.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).filter(is_state) {
                Some(code) => ErrorText::SqlState(code.to_owned()),
                None => ErrorText::Inline(pattern),
            },
        };
        self.refuse_query_annotations(line, lines)?;
        Ok(self.sql(body, None, Expect::Error { text, optional: false }, retry))
    }

    pub(super) fn query(&mut self, words: &[&str], lines: &mut Lines) -> Result<Action> {
        let (words, retry) = self.retry(&words[1..], lines)?;
        let (mut rows, connection) = match (self.dialect, words) {
            (Dialect::Rs | Dialect::Snippet, ["error", pattern @ ..]) => {
                return self.failing(pattern, retry, lines);
            }
            (Dialect::Snippet, _) => (self.snippet_header(words, lines)?, None),
            _ => self.classic_header(words, lines)?,
        };
        let mut body = self.body(lines, false)?;
        rows.lines = body.block.take().unwrap_or_default();
        if self.dialect == Dialect::Sqlite
            && let Some(label) = &rows.label
        {
            // Even a skipped query says what the others with its label must return.
            if !rows.lines.is_empty() || self.pending.skip.is_none() {
                self.label_hashes.entry(label.clone()).or_insert_with(|| written_hash(&rows.lines));
            }
            rows.label_hash = self.label_hashes.get(label).cloned();
        }
        let expect = if self.unchecked { Expect::Success } else { Expect::Rows(rows) };
        Ok(self.sql(body, connection, expect, retry))
    }

    fn classic_header<'w>(&self, words: &[&'w str], lines: &Lines) -> Result<(Rows, Option<&'w str>)> {
        let letters = words.first().copied().unwrap_or_default();
        let strict = self.dialect != Dialect::Rs;
        if strict && (letters.is_empty() || !letters.bytes().all(|letter| b"ITR".contains(&letter))) {
            return Err(lines.error("`query` needs one letter for each column: I, T or R"));
        }
        let second = words.get(1).copied();
        let (sort, connection, label) = match (self.dialect, second.and_then(sort_mode), second) {
            (_, Some(sort), _) => (sort, None, words.get(2)),
            (_, _, None) => (self.sort, None, None),
            (Dialect::Duckdb, _, Some("sort")) => (Sort::Rows, None, words.get(2)),
            (Dialect::Duckdb, _, Some("none")) => (Sort::None, None, words.get(2)),
            (Dialect::Duckdb, _, connection) => (Sort::None, connection, words.get(2)),
            (Dialect::Rs, ..) => (self.sort, None, None),
            (_, _, Some(word)) => {
                return Err(lines.error(format!("`{word}` is not nosort, rowsort or valuesort")));
            }
        };
        let length = if self.dialect == Dialect::Sqlite { SQLITE_LABEL_LENGTH } else { usize::MAX };
        let rows = Rows {
            letters: letters.to_owned(),
            sort,
            label: label.filter(|_| strict).map(|label| label.chars().take(length).collect()),
            hash_threshold: self.hash_threshold,
            value_wise: self.value_wise,
            ..Rows::default()
        };
        Ok((rows, connection))
    }

    /// `query`, `query II` or `query A:I,B:I`, then perhaps `rowsort`.
    fn snippet_header(&mut self, words: &[&str], lines: &Lines) -> Result<Rows> {
        let sort = words.last().and_then(|word| sort_mode(word));
        let columns = words[..words.len() - usize::from(sort.is_some())].join(" ");
        let mut rows =
            Rows { sort: sort.unwrap_or_default(), jmespath: self.pending.jmespath, ..Rows::default() };
        rows.schema = self.pending.schema.as_ref().map(|(types, _)| types.clone()).unwrap_or_default();
        let is_letters =
            |text: &str| text.bytes().all(|letter| letter.is_ascii_uppercase() || letter == b'?');
        if is_letters(&columns) {
            rows.letters = columns;
            return Ok(rows);
        }
        for column in columns.split(',') {
            let (name, letter) = column
                .trim()
                .rsplit_once(':')
                .filter(|(_, letter)| letter.len() == 1 && is_letters(&letter.to_uppercase()))
                .ok_or_else(|| {
                    lines.error(
                        "expected columns such as `query II` or `query A:I,B:T`, then perhaps `rowsort`",
                    )
                })?;
            rows.names.push(name.to_owned());
            rows.letters.push_str(letter);
        }
        Ok(rows)
    }

    /// A tool's reply is always checked with JMESPath, whether or not `# match:` says so.
    pub(super) fn client(&mut self, words: &[&str], lines: &mut Lines) -> Result<Action> {
        let line = lines.at;
        let Some(tool) = CLIENT_TOOLS.into_iter().find(|tool| words[1..] == [*tool]) else {
            return Err(lines.error(match words[1..] {
                ["query", ..] => {
                    "there is no `client query`; run it and compare its rows with an ordinary `query` record"
                        .to_owned()
                }
                _ => format!("`client` takes one of {}", CLIENT_TOOLS.join(", ")),
            }));
        };
        if self.pending.schema.is_some() {
            return Err(lines.error("a `client` record takes `# match: jmespath`, not `# schema:`"));
        }
        let mut body = self.body(lines, false)?;
        if let Err(error) = serde_json::from_str::<serde_json::Map<_, _>>(&body.text) {
            return Err(lines
                .error_at(line + error.line(), format!("a `client` record holds one JSON object: {error}")));
        }
        let rows = Rows { jmespath: true, lines: body.block.take().unwrap_or_default(), ..Rows::default() };
        self.pending.language = Some(Language::Client(tool));
        Ok(self.sql(body, None, Expect::Rows(rows), Retry::default()))
    }

    pub(super) fn bind(&mut self, words: &[&str], lines: &mut Lines) -> Result<Action> {
        let names: Vec<String> = words.concat().split(',').map(str::to_owned).collect();
        if names.iter().any(|name| {
            name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        }) {
            return Err(lines.error("expected names, as in `let a, b`"));
        }
        let body = self.body(lines, false)?;
        Ok(self.sql(body, None, Expect::Bind(names), Retry::default()))
    }

    pub(super) fn system(&mut self, words: &[&str], lines: &mut Lines) -> Result<Action> {
        let (["ok"], retry) = self.retry(words, lines)? else {
            return Err(lines.error("expected `system ok`"));
        };
        let Body { text, block, place } = self.body(lines, true)?;
        let output = block.map(|block| block.join("\n"));
        Ok(Action::Shell(Box::new(Shell {
            command: text,
            output,
            retry,
            substitute: self.substitute,
            place,
        })))
    }
}

pub(super) fn sort_mode(word: &str) -> Option<Sort> {
    match word {
        "nosort" => Some(Sort::None),
        "rowsort" => Some(Sort::Rows),
        "valuesort" => Some(Sort::Values),
        _ => None,
    }
}
