//! Any joins to one set of driving rows and many-to-one lookups from it.

use std::{mem, rc::Rc};

use super::{Normalizer, name_for, position_in};
use crate::snf::{
    MOST_TABLES, Refusal, Translated,
    grain::{inner_conditions, lookup_at, match_key, reach},
    spell::plain,
    tree::{Block, Body, ColumnId, Expr, Item, ItemId, Join, Op, Relation, Use},
};

/// Equalities that hold wherever the conditions do: those common to all sides of an `OR`, and those between
/// columns that equal the same column.
fn implied_equalities(conditions: &[Expr]) -> Vec<Expr> {
    let mut implied = Vec::new();
    for condition in conditions.iter().filter(|condition| condition.op == Op::Infix("OR")) {
        let sides: Vec<Vec<Expr>> =
            condition.clone().split("OR").into_iter().map(|side| side.split("AND")).collect();
        let is_common =
            |part: &&Expr| !part.sides().is_empty() && sides.iter().all(|side| side.contains(part));
        implied.extend(sides[0].iter().filter(is_common).cloned());
    }
    let mut classes: Vec<Vec<ColumnId>> = Vec::new();
    let equalities = conditions.iter().chain(&implied).flat_map(Expr::sides);
    for (left, right) in equalities.filter_map(|(left, right)| left.as_column().zip(right.as_column())) {
        let linked = classes.extract_if(.., |class| class.contains(&left) || class.contains(&right));
        let class: indexmap::IndexSet<ColumnId> = linked.flatten().chain([left, right]).collect();
        classes.push(class.into_iter().collect());
    }
    for class in classes {
        for (position, &left) in class.iter().enumerate() {
            let others = class[position + 1..].iter().filter(|right| right.0 != left.0);
            implied.extend(others.map(|&right| Expr::column(left).infix("=", Expr::column(right))));
        }
    }
    implied
}

fn same_equality(left: &Expr, right: &Expr) -> bool {
    left.sides().first().is_some_and(|sides| right.sides().contains(sides))
}

/// The fewest items from which lookups reach the rest, found greedily, and the order in which all are reached.
pub fn choose_roots(from: &[Item], conditions: &[Expr]) -> (Vec<ItemId>, Vec<ItemId>) {
    let (mut roots, mut reached) = (Vec::new(), Vec::new());
    loop {
        let candidates = from.iter().filter(|item| item.join == Join::Inner && !reached.contains(&item.id));
        let reaches =
            candidates.map(|item| (item.id, reach(from, conditions, &[&roots[..], &[item.id]].concat())));
        let Some((root, all)) = reaches.rev().max_by_key(|(_, all)| all.len()) else {
            return (roots, reached);
        };
        roots.push(root);
        reached = all;
    }
}

/// The columns of `items`, which have been taken out of the block, that it still reads, with their names.
fn columns_read(block: &Block, items: &Block) -> (Vec<ColumnId>, Vec<(String, Expr)>) {
    let mut columns = block.outer_reads();
    columns.retain(|(item, _)| items.item(*item).is_some());
    let named = columns.iter().map(|&column| (name_for(items, &Expr::column(column)), Expr::column(column)));
    let outputs = named.collect();
    (columns, outputs)
}

