//! A campaign file: which models get which tasks, how, and within what limits.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use indexmap::IndexSet;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value as Json};

use super::{Profile, Rules, check_name};
use crate::{
    cache::{Cache, Found},
    graph::{Key, Pool},
    llm::{Budget, Client, Endpoint, Limits, Model, Price, Recordings, Retries},
    text,
};

pub const CAMPAIGNS_FOLDER: &str = "campaigns";
const MAX_VARIANTS: usize = 24;
const MAX_CONCURRENCY: usize = 512;
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thread {
    /// A new conversation and catalog for each task.
    #[default]
    PerTask,
    /// An episode's tasks one by one, in one conversation and catalog.
    Sequential,
    /// An episode's tasks all in one message.
    Together,
}

/// Files that replace the built-in templates.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromptFiles {
    pub system: Option<String>,
    pub task: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Campaign {
    /// Its file's name without the extension.
    #[serde(skip)]
    pub name: String,
    pub description: Option<String>,
    pub suite: String,
    pub profiles: Vec<Profile>,
    /// Task and episode ids; none means all.
    pub tasks: Vec<String>,
    pub thread: Thread,
    pub repeats: NonZeroUsize,
    pub concurrency: NonZeroUsize,
    pub hints: bool,
    #[serde(deserialize_with = "models")]
    pub models: Vec<ModelSpec>,
    pub prompts: PromptFiles,
    /// The tools on offer; all of them if not given.
    pub tools: Option<Vec<String>>,
    pub max_steps: NonZeroUsize,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub retries: u32,
    #[serde(deserialize_with = "duration")]
    pub backoff: Duration,
    #[serde(deserialize_with = "duration")]
    pub request_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub query_timeout: Duration,
    #[serde(deserialize_with = "size")]
    pub memory_limit: u64,
    pub variants: usize,
    pub min_score: Option<f64>,
}

