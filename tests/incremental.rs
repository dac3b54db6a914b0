//! The promise: after any edits, deletions and kills, an incremental run gives what a cold run gives.

use std::{collections::BTreeMap, fs, time::Duration};

use serde_json::Value as Json;

use crate::harness::{Output, Sandbox, files_in, replace_file, signal};

/// Each `<n>` is a knob with the values 0 to 2. Tests pass for some settings and fail for others.
const SOURCES: [(&str, &str); 7] = [
    (
        "pipelines/main.yaml",
        "targets:
  joined: {run: 'cat parts/* > out/joined; sleep 0.01; echo <0> >> out/joined', inputs: [parts], outputs: [out/joined]}
  split: {run: 'for n in $(cat out/joined); do echo $n >> out/split/$n; done; [ <1> != 2 ]', inputs: [out/joined], outputs: [out/split/]}
  table: {sql: \"SELECT column0 + <2> AS n FROM read_csv('out/split/*', header = false) ORDER BY n\", outputs: [out/table.csv]}
  tests: {slt: [corpus]}",
    ),
    ("parts/a", "<3>\n"),
    ("parts/b", "<4>\n"),
    ("rows.csv", "n\n<5>\n"),
    (
        "corpus/snippets.slt",
        "# base\nstatement ok\nCREATE TABLE t AS FROM 'rows.csv'\n\n# more\n# depends: base\nstatement ok\nINSERT INTO t VALUES (<6>)\n
# double\n# depends: base\nstatement ok\nUPDATE t SET n = 2 * n\n
# both\n# depends: {more, double|double, more|more}\nquery T\nSELECT sum(n) > <7> FROM t\n----\ntrue\n
# made\nquery T\nSELECT max(n) > 1 FROM 'out/table.csv'\n----\ntrue\n",
    ),
    (
        "corpus/classic.slt",
        "statement ok\nCREATE TABLE t (n INT CHECK (n < 2)); CREATE SEQUENCE s\n\nquery T\nSELECT {nextval('s')|1|0} > 0\n----\ntrue\n
include rows.part\n\nquery T\nSELECT sum(n) >= <8> FROM t\n----\ntrue\n\nquery I\nSELECT nextval('s')\n----\n1\n
query T\nSELECT n = 0 FROM 'rows.csv'\n----\ntrue\n",
    ),
    ("corpus/rows.part", "statement ok\nINSERT INTO t VALUES (<9>)\n"),
];
const KNOBS: usize = 12;

fn write_sources(sandbox: &Sandbox, knobs: &[usize; KNOBS], without_b: bool) {
    let choice = regex::Regex::new(r"\{([^{}|\n]*)\|([^{}|]*)\|([^{}|]*)\}").unwrap();
    for (path, template) in SOURCES {
        let text = (0..10).fold(template.to_owned(), |text, knob| {
            text.replace(&format!("<{knob}>"), &knobs[knob].to_string())
        });
        let knob = knobs[10 + usize::from(path.contains("classic"))];
        let text = choice.replace(&text, format!("${{{}}}", knob + 1));
        if path == "parts/b" && without_b {
            sandbox.remove(path);
        } else if fs::read_to_string(sandbox.path(path)).ok().as_deref() != Some(&text) {
            sandbox.write(path, &*text);
        }
    }
}

/// Each result's verdict, and the files of the targets that passed.
fn observe(sandbox: &Sandbox) -> BTreeMap<String, String> {
    let (report, mut seen) = (sandbox.run(&["-k", "-j3", "--json"]).json(), BTreeMap::new());
    for result in report["results"].as_array().unwrap() {
        let name = result["name"].as_str().unwrap();
        seen.insert(
            name.to_owned(),
            Json::from(["status", "message", "records"].map(|key| result[key].clone()).to_vec()).to_string(),
        );
        for file in files_in(&sandbox.path("out")).iter().filter(|_| result["status"] == "PASS") {
            let path = file.strip_prefix(sandbox.path("out")).unwrap().to_str().unwrap().to_owned();
            seen.extend(
                path.starts_with(name).then(|| (format!("out/{path}"), fs::read_to_string(file).unwrap())),
            );
        }
    }
    seen
}

fn check(seed: u64, rounds: usize) {
    let (mut random, warm) = (fastrand::Rng::with_seed(seed), Sandbox::new());
    let (mut knobs, mut without_b, mut verdicts) = ([0; KNOBS], false, String::new());
    for round in 0..rounds {
        for _ in 0..random.usize(1..5) {
            let folder = ["out", "cache"][random.usize(..2)];
            match (random.usize(..12), random.choice(files_in(&warm.path(folder)))) {
                (0, Some(file)) => fs::remove_file(file).unwrap(),
                (1, Some(file)) => {
                    let bytes = fs::read(&file).unwrap();
                    replace_file(&file, &bytes[..bytes.len() / 2]);
                }
                (2, _) => _ = warm.write("out/split/7", "7\n"),
                (3, _) => without_b = !without_b,
                (4 | 5, _) if round > 0 => {
                    let child = warm.spawn(&["-k", "--force"]);
                    std::thread::sleep(Duration::from_millis(random.u64(..150)));
                    signal(&child, [libc::SIGKILL, libc::SIGINT][random.usize(..2)]);
                    Output::of(child);
                }
                _ => knobs[random.usize(..KNOBS)] = random.usize(..3),
            }
            write_sources(&warm, &knobs, without_b);
        }
        let cold = Sandbox::new();
        write_sources(&cold, &knobs, without_b);
        let expected = observe(&cold);
        assert_eq!(observe(&warm), expected, "seed {seed}, round {round}");
        verdicts.extend(expected.into_values());
    }
    assert!(verdicts.contains("PASS") && verdicts.contains("FAIL"), "seed {seed} exercises too little");
}

#[test]
fn an_incremental_run_equals_a_cold_run() {
    (0..3).for_each(|seed| check(seed, 10));
}
