use std::{
    net::TcpListener,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Child, Command, Stdio},
};

use rowmake::backend::{
    postgres::Postgres,
    server::{Fingerprint, Server},
};
use tempfile::TempDir;

use super::{PORTABLE, corpus, differential, project, pushdown, rows, variable};
use crate::harness::{Output, Sandbox, eventually, repository, signal};

fn shared_server(keys: &str) -> Sandbox {
    project(&format!("kind: postgres, url: '{}', {keys}", variable("PG_URL")))
}

/// A server that one test has to itself, and may kill.
struct OwnServer {
    folder: TempDir,
    port: u16,
    process: Option<Child>,
}

impl OwnServer {
    fn new() -> OwnServer {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = OwnServer { folder, port, process: None };
        assert!(
            server
                .program("initdb")
                .args(["-U", "postgres", "-A", "trust", "--no-sync"])
                .status()
                .unwrap()
                .success()
        );
        server.start();
        server
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(format!("{}/{name}", variable("PG_BIN")));
        command.current_dir(&self.folder).args(["-D", "data"]).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: it only reads. PostgreSQL refuses to run as root.
        if unsafe { libc::geteuid() } == 0 {
            command.uid(65534).gid(65534);
        }
        command
    }

    fn start(&mut self) {
        let port = self.port.to_string();
        let address = ["-h", "127.0.0.1", "-p", &port];
        self.process = Some(self.program("postgres").args(address).args(["-F", "-k", ""]).spawn().unwrap());
        let mut ready = Command::new(format!("{}/pg_isready", variable("PG_BIN")));
        ready.arg("-q").args(address);
        eventually("the server starts", || ready.status().unwrap().success());
    }

    /// Every process of the server ends at once, as in a crash.
    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            signal(&process, libc::SIGQUIT);
            process.wait().unwrap();
        }
    }

    fn project(&self, keys: &str) -> Sandbox {
        project(&format!(
            "kind: postgres, url: 'postgres://postgres@127.0.0.1:{}/postgres', {keys}",
            self.port
        ))
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.kill();
    }
}

const DATABASES: &str = "SELECT datname FROM pg_database WHERE datname LIKE 'rowmake%' ORDER BY 1";

