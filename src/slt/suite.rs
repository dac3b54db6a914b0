//! From paths to nodes: finding test files, linking snippets by id and keeping a selection's closure.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use petgraph::graph::DiGraph;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Dialect, Setup,
    classic::{ClassicFile, Facts},
    detect::detect,
    guest,
    parse::parse_snippets,
    record::Snippet,
    select::Fetched,
    snippet,
};
use crate::{
    cache::Cache,
    graph::{self, Edge, Graph, Node, NodeId, Policy},
    text,
};

const EXTENSIONS: [&str; 4] = ["slt", "test", "test_slow", "test_coverage"];
const MAX_FILE_BYTES: u64 = 1 << 30;
/// Folders that hold other people's files, and are not searched for a missing dependency.
const FOREIGN_FOLDERS: [&str; 3] = ["target", "node_modules", "cache"];

/// A classic file or a snippet.
pub struct Test {
    /// `path/file.test`, or `path/file.slt#10.id`.
    pub name: Arc<str>,
    body: Body,
}

enum Body {
    Classic(Dialect, Facts),
    Snippet(Snippet),
}

impl Test {
    /// A snippet's text, without its name.
    pub fn content(&self) -> Option<&str> {
        self.snippet().map(|snippet| snippet.content.as_str())
    }

    fn snippet(&self) -> Option<&Snippet> {
        if let Body::Snippet(snippet) = &self.body { Some(snippet) } else { None }
    }
}

pub struct Suite {
    setup: Arc<Setup>,
    files: FxHashSet<String>,
    /// Those that were asked for, then any that were read to find a dependency.
    tests: Vec<Test>,
    asked: usize,
}

impl Suite {
    /// `patterns` are normalized files, folders and globs. One that holds no test is an error.
    pub fn load(patterns: &[String], setup: Setup, cache: &Cache) -> Result<Suite> {
        let mut suite =
            Suite { setup: Arc::new(setup), files: FxHashSet::default(), tests: Vec::new(), asked: 0 };
        for pattern in patterns {
            let mut paths = match suite.setup.guest {
                Some(_) => guest::own_tests(pattern, &EXTENSIONS, || test_files(pattern, cache))?,
                None => test_files(pattern, cache)?,
            };
            paths.retain(|path| suite.files.insert(path.clone()));
            let loaded: Vec<_> = paths.par_iter().map(|path| suite.read(path, cache)).collect();
            let (loaded, errors): (Vec<_>, Vec<_>) = loaded.into_iter().partition(Result::is_ok);
            report(errors.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect())?;
            let before = suite.tests.len();
            suite.tests.extend(loaded.into_iter().flatten().flatten());
            if suite.tests.len() == before && !paths.is_empty() {
                bail!("{pattern} holds no test");
            }
        }
        suite.asked = suite.tests.len();
        Ok(suite)
    }

    /// The tests in the files that were asked for.
    pub fn tests(&self) -> &[Test] {
        &self.tests[..self.asked]
    }

    fn read(&self, path: &str, cache: &Cache) -> Result<Vec<Test>> {
        let setup = &self.setup;
        let size = fs::metadata(path).with_context(|| format!("cannot read {path}"))?.len();
        anyhow::ensure!(
            size <= MAX_FILE_BYTES,
            "{path} is larger than the 1 GiB that a test file may be; split it"
        );
        let purpose = format!("slt {path} {:?} {:?}", setup.dialect, setup.names(Dialect::Sqlite));
        let (dialect, facts) = cache.derived(&purpose, path, |bytes| {
            // A file that is not text fails when it runs, like any other that does not parse.
            let text = text::from_utf8(path, bytes);
            let dialect = setup.dialect.unwrap_or_else(|| detect(path, text.as_deref().unwrap_or_default()));
            let facts = text
                .ok()
                .filter(|_| dialect != Dialect::Snippet)
                .map(|text| Facts::of(path, &text, dialect, setup));
            Ok((dialect, facts.filter(Facts::follow_from_text)))
        })?;
        let text = || cache.read_text(path);
        if dialect == Dialect::Snippet {
            return self.snippets(path, &text()?);
        }
        let facts = facts.unwrap_or_else(|| {
            text().map_or_else(|_| Facts::broken(), |text| Facts::of(path, &text, dialect, setup))
        });
        Ok(if facts.is_empty() {
            Vec::new()
        } else {
            vec![Test { name: path.into(), body: Body::Classic(dialect, facts) }]
        })
    }

