//! What a campaign pays for, what its model can reach, and what it reports.

use std::time::Duration;

use super::*;
use crate::harness::eventually;

#[test]
fn only_new_models_tasks_and_repeats_are_paid_for() {
    let (sandbox, mock) = (pets(), MockModel::start(right_answer));
    let both = json!([model("m", &mock), model("n", &mock)]);
    for (changes, attempts) in [
        (json!({"tasks": ["T1"]}), 1),
        (json!({}), 1),
        (json!({"models": both}), 2),
        (json!({"models": both, "repeats": 2}), 4),
        (json!({"models": both, "repeats": 2, "variants": 1, "concurrency": 3}), 0),
        (json!({"hints": true}), 1),
    ] {
        let before = mock.count();
        campaign(&sandbox, &mock, changes);
        assert_eq!(sandbox.json(&["eval", "run", "c", "-n"])["attempts_to_make"], attempts);
        assert_eq!(mock.count(), before);
        assert!(correct(&sandbox.json(RUN)).iter().all(|correct| *correct));
        assert_eq!(mock.count() - before, attempts);
    }
    let hinted =
        mock.requests().iter().filter(|request| request.question().contains("Filter by age")).count();
    assert_eq!(hinted, 1);
}

#[test]
fn a_new_expected_answer_is_scored_without_a_model() {
    let (sandbox, mock) = (pets(), MockModel::start(right_answer));
    campaign(&sandbox, &mock, json!({}));
    sandbox.json(RUN);
    sandbox.edit(SOLUTIONS, "zoo.pets\n----\n18", "zoo.pets WHERE age > 1\n----\n15");
    assert_eq!(sandbox.ran(RUN), ["c/report", "m/sql/T2", "pets/T2 oracle"]);
    assert_eq!((correct(&sandbox.json(RUN)), mock.count()), (vec![true, false], 2));
}

#[test]
fn recorded_conversations_replay_with_no_cache_endpoint_or_key() {
    let mock = MockModel::start(|request| match request.said_by("tool").len() {
        0 => Response::call("query", json!({"query": "SELECT random()"})),
        _ => right_answer(request),
    });
    let sandbox = pets();
    campaign(
        &sandbox,
        &mock,
        json!({"models": [{"id": "m", "base_url": mock.base_url(), "api_key_env": "KEY"}]}),
    );
    sandbox.run(RUN).exits(1).says("set KEY");
    assert!(sandbox.command(RUN).env("KEY", "hush").output().unwrap().status.success());
    assert_eq!((mock.count(), mock.requests()[0].authorization.as_deref()), (4, Some("Bearer hush")));
    let page = sandbox.read("out/logs/c/report.html");
    drop(mock);
    let to_make = || sandbox.json(&["eval", "run", "c", "-n"])["attempts_to_make"].clone();
    sandbox.remove("cache").remove("out").edit("benchmarks/pets/questions.md", "three", "3");
    assert_eq!(to_make(), 1);
    sandbox.edit("benchmarks/pets/questions.md", "is 3", "is three");
    assert!(to_make() == 0 && !sandbox.exists("cache") && !sandbox.exists("out"));
    assert_eq!(correct(&sandbox.json(RUN)), [true, true]);
    assert_eq!(sandbox.read("out/logs/c/report.html"), page);
}

#[test]
fn a_killed_campaign_resumes_in_mid_conversation() {
    let mock = MockModel::start(|request| match request.index {
        0 => Response::call("query", json!({"query": "CREATE FEATURE OLD AS ZOO.AGE = 3"})),
        1 => {
            std::thread::sleep(Duration::from_secs(60));
            Response::error(500)
        }
        _ => submit(&format!("RETURN ID, AGE {FOR_PETS} WHERE OLD")),
    });
    let sandbox = pets();
    campaign(&sandbox, &mock, json!({"profiles": ["prebuilt"], "tasks": ["T1"]}));
    let mut child = sandbox.spawn(RUN);
    eventually("the second request", || mock.count() == 2);
    sandbox.run(&["eval", "reconcile"]).exits(0).says("removed 0");
    child.kill().and_then(|()| child.wait()).unwrap();
    sandbox.run(&["eval", "reconcile"]).exits(0).says("removed 1");
    assert_eq!((correct(&sandbox.json(RUN)), mock.count()), (vec![true], 3));
    assert_eq!(std::fs::read_dir(sandbox.path(".rowmake/scratch")).unwrap().count(), 0);
}

#[test]
fn errors_are_retried_and_never_cached_or_scored() {
    let inside = Response { status: 200, ..Response::error(429) };
    let mock = MockModel::script([
        Response::error(429),
        inside.clone(),
        Response::error(503),
        inside,
        submit(ANSWERS[0]),
    ]);
    let sandbox = pets();
    campaign(&sandbox, &mock, json!({"tasks": ["T1"]}));
    let report = sandbox.run(&["eval", "run", "c", "--json"]).exits(1).json();
    assert_eq!((correct(&report), mock.count(), &report["ungraded"]), (vec![], 3, &json!(1)));
    sandbox.run(&["eval", "report", "c"]).exits(1).says("no reply is recorded");
    assert_eq!((correct(&sandbox.json(RUN)), mock.count()), (vec![true], 5));
}

