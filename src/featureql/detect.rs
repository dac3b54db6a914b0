//! What a text is and does, told from its words alone, so that it also works on text that will not compile.

use super::syntax::scan::{hybrid_start, sql_tokens};

const CATALOG_WRITES: [&str; 3] = ["CREATE", "CREATE OR REPLACE", "DROP"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    sql_tokens(text, 0).map(|(_, token)| token)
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
    sql_tokens(text, 0).any(|(span, token)| {
        let called = std::mem::replace(&mut previous, token);
        depth += i32::from(matches!(token, "(" | "[" | "{")) - i32::from(matches!(token, ")" | "]" | "}"));
        let is_binding = called.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("BIND_"));
        (token == "(" && (is_binding || called.eq_ignore_ascii_case("INPUT")))
            || (depth == 0 && text[span.start..].starts_with(":="))
    })
}

/// Whether FeatureQL text may change the catalog or the database. When in doubt, it does.
pub fn writes(text: &str) -> bool {
    let is_any = |word: &str, list: &[&str]| list.iter().any(|listed| word.eq_ignore_ascii_case(listed));
    let is_hybrid = hybrid_start(text).is_some();
    let mut starts_statement = true;
    words(text).any(|word| {
        let opens = std::mem::replace(&mut starts_statement, word == ";");
        let readers = ["DEFINE", "RETURN", "WITH", "SELECT", "SHOW", "FROM", "VALUES", "(", ";"];
        (opens && !is_any(word, &readers))
            || is_any(word, &["NEXTVAL", "SETVAL", "SETSEED"])
            || (is_hybrid && is_any(word, &["INSERT", "UPDATE", "DELETE", "MERGE", "INTO"]))
    })
        // The queries inside SQL are comments to the scan above.
        || (is_hybrid && text.to_ascii_uppercase().contains("NEXTVAL"))
}

/// Whether FeatureQL text reads the built-in manual and corpus.
pub fn reads_docs(text: &str) -> bool {
    let mut previous = "";
    words(text).any(|word| {
        std::mem::replace(&mut previous, word).eq_ignore_ascii_case("SHOW")
            && word.eq_ignore_ascii_case("DOCS")
    })
}
