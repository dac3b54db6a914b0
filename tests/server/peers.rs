//! Other people's clients and recorded traffic.

use std::process::Command;

use super::{Server, demo};
use crate::harness::{Output, repository};

#[test]
#[ignore = "needs a Python with the `mcp` package in ROWMAKE_TEST_MCP_PYTHON"]
fn the_official_python_client_works_on_both_transports() {
    let sandbox = demo();
    let server = Server::start(&sandbox, &[]);
    let mut client = Command::new(std::env::var("ROWMAKE_TEST_MCP_PYTHON").unwrap());
    client
        .arg(repository("tests/server/mcp_client.py"))
        .args([env!("CARGO_BIN_EXE_rowmake"), &server.mcp_url]);
    client
        .current_dir(sandbox.path(""))
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped());
    Output::of(client.spawn().unwrap()).exits(0).says("stdio works").says("http works");
}
