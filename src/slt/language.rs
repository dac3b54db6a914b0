//! The records of snippet files that are not SQL: FeatureQL, and `client` calls of its tools.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value as Json;

use super::{
    Setup,
    record::{Expect, Sql},
};
use crate::{
    backend::{Cause, Connection, Effects, EngineError},
    featureql::{self, Catalog, Docs, Session},
    rows::{Column, DataType, Shape, Table, Value},
};

/// The tools that a `client` record may call. None of them changes anything.
pub const CLIENT_TOOLS: [&str; 5] = ["help", "describe", "validate", "diagnose", "translate"];

/// What tests need from the layers above them.
pub trait Tools: Send + Sync {
    /// The rows of `SHOW DOCS`.
    fn docs(&self) -> Arc<dyn Docs>;

    /// Changes whenever those rows, or the answers of `help`, do.
    fn docs_digest(&self) -> &str;

    /// One of [`CLIENT_TOOLS`], on a test's own catalog and database.
    fn call(
        &self,
        tool: &str,
        request: Json,
        session: &Session,
        connection: &mut dyn Connection,
    ) -> anyhow::Result<Json>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Language {
    #[default]
    Sql,
    FeatureQl,
    /// The text is a request in JSON for this tool.
    Client(&'static str),
}

/// The FeatureQL that a request holds.
fn requested_query(request: &str) -> String {
    let request: Json = serde_json::from_str(request).unwrap_or_default();
    request["query"].as_str().unwrap_or_default().to_owned()
}

impl Language {
    pub(super) fn effects(self, text: &str) -> Effects {
        match self {
            Language::Sql => Effects::of(text),
            Language::FeatureQl => featureql::effects(text),
            Language::Client(_) => featureql::effects(&requested_query(text)),
        }
    }

    pub(super) fn reads_docs(self, text: &str) -> bool {
        match self {
            Language::Sql => false,
            Language::FeatureQl => featureql::reads_docs(text),
            Language::Client(tool) => tool == "help" || featureql::reads_docs(&requested_query(text)),
        }
    }
}

/// Runs a record that is not SQL. A tool's reply is one cell of JSON.
pub(super) fn run(
    record: &Sql,
    text: &str,
    catalog: &mut Catalog,
    connection: &mut dyn Connection,
    setup: &Setup,
) -> Result<Table, EngineError> {
    let kind = setup.engine.backend.kind();
    let dialect = featureql::dialect_for(kind)
        .ok_or_else(|| EngineError::new(format!("FeatureQL does not run on {kind}")))?;
    let mut session = Session::private(catalog.clone(), dialect);
    if let Some(tools) = setup.tools {
        session = session.with_docs(tools.docs());
    }
    if let Language::Client(tool) = record.language {
        let call = || {
            let tools = setup.tools.ok_or_else(|| anyhow::anyhow!("no tools are at hand here"))?;
            tools.call(tool, serde_json::from_str(text)?, &session, connection)
        };
        let reply = { call }().map_err(|error| EngineError::new(format!("client {tool}: {error:#}")))?;
        let column =
            Column { name: tool.to_owned(), type_name: "VARCHAR".to_owned(), data_type: DataType::Text };
        return Ok(Table {
            columns: vec![column],
            rows: vec![vec![Value::Text(reply.to_string())]],
            shape: Shape::Rows,
        });
    }
    let answer = session.run(text, connection);
    // Statements before a failing one have taken effect, as they have in SQL.
    *catalog = session.catalog().unwrap_or_default();
    let mut answer = answer.map_err(|error| match error.code.as_str() {
        featureql::code::UNSUPPORTED if setup.engine.backend.server().is_some() => {
            EngineError::new(error.message).because(Cause::Unsupported)
        }
        _ => EngineError::new(error.to_string()),
    })?;
    // `# schema:` may give a column's FeatureQL type instead of the engine's.
    if let Expect::Rows(rows) = &record.expect {
        let declared = rows.schema.iter().zip(&answer.translation.columns);
        for (column, (written, declared)) in answer.table.columns.iter_mut().zip(declared) {
            if declared.ty.is_described_by(written) {
                column.type_name.clone_from(written);
            }
        }
    }
    Ok(answer.table)
}
