//! The kinds of target, and the keys that each takes.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Group,
    Run,
    Sql,
    Slt,
    Export,
    Campaign,
    Sql2fql,
    Materialize,
    Push,
    TrainingSet,
}

/// Those that one key of the same name selects.
pub(super) const KINDS: [Kind; 9] = [
    Kind::Run,
    Kind::Sql,
    Kind::Slt,
    Kind::Export,
    Kind::Campaign,
    Kind::Sql2fql,
    Kind::Materialize,
    Kind::Push,
    Kind::TrainingSet,
];

const COMMON_KEYS: [&str; 9] =
    ["description", "deps", "env", "matrix", "timeout", "retries", "pool", "max_age", "cache"];

impl Kind {
    pub fn name(self) -> &'static str {
        self.about().0
    }

    /// Its name, and its keys besides the common ones.
    fn about(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Kind::Group => ("group", &[]),
            Kind::Run => ("run", &["inputs", "outputs", "dir", "tools"]),
            Kind::Sql => ("sql", &["inputs", "outputs", "backend"]),
            Kind::Slt => ("slt", &["inputs", "backend", "dialect", "labels"]),
            Kind::Export => ("export", &[]),
            Kind::Campaign => ("campaign", &["min_score"]),
            Kind::Sql2fql => ("sql2fql", &["min_score"]),
            Kind::Materialize => ("materialize", &["reset"]),
            Kind::Push => ("push", &["from", "inputs", "to"]),
            Kind::TrainingSet => ("training_set", &["requests", "outputs", "full_names", "as_known"]),
        }
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'static str> + Clone {
        let (name, own) = self.about();
        COMMON_KEYS.into_iter().chain(own.iter().copied()).chain((self != Kind::Group).then_some(name))
    }

    /// Whether a bare `rowmake` may build it: it costs no money and writes to no store.
    pub(super) fn is_harmless(self) -> bool {
        match self {
            Kind::Group | Kind::Run | Kind::Sql | Kind::Slt | Kind::Export | Kind::TrainingSet => true,
            Kind::Campaign | Kind::Sql2fql | Kind::Materialize | Kind::Push => false,
        }
    }
}
