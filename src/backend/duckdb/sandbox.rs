//! Confining SQL that somebody else wrote: a request's, or a model's.
//!
//! DuckDB's own settings keep it from other files, the network and extensions, and are then locked. They
//! cannot make a file readable but not writable, so the statements that write files are refused as well,
//! as DuckDB's parser and lexer see them.

use std::{path::Path, time::Duration};

use duckdb::v2::DUCKDB_V2_STATEMENT_TYPE as Statement;

use crate::{
    backend::EngineError,
    rows::{Row, Table, Value},
    text::sql_string,
};

/// Each runs SQL that is computed, and so cannot be checked, or reaches outside the database.
const REFUSED_FUNCTIONS: [&str; 3] = ["query", "json_execute_serialized_sql", "external_resource"];
/// What `EXPLAIN ANALYZE` would run, and its statement's type would not show.
const REFUSED_EXPLAINS: [&str; 4] = ["load", "install", "pragma", "prepare"];

#[derive(Debug, Clone, PartialEq)]
pub struct Sandbox {
    /// Files and folders that may be read. Nothing may be written.
    pub readable: Vec<String>,
    /// For one statement.
    pub timeout: Duration,
    /// For one result.
    pub max_rows: usize,
    /// For the database, and again for what it spills to disk. One result may take a quarter as much.
    pub memory_bytes: u64,
}

impl Default for Sandbox {
    fn default() -> Sandbox {
        let (timeout, memory_bytes) = (Duration::from_secs(30), 2 << 30);
        Sandbox { readable: Vec::new(), timeout, max_rows: 100_000, memory_bytes }
    }
}

fn refusal(what: &str) -> EngineError {
    EngineError::new(format!("Permission Error: {what} is not allowed in the sandbox"))
}

impl Sandbox {
    /// The statements that confine a new instance.
    pub(super) fn locks(&self) -> String {
        let (folders, files): (Vec<_>, Vec<_>) =
            self.readable.iter().partition(|path| Path::new(path).is_dir());
        let list = |paths: Vec<&String>| Vec::from_iter(paths.into_iter().map(|it| sql_string(it))).join(",");
        // DuckDB fills the proxy settings from the environment, where any query could read them.
        format!(
            "SET GLOBAL http_proxy = ''; SET GLOBAL http_proxy_username = ''; SET GLOBAL http_proxy_password = '';
             SET GLOBAL memory_limit = '{bytes}B'; SET GLOBAL max_temp_directory_size = '{bytes}B';
             SET GLOBAL max_execution_time = {};
             SET GLOBAL autoinstall_known_extensions = false; SET GLOBAL autoload_known_extensions = false;
             SET GLOBAL allowed_directories = [{}]::VARCHAR[]; SET GLOBAL allowed_paths = [{}]::VARCHAR[];
             SET GLOBAL enable_external_access = false; SET GLOBAL lock_configuration = true",
            self.timeout.as_millis(),
            list(folders),
            list(files),
            bytes = self.memory_bytes,
        )
    }

    /// Adds a batch to the rows and bytes that a result has delivered, which DuckDB's own limit does not count.
    pub(super) fn admit(&self, batch: &[Row], (rows, bytes): &mut (usize, u64)) -> Result<(), EngineError> {
        *rows += batch.len();
        *bytes += batch.iter().flatten().map(Value::bytes).sum::<usize>() as u64;
        let excess = match self.memory_bytes / 4 {
            _ if *rows > self.max_rows => format!("{} rows", self.max_rows),
            limit if *bytes > limit => bytesize::ByteSize(limit).to_string(),
            _ => return Ok(()),
        };
        Err(EngineError::new(format!("the result has more than {excess}; aggregate it or give it a LIMIT")))
    }
}

