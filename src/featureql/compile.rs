//! One statement to SQL.

use super::{
    Catalog, Dialect, Docs, Error, Feature, Lack, Read, Span, Type,
    catalog::Change,
    check::Checker,
    dag::Select,
    error::{Checked, Fault},
    plan::{self, KeyProof, live::Lookups},
    syntax::ast::{Query, Statement, StatementKind},
};

pub(super) const CHANGE_COLUMNS: [&str; 3] = ["FEATURE_NAME", "STATUS", "MESSAGE"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutputColumn {
    pub name: String,
    pub ty: Type,
}

/// A statement as SQL.
#[derive(Debug, Clone, Default)]
pub struct Translation {
    pub sql: String,
    /// Empty for SQL with queries inside it, whose columns only the engine knows.
    pub columns: Vec<OutputColumn>,
    /// The tables, files and SQL of the user's that it reads.
    pub reads: Vec<Read>,
    pub warnings: Vec<Error>,
    /// With [`Detail::Features`]: every feature involved, each after its dependencies.
    pub features: Vec<Feature>,
    /// With [`Detail::Steps`]: a query for each feature by itself, each after its dependencies.
    pub steps: Vec<(String, Translation)>,
    pub(super) lookups: Lookups,
    pub(super) span: Span,
    /// Whether it is SQL with queries inside it.
    pub is_hybrid: bool,
    /// Operations spent on the text so far.
    pub(super) work: usize,
    /// What a catalog statement did. The SQL only selects these rows.
    pub(super) changes: Option<Vec<Change>>,
}

/// How much to work out beside the SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Sql,
    Features,
    Steps,
}

pub(super) struct Compiler<'a, 'p> {
    pub text: &'a str,
    pub dialect: &'a dyn Dialect,
    pub docs: &'a dyn Docs,
    pub detail: Detail,
    /// Operations spent on earlier statements.
    pub work: usize,
    pub is_unique: &'a mut KeyProof<'p>,
}

/// Enough to act on, however large the query.
const MOST_WARNINGS: usize = 20;
/// Each step is planned and run by itself, which takes quadratic time in a chain.
const MOST_STEPS: usize = 200;

impl Compiler<'_, '_> {
    pub fn statement(&mut self, statement: &Statement, catalog: &mut Catalog) -> Result<Translation, Error> {
        let mut translation = Translation { span: statement.span, work: self.work, ..Translation::default() };
        self.fill(&mut translation, &statement.kind, catalog).map_err(|fault| fault.locate(self.text))?;
        Ok(translation)
    }

    fn fill(
        &mut self,
        translation: &mut Translation,
        kind: &StatementKind,
        catalog: &mut Catalog,
    ) -> Checked<()> {
        match kind {
            StatementKind::Query(query) => self.query(translation, query, catalog)?,
            StatementKind::Show { subject, namespace, query } => {
                let mut checker = Checker::new(catalog, translation.work);
                let checked = checker.show(*subject, namespace.as_ref(), query, self.docs)?;
                self.select(translation, &mut checker, checked)?;
            }
            StatementKind::Hybrid { parts, tail } => {
                for (sql, query) in parts {
                    translation.sql.extend([&self.text[sql.start..sql.end], "(\n"]);
                    self.query(translation, query, catalog)?;
                    if let Some(OutputColumn { ty, .. }) =
                        translation.columns.iter().find(|it| !self.dialect.is_native(&it.ty))
                    {
                        return Err(Fault::lack(
                            query.span,
                            self.dialect.name(),
                            Lack(format!("{ty} to hand to SQL")),
                        ));
                    }
                    translation.sql += "\n)";
                }
                translation.sql =
                    (translation.sql.clone() + &self.text[tail.start..tail.end]).trim().to_owned();
                (translation.is_hybrid, translation.columns) = (true, Vec::new());
            }
            StatementKind::Create { replace, namespace, query } => {
                let changes = catalog.create(*replace, namespace.as_ref(), query, &mut translation.work)?;
                translation.features =
                    changes.iter().filter_map(|[name, ..]| catalog.get(name).cloned()).collect();
                self.changes(translation, changes);
            }
            StatementKind::Drop { if_exists, names, namespace } => {
                self.changes(translation, catalog.drop(*if_exists, names, namespace.as_ref())?);
            }
        }
        Ok(())
    }

    fn query(&mut self, translation: &mut Translation, query: &Query, catalog: &Catalog) -> Checked<()> {
        let mut checker = Checker::new(catalog, translation.work);
        let checked = checker.query(query)?;
        if self.detail == Detail::Features {
            translation.features.extend(checker.features());
        }
        self.select(translation, &mut checker, checked)?;
        if self.detail == Detail::Steps {
            for (name, select) in
                checker.steps(query.span)?.into_iter().take(MOST_STEPS - translation.steps.len())
            {
                // A feature that the query never reads may have no grain of its own.
                if let Ok((sql, reads, lookups)) =
                    plan::to_sql(&mut checker.dag, &select, self.dialect, self.is_unique)
                {
                    translation.steps.push((
                        name,
                        Translation { sql, reads, lookups, span: select.span, ..Translation::default() },
                    ));
                }
            }
        }
        Ok(())
    }

    fn select(
        &mut self,
        translation: &mut Translation,
        checker: &mut Checker,
        (select, types): (Select, Vec<Type>),
    ) -> Checked<()> {
        let (sql, reads, lookups) = plan::to_sql(&mut checker.dag, &select, self.dialect, self.is_unique)?;
        translation.sql += &sql;
        translation.work = checker.dag.work + sql.len() / 64;
        translation.reads.extend(reads);
        translation.lookups.extend(lookups);
        translation.columns = select
            .outputs
            .into_iter()
            .zip(types)
            .map(|(output, ty)| OutputColumn { name: output.name, ty })
            .collect();
        let room = MOST_WARNINGS - translation.warnings.len();
        translation
            .warnings
            .extend(checker.warnings.drain(..).take(room).map(|warning: Fault| warning.locate(self.text)));
        Ok(())
    }

    fn changes(&self, translation: &mut Translation, changes: Vec<Change>) {
        let dialect = self.dialect;
        let row = |change: &Change| change.iter().map(|text| dialect.string(text)).collect();
        let names = CHANGE_COLUMNS.map(|name| dialect.identifier(name));
        translation.sql = match changes.as_slice() {
            [] => format!("{} WHERE FALSE", dialect.values(&names, &[row(&Change::default())])),
            _ => dialect.values(&names, &changes.iter().map(row).collect::<Vec<_>>()),
        };
        translation.columns =
            CHANGE_COLUMNS.map(|name| OutputColumn { name: name.to_owned(), ty: Type::Varchar }).to_vec();
        translation.changes = Some(changes);
    }
}
