//! The `serving` backend's executors, and the feature views as FeatureQL reaches them.

use std::{
    cell::RefCell,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;

use super::{AtKey, Fields, Goal, Pipeline, Planner, Project, backends::required};
use crate::{
    backend::{
        Cause, EngineError,
        postgres::Postgres,
        serving::{Executor, Fetch, PostgresExecutor, RedisExecutor, Views},
    },
    features::{Lookup, Store, View},
    rows::Row,
};

pub(super) fn executors(fields: &mut Fields) -> Result<IndexMap<String, Executor>> {
    let named = |(name, value): (String, _)| {
        let executor = Fields::of(value).and_then(executor).context(AtKey(name.clone()));
        Ok((name, executor.context(AtKey("executors".into()))?))
    };
    fields.map("executors")?.0.into_iter().map(named).collect()
}

fn executor(mut fields: Fields) -> Result<Executor> {
    fields.only(["url"].into_iter())?;
    let url = required(&mut fields, "url")?;
    Ok(match url.split_once("://").map(|(scheme, _)| scheme) {
        Some("redis" | "rediss") => Executor::Redis(RedisExecutor::new(&url)?),
        Some("postgres" | "postgresql") => {
            Executor::Postgres(PostgresExecutor::new(Postgres::new(&url, None, Vec::new())?)?)
        }
        _ => bail!("its `url` must start with redis://, rediss:// or postgres://"),
    })
}

/// The definitions are read when a query first names a view, so other queries neither pay for them nor fail by them.
pub(super) struct ProjectViews {
    project: Option<Project>,
    loaded: OnceLock<Result<(Pipeline, Store), String>>,
}

impl ProjectViews {
    pub(super) fn of(project: Option<Project>) -> Arc<ProjectViews> {
        Arc::new(ProjectViews { project, loaded: OnceLock::new() })
    }

    fn rows(&self, name: &str, online: bool, fetch: &Fetch) -> Result<Vec<Row>> {
        let project = self.project.as_ref().context(super::NO_PROJECT)?;
        let load = || {
            let pipeline = project.pipeline(&project.open_cache(true))?;
            pipeline.feature_store(project).map(|store| (pipeline, store))
        };
        let loaded = self.loaded.get_or_init(|| load().map_err(|error| format!("{error:#}")));
        let (pipeline, store) = loaded.as_ref().map_err(|error| anyhow!("{error}"))?;
        let views = &store.registry.views;
        let known = views.keys().find(|known| known.eq_ignore_ascii_case(name));
        let view = store.registry.view(known.map_or(name, String::as_str))?;
        let lookup = Lookup::new(store, view, fetch)?;
        if online {
            // What is not a refusal of the request is the store's failure to answer it.
            return lookup.online().map_err(|error| match error.is::<crate::features::Refusal>() {
                false if !error.is::<EngineError>() => {
                    EngineError::new(format!("{error:#}")).because(Cause::Unavailable).into()
                }
                _ => error,
            });
        }
        from_source(project, pipeline, view, &lookup)
    }
}

fn from_source(project: &Project, pipeline: &Pipeline, view: &View, lookup: &Lookup) -> Result<Vec<Row>> {
    let (cache, input) = (project.open_cache(true), RefCell::new(None));
    let find = |planner: &mut Planner| planner.input_of(view).map(|found| drop(input.replace(found)));
    let needs = pipeline.plan(project, &cache, &Goal::Nodes(&find), &[])?.waits_for;
    // A query builds nothing: it reads what targets last made.
    if !needs.is_empty() {
        pipeline.plan(project, &cache, &Goal::Nodes(&find), &needs)?;
    }
    let input = input.take().context("its source has not been built")?;
    lookup.offline(input.as_ref(), &cache)
}

impl Views for ProjectViews {
    fn read(&self, view: &str, online: bool, fetch: &Fetch) -> Result<Vec<Row>, EngineError> {
        self.rows(view, online, fetch).map_err(|error| {
            let cause = error.downcast_ref::<EngineError>().map_or(Cause::Statement, |error| error.cause);
            EngineError::new(format!("{error:#}")).because(cause)
        })
    }
}
