//! Text to syntax tree, and back.

pub mod ast;
mod expression;
mod format;
mod forms;
mod lexer;
mod live;
mod parser;
mod statement;

pub use format::{Renames, closable, format_expression, format_script, write_name, write_word};
pub(super) use lexer::hybrid_start;
pub(super) use parser::{parse_expression, parse_script, parse_type};
