//! A join that is grouped back onto a parent's key becomes the parent's rows with its children collapsed.

use super::position_in;
use crate::snf::{
    functions::skips_nulls,
    grain::{inner_conditions, reach},
    tree::{Block, Call, Expr, Item, ItemId, Join, Op, Use},
};

/// Whether the value is NULL when all columns of the items are.
fn is_null_without(value: &Expr, items: &[ItemId]) -> bool {
    match &value.op {
        Op::Column((item, _)) => items.contains(item),
        Op::Cast { .. }
        | Op::Prefix(_)
        | Op::Infix("+" | "-" | "*" | "/" | "=" | "<>" | "<" | "<=" | ">" | ">=") => {
            value.args.iter().any(|arg| is_null_without(arg, items))
        }
        _ => false,
    }
}

pub fn collapse_children(block: &mut Block) {
    let keys = block.group.clone().unwrap_or_default();
    let is_parent = |item: &&Item| {
        let is_grouped_by = |key: &Vec<usize>| key.iter().all(|&at| keys.contains(&item.column(at)));
        item.is_table() && item.join == Join::Inner && item.relation.keys.iter().any(is_grouped_by)
    };
    if !block.from.iter().any(Item::keeps_unmatched)
        && let Some(collapsed) = block.from.iter().filter(is_parent).find_map(|parent| onto(block, parent.id))
    {
        *block = collapsed;
    }
}

fn onto(block: &Block, parent: ItemId) -> Option<Block> {
    let conditions = inner_conditions(block);
    let head = reach(&block.from, &conditions, &[parent]);
    let (mut own, mut rest): (Vec<Item>, Vec<Item>) =
        block.from.iter().cloned().partition(|item| head.contains(&item.id));
    own.sort_by_key(|item| head.iter().position(|id| *id == item.id));
    own.iter_mut().chain(&mut rest).filter(|item| item.join == Join::Inner).for_each(|item| item.on.clear());
    let ids: Vec<ItemId> = rest.iter().map(|item| item.id).collect();
    let (filter, mut links): (Vec<Expr>, Vec<Expr>) =
        conditions.into_iter().partition(|c| c.reads_only(&head));
    let is_optional = rest.first()?.join == Join::Left;
    let applies = if is_optional {
        // A parent with no children has one row, on which every child's column must be NULL.
        let follows = |at: usize| {
            rest[at].join == Join::Left && rest[at].on.iter().any(|c| is_null_without(c, &ids[..at]))
        };
        links.is_empty() && (1..rest.len()).all(follows)
    } else {
        let is_key = |(child, parent): &(&Expr, &Expr)| child.reads_only(&ids) && parent.reads_only(&head);
        links.iter().all(|link| link.reads_only(&ids) || link.sides().iter().any(is_key))
    };
    if !applies || !block.group.iter().flatten().all(|key| key.reads_only(&head)) {
        return None;
    }
    links.append(&mut rest[0].on);
    rest[0].join = Join::Inner;

    let parents_own = |call: &Call<Expr>| {
        let picks_one = matches!(call.name.as_str(), "min" | "max" | "any_value") && call.filter.is_empty();
        call.args
            .first()
            .filter(|value| picks_one && call.args.len() == 1 && value.reads_only(&head))
            .cloned()
    };
    let mut aggregates = Vec::from_iter((!is_optional).then(|| Call::count([])));
    let mut names = vec![String::new(); aggregates.len()];
    for aggregate in block.late().flat_map(Expr::nodes).filter(|node| node.is_aggregate()) {
        let Op::Call(call) = &aggregate.op else { continue };
        let tested = call.args.iter().take(usize::from(skips_nulls(&call.name))).chain(&call.filter);
        let ignores_padding = !is_optional || tested.into_iter().any(|value| is_null_without(value, &ids));
        match parents_own(call) {
            Some(_) => {}
            None if aggregate.reads_only(&ids) && ignores_padding => {
                if position_in(&mut aggregates, aggregate) == names.len() {
                    let given = block.outputs.iter().find(|(_, output)| output == aggregate);
                    names.push(given.map(|(name, _)| name.clone()).unwrap_or_default());
                }
            }
            None => return None,
        }
    }
    let outputs = names.into_iter().zip(aggregates.clone()).collect();
    let children = Block { from: rest, filter: links, group: Some(Vec::new()), outputs, ..Block::default() };
    let value = |position| Expr::new(Op::Subquery(Use::Scalar(position), Box::new(children.clone())), []);
    let mut collapsed = Block { from: own, filter, group: None, ..block.clone() };
    for expr in collapsed.late_mut() {
        expr.rewrite(&mut |part, nested| match &part.op {
            Op::Call(call) if part.is_aggregate() && !nested => {
                parents_own(call).or_else(|| aggregates.iter().position(|known| known == part).map(value))
            }
            _ => None,
        });
    }
    collapsed.filter.extend((!is_optional).then(|| value(0).above_zero()));
    collapsed.filter.append(&mut collapsed.having);
    collapsed.outer_reads().is_empty().then_some(collapsed)
}
