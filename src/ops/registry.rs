//! Every operation that is served, once. Routes, MCP tools and the OpenAPI document are all read from this
//! list, and its inputs and replies are the types that the command line uses.
//!
//! An operation that takes a path or runs a caller's text goes through `service::confined`, or stays out.

use std::sync::Arc;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::{
    Call, Operation,
    features::{catalog, values, writes},
    run::{Run, RunReply, Why},
    service::{Entry, Fault, Pace, Request, Route, about, confined, feast, of_store},
    slt::Slt,
    targets::{Draw, List},
    tools,
};
use crate::{
    features::{Registry, Tool},
    graph::RunOptions,
    pipeline::ServeSettings,
};

pub fn entries(features: &Registry, settings: &ServeSettings, allow_writes: bool) -> Result<Vec<Arc<Entry>>> {
    let groups = [
        ("Feature store", feature_store()),
        ("FeatureQL and tests", language(settings)),
        ("Graph", graph()),
        ("Feast", feast()),
        ("Server", server()),
        ("Declared in the pipeline", features.tools.values().map(declared).collect()),
    ];
    let mut entries: Vec<Arc<Entry>> = Vec::new();
    for (group, members) in groups {
        for mut entry in members {
            let clashes = |other: &&Arc<Entry>| {
                other.name == entry.name || other.routes.iter().any(|route| entry.routes.contains(route))
            };
            if let Some(other) = entries.iter().find(clashes) {
                bail!("the name or route of `{}` is taken by `{}`; choose another", entry.name, other.name);
            }
            entry.group = group;
            if entry.writes && !allow_writes {
                entry.refusal = Some(Fault::read_only(&entry.name));
            }
            entries.push(Arc::new(entry));
        }
    }
    Ok(entries)
}

fn feature_store() -> Vec<Entry> {
    vec![
        Entry::on_store::<catalog::ListViews>().at("GET /feature-views"),
        Entry::on_store::<catalog::DescribeView>().at("GET /feature-views/{name}"),
        Entry::on_store::<catalog::ListServices>().at("GET /feature-services"),
        Entry::on_store::<catalog::DescribeService>().at("GET /feature-services/{name}"),
        Entry::on_store::<catalog::Search>().at("GET /features/search"),
        Entry::on_store::<catalog::ListEntities>().at("GET /entities"),
        Entry::on_store::<catalog::ListSources>().at("GET /data-sources"),
        Entry::on_store::<catalog::GetLineage>().at("GET /features/{view}/{feature}/lineage"),
        Entry::on_store::<catalog::GetConsumers>().at("GET /feature-views/{view}/consumers"),
        Entry::on_store::<values::CheckFreshness>()
            .at("GET /feature-views/{view}/freshness")
            .at("GET /health/materialization"),
        Entry::on_store::<values::Get>().at("POST /features/online").paced(Pace::Instant).of_data(),
        Entry::on_store::<values::Explain>().at("POST /features/explain").paced(Pace::Instant).of_data(),
        Entry::on_store::<writes::Push>().at("POST /features/push"),
        Entry::of::<writes::Materialize>()
            .at("POST /feature-views/{view}/materialize")
            .at("POST /features/materialize")
            .paced(Pace::Run),
    ]
}

