//! Running FeatureQL on a connection, with a catalog. The only part of the language that does I/O.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Catalog, Detail, Dialect, Doc, Docs, Error, Origin, Read, Translation, Type, code,
    compile::{CHANGE_COLUMNS, Compiler},
    dag::Source,
    error::{Fault, near_names},
    plan::DUPLICATE_KEY,
    store::Store,
    syntax::{
        ast::{Query, Statement, StatementKind, Subject},
        parse_expression, parse_script,
    },
};
use crate::{
    backend::{Connection, Delivery, EngineError, reshaped},
    rows::{Column, DataType, Shape, Table, Value},
    text::count,
};

#[derive(Clone)]
enum Home {
    Private(Catalog),
    Stored(Store),
}

/// A catalog, a dialect and the docs. Cloning is cheap; the clone of a private catalog goes its own way.
#[derive(Clone)]
pub struct Session {
    home: Home,
    dialect: &'static dyn Dialect,
    docs: Arc<dyn Docs>,
    read_only: bool,
}

/// The last statement's rows.
#[derive(Debug, Clone)]
pub struct Answer {
    pub table: Table,
    pub translation: Translation,
    /// How long the engine took.
    pub execution: Duration,
}

impl Session {
    /// With a catalog in memory that starts as this one.
    pub fn private(catalog: Catalog, dialect: &'static dyn Dialect) -> Session {
        Session { home: Home::Private(catalog), dialect, docs: Arc::new(Vec::<Doc>::new()), read_only: false }
    }

    /// With the catalog kept in this folder, which is created by the first write.
    pub fn stored(folder: &Path, dialect: &'static dyn Dialect) -> Session {
        Session { home: Home::Stored(Store::new(folder)), ..Session::private(Catalog::default(), dialect) }
    }

    pub fn with_docs(self, docs: Arc<dyn Docs>) -> Session {
        Session { docs, ..self }
    }

    pub fn with_dialect(self, dialect: &'static dyn Dialect) -> Session {
        Session { dialect, ..self }
    }

    /// Refuses to run statements that change the catalog.
    pub fn read_only(self) -> Session {
        Session { read_only: true, ..self }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.dialect
    }

    /// The catalog as it is now.
    pub fn catalog(&self) -> Result<Catalog, Error> {
        match &self.home {
            Home::Private(catalog) => Ok(catalog.clone()),
            Home::Stored(store) => store.read(),
        }
    }

    /// The SQL of the last statement. Nothing runs, and the catalog stays as it is.
    pub fn translate(&self, text: &str, detail: Detail) -> Result<Translation, Error> {
        let script = parse_script(text).map_err(|fault| fault.locate(text))?;
        let (mut catalog, mut last) = (self.catalog()?, Translation::default());
        for statement in &script.statements {
            let (dialect, docs, work) = (self.dialect, &*self.docs, last.work);
            last = Compiler { text, dialect, docs, detail, work, is_unique: &mut |_| false }
                .statement(statement, &mut catalog)?;
        }
        Ok(last)
    }

    /// `SHOW DOCS WHERE predicate`, with errors placed in the predicate.
    pub fn docs_where(&self, predicate: &str) -> Result<Translation, Error> {
        let filter = parse_expression(predicate).map_err(|fault| fault.locate(predicate))?;
        let (span, subject) = (filter.span, Subject::Docs);
        let query = Query { filter: Some(filter), span, ..Query::default() };
        let statement = Statement { kind: StatementKind::Show { subject, namespace: None, query }, span };
        let (dialect, docs, is_unique) = (self.dialect, &*self.docs, &mut |_: &Source| false);
        Compiler { text: predicate, dialect, docs, detail: Detail::Sql, work: 0, is_unique }
            .statement(&statement, &mut self.catalog()?)
    }

    /// Runs each statement in turn, up to the first that fails.
    pub fn run(&mut self, text: &str, connection: &mut dyn Connection) -> Result<Answer, Error> {
        let translation = self.prepare(text, connection)?;
        let started = Instant::now();
        let table = self.execute(text, &translation, connection)?;
        Ok(Answer { table, translation, execution: started.elapsed() })
    }

