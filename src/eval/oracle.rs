//! A task's right answers: what its SQL solution gives, once its other solutions are seen to agree.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Grader, Profile, Solution, Submission, Task, details_of, expected_of, ordering::expected_with_width,
    outcome_with, shared_database::Overrun,
};
use crate::{
    graph::{Context, Job, Key, Outcome},
    rows::{Expected, Table, diff_lines, render_row, rows_match},
};

/// The details of a task's oracle node.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Oracle {
    /// What makes the task a poor test.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// On the data and then on each variant; `None` where the oracle's own SQL fails.
    #[serde(rename = "_expected")]
    pub expected: Vec<Option<Expected>>,
    /// The profiles whose own solution uses raw SQL.
    #[serde(rename = "_escapes")]
    pub escapes: Vec<Profile>,
}

pub(super) fn oracle_id(task: &Task) -> String {
    format!("{} oracle", task.id)
}

impl Oracle {
    /// For a node that needs [`super::Exam::oracle`].
    pub fn of(task: &Task, context: &Context) -> Result<Oracle> {
        details_of(context, &oracle_id(task))
    }
}

pub(super) struct RunSolutions(pub Arc<Grader>, pub usize);

fn blame(solution: &Solution, error: anyhow::Error) -> anyhow::Error {
    error.context(format!("{}: `{}`", solution.place, solution.snippet))
}

fn agrees(expected: &Expected, table: &Table) -> Result<()> {
    let checked = expected.check(table.columns.len(), &table.rows);
    checked.map_err(|it| anyhow!("it disagrees with the SQL solution: {}\n{}", it.reason, it.diff))
}

fn is_as_written(solution: &Solution, table: &Table) -> Result<()> {
    let Some(written) = &solution.table else { return Ok(()) };
    let actual = || table.rows.iter().map(|row| render_row(row)).collect::<Vec<_>>();
    ensure!(
        rows_match(&written.lines, &table.rows, written.ordered),
        "its rows are not its expected table\n{}",
        diff_lines(&written.lines, &actual())
    );
    Ok(())
}

/// A solution that fails on a variant only earns a flag, unless the machine's load may be why.
fn unless_overrun<T>(solution: &Solution, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is::<Overrun>() => Err(blame(solution, error)),
        result => Ok(result.ok()),
    }
}

impl RunSolutions {
    fn task(&self) -> &Task {
        &self.0.dataset.suite.tasks[self.1]
    }

    fn answer(
        &self,
        variant: usize,
        profile: Profile,
        context: &Context,
    ) -> Result<Result<(Table, Option<&'static str>)>> {
        let submission = Submission { text: self.task().solutions[&profile].text.clone(), catalog: None };
        self.0.run(variant, profile, &submission, context.node.policy.timeout, context.cancel)
    }

    fn on_the_data(&self, context: &Context) -> Result<(Oracle, usize)> {
        let (task, cancel, mut oracle) = (self.task(), context.cancel, Oracle::default());
        let (mut own, expected) = (self.0.dataset.database(0, cancel)?)
            .with(context.node.policy.timeout, cancel, |it| expected_of(task.oracle_sql(), it))?
            .map_err(|error| blame(&task.solutions[&Profile::Sql], error))?;
        for (&profile, solution) in &task.solutions {
            let answered = match profile {
                Profile::Sql => Ok((std::mem::take(&mut own), None)),
                _ => self.answer(0, profile, context)?,
            };
            let checked = answered.and_then(|(table, escape)| {
                oracle.escapes.extend(escape.map(|_| profile));
                is_as_written(solution, &table).and_then(|()| agrees(&expected, &table))
            });
            checked.map_err(|error| blame(solution, error))?;
        }
        oracle
            .flags
            .extend(expected.is_vacuous().then(|| "its answer is empty, or only 0 or NULL".to_owned()));
        oracle.flags.extend(expected.cuts_a_tie().then(|| "its LIMIT cuts through a tie".to_owned()));
        let width = expected.width;
        oracle.expected.push(Some(expected));
        Ok((oracle, width))
    }

    fn add_variant(
        &self,
        oracle: &mut Oracle,
        variant: usize,
        width: usize,
        context: &Context,
    ) -> Result<()> {
        let (task, cancel) = (self.task(), context.cancel);
        let ran =
            self.0.dataset.database(variant, cancel)?.with(context.node.policy.timeout, cancel, |it| {
                expected_with_width(task.oracle_sql(), width, it)
            })?;
        let expected = unless_overrun(&task.solutions[&Profile::Sql], ran)?;
        if let Some(expected) = &expected {
            for (&profile, solution) in task.solutions.iter().filter(|(profile, _)| **profile != Profile::Sql)
            {
                let checked =
                    self.answer(variant, profile, context)?.and_then(|(table, _)| agrees(expected, &table));
                if unless_overrun(solution, checked)?.is_none() {
                    oracle.flags.push(format!("its {profile} solution is wrong on data variant {variant}"));
                }
            }
        } else {
            oracle.flags.push(format!("its SQL fails on data variant {variant}, which is left out"));
        }
        oracle.expected.push(expected);
        Ok(())
    }
}

impl Job for RunSolutions {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let dataset = &self.0.dataset;
        key.define("the number of variants", dataset.variants().to_le_bytes());
        for (profile, solution) in &self.task().solutions {
            dataset.suite.profiles[profile].iter().for_each(|text| key.define("a profile", text));
            key.define(&format!("the {profile} solution"), &solution.text);
            key.define(&format!("the {profile} solution's table"), format!("{:?}", solution.table));
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let (mut oracle, width) = self.on_the_data(context)?;
        (1..=self.0.dataset.variants())
            .try_for_each(|variant| self.add_variant(&mut oracle, variant, width, context))?;
        outcome_with(&oracle)
    }
}
