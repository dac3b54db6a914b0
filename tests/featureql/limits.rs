use rowmake::featureql::Detail;

use super::Bench;

/// `F0` is an input bound to 1, and each further feature is `link` with `@` for the one before.
fn chain(length: usize, link: &str) -> String {
    let links: String = (1..=length)
        .rev()
        .map(|at| format!("F{at} := {},\n", link.replace('@', &format!("F{}", at - 1))))
        .collect();
    format!("DEFINE {links} F0 := INPUT(BIGINT) RETURN F{length} FOR F0 := BIND_VALUES(ARRAY[1])")
}

#[test]
fn long_chains_run_and_their_sql_grows_linearly() {
    let mut bench = Bench::empty();
    assert_eq!(bench.rows(&chain(2000, "@ + 1")), "2001");
    assert_eq!(bench.rows(&chain(100, "(@ + @) % 3")), "1");
    let size = |length| bench.session.translate(&chain(length, "@ + @"), Detail::Sql).unwrap().sql.len();
    assert!(size(2000) < size(1000) * 5 / 2);
}

#[test]
fn what_is_too_large_is_refused() {
    let texts = [
        format!("RETURN {}1{}", "(".repeat(50_000), ")".repeat(50_000)),
        format!("RETURN {}1", "NOT ".repeat(50_000)),
        format!("RETURN 1{}", " + 1".repeat(50_000)),
        format!("RETURN '{}'", "x".repeat(5 << 20)),
        "RETURN 1;".repeat(3_000),
        chain(20_000, "@ + 1"),
        chain(100, "ROW(@ AS a, @ AS b)"),
        chain(100, "SUM(@)"),
        chain(40, "VARIANT(@ REPLACING F0 WITH F0 + 1) + VARIANT(@ REPLACING F0 WITH F0 * 2)"),
    ];
    let mut bench = Bench::empty();
    for text in texts {
        assert_eq!(bench.run(&text).unwrap_err().code, "UE/LIMIT", "{}", &text[..60]);
    }
}
