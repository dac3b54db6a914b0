//! The commands in `sh` and `console` blocks, run in order, each page in a fresh copy of this repository's data.
//!
//! A block that opens with `sh parse-only` has placeholders, and is only checked against the command line's grammar.

use std::{fs, path::Path};

use regex::Regex;

use crate::{
    harness::{Output, Sandbox, files_in, repository},
    mock_model::{MockModel, Response},
    server::Server,
};

/// A part of the corpus is enough here, since tests/corpus.rs runs it all.
const DATA: [&str; 6] = [
    "benchmarks",
    "campaigns",
    "pipelines",
    "corpus/00-datasets",
    "corpus/07-tutorials",
    "corpus/02-functions/array.slt",
];

struct Example {
    place: String,
    command: String,
    /// What a `console` block shows under the command.
    shown: Option<String>,
    is_parse_only: bool,
}

fn examples_in(page: &Path) -> Vec<Example> {
    let (mut examples, mut fence) = (Vec::<Example>::new(), None);
    let text = fs::read_to_string(page).unwrap();
    for (index, line) in text.lines().enumerate() {
        if let Some(words) = line.trim().strip_prefix("```") {
            fence = fence.xor(Some(words));
            continue;
        }
        let Some(fence @ ("sh" | "sh parse-only" | "console")) = fence else { continue };
        let typed = if fence == "console" { line.strip_prefix("$ ") } else { Some(line) };
        match (examples.last_mut(), typed) {
            (Some(open), _) if shlex::split(&open.command).is_none() => open.command += &format!("\n{line}"),
            (Some(Example { shown: Some(shown), .. }), None) => shown.extend([line, "\n"]),
            _ => examples.push(Example {
                place: format!("{}:{}", page.display(), index + 1),
                command: typed.unwrap_or(line).to_owned(),
                shown: (fence == "console").then(String::new),
                is_parse_only: fence == "sh parse-only",
            }),
        }
    }
    // These build and test rowmake, which is what is going on.
    examples.retain(|example| !example.command.starts_with("cargo "));
    examples
}

fn pages() -> impl Iterator<Item = Vec<Example>> {
    let paths = ["README.md", "docs"].into_iter().flat_map(|path| files_in(&repository(path)));
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md")).map(|it| examples_in(&it));
    pages.filter(|examples| !examples.is_empty())
}

fn uses_curl(page: &[Example]) -> bool {
    page.iter().any(|example| example.command.starts_with("curl "))
}

/// Says how many commands ran. A model's address becomes a mock's, and the server's that of a free port.
fn run(page: Vec<Example>) -> usize {
    let (mut sandbox, model) = (Sandbox::new(), MockModel::script([Response::text("Because.")]));
    let binaries = Path::new(env!("CARGO_BIN_EXE_rowmake")).parent().unwrap();
    sandbox.set("PATH", &format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    sandbox.set("ROWMAKE_BASE_URL", &model.base_url()).copy_in(&DATA).write("../.curlrc", "fail\n");
    let address = Regex::new(r"(\w+://[\w.-]+|localhost|127\.0\.0\.1)(:\d+)?(/v1)?").unwrap();
    let (mut server, mut folder, mut ran) = (None::<Server>, sandbox.path(""), 0);
    for Example { place, command, shown, is_parse_only } in page {
        let words = shlex::split(&command).unwrap_or_else(|| panic!("{place}: a quote is not closed"));
        if is_parse_only {
            rowmake::cli::command().try_get_matches_from(words).unwrap_or_else(|it| panic!("{place}: {it}"));
            continue;
        }
        if let ["rowmake", "serve", options @ ..] = &Vec::from_iter(words.iter().map(String::as_str))[..] {
            server = Some(Server::start(&sandbox, options));
            continue;
        }
        let command =
            address.replace_all(&command, |found: &regex::Captures| match (found.get(3), &server) {
                (Some(_), _) => model.base_url(),
                (None, Some(server)) => server.url.clone(),
                (None, None) => {
                    panic!("{place}: nothing stands for {}; mark the block parse-only", &found[0])
                }
            });
        let script = format!("{{ {}\n}} 2>&1 && pwd > ~/folder", command.replace("path/to/tests", "corpus"));
        let output =
            Output::of(sandbox.program("sh").args(["-c", &script]).current_dir(&folder).spawn().unwrap());
        let is_a_mistake = shown.as_ref().is_some_and(|shown| shown.starts_with("error"));
        assert_eq!(output.status, i32::from(is_a_mistake), "{place}: {command}\n{}", output.stdout);
        shown.inspect(|shown| assert_eq!(&output.stdout, shown, "{place}"));
        folder = fs::read_to_string(sandbox.path("../folder")).map_or(folder, |it| it.trim_end().into());
        ran += 1;
    }
    ran
}

#[test]
fn those_that_need_only_rowmake_work() {
    assert!(pages().filter(|page| !uses_curl(page)).map(run).sum::<usize>() > 20);
}

#[test]
#[ignore = "needs curl"]
fn those_that_call_the_server_work() {
    assert!(pages().filter(|page| uses_curl(page)).map(run).sum::<usize>() > 5);
}
