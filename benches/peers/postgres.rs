//! Cold runs on PostgreSQL beside `sqllogictest-bin`. `PG_URL` names the server, as `.ci/services/postgres.sh` sets it.

use std::{fmt::Write, process::Command};

use anyhow::{Context, Result};

use crate::measure::{compare, rowmake, time, write};

const ROUNDS: usize = 7;

/// A table, and queries on it whose answers are worked out here.
fn test_file(rows: u64, queries: u64) -> String {
    let mut text = format!(
        "statement ok\nDROP TABLE IF EXISTS bench_rows\n\nstatement ok\n\
         CREATE TABLE bench_rows AS SELECT i, i % 97 AS k FROM generate_series(1, {rows}) AS i\n"
    );
    for query in 0..queries {
        let found: Vec<u64> = (1..=rows).filter(|i| i % 97 == query % 97 && *i > query / 97).collect();
        let sql = format!(
            "SELECT count(*), sum(i) FROM bench_rows WHERE k = {} AND i > {}",
            query % 97,
            query / 97
        );
        let _ = write!(text, "\nquery II\n{sql}\n----\n{} {}\n", found.len(), found.iter().sum::<u64>());
    }
    text + "\nstatement ok\nDROP TABLE bench_rows\n"
}

pub fn beside_sqllogictest_bin() -> Result<()> {
    let url: reqwest::Url = std::env::var("PG_URL").context("set PG_URL")?.parse()?;
    let folder = tempfile::tempdir()?;
    let write = |path: &str, text: String| write(folder.path(), path, text);
    // The peer has no TLS.
    write(
        "pipelines/main.yaml",
        "backends: {pg: {kind: postgres, url: '{{ env.PG_URL }}?sslmode=disable'}}".to_owned(),
    )?;
    write("heavy.slt", test_file(10_000, 5000))?;
    (0..40).try_for_each(|file| write(&format!("many/{file}.slt"), test_file(1000, 100)))?;
    for (what, files, options) in [
        ("5,000 queries on 10,000 rows", "heavy.slt", &[][..]),
        ("40 files of 100 queries, beside -j2", "many/*.slt", &["-j2"]),
    ] {
        let mut peer = Command::new("sqllogictest");
        peer.current_dir(&folder)
            .args(options)
            .arg(files)
            .env("SLT_PASSWORD", url.password().unwrap_or_default());
        peer.args([
            "--host",
            url.host_str().unwrap_or_default(),
            "--port",
            &url.port().unwrap_or(5432).to_string(),
        ]);
        peer.args(["--user", url.username(), "--db", url.path().trim_start_matches('/')]);
        let ours = || time(&mut rowmake(folder.path(), &["slt", files, "--backend", "pg", "--force", "-j2"]));
        compare(what, ROUNDS, ours, "sqllogictest-bin", || time(&mut peer))?;
    }
    Ok(())
}
