use rowmake::featureql::{Detail, effects, format, is_featureql};

use super::Bench;

#[test]
fn expressions() {
    Bench::empty().expect(&[
        ("SELECT B := A + 1, A := 1,", "2 1"),
        ("RETURN 1 / 2, 7 // 2, 2147483647 + 1, -9223372036854775808, 2 ^ 3", "0.5 3 2147483648 -9223372036854775808 8.0"),
        ("RETURN 1.004 =.2 1.001, 1.004 > 1.001, 'a'.UPPER().LPAD(2, '-')", "true true -A"),
        ("RETURN ROW(1 AS a, 'x' AS b)[B], ARRAY[ROW(1 AS a), ROW(NULL)][a], ARRAY[5, 6][2]", "x [1,null] 6"),
        ("RETURN DATE '2024-03-01' > '2024-02-29', DATE_DIFF(DATE '2024-01-01', '2024-01-03', 'DAY')", "true 2"),
        ("RETURN 'ab' LIKE ANY ('x%', 'a%'), 2 NOT IN (1, NULL), CASE 2 WHEN 1 THEN 'a' END", "true NULL NULL"),
        ("RETURN JSON_PARSE_AS('{\"a\": [1]}', TYPE 'ROW(a ARRAY(BIGINT), b DATE)')", "{\"a\":[1],\"b\":null}"),
        ("RETURN TYPEOF(ARRAY[1, 2.5]), CAST(ROW(1, 2) AS ROW(a VARCHAR, b DOUBLE))", "ARRAY(DECIMAL) {\"a\":\"1\",\"b\":2.0}"),
        ("RETURN \"a\"\"; --\" := 'it''s \\', ROW(1 AS \"x'y\")", "it's \\ {\"x'y\":1}"),
        ("DEFINE A := 1, F := A + 1 RETURN F, VARIANT(F REPLACING A WITH 10)", "2 11"),
        ("/* SQL */ WITH t AS (FEATUREQL/* RETURN A := '*/' */) SELECT t.a, u.b FROM t, FEATUREQL/* RETURN B := 2 */ u", "*/ 2"),
        ("RETURN A := B, B := A", "UE/CYCLE"),
        ("RETURN 1 + 'a'", "UE/TYPE-MISMATCH"),
        ("RETURN DATE '2023-02-29'", "UE/INVALID-LITERAL"),
        ("RETURN CAST('x' AS BIGINT)", "UE/EVALUATION"),
        ("DEFINE X := INPUT(BIGINT) RETURN X := BIND_SQL(SELECT 1; DROP TABLE t)", "UE/SYNTAX"),
    ]);
}

