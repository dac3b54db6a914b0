//! Looking terms up: tags, functions and snippets by name, and anything else by its words.

use std::{collections::BTreeSet, path::Path};

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Manual, Page, directive};
use crate::{
    featureql::{Function, function, functions},
    slt::Sample,
    text::nearest,
};

/// How many pages a term that is no tag may bring.
const SEARCHED_PAGES: usize = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Depth {
    /// A page's opening and headings, and a function's signatures
    Minimal,
    /// Whole pages, and a few examples
    #[default]
    Normal,
    /// More examples, with the setup that they depend on
    Full,
}

#[derive(Debug, Default, Serialize)]
pub struct Help {
    /// Everything below, as Markdown.
    pub text: String,
    pub matched_tags: Vec<&'static str>,
    pub doc_pages: Vec<PageHelp>,
    pub functions: Vec<FunctionHelp>,
    pub examples: Vec<Example>,
    pub unmatched_terms: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct PageHelp {
    pub name: &'static str,
    pub title: &'static str,
    pub tags: Vec<&'static str>,
    pub content: String,
}

#[derive(Debug, Serialize)]
pub struct FunctionHelp {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    pub area: &'static str,
    pub meaning: &'static str,
    pub signatures: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Example {
    pub name: String,
    pub content: String,
}

/// With no terms, the topics. `examples` is how many to show for each term, beside those in pages; with 0,
/// pages have none either.
pub fn help(terms: &[String], depth: Depth, examples: Option<usize>) -> Help {
    Manual::built_in().help(terms, depth, examples)
}

#[derive(Default)]
struct Found<'m> {
    tags: IndexSet<&'static str>,
    pages: IndexMap<&'static str, &'m Page>,
    functions: IndexMap<&'static str, &'static Function>,
    /// Areas whose functions are listed a line each.
    areas: IndexSet<&'static str>,
    samples: IndexMap<&'m str, &'m Sample>,
}

impl Manual {
    fn help(&self, terms: &[String], depth: Depth, examples: Option<usize>) -> Help {
        let usual = match depth {
            Depth::Minimal => 0,
            Depth::Normal => 3,
            Depth::Full => 10,
        };
        let (mut found, mut help) = (Found::default(), Help::default());
        let terms: IndexSet<&str> =
            terms.iter().map(|term| term.trim()).filter(|term| !term.is_empty()).collect();
        for term in &terms {
            if !self.find(term, examples.unwrap_or(usual), &mut found) {
                help.unmatched_terms.push((*term).to_owned());
            }
        }
        if depth == Depth::Full && examples != Some(0) {
            self.add_setup(&mut found);
        }
        help.matched_tags = found.tags.into_iter().collect();
        help.doc_pages =
            found.pages.values().map(|page| self.page_help(page, depth, examples != Some(0))).collect();
        help.functions = found.functions.values().map(|function| function_help(function)).collect();
        let example =
            |sample: &&Sample| Example { name: sample.name.clone(), content: sample.content.clone() };
        help.examples = found.samples.values().map(example).collect();

        let mut sections: Vec<String> = help.doc_pages.iter().map(|page| page.content.clone()).collect();
        sections.extend(help.functions.iter().map(function_text));
        sections.extend(found.areas.iter().map(|area| area_text(area)));
        sections.extend((!found.samples.is_empty()).then(|| "## Examples".to_owned()));
        sections.extend(found.samples.values().map(|sample| fenced(sample)));
        sections.extend(help.unmatched_terms.iter().map(|term| self.not_found(term)));
        if terms.is_empty() || help.unmatched_terms.len() == terms.len() {
            sections.push(self.topics());
        }
        help.text = sections.join("\n\n") + "\n";
        help
    }

    fn find<'m>(&'m self, term: &str, examples: usize, found: &mut Found<'m>) -> bool {
        let name = term.trim_end_matches("()").to_lowercase().replace([' ', '-'], "_");
        let mut pages: Vec<&Page> =
            self.pages.iter().filter(|page| page.tags.contains(&name.as_str())).collect();
        found.tags.extend(pages.iter().flat_map(|page| &page.tags).find(|tag| **tag == name));
        if pages.is_empty() {
            pages.extend(self.pages.iter().filter(|page| page_name(page) == name || page.path == term));
        }
        let named = function(&name.to_uppercase()).or_else(|| function(&term.to_uppercase()));
        let area = name.strip_suffix("_functions").unwrap_or(&name);
        let areas: Vec<&str> =
            functions().map(|it| it.area).filter(|it| *it == area || name == "functions").collect();
        let mut samples: Vec<&Sample> = self.sample(term).into_iter().collect();
        let is_known = !(pages.is_empty() && named.is_none() && areas.is_empty() && samples.is_empty());

