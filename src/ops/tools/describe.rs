//! `describe`: what a namespace of the catalog offers, short enough to read before writing a query.

use std::{collections::BTreeSet, fmt};

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Findings, markdown_table};
use crate::{
    backend::tokens::{Kind, tokens_from},
    featureql::{Catalog, DuckDbDialect, Error, Feature, Session, code, write_name},
    ops::{Call, Operation, Reply},
    text::suggest,
};

const DERIVED_SHOWN: usize = 20;
const MAX_PREFIXES: usize = 100;

/// Summarize namespaces of the catalog: sources, grains and derived features
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    /// Namespaces, such as FM.CORE
    #[arg(value_name = "PREFIX", required = true)]
    pub prefixes: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Description {
    /// Markdown, with short names. Everywhere else names are full.
    pub text: String,
    pub sources: Vec<Source>,
    pub grains: Vec<Grain>,
    /// The first few by position.
    pub derived: Vec<Derived>,
    pub derived_total: usize,
    pub next_queries: Vec<String>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub struct Source {
    pub name: String,
    pub formula: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub struct Grain {
    pub entity: Option<String>,
    pub input: Option<String>,
    pub datatype: Option<String>,
    pub keyset: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub struct Derived {
    pub name: String,
    pub datatype: String,
    pub formula: String,
    pub position: usize,
}

impl Describe {
    pub fn answer(&self, catalog: &Catalog) -> Result<Description> {
        let namespaces: Vec<String> =
            self.prefixes.iter().map(|it| it.trim().trim_end_matches('.').to_uppercase()).collect();
        let namespaces: BTreeSet<&str> =
            namespaces.iter().map(String::as_str).filter(|it| !it.is_empty()).collect();
        ensure!(!namespaces.is_empty(), "give at least one namespace; SHOW FEATURES lists the catalog");
        ensure!(namespaces.len() <= MAX_PREFIXES, "give at most {MAX_PREFIXES} namespaces");
        let (mut description, mut features) = (Description::default(), IndexMap::new());
        for namespace in &namespaces {
            let found: Vec<&Feature> =
                catalog.in_namespace(Some(namespace)).into_iter().chain(catalog.get(namespace)).collect();
            if found.is_empty() {
                description.findings.errors.push(unknown_namespace(namespace, catalog));
            }
            features.extend(found.into_iter().map(|feature| (feature.position, feature)));
        }
        features.sort_keys();
        let features: Vec<&Feature> = features.into_values().collect();
        for feature in &features {
            let Feature { name, formula, datatype, position, .. } = (*feature).clone();
            match feature.function.as_str() {
                "ENTITY" | "INPUT" | "KEYSET" => {}
                "EXTERNAL_COLUMNS" => description.sources.push(Source { name, formula }),
                _ => description.derived.push(Derived { name, datatype, formula, position }),
            }
        }
        description.derived_total = description.derived.len();
        description.derived.truncate(DERIVED_SHOWN);
        description.grains = grains(&features);
        let listing = namespaces.iter().filter(|it| !catalog.in_namespace(Some(it)).is_empty());
        let starts = description
            .sources
            .iter()
            .map(|it| &it.name)
            .chain(description.grains.iter().filter_map(|it| it.input.as_ref()));
        description.next_queries = starts
            .take(DERIVED_SHOWN)
            .map(|name| format!("SHOW FEATURES WHERE IS_DOWNSTREAM_OF({})", write_name(name)))
            .chain(listing.map(|namespace| format!("SHOW FEATURES IN {}", write_name(namespace))))
            .collect();
        if !features.is_empty() {
            description.text = description.markdown(&namespaces);
        }
        Ok(description)
    }
}

fn unknown_namespace(namespace: &str, catalog: &Catalog) -> Error {
    let known = catalog.features().filter_map(|feature| Some(feature.name.rsplit_once('.')?.0));
    let hint = suggest(&namespace[..namespace.floor_char_boundary(200)], known.collect::<BTreeSet<_>>());
    let hint = hint.strip_prefix("; ").unwrap_or("CREATE FEATURES IN a namespace first");
    Error::new(code::UNKNOWN_FEATURE, format!("no feature is in the namespace {namespace}"), hint)
}

/// A row for each input, then one for each entity and keyset that no input accounts for.
fn grains(features: &[&Feature]) -> Vec<Grain> {
    let having = |function: &'static str| features.iter().filter(move |feature| feature.function == function);
    let keyset_of = |entity: &str| {
        having("KEYSET").find(|keyset| keyset.dependencies == [entity]).map(|it| it.name.clone())
    };
    let of_input = |input: &&Feature| {
        let entity =
            input.dependencies.first().filter(|entity| input.datatype.ends_with(&format!("#{entity}")));
        let datatype = entity.and_then(|_| input.datatype.split('#').next()).unwrap_or(&input.datatype);
        let keyset = entity.and_then(|entity| keyset_of(entity));
        Grain {
            entity: entity.cloned(),
            input: Some(input.name.clone()),
            datatype: Some(datatype.to_owned()),
            keyset,
        }
    };
    let mut grains: Vec<Grain> = having("INPUT").map(of_input).collect();
    for entity in having("ENTITY").map(|entity| &entity.name) {
        if grains.iter().all(|grain| grain.entity.as_ref() != Some(entity)) {
            grains.push(Grain {
                entity: Some(entity.clone()),
                input: None,
                datatype: None,
                keyset: keyset_of(entity),
            });
        }
    }
    for keyset in having("KEYSET") {
        if grains.iter().all(|grain| grain.keyset.as_ref() != Some(&keyset.name)) {
            let entity = (!keyset.dependencies.is_empty()).then(|| keyset.dependencies.join(", "));
            grains.push(Grain { entity, input: None, datatype: None, keyset: Some(keyset.name.clone()) });
        }
    }
    grains
}

/// The text without the namespace before its names. Quoted text, and the tables after FROM, stay as they are.
fn shortened(text: &str, namespace: &str) -> String {
    let (prefix, mut short, mut copied) = (format!("{}.", write_name(namespace)), String::new(), 0);
    let tokens = tokens_from(text, 0).take_while(|token| !token.is_word("FROM"));
    for token in tokens.filter(|token| token.kind != Kind::Text) {
        let (before, rest) = text.split_at(token.start);
        if token.start >= copied && rest.starts_with(&prefix) && !before.ends_with('.') {
            short += &text[copied..token.start];
            copied = token.start + prefix.len();
        }
    }
    short + &text[copied..]
}

impl Description {
    fn markdown(&self, namespaces: &BTreeSet<&str>) -> String {
        // With several namespaces a short name could mean two features.
        let only = namespaces.first().filter(|_| namespaces.len() == 1);
        let short = |text: &str| only.map_or(text.to_owned(), |namespace| shortened(text, namespace));
        let mut text = format!("# {}\n", namespaces.iter().copied().collect::<Vec<_>>().join(", "));
        if let Some(namespace) = only {
            text += &format!(
                "\nNames are short here: add `FROM {namespace}` to a query, or write `{namespace}.NAME`.\n"
            );
        }
        if !self.sources.is_empty() {
            let rows = self.sources.iter().map(|source| [short(&source.name), short(&source.formula)]);
            text += &format!("\n## Sources\n\n{}", markdown_table(["NAME", "FORMULA"], rows));
        }
        if !self.grains.is_empty() {
            let cells = |it: &Grain| {
                [&it.entity, &it.input, &it.datatype, &it.keyset]
                    .map(|cell| short(cell.as_deref().unwrap_or_default()))
            };
            let table =
                markdown_table(["ENTITY", "INPUT", "DATATYPE", "KEYSET"], self.grains.iter().map(cells));
            text += &format!("\n## Grains\n\n{table}");
        }
        if !self.derived.is_empty() {
            let rows =
                self.derived.iter().map(|it| [&it.name, &it.datatype, &it.formula].map(|cell| short(cell)));
            let table = markdown_table(["NAME", "DATATYPE", "FORMULA"], rows);
            text += &format!(
                "\n## Derived features ({} of {})\n\n{table}",
                self.derived.len(),
                self.derived_total
            );
        }
        let queries: String = self.next_queries.iter().map(|query| format!("- `{query}`\n")).collect();
        if queries.is_empty() { text } else { format!("{text}\n## Next queries\n\n{queries}") }
    }
}

impl Operation for Describe {
    const NAME: &'static str = "describe";
    const WRITES: bool = false;
    type Reply = Description;

    fn call(self, call: &Call) -> Result<Description> {
        self.answer(&Session::stored(&call.project.data_folder(), &DuckDbDialect).catalog()?)
    }
}

impl Reply for Description {
    fn succeeded(&self) -> bool {
        self.findings.errors.is_empty()
    }

    fn remarks(&self) -> String {
        self.findings.text()
    }
}

impl fmt::Display for Description {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