/// Checks a text for what can hide inside a statement, and says whether it may be explained.
/// `lex` runs a query on a connection on which nothing is checked.
pub(super) fn check_text(
    sql: &str,
    lex: impl FnOnce(&str) -> Result<Table, EngineError>,
) -> Result<bool, EngineError> {
    let lower = sql.to_lowercase();
    if !["copy", "explain"].iter().chain(&REFUSED_FUNCTIONS).any(|word| lower.contains(word)) {
        return Ok(true);
    }
    // The parser takes these for spaces before the lexer sees them.
    let is_space = |letter: char| {
        !letter.is_ascii()
            && (letter.is_whitespace() || matches!(letter, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
    };
    let text = sql_string(&sql.replace(is_space, " "));
    let tokens = lex(&format!("SELECT token_type, word FROM system.main.sql_tokenize({text})"))?;
    let words = tokens.rows.iter().filter_map(|row| match &row[..] {
        [Value::Text(kind), Value::Text(word)] if kind != "COMMENT" => Some(word.to_lowercase()),
        _ => None,
    });
    let words: Vec<String> = words.collect();
    if words.iter().skip_while(|word| *word != "copy").any(|word| word == "to") {
        return Err(refusal("COPY ... TO"));
    }
    for pair in words.windows(2).filter(|pair| pair[1].starts_with('(')) {
        let name = pair[0].trim_matches(['"', '\'']);
        if REFUSED_FUNCTIONS.contains(&name) || name.contains("_external_resource") {
            return Err(refusal(&format!("the function {name}")));
        }
    }
    Ok(!words.iter().any(|word| REFUSED_EXPLAINS.contains(&word.as_str())))
}

pub(super) fn check_statement(statement: Statement, may_explain: bool) -> Result<(), EngineError> {
    match statement {
        Statement::DUCKDB_V2_STATEMENT_TYPE_SELECT
        | Statement::DUCKDB_V2_STATEMENT_TYPE_INSERT
        | Statement::DUCKDB_V2_STATEMENT_TYPE_UPDATE
        | Statement::DUCKDB_V2_STATEMENT_TYPE_DELETE
        | Statement::DUCKDB_V2_STATEMENT_TYPE_MERGE_INTO
        | Statement::DUCKDB_V2_STATEMENT_TYPE_COPY
        | Statement::DUCKDB_V2_STATEMENT_TYPE_CREATE
        | Statement::DUCKDB_V2_STATEMENT_TYPE_CREATE_FUNC
        | Statement::DUCKDB_V2_STATEMENT_TYPE_ALTER
        | Statement::DUCKDB_V2_STATEMENT_TYPE_DROP
        | Statement::DUCKDB_V2_STATEMENT_TYPE_TRANSACTION
        | Statement::DUCKDB_V2_STATEMENT_TYPE_ANALYZE
        | Statement::DUCKDB_V2_STATEMENT_TYPE_VACUUM
        | Statement::DUCKDB_V2_STATEMENT_TYPE_CALL
        | Statement::DUCKDB_V2_STATEMENT_TYPE_SET
        | Statement::DUCKDB_V2_STATEMENT_TYPE_MULTI => Ok(()),
        Statement::DUCKDB_V2_STATEMENT_TYPE_EXPLAIN if may_explain => Ok(()),
        Statement::DUCKDB_V2_STATEMENT_TYPE_LOAD => Err(refusal("installing or loading an extension")),
        other => {
            let name = format!("{other:?}");
            Err(refusal(&format!("this {} statement", name.trim_start_matches("DUCKDB_V2_STATEMENT_TYPE_"))))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::backend::{Backend, Connection, OpenOptions, duckdb::DuckDb};

    fn connect(sandbox: Sandbox) -> Box<dyn Connection> {
        let options = OpenOptions { sandbox: Some(sandbox), ..OpenOptions::default() };
        DuckDb::default().open(&options).unwrap().connect().unwrap()
    }

    #[test]
    fn reads_declared_files_and_touches_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap();
        fs::create_dir(format!("{root}/data")).unwrap();
        fs::write(format!("{root}/data/in.csv"), "a\n1\n").unwrap();
        fs::write(format!("{root}/private.csv"), "a\n2\n").unwrap();
        std::os::unix::fs::symlink("../private.csv", format!("{root}/data/link.csv")).unwrap();
        let mut connection =
            connect(Sandbox { readable: vec![format!("{root}/data")], ..Sandbox::default() });
        for sql in [
            "CREATE TABLE t AS FROM '@/data/in.csv'; COPY t FROM '@/data/in.csv'",
            "SELECT 'copy it to query(' AS copy, 1 AS query -- copy to",
            "PIVOT t ON a; EXPLAIN ANALYZE FROM t; DESCRIBE t; SET VARIABLE x = 1",
        ] {
            connection.query(&sql.replace('@', root)).unwrap();
        }
        for sql in [
            "FROM '@/private.csv'",
            "FROM read_text('@/data/../private.csv')",
            "FROM read_text('@/data/link.csv')",
            "FROM glob('@/*')",
            "COPY t TO '@/data/in.csv'",
            "COPY\u{a0}t\u{a0}TO '@/data/in.csv'",
            "WITH c AS (COPY t TO '@/data/in.csv') FROM c",
            "FROM json_execute_serialized_sql /* */ (json_serialize_sql('SELECT 1'))",
            "FROM \"QUERY\"('SELECT 1')",
            "EXPORT DATABASE '@/data/dump'",
            "ATTACH '@/data/new.duckdb'",
            "EXPLAIN ANALYZE LOAD json",
            "LOAD json",
            "SET enable_external_access = true",
            "RESET lock_configuration",
        ] {
            let message = connection.query(&sql.replace('@', root)).unwrap_err().message;
            assert!(message.contains("Permission Error") || message.contains("locked"), "{sql}: {message}");
        }
        assert_eq!(fs::read_dir(format!("{root}/data")).unwrap().count(), 2);
        assert_eq!(fs::read_to_string(format!("{root}/data/in.csv")).unwrap(), "a\n1\n");
    }

    #[test]
    fn limits_rows_and_time() {
        let timeout = Duration::from_millis(1000);
        let mut connection = connect(Sandbox { max_rows: 10, timeout, ..Sandbox::default() });
        assert_eq!(connection.query("FROM range(10)").unwrap().rows.len(), 10);
        assert!(connection.query("FROM range(11)").unwrap_err().message.contains("more than 10 rows"));
        let message =
            connection.query("SELECT sum(hash(range)) FROM range(1e15::BIGINT)").unwrap_err().message;
        assert!(message.contains("time"), "{message}");
    }
}
