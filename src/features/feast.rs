//! Turns the output of `feast registry-dump` into a pipeline file.
//!
//! The dump is protobuf JSON, in which a field that is false or empty is left out.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::{Definitions, Registry, Type};

/// The entity that Feast gives to a view that has none.
const DUMMY: &str = "__dummy";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Dump {
    entities: Vec<Wrapped>,
    feature_views: Vec<Wrapped>,
    feature_services: Vec<Wrapped>,
    on_demand_feature_views: Vec<Wrapped>,
    stream_feature_views: Vec<Wrapped>,
}

#[derive(Deserialize)]
struct Wrapped {
    spec: Spec,
}

/// The fields that entities, views, services, their columns and their projections have among them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    name: String,
    description: String,
    owner: String,
    tags: BTreeMap<String, String>,
    join_key: String,
    value_type: String,
    entities: Vec<String>,
    entity_columns: Vec<Spec>,
    features: Vec<Spec>,
    ttl: String,
    online: bool,
    batch_source: Option<Source>,
    stream_source: Option<Source>,
    feature_view_name: String,
    feature_view_name_alias: String,
    feature_columns: Vec<Spec>,
    join_key_map: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    timestamp_field: String,
    created_timestamp_column: String,
    field_mapping: BTreeMap<String, String>,
    file_options: Json,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Imported {
    /// A pipeline file in YAML.
    pub pipeline: String,
    /// What could not be carried over, or needs a look.
    pub warnings: Vec<String>,
}

fn type_of(name: &str) -> Option<Type> {
    if let Some(item) = name.strip_suffix("_LIST") {
        return type_of(item).map(|item| Type::List(Box::new(item)));
    }
    if name == "UNIX_TIMESTAMP" { Some(Type::Timestamp) } else { name.parse().ok() }
}

/// Without the fields that are empty.
fn compact(mut object: Json) -> Json {
    if let Json::Object(fields) = &mut object {
        fields.retain(|_, value| !(value.is_null() || *value == json!("") || *value == json!({})));
    }
    object
}

fn source(source: &Source) -> Result<Json> {
    let Some(uri) = source.file_options["uri"].as_str() else {
        bail!("its source is of the kind {}; write it as a `sql` source", source.kind)
    };
    let path = uri.strip_prefix("file://").unwrap_or(uri);
    ensure!(!path.contains("://"), "its source {uri} is not a local file; write it as a `sql` source");
    let is_delta = source.file_options["fileFormat"].get("deltaFormat").is_some();
    ensure!(!is_delta, "its source is a Delta table; write it as a `sql` source");
    let in_file = |name: &String| {
        source.field_mapping.iter().find(|(_, to)| *to == name).map_or(name, |(from, _)| from).clone()
    };
    let times = [&source.timestamp_field, &source.created_timestamp_column];
    let renamed = source.field_mapping.iter().filter(|(_, name)| !times.contains(name));
    Ok(compact(json!({
        "path": path,
        "timestamp": in_file(times[0]),
        "created": in_file(times[1]),
        "columns": BTreeMap::from_iter(renamed.map(|(column, name)| (name, column))),
    })))
}

fn view(spec: &Spec, warnings: &mut Vec<String>) -> Result<Json> {
    let mut features = Map::new();
    for Spec { name, value_type, description, .. } in &spec.features {
        match type_of(value_type) {
            Some(kind) if description.is_empty() => drop(features.insert(name.clone(), json!(kind))),
            Some(kind) => {
                drop(features.insert(name.clone(), json!({"type": kind, "description": description})))
            }
            None => warnings
                .push(format!("left out the feature {}:{name}: no type matches {value_type}", spec.name)),
        }
    }
    ensure!(!features.is_empty(), "none of its features could be carried over");
    let seconds: f64 = spec.ttl.trim_end_matches('s').parse().unwrap_or(0.0);
    let ttl = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")]
        .into_iter()
        .find(|(unit, _)| seconds >= 1.0 && (seconds as u64).is_multiple_of(*unit))
        .map(|(unit, suffix)| format!("{}{suffix}", seconds as u64 / unit));
    let stream = spec.stream_source.as_ref();
    if let Some(stream) = stream.filter(|stream| stream.kind != "PUSH_SOURCE") {
        warnings.push(format!(
            "{} is not read from its {} stream; push its rows to {}",
            spec.name, stream.kind, stream.name
        ));
    }
    ensure!(spec.batch_source.is_some() || stream.is_some(), "it has no source");
    Ok(compact(json!({
        "description": spec.description,
        "owner": spec.owner,
        "tags": spec.tags,
        "entities": Vec::from_iter(spec.entities.iter().filter(|name| *name != DUMMY)),
        "source": spec.batch_source.as_ref().map(source).transpose()?,
        "push": stream.map(|stream| &stream.name),
        "ttl": ttl,
        "online": (!spec.online).then_some(false),
        "features": features,
    })))
}