impl Normalizer {
    /// Afterwards the first item gives the block's rows, and no join adds or drops one.
    pub(super) fn arrange_joins(&mut self, block: &mut Block) -> Translated<()> {
        if block.from.len() > MOST_TABLES {
            return Err(Refusal::limit(MOST_TABLES, "tables in one FROM"));
        }
        if let [first, second, ..] = block.from.as_mut_slice()
            && second.join == Join::Right
        {
            (first.join, first.on, second.join) = (Join::Left, mem::take(&mut second.on), Join::Inner);
            block.from.swap(0, 1);
        }
        while let Some(position) = self.first_wide_outer_join(block)? {
            stack_outer_join(block, position);
        }
        let mut flags = Vec::new();
        for item in &mut block.from {
            let flagged = self.relation(&item.relation)?;
            let own = flagged.flags.iter().map(|&flag| Expr::column((item.id, flag)));
            if item.join == Join::Inner {
                flags.extend(own)
            } else {
                item.on.extend(own)
            }
            item.relation = flagged.relation;
        }
        let written = [inner_conditions(block), flags].concat();
        let conditions = [written.clone(), implied_equalities(&written)].concat();
        let (roots, order) = choose_roots(&block.from, &conditions);
        if order.len() < block.from.len() {
            return Err(Refusal::construct("an outer join whose ON reads a later table"));
        }
        block.from.sort_by_key(|item| order.iter().position(|id| *id == item.id));
        block.filter.clear();
        let mut joined: Vec<Expr> = Vec::new();
        for (position, item) in block.from.iter_mut().enumerate().filter(|(_, item)| item.join == Join::Inner)
        {
            let before = &order[..position];
            item.on.clear();
            if position < roots.len() {
                let pairs = |(own, other): &(&Expr, &Expr)| {
                    own.as_column().is_some_and(|(id, _)| id == item.id)
                        && other.as_column().is_some_and(|(id, _)| before.contains(&id))
                };
                for (own, other) in conditions.iter().flat_map(Expr::sides).filter(pairs) {
                    position_in(&mut item.on, &own.clone().infix("=", other.clone()));
                }
            } else if let Some(key) = match_key(item, &conditions, before).filter(|key| !key.is_empty()) {
                block.filter.push(item.column(key[0].column).postfix("IS NOT NULL"));
                item.on =
                    key.into_iter().map(|part| item.column(part.column).infix("=", part.value)).collect();
                item.join = Join::Left;
            }
            joined.extend(item.on.iter().cloned());
        }
        block
            .filter
            .extend(written.into_iter().filter(|own| !joined.iter().any(|used| same_equality(own, used))));
        if roots.len() > 1 {
            let pairs = Block { from: block.from.drain(..roots.len()).collect(), ..Block::default() };
            let (columns, outputs) = columns_read(block, &pairs);
            let names: Vec<&str> = pairs.from.iter().map(|item| item.relation.name.as_str()).collect();
            let item = self.cte(&plain(&format!("{}_pairs", names.join("_"))), Block { outputs, ..pairs })?;
            block.redirect(&columns, item.id);
            block.from.insert(0, item);
        }
        Ok(())
    }

    /// The position of the first outer join that is not a lookup.
    fn first_wide_outer_join(&mut self, block: &Block) -> Translated<Option<usize>> {
        let mut from = block.from.clone();
        for position in 0..from.len() {
            if from[position].join != Join::Inner {
                from[position].relation = self.relation(&from[position].relation)?.relation;
                let has_subquery = from[position].on.iter().any(|condition| condition.has(Expr::is_subquery));
                if has_subquery || lookup_at(&from, position).is_none() {
                    return Ok(Some(position));
                }
            }
        }
        Ok(None)
    }
}

/// Replaces the items up to an outer join by what it means: the rows that match, stacked on those that do not.
fn stack_outer_join(block: &mut Block, position: usize) {
    let mut matched = Block { from: block.from.drain(..=position).collect(), ..Block::default() };
    let join = mem::replace(&mut matched.from[position].join, Join::Inner);
    let on = mem::take(&mut matched.from[position].on);
    let mut left = Block { from: matched.from[..position].to_vec(), ..Block::default() };
    let right = Block { from: matched.from[position..].to_vec(), ..Block::default() };
    if join == Join::Left && !block.from.iter().any(Item::keeps_unmatched) {
        let ids = left.ids();
        left.filter = block.filter.extract_if(.., |condition| condition.reads_only(&ids)).collect();
    }
    let (columns, mut outputs) = columns_read(block, &matched);
    if outputs.is_empty() {
        outputs.push(("is_row".to_owned(), Expr::literal("TRUE")));
    }
    let unmatched = |kept: &Block, other: &Block| {
        let partners = Block { filter: [&other.filter[..], &on].concat(), ..other.clone() };
        let mut kept = Block { outputs: outputs.clone(), ..kept.clone() };
        kept.filter.push(Expr::new(Op::Subquery(Use::Exists, Box::new(partners)), []).negated());
        for (_, output) in kept.outputs.iter_mut().filter(|(_, output)| output.reads_any(&other.ids())) {
            *output = Expr::literal("NULL");
        }
        kept
    };
    let name = format!("{}_with_{}", left.from[0].relation.name, right.from[0].relation.name);
    let mut branches =
        vec![Block { filter: [&left.filter[..], &on].concat(), outputs: outputs.clone(), ..matched }];
    branches.extend((join != Join::Right).then(|| unmatched(&left, &right)));
    branches.extend((join != Join::Left).then(|| unmatched(&right, &left)));
    let item = Item::new(Rc::new(Relation::new(&name, Body::Set { operator: "UNION", all: true, branches })));
    block.redirect(&columns, item.id);
    block.from.insert(0, item);
}