        let wanted = term.trim_end_matches("()").to_lowercase();
        if !is_known {
            let mut ranked: Vec<(usize, &Page)> =
                self.pages.iter().map(|page| (page_score(page, &wanted), page)).collect();
            ranked.sort_by_key(|(score, _)| usize::MAX - score);
            pages.extend(
                ranked.iter().take_while(|(score, _)| *score > 0).take(SEARCHED_PAGES).map(|(_, page)| *page),
            );
        }
        if !is_known || named.is_some() {
            let call = if named.is_some() && !term.contains(' ') && term.starts_with(char::is_alphabetic) {
                "("
            } else {
                ""
            };
            samples.extend(self.samples_with(&format!("{wanted}{call}"), &name).take(examples));
        }
        let is_found = is_known || !pages.is_empty() || !samples.is_empty();
        found.pages.extend(pages.into_iter().map(|page| (page.path, page)));
        found.functions.extend(named.map(|function| (function.name, function)));
        found.areas.extend(areas);
        found.samples.extend(samples.into_iter().map(|sample| (sample.id.as_str(), sample)));
        is_found
    }

    /// Those that are named for it come first, then those that need no setup, then the short ones.
    fn samples_with(&self, text: &str, name: &str) -> impl Iterator<Item = &Sample> {
        let mut samples: Vec<&Sample> =
            self.samples.iter().filter(|sample| mentions(&sample.content, text) > 0).collect();
        let (within, last) = (format!("_{name}_"), format!("_{name}"));
        samples.sort_by_cached_key(|sample| {
            let id = format!("_{}", sample.id);
            let is_failure = sample
                .content
                .lines()
                .any(|line| line.starts_with("statement error") || line.starts_with("query error"));
            (
                is_failure,
                !id.ends_with(&last),
                !id.contains(&within),
                !sample.depends.is_empty(),
                sample.content.len(),
            )
        });
        samples.into_iter()
    }

    fn add_setup<'m>(&'m self, found: &mut Found<'m>) {
        let in_pages = found.pages.values().flat_map(|page| page.examples()).filter_map(|id| self.sample(id));
        let mut pending: Vec<&Sample> = found.samples.values().copied().chain(in_pages).collect();
        while let Some(sample) = pending.pop() {
            for setup in sample.depends.iter().filter_map(|id| self.sample(id)) {
                if !found.samples.contains_key(setup.id.as_str()) {
                    found.samples.shift_insert(0, &setup.id, setup);
                    pending.push(setup);
                }
            }
        }
    }

    fn page_help(&self, page: &Page, depth: Depth, with_examples: bool) -> PageHelp {
        let (mut lines, mut headings, mut in_code) = (Vec::new(), Vec::new(), false);
        for line in page.body.lines() {
            in_code ^= line.starts_with("```");
            headings.extend(line.strip_prefix("## ").filter(|_| !in_code && depth == Depth::Minimal));
            match directive(line, "example").filter(|_| !in_code) {
                _ if !headings.is_empty() => {}
                Some(id) => lines.extend(self.sample(id).filter(|_| with_examples).map(fenced)),
                None => lines.push(line.to_owned()),
            }
        }
        lines.extend((!headings.is_empty()).then(|| format!("With more detail: {}.", headings.join("; "))));
        PageHelp { name: page.path, title: page.title, tags: page.tags.clone(), content: lines.join("\n") }
    }

    fn not_found(&self, term: &str) -> String {
        let tags = self.pages.iter().flat_map(|page| page.tags.iter().copied());
        let near = nearest(
            &term[..term.floor_char_boundary(100)],
            tags.chain(functions().map(|function| function.name)),
        );
        format!(
            "Nothing matches `{term}`.{}",
            near.map_or(String::new(), |near| format!(" Did you mean `{near}`?"))
        )
    }

    fn topics(&self) -> String {
        let line = |page: &Page| {
            let terms = if page.tags.is_empty() { page_name(page) } else { page.tags.join(", ") };
            format!("- {}: {terms}\n", page.title)
        };
        let areas: BTreeSet<&str> = functions().map(|function| function.area).collect();
        format!(
            "# Topics\n\n{}- Functions: functions, any function's name, or {}",
            self.pages.iter().map(line).collect::<String>(),
            areas.into_iter().collect::<Vec<_>>().join(", ")
        )
    }
}

