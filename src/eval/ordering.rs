//! Which answers an oracle's SQL allows: only its outermost ORDER BY counts, and ties are free.

use anyhow::Result;

use crate::{
    backend::{
        Connection,
        tokens::{Token, span, statements, tokenize},
    },
    rows::{Expected, Row, Table},
};

/// Runs `sql`, and gives its own result and every result that is as right.
pub fn expected_of(sql: &str, connection: &mut dyn Connection) -> Result<(Table, Expected)> {
    let table = connection.query(sql)?;
    let expected = allowed(sql, table.columns.len(), connection, |_| Ok(table.rows.clone()))?;
    Ok((table, expected))
}

/// The same for a query whose columns have been counted, which then need not always run as it is written.
pub(super) fn expected_with_width(
    sql: &str,
    width: usize,
    connection: &mut dyn Connection,
) -> Result<Expected> {
    allowed(sql, width, connection, |connection| Ok(connection.query(sql)?.rows))
}

fn allowed(
    sql: &str,
    width: usize,
    connection: &mut dyn Connection,
    own_rows: impl FnOnce(&mut dyn Connection) -> Result<Vec<Row>>,
) -> Result<Expected> {
    let tokens = tokenize(sql);
    let statement = statements(&tokens).last().unwrap_or_default();
    let mut depth = 0;
    let outer = (0..statement.len()).filter(|at| {
        depth += i32::from(statement[*at].is_mark(b'(')) - i32::from(statement[*at].is_mark(b')'));
        depth == 0
    });
    let outer: Vec<usize> = outer.collect();
    let is = |at: usize, word: &str| statement.get(at).is_some_and(|token| token.is_word(word));
    let order = outer.iter().rfind(|at| is(**at, "ORDER") && is(**at + 1, "BY"));
    let end = outer.iter().find(|at| ["LIMIT", "OFFSET", "FETCH"].iter().any(|word| is(**at, word)));
    let (body, tail) = statement.split_at(end.copied().unwrap_or(statement.len()));
    let (body, window) = (&sql[span(body)], window(tail));
    Ok(match (order, window) {
        (None, Some((offset, limit))) if !tail.is_empty() => {
            Expected::bag(width, connection.query(body)?.rows).window(offset, limit)
        }
        (Some(at), Some((offset, limit))) if !is(at + 2, "ALL") => {
            let mut broken = |direction: &str| {
                let ties: String = (1..=width).map(|column| format!(", {column} {direction}")).collect();
                connection.query(&format!("{body}{ties}")).map(|table| table.rows)
            };
            let (rising, falling) = (broken("ASC NULLS LAST")?, broken("DESC NULLS FIRST")?);
            Expected::from_tie_breaks(width, rising, &falling).window(offset, limit)
        }
        (None, _) => Expected::bag(width, own_rows(connection)?),
        (Some(_), _) => Expected::ordered(width, own_rows(connection)?.into_iter().map(|row| vec![row])),
    })
}

/// The offset and the limit, if both are plain numbers.
fn window(tail: &[Token]) -> Option<(usize, usize)> {
    let (mut offset, mut limit) = (0, usize::MAX);
    let is_filler =
        |token: &&Token| ["FIRST", "NEXT", "ROW", "ROWS", "ONLY"].iter().any(|word| token.is_word(word));
    for clause in tail.iter().filter(|token| !is_filler(token)).collect::<Vec<_>>().chunks(2) {
        let [word, number] = clause else { return None };
        *if word.is_word("OFFSET") { &mut offset } else { &mut limit } = number.source.parse().ok()?;
    }
    Some((offset, limit))
}
