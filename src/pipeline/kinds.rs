//! The kinds of target, and the keys that each takes.

use serde::{Deserialize, Serialize};

use self::Shape::*;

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

/// What a key's value looks like.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    /// One item may stand without its brackets.
    List,
    Count,
    Flag,
    /// From 0 to 1.
    Share,
    /// Any names, each with a value.
    Mapping,
    Variables,
    Dialect,
    Destination,
    Source,
    Fingerprint,
    Executors,
}

/// Its name, its shape and its meaning. The loader and the JSON Schema both go by these.
pub(super) type KeyOf = (&'static str, Shape, &'static str);

const COMMON_KEYS: [KeyOf; 9] = [
    ("description", Text, "Shown by `rowmake list`"),
    ("deps", List, "Targets that must succeed first"),
    ("env", Variables, "`[NAME]` passes a variable on, and `{NAME: value}` sets one"),
    ("matrix", Mapping, "Lists of values. Each combination is a target"),
    ("timeout", Text, "Such as `30s`, `2h` or a number of seconds"),
    ("retries", Count, "How many more times to try after a failure"),
    ("pool", Text, "One of `pools`, which limits how many of its nodes run at once"),
    ("max_age", Text, "Run again once the result is this old"),
    ("cache", Flag, "With `false`, it always runs"),
];
const INPUTS: KeyOf = ("inputs", List, "Files, folders and globs that it reads");
const OUTPUTS: KeyOf = ("outputs", List, "Files and folders that belong wholly to it");
const BACKEND: KeyOf = ("backend", Text, "One of `backends`; DuckDB in memory if not given");
const MIN_SCORE: KeyOf = ("min_score", Share, "Fail if any model scores below this");

impl Kind {
    pub fn name(self) -> &'static str {
        self.own_keys().first().map_or("group", |(name, ..)| name)
    }

    /// The key that selects it comes first.
    fn own_keys(self) -> &'static [KeyOf] {
        match self {
            Kind::Group => &[],
            Kind::Run => &[
                ("run", List, "A script, or a list of lines, for `sh -e`"),
                INPUTS,
                OUTPUTS,
                ("dir", Text, "The folder to run in"),
                ("tools", List, "Programs to hash besides those that the script starts"),
            ],
            Kind::Sql => &[("sql", List, "SQL, or the path of a .sql file"), INPUTS, OUTPUTS, BACKEND],
            Kind::Slt => &[
                ("slt", List, "Files, folders or globs of tests"),
                INPUTS,
                BACKEND,
                ("dialect", Dialect, "The tests' format; detected for each file if not given"),
                ("labels", List, "More names for `skipif`, `onlyif` and `# backends:`"),
            ],
            Kind::Export => &[("export", Text, "A suite in benchmarks/ to check and export")],
            Kind::Campaign => &[("campaign", Text, "An eval campaign in campaigns/ to run"), MIN_SCORE],
            Kind::Sql2fql => &[("sql2fql", Text, "A translation campaign in campaigns/ to run"), MIN_SCORE],
            Kind::Materialize => &[
                ("materialize", List, "Feature views to load into the online store"),
                ("reset", Flag, "Whether to undo online pushes"),
            ],
            Kind::Push => &[
                ("push", Text, "The push name of the views that get the rows"),
                ("from", Text, "The file, folder or glob to push"),
                INPUTS,
                ("to", Destination, "Where the rows go"),
            ],
            Kind::TrainingSet => &[
                ("training_set", List, "Services, views or `view:feature` to join as of each request's time"),
                ("requests", Source, "The file or query whose rows give the keys and the times"),
                OUTPUTS,
                ("full_names", Flag, "Whether each column's name starts with its view's"),
                ("as_known", Flag, "Whether to leave out rows that were created after the request's time"),
            ],
        }
    }

    pub(super) fn described_keys(self) -> impl Iterator<Item = &'static KeyOf> + Clone {
        COMMON_KEYS.iter().chain(self.own_keys())
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'static str> + Clone {
        self.described_keys().map(|(name, ..)| *name)
    }

    /// Whether a bare `rowmake` may build it: it costs no money and writes to no store.
    pub(super) fn is_harmless(self) -> bool {
        match self {
            Kind::Group | Kind::Run | Kind::Sql | Kind::Slt | Kind::Export | Kind::TrainingSet => true,
            Kind::Campaign | Kind::Sql2fql | Kind::Materialize | Kind::Push => false,
        }
    }
}
