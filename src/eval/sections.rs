//! questions.md and hints.md: only `# T<n>. Title` sections.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use regex::Regex;

const FORM: &str = "`# T<number>. Title`";

pub(super) struct Section {
    pub line: usize,
    pub title: String,
    pub body: String,
}

/// Any heading, and whatever was meant as a task's.
static HEADING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:#+\s|\s{0,3}#+\s*T[0-9]+\b)").expect("a valid pattern"));
static TASK_HEADING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*#\s*(T[0-9]+)\.(\s.*|)$").expect("a valid pattern"));

/// By task id.
pub(super) fn sections<'m>(path: &str, markdown: &'m str) -> Result<IndexMap<&'m str, Section>> {
    let (mut sections, mut open_fence) = (IndexMap::<&str, Section>::new(), None);
    for (text, line) in markdown.lines().zip(1..) {
        let start = text.trim_start();
        let fence = ["```", "~~~"].into_iter().find(|mark| start.starts_with(mark));
        open_fence = match (open_fence, fence) {
            // A line that closes its own fence is inline code.
            (None, Some(mark)) if !start.trim_start_matches(['`', '~']).contains(mark) => Some((mark, line)),
            (Some((open, _)), Some(mark)) if open == mark => None,
            (open, _) => open,
        };
        if open_fence.is_none() && HEADING.is_match(text) {
            let Some((_, [id, title])) = TASK_HEADING.captures(text).map(|heading| heading.extract()) else {
                bail!("{path}:{line}: the only headings allowed are {FORM}");
            };
            let section = Section { line, title: title.trim().to_owned(), body: String::new() };
            ensure!(sections.insert(id, section).is_none(), "{path}:{line}: {id} already has a section");
        } else if let Some((_, section)) = sections.last_mut() {
            section.body.extend([text, "\n"]);
        } else {
            ensure!(start.is_empty(), "{path}:{line}: nothing may come before the first {FORM}");
        }
    }
    if let Some((mark, line)) = open_fence {
        bail!("{path}:{line}: this code block is never closed with {mark}");
    }
    sections.values_mut().for_each(|section| section.body = section.body.trim().to_owned());
    Ok(sections)
}
