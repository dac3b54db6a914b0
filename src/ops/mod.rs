//! Every operation once: typed input, typed output and a text form. The CLI and the library call these,
//! and `registry` serves them by name.

pub mod cache;
pub mod campaign;
pub mod doctor;
pub mod eval;
pub mod features;
pub mod init;
pub mod matrix;
pub mod merge;
mod registry;
pub mod run;
pub mod schema;
pub mod service;
pub mod slt;
pub mod sql2fql;
pub mod targets;
pub mod tools;

use std::fmt::Display;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    graph::{Observer, Report, RunOptions},
    pipeline::Project,
};

/// Where an operation runs, and how it runs the graph if it does.
#[derive(Clone)]
pub struct Call<'a> {
    pub project: &'a Project,
    pub options: RunOptions,
    pub observer: Observer<'a>,
}

impl<'a> Call<'a> {
    /// With the default options, and nobody watching.
    pub fn new(project: &'a Project) -> Call<'a> {
        Call { project, options: RunOptions::default(), observer: &|_| {} }
    }
}

/// An operation is its own input. An error means bad usage or definitions; a failed test is a reply.
pub trait Operation: Clone + DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    /// Whether it can change anything but the cache.
    const WRITES: bool;
    type Reply: Reply;

    fn call(self, call: &Call) -> Result<Self::Reply>;
}

/// Serializes to what `--json` prints, and displays as the text that is printed otherwise.
pub trait Reply: Serialize + Display {
    /// The run behind it, if it ran the graph.
    fn report(&self) -> Option<&Report> {
        None
    }

    fn succeeded(&self) -> bool {
        self.report().is_none_or(Report::succeeded)
    }

    /// Errors and warnings that go beside the text form, not into it.
    fn remarks(&self) -> String {
        String::new()
    }
}
