//! Rewrites a query so that DuckDB gives it the meaning that SQLite does.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use sqlparser::{
    ast::{
        BinaryOperator as Operator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr,
        Ident, InTarget, JoinConstraint, JoinOperator, LimitClause, ObjectName, Offset, OffsetRows, OrderBy,
        OrderByExpr, OrderBySort, Query, Select, SelectItem, SetExpr, TableFactor, Value, VisitMut,
        VisitorMut,
    },
    dialect::{DuckDbDialect, SQLiteDialect},
    parser::{Parser, ParserError},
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

#[derive(Clone, Copy)]
struct Kind {
    class: Class,
    holds: Class,
    /// Only a column has an affinity, which converts what it is compared with.
    is_column: bool,
}

/// The names that one SELECT brings in.
#[derive(Default)]
struct Scope<'a> {
    relations: Vec<Relation<'a>>,
    aliases: Vec<String>,
}

struct Relation<'a> {
    alias: Ident,
    columns: &'a [SourceColumn],
    has_row_id: bool,
    /// The names that a subquery gives.
    outputs: Vec<String>,
}

impl<'a> Scope<'a> {
    /// Which relation has a column, by its place, and the column's name in lower case.
    fn find(&self, expr: &Expr) -> Option<(usize, String, Option<&'a SourceColumn>)> {
        let (qualifier, name) = match expr {
            Expr::Identifier(name) => (None, &name.value),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => (Some(&parts[0].value), &parts[1].value),
            _ => return None,
        };
        self.relations.iter().enumerate().find_map(|(place, relation)| {
            let column = relation.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            let has_it =
                column.is_some() || relation.outputs.iter().any(|output| output.eq_ignore_ascii_case(name));
            let is_meant =
                qualifier.is_none_or(|qualifier| qualifier.eq_ignore_ascii_case(&relation.alias.value));
            (has_it && is_meant).then(|| (place, name.to_lowercase(), column))
        })
    }

    fn is_alias(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Identifier(name) if self.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(&name.value)))
    }
}

fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

fn item_expr(item: &SelectItem) -> Option<&Expr> {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        Some(expr)
    } else {
        None
    }
}

