//! Telling dialects apart. Comments, headers and result blocks decide; SQL only if it is FeatureQL.

use super::{Dialect, parse::annotation};
use crate::featureql::is_featureql;

#[derive(Default)]
struct Marks {
    snippet: bool,
    duckdb: bool,
    rs: bool,
    /// Something that SQLite's runner would not accept.
    not_sqlite: bool,
    sqlite: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Between,
    Sql { is_statement: bool },
    Results,
}

pub(super) fn detect(path: &str, text: &str) -> Dialect {
    // Further down, such a header is only a trace of where another project took the file from.
    let is_header = |line: &str| line.starts_with("# name:") || line.starts_with("# group:");
    if text.trim_start().lines().take_while(|line| line.starts_with('#')).any(is_header) {
        return Dialect::Duckdb;
    }
    let (mut marks, mut part) = (Marks::default(), Part::Between);
    let mut sql = String::new();
    for line in text.lines().chain([""]) {
        if matches!(part, Part::Sql { .. }) && !["", "----"].contains(&line.trim()) {
            sql.extend([line, "\n"]);
        } else if !sql.is_empty() {
            marks.snippet |= is_featureql(&sql);
            sql.clear();
        }
        part = match part {
            _ if line.trim().is_empty() => Part::Between,
            Part::Between => marks.header(line),
            Part::Sql { is_statement } if line.trim_end() == "----" => {
                marks.not_sqlite |= is_statement;
                Part::Results
            }
            Part::Sql { .. } => part,
            Part::Results => {
                marks.duckdb |= ["<REGEX>:", "<!REGEX>:", "<FILE>:"].iter().any(|mark| line.contains(mark));
                marks.rs |= line.contains("<slt:ignore>");
                marks.not_sqlite |= line.contains('\t');
                part
            }
        };
    }
    let is_slt = path.ends_with(".slt");
    match marks {
        Marks { snippet: true, .. } => Dialect::Snippet,
        Marks { duckdb: true, .. } => Dialect::Duckdb,
        Marks { rs: true, .. } => Dialect::Rs,
        Marks { sqlite: true, not_sqlite: false, .. } => Dialect::Sqlite,
        _ if is_slt => Dialect::Rs,
        Marks { not_sqlite: false, .. } if path.ends_with(".test") => Dialect::Sqlite,
        _ => Dialect::Duckdb,
    }
}

impl Marks {
    fn header(&mut self, line: &str) -> Part {
        if line.starts_with('#') {
            self.snippet |= annotation(line).is_some();
            self.not_sqlite |= line.starts_with("# group:");
            return Part::Between;
        }
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        match words[..] {
            ["client", ..] => self.snippet = true,
            ["query", "error", ..] | ["query"] | ["statement", "count", ..] | ["sleep", _] => self.rs = true,
            ["control" | "connection" | "system" | "let" | "subtest", ..] => self.rs = true,
            ["statement" | "query", .., "retry", _, "backoff", _] => self.rs = true,
            ["query", columns, ..] if columns.contains(':') => self.snippet = true,
            ["query", letters, ..] => {
                self.rs |= !letters.bytes().all(|letter| b"ITR".contains(&letter));
                self.sqlite |= words.last().is_some_and(|word| word.starts_with("label-"));
            }
            ["statement", "maybe", ..] | ["sleep", _, _] | ["mode", "skip", ..] => self.duckdb = true,
            ["statement", "ok", word, ..] => self.duckdb |= !word.starts_with('#'),
            [
                "require" | "require-env" | "test-env" | "loop" | "foreach" | "concurrentloop"
                | "concurrentforeach",
                ..,
            ]
            | ["load" | "restart" | "reconnect" | "unzip" | "tags", ..] => self.duckdb = true,
            ["skipif" | "onlyif", _, remark, ..] => self.sqlite |= remark.starts_with('#'),
            _ => {}
        }
        match words.first() {
            Some(&"statement") => Part::Sql { is_statement: true },
            Some(&("query" | "client" | "let")) => Part::Sql { is_statement: false },
            Some(&"system") => Part::Results,
            _ => Part::Between,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_markers_before_extensions() {
        for (path, text, dialect) in [
            ("a.slt", "# setup\nstatement ok\nSELECT 1\n", Dialect::Rs),
            ("a.slt", "# setup\n# depends:\nstatement ok\nSELECT 1\n", Dialect::Snippet),
            ("a.slt", "query I\nSELECT\n  A := 1", Dialect::Snippet),
            ("a.test", "query A:I\nSELECT 1\n----\n1\n", Dialect::Snippet),
            ("a.slt", "# name: a.slt\n# schema: x\n", Dialect::Duckdb),
            ("a.test", "statement ok\nload data\n\nquery I\nSELECT 1\n----\n1\n", Dialect::Sqlite),
            ("a.test", "query II\nSELECT 1, 2\n----\n1\t2\n", Dialect::Duckdb),
            ("a.test", "statement error\nSELECT x\n----\nBinder\n", Dialect::Duckdb),
            ("a.test", "statement count 1\nINSERT INTO t VALUES (1)\n", Dialect::Rs),
            ("a.slt", "loop i 0 2\n\nendloop\n", Dialect::Duckdb),
        ] {
            assert_eq!(detect(path, text), dialect, "{text}");
        }
    }
}
