//! Storing the features of a campaign's passing translations in the project's catalog.

use std::{fmt, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{
    backend::{Backend, Connection, OpenOptions, duckdb::DuckDb},
    cache::Digest,
    eval::{Exam, Graded, details_of, outcome_with},
    featureql::{Catalog, Detail, DuckDbDialect, Feature, Session, write_name},
    graph::{Context, Edge, Job, Key, NodeId, Outcome},
    text::count,
};

/// The details of the node that stores the features.
#[derive(Debug, Serialize, Deserialize)]
pub struct Persisted {
    pub namespace: String,
    /// How many features each task has stored. One that did not pass has none.
    pub features: IndexMap<String, usize>,
    /// Of those features, as the catalog had them afterwards.
    digest: String,
}

impl fmt::Display for Persisted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let features = count(self.features.values().sum(), "feature");
        let tasks = count(self.features.values().filter(|features| **features > 0).count(), "task");
        writeln!(out, "catalog: {features} of {tasks} in {}", self.namespace)
    }
}

struct Persist {
    session: Session,
    namespace: String,
    /// In the campaign's order of models and repeats.
    hops: Vec<Arc<str>>,
}

/// It needs every hop, so a campaign that is cut short takes nothing out of the catalog.
pub(super) fn add_persist(exam: &mut Exam, campaign: &str, namespace: &str, hops: &[NodeId]) -> Result<()> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphabetic())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    ensure!(namespace.split('.').all(is_word), "`persist` must be a namespace such as SHOP.TRANSLATED");
    let job = Persist {
        session: Session::stored(&exam.data_folder, &DuckDbDialect),
        namespace: namespace.to_uppercase(),
        hops: hops.iter().map(|hop| exam.graph.node(*hop).id.clone()).collect(),
    };
    let node = exam.node("persist", &format!("{campaign}/persist"), job);
    exam.add(node, hops.iter().map(|hop| (Edge::Needs, *hop)));
    Ok(())
}

fn create<'a>(features: impl IntoIterator<Item = &'a Feature>, prefix: &str) -> String {
    let item = |it: &Feature| format!("{} := {}", write_name(&format!("{prefix}{}", it.name)), it.formula);
    format!(
        "CREATE OR REPLACE FEATURES AS SELECT {}",
        Vec::from_iter(features.into_iter().map(item)).join(",\n")
    )
}

/// The features that a query defines and uses, moved into a namespace.
fn features_in(namespace: &str, query: &str) -> Result<Vec<Feature>> {
    let session = Session::private(Catalog::default(), &DuckDbDialect);
    let own = session.translate(query, Detail::Features)?.features;
    if own.is_empty() {
        return Ok(own);
    }
    let moved = format!("{}\nFROM {}", create(&own, &format!("{namespace}.")), write_name(namespace));
    Ok(session.translate(&moved, Detail::Sql)?.features)
}

impl Persist {
    /// What the catalog has in the namespaces of these tasks.
    fn stored<T>(&self, tasks: &IndexMap<String, T>) -> Result<Vec<Feature>> {
        let is_ours = |feature: &&Feature| {
            let inside = feature.name[self.namespace.len() + 1..].split_once('.');
            inside.is_some_and(|(task, _)| tasks.contains_key(task))
        };
        let catalog = self.session.catalog()?;
        Ok(catalog.in_namespace(Some(&self.namespace)).into_iter().filter(is_ours).cloned().collect())
    }

    fn digest<T>(&self, tasks: &IndexMap<String, T>) -> Result<String> {
        let mut stored: Vec<_> = self.stored(tasks)?.into_iter().map(|it| [it.name, it.formula]).collect();
        stored.sort_unstable();
        Ok(Digest::of_parts(stored.concat()).to_string())
    }

    /// Leaves alone the tasks that are stored as they should be, since other features may read theirs.
    fn store(&self, wanted: &IndexMap<String, Vec<Feature>>, connection: &mut dyn Connection) -> Result<()> {
        let (catalog, mut stale, mut new) = (self.session.catalog()?, Vec::new(), Vec::new());
        for (task, features) in wanted {
            let stored = catalog.in_namespace(Some(&format!("{}.{task}", self.namespace)));
            let is_stored = |it: &Feature| catalog.get(&it.name).is_some_and(|old| old.formula == it.formula);
            if stored.len() != features.len() || !features.iter().all(is_stored) {
                stale.extend(stored.iter().map(|feature| write_name(&feature.name)));
                new.extend(features);
            }
        }
        let mut session = self.session.clone();
        if !stale.is_empty() {
            session.run(&format!("DROP FEATURES IF EXISTS {}", stale.join(", ")), connection)?;
        }
        if !new.is_empty() {
            session.run(&create(new, ""), connection)?;
        }
        Ok(())
    }
}

impl Job for Persist {
    fn describe(&self, key: &mut Key) -> Result<()> {
        key.define("the namespace", &self.namespace);
        key.define("the order of the models", self.hops.join("\n"));
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let mut wanted = IndexMap::<String, Vec<Feature>>::new();
        for id in &self.hops {
            let Graded { task, hop, robust, answer, .. } = details_of(context, id)?;
            let namespace = format!("{}.{task}", self.namespace);
            let features = wanted.entry(task).or_default();
            if let (Some(2), true, Some(query), true) = (hop, robust, answer, features.is_empty()) {
                *features = features_in(&namespace, &query).with_context(|| format!("cannot store {id}"))?;
            }
        }
        let mut connection = DuckDb::default().open(&OpenOptions::default())?.connect()?;
        self.store(&wanted, &mut *connection).context("cannot change the catalog")?;
        let features = wanted.iter().map(|(task, features)| (task.clone(), features.len())).collect();
        outcome_with(&Persisted {
            namespace: self.namespace.clone(),
            features,
            digest: self.digest(&wanted)?,
        })
    }

    fn still_holds(&self, cached: &Outcome) -> bool {
        serde_json::from_str::<Persisted>(&cached.details)
            .is_ok_and(|then| self.digest(&then.features).is_ok_and(|now| now == then.digest))
    }
}
