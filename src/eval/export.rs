//! A suite's package: what a subject may see, apart from what only a grader may.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use serde_json::json;

use super::{Exam, Grader, Oracle, Profile, Suite, outcome_with, write_file};
use crate::{
    graph::{Context, Edge, Job, Key, Outcome},
    rows::{Row, Value},
};

pub const PACKAGES_FOLDER: &str = "out/packages";

/// The package is written only if every task's solutions agree.
pub fn add_export(exam: &mut Exam) {
    let suite = exam.grader.dataset.suite.clone();
    let oracles: Vec<_> = (0..suite.tasks.len()).map(|task| (Edge::Needs, exam.oracle(task))).collect();
    let mut node = exam.node("export", &format!("{}/package", suite.name), Export(exam.grader.clone()));
    node.outputs = vec![format!("{PACKAGES_FOLDER}/{}/", suite.name)];
    exam.add(node, oracles);
}

/// Each file's path and text.
fn subject(suite: &Suite) -> Result<Vec<(String, String)>> {
    let script = |texts: &[String]| {
        texts.iter().map(|text| format!("{};\n\n", text.trim_end().trim_end_matches(';'))).collect()
    };
    let (mut questions, mut hints, mut tasks) = (String::new(), String::new(), Vec::new());
    for task in suite.tasks.values() {
        let section = |body: &str| format!("# {}. {}\n\n{body}\n\n", task.id, task.title);
        questions += &section(&task.question);
        hints.extend(task.hint.as_deref().map(section));
        tasks.push(json!({"id": task.id, "difficulty": task.difficulty, "database": task.database, "tags": task.tags}));
    }
    let index = json!({"suite": suite.name, "tasks": tasks, "episodes": suite.episodes});
    let mut files = vec![
        ("tasks.json".to_owned(), format!("{index:#}\n")),
        ("questions.md".to_owned(), questions),
        ("hints.md".to_owned(), hints),
        ("context/data_schema.yaml".to_owned(), serde_yaml::to_string(&suite.schema)?),
        ("context/data_notes.md".to_owned(), format!("{}\n", suite.notes)),
        ("dataset.sql".to_owned(), script(&suite.dataset)),
    ];
    let profiles = suite.profiles.iter().filter(|(_, setup)| !setup.is_empty());
    files.extend(profiles.map(|(profile, setup)| (format!("profiles/{profile}.fql"), script(setup))));
    Ok(files)
}

struct Export(Arc<Grader>);

impl Job for Export {
    fn describe(&self, key: &mut Key) -> Result<()> {
        subject(&self.0.dataset.suite)?.iter().for_each(|(path, text)| key.define(path, text));
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let (suite, folder) = (&self.0.dataset.suite, &context.node.outputs[0]);
        subject(suite)?
            .iter()
            .try_for_each(|(path, text)| write_file(&format!("{folder}subject/{path}"), text))?;
        for task in suite.tasks.values() {
            let Oracle { flags, expected, .. } = Oracle::of(task, context)?;
            let cells = |row: &Row| row.iter().map(Value::to_json).collect::<Vec<_>>();
            let rows: Vec<_> =
                expected.iter().take(1).flatten().flat_map(|expected| expected.rows().map(cells)).collect();
            let solutions: BTreeMap<&Profile, &String> =
                task.solutions.iter().map(|(profile, it)| (profile, &it.text)).collect();
            let oracle = json!({"task": task.id, "solutions": solutions, "rows": rows, "flags": flags});
            write_file(&format!("{folder}oracle/{}.json", task.id), &format!("{oracle:#}\n"))?;
        }
        outcome_with(&json!({"package": folder, "tasks": suite.tasks.len()}))
    }
}
