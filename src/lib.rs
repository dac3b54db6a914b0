//! Make for work that is judged by its rows.

pub mod backend;
pub mod rows;
pub mod text;
