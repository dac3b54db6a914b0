//! One self-contained page for a run. The data goes in as JSON, and the page only ever shows it as text.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{cache::write_atomically, graph::Report};

const PAGE: &str = include_str!("run.html");

pub fn write(report: &Report, path: &Path) -> Result<()> {
    let millis = |time: std::time::Duration| time.as_secs_f64() * 1000.0;
    let starts: Vec<f64> = report.results.iter().map(|result| millis(result.started)).collect();
    let data =
        json!({"report": report, "starts": starts, "links": report.links, "ms": millis(report.duration)});
    // No text in the data can then close its script element.
    let page = PAGE.replacen("/*DATA*/", &data.to_string().replace('<', "\\u003c"), 1);
    write_atomically(path, page.as_bytes()).with_context(|| format!("cannot write {}", path.display()))
}
