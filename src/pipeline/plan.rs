//! The graph for a set of goals: their targets, and all that those need.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    AtKey, Kind, Pipeline, Project, Tests,
    instance::{self, Instance},
    jobs::Shared,
    producers::Producers,
};
use crate::{
    cache::{Cache, pattern::is_within},
    graph::{Edge, Graph, Node, NodeId},
    text,
};

pub enum Goal<'g> {
    /// Targets by name or by output; the default ones if there are none.
    Targets(&'g [String]),
    /// Tests that no target names.
    Tests(&'g Tests<'g>),
    /// Whatever this adds, with the targets that those nodes read from.
    Nodes(&'g dyn Fn(&mut Planner) -> Result<()>),
}

pub struct Plan {
    pub graph: Graph,
    /// Files that planning must read but that targets make. The graph then holds just what makes them:
    /// run it, and plan again with these among `built`.
    pub waits_for: Vec<String>,
    /// It and its keys follow from nothing but what the cache has seen of files and variables: no
    /// database, server or clock has a say.
    pub only_commands: bool,
}

pub struct Planner<'p> {
    pub project: &'p Project,
    pub pipeline: &'p Pipeline,
    pub cache: &'p Cache,
    pub graph: Graph,
    pub(super) shared: Shared,
    instances: &'p [Instance<'p>],
    ranges: &'p [Range<usize>],
    producers: &'p Producers<'p>,
    by_instance_name: Option<FxHashMap<&'p str, usize>>,
    built: &'p [String],
    waits_for: Vec<String>,
    /// For each instance, the node that stands for all of it.
    exits: Vec<Option<NodeId>>,
    needed: Vec<bool>,
    pending: Vec<usize>,
    /// Edges to instances that may have no node yet.
    links: Vec<(NodeId, Edge, usize)>,
}

impl Pipeline {
    pub fn plan(&self, project: &Project, cache: &Cache, goal: &Goal, built: &[String]) -> Result<Plan> {
        let (instances, ranges) = instance::expand(self);
        // Running a target is a write, which a request for tests must not bring about.
        let makers =
            if matches!(goal, Goal::Tests(Tests { guest: Some(_), .. })) { &[] } else { &instances[..] };
        let producers = Producers::new(makers).map_err(|(index, error)| {
            self.blame(&instances[index], error.context(AtKey("outputs".into())))
        })?;
        let new_planner = || Planner {
            project,
            pipeline: self,
            cache,
            graph: Graph::default(),
            shared: Shared::default(),
            instances: &instances,
            ranges: &ranges,
            producers: &producers,
            by_instance_name: None,
            built,
            waits_for: Vec::new(),
            exits: vec![None; instances.len()],
            needed: vec![false; instances.len()],
            pending: Vec::new(),
            links: Vec::new(),
        };
        let mut planner = new_planner();
        match goal {
            Goal::Targets([]) => planner.need_defaults()?,
            Goal::Targets(names) => names
                .iter()
                .try_for_each(|name| planner.find(name, true).map(|range| planner.need_all(range)))?,
            Goal::Tests(tests @ Tests { backend: Some(names), guest: None, .. }) if names.contains(',') => {
                for name in names.split(',').map(str::trim).collect::<indexmap::IndexSet<_>>() {
                    let target = format!("{}[backend={name}]", tests.target).into();
                    planner.add_tests(&Tests {
                        target,
                        backend: Some(name.to_owned()),
                        ..Tests::clone(tests)
                    })?;
                }
            }
            Goal::Tests(tests) => drop(planner.add_tests(tests)?),
            Goal::Nodes(add) => add(&mut planner)?,
        }
        planner.add_pending()?;
        // What is needed first may itself have to wait for something.
        let mut waits_for = Vec::new();
        while !planner.waits_for.is_empty() {
            let first = std::mem::take(&mut planner.waits_for);
            if first.iter().all(|path| waits_for.contains(path)) {
                bail!("dependency cycle: {} is needed to plan the target that makes it", first.join(", "));
            }
            planner = new_planner();
            first.iter().flat_map(|path| producers.of(path)).for_each(|index| planner.need(index));
            planner.add_pending()?;
            waits_for = first;
        }
        let only_commands = built.is_empty()
            && planner
                .pending
                .iter()
                .all(|at| matches!(instances[*at].declared.kind, Kind::Run | Kind::Group))
            && planner.graph.nodes().all(|(_, node)| node.policy.max_age.is_none());
        Ok(Plan { graph: planner.finish(), waits_for, only_commands })
    }

