//! One layered graph of `cat` tasks, built by rowmake and by ninja.

use std::{fmt::Write, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value as Json;

use crate::measure::{compare, rowmake, shared, time};

pub fn beside_ninja(tasks: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (ours, theirs) = (folder.path().join("rowmake"), folder.path().join("ninja"));
    for copy in [&ours, &theirs] {
        time(Command::new("python3").arg(shared("peers/gen_graph.py")?).arg(tasks.to_string()).arg(copy))?;
    }
    let graph: Json = serde_json::from_slice(&fs::read(ours.join("graph.json"))?)?;
    fs::create_dir(ours.join("pipelines"))?;
    fs::write(ours.join("pipelines/main.yaml"), pipeline(&graph).context("graph.json has another shape")?)?;

    let jobs = std::thread::available_parallelism()?.to_string();
    let build = || time(&mut rowmake(&ours, &["-j", &jobs]));
    let ninja = || time(Command::new("ninja").args(["-j", &jobs]).current_dir(&theirs));
    compare(&format!("cold build of {tasks} tasks"), 1, build, "ninja", ninja)?;
    compare(&format!("no-op over {tasks} tasks"), 21, build, "ninja", ninja)?;
    let source = graph["probe"]["source"].as_str().context("graph.json has no probe")?;
    let edit = |copy: &Path| fs::write(copy.join(source), fastrand::u64(..).to_string());
    let what = format!("one edit that reruns {} tasks", graph["probe"]["reruns"]);
    let (rebuild, ninja_rebuild) = (|| edit(&ours).map(|()| build())?, || edit(&theirs).map(|()| ninja())?);
    compare(&what, 11, rebuild, "ninja", ninja_rebuild)?;
    compare(
        "the first no-op after a change",
        5,
        || rebuild().and(build()),
        "ninja",
        || ninja_rebuild().and(ninja()),
    )
}

fn pipeline(graph: &Json) -> Option<String> {
    let mut yaml = String::from("targets:\n");
    for (output, inputs) in graph["tasks"].as_object()? {
        let names = inputs.as_array()?.iter().map(Json::as_str).collect::<Option<Vec<_>>>()?.join(" ");
        writeln!(
            yaml,
            "  {output}:\n    run: cat {names} > {output}\n    inputs: {inputs}\n    outputs: [{output}]"
        )
        .ok()?;
    }
    Some(yaml)
}
