//! Columns that a grouped query names without grouping by them.

use std::ops::ControlFlow::Continue;

use sqlparser::{
    ast::{Expr, GroupByExpr, Ident, OrderBy, Query, Select, SelectItem, VisitMut, VisitorMut},
    parser::ParserError,
};

use super::{
    Flow, Rewriter, aggregate, parse,
    scope::{Scope, item_expr, output_name},
};

impl Rewriter<'_> {
    /// SQLite lets a grouped query name a column that is not grouped. It comes from the row with the minimum
    /// or maximum if the query takes exactly one, and else from any row; the smallest value is then one.
    pub(super) fn tighten(&self, select: &mut Select, order: &mut Option<OrderBy>) -> Flow {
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
