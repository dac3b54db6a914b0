//! In each dialect, a test file parses or has an error on one of its lines.
#![no_main]

use rowmake::slt::{Dialect, check_syntax, outline, samples};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // It would read whichever files the fuzzer named.
    if text.contains("include") {
        return;
    }
    let dialects = [Dialect::Snippet, Dialect::Sqlite, Dialect::Duckdb, Dialect::Rs];
    for dialect in dialects.map(Some).into_iter().chain([None]) {
        if let Err(error) = check_syntax("a.slt", text, dialect) {
            assert!((1..=text.lines().count()).contains(&error.line), "{dialect:?}: {error}");
        }
    }
    drop((outline("a.slt", text), samples("a.slt", text)));
});
