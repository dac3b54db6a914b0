//! Links DuckDB, and gives the crate a digest of its own source and a copy of its manual.

#[path = "build/libduckdb.rs"]
mod libduckdb;

use std::{env, fs, path::Path, process};

use anyhow::Result;

fn main() {
    if let Err(error) = digest_source().and_then(|()| embed_manual()).and_then(|()| link_duckdb()) {
        eprintln!("error: {error:#}");
        process::exit(1);
    }
}

/// Every cache key holds this digest, so no result outlives the code that produced it.
fn digest_source() -> Result<()> {
    let mut hasher = blake3::Hasher::new();
    for root in ["src", "Cargo.toml", "Cargo.lock"].into_iter().filter(|root| fs::metadata(root).is_ok()) {
        println!("cargo:rerun-if-changed={root}");
        for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
            let entry = entry?;
            if entry.file_type().is_file() {
                hasher.update(blake3::hash(entry.path().as_os_str().as_encoded_bytes()).as_bytes());
                hasher.update(blake3::hash(&fs::read(entry.path())?).as_bytes());
            }
        }
    }
    println!("cargo:rustc-env=ROWMAKE_BUILD={}", &hasher.finalize().to_hex()[..32]);
    Ok(())
}

/// Lists the pages and snippets for `src/manual`. They have a digest of their own, so that editing one
/// invalidates only the results that read them.
fn embed_manual() -> Result<()> {
    let (mut hasher, mut entries) = (blake3::Hasher::new(), String::new());
    for (root, extension) in [("corpus", "slt"), ("docs", "md")] {
        println!("cargo:rerun-if-changed={root}");
        for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|found| found == extension) {
                hasher.update(blake3::hash(path.as_os_str().as_encoded_bytes()).as_bytes());
                hasher.update(blake3::hash(&fs::read(&path)?).as_bytes());
                entries += &format!(
                    "({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n"
                );
            }
        }
    }
    println!("cargo:rustc-env=ROWMAKE_MANUAL={}", &hasher.finalize().to_hex()[..32]);
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("manual.rs"), format!("&[\n{entries}]"))?)
}

fn link_duckdb() -> Result<()> {
    println!("cargo:rustc-env=ROWMAKE_DUCKDB_VERSION={}", libduckdb::VERSION);
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return Ok(());
    }
    let folder = libduckdb::folder()?;
    let beside_binary = if env::var("CARGO_CFG_TARGET_OS")? == "macos" { "@loader_path" } else { "$ORIGIN" };
    println!("cargo:rustc-env=ROWMAKE_DUCKDB_FOLDER={}", folder.display());
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{beside_binary}");
    Ok(())
}
