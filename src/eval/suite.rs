//! A suite: a folder in `benchmarks/` with a dataset, questions and their solutions.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Episode, Schema,
    manifest::{Manifest, TaskEntry},
    sections::{Section, sections},
    snippets::Snippets,
};
use crate::{
    backend::Effects,
    cache::{Cache, Found},
    featureql,
    slt::{Step, WrittenTable},
    text, written,
};

pub const SUITES_FOLDER: &str = "benchmarks";

/// What the model starts with: FeatureQL with an empty catalog, FeatureQL with the suite's features, or DuckDB's SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Scratch,
    Prebuilt,
    Sql,
}

impl Profile {
    pub const ALL: [Profile; 3] = [Profile::Scratch, Profile::Prebuilt, Profile::Sql];

    pub fn name(self) -> &'static str {
        ["scratch", "prebuilt", "sql"][self as usize]
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Debug)]
pub struct Suite {
    pub name: String,
    /// The SQL that builds the data.
    pub dataset: Vec<String>,
    pub health: Option<String>,
    /// For each profile that the suite has, the FeatureQL that fills its catalog. `scratch` and `sql` always exist.
    pub profiles: BTreeMap<Profile, Vec<String>>,
    pub schema: Schema,
    pub notes: String,
    /// By id.
    pub tasks: IndexMap<String, Task>,
    pub episodes: Vec<Episode>,
}

#[derive(Debug)]
pub struct Task {
    pub id: String,
    pub title: String,
    pub question: String,
    pub hint: Option<String>,
    pub difficulty: Option<u8>,
    /// The one SQL schema that it is about, in a suite of many databases.
    pub database: Option<String>,
    pub tags: Vec<String>,
    /// The `sql` one is always there.
    pub solutions: BTreeMap<Profile, Solution>,
}

#[derive(Debug)]
pub struct Solution {
    pub snippet: String,
    /// `file:line`.
    pub place: String,
    pub text: String,
    pub table: Option<WrittenTable>,
}

impl Task {
    /// The query that says which rows are right.
    pub fn oracle_sql(&self) -> &str {
        &self.solutions[&Profile::Sql].text
    }
}

/// Refuses a name that could not be a file's.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.chars().all(fits);
    ensure!(is_plain, "`{name}` cannot name {what}; use letters, digits, `_`, `-` and `.`");
    Ok(())
}

impl Suite {
    /// By its name, or by its folder as a shell completes it.
    pub fn load(name: &str, cache: &Cache) -> Result<Suite> {
        let name = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        check_name("a suite", name)?;
        let folder = format!("{SUITES_FOLDER}/{name}");
        let optional = |file: &str| {
            let path = format!("{folder}/{file}");
            let text = matches!(cache.files.look(&path)?, Found::File(_)).then(|| cache.read_text(&path));
            anyhow::Ok((text.transpose()?, path))
        };
        let (Some(yaml), path) = optional("benchmark.yaml")? else {
            let others = cache.files.list(&format!("{SUITES_FOLDER}/*/benchmark.yaml")).unwrap_or_default();
            let others = text::suggest(name, others.iter().filter_map(|path| path.split('/').nth(1)));
            bail!("unknown suite `{name}`: there is no {folder}/benchmark.yaml{others}");
        };
        let manifest: Manifest = written::yaml(&path, &yaml)?;
        let schema_path = format!("{folder}/context/data_schema.yaml");
        let mut suite = Suite {
            name: name.to_owned(),
            dataset: Vec::new(),
            health: manifest.health.clone(),
            profiles: BTreeMap::new(),
            schema: Schema::parse(&schema_path, &cache.read_text(&schema_path)?)?,
            notes: optional("context/data_notes.md")?
                .0
                .unwrap_or_default()
                .replace("\r\n", "\n")
                .trim()
                .to_owned(),
            tasks: IndexMap::new(),
            episodes: manifest.episodes.clone(),
        };
        let mut snippets = Snippets::in_folder(&folder, cache)?;
        suite.add_tasks(manifest, &mut snippets).and_then(|()| suite.check_episodes()).context(path)?;

        let path = format!("{folder}/questions.md");
        for (task, Section { title, body, .. }) in suite.sections(&path, &cache.read_text(&path)?)? {
            let task = &mut suite.tasks[task];
            (task.question, task.title) = (if body.is_empty() { title.clone() } else { body }, title);
        }
        if let Some(task) = suite.tasks.values().find(|task| task.question.is_empty()) {
            bail!("{path}: there is no section `# {}. Title`", task.id);
        }
        let (hints, path) = optional("hints.md")?;
        for (task, Section { body, .. }) in suite.sections(&path, &hints.unwrap_or_default())? {
            suite.tasks[task].hint = Some(body);
        }
        Ok(suite)
    }

