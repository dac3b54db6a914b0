//! One-line records. Some become actions; others only change how later records are read.

use std::time::Duration;

use super::{Lines, Parser, Result, sql::sort_mode};
use crate::{
    slt::{
        Dialect,
        record::{Action, Loop, LoopValues},
    },
    text,
};

const SIGNED: &str = "tinyint smallint integer bigint hugeint";
const UNSIGNED: &str = "utinyint usmallint uinteger ubigint uhugeint";
const COMPRESSION: &str = "none uncompressed rle bitpacking dictionary fsst dict_fsst alp alprd";
/// The columns of `test_all_types()` that DuckDB's own runner loops over.
const ALL_TYPES_COLUMNS: &str = "bool tinyint smallint int bigint hugeint uhugeint utinyint usmallint uint ubigint \
    date time timestamp timestamp_s timestamp_ms timestamp_ns time_tz timestamp_tz float double dec_4_1 dec_9_4 \
    dec_18_6 dec38_10 uuid interval varchar blob bit small_enum medium_enum large_enum int_array double_array \
    date_array timestamp_array timestamptz_array varchar_array nested_int_array struct struct_of_arrays \
    array_of_structs map union fixed_int_array fixed_varchar_array fixed_nested_int_array \
    fixed_nested_varchar_array fixed_struct_array struct_of_fixed_array fixed_array_of_int_list \
    list_of_fixed_int_array";

fn keywords(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Snippet => "statement query skipif onlyif",
        Dialect::Sqlite => "statement query skipif onlyif halt hash-threshold",
        Dialect::Rs => {
            "statement query skipif onlyif halt hash-threshold include connection control system let sleep subtest"
        }
        Dialect::Duckdb => {
            "statement query skipif onlyif halt hash-threshold include require require-env test-env loop foreach \
             concurrentloop concurrentforeach endloop continue mode set reset load restart reconnect unzip sleep tags"
        }
    }
}

