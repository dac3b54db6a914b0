//! One conversation with a model, and the score of each task that was asked in it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{
    Campaign, Grade, Graded, Grader, Oracle, Overruns, Profile, Submission, Task, Thread, Workbench,
    describe_model, details_of,
    exam::data_digest,
    outcome_with,
    prompts::{Prompts, answers_in, variables},
};
use crate::{
    cache::Digest,
    graph::{Context, Job, Key, Outcome, Status, Waiting, block_on},
    llm::{self, Conversation, Ending, Event, Model, Usage},
    slt::Tools,
};

/// What the attempts of one campaign under one profile share.
pub(super) struct Setting {
    pub campaign: Arc<Campaign>,
    pub grader: Arc<Grader>,
    pub profile: Profile,
    pub prompts: Arc<Prompts>,
    pub tools: Vec<String>,
    pub built_in: &'static dyn Tools,
    /// Of the data notes.
    pub notes: Digest,
}

pub(super) struct Attempt {
    pub setting: Arc<Setting>,
    /// `None` for `reference`.
    pub model: Option<Arc<Model>>,
    pub tasks: Vec<usize>,
    pub repeat: u32,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    /// Or why there is none.
    submission: Result<Submission, String>,
    usage: Usage,
}

#[derive(Deserialize)]
struct Answers {
    #[serde(rename = "_answers")]
    by_task: IndexMap<String, Answer>,
}

/// A request that was never sent blocks its node; one that went wrong fails it. Neither is cached or scored.
pub fn outcome_of_error(error: llm::Error) -> Outcome {
    Outcome::with(
        if matches!(error, llm::Error::NotSent(_)) { Status::Blocked } else { Status::Fail },
        error.to_string(),
    )
}

impl Attempt {
    fn tasks(&self) -> Vec<&Task> {
        self.tasks.iter().map(|task| &self.setting.grader.dataset.suite.tasks[*task]).collect()
    }

    fn submit_solutions(&self) -> Result<Outcome> {
        let answer = |task: &&Task| {
            let submission =
                Submission { text: task.solutions[&self.setting.profile].text.clone(), catalog: None };
            (task.id.clone(), Answer { submission: Ok(submission), usage: Usage::default() })
        };
        outcome_with(&json!({"_answers": self.tasks().iter().map(answer).collect::<IndexMap<_, _>>()}))
    }

    async fn converse(&self, model: &Model, context: &Context<'_>) -> Result<Outcome> {
        let Setting { campaign, grader, profile, prompts, tools, built_in, .. } = &*self.setting;
        let (tasks, cancel) = (self.tasks(), context.cancel);
        let features = grader.dataset.catalog(*profile, cancel)?.features();
        let namespaces: IndexSet<&str> =
            features.filter_map(|feature| Some(feature.name.rsplit_once('.')?.0)).collect();
        let render = |name, tasks: &[&Task]| {
            let mut variables = variables(&grader.dataset.suite, *profile, tasks, campaign.hints, tools);
            variables["namespaces"] = json!(namespaces);
            prompts.render(name, &variables)
        };
        let mut workbench =
            Workbench::new(grader, *profile, tools, *built_in, data_digest(context)?, cancel)?;
        let at_once = if campaign.thread == Thread::Together { tasks.len() } else { 1 };
        let mut limits = campaign.limits();
        limits.steps = limits.steps.saturating_mul(at_once);
        limits.tokens = limits.tokens.map(|tokens| tokens.saturating_mul(at_once as u64));
        let mut conversation = Conversation::new(model, &render("system", &tasks)?, limits, cancel);
        conversation.repeat = self.repeat;
        let (mut answers, mut providers) = (IndexMap::new(), IndexSet::new());
        for asked in tasks.chunks(at_once) {
            let ids: Vec<&str> = asked.iter().map(|task| task.id.as_str()).collect();
            workbench.open = ids.iter().map(|id| (*id, None)).collect();
            let mut observe = |event: Event| {
                if let Event::Replied(reply) = event {
                    providers.extend(reply.provider.clone());
                }
            };
            let lack = match conversation.ask(&render("task", asked)?, &mut workbench, &mut observe).await {
                Err(error) => return Ok(outcome_of_error(error)),
                Ok(Ending::OutOfSteps) => "no answer within `max_steps`",
                Ok(Ending::OutOfTokens) => "no answer within `max_tokens`",
                Ok(Ending::Replied | Ending::Done) => {
                    "no answer: nothing was submitted, and the last message has no code block"
                }
            };
            for (task, text) in answers_in(conversation.answer(), &ids).into_iter().enumerate() {
                if let (Some(text), None) = (text, &workbench.open[task]) {
                    workbench.submit(task, text)?;
                }
            }
            let usage = std::mem::take(&mut conversation.usage);
            for (index, (id, submission)) in workbench.open.drain(..).enumerate() {
                let submission = submission.ok_or_else(|| lack.to_owned());
                answers
                    .insert(id, Answer { submission, usage: share(usage, index as u64, ids.len() as u64) });
            }
        }
        outcome_with(
            &json!({"providers": providers, "_answers": answers, "_messages": Json::from(conversation.messages)}),
        )
    }
}

