//! A source query's `ORDER BY` decides ties, and a server forgets it in a subquery. This turns it into columns.

use crate::{
    backend::tokens::{Kind, Token, span, tokenize},
    rows::Column,
};

/// A query that can stand in a `FROM` clause.
pub struct Subquery {
    pub sql: String,
    /// The columns that its rows were ordered by, each with what followed it, such as `DESC`.
    pub order: Vec<(String, String)>,
    /// It has columns that the query lacked, and the server may yet refuse those.
    pub is_widened: bool,
}

/// The tokens outside all brackets, and the outermost brackets themselves.
fn outermost<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut depth = 0;
    let is_outermost = |token: &&Token| {
        depth -= i32::from(matches!(token.kind, Kind::Mark(b')' | b']')));
        let is_outermost = depth == 0;
        depth += i32::from(matches!(token.kind, Kind::Mark(b'(' | b'[')));
        is_outermost
    };
    tokens.iter().filter(is_outermost).copied().collect()
}

fn is_any(token: &Token, words: &[&str]) -> bool {
    words.iter().any(|word| token.is_word(word))
}

/// The place of the first of these keywords. One after a dot or a comma is a name.
fn clause(tokens: &[Token], words: &[&str]) -> Option<usize> {
    let starts = |pair: &[Token]| {
        let continues = matches!(pair[0].kind, Kind::Mark(b'.' | b',')) || pair[0].is_word("distinct");
        is_any(&pair[1], words) && !continues
    };
    tokens.windows(2).position(starts).map(|at| at + 1)
}

/// The column that a sort key names, by its place or by its name.
fn named<'c>(key: &[Token], columns: &'c [Column]) -> Option<&'c Column> {
    let name = match key {
        [name] => name.value(),
        [open, name, _] if open.is_mark(b'`') => name.value(),
        _ => return None,
    };
    match name.parse::<usize>() {
        Ok(place) if key[0].kind == Kind::Word => columns.get(place.checked_sub(1)?),
        _ => (columns.iter().find(|it| it.name == name))
            .or_else(|| columns.iter().find(|it| it.name.eq_ignore_ascii_case(&name))),
    }
}

impl Subquery {
    /// `columns` are those of `query`. `None` if there is no telling where to add one.
    pub fn of(query: &str, columns: &[Column]) -> Option<Subquery> {
        let tokens = outermost(&tokenize(query));
        if let [open, close] = tokens[..]
            && open.is_mark(b'(')
        {
            return Subquery::of(&query[open.start + 1..close.start], columns);
        }
        let whole = span(&tokens);
        let Some(at) = tokens.windows(2).position(|pair| pair[0].is_word("order") && pair[1].is_word("by"))
        else {
            return Some(Subquery { sql: query[whole].to_owned(), order: Vec::new(), is_widened: false });
        };
        let (head, keys) = (&tokens[..at], &tokens[at + 2..]);
        let limit = clause(keys, &["limit", "offset", "fetch", "for"]);
        let (mut order, mut added) = (Vec::new(), String::new());
        for key in keys[..limit.unwrap_or(keys.len())].split(|token| token.is_mark(b',')) {
            let (key, direction) = key.split_at(clause(key, &["asc", "desc", "nulls"]).unwrap_or(key.len()));
            let name = named(key, columns).map(|column| column.name.clone()).unwrap_or_else(|| {
                let name = format!("rowmake_order{}", order.len());
                added += &format!(", {} AS {name}", &query[span(key)]);
                name
            });
            order.push((name, query[span(direction)].to_owned()));
        }
        // Unless the order also chooses the rows, sorting them all would be wasted.
        let chooses =
            limit.is_some() || head.array_windows().any(|[a, b]| a.is_word("distinct") && b.is_word("on"));
        let end = if chooses { whole.end } else { span(head).end };
        let mut sql = query[..end].to_owned();
        if !added.is_empty() {
            sql.insert_str(span(&head[..clause(head, &["from"])?]).end, &added);
        }
        Some(Subquery { sql, order, is_widened: !added.is_empty() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::DataType;

    #[test]
    fn sort_keys_become_columns() {
        let column =
            |name: &str| Column { name: name.into(), type_name: String::new(), data_type: DataType::Text };
        for (query, sql, order) in [
            (
                "SELECT a, max(b) OVER (ORDER BY c) b FROM t",
                "SELECT a, max(b) OVER (ORDER BY c) b FROM t",
                "",
            ),
            ("(SELECT a, b FROM t -- all\nORDER BY 2 DESC, A)", "SELECT a, b FROM t", "b DESC, a "),
            (
                "WITH t AS (SELECT * FROM u) SELECT a, a IS DISTINCT FROM c b FROM t ORDER BY f(t.offset, 1) NULLS FIRST",
                "WITH t AS (SELECT * FROM u) SELECT a, a IS DISTINCT FROM c b, f(t.offset, 1) AS rowmake_order0 FROM t",
                "rowmake_order0 NULLS FIRST",
            ),
            ("SELECT * FROM t ORDER BY \"b\" LIMIT 5", "SELECT * FROM t ORDER BY \"b\" LIMIT 5", "b "),
        ] {
            let found = Subquery::of(query, &["a", "b"].map(column)).unwrap();
            let keys =
                Vec::from_iter(found.order.iter().map(|(name, direction)| format!("{name} {direction}")));
            assert_eq!((&*found.sql, &*keys.join(", ")), (sql, order));
        }
    }
}