    fn blame(&self, instance: &Instance, error: anyhow::Error) -> anyhow::Error {
        // An error in a test file already says where it is.
        if error.is::<super::jobs::Elsewhere>() {
            return error;
        }
        let declared = instance.declared;
        self.located(
            declared.file,
            &["targets", &declared.name],
            error.context(format!("target `{}`", instance.name)),
        )
    }
}

impl<'p> Planner<'p> {
    fn need(&mut self, index: usize) {
        if !std::mem::replace(&mut self.needed[index], true) {
            self.pending.push(index);
        }
    }

    fn need_all(&mut self, range: Range<usize>) {
        range.for_each(|index| self.need(index));
    }

    fn need_defaults(&mut self) -> Result<()> {
        let pipeline = self.pipeline;
        if pipeline.targets.is_empty() {
            match self.project.exists {
                true => bail!("pipelines/ defines no target"),
                false => bail!(super::NO_PROJECT),
            }
        }
        for (name, file) in &pipeline.default {
            let found = pipeline
                .templates
                .text(name.clone(), &Default::default())
                .and_then(|name| self.find(&name, false));
            self.need_all(found.map_err(|error| pipeline.located(*file, &["default"], error))?);
        }
        if pipeline.default.is_empty() {
            let costly = self.costly();
            (0..self.instances.len())
                .filter(|index| !costly.contains(index))
                .for_each(|index| self.need(index));
            anyhow::ensure!(
                !self.pending.is_empty(),
                "every target costs money or writes to a store; name the one to build"
            );
        }
        Ok(())
    }

    /// The instances that cost money or write to a store, or that need one that does.
    fn costly(&mut self) -> FxHashSet<usize> {
        let (instances, templates) = (self.instances, &self.pipeline.templates);
        let mut pending: Vec<usize> =
            (0..instances.len()).filter(|index| !instances[*index].declared.kind.is_harmless()).collect();
        let mut dependants = FxHashMap::<usize, Vec<usize>>::default();
        for (index, instance) in instances.iter().enumerate().take_while(|_| !pending.is_empty()) {
            let render =
                |names: &Vec<String>| templates.list(names.clone(), &instance.matrix()).unwrap_or_default();
            let mut needs: Vec<usize> = render(&instance.declared.deps)
                .iter()
                .flat_map(|name| self.find(name, false).unwrap_or(0..0))
                .collect();
            needs.extend(render(&instance.declared.inputs).iter().flat_map(|path| self.producers.of(path)));
            needs.into_iter().for_each(|needed| dependants.entry(needed).or_default().push(index));
        }
        let mut costly = FxHashSet::default();
        while let Some(index) = pending.pop() {
            if costly.insert(index) {
                pending.extend(dependants.remove(&index).unwrap_or_default());
            }
        }
        costly
    }

    /// The instances that a name stands for: a target, one combination of its matrix, or an output.
    fn find(&mut self, name: &str, typed: bool) -> Result<Range<usize>> {
        if let Some(index) = self.pipeline.by_name.get(name) {
            return Ok(self.ranges[*index].clone());
        }
        let instances = self.instances.iter().enumerate();
        let by_name = self
            .by_instance_name
            .get_or_insert_with(|| instances.map(|(index, it)| (&*it.name, index)).collect());
        let path = if typed {
            self.project.locate(name)
        } else {
            crate::cache::pattern::normalize(name).into_owned()
        };
        if let Some(index) = by_name.get(name).copied().or_else(|| self.producers.owner(&path)) {
            return Ok(index..index + 1);
        }
        let targets = self.pipeline.by_name.keys().map(|name| &**name);
        let near = text::nearest(
            name,
            targets.clone().chain(by_name.keys().copied()).chain(self.producers.outputs()),
        );
        match near {
            Some(near) => bail!("unknown target `{name}`; did you mean `{near}`?"),
            None if self.pipeline.targets.is_empty() => {
                bail!("unknown target `{name}`: there is no pipelines/ folder with targets here or above")
            }
            None if !typed && std::path::Path::new(&path).exists() => {
                bail!("`{name}` is a file that no target makes; list it under `inputs`")
            }
            None => bail!("unknown target `{name}`{}", text::suggest(name, targets)),
        }
    }

