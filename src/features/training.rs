//! The point-in-time join: for each request, each feature as it was known at the request's time.

use std::{
    fs::File,
    io::{BufWriter, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::json;

use super::{
    Input, Selection, Source, Store, View,
    casts::{Role, readings},
    codec::{self, Cells},
    history::Head,
    input::{Format, Parts},
    pushdown::{Need, Requests},
    scan::Scan,
    workspace::{Workspace, with_enough_memory},
};
use crate::{
    graph::{Context, Job, Key, Outcome, Status},
    rows::{DataType, Value},
    text::{count, sql_identifier, sql_string},
};

const JOIN_MEGABYTES: usize = 640;

pub struct TrainingSet {
    pub store: Arc<Store>,
    pub selection: Selection,
    /// For each view of the selection, its source's rows.
    pub inputs: Vec<Option<Input>>,
    /// Its `timestamp` is the column that says when each request was made.
    pub requests: (Source, Input),
    pub output: String,
    /// Name each column `view__feature`.
    pub full_names: bool,
    /// Leave out rows that were created after the request, though their event came before it.
    pub as_known: bool,
    pub has_max_age: bool,
}

impl TrainingSet {
    /// Makes the table `requests`, in order, with `q0`.. for its keys and `asked` for its time.
    /// Returns SQL for the requests' own columns, by name.
    fn load_requests(&self, workspace: &mut Workspace, context: &Context) -> Result<Vec<(String, String)>> {
        let (source, input) = &self.requests;
        let keys = self.selection.keys();
        let as_text: Vec<&str> =
            keys.iter().map(|key| source.column(&key.name)).chain([&*source.timestamp]).collect();
        // For each column, whether it is text only because a CSV file has no types.
        let (mut files, mut names) = (Vec::new(), indexmap::IndexMap::new());
        let parts =
            input.parts((context.cache, Some(context)), workspace, "the query of the requests", None)?;
        for (number, part) in parts.files.iter().enumerate() {
            let scan = Scan::of(workspace, part, Some(&as_text))?;
            let mut select = vec![format!("{}::BIGINT + rowmake_row AS place", (number as i64) << 40)];
            let mut typed = Vec::new();
            for (at, key) in keys.iter().enumerate() {
                let column = scan.require(&[source.column(&key.name)], "the training set")?;
                let value = scan.checked(column, Role::Key(&key.kind), false);
                select.push(format!("{value} AS q{at}"));
                typed.push((&column.name, value));
            }
            let time = scan.require(&[&source.timestamp], "the training set")?;
            let asked = scan.checked(time, Role::Time, false);
            select.push(format!("{asked} AS asked"));
            typed.extend(
                (time.data_type == DataType::Text).then(|| (&time.name, format!("make_timestamp({asked})"))),
            );
            for column in &scan.columns {
                let value =
                    typed.iter().find(|(name, _)| **name == column.name).map(|(_, value)| value.clone());
                let is_untyped = part.format == Format::Csv && value.is_none();
                let at = names.insert_full(column.name.clone(), is_untyped).0;
                select.push(format!("{} AS c{at}", value.unwrap_or_else(|| sql_identifier(&column.name))));
            }
            files.push(format!("SELECT {} FROM {}", select.join(", "), scan.from));
        }
        workspace.execute(&format!(
            "CREATE TABLE requests AS FROM ({}) ORDER BY place",
            files.join(" UNION ALL BY NAME ")
        ))?;
        let column = |(at, (name, is_untyped))| {
            let cell = format!("requests.c{at}");
            Ok((name, if is_untyped { best_reading(workspace, &format!("{cell}::VARCHAR"))? } else { cell }))
        };
        names.into_iter().enumerate().map(column).collect()
    }

    /// A query for what was pushed to the view's offline side, in the columns of [`Workspace::rows_of`].
    fn pushed_rows(&self, workspace: &Workspace, view: &View, features: &[usize]) -> Result<Option<String>> {
        let (history, path) = (&self.store.history, workspace.folder().join("pushed.jsonl"));
        let head = history.head(&view.name)?;
        if head == Head::default() {
            return Ok(None);
        }
        let (mut file, mut place) = (BufWriter::new(File::create(&path)?), 1i64 << 62);
        history.replay(&view.name, Head::default(), head, |entries| {
            for (key, row) in &entries {
                let ((event, created), mut cells) = (codec::times(row)?, Cells::of(row));
                let values = features.iter().map(|at| cells.get(view, *at)).collect::<Result<Vec<_>, _>>()?;
                // A row that was pushed under other definitions may hold none of these features.
                if values.iter().any(Option::is_some) {
                    place += 1;
                    let mut record = json!({"event": event, "created": created, "place": place});
                    codec::key_parts(key)
                        .enumerate()
                        .for_each(|(at, part)| record[format!("k{at}")] = json!(part));
                    for (at, value) in features.iter().zip(values) {
                        record[format!("f{at}")] = value.unwrap_or(Value::Null).to_json();
                    }
                    writeln!(file, "{record}")?;
                }
            }
            Ok(())
        })?;
        file.flush()?;
        let columns = Workspace::columns(view, features).map(|(name, kind)| format!("{name}: '{kind}'"));
        Ok(Some(format!(
            "FROM read_json({}, format = 'newline_delimited', columns = {{{}}})",
            sql_string(&path.to_string_lossy()),
            columns.collect::<Vec<_>>().join(", ")
        )))
    }

    /// Makes the table `joined{number}`, with one row for each request, in the requests' order.
    fn join(&self, workspace: &mut Workspace, context: &Context, number: usize) -> Result<Parts> {
        let ((view, features), keys) = (&self.selection.0[number], self.selection.keys());
        let request_key = |name: &str| keys.iter().position(|key| key.name == name).unwrap_or_default();
        let asked_keys = Vec::from_iter(view.keys.iter().map(|key| format!("q{}", request_key(&key.name))));
        let asked = [&asked_keys[..], &["asked".to_owned()]].concat().join(", ");
        let query = format!("FROM (SELECT DISTINCT {asked} FROM requests) WHERE COLUMNS(*) IS NOT NULL");
        let need = Need { view, features, requests: Some(Requests { query, as_known: self.as_known }) };
        let parts = match &self.inputs[number] {
            Some(input) => {
                input.parts((context.cache, Some(context)), workspace, &need.label(), Some(&need))?
            }
            None => Parts::default(),
        };
        let mut rows = workspace.gather("source", view, features, &parts.files)?;
        if let Some(pushed) = self.pushed_rows(workspace, view, features)? {
            rows = format!("(FROM {rows} UNION ALL {pushed})");
        }
        let same_entity =
            asked_keys.iter().enumerate().map(|(at, key)| format!("requests.{key} = k{at} AND "));
        let same_entity: String = same_entity.collect();
        let key_columns: String = (0..view.keys.len()).map(|at| format!("k{at}, ")).collect();
        let known = if self.as_known { "greatest(event, created)" } else { "event" };
        let is_in_time =
            view.ttl.map_or("true".to_owned(), |ttl| format!("asked - event <= {}", ttl.as_micros()));
        let cells: String = features.iter().map(|at| format!(", f{at}")).collect();
        // A row can be an answer only if it became known before every row that outranks it. Among those
        // rows, the one that became known last is also the best, which is what an ASOF join finds.
        workspace.execute(&format!(
            "CREATE TABLE history AS FROM {rows} WHERE EXISTS (FROM requests WHERE {same_entity} true);
             CREATE TABLE answers AS
                 SELECT {key_columns} event, place AS answer, {known} AS known FROM history
                 QUALIFY coalesce(known < min(known) OVER (
                     PARTITION BY {key_columns} NULL ORDER BY event DESC, created DESC, place DESC
                     ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true);
             CREATE TABLE joined{number} AS
                 SELECT history.place IS NOT NULL AS matched {cells}
                 FROM (SELECT place AS request, CASE WHEN {is_in_time} THEN answer END AS answer
                       FROM requests ASOF LEFT JOIN answers ON {same_entity} asked >= known)
                 LEFT JOIN history ON history.place = answer ORDER BY request;
             DROP TABLE history; DROP TABLE answers; DROP TABLE IF EXISTS source"
        ))?;
        Ok(parts)
    }

    fn name_features(&self, columns: &mut Vec<(String, String)>) -> Result<()> {
        let mut taken: rustc_hash::FxHashSet<_> =
            columns.iter().map(|(name, _)| name.to_lowercase()).collect();
        for (number, (view, features)) in self.selection.0.iter().enumerate() {
            for at in features {
                let feature = &view.features[*at].name;
                let name =
                    if self.full_names { format!("{}__{feature}", view.name) } else { feature.clone() };
                if !taken.insert(name.to_lowercase()) {
                    bail!(
                        "two columns would be called {name}; set `full_names: true`, or rename the requests' column"
                    );
                }
                columns.push((name, format!("joined{number}.f{at}")));
            }
        }
        Ok(())
    }

    fn build(&self, context: &Context, megabytes: usize) -> Result<Outcome> {
        let mut workspace = Workspace::open(&self.store, megabytes, Some(context))?;
        let mut columns = self.load_requests(&mut workspace, context)?;
        self.name_features(&mut columns)?;
        let (mut tables, mut counts) = ("requests".to_owned(), "count(*)".to_owned());
        let (mut fetched, mut warnings) = (serde_json::Map::new(), String::new());
        for (number, view) in self.selection.views().enumerate() {
            let parts = self.join(&mut workspace, context, number)?;
            fetched.extend(parts.fetched.map(|rows| (view.name.clone(), rows.into())));
            warnings.extend(parts.warning.map(|warning| format!("; {warning}")));
            tables += &format!(" POSITIONAL JOIN joined{number}");
            counts += &format!(", (SELECT count(*) FROM joined{number} WHERE matched)");
        }
        // A row group is held in memory until it is written, so a wide one must be short.
        let group = (4_000_000 / columns.len()).clamp(2048, 122_880);
        let select: Vec<_> =
            columns.iter().map(|(name, value)| format!("{value} AS {}", sql_identifier(name))).collect();
        workspace.execute(&format!(
            "COPY (SELECT {} FROM {tables}) TO {} (FORMAT parquet, ROW_GROUP_SIZE {group})",
            select.join(", "),
            sql_string(&self.output)
        ))?;

        let counts = workspace.query(&format!("SELECT {counts} FROM requests"))?.rows.concat();
        let [Value::Int(rows), matches @ ..] = &counts[..] else { bail!("DuckDB did not count the rows") };
        let matched = self.selection.views().zip(matches);
        let found: Vec<_> =
            matched.clone().map(|(view, count)| format!("{count} in {}", view.name)).collect();
        let matched: serde_json::Map<_, _> =
            matched.map(|(view, count)| (view.name.clone(), count.to_json())).collect();
        Ok(Outcome {
            details: json!({"rows": rows, "matched": matched, "fetched": fetched}).to_string(),
            ..Outcome::with(
                Status::Pass,
                format!("{}; matched {}{warnings}", count(*rows as usize, "row"), found.join(", ")),
            )
        })
    }
}

/// A text column of `requests` as the first type that holds all its values.
fn best_reading(workspace: &mut Workspace, cell: &str) -> Result<String> {
    let mut has_row = |condition: String| {
        anyhow::Ok(
            !workspace.query(&format!("SELECT 1 FROM requests WHERE {condition} LIMIT 1"))?.rows.is_empty(),
        )
    };
    let is_filled = format!("{cell} IS NOT NULL");
    if has_row(is_filled.clone())? {
        for reading in readings(cell) {
            if !has_row(format!("{is_filled} AND {reading} IS NULL"))? {
                return Ok(reading);
            }
        }
    }
    Ok(cell.to_owned())
}

impl Job for TrainingSet {
    fn describe(&self, key: &mut Key) -> Result<()> {
        let (source, input) = &self.requests;
        key.define("the requests' columns", format!("{:?}", (&source.timestamp, &source.columns)));
        input.describe(key, "the requests", self.has_max_age)?;
        key.define("the options", [self.full_names as u8, self.as_known as u8]);
        key.define("DuckDB", crate::backend::duckdb::VERSION);
        for ((view, features), input) in self.selection.0.iter().zip(&self.inputs) {
            let name = &view.name;
            key.define(&format!("the view {name}"), format!("{:?}", (view.layout(), view.ttl, features)));
            key.define(&format!("what was pushed offline to {name}"), self.store.history.head(name)?.digest);
            if let Some(input) = input {
                input.describe(key, &format!("the source of {name}"), self.has_max_age)?;
            }
        }
        Ok(())
    }

    fn run(&self, context: &Context) -> Result<Outcome> {
        with_enough_memory(&self.store, JOIN_MEGABYTES, |megabytes| self.build(context, megabytes))
    }

    fn estimate(&self) -> Duration {
        Duration::from_secs(1)
    }
}