#[test]
fn bindings() {
    Bench::shop().expect(&[
        ("RETURN CUSTOMER_ID := BIND_VALUES(ARRAY[2, NULL, 7, 2]), NAME FROM SHOP", "2 Bo | NULL NULL | 7 NULL | 2 Bo"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_VALUE(3)", "Cy"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_VALUES(SEQUENCE(2, 3))", "Bo | Cy"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_VALUES(ARRAY[])", ""),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_KEYSET(ALL_CUSTOMERS) ORDER BY 1 DESC LIMIT 1 OFFSET 1", "Bo"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_SQL(SELECT 1 -- one\n)", "Ada"),
        ("RETURN L[quantity] FROM SHOP FOR BIND_VALUES(ARRAY[ROW(10, 2), ROW(10, 3)]) AS (ORDER_ID, LINE_NUMBER)", "3 | NULL"),
        ("RETURN L[quantity] FROM SHOP FOR ORDER_ID := BIND_VALUES([10, 12]), LINE_NUMBER := BIND_VALUES([1, 2])", "2 | 3 | 4 | NULL"),
        ("RETURN NAME FROM SHOP", "UE/UNBOUND-INPUT"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_COLUMNS(key FROM TABLE(customers))", "UE/UNKNOWN-COLUMN"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_COLUMNS(id FROM TABLE(nowhere))", "UE/SOURCE"),
    ]);
}

#[test]
fn grains() {
    let by_customer =
        |items: &str| format!("RETURN {items} FROM SHOP FOR CUSTOMER_ID := BIND_VALUES(ARRAY[1, 2, 3])");
    let by_order = |items: &str, rest: &str| {
        format!("RETURN {items} FROM SHOP FOR ORDER_ID := BIND_COLUMNS(id FROM TABLE(orders)) {rest}")
    };
    Bench::shop().expect(&[
        (&by_order("BUYER.RELATED(C[referrer].RELATED(NAME))", "ORDER BY ORDER_ID LIMIT 3"), "NULL | NULL | Ada"),
        (&by_order("BUYER, BUYER.RELATED(NAME), T := SUM(PRICE) GROUP BY BUYER", "WHERE PRICE < 20 AND T > 5 ORDER BY 1"), "1 Ada 10.0 | 2 Bo 7.5"),
        (&by_order("MAX(SUM(PRICE) GROUP BY BUYER)", ""), "40.0"),
        (&by_order("ORDER_ID", "WHERE PRICE > RELATED(AVG(PRICE))"), "11"),
        (&by_order("R := RANK() WITHIN (WHERE PRICE < 20) OVER (ORDER BY PRICE DESC)", "WHERE ORDER_ID IN (11, 12) ORDER BY R"), "2 | NULL"),
        (&by_order("BUYER.RELATED(RANK() OVER (ORDER BY SPENT))", "ORDER BY ORDER_ID"), "2 | 2 | 1 | NULL | NULL"),
        (&by_order("ORDER_ID.RELATED(SUM(L[quantity]) GROUP BY ORDER_ID)", "ORDER BY ORDER_ID LIMIT 3"), "5 | NULL | 4"),
        (&by_order("ORDER_ID, SUM(PRICE)", ""), "UE/GRAIN"),
        (&by_order("ORDER_ID.RELATED(NAME)", ""), "UE/ENTITY-MISMATCH"),
        (&by_customer("SPENT, CUSTOMER_ID.RELATED(COUNT(*) GROUP BY BUYER)"), "40.0 2 | 7.5 1 | NULL 0"),
        (&(by_customer("SPENT") + ", ORDER_ID := BIND_VALUES(ARRAY[10, 12])"), "10.0 | 7.5 | NULL"),
        (&by_customer("CUSTOMER_ID.RELATED(COUNT(*) FILTER (WHERE PRICE > C[budget]) GROUP BY BUYER)"), "1 | 1 | 0"),
        (&by_customer("RELATED(COUNT(ORDER_ID) FILTER (WHERE PRICE > C[budget]))"), "1 | 3 | 5"),
        (&by_customer("CUSTOMER_ID.RELATED(SUM(L[quantity]) GROUP BY BUYER), RELATED(COUNT(ORDER_ID))"), "5 5 | 4 5 | NULL 5"),
        (&by_customer("CUSTOMER_ID.RELATED(ARRAY_AGG(NAME) GROUP BY C[referrer])"), "[\"Bo\",\"Cy\"] | NULL | NULL"),
        (
            "DEFINE FLOOR := INPUT(BIGINT) RETURN FLOOR, CUSTOMER_ID.RELATED(SUM(PRICE) FILTER (WHERE PRICE > FLOOR) \
             GROUP BY BUYER) FROM SHOP FOR CUSTOMER_ID := BIND_VALUES([1, 2]), FLOOR := BIND_VALUES([5, 20])",
            "5 40.0 | 20 30.0 | 5 7.5 | 20 NULL",
        ),
    ]);
}

#[test]
fn arrays_of_rows() {
    let with_rows = |items: &str| {
        format!(
            "DEFINE N := INPUT(BIGINT), ROWS := ARRAY_SLICE(ARRAY[ROW(2 AS id, 5 AS q), ROW(1, 7), ROW(2, 1)], 1, N) \
             RETURN {items} FROM SHOP FOR N := BIND_VALUES(ARRAY[3, 0, NULL])"
        )
    };
    Bench::shop().expect(&[
        (&with_rows("EXTEND(ROWS WITH NAME AS who VIA id)[who]"), "[\"Bo\",\"Ada\",\"Bo\"] | [] | NULL"),
        (
            &with_rows("EXTEND(ROWS[1] WITH SPENT AS spent VIA id BIND TO CUSTOMER_ID)"),
            "{\"id\":2,\"q\":5,\"spent\":7.5} | NULL | NULL",
        ),
        (
            &with_rows("TRANSFORM(ROWS USING (RETURN t := q * N WHERE q > 1 ORDER BY t DESC LIMIT 1))"),
            "[{\"t\":21}] | [] | NULL",
        ),
        (
            &with_rows("TRANSFORM(ROWS USING (RETURN c := COUNT(*), s := SUM(q) + N))[1]"),
            "{\"c\":3,\"s\":16} | {\"c\":0,\"s\":null} | NULL",
        ),
        (
            &with_rows("TRANSFORM(ROWS USING (RETURN id, s := SUM(q) GROUP BY id WHERE s < 7))[id]"),
            "[2] | [] | NULL",
        ),
        (
            &with_rows("TRANSFORM(ROWS USING (RETURN n := ROW_NUMBER() OVER (ORDER BY q)))[n]"),
            "[2,3,1] | [] | NULL",
        ),
    ]);
}

#[test]
fn a_key_that_matches_two_rows_is_an_error_only_when_it_is_looked_up() {
    let mut bench = Bench::shop();
    bench.sql(
        "INSERT INTO customers VALUES (2, 'Bea', NULL, 0), (NULL, 'Nil', NULL, 0), (NULL, 'Nul', NULL, 0)",
    );
    bench.sql("INSERT INTO orders VALUES (14, 1, 0)");
    bench.sql("ALTER TABLE lines RENAME TO kept; CREATE VIEW lines AS SELECT kept.* FROM kept, range(2)");
    bench.expect(&[
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_VALUES(ARRAY[1, NULL])", "Ada | NULL"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_VALUE(1) WHERE NAME > 'A'", "Ada"),
        ("RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_VALUE(2)", "UE/DUPLICATE-KEY"),
        (
            "RETURN NAME FROM SHOP FOR CUSTOMER_ID := BIND_COLUMNS(id FROM TABLE(customers))",
            "UE/DUPLICATE-KEY",
        ),
        ("RETURN PRICE FROM SHOP FOR ORDER_ID := BIND_VALUE(14)", "UE/DUPLICATE-KEY"),
        ("RETURN RELATED(SUM(C[budget])) FROM SHOP", "UE/DUPLICATE-KEY"),
        ("RETURN RELATED(SUM(L[quantity])) FROM SHOP", "UE/DUPLICATE-KEY"),
    ]);
}

