//! The Model Context Protocol: the registry's tools for models, and a client for them. Only this module
//! knows `rmcp`.

mod client;
mod remote;
mod server;

pub use self::{
    client::{Client, Outcome},
    remote::Remote,
    server::{Source, router, serve_stdio},
};
