//! Checking a project and all that it connects to, and saying how to mend each fault.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{
    Call, Operation, Reply,
    run::build,
    service::{Definitions, Permissions, Secrets},
};
use crate::{
    backend::{Backend, OpenOptions, duckdb},
    featureql::{DuckDbDialect, Session},
    features::{Status, Store, View, listed},
    graph::{RunOptions, block_on},
    llm::OLLAMA_URL,
    net,
    pipeline::{Goal, NO_PROJECT, Pipeline},
    text::count,
};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
pub struct ModelOptions {
    /// The model; it must be able to call tools
    #[arg(long, env = "ROWMAKE_MODEL", default_value = "qwen2.5:7b")]
    pub model: String,
    /// An OpenAI-compatible endpoint [default: Ollama on this machine]
    #[arg(long, value_name = "URL", env = "ROWMAKE_BASE_URL", hide_env_values = true)]
    pub base_url: Option<String>,
    /// The variable that holds the endpoint's key; without it none is sent
    #[arg(long, value_name = "NAME")]
    pub api_key_env: Option<String>,
}

impl ModelOptions {
    pub fn base_url(&self) -> &str {
        self.base_url.as_deref().unwrap_or(OLLAMA_URL)
    }
}

/// Check the definitions, stores, backends and model endpoints, and say how to fix each
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    #[serde(flatten)]
    pub ask: ModelOptions,
    /// Contact no model endpoint
    #[arg(long)]
    #[serde(default)]
    pub no_models: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Verdict {
    Ok,
    /// Only some commands are affected.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Verdict,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
}

impl Checkup {
    fn note(&mut self, name: &str, found: Result<String>, otherwise: Verdict, fix: &str) {
        let (status, message, fix) = match found {
            Ok(message) => (Verdict::Ok, message, None),
            Err(error) => (otherwise, format!("{error:#}"), Some(fix.to_owned())),
        };
        self.checks.push(Check { name: name.to_owned(), status, message, fix });
    }

    fn definitions(&mut self, call: &Call, pipeline: &Pipeline) -> Result<()> {
        let dry = Call {
            options: RunOptions { dry_run: true, ..call.options.clone() },
            observer: &|_| {},
            ..*call
        };
        let plan = |names: &[String]| {
            let report = build(&dry, &Goal::Targets(names))?;
            let failed = report.results.iter().find(|it| it.outcome.status == crate::graph::Status::Fail);
            failed.map_or(Ok(()), |it| bail!("{}: {}", it.label(), it.explanation().unwrap_or_default()))
        };
        let names: Vec<String> = pipeline.targets.iter().map(|target| target.name.to_string()).collect();
        if names.is_empty() || plan(&names).is_ok() {
            self.note(
                "targets",
                Ok(format!("{} can be planned", count(names.len(), "target"))),
                Verdict::Fail,
                "",
            );
        } else {
            /// Each plan reads the whole pipeline.
            const TRIED: usize = 200;
            let each = names.chunks(1).take(TRIED).chain([&names[..]]).filter_map(|some| plan(some).err());
            for fault in each.map(|error| format!("{error:#}")).collect::<BTreeSet<_>>() {
                let fix = "correct the target, or provide the file or variable that it names";
                self.note("targets", Err(anyhow::anyhow!(fault)), Verdict::Fail, fix);
            }
        }
        for name in pipeline.backend_names()? {
            let answer = pipeline.backend(Some(&name)).and_then(|backend| try_backend(&*backend, call));
            let fix = "check its entry under `backends`, the variables that it uses, and that its server or file is there";
            self.note(&format!("backend {name}"), answer, Verdict::Fail, fix);
        }
        match Definitions::load(call.project, Permissions::default()) {
            Ok(served) => {
                served.store.registry.views.values().for_each(|view| self.view(&served.store, view))
            }
            Err(error) => {
                self.note("definitions", Err(error), Verdict::Fail, "correct the line that is named")
            }
        }
        Ok(())
    }

    fn view(&mut self, store: &Store, view: &View) {
        let name = format!("view {}", view.name);
        match view.online.then(|| store.freshness(view)) {
            None => self.note(&name, Ok("offline only".into()), Verdict::Ok, ""),
            Some(Err(error)) => {
                let fix = "check `online_store` under `features`, and that its server is running";
                self.note(&name, Err(error), Verdict::Fail, fix);
            }
            Some(Ok(freshness)) => {
                let found = match freshness.status {
                    Status::Fresh => Ok("fresh in the online store".to_owned()),
                    Status::Stale => Err(anyhow::anyhow!("even its newest event is past its TTL")),
                    _ => Err(anyhow::anyhow!("it is not in the online store yet")),
                };
                let fix = format!(
                    "bring its source up to date and run `rowmake features materialize {}`, or push to it",
                    view.name
                );
                self.note(&name, found, Verdict::Warn, &fix);
            }
        }
    }

    /// Nothing is sent to a paid service: for a model of OpenRouter's, only its key is looked for.
    fn campaigns(&mut self, call: &Call) {
        let cache = call.project.open_cache(true);
        let mut models = BTreeSet::new();
        for path in cache.files.list("campaigns/*.json").unwrap_or_default() {
            let campaign = cache.read_text(&path).and_then(|text| Ok(serde_json::from_str::<Json>(&text)?));
            let campaign =
                campaign.map_err(|error| self.note(&path, Err(error), Verdict::Fail, "correct its JSON"));
            for model in campaign.iter().filter_map(|it| it["models"].as_array()).flatten() {
                let field = |name: &str| model[name].as_str().map(str::to_owned);
                let id = model.as_str().map(str::to_owned).or_else(|| field("id")).unwrap_or_default();
                models.insert((id, field("base_url"), field("api_key_env")));
            }
        }
        for (id, base_url, key) in models.iter().filter(|(id, ..)| id != "reference" && id != "builtin") {
            let key = key.as_deref();
            let (found, fix) = match base_url {
                Some(url) => {
                    (try_model(url, id, key, call), "start its server, or correct the campaign's entry")
                }
                None => {
                    let name = key.unwrap_or("OPENROUTER_API_KEY");
                    (
                        key_in(name).map(|_| format!("{name} is set")),
                        "set that variable before you run its campaign",
                    )
                }
            };
            self.note(&format!("model {id}"), found, Verdict::Warn, fix);
        }
    }
}

