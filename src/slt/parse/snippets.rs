//! Snippet files, in which comments name the snippets and link them.

use super::{Lines, Parser, Pending, Result};
use crate::slt::{Dialect, language::Language, record::Snippet};

const ANNOTATIONS: [&str; 5] = ["depends", "schema", "match", "language", "backends"];

fn comment(line: &str) -> Option<&str> {
    line.trim_start().strip_prefix('#').map(str::trim)
}

/// The key and the value of a `# key: value` line that means something in a snippet file.
pub(in crate::slt) fn annotation(line: &str) -> Option<(&'static str, &str)> {
    let (key, value) = comment(line)?.split_once(':')?;
    // "# Schema: orders and their lines" is prose, and `# Depends:` a slip.
    let is = |known: &&str| key == *known || (*known == "depends" && key.trim().eq_ignore_ascii_case(known));
    Some((ANNOTATIONS.into_iter().find(is)?, value.trim()))
}

fn snippet_name(line: &str) -> Option<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    comment(line).filter(|name| {
        name.starts_with(is_word)
            && name.ends_with(is_word)
            && name.chars().all(|letter| is_word(letter) || "-.".contains(letter))
    })
}

fn list(value: &str) -> impl Iterator<Item = String> {
    value.split([',', ' ', '\t']).filter(|item| !item.is_empty()).map(str::to_owned)
}

pub(in crate::slt) fn parse_snippets(path: &str, text: &str, names: &[&str]) -> Result<Vec<Snippet>> {
    let (mut parser, mut lines) = (Parser::new(Dialect::Snippet, names), Lines::new(path, text));
    let mut snippets = Vec::new();
    let mut id = None;
    loop {
        let snippet = parser.snippet(id, &mut lines)?;
        // A one-word comment over nothing is only a comment.
        if !snippet.records.is_empty() || !snippet.depends.is_empty() {
            snippets.push(snippet);
        }
        let Some(line) = lines.next() else { return Ok(snippets) };
        id = snippet_name(line);
    }
}

impl Parser<'_> {
    /// Reads up to the next name.
    fn snippet(&mut self, id: Option<&str>, lines: &mut Lines) -> Result<Snippet> {
        let (start, mut depends, mut backends) = (lines.at, Vec::new(), Vec::new());
        while let Some(line) = lines.peek().filter(|line| snippet_name(line).is_none()) {
            lines.next();
            match annotation(line) {
                Some(("depends", ids)) => depends.extend(list(ids).map(|id| (id, lines.at))),
                Some(("backends", names)) => backends.extend(list(names)),
                Some(("schema", types)) => {
                    self.pending.schema =
                        Some((types.split('|').map(|name| name.trim().to_owned()).collect(), lines.at - 1));
                }
                Some(("match", matcher)) if matcher.eq_ignore_ascii_case("jmespath") => {
                    self.pending.jmespath = true
                }
                Some(("language", name)) if name.eq_ignore_ascii_case("sql") => {
                    self.pending.language = Some(Language::Sql)
                }
                Some(("language", name)) if name.eq_ignore_ascii_case("featureql") => {
                    self.pending.language = Some(Language::FeatureQl)
                }
                Some(("match", _)) => return Err(lines.error("the only matcher is `# match: jmespath`")),
                Some(_) => return Err(lines.error("expected `# language: sql` or `# language: featureql`")),
                None => match comment(line) {
                    Some(comment) => refuse_near_miss(comment, lines)?,
                    None => self.record(line, lines, 0)?,
                },
            }
        }
        let Pending { schema, jmespath, skip, .. } = std::mem::take(&mut self.pending);
        if schema.is_some() || jmespath || skip.is_some() {
            return Err(lines.error("a `# schema:`, `# match:` or condition above here has no record; put it below the snippet's name"));
        }
        Ok(Snippet {
            id: id.map(str::to_owned),
            file: lines.source.path.clone(),
            line: start.max(1),
            depends,
            backends,
            records: std::mem::take(&mut self.records),
            content: lines.lines[start..lines.at].join("\n").trim().to_owned(),
        })
    }
}

/// A misspelt annotation would otherwise be a comment, and its check would silently not be made.
fn refuse_near_miss(comment: &str, lines: &Lines) -> Result<()> {
    let key = comment.split_once(':').map_or("", |(key, _)| key).to_lowercase();
    match ANNOTATIONS.into_iter().find(|known| strsim::damerau_levenshtein(&key, known) <= 1) {
        Some(known) => {
            Err(lines.error(format!("did you mean `# {known}:`? Reword this line if it is only a comment")))
        }
        None => Ok(()),
    }
}
