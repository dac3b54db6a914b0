//! What a server says about itself.

use std::fmt;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Definitions, Fault, Request, Route};
use crate::ops::Reply;

const ABOUT_FEATURES: &str = "\
Feature store:
- To answer about one entity, such as a card or a customer, call explain_features_for_entity with a feature service and \
every key that the service needs. list_feature_services gives the keys.
- check_feature_freshness is about whole views. A fresh view proves nothing about one entity.
- A STALE value is past its TTL: give its age, and do not treat it as current. A null is unknown, never zero.
";
const ABOUT_THE_REST: &str = "\
FeatureQL: call help with the term assistant_workflow before you write any, and validate a query before you run it.
Pipeline: list_targets, plan and why say what a build would do.
Answer only from what the tools return. An error says how to correct the call. Do not repeat a call that you have made.";

/// A reply with no type of its own.
#[derive(Serialize)]
pub struct Plain(pub Json);

impl Reply for Plain {}

impl fmt::Display for Plain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:#}", self.0)
    }
}

/// List this server's endpoints, backends and limits, and say whether it allows writes
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capabilities {}

pub fn capabilities(_: Capabilities, request: &Request) -> Result<Plain> {
    let Definitions { entries, settings, pipeline, .. } = request.definitions;
    let routes = entries.iter().filter(|entry| entry.refusal.is_none()).flat_map(|entry| &entry.routes);
    let backends = request.definitions.backends()?;
    let mut executors = Vec::new();
    for name in &backends {
        let declared =
            pipeline.definitions("backends")?.swap_remove(name).map(|it| it.value).unwrap_or_default();
        executors.extend(declared["executors"].as_object().into_iter().flat_map(|all| all.keys().cloned()));
    }
    Ok(Plain(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "endpoints": routes.map(|route| &route.path).collect::<Vec<_>>(),
        "backends": backends,
        "serving_executors": executors,
        "allow_writes": request.may_write,
        "limits": {
            "max_body_bytes": settings.max_body,
            "max_rows": settings.limits.max_rows,
            "memory_bytes": settings.limits.memory_bytes,
            "query_timeout_seconds": settings.limits.timeout.as_secs_f64(),
            "test_timeout_seconds": settings.test_timeout.as_secs_f64(),
        },
        "definitions_error": request.service.current.lock().problem,
    })))
}

/// Say that the server is alive
#[derive(Deserialize, JsonSchema)]
pub struct Health {}

pub fn health(_: Health, _: &Request) -> Result<Plain> {
    Ok(Plain(json!({"status": "ok"})))
}

/// Read the definitions again and reopen the online store. Edits are picked up without it
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reload {}

pub fn reload(_: Reload, request: &Request) -> Result<Plain> {
    request.service.refresh(true);
    let current = request.service.current.lock();
    if let Some(problem) = &current.problem {
        return Err(Fault::new(409, "DEFINITIONS-ERROR", problem)
            .hint("the earlier definitions stay in force")
            .into());
    }
    let views: Vec<_> = current.definitions.store.registry.views.keys().collect();
    Ok(Plain(json!({"reloaded": true, "files": current.definitions.pipeline.files, "feature_views": views})))
}

/// List the tools that models are offered, with the instructions for using them. `POST /tools/NAME` calls any
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTools {}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolList {
    pub instructions: String,
    pub tools: Vec<ToolCard>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ToolCard {
    pub name: String,
    pub description: String,
    pub input_schema: Json,
    /// Whether it changes nothing that lasts, whatever its arguments.
    pub read_only: bool,
    pub routes: Vec<Route>,
}

impl super::Service {
    pub fn tool_list(&self) -> ToolList {
        self.definitions().tool_list(self.permissions.allow_writes)
    }
}

impl Definitions {
    fn tool_list(&self, allow_writes: bool) -> ToolList {
        let registry = &self.store.registry;
        let mut instructions =
            "rowmake serves a data project's features, queries, tests and builds.\n".to_owned();
        if !registry.views.is_empty() {
            instructions += ABOUT_FEATURES;
        }
        for lookup in registry.tools.values().filter(|tool| tool.push.is_none()) {
            instructions += &format!("- {}: {}\n", lookup.name, lookup.description);
        }
        let tools = self.tools().filter(|entry| allow_writes || !entry.writes).map(|entry| ToolCard {
            name: entry.name.clone(),
            description: entry.description.clone(),
            input_schema: entry.input.clone(),
            read_only: !(entry.writes || (allow_writes && entry.name == "query")),
            routes: entry.routes.iter().filter(|route| !route.streams).cloned().collect(),
        });
        ToolList { instructions: instructions + ABOUT_THE_REST, tools: tools.collect() }
    }
}

pub fn list_tools(_: ListTools, request: &Request) -> Result<Plain> {
    Ok(Plain(serde_json::to_value(request.definitions.tool_list(request.may_write))?))
}
