//! A campaign file: which models get which tasks, how, and within what limits.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serializer, de::Error};

use super::{ModelSpec, Profile, Rules, TOOLS, check_name};
use crate::{
    cache::{Cache, Found},
    features::definitions::{Scalar, Short},
    llm::{Limits, Retries},
    text, written,
};

pub const CAMPAIGNS_FOLDER: &str = "campaigns";
const MAX_SCORES: usize = 200_000;
const MAX_VARIANTS: usize = 24;
const MAX_CONCURRENCY: usize = 512;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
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

/// Files that replace the built-in minijinja templates.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PromptFiles {
    /// For the system message.
    pub system: Option<String>,
    /// For the message that asks the question.
    pub task: Option<String>,
}

/// Which models get which of a suite's tasks, how, and within what limits.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["suite", "models"]))]
pub struct Campaign {
    /// Its file's name without the extension.
    #[serde(skip)]
    pub name: String,
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    /// For whoever reads the file.
    pub description: Option<String>,
    /// A folder in benchmarks/.
    pub suite: String,
    /// What the models start with.
    pub profiles: Vec<Profile>,
    /// Task and episode ids; none means all.
    pub tasks: Vec<String>,
    /// How an episode's tasks are asked.
    pub thread: Thread,
    /// Independent tries at each task.
    pub repeats: NonZeroUsize,
    /// Conversations at once, whatever `-j` is.
    #[schemars(range(max = MAX_CONCURRENCY))]
    pub concurrency: NonZeroUsize,
    /// Whether the model is shown hints.md.
    pub hints: bool,
    /// A bare id goes to OpenRouter. `reference` submits the suite's solutions, and `builtin` translates by rule.
    #[serde(deserialize_with = "models")]
    #[schemars(with = "Vec<Short<String, ModelSpec>>")]
    pub models: Vec<ModelSpec>,
    /// Templates in place of the built-in ones.
    pub prompts: PromptFiles,
    /// The tools on offer; all of them if not given.
    #[schemars(extend("items" = {"enum": TOOLS}))]
    pub tools: Option<Vec<String>>,
    /// Replies for each task.
    pub max_steps: NonZeroUsize,
    /// Input and output tokens for each task.
    pub max_tokens: Option<u64>,
    /// Dollars for one run.
    #[schemars(range(min = 0))]
    pub max_cost: Option<f64>,
    /// Further tries of a request that meets a rate limit or a server error.
    pub retries: u32,
    /// The wait before the first retry, such as `1s`. It doubles with each.
    #[serde(deserialize_with = "duration", serialize_with = "spelled")]
    #[schemars(with = "Scalar")]
    pub backoff: Duration,
    /// For one request to the endpoint, such as `10m`.
    #[serde(deserialize_with = "duration", serialize_with = "spelled")]
    #[schemars(with = "Scalar")]
    pub request_timeout: Duration,
    /// For each of a model's SQL statements, such as `30s`.
    #[serde(deserialize_with = "duration", serialize_with = "spelled")]
    #[schemars(with = "Scalar")]
    pub query_timeout: Duration,
    /// For SQL on the dataset, such as `1GiB`.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Scalar")]
    pub memory_limit: u64,
    /// Seeded variants of the data for the robust score.
    #[schemars(range(max = MAX_VARIANTS))]
    pub variants: usize,
    /// The run fails if any model scores below this, or any answer is ungraded.
    #[schemars(range(min = 0, max = 1))]
    pub min_score: Option<f64>,
    /// In a sql2fql campaign: the namespace of the catalog in which to store the features of passing translations.
    pub persist: Option<String>,
}

impl Default for Campaign {
    fn default() -> Campaign {
        let (rules, retries) = (Rules::default(), Retries::default());
        let at_least_one = |number| NonZeroUsize::new(number).unwrap_or(NonZeroUsize::MIN);
        Campaign {
            name: String::new(),
            schema: None,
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
            persist: None,
        }
    }
}

fn models<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ModelSpec>, D::Error> {
    let model = |given| match given {
        Short::Short(id) => ModelSpec { id, ..ModelSpec::default() },
        Short::Full(spec) => spec,
    };
    Ok(Vec::deserialize(from)?.into_iter().map(model).collect())
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    text::duration(&Scalar::deserialize(from)?.0).map_err(D::Error::custom)
}

/// For the defaults in the JSON Schema.
fn spelled<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&humantime::format_duration(*duration))
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let Scalar(text) = Scalar::deserialize(from)?;
    text.parse()
        .map(|size: ByteSize| size.as_u64())
        .map_err(|_| D::Error::custom(format!("`{text}` is not a size such as 1GiB")))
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
        let mut campaign: Campaign = written::json(&path, &cache.read_text(&path)?)?;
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
        ensure!(self.max_cost.is_none_or(|dollars| dollars >= 0.0), "`max_cost` cannot be negative");
        ensure!(!self.query_timeout.is_zero(), "`query_timeout` must be longer than 0");
        let mut labels = IndexSet::new();
        for model in &self.models {
            let label = model.label();
            model.check().with_context(|| format!("model `{label}`"))?;
            ensure!(labels.insert(label.clone()), "two models are called `{label}`; give one a `name`");
        }
        Ok(())
    }

    /// `answers` are those of one model in one repeat.
    pub fn check_size(&self, answers: usize) -> Result<()> {
        let scores = (answers * self.models.len()).saturating_mul(self.repeats.get());
        ensure!(
            scores <= MAX_SCORES,
            "it would grade {scores} answers, and a campaign may grade {MAX_SCORES}"
        );
        Ok(())
    }

    pub fn rules(&self) -> Rules {
        Rules { variants: self.variants, query_timeout: self.query_timeout, memory_bytes: self.memory_limit }
    }

    pub fn limits(&self) -> Limits {
        Limits { steps: self.max_steps.get(), tokens: self.max_tokens, guardrails: false }
    }
}
