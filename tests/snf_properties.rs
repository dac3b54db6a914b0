//! Random queries on random tables give the same rows as SQL, as SNF and as FeatureQL.

use fastrand::Rng;
use rowmake::{
    backend::{Backend, OpenOptions, duckdb::DuckDb},
    eval::{Schema, expected_of},
    featureql::{Catalog, DuckDbDialect, Session},
    snf::{self, Table},
};

const SCHEMA: &str = "tables:
  p: {columns: {id: BIGINT, r: BIGINT, x: BIGINT}, primary_key: [id], foreign_keys: [{columns: [r], table: p}]}
  c: {columns: {id: BIGINT, r: BIGINT, x: BIGINT}, primary_key: [id], foreign_keys: [{columns: [r], table: p}]}
  l: {columns: {id: BIGINT, r: BIGINT, x: BIGINT}, primary_key: [id, r]}
  k: {columns: {id: BIGINT, r: BIGINT, x: BIGINT}}";

/// Few values, so that NULLs, ties, orphans, childless parents, empty tables and, in `k`, equal rows are all common.
fn data(rng: &mut Rng) -> String {
    let mut sql = String::new();
    for table in ["p", "c", "l", "k"] {
        sql += &format!("CREATE OR REPLACE TABLE {table} (id BIGINT, r BIGINT, x BIGINT);");
        for row in 0..rng.usize(0..8) {
            let mut cell = || if rng.u8(0..4) == 0 { "NULL".to_owned() } else { rng.u8(0..5).to_string() };
            let key = match table {
                "l" => format!("{}, {}", row / 2, row % 3),
                "k" => format!("{}, {}", cell(), cell()),
                _ => format!("{row}, {}", cell()),
            };
            let insert = format!("INSERT INTO {table} VALUES ({key}, {});", cell());
            sql += &insert.repeat(if table == "k" { 1 + row % 2 } else { 1 });
        }
    }
    sql
}

struct Writer {
    rng: Rng,
    aliases: usize,
}