#[test]
fn the_sql_reads_each_source_once_and_only_the_columns_in_use() {
    let text = "RETURN NAME, SPENT, CUSTOMER_ID.RELATED(MAX(PRICE) GROUP BY BUYER), C[referrer] FROM SHOP \
        FOR CUSTOMER_ID := BIND_VALUES(ARRAY[1])";
    let sql = Bench::shop().session.translate(text, Detail::Sql).unwrap().sql;
    assert_eq!(sql.matches("LEFT JOIN src_c ").count(), 1, "{sql}");
    assert_eq!(sql.matches("LEFT JOIN by_").count(), 1, "{sql}");
    assert!(!sql.contains("budget") && !sql.contains("lines"), "{sql}");
}

#[test]
fn an_error_shows_its_place_and_what_to_write() {
    let error = Bench::shop().run("RETURN\n  'é' || NAMES\nFROM SHOP").unwrap_err();
    let shown = "UE/UNKNOWN-FEATURE at line 2, column 10: no feature is named NAMES\n  |\n2 |   'é' || NAMES\n  |          ^^^^^\n\
        hint: did you mean `NAME`?";
    assert_eq!(error.to_string(), shown);
    let unbound = Bench::shop().run("RETURN SHOP.NAME").unwrap_err();
    assert_eq!(unbound.hint, "add `FOR SHOP.CUSTOMER_ID := BIND_COLUMNS(id FROM TABLE(customers))`");
}

#[test]
fn formatting_keeps_comments() {
    let text = "with a := 1, -- first\n select a+1 as b /* second */ where a>0";
    let formatted =
        "DEFINE\n    A := 1\nRETURN\n    -- first\n    B := A + 1\nWHERE\n    /* second */\n    A > 0;\n";
    assert_eq!(format(text).unwrap(), formatted);
}

#[test]
fn records_are_told_from_sql() {
    for text in [
        "-- a\nreturn 1",
        "SELECT A := 1",
        "/* SQL */ SELECT 1",
        "DROP FEATURES IN a",
        "WITH INPUT(BIGINT) AS X",
    ] {
        assert!(is_featureql(text), "{text}");
    }
    for text in
        ["SELECT f(a := 1)", "SELECT ':=' -- INPUT(", "CREATE TABLE features (a INT)", "SELECT $$ := $$"]
    {
        assert!(!is_featureql(text), "{text}");
    }
    for text in ["RETURN 1; DROP FEATURE A", "/* SQL */ INSERT INTO t FROM FEATUREQL/* RETURN 1 */"] {
        assert!(effects(text).writes, "{text}");
    }
    let hybrid = effects(
        "/* SQL */ SELECT 'DROP' FROM 'a.csv', FEATUREQL/* RETURN X := BIND_SQL(FROM 'b.csv'), \
         S := EXTERNAL_COLUMNS(id BIGINT BIND TO X FROM 'c.parquet') */",
    );
    assert_eq!((hybrid.writes, hybrid.reads.files.join(" ").as_str()), (false, "b.csv c.parquet a.csv"));
}