#[test]
fn an_answer_that_runs_out_of_time_or_memory_is_wrong_but_graded_again() {
    for (answer, limit, says) in [
        (
            "SELECT count(*) FROM range(100000000000) t(i) WHERE hash(i) = 1",
            ("query_timeout", "50ms"),
            "timed out",
        ),
        ("SELECT len(list(i)) FROM range(100000000) t(i)", ("memory_limit", "32MiB"), "Out of Memory"),
    ] {
        let (sandbox, mock) = (pets(), MockModel::script([submit(answer)]));
        campaign(&sandbox, &mock, json!({"tasks": ["T1"], limit.0: limit.1}));
        let report = sandbox.json(RUN);
        assert!(correct(&report) == [false] && report.to_string().contains(says), "{report:#}");
        assert_eq!(sandbox.ran(RUN), ["c/report", "m/sql/T1"]);
        assert_eq!(mock.count(), 1);
    }
}

#[test]
fn a_402_stops_every_model() {
    let (sandbox, mock) = (pets(), MockModel::script([Response::error(402)]));
    campaign(&sandbox, &mock, json!({"models": [model("m", &mock), model("n", &mock)], "repeats": 3}));
    sandbox.run(RUN).exits(1).says("add credit");
    assert_eq!(mock.count(), 1);
}

#[test]
fn caps_hold() {
    for (cap, status, requests, says) in [
        (json!({"max_steps": 3}), 0, 6, "max_steps"),
        (json!({"max_tokens": 50}), 0, 4, "max_tokens"),
        (json!({"max_cost": 0.025}), 1, 3, "max_cost"),
    ] {
        let (sandbox, mock) =
            (pets(), MockModel::script([Response::call("query", json!({"query": "SELECT 1"}))]));
        campaign(&sandbox, &mock, cap);
        sandbox.run(&["eval", "run", "c", "--json"]).exits(status).says(says);
        assert_eq!(mock.count(), requests);
    }
}

#[test]
fn episodes_share_a_conversation_and_a_catalog() {
    let first = format!("CREATE FEATURE YEARS AS ZOO.AGE; RETURN ID, YEARS {FOR_PETS} WHERE YEARS = 3");
    let second = format!("RETURN SUM(YEARS) {FOR_PETS}");
    for (thread, expected, questions) in [("per_task", [true, false], 1), ("sequential", [true, true], 2)] {
        let (sandbox, answers) = (pets(), [first.clone(), second.clone()]);
        let mock = MockModel::start(move |request| {
            submit(&answers[usize::from(request.question().contains("Add up"))])
        });
        campaign(&sandbox, &mock, json!({"profiles": ["prebuilt"], "thread": thread}));
        assert_eq!(correct(&sandbox.json(RUN)), expected);
        assert_eq!(mock.requests()[1].said_by("user").len(), questions);
    }
    let mock = MockModel::script([Response::text(&format!(
        "T2\n```sql\n{}\n```\nT1\n```sql\n{}\n```",
        ANSWERS[1], ANSWERS[0]
    ))]);
    let sandbox = pets();
    campaign(&sandbox, &mock, json!({"thread": "together", "tasks": ["both"]}));
    assert_eq!((correct(&sandbox.json(RUN)), mock.count()), (vec![true, true], 1));
}

#[test]
fn prompts_and_reasoning_settings_reach_the_endpoint() {
    let (sandbox, mock) = (pets(), MockModel::start(right_answer));
    let models = json!([{"id": "m", "base_url": mock.base_url(), "reasoning": {"effort": "high"}}]);
    campaign(&sandbox, &mock, json!({"models": models, "prompts": {"system": "mine.txt"}}));
    sandbox.write("mine.txt", "Use {{ solution }}").run(RUN).exits(2).says("the system prompt");
    sandbox.write("mine.txt", "Use {{ language }}").run(RUN).exits(0).says("m (high) / sql");
    let request = &mock.requests()[0];
    assert_eq!(
        (request.said_by("system"), &request.body["reasoning"]["effort"]),
        (vec!["Use DuckDB SQL"], &json!("high"))
    );
}

