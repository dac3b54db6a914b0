//! Regular expressions, date formats and JSON paths, which each engine spells its own way.

use crate::{backend::server::Flavor, featureql::dialect::Lack};

/// The steps of a template's placeholder that [`translate`] takes.
pub const STEPS: [&str; 9] = [
    "regex",
    "regex_at",
    "regex_each",
    "replacement",
    "format",
    "parse_format",
    "format_shape",
    "path",
    "member_path",
];

pub fn translate(step: &str, text: &str, flavor: Flavor) -> Result<String, Lack> {
    match step {
        "replacement" => replacement(text, flavor).ok_or("such escape in a replacement"),
        "format" | "parse_format" | "format_shape" => {
            date_format(step, text, flavor).ok_or("such date format")
        }
        "path" => path(text).and_then(|steps| spell_path(&steps, flavor)).ok_or("such JSON path"),
        "member_path" => spell_path(&[Step::Key(text)], flavor).ok_or("such name in JSON"),
        _ => regex(step, text, flavor).ok_or("regular expression with the same meaning as this one"),
    }
    .map_err(|what| Lack(what.to_owned()))
}

/// RE2's notation in the engine's. `regex` is for whether it matches, `regex_at` for where it first does, and
/// `regex_each` for all places, on which engines disagree when a match may be empty.
fn regex(step: &str, pattern: &str, flavor: Flavor) -> Option<String> {
    let compiled = regex::Regex::new(pattern).ok()?;
    if step == "regex_each" && (compiled.is_match("") || pattern.contains("\\b") || pattern.contains('^')) {
        return None;
    }
    if flavor == Flavor::BigQuery {
        return Some(pattern.to_owned());
    }
    let (flag, body) = pattern.strip_prefix("(?i)").map_or(("", pattern), |body| ("(?i)", body));
    // PostgreSQL takes the longest match where RE2 takes the first.
    let needs_order = flavor == Flavor::Postgres && step != "regex";
    let (mut out, mut letters, mut in_class, mut before) =
        (String::new(), body.chars().peekable(), false, ' ');
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => {
                let class = |set: &str| if in_class { set.to_owned() } else { format!("[{set}]") };
                let set = |name: char| {
                    [('d', "0-9"), ('w', "0-9A-Za-z_"), ('s', "\\t\\n\\f\\r ")]
                        .into_iter()
                        .find(|it| it.0 == name)
                };
                out += &match letters.next()? {
                    name if let Some((_, set)) = set(name) => class(set),
                    name if !in_class && let Some((_, set)) = set(name.to_ascii_lowercase()) => {
                        format!("[^{set}]")
                    }
                    'b' if !in_class => {
                        "(?:(?<![0-9A-Za-z_])(?=[0-9A-Za-z_])|(?<=[0-9A-Za-z_])(?![0-9A-Za-z_]))".to_owned()
                    }
                    other if other.is_ascii_punctuation() || "tnr".contains(other) => format!("\\{other}"),
                    _ => return None,
                };
            }
            '[' | '&' if in_class => return None,
            ']' if in_class && "[^".contains(before) => return None,
            _ if in_class => out.push(letter),
            '.' => out += "[^\\n]",
            '$' if flavor == Flavor::Trino => out += "\\z",
            '(' if letters.peek() == Some(&'?') && letters.clone().nth(1) != Some(':') => return None,
            '|' if needs_order => return None,
            '?' if needs_order && "*+?}".contains(before) => return None,
            _ => out.push(letter),
        }
        in_class = if in_class { letter != ']' } else { letter == '[' };
        before = letter;
    }
    // A group around it all makes the whole match the first that PostgreSQL reports.
    Some(if needs_order && step == "regex_at" { format!("{flag}({out})") } else { format!("{flag}{out}") })
}

fn replacement(text: &str, flavor: Flavor) -> Option<String> {
    let (mut out, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        out += &match (letter, flavor) {
            ('\\', _) => match (letters.next()?, flavor) {
                ('\\', _) => "\\\\".to_owned(),
                ('0', Flavor::Postgres) => "\\&".to_owned(),
                (group @ '0'..='9', Flavor::Trino) => format!("${group}"),
                (group @ '0'..='9', _) => format!("\\{group}"),
                _ => return None,
            },
            // A digit after a group's number would be read as part of it.
            ('$' | '0'..='9', Flavor::Trino) => format!("\\{letter}"),
            _ => letter.to_string(),
        };
    }
    Some(out)
}

/// A specifier, its spelling for PostgreSQL and for Trino, and the text that it reads, if all read it alike.
const SPECIFIERS: [(&str, &str, &str, &str); 19] = [
    ("Y", "YYYY", "%Y", "[0-9][0-9][0-9][0-9]"),
    ("m", "MM", "%m", "[0-9][0-9]?"),
    ("d", "DD", "%d", "[0-9][0-9]?"),
    ("H", "HH24", "%H", "[0-9][0-9]?"),
    ("M", "MI", "%i", "[0-9][0-9]?"),
    ("S", "SS", "%s", "[0-9][0-9]?"),
    ("b", "Mon", "%b", "[A-Z][a-z][a-z]"),
    ("B", "FMMonth", "%M", "[A-Z][a-z]+"),
    ("y", "YY", "%y", ""),
    ("I", "HH12", "%h", ""),
    ("p", "AM", "%p", ""),
    ("j", "DDD", "%j", ""),
    ("a", "Dy", "%a", ""),
    ("A", "FMDay", "%W", ""),
    ("V", "IW", "%v", ""),
    ("G", "IYYY", "%x", ""),
    ("-d", "FMDD", "%e", ""),
    ("-m", "FMMM", "%c", ""),
    ("-H", "FMHH24", "%k", ""),
];

