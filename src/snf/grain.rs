//! What keys prove: which columns tell a relation's rows apart, and which joins find at most one row.
//!
//! Only primary keys are trusted. A foreign key may be NULL or point at nothing.

use super::tree::{Block, Body, Expr, Item, ItemId, Join, Op};

/// A key column of an item, the value that it equals, and the position of the condition that says so.
pub struct KeyMatch {
    pub column: usize,
    pub value: Expr,
    pub condition: usize,
}

/// How the conditions fix a whole key of the item from the `known` items, if they do.
pub fn match_key(item: &Item, conditions: &[Expr], known: &[ItemId]) -> Option<Vec<KeyMatch>> {
    let fixed = |&column: &usize| {
        conditions.iter().enumerate().find_map(|(condition, equality)| {
            let (_, value) = equality.sides().into_iter().find(|(own, value)| {
                own.as_column() == Some((item.id, column))
                    && value.reads_only(known)
                    && !value.has(Expr::is_subquery)
            })?;
            Some(KeyMatch { column, value: value.clone(), condition })
        })
    };
    item.relation.keys.iter().find_map(|key| key.iter().map(fixed).collect())
}

/// How the join at this position finds at most one row by its own `ON`, if it does.
pub fn lookup_at(from: &[Item], position: usize) -> Option<Vec<KeyMatch>> {
    let before: Vec<ItemId> = from[..position].iter().map(|item| item.id).collect();
    match_key(&from[position], &from[position].on, &before).filter(|_| !from[position].keeps_unmatched())
}

/// The roots, then every item that a chain of many-to-one joins reaches from them. `conditions` are those of
/// the `WHERE` and of inner joins.
pub fn reach(from: &[Item], conditions: &[Expr], roots: &[ItemId]) -> Vec<ItemId> {
    let mut reached = roots.to_vec();
    loop {
        let is_next = |item: &&Item| match item.join {
            _ if reached.contains(&item.id) => false,
            Join::Inner => match_key(item, conditions, &reached).is_some(),
            _ => {
                let readable = [reached.as_slice(), &[item.id]].concat();
                item.on.iter().all(|condition| condition.reads_only(&readable))
                    && match_key(item, &item.on, &reached).is_some()
            }
        };
        match from.iter().find(is_next) {
            Some(item) => reached.push(item.id),
            None => return reached,
        }
    }
}

/// The conditions of the `WHERE` and of inner joins.
pub fn inner_conditions(block: &Block) -> Vec<Expr> {
    let inner = block.from.iter().filter(|item| item.join == Join::Inner);
    inner.flat_map(|item| &item.on).chain(&block.filter).cloned().collect()
}

pub fn keys_of(body: &Body, width: usize) -> Vec<Vec<usize>> {
    let block = match body {
        Body::Table(table) => return Vec::from_iter((!table.key.is_empty()).then(|| table.key.clone())),
        Body::Set { all, .. } => return Vec::from_iter((!all).then(|| (0..width).collect())),
        Body::Select(block) => block,
    };
    let mut keys: Vec<Vec<Expr>> = block.group.iter().cloned().collect();
    if block.group.is_none() && (1..block.from.len()).all(|at| lookup_at(&block.from, at).is_some()) {
        let own = |item: &Item, key: &Vec<usize>| key.iter().map(|&at| item.column(at)).collect();
        keys.extend(
            block.from.iter().take(1).flat_map(|item| item.relation.keys.iter().map(|k| own(item, k))),
        );
    }
    for (_, output) in &block.outputs {
        if let Op::Call(call) = &output.op
            && call.name == "row_number"
        {
            keys.push(call.partition.iter().chain([output]).cloned().collect());
        }
    }
    if block.distinct {
        keys.push(block.outputs.iter().map(|(_, output)| output.clone()).collect());
    }
    let equalities = inner_conditions(block);
    let position = |part: &Expr| {
        let equal =
            equalities.iter().flat_map(Expr::sides).filter(|(own, _)| *own == part).map(|(_, other)| other);
        let equal = equal.filter(|other| other.as_column().is_some() && block.group.is_none());
        [part].into_iter().chain(equal).find_map(|same| block.outputs.iter().position(|(_, e)| e == same))
    };
    // `GROUP BY a, a` has a key of one column.
    let columns = |key: &Vec<Expr>| key.iter().map(position).collect::<Option<indexmap::IndexSet<usize>>>();
    keys.iter().filter_map(columns).map(Vec::from_iter).collect()
}
