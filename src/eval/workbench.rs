//! The tools that a model works with: on the shared, read-only dataset, and on a catalog of its own.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};

use super::{Grader, Profile, SharedDatabase, Submission, Suite};
use crate::{
    backend::Connection,
    cache::Digest,
    featureql::{self, Catalog, Doc, DuckDbDialect, Session},
    graph::{Cancel, Stop},
    llm::{Tool, ToolResult, Toolbox},
    rows::{Table, render_row},
    slt::Tools,
    text::count,
};

pub const TOOLS: [&str; 5] = ["help", "describe", "validate", "query", "submit"];
const SHOWN_ROWS: usize = 50;
const MAX_RESULT_CHARS: usize = 16_000;

/// Whether a text names one of the suite's tables, and so may give away an answer.
fn concerns(suite: &Suite, text: &str) -> bool {
    let text = text.to_lowercase();
    suite.schema.tables.keys().any(|table| table.contains('.') && text.contains(&table.to_lowercase()))
}

pub struct Workbench<'a> {
    /// The tasks that are being asked, each with its latest submission.
    pub open: IndexMap<&'a str, Option<Submission>>,
    grader: &'a Grader,
    profile: Profile,
    offered: &'a [String],
    built_in: &'a dyn Tools,
    database: &'a SharedDatabase,
    provided: &'a Catalog,
    session: Session,
    identity: Digest,
    cancel: &'a Cancel,
}

impl<'a> Workbench<'a> {
    /// `offered` are among [`TOOLS`], and `data` is the dataset's digest.
    pub fn new(
        grader: &'a Grader,
        profile: Profile,
        offered: &'a [String],
        built_in: &'a dyn Tools,
        data: Digest,
        cancel: &'a Cancel,
    ) -> Result<Workbench<'a>> {
        let (dataset, limits) = (&grader.dataset, grader.limits());
        let provided = dataset.catalog(profile, cancel)?;
        let setup = dataset.suite.profiles[&profile].iter().map(String::as_bytes);
        Ok(Workbench {
            open: IndexMap::new(),
            database: dataset.database(0, cancel)?,
            session: Session::private(provided.clone(), &DuckDbDialect),
            identity: Digest::of_parts(setup.chain([&data.0[..], limits.as_bytes()])),
            grader,
            profile,
            offered,
            built_in,
            provided,
            cancel,
        })
    }

    /// Takes `text` as the answer to an open task. Features that it creates stay for later tasks.
    pub fn submit(&mut self, task: usize, text: &str) -> Result<()> {
        let catalog = self.session.catalog()?;
        let changed =
            (!catalog.features().eq(self.provided.features())).then(|| catalog.features().cloned().collect());
        self.open[task] = Some(Submission { text: text.to_owned(), catalog: changed });
        if self.changes_catalog(text) {
            // Whatever is wrong with it shows when it is graded.
            let _ = self.query(text);
        }
        Ok(())
    }

    fn changes_catalog(&self, text: &str) -> bool {
        self.profile != Profile::Sql && featureql::effects(text).writes
    }

    fn connected<T>(
        &mut self,
        text: &str,
        work: impl FnOnce(&mut Session, &mut dyn Connection) -> Result<T>,
    ) -> Result<T> {
        if featureql::reads_docs(text) {
            let (docs, suite) = (self.built_in.docs(), &self.grader.dataset.suite);
            let harmless: Vec<Doc> =
                docs.entries().iter().filter(|doc| !concerns(suite, &doc.content)).cloned().collect();
            self.session = self.session.clone().with_docs(Arc::new(harmless));
        }
        self.database.with(Some(self.grader.query_timeout), self.cancel, |connection| {
            work(&mut self.session, connection)
        })?
    }

    fn query(&mut self, text: &str) -> Result<Table> {
        let is_sql = self.profile == Profile::Sql;
        self.connected(text, |session, it| {
            Ok(if is_sql { it.query(text)? } else { session.run(text, it)?.table })
        })
    }

    fn answer(&mut self, name: &str, arguments: &Map<String, Json>) -> Result<String> {
        let text = arguments.get("query").and_then(Json::as_str).context("give the text as `query`");
        match name {
            "query" => Ok(show(&self.query(text?)?)),
            "submit" => {
                let named =
                    arguments.get("task").and_then(Json::as_str).and_then(|id| self.open.get_index_of(id));
                let Some(task) = named.or((self.open.len() == 1).then_some(0)) else {
                    bail!(
                        "give one of these as `task`: {}",
                        self.open.keys().copied().collect::<Vec<_>>().join(", ")
                    );
                };
                self.submit(task, text?)?;
                Ok("Received.".to_owned())
            }
            _ => {
                let (built_in, request) = (self.built_in, arguments.clone().into());
                let reply = self.connected(text.unwrap_or_default(), |session, it| {
                    built_in.call(name, request, session, it)
                })?;
                let text = reply["text"]
                    .as_str()
                    .filter(|text| !text.is_empty())
                    .map_or_else(|| reply.to_string(), str::to_owned);
                let withhold = |part| {
                    if name == "help" && concerns(&self.grader.dataset.suite, part) {
                        "\n(withheld)\n"
                    } else {
                        part
                    }
                };
                Ok(text.split("```").map(withhold).collect::<Vec<_>>().join("```"))
            }
        }
    }
}