fn page_name(page: &Page) -> String {
    Path::new(page.path).file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_")
}

/// How often `wanted`, in lower case, starts a word of the text.
fn mentions(text: &str, wanted: &str) -> usize {
    let text = text.to_lowercase();
    let in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    text.match_indices(wanted).filter(|(at, _)| !text[..*at].ends_with(in_word)).count()
}

fn page_score(page: &Page, wanted: &str) -> usize {
    let headings = page.body.lines().filter(|line| line.starts_with('#'));
    10 * headings.map(|heading| mentions(heading, wanted)).sum::<usize>() + mentions(page.body, wanted)
}

fn fenced(sample: &Sample) -> String {
    format!("```slt\n# {}\n{}\n```", sample.id, sample.content)
}

fn function_help(function: &Function) -> FunctionHelp {
    let Function { name, area, meaning, .. } = *function;
    let signatures = function.signatures.iter().map(ToString::to_string).collect();
    FunctionHelp { name, aliases: function.aliases.clone(), area, meaning, signatures }
}

fn function_text(function: &FunctionHelp) -> String {
    let mut text = format!("## {}\n\n{}", function.name, function.meaning);
    if !function.aliases.is_empty() {
        text += &format!(" Also called {}.", function.aliases.join(", "));
    }
    text += &format!("\n\n```\n{}\n```", function.signatures.join("\n"));
    let words: BTreeSet<&str> =
        function.signatures.iter().flat_map(|it| it.split([' ', '(', ')', ',', '.'])).collect();
    let legend = [
        ("T", "T is any one type."),
        ("N", "N is BIGINT, DECIMAL or DOUBLE."),
        ("UNIT", "UNIT is a unit of time in quotes, such as 'DAY'."),
        ("const", "A const argument is a literal."),
    ];
    let notes: Vec<&str> =
        legend.iter().filter(|(word, _)| words.contains(word)).map(|(_, note)| *note).collect();
    if notes.is_empty() { text } else { format!("{text}\n\n{}", notes.join(" ")) }
}

fn area_text(area: &str) -> String {
    let listed = functions().filter(|function| function.area == area);
    let lines: Vec<String> =
        listed.map(|function| format!("- {}: {}", function.name, function.meaning)).collect();
    format!("## Functions: {area}\n\n{}", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [(&str, &str); 3] = [
        (
            "docs/first.md",
            "<!-- tags: start, basics -->\n# First\n\nOpening.\n\n## Later\n\n<!-- example: upper -->\n",
        ),
        ("docs/odd-one.md", "# Odd\n\nOn quinces.\n"),
        (
            "corpus/a.slt",
            "# base\nstatement ok\nSELECT 1\n\n# upper\n# depends: base\nquery A:T\nRETURN A := UPPER('a')\n----\nA\n",
        ),
    ];

    fn ask(term: &str, depth: Depth, examples: Option<usize>) -> Help {
        Manual::read(&FILES).help(&[term.to_owned()], depth, examples)
    }

    #[test]
    fn a_tag_brings_its_page_with_as_much_as_was_asked_for() {
        let minimal = ask("Start", Depth::Minimal, None);
        assert_eq!(minimal.text, "# First\n\nOpening.\n\nWith more detail: Later.\n");
        assert_eq!(minimal.matched_tags, ["start"]);
        assert!(ask("start", Depth::Normal, None).text.contains("```slt\n# upper\n# depends: base"));
        assert!(!ask("start", Depth::Normal, Some(0)).text.contains("upper"));
        assert_eq!(ask("start", Depth::Full, None).examples[0].name, "corpus/a.slt#1.base");
    }

    #[test]
    fn other_terms_are_functions_file_names_or_words() {
        let function = ask("upper()", Depth::Normal, None);
        assert_eq!((function.functions[0].name, function.examples.len()), ("UPPER", 1));
        for term in ["odd one", "quince"] {
            assert_eq!(ask(term, Depth::Normal, None).doc_pages[0].title, "Odd");
        }
        assert!(
            ask("basiks", Depth::Normal, None)
                .text
                .starts_with("Nothing matches `basiks`. Did you mean `basics`?")
        );
    }
}
