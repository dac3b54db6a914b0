//! A campaign's nodes: models x profiles x tasks or episodes x repeats.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;

use super::{
    Campaign, Entrant, Exam, Graded, Overruns, Suite, Thread,
    attempt::{Attempt, Score, Setting},
    entrants,
    prompts::{Prompts, variables},
    repeated,
    report::add_report,
    workbench::{TOOLS, tools_for},
};
use crate::{
    cache::{Cache, Digest},
    graph::Edge,
    llm::Budget,
    slt::Tools,
    text,
};

/// The model that submits the suite's own solutions.
pub const REFERENCE: &str = "reference";
/// The end of the name of a node that holds a conversation.
pub const ATTEMPT_SUFFIX: &str = " attempt";

/// The name and the tasks of each conversation.
fn conversations(campaign: &Campaign, suite: &Suite) -> Result<Vec<(String, Vec<usize>)>> {
    let alone = |task: usize| (suite.tasks[task].id.clone(), vec![task]);
    let selected = suite.select(&campaign.tasks)?;
    if campaign.thread == Thread::PerTask {
        return Ok(selected.into_iter().map(alone).collect());
    }
    let (mut conversations, mut asked) = (Vec::new(), IndexSet::new());
    for episode in
        suite.episodes.iter().filter(|it| campaign.tasks.is_empty() || campaign.tasks.contains(&it.id))
    {
        let mut tasks = suite.resolve(&episode.id)?;
        tasks.retain(|task| asked.insert(*task));
        conversations.extend((!tasks.is_empty()).then(|| (episode.id.clone(), tasks)));
    }
    conversations.extend(selected.into_iter().filter(|task| !asked.contains(task)).map(alone));
    Ok(conversations)
}

pub fn add_campaign(
    exam: &mut Exam,
    campaign: Campaign,
    budget: Budget,
    built_in: &'static dyn Tools,
    cache: &Cache,
) -> Result<()> {
    let (campaign, grader) = (Arc::new(campaign), exam.grader.clone());
    let suite = &*grader.dataset.suite;
    let conversations = conversations(&campaign, suite)?;
    let tasks = || conversations.iter().flat_map(|(_, tasks)| tasks).map(|task| &suite.tasks[*task]);
    campaign.check_size(tasks().count() * campaign.profiles.len())?;
    if let Some(unknown) = campaign.tools.iter().flatten().find(|tool| !TOOLS.contains(&tool.as_str())) {
        bail!("unknown tool `{unknown}`{}", text::suggest(unknown, TOOLS));
    }
    ensure!(campaign.persist.is_none(), "`persist` stores translations; use `rowmake sql2fql run`");
    let translates = campaign.models.iter().any(|spec| spec.is_built_in("builtin"));
    ensure!(!translates, "`builtin` only translates; use `rowmake sql2fql run`");
    let prompts = Arc::new(Prompts::load(&campaign.prompts, cache)?);
    let mut settings = Vec::new();
    for &profile in &campaign.profiles {
        ensure!(suite.profiles.contains_key(&profile), "{} has no `{profile}` profile", suite.name);
        let tools = tools_for(profile, campaign.tools.as_deref());
        // A slip in a template is one error now, and not one for each attempt.
        let mut sample = variables(suite, profile, &Vec::from_iter(tasks().take(1)), campaign.hints, &tools);
        sample["namespaces"] = serde_json::json!([]);
        ["system", "task"].iter().try_for_each(|name| prompts.render(name, &sample).map(drop))?;
        let (campaign, grader, prompts, notes) =
            (campaign.clone(), grader.clone(), prompts.clone(), Digest::of(&suite.notes));
        settings.push(Arc::new(Setting { campaign, grader, profile, prompts, tools, built_in, notes }));
    }
    let (mut attempts, mut scores, is_rehearsal) = (Vec::new(), Vec::new(), exam.is_rehearsal);
    for Entrant { label, model, policy } in entrants(exam, &campaign, budget, REFERENCE)? {
        for setting in &settings {
            let profile = setting.profile;
            if let Some(task) = tasks().find(|task| model.is_none() && !task.solutions.contains_key(&profile))
            {
                bail!("`{REFERENCE}` has nothing to submit: {} has no `{profile}` solution", task.id);
            }
            for (repeat, (id, tasks)) in (1..=campaign.repeats.get() as u32)
                .flat_map(|repeat| conversations.iter().map(move |it| (repeat, it)))
            {
                let name = |id: &str| format!("{label}/{profile}/{}", repeated(id, repeat));
                let attempt_name = name(id) + ATTEMPT_SUFFIX;
                let job =
                    Attempt { setting: setting.clone(), model: model.clone(), tasks: tasks.clone(), repeat };
                let mut node = exam.node("attempt", &attempt_name, job);
                node.policy = policy.clone();
                let attempt = exam.add(node, [(Edge::Needs, exam.dataset)]);
                attempts.push(attempt);
                for &task in tasks.iter().filter(|_| !is_rehearsal) {
                    let result =
                        Graded::new(&suite.tasks[task], &label, profile.name(), repeat, &attempt_name);
                    let node = exam.node(
                        "score",
                        &name(&result.task),
                        Score {
                            grader: grader.clone(),
                            profile,
                            task,
                            result,
                            overruns: Overruns::default(),
                        },
                    );
                    let oracle = exam.oracle(task);
                    scores.push(exam.add(node, [(Edge::Needs, attempt), (Edge::Needs, oracle)]));
                }
            }
        }
    }
    add_report(exam, &campaign, &scores, &attempts)
}
