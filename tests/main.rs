//! Every test that runs the real binary, in one target so that it links once.
mod backends;
mod cache_faults;
mod classic;
mod corpus;
mod featureql;
mod featureql_snippets;
mod features;
mod harness;
mod incremental;
mod llm;
mod mock_model;
mod pipelines;
mod printed_examples;
mod server;
mod snippets;
mod tools;
mod waiting;
