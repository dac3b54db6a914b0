//! Rewrites a query so that DuckDB gives it the meaning that SQLite does.

mod affinity;
mod grouping;
mod scope;

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use sqlparser::{
    ast::{
        Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident, InTarget, JoinConstraint,
        JoinOperator, LimitClause, ObjectName, Offset, OffsetRows, OrderByExpr, OrderBySort, Query, Select,
        SelectItem, SetExpr, Value, VisitMut, VisitorMut,
    },
    dialect::{DuckDbDialect, SQLiteDialect},
    parser::{Parser, ParserError},
};

use self::{
    affinity::Kind,
    scope::{Relation, Scope, first_select, item_expr},
};

const AGGREGATES: [&str; 7] = ["count", "sum", "total", "avg", "min", "max", "group_concat"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Integer,
    Real,
    Text,
}

impl Class {
    pub fn sql_type(self) -> &'static str {
        ["BIGINT", "DOUBLE", "VARCHAR"][self as usize]
    }
}

pub(super) struct SourceColumn {
    pub name: String,
    pub class: Class,
    /// What all its texts spell.
    pub holds: Class,
}

/// One SQLite database, as it was loaded.
#[derive(Default)]
pub(super) struct Source {
    pub database: String,
    pub tables: IndexMap<String, Vec<SourceColumn>>,
    /// The tables that have a column which SQLite's do not.
    pub has_row_ids: Vec<String>,
    /// The words that DuckDB takes as names only in quotes.
    pub reserved: Vec<String>,
}

pub(super) fn to_duckdb(sql: &str, source: &Source) -> Result<String> {
    let mut statements = Parser::parse_sql(&SQLiteDialect {}, sql).context("it cannot be parsed")?;
    let [statement] = &mut statements[..] else { bail!("it is not one statement") };
    let mut rewriter = Rewriter { source, scopes: Vec::new(), subqueries: FxHashMap::default() };
    match statement.visit(&mut rewriter) {
        Break(error) => Err(error).context("it cannot be rewritten"),
        Continue(()) => Ok(statement.to_string()),
    }
}

type Flow<T = ()> = ControlFlow<ParserError, T>;

fn parse(sql: String) -> Flow<Expr> {
    Parser::new(&DuckDbDialect {})
        .try_with_sql(&sql)
        .and_then(|mut parser| parser.parse_expr())
        .map_or_else(Break, Continue)
}

/// An aggregate's name in lower case, and its first argument.
fn aggregate(expr: &Expr) -> Option<(String, Option<&Expr>)> {
    let Expr::Function(function) = expr else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    let name = function.name.to_string().to_lowercase();
    let argument = match list.args.first() {
        Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))) => Some(argument),
        _ => None,
    };
    let is_scalar = function.over.is_some() || (list.args.len() > 1 && name != "group_concat");
    (AGGREGATES.contains(&name.as_str()) && !is_scalar).then_some((name, argument))
}

struct Rewriter<'a> {
    source: &'a Source,
    /// The innermost last.
    scopes: Vec<Scope<'a>>,
    /// What the first column of each finished subquery is, by its text.
    subqueries: FxHashMap<String, Kind>,
}

impl<'a> Rewriter<'a> {
    fn table(&self, name: &ObjectName) -> Option<(&'a String, &'a Vec<SourceColumn>)> {
        let name = &name.0.last()?.as_ident()?.value;
        self.source.tables.iter().find(|(table, _)| table.eq_ignore_ascii_case(name))
    }