impl Parser<'_> {
    pub(super) fn directive(&mut self, words: &[&str], lines: &mut Lines) -> Result<Option<Action>> {
        match (self.dialect, words) {
            (Dialect::Snippet, _) => Err(self.unknown(words, lines)),
            (_, ["halt", ..]) => Ok(Some(Action::Halt)),
            (_, ["hash-threshold", cells, ..]) => {
                if self.pending.skip.is_none() || self.dialect == Dialect::Rs {
                    self.hash_threshold = lines.number(cells)?;
                }
                Ok(None)
            }
            (Dialect::Rs, _) => self.rs_directive(words, lines),
            (Dialect::Duckdb, _) => self.duckdb_directive(words, lines),
            (Dialect::Sqlite, _) => Err(self.unknown(words, lines)),
        }
    }

    fn unknown(&self, words: &[&str], lines: &Lines) -> super::SyntaxError {
        let (word, dialect) = (words[0].chars().take(40).collect::<String>(), self.dialect.name());
        let mut known = keywords(self.dialect).split_ascii_whitespace();
        lines.error(match text::nearest(&word, known.clone()) {
            _ if known.any(|keyword| keyword == word) => format!("cannot read this `{word}` line in the {dialect} dialect"),
            Some(near) => format!("`{word}` starts no record in the {dialect} dialect; did you mean `{near}`?"),
            None => format!(
                "`{word}` starts no record in the {dialect} dialect. An empty line ends a record, a comment starts \
                 with `#`, and --dialect picks another dialect"
            ),
        })
    }

    fn rs_directive(&mut self, words: &[&str], lines: &mut Lines) -> Result<Option<Action>> {
        match words {
            ["system", rest @ ..] => return self.system(rest, lines).map(Some),
            ["let", rest @ ..] => return self.bind(rest, lines).map(Some),
            ["sleep", length] => return Ok(Some(Action::Sleep(duration(length, lines)?))),
            ["subtest", _] => {}
            ["connection", name] => {
                self.pending.connection = Some((*name).to_owned()).filter(|name| name != "default")
            }
            ["control", "sortmode", mode] if let Some(sort) = sort_mode(mode) => self.sort = sort,
            ["control", "resultmode", mode @ ("rowwise" | "valuewise")] => {
                self.value_wise = *mode == "valuewise"
            }
            ["control", "substitution", switch @ ("on" | "off")] => self.substitute = *switch == "on",
            _ => return Err(self.unknown(words, lines)),
        }
        Ok(None)
    }

    fn duckdb_directive(&mut self, words: &[&str], lines: &Lines) -> Result<Option<Action>> {
        let owned = |word: &&str| (*word).to_owned();
        Ok(Some(match words {
            ["tags", ..] | ["mode", "output_result" | "debug"] => return Ok(None),
            ["mode", mode @ ("output_hash" | "no_output")] => {
                self.unchecked = *mode == "output_hash";
                return Ok(None);
            }
            ["mode", "skip", ..] => {
                self.skipping.push(words.join(" "));
                return Ok(None);
            }
            ["mode", "unskip", ..] => {
                self.skipping.pop();
                return Ok(None);
            }
            ["require", rest @ ..] if !rest.is_empty() => Action::Require(rest.iter().map(owned).collect()),
            ["require-env", name, rest @ ..] => {
                Action::RequireVariable { name: owned(name), value: rest.first().map(owned) }
            }
            ["test-env", name, value] => {
                Action::Define { name: owned(name), value: owned(value), from_environment: true }
            }
            ["set", "variable", name, value] => {
                Action::Define { name: owned(name), value: owned(value), from_environment: false }
            }
            ["set", "seed", seed] if seed.parse::<f64>().is_ok() => {
                self.plain_statement(format!("SELECT setseed({seed})"))
            }
            ["set", list @ ("ignore_error_messages" | "always_fail_error_messages"), texts @ ..] => {
                Action::ErrorTexts {
                    always_fail: list.starts_with("always"),
                    texts: texts
                        .join(" ")
                        .split(',')
                        .map(str::trim)
                        .filter(|text| !text.is_empty())
                        .map(str::to_owned)
                        .collect(),
                }
            }
            ["reset", "label", label] => Action::ResetLabel(owned(label)),
            [kind @ ("loop" | "concurrentloop"), name, from, to] => {
                open_loop(kind, name, LoopValues::Range(lines.number(from)?, lines.number(to)?))
            }
            [kind @ ("foreach" | "concurrentforeach"), names, values @ ..] if !values.is_empty() => {
                open_loop(kind, names, LoopValues::Words(expand_words(values)))
            }
            ["continue", ..] if !self.open_loops.is_empty() => Action::Continue,
            ["load", rest @ ..] if matches!(rest, [] | [_] | [_, "readonly" | "readwrite", ..]) => {
                Action::Load {
                    path: rest.first().map(owned),
                    read_only: rest.get(1) == Some(&"readonly"),
                    storage_version: rest.get(2).map(owned),
                }
            }
            ["restart", ..] => Action::Restart,
            ["reconnect", ..] => Action::Reconnect,
            ["unzip", from, rest @ ..] => {
                Action::Unzip { from: owned(from), to: rest.first().filter(|to| **to != "NULL").map(owned) }
            }
            ["sleep", count, unit] => {
                let unit = ["milli", "micro", "nano"]
                    .iter()
                    .zip(["ms", "us", "ns"])
                    .find(|(prefix, _)| unit.starts_with(**prefix))
                    .map_or(*unit, |(_, short)| short);
                Action::Sleep(duration(&format!("{count}{unit}"), lines)?)
            }
            _ => return Err(self.unknown(words, lines)),
        }))
    }
}

fn open_loop(kind: &str, names: &str, values: LoopValues) -> Action {
    let names = names.split(',').map(str::to_owned).collect();
    Action::Loop(Box::new(Loop {
        names,
        values,
        concurrent: kind.starts_with("concurrent"),
        body: Vec::new(),
    }))
}

fn expand_words(written: &[&str]) -> Vec<String> {
    let mut words: Vec<&str> = Vec::new();
    for word in written {
        let groups: &[&str] = match word.to_ascii_lowercase().as_str() {
            "<signed>" => &[SIGNED],
            "<unsigned>" => &[UNSIGNED],
            "<integral>" => &[SIGNED, UNSIGNED],
            "<numeric>" => &[SIGNED, UNSIGNED, "float double"],
            "<alltypes>" => &[SIGNED, UNSIGNED, "float double bool interval varchar"],
            "<compression>" => &[COMPRESSION],
            "<all_types_columns>" => &[ALL_TYPES_COLUMNS],
            _ => std::slice::from_ref(word),
        };
        match word.strip_prefix('!').and_then(|unwanted| words.iter().position(|word| *word == unwanted)) {
            Some(index) => _ = words.remove(index),
            None => words.extend(groups.iter().flat_map(|group| group.split_ascii_whitespace())),
        }
    }
    words.into_iter().map(str::to_owned).collect()
}

pub(super) fn duration(text: &str, lines: &Lines) -> Result<Duration> {
    humantime::parse_duration(text)
        .map_err(|_| lines.error(format!("`{text}` is not a duration such as 500ms or 1m30s")))
}
