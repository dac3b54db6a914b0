//! Make for work that is judged by its rows.

pub mod backend;
pub mod cache;
pub mod featureql;
pub mod features;
pub mod graph;
pub mod rows;
pub mod shell;
pub mod slt;
pub mod sql_target;
pub mod text;