/// What a model is told when it makes these calls.
fn told(sandbox: &Sandbox, changes: Json, calls: Vec<(&'static str, Json)>) -> Vec<String> {
    let mock = MockModel::script(
        calls
            .into_iter()
            .map(|(tool, arguments)| Response::call(tool, arguments))
            .chain([Response::text("no")]),
    );
    campaign(sandbox, &mock, changes);
    sandbox.json(RUN);
    mock.requests().pop().unwrap().said_by("tool").into_iter().map(str::to_owned).collect()
}

#[test]
fn a_models_sql_is_confined() {
    let (sandbox, listener) = (pets(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    sandbox.json(&["package"]);
    let remote = format!("FROM read_csv('http://{}/x.csv')", listener.local_addr().unwrap());
    let cases = [
        ("FROM read_text('out/packages/pets/oracle/T1.json')", "error"),
        ("FROM glob('benchmarks/*/*')", "error"),
        (remote.as_str(), "error"),
        ("DELETE FROM zoo.pets", "error"),
        ("ATTACH ':memory:' AS shared", "error"),
        ("SET enable_external_access = true", "error"),
        ("COPY zoo.pets TO 'stolen.csv'", "error"),
        ("SELECT count(*) FROM range(100000000000) t(i) WHERE hash(i) = 1", "timed out"),
        ("SELECT len(list(i)) FROM range(100000000) t(i)", "Out of Memory"),
        ("SELECT count(*) FROM zoo.pets", "12"),
    ];
    let calls = cases.iter().map(|(sql, _)| ("query", json!({"query": sql}))).collect();
    let results =
        told(&sandbox, json!({"tasks": ["T1"], "query_timeout": "2s", "memory_limit": "32MiB"}), calls);
    assert_eq!(results.len(), cases.len());
    cases
        .iter()
        .zip(&results)
        .for_each(|((sql, says), result)| assert!(result.contains(says), "{sql}: {result}"));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err() && !sandbox.exists("stolen.csv"));
}

#[test]
fn the_tools_work_and_give_no_solution_away() {
    let calls = vec![
        ("describe", json!({"prefixes": ["HARBOUR"]})),
        ("validate", json!({"query": "RETURN NOPE"})),
        ("help", json!({"terms": ["related"]})),
        ("query", json!({"query": "SHOW DOCS WHERE CATEGORY = 'DOC_PAGE' LIMIT 1"})),
        (
            "query",
            json!({"query": "SHOW DOCS (INCLUDE (CONTENT)) WHERE CONTENT ILIKE '%harbour_eval.vessels%'"}),
        ),
        (
            "help",
            json!({"terms": ["harbour_t1", "harbour_t1_sql", "draught_m", "harbour_eval"], "detail": "full"}),
        ),
    ];
    let results =
        told(&shipped(), json!({"suite": "harbour_eval", "profiles": ["prebuilt"], "tasks": ["T1"]}), calls);
    for (result, says) in
        results.iter().zip(["VESSEL_ROW", "UNKNOWN-FEATURE", "RELATED", "(1 row)", "(0 rows)"])
    {
        assert!(result.contains(says), "no {says} in {result}");
    }
    assert!(!results[5].contains("harbour_eval.vessels"), "{}", results[5]);
}

#[test]
fn reports_escape_compare_and_gate() {
    let mock = MockModel::start(|request| match request.body["model"] == "good" {
        true => right_answer(request),
        false => Response::text("<script>alert(1)</script>\n```sql\nSELECT \"<img src=x>|\"\n```"),
    });
    let sandbox = pets();
    campaign(
        &sandbox,
        &mock,
        json!({"models": [model("good", &mock), model("../bad", &mock)], "repeats": 2}),
    );
    sandbox
        .run(&["eval", "run", "c", "--min-score", "0.5"])
        .exits(1)
        .says("../bad / sql scored 0.0%")
        .says("pass@2");
    let [page, summary] =
        ["report.html", "summary.md"].map(|file| sandbox.read(&format!("out/logs/c/{file}")));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<img"));
    assert!(
        summary.contains("\\<img src=x\\>\\|") && summary.contains("| 100.0% | 34.2-100.0% |"),
        "{summary}"
    );
    assert!(sandbox.read("out/logs/c/sql/good/T2.2.json").contains("Add up the ages"));
    let totals = "SELECT count(*) || ' ' || count_if(correct) || ' ' || round(sum(cost), 2) FROM 'out/logs/c/results.parquet'";
    sandbox.run(&["sql", totals]).exits(0).says("8 4 0.08");
    let pair = &sandbox.json(&["eval", "compare", "c@../bad", "c@good"])["pairs"][0];
    assert_eq!([&pair["better"], &pair["worse"]], [2, 0]);
    assert!((pair["p_value"].as_f64().unwrap() - 0.5).abs() < 1e-9);
}

#[test]
fn a_bare_rowmake_runs_no_campaign() {
    let (sandbox, mock) = (pets(), MockModel::start(right_answer));
    campaign(&sandbox, &mock, json!({}));
    sandbox.json(&[]);
    assert!(mock.count() == 0 && sandbox.exists("out/packages/pets"));
    assert_eq!(correct(&sandbox.json(&["score"])), [true, true]);
}