impl Writer {
    fn pick<'a>(&mut self, options: &[&'a str]) -> &'a str {
        options[self.rng.usize(..options.len())]
    }

    fn column(&mut self, aliases: &[String]) -> String {
        format!("{}.{}", aliases[self.rng.usize(..aliases.len())], self.pick(&["id", "r", "x"]))
    }

    fn condition(&mut self, own: &[String], depth: usize) -> String {
        let (column, comparison) = (self.column(own), self.pick(&["=", "<", ">=", "<>"]));
        let not = self.pick(&["", "NOT "]);
        match self.rng.u8(0..if depth == 0 { 2 } else { 8 }) {
            0 => format!("{column} {comparison} {}", self.rng.u8(0..4)),
            1 => format!("{column} IS {not}NULL"),
            2 => format!("{not}({} OR {})", self.condition(own, depth - 1), self.condition(own, depth)),
            3 | 4 => format!("{column} {not}IN ({})", self.subquery(own, depth - 1, "")),
            5 => format!("{not}EXISTS ({})", self.subquery(own, depth - 1, "")),
            6 => format!("({column} {comparison} ALL ({})) IS NOT FALSE", self.subquery(own, depth - 1, "")),
            _ => {
                let aggregate = self.pick(&["count", "sum", "max"]);
                format!("{column} {comparison} ({})", self.subquery(own, depth - 1, aggregate))
            }
        }
    }

    fn subquery(&mut self, outer: &[String], depth: usize, aggregate: &str) -> String {
        let (from, own) = self.joins(depth, 2);
        let link = format!("{} {} {}", self.column(&own), self.pick(&["=", "=", "<"]), self.column(outer));
        let link = if self.rng.bool() { &link } else { "TRUE" };
        format!(
            "SELECT {aggregate}({}) FROM {from} WHERE {link} AND {}",
            self.column(&own),
            self.condition(&own, depth)
        )
    }

    fn joins(&mut self, depth: usize, most: usize) -> (String, Vec<String>) {
        let (mut from, mut aliases) = (String::new(), Vec::new());
        for position in 0..self.rng.usize(1..=most) {
            self.aliases += 1;
            let alias = format!("t{}", self.aliases);
            let relation = match depth > 0 && self.rng.u8(0..4) == 0 {
                true => format!("({})", self.query(depth - 1)),
                false => self.pick(&["p", "c", "l", "k"]).to_owned(),
            };
            if position == 0 {
                from = format!("{relation} AS {alias}");
            } else {
                let kinds = ["", "", "", "LEFT", "LEFT", "RIGHT", "FULL"];
                let kind = self.pick(&kinds[..if most > 2 { 7 } else { 5 }]);
                let own = [alias.clone()];
                from += &format!(
                    " {kind} JOIN {relation} AS {alias} ON {} = {}",
                    self.column(&own),
                    self.column(&aliases)
                );
                if self.rng.u8(0..4) == 0 {
                    from += &format!(" AND {}", self.condition(&own, 0));
                }
            }
            aliases.push(alias);
        }
        (from, aliases)
    }

    /// Its columns are named as a table's are, so that it can stand for one.
    fn query(&mut self, depth: usize) -> String {
        let (mut from, own) = self.joins(depth, 3);
        if self.rng.u8(0..3) > 0 {
            from += &format!(" WHERE {}", self.condition(&own, depth));
        }
        let [a, b, c] = [(); 3].map(|()| self.column(&own));
        let count = if self.rng.bool() { "count(*)".to_owned() } else { format!("count({b})") };
        let plain = format!("{a} AS id, {b} AS r, {c} AS x FROM {from}");
        match self.rng.u8(0..9) {
            0 | 1 => format!("SELECT {a} AS id, {count} AS r, sum({c}) AS x FROM {from} GROUP BY 1"),
            2 => format!(
                "SELECT {a} AS id, max({b}) AS r, rank() OVER (ORDER BY sum({c})) AS x FROM {from} GROUP BY 1 HAVING {count} < 3"
            ),
            3 => format!("SELECT min({a}) AS id, {count} AS r, count(DISTINCT {c}) AS x FROM {from}"),
            4 => format!("SELECT DISTINCT {plain}"),
            5 => format!("SELECT {plain} ORDER BY 1 DESC, 2 NULLS FIRST, 3 LIMIT 3"),
            6 => format!(
                "SELECT {a} AS id, {b} AS r, sum({c}) OVER (PARTITION BY {a} ORDER BY {b}) AS x FROM {from}"
            ),
            7 => format!("SELECT {plain} UNION {} SELECT id, x, r FROM c", self.pick(&["", "ALL"])),
            _ => format!("SELECT {plain}"),
        }
    }
}

#[test]
fn translations_agree_with_the_original() {
    let tables = Table::all_in(&Schema::parse("schema", SCHEMA).unwrap());
    let database =
        DuckDb::default().open(&OpenOptions { single_threaded: true, ..OpenOptions::default() }).unwrap();
    let mut connection = database.connect().unwrap();
    let rounds = 120 * std::env::var("ROWMAKE_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap());
    let mut faults = Vec::new();
    for seed in 0..rounds {
        let mut writer = Writer { rng: Rng::with_seed(seed), aliases: 0 };
        let (setup, sql) = (data(&mut writer.rng), writer.query(1));
        connection.execute(&setup).unwrap();
        let mut compare = || -> anyhow::Result<()> {
            let (_, expected) = expected_of(&sql, &mut *connection)?;
            let snf = snf::to_snf(&sql, &tables)?;
            let first = connection.query(&snf)?;
            let featureql = snf::to_featureql(&snf, &tables)?;
            let second =
                Session::private(Catalog::default(), &DuckDbDialect).run(&featureql, &mut *connection)?;
            for (text, table) in [(snf, first), (featureql, second.table)] {
                let checked = expected.check(table.columns.len(), &table.rows);
                checked.map_err(|mismatch| {
                    anyhow::anyhow!("{}\n{text}\n{}\n{setup}", mismatch.reason, mismatch.diff)
                })?;
            }
            Ok(())
        };
        faults.extend(compare().err().map(|error| format!("seed {seed}: {error:#}\n{sql}")));
    }
    assert!(faults.is_empty(), "{} of {rounds} differ\n{}", faults.len(), faults.join("\n\n"));
}
