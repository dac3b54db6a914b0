//! The JSON Schema of a pipeline file.
//!
//! Targets come from the loader's table of keys, and `features` from its types. A test holds the keys of `backends`
//! and `serve` to those that the loader takes.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, json_schema,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Map, Value as Json, json};

use super::kinds::{
    KINDS, KeyOf, Kind,
    Shape::{self, *},
};
use crate::{
    features::{
        self,
        definitions::{self, Definitions, OneOrMany, Scalar, Short},
    },
    slt,
};

const SETTINGS: KeyOf = ("settings", Mapping, "The engine's own settings");
const FINGERPRINT: KeyOf =
    ("fingerprint", Fingerprint, "What stands for the server's contents in cache keys");
const FINGERPRINT_KEYS: [KeyOf; 3] = [
    ("files", List, "Their contents"),
    ("query", Text, "Its rows, in any order"),
    ("command", Text, "What it prints"),
];
/// The names of each kind, and its keys.
const BACKENDS: [(&[&str], &[KeyOf]); 5] = [
    (
        &["duckdb"],
        &[("path", Text, "A database that tests and targets start from, and never change"), SETTINGS],
    ),
    (
        &["serving"],
        &[("executors", Executors, "The Redis and PostgreSQL servers that FeatureQL may read by key")],
    ),
    (
        &["postgres", "postgresql"],
        &[
            ("url", Text, "postgres://USER:PASSWORD@HOST:PORT/DATABASE"),
            ("template", Text, "The database that tests start from"),
            SETTINGS,
            FINGERPRINT,
        ],
    ),
    (
        &["trino"],
        &[
            ("url", Text, "The coordinator or its gateway"),
            ("user", Text, "Who runs the queries"),
            ("password", Text, "For basic authentication"),
            ("token", Text, "For bearer authentication"),
            ("root_certificate", Text, "A PEM file to trust instead of the system's roots"),
            ("catalog", Text, "Where unqualified names lead, and where tests make their schemas"),
            ("schema", Text, "Where unqualified names lead"),
            SETTINGS,
            FINGERPRINT,
        ],
    ),
    (
        &["bigquery"],
        &[
            ("project", Text, "Pays for the jobs and holds the tests' datasets"),
            ("dataset", Text, "Where unqualified names lead"),
            ("location", Text, "Where jobs run"),
            ("endpoint", Text, "Another address for the API"),
            ("credentials", Text, "A key file, or `metadata` on Google's own machines"),
            ("token", Text, "An access token instead"),
            ("max_bytes_billed", Count, "A query that would cost more fails"),
            FINGERPRINT,
        ],
    ),
];
const SERVE_KEYS: [KeyOf; 8] = [
    ("data", List, "More files, folders and globs that requests may read"),
    ("backends", List, "Backends without a sandbox that requests may use"),
    ("direct_sql", Flag, "Whether requests may run plain SQL"),
    ("max_body", Text, "The largest request, such as 16MiB"),
    ("max_rows", Count, "The most rows in one result"),
    ("memory_limit", Text, "For each DuckDB, such as 2GiB"),
    ("query_timeout", Text, "For one query, such as 30s"),
    ("test_timeout", Text, "For all the tests of one request, such as 10m"),
];

fn template() -> Json {
    json!({"type": "string", "pattern": r"\{[{%]"})
}

/// A template may stand for it, and an empty value counts as an absent one.
fn loosely(schema: Json) -> Json {
    json!({"anyOf": [schema, template(), {"type": "null"}]})
}

fn described(mut schema: Json, description: &str) -> Json {
    schema["description"] = description.into();
    schema
}

fn named(each: Json) -> Json {
    json!({"type": ["object", "null"], "additionalProperties": each})
}

fn object<'k>(keys: impl IntoIterator<Item = &'k KeyOf>, generator: &mut SchemaGenerator) -> Json {
    let property =
        |(name, shape, about): &KeyOf| (name.to_string(), described(value(*shape, generator), about));
    let properties: Map<String, Json> = keys.into_iter().map(property).collect();
    json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false})
}

fn value(shape: Shape, generator: &mut SchemaGenerator) -> Json {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    loosely(match shape {
        Text => return json!({"type": ["string", "number", "boolean", "null"]}),
        List => {
            let item = json!({"type": ["string", "number", "boolean", "array"], "items": scalar});
            return json!({"type": ["string", "number", "boolean", "array", "null"], "items": item});
        }
        Variables => return json!({"type": ["string", "array", "object", "null"]}),
        Count => json!({"type": "integer", "minimum": 0}),
        Flag => json!({"type": "boolean"}),
        Share => json!({"type": "number", "minimum": 0, "maximum": 1}),
        Mapping => json!({"type": "object"}),
        Dialect => generator.subschema_for::<slt::Dialect>().into(),
        Destination => generator.subschema_for::<features::Destination>().into(),
        Source => generator.subschema_for::<Short<String, definitions::Source>>().into(),
        Fingerprint => object(&FINGERPRINT_KEYS, generator),
        Executors => {
            named(loosely(object(&[("url", Text, "redis://, rediss:// or postgres://")], generator)))
        }
    })
}

