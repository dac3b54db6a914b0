//! Seeded tests over generated and mutated text. `ROWMAKE_TEST_ROUNDS` multiplies their length.

use fastrand::Rng;
use rowmake::{
    backend::tokens::tokenize,
    featureql::{Detail, format},
};

use super::{Bench, rounds};

/// Expressions of each type. `$` and a letter stands for another: a Number, Boolean, Text, Key, Array or Rows.
const GRAMMAR: [(char, &[&str]); 6] = [
    (
        'N',
        &[
            "1",
            "2.5",
            "1e0",
            "price",
            "NULL",
            "$N + $N",
            "$N - $N",
            "$N * $N",
            "$N / $N",
            "- $N",
            "($N)",
            "($N).abs()",
            "($N)::DOUBLE",
            "coalesce($N, $N,)",
            "CASE WHEN $B THEN $N ELSE $N END",
            "length($T)",
            "($A)[1]",
            "array_sum($A)",
            "($K).related(spent)",
            "($K).RELATED(count(*) FILTER (WHERE $B) GROUP BY buyer)",
            "RELATED(max(price + $N))",
            "(sum($N) GROUP BY buyer)",
            "(min($N) GROUP BY (buyer, $B))",
            "sum($N) OVER (PARTITION BY $K ORDER BY order_id ROWS 1 PRECEDING)",
            "rank() WITHIN (WHERE $B) OVER (ORDER BY $N DESC NULLS FIRST)",
            "VARIANT(spent REPLACING customer_id WITH $K)",
            "ROW($N AS \"a b\", $T AS t)[\"A b\"]",
            "($R)[1][v]",
        ],
    ),
    (
        'B',
        &[
            "TRUE",
            "price > 5",
            "buyer IS NULL",
            "$B AND $B",
            "$B OR $B",
            "NOT $B",
            "($B)",
            "$N < $N",
            "$N != $N",
            "$N >=.1 $N",
            "($B) = ($B)",
            "$N NOT BETWEEN $N AND $N",
            "$N IN ($N, $N)",
            "$T LIKE ANY ('A%', $T)",
            "$T NOT ILIKE $T",
            "$N IS DISTINCT FROM $N",
            "($B) IS NOT TRUE",
            "DATE '2024-01-31' + INTERVAL 1 MONTH > '2024-02-01'",
        ],
    ),
    (
        'T',
        &[
            "'it''s'",
            "''",
            "'-- /* \\'",
            "$T || $T",
            "($K).RELATED(name)",
            "CAST($N AS VARCHAR)",
            "($T).upper()",
            "if($B, $T)",
        ],
    ),
    ('K', &["buyer", "O[customer_id]", "buyer", "($K).RELATED(C[referrer])", "if($B, $K, $K)"]),
    (
        'A',
        &[
            "[1, 2]",
            "ARRAY[]",
            "SEQUENCE(1, 3)",
            "ARRAY[$N, $N]",
            "$A || $A",
            "($R)[v]",
            "array_distinct($A)",
        ],
    ),
    (
        'R',
        &[
            "[ROW(buyer AS k, 1 AS v), ROW(NULL, 2)]",
            "[ROW(buyer AS k, price AS v)]",
            "[ROW(buyer AS k, 0 AS v)]",
            "ARRAY[ROW($K AS k, $N AS v)]",
            "TRANSFORM($R USING (RETURN k, v := v + $N WHERE $B ORDER BY v LIMIT 2))",
            "TRANSFORM($R USING (RETURN k, v := sum(v * $N) GROUP BY k))",
            "TRANSFORM(EXTEND($R WITH spent AS s VIA k) USING (SELECT DISTINCT k, s AS v))",
        ],
    ),
];

/// The first three forms of each type are leaves.
fn expression(rng: &mut Rng, ty: char, depth: usize) -> String {
    let forms = GRAMMAR.iter().find(|(letter, _)| *letter == ty).unwrap().1;
    let mut pieces = forms[rng.usize(..if depth == 0 { 3 } else { forms.len() })].split('$');
    let mut text = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let gap = ["", "", "", "\n", " /* c */ ", " -- c\n"][rng.usize(..6)];
        let inner = rng.usize(..depth);
        text.extend([gap, &expression(rng, piece.chars().next().unwrap(), inner), &piece[1..]]);
    }
    text
}

fn query(rng: &mut Rng) -> String {
    let mut any = || {
        let ty = rng.choice("NNNBTAR".chars().collect::<Vec<_>>()).unwrap();
        expression(rng, ty, 4)
    };
    let (first, second, filter) = (any(), any(), expression(rng, 'B', 2));
    format!(
        "with x := {first} select x, {second}, from shop for order_id := bind_columns(id from table(orders)) \
         where {filter} order by x desc limit 9"
    )
}

