//! `FROM` and its joins.

use std::rc::Rc;

use sqlparser::ast::{self, JoinOperator as Operator, Spanned};

use super::{Binder, Visible, refuse_any, same_name};
use crate::{
    snf::{
        Refusal, Translated,
        tree::{Block, Body, Expr, Item, Join, Op, Relation, Use},
    },
    text::suggest,
};

pub fn name_parts(name: &ast::ObjectName) -> Vec<String> {
    let part =
        |part: &ast::ObjectNamePart| part.as_ident().map_or_else(|| part.to_string(), |id| id.value.clone());
    name.0.iter().map(part).collect()
}

impl Binder<'_> {
    pub(super) fn joined(&mut self, joined: &ast::TableWithJoins, block: &mut Block) -> Translated<()> {
        // `a, b RIGHT JOIN c` and a semi join before a right one do not read from left to right.
        let mut in_order = block.from.is_empty();
        let first_column = self.scope().columns.len();
        match &joined.relation {
            ast::TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.joined(table_with_joins, block)?
            }
            factor => block.from.push(self.item(factor)?),
        }
        for join in &joined.joins {
            let (kind, constraint, semi) = match &join.join_operator {
                Operator::Join(on) | Operator::Inner(on) | Operator::CrossJoin(on) => (Join::Inner, on, None),
                Operator::Left(on) | Operator::LeftOuter(on) => (Join::Left, on, None),
                Operator::Right(on) | Operator::RightOuter(on) => (Join::Right, on, None),
                Operator::FullOuter(on) => (Join::Full, on, None),
                Operator::Semi(on) | Operator::LeftSemi(on) => (Join::Inner, on, Some(true)),
                Operator::Anti(on) | Operator::LeftAnti(on) => (Join::Inner, on, Some(false)),
                _ => return Err(Refusal::construct("this kind of join")),
            };
            let before = self.scope().columns.len();
            let mut item = Item { join: kind, ..self.item(&join.relation)? };
            in_order &= block.filter.is_empty();
            refuse_any(&[(
                item.keeps_unmatched() && !in_order,
                "a RIGHT or FULL JOIN after a comma or semi join",
            )])?;
            let on = match constraint {
                ast::JoinConstraint::On(condition) => self.conditions(Some(condition))?,
                ast::JoinConstraint::Using(names) => {
                    let merged = |name| self.merge(&name_parts(name).concat(), first_column..before, kind);
                    names.iter().map(merged).collect::<Translated<_>>()?
                }
                ast::JoinConstraint::None => Vec::new(),
                _ => return Err(Refusal::construct("NATURAL JOIN")),
            };
            let Some(wanted) = semi else {
                item.on = on;
                block.from.push(item);
                continue;
            };
            self.scope().columns.truncate(before);
            let matches = Block { from: vec![item], filter: on, ..Block::default() };
            let exists = Expr::new(Op::Subquery(Use::Exists, Box::new(matches)), []);
            block.filter.push(if wanted { exists } else { exists.negated() });
        }
        Ok(())
    }

    /// The condition of `USING (name)`, after which the bare name is one column.
    fn merge(&mut self, name: &str, left: std::ops::Range<usize>, join: Join) -> Translated<Expr> {
        let columns = &mut self.scope().columns;
        let is_named = |at: &usize| !columns[*at].merged && same_name(&columns[*at].name, name);
        let Some((own, other)) = left.clone().find(is_named).zip((left.end..columns.len()).find(is_named))
        else {
            return Err(Refusal(format!("USING ({name}) needs that column on both sides")));
        };
        let pair = [columns[own].value.clone(), columns[other].value.clone()];
        columns[other].merged = true;
        let value = match join {
            Join::Right => Some(pair[1].clone()),
            Join::Full => Some(Expr::new(Op::Function("coalesce".to_owned()), pair.clone())),
            _ => None,
        };
        if let Some(value) = value {
            let merged = Visible { table: String::new(), value, ..columns[own].clone() };
            let qualified = std::mem::replace(&mut columns[own], merged);
            columns.push(Visible { merged: true, ..qualified });
        }
        Ok(Expr::new(Op::Infix("="), pair))
    }

    fn item(&mut self, factor: &ast::TableFactor) -> Translated<Item> {
        let (relation, alias) = match factor {
            ast::TableFactor::Table { name, alias, args: None, sample: None, version: None, .. } => {
                (self.named(&name_parts(name))?, alias)
            }
            ast::TableFactor::Derived { subquery, alias, sample: None, .. } => {
                let name = alias.as_ref().map_or("derived", |alias| &alias.name.value);
                (Rc::new(self.relation(name, subquery)?), alias)
            }
            ast::TableFactor::NestedJoin { .. } => return Err(Refusal::construct("a join in brackets")),
            other => return Err(Refusal::construct(format!("`{other}` in FROM"))),
        };
        let mut item = Item { line: factor.span().start.line, ..Item::new(relation) };
        let mut names = item.relation.columns.clone();
        if let Some(alias) = alias {
            // The parser takes these for aliases, and would leave a plain join.
            let is_join = ["asof", "positional"].iter().any(|word| same_name(word, &alias.name.value));
            refuse_any(&[(is_join, "an ASOF or POSITIONAL join")])?;
            item.alias.clone_from(&alias.name.value);
            names.iter_mut().zip(&alias.columns).for_each(|(name, given)| name.clone_from(&given.name.value));
        }
        let has_row_id = matches!(&item.relation.body, Body::Table(table) if table.has_row_id);
        let shown = names.len() - usize::from(has_row_id);
        let visible = |(at, (name, value))| Visible {
            table: item.alias.clone(),
            name,
            value,
            merged: false,
            hidden: at >= shown,
        };
        self.scope().columns.extend(names.into_iter().zip(item.columns()).enumerate().map(visible));
        Ok(item)
    }

    fn named(&self, parts: &[String]) -> Translated<Rc<Relation>> {
        let written = parts.join(".");
        if let Some(cte) = self.ctes.iter().rfind(|cte| same_name(&cte.name, &written)) {
            return Ok(cte.clone());
        }
        let exact = self.tables.iter().filter(|table| same_name(&table.name, &written));
        let short = self.tables.iter().filter(|table| same_name(table.short_name(), &written));
        match (exact.collect::<Vec<_>>().as_slice(), short.collect::<Vec<_>>().as_slice()) {
            ([table], _) | ([], [table]) => {
                Ok(Rc::new(Relation::new(table.short_name(), Body::Table((*table).clone()))))
            }
            _ => {
                let near = suggest(&written, self.tables.iter().map(|table| table.name.as_str()));
                Err(Refusal(format!("the schema has no one table named {written}{near}")))
            }
        }
    }
}
