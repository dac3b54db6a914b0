//! Has a server choose the rows of a source that a job can use, so that the rest never leave it.
//!
//! What comes back holds every row that would have won, so the job reads it as it would the whole source.

mod order;
mod ranking;
mod spelling;

use anyhow::{Result, bail};

use self::{
    order::Subquery,
    ranking::{Columns, Ranking},
};
use super::{Micros, Refusal, Type, View, input::Download, scan::Scan, workspace::Workspace};
use crate::{
    backend::{Connection, server::Flavor},
    rows::{Column, Row, Value},
    text::count,
};

/// What a job needs of a view's source.
pub struct Need<'a> {
    pub view: &'a View,
    pub features: &'a [usize],
    /// Without them, it needs the newest row of each entity.
    pub requests: Option<Requests>,
}

impl Need<'_> {
    /// What messages call the source, if it is a query.
    pub fn label(&self) -> String {
        format!("the query of {}", self.view.name)
    }
}

pub struct Requests {
    /// The workspace's query for them: the view's keys and then the time, distinct and with no NULL.
    pub query: String,
    pub as_known: bool,
}

/// Downloads what is needed of the rows of `query`. If the server cannot tell which those are, it downloads
/// them all and says why.
pub fn download(
    flavor: Flavor,
    query: &str,
    need: &Need,
    workspace: &mut Workspace,
    to: &mut Download,
) -> Result<Option<String>> {
    let (ranking, rows) = match survey(flavor, query, need, to)? {
        Ok(surveyed) => surveyed,
        Err(obstacle) => return to.fetch(query).map(|()| Some(obstacle)),
    };
    match &need.requests {
        None => to.fetch(&ranking.newest())?,
        // Sending the requests would cost more than fetching the source.
        Some(Requests { query: requests, .. })
            if workspace
                .query(&format!("FROM ({requests}) LIMIT 1 OFFSET {}", (rows - 1).max(0)))?
                .rows
                .len()
                == 1 =>
        {
            to.fetch(&ranking.all())?
        }
        Some(requests) => {
            let room =
                spelling::statement_bytes(flavor).saturating_sub(ranking.as_of("", [None; 2], true).len());
            let mut batch = Batch::new(flavor, need.view);
            let mut send = |batch: Batch| to.fetch(&batch.query(&ranking, requests.as_known));
            // By key, so that an entity's rows are ranked in as few statements as can be.
            workspace.stream(&format!("FROM ({}) ORDER BY ALL", requests.query), |rows| {
                for row in rows {
                    batch.add(row);
                    if batch.bytes >= room.max(MIN_BATCH_BYTES) {
                        send(std::mem::replace(&mut batch, Batch::new(flavor, need.view)))?;
                    }
                }
                Ok(())
            })?;
            if batch.bytes > 0 {
                send(batch)?;
            }
        }
    }
    Ok(None)
}

/// The columns of a query, or `None` if the server does not take it as a subquery.
fn columns_of(connection: &mut dyn Connection, query: &str) -> Result<Option<Vec<Column>>> {
    match connection.query(&format!("SELECT * FROM ({query}) AS s LIMIT 0")) {
        Err(error) if error.is_fault() => Err(error.into()),
        answer => Ok(answer.ok().map(|table| table.columns)),
    }
}

/// How to rank the source's rows and how many it has, or else what stands in the way.
fn survey(
    flavor: Flavor,
    query: &str,
    need: &Need,
    to: &mut Download,
) -> Result<Result<(Ranking, i64), String>> {
    let Some(columns) = columns_of(to.connection, query)? else {
        return Ok(Err("it cannot be a subquery".to_owned()));
    };
    let source = match Subquery::of(query, &columns) {
        Some(source) if !source.is_widened || columns_of(to.connection, &source.sql)?.is_some() => source,
        _ => return Ok(Err("it is ordered by something that it does not select".to_owned())),
    };
    let scan = Scan::of_columns(columns, "it");
    let columns = Columns::find(&scan, need.view, need.features)?;
    let ranking = match Ranking::new(flavor, &source, need.view, &columns) {
        Ok(ranking) => ranking,
        Err(Column { name, type_name, .. }) => {
            return Ok(Err(format!("its column {name} is a {type_name}; cast it in the query")));
        }
    };
    let counts = to.connection.query(&ranking.census(columns.required()))?.rows.concat();
    let [Value::Int(rows), counts @ ..] = &counts[..] else { bail!("the server did not count its rows") };
    for (column, values) in columns.required().zip(counts) {
        if let Value::Int(values) = values
            && values < rows
        {
            let (name, lacking) = (&column.name, count((rows - values) as usize, "row"));
            bail!(Refusal::Invalid(format!(
                "column {name} is null in {lacking}; every row needs its keys and its time"
            )));
        }
    }
    Ok(Ok((ranking, *rows)))
}

/// A source query that fills a statement by itself still gets this many bytes of requests, for the server to judge.
const MIN_BATCH_BYTES: usize = 50_000;

/// The requests of one statement.
struct Batch<'a> {
    flavor: Flavor,
    view: &'a View,
    columns: Vec<(String, &'a Type, Vec<String>)>,
    earliest: Micros,
    latest: Micros,
    bytes: usize,
}

impl<'a> Batch<'a> {
    fn new(flavor: Flavor, view: &'a View) -> Batch<'a> {
        let keys = view.keys.iter().enumerate().map(|(at, key)| (format!("k{at}"), &key.kind, Vec::new()));
        let columns = keys.chain([("known".to_owned(), &Type::Bigint, Vec::new())]).collect();
        Batch { flavor, view, columns, earliest: Micros::MAX, latest: Micros::MIN, bytes: 0 }
    }

    fn add(&mut self, request: Row) {
        let has_nul = |cell: &Value| cell.as_str().is_some_and(|text| text.contains('\0'));
        // PostgreSQL cannot hold such a key, and so has no row for it.
        if self.flavor == Flavor::Postgres && request.iter().any(has_nul) {
            return;
        }
        if let Some(Value::Int(time)) = request.last() {
            (self.earliest, self.latest) = (self.earliest.min(*time), self.latest.max(*time));
        }
        for ((.., cells), value) in self.columns.iter_mut().zip(request) {
            let cell = spelling::cell(self.flavor, &value.to_json());
            self.bytes += spelling::quoted_length(self.flavor, &cell) + ",".len();
            cells.push(cell);
        }
    }

    fn query(&self, ranking: &Ranking, as_known: bool) -> String {
        let oldest =
            self.view.ttl.and_then(|ttl| self.earliest.checked_sub(ttl.as_micros().try_into().ok()?));
        ranking.as_of(&spelling::table(self.flavor, &self.columns), [oldest, Some(self.latest)], as_known)
    }
}