    fn snippets(&self, path: &str, text: &str) -> Result<Vec<Test>> {
        snippet_tests(path, text, &self.setup.names(Dialect::Snippet))
    }

    /// Adds snippet files that are not on disk, each given as its path and its text.
    pub fn add_texts(&mut self, texts: &[(&str, &str)]) -> Result<()> {
        let parsed: Result<Vec<_>> = texts.par_iter().map(|(path, text)| self.snippets(path, text)).collect();
        self.tests.extend(parsed?.into_iter().flatten());
        self.files.extend(texts.iter().map(|(path, _)| (*path).to_owned()));
        self.asked = self.tests.len();
        Ok(())
    }

    /// Makes the rows of a `source` the tests that were asked for, and gives those to run. The suite's other
    /// tests stay at hand as setup.
    pub(super) fn adopt(&mut self, rows: Vec<Fetched>) -> Result<Vec<usize>> {
        let mut others: IndexMap<Arc<str>, Test> =
            self.tests.drain(..).map(|test| (test.name.clone(), test)).collect();
        let mut selected = Vec::new();
        for Fetched { name, content, run } in rows {
            let first = self.tests.len();
            match others.swap_remove(name.as_str()) {
                Some(known) if known.content().unwrap_or_default() == content => self.tests.push(known),
                _ => self.tests.extend(self.inline(&name, &content)?),
            }
            selected.extend((first..self.tests.len()).filter(|_| run));
        }
        self.asked = self.tests.len();
        let ids: FxHashSet<String> =
            self.tests.iter().filter_map(|test| test.snippet()?.id.clone()).collect();
        let is_replaced =
            |test: &Test| test.snippet().and_then(|it| it.id.as_ref()).is_some_and(|id| ids.contains(id));
        self.tests.extend(others.into_values().filter(|test| !is_replaced(test)));
        Ok(selected)
    }

    /// Lines are counted from the start of the content, which stands where a file's path would.
    fn inline(&self, name: &str, content: &str) -> Result<Vec<Test>> {
        let id = name.rsplit_once('#').and_then(|(_, tail)| tail.split_once('.'));
        let id = id.filter(|(number, id)| number.parse::<u64>().is_ok() && !id.is_empty());
        let (_, id) = id.with_context(|| format!("the NAME `{name}` must look like something#001.name"))?;
        let mut tests = self.snippets(name, content)?;
        if self.setup.guest.is_some() {
            tests.iter().filter_map(Test::snippet).try_for_each(guest::check_inline)?;
        }
        let Some(Test { name: first_name, body: Body::Snippet(first) }) = tests.first_mut() else {
            bail!("the CONTENT of {name} holds no record; it needs real line breaks, not \\n");
        };
        *first_name = name.into();
        first.id.get_or_insert_with(|| id.to_owned());
        Ok(tests)
    }

