//! Operations that change the feature store or the pipeline.

use std::{
    fmt::{self, Display, Formatter},
    io::Write,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::OnStore;
use crate::{
    features::{Answer, Destination, Pushed, Records, Store, feast},
    graph::{Report, Status},
    ops::{
        Call, Operation, Reply,
        run::{build, write_report},
    },
    pipeline::Goal,
    text::from_utf8,
};

/// Load the newest row of each entity from its view's source into the online store.
/// It does nothing if the source is unchanged, and keeps pushed values unless `reset` is set
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Materialize {
    /// Views or services; all online views if none is given
    #[arg(value_name = "VIEW")]
    #[serde(alias = "view", alias = "feature_view", alias = "name", deserialize_with = "super::one_or_many")]
    pub views: Vec<String>,
    /// Also undo what was pushed to the views online
    #[arg(long)]
    pub reset: bool,
}

#[derive(Debug, Serialize)]
pub struct Materialized(pub Report);

impl Operation for Materialize {
    const NAME: &'static str = "trigger_materialization";
    const WRITES: bool = true;
    type Reply = Materialized;

    fn call(self, call: &Call) -> Result<Materialized> {
        // With a space, so that no target is likely to share it.
        let (target, policy) = (Arc::from("features materialize"), Arc::default());
        let goal = Goal::Nodes(&|planner| {
            planner.add_materialize(&target, &self.views, self.reset, &policy).map(drop)
        });
        build(call, &goal).map(Materialized)
    }
}

impl Reply for Materialized {
    fn report(&self) -> Option<&Report> {
        Some(&self.0)
    }
}

impl Display for Materialized {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for result in self.0.results.iter().filter(|result| result.outcome.status == Status::Pass) {
            if let Some((Json::String(view), message)) =
                result.details().get("view").cloned().zip(result.outcome.message.as_ref())
            {
                writeln!(out, "{view}: {message}{}", if result.cached { ", unchanged" } else { "" })?;
            }
        }
        write_report(&self.0, out)?;
        if self.0.succeeded() && self.0.summary.will_run.is_none() {
            writeln!(
                out,
                "Confirm with check_feature_freshness (`rowmake features freshness`). An entity whose newest row is old stays stale."
            )?;
        }
        Ok(())
    }
}

/// Push rows to the feature store. The newest event of each entity wins
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Push {
    /// A push name, or a view's name
    #[serde(alias = "push_source_name", alias = "push_source", alias = "view")]
    pub name: String,
    /// A list of objects, each with the keys, the event time and every feature; or an object of columns
    #[serde(alias = "df")]
    #[schemars(with = "Vec<Map<String, Json>>")]
    pub rows: Json,
    #[serde(default)]
    pub to: Destination,
}

impl OnStore for Push {
    const NAME: &'static str = "push_features";
    const WRITES: bool = true;
    type Reply = Pushed;

    fn on(self, store: &Store) -> Result<Pushed> {
        store.push(&self.name, &Records::from_json(self.rows)?, self.to)
    }
}

/// Push a file's rows. It reads any path that it is given, so it is not for remote callers
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PushFile {
    pub name: String,
    /// A JSON, CSV or Parquet file, from the project's root
    pub path: String,
    #[serde(default)]
    pub to: Destination,
}

impl Operation for PushFile {
    const NAME: &'static str = "push_feature_file";
    const WRITES: bool = true;
    type Reply = Pushed;

    fn call(self, call: &Call) -> Result<Pushed> {
        super::refuse_dry_run(call)?;
        call.project.feature_store()?.push_file(&self.name, &self.path, self.to, &call.options.cancel)
    }
}

impl Reply for Pushed {}

