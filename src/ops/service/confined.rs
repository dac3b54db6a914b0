//! The operations that run a request's own text, each inside the sandbox.

use std::{fmt, sync::Arc};

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Definitions, Fault, Request, scratch::Place};
use crate::{
    backend::{Backend, Connection, Database, Effects},
    featureql::{self, Session},
    features::listed,
    graph::Status,
    manual::BuiltInDocs,
    ops::{
        Reply,
        run::RunReply,
        slt::Slt,
        tools::{
            Describe, Description, Diagnose, Diagnosis, Query, QueryReply, Sql, Translate, Translated,
            Validate, Validation, project_session,
        },
    },
    pipeline::DEFAULT_BACKEND,
    slt::Guest,
};

impl Definitions {
    fn offers(&self, name: &str, backend: &dyn Backend) -> bool {
        backend.kind() == "duckdb" || self.settings.backends.iter().any(|offered| offered == name)
    }

    /// The backends that requests may run on.
    pub(super) fn backends(&self) -> Result<Vec<String>> {
        let mut names = self.pipeline.backend_names()?;
        names.retain(|name| self.pipeline.backend(Some(name)).is_ok_and(|it| self.offers(name, &*it)));
        Ok(names)
    }
}

impl Request<'_> {
    fn place(&self, name: Option<&str>) -> Result<Place> {
        let (definitions, name) = (self.definitions, name.unwrap_or(DEFAULT_BACKEND));
        let backend = definitions.pipeline.backend(Some(name))?;
        if !definitions.offers(name, &*backend) {
            let available = listed(definitions.backends()?.iter().map(String::as_str));
            let refusal =
                Fault::forbidden(format!("the backend `{name}` has no sandbox. Available: {available}"));
            let hint =
                format!("add `serve: {{backends: [{name}]}}` to let requests do all that its account can");
            return Err(refusal.hint(hint).into());
        }
        Ok(Place { name: name.to_owned(), backend, sandbox: definitions.settings.sandbox() })
    }

    /// It sees the stored catalog and what tests' setup has left, and changes neither.
    fn session(&self, backend: Option<&str>) -> Result<Session> {
        let stored = project_session(self.call.project, &*self.definitions.pipeline.backend(backend)?)?;
        let catalog = self.service.scratches.catalog(backend.unwrap_or(DEFAULT_BACKEND), stored.catalog()?);
        Ok(Session::private(catalog, stored.dialect()).with_docs(Arc::new(BuiltInDocs)).read_only())
    }

    fn connected<R: Reply>(
        &self,
        place: &Place,
        writes: bool,
        mut work: impl FnMut(&mut dyn Connection) -> R,
    ) -> Result<R> {
        let cancel = &self.call.options.cancel;
        let unavailable = |error: anyhow::Error| Fault::unavailable(format!("{error:#}"));
        let mut on = |database: Arc<dyn Database>| {
            let mut connection = database.connect().map_err(|error| unavailable(error.into()))?;
            let watch = cancel.watch(Some(place.sandbox.timeout), connection.interrupter());
            let reply = work(&mut *connection);
            watch.check()?;
            anyhow::Ok(reply)
        };
        let own = || place.open(true).map_err(unavailable);
        let Some(scratch) = self.service.scratches.database(place, writes, cancel).map_err(unavailable)?
        else {
            return on(own()?);
        };
        let reply = on(scratch)?;
        // A server's private database starts without the tables of its own, which must stay within reach.
        if reply.succeeded() || writes || place.backend.server().is_none() {
            return Ok(reply);
        }
        Ok(Some(on(own()?)?).filter(R::succeeded).unwrap_or(reply))
    }

    /// Only DuckDB stops at the limit by itself.
    fn limited(&self, reply: QueryReply) -> Result<QueryReply> {
        let limit = self.definitions.settings.limits.max_rows;
        ensure!(
            reply.row_count <= limit,
            "the result has more than {limit} rows; aggregate it or give it a LIMIT"
        );
        Ok(reply)
    }
}

