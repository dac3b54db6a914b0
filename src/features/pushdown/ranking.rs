//! The SQL with which a server ranks each entity's rows, by the rule in docs/features.md.

use jiff::{Timestamp, ToSpan, tz::Offset};

use super::{order::Subquery, spelling};
use crate::{
    backend::server::Flavor,
    features::{Micros, Refusal, View, scan::Scan},
    rows::{Column, DataType},
};

/// The source's columns that a view reads.
pub struct Columns<'a> {
    keys: Vec<&'a Column>,
    event: &'a Column,
    created: Option<&'a Column>,
    features: Vec<&'a Column>,
    /// What settles a tie that the query leaves open, the same way for every job.
    last_resort: Vec<&'a Column>,
}

impl<'a> Columns<'a> {
    pub fn find(scan: &'a Scan, view: &View, features: &[usize]) -> Result<Columns<'a>, Refusal> {
        let time = |name| scan.require(&[name], &view.name);
        let is_sortable = |column: &&Column| {
            !matches!(
                column.data_type,
                DataType::List(_) | DataType::Map(..) | DataType::Struct(_) | DataType::Other
            )
        };
        Ok(Columns {
            last_resort: view
                .features
                .iter()
                .filter_map(|it| scan.field(view, it).ok())
                .filter(is_sortable)
                .collect(),
            keys: view.keys.iter().map(|key| scan.field(view, key)).collect::<Result<_, _>>()?,
            event: time(view.timestamp())?,
            created: view.created().map(time).transpose()?,
            features: features
                .iter()
                .map(|at| scan.field(view, &view.features[*at]))
                .collect::<Result<_, _>>()?,
        })
    }

    /// Those that no row may lack.
    pub fn required(&self) -> impl Iterator<Item = &'a Column> {
        self.keys.iter().copied().chain([self.event])
    }
}

/// Expressions over the source, which is `s`.
pub struct Ranking {
    flavor: Flavor,
    from: String,
    keys: Vec<String>,
    /// As the source has it.
    event_column: String,
    event: String,
    created: String,
    /// From the worst row of an entity to the best.
    order: String,
    /// Quoted. They travel as `c0`.., so that none is mistaken for a column of these queries.
    carried: Vec<String>,
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|at| format!("{prefix}{at}")).collect()
}

fn partition(keys: &[String]) -> String {
    if keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", keys.join(", ")) }
}

