//! A temporary project, and the real binary run in it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::Value as Json;
use tempfile::TempDir;

pub struct Sandbox {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The files at or under a path, by name.
pub fn files_in(path: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(path).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

/// Gives a file new contents, even if it is read-only.
pub fn replace_file(path: &Path, contents: &[u8]) {
    let _ = fs::remove_file(path);
    fs::write(path, contents).unwrap();
}

/// How many cases a seeded test tries. `ROWMAKE_TEST_ROUNDS` multiplies it.
pub fn rounds(usual: usize) -> usize {
    usual * std::env::var("ROWMAKE_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap())
}

/// Whether a process has neither ended nor become a zombie.
pub fn is_alive(process: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", process.trim())).is_ok_and(|state| !state.contains(") Z"))
}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: `kill` touches no memory, and the child has not been waited for.
    unsafe { libc::kill(child.id() as i32, signal) };
}

impl Sandbox {
    /// An empty folder that is no project.
    pub fn new() -> Sandbox {
        let folder = tempfile::tempdir().unwrap();
        ["project", "tmp"].iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
        Sandbox { folder, variables: Vec::new() }
    }

    /// A project with this as its one pipeline file.
    pub fn with_pipeline(yaml: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.write("pipelines/main.yaml", yaml);
        sandbox
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("project").join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Sandbox {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Copies files and folders of this repository to the same places.
    pub fn copy_in(&self, paths: &[&str]) -> &Sandbox {
        for file in paths.iter().flat_map(|path| files_in(&repository(path))) {
            self.write(
                file.strip_prefix(repository("")).unwrap().to_str().unwrap(),
                fs::read(&file).unwrap(),
            );
        }
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Replaces the first `old`, which must be there.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Sandbox {
        let text = self.read(path);
        assert!(text.contains(old), "{path} has no {old:?}");
        self.write(path, text.replacen(old, new, 1))
    }

    pub fn remove(&self, path: &str) -> &Sandbox {
        let _ = fs::remove_file(self.path(path)).or_else(|_| fs::remove_dir_all(self.path(path)));
        self
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// Sets a variable for every later run.
    pub fn set(&mut self, name: &str, value: &str) -> &Sandbox {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_rowmake"));
        command.args(arguments);
        command
    }

    /// With a known environment, and its user folders inside the sandbox.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.folder.path().join("tmp"))
            .envs(self.variables.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        Output::of(self.spawn(arguments))
    }

    /// Runs with `--json`, which must succeed, and gives what was printed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Json {
        self.run(&[arguments, &["--json"]].concat()).exits(0).json()
    }

    /// Runs the graph, which must succeed, and gives the names of the results that were not cached.
    #[track_caller]
    pub fn ran(&self, arguments: &[&str]) -> Vec<String> {
        let report = self.json(arguments);
        let results = report["results"].as_array().unwrap().iter();
        let mut names: Vec<_> = results
            .filter(|it| it["cached"] == false)
            .map(|it| it["name"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    }
}

impl Output {
    pub fn of(child: Child) -> Output {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Output {
        assert_eq!(self.status, status, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Output {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Output {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Json {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in\n{}\n{}", self.stdout, self.stderr))
    }
}
