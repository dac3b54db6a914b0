//! Subqueries to lookups. Each is first put as aggregates over some rows, which are then collapsed onto the
//! values that it reads of the outer row.

use std::{mem, rc::Rc};

use super::{Flagged, Normalizer, ascending, name_for, position_in};
use crate::snf::{
    Refusal, Translated,
    spell::plain,
    tree::{Block, Call, Expr, Item, Join, Op, Relation, Use},
};

/// The rows that subqueries are being joined to.
struct Outer {
    rows: Block,
    /// Each set of aggregates that is joined already, with their values.
    joined: Vec<(Block, Vec<Expr>)>,
    /// The column that numbers rows which have no key of their own.
    number: Option<Expr>,
}

/// Which answer of a condition its reader tells apart from NULL.
#[derive(Clone, Copy, PartialEq)]
enum Heeded {
    True,
    False,
    Both,
}

fn is_zero(count: Expr) -> Expr {
    count.infix("=", Expr::literal(0))
}

impl Normalizer {
    /// Replaces the subqueries in the block's conditions, in what it computes and in `values`.
    pub(super) fn resolve_subqueries(&mut self, block: &mut Block, values: &mut [Expr]) -> Translated<()> {
        let rows = Block { from: mem::take(&mut block.from), ..Block::default() };
        let mut outer = Outer { rows, joined: Vec::new(), number: None };
        for condition in &mut block.filter {
            self.resolve(condition, Heeded::True, &mut outer)?;
        }
        for value in block.late_mut().chain(values) {
            self.resolve(value, Heeded::Both, &mut outer)?;
        }
        block.from = outer.rows.from;
        Ok(())
    }

