//! What a text is and does, told without a catalog.

use super::{
    Dialect, DuckDbDialect, Origin,
    syntax::{ast::StatementKind, hybrid_start, parse_script},
};
use crate::backend::{Effects, tokens::tokens_from};

const CATALOG_WRITES: [&str; 3] = ["CREATE", "CREATE OR REPLACE", "DROP"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    tokens_from(text, 0).map(|token| token.source)
}

fn starts_with(text: &str, phrase: &str) -> bool {
    let mut words = words(text);
    phrase.split(' ').all(|expected| words.next().is_some_and(|word| word.eq_ignore_ascii_case(expected)))
}

/// Whether a snippet's record is FeatureQL rather than SQL.
pub fn is_featureql(text: &str) -> bool {
    let opens_as =
        |verb: &str| ["FEATURE", "FEATURES"].iter().any(|noun| starts_with(text, &format!("{verb} {noun}")));
    if hybrid_start(text).is_some()
        || ["DEFINE", "RETURN", "SHOW FEATURES", "SHOW DOCS"].iter().any(|opening| starts_with(text, opening))
        || CATALOG_WRITES.into_iter().any(opens_as)
    {
        return true;
    }
    let (mut depth, mut previous) = (0, "");
    tokens_from(text, 0).map(|token| (token.start, token.source)).any(|(start, token)| {
        let called = std::mem::replace(&mut previous, token);
        depth += i32::from(matches!(token, "(" | "[" | "{")) - i32::from(matches!(token, ")" | "]" | "}"));
        let is_binding = called.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("BIND_"));
        (token == "(" && (is_binding || called.eq_ignore_ascii_case("INPUT")))
            || (depth == 0 && text[start..].starts_with(":="))
    })
}

/// What FeatureQL text may write and read. A statement that defines features counts as reading their sources,
/// as one that creates a view does.
pub fn effects(text: &str) -> Effects {
    let mut effects = Effects::default();
    // Text that does not parse runs no statement at all.
    let Ok(script) = parse_script(text) else { return effects };
    for relation in script.origins.iter().filter_map(|origin| DuckDbDialect.origin(origin)) {
        effects.then(&Effects::of(&format!("SELECT * FROM {relation}")));
    }
    effects.reads.view = script.origins.iter().any(|origin| matches!(origin, Origin::Live(_)));
    let sources_write = effects.writes;
    for statement in &script.statements {
        match &statement.kind {
            StatementKind::Query(_) | StatementKind::Show { .. } => {}
            StatementKind::Create { .. } | StatementKind::Drop { .. } => {
                effects.writes = true;
                effects.queries_matter |= sources_write;
            }
            StatementKind::Hybrid { parts, tail } => {
                let around =
                    parts.iter().map(|(sql, _)| sql).chain([tail]).map(|sql| &text[sql.start..sql.end]);
                let sql = Effects::of(&around.collect::<Vec<_>>().join("(SELECT 1)"));
                effects.then(&sql);
                effects.settings.extend(sql.settings);
            }
        }
    }
    effects
}

/// Whether any of its statements creates or drops features.
pub fn changes_catalog(text: &str) -> bool {
    let changes =
        |kind: &StatementKind| matches!(kind, StatementKind::Create { .. } | StatementKind::Drop { .. });
    parse_script(text).is_ok_and(|script| script.statements.iter().any(|statement| changes(&statement.kind)))
}

/// Whether the text is SQL around queries, and that SQL may write.
pub fn writes_database(text: &str) -> bool {
    hybrid_start(text).is_some() && effects(text).writes
}

/// Whether FeatureQL text reads the built-in manual and corpus.
pub fn reads_docs(text: &str) -> bool {
    let mut previous = "";
    words(text).any(|word| {
        std::mem::replace(&mut previous, word).eq_ignore_ascii_case("SHOW")
            && word.eq_ignore_ascii_case("DOCS")
    })
}
