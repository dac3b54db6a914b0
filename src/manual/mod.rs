//! The pages of docs/ and the snippets of corpus/, as they are built into the binary.

mod help;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use self::help::{Depth, Example, FunctionHelp, Help, PageHelp, help};
use crate::{
    featureql::{Doc, Docs},
    slt::{self, Sample},
};

/// Each file's path in the repository, and its text.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/manual.rs"));

/// Of all the files. It is no part of the build's digest, and goes only into the keys of nodes that read them.
pub const DIGEST: &str = env!("ROWMAKE_MANUAL");

/// The snippet files, by path.
pub fn corpus() -> Vec<(&'static str, &'static str)> {
    FILES.iter().copied().filter(|(path, _)| path.ends_with(".slt")).collect()
}

pub struct Page {
    pub path: &'static str,
    pub title: &'static str,
    /// Those of its first line, `<!-- tags: a, b -->`.
    pub tags: Vec<&'static str>,
    /// Without that line.
    pub body: &'static str,
}

impl Page {
    fn read(path: &'static str, text: &'static str) -> Page {
        let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
        let tags = directive(first, "tags");
        let body = if tags.is_some() { rest } else { text }.trim();
        let title = body.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or(path);
        let tags =
            tags.into_iter().flat_map(|tags| tags.split(',')).map(str::trim).filter(|tag| !tag.is_empty());
        Page { path, title, tags: tags.collect(), body }
    }

    /// The ids in its `<!-- example: id -->` lines.
    pub fn examples(&self) -> impl Iterator<Item = &'static str> {
        self.body.lines().filter_map(|line| directive(line, "example"))
    }
}

/// The value of a `<!-- key: value -->` line.
fn directive<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let inside = line.trim().strip_prefix("<!--")?.strip_suffix("-->")?;
    Some(inside.trim().strip_prefix(key)?.strip_prefix(':')?.trim())
}

pub struct Manual {
    pub pages: Vec<Page>,
    pub samples: Vec<Sample>,
    by_id: FxHashMap<String, usize>,
}

impl Manual {
    pub fn built_in() -> &'static Manual {
        static MANUAL: LazyLock<Manual> = LazyLock::new(|| Manual::read(FILES));
        &MANUAL
    }

    fn read(files: &[(&'static str, &'static str)]) -> Manual {
        let (pages, corpus): (Vec<_>, Vec<_>) = files.iter().partition(|(path, _)| path.ends_with(".md"));
        let samples: Vec<Sample> =
            corpus.into_iter().flat_map(|(path, text)| slt::samples(path, text)).collect();
        let by_id = samples.iter().enumerate().map(|(index, sample)| (sample.id.clone(), index)).collect();
        Manual {
            pages: pages.into_iter().map(|(path, text)| Page::read(path, text)).collect(),
            samples,
            by_id,
        }
    }

    pub fn sample(&self, id: &str) -> Option<&Sample> {
        self.by_id.get(id).map(|&index| &self.samples[index])
    }
}

/// The built-in manual as the rows of `SHOW DOCS`, read when a query first asks.
pub struct BuiltInDocs;

impl Docs for BuiltInDocs {
    fn entries(&self) -> &[Doc] {
        static ENTRIES: LazyLock<Vec<Doc>> = LazyLock::new(|| {
            let manual = Manual::built_in();
            let samples = manual.samples.iter().map(|sample| Doc::snippet(&sample.name, &sample.content));
            samples.chain(manual.pages.iter().map(|page| Doc::page(page.path, page.body))).collect()
        });
        &ENTRIES
    }
}
