//! Lookups and actions: SQL that a pipeline declares, called with typed arguments.

use std::{path::Path, sync::LazyLock, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{
    Field, Pushed, Records, Refusal, Status, Store, Tool, Type, View, listed, sqlite::lock_file, time_text,
};
use crate::{
    backend::{
        Backend, Effects, OpenOptions,
        duckdb::DuckDb,
        tokens::{Kind, tokenize},
    },
    cache::pattern::is_glob,
    graph::Cancel,
    rows::{Table, Value},
    text::sql_identifier,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ROWS: usize = 1000;
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{(\w+)\}").expect("a valid pattern"));

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Answer {
    pub rows: Vec<Map<String, Json>>,
    /// The rows in the pipeline's words.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pushed: Option<Pushed>,
}

/// The SQL with `replace` applied to each `$name` outside strings and comments.
fn substitute(sql: &str, mut replace: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let (mut out, mut copied) = (String::new(), 0);
    for pair in tokenize(sql).windows(2) {
        if pair[0].is_mark(b'$') && pair[1].kind == Kind::Word && pair[1].start == pair[0].start + 1 {
            out = out + &sql[copied..pair[0].start] + &replace(pair[1].source)?;
            copied = pair[1].start + pair[1].source.len();
        }
    }
    Ok(out + &sql[copied..])
}

pub(super) fn check(tool: &Tool) -> Result<()> {
    let parameter = |name: &str| {
        let names = tool.parameters.iter().map(|parameter| parameter.name.as_str());
        let found = tool.parameters.iter().find(|parameter| parameter.name == name);
        anyhow::Ok(found.ok_or_else(|| Refusal::unknown("parameter", name, names))?)
    };
    substitute(&tool.sql, |name| parameter(name).map(|_| String::new()))?;
    for (view, key) in tool.reads.iter().flat_map(|view| view.keys.iter().map(move |key| (view, key))) {
        parameter(&key.name).with_context(|| format!("to read {} it needs that view's keys", view.name))?;
    }
    for Field { name, kind, default, .. } in &tool.parameters {
        let fits = default.as_ref().is_none_or(|default| kind.read(default).is_some());
        ensure!(fits, "the default of {name} is not {}", kind.expectation());
    }
    if let Some(route) = &tool.route {
        ensure!(route.starts_with('/'), "its route must start with `/`");
        PLACEHOLDER.captures_iter(route).try_for_each(|found| parameter(&found[1]).map(drop))?;
    }
    Ok(())
}

impl Tool {
    pub fn kind(&self) -> &'static str {
        if self.push.is_some() { "action" } else { "lookup" }
    }

    /// The JSON Schema of its arguments.
    pub fn input_schema(&self) -> Json {
        let property = |parameter: &Field| {
            let mut schema = parameter.kind.json_schema();
            if !parameter.description.is_empty() {
                schema["description"] = json!(parameter.description);
            }
            if let Some(default) = &parameter.default {
                schema["default"] = default.clone();
            }
            if let Some(example) = &parameter.example {
                schema["examples"] = json!([example]);
            }
            (parameter.name.clone(), schema)
        };
        let required = self.parameters.iter().filter(|it| it.default.is_none()).map(|it| &it.name);
        json!({
            "type": "object",
            "properties": Map::from_iter(self.parameters.iter().map(property)),
            "required": Vec::from_iter(required),
            "additionalProperties": false,
        })
    }

    fn arguments(&self, given: &Map<String, Json>) -> Result<IndexMap<&str, (&Type, Value)>, Refusal> {
        let names = self.parameters.iter().map(|parameter| parameter.name.as_str());
        let invalid = |problem: String| {
            Refusal::Invalid(format!("{problem}. {} takes: {}", self.name, listed(names.clone())))
        };
        if let Some(unknown) = given.keys().find(|name| !names.clone().any(|known| known == *name)) {
            return Err(invalid(format!("there is no parameter `{unknown}`")));
        }
        let mut arguments = IndexMap::new();
        for Field { name, kind, default, .. } in &self.parameters {
            let json = given.get(name).filter(|json| !json.is_null()).or(default.as_ref());
            let value = kind.read_key(json.ok_or_else(|| invalid(format!("{name} is missing")))?);
            let value = value.filter(|value| !value.to_string().contains('\0'));
            let value = value.ok_or_else(|| invalid(format!("{name} must be {}", kind.expectation())))?;
            arguments.insert(name.as_str(), (kind, value));
        }
        Ok(arguments)
    }
}

impl Store {
    /// Runs a lookup or an action. The arguments reach its SQL only as typed literals.
    pub fn call(&self, tool: &Tool, given: &Map<String, Json>) -> Result<Answer> {
        let arguments = tool.arguments(given)?;
        let query = substitute(&tool.sql, |name| {
            let (kind, value) = arguments.get(name).context("an unknown parameter")?;
            Ok(kind.literal(value))
        })?;
        let options = OpenOptions { single_threaded: true, second_hand: true, ..OpenOptions::default() };
        let mut connection = DuckDb::default().open(&options)?.connect()?;
        // Actions that read what they then overwrite take turns, so that none loses another's update.
        let _turn = match tool.push.is_some() && !tool.reads.is_empty() {
            true => Some(lock_file(&self.lock_path("actions", "all"))?),
            false => None,
        };
        let entity = Json::from_iter(arguments.iter().map(|(name, (_, value))| (*name, value.to_json())));
        let entity = Records::from_rows(vec![entity])?;
        let views: String =
            tool.reads.iter().map(|view| self.as_table(view, &entity)).collect::<Result<_>>()?;
        let watch = Cancel::default().watch(Some(TIMEOUT), connection.interrupter());
        let result = connection.query(&(views + &query));
        watch.check()?;
        let Table { columns, rows, .. } = result.with_context(|| {
            match Effects::of(&tool.sql)
                .reads
                .files
                .into_iter()
                .find(|path| !is_glob(path) && !Path::new(path).exists())
            {
                Some(path) => format!(
                    "{} reads {path}, which does not exist; build the target that makes it",
                    tool.name
                ),
                None => format!("the SQL of {} failed", tool.name),
            }
        })?;
        if rows.len() > MAX_ROWS {
            bail!("the SQL of {} gave more than {MAX_ROWS} rows; give it a LIMIT", tool.name);
        }

        let fill = |template: &str, row: &[Value]| {
            let value = |found: &Captures| {
                let cell =
                    columns.iter().zip(row).find(|(column, _)| column.name == found[1]).map(|(_, cell)| cell);
                cell.or(arguments.get(&found[1]).map(|(_, value)| value))
                    .map_or(found[0].to_owned(), Value::to_string)
            };
            PLACEHOLDER.replace_all(template, value).into_owned()
        };
        if rows.is_empty() {
            let plain = || format!("{} found nothing for {}", tool.name, Json::Object(given.clone()));
            return Err(
                Refusal::Unknown(tool.not_found.as_ref().map_or_else(plain, |text| fill(text, &[]))).into()
            );
        }
        let object = |row: &Vec<Value>| {
            Map::from_iter(columns.iter().zip(row).map(|(it, cell)| (it.name.clone(), cell.to_json())))
        };
        let line = |row: &Vec<Value>| {
            tool.text.as_ref().map_or_else(|| Json::Object(object(row)).to_string(), |text| fill(text, row))
        };
        let text = rows.iter().map(line).collect::<Vec<_>>().join("\n");
        let rows: Vec<_> = rows.iter().map(object).collect();
        let push = |(name, to): &(String, _)| {
            self.push(name, &Records::from_rows(rows.iter().cloned().map(Json::Object).collect())?, *to)
        };
        Ok(Answer { pushed: tool.push.as_ref().map(push).transpose()?, rows, text })
    }

    /// SQL for a view of one row: the entity's online features, `event_timestamp`, `is_found` and `is_stale`.
    fn as_table(&self, view: &View, entity: &Records) -> Result<String> {
        let readings = self.read(&self.registry.select(&[&view.name])?, entity)?.features.concat();
        let event = readings.iter().filter_map(|reading| reading.event).max();
        let mut select: Vec<String> = (view.features.iter().zip(&readings))
            .map(|(field, reading)| {
                format!("{} AS {}", field.kind.literal(&reading.value), sql_identifier(&field.name))
            })
            .collect();
        select.push(format!(
            "{} AS event_timestamp, {} AS is_found, {} AS is_stale",
            Type::Timestamp.literal(&event.map_or(Value::Null, |event| Value::Text(time_text(event)))),
            event.is_some(),
            readings.iter().any(|reading| reading.status == Status::Stale)
        ));
        Ok(format!("CREATE VIEW {} AS SELECT {};\n", sql_identifier(&view.name), select.join(", ")))
    }
}
