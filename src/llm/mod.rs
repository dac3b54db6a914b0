//! The client for OpenAI-compatible chat endpoints, and the one tool loop.
//!
//! Everything that waits is an `async fn` that needs no runtime of its caller: await it in a job, or hand it
//! to [`crate::graph::block_on`].

mod client;
mod conversation;
mod record;
mod reply;

pub use self::{
    client::{Budget, Client, Endpoint, Error, OLLAMA_URL, Price, Retries},
    conversation::{Conversation, Ending, Event, Guardrail, Limits, Model, Tool, ToolResult, Toolbox},
    record::Recordings,
    reply::{Reply, ToolCall, Usage},
};
