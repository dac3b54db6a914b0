//! One cache for several machines, shards, and the reports of a run.

use std::{collections::BTreeSet, fs, net::TcpListener};

use crate::harness::Sandbox;

fn checkout() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).exits(0);
    sandbox.write(
        "pipelines/big.yaml",
        "targets:\n  big: {run: 'head -c 20000000 /dev/zero > out/big', outputs: [out/big]}",
    );
    sandbox
}

fn with_s3(endpoint: &str, key: &str, secret: &str) -> Sandbox {
    let mut sandbox = checkout();
    for (name, value) in
        [("AWS_ENDPOINT", endpoint), ("AWS_ACCESS_KEY_ID", key), ("AWS_SECRET_ACCESS_KEY", secret)]
    {
        sandbox.set(name, value);
    }
    sandbox
}

#[track_caller]
fn a_second_checkout_runs_nothing(address: &str, checkout: impl Fn() -> Sandbox) {
    let arguments = ["all", "big", "--shared-cache", address];
    assert_eq!(checkout().ran(&[&arguments[..], &["--shared-cache-read-only"]].concat()).len(), 7);
    let (first, second) = (checkout(), checkout());
    assert_eq!(first.ran(&arguments).len(), 7, "a read-only run shares nothing");
    let report = second.json(&arguments);
    assert_eq!((&report["summary"]["cached"], report.get("warnings")), (&7.into(), None));
    assert_eq!(second.read("out/best.csv"), first.read("out/best.csv"));
    assert_eq!(fs::metadata(second.path("out/big")).unwrap().len(), 20_000_000);
}

#[test]
fn a_folder_is_a_shared_cache() {
    let folder = tempfile::tempdir().unwrap();
    a_second_checkout_runs_nothing(folder.path().to_str().unwrap(), checkout);
}

#[test]
#[ignore = "needs an S3 server"]
fn an_s3_bucket_is_a_shared_cache() {
    let [endpoint, key, secret] =
        ["S3_ENDPOINT", "S3_ACCESS_KEY", "S3_SECRET_KEY"].map(|name| std::env::var(name).unwrap());
    let address = format!("s3://shared/{}", fastrand::u64(..));
    a_second_checkout_runs_nothing(&address, || with_s3(&endpoint, &key, &secret));
    let refused = with_s3(&endpoint, &key, "not-the-secret").run(&["--shared-cache", &address]);
    refused.exits(0).says("going on without the shared cache").says("6 ran").never_says("not-the-secret");
}

#[test]
fn a_shared_cache_that_is_down_or_damaged_only_costs_time() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || server.incoming().take(1000).for_each(drop));
    let output =
        with_s3(&endpoint, "key", "secret").run(&["--shared-cache", "s3://bucket"]).exits(0).says("6 ran");
    assert_eq!(output.stderr.matches("going on without the shared cache").count(), 1);

    let folder = tempfile::tempdir().unwrap();
    let arguments = ["--shared-cache", folder.path().to_str().unwrap()];
    checkout().ran(&arguments);
    for kind in ["blobs", "results"] {
        let entries =
            walkdir::WalkDir::new(folder.path().join("rowmake-cache-v1").join(kind)).into_iter().flatten();
        entries
            .filter(|entry| entry.file_type().is_file())
            .for_each(|entry| fs::write(entry.path(), "customer,total\nwrong,1\n").unwrap());
        let sandbox = checkout();
        sandbox.run(&arguments).exits(0).says("damaged");
        assert_eq!(sandbox.read("out/best.csv"), "customer,total\nnorth,120\n");
        assert_eq!(checkout().ran(&arguments).len(), 0, "the rerun mends it");
    }
}

#[test]
fn shards_run_each_test_once_and_their_reports_merge() {
    let checkout = || {
        let sandbox = Sandbox::with_pipeline(
            "targets:\n  data: {sql: SELECT 1 AS n, outputs: [n.csv]}\n  tests: {slt: corpus}\n  all: {deps: tests}",
        );
        for file in 0..5 {
            let test = |id| {
                format!(
                    "# t{file}_{id}\n# depends: s{file}\nquery I\nFROM t\n----\n{}\n\n",
                    1 + usize::from((file, id) == (3, 1))
                )
            };
            let tests: String = (0..=file).map(test).collect();
            sandbox.write(
                &format!("corpus/{file}.slt"),
                format!("# s{file}\nstatement ok\nCREATE TABLE t AS FROM 'n.csv'\n\n{tests}"),
            );
        }
        sandbox
    };
    let (collector, mut seen) = (checkout(), BTreeSet::new());
    for shard in 1..=3 {
        let output = checkout().run(&["--shard", &format!("{shard}/3"), "--json"]);
        let results = output.json()["results"].as_array().unwrap().clone();
        assert!(results.len() > 4 && results.iter().any(|result| result["name"] == "data"));
        for test in results.iter().filter(|result| result["name"] != "data") {
            assert!(seen.insert(test["name"].to_string()), "{test} ran twice");
        }
        collector.write(&format!("{shard}.json"), output.stdout);
    }
    assert_eq!(seen.len(), 20);
    let merge = ["merge", "1.json", "2.json", "3.json", "--junit", "all.xml"];
    collector
        .run(&merge)
        .exits(1)
        .says("corpus/3.slt:14: the result differs")
        .says("20 ran, 0 cached, 1 failed");
    assert!(collector.read("all.xml").contains(r#"tests="21""#));
    let whole = collector.run(&["--json"]).json();
    assert_eq!(collector.run(&[&merge[..], &["--json"]].concat()).json()["summary"], whole["summary"]);
    collector.run(&["--shard", "4/3"]).exits(2).says("expected I/N");
}

#[test]
fn the_page_of_a_run_says_why_nodes_ran_and_keeps_text_as_text() {
    let sandbox =
        Sandbox::with_pipeline("targets:\n  t: {run: cat in, inputs: [in]}\n  u: {run: 'true', deps: [t]}");
    sandbox.write("in", "1").ran(&[]);
    sandbox.write("in", "</script><b>").run(&["--html", "run.html"]).exits(0);
    let page = sandbox.read("run.html");
    assert!(page.contains("file in changed") && page.contains("dependency t changed"));
    assert!(page.contains(r#""needs":[0]"#) && !page.contains("</script><b>"));
}
