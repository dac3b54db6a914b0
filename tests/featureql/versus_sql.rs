//! Random lookups and aggregations over random tables, against correlated subqueries in plain SQL.

use fastrand::Rng;
use rowmake::rows::render_row;

use super::{Bench, rounds};

/// Three levels, each with a key, a parent in the level above (its own, for the top) and a value.
const LEVELS: usize = 3;

fn parent_level(level: usize) -> usize {
    level.saturating_sub(1)
}

/// Parents may be NULL or missing and may have no children. Without a primary key, a key may be NULL too.
fn tables(rng: &mut Rng) -> String {
    let mut sql = String::new();
    for level in 0..LEVELS {
        let keyed = rng.bool();
        sql += &format!(
            "CREATE OR REPLACE TABLE t{level} (id INT {}, parent INT, v INT);",
            if keyed { "PRIMARY KEY" } else { "" }
        );
        for id in 0..rng.usize(..4 + 4 * level) {
            let mut or_null = |value: usize, allowed: bool| {
                if allowed && rng.u8(..5) == 0 { "NULL".to_owned() } else { value.to_string() }
            };
            let id = or_null(id, !keyed);
            let [parent, value] = [2 + 3 * level, 6]
                .map(|end| if rng.u8(..5) == 0 { "NULL".to_owned() } else { rng.usize(..end).to_string() });
            sql += &format!("INSERT INTO t{level} VALUES ({id}, {parent}, {value});");
        }
    }
    sql
}

fn model() -> String {
    let level = |n: usize| {
        format!(
            "E{n} := ENTITY(), ID{n} := INPUT(BIGINT#E{n}), V{n} := T{n}[v], P{n} := T{n}[parent], T{n} := \
             EXTERNAL_COLUMNS(id BIGINT#E{n} BIND TO ID{n}, parent BIGINT#E{}, v BIGINT FROM TABLE(t{n})),",
            parent_level(n)
        )
    };
    format!(
        "CREATE FEATURES AS SELECT LIMIT_ := INPUT(BIGINT), {}",
        (0..LEVELS).map(level).collect::<String>()
    )
}

struct Generator {
    rng: Rng,
    aliases: usize,
}

