//! Any text is translated or refused. Hop 1 gives SNF, and hop 2 gives FeatureQL that parses.
#![no_main]

use std::sync::LazyLock;

use rowmake::{
    eval::Schema,
    featureql,
    snf::{self, Table},
};

static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let schemas = [
        include_str!("../../benchmarks/harbour_eval/context/data_schema.yaml"),
        include_str!("../../benchmarks/analytics/context/data_schema.yaml"),
    ];
    schemas.iter().flat_map(|yaml| Table::all_in(&Schema::parse("schema", yaml).unwrap())).collect()
});

libfuzzer_sys::fuzz_target!(|sql: &str| {
    if snf::tags(sql, &TABLES).is_err() {
        return;
    }
    let normal = snf::to_snf(sql, &TABLES).ok();
    if let Some(normal) = &normal {
        let violations = snf::check(normal, Some(sql), &TABLES);
        assert!(violations.as_ref().is_ok_and(Vec::is_empty), "{violations:?}\n{normal}");
    }
    for text in normal.as_deref().into_iter().chain([sql]) {
        if let Ok(translated) = snf::to_featureql(text, &TABLES) {
            featureql::format(&translated).unwrap_or_else(|error| panic!("{error}\n{translated}"));
        }
    }
});