    fn resolve(&mut self, expr: &mut Expr, heeded: Heeded, outer: &mut Outer) -> Translated<()> {
        let below = match (&expr.op, heeded) {
            (Op::Infix("AND" | "OR"), _) => heeded,
            (Op::Prefix("NOT"), Heeded::True) => Heeded::False,
            (Op::Prefix("NOT"), Heeded::False) => Heeded::True,
            _ => Heeded::Both,
        };
        expr.children_mut().into_iter().try_for_each(|child| self.resolve(child, below, outer))?;
        match &expr.op {
            Op::Unknown(what) => return Err(Refusal::construct(what)),
            Op::Subquery(..) if expr.has(Expr::is_window) => {
                return Err(Refusal::construct("a window compared with a subquery"));
            }
            Op::Subquery(how, block) => {
                *expr = self.subquery(*how, (**block).clone(), expr.args.first().cloned(), heeded, outer)?;
                // What a one-row subquery computes from its aggregates is now the outer row's to compute.
                self.resolve(expr, heeded, outer)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn subquery(
        &mut self,
        how: Use,
        block: Block,
        compared: Option<Expr>,
        heeded: Heeded,
        outer: &mut Outer,
    ) -> Translated<Expr> {
        if block.is_total() && !block.has_window() && block.limit != Some(0) && block.offset == 0 {
            return self.of_one_row(how, block, compared, outer);
        }
        let mut rows = self.plain_rows(block, outer)?;
        let value = mem::take(&mut rows.outputs).into_iter().next().map(|(_, value)| value);
        let mut over_rows = |aggregates: &[Expr], condition: Option<Expr>| {
            let outputs = aggregates.iter().map(|aggregate| (String::new(), aggregate.clone())).collect();
            let filter = rows.filter.iter().cloned().chain(condition).collect();
            self.summarize(Block { outputs, filter, ..rows.clone() }, outer)
        };
        let count = [Call::count([])];
        let (operator, compared, value) = match (how, compared, value) {
            (Use::Any(operator), Some(compared), Some(value)) => (operator, compared, value),
            // More than one row is an error in the original, so any row will do.
            (Use::Scalar(_), _, Some(value)) => {
                return Ok(over_rows(&[Call::new("min", [value]).into()], None)?.remove(0));
            }
            _ => return Ok(over_rows(&count, None)?.remove(0).above_zero()),
        };
        let found =
            over_rows(&count, Some(compared.clone().infix(operator, value.clone())))?.remove(0).above_zero();
        if heeded == Heeded::True {
            return Ok(found);
        }
        let mut counts = over_rows(&[Call::count([]), Call::count([value.postfix("IS NULL")])], None)?;
        let (nulls, all) = (counts.remove(1), counts.remove(0));
        let has_null = compared.postfix("IS NULL").infix("OR", nulls.above_zero());
        if heeded == Heeded::False {
            return Ok(found.infix("OR", all.above_zero().infix("AND", has_null)));
        }
        let [yes, no, unknown] = ["TRUE", "FALSE", "NULL"].map(Expr::literal);
        Ok(Expr::new(Op::Case, [found, yes, is_zero(all), no.clone(), has_null, unknown, no]))
    }

    /// A subquery of aggregates with no `GROUP BY` has one row, unless its `HAVING` fails.
    fn of_one_row(
        &mut self,
        how: Use,
        mut block: Block,
        compared: Option<Expr>,
        outer: &mut Outer,
    ) -> Translated<Expr> {
        let mut aggregates = Vec::new();
        let calls = block.late().flat_map(Expr::nodes).filter(|node| node.is_aggregate());
        calls.for_each(|aggregate| _ = position_in(&mut aggregates, aggregate));
        aggregates.extend(aggregates.is_empty().then(|| Call::count([])));
        let outputs =
            aggregates.iter().map(|aggregate| (name_for(&block, aggregate), aggregate.clone())).collect();
        let own = block.ids();
        let rows = Block {
            from: mem::take(&mut block.from),
            filter: mem::take(&mut block.filter),
            outputs,
            ..Block::default()
        };
        let values = self.summarize(rows, outer)?;
        for expr in block.late_mut() {
            expr.rewrite(&mut |part, nested| {
                Some(values[aggregates.iter().position(|known| !nested && known == part)?].clone())
            });
            if expr.reads_any(&own) {
                return Err(Refusal(
                    "a subquery reads a column that is neither grouped by nor aggregated".to_owned(),
                ));
            }
        }
        let (value, otherwise) = match (how, compared) {
            (Use::Scalar(position), _) => (block.outputs.swap_remove(position).1, None),
            (Use::Any(operator), Some(compared)) => {
                (compared.infix(operator, block.outputs.remove(0).1), Some("FALSE"))
            }
            _ => (Expr::literal("TRUE"), Some("FALSE")),
        };
        Ok(match Expr::all(block.having) {
            Some(kept) => Expr::new(
                Op::Case,
                Vec::from_iter([kept, value].into_iter().chain(otherwise.map(Expr::literal))),
            ),
            None => value,
        })
    }

    /// The same rows, from a block that only joins and filters.
    fn plain_rows(&mut self, mut block: Block, outer: &mut Outer) -> Translated<Block> {
        if block.group.is_none() && !block.is_cut() && !block.has_window() {
            // Repeats make no difference to any use of a subquery.
            return Ok(Block { distinct: false, order: Vec::new(), ..block });
        }
        if block.is_total() && !block.outer_reads().is_empty() {
            return Err(Refusal::construct("a correlated aggregate with a window or an OFFSET"));
        }
        let width = block.outputs.len();
        let (inner_keys, outer_keys) = self.decorrelate(&mut block, outer)?;
        block.group.iter_mut().for_each(|keys| keys.extend(inner_keys.iter().cloned()));
        for expr in block.late_mut() {
            expr.rewrite(&mut |part, nested| match &part.op {
                Op::Call(call) if part.is_window() && !nested => Some(
                    Call { partition: [&inner_keys[..], &call.partition].concat(), ..(**call).clone() }
                        .into(),
                ),
                _ => None,
            });
        }
        block.outputs.extend(inner_keys.iter().map(|key| (String::new(), key.clone())));
        block.limit_per = inner_keys;
        let name =
            block.from.last().map_or("subquery".to_owned(), |item| format!("{}_rows", item.relation.name));
        let mut rows = Block::all_of(Relation::select(&name, block));
        let keys = rows.outputs.split_off(width).into_iter().zip(outer_keys);
        rows.filter = keys.map(|((_, inner), outer)| inner.infix("=", outer)).collect();
        Ok(rows)
    }

    /// Joins the block's outputs, which are distinct aggregates, to the outer rows, and gives their values there.
    fn summarize(&mut self, mut block: Block, outer: &mut Outer) -> Translated<Vec<Expr>> {
        if let Some((_, values)) = outer.joined.iter().find(|(known, _)| *known == block) {
            return Ok(values.clone());
        }
        let original = block.clone();
        let (inner_keys, outer_keys) = self.decorrelate(&mut block, outer)?;
        let name = block
            .from
            .last()
            .map_or("subquery".to_owned(), |item| plain(&format!("{}_rows", item.relation.name)));
        block.group = Some(inner_keys);
        self.arrange_joins(&mut block)?;
        self.group(&mut block, &name, false)?;
        let mut item = block.from.remove(0);
        item.on =
            item.columns().into_iter().zip(outer_keys).map(|(own, value)| own.infix("=", value)).collect();
        item.join = if item.on.is_empty() { Join::Inner } else { Join::Left };
        let value = |((_, value), (_, aggregate)): ((String, Expr), &(String, Expr))| match &aggregate.op {
            Op::Call(call) if call.name == "count" && item.join == Join::Left => {
                Expr::new(Op::Function("coalesce".to_owned()), [value, Expr::literal(0)])
            }
            _ => value,
        };
        let values: Vec<Expr> = block.outputs.into_iter().zip(&original.outputs).map(value).collect();
        outer.rows.from.push(item);
        outer.joined.push((original, values.clone()));
        Ok(values)
    }

    /// Frees the block of the outer row. Its rows for an outer row are then those on which the first values
    /// equal the second.
    fn decorrelate(&mut self, block: &mut Block, outer: &mut Outer) -> Translated<(Vec<Expr>, Vec<Expr>)> {
        let own = block.ids();
        if !block.from.iter().any(Item::keeps_unmatched) {
            for item in block.from.iter_mut().filter(|item| item.join == Join::Inner) {
                block.filter.extend(item.on.extract_if(.., |condition| !condition.reads_only(&own)));
            }
        }
        let (mut closed, mut keys) = (block.clone(), Vec::new());
        closed.filter.retain(|condition| {
            let is_key = |(inner, outer): &(&Expr, &Expr)| {
                inner.reads_only(&own) && !outer.reads_any(&own) && !outer.reads().is_empty()
            };
            let key =
                condition.sides().into_iter().find(is_key).filter(|_| !condition.has(Expr::is_subquery));
            keys.extend(key.map(|(inner, outer)| (inner.clone(), outer.clone())));
            key.is_none()
        });
        if closed.outer_reads().is_empty() {
            *block = closed;
            return Ok(keys.into_iter().unzip());
        }

        // Equalities do not say it all, so the outer rows join the subquery's and are its keys.
        if block.from.iter().any(Item::keeps_unmatched) {
            return Err(Refusal::construct(
                "a RIGHT or FULL JOIN in a subquery that is correlated by more than =",
            ));
        }
        let identity = self.identity(outer)?;
        let mut values = identity.clone();
        block.outer_reads().into_iter().for_each(|read| _ = position_in(&mut values, &Expr::column(read)));
        let mut needed: Vec<_> = values.iter().flat_map(Expr::reads).map(|(item, _)| item).collect();
        let mut from = outer.rows.from.clone();
        for item in from.iter().rev() {
            if needed.contains(&item.id) {
                needed.extend(item.on.iter().flat_map(Expr::reads).map(|(item, _)| item));
            }
        }
        from.retain(|item| needed.contains(&item.id));
        let item = match from.as_slice() {
            [only] => {
                let item = Item::new(only.relation.clone());
                values = only.columns();
                item
            }
            _ => {
                let outputs =
                    values.iter().map(|value| (name_for(&outer.rows, value), value.clone())).collect();
                self.cte("outer_rows", Block { from, outputs, ..Block::default() })?
            }
        };
        self.mark_normal(&item.relation);
        let moved = |value: &Expr| Some(item.column(values.iter().position(|known| known == value)?));
        let inner_keys = identity.iter().filter_map(moved).collect();
        let read: Vec<Expr> =
            block.outer_reads().into_iter().filter_map(|read| moved(&Expr::column(read))).collect();
        block.redirect(&values.iter().filter_map(Expr::as_column).collect::<Vec<_>>(), item.id);
        block.group.iter_mut().filter(|keys| !keys.is_empty()).for_each(|keys| keys.extend(read.clone()));
        block.from.insert(0, item);
        Ok((inner_keys, identity))
    }

    fn mark_normal(&mut self, relation: &Rc<Relation>) {
        self.done.push((relation.clone(), Flagged { relation: relation.clone(), flags: Vec::new() }));
    }

    /// Columns that tell the outer rows apart and are never NULL.
    fn identity(&mut self, outer: &mut Outer) -> Translated<Vec<Expr>> {
        let driver =
            outer.rows.from.first_mut().ok_or_else(|| Refusal::construct("a correlation with no table"))?;
        if driver.is_table() {
            return Ok(driver.relation.keys[0].iter().map(|&position| driver.column(position)).collect());
        }
        if outer.number.is_none() {
            let mut numbered = Block::all_of(driver.relation.clone());
            let place = Call::row_number(Vec::new(), ascending(numbered.from[0].columns()).collect());
            outer.number = Some(driver.column(numbered.outputs.len()));
            numbered.outputs.push(("row_id".to_owned(), place));
            driver.relation = self.cte(&format!("{}_numbered", driver.relation.name), numbered)?.relation;
        }
        Ok(Vec::from_iter(outer.number.clone()))
    }
}