fn language(settings: &ServeSettings) -> Vec<Entry> {
    let on_text = |entry: Entry| {
        let route = format!("POST /{}", entry.name);
        entry.at(&route).paced(Pace::Query).textual()
    };
    let on_query = |entry| on_text(entry).example(json!({"query": "RETURN F := 1;", "structured": true}));
    let on_tests = |entry: Entry| {
        entry.paced(Pace::Run).without("bless").example(json!({"where": "NAME LIKE '%array%#%'", "limit": 5}))
    };
    let mut sql = on_text(Entry::new(tools::Sql::NAME, confined::sql)).example(json!({"query": "SELECT 1"}));
    sql.refusal = (!settings.direct_sql).then(|| {
        Fault::forbidden("direct_sql_query is switched off")
            .hint("start the server with --direct-sql, or add `serve: {direct_sql: true}` to the pipeline")
    });
    vec![
        on_query(Entry::new(tools::Query::NAME, confined::query)),
        on_query(Entry::new(tools::Translate::NAME, confined::translate)),
        on_query(Entry::new(tools::Validate::NAME, confined::validate)),
        on_query(Entry::new(tools::Diagnose::NAME, confined::diagnose)),
        on_text(Entry::new(tools::Describe::NAME, confined::describe)),
        on_text(Entry::of::<tools::Help>()).paced(Pace::Brief).example(json!({"terms": ["getting_started"]})),
        on_tests(Entry::new(Slt::NAME, confined::sltest))
            .at("POST /sltest")
            .streaming_at("POST /sltest_stream"),
        on_tests(Entry::new("sltest_multi", confined::sltest_multi)).at("POST /sltest_multi"),
        sql,
    ]
}

/// Say which targets a build would run, and why, and change nothing
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plan {
    /// Targets or their outputs; the default ones if none is given
    #[serde(default)]
    targets: Vec<String>,
}

/// Build targets, running only what has changed
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Build {
    /// Targets or their outputs; the default ones if none is given
    targets: Vec<String>,
    /// Run even what is cached
    force: bool,
    /// After a failure, go on with whatever does not depend on it
    keep_going: bool,
}

fn graph() -> Vec<Entry> {
    fn run(
        Build { targets, force, keep_going }: Build,
        dry_run: bool,
        request: &Request,
    ) -> Result<RunReply> {
        let options = RunOptions { force, keep_going, dry_run, ..request.call.options.clone() };
        Run { targets }.call(&Call { options, ..request.call })
    }
    let plan =
        |Plan { targets }, request: &Request| run(Build { targets, ..Build::default() }, true, request);
    vec![
        Entry::of::<List>().at("GET /targets"),
        Entry::of::<Draw>().at("POST /graph").paced(Pace::Query),
        Entry::new("plan", plan).at("POST /plan").paced(Pace::Query),
        Entry::of::<Why>().at("POST /why").paced(Pace::Query),
        Entry::new(Run::NAME, |input, request| run(input, false, request))
            .at("POST /run")
            .streaming_at("POST /run_stream")
            .paced(Pace::Run)
            .writing(),
    ]
}

fn feast() -> Vec<Entry> {
    let materialize = |name| Entry::new(name, feast::materialize).paced(Pace::Run).writing();
    let entries = [
        Entry::new("get-online-features", feast::get_online).paced(Pace::Instant),
        Entry::new("push", feast::push).writing(),
        Entry::new("write-to-online-store", feast::write).writing(),
        materialize("materialize"),
        materialize("materialize-incremental"),
    ];
    let routed = entries.map(|entry| {
        let route = format!("POST /{}", entry.name);
        entry.at(&route).not_a_tool().of_data()
    });
    routed.into()
}

fn server() -> Vec<Entry> {
    vec![
        Entry::new("capabilities", about::capabilities).at("GET /capabilities").of_data(),
        Entry::new("health", about::health).at("GET /health").paced(Pace::Instant).not_a_tool().of_data(),
        Entry::new("reload", about::reload).at("POST /admin/reload").not_a_tool(),
        Entry::new("list_tools", about::list_tools).at("GET /tools").not_a_tool().of_data(),
    ]
}

/// A lookup or an action.
fn declared(tool: &Tool) -> Entry {
    let (name, writes) = (tool.name.clone(), tool.push.is_some());
    let mut entry = Entry::new(&tool.name, move |arguments: Map<String, Json>, request| {
        let store = &request.definitions.store;
        store.call(store.registry.tool(&name)?, &arguments).map_err(of_store)
    });
    (entry.description, entry.input, entry.writes) = (tool.description.clone(), tool.input_schema(), writes);
    entry.routes.push(Route::new(&match &tool.route {
        Some(path) => format!("{} {path}", if writes { "POST" } else { "GET" }),
        None => format!("POST /tools/{}", tool.name),
    }));
    entry.of_data()
}
