//! `translate` and `validate`: what a query would do, without running it.

use std::fmt;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Findings, SchemaColumn, backend, connected, engine_schema, markdown_table, project_session, schema_of,
};
use crate::{
    backend::{
        Connection, Effects,
        tokens::{span, statements, tokenize},
    },
    featureql::{self, Detail, Feature, Session, Translation},
    ops::{Call, Operation, Reply},
};

/// Print the SQL that a FeatureQL query compiles to
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Translate {
    /// FeatureQL text
    #[arg(skip)]
    pub query: String,
    /// A backend of the pipeline, for its dialect [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
    /// Accepted so that a request for `query` can be sent here; nothing runs
    #[arg(skip)]
    pub timeit: Option<super::Amount>,
}

#[derive(Debug, Default, Serialize)]
pub struct Translated {
    pub sql: Option<String>,
    pub output_schema: Vec<SchemaColumn>,
    #[serde(flatten)]
    pub findings: Findings,
}

impl Translate {
    pub fn answer(&self, session: &Session) -> Translated {
        match session.translate(&self.query, Detail::Sql) {
            Ok(translation) => Translated {
                output_schema: schema_of(&translation),
                findings: Findings { errors: Vec::new(), warnings: translation.warnings },
                sql: Some(translation.sql),
            },
            Err(error) => Translated {
                findings: Findings { errors: vec![error], warnings: Vec::new() },
                ..Translated::default()
            },
        }
    }
}

impl Operation for Translate {
    const NAME: &'static str = "translate";
    const WRITES: bool = false;
    type Reply = Translated;

    fn call(self, call: &Call) -> Result<Translated> {
        Ok(self.answer(&project_session(call.project, &*backend(call, self.backend.as_deref())?)?))
    }
}

impl Reply for Translated {
    fn succeeded(&self) -> bool {
        self.findings.errors.is_empty()
    }

    fn remarks(&self) -> String {
        self.findings.text()
    }
}