    /// Reads the other snippet files under `folder`. What is wrong with those is not this run's concern.
    fn search(&mut self, folder: &str, cache: &Cache) {
        let walk = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(|entry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(name.starts_with('.') || FOREIGN_FOLDERS.contains(&&*name))
        });
        let paths = walk
            .flatten()
            .filter_map(|entry| Some(crate::cache::pattern::normalize(entry.path().to_str()?).into_owned()));
        let paths: Vec<String> =
            paths.filter(|path| path.ends_with(".slt") && self.files.insert(path.clone())).collect();
        let read = |path: &String| {
            let text = cache.read_text(path).ok()?;
            (self.setup.dialect.unwrap_or_else(|| detect(path, &text)) == Dialect::Snippet)
                .then(|| self.snippets(path, &text).ok())?
        };
        let found: Vec<Vec<Test>> = paths.par_iter().filter_map(read).collect();
        self.tests.extend(found.into_iter().flatten());
    }

    /// For each test in the closure of `selected`, the tests that it depends on. The inner error lists
    /// dependencies that are missing, which reading more files may mend.
    fn link(&self, selected: &[usize]) -> Result<Result<Vec<Option<Vec<usize>>>>> {
        let mut by_id: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
        for (index, test) in self.tests.iter().enumerate() {
            if let Some(id) = test.snippet().and_then(|snippet| snippet.id.as_deref()) {
                by_id.entry(id).or_default().push(index);
            }
        }
        let duplicate = |id: &str, owners: &[usize]| {
            let places = owners
                .iter()
                .filter_map(|at| self.tests[*at].snippet())
                .map(|it| format!("{}:{}", it.file, it.line));
            format!(
                "{}: duplicate snippet name `{id}`; names are unique across a project",
                places.collect::<Vec<_>>().join(" and ")
            )
        };
        let clashes = by_id.iter().filter(|(_, owners)| owners.len() > 1 && owners[0] < self.asked);
        let mut duplicates: Vec<String> = clashes.map(|(id, owners)| duplicate(id, owners)).collect();
        let (mut links, mut pending, mut missing) =
            (vec![None; self.tests.len()], selected.to_vec(), Vec::new());
        while let Some(index) = pending.pop() {
            if links[index].is_some() {
                continue;
            }
            let mut found = Vec::new();
            for (snippet, (id, line)) in self.tests[index]
                .snippet()
                .into_iter()
                .flat_map(|it| it.depends.iter().map(move |id| (it, id)))
            {
                match by_id.get(id.as_str()).map(Vec::as_slice) {
                    Some([owner]) => found.push(*owner),
                    Some(owners) => duplicates.push(duplicate(id, owners)),
                    None => missing.push((&snippet.file, *line, id)),
                }
            }
            pending.extend(&found);
            links[index] = Some(found);
        }
        report(duplicates)?;
        missing.sort();
        let unknown = |(file, line, id): &(_, _, &String)| {
            format!("{file}:{line}: unknown dependency `{id}`{}", text::suggest(id, by_id.keys().copied()))
        };
        Ok(report(missing.iter().take(20).map(unknown).collect()).map(|()| links))
    }

    /// Adds the `selected` tests and all that they depend on. Dependencies that are in none of the suite's
    /// files are looked for under `folders`, one after another. Gives each node with the files that it reads.
    pub fn add_to(
        mut self,
        graph: &mut Graph,
        selected: &[usize],
        folders: &[String],
        target: &Arc<str>,
        policy: &Policy,
        cache: &Cache,
    ) -> Result<Vec<(NodeId, Vec<String>)>> {
        let mut folders = folders.iter();
        let links = loop {
            match (self.link(selected)?, folders.next()) {
                (Err(_), Some(folder)) => self.search(folder, cache),
                (links, _) => break links?,
            }
        };
        let order = self.order(&links)?;
        let mut position = vec![0; self.tests.len()];
        order.iter().enumerate().for_each(|(at, index)| position[*index] = at);
        if let Some(guest) = &self.setup.guest {
            let linked = order.iter().filter_map(|&index| {
                let depends = links[index].iter().flatten().map(|at| position[*at]).collect();
                Some((&*self.tests[index].name, self.tests[index].snippet()?, depends))
            });
            guest.note_setup(&linked.collect::<Vec<_>>());
        }

        let Suite { setup, tests, .. } = self;
        let file_policy = Arc::new(policy.clone());
        let snippet_policy = Arc::new(Policy { leaves_live_state: true, ..policy.clone() });
        let (mut added, mut snippets, mut headings) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (Test { name, body }, depends)) in tests.into_iter().zip(links).enumerate() {
            match (body, depends) {
                (_, None) => {}
                (Body::Classic(dialect, facts), _) => {
                    let reads = [&facts.reads.files[..], &facts.includes].concat();
                    let job = ClassicFile { path: name.clone(), dialect, facts, setup: setup.clone() };
                    let mut node = Node::new(
                        "classic",
                        target.clone(),
                        name.clone(),
                        file_policy.clone(),
                        Box::new(job),
                    );
                    (node.file, node.line) = (Some(name), Some(1));
                    added.push((graph.add(node), reads));
                }
                (Body::Snippet(snippet), Some(depends)) => {
                    let depends: Vec<usize> = depends.iter().map(|at| position[*at]).collect();
                    let id: Arc<str> = snippet.id.as_deref().map_or(snippet.file.clone(), Into::into);
                    headings.push((
                        position[index],
                        name,
                        id,
                        snippet.file.clone(),
                        snippet.line,
                        depends.clone(),
                    ));
                    snippets.push((position[index], (snippet, depends)));
                }
            }
        }
        // Jobs are planned in dependency order, and nodes are added in the files' order, for reports.
        snippets.sort_unstable_by_key(|(position, _)| *position);
        let mut jobs: Vec<_> = snippet::jobs(snippets.into_iter().map(|(_, it)| it).collect(), &setup)
            .into_iter()
            .map(Some)
            .collect();
        let (mut ids, mut edges) = (vec![NodeId::end(); jobs.len()], Vec::new());
        for (position, name, id, file, line, depends) in headings {
            let Some(job) = jobs[position].take() else { continue };
            edges.extend(depends.into_iter().map(|at| (position, Edge::Needs, at)));
            edges.extend(job.waits_for.iter().map(|at| (position, Edge::After, *at)));
            let reads = job.reads().to_vec();
            let mut node = Node::new("snippet", target.clone(), name, snippet_policy.clone(), Box::new(job));
            (node.id, node.file, node.line) = (id, Some(file), Some(line));
            ids[position] = graph.add(node);
            added.push((ids[position], reads));
        }
        edges
            .into_iter()
            .for_each(|(dependant, edge, dependency)| graph.depend(ids[dependant], edge, ids[dependency]));
        Ok(added)
    }

    /// The linked snippets, dependencies first.
    fn order(&self, links: &[Option<Vec<usize>>]) -> Result<Vec<usize>> {
        let mut graph = DiGraph::<usize, ()>::new();
        let ids: Vec<NodeId> = (0..links.len()).map(|index| graph.add_node(index)).collect();
        for (index, depends) in links.iter().enumerate() {
            depends.iter().flatten().for_each(|at| _ = graph.add_edge(ids[*at], ids[index], ()));
        }
        let order =
            graph::sort(&graph, |index| self.tests[*index].name.to_string())?.into_iter().map(NodeId::index);
        Ok(order.filter(|index| links[*index].is_some() && self.tests[*index].snippet().is_some()).collect())
    }
}

