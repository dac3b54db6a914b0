//! Timing whole commands side by side, and printing the ratios.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

pub fn rowmake(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rowmake"));
    command.current_dir(folder).args(arguments);
    command
}

/// The third-party test files and peer scripts: `ROWMAKE_SHARED`, or the folder `shared` beside this one.
pub fn shared(path: &str) -> Result<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let path = std::env::var_os("ROWMAKE_SHARED").map_or_else(beside, PathBuf::from).join(path);
    path.canonicalize().with_context(|| format!("{} is missing; set ROWMAKE_SHARED", path.display()))
}

pub fn write(folder: &Path, path: &str, text: impl AsRef<[u8]>) -> Result<()> {
    let path = folder.join(path);
    path.parent().map(std::fs::create_dir_all).transpose()?;
    Ok(std::fs::write(path, text)?)
}

/// This repository's own project, with nothing built.
pub fn copy_of_the_repository() -> Result<tempfile::TempDir> {
    let (copy, mut command) = (tempfile::tempdir()?, Command::new("cp"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "-R",
        "pipelines",
        "corpus",
        "benchmarks",
        "campaigns",
    ]);
    time(command.arg(copy.path()))?;
    Ok(copy)
}

/// The wall time of a command, which must succeed.
pub fn time(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {command:?}"))?;
    let elapsed = start.elapsed();
    let said = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&said));
    Ok(elapsed)
}

/// The wall time and the peak memory in MiB of a command, which must succeed.
pub fn time_and_memory(command: &mut Command) -> Result<(Duration, i64)> {
    let start = Instant::now();
    let id = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?.id();
    let mut status = -1;
    // SAFETY: all zeros is a valid `rusage`, and nothing else waits for this child.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(id as i32, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "{command:?} failed");
    Ok((start.elapsed(), usage.ru_maxrss / if cfg!(target_os = "macos") { 1 << 20 } else { 1 << 10 }))
}

pub fn median(rounds: usize, mut once: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    Ok(middle((0..rounds).map(|_| once()).collect::<Result<_>>()?))
}

fn middle(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Takes turns, so that a busy moment on the machine hits both, and prints the medians.
pub fn compare(
    what: &str,
    rounds: usize,
    mut ours: impl FnMut() -> Result<Duration>,
    peer: &str,
    mut theirs: impl FnMut() -> Result<Duration>,
) -> Result<()> {
    let (ours, theirs) =
        (0..rounds).map(|_| Ok((ours()?, theirs()?))).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    print_ratio(what, middle(ours), peer, middle(theirs));
    Ok(())
}

pub fn print_ratio(what: &str, ours: Duration, peer: &str, theirs: Duration) {
    println!("{what:<48} rowmake {ours:>9.1?}   {peer} {theirs:.1?}   {:.2}x", theirs.div_duration_f64(ours));
}