fn wait_for_sleeper(sandbox: &Sandbox) {
    let sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("a test is under way", || rows(sandbox, "server", sleepers) != "[]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn portable_setup_runs_in_private_databases_that_are_then_gone() {
    let server = OwnServer::new();
    let sandbox = server.project("");
    sandbox.write("tests/a.slt", PORTABLE);
    sandbox.run(&[]).exits(0).says("4 ran").says("give the backend `server` a `fingerprint`");
    assert_eq!(sandbox.ran(&[]).len(), 4);
    assert_eq!(rows(&sandbox, "server", DATABASES), "[]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_part_of_a_fingerprint_reruns_the_tests() {
    let server = OwnServer::new();
    let fingerprint =
        "fingerprint: {files: [schema.sql], query: SELECT * FROM history, command: cat release}";
    let sandbox = server.project(&format!("template: app, {fingerprint}"));
    let in_template = server.project("");
    rows(&in_template, "server", "CREATE DATABASE app");
    in_template.edit("pipelines/main.yaml", "/postgres'", "/app'");
    rows(&in_template, "server", "CREATE TABLE history AS SELECT 1 AS version");
    sandbox.write("schema.sql", "one").write("release", "one");
    sandbox.write("tests/a.slt", "statement count 1\nDELETE FROM history\n");
    let runs_once = || assert_eq!([sandbox.ran(&[]).len(), sandbox.ran(&[]).len()], [1, 0]);
    runs_once();
    for file in ["schema.sql", "release"] {
        sandbox.write(file, "two");
        runs_once();
    }
    rows(&in_template, "server", "UPDATE history SET version = 2");
    sandbox.run(&["why", "tests"]).says("the backend's fingerprint changed");
    runs_once();
    sandbox.remove("release").run(&[]).exits(0).says("1 ran").says("cannot be taken");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn killing_the_server_mid_run_caches_nothing_false() {
    let mut server = OwnServer::new();
    let sandbox = server.project("fingerprint: {command: 'true'}");
    // Each would pass if a lost connection counted as the error that it expects.
    sandbox.write("tests/a.slt", "# a\n# depends:\nstatement error\nSELECT pg_sleep(2)\n");
    sandbox.write("tests/b.slt", "statement error\nSELECT pg_sleep(2)\n");
    let run = sandbox.spawn(&["-j", "2"]);
    wait_for_sleeper(&sandbox);
    server.kill();
    Output::of(run).exits(1).says("2 failed").says("cannot reach PostgreSQL").says("restarting");
    server.start();
    sandbox.run(&[]).exits(1).says("0 cached, 2 failed").says("but it succeeded").never_says("trying again");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_connection_is_tried_again_from_the_start() {
    let server = OwnServer::new();
    let sandbox = server.project("");
    sandbox
        .write("tests/a.slt", "statement ok\nCREATE TABLE t (i INT)\n\nstatement ok\nSELECT pg_sleep(2)\n");
    let run = sandbox.spawn(&[]);
    wait_for_sleeper(&sandbox);
    rows(
        &sandbox,
        "server",
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
    );
    Output::of(run).exits(0).says("trying again").says("1 ran");
    assert_eq!(rows(&sandbox, "server", DATABASES), "[]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_timeout_cancels_the_query() {
    let sandbox = shared_server("");
    sandbox.write("a.slt", "statement error\nSELECT pg_sleep(600.5)\n");
    sandbox.run(&["slt", "a.slt", "--backend", "server", "--timeout", "300ms"]).exits(1).says("timed out");
    let running = "SELECT 1 FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600.5)'";
    assert_eq!(rows(&sandbox, "server", running), "[]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_as_sslmode_says_and_no_password_is_shown() {
    let (url, root) = (variable("PG_URL"), variable("PG_ROOT_CERT"));
    let by_name = url.replace("127.0.0.1", "localhost");
    let ask = |url: String| {
        let sandbox = project(&format!("kind: postgres, url: '{url}'"));
        let sql = "SELECT 'tls=' || ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        sandbox.run(&["sql", "--backend", "server", sql]).never_says("sesame")
    };
    ask(format!("{url}?sslmode=disable")).says("tls=false");
    ask(format!("{url}?sslmode=require")).says("tls=true");
    ask(format!("{url}?sslmode=verify-full&sslrootcert={root}")).says("tls=true");
    ask(format!("{by_name}?sslmode=verify-ca&sslrootcert={root}")).says("tls=true");
    ask(format!("{by_name}?sslmode=verify-full&sslrootcert={root}")).says("not valid for name");
    ask(format!("{url}?sslmode=verify-full")).says("UnknownIssuer");
    ask(url.replace("open-", "shut-")).says("password authentication failed");
    for typo in ["1/", "1?", "1#", "a/"] {
        ask(url.replace("open-", typo)).exits(2).says("%2F");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sql_target_streams_typed_rows_to_its_outputs() {
    let sandbox = shared_server("fingerprint: {command: 'true'}");
    let sql = "SELECT i, i / 4.0 AS quarter, 1.50::numeric(4,2) AS price, DATE '2024-01-01' + i AS day, \
        ARRAY['a\"b', NULL] AS tags, 'NaN'::float8 AS odd, INTERVAL '1 mon 2 s' AS span FROM generate_series(1, 5000) i";
    sandbox.write("rows.sql", sql);
    sandbox.write(
        "pipelines/rows.yaml",
        "targets: {rows: {sql: rows.sql, backend: server, outputs: [a.parquet, a.csv]}}",
    );
    assert_eq!([sandbox.ran(&["rows"]).len(), sandbox.ran(&["rows"]).len()], [1, 0]);
    assert_eq!(
        sandbox.read("a.csv").lines().nth(1).unwrap(),
        r#"1,0.25000000000000000000,1.50,2024-01-02,"['a""b', NULL]",nan,1 month 00:00:02"#
    );
    let summary = "SELECT count(*) || typeof(max(price)) || typeof(max(day)) AS it FROM 'a.parquet'";
    assert!(rows(&sandbox, "duckdb", summary).contains("5000DECIMAL(4,2)DATE"));
}

#[test]
#[ignore = "needs PostgreSQL and ../shared"]
fn the_files_of_sqllogictest_rs_pass_where_they_do_with_its_own_runner() {
    let files = repository("../shared/data/slt/sqllogictest-rs");
    let report =
        shared_server("").run(&["slt", files.to_str().unwrap(), "--backend", "server", "--json"]).json();
    let failed = report["results"].as_array().unwrap().iter().filter(|result| result["status"] != "PASS");
    let names: Vec<_> =
        failed.map(|result| result["name"].as_str().unwrap().rsplit('/').next().unwrap()).collect();
    assert_eq!(names, ["blob.slt", "having.slt", "nullable_and_or_eval.slt", "select.slt"]);
    assert_eq!(report["summary"]["ran"], 11);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_snippet_of_the_corpus_fails() {
    assert!(corpus(&format!("kind: postgres, url: '{}'", variable("PG_URL"))) >= 0.8);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn functions_mean_what_they_do_on_duckdb() {
    let postgres = Postgres::new(&variable("PG_URL"), None, Vec::new()).unwrap();
    differential::agrees_with_duckdb(&Server::new(postgres, Fingerprint::default()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn reconcile_drops_what_a_killed_run_left_and_nothing_else() {
    let server = OwnServer::new();
    let sandbox = server.project("");
    rows(&sandbox, "server", "CREATE DATABASE rowmake_1_2_3_4_abcdef");
    let users = rows(&sandbox, "server", DATABASES);
    let run = sandbox.write("tests/a.slt", "statement ok\nSELECT pg_sleep(600)\n").spawn(&[]);
    wait_for_sleeper(&sandbox);
    sandbox.run(&["eval", "reconcile"]).exits(0).says("removed 0");
    signal(&run, libc::SIGKILL);
    Output::of(run);
    sandbox.run(&["eval", "reconcile", "-n"]).exits(0).says("would remove 1");
    sandbox.run(&["eval", "reconcile"]).exits(0).says("removed 1");
    assert_eq!(rows(&sandbox, "server", DATABASES), users);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_training_set_is_joined_on_the_server() {
    let spelling = pushdown::Spelling {
        numbers: "generate_series(1, 9000) i",
        hours: "TIMESTAMPTZ '2026-01-01Z' + (#) * INTERVAL '1 hour' + i % 2 * INTERVAL '1 microsecond'",
        long_key: 100_000,
    };
    let backend =
        format!("kind: postgres, url: '{}', settings: {{TimeZone: Asia/Tokyo}}", variable("PG_URL"));
    pushdown::gives_the_rows_of_the_local_join(&backend, spelling);
}