/// One of `parts` nearly equal shares, which add up to the whole.
fn share(usage: Usage, index: u64, parts: u64) -> Usage {
    let split = |total: u64| total / parts + u64::from(index < total % parts);
    Usage {
        requests: split(usage.requests),
        input_tokens: split(usage.input_tokens),
        output_tokens: split(usage.output_tokens),
        reasoning_tokens: split(usage.reasoning_tokens),
        cost: usage.cost / parts as f64,
        latency_ms: usage.latency_ms / parts as f64,
    }
}

impl Job for Attempt {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let Setting { campaign, grader, profile, prompts, tools, built_in, notes } = &*self.setting;
        let Some(model) = &self.model else {
            self.tasks().iter().for_each(|task| {
                key.define(&format!("the solution of {}", task.id), &task.solutions[profile].text)
            });
            return Ok(());
        };
        describe_model(model, campaign.limits(), self.repeat, key);
        grader.describe(*profile, key);
        key.define("the thread", [campaign.thread as u8]);
        key.define("the prompts", prompts.digest);
        key.define("the suite's name", &grader.dataset.suite.name);
        key.define("data_notes.md", notes);
        key.define("the tools", tools.join(" "));
        if *profile != Profile::Sql {
            key.define("the manual", built_in.docs_digest());
        }
        for task in self.tasks() {
            let shown =
                (&task.title, &task.question, task.hint.as_ref().filter(|_| campaign.hints), &task.database);
            key.define(&format!("the question {}", task.id), serde_json::to_vec(&shown)?);
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        block_on(self.start(context))
    }

    fn start<'a>(&'a self, context: &'a Context) -> Waiting<'a, Result<Outcome>> {
        Box::pin(async move {
            match &self.model {
                Some(model) => self.converse(model, context).await,
                None => self.submit_solutions(),
            }
        })
    }

    fn estimate(&self) -> Duration {
        Duration::from_secs(u64::from(self.model.is_some()))
    }
}

pub(super) struct Score {
    pub grader: Arc<Grader>,
    pub profile: Profile,
    pub task: usize,
    /// All but the grade, the answer and the usage.
    pub result: Graded,
    pub overruns: Overruns,
}

impl Job for Score {
    fn describe(&self, key: &mut Key) -> Result<()> {
        self.grader.describe(self.profile, key);
        self.overruns.describe(key);
        key.define("the task's labels", serde_json::to_vec(&self.result)?);
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let task = &self.grader.dataset.suite.tasks[self.task];
        let answers: Answers = details_of(context, &self.result.attempt)?;
        let Answer { submission, usage } = &answers.by_task[&task.id];
        let oracle = Oracle::of(task, context)?;
        let grade = match submission {
            Ok(submission) => {
                self.grader.grade(&oracle, self.profile, submission, &self.overruns, context.cancel)?
            }
            Err(lack) => Grade::wrong(lack),
        };
        let answer = submission.as_ref().ok().map(|submission| submission.text.clone());
        outcome_with(
            &Graded { answer, usage: *usage, flags: oracle.flags, ..self.result.clone() }.with(grade),
        )
    }
}
