//! Both hops of `builtin`, graded, on the Spider set.

use std::fs;

use anyhow::Result;

use crate::measure::{median, rowmake, shared, time};

pub fn spider() -> Result<()> {
    let (project, data) = (tempfile::tempdir()?, shared("data/spider")?);
    let root = project.path();
    ["pipelines", "campaigns"].iter().try_for_each(|folder| fs::create_dir(root.join(folder)))?;
    let campaign = r#"{"suite": "spider", "models": ["builtin"], "min_score": 0.9}"#;
    fs::write(root.join("campaigns/spider-sql2fql-v0.json"), campaign)?;
    time(&mut rowmake(root, &["eval", "import", "spider", &data.to_string_lossy(), "--name", "spider"]))?;
    let run = || time(&mut rowmake(root, &["sql2fql", "run", "spider-sql2fql-v0"]));
    println!("Spider, both hops graded: cold {:.1?}, unchanged {:.1?}", run()?, median(5, run)?);
    Ok(())
}