pub fn query(input: Query, request: &Request) -> Result<QueryReply> {
    let place = request.place(input.backend.as_deref())?;
    let mut session = match featureql::changes_catalog(&input.query) {
        true if request.may_write => project_session(request.call.project, &*place.backend)?,
        true => return Err(Fault::read_only("changing the stored catalog").into()),
        false => request.session(Some(&place.name))?,
    };
    let writes = featureql::writes_database(&input.query);
    request.limited(request.connected(&place, writes, |connection| input.answer(&mut session, connection))?)
}

pub fn sql(input: Sql, request: &Request) -> Result<QueryReply> {
    let (place, writes) = (request.place(input.backend.as_deref())?, Effects::of(&input.query).writes);
    request.limited(request.connected(&place, writes, |connection| input.answer(connection))?)
}

pub fn translate(input: Translate, request: &Request) -> Result<Translated> {
    Ok(input.answer(&request.session(input.backend.as_deref())?))
}

pub fn validate(input: Validate, request: &Request) -> Result<Validation> {
    let session = request.session(input.backend.as_deref())?;
    if !input.check_sql {
        return Ok(input.answer(&session, None));
    }
    let place = request.place(input.backend.as_deref())?;
    request.connected(&place, false, |connection| input.answer(&session, Some(connection)))
}

pub fn diagnose(input: Diagnose, request: &Request) -> Result<Diagnosis> {
    let (place, session) =
        (request.place(input.backend.as_deref())?, request.session(input.backend.as_deref())?);
    request.connected(&place, false, |connection| input.answer(&session, connection))
}

pub fn describe(input: Describe, request: &Request) -> Result<Description> {
    input.answer(&request.session(None)?.catalog()?)
}

pub fn sltest(input: Slt, request: &Request) -> Result<RunReply> {
    ensure!(
        !input.bless,
        Fault::forbidden("a request cannot rewrite test files").hint("use `rowmake slt --bless`")
    );
    let is_mixed = input.source.is_some() && (input.predicate.is_some() || input.limit.is_some());
    ensure!(!is_mixed, Fault::invalid("give `where` and `limit`, or `source`, but not both"));
    let (place, cancel) = (request.place(input.backend.as_deref())?, request.call.options.cancel.clone());
    let (guest, limit) =
        (Arc::new(Guest::new(place.sandbox.clone())), request.definitions.settings.test_timeout);

    let run = cancel.clone();
    let deadline = crate::graph::Cancel::default().watch(Some(limit), Arc::new(move || run.set()));
    let reply = input.run(&request.call, Some(guest.clone()));
    deadline.check()?;
    let mut reply = reply?;

    let results = reply.report.results.iter().filter(|result| result.outcome.status == Status::Pass);
    let passed: IndexSet<&str> = results.map(|result| &*result.name).collect();
    let mut setup = std::mem::take(&mut *guest.setup.lock());
    setup.retain(|snippet| passed.contains(snippet.name.as_str()));
    reply.report.warnings.extend(request.service.scratches.keep(&place, setup, &cancel)?);
    Ok(reply)
}

/// Run the same SQL logic tests on several backends
#[derive(Deserialize, JsonSchema)]
pub struct Multi {
    /// All that the server offers, if none is given
    #[serde(default)]
    backends: Vec<String>,
    #[serde(flatten)]
    #[schemars(with = "Slt")]
    tests: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize)]
pub struct MultiReply {
    backends: IndexMap<String, RunReply>,
}

pub fn sltest_multi(Multi { backends, tests }: Multi, request: &Request) -> Result<MultiReply> {
    let tests: Slt =
        serde_json::from_value(tests.into()).map_err(|error| Fault::invalid(error.to_string()))?;
    let mut names: IndexSet<String> = backends.into_iter().chain(tests.backend.clone()).collect();
    if names.is_empty() {
        names.extend(request.definitions.backends()?);
    }
    names.iter().try_for_each(|name| request.place(Some(name)).map(drop))?;
    let run =
        |name: String| Ok((name.clone(), sltest(Slt { backend: Some(name), ..tests.clone() }, request)?));
    Ok(MultiReply { backends: names.into_iter().map(run).collect::<Result<_>>()? })
}

impl Reply for MultiReply {
    fn succeeded(&self) -> bool {
        self.backends.values().all(Reply::succeeded)
    }
}

impl fmt::Display for MultiReply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backends.iter().try_for_each(|(name, reply)| write!(out, "== {name}\n{reply}"))
    }
}
