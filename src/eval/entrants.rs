//! A campaign's models, ready to be called.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value as Json;

use super::{Campaign, Exam, ModelSpec};
use crate::{
    graph::{Key, Policy, Pool},
    llm::{Budget, Client, Endpoint, Limits, Model, Recordings, Retries},
};

pub struct Entrant {
    pub label: String,
    /// `None` for the one that needs no endpoint.
    pub model: Option<Arc<Model>>,
    /// For the nodes that ask it.
    pub policy: Arc<Policy>,
}

/// Nothing is contacted, and no key is read, until a reply is needed that is not recorded.
pub fn entrants(exam: &Exam, campaign: &Campaign, budget: Budget, built_in: &str) -> Result<Vec<Entrant>> {
    let recordings = Recordings::in_folder(&exam.data_folder);
    let recordings = Arc::new(if exam.is_rehearsal { recordings.read_only() } else { recordings });
    let pool = Pool { name: format!("campaign {}", campaign.name), size: campaign.concurrency.get() };
    let calling = Arc::new(Policy { pool: Some(pool), ..Policy::clone(&exam.policy) });
    let budget = Arc::new(budget);
    let entrant = |spec: &ModelSpec| {
        if spec.is_built_in(built_in) {
            return Ok(Entrant { label: spec.label(), model: None, policy: exam.policy.clone() });
        }
        let mut client = Client::new(Endpoint::new(spec.base_url.as_deref(), spec.api_key_env.as_deref())?);
        client.retries =
            Retries { count: campaign.retries, backoff: campaign.backoff, timeout: campaign.request_timeout };
        (client.price, client.budget) = (spec.price, budget.clone());
        let (parameters, recordings) = (spec.request_fields(), Some(recordings.clone()));
        let model = Model { parameters, recordings, ..Model::new(client, &spec.id) };
        Ok(Entrant { label: spec.label(), model: Some(Arc::new(model)), policy: calling.clone() })
    };
    campaign.models.iter().map(entrant).collect()
}

/// A task's or an episode's id, as it stands in the name of a node.
pub fn repeated(id: &str, repeat: u32) -> String {
    if repeat > 1 { format!("{id}#{repeat}") } else { id.to_owned() }
}

/// What a conversation with this model depends on, besides what is said to it.
pub fn describe_model(model: &Model, limits: Limits, repeat: u32, key: &mut Key) {
    key.define("the endpoint", model.client.endpoint.address());
    key.define("the model", format!("{} {}", model.id, Json::from(model.parameters.clone())));
    key.define("the caps", format!("{limits:?}"));
    key.define("the repeat", repeat.to_le_bytes());
}
