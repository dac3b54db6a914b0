//! FeatureQL's tools, and raw SQL.
//!
//! Each has an `answer` that works on any session and connection. As an [`Operation`](super::Operation) it
//! takes the project's stored catalog and one of its backends. A fault in a query is part of the reply.

mod describe;
mod diagnose;
mod help;
mod output;
mod query;
mod validate;

use std::{str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use self::{
    describe::{Describe, Description},
    diagnose::{Diagnose, Diagnosis},
    help::Help,
    output::{Format, Output},
    query::{Query, QueryReply, Sql},
    validate::{Translate, Translated, Validate, Validation, ValidationDetail},
};
use super::Call;
use crate::{
    backend::{Backend, Connection, OpenOptions, Storage},
    featureql::{self, Docs, Error, Session, Translation},
    manual::{self, BuiltInDocs},
    pipeline::Project,
    slt::Tools,
};

/// The tools and the manual that are built in, as tests reach them.
pub struct BuiltIn;

impl Tools for BuiltIn {
    fn docs(&self) -> Arc<dyn Docs> {
        Arc::new(BuiltInDocs)
    }

    fn docs_digest(&self) -> &str {
        manual::DIGEST
    }

    fn call(
        &self,
        tool: &str,
        mut request: Json,
        session: &Session,
        connection: &mut dyn Connection,
    ) -> Result<Json> {
        use serde_json::{from_value, to_value};
        // These say how a server is to reply, and mean nothing here.
        request
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| name != "structured" && name != "debug"));
        Ok(match tool {
            "help" => to_value(from_value::<Help>(request)?.answer()?),
            "describe" => to_value(from_value::<Describe>(request)?.answer(&session.catalog()?)?),
            "translate" => to_value(from_value::<Translate>(request)?.answer(session)),
            "validate" => to_value(from_value::<Validate>(request)?.answer(session, Some(connection))),
            "diagnose" => to_value(from_value::<Diagnose>(request)?.answer(session, connection)),
            _ => bail!("there is no such tool"),
        }?)
    }
}

/// A session on the project's stored catalog, in the dialect of a backend.
pub fn project_session(project: &Project, backend: &dyn Backend) -> Result<Session> {
    let dialect = featureql::dialect_for(backend.kind());
    let dialect = dialect.with_context(|| format!("FeatureQL does not run on {}", backend.kind()))?;
    Ok(Session::stored(&project.data_folder(), dialect).with_docs(Arc::new(BuiltInDocs)))
}

fn backend(call: &Call, name: Option<&str>) -> Result<Arc<dyn Backend>> {
    call.project.pipeline(&call.project.open_cache(true))?.backend(name)
}

/// Does `work` on the backend's own database, not on a copy. It is opened for writing only if `writes`.
fn connected<T>(
    call: &Call,
    backend: &dyn Backend,
    writes: bool,
    work: impl FnOnce(&mut dyn Connection) -> T,
) -> Result<T> {
    let storage = match backend.seed_file().filter(|_| writes) {
        Some(path) => Storage::File { path: path.into(), read_only: false },
        None => Storage::Live,
    };
    let database = backend.open(&OpenOptions {
        only_reads: !writes,
        second_hand: true,
        storage,
        ..OpenOptions::default()
    })?;
    let mut connection = database.connect()?;
    let watch = call.options.cancel.watch(None, connection.interrupter());
    let result = work(&mut *connection);
    watch.check()?;
    Ok(result)
}

/// `true` for the usual number, `false` for none, or a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a whole number")]
pub enum Amount {
    Usual(bool),
    Exactly(usize),
}

impl Amount {
    fn or(self, usual: usize) -> usize {
        match self {
            Amount::Usual(wanted) => usize::from(wanted) * usual,
            Amount::Exactly(number) => number,
        }
    }
}

impl FromStr for Amount {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Amount, Self::Err> {
        serde_json::from_value(serde_json::from_str(text).unwrap_or_default())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub struct SchemaColumn {
    pub name: String,
    pub r#type: String,
}

fn schema_of(translation: &Translation) -> Vec<SchemaColumn> {
    let column = |column: &featureql::OutputColumn| SchemaColumn {
        name: column.name.clone(),
        r#type: column.ty.to_string(),
    };
    translation.columns.iter().map(column).collect()
}

fn engine_schema(columns: &[crate::rows::Column]) -> Vec<SchemaColumn> {
    columns
        .iter()
        .map(|column| SchemaColumn { name: column.name.clone(), r#type: column.type_name.clone() })
        .collect()
}

/// What every reply about a query has.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Findings {
    pub errors: Vec<Error>,
    pub warnings: Vec<Error>,
}

impl Findings {
    fn text(&self) -> String {
        let errors = self.errors.iter().map(|error| format!("error: {error}\n"));
        self.warnings.iter().map(|warning| format!("warning: {warning}\n")).chain(errors).collect()
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

fn markdown_table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: &String| text.replace('|', "\\|").replace(['\r', '\n'], " ");
    let line = |cells: [String; N]| format!("| {} |\n", cells.each_ref().map(cell).join(" | "));
    [header.map(str::to_owned), [(); N].map(|()| "---".to_owned())]
        .into_iter()
        .chain(rows)
        .map(line)
        .collect()
}
