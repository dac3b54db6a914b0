//! An operation with its types erased, so that it can be listed and called by name.

use anyhow::Result;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::{Fault, Request, Route};
use crate::{
    features::Refusal,
    ops::{Operation, Reply, features::OnStore},
};

/// How long an operation may take, which decides where it waits for its turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// A read of the online store, which never waits behind other work.
    Instant,
    Brief,
    Query,
    Run,
}

pub(super) trait AnyReply {
    fn json(&self) -> serde_json::Result<Json>;
    fn json_text(&self) -> serde_json::Result<String>;
    fn text(&self) -> String;
    fn succeeded(&self) -> bool;
}

impl<R: Reply> AnyReply for R {
    fn json(&self) -> serde_json::Result<Json> {
        serde_json::to_value(self)
    }

    fn json_text(&self) -> serde_json::Result<String> {
        serde_json::to_string(self)
    }

    fn text(&self) -> String {
        self.to_string() + &self.remarks()
    }

    fn succeeded(&self) -> bool {
        Reply::succeeded(self)
    }
}

type Handler = dyn Fn(&Request, Map<String, Json>) -> Result<Box<dyn AnyReply>> + Send + Sync;

pub struct Entry {
    pub name: String,
    pub description: String,
    /// Its heading in the API's documentation.
    pub group: &'static str,
    pub input: Json,
    pub output: Option<Json>,
    pub example: Option<Json>,
    pub routes: Vec<Route>,
    pub writes: bool,
    pub pace: Pace,
    /// Whether models are offered it.
    pub is_tool: bool,
    /// Why it is switched off.
    pub refusal: Option<Fault>,
    /// Without `structured`, its JSON holds only its text, errors and warnings.
    pub(super) prefers_text: bool,
    /// Its replies are the user's data, which is never altered to hide a secret.
    pub(super) is_data: bool,
    pub(super) handler: Box<Handler>,
}

fn schema_of<T: JsonSchema>(settings: SchemaSettings) -> Json {
    let settings = settings.with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

impl Entry {
    /// Its description is that of its input.
    pub(in crate::ops) fn new<T: DeserializeOwned + JsonSchema, R: Reply + 'static>(
        name: &str,
        work: impl Fn(T, &Request) -> Result<R> + Send + Sync + 'static,
    ) -> Entry {
        let mut input = schema_of::<T>(SchemaSettings::draft2020_12());
        let description = input.as_object_mut().and_then(|schema| schema.shift_remove("description"));
        if input["properties"].is_null() {
            input["properties"] = Map::new().into();
        }
        let handler = move |request: &Request, arguments: Map<String, Json>| {
            let input = serde_path_to_error::deserialize(Json::Object(arguments));
            let input = input.map_err(|error| Fault::invalid(error.to_string()))?;
            Ok(Box::new(work(input, request)?) as Box<dyn AnyReply>)
        };
        Entry {
            name: name.to_owned(),
            description: description.as_ref().and_then(Json::as_str).unwrap_or_default().replace('\n', " "),
            group: "",
            input,
            output: None,
            example: None,
            routes: Vec::new(),
            writes: false,
            pace: Pace::Brief,
            is_tool: true,
            refusal: None,
            prefers_text: false,
            is_data: false,
            handler: Box::new(handler),
        }
    }

    /// An operation that is safe just as the command line calls it.
    pub(in crate::ops) fn of<T: Operation<Reply: 'static>>() -> Entry {
        let entry = Entry::new(T::NAME, |input: T, request| input.call(&request.call));
        Entry { writes: T::WRITES, ..entry }
    }

    /// An operation on the store that the server keeps open.
    pub(in crate::ops) fn on_store<T: OnStore<Reply: JsonSchema + 'static>>() -> Entry {
        let entry =
            Entry::new(T::NAME, |input: T, request| input.on(&request.definitions.store).map_err(of_store));
        let output = Some(schema_of::<T::Reply>(SchemaSettings::draft2020_12().for_serialize()));
        Entry { writes: T::WRITES, output, ..entry }
    }

    pub(in crate::ops) fn at(mut self, route: &str) -> Entry {
        self.routes.push(Route::new(route));
        self
    }

    pub(in crate::ops) fn streaming_at(mut self, route: &str) -> Entry {
        self.routes.push(Route { streams: true, ..Route::new(route) });
        self
    }

    pub(in crate::ops) fn paced(self, pace: Pace) -> Entry {
        Entry { pace, ..self }
    }

    pub(in crate::ops) fn writing(self) -> Entry {
        Entry { writes: true, ..self }
    }

    pub(in crate::ops) fn not_a_tool(self) -> Entry {
        Entry { is_tool: false, ..self }
    }

    pub(in crate::ops) fn of_data(self) -> Entry {
        Entry { is_data: true, ..self }
    }

    pub(in crate::ops) fn example(self, example: Json) -> Entry {
        Entry { example: Some(example), ..self }
    }

    /// Its reply is text unless `structured` is set.
    pub(in crate::ops) fn textual(mut self) -> Entry {
        self.input["properties"]["structured"] = serde_json::json!({
            "type": "boolean", "default": false, "description": "Reply with typed fields instead of text"
        });
        Entry { prefers_text: true, is_data: true, ..self }
    }

    /// Leaves out of its schema what a request may not use.
    pub(in crate::ops) fn without(mut self, field: &str) -> Entry {
        self.input["properties"].as_object_mut().map(|fields| fields.shift_remove(field));
        self
    }
}

/// What is not the caller's mistake is the store's.
pub(in crate::ops) fn of_store(error: anyhow::Error) -> anyhow::Error {
    let is_refused = error.is::<Refusal>() || error.is::<crate::backend::EngineError>();
    if is_refused { error } else { Fault::unavailable(format!("{error:#}")).into() }
}
