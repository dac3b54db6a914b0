//! Finds DuckDB's prebuilt library, fetching its makers' build once per user.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

pub const VERSION: &str = "2.0.1";
const NPM_VERSION: &str = "2.0.1-r.2";

struct Platform {
    npm_name: &'static str,
    npm_sha256: &'static str,
    release_name: &'static str,
    library: &'static str,
}

fn platform() -> Result<Platform> {
    let (os, arch) = (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    let (npm_name, release_name, npm_sha256) = match (os.as_str(), arch.as_str()) {
        ("linux", "x86_64") => {
            ("linux-x64", "linux-amd64", "54e7d80e9a4ff43c1b630bba24b9c5a60720797bc1d7ea3d4aa1644ba090cd54")
        }
        ("linux", "aarch64") => {
            ("linux-arm64", "linux-arm64", "b103a8c0baed832573e7dfb82f9fcd69c19230f4616f4153f6b508789cc044e2")
        }
        ("macos", "aarch64") => (
            "darwin-arm64",
            "osx-universal",
            "4dbec0ba48f9c69edb6c1daa79e9f4ee7ce176b5c75c3040df67f388ab2a5449",
        ),
        ("macos", "x86_64") => (
            "darwin-x64",
            "osx-universal",
            "066d1bc78ed3c4f25b46f0784a6c56cb22b8944e48adaaee884b15bde5b84090",
        ),
        _ => bail!("DuckDB has no prebuilt library for {arch} {os}"),
    };
    let library = if os == "macos" { "libduckdb.dylib" } else { "libduckdb.so" };
    Ok(Platform { npm_name, npm_sha256, release_name, library })
}

/// The folder that holds the library. It outlives the build folder, which `cargo install` removes.
pub fn folder() -> Result<PathBuf> {
    println!("cargo:rerun-if-env-changed=DUCKDB_LIB_DIR");
    if let Some(folder) = env::var_os("DUCKDB_LIB_DIR") {
        return Ok(folder.into());
    }
    kept_or_fetched().with_context(|| {
        format!(
            "no DuckDB {VERSION} library could be had. Set DUCKDB_LIB_DIR to a folder that holds one, \
             or compile it with `--features bundled`"
        )
    })
}

fn kept_or_fetched() -> Result<PathBuf> {
    let platform = platform()?;
    let data = dirs::data_local_dir().context("this user has no data folder")?;
    let folder = data.join(format!("rowmake/duckdb-{VERSION}-{}", platform.npm_name));
    let library = folder.join(platform.library);
    if !library.exists() {
        fs::create_dir_all(&folder)?;
        let scratch = tempfile::tempdir_in(&folder)?;
        let fetched = from_npm(&platform, scratch.path()).or_else(|npm_error| {
            from_release(&platform, scratch.path()).with_context(|| format!("{npm_error:#}"))
        })?;
        fs::rename(fetched, &library)?;
    }
    println!("cargo:rerun-if-changed={}", library.display());
    Ok(folder)
}

fn from_npm(platform: &Platform, scratch: &Path) -> Result<PathBuf> {
    let package = format!("@duckdb/node-bindings-{}@{NPM_VERSION}", platform.npm_name);
    let tarball = run(scratch, "npm", &["pack", "--silent", &package])?;
    let digest = Sha256::digest(fs::read(scratch.join(tarball.trim()))?);
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(digest == platform.npm_sha256, "{package} has the unexpected SHA-256 {digest}");
    run(scratch, "tar", &["xzf", tarball.trim()])?;
    Ok(scratch.join("package").join(platform.library))
}

fn from_release(platform: &Platform, scratch: &Path) -> Result<PathBuf> {
    let url = format!(
        "https://github.com/duckdb/duckdb/releases/download/v{VERSION}/libduckdb-{}.zip",
        platform.release_name
    );
    run(scratch, "curl", &["--fail", "--silent", "--show-error", "--location", "--output", "lib.zip", &url])?;
    run(scratch, "unzip", &["-q", "lib.zip", platform.library])?;
    Ok(scratch.join(platform.library))
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program)
        .args(arguments)
        .current_dir(folder)
        .output()
        .with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}
