//! JSON Schemas of the files that people write.

use std::fmt;

use anyhow::Result;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};

use super::{Call, Operation, Reply};
use crate::{eval, pipeline};

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    /// A file in pipelines/
    Pipeline,
    /// A file in campaigns/
    Campaign,
    /// A suite's benchmark.yaml
    Benchmark,
    /// A suite's context/data_schema.yaml
    DataSchema,
}

/// Print the JSON Schema of a kind of file, for editors and validators
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Schema {
    /// The kind of file
    pub file: FileKind,
}

#[derive(Debug, Serialize)]
pub struct Document(pub schemars::Schema);

impl Operation for Schema {
    const NAME: &'static str = "schema";
    const WRITES: bool = false;
    type Reply = Document;

    fn call(self, _: &Call) -> Result<Document> {
        // The latest draft that editors for JSON, YAML and TOML all know.
        let generator = SchemaSettings::draft07().into_generator();
        Ok(Document(match self.file {
            FileKind::Pipeline => pipeline::schema::pipeline(generator),
            FileKind::Campaign => generator.into_root_schema_for::<eval::Campaign>(),
            FileKind::Benchmark => generator.into_root_schema_for::<eval::Manifest>(),
            FileKind::DataSchema => generator.into_root_schema_for::<eval::Schema>(),
        }))
    }
}

impl Reply for Document {}

impl fmt::Display for Document {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", serde_json::to_string_pretty(&self.0).map_err(|_| fmt::Error)?)
    }
}
