//! A starter project.

use std::{fmt, fs, io::Write, path::Path};

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Operation, Reply};

const FILES: [(&str, &str); 3] = [
    ("pipelines/main.yaml", include_str!("starter/main.yaml")),
    ("corpus/orders.slt", include_str!("starter/orders.slt.in")),
    ("data/orders.csv", include_str!("starter/orders.csv")),
];
const IGNORED: (&str, &str) = (".gitignore", "/out\n/.rowmake\n");

/// Start a project with a pipeline, some data and tests
#[derive(Debug, Clone, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Init {
    /// The folder to start it in [default: the current one]
    pub folder: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Created {
    pub created: Vec<String>,
}

impl Operation for Init {
    const NAME: &'static str = "init";
    const WRITES: bool = true;
    type Reply = Created;

    fn call(self, call: &Call) -> Result<Created> {
        let folder = call.project.root.join(call.project.locate(self.folder.as_deref().unwrap_or(".")));
        let exists = |name: &str| fs::symlink_metadata(folder.join(name)).is_ok();
        if let Some((name, _)) = FILES.iter().find(|(name, _)| exists(name)) {
            bail!("{name} already exists, so nothing was written; give an empty folder");
        }
        let files: Vec<_> = FILES.into_iter().chain((!exists(IGNORED.0)).then_some(IGNORED)).collect();
        if !call.options.dry_run {
            write_all_or_none(&folder, &files)?;
        }
        Ok(Created { created: files.iter().map(|(name, _)| (*name).to_owned()).collect() })
    }
}

/// Half a project would make the next `init` refuse.
fn write_all_or_none(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    let mut made = Vec::new();
    let written = files.iter().try_for_each(|(name, contents)| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::File::create_new(&path))
            .inspect(|_| made.push(path.clone()))
            .and_then(|mut file| file.write_all(contents.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    });
    written.inspect_err(|_| made.iter().for_each(|path| drop(fs::remove_file(path))))
}

impl Reply for Created {}

impl fmt::Display for Created {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.created.iter().try_for_each(|name| writeln!(out, "created {name}"))?;
        writeln!(out, "Run `rowmake`, then edit the data or a test and run it again.")
    }
}
