//! Links DuckDB and gives the crate a digest of its own source.

#[path = "build/libduckdb.rs"]
mod libduckdb;

use std::{env, fs, process};

use anyhow::Result;

fn main() {
    if let Err(error) = digest_source().and_then(|()| link_duckdb()) {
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

fn link_duckdb() -> Result<()> {
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return Ok(());
    }
    let folder = libduckdb::folder()?;
    let beside_binary = if env::var("CARGO_CFG_TARGET_OS")? == "macos" { "@loader_path" } else { "$ORIGIN" };
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{beside_binary}");
    Ok(())
}