/// Formatting again changes nothing, and the formatted text compiles to the same SQL or fails the same way.
fn check_formatting(bench: &Bench, text: &str) {
    let Ok(formatted) = format(text) else { return };
    assert_eq!(format(&formatted).as_ref(), Ok(&formatted), "{text}");
    let meaning = |text: &str| {
        bench.session.translate(text, Detail::Sql).map(|done| done.sql).map_err(|error| error.code)
    };
    assert_eq!(meaning(&formatted), meaning(text), "{text}\n{formatted}");
}

/// Whatever compiles is SQL that the engine accepts. Whatever fails says where, and what to do.
fn check_running(bench: &mut Bench, text: &str) -> bool {
    let Err(error) = bench.run(text) else { return true };
    assert!(
        error.code.starts_with("UE/") && !error.location.is_empty() && !error.hint.is_empty(),
        "{text}\n{error:?}"
    );
    let about_generated_sql = ["Binder", "Parser", "Catalog", "INTERNAL", "Not impl"]
        .iter()
        .any(|kind| error.message.starts_with(kind));
    assert!(error.code != "UE/EVALUATION" || !about_generated_sql, "{text}\n{error}");
    false
}

#[test]
fn formatting_is_idempotent_and_keeps_meaning() {
    let (bench, mut rng) = (Bench::shop(), Rng::with_seed(1));
    let texts: Vec<String> = (0..rounds(400)).map(|_| query(&mut rng)).collect();
    texts.iter().for_each(|text| check_formatting(&bench, text));
    let compiled = texts.iter().filter(|text| bench.session.translate(text, Detail::Sql).is_ok()).count();
    assert!(compiled > texts.len() / 2, "only {compiled} compiled");
}

#[test]
fn what_compiles_is_accepted_by_the_engine() {
    let (mut bench, mut rng) = (Bench::shop(), Rng::with_seed(2));
    let ran = (0..rounds(100)).filter(|_| check_running(&mut bench, &query(&mut rng))).count();
    assert!(ran > rounds(50), "only {ran} ran");
}

const STATEMENTS: [&str; 7] = [
    super::SHOP_FEATURES,
    "DROP FEATURES IF EXISTS SHOP.SPENT, SHOP.NAME; CREATE OR REPLACE FEATURE A.B AS ARRAY[1.5, 2][1]",
    "SHOW FEATURES IN SHOP (INCLUDE (N := LENGTH(FORMULA))) WHERE IS_UPSTREAM_OF(SPENT) ORDER BY N LIMIT 2 OFFSET 1",
    "/* SQL */ WITH t AS (FEATUREQL/* RETURN A := 1 -- one\n */) SELECT * FROM t",
    "DEFINE X := INPUT(ROW(a DATE)), Y := INPUT(ARRAY(DECIMAL(4,1))) RETURN (X, Y) := BIND_VALUES([ROW(ROW('2024-01-01'), [1])])",
    "RETURN JSON_PARSE_AS('[1]', TYPE 'ARRAY(BIGINT)'), EXTRACT(YEAR FROM TIMESTAMP '2024-01-01 10:00'), 'a' LIKE 'a' ESCAPE '!'",
    "RETURN DISTINCT NAME, SPENT FROM SHOP FOR CUSTOMER_ID := BIND_KEYSET(ALL_CUSTOMERS), ORDER_ID := BIND_SQL(SELECT 10)",
];

fn mutated(rng: &mut Rng, text: &str, donor: &str) -> String {
    const STRANGE: [&str; 12] =
        ["'", "\"", "(", "]", "/*", "*/", "\r\n", "é", "\u{feff}", "😀", "99999999999999999999", "\\"];
    let (mut text, donors) = (text.to_owned(), tokenize(donor));
    for _ in 0..rng.usize(1..=2) {
        let tokens = tokenize(&text);
        let Some(token) = rng.choice(&tokens) else { break };
        let (start, end) = (token.start, token.start + token.source.len());
        let alike: Vec<&str> =
            donors.iter().filter(|donor| donor.kind == token.kind).map(|donor| donor.source).collect();
        match rng.u8(..8) {
            0 => text.truncate(text.floor_char_boundary(rng.usize(start..end))),
            1 => text.replace_range(start..end, ""),
            2 => text.insert_str(start, rng.choice(STRANGE).unwrap()),
            3 => text.insert_str(start, rng.choice(&donors).unwrap().source),
            _ => text.replace_range(start..end, rng.choice(alike).unwrap_or("NULL")),
        }
    }
    text
}

#[test]
fn mutated_text_never_panics() {
    let (mut bench, mut rng) = (Bench::shop(), Rng::with_seed(3));
    let session = bench.session.clone();
    for _ in 0..rounds(2000) {
        let [text, donor] = [(); 2]
            .map(|()| if rng.bool() { query(&mut rng) } else { rng.choice(STATEMENTS).unwrap().to_owned() });
        let text = mutated(&mut rng, &text, &donor);
        bench.session = session.clone();
        check_formatting(&bench, &text);
        check_running(&mut bench, &text);
    }
}
