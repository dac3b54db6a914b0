//! A suite's data and its variants: built when first needed, then shared, read-only and cut off from everything else.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use rustc_hash::FxHashSet;

use super::{Profile, SharedDatabase, Suite, quoted_table, schema::key_faults, scratch::Scratch, variants};
use crate::{
    backend::{
        Backend, Database, Effects, EngineError, OpenOptions, Storage,
        duckdb::{DuckDb, Sandbox},
    },
    cache::Digest,
    featureql::{Catalog, DuckDbDialect, Session},
    graph::{Cancel, Key},
    rows::{Value, render_row},
    text::sql_identifier,
};

/// A failure is kept too, for all who ask.
type Once<T> = OnceLock<Result<T, String>>;

fn once<T>(cell: &Once<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(|| make().map_err(|error| format!("{error:#}")))
        .as_ref()
        .map_err(|error| anyhow!("{error}"))
}

pub struct Dataset {
    pub suite: Arc<Suite>,
    pub(super) memory_bytes: u64,
    data_folder: PathBuf,
    /// The original, and then each variant.
    databases: Vec<Once<SharedDatabase>>,
    catalogs: [Once<Catalog>; 3],
    /// After the databases, which must close first.
    scratch: Once<Scratch>,
}

impl Dataset {
    pub fn new(suite: Arc<Suite>, variants: usize, memory_bytes: u64, data_folder: &Path) -> Dataset {
        Dataset {
            suite,
            memory_bytes,
            data_folder: data_folder.to_owned(),
            databases: (0..=variants).map(|_| OnceLock::new()).collect(),
            catalogs: Default::default(),
            scratch: OnceLock::new(),
        }
    }

    pub fn variants(&self) -> usize {
        self.databases.len() - 1
    }

    /// What building it reads.
    pub fn effects(&self) -> Effects {
        let mut effects = Effects::default();
        self.suite.dataset.iter().for_each(|sql| effects.then(&Effects::of(sql)));
        effects.reads.dedup();
        effects
    }

    pub(super) fn describe(&self, key: &mut Key) -> Result<()> {
        let effects = self.effects();
        ensure!(
            !effects.volatile,
            "the dataset reads the clock or draws random numbers; use fixed dates and hash()"
        );
        key.define("the backend", DuckDb::default().identity());
        self.suite.dataset.iter().for_each(|sql| key.define("the dataset", sql));
        key.define("the memory limit", self.memory_bytes.to_le_bytes());
        key.define("the health query", self.suite.health.as_deref().unwrap_or_default());
        key.define("data_schema.yaml", serde_json::to_vec(&self.suite.schema)?);
        effects.reads.describe(key, false);
        Ok(())
    }

    /// The original data for 0, and a variant of it from 1.
    pub fn database(&self, variant: usize, cancel: &Cancel) -> Result<&SharedDatabase> {
        once(&self.databases[variant], || {
            let path = self.file(variant)?;
            let database = open(&path, None)?;
            let mut connection = database.connect()?;
            let _watch = cancel.watch(None, connection.interrupter());
            if variant == 0 {
                self.suite
                    .dataset
                    .iter()
                    .try_for_each(|sql| connection.execute(sql))
                    .context("cannot build the dataset")?;
            } else {
                self.database(0, cancel)?;
                variants::build(
                    &mut *connection,
                    &self.file(0)?.to_string_lossy(),
                    &self.suite.schema,
                    variant,
                )
                .with_context(|| format!("cannot build variant {variant} of the dataset"))?;
            }
            drop((connection, database));
            // Time is limited by `SharedDatabase`, which knows a model's query from an oracle's.
            let sandbox = Sandbox {
                readable: Vec::new(),
                timeout: Duration::ZERO,
                max_rows: usize::MAX,
                memory_bytes: self.memory_bytes,
            };
            Ok(SharedDatabase::new(open(&path, Some(sandbox))?))
        })
    }

    /// The file's name is the database's, which must differ from any schema's.
    fn file(&self, variant: usize) -> Result<PathBuf> {
        let scratch =
            once(&self.scratch, || Scratch::new(&self.data_folder).context("cannot make a scratch folder"))?;
        let folder = scratch.path().join(variant.to_string());
        std::fs::create_dir_all(&folder)?;
        Ok(folder.join("rowmake_dataset.duckdb"))
    }

    /// The catalog that a profile starts with.
    pub fn catalog(&self, profile: Profile, cancel: &Cancel) -> Result<&Catalog> {
        once(&self.catalogs[profile as usize], || {
            let mut session = Session::private(Catalog::default(), &DuckDbDialect);
            for text in self.suite.profiles.get(&profile).into_iter().flatten() {
                let ran = self.database(0, cancel)?.with(None, cancel, |it| Ok(session.run(text, it)?))?;
                ran.with_context(|| format!("cannot set up the profile `{profile}`"))?;
            }
            Ok(session.catalog()?)
        })
    }

    /// Checks the data against its health query and its schema, and gives a digest of it.
    pub(super) fn verify(&self, cancel: &Cancel) -> Result<Digest> {
        self.database(0, cancel)?.with(None, cancel, |connection| {
            if let Some(health) = &self.suite.health {
                let rows = connection.query(health).context("the health query failed")?.rows;
                let first = rows.first().and_then(|row| row.first());
                let is_empty = matches!(first, None | Some(Value::Null | Value::Int(0) | Value::Bool(false)));
                ensure!(!is_empty, "the health query gave no row, or 0, false or NULL");
            }
            let (mut parts, mut types) = (self.suite.dataset.clone(), FxHashSet::default());
            for (name, table) in &self.suite.schema.tables {
                for (column, ty) in table.columns.iter().filter(|(_, ty)| types.insert(*ty)) {
                    connection.query(&format!("SELECT CAST(NULL AS {ty})")).with_context(|| {
                        format!("data_schema.yaml: the column `{column}` of `{name}`: `{ty}` is no type")
                    })?;
                }
                let columns: Vec<String> =
                    table.columns.keys().map(|column| sql_identifier(column)).collect();
                let contents =
                    format!("SELECT count(*), sum(hash({})) FROM {}", columns.join(", "), quoted_table(name));
                let contents = connection
                    .query(&contents)
                    .with_context(|| format!("data_schema.yaml: table `{name}`"))?;
                parts.extend(contents.rows.iter().map(|row| render_row(row)));
                if !table.primary_key.is_empty()
                    && connection.query(&key_faults(name, &table.primary_key))?.rows != [[Value::Int(0)]]
                {
                    bail!("data_schema.yaml: the primary key of `{name}` repeats or is NULL");
                }
            }
            Ok(Digest::of_parts(parts))
        })?
    }
}

/// One thread a query, so that sums and ties come out the same every time.
fn open(path: &Path, sandbox: Option<Sandbox>) -> Result<Box<dyn Database>, EngineError> {
    DuckDb::default().open(&OpenOptions {
        single_threaded: true,
        storage: Storage::File { path: path.to_owned(), read_only: sandbox.is_some() },
        sandbox,
        ..OpenOptions::default()
    })
}
