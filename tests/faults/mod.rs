//! Kills, a full disk, damaged files, Ctrl-C and crowds. Afterwards a run equals a cold one, and nothing
//! that users stored is lost. `ROWMAKE_TEST_ROUNDS` multiplies the seeded tests' length.

/// Makes a test of a function for each kind of job. It takes the name of a target in `project`.
macro_rules! for_each_kind {
    ($check:ident) => {
        for_each_kind!($check: shell, export, snippets, classic, materialize, push, training_set, campaign, translation);
    };
    ($check:ident: $($kind:ident),*) => {
        mod $check {
            $(#[test] fn $kind() { super::$check(stringify!($kind)) })*
        }
    };
}

mod crowds;
mod damage;
mod full_disk;
mod interrupts;
mod kills;
mod project;
