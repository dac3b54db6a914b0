//! What a model is told, and how its answer is found in what it says.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use minijinja::{Environment, UndefinedBehavior, syntax::SyntaxConfig};
use regex::Regex;
use serde_json::{Value as Json, json};

use super::{Profile, PromptFiles, Schema, Suite, Task};
use crate::cache::{Cache, Digest};

pub(super) struct Prompts {
    templates: Environment<'static>,
    pub digest: Digest,
}

impl Prompts {
    pub fn load(files: &PromptFiles, cache: &Cache) -> Result<Prompts> {
        let (mut templates, mut sources) = (Environment::new(), Vec::new());
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
        for (name, file, built_in) in [
            ("system", &files.system, include_str!("prompts/system.jinja")),
            ("task", &files.task, include_str!("prompts/task.jinja")),
        ] {
            let source =
                file.as_ref().map_or_else(|| Ok(built_in.to_owned()), |path| cache.read_text(path))?;
            sources.push(source.replace("\r\n", "\n"));
            templates
                .add_template_owned(name, source.replace("\r\n", "\n"))
                .with_context(|| file.clone().unwrap_or_default())?;
        }
        Ok(Prompts { templates, digest: Digest::of_parts(sources) })
    }

    /// `name` is `system` or `task`.
    pub fn render(&self, name: &str, variables: &Json) -> Result<String> {
        let rendered = self.templates.get_template(name)?.render(minijinja::value::Serde(variables));
        Ok(rendered.map_err(|error| anyhow!("the {name} prompt: {error}"))?.trim().to_owned())
    }
}

/// All that a template sees, apart from `namespaces`. No solution is among it.
pub(super) fn variables(
    suite: &Suite,
    profile: Profile,
    tasks: &[&Task],
    hints: bool,
    tools: &[String],
) -> Json {
    let tables = tasks.iter().flat_map(|task| suite.schema.within(task.database.as_deref()).tables).collect();
    let shown = |task: &&Task| json!({"id": task.id, "title": task.title, "question": task.question, "hint": task.hint.as_ref().filter(|_| hints)});
    json!({
        "suite": suite.name,
        "profile": profile,
        "language": if profile == Profile::Sql { "DuckDB SQL" } else { "FeatureQL" },
        "schema": Schema { tables }.to_prompt(),
        "notes": suite.notes,
        "tools": tools,
        "tasks": tasks.iter().map(shown).collect::<Json>(),
    })
}

/// Each fenced code block of a message, with the text that leads up to it.
pub fn code_blocks(message: &str) -> Vec<(&str, &str)> {
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?is)(.*?)```+(?:[\w+-]*[ \t]*\r?\n|(?:sql|featureql) )?(.*?)```+")
            .expect("a valid pattern")
    });
    let blocks = BLOCK
        .captures_iter(message)
        .map(|block| block.extract())
        .map(|(_, [lead, code])| (lead, code.trim()));
    blocks.filter(|(_, code)| !code.is_empty()).collect()
}

/// The answer to each of `ids`: the last block for one task, and for several the block under each id.
pub(super) fn answers_in<'m>(message: &'m str, ids: &[&str]) -> Vec<Option<&'m str>> {
    let (blocks, mut answers) = (code_blocks(message), vec![None; ids.len()]);
    let named = |text: &str| {
        text.rsplit(|letter: char| !letter.is_alphanumeric())
            .find_map(|word| ids.iter().position(|id| *id == word))
    };
    for (place, (lead, code)) in blocks.iter().enumerate() {
        let in_turn = (ids.len() == 1).then_some(0).or((blocks.len() == ids.len()).then_some(place));
        if let Some(task) = code
            .lines()
            .next()
            .filter(|line| line.starts_with("--"))
            .and_then(named)
            .or_else(|| named(lead))
            .or(in_turn)
        {
            answers[task] = Some(*code);
        }
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::answers_in;

    #[test]
    fn answers_are_paired_with_tasks_by_id() {
        assert_eq!(answers_in("Try\n```sql\nA\n```\nor rather ```SELECT 1```", &["T1"]), [Some("SELECT 1")]);
        assert_eq!(
            answers_in("T10:\n```\nB\n```\n**T1**\n```sql\nA\n```", &["T1", "T10"]),
            [Some("A"), Some("B")]
        );
        assert_eq!(answers_in("T2\n```\nB\n```", &["T1", "T2"]), [None, Some("B")]);
        assert_eq!(answers_in("SELECT 1", &["T1"]), [None]);
    }
}
