//! One of a campaign's models, as it is written.

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::{
    llm::{Endpoint, Price},
    text,
};

const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelSpec {
    /// What the endpoint calls it.
    pub id: String,
    /// What reports call it.
    pub name: Option<String>,
    /// Any OpenAI-compatible endpoint; OpenRouter if not given.
    pub base_url: Option<String>,
    /// The environment variable that holds the endpoint's key.
    pub api_key_env: Option<String>,
    /// For an endpoint that reports no cost.
    pub price: Option<Price>,
    /// Sent with each request, such as `{"effort": "high"}`.
    pub reasoning: Option<Map<String, Json>>,
    /// OpenRouter's routing preferences.
    pub provider: Option<Json>,
    /// Sent with each request.
    pub temperature: Option<Json>,
    /// Sent with each request.
    pub seed: Option<Json>,
    /// For one reply.
    pub max_tokens: Option<Json>,
    /// Any further fields of the request.
    #[serde(default)]
    pub parameters: Map<String, Json>,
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

    pub(super) fn request_fields(&self) -> Map<String, Json> {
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

    pub(super) fn check(&self) -> Result<()> {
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
