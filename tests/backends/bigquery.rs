//! BigQuery has no emulator here: its client meets a mock written from the REST reference, and its SQL a parser.

use std::{process::Command, sync::Arc};

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use rowmake::featureql::{Catalog, Detail, Session, dialect_for};
use serde_json::{Value as Json, json};

use super::{PORTABLE, corpus_report, differential, project, pushdown, rows, variable};
use crate::harness::Sandbox;

const TOKEN: &str = "ya29.very-secret";

/// Each request as `METHOD path?query`, below the project, with its body.
type Requests = Arc<Mutex<Vec<(String, String)>>>;

struct Mock {
    url: String,
    requests: Requests,
}

impl Mock {
    /// `results` answers `getQueryResults`, given the job's SQL, the request, and how often it has been asked.
    fn start(results: fn(&str, &str, usize) -> (u16, Json)) -> Mock {
        let (listener, requests) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default());
        let mock =
            Mock { url: format!("http://{}", listener.local_addr().unwrap()), requests: requests.clone() };
        let answer = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
            let line =
                format!("{method} {}", uri.to_string().trim_start_matches("/bigquery/v2/projects/shop/"));
            let mut requests = requests.lock();
            requests.push((line.clone(), body));
            let (status, reply) = match line.split(['/', '?']).collect::<Vec<_>>()[..] {
                ["POST ", "token"] => (200, json!({"access_token": TOKEN, "expires_in": 3599})),
                _ if headers["authorization"] != format!("Bearer {TOKEN}") => error(401, "authError"),
                ["POST jobs"] => {
                    (200, json!({"jobReference": {"location": "EU"}, "status": {"state": "RUNNING"}}))
                }
                ["GET queries", id, ..] => {
                    let job: Json = serde_json::from_str(
                        &requests.iter().rfind(|(_, body)| body.contains(id)).unwrap().1,
                    )
                    .unwrap();
                    let asked = requests.iter().filter(|(line, _)| line.contains(id)).count();
                    results(job["configuration"]["query"]["query"].as_str().unwrap(), &line, asked)
                }
                ["POST datasets"]
                | ["GET datasets", ..]
                | ["DELETE datasets", ..]
                | ["POST jobs", _, "cancel", ..] => (200, json!({})),
                _ => error(404, "notFound"),
            };
            (StatusCode::from_u16(status).unwrap(), reply.to_string())
        };
        listener.set_nonblocking(true).unwrap();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                axum::serve(tokio::net::TcpListener::from_std(listener)?, Router::new().fallback(answer))
                    .await
            })
        });
        mock
    }

    fn backend(&self, keys: &str) -> String {
        format!("kind: bigquery, project: shop, endpoint: '{}', {keys}", self.url)
    }

    fn project(&self) -> Sandbox {
        project(&self.backend(&format!("token: {TOKEN}")))
    }

    fn sent(&self, start: &str) -> Vec<(String, String)> {
        self.requests.lock().iter().filter(|(line, _)| line.starts_with(start)).cloned().collect()
    }

    fn texts(&self) -> Vec<String> {
        self.queries().iter().map(|it| it["query"].as_str().unwrap().to_owned()).collect()
    }

    fn queries(&self) -> Vec<Json> {
        let query = |(_, body): &(String, String)| {
            serde_json::from_str::<Json>(body).unwrap()["configuration"]["query"].clone()
        };
        self.sent("POST jobs").iter().filter(|(line, _)| !line.contains("cancel")).map(query).collect()
    }
}

fn error(status: u16, reason: &str) -> (u16, Json) {
    (status, json!({"error": {"code": status, "message": "it went wrong", "errors": [{"reason": reason}]}}))
}

fn no_rows(_: &str, _: &str, _: usize) -> (u16, Json) {
    (200, json!({"jobComplete": true}))
}