    /// Runs all but the last statement's SQL, which it gives for the caller to stream, copy or time.
    /// That SQL does not check for repeats of keys that were found unique at this moment.
    pub fn prepare(&mut self, text: &str, connection: &mut dyn Connection) -> Result<Translation, Error> {
        let script = parse_script(text).map_err(|fault| fault.locate(text))?;
        let mut last: Option<Translation> = None;
        for statement in &script.statements {
            if let Some(earlier) = &last {
                self.execute(text, earlier, connection)?;
            }
            let translation =
                self.apply(text, statement, last.map_or(0, |earlier| earlier.work), connection)?;
            self.look_up(text, &translation, connection)?;
            last = Some(translation);
        }
        Ok(last.unwrap_or_default())
    }

    /// The rows of a translation of `text`.
    pub fn execute(
        &self,
        text: &str,
        translation: &Translation,
        connection: &mut dyn Connection,
    ) -> Result<Table, Error> {
        let Some(changes) = &translation.changes else {
            return connection
                .query(&translation.sql)
                .map(|table| reshaped(table, &|rows| self.reshape(translation, rows)))
                .map_err(|error| self.explain(&error, text, translation, connection));
        };
        let column = |name: &str| Column {
            name: name.to_owned(),
            type_name: "VARCHAR".to_owned(),
            data_type: DataType::Text,
        };
        let rows = changes.iter().map(|change| change.iter().cloned().map(Value::Text).collect()).collect();
        Ok(Table { columns: CHANGE_COLUMNS.map(column).to_vec(), rows, shape: Shape::Rows })
    }

    /// Part of the result of a translation's SQL, with FeatureQL's names and values whatever the engine.
    pub fn reshape(&self, translation: &Translation, delivery: Delivery) -> Delivery {
        if translation.columns.is_empty() {
            delivery
        } else {
            self.dialect.reshape(delivery, &translation.columns)
        }
    }

    fn apply(
        &mut self,
        text: &str,
        statement: &Statement,
        work: usize,
        connection: &mut dyn Connection,
    ) -> Result<Translation, Error> {
        let changes_catalog =
            matches!(statement.kind, StatementKind::Create { .. } | StatementKind::Drop { .. });
        if changes_catalog && self.read_only {
            let hint = "define the features in the query itself, with DEFINE";
            return Err(Fault::new(
                code::READ_ONLY,
                statement.span,
                "the catalog cannot be changed here",
                hint,
            )
            .locate(text));
        }
        // SQL around a query may create or alter the tables that it reads.
        let stable = !super::writes_database(text);
        let mut is_unique = |source: &Source| {
            stable && (self.has_primary_key(source, connection) || self.has_rising_keys(source, connection))
        };
        let (dialect, docs, detail) = (self.dialect, &*self.docs, Detail::Sql);
        let mut compiler = Compiler { text, dialect, docs, detail, work, is_unique: &mut is_unique };
        let mut compile = |catalog: &mut Catalog| compiler.statement(statement, catalog);
        match &self.home {
            Home::Stored(store) if changes_catalog => store.update(compile),
            Home::Stored(store) => compile(&mut store.read()?),
            Home::Private(catalog) => {
                let mut catalog = catalog.clone();
                let translation = compile(&mut catalog)?;
                self.home = Home::Private(catalog);
                Ok(translation)
            }
        }
    }

    /// Whether the source's keys are its table's primary key, under casts that keep values apart.
    fn has_primary_key(&self, source: &Source, connection: &mut dyn Connection) -> bool {
        let query =
            matches!(source.origin, Origin::Table(_)).then(|| self.dialect.primary_key_query(&source.origin));
        let Some(primary) = query.flatten().and_then(|query| connection.query(&query).ok()) else {
            return false;
        };
        let keys = source.columns.iter().take(source.keys);
        primary.rows.len() == source.keys
            && primary.rows.iter().all(|row| {
                let [name, stored] = [0, 1].map(|at| row.get(at).and_then(Value::as_str).unwrap_or_default());
                let exact = Type::scalar(&stored.to_uppercase())
                    .filter(|ty| matches!(ty, Type::Bigint | Type::Varchar | Type::Date));
                keys.clone()
                    .any(|(key, ty)| key.text.eq_ignore_ascii_case(name) && Some(ty) == exact.as_ref())
            })
    }

