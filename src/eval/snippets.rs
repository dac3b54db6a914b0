//! Finding a suite's snippets by name: in its own folder, and then anywhere in the project.

use std::collections::hash_map::Entry;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::{
    cache::Cache,
    slt::{Outline, Step, outline},
    text,
};

const MAX_DEPTH: usize = 500;

pub(super) struct Snippets<'a> {
    cache: &'a Cache,
    by_id: FxHashMap<String, Outline>,
}

impl<'a> Snippets<'a> {
    pub fn in_folder(folder: &str, cache: &'a Cache) -> Result<Snippets<'a>> {
        let mut by_id = FxHashMap::<String, Outline>::default();
        for path in cache.files.list(&format!("{folder}/**/*.slt"))? {
            for snippet in outline(&path, &cache.read_text(&path)?)? {
                match by_id.entry(snippet.id.clone()) {
                    Entry::Vacant(place) => _ = place.insert(snippet),
                    Entry::Occupied(first) => {
                        let Outline { id, file, line, .. } = first.get();
                        bail!("{path}:{}: the snippet `{id}` is also at {file}:{line}", snippet.line)
                    }
                }
            }
        }
        Ok(Snippets { cache, by_id })
    }

    pub fn find(&mut self, id: &str) -> Result<&Outline> {
        ensure!(!id.contains('/') && !id.ends_with(".slt"), "`{id}` is a path; give the snippet's name");
        for pattern in ["benchmarks/**/*.slt", "**/*.slt"] {
            if self.by_id.contains_key(id) {
                break;
            }
            let heading = |line: &str| line.trim().strip_prefix('#').is_some_and(|name| name.trim() == id);
            for path in self.cache.files.list(pattern)? {
                if let Some(text) = self.cache.read_text(&path).ok().filter(|text| text.lines().any(heading))
                {
                    outline(&path, &text)?
                        .into_iter()
                        .for_each(|it| _ = self.by_id.entry(it.id.clone()).or_insert(it));
                }
            }
        }
        let known = self.by_id.keys().map(String::as_str);
        self.by_id.get(id).with_context(|| format!("no snippet is named `{id}`{}", text::suggest(id, known)))
    }

    /// The steps of a snippet after those of its ancestors, leaving out the snippets in `done` and adding to it.
    pub fn steps(&mut self, id: &str, done: &mut IndexSet<String>) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        self.visit(id, done, &mut Vec::new(), &mut steps)?;
        Ok(steps)
    }

    fn visit(
        &mut self,
        id: &str,
        done: &mut IndexSet<String>,
        path: &mut Vec<String>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        if done.contains(id) {
            return Ok(());
        }
        ensure!(!path.iter().any(|earlier| earlier == id), "dependency cycle: {} -> {id}", path.join(" -> "));
        ensure!(path.len() < MAX_DEPTH, "`{id}` ends a chain of more than {MAX_DEPTH} snippets");
        path.push(id.to_owned());
        for ancestor in self.find(id)?.depends.clone() {
            self.visit(&ancestor, done, path, steps)?;
        }
        done.extend(path.pop());
        steps.extend_from_slice(self.find(id)?.steps.as_ref().map_err(|error| anyhow!("{error}"))?);
        Ok(())
    }
}