#[test]
fn it_waits_for_the_job_and_reads_every_page() {
    let mock = Mock::start(|_, request, asked| {
        assert!(request.contains("location=EU") && request.contains("useInt64Timestamp=true"));
        let fields = json!([
            {"name": "n", "type": "INTEGER"},
            {"name": "at", "type": "TIMESTAMP"},
            {"name": "r", "type": "RECORD", "mode": "REPEATED", "fields": [{"name": "x", "type": "NUMERIC"}]},
        ]);
        let page = |cells: Json, token: Json| {
            (
                200,
                json!({"jobComplete": true, "schema": {"fields": fields}, "rows": [{"f": cells}], "pageToken": token}),
            )
        };
        match asked {
            1 => (200, json!({"jobComplete": false})),
            2 => error(503, "backendError"),
            _ if request.contains("pageToken=a%2Bb") => {
                page(json!([{"v": "2"}, {"v": null}, {"v": []}]), Json::Null)
            }
            _ => page(
                json!([{"v": "1"}, {"v": "1500000"}, {"v": [{"v": {"f": [{"v": "1.5"}]}}]}]),
                json!("a+b"),
            ),
        }
    });
    assert_eq!(
        rows(&mock.project(), "server", "SELECT 1"),
        r#"[{"n":1,"at":"1970-01-01T00:00:01.5","r":[{"x":1.5}]},{"n":2,"at":null,"r":[]}]"#
    );
    assert_eq!(mock.queries().iter().map(|query| &query["useLegacySql"]).collect::<Vec<_>>(), [false]);
}

#[test]
fn featureql_gets_its_names_and_nulls_back() {
    let mock = Mock::start(|_, _, _| {
        let (fields, cell) =
            (json!([{"name": "A_B", "type": "STRING"}]), json!({"v": r#"[{"X":null},null]"#}));
        (200, json!({"jobComplete": true, "schema": {"fields": fields}, "rows": [{"f": [cell]}]}))
    });
    let reply = mock.project().json(&[
        "query",
        "--backend",
        "server",
        "RETURN A.B := ARRAY[ROW(NULL::BIGINT AS X), NULL]",
    ]);
    assert_eq!(reply["dataframe"], json!([{"A.B": [{"X": null}, null]}]));
}

#[test]
fn tests_work_in_datasets_that_are_then_deleted() {
    let mock = Mock::start(no_rows);
    mock.project().write("tests/a.slt", PORTABLE.split("\n# reads").next().unwrap()).run(&[]).exits(0);
    let made: Json = serde_json::from_str(&mock.sent("POST datasets")[0].1).unwrap();
    let (name, query) = (made["datasetReference"]["datasetId"].as_str().unwrap(), &mock.queries()[0]);
    assert_eq!(query["defaultDataset"]["datasetId"], name);
    assert!(query["query"].as_str().unwrap().starts_with(&format!("CREATE SCHEMA {name}_shop;")));
    let deleted: Vec<_> = mock.sent("DELETE").into_iter().map(|(line, _)| line).collect();
    assert_eq!(deleted, ["_shop", ""].map(|end| format!("DELETE datasets/{name}{end}?deleteContents=true")));
}

#[test]
fn only_an_answer_counts_as_the_expected_error() {
    let mock = Mock::start(|sql, _, _| match sql {
        "wrong" => error(400, "invalidQuery"),
        "slow" => (200, json!({"jobComplete": false})),
        "limited" => error(403, "rateLimitExceeded"),
        _ => error(403, "accessDenied"),
    });
    let (sandbox, tries) =
        (mock.project(), |sql: &str| mock.queries().iter().filter(|it| it["query"] == sql).count());
    let run = |sql: &str| {
        let sandbox = sandbox.write("a.slt", format!("statement error\n{sql}\n"));
        sandbox
            .run(&[
                "slt",
                "a.slt",
                "--backend",
                "server",
                "--timeout",
                if sql == "slow" { "2s" } else { "1m" },
            ])
            .never_says(TOKEN)
    };
    run("wrong").exits(0);
    run("slow").exits(1).says("timed out");
    assert_eq!(mock.sent("POST jobs/").len(), 1, "the slow job is cancelled");
    run("denied").exits(1).says("accessDenied");
    run("limited").exits(1).says("restarting");
    assert_eq!([tries("denied"), tries("limited")], [1, 8]);
}

#[test]
fn a_users_refresh_token_is_exchanged_once() {
    let mock = Mock::start(no_rows);
    let mut sandbox = project(&mock.backend(""));
    let key = json!({"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": "1//r", "token_uri": format!("{}/token", mock.url)});
    sandbox.write("key.json", key.to_string());
    sandbox
        .set("GOOGLE_APPLICATION_CREDENTIALS", "key.json")
        .run(&["sql", "--backend", "server", "SELECT 1"])
        .exits(0);
    let forms: Vec<_> = mock.sent("POST /token").into_iter().map(|(_, form)| form).collect();
    assert_eq!(forms, ["grant_type=refresh%5Ftoken&client_id=i&client_secret=s&refresh_token=1%2F%2Fr"]);
}

#[test]
#[ignore = "needs openssl"]
fn a_service_account_signs_its_request_for_a_token() {
    let mock = Mock::start(no_rows);
    let (sandbox, url) = (project(&mock.backend("credentials: key.json")), format!("{}/token", mock.url));
    let openssl = |arguments: &str| {
        assert!(
            Command::new("openssl")
                .args(arguments.split(' '))
                .current_dir(sandbox.path(""))
                .output()
                .unwrap()
                .status
                .success()
        )
    };
    openssl("genpkey -algorithm RSA -out key.pem");
    let key = json!({"type": "service_account", "client_email": "ci@example.com", "private_key": sandbox.read("key.pem"), "token_uri": url});
    sandbox.write("key.json", key.to_string()).run(&["sql", "--backend", "server", "SELECT 1"]).exits(0);
    let form = mock.sent("POST /token").remove(0).1;
    let (_, assertion) =
        form_urlencoded::parse(form.as_bytes()).find(|(name, _)| name == "assertion").unwrap();
    let (signed, signature) = assertion.rsplit_once('.').unwrap();
    sandbox.write("signed", signed).write("signature", URL_SAFE_NO_PAD.decode(signature).unwrap());
    openssl("dgst -sha256 -prverify key.pem -signature signature signed");
    let claims: Json =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).unwrap()).unwrap()).unwrap();
    assert_eq!([&claims["iss"], &claims["aud"]], ["ci@example.com", &url]);
}