fn try_backend(backend: &dyn Backend, call: &Call) -> Result<String> {
    let database = backend.open(&OpenOptions { only_reads: true, ..OpenOptions::default() })?;
    let mut connection = database.connect()?;
    let _watch = call.options.cancel.watch(Some(6 * PATIENCE), connection.interrupter());
    connection.query("SELECT 1")?;
    let version = if backend.kind() == "duckdb" { format!(" {}", duckdb::VERSION) } else { String::new() };
    Ok(format!("{}{version} answers", backend.kind()))
}

fn key_in(variable: &str) -> Result<String> {
    std::env::var(variable)
        .ok()
        .filter(|key| !key.trim().is_empty())
        .with_context(|| format!("{variable} is not set"))
}

fn try_model(base_url: &str, model: &str, key_variable: Option<&str>, call: &Call) -> Result<String> {
    let mut url =
        reqwest::Url::parse(base_url).with_context(|| format!("the base URL must look like {OLLAMA_URL}"))?;
    url.set_path(&format!("{}/models", url.path().trim_end_matches('/')));
    let origin = url.origin().ascii_serialization();
    let mut request = net::client_for(&url).build()?.get(url).timeout(PATIENCE);
    if let Some(variable) = key_variable {
        request = request.bearer_auth(key_in(variable)?.trim());
    }
    let listing = async move { request.send().await?.error_for_status()?.json::<Json>().await };
    let listing = block_on(call.options.cancel.wait(listing))?.map_err(reqwest::Error::without_url);
    let listing = listing.with_context(|| format!("{origin} does not list its models"))?;
    let ids: Vec<&str> =
        listing["data"].as_array().into_iter().flatten().filter_map(|it| it["id"].as_str()).collect();
    let is_served = ids.iter().any(|id| *id == model || id.strip_suffix(":latest") == Some(model));
    ensure!(is_served, "{origin} has no model {model}. Available: {}", listed(ids));
    Ok(format!("{origin} serves {model}"))
}

impl Operation for Doctor {
    const NAME: &'static str = "doctor";
    const WRITES: bool = false;
    type Reply = Checkup;

    fn call(self, call: &Call) -> Result<Checkup> {
        let (project, mut checkup) = (call.project, Checkup::default());
        let root = project.exists.then(|| project.root.display().to_string()).context(NO_PROJECT);
        checkup.note("project", root, Verdict::Warn, "run `rowmake init`, or name the project with -C");
        let nearest =
            project.cache_folder.ancestors().find(|folder| folder.exists()).unwrap_or(&project.root);
        let writable = tempfile::tempfile_in(nearest).map(|_| project.cache_folder.display().to_string());
        let writable = writable.with_context(|| format!("cannot write in {}", nearest.display()));
        checkup.note(
            "cache",
            writable,
            Verdict::Fail,
            "make it writable, or choose another with --cache-dir",
        );
        let catalog = Session::stored(&project.data_folder(), &DuckDbDialect).catalog();
        let catalog = catalog.map(|all| count(all.features().count(), "stored feature")).map_err(Into::into);
        checkup.note("catalog", catalog, Verdict::Fail, "restore .rowmake/catalog.json, or move it away");

        let pipeline = project.pipeline(&project.open_cache(true));
        let secrets = Secrets::find(pipeline.as_ref().map_or(&[], |pipeline| &pipeline.files));
        if let Err(error) = pipeline.and_then(|pipeline| checkup.definitions(call, &pipeline)) {
            checkup.note("definitions", Err(error), Verdict::Fail, "correct the line that is named");
        }
        if !self.no_models {
            checkup.campaigns(call);
            let ModelOptions { model, base_url, api_key_env } = &self.ask;
            let found = try_model(self.ask.base_url(), model, api_key_env.as_deref(), call);
            let (otherwise, fix) = match base_url {
                Some(_) => (
                    Verdict::Fail,
                    "start that server, or correct --base-url, --model or --api-key-env".into(),
                ),
                None => (
                    Verdict::Warn,
                    format!("run `ollama serve` and `ollama pull {model}`, or give --base-url"),
                ),
            };
            checkup.note("model for ask", found, otherwise, &fix);
        }
        let faults = checkup.checks.iter_mut().filter(|check| check.status != Verdict::Ok);
        faults.for_each(|check| secrets.hide(&mut check.message));
        Ok(checkup)
    }
}

impl Reply for Checkup {
    fn succeeded(&self) -> bool {
        self.checks.iter().all(|check| check.status != Verdict::Fail)
    }
}

impl fmt::Display for Checkup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, status, message, fix } in &self.checks {
            let status = format!("{status:?}").to_uppercase();
            writeln!(out, "{status:4}  {name}: {}", message.trim_end().replace('\n', "\n      "))?;
            fix.iter().try_for_each(|fix| writeln!(out, "      fix: {fix}"))?;
        }
        Ok(())
    }
}
