//! SQL logic tests: four dialects of file, one record model, one executor.

mod bless;
mod check;
mod classic;
mod detect;
mod execute;
mod guest;
mod language;
mod outline;
mod parse;
mod record;
mod requirements;
mod scan;
mod scope;
mod select;
mod session;
mod snippet;
mod states;
mod suite;
mod walk;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{
    bless::Blessings,
    guest::{Guest, SetupSnippet},
    language::Tools,
    outline::{Outline, Step, WrittenTable, outline},
    parse::check_syntax,
    record::SyntaxError,
    select::Selection,
    suite::{Sample, Suite, Test, samples},
};
use crate::{backend::Engine, graph::Key, shell::Environment};

/// How long one record may take, unless its target says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Named snippets with `# depends:`.
    Snippet,
    Sqlite,
    Duckdb,
    /// The dialect of sqllogictest-rs.
    #[serde(alias = "sqllogictest-rs")]
    #[value(alias = "sqllogictest-rs")]
    Rs,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Dialect::Snippet => "snippet",
            Dialect::Sqlite => "sqlite",
            Dialect::Duckdb => "duckdb",
            Dialect::Rs => "rs",
        }
    }
}

/// What all the tests of one target share.
pub struct Setup {
    pub engine: Arc<Engine>,
    pub environment: Arc<Environment>,
    /// Declared inputs. With any, a test is cached even if it depends on things that cannot be seen.
    pub inputs: Vec<String>,
    /// Overrides detection.
    pub dialect: Option<Dialect>,
    /// Further names that `skipif`, `onlyif` and `# backends:` match.
    pub labels: Vec<String>,
    /// Where to collect new expectations, when blessing.
    pub blessings: Option<Arc<Blessings>>,
    /// Without them, `SHOW DOCS` is empty and a `client` record fails.
    pub tools: Option<&'static dyn Tools>,
    /// Set when a request runs the tests.
    pub guest: Option<Arc<Guest>>,
}

impl Setup {
    fn vouched(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// The names that the engine answers to in this dialect's conditions.
    fn names(&self, dialect: Dialect) -> Vec<&str> {
        let kind = self.engine.backend.kind();
        let mut names = vec![kind, self.engine.name.as_str()];
        // SQLite's corpus names no engine closer to DuckDB.
        if dialect == Dialect::Sqlite && matches!(kind, "duckdb" | "postgres") {
            names.push("postgresql");
        }
        names.extend(self.labels.iter().map(String::as_str));
        names.dedup();
        names
    }

    fn describe(&self, key: &mut Key, dialect: Dialect) -> anyhow::Result<()> {
        self.engine.describe(key, self.vouched());
        self.environment.describe(key);
        self.guest.iter().for_each(|guest| key.define("the sandbox", format!("{:?}", guest.sandbox)));
        key.define("the dialect", dialect.name());
        self.names(dialect).into_iter().for_each(|name| key.define("the labels", name));
        self.inputs.iter().try_for_each(|input| key.input(input))
    }
}
