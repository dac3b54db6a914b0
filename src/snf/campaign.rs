//! A sql2fql campaign's nodes: for each model and task, two hops that are each graded on the oracle's rows.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::{Table, Tag, Translated, persist::add_persist};
use crate::{
    cache::{Cache, Digest, Found},
    eval::{
        ATTEMPT_SUFFIX, Campaign, Entrant, Exam, Grade, Graded, Grader, Oracle, Overruns, Profile, REFERENCE,
        Submission, Task, add_report, code_blocks, describe_model, details_of, entrants, outcome_of_error,
        outcome_with, repeated,
    },
    graph::{Context, Edge, Job, Key, Outcome, Waiting, block_on},
    llm::{Budget, Conversation, Model, Tool, ToolResult, Toolbox},
    manual::Manual,
};

/// The model that is the rule-based translator.
pub const BUILTIN: &str = "builtin";
/// A project's own cards here replace the built-in ones.
const CARDS_FOLDER: &str = "docs/sql2fql";
const RULES_CARD: &str = "sql2fql_rules";
const INSTRUCTIONS: [&str; 2] = [
    "Rewrite the DuckDB query in Spine Normal Form (SNF). It must give the same rows, with the same columns in the \
     same order, on any data that fits the schema. Answer with the SQL in one fenced code block.",
    "Translate the SNF query to FeatureQL. It must give the same rows, with the same columns in the same order. Do \
     not use SQL(...), BIND_SQL(...) or /* SQL */. Answer with the FeatureQL in one fenced code block.",
];

/// What all hops of a campaign share.
struct Setting {
    campaign: Campaign,
    grader: Arc<Grader>,
    tables: Vec<Table>,
    schema_digest: Digest,
    /// By name.
    cards: IndexMap<String, String>,
}

struct Hop {
    setting: Arc<Setting>,
    /// `None` for `builtin`.
    model: Option<Arc<Model>>,
    task: usize,
    cards: Vec<String>,
    /// For hop 2, the id of hop 1.
    first: Option<String>,
    /// All but the grade, the answer and the usage.
    result: Graded,
    overruns: Overruns,
}

#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    result: Graded,
    #[serde(rename = "_messages")]
    messages: Vec<Json>,
}

/// A hop is one question and one answer.
struct NoTools;

impl Toolbox for NoTools {
    fn tools(&self) -> Vec<Tool> {
        Vec::new()
    }

    fn call(&mut self, name: &str, _: &Map<String, Json>) -> ToolResult {
        Ok(format!("there is no tool named {name}"))
    }
}

fn card(name: &str, cache: &Cache) -> Result<String> {
    let path = format!("{CARDS_FOLDER}/{name}.md");
    if matches!(cache.files.look(&path)?, Found::File(_)) {
        return Ok(cache.read_text(&path)?.replace("\r\n", "\n"));
    }
    let page = Manual::built_in().pages.iter().find(|page| page.tags.contains(&name));
    Ok(page.map(|page| page.body.to_owned()).unwrap_or_default())
}

/// Tasks outside the fragment are left out.
pub fn add_campaign(exam: &mut Exam, campaign: Campaign, budget: Budget, cache: &Cache) -> Result<()> {
    let grader = exam.grader.clone();
    let suite = grader.dataset.suite.clone();
    let tables = Table::all_in(&suite.schema);
    let tagged =
        |task: usize| (task, super::tags(suite.tasks[task].oracle_sql(), &tables).unwrap_or_default());
    let mut tasks: Vec<(usize, BTreeSet<Tag>)> =
        suite.select(&campaign.tasks)?.into_iter().map(tagged).collect();
    tasks.retain(|(_, tags)| !tags.contains(&Tag::FragmentLimit));
    let cards_of = |tags: &BTreeSet<Tag>| -> Vec<String> {
        [RULES_CARD.to_owned()].into_iter().chain(tags.iter().map(|tag| tag.card())).collect()
    };
    let used = cards_of(&tasks.iter().flat_map(|(_, tags)| tags).copied().collect());
    let cards =
        used.into_iter().map(|name| Ok((name.clone(), card(&name, cache)?))).collect::<Result<_>>()?;
    let schema_digest = Digest::of(&serde_json::to_string(&suite.schema)?);
    let setting = Arc::new(Setting { campaign, grader, tables, schema_digest, cards });
    let (campaign, mut hops) = (&setting.campaign, Vec::new());
    let has_reference = campaign.models.iter().any(|spec| spec.is_built_in(REFERENCE));
    ensure!(!has_reference, "`{REFERENCE}` has no SNF to submit; use `{BUILTIN}`");
    campaign.check_size(2 * tasks.len())?;
    for Entrant { label, model, policy } in entrants(exam, campaign, budget, BUILTIN)? {
        for (repeat, (task, tags)) in
            (1..=campaign.repeats.get() as u32).flat_map(|n| tasks.iter().map(move |it| (n, it)))
        {
            let (mut first, mut needs) = (None, vec![(Edge::Needs, exam.oracle(*task))]);
            for hop in [1, 2] {
                let suffix = if model.is_some() { ATTEMPT_SUFFIX } else { "" };
                let name = format!("{label}/{}/hop{hop}{suffix}", repeated(&suite.tasks[*task].id, repeat));
                let mut result = Graded::new(&suite.tasks[*task], &label, "sql2fql", repeat, &name);
                (result.hop, result.tags) = (Some(hop), tags.iter().map(|tag| tag.name()).collect());
                let (setting, cards, first) = (setting.clone(), cards_of(tags), first.replace(name.clone()));
                let mut node = exam.node(
                    "hop",
                    &name,
                    Hop {
                        setting,
                        model: model.clone(),
                        task: *task,
                        cards,
                        first,
                        result,
                        overruns: Overruns::default(),
                    },
                );
                node.policy = policy.clone();
                let node = exam.add(node, needs.clone());
                needs.push((Edge::Needs, node));
                hops.push(node);
            }
        }
    }
    add_report(exam, campaign, &hops, &[])?;
    let namespace = campaign.persist.as_deref().filter(|_| !exam.is_rehearsal);
    namespace.map_or(Ok(()), |namespace| add_persist(exam, &campaign.name, namespace, &hops))
}