fn show(table: &Table) -> String {
    let header = table.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join("\t");
    let rows: String = table.rows.iter().take(SHOWN_ROWS).map(|row| render_row(row) + "\n").collect();
    let shown = if table.rows.len() > SHOWN_ROWS {
        format!(", of which {SHOWN_ROWS} are shown")
    } else {
        String::new()
    };
    format!("{header}\n{rows}({}{shown})", count(table.rows.len(), "row"))
}

/// Those of `offered` that mean something in the profile's language.
pub fn tools_for(profile: Profile, offered: Option<&[String]>) -> Vec<String> {
    let applies = |name: &&str| profile != Profile::Sql || ["query", "submit"].contains(name);
    TOOLS
        .into_iter()
        .filter(applies)
        .map(str::to_owned)
        .filter(|name| offered.is_none_or(|all| all.contains(name)))
        .collect()
}

impl Toolbox for Workbench<'_> {
    /// These words are part of every request, so changing them makes every recorded reply stale.
    fn tools(&self) -> Vec<Tool> {
        let tool = |name: &String| {
            let (text, texts) =
                (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
            let (description, mut properties) = match name.as_str() {
                "help" => (
                    "Look up FeatureQL topics, functions and examples; no terms lists the topics",
                    json!({"terms": texts}),
                ),
                "describe" => {
                    ("Summarize the features in namespaces of the catalog", json!({"prefixes": texts}))
                }
                "validate" => ("Check a query without running it", json!({"query": text})),
                "query" => ("Run a query and see its first rows", json!({"query": text})),
                _ => ("Hand in the query that answers the question", json!({"query": text})),
            };
            if name == "submit" && self.open.len() > 1 {
                properties["task"] = json!({"type": "string", "enum": self.open.keys().collect::<Vec<_>>()});
            }
            let required: Vec<&String> = properties.as_object().into_iter().flat_map(Map::keys).collect();
            let parameters = json!({"type": "object", "properties": properties, "required": required});
            Tool {
                name: name.clone(),
                description: description.to_owned(),
                parameters,
                answers: name == "submit",
            }
        };
        self.offered.iter().map(tool).collect()
    }

    fn call(&mut self, name: &str, arguments: &Map<String, Json>) -> ToolResult {
        let mut text = self.answer(name, arguments).unwrap_or_else(|error| format!("error: {error:#}"));
        if let Some((end, _)) = text.char_indices().nth(MAX_RESULT_CHARS) {
            text.replace_range(end.., "\n(cut short)");
        }
        if self.cancel.is_set() { Err(Stop::Interrupted) } else { Ok(text) }
    }

    fn is_done(&self) -> bool {
        self.open.values().all(Option::is_some)
    }

    fn identity(&self) -> Digest {
        self.identity
    }

    fn replay(&mut self, name: &str, arguments: &Map<String, Json>) -> Result<(), Stop> {
        let text = arguments.get("query").and_then(Json::as_str).unwrap_or_default();
        if name == "submit" || (name == "query" && self.changes_catalog(text)) {
            self.call(name, arguments)?;
        }
        Ok(())
    }
}
