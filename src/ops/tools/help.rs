//! `help`, which the command line calls `docs`.

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Amount;
use crate::{
    manual::{self, Depth},
    ops::{Call, Operation, Reply},
};

const MAX_TERMS: usize = 32;

/// Look up a topic, a function or an example in the built-in manual
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Help {
    /// Tags such as getting_started, function names, snippet ids or words; with none, the topics are listed
    #[arg(value_name = "TERM")]
    pub terms: Vec<String>,
    /// How much to show
    #[arg(long, value_enum, default_value_t)]
    pub detail: Depth,
    /// How many examples to show for each term, or true or false
    #[arg(long, value_name = "N")]
    pub examples: Option<Amount>,
}

impl Help {
    pub fn answer(&self) -> Result<manual::Help> {
        ensure!(self.terms.len() <= MAX_TERMS, "give at most {MAX_TERMS} terms");
        Ok(manual::help(&self.terms, self.detail, self.examples.map(|amount| amount.or(3))))
    }
}

impl Operation for Help {
    const NAME: &'static str = "help";
    const WRITES: bool = false;
    type Reply = manual::Help;

    fn call(self, _: &Call) -> Result<manual::Help> {
        self.answer()
    }
}

impl Reply for manual::Help {
    fn succeeded(&self) -> bool {
        self.unmatched_terms.is_empty()
    }
}

impl fmt::Display for manual::Help {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