fn output_name(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            Some(name)
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last(),
        _ => None,
    }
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

    fn scope_of(&self, select: &Select) -> Scope<'a> {
        let factors = select.from.iter().flat_map(|from| {
            [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
        });
        let relation = |factor: &TableFactor| match factor {
            TableFactor::Table { name, alias, .. } => self.table(name).map(|(table, columns)| Relation {
                alias: alias.as_ref().map_or_else(|| self.name(table), |alias| alias.name.clone()),
                columns,
                has_row_id: self.source.has_row_ids.contains(table),
                outputs: Vec::new(),
            }),
            TableFactor::Derived { subquery, alias, .. } => Some(Relation {
                alias: alias.as_ref().map_or_else(|| Ident::new(""), |alias| alias.name.clone()),
                columns: &[],
                has_row_id: false,
                outputs: first_select(&subquery.body)?
                    .projection
                    .iter()
                    .filter_map(output_name)
                    .map(|name| name.value.clone())
                    .collect(),
            }),
            _ => None,
        };
        let aliases =
            select.projection.iter().filter(|item| matches!(item, SelectItem::ExprWithAlias { .. }));
        let aliases = aliases.filter_map(output_name).map(|alias| alias.value.clone()).collect();
        Scope { relations: factors.filter_map(relation).collect(), aliases }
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

    fn kind(&self, expr: &Expr) -> Option<Kind> {
        let value = |class| Some(Kind { class, holds: Class::Text, is_column: false });
        if let Some((.., column)) = self.scopes.iter().rev().find_map(|scope| scope.find(expr)) {
            return column.map(|column| Kind { class: column.class, holds: column.holds, is_column: true });
        }
        match (expr, aggregate(expr)) {
            (_, Some((name, argument))) => match name.as_str() {
                "count" => value(Class::Integer),
                "avg" | "total" => value(Class::Real),
                _ => Some(Kind { is_column: false, ..self.kind(argument?)? }),
            },
            (Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. }, _) => self.kind(inner),
            (Expr::Subquery(query), _) => self.subqueries.get(&query.to_string()).copied(),
            (Expr::Cast { data_type, .. }, _) => value(
                [Class::Integer, Class::Real, Class::Text]
                    .into_iter()
                    .find(|class| class.sql_type() == data_type.to_string())?,
            ),
            (Expr::Value(literal), _) => match &literal.value {
                Value::Number(digits, _) => {
                    value(if digits.parse::<i64>().is_ok() { Class::Integer } else { Class::Real })
                }
                Value::SingleQuotedString(_) => value(Class::Text),
                _ => None,
            },
            (Expr::BinaryOp { op: Operator::StringConcat, .. }, _) => value(Class::Text),
            (Expr::BinaryOp { left, right, .. }, _) => {
                let whole = [self.kind(left)?.class, self.kind(right)?.class] == [Class::Integer; 2];
                value(if whole { Class::Integer } else { Class::Real })
            }
            _ => None,
        }
    }

    /// In arithmetic, a text is the number that it starts with, or 0.
    fn as_number(&self, expr: &mut Expr) -> Flow {
        *expr = match self.kind(expr).filter(|kind| kind.class == Class::Text).map(|kind| kind.holds) {
            None => return Continue(()),
            Some(Class::Text) => parse(format!(
                r"CAST(COALESCE(NULLIF(regexp_extract({expr}, '^\s*([-+]?(\d+\.?\d*|\.\d+))', 1), ''), CASE WHEN {expr} IS NOT NULL THEN '0' END) AS DOUBLE)"
            ))?,
            Some(class) => parse(format!("CAST({expr} AS {})", class.sql_type()))?,
        };
        Continue(())
    }

    /// Converts `expr` if SQLite would when comparing it with something of the kind `other`: a numeric column
    /// makes a number of text, and otherwise a text column makes text of a number.
    fn align(&self, expr: &mut Expr, other: Option<Kind>) -> Flow {
        let Some((own, other)) = self.kind(expr).zip(other).filter(|(_, other)| other.is_column) else {
            return Continue(());
        };
        let literal = if let Expr::Value(literal) = expr { Some(literal.value.clone()) } else { None };
        *expr = match (own.class == Class::Text, other.class == Class::Text, literal) {
            (true, false, Some(Value::SingleQuotedString(text)))
                if text.parse::<f64>().is_ok_and(f64::is_finite) =>
            {
                parse(text)?
            }
            (true, false, None) if own.holds != Class::Text => {
                parse(format!("CAST({expr} AS {})", own.holds.sql_type()))?
            }
            (true, false, None) => parse(format!("TRY_CAST({expr} AS DOUBLE)"))?,
            // Any other text is greater than every number.
            (true, false, Some(_)) => parse("CAST('infinity' AS DOUBLE)".to_owned())?,
            (false, true, Some(Value::Number(digits, _))) => Expr::value(Value::SingleQuotedString(digits)),
            (false, true, None) if !own.is_column => parse(format!("CAST({expr} AS VARCHAR)"))?,
            _ => return Continue(()),
        };
        Continue(())
    }

    fn rewrite_operator(&self, left: &mut Expr, op: &mut Operator, right: &mut Expr) -> Flow {
        use Operator::*;
        match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq => {
                let kinds = (self.kind(left), self.kind(right));
                self.align(left, kinds.1)?;
                self.align(right, kinds.0)
            }
            Plus | Minus | Multiply | Divide | Modulo => {
                self.as_number(left)?;
                self.as_number(right)?;
                let is_whole = |expr: &Expr| self.kind(expr).is_some_and(|kind| kind.class == Class::Integer);
                if *op == Divide {
                    *op = if is_whole(left) && is_whole(right) { DuckIntegerDivide } else { Divide };
                    if !right.to_string().parse::<f64>().is_ok_and(|divisor| divisor != 0.0) {
                        *right = parse(format!("NULLIF({right}, 0)"))?;
                    }
                }
                Continue(())
            }
            _ => Continue(()),
        }
    }

    /// SQLite lets a grouped query name a column that is not grouped. It comes from the row with the minimum
    /// or maximum if the query takes exactly one, and else from any row; the smallest value is then one.
    fn tighten(&self, select: &mut Select, order: &mut Option<OrderBy>) -> Flow {
        let scope = self.scope_of(select);
        let GroupByExpr::Expressions(keys, _) = &select.group_by else { return Continue(()) };
        let selected = |key: &Expr| {
            let is_named = |(item, place): &(&SelectItem, usize)| {
                let key = key.to_string();
                key == place.to_string()
                    || output_name(item).is_some_and(|name| name.value.eq_ignore_ascii_case(&key))
            };
            let item = select.projection.iter().zip(1..).find(is_named).filter(|_| scope.find(key).is_none());
            item.and_then(|(item, _)| item_expr(item)).unwrap_or(key).clone()
        };
        let mut loose = Loose {
            scope: &scope,
            keys: keys.iter().map(selected).collect(),
            aggregates: Vec::new(),
            wrap: None,
            depth: 0,
            sees_aliases: false,
        };
        let names: Vec<Option<Ident>> =
            select.projection.iter().map(|item| output_name(item).cloned()).collect();
        for collecting in [true, false] {
            loose.sees_aliases = false;
            select.projection.visit(&mut loose)?;
            loose.sees_aliases = true;
            select.having.visit(&mut loose)?;
            order.visit(&mut loose)?;
            if collecting && loose.keys.is_empty() && loose.aggregates.is_empty() {
                return Continue(());
            }
            let mut extremes: Vec<_> =
                loose.aggregates.iter().filter(|(name, _)| name == "min" || name == "max").collect();
            extremes.dedup_by(|a, b| a.0 == b.0 && a.1.eq_ignore_ascii_case(&b.1));
            loose.wrap = Some(match extremes[..] {
                [(name, argument)] => (format!("arg_{name}("), format!(", {argument})")),
                _ => ("min(".to_owned(), ")".to_owned()),
            });
        }
        for (item, name) in select.projection.iter_mut().zip(names) {
            if let (None, Some(alias), Some(expr)) = (output_name(item), name, item_expr(item)) {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
        Continue(())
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

/// Collects a SELECT's own aggregates, and then wraps its columns that are neither grouped nor inside one.
struct Loose<'a> {
    scope: &'a Scope<'a>,
    keys: Vec<Expr>,
    aggregates: Vec<(String, String)>,
    /// What goes before and after such a column.
    wrap: Option<(String, String)>,
    /// How deep the visit is inside something that is left alone.
    depth: usize,
    sees_aliases: bool,
}

impl Loose<'_> {
    fn is_key(&self, expr: &Expr) -> bool {
        let column = |expr: &Expr| self.scope.find(expr).map(|(relation, name, _)| (relation, name));
        let own = column(expr);
        self.keys.iter().any(|key| {
            if own.is_some() {
                column(key) == own
            } else {
                key.to_string().eq_ignore_ascii_case(&expr.to_string())
            }
        })
    }
}

impl VisitorMut for Loose<'_> {
    type Break = ParserError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Flow {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let aggregate =
            aggregate(expr).map(|(name, argument)| (name, argument.map(Expr::to_string).unwrap_or_default()));
        let is_left_alone = self.depth > 0 || aggregate.is_some() || self.is_key(expr);
        self.aggregates.extend(aggregate.filter(|_| self.depth == 0));
        self.depth += usize::from(is_left_alone);
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if self.depth > 0 {
            self.depth -= 1;
        } else if let Some((before, after)) = &self.wrap
            && self.scope.find(expr).is_some()
            && !(self.sees_aliases && self.scope.is_alias(expr))
        {
            *expr = parse(format!("{before}{expr}{after}"))?;
        }
        Continue(())
    }
}
