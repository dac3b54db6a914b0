//! Listing the targets and drawing their graph.

use std::fmt;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Operation, Reply};
use crate::{
    graph::Edge,
    pipeline::{Goal, Plan},
};

/// List the targets
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct List {}

#[derive(Debug, Serialize)]
pub struct Targets {
    pub targets: Vec<Listed>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub kind: &'static str,
    pub description: Option<String>,
    /// Whether `default` names it.
    pub default: bool,
    pub deps: Vec<String>,
    pub outputs: Vec<String>,
    pub file: String,
}

impl Operation for List {
    const NAME: &'static str = "list_targets";
    const WRITES: bool = false;
    type Reply = Targets;

    fn call(self, call: &Call) -> Result<Targets> {
        let pipeline = call.project.pipeline(&call.project.open_cache(true))?;
        anyhow::ensure!(call.project.exists || !pipeline.files.is_empty(), crate::pipeline::NO_PROJECT);
        let targets = pipeline.targets.iter().map(|target| {
            let description = target.other_keys().text("description").ok().flatten();
            Listed {
                name: target.name.to_string(),
                kind: target.kind.name(),
                description: description
                    .map(|text| pipeline.templates.text(text.clone(), &Default::default()).unwrap_or(text)),
                default: pipeline.named_defaults().any(|name| name == &*target.name),
                deps: target.deps.clone(),
                outputs: target.outputs.clone(),
                file: pipeline.files[target.file].clone(),
            }
        });
        Ok(Targets { targets: targets.collect() })
    }
}

impl Reply for Targets {}

impl fmt::Display for Targets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |width: fn(&Listed) -> usize| self.targets.iter().map(width).max().unwrap_or(0).min(60);
        let (names, kinds) =
            (widest(|target| target.name.chars().count()), widest(|target| target.kind.len()));
        for Listed { name, kind, description, default, .. } in &self.targets {
            let note = format!(
                "{}{}",
                description.as_deref().unwrap_or_default().trim(),
                if *default { " (default)" } else { "" }
            );
            writeln!(out, "{}", format!("{name:names$}  {kind:kinds$}  {}", note.trim_start()).trim_end())?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Dot,
    Mermaid,
    Json,
}

/// Print the graph of targets and tests
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Draw {
    /// The default ones if none is given
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Debug, Serialize)]
pub struct Drawing {
    pub nodes: Vec<DrawnNode>,
    pub edges: Vec<DrawnEdge>,
    #[serde(skip)]
    format: Format,
}

#[derive(Debug, Serialize)]
pub struct DrawnNode {
    pub id: usize,
    pub name: String,
    pub kind: &'static str,
    pub target: String,
    pub outputs: Vec<String>,
}

/// From a dependency to its dependant, by id.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct DrawnEdge {
    pub from: usize,
    pub to: usize,
}

impl Operation for Draw {
    const NAME: &'static str = "graph";
    const WRITES: bool = false;
    type Reply = Drawing;

    fn call(self, call: &Call) -> Result<Drawing> {
        let cache = call.project.open_cache(true);
        let (pipeline, mut built) = (call.project.pipeline(&cache)?, Vec::new());
        let plan =
            |built: &[String]| pipeline.plan(call.project, &cache, &Goal::Targets(&self.targets), built);
        let Plan { mut graph, mut waits_for, .. } = plan(&built)?;
        // Generated files are read as they are now. If they are missing, what makes them is all there is to draw.
        while !waits_for.is_empty() {
            built.append(&mut waits_for);
            if let Ok(further) = plan(&built) {
                Plan { graph, waits_for, .. } = further;
            }
        }
        graph.order()?;
        let mut drawing = Drawing { nodes: Vec::new(), edges: Vec::new(), format: self.format };
        for (id, node) in graph.nodes() {
            let (name, target) = (node.name.to_string(), node.target.to_string());
            drawing.nodes.push(DrawnNode {
                id: id.index(),
                name,
                kind: node.kind,
                target,
                outputs: node.outputs.clone(),
            });
            let needed = graph.dependencies(id).filter(|(edge, _)| *edge != Edge::After);
            drawing.edges.extend(needed.map(|(_, from)| DrawnEdge { from: from.index(), to: id.index() }));
        }
        drawing.edges.sort();
        drawing.edges.dedup();
        Ok(drawing)
    }
}

impl Reply for Drawing {}

impl fmt::Display for Drawing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.format {
            Format::Json => writeln!(out, "{}", serde_json::to_string(self).map_err(|_| fmt::Error)?),
            Format::Dot => {
                writeln!(out, "digraph rowmake {{\n  rankdir=LR;\n  node [shape=box];")?;
                for DrawnNode { id, name, .. } in &self.nodes {
                    writeln!(
                        out,
                        "  n{id} [label=\"{}\"];",
                        name.replace('\\', "\\\\").replace('"', "\\\"")
                    )?;
                }
                self.edges
                    .iter()
                    .try_for_each(|DrawnEdge { from, to }| writeln!(out, "  n{from} -> n{to};"))?;
                writeln!(out, "}}")
            }
            Format::Mermaid => {
                writeln!(out, "flowchart LR")?;
                let entity = |letter: char| {
                    if "#\"<>&`\n".contains(letter) { format!("#{};", letter as u32) } else { letter.into() }
                };
                for DrawnNode { id, name, .. } in &self.nodes {
                    writeln!(out, "  n{id}[\"{}\"]", name.chars().map(entity).collect::<String>())?;
                }
                self.edges.iter().try_for_each(|DrawnEdge { from, to }| writeln!(out, "  n{from} --> n{to}"))
            }
        }
    }
}
