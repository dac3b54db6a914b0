//! Every test that runs the real binary, in one target so that it links once.
mod corpus;
mod featureql;
mod featureql_snippets;
mod harness;
mod tools;
mod llm;
mod mock_model;
mod waiting;