    /// Tables and files are often stored in the order of their keys, and one pass then shows that none repeats.
    fn has_rising_keys(&self, source: &Source, connection: &mut dyn Connection) -> bool {
        let relation =
            self.dialect.origin(&source.origin).filter(|_| !matches!(source.origin, Origin::Sql(_)));
        let keys =
            source.columns.iter().take(source.keys).map(|(name, ty)| self.dialect.declared_column(name, ty));
        let query = relation
            .and_then(|relation| self.dialect.key_disorder_query(&relation, &keys.collect::<Vec<_>>()));
        query.is_some_and(|query| connection.query(&query).is_ok_and(|disorder| disorder.rows.is_empty()))
    }

    /// An engine's error in terms of the query that the user wrote.
    pub fn explain(
        &self,
        error: &EngineError,
        text: &str,
        translation: &Translation,
        connection: &mut dyn Connection,
    ) -> Error {
        let said = first_line(error);
        if let Some(lack) = self.dialect.lack_in(error) {
            return Fault::lack(translation.span, self.dialect.name(), lack).locate(text);
        }
        if error.is_fault() {
            return Error::new(code::BACKEND, said, "check that the backend is up, and try again");
        }
        let repeated = |read: &Read| {
            let (_, key) = error.message.split_once(&format!("{DUPLICATE_KEY}{}: ", read.feature))?;
            let message = format!(
                "the key {} matches two rows of {}",
                key.lines().next().unwrap_or_default(),
                read.origin
            );
            let hint = "bind more columns so that they make a key, or aggregate the rows with FROM SQL(...)";
            Some(Fault::new(code::DUPLICATE_KEY, read.span, message, hint))
        };
        let fault = translation.reads.iter().find_map(repeated);
        let fault = fault.or_else(|| translation.reads.iter().find_map(|read| self.probe(read, connection)));
        let (code, hint) = match translation.is_hybrid {
            true => (code::SQL, "check the SQL around the queries; `rowmake translate` shows it whole"),
            false => (
                code::EVALUATION,
                "`rowmake diagnose` finds the feature; TRY_CAST, NULLIF and CASE can guard a value",
            ),
        };
        fault.unwrap_or_else(|| Fault::new(code, translation.span, said, hint)).locate(text)
    }

    /// What is wrong with a relation that a query reads, if anything.
    fn probe(&self, read: &Read, connection: &mut dyn Connection) -> Option<Fault> {
        let relation = self.dialect.origin(&read.origin)?;
        let name = if matches!(read.origin, Origin::Sql(_)) {
            "the SQL".to_owned()
        } else {
            read.origin.to_string()
        };
        let columns = match connection.query(&format!("SELECT * FROM {relation} AS t LIMIT 0")) {
            Ok(table) => table.columns,
            Err(error) => {
                let near = error.message.lines().find(|line| line.starts_with("Did you mean"));
                let message = format!("{name} of {} cannot be read: {}", read.feature, first_line(&error));
                return Some(Fault::new(
                    code::SOURCE,
                    read.span,
                    message,
                    near.unwrap_or("check it with `rowmake sql`"),
                ));
            }
        };
        if columns.len() < read.positions {
            let message = format!(
                "{name} gives {} for {}",
                count(columns.len(), "column"),
                count(read.positions, "input")
            );
            return Some(Fault::new(code::BINDING, read.span, message, "select one column for each input"));
        }
        let names = || columns.iter().map(|column| column.name.as_str());
        let missing = read
            .columns
            .iter()
            .find(|wanted| !names().any(|name| name.eq_ignore_ascii_case(&wanted.text)))?;
        let message = format!("{name} of {} has no column {missing}", read.feature);
        Some(Fault::new(code::UNKNOWN_COLUMN, read.span, message, near_names(&missing.text, names(), "")))
    }
}

/// Later lines quote the generated SQL, and advice to "Use TRY(...)" or a setting is not FeatureQL.
fn first_line(error: &EngineError) -> &str {
    let line = error.message.lines().next().unwrap_or_default();
    line.split_once(". Use TRY(").map_or(line, |(cause, _)| cause)
}