impl Default for Campaign {
    fn default() -> Campaign {
        let (rules, retries) = (Rules::default(), Retries::default());
        let at_least_one = |number| NonZeroUsize::new(number).unwrap_or(NonZeroUsize::MIN);
        Campaign {
            name: String::new(),
            description: None,
            suite: String::new(),
            profiles: vec![Profile::Scratch],
            tasks: Vec::new(),
            thread: Thread::default(),
            repeats: at_least_one(1),
            concurrency: at_least_one(8),
            hints: false,
            models: Vec::new(),
            prompts: PromptFiles::default(),
            tools: None,
            max_steps: at_least_one(20),
            max_tokens: Some(500_000),
            max_cost: None,
            retries: retries.count,
            backoff: retries.backoff,
            request_timeout: retries.timeout,
            query_timeout: rules.query_timeout,
            memory_limit: rules.memory_bytes,
            variants: rules.variants,
            min_score: None,
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSpec {
    pub id: String,
    /// What reports call it.
    pub name: Option<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub price: Option<Price>,
    pub reasoning: Option<Map<String, Json>>,
    pub provider: Option<Json>,
    pub temperature: Option<Json>,
    pub seed: Option<Json>,
    /// For one reply.
    pub max_tokens: Option<Json>,
    /// Any further fields of the request.
    #[serde(default)]
    pub parameters: Map<String, Json>,
}

fn models<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ModelSpec>, D::Error> {
    let model = |given| match given {
        Json::String(id) => Ok(ModelSpec { id, ..ModelSpec::default() }),
        other => {
            ModelSpec::deserialize(other).map_err(|error| D::Error::custom(format!("in `models`: {error}")))
        }
    };
    Vec::<Json>::deserialize(from)?.into_iter().map(model).collect()
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    humantime::parse_duration(&text)
        .map_err(|_| D::Error::custom(format!("`{text}` is not a duration such as 30s")))
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let text = String::deserialize(from)?;
    text.parse()
        .map(|size: ByteSize| size.as_u64())
        .map_err(|_| D::Error::custom(format!("`{text}` is not a size such as 1GiB")))
}

impl ModelSpec {
    /// Whether it is the model of this id that needs no endpoint.
    pub fn is_built_in(&self, id: &str) -> bool {
        self.id == id && self.base_url.is_none()
    }

    pub fn label(&self) -> String {
        let effort = self.reasoning.as_ref().and_then(|reasoning| reasoning.get("effort")?.as_str());
        self.name.clone().unwrap_or_else(|| {
            effort.map_or_else(|| self.id.clone(), |effort| format!("{} ({effort})", self.id))
        })
    }

    fn request_fields(&self) -> Map<String, Json> {
        let named = [
            ("reasoning", self.reasoning.clone().map(Json::from)),
            ("provider", self.provider.clone()),
            ("temperature", self.temperature.clone()),
            ("seed", self.seed.clone()),
            ("max_tokens", self.max_tokens.clone()),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let mut fields: Map<String, Json> = named.chain(self.parameters.clone()).collect();
        // The order of keys in a file must not make a request a new one.
        fields.sort_keys();
        fields.values_mut().for_each(Json::sort_all_objects);
        fields
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.id.trim().is_empty(), "its `id` is empty");
        Endpoint::new(self.base_url.as_deref(), None)?;
        if let Some(field) =
            ["model", "messages", "tools", "stream"].iter().find(|it| self.parameters.contains_key(**it))
        {
            bail!("`parameters` cannot set `{field}`");
        }
        let reasoning = self.reasoning.clone().unwrap_or_default();
        if let Some(effort) = reasoning.get("effort").map(|effort| effort.as_str().unwrap_or_default()) {
            ensure!(
                EFFORTS.contains(&effort),
                "unknown reasoning effort `{effort}`{}",
                text::suggest(effort, EFFORTS)
            );
            ensure!(
                !reasoning.contains_key("max_tokens"),
                "`reasoning` takes `effort` or `max_tokens`, not both"
            );
        }
        Ok(())
    }
}

impl Campaign {
    /// The file that a name, a file name or a path stands for.
    pub fn path(name: &str) -> String {
        match (name.contains('/'), name.ends_with(".json")) {
            (true, _) => name.to_owned(),
            (_, true) => format!("{CAMPAIGNS_FOLDER}/{name}"),
            _ => format!("{CAMPAIGNS_FOLDER}/{name}.json"),
        }
    }

    /// The name in what [`Campaign::path`] takes.
    pub fn name_in(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or_default().trim_end_matches(".json")
    }

    pub fn load(name: &str, cache: &Cache) -> Result<Campaign> {
        let path = Campaign::path(name);
        if !matches!(cache.files.look(&path)?, Found::File(_)) {
            let others = cache.files.list(&format!("{CAMPAIGNS_FOLDER}/*.json")).unwrap_or_default();
            let others =
                text::suggest(Campaign::name_in(name), others.iter().map(|path| Campaign::name_in(path)));
            bail!("unknown campaign `{name}`: there is no {path}{others}");
        }
        let mut campaign: Campaign =
            serde_json::from_str(&cache.read_text(&path)?).with_context(|| path.clone())?;
        campaign.name = Campaign::name_in(&path).to_owned();
        campaign.check().context(path)?;
        Ok(campaign)
    }

    fn check(&self) -> Result<()> {
        check_name("a campaign", &self.name)?;
        ensure!(!self.suite.is_empty(), "it names no `suite`");
        ensure!(!self.models.is_empty(), "it lists no `models`");
        let profiles: IndexSet<&Profile> = self.profiles.iter().collect();
        ensure!(
            !profiles.is_empty() && profiles.len() == self.profiles.len(),
            "`profiles` must list at least one, each once"
        );
        ensure!(self.variants <= MAX_VARIANTS, "`variants` may be at most {MAX_VARIANTS}");
        ensure!(self.concurrency.get() <= MAX_CONCURRENCY, "`concurrency` may be at most {MAX_CONCURRENCY}");
        let mut labels = IndexSet::new();
        for model in &self.models {
            let label = model.label();
            model.check().with_context(|| format!("model `{label}`"))?;
            ensure!(labels.insert(label.clone()), "two models are called `{label}`; give one a `name`");
        }
        Ok(())
    }

    pub fn rules(&self) -> Rules {
        Rules { variants: self.variants, query_timeout: self.query_timeout, memory_bytes: self.memory_limit }
    }

    pub fn limits(&self) -> Limits {
        Limits { steps: self.max_steps.get(), tokens: self.max_tokens, guardrails: false }
    }

    /// For the nodes that call models.
    pub fn pool(&self) -> Pool {
        Pool { name: format!("campaign {}", self.name), size: self.concurrency.get() }
    }

    /// Nothing is contacted, and no key is read, until a reply is needed that is not recorded.
    pub fn connect(
        &self,
        spec: &ModelSpec,
        budget: &Arc<Budget>,
        recordings: &Arc<Recordings>,
    ) -> Result<Model> {
        let mut client = Client::new(Endpoint::new(spec.base_url.as_deref(), spec.api_key_env.as_deref())?);
        client.retries =
            Retries { count: self.retries, backoff: self.backoff, timeout: self.request_timeout };
        (client.price, client.budget) = (spec.price, budget.clone());
        Ok(Model {
            parameters: spec.request_fields(),
            recordings: Some(recordings.clone()),
            ..Model::new(client, &spec.id)
        })
    }
}

/// What a conversation with this model depends on, besides what is said to it.
pub fn describe_model(model: &Model, limits: Limits, repeat: u32, key: &mut Key) {
    key.define("the endpoint", model.client.endpoint.address());
    key.define("the model", format!("{} {}", model.id, Json::from(model.parameters.clone())));
    key.define("the caps", format!("{limits:?}"));
    key.define("the repeat", repeat.to_le_bytes());
}