/// Everything that the corpus sends, and the SQL for every function.
#[test]
#[ignore = "needs sqlglot"]
fn all_generated_sql_parses_as_googlesql() {
    let mock = Mock::start(no_rows);
    corpus_report(&mock.backend(&format!("token: {TOKEN}")));
    let mut texts = mock.texts();
    // One snippet's own SQL is wrong on purpose.
    texts.retain(|text| !text.contains("SELECT FROM WHERE"));
    let (sent, session) =
        (texts.len(), Session::private(Catalog::default(), dialect_for("bigquery").unwrap()));
    let translate = |probe| session.translate(&differential::query(&[probe], None), Detail::Sql).ok();
    texts.extend(differential::probes().into_iter().filter_map(translate).map(|translation| translation.sql));
    assert!(sent > 500 && texts.len() > sent + 300, "{sent} of {}", texts.len());
    assert_parses(&texts);
}

#[test]
#[ignore = "needs sqlglot"]
fn the_sql_that_ranks_a_source_parses_as_googlesql() {
    let mock = Mock::start(|sql, _, _| {
        let columns = "card_id STRING, shop INTEGER, opened DATE, is_big BOOLEAN, seen TIMESTAMP, made DATETIME, n INTEGER";
        let field = |(name, kind)| json!({"name": name, "type": kind});
        let mut fields = Vec::from_iter(columns.split(", ").filter_map(|it| it.split_once(' ')).map(field));
        let mut rows = Vec::new();
        if sql.starts_with("SELECT count(*)") {
            fields = vec![field(("rows", "INTEGER"))];
            rows.push(json!({"f": [{"v": "9000"}]}));
        }
        (200, json!({"jobComplete": true, "schema": {"fields": fields}, "rows": rows}))
    });
    let source = "SELECT * FROM shop.events AS e ORDER BY e.id DESC, `n`";
    let sandbox = pushdown::twins(&mock.backend(&format!("token: {TOKEN}")), source, 1);
    sandbox.run(&["server"]).exits(0);
    sandbox.run(&["features", "materialize", "server_shelves"]).exits(0);
    let texts = mock.texts();
    assert_eq!(texts.iter().filter(|text| text.contains("s.`rowmake_order0` DESC")).count(), 4);
    assert_parses(&texts);
}

fn assert_parses(texts: &[String]) {
    let sandbox = Sandbox::new();
    sandbox.write("texts.json", json!(texts).to_string());
    let mut parser = Command::new(variable("SQLGLOT_PYTHON"));
    let output = parser
        .arg(crate::harness::repository("tests/backends/parse_googlesql.py"))
        .arg(sandbox.path("texts.json"))
        .output()
        .unwrap();
    println!("{} texts", texts.len());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