impl Hop {
    fn task(&self) -> &Task {
        &self.setting.grader.dataset.suite.tasks[self.task]
    }

    fn profile(&self) -> Profile {
        if self.first.is_none() { Profile::Sql } else { Profile::Scratch }
    }

    /// All of the prompt but hop 1's answer. The task's question is never in it.
    fn background(&self) -> String {
        let (suite, task) = (&self.setting.grader.dataset.suite, self.task());
        let cards: Vec<&str> = self.cards.iter().map(|name| self.setting.cards[name].as_str()).collect();
        let schema = suite.schema.within(task.database.as_deref()).to_prompt();
        let (cards, notes, sql) = (cards.join("\n\n"), &suite.notes, task.oracle_sql());
        format!(
            "{cards}\n\n# Schema\n\n{schema}\n# Notes on the data\n\n{notes}\n\n# The query\n\n```sql\n{sql}\n```"
        )
    }

    fn by_rule(&self, snf: Option<&str>) -> Translated<String> {
        let tables = &self.setting.tables;
        snf.map_or_else(
            || super::to_snf(self.task().oracle_sql(), tables),
            |snf| super::to_featureql(snf, tables),
        )
    }

    fn grade(&self, answer: &str, oracle: Oracle, context: &Context) -> Result<Grade> {
        // A task's own solution may need raw SQL; a translation never may.
        let oracle = Oracle { escapes: Vec::new(), ..oracle };
        let submission = Submission { text: answer.to_owned(), catalog: None };
        let grade = self.setting.grader.grade(
            &oracle,
            self.profile(),
            &submission,
            &self.overruns,
            context.cancel,
        )?;
        if self.first.is_some() || !grade.correct {
            return Ok(grade);
        }
        let faults = match super::check(answer, Some(self.task().oracle_sql()), &self.setting.tables) {
            Ok(violations) if violations.is_empty() => return Ok(grade),
            Ok(violations) => violations.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
            Err(refusal) => refusal.0,
        };
        Ok(Grade::wrong(format!("the rows are right, but it is not in SNF: {faults}")))
    }

    async fn take(&self, context: &Context<'_>) -> Result<Outcome> {
        let oracle = Oracle::of(self.task(), context)?;
        let mut result = Graded { flags: oracle.flags.clone(), ..self.result.clone() };
        let first: Option<Graded> = self.first.as_ref().map(|id| details_of(context, id)).transpose()?;
        if first.as_ref().is_some_and(|first| !first.correct) {
            return outcome_with(&Graded {
                blocked: true,
                ..result.with(Grade::wrong("blocked: hop 1 failed"))
            });
        }
        let (snf, mut messages) = (first.and_then(|first| first.answer), Vec::new());
        let answer = match &self.model {
            None => self.by_rule(snf.as_deref()).map_err(|refusal| format!("refused: {refusal}")),
            Some(model) => {
                let instruction = INSTRUCTIONS[usize::from(snf.is_some())];
                let mut conversation =
                    Conversation::new(model, instruction, self.setting.campaign.limits(), context.cancel);
                conversation.repeat = result.repeat;
                let mut question = self.background();
                question.extend(snf.map(|snf| format!("\n\n# Its SNF\n\n```sql\n{snf}\n```")));
                if let Err(error) = conversation.ask(&question, &mut NoTools, &mut |_| {}).await {
                    return Ok(outcome_of_error(error));
                }
                let code = code_blocks(conversation.answer()).pop().map(|(_, code)| code.to_owned());
                (result.usage, messages) = (conversation.usage, conversation.messages);
                code.ok_or_else(|| "no answer: the last message has no code block".to_owned())
            }
        };
        let grade = answer
            .as_ref()
            .map_or_else(|lack| Ok(Grade::wrong(lack)), |text| self.grade(text, oracle, context))?;
        result.answer = answer.ok();
        outcome_with(&Details { result: result.with(grade), messages })
    }
}

impl Job for Hop {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let Setting { campaign, grader, .. } = &*self.setting;
        grader.describe(self.profile(), key);
        self.overruns.describe(key);
        key.define("the task's labels", serde_json::to_vec(&self.result)?);
        key.define("the oracle's SQL", self.task().oracle_sql());
        if let Some(model) = &self.model {
            describe_model(model, campaign.limits(), self.result.repeat, key);
            key.define("the prompt", self.background());
        }
        key.define("data_schema.yaml", self.setting.schema_digest);
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        block_on(self.take(context))
    }

    fn start<'a>(&'a self, context: &'a Context) -> Waiting<'a, Result<Outcome>> {
        Box::pin(self.take(context))
    }
}