    /// The outputs of the target that `name` stands for.
    pub(super) fn outputs_of(&mut self, name: &str) -> Result<Vec<String>> {
        let instances = &self.instances[self.find(name, false)?];
        Ok(instances.iter().flat_map(|instance| instance.outputs.iter().cloned()).collect())
    }

    fn add_pending(&mut self) -> Result<()> {
        let mut next = 0;
        while let Some(&index) = self.pending.get(next) {
            next += 1;
            let instance = &self.instances[index];
            self.add_instance(index).map_err(|error| self.pipeline.blame(instance, error))?;
        }
        Ok(())
    }

    fn add_instance(&mut self, index: usize) -> Result<()> {
        let instance = &self.instances[index];
        if let Some(fault) = &instance.fault {
            bail!("{fault:#}");
        }
        let mut target = self.resolve(instance)?;
        let is_output = |input: &&String| {
            target.outputs.iter().any(|output| is_within(input, output.trim_end_matches('/')))
        };
        if let Some(input) = target.inputs.iter().find(is_output) {
            return Err(anyhow!("{input} is also among its outputs, which are cleared before it runs")
                .context(AtKey("inputs".into())));
        }
        let nodes = self.add_jobs(&mut target)?;
        let exit = match nodes[..] {
            [only] if instance.declared.kind != Kind::Slt => only,
            _ => {
                let group = self.graph.add(Node::group(instance.name.clone()));
                nodes.iter().for_each(|node| self.graph.depend(group, Edge::Needs, *node));
                group
            }
        };
        self.exits[index] = Some(exit);
        let deps = target
            .deps
            .iter()
            .map(|name| self.find(name, false))
            .collect::<Result<Vec<_>>>()
            .context(AtKey("deps".into()))?;
        // Many nodes wait behind one, so that edges grow with the sum and not the product.
        let gate = match nodes[..] {
            [_, _, ..] if deps.iter().map(Range::len).sum::<usize>() > 1 => {
                let gate = self.graph.add(Node::group(format!("{} deps", instance.name).into()));
                nodes.iter().for_each(|node| self.graph.depend(*node, Edge::Needs, gate));
                vec![gate]
            }
            [] => vec![exit],
            _ => nodes,
        };
        for dependency in deps.into_iter().flatten() {
            self.need(dependency);
            self.links.extend(gate.iter().map(|node| (*node, Edge::Needs, dependency)));
        }
        Ok(())
    }

    /// Makes `node` wait for the targets that make any of these files, folders or globs.
    pub fn reads<'r>(&mut self, node: NodeId, patterns: impl IntoIterator<Item = &'r String>) {
        self.read_from(node, self.makers(patterns));
    }

    /// The instances that make any of these files, folders or globs.
    pub fn makers<'r>(&self, patterns: impl IntoIterator<Item = &'r String>) -> Vec<usize> {
        patterns.into_iter().flat_map(|pattern| self.producers.of(pattern)).collect()
    }

    pub fn read_from(&mut self, node: NodeId, makers: Vec<usize>) {
        for producer in makers {
            if self.instances[producer].name != self.graph.node(node).target {
                self.need(producer);
                self.links.push((node, Edge::Reads, producer));
            }
        }
    }

    /// Whether planning may read these files now. If not, a target makes one; that target is run, and
    /// planning starts again, so the caller only has to add no node.
    pub fn can_read<'r>(&mut self, patterns: impl IntoIterator<Item = &'r String>) -> bool {
        let mut ready = true;
        for pattern in patterns {
            let producers = self.producers.of(pattern);
            if !producers.is_empty() && !self.built.contains(pattern) {
                self.waits_for.push(pattern.clone());
                ready = false;
            }
            producers.into_iter().for_each(|producer| self.need(producer));
        }
        ready
    }

    fn finish(mut self) -> Graph {
        for (node, edge, instance) in self.links {
            if let Some(exit) = self.exits[instance] {
                self.graph.depend(node, edge, exit);
            }
        }
        self.graph
    }
}
