//! Where a project is, and where its cache and its stored data go.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};

use super::Pipeline;
use crate::cache::{Cache, Shared, Standstill, Trail, pattern::normalize};

pub const PIPELINES_FOLDER: &str = "pipelines";
pub const CACHE_FOLDER: &str = "cache";
/// What users would miss. Unlike the cache, it is never cleared.
pub const DATA_FOLDER: &str = ".rowmake";

pub const NO_PROJECT: &str = "there is no pipelines/ folder here or above; `rowmake init` starts a project";

#[derive(Debug, Clone, Default, clap::Args)]
pub struct ProjectOptions {
    /// Start in this folder
    #[arg(short = 'C', long = "directory", value_name = "DIR", global = true)]
    pub directory: Option<PathBuf>,
    /// Load this pipeline file instead of those in pipelines/; may be repeated
    #[arg(short = 'f', long = "pipeline", value_name = "FILE", global = true)]
    pub pipelines: Vec<String>,
    /// Override one of the pipeline's vars; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment, global = true)]
    pub overrides: Vec<(String, String)>,
    /// Keep the cache here
    #[arg(long, value_name = "DIR", env = "ROWMAKE_CACHE_DIR", global = true)]
    pub cache_dir: Option<PathBuf>,
    /// Also use this cache of a team: a folder, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "PLACE", env = "ROWMAKE_SHARED_CACHE", global = true)]
    pub shared_cache: Option<String>,
    /// Take results from the shared cache, and put none in it
    #[arg(long, env = "ROWMAKE_SHARED_CACHE_READ_ONLY", value_parser = clap::builder::FalseyValueParser::new(), global = true)]
    pub shared_cache_read_only: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

#[derive(Clone)]
pub struct Project {
    /// The nearest folder with `pipelines/`, or else the folder that rowmake was started in.
    pub root: PathBuf,
    /// Whether there is such a folder.
    pub exists: bool,
    pub cache_folder: PathBuf,
    /// Records what runs look at.
    pub trail: Option<Arc<Trail>>,
    started_in: PathBuf,
    /// Its address, and whether it is only read.
    shared_cache: Option<(String, bool)>,
    pipelines: Vec<String>,
    overrides: Vec<(String, String)>,
}

impl Project {
    /// Finds the project and makes its root this process's working directory, which is what an
    /// in-process engine resolves the paths in SQL against. A process is in one project at a time.
    pub fn enter(options: &ProjectOptions) -> Result<Project> {
        let start = options.directory.as_deref().unwrap_or(Path::new("."));
        let started_in = start.canonicalize().with_context(|| format!("cannot enter {}", start.display()))?;
        let found = started_in.ancestors().find(|folder| folder.join(PIPELINES_FOLDER).is_dir());
        let root = found.unwrap_or(&started_in).to_owned();
        env::set_current_dir(&root).with_context(|| format!("cannot enter {}", root.display()))?;
        let cache_folder = match (&options.cache_dir, found) {
            (Some(folder), _) => started_in.join(folder),
            (None, Some(_)) => root.join(CACHE_FOLDER),
            (None, None) => {
                dirs::cache_dir().context("this user has no cache folder; give --cache-dir")?.join("rowmake")
            }
        };
        let shared_cache = match options.shared_cache.as_deref().filter(|place| !place.is_empty()) {
            Some(place) if place.starts_with("s3://") => Some(place.to_owned()),
            Some(place) if place.contains("://") => {
                anyhow::bail!("the shared cache must be a folder or s3://BUCKET/PREFIX")
            }
            place => place.map(|folder| started_in.join(folder).to_string_lossy().into_owned()),
        };
        let shared_cache = shared_cache.map(|address| (address, options.shared_cache_read_only));
        let (exists, overrides) = (found.is_some(), options.overrides.clone());
        let mut project = Project {
            root,
            exists,
            cache_folder,
            trail: None,
            shared_cache,
            started_in,
            pipelines: Vec::new(),
            overrides,
        };
        project.pipelines = options.pipelines.iter().map(|path| project.locate(path)).collect();
        Ok(project)
    }

    /// A path or glob that the user typed, as it is known from the project's root.
    pub fn locate(&self, typed: &str) -> String {
        let typed = Path::new(typed);
        let below_root = self.started_in.strip_prefix(&self.root).unwrap_or(Path::new(""));
        let path = typed.strip_prefix(&self.root).map_or_else(|_| below_root.join(typed), Path::to_owned);
        normalize(&path.to_string_lossy()).into_owned()
    }

    /// The options that put another rowmake process in this project.
    pub fn arguments(&self) -> Vec<std::ffi::OsString> {
        let folders =
            ["-C".into(), self.root.clone().into(), "--cache-dir".into(), self.cache_folder.clone().into()];
        let pipelines = self.pipelines.iter().map(|path| format!("--pipeline={path}"));
        let overrides = self.overrides.iter().map(|(name, value)| format!("--set={name}={value}"));
        folders.into_iter().chain(pipelines.chain(overrides).map(Into::into)).collect()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.root.join(DATA_FOLDER)
    }

    pub fn open_cache(&self, read_only: bool) -> Cache {
        let mut cache = Cache::open(&self.cache_folder, &self.root, read_only);
        cache.files.trail = self.trail.clone();
        cache.shared =
            self.shared_cache.clone().map(|(address, read_only)| Arc::new(Shared::new(address, read_only)));
        cache
    }

    /// The record of a build of these targets that had nothing to do.
    pub fn standstill(&self, targets: &[String]) -> Standstill {
        // An output is named from where the user is.
        let request = (targets, self.locate("."), self.exists, &self.pipelines, &self.overrides);
        Standstill::of(&self.cache_folder, &self.root, &request)
    }

    /// Reads the definitions as they are now. Outside a project there may be none.
    pub fn pipeline(&self, cache: &Cache) -> Result<Pipeline> {
        let mut paths = self.pipelines.clone();
        if paths.is_empty() && self.exists {
            paths = cache.files.list(PIPELINES_FOLDER).context("cannot read pipelines/")?;
            paths.retain(|path| super::file::is_pipeline(path));
        }
        let pipeline = Pipeline::load(&paths, &self.overrides, cache)?;
        Ok(Pipeline { project: Some(self.clone()), ..pipeline })
    }
}
