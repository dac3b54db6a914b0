//! Which column a name means.

use sqlparser::ast::{Expr, Ident, Select, SelectItem, SetExpr, TableFactor};

use super::{Rewriter, SourceColumn};

/// The names that one SELECT brings in.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub relations: Vec<Relation<'a>>,
    aliases: Vec<String>,
}

pub(super) struct Relation<'a> {
    pub alias: Ident,
    pub columns: &'a [SourceColumn],
    pub has_row_id: bool,
    /// The names that a subquery gives.
    outputs: Vec<String>,
}

impl<'a> Scope<'a> {
    /// Which relation has a column, by its place, and the column's name in lower case.
    pub(super) fn find(&self, expr: &Expr) -> Option<(usize, String, Option<&'a SourceColumn>)> {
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

    pub(super) fn is_alias(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Identifier(name) if self.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(&name.value)))
    }
}

pub(super) fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

pub(super) fn item_expr(item: &SelectItem) -> Option<&Expr> {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        Some(expr)
    } else {
        None
    }
}

pub(super) fn output_name(item: &SelectItem) -> Option<&Ident> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            Some(name)
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last(),
        _ => None,
    }
}

impl<'a> Rewriter<'a> {
    pub(super) fn scope_of(&self, select: &Select) -> Scope<'a> {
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
}
