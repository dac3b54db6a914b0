//! SQL to FeatureQL through Spine Normal Form (SNF).
//!
//! `bind` resolves a query's names into a `tree`, and `grain` says what its keys prove. On that tree `tags` finds
//! its shapes, `check` whether it is in SNF, `normalize` its SNF (hop 1) and `emit` an SNF's FeatureQL (hop 2).
//! None of these does any I/O; `campaign` makes graded nodes of the hops, and `persist` stores what passed.

mod bind;
mod campaign;
mod check;
mod emit;
mod functions;
mod grain;
mod normalize;
mod persist;
mod spell;
mod table;
mod tags;
mod tree;

use std::collections::BTreeSet;

pub use self::{
    campaign::{BUILTIN, add_campaign},
    check::Violation,
    persist::Persisted,
    table::{Column, Table},
    tags::Tag,
};

const MOST_BYTES: usize = 200_000;
const MOST_DEPTH: usize = 200;
const MOST_OPERATIONS: usize = 200_000;
const MOST_STEPS: usize = 300;
const MOST_TABLES: usize = 40;

/// Why a query is not translated.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

pub type Translated<T> = Result<T, Refusal>;

impl Refusal {
    fn construct(what: impl std::fmt::Display) -> Refusal {
        Refusal(format!("{what} has no translation rule"))
    }

    fn limit(most: usize, what: &str) -> Refusal {
        Refusal(format!("the query has more than {most} {what}"))
    }
}

/// Runs `work` on the query's tree, with a stack that the deepest text within the limits fits.
fn with_tree<T>(
    sql: &str,
    tables: &[Table],
    work: impl FnOnce(tree::Block) -> Translated<T>,
) -> Translated<T> {
    let stack = (4 << 20) + sql.len().min(MOST_BYTES) * 1024;
    stacker::maybe_grow(stack, stack, || work(bind::bind(sql, tables)?))
}

pub fn tags(sql: &str, tables: &[Table]) -> Translated<BTreeSet<Tag>> {
    with_tree(sql, tables, |query| Ok(tags::tags(&query)))
}

/// Where the SQL is not in SNF. With the `original`, its columns must also be in that one's order.
pub fn check(sql: &str, original: Option<&str>, tables: &[Table]) -> Translated<Vec<Violation>> {
    with_tree(sql, tables, |query| {
        let alone = || check::check(sql, &query, None);
        let beside =
            |text| with_tree(text, tables, |original| Ok(check::check(sql, &query, Some(&original)))).ok();
        Ok(original.and_then(beside).unwrap_or_else(alone))
    })
}

/// Hop 1.
pub fn to_snf(sql: &str, tables: &[Table]) -> Translated<String> {
    with_tree(sql, tables, normalize::normalize)
}

/// Hop 2.
pub fn to_featureql(snf: &str, tables: &[Table]) -> Translated<String> {
    with_tree(snf, tables, |query| match check::check(snf, &query, None).first() {
        Some(violation) => Err(Refusal(format!("the SQL is not in SNF: {violation}"))),
        None => emit::emit(&query),
    })
}
