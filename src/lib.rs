//! Make for work that is judged by its rows.

pub mod backend;
pub mod cache;
pub mod cli;
pub mod eval;
pub mod featureql;
pub mod features;
pub mod graph;
pub mod http;
pub mod llm;
pub mod manual;
pub mod mcp;
pub mod net;
pub mod ops;
pub mod pipeline;
pub mod report;
pub mod rows;
pub mod shell;
pub mod slt;
pub mod snf;
pub mod sql_target;
pub mod text;
pub mod written;
