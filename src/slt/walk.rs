//! Going through records in the order that they run: loops, conditions, variables and `halt`.
//!
//! Examining a test and running it share this, so that they cannot disagree on what it does.

use anyhow::{Result, ensure};

use super::{
    record::{Action, Loop, LoopValues, Record},
    scope::Scope,
};
use crate::backend::UNKNOWN;

pub(super) const MAX_ITERATIONS: i64 = 10_000_000;
pub(super) const MAX_CONCURRENT_ITERATIONS: usize = 2_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// End this iteration.
    Continue,
    /// End the file.
    Stop,
}

pub(super) trait Visitor: Sized {
    fn scope(&mut self) -> &mut Scope;

    /// A record that acts on a database or on the world.
    fn act(&mut self, record: &Record) -> Result<Flow>;

    /// A record that does not apply to this engine.
    fn skipped(&mut self, reason: &str);

    /// A requirement is not met, so the rest of the file is skipped.
    fn unmet(&mut self, reason: String);

    /// The record cannot be carried out at all.
    fn broken(&mut self, record: &Record, error: anyhow::Error);

    /// What SQL's `SET VARIABLE` stored under `name` or `connection:name`.
    fn stored(&mut self, variable: &str) -> Result<Vec<String>>;

    /// Runs `body` once for each iteration, all at the same time.
    fn concurrently(&mut self, iterations: Vec<Vec<(String, String)>>, body: &[Record]) -> Result<Flow>;

    fn walk_all(&mut self, records: &[Record]) -> Flow {
        records.iter().map(|record| self.walk(record)).find(|flow| *flow != Flow::Next).unwrap_or(Flow::Next)
    }

    fn walk(&mut self, record: &Record) -> Flow {
        step(self, record).unwrap_or_else(|error| {
            self.broken(record, error);
            Flow::Stop
        })
    }

    /// One iteration of a loop.
    fn iterate(&mut self, values: Vec<(String, String)>, body: &[Record]) -> Flow {
        let outer = self.scope().loops.len();
        self.scope().loops.extend(values);
        let flow = self.walk_all(body);
        self.scope().loops.truncate(outer);
        if flow == Flow::Stop { Flow::Stop } else { Flow::Next }
    }
}

fn step(visitor: &mut impl Visitor, record: &Record) -> Result<Flow> {
    if let Some(reason) = &record.skip {
        if matches!(record.action, Action::Sql(_) | Action::Shell(_)) {
            visitor.skipped(reason);
        }
        return Ok(Flow::Next);
    }
    if !visitor.scope().admits(&record.conditions)? {
        return Ok(Flow::Next);
    }
    let (name, value) = match &record.action {
        Action::Loop(inner) => return repeat(visitor, inner),
        // With a condition on a value that is not known yet, the rest may still run.
        Action::Continue | Action::Halt
            if visitor.scope().loops.iter().any(|(_, value)| value.contains(UNKNOWN)) =>
        {
            return Ok(Flow::Next);
        }
        Action::Continue => return Ok(Flow::Continue),
        Action::Halt => return Ok(Flow::Stop),
        Action::RequireVariable { name, value: wanted } => match visitor.scope().environment_variable(name) {
            Some(value) if wanted.as_ref().is_none_or(|wanted| *wanted == value) => (name, value),
            _ => {
                visitor.unmet(format!("require-env {name}"));
                return Ok(Flow::Stop);
            }
        },
        Action::Define { name, value, from_environment } => {
            let inherited = from_environment.then(|| visitor.scope().environment_variable(name)).flatten();
            let value = match (inherited, stored_variable(value)) {
                (Some(inherited), _) => inherited,
                (None, Some(variable)) => visitor.stored(variable)?.join(", "),
                (None, None) => visitor.scope().fill(value, false)?.into_owned(),
            };
            (name, value)
        }
        _ => return visitor.act(record),
    };
    visitor.scope().variables.insert(name.clone(), value);
    Ok(Flow::Next)
}

fn stored_variable(word: &str) -> Option<&str> {
    word.strip_prefix("<variable:")?.strip_suffix('>')
}

fn repeat(visitor: &mut impl Visitor, Loop { names, values, concurrent, body }: &Loop) -> Result<Flow> {
    let words: Box<dyn Iterator<Item = String>> = match values {
        LoopValues::Range(from, to) => {
            ensure!(
                to.saturating_sub(*from) <= MAX_ITERATIONS,
                "a loop may run at most {MAX_ITERATIONS} times"
            );
            // DuckDB's runner checks the bound after the first iteration.
            Box::new((*from..(*to).max(from.saturating_add(1))).map(|index| index.to_string()))
        }
        LoopValues::Words(written) => {
            let mut words = Vec::new();
            for word in written {
                match stored_variable(word) {
                    Some(variable) => words.extend(visitor.stored(variable)?),
                    None => words.push(visitor.scope().fill_loops(word).into_owned()),
                }
            }
            Box::new(words.into_iter())
        }
    };
    let iterations = words.map(|word| {
        let values: Vec<&str> = match names.len() {
            count if count == 1 || word.contains(UNKNOWN) => vec![&word; count],
            _ => word.split(',').collect(),
        };
        ensure!(
            values.len() == names.len(),
            "`{word}` does not give one value for each of {}",
            names.join(",")
        );
        Ok(names.iter().cloned().zip(values.into_iter().map(str::to_owned)).collect::<Vec<_>>())
    });
    if *concurrent {
        let iterations = iterations.take(MAX_CONCURRENT_ITERATIONS + 1).collect::<Result<Vec<_>>>()?;
        ensure!(
            iterations.len() <= MAX_CONCURRENT_ITERATIONS,
            "a concurrent loop may run at most {MAX_CONCURRENT_ITERATIONS} times"
        );
        return visitor.concurrently(iterations, body);
    }
    for values in iterations {
        if visitor.iterate(values?, body) == Flow::Stop {
            return Ok(Flow::Stop);
        }
    }
    Ok(Flow::Next)
}