impl Ranking {
    /// The error is a column that only rowmake can read as its declared type.
    pub fn new<'a>(
        flavor: Flavor,
        source: &Subquery,
        view: &View,
        columns: &Columns<'a>,
    ) -> Result<Ranking, &'a Column> {
        let cell = |name: &str| format!("s.{}", spelling::identifier(flavor, name));
        let micros = |column: &'a Column| spelling::micros(flavor, &cell(&column.name), column).ok_or(column);
        let keys = columns.keys.iter().zip(&view.keys);
        let keys = keys.map(|(column, key)| {
            spelling::key(flavor, &cell(&column.name), column, &key.kind).ok_or(*column)
        });
        let (event, created) = (micros(columns.event)?, columns.created.map(micros).transpose()?);
        let created = created.map(|created| format!("coalesce({created}, {event})"));
        let ties = source.order.iter().map(|(name, direction)| format!("{} {direction}", cell(name)));
        let ties = ties.chain(columns.last_resort.iter().map(|column| cell(&column.name)));
        let carried = columns.required().chain(columns.created).chain(columns.features.iter().copied());
        let carried: indexmap::IndexSet<_> =
            carried.map(|it| spelling::identifier(flavor, &it.name)).collect();
        Ok(Ranking {
            flavor,
            from: format!("({}) AS s", source.sql),
            keys: keys.collect::<Result<_, _>>()?,
            event_column: cell(&columns.event.name),
            order: Vec::from_iter([event.clone()].into_iter().chain(created.clone()).chain(ties)).join(", "),
            created: created.unwrap_or(event.clone()),
            event,
            carried: Vec::from_iter(carried),
        })
    }

    /// A query for the number of rows, and then of the values in each of these columns.
    pub fn census<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> String {
        let count =
            |column: &Column| format!(", count(s.{})", spelling::identifier(self.flavor, &column.name));
        format!("SELECT count(*){} FROM {}", String::from_iter(columns.map(count)), self.from)
    }

    /// The select lists that put the carried columns under their numbers, and back under their names.
    fn carry(&self) -> [String; 2] {
        let each = |spell: fn(usize, &String) -> String| {
            Vec::from_iter(self.carried.iter().enumerate().map(|(at, name)| spell(at, name))).join(", ")
        };
        [each(|at, name| format!("s.{name} AS c{at}")), each(|at, name| format!("c{at} AS {name}"))]
    }

    /// A query for every row, with the best of any tie last.
    pub fn all(&self) -> String {
        let columns = Vec::from_iter(self.carried.iter().map(|name| format!("s.{name}")));
        format!("SELECT {} FROM {} ORDER BY {}", columns.join(", "), self.from, self.order)
    }

    /// A query for the best row of each entity.
    pub fn newest(&self) -> String {
        let ([numbered, named], Ranking { from, order, .. }) = (self.carry(), self);
        format!(
            "SELECT {named} FROM (SELECT {numbered}, lead(1) OVER ({}ORDER BY {order}) AS better FROM {from}) AS ranked \
             WHERE better IS NULL",
            partition(&self.keys)
        )
    }

    /// A query for the rows that are the best known to some request. `requests` has the columns `k0`.. and `known`,
    /// and no useful event lies outside `events`.
    ///
    /// Requests and rows are merged in order of time, since a join would pair each with all the others of its entity.
    pub fn as_of(&self, requests: &str, events: [Option<Micros>; 2], as_known: bool) -> String {
        let ([numbered_cells, named], Ranking { from, order, event, created, .. }) = (self.carry(), self);
        let (keys, cells) = (numbered("k", self.keys.len()), numbered("c", self.carried.len()));
        let known =
            if as_known && created != event { &format!("greatest({event}, {created})") } else { event };
        let asked_keys = numbered("asked.k", keys.len());
        let same =
            Vec::from_iter(self.keys.iter().zip(&asked_keys).map(|(own, asked)| format!("{own} = {asked}")));
        let of_asked_entities = match keys.is_empty() {
            true => String::new(),
            false => {
                format!(
                    "JOIN (SELECT DISTINCT {} FROM rowmake_requests) AS asked ON {}",
                    keys.join(", "),
                    same.join(" AND ")
                )
            }
        };
        let listed = |names: &[String]| String::from_iter(names.iter().map(|name| format!("{name}, ")));
        format!(
            "WITH rowmake_requests AS ({requests}),
rowmake_ranked AS (
  SELECT {asked_keys}{known} AS known, row_number() OVER ({by_asked}ORDER BY {order}) AS place, {numbered_cells}
  FROM {from} {of_asked_entities} WHERE {in_range}),
rowmake_merged AS (
  SELECT * FROM rowmake_ranked UNION ALL SELECT {keys}known, NULL{nulls} FROM rowmake_requests),
rowmake_best AS (
  SELECT *, max(place) OVER ({by_key}ORDER BY known) AS best FROM rowmake_merged),
rowmake_answers AS (
  SELECT *, count(CASE WHEN place IS NULL THEN 1 END) OVER (PARTITION BY {keys}best) AS requests
  FROM rowmake_best WHERE place IS NULL OR place = best)
SELECT {named} FROM rowmake_answers WHERE place IS NOT NULL AND requests > 0",
            by_asked = partition(&asked_keys),
            by_key = partition(&keys),
            asked_keys = listed(&asked_keys),
            keys = listed(&keys),
            in_range = self.in_range(events),
            nulls = ", NULL".repeat(cells.len()),
        )
    }

    /// On the bare column, so that partitions and indexes are used. The margin covers any session's zone.
    fn in_range(&self, [earliest, latest]: [Option<Micros>; 2]) -> String {
        let bound = |time: Option<Micros>, margin: i32, operator: &str| {
            let day = Offset::UTC.to_datetime(Timestamp::from_microsecond(time?).ok()?).date();
            let day = day.checked_add(margin.days()).ok().filter(|day| day.year() > 0)?;
            Some(format!("{} {operator} {}", self.event_column, spelling::day(self.flavor, day)))
        };
        [bound(earliest, -1, ">="), bound(latest, 2, "<")]
            .map(|it| it.unwrap_or("TRUE".to_owned()))
            .join(" AND ")
    }
}