    /// In quotes if DuckDB needs them.
    fn name(&self, name: &str) -> Ident {
        let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let is_plain = is_word && !name.starts_with(|first: char| first.is_ascii_digit());
        if is_plain && !self.source.reserved.contains(&name.to_lowercase()) {
            Ident::new(name)
        } else {
            Ident::with_quote('"', name)
        }
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = ParserError;

    /// A query's ORDER BY sees the names of its SELECT.
    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.scopes.push(first_select(&query.body).map(|select| self.scope_of(select)).unwrap_or_default());
        if let Some(LimitClause::OffsetCommaLimit { offset, limit }) = query.limit_clause.clone() {
            let offset = Some(Offset { value: offset, rows: OffsetRows::None });
            query.limit_clause =
                Some(LimitClause::LimitOffset { limit: Some(limit), offset, limit_by: Vec::new() });
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        let kind =
            first_select(&query.body).and_then(|select| self.kind(item_expr(select.projection.first()?)?));
        let mut bodies = vec![(&mut *query.body, Some(&mut query.order_by))];
        while let Some((body, order)) = bodies.pop() {
            match body {
                SetExpr::Select(select) => self.tighten(select, order.unwrap_or(&mut None))?,
                SetExpr::SetOperation { left, right, .. } => {
                    bodies.extend([(&mut **left, None), (&mut **right, None)])
                }
                _ => {}
            }
        }
        self.scopes.pop();
        self.subqueries.extend(kind.map(|kind| (query.to_string(), kind)));
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        let scope = self.scope_of(select);
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            if let JoinOperator::Join(JoinConstraint::None) | JoinOperator::Inner(JoinConstraint::None) =
                join.join_operator
            {
                join.join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
            }
        }
        // A star would show a row id, and would hide the columns that are not grouped.
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let spell_out = is_grouped || scope.relations.iter().any(|relation| relation.has_row_id);
        for item in std::mem::take(&mut select.projection) {
            let star = item.to_string();
            let is_meant = |relation: &&Relation| {
                star == "*" || star.eq_ignore_ascii_case(&format!("{}.*", relation.alias))
            };
            let meant: Vec<&Relation> = scope.relations.iter().filter(is_meant).collect();
            if !spell_out || meant.is_empty() || meant.iter().any(|relation| relation.columns.is_empty()) {
                select.projection.push(item);
                continue;
            }
            for relation in meant {
                let qualified = |column: &SourceColumn| {
                    Expr::CompoundIdentifier(vec![relation.alias.clone(), self.name(&column.name)])
                };
                select.projection.extend(relation.columns.iter().map(qualified).map(SelectItem::UnnamedExpr));
            }
        }
        self.scopes.push(scope);
        Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.scopes.pop();
        Continue(())
    }

    fn post_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        if let Some((table, _)) = self.table(name) {
            *name = ObjectName::from(vec![self.name(&self.source.database), self.name(table)]);
        }
        Continue(())
    }

    /// NULL is the smallest value. DuckDB puts it last either way.
    fn post_visit_order_by_expr(&mut self, order: &mut OrderByExpr) -> Flow {
        if order.options.sort != Some(OrderBySort::Desc) {
            order.options.nulls_first.get_or_insert(true);
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let is_known = self.scopes.iter().any(|scope| scope.find(expr).is_some() || scope.is_alias(expr));
        let is_summed = aggregate(expr).is_some_and(|(name, _)| ["sum", "avg"].contains(&name.as_str()));
        match expr {
            Expr::Identifier(name) if !is_known && name.quote_style == Some('"') => {
                *expr = Expr::value(Value::SingleQuotedString(name.value.clone()));
            }
            Expr::Identifier(name) if is_known => *name = self.name(&name.value),
            Expr::CompoundIdentifier(parts) => {
                parts.iter_mut().for_each(|part| *part = self.name(&part.value))
            }
            Expr::BinaryOp { left, op, right } => self.rewrite_operator(left, op, right)?,
            Expr::Between { expr: tested, low, high, .. } => {
                self.align(low, self.kind(tested))?;
                self.align(high, self.kind(tested))?;
            }
            Expr::In { expr: tested, target: InTarget::List(items), .. } => {
                items.iter_mut().try_for_each(|item| self.align(item, self.kind(tested)))?;
            }
            Expr::In { expr: tested, target: InTarget::Subquery(query), .. } => {
                let (own, theirs) = (self.kind(tested), self.subqueries.get(&query.to_string()).copied());
                self.align(tested, theirs)?;
                if let SetExpr::Select(select) = &mut *query.body {
                    self.scopes.push(self.scope_of(select));
                    if let [SelectItem::UnnamedExpr(item)] = &mut select.projection[..] {
                        self.align(item, own)?;
                    }
                    self.scopes.pop();
                }
            }
            Expr::Like { negated, any, expr: tested, pattern, escape_char } => {
                if self.kind(tested).is_some_and(|kind| kind.class != Class::Text) {
                    **tested = parse(format!("CAST({tested} AS VARCHAR)"))?;
                }
                let (tested, pattern, escape_char) = (tested.clone(), pattern.clone(), escape_char.clone());
                *expr = Expr::ILike { negated: *negated, any: *any, expr: tested, pattern, escape_char };
            }
            Expr::Function(function) if is_summed => {
                if let FunctionArguments::List(list) = &mut function.args
                    && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &mut list.args[..]
                {
                    self.as_number(argument)?;
                }
            }
            _ => {}
        }
        Continue(())
    }
}