/// Undo online pushes, so that views serve what was materialized
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Reset {
    /// Views or services; all online views if none is given
    #[arg(value_name = "VIEW")]
    #[serde(alias = "view", deserialize_with = "super::one_or_many")]
    pub views: Vec<String>,
    /// Remove the materialized rows too
    #[arg(long)]
    pub all: bool,
    /// Remove the named views' offline pushes too, for good
    #[arg(long, requires = "views")]
    pub offline: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct WasReset {
    pub views: Vec<String>,
    /// Those that still have offline pushes, which a materialize reads.
    pub with_offline_pushes: Vec<String>,
    #[serde(skip)]
    asked: Reset,
}

impl OnStore for Reset {
    const NAME: &'static str = "reset_features";
    const WRITES: bool = true;
    type Reply = WasReset;

    fn on(self, store: &Store) -> Result<WasReset> {
        let views = match self.offline {
            true => store.registry.select(&self.views)?.views().cloned().collect(),
            false => store.registry.online_views(&self.views)?,
        };
        let mut with_offline_pushes = Vec::new();
        for view in &views {
            if self.all { store.empty(&view.name) } else { store.reset(view) }?;
            if self.offline {
                store.forget_offline_pushes(view)?;
            }
            with_offline_pushes.extend(store.has_offline_pushes(view)?.then(|| view.name.clone()));
        }
        Ok(WasReset {
            views: views.iter().map(|view| view.name.clone()).collect(),
            with_offline_pushes,
            asked: self,
        })
    }
}

impl Reply for WasReset {}

impl Display for WasReset {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let what = if self.asked.all { "all online rows" } else { "the online pushes" };
        writeln!(out, "removed {what} of {}", self.views.join(", "))?;
        if self.asked.offline {
            writeln!(
                out,
                "removed the offline pushes too; materialize to stop serving any that were loaded"
            )?;
        }
        self.with_offline_pushes.iter().try_for_each(|view| {
            writeln!(out, "{view} still has offline pushes, which count as part of its source; `reset --offline {view}` removes them")
        })
    }
}

/// Remove the online data of views that are no longer defined
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Prune {}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Pruned {
    pub views: Vec<String>,
    pub dry_run: bool,
}

impl Operation for Prune {
    const NAME: &'static str = "prune_features";
    const WRITES: bool = true;
    type Reply = Pruned;

    fn call(self, call: &Call) -> Result<Pruned> {
        let (store, dry_run) = (call.project.feature_store()?, call.options.dry_run);
        let views = Vec::from_iter(store.orphans()?);
        views.iter().filter(|_| !dry_run).try_for_each(|view| store.empty(view))?;
        Ok(Pruned { views, dry_run })
    }
}

impl Reply for Pruned {}

impl Display for Pruned {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match (self.views.join(", "), self.dry_run) {
            (views, _) if views.is_empty() => writeln!(out, "every view in the online store is defined"),
            (views, true) => writeln!(out, "would remove the online data of {views}"),
            (views, false) => writeln!(out, "removed the online data of {views}"),
        }
    }
}

/// Run a lookup or an action that the pipeline declares. Only an action writes, so a server lists each
/// of `Registry::tools` by itself
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallTool {
    pub name: String,
    #[serde(default)]
    pub arguments: Map<String, Json>,
}

impl OnStore for CallTool {
    const NAME: &'static str = "call_feature_tool";
    const WRITES: bool = true;
    type Reply = Answer;

    fn on(self, store: &Store) -> Result<Answer> {
        store.call(store.registry.tool(&self.name)?, &self.arguments)
    }
}

impl Reply for Answer {}

impl Display for Answer {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.text)
    }
}

/// Turn the output of `feast registry-dump` into a pipeline file
#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ImportFeast {
    /// The dump, in JSON
    #[arg(value_name = "FILE")]
    pub dump: String,
    /// Write the pipeline to this new file instead of printing it
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FeastImport {
    #[serde(flatten)]
    pub imported: feast::Imported,
    pub written_to: Option<String>,
}

impl Operation for ImportFeast {
    const NAME: &'static str = "import_feast";
    const WRITES: bool = true;
    type Reply = FeastImport;

    fn call(self, call: &Call) -> Result<FeastImport> {
        let path = call.project.locate(&self.dump);
        let text = from_utf8(&path, std::fs::read(&path).with_context(|| format!("cannot read {path}"))?)?;
        let imported = feast::import(&text).with_context(|| path.clone())?;
        let written_to = self.output.filter(|_| !call.options.dry_run).map(|path| call.project.locate(&path));
        if let Some(path) = written_to.as_deref().map(std::path::Path::new) {
            ensure!(
                call.options.force || !path.exists(),
                "{} exists; give --force to replace it",
                path.display()
            );
            let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            let written =
                folder.and_then(|()| std::fs::File::create(path)?.write_all(imported.pipeline.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(FeastImport { imported, written_to })
    }
}

impl Reply for FeastImport {}

/// Warnings are comments, so that what is printed can be saved as it is.
impl Display for FeastImport {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.imported
            .warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "# warning: {}", warning.replace('\n', " ")))?;
        match &self.written_to {
            Some(path) => writeln!(out, "wrote {path}"),
            None => out.write_str(&self.imported.pipeline),
        }
    }
}
