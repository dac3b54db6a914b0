//! Text to records. Where the dialects read the same text differently, each keeps its own rule.

mod directives;
mod snippets;
mod sql;

use std::{fs, ops::Range, path::Path, sync::Arc};

use rustc_hash::FxHashMap;

pub(super) use self::snippets::{annotation, parse_snippets};
use super::{
    Dialect,
    detect::detect,
    language::Language,
    record::{Action, Condition, Loop, Record, Sort, Source, SyntaxError},
};
use crate::{
    cache::{
        Digest,
        pattern::{Pattern, normalize},
    },
    text,
};

/// For loops and for includes.
const MAX_NESTING: usize = 64;

type Result<T> = std::result::Result<T, SyntaxError>;

/// A classic file with its includes spliced in.
pub(super) struct Script {
    pub(super) records: Vec<Record>,
    /// The paths and globs that it includes.
    pub(super) includes: Vec<String>,
}

/// `names` are those that the engine answers to in conditions.
pub(super) fn parse_classic(path: &str, text: &str, dialect: Dialect, names: &[&str]) -> Result<Script> {
    let mut parser = Parser::new(dialect, names);
    parser.file(&mut Lines::new(path, text), 0)?;
    match parser.open_loops.pop() {
        Some((start, _)) => Err(SyntaxError {
            file: start.source.path.clone(),
            line: start.line,
            message: "this loop has no `endloop`".into(),
        }),
        None => Ok(Script { records: parser.records, includes: parser.includes }),
    }
}

/// Whether a test file parses, in the dialect given or else in the one that it seems to have.
pub fn check_syntax(path: &str, text: &str, dialect: Option<Dialect>) -> Result<()> {
    match dialect.unwrap_or_else(|| detect(path, text)) {
        Dialect::Snippet => parse_snippets(path, text, &["duckdb"]).map(drop),
        classic => parse_classic(path, text, classic, &["duckdb"]).map(drop),
    }
}

struct Lines<'t> {
    source: Arc<Source>,
    lines: Vec<&'t str>,
    /// The index of the next line, which is also the number of the last one read.
    at: usize,
}

impl<'t> Lines<'t> {
    fn new(path: &str, text: &'t str) -> Lines<'t> {
        let source = Arc::new(Source { path: path.into(), digest: Digest::of(text) });
        Lines { source, lines: text.lines().collect(), at: 0 }
    }

    fn peek(&self) -> Option<&'t str> {
        self.lines.get(self.at).copied()
    }

    fn next(&mut self) -> Option<&'t str> {
        self.peek().inspect(|_| self.at += 1)
    }

    fn take_until(&mut self, ends: impl Fn(&str) -> bool) -> Range<usize> {
        let start = self.at;
        self.at += self.lines[start..].iter().take_while(|line| !ends(line)).count();
        start..self.at
    }

    /// An error on the last line read.
    fn error(&self, message: impl Into<String>) -> SyntaxError {
        self.error_at(self.at, message)
    }

    fn error_at(&self, line: usize, message: impl Into<String>) -> SyntaxError {
        SyntaxError { file: self.source.path.clone(), line, message: message.into() }
    }

    fn number<T: std::str::FromStr>(&self, word: &str) -> Result<T> {
        word.parse().map_err(|_| self.error(format!("`{word}` is not a whole number")))
    }
}

/// What earlier lines have set up for the next record.
#[derive(Default)]
struct Pending {
    skip: Option<String>,
    conditions: Vec<Condition>,
    connection: Option<String>,
    /// A snippet's `# schema:` types, and the index of that line.
    schema: Option<(Vec<String>, usize)>,
    jmespath: bool,
    language: Option<Language>,
}

struct Parser<'n> {
    dialect: Dialect,
    names: &'n [&'n str],
    records: Vec<Record>,
    /// Each loop that is being read, and the records that came before it.
    open_loops: Vec<(Record, Vec<Record>)>,
    includes: Vec<String>,
    pending: Pending,
    hash_threshold: usize,
    sort: Sort,
    value_wise: bool,
    substitute: bool,
    /// The reason of each `mode skip` in force.
    skipping: Vec<String>,
    /// DuckDB's `mode output_hash`, which turns the checks of queries off.
    unchecked: bool,
    label_hashes: FxHashMap<String, String>,
}