impl Generator {
    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("a{}", self.aliases)
    }

    fn aggregate(&mut self) -> &'static str {
        self.rng.choice(["SUM(", "MIN(", "MAX(", "COUNT(", "COUNT(DISTINCT "]).unwrap()
    }

    /// A number at `level`, in FeatureQL and in SQL over the key `id`.
    fn value(&mut self, level: usize, id: &str, depth: usize) -> (String, String) {
        let column = |name: &str, alias: String| {
            format!("(SELECT {name} FROM t{level} {alias} WHERE {alias}.id = {id})")
        };
        match if depth == 0 { 0 } else { self.rng.u8(..7) } {
            1 | 2 => {
                let parent = column("parent", self.alias());
                let (feature, sql) = self.value(parent_level(level), &parent, depth - 1);
                if !feature.contains("LIMIT_") {
                    return (format!("P{level}.RELATED({feature})"), sql);
                }
                // Adding a NULL changes nothing, but makes sure that the feature has the parent's input.
                let id = format!("ID{}", parent_level(level));
                (format!("P{level}.RELATED(COALESCE({feature}, NULLIF({id}, {id}) + 0))"), sql)
            }
            3 => {
                let ((a, a_sql), (b, b_sql)) =
                    (self.value(level, id, depth - 1), self.value(level, id, depth - 1));
                (format!("(COALESCE({a}, -1) + {b})"), format!("(coalesce({a_sql}, -1) + {b_sql})"))
            }
            4.. if level + 1 < LEVELS => self.children(level, id, depth),
            _ => (format!("V{level}"), column("v", self.alias())),
        }
    }

    fn children(&mut self, level: usize, id: &str, depth: usize) -> (String, String) {
        let (child, below, aggregate) = (self.alias(), level + 1, self.aggregate());
        let (feature, sql) = self.value(below, &format!("{child}.id"), depth - 1);
        let (bound, bound_sql) = match self.rng.u8(..4) {
            0 => ("LIMIT_".to_owned(), "given.bound".to_owned()),
            1 => self.value(level, id, 0),
            _ => ("2".to_owned(), "2".to_owned()),
        };
        let (filter, filter_sql) = match self.rng.bool() {
            true => {
                (format!(" FILTER (WHERE V{below} >= {bound})"), format!(" AND {child}.v >= {bound_sql}"))
            }
            false => Default::default(),
        };
        let children = format!("FROM t{below} {child} WHERE {child}.id IS NOT NULL{filter_sql}");
        match self.rng.u8(..4) {
            0 => (
                format!("RELATED({aggregate}V{below}){filter})"),
                format!("(SELECT {aggregate}{child}.v) {children})"),
            ),
            _ => (
                format!("ID{level}.RELATED({aggregate}{feature}){filter} GROUP BY P{below})"),
                format!(
                    "(SELECT {aggregate}x) FROM (SELECT {sql} AS x {children} AND {child}.parent = {id}))"
                ),
            ),
        }
    }

    fn query(&mut self) -> (String, String) {
        let level = self.rng.usize(..LEVELS);
        let [(a, a_sql), (b, b_sql), (c, c_sql)] = [3, 2, 1].map(|depth| self.value(level, "k.id", depth));
        // The rows are all of the table's, so that it makes no difference when they are also someone's children.
        let keys = match self.rng.bool() {
            true => format!("BIND_COLUMNS(id FROM TABLE(t{level}))"),
            false => format!("BIND_SQL(SELECT id FROM t{level})"),
        };
        let (bounds, bounds_sql) = self
            .rng
            .choice([("BIND_VALUE(3)", "[3]"), ("BIND_VALUES([1, NULL, 4])", "[1, NULL, 4]")])
            .unwrap();
        let test = self.rng.choice(["IS DISTINCT FROM 1", ">= 1", "IN (0, 2, 4)"]).unwrap();
        let rows = format!("FOR ID{level} := {keys}, LIMIT_ := {bounds} WHERE {c} {test}");
        let rows_sql = format!(
            "(SELECT k.id, given.bound, {a_sql} AS a, {b_sql} AS b, {c_sql} AS c FROM t{level} k, unnest({bounds_sql}) given(bound)) \
             WHERE c {test}"
        );
        match (self.rng.u8(..3), self.aggregate()) {
            (0, aggregate) => (
                format!(
                    "RETURN LIMIT_, B := {b}, A := {aggregate}{a}) GROUP BY B, LIMIT_, N := COUNT(ID{level}) GROUP BY B, LIMIT_ {rows}"
                ),
                format!("SELECT bound, b, {aggregate}a), count(id) FROM {rows_sql} GROUP BY ALL"),
            ),
            _ => (
                format!("RETURN ID{level}, LIMIT_, {a}, {b} {rows}"),
                format!("SELECT id, bound, a, b FROM {rows_sql}"),
            ),
        }
    }
}

#[test]
fn lookups_and_aggregations_equal_plain_sql() {
    let (mut bench, mut generator) = (Bench::empty(), Generator { rng: Rng::with_seed(4), aliases: 0 });
    bench.table(&model());
    for _ in 0..rounds(12) {
        let tables = tables(&mut generator.rng);
        bench.sql(&tables);
        for _ in 0..5 {
            let (featureql, sql) = generator.query();
            let [got, expected] = [bench.table(&featureql), bench.sql(&sql)].map(|table| {
                let mut rows: Vec<String> = table.rows.iter().map(|row| render_row(row)).collect();
                rows.sort();
                rows
            });
            assert_eq!(got, expected, "{tables}\n{featureql}\n{sql}");
        }
    }
}
