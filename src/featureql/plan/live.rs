//! Sources outside the engine. The SQL reads each from a temporary table, and a query of its own finds the keys
//! that each join looks up.

use std::sync::Arc;

use super::{Planner, text::SqlQuery};
use crate::{
    backend::serving::Live,
    featureql::{
        Identifier, Origin, Span, Type,
        error::{Checked, Fault, code},
    },
};

/// Follows a join while the SQL is put together, around that join's number. No query's text holds it.
const MARK: char = '\0';

/// A temporary table, and what it is filled from.
#[derive(Debug, Clone)]
pub struct LiveTable {
    pub name: String,
    pub live: Live,
    /// The keys come first. The table's own names for them are [`column_name`]s.
    pub columns: Vec<(Identifier, Type)>,
    pub keys: usize,
    /// It is read whole, and not only by key.
    pub is_scanned: bool,
    pub span: Span,
}

/// What must be fetched before a query's SQL runs.
#[derive(Debug, Clone, Default)]
pub struct Lookups {
    pub tables: Vec<LiveTable>,
    /// A table's name and a query for keys, which follows the `WITH` clause. Each may read what earlier ones fetch.
    pub key_queries: Vec<(String, Arc<str>, String)>,
}

pub fn column_name(at: usize) -> Identifier {
    Identifier { text: format!("c{at}"), quoted: false }
}

impl Lookups {
    pub fn extend(&mut self, later: Lookups) {
        self.tables.extend(later.tables);
        self.key_queries.extend(later.key_queries);
    }
}

impl Planner<'_, '_> {
    /// The span keeps apart the queries inside one SQL statement.
    fn live_name(&self, kind: &str, index: usize) -> String {
        format!("rowmake_{kind}_{}_{index}", self.span.start)
    }

    /// Registers the table, and gives its name.
    fn live_table(&mut self, table: LiveTable) -> Checked<String> {
        if self.dialect.name() != "duckdb" {
            let message = format!("{} cannot read {}", self.dialect.name(), Origin::Live(table.live));
            let hint = "use the duckdb or serving backend, or read the view's source as a table";
            return Err(Fault::new(code::UNSUPPORTED, table.span, message, hint));
        }
        let name = table.name.clone();
        self.live_tables.push(table);
        Ok(name)
    }

    /// The table of a source, with its keys and the columns in `used`. A column's place there is its place here.
    pub(super) fn live_source(&mut self, index: usize, live: Live, used: &[usize]) -> Checked<String> {
        let source = &self.dag.sources[index];
        let columns = used.iter().map(|&column| source.columns[column].clone()).collect();
        let (name, is_scanned) = (self.live_name("source", index), self.scanned.contains(&index));
        self.live_table(LiveTable { name, live, columns, keys: source.keys, is_scanned, span: source.span })
    }

    /// The table of a binding's values.
    pub(super) fn live_binding(
        &mut self,
        live: &Live,
        columns: Vec<(Identifier, Type)>,
        span: Span,
    ) -> Checked<String> {
        let name = self.live_name("binding", self.live_tables.len());
        self.live_table(LiveTable { name, live: live.clone(), columns, keys: 0, is_scanned: true, span })
    }

    /// Notes that `values` are looked up on these rows, and gives what must follow the join.
    pub(super) fn note_lookup(&mut self, index: usize, values: &[String], rows: &SqlQuery) -> String {
        let source = &self.dag.sources[index];
        if !matches!(source.origin, Origin::Live(_)) {
            return String::new();
        }
        let key = |(value, (_, ty)): (&String, &(Identifier, Type))| self.dialect.cast(value, None, ty, true);
        let query = SqlQuery {
            distinct: true,
            columns: values.iter().zip(&source.columns).map(key).collect(),
            from: rows.from.clone(),
            conditions: rows.conditions.clone(),
            tail: Vec::new(),
        };
        self.key_queries.push((self.live_name("source", index), query.text("")));
        format!("{MARK}{}{MARK}", self.key_queries.len() - 1)
    }

    /// The SQL without its marks. A join reads only what stands before it, so that is the order to fetch in.
    pub(super) fn finish_lookups(&mut self, with: String, body: &str) -> (String, Lookups) {
        let tables = std::mem::take(&mut self.live_tables);
        if self.key_queries.is_empty() {
            return (with + body, Lookups { tables, key_queries: Vec::new() });
        }
        let unmarked = |sql: &str| sql.split(MARK).step_by(2).collect::<String>();
        let (whole, with) = (format!("{with}{body}"), Arc::<str>::from(unmarked(&with)));
        let order: indexmap::IndexSet<usize> =
            whole.split(MARK).skip(1).step_by(2).filter_map(|number| number.parse().ok()).collect();
        let key_queries = order.into_iter().filter_map(|at| self.key_queries.get(at));
        let key_queries = key_queries.map(|(table, sql)| (table.clone(), with.clone(), unmarked(sql)));
        (unmarked(&whole), Lookups { tables, key_queries: key_queries.collect() })
    }
}
