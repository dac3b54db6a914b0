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
