//! What a piece of SQL may do, judged from its text. Every doubt is settled toward "it may".

mod phrases;
mod reads;

use serde::{Deserialize, Serialize};

pub use self::reads::{Reads, SCRATCH, UNKNOWN};
use self::{
    phrases::{arguments, dotted_name, first_argument, follows_definition, follows_is_distinct, literals},
    reads::COMPUTED_PATH,
};
use super::tokens::{Kind, Token, span, statements, tokenize};

const DATA_EXTENSIONS: [&str; 14] = [
    "csv", "tsv", "parquet", "json", "jsonl", "ndjson", "gz", "zst", "db", "duckdb", "ddb", "xlsx", "avro",
    "arrow",
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Effects {
    pub writes: bool,
    /// It leaves something that only its own connection sees, such as a setting or a temporary table.
    pub session: bool,
    /// Whether a transaction is open afterwards, if it says.
    pub transaction: Option<bool>,
    /// Near it, even a plain query may matter: a view may call `nextval`, or a log may record the query.
    pub queries_matter: bool,
    /// It may change or observe the engine itself, and not only its own database and connection.
    pub engine: bool,
    /// It reads the clock or draws random numbers.
    pub volatile: bool,
    /// Its statements that only change a setting.
    pub settings: Vec<String>,
    pub reads: Reads,
}

impl Effects {
    pub fn of(sql: &str) -> Effects {
        let mut effects = Effects::default();
        effects.add_sql(sql, 0);
        effects
    }

    /// Adds the effects of something that runs afterwards.
    pub fn then(&mut self, later: &Effects) {
        self.writes |= later.writes;
        self.session |= later.session;
        self.transaction = later.transaction.or(self.transaction);
        self.queries_matter |= later.queries_matter;
        self.engine |= later.engine;
        self.volatile |= later.volatile;
        self.reads.extend(&later.reads);
    }

    /// Whether it neither leaves a trace on the engine nor could see one. The engine remembers files too.
    pub fn keeps_to_its_database(&self) -> bool {
        !self.engine && self.reads == Reads::default()
    }

    fn may_do_anything(&mut self) {
        (self.writes, self.session, self.engine) = (true, true, true);
    }

    /// `depth` counts SQL given as a string to `query(...)`.
    fn add_sql(&mut self, sql: &str, depth: usize) {
        if sql.contains(UNKNOWN) {
            self.may_do_anything();
        }
        for statement in statements(&tokenize(sql)) {
            let mut inside = Effects::default();
            inside.add_expressions(statement, depth);
            let stores = |token: &Token| ["view", "macro", "function"].iter().any(|word| token.is_word(word));
            // What a view or a macro holds happens later, inside a query that looks plain.
            inside.queries_matter |=
                inside.writes && statement[0].is_word("create") && statement.iter().take(6).any(stores);
            self.then(&inside);
            self.add_statement(sql, statement);
        }
    }

    fn add_statement(&mut self, sql: &str, tokens: &[Token]) {
        let Some(at) = tokens.iter().position(|token| !token.is_mark(b'(')) else { return };
        let has = |words: &[&str]| tokens.iter().any(|token| words.iter().any(|word| token.is_word(word)));
        let first = tokens[at].source.to_ascii_lowercase();
        match first.as_str() {
            "select" | "from" | "with" | "values" | "table" | "show" | "describe" | "desc" | "summarize"
            | "unpivot" => {}
            "explain" if !has(&["analyze", "analyse"]) => {}
            "begin" | "start" => (self.writes, self.transaction) = (true, Some(true)),
            "commit" | "end" | "rollback" | "abort" => {
                (self.writes, self.transaction) = (true, Some(has(&["to"])))
            }
            "create" | "insert" | "update" | "delete" | "drop" | "alter" | "merge" | "truncate"
            | "comment" | "copy" | "attach" | "detach" | "checkpoint" | "analyze" | "vacuum" => {
                self.writes = true;
                self.session |= has(&["temp", "temporary"]);
                self.engine |=
                    has(&["attach", "detach", "copy", "secret", "database", "extension", "resource"]);
                self.queries_matter |= first == "create" && has(&["procedure", "trigger", "language"]);
            }
            "set" | "reset" | "use" | "pragma" => {
                self.may_do_anything();
                let is_call =
                    first == "pragma" && tokens.get(at + 2).is_some_and(|token| token.is_mark(b'('));
                self.settings.extend((!is_call).then(|| sql[span(tokens)].to_owned()));
            }
            "install" | "force" if has(&["install"]) => {
                self.may_do_anything();
                self.reads.add_unknown("it installs an extension");
            }
            "load" => {
                self.may_do_anything();
                match tokens.get(at + 1).map(Token::value) {
                    Some(path) if path.contains(['.', '/']) => self.reads.add_path(&path),
                    name => self.reads.extensions.extend(name),
                }
            }
            _ => self.may_do_anything(),
        }
    }

    fn add_expressions(&mut self, tokens: &[Token], depth: usize) {
        /// What a comma means inside one pair of brackets.
        #[derive(Clone, Copy, PartialEq)]
        enum Clause {
            Tables,
            Other,
            /// As in `extract(year FROM x)`, where FROM names no table.
            Arguments,
        }
        let (mut clause, mut outer, mut table_next) = (Clause::Other, Vec::new(), false);
        let in_macro = tokens.iter().take(6).any(|token| token.is_word("macro") || token.is_word("function"));
        let (mut copying, mut lower) = (None, String::new());
        for (index, token) in tokens.iter().enumerate() {
            let (at_table, rest) = (std::mem::take(&mut table_next), &tokens[index + 1..]);
            let called = rest.first().is_some_and(|next| next.is_mark(b'('));
            match token.kind {
                Kind::Mark(b'(' | b'[' | b'{') => {
                    outer.push(clause);
                    let function = |name| index > 0 && tokens[index - 1].is_word(name);
                    let has_from = ["extract", "trim", "substring", "overlay"].into_iter().any(function);
                    clause = if has_from {
                        Clause::Arguments
                    } else if at_table {
                        Clause::Tables
                    } else {
                        Clause::Other
                    };
                    table_next = at_table;
                }
                Kind::Mark(b')' | b']' | b'}') => clause = outer.pop().unwrap_or(Clause::Other),
                Kind::Mark(mark) => {
                    table_next =
                        (mark == b',' && clause == Clause::Tables) || (at_table && b".:".contains(&mark))
                }
                Kind::Text if at_table && token.source.contains('.') => self.reads.add_path(&token.value()),
                Kind::Text => {}
                Kind::Word | Kind::QuotedName => {
                    lower.clear();
                    lower.push_str(token.source.trim_matches('"'));
                    lower.make_ascii_lowercase();
                    match if token.kind == Kind::Word { lower.as_str() } else { "" } {
                        "from" | "to" if copying == Some(outer.len()) => {
                            copying = None;
                            let known = self.reads.unknown.clone();
                            if !rest.first().is_some_and(|next| next.is_word("database")) {
                                self.add_operand(rest);
                            }
                            // A destination is no input, so one that is computed hides nothing.
                            if lower == "to" {
                                self.reads.unknown = known;
                            }
                        }
                        "from" if clause == Clause::Arguments || follows_is_distinct(&tokens[..index]) => {}
                        "using" if called => {}
                        "with" if rest.first().is_some_and(|next| next.is_word("ordinality")) => {}
                        "desc" if index == 0 => table_next = true,
                        "from" | "join" | "using" | "describe" | "show" | "summarize" | "unpivot"
                        | "lateral" => {
                            (clause, table_next) = (Clause::Tables, true);
                        }
                        "table" => table_next = !follows_definition(&tokens[..index]),
                        "select" | "where" | "group" | "order" | "having" | "qualify" | "window"
                        | "values" | "set" | "returning" | "with" | "limit" => clause = Clause::Other,
                        "copy" => (self.writes, copying) = (true, Some(outer.len())),
                        "insert" | "update" | "delete" | "merge" | "into" => self.writes = true,
                        // It leaves a temporary type behind.
                        "pivot" | "pivot_wider" => {
                            self.may_do_anything();
                            table_next = true;
                        }
                        "attach" | "import" | "export" if index == 0 => self.add_database(rest),
                        _ => {
                            let is_call = index > 0
                                && ["call", "pragma"].iter().any(|word| tokens[index - 1].is_word(word));
                            self.add_name(&lower, called);
                            if called {
                                self.add_call(&lower, arguments(rest), at_table || is_call, in_macro, depth);
                            } else if at_table {
                                self.add_table_name(&tokens[index..]);
                                table_next =
                                    rest.first().is_some_and(|next| next.is_mark(b'.') || next.is_mark(b':'));
                            }
                        }
                    }
                }
            }
        }
    }

    fn add_name(&mut self, name: &str, called: bool) {
        // The engine's own tables show its counters, such as oids.
        self.engine |= ["duckdb_", "pragma_", "pg_", "sqlite_"].iter().any(|prefix| name.starts_with(prefix));
        match name {
            "current_date" | "current_time" | "current_timestamp" | "localtime" | "localtimestamp"
            | "sample" | "tablesample" => self.volatile = true,
            "now"
            | "today"
            | "age"
            | "ago"
            | "random"
            | "uuid"
            | "uuidv4"
            | "uuidv7"
            | "gen_random_uuid"
            | "get_current_time"
            | "get_current_timestamp"
            | "transaction_timestamp"
            | "current_localtime"
            | "current_localtimestamp"
            | "reservoir_quantile" => self.volatile |= called,
            "store_rejects" | "rejects_table" | "rejects_scan" => self.may_do_anything(),
            "file_search_path" | "home_directory" => self.reads.add_unknown(format!("it sets {name}")),
            "getenv" if called => self.reads.add_unknown("it calls getenv"),
            "nextval" | "setval" | "currval" | "set_config" => self.may_do_anything(),
            "setseed"
            | "write_log"
            | "enable_logging"
            | "enable_profiling"
            | "enable_profile"
            | "duckdb_logs"
            | "duckdb_memory"
            | "duckdb_external_file_cache"
            | "duckdb_temporary_files"
            | "duckdb_connection_count"
            | "duckdb_prepared_statements"
            | "current_query_id"
            | "current_transaction_id"
            | "current_connection_id"
            | "txid_current" => {
                self.may_do_anything();
                self.queries_matter = true;
            }
            _ => {}
        }
    }

    fn add_call(&mut self, name: &str, arguments: &[Token], is_table: bool, in_macro: bool, depth: usize) {
        let reads_files = name.starts_with("read_")
            || name.starts_with("parquet_")
            || name.ends_with("_scan")
            || matches!(name, "glob" | "sniff_csv" | "st_read" | "import_database");
        match name {
            "postgres_scan" | "mysql_scan" => self.reads.add_unknown(format!("it calls {name}")),
            _ if reads_files => match first_argument(arguments) {
                // No reader takes a column, so outside a macro a bare word is the file's name.
                [word] if word.kind == Kind::Word && !in_macro => {
                    self.reads.add_path(word.source);
                }
                paths => self.add_paths(paths),
            },
            _ if !is_table => {}
            "query" | "query_table" => match literals(first_argument(arguments)).filter(|_| depth < 8) {
                Some(texts) if name == "query" => texts.iter().for_each(|sql| self.add_sql(sql, depth + 1)),
                Some(names) => {
                    self.engine = true;
                    names.iter().for_each(|name| self.reads.add_path(name.trim_matches(['\'', '"'])))
                }
                None => {
                    self.may_do_anything();
                    self.reads.add_unknown("it runs SQL that it computes");
                }
            },
            "range" | "generate_series" | "unnest" | "repeat" | "repeat_row" | "json_each" | "json_tree"
            | "test_all_types" | "test_vector_types" | "histogram" | "histogram_values" | "sql_tokenize" => {}
            _ if name.starts_with("duckdb_") || name.starts_with("pragma_") => {}
            // A macro or an extension's function.
            _ => {
                self.may_do_anything();
                let texts = arguments
                    .iter()
                    .filter(|token| token.kind == Kind::Text && token.source.contains(['.', '/']));
                texts.for_each(|text| self.reads.add_path(&text.value()));
            }
        }
    }

    fn add_paths(&mut self, expression: &[Token]) {
        let first_text = expression.iter().find(|token| token.kind == Kind::Text);
        match literals(expression) {
            Some(paths) => paths.iter().for_each(|path| self.reads.add_path(path)),
            None if first_text.is_some_and(|text| text.source.contains(SCRATCH)) => {}
            None => self.reads.add_unknown(COMPUTED_PATH),
        }
    }

    /// The file of a COPY or an ATTACH, at the start of `tokens`.
    fn add_operand(&mut self, tokens: &[Token]) {
        match tokens.first().map(|token| token.kind) {
            Some(Kind::Mark(b'(')) => self.add_paths(arguments(tokens)),
            Some(Kind::Text) if !tokens.get(1).is_some_and(|next| next.is_mark(b'|')) => {
                self.add_paths(&tokens[..1])
            }
            Some(Kind::Word | Kind::QuotedName) if !tokens.get(1).is_some_and(|next| next.is_mark(b'(')) => {
                self.reads.add_path(&dotted_name(tokens));
            }
            Some(_) => self.add_paths(tokens),
            None => {}
        }
    }

    fn add_database(&mut self, tokens: &[Token]) {
        let is_filler = |token: &&Token| {
            ["database", "or", "replace", "if", "not", "exists"].iter().any(|word| token.is_word(word))
        };
        let mut operand = &tokens[tokens.iter().take_while(is_filler).count()..];
        if operand.get(1).is_some_and(|token| token.is_word("to")) {
            operand = &operand[2..];
        }
        let known = self.reads.files.len();
        self.add_operand(operand);
        let journals: Vec<String> =
            self.reads.files[known..].iter().map(|path| format!("{path}.wal")).collect();
        self.reads.files.extend(journals);
        let is_server = |kind: &Token| !["duckdb", "sqlite"].contains(&kind.value().to_lowercase().as_str());
        if tokens.windows(2).any(|pair| pair[0].is_word("type") && is_server(&pair[1])) {
            self.reads.files.truncate(known);
            self.reads.add_unknown("it attaches another system");
        }
    }

    /// DuckDB reads `FROM data.csv` and `FROM "data.csv"` as files.
    fn add_table_name(&mut self, tokens: &[Token]) {
        if tokens[0].kind == Kind::QuotedName || tokens.get(1).is_some_and(|next| next.is_mark(b'.')) {
            let name = dotted_name(tokens);
            let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
            if DATA_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension)) {
                self.reads.add_path(&name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_statement_decides_whether_it_writes() {
        for sql in [
            "SELECT 'insert' FROM t -- update",
            "(SELECT 1) UNION (FROM range(3))",
            "WITH a AS (SELECT extract(year FROM now())) FROM a JOIN b USING (x), unnest([1])",
            "SELECT a IS NOT DISTINCT FROM lower(b) FROM (VALUES (1), (2)) t(a)",
            "EXPLAIN SELECT 1",
        ] {
            assert!(!Effects::of(sql).writes, "{sql}");
        }
        for sql in [
            "INSERT INTO t VALUES (1) RETURNING *",
            "SELECT nextval('s')",
            "WITH a AS (SELECT 1) DELETE FROM t",
            "SELECT 1; DROP TABLE t",
            "EXPLAIN ANALYZE CREATE TABLE t(i INT)",
            "FROM system.main.checkpoint()",
            "FROM query('SELECT nextval(''s'')')",
            "FROBNICATE t",
        ] {
            assert!(Effects::of(sql).writes, "{sql}");
        }
    }

    #[test]
    fn only_what_one_connection_sees_keeps_readers_from_sharing() {
        assert!(!Effects::of("CREATE TABLE s.t(i INT); INSERT INTO s.t(i) VALUES (1)").session);
        assert!(Effects::of("CREATE TEMP TABLE t(i INT)").session);
    }

    #[test]
    fn a_view_that_writes_makes_queries_matter() {
        assert!(Effects::of("CREATE VIEW v AS SELECT nextval('s')").queries_matter);
        assert!(!Effects::of("CREATE TABLE t(id INT DEFAULT nextval('s'))").queries_matter);
    }

    #[test]
    fn finds_the_files_that_sql_reads() {
        for (sql, files) in [
            ("FROM './a.csv' JOIN \"b.parquet\" ON true, c.json", "a.csv b.parquet c.json"),
            ("SELECT 'no.csv', x FROM read_csv(['a', 'd/' || '*.gz'], delim = '.')", "a d/*.gz"),
            ("COPY t (a, b) FROM 'in' (HEADER)", "in"),
            ("COPY (SELECT * FROM $$a.csv$$) TO 'b'", "a.csv b"),
            ("ATTACH IF NOT EXISTS 'x.db' AS x; ATTACH ':memory:' AS y", "x.db x.db.wal"),
            ("SELECT (SELECT max(a) FROM query_table('t.csv'))", "t.csv"),
            ("SELECT DISTINCT a FROM (('t.csv' CROSS JOIN u))", "t.csv"),
            ("FROM range(2) WITH ORDINALITY, alias: 'a.csv', read_csv(bare)", "a.csv bare"),
            ("SELECT\u{a0}*\u{a0}FROM\u{3000}'a.csv' -- old line end\r, 'b.csv'", "a.csv b.csv"),
            ("INSERT INTO t VALUES ('https://example.com/a.csv')", ""),
        ] {
            let reads = Effects::of(sql).reads;
            assert_eq!((reads.files.join(" ").as_str(), reads.unknown), (files, None), "{sql}");
        }
    }

    #[test]
    fn admits_what_it_cannot_know() {
        for sql in [
            "FROM 's3://bucket/a.parquet'",
            "FROM read_csv(getvariable('path'))",
            "CREATE MACRO m(p) AS TABLE FROM read_csv(p)",
            "ATTACH 'dbname=app' AS app (TYPE postgres)",
            "SET file_search_path = 'data'",
        ] {
            assert!(Effects::of(sql).reads.unknown.is_some(), "{sql}");
        }
    }
}