    fn add_tasks(&mut self, manifest: Manifest, snippets: &mut Snippets) -> Result<()> {
        let mut in_dataset = IndexSet::new();
        let steps = snippets.steps(&manifest.dataset, &mut in_dataset).context("`dataset`")?;
        let (features, sql): (Vec<Step>, Vec<Step>) =
            steps.into_iter().filter(writes).partition(|step| step.is_featureql);
        self.dataset = sql.into_iter().map(|step| step.text).collect();
        let mut in_profile = BTreeMap::new();
        for profile in Profile::ALL
            .into_iter()
            .filter(|it| *it != Profile::Prebuilt || manifest.profiles.contains_key(it))
        {
            let (mut done, mut setup) = (in_dataset.clone(), features.clone());
            for name in manifest.profiles.get(&profile).into_iter().flatten() {
                let steps =
                    snippets.steps(name, &mut done).with_context(|| format!("profile `{profile}`"))?;
                setup.extend(steps.into_iter().filter(writes));
                ensure!(
                    setup.iter().all(|step| step.is_featureql),
                    "`{name}` changes the data, which only the dataset may do"
                );
            }
            self.profiles.insert(profile, setup.into_iter().map(|step| step.text).collect());
            in_profile.insert(profile, done);
        }
        for TaskEntry { id, difficulty, database, tags, solutions: names } in manifest.tasks {
            ensure!(TASK_ID.is_match(&id), "the task id `{id}` must be T and a number");
            ensure!(names.contains_key(&Profile::Sql), "task {id} needs a `sql` solution");
            if let Some(database) = &database {
                let has_table =
                    self.schema.tables.keys().any(|table| table.split('.').next() == Some(database));
                ensure!(has_table, "task {id}: data_schema.yaml has no table in `{database}`");
            }
            let mut solutions = BTreeMap::new();
            for (profile, name) in names {
                let done = in_profile
                    .get(&profile)
                    .with_context(|| format!("task {id}: `profiles` has no `{profile}`"))?;
                let solution = solution(name, profile, done.clone(), snippets);
                solutions
                    .insert(profile, solution.with_context(|| format!("task {id}, solution `{profile}`"))?);
            }
            let (title, question) = Default::default();
            let task =
                Task { id: id.clone(), title, question, hint: None, difficulty, database, tags, solutions };
            ensure!(self.tasks.insert(id.clone(), task).is_none(), "there are two tasks {id}");
        }
        ensure!(!self.tasks.is_empty(), "it lists no task");
        Ok(())
    }

    fn check_episodes(&self) -> Result<()> {
        let mut seen = IndexSet::new();
        for Episode { id, tasks } in &self.episodes {
            check_name("an episode", id)?;
            ensure!(
                seen.insert(id) && !self.tasks.contains_key(id),
                "the episode id `{id}` is already taken"
            );
            ensure!(!tasks.is_empty(), "the episode `{id}` has no task");
            if let Some(unknown) = tasks.iter().find(|task| !self.tasks.contains_key(*task)) {
                bail!("the episode `{id}` lists {unknown}, which is no task");
            }
        }
        Ok(())
    }

    /// Each section of questions.md or hints.md, with its task's index.
    fn sections(&self, path: &str, markdown: &str) -> Result<Vec<(usize, Section)>> {
        let with_task = |(id, section): (&str, Section)| {
            let unknown = || format!("{path}:{}: benchmark.yaml has no task {id}", section.line);
            Ok((self.tasks.get_index_of(id).with_context(unknown)?, section))
        };
        sections(path, markdown)?.into_iter().map(with_task).collect()
    }

    /// The indices of the tasks that a task id or an episode id stands for.
    pub fn resolve(&self, id: &str) -> Result<Vec<usize>> {
        if let Some(index) = self.tasks.get_index_of(id) {
            return Ok(vec![index]);
        }
        let known =
            self.episodes.iter().map(|episode| &episode.id).chain(self.tasks.keys()).map(String::as_str);
        let episode = self.episodes.iter().find(|episode| episode.id == id);
        let episode = episode.with_context(|| {
            format!("{} has no task or episode `{id}`{}", self.name, text::suggest(id, known))
        })?;
        Ok(episode.tasks.iter().filter_map(|task| self.tasks.get_index_of(task)).collect())
    }

    /// Each task that these ids stand for, once; all tasks if there are no ids.
    pub fn select(&self, ids: &[String]) -> Result<Vec<usize>> {
        let mut tasks = IndexSet::<usize>::from_iter(if ids.is_empty() { 0..self.tasks.len() } else { 0..0 });
        ids.iter().try_for_each(|id| self.resolve(id).map(|more| tasks.extend(more)))?;
        Ok(tasks.into_iter().collect())
    }
}

static TASK_ID: LazyLock<Regex> = LazyLock::new(|| Regex::new("^T[0-9]+$").expect("a valid pattern"));

fn writes(step: &Step) -> bool {
    if step.is_featureql { featureql::effects(&step.text).writes } else { Effects::of(&step.text).writes }
}

/// Its last query, after whatever the profile does not already provide.
fn solution(
    snippet: String,
    profile: Profile,
    mut done: IndexSet<String>,
    snippets: &mut Snippets,
) -> Result<Solution> {
    let place = snippets.find(&snippet).map(|found| format!("{}:{}", found.file, found.line))?;
    let mut steps = snippets.steps(&snippet, &mut done)?;
    let last = steps
        .iter()
        .rposition(|step| step.is_query)
        .with_context(|| format!("{place}: `{snippet}` has no query"))?;
    steps.truncate(last + 1);
    let query = steps.remove(last);
    steps.retain(writes);
    let may_precede = |step: &Step| step.is_featureql && profile != Profile::Sql;
    ensure!(
        steps.iter().all(may_precede),
        "{place}: `{snippet}` needs changes to the data; make them in the dataset"
    );
    let earlier = steps.iter().map(|step| format!("{}\n;\n", step.text.trim_end().trim_end_matches(';')));
    Ok(Solution { snippet, place, text: earlier.chain([query.text]).collect(), table: query.table })
}