fn snippet_tests(path: &str, text: &str, names: &[&str]) -> Result<Vec<Test>> {
    let snippets = parse_snippets(path, text, names)?;
    // Padded, so that names sort in the file's order.
    let width = snippets.len().to_string().len();
    let test = |(index, snippet): (usize, Snippet)| {
        let name = format!("{path}#{:0width$}.{}", index + 1, snippet.id.as_deref().unwrap_or("unnamed"));
        Test { name: name.into(), body: Body::Snippet(snippet) }
    };
    Ok(snippets.into_iter().enumerate().map(test).collect())
}

/// A snippet as documentation.
pub struct Sample {
    pub name: String,
    pub id: String,
    pub depends: Vec<String>,
    pub content: String,
}

/// The snippets of a file; none if it does not parse, which running it reports.
pub fn samples(path: &str, text: &str) -> Vec<Sample> {
    let sample = |test: Test| {
        let Body::Snippet(Snippet { id, depends, content, .. }) = test.body else { return None };
        let depends = depends.into_iter().map(|(id, _)| id).collect();
        Some(Sample { name: test.name.to_string(), id: id.unwrap_or_default(), depends, content })
    };
    snippet_tests(path, text, &[]).into_iter().flatten().filter_map(sample).collect()
}

fn report(mut problems: Vec<String>) -> Result<()> {
    problems.sort();
    problems.dedup();
    if problems.is_empty() { Ok(()) } else { Err(anyhow!(problems.join("\n"))) }
}

/// A file that is named outright may have any extension.
fn test_files(pattern: &str, cache: &Cache) -> Result<Vec<String>> {
    let mut paths = cache.files.list(pattern).with_context(|| format!("cannot search {pattern}"))?;
    let extension = |path: &'_ str| {
        Path::new(path).extension().map(|extension| extension.to_string_lossy().to_lowercase())
    };
    let asked_for = extension(pattern);
    paths.retain(|path| {
        path == pattern
            || extension(path).is_some_and(|found| EXTENSIONS.contains(&&*found) || Some(found) == asked_for)
    });
    match paths.is_empty() {
        true if crate::cache::pattern::is_glob(pattern) => bail!("{pattern} matches no test file"),
        true if Path::new(pattern).exists() => {
            bail!("{pattern} holds no test file; their names end in .{}", EXTENSIONS.join(", ."))
        }
        true => bail!("{pattern} does not exist"),
        false => Ok(paths),
    }
}
