//! TPC-H: `tpchgen`'s data, and its 22 queries with the parameters that the standard validates with.

use std::{
    fmt::Display,
    fs::File,
    io::{BufWriter, Write},
    ops::ControlFlow,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sqlparser::{
    ast::{Ident, ObjectName, visit_relations_mut},
    dialect::DuckDbDialect,
    parser::Parser,
};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

use super::{Destination, Draft, Imported};
use crate::{eval::Schema, text::sql_string};

const DATABASE: &str = "tpch";
const SCALES: std::ops::RangeInclusive<f64> = 0.001..=10.0;
const NOTES: &str = "A line's revenue is l_extendedprice * (1 - l_discount). No value is NULL. Some customers have no order.\n";
const CREDIT: &str = "Derived from the TPC-H benchmark of the Transaction Processing Performance Council, through the \
    `tpchgen` crate. Scores on it are not TPC-H results.";

#[derive(Deserialize)]
struct Question {
    title: String,
    /// For `:1`, `:2` and so on, between bars. `FRACTION` depends on the scale.
    parameters: String,
    limit: Option<usize>,
    question: String,
}

pub fn tpch(scale: f64, destination: Destination) -> Result<Imported> {
    ensure!(SCALES.contains(&scale), "the scale must be from {} to {}", SCALES.start(), SCALES.end());
    let schema = Schema::parse("the TPC-H schema", include_str!("tpch_schema.yaml"))?;
    let mut draft = Draft::new(destination)?;
    draft.add_database(DATABASE)?;
    load(&mut draft, &schema, "region", RegionGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "nation", NationGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "part", PartGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "supplier", SupplierGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "partsupp", PartSuppGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "customer", CustomerGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "orders", OrderGenerator::new(scale, 1, 1).iter())?;
    load(&mut draft, &schema, "lineitem", LineItemGenerator::new(scale, 1, 1).iter())?;
    for (name, table) in &schema.tables {
        for key in &table.foreign_keys {
            draft.add_foreign_key(name, key.columns.clone(), &key.table, key.references.clone());
        }
    }
    let questions: Vec<Question> = serde_yaml::from_str(include_str!("tpch_questions.yaml"))?;
    let fraction = format!("{:.10}", 0.0001 / scale);
    let fraction = fraction.trim_end_matches('0');
    for (question, number) in questions.iter().zip(1..) {
        let sql =
            instantiate(number, &question.parameters.replace("FRACTION", fraction), question.limit, &schema)?;
        let table = draft.connection.query(&sql).with_context(|| format!("query {number}"))?;
        draft.add_task(
            number,
            &question.title,
            &question.question.replace("FRACTION", fraction),
            None,
            &sql,
            &table,
        )?;
    }
    draft.finish(NOTES, CREDIT)
}

fn load(
    draft: &mut Draft,
    schema: &Schema,
    table: &str,
    rows: impl Iterator<Item = impl Display>,
) -> Result<()> {
    let (name, table) = schema.table(table).context("the table is not in the schema")?;
    let path = draft.scratch.path().join("rows.tbl");
    let mut file = BufWriter::new(File::create(&path)?);
    for row in rows {
        draft.check_cancel()?;
        writeln!(file, "{}", row.to_string().trim_end_matches('|'))?;
    }
    file.flush()?;
    let columns: Vec<String> = table.columns.iter().map(|(name, ty)| format!("{name}: '{ty}'")).collect();
    let (path, columns) = (sql_string(&path.to_string_lossy()), columns.join(", "));
    let rows = format!(
        "FROM read_csv({path}, delim = '|', header = false, auto_detect = false, columns = {{{columns}}})"
    );
    draft.add_table(name, &rows, std::slice::from_ref(&table.primary_key))
}

fn instantiate(number: usize, parameters: &str, limit: Option<usize>, schema: &Schema) -> Result<String> {
    let template = tpchgen::q_and_a::queries::query(number as i32).context("tpchgen lacks a query")?;
    let mut sql = template.replace("day (3)", "day").replace("revenue:s", "revenue");
    // From the last, so that `:1` is not found in `:10`.
    for (index, value) in parameters.split('|').enumerate().collect::<Vec<_>>().into_iter().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    // A solution is one query, so a view becomes a common table expression.
    if let [view, query, ..] = sql.split(';').collect::<Vec<_>>()[..]
        && let Some((name, body)) =
            view.trim().strip_prefix("create view").and_then(|view| view.split_once(") as"))
    {
        sql = format!("with {name}) as ({body}) {query}");
    }
    let sql = format!(
        "{} {}",
        sql.trim().trim_end_matches(';'),
        limit.map(|rows| format!("limit {rows}")).unwrap_or_default()
    );
    let mut query = Parser::new(&DuckDbDialect {}).try_with_sql(&sql)?.parse_query()?;
    let _ = visit_relations_mut(&mut query, |name| {
        if let Some((table, _)) = schema.table(&name.to_string()) {
            *name = ObjectName::from(table.split('.').map(Ident::new).collect::<Vec<_>>());
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(format!("{query:#}"))
}
