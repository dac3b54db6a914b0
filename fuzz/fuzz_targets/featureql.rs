//! Any text compiles or has an error, and formatting it settles at once and keeps its meaning.
#![no_main]

use std::sync::LazyLock;

use rowmake::{
    featureql::{Catalog, Detail, DuckDbDialect, Session, dialect_for, format},
    slt::outline,
};

/// The features that most of the seeds use.
static BOOKSHOP: LazyLock<Session> = LazyLock::new(|| {
    let snippets = outline("bookshop.slt", include_str!("../../corpus/00-datasets/bookshop.slt")).unwrap();
    let model = snippets.into_iter().flat_map(|it| it.steps.unwrap()).find(|step| step.is_featureql).unwrap();
    let created = Session::private(Catalog::default(), &DuckDbDialect).translate(&model.text, Detail::Sql);
    Session::private(created.unwrap().features.into_iter().collect(), &DuckDbDialect)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let formatted = match format(text) {
        Ok(formatted) => formatted,
        Err(error) => return assert!(!error.location.is_empty(), "{error}"),
    };
    assert_eq!(format(&formatted).as_ref(), Ok(&formatted));
    let meaning = |text| BOOKSHOP.translate(text, Detail::Sql).map(|it| it.sql).map_err(|error| error.code);
    assert_eq!(meaning(&formatted), meaning(text), "{formatted}");

    let kind = ["duckdb", "postgres", "trino", "bigquery"][text.len() % 4];
    drop(BOOKSHOP.clone().with_dialect(dialect_for(kind).unwrap()).translate(text, Detail::Steps));
});
