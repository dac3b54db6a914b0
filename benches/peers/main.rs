//! Timings beside peers. `cargo bench` runs them all, and `cargo bench -- NAME...` some.

mod eval;
mod featureql;
mod features;
mod graph;
mod http;
mod interfaces;
mod measure;
mod postgres;
mod scale;
mod server;
mod slt;
mod sql2fql;

use anyhow::Result;

type Benchmark = (&'static str, fn() -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("graph-10k", || graph::beside_ninja(10_000)),
    ("graph-100k", || graph::beside_ninja(100_000)),
    ("interfaces", interfaces::each_operation),
    ("server", server::beside_feast_serve),
    ("postgres", postgres::beside_sqllogictest_bin),
    ("slt-rerun", slt::unchanged_rerun),
    ("slt-cold", slt::beside_the_crate),
    ("slt-small", slt::small_files_beside_the_crate),
    ("slt-edit", slt::one_edit),
    ("eval-inspect", eval::beside_inspect),
    ("eval-slow-replies", eval::with_slow_replies),
    ("sql2fql-spider", sql2fql::spider),
    ("featureql-translate", featureql::translate),
    ("featureql-tpch", featureql::beside_sql),
    ("features-sqlite", features::sqlite),
    ("features-redis", features::redis),
    ("features-10m", features::ten_million),
    ("features-training", features::training_set),
    ("scale-snippets", scale::snippets),
    ("scale-chains", scale::chains),
    ("scale-input", scale::input),
    ("scale-attempts", scale::attempts),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, dialect, files @ ..] = &arguments[..]
        && mode == slt::AS_THE_CRATE
    {
        return slt::run_with_the_crate(dialect == "sqlite", files);
    }
    let chosen: Vec<_> = BENCHMARKS
        .iter()
        .filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|it| name.starts_with(it)))
        .collect();
    anyhow::ensure!(
        !chosen.is_empty(),
        "the benchmarks are {:?}",
        BENCHMARKS.iter().map(|(name, _)| name).collect::<Vec<_>>()
    );
    let mut failed = Vec::new();
    for (name, benchmark) in chosen {
        println!("== {name}");
        if let Err(error) = benchmark() {
            println!("failed: {error:#}");
            failed.push(name);
        }
    }
    anyhow::ensure!(failed.is_empty(), "failed: {failed:?}");
    Ok(())
}