/// `format_shape` is a regular expression for the texts that every engine reads as DuckDB does.
fn date_format(step: &str, format: &str, flavor: Flavor) -> Option<String> {
    let (mut out, mut rest) = (String::new(), format);
    while let Some(letter) = rest.chars().next() {
        rest = &rest[letter.len_utf8()..];
        if letter == '%' {
            let (name, postgres, trino, shape) =
                SPECIFIERS.into_iter().find(|(name, ..)| rest.starts_with(name))?;
            rest = &rest[name.len()..];
            out += &match flavor {
                _ if step != "format" && (shape.is_empty() || !format.contains("%Y")) => return None,
                _ if step == "format_shape" => shape.to_owned(),
                // The empty text keeps two patterns from being read as a third.
                Flavor::Postgres if step == "format" => format!("{postgres}\"\""),
                Flavor::Postgres => postgres.to_owned(),
                Flavor::Trino => trino.to_owned(),
                Flavor::BigQuery if name.starts_with('-') => return None,
                Flavor::BigQuery => format!("%{name}"),
            };
            continue;
        }
        out += &match (step, flavor) {
            ("format_shape", _) => regex::escape(&letter.to_string()),
            (_, Flavor::Postgres) if "\"\\".contains(letter) => return None,
            (_, Flavor::Postgres) if letter.is_alphanumeric() || letter == ',' => format!("\"{letter}\""),
            _ => letter.to_string(),
        };
    }
    Some(if step == "format_shape" { format!("^{out}$") } else { out })
}

enum Step<'a> {
    Key(&'a str),
    Index(u32),
}

/// `$.name[0]`, and nothing more.
fn path(text: &str) -> Option<Vec<Step<'_>>> {
    let (mut rest, mut steps) = (text.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (step, after) = rest.split_at(rest.get(1..)?.find(['.', '[']).map_or(rest.len(), |end| end + 1));
        steps.push(match step.strip_prefix('.') {
            Some(key) => Step::Key(key),
            None => Step::Index(step.strip_prefix('[')?.strip_suffix(']')?.parse().ok()?),
        });
        rest = after;
    }
    Some(steps)
}

fn spell_path(steps: &[Step], flavor: Flavor) -> Option<String> {
    let is_word = |key: &str| {
        key.starts_with(|first: char| !first.is_ascii_digit())
            && key.chars().all(|it| it.is_alphanumeric() || it == '_')
    };
    let steps = steps.iter().map(|step| match (step, flavor) {
        (Step::Key(key), _) if !is_word(key) => None,
        (Step::Key(key), Flavor::Postgres) => Some(format!("\"{key}\"")),
        (Step::Key(key), Flavor::Trino) => Some(format!("[\"{key}\"]")),
        (Step::Key(key), Flavor::BigQuery) => Some(format!(".{key}")),
        (Step::Index(index), Flavor::Postgres) => Some(index.to_string()),
        (Step::Index(index), _) => Some(format!("[{index}]")),
    });
    let steps: Vec<String> = steps.collect::<Option<_>>()?;
    Some(if flavor == Flavor::Postgres {
        format!("{{{}}}", steps.join(","))
    } else {
        format!("${}", steps.concat())
    })
}

pub fn is_reserved_in_bigquery(word: &str) -> bool {
    const RESERVED: &str = "ALL AND ANY ARRAY AS ASC ASSERT_ROWS_MODIFIED AT BETWEEN BY CASE CAST COLLATE CONTAINS \
        CREATE CROSS CUBE CURRENT DEFAULT DEFINE DESC DISTINCT ELSE END ENUM ESCAPE EXCEPT EXCLUDE EXISTS EXTRACT FALSE \
        FETCH FOLLOWING FOR FROM FULL GRAPH_TABLE GROUP GROUPING GROUPS HASH HAVING IF IGNORE IN INNER INTERSECT \
        INTERVAL INTO IS JOIN LATERAL LEFT LIKE LIMIT LOOKUP MERGE NATURAL NEW NO NOT NULL NULLS OF ON OR ORDER OUTER \
        OVER PARTITION PRECEDING PROTO QUALIFY RANGE RECURSIVE RESPECT RIGHT ROLLUP ROWS SELECT SET SOME STRUCT \
        TABLESAMPLE THEN TO TREAT TRUE UNBOUNDED UNION UNNEST USING WHEN WHERE WINDOW WITH WITHIN";
    !word.is_ascii() || RESERVED.split_whitespace().any(|reserved| reserved.eq_ignore_ascii_case(word))
}