/// A service that lacks some of its features would feed its model wrongly, so it is all or nothing.
fn service(spec: &Spec, views: &Map<String, Json>) -> Result<Json> {
    let mut features = Vec::new();
    for part in &spec.features {
        let name = &part.feature_view_name;
        let is_plain = part.feature_view_name_alias.is_empty() && part.join_key_map.is_empty();
        ensure!(
            is_plain,
            "it renames {name} or its keys; define a second view on the same source, with `columns`"
        );
        let all = views.get(name).and_then(|view| view["features"].as_object());
        let all = all.with_context(|| format!("it needs the view {name}"))?;
        if let Some(missing) = part.feature_columns.iter().find(|column| !all.contains_key(&column.name)) {
            bail!("it needs the feature {name}:{}", missing.name);
        }
        match part.feature_columns.len() {
            count if count == 0 || count == all.len() => features.push(name.clone()),
            _ => features.extend(part.feature_columns.iter().map(|column| format!("{name}:{}", column.name))),
        }
    }
    Ok(match spec.description.as_str() {
        "" => json!(features),
        description => json!({"description": description, "features": features}),
    })
}

/// Strings in a pipeline are templates, and what Feast's users wrote must stay text.
fn escape_templates(json: &mut Json) {
    match json {
        Json::String(text) if ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) => {
            *text = text.replace('{', "{{ '{' }}");
        }
        Json::Array(items) => items.iter_mut().for_each(escape_templates),
        Json::Object(fields) => fields.values_mut().for_each(escape_templates),
        _ => {}
    }
}

pub fn import(dump: &str) -> Result<Imported> {
    const EXPECTED: &str = "this is not the JSON that `feast registry-dump` prints";
    let dump: Dump = serde_json::from_str(dump).context(EXPECTED)?;
    ensure!(!dump.feature_views.is_empty(), "{EXPECTED}, or it has no feature views");
    let (mut entities, mut views, mut services, mut warnings) =
        (Map::new(), Map::new(), Map::new(), Vec::new());
    for Wrapped { spec } in dump.entities.iter().filter(|entity| entity.spec.name != DUMMY) {
        // An entity may leave its type to be inferred, and then only its views have it.
        let columns = dump.feature_views.iter().flat_map(|view| &view.spec.entity_columns);
        let mut declared = [spec].into_iter().chain(columns.filter(|column| column.name == spec.join_key));
        let kind =
            declared.find_map(|it| type_of(&it.value_type).filter(Type::can_be_key)).unwrap_or(Type::Varchar);
        entities.insert(
            spec.name.clone(),
            compact(json!({"key": spec.join_key, "type": kind, "description": spec.description})),
        );
    }
    for Wrapped { spec } in &dump.feature_views {
        match view(spec, &mut warnings) {
            Ok(view) => drop(views.insert(spec.name.clone(), view)),
            Err(error) => warnings.push(format!("left out the view {}: {error}", spec.name)),
        }
    }
    for Wrapped { spec } in dump.on_demand_feature_views.iter().chain(&dump.stream_feature_views) {
        warnings.push(format!("left out the view {}: it is computed by Python code", spec.name));
    }
    for Wrapped { spec } in &dump.feature_services {
        match service(spec, &views) {
            Ok(service) => drop(services.insert(spec.name.clone(), service)),
            Err(error) => warnings.push(format!("left out the service {}: {error}", spec.name)),
        }
    }
    let online =
        Vec::from_iter(views.iter().filter(|(_, view)| view["online"].is_null()).map(|(name, _)| name));
    let mut file = compact(json!({
        "features": compact(json!({"entities": entities, "views": views, "services": services})),
        "targets": (!online.is_empty()).then(|| json!({"online": {"materialize": online}})),
    }));
    Registry::new(&Definitions::deserialize(&file["features"])?)?;
    escape_templates(&mut file);
    Ok(Imported { pipeline: serde_yaml::to_string(&file)?, warnings })
}
