//! The registry as an OpenAPI 3.1 document.

use serde_json::{Map, Value as Json, json};

use super::stream;
use crate::ops::service::{Definitions, Entry, Route};

pub fn document(definitions: &Definitions, needs_token: bool) -> Json {
    let mut paths = json!({});
    for entry in &definitions.entries {
        for (index, route) in entry.routes.iter().enumerate() {
            paths[&route.path][route.method.to_lowercase()] = operation(entry, route, index);
        }
    }
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let place = json!({"type": "object", "properties": {"line": number, "column": number}});
    let error = json!({
        "type": "object",
        "required": ["code", "message"],
        "properties": {"code": text, "message": text, "hint": text, "location": {"type": "array", "items": place}},
    });
    let errors = json!({"type": "object", "required": ["errors"], "properties": {"errors": {"type": "array", "items": error}}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "rowmake", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": {"Errors": errors}, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": if needs_token { json!([{"token": []}]) } else { json!([]) },
    })
}

fn operation(entry: &Entry, route: &Route, index: usize) -> Json {
    let mut fields = entry.input["properties"].as_object().cloned().unwrap_or_default();
    let mut parameters = Vec::new();
    for name in route.placeholders() {
        // One `view` in the path stands for the list `views`.
        let field = fields
            .shift_remove(name)
            .or_else(|| fields.shift_remove(&format!("{name}s")))
            .unwrap_or_default();
        let schema = if field["type"].is_string() && field["type"] != "array" {
            field
        } else {
            json!({"type": "string"})
        };
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    let required = entry.input["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let required: Vec<&str> = required.filter(|name| fields.contains_key(*name)).collect();
    let success = match route.streams {
        true => json!({stream::LINES: {}, stream::EVENTS: {}}),
        false => {
            json!({super::JSON: {"schema": entry.output.clone().unwrap_or(json!({}))}, "text/plain": {}})
        }
    };
    let errors = json!({super::JSON: {"schema": {"$ref": "#/components/schemas/Errors"}}});
    let mut operation = json!({
        "operationId": if index == 0 { entry.name.clone() } else { format!("{}_{}", entry.name, index + 1) },
        "summary": format!("{}{}", entry.description, if route.streams { ", with progress as it happens" } else { "" }),
        "tags": [entry.group],
        "x-writes": entry.writes,
        "responses": {
            "2XX": {"description": "It was carried out", "content": success},
            "default": {"description": "It was refused", "content": errors},
        },
    });
    if let Some(refusal) = &entry.refusal {
        operation["description"] = format!("Answers 403: {refusal}; {}.", refusal.hint).into();
    }
    if route.method == "GET" {
        let parameter = |(name, schema): (&String, &Json)| json!({"name": name, "in": "query", "required": required.contains(&name.as_str()), "schema": schema});
        parameters.extend(fields.iter().map(parameter));
    } else {
        if fields.contains_key("structured") {
            let about = "Also write the request, the compiler's stages and the reply to out/logs/debug/";
            fields.insert(
                "debug".into(),
                json!({"enum": ["off", "on"], "default": "off", "description": about}),
            );
        }
        let mut schema = entry.input.clone();
        (schema["required"], schema["properties"]) = (json!(required), json!(fields));
        let mut content = Map::from_iter([("schema".to_owned(), schema)]);
        content.extend(entry.example.clone().map(|example| ("example".to_owned(), example)));
        operation["requestBody"] =
            json!({"required": !required.is_empty(), "content": {super::JSON: content}});
    }
    operation["parameters"] = parameters.into();
    operation
}
