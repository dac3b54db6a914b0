//! The nodes of `export`, `campaign` and `sql2fql` targets.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Kind, Planner, Target};
use crate::{
    cache::Cache,
    eval::{self, Campaign, Exam, Rules, SUITES_FOLDER, Suite},
    graph::{NodeId, Policy},
    llm::Budget,
    slt::Tools,
    snf,
};

impl Planner<'_> {
    pub(super) fn add_eval_target(&mut self, target: &mut Target) -> Result<Vec<NodeId>> {
        let name = target.fields.text(target.kind.name())?.context("it names no suite or campaign")?;
        if target.kind == Kind::Export {
            return self.add_export(&name, target.name.clone(), &target.policy);
        }
        if !self.can_read([&Campaign::path(&name)]) {
            return Ok(Vec::new());
        }
        let mut campaign = Campaign::load(&name, self.cache)?;
        campaign.min_score = target.fields.take("min_score")?.or(campaign.min_score);
        self.add_campaign(
            target.kind,
            Budget::new(campaign.max_cost),
            campaign,
            target.name.clone(),
            &target.policy,
        )
    }

    /// Loads a suite and has `add` put nodes on it. They wait for the targets that make its files or its data.
    pub fn add_exam(
        &mut self,
        suite: &str,
        rules: Rules,
        target: Arc<str>,
        policy: &Policy,
        add: impl FnOnce(&mut Exam) -> Result<()>,
    ) -> Result<Vec<NodeId>> {
        if !self.can_read([&format!("{SUITES_FOLDER}/{suite}")]) {
            return Ok(Vec::new());
        }
        let suite = Suite::load(suite, self.cache)?;
        let mut exam = Exam::new(&mut self.graph, suite, rules, target, policy, &self.project.data_folder());
        add(&mut exam)?;
        let Exam { dataset, grader, nodes, .. } = exam;
        self.reads(dataset, &grader.dataset.effects().reads.files);
        Ok(nodes)
    }

    pub fn add_export(&mut self, suite: &str, target: Arc<str>, policy: &Policy) -> Result<Vec<NodeId>> {
        self.add_exam(suite, Rules::default(), target, policy, |exam| {
            eval::add_export(exam);
            Ok(())
        })
    }

    /// `kind` is `Campaign` or `Sql2fql`.
    pub fn add_campaign(
        &mut self,
        kind: Kind,
        budget: Budget,
        campaign: Campaign,
        target: Arc<str>,
        policy: &Policy,
    ) -> Result<Vec<NodeId>> {
        let (tools, cache) = (self.pipeline.tools.context("a campaign needs FeatureQL's tools")?, self.cache);
        self.add_exam(&campaign.suite.clone(), campaign.rules(), target, policy, |exam| {
            kind.add_campaign(exam, campaign, budget, tools, cache)
        })
    }
}

impl Kind {
    /// Adds the nodes of a campaign of this kind.
    pub fn add_campaign(
        self,
        exam: &mut Exam,
        campaign: Campaign,
        budget: Budget,
        tools: &'static dyn Tools,
        cache: &Cache,
    ) -> Result<()> {
        let name = campaign.name.clone();
        let added = match self {
            Kind::Sql2fql => snf::add_campaign(exam, campaign, budget, cache),
            _ => eval::add_campaign(exam, campaign, budget, tools, cache),
        };
        added.with_context(|| format!("campaign `{name}`"))
    }
}
