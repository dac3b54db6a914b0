//! How large a query may be. Past any of these it is refused with `UE/LIMIT`.

/// Bytes of query text.
pub const TEXT_BYTES: usize = 4 << 20;
/// Statements in one text, or queries inside one piece of SQL.
pub const STATEMENTS: usize = 2_000;
/// Brackets and prefix operators inside one another.
pub const NESTING: usize = 200;
/// Operators applied one after another in one expression.
pub const EXPRESSION_HEIGHT: usize = 4_000;
/// Operations from an output down to an input, through every feature between them.
pub const DEPENDENCY_DEPTH: usize = 30_000;
/// Operations in one text, once `RELATED` and `VARIANT` are expanded.
pub const OPERATIONS: usize = 3_000_000;
/// Arrays and rows inside one another.
pub const TYPE_DEPTH: usize = 16;
/// Fields in one type, nested ones included.
pub const TYPE_FIELDS: usize = 4_000;
/// Aggregations inside one another.
pub const GRAINS: usize = 32;
/// Joins in the generated SQL.
pub const JOINS: usize = 256;
/// Common table expressions in the generated SQL.
pub const STEPS: usize = 600;
/// Bytes of generated expressions.
pub const SQL_BYTES: usize = 64 << 20;
/// Keys that one query asks of live stores.
pub const LOOKUP_KEYS: usize = 100_000;

/// Runs one level of a recursion whose depth the limits above bound, on any thread's stack.
pub(super) fn recurse<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, level)
}
