//! The FeatureQL compiler, through the library and on a real DuckDB.

mod catalog;
mod functions;
mod language;
mod limits;
mod properties;
mod versus_sql;

use rowmake::{
    backend::{Backend, Connection, Database, OpenOptions, duckdb::DuckDb},
    featureql::{Catalog, DuckDbDialect, Error, Session},
    rows::Table,
};

const SHOP_TABLES: &str = "
    CREATE TABLE customers AS FROM (VALUES (1, 'Ada', NULL, 20), (2, 'Bo', 1, 5), (3, 'Cy', 1, 0))
        t(id, name, referrer, budget);
    CREATE TABLE orders AS FROM (VALUES (10, 1, 10.0), (11, 1, 30.0), (12, 2, 7.5), (13, 9, 1.0), (14, NULL, 2.0))
        t(id, customer_id, price);
    CREATE TABLE lines (order_id INT, number INT, quantity INT, PRIMARY KEY (order_id, number));
    INSERT INTO lines VALUES (10, 1, 2), (10, 2, 3), (12, 1, 4);";

const SHOP_FEATURES: &str = "CREATE FEATURES IN SHOP AS SELECT
    CUSTOMERS := ENTITY(), ORDERS := ENTITY(),
    CUSTOMER_ID := INPUT(BIGINT#CUSTOMERS), ORDER_ID := INPUT(BIGINT#ORDERS), LINE_NUMBER := INPUT(BIGINT),
    C := EXTERNAL_COLUMNS(id BIGINT#CUSTOMERS BIND TO CUSTOMER_ID, name VARCHAR, referrer BIGINT#CUSTOMERS,
        budget BIGINT FROM TABLE(customers)),
    O := EXTERNAL_COLUMNS(id BIGINT#ORDERS BIND TO ORDER_ID, customer_id BIGINT#CUSTOMERS, price DECIMAL(6,1)
        FROM TABLE(orders)),
    L := EXTERNAL_COLUMNS(order_id BIGINT#ORDERS BIND TO ORDER_ID, number BIGINT BIND TO LINE_NUMBER,
        quantity BIGINT FROM TABLE(lines)),
    NAME := C[name], BUYER := O[customer_id], PRICE := O[price],
    SPENT := CUSTOMER_ID.RELATED(SUM(PRICE) GROUP BY BUYER),
    ALL_CUSTOMERS := KEYSET(id BIGINT#CUSTOMERS FROM TABLE(customers))";

struct Bench {
    session: Session,
    connection: Box<dyn Connection>,
    _database: Box<dyn Database>,
}

impl Bench {
    fn empty() -> Bench {
        let database = DuckDb::default().open(&OpenOptions::default()).unwrap();
        let session = Session::private(Catalog::default(), &DuckDbDialect);
        Bench { session, connection: database.connect().unwrap(), _database: database }
    }

    fn shop() -> Bench {
        let mut bench = Bench::empty();
        bench.sql(SHOP_TABLES);
        bench.table(SHOP_FEATURES);
        bench
    }

    fn sql(&mut self, sql: &str) -> Table {
        self.connection.query(sql).unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }

    fn run(&mut self, text: &str) -> Result<Table, Error> {
        self.session.run(text, &mut *self.connection).map(|answer| answer.table)
    }

    fn table(&mut self, text: &str) -> Table {
        self.run(text).unwrap_or_else(|error| panic!("{text}\n{error}"))
    }

    /// Cells separated by spaces, and rows by ` | `.
    fn rows(&mut self, text: &str) -> String {
        let row = |row: &Vec<_>| rowmake::rows::render_row(row).replace('\t', " ");
        self.table(text).rows.iter().map(row).collect::<Vec<_>>().join(" | ")
    }

    /// Each query gives its rows or fails with its code, as written and as formatted.
    fn expect(&mut self, cases: &[(&str, &str)]) {
        let mut wrong = Vec::new();
        for (text, expected) in cases {
            for text in [Some(text.to_string()), rowmake::featureql::format(text).ok()].into_iter().flatten()
            {
                let (outcome, detail) = match self.run(&text) {
                    Ok(_) => (self.rows(&text), String::new()),
                    Err(error) => (error.code.clone(), error.to_string()),
                };
                if outcome != *expected {
                    wrong.push(format!("{text}\n  expected {expected}\n  got      {outcome}\n{detail}"));
                    break;
                }
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

/// How many cases a seeded test tries.
fn rounds(usual: usize) -> usize {
    usual * std::env::var("ROWMAKE_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap())
}
