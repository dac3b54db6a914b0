//! Each kind of job at its usual size and at ten times that: the time and memory of a cold run and a rerun.

use std::{fs::File, io::Write, path::Path, time::Duration};

use anyhow::Result;
use serde_json::json;

use crate::{
    eval,
    measure::{rowmake, time_and_memory, write},
};

fn growth(
    what: &str,
    usual: usize,
    arguments: &[&str],
    make: impl Fn(&Path, usize) -> Result<()>,
) -> Result<()> {
    let measure = |size| {
        let project = tempfile::tempdir()?;
        make(project.path(), size)?;
        let run = || time_and_memory(&mut rowmake(project.path(), arguments));
        anyhow::Ok([run()?, run()?])
    };
    println!("{usual} and {} {what}", 10 * usual);
    let both = measure(usual)?.into_iter().zip(measure(10 * usual)?);
    for (run, ((time, memory), (more_time, more_memory))) in ["cold", "rerun"].into_iter().zip(both) {
        println!(
            "  {run:<6}{time:.2?} to {more_time:.2?}, {:.1}x   {memory} MiB to {more_memory} MiB, {:.1}x",
            more_time.div_duration_f64(time),
            more_memory as f64 / memory as f64
        );
    }
    Ok(())
}

fn tests(what: &str, snippet: impl Fn(usize) -> String) -> Result<()> {
    growth(what, 10_000, &[], |root, count| {
        write(root, "pipelines/main.yaml", "targets: {all: {slt: [tests]}}")?;
        (0..count / 100).try_for_each(|file| {
            write(
                root,
                &format!("tests/{file}.slt"),
                String::from_iter((file * 100..file * 100 + 100).map(&snippet)),
            )
        })
    })
}

pub fn snippets() -> Result<()> {
    tests("snippets, a setup and 99 queries to a file", |at| match (at / 100 * 100, at % 100) {
        (_, 0) => format!("# s{at}\nstatement ok\nCREATE TABLE t AS FROM range(100)\n\n"),
        (setup, row) => format!(
            "# s{at}\n# depends: s{setup}\nquery I\nSELECT count(*) FROM t WHERE range < {row}\n----\n{row}\n\n"
        ),
    })
}

pub fn chains() -> Result<()> {
    tests("snippets in one chain", |at| match at {
        0 => "# s0\nstatement ok\nCREATE TABLE t(i INT)\n\n".to_owned(),
        _ => format!("# s{at}\n# depends: s{}\nstatement ok\nINSERT INTO t VALUES ({at})\n\n", at - 1),
    })?;
    growth("commands in one chain", 10_000, &[], |root, count| {
        let step = |at| {
            let (from, to) = (format!("out/{at}"), format!("out/{}", at + 1));
            format!("  t{at}: {{run: cp {from} {to}, inputs: [{from}], outputs: [{to}]}}\n")
        };
        write(root, "out/0", "text")?;
        write(root, "pipelines/main.yaml", format!("targets:\n{}", String::from_iter((0..count).map(step))))
    })
}

pub fn input() -> Result<()> {
    growth("MB of CSV that a query sums", 1000, &[], |root, megabytes| {
        let target =
            json!({"sql": "SELECT kind, sum(amount) FROM 'in.csv' GROUP BY 1", "outputs": ["sums.parquet"]});
        write(root, "pipelines/main.yaml", json!({"targets": {"sums": target}}).to_string())?;
        let rows = String::from_iter(
            (0..10_000).map(|at| format!("k{:02},{},{:x<90}\n", at % 50, 1000 + at % 9000, "")),
        );
        let mut file = File::create(root.join("in.csv"))?;
        writeln!(file, "kind,amount,note")?;
        (0..megabytes).try_for_each(|_| file.write_all(rows.as_bytes()))?;
        Ok(file.sync_all()?)
    })
}

pub fn attempts() -> Result<()> {
    let mock = eval::mock(Duration::ZERO);
    growth("attempts", 10_000, &["eval", "run", "all"], |root, count| {
        eval::write_project(root, &mock, json!({"concurrency": 10, "repeats": count / eval::TASKS}))
    })
}