/// Every key is offered, and the one that gives the kind rules out those of other kinds.
fn target(generator: &mut SchemaGenerator) -> Json {
    let only = |kind: Kind| json!({"propertyNames": {"enum": Vec::from_iter(kind.keys())}});
    let mut schema = object(KINDS.into_iter().flat_map(Kind::described_keys), generator);
    schema["dependencies"] = KINDS.into_iter().map(|kind| (kind.name(), only(kind))).collect();
    schema["if"] = json!({"propertyNames": {"not": {"enum": KINDS.map(Kind::name)}}});
    schema["then"] = only(Kind::Group);
    schema
}

fn backend(generator: &mut SchemaGenerator) -> Json {
    let kinds = BACKENDS.map(|(names, keys)| {
        let mut schema = object(keys, generator);
        schema["properties"]["kind"] =
            described(loosely(json!({"enum": names})), "The engine; the backend's name if not given");
        schema
    });
    json!({"anyOf": ([&kinds[..], &[template()]].concat())})
}

/// Lets a template stand for any value inside a type, but for a boolean, which there cannot be text.
fn allow_templates(schema: &mut Schema) {
    let allow = |inner: &mut Json| {
        let Some(fields) = inner.as_object_mut() else { return };
        let kind = fields.get("type").map(|kind| kind.get(0).unwrap_or(kind));
        if kind.is_none_or(|kind| kind != "boolean" && (kind != "string" || fields.contains_key("const"))) {
            let description = fields.shift_remove("description");
            *inner = json!({"anyOf": [inner, template()]});
            description.into_iter().for_each(|description| inner["description"] = description);
        }
    };
    let properties = schema.get_mut("properties").and_then(Json::as_object_mut);
    properties.into_iter().flat_map(Map::values_mut).for_each(allow);
    schema.get_mut("additionalProperties").into_iter().for_each(allow);
}

pub fn pipeline(mut generator: SchemaGenerator) -> Schema {
    let generator = &mut generator;
    let pool = loosely(json!({"type": "integer", "minimum": 1}));
    let sections = [
        ("default", value(List, generator), "The targets that a bare `rowmake` builds"),
        ("vars", named(json!(true)), "Values that templates read as `vars.NAME`"),
        ("pools", named(pool), "How many nodes of each pool may run at once"),
        ("backends", named(backend(generator)), "The engines that SQL may run on, by name"),
        ("targets", named(target(generator)), "What can be built, by name. One key gives a target its kind"),
        (
            "features",
            json!({"anyOf": [generator.subschema_for::<Definitions>(), {"type": "null"}]}),
            "The feature store",
        ),
        ("serve", object(&SERVE_KEYS, generator), "What `rowmake serve` allows"),
    ];
    let mut types = generator.take_definitions(true);
    for (name, alias) in [("Dialect", "sqllogictest-rs"), ("Destination", "both")] {
        let variants = types[name]["oneOf"].as_array_mut();
        variants.into_iter().for_each(|variants| variants.push(json!({"const": alias})));
    }
    for schema in types.values_mut().filter_map(|schema| <&mut Schema>::try_from(schema).ok()) {
        RecursiveTransform(allow_templates).transform(schema);
    }
    json_schema!({
        "$schema": generator.settings().meta_schema,
        "title": "Pipeline",
        "description": "A .yaml or .toml file under pipelines/",
        "type": ["object", "null"],
        "properties": Json::from_iter(sections.map(|(name, schema, about)| (name, described(schema, about)))),
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors"}},
        "additionalProperties": false,
        "definitions": types,
    })
}

/// For a type that reads itself by hand. Its schema is written out wherever it is used.
macro_rules! written_as {
    ($name:ty $(where $($part:ident),+)?: |$generator:pat_param| $schema:tt) => {
        impl$(<$($part: JsonSchema),+>)? JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as!(Scalar: |_| {"type": ["string", "number", "boolean"]});
written_as!(features::Type: |_| {"type": "string", "examples": ["BIGINT", "DOUBLE", "VARCHAR", "BOOLEAN", "TIMESTAMP"]});
written_as!(Short<S, F> where S, F: |it| {"anyOf": [it.subschema_for::<S>(), it.subschema_for::<F>()]});
written_as!(OneOrMany<T> where T: |it| {"anyOf": [it.subschema_for::<T>(), it.subschema_for::<Vec<T>>()]});