impl fmt::Display for Translated {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sql.iter().try_for_each(|sql| writeln!(out, "{sql}"))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ValidationDetail {
    /// The formatted query, its columns and its features' dependencies
    #[default]
    Compact,
    /// Also each feature's formula and inputs, and the SQL
    Full,
}

/// Format and check a FeatureQL query, and have the engine check its SQL without running it
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Validate {
    /// FeatureQL text
    #[arg(skip)]
    pub query: String,
    /// A backend of the pipeline [default: duckdb]
    #[arg(long)]
    pub backend: Option<String>,
    /// How much to show
    #[arg(long, value_enum, default_value_t)]
    #[serde(default)]
    pub detail: ValidationDetail,
    /// Whether the engine checks the SQL
    #[arg(long = "no-sql-check", action = clap::ArgAction::SetFalse, help = "Do not ask the engine to check the SQL")]
    #[serde(default = "yes", alias = "dry_run")]
    pub check_sql: bool,
}

fn yes() -> bool {
    true
}

impl Default for Validate {
    fn default() -> Validate {
        Validate { query: String::new(), backend: None, detail: ValidationDetail::Compact, check_sql: true }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Validation {
    /// Markdown.
    pub text: String,
    pub formatted_featureql: Option<String>,
    pub output_schema: Vec<SchemaColumn>,
    /// Each after its dependencies.
    pub features: Vec<FeatureNode>,
    /// Null if the engine was not asked: the query did not compile, or its SQL writes.
    pub sql_valid: Option<bool>,
    pub generated_sql: Option<String>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub struct FeatureNode {
    pub name: String,
    pub r#type: String,
    pub function: String,
    pub dependencies: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formula: Option<String>,
}

/// The SQL, if it is one query and changes nothing, so that it is safe to have it explained.
pub(super) fn lone_query(translation: &Translation) -> Option<&str> {
    let tokens = tokenize(&translation.sql);
    match statements(&tokens).collect::<Vec<_>>()[..] {
        [only] if !Effects::of(&translation.sql).writes => Some(&translation.sql[span(only)]),
        _ => None,
    }
}

impl Validate {
    /// Without a connection, the engine is not asked.
    pub fn answer(&self, session: &Session, connection: Option<&mut dyn Connection>) -> Validation {
        let mut reply =
            Validation { formatted_featureql: featureql::format(&self.query).ok(), ..Validation::default() };
        match session.translate(&self.query, Detail::Features) {
            Err(error) => reply.findings.errors.push(error),
            Ok(translation) => {
                reply.output_schema = schema_of(&translation);
                if let Some((connection, sql)) =
                    connection.filter(|_| self.check_sql).zip(lone_query(&translation))
                {
                    let checked = translation
                        .declare_lookups(connection)
                        .and_then(|()| connection.execute(&session.dialect().dry_run(sql)));
                    reply.sql_valid = Some(checked.is_ok());
                    if let Err(error) = checked {
                        reply.findings.errors.push(session.explain(
                            &error,
                            &self.query,
                            &translation,
                            connection,
                        ));
                    } else if translation.columns.is_empty() {
                        let empty = connection.query(&format!("SELECT * FROM ({sql}) AS t LIMIT 0"));
                        reply.output_schema =
                            empty.map(|table| engine_schema(&table.columns)).unwrap_or_default();
                    }
                }
                reply.features = translation.features.into_iter().map(|feature| self.node(feature)).collect();
                (reply.generated_sql, reply.findings.warnings) =
                    (Some(translation.sql), translation.warnings);
            }
        }
        reply.text = reply.markdown(self.detail);
        reply
    }

    fn node(
        &self,
        Feature { name, datatype, function, inputs, formula, dependencies, .. }: Feature,
    ) -> FeatureNode {
        let full = self.detail == ValidationDetail::Full;
        FeatureNode {
            name,
            r#type: datatype,
            function,
            dependencies,
            inputs: full.then_some(inputs),
            formula: full.then_some(formula),
        }
    }
}

impl Validation {
    fn markdown(&self, detail: ValidationDetail) -> String {
        let mut sections = Vec::new();
        sections.extend(
            self.formatted_featureql.iter().map(|text| format!("## Formatted FeatureQL\n\n```\n{text}```\n")),
        );
        if !self.output_schema.is_empty() {
            let rows = self.output_schema.iter().map(|column| [column.name.clone(), column.r#type.clone()]);
            sections.push(format!("## Output schema\n\n{}", markdown_table(["NAME", "TYPE"], rows)));
        }
        let brief = |it: &FeatureNode| [it.name.clone(), it.r#type.clone(), it.dependencies.join(", ")];
        let whole = |it: &FeatureNode| {
            let [name, ty, dependencies] = brief(it);
            [
                name,
                ty,
                dependencies,
                it.inputs.as_deref().unwrap_or_default().join(", "),
                it.formula.clone().unwrap_or_default(),
            ]
        };
        let features = match detail {
            ValidationDetail::Compact => {
                markdown_table(["NAME", "TYPE", "DEPENDS ON"], self.features.iter().map(brief))
            }
            ValidationDetail::Full => markdown_table(
                ["NAME", "TYPE", "DEPENDS ON", "INPUTS", "FORMULA"],
                self.features.iter().map(whole),
            ),
        };
        sections.extend((!self.features.is_empty()).then(|| format!("## Features\n\n{features}")));
        let sql = self.generated_sql.as_ref().filter(|_| detail == ValidationDetail::Full);
        sections.extend(sql.map(|sql| format!("## Generated SQL\n\n```sql\n{sql}\n```\n")));
        let verdict = match (self.findings.errors.is_empty(), self.sql_valid) {
            (false, _) => "The query is not valid.",
            (true, Some(_)) => "The query is valid, and the engine accepts its SQL.",
            (true, None) => "The query is valid; the engine has not checked its SQL.",
        };
        let findings = self.findings.text();
        let findings = if findings.is_empty() { findings } else { format!("\n```\n{findings}```\n") };
        sections.push(format!("## Result\n\n{verdict}\n{findings}"));
        sections.join("\n")
    }
}

impl Operation for Validate {
    const NAME: &'static str = "validate";
    const WRITES: bool = false;
    type Reply = Validation;

    fn call(self, call: &Call) -> Result<Validation> {
        let backend = backend(call, self.backend.as_deref())?;
        let session = project_session(call.project, &*backend)?;
        if !self.check_sql {
            return Ok(self.answer(&session, None));
        }
        connected(call, &*backend, false, |connection| self.answer(&session, Some(connection)))
    }
}

impl Reply for Validation {
    fn succeeded(&self) -> bool {
        self.findings.errors.is_empty()
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