impl<'n> Parser<'n> {
    fn new(dialect: Dialect, names: &'n [&'n str]) -> Parser<'n> {
        Parser {
            dialect,
            names,
            records: Vec::new(),
            open_loops: Vec::new(),
            includes: Vec::new(),
            pending: Pending::default(),
            hash_threshold: if dialect == Dialect::Sqlite { 8 } else { 0 },
            sort: Sort::None,
            value_wise: false,
            substitute: false,
            skipping: Vec::new(),
            unchecked: false,
            label_hashes: FxHashMap::default(),
        }
    }

    fn file(&mut self, lines: &mut Lines, depth: usize) -> Result<()> {
        while let Some(line) = lines.next() {
            if !line.trim_start().starts_with('#') {
                self.record(line, lines, depth)?;
            }
        }
        Ok(())
    }

    /// Reads whatever `header`, the last line read, begins.
    fn record(&mut self, header: &str, lines: &mut Lines, depth: usize) -> Result<()> {
        let (line, words) = (lines.at, header.split_ascii_whitespace().collect::<Vec<_>>());
        let action = match words[..] {
            [] => return Ok(()),
            [word, ..] if word != "mode" && !self.skipping.is_empty() => {
                self.skip_in_mode(word, lines);
                return Ok(());
            }
            [kind @ ("skipif" | "onlyif"), ref rest @ ..] => return self.condition(kind, rest, lines),
            ["include", path] if matches!(self.dialect, Dialect::Duckdb | Dialect::Rs) => {
                return self.include(path, lines, depth);
            }
            ["endloop", ..] if self.dialect == Dialect::Duckdb => return self.close_loop(lines),
            ["statement", ..] => Some(self.statement(&words, lines)?),
            ["query", ..] => Some(self.query(&words, lines)?),
            ["client", ..] if self.dialect == Dialect::Snippet => Some(self.client(&words, lines)?),
            _ => self.directive(&words, lines)?,
        };
        let Some(action) = action else {
            if self.dialect != Dialect::Rs {
                self.pending = Pending::default();
            }
            return Ok(());
        };
        // In sqllogictest-rs a condition waits for the next record that runs something.
        let waits = self.dialect == Dialect::Rs && matches!(action, Action::Halt | Action::Sleep(_));
        let Pending { skip, conditions, .. } =
            if waits { Pending::default() } else { std::mem::take(&mut self.pending) };
        let record = Record { source: lines.source.clone(), line, skip, conditions, action };
        if !matches!(record.action, Action::Loop(_)) {
            self.records.push(record);
        } else if self.open_loops.len() < MAX_NESTING {
            self.open_loops.push((record, std::mem::take(&mut self.records)));
        } else {
            return Err(lines.error(format!("loops nest more than {MAX_NESTING} deep")));
        }
        Ok(())
    }

    /// Under `mode skip` a record is only counted, since it may be there because it does not parse.
    fn skip_in_mode(&mut self, word: &str, lines: &mut Lines) {
        if matches!(word, "statement" | "query") {
            let (line, skip) = (lines.at, self.skipping.last().cloned());
            lines.take_until(|line| line.is_empty() || line.starts_with('#'));
            let action = self.plain_statement(String::new());
            self.records.push(Record {
                source: lines.source.clone(),
                line,
                skip,
                conditions: Vec::new(),
                action,
            });
        }
    }

    fn close_loop(&mut self, lines: &Lines) -> Result<()> {
        let (mut record, before) =
            self.open_loops.pop().ok_or_else(|| lines.error("`endloop` closes no loop"))?;
        let body = std::mem::replace(&mut self.records, before);
        if let Action::Loop(inner) = &mut record.action {
            let Loop { body: slot, .. } = &mut **inner;
            *slot = body;
        }
        self.records.push(record);
        Ok(())
    }

    fn answers_to(&self, name: &str) -> bool {
        self.names
            .iter()
            .any(|own| *own == name || (self.dialect != Dialect::Rs && own.eq_ignore_ascii_case(name)))
    }

    fn condition(&mut self, kind: &str, words: &[&str], lines: &Lines) -> Result<()> {
        let skip_if = kind == "skipif";
        let test = match words {
            [_, _, ..] if self.dialect == Dialect::Rs => {
                return Err(lines.error(format!("`{kind}` takes one name")));
            }
            [test, ..] => *test,
            [] => return Err(lines.error(format!("`{kind}` needs the name of an engine"))),
        };
        if self.dialect != Dialect::Duckdb || !test.contains(['=', '<', '>']) {
            if self.answers_to(test) == skip_if {
                self.pending.skip.get_or_insert_with(|| format!("{kind} {test}"));
            }
            return Ok(());
        }
        for part in test.split("&&") {
            let split =
                |operator| part.split_once(operator).map(|(variable, value)| (variable, operator, value));
            let (variable, operator, value) =
                ["<>", "<=", ">=", "=", "<", ">"]
                    .into_iter()
                    .find_map(split)
                    .ok_or_else(|| lines.error(format!("`{part}` is not a comparison such as i=2")))?;
            self.pending.conditions.push(Condition {
                skip_if,
                variable: variable.into(),
                operator,
                value: value.into(),
            });
        }
        Ok(())
    }

    fn include(&mut self, written: &str, lines: &Lines, depth: usize) -> Result<()> {
        if depth >= MAX_NESTING {
            return Err(lines
                .error(format!("includes nest more than {MAX_NESTING} deep; does a file include itself?")));
        }
        let folder = Path::new(&*lines.source.path).parent().filter(|_| self.dialect == Dialect::Rs);
        let pattern =
            normalize(&folder.unwrap_or(Path::new("")).join(written).to_string_lossy()).into_owned();
        let unreadable =
            |error: &dyn std::fmt::Display| lines.error(format!("cannot include {pattern}: {error}"));
        let paths = Pattern::new(&pattern).and_then(|all| all.files()).map_err(|error| unreadable(&error))?;
        if paths.is_empty() {
            return Err(unreadable(&"there is no such file"));
        }
        for path in paths {
            let bytes = fs::read(&path).map_err(|error| unreadable(&error))?;
            let text = text::from_utf8(&path, bytes).map_err(|error| unreadable(&error))?;
            self.file(&mut Lines::new(&path, &text), depth + 1)?;
        }
        self.includes.push(pattern);
        Ok(())
    }
}
