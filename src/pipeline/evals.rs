//! The nodes of `export`, `campaign` and `sql2fql` targets.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Kind, Planner, Target};
use crate::{
    eval::{self, Campaign, Exam, Rules, SUITES_FOLDER, Suite},
    graph::{NodeId, Policy},
    llm::Budget,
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
        let add = if target.kind == Kind::Sql2fql { Self::add_sql2fql } else { Self::add_campaign };
        add(self, Budget::new(campaign.max_cost), campaign, target.name.clone(), &target.policy)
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

    pub fn add_sql2fql(
        &mut self,
        budget: Budget,
        campaign: Campaign,
        target: Arc<str>,
        policy: &Policy,
    ) -> Result<Vec<NodeId>> {
        let (cache, data_folder, name) = (self.cache, self.project.data_folder(), campaign.name.clone());
        self.add_exam(&campaign.suite.clone(), campaign.rules(), target, policy, |exam| {
            snf::add_campaign(exam, campaign, budget, cache, &data_folder)
                .with_context(|| format!("campaign `{name}`"))
        })
    }

    pub fn add_campaign(
        &mut self,
        budget: Budget,
        campaign: Campaign,
        target: Arc<str>,
        policy: &Policy,
    ) -> Result<Vec<NodeId>> {
        let tools = self.pipeline.tools.context("a campaign needs FeatureQL's tools")?;
        let (cache, data_folder, name) = (self.cache, self.project.data_folder(), campaign.name.clone());
        self.add_exam(&campaign.suite.clone(), campaign.rules(), target, policy, |exam| {
            eval::add_campaign(exam, campaign, budget, tools, cache, &data_folder)
                .with_context(|| format!("campaign `{name}`"))
        })
    }
}
