//! The `run` target: a shell command that sees only the environment it declares.

mod environment;
mod group;
mod plain;
mod process;
mod programs;

use std::{fs::File, os::unix::process::CommandExt, sync::Arc};

use anyhow::Result;

pub use self::{
    environment::Environment,
    process::{Finished, execute},
};
use self::{
    plain::Plain,
    process::{Started, Streams},
};
use crate::{
    cache::pattern::normalize,
    graph::{Context, Job, Key, Outcome, Status},
};

pub struct Command {
    pub script: String,
    /// What a failure prints instead of the script, which may hold secrets.
    pub shown: Option<String>,
    /// The folder to run in, if not the project's root.
    pub folder: Option<String>,
    pub inputs: Vec<String>,
    /// Programs that it uses without naming them as commands.
    pub tools: Vec<String>,
    pub environment: Arc<Environment>,
}

impl Command {
    /// The programs that it names by path, which another target may make.
    pub fn scripts(&self) -> Vec<String> {
        let named = programs::named_in(&self.script).into_iter().chain(self.tools.iter().map(Into::into));
        let from_root =
            |path: std::borrow::Cow<str>| format!("{}/{path}", self.folder.as_deref().unwrap_or("."));
        let relative = named.filter(|name| name.contains('/') && !name.starts_with('/'));
        relative.map(|path| normalize(&from_root(path)).into_owned()).collect()
    }

    fn process(&self, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command.env_clear();
        self.environment.apply(&mut command);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }

    fn start_in_shell(&self) -> Result<Started> {
        let mut command = self.process("/bin/sh");
        // With -e, a failing line fails the task even if a later one would succeed.
        command.args(["-ec", &self.script]);
        Started::new(command, Streams::Together)
    }

    /// Spares a plain command the shell, which costs as much as a small program. Whatever goes wrong
    /// here is left for the shell to mend or to word.
    fn start_directly(&self, context: &Context) -> Option<Started> {
        let Plain { words, output } = Plain::of(&self.script).filter(|_| self.folder.is_none())?;
        let program = self.environment.find_program(words[0], None, context.cache)?;
        let mut command = self.process(if words[0].contains('/') { words[0] } else { &program });
        command.arg0(words[0]).args(&words[1..]).env("PWD", std::env::current_dir().ok()?);
        let streams = match output {
            // Any other path may be a pipe or a device that means something else to this process.
            Some(path) if !context.node.outputs.iter().any(|declared| declared == path) => return None,
            Some(path) => Streams::OutputTo(File::create(path).ok()?),
            None => Streams::Together,
        };
        Started::new(command, streams).ok()
    }
}

impl Job for Command {
    fn describe(&self, key: &mut Key) -> Result<()> {
        key.name_unless_it_has_outputs();
        key.define("the command", &self.script);
        if let Some(folder) = &self.folder {
            key.define("the folder", folder);
        }
        self.environment.describe(key);
        self.inputs.iter().try_for_each(|input| key.input(input))?;
        for name in programs::named_in(&self.script) {
            if let Some(path) = self.environment.find_program(&name, self.folder.as_deref(), key.cache()) {
                key.tool(&name, &path);
            }
        }
        for name in &self.tools {
            let path = self.environment.find_program(name, None, key.cache());
            key.tool(name, &path.ok_or_else(|| anyhow::anyhow!("the tool {name} is not on the PATH"))?);
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        let started = self.start_directly(context).map_or_else(|| self.start_in_shell(), Ok)?;
        let Finished { problem, output, .. } = started.finish(context)?;
        let outcome = match problem {
            Some(problem) => Outcome::with(
                Status::Fail,
                format!(
                    "the command {problem}:\n  | {}",
                    self.shown.as_ref().unwrap_or(&self.script).trim_end().replace('\n', "\n  | ")
                ),
            ),
            None => Outcome::default(),
        };
        Ok(Outcome { log: output, ..outcome })
    }
}
