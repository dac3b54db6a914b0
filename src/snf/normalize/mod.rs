//! Hop 1: any query to Spine Normal Form.
//!
//! Each `SELECT` is rewritten in place, one clause at a time, by moving its work into CTEs. No CTE drops a row:
//! what would have filtered it is a flag, which later aggregates, windows and joins heed.

mod children;
mod joins;
mod print;
mod subqueries;

use std::{mem, rc::Rc};

use super::{
    MOST_STEPS, Refusal, Translated,
    spell::{Names, plain},
    tree::{Block, Body, Call, Direction, Expr, Item, Op, Relation, relations_below},
};

/// A relation in SNF. Its rows stand for the original's where all its flags are true.
#[derive(Clone)]
struct Flagged {
    relation: Rc<Relation>,
    flags: Vec<usize>,
}

#[derive(Default)]
struct Normalizer {
    /// Each original relation with its SNF, whose first columns are the original's.
    done: Vec<(Rc<Relation>, Flagged)>,
    steps: usize,
}

pub fn normalize(mut query: Block) -> Translated<String> {
    let relations = relations_below(&query);
    for relation in &relations {
        match &relation.body {
            Body::Set { operator: operator @ ("EXCEPT" | "INTERSECT"), .. } => {
                return Err(Refusal(format!("{operator} is outside the fragment that SNF covers")));
            }
            Body::Table(table) if relation.keys.is_empty() => return Err(table.lacks_key()),
            _ => {}
        }
    }
    let mut normalizer = Normalizer::default();
    normalizer.compute(&mut query, "base")?;
    print::print(&query)
}

/// A name for the column that holds a value.
fn name_for(block: &Block, value: &Expr) -> String {
    let column_name = |value: &Expr| {
        let (item, position) = *value.reads().first()?;
        Some(block.item(item)?.relation.columns[position].clone()).filter(|name| !name.is_empty())
    };
    let given = block.outputs.iter().find(|(name, output)| output == value && !name.is_empty());
    match (given, &value.op, column_name(value)) {
        (Some((name, _)), ..) => name.clone(),
        (_, Op::Column(_), Some(name)) => name,
        (_, Op::Call(call), _) if call.name == "count" && call.args.is_empty() => "row_count".to_owned(),
        (_, Op::Call(call), Some(name)) => plain(&format!("{}_{name}", call.name)),
        (_, Op::Function(function), Some(name)) => plain(&format!("{function}_{name}")),
        (_, _, name) => plain(&format!("{}_value", name.unwrap_or_default())),
    }
}

fn name_for_flag(block: &Block, condition: &Expr) -> String {
    let reads = condition.reads();
    let Some((item, position)) = reads.first().and_then(|(id, at)| Some((block.item(*id)?, *at))) else {
        return "is_kept".to_owned();
    };
    match &condition.op {
        Op::Column(_) => item.relation.columns[position].clone(),
        Op::Postfix("IS NOT NULL")
            if item.id != block.from[0].id && item.relation.keys.concat().contains(&position) =>
        {
            plain(&format!("has_{}", item.relation.name))
        }
        _ => plain(&format!("{}_fits", item.relation.columns[position])),
    }
}

fn position_in(values: &mut Vec<Expr>, value: &Expr) -> usize {
    values.iter().position(|known| known == value).unwrap_or_else(|| {
        values.push(value.clone());
        values.len() - 1
    })
}

fn ascending(keys: impl IntoIterator<Item = Expr>) -> impl Iterator<Item = (Expr, Direction)> {
    keys.into_iter().map(|key| (key, Direction::default()))
}

impl Normalizer {
    fn cte(&mut self, name: &str, mut block: Block) -> Translated<Item> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            return Err(Refusal::limit(MOST_STEPS, "steps in its normal form"));
        }
        if block.outputs.is_empty() {
            block.outputs.push(("is_row".to_owned(), Expr::literal("TRUE")));
        }
        let mut names = Names::default();
        block.outputs.iter_mut().for_each(|(name, _)| *name = names.fresh(name));
        Ok(Item::new(Relation::select(name, block)))
    }

    /// Moves the block's joins into a CTE whose first columns are `values`, and turns its conditions into flags.
    fn step(&mut self, block: &mut Block, name: &str, values: &[Expr]) -> Translated<Vec<Expr>> {
        let mut outputs: Vec<_> =
            values.iter().map(|value| (name_for(block, value), value.clone())).collect();
        let mut flags = Vec::new();
        for condition in mem::take(&mut block.filter) {
            flags.push(outputs.iter().position(|(_, known)| *known == condition).unwrap_or_else(|| {
                outputs.push((name_for_flag(block, &condition), condition));
                outputs.len() - 1
            }));
        }
        for item in block.from.iter().take(1).filter(|item| item.is_table()) {
            let key = item.relation.keys.concat().into_iter().map(|position| item.column(position));
            outputs.extend(key.filter(|key| !values.contains(key)).map(|key| (name_for(block, &key), key)));
        }
        let item = self.cte(name, Block { from: mem::take(&mut block.from), outputs, ..Block::default() })?;
        flags.into_iter().for_each(|flag| _ = position_in(&mut block.filter, &item.column(flag)));
        let columns = item.columns()[..values.len()].to_vec();
        block.from = vec![item];
        Ok(columns)
    }

    /// A step, unless the block already reads the values and its flags straight from one CTE.
    fn columns_for(&mut self, block: &mut Block, name: &str, values: &[Expr]) -> Translated<Vec<Expr>> {
        let is_ready = matches!(block.from.as_slice(), [only] if !only.is_table())
            && values.iter().chain(&block.filter).all(|value| value.as_column().is_some());
        if is_ready {
            return Ok(values.to_vec());
        }
        let mut distinct = Vec::new();
        let positions: Vec<usize> = values.iter().map(|value| position_in(&mut distinct, value)).collect();
        let columns = self.step(block, name, &distinct)?;
        Ok(positions.into_iter().map(|position| columns[position].clone()).collect())
    }

    /// Leaves only a presentation: columns and flags of one CTE, with `DISTINCT`, `ORDER BY` and `LIMIT`.
    fn compute(&mut self, block: &mut Block, name: &str) -> Translated<()> {
        if let Some(Op::Unknown(what)) =
            block.exprs().flat_map(Expr::nodes).map(|node| &node.op).find(|op| matches!(op, Op::Unknown(_)))
        {
            return Err(Refusal::construct(what));
        }
        children::collapse_children(block);
        self.arrange_joins(block)?;
        let mut name = name.to_owned();
        if block.group.is_some() {
            self.group(block, &name, true)?;
            name = format!("{}_values", block.from[0].relation.name);
        }
        self.resolve_subqueries(block, &mut [])?;
        if block.has_window() && !block.filter.is_empty() {
            self.flag_windows(block, &name)?;
            name = format!("{name}_windows");
        }
        block.filter.append(&mut block.qualify);
        let values: Vec<Expr> = block.late().cloned().collect();
        let columns = self.columns_for(block, &name, &values)?;
        block.late_mut().zip(columns).for_each(|(value, column)| *value = column);
        Ok(())
    }

    /// Puts the block on a CTE of its groups: first their keys, then each aggregate in order of appearance.
    /// With `flag_empty`, a group whose rows are all flagged out is flagged out too.
    fn group(&mut self, block: &mut Block, name: &str, flag_empty: bool) -> Translated<()> {
        let mut values = block.group.take().unwrap_or_default();
        let keys = values.len();
        let (placeholder, own) = (Item::new(Relation::select("groups", Block::default())), block.ids());
        let mut names: Vec<String> = values.iter().map(|key| name_for(block, key)).collect();
        let before = Block { from: block.from.clone(), outputs: block.outputs.clone(), ..Block::default() };
        for expr in block.late_mut() {
            expr.rewrite(&mut |part, nested| {
                let is_key = values[..keys].contains(part) && !matches!(part.op, Op::Literal(_));
                (is_key || (part.is_aggregate() && !nested))
                    .then(|| placeholder.column(position_in(&mut values, part)))
            });
            if let Some(&column) = expr.reads().iter().find(|(item, _)| own.contains(item)) {
                let name = name_for(&before, &Expr::column(column));
                return Err(Refusal(format!("the column {name} is neither grouped by nor aggregated")));
            }
        }
        names.extend(values[keys..].iter().map(|aggregate| name_for(&before, aggregate)));

        let mut rows = Block {
            from: mem::take(&mut block.from),
            filter: mem::take(&mut block.filter),
            ..Block::default()
        };
        self.resolve_subqueries(&mut rows, &mut values)?;
        let (key_values, aggregates) = values.split_at_mut(keys);
        rows.outputs = names.iter().cloned().zip(key_values.iter().cloned()).collect();
        let mut operands: Vec<&mut Expr> = key_values.iter_mut().collect();
        let arguments = aggregates.iter_mut().flat_map(Expr::children_mut);
        operands.extend(arguments.filter(|operand| !operand.reads().is_empty()));
        let needed: Vec<Expr> = operands.iter().map(|operand| (**operand).clone()).collect();
        let columns = self.columns_for(&mut rows, name, &needed)?;
        operands.into_iter().zip(columns).for_each(|(operand, column)| *operand = column);
        for aggregate in aggregates {
            if let Op::Call(call) = &mut aggregate.op {
                call.filter.extend(rows.filter.iter().cloned());
            }
        }

        let name = match &names[..keys] {
            [] => format!("{name}_totals"),
            keys => plain(&format!("by_{}", keys[..keys.len().min(2)].join("_"))),
        };
        let group = Some(values[..keys].to_vec());
        let mut outputs: Vec<_> = names.into_iter().zip(values).collect();
        if flag_empty && keys > 0 && !rows.filter.is_empty() {
            block.filter.push(placeholder.column(outputs.len()));
            outputs.push(("has_rows".to_owned(), Call::count(rows.filter).above_zero()));
        }
        let groups = self.cte(&name, Block { from: rows.from, group, outputs, ..Block::default() })?;
        block.from = vec![Item { id: placeholder.id, ..groups }];
        block.filter.append(&mut block.having);
        Ok(())
    }

    /// Partitions each window by the flags too, which keeps flagged-out rows away from the others.
    fn flag_windows(&mut self, block: &mut Block, name: &str) -> Translated<()> {
        let mut values = Vec::new();
        block.late().flat_map(Expr::reads).for_each(|read| _ = position_in(&mut values, &Expr::column(read)));
        let columns = self.columns_for(block, name, &values)?;
        let flags = block.filter.clone();
        for expr in block.late_mut() {
            expr.rewrite(&mut |part, _| {
                Some(columns[values.iter().position(|value| value == part)?].clone())
            });
            expr.rewrite(&mut |part, _| match &part.op {
                Op::Call(call) => Some(
                    Call { partition: [&flags[..], &call.partition].concat(), ..(**call).clone() }.into(),
                ),
                _ => None,
            });
        }
        Ok(())
    }

    /// Like [`Self::compute`], for a block inside another: its `DISTINCT` and `LIMIT` become CTEs too.
    fn inner_block(&mut self, mut block: Block, name: &str) -> Translated<Block> {
        if !block.is_cut() {
            block.order.clear();
            block.limit_per.clear();
        }
        self.compute(&mut block, name)?;
        let outputs =
            |block: &Block| block.outputs.iter().map(|(_, output)| output.clone()).collect::<Vec<_>>();
        if mem::take(&mut block.distinct) && !block.outputs.is_empty() {
            block.group = Some(outputs(&block));
            self.group(&mut block, name, true)?;
        }
        if block.is_cut() {
            // The outputs break ties, so that the same rows are kept however often this is evaluated.
            let mut order = mem::take(&mut block.order);
            let untied: Vec<Expr> =
                outputs(&block).into_iter().filter(|e| order.iter().all(|(key, _)| key != e)).collect();
            order.extend(ascending(untied));
            let place =
                Call::row_number([block.filter.clone(), mem::take(&mut block.limit_per)].concat(), order);
            let (skipped, limit) = (mem::take(&mut block.offset), block.limit.take());
            block.filter.extend((skipped > 0).then(|| place.clone().infix(">", Expr::literal(skipped))));
            block
                .filter
                .extend(limit.map(|limit| place.infix("<=", Expr::literal(skipped.saturating_add(limit)))));
            let values = outputs(&block);
            let columns = self.step(&mut block, &format!("{name}_ranked"), &values)?;
            block.late_mut().zip(columns).for_each(|(value, column)| *value = column);
        }
        Ok(block)
    }

    fn relation(&mut self, original: &Rc<Relation>) -> Translated<Flagged> {
        if let Some((_, known)) = self.done.iter().find(|(known, _)| Rc::ptr_eq(known, original)) {
            return Ok(known.clone());
        }
        let name = plain(&original.name);
        let mut block = match &original.body {
            Body::Table(_) => return Ok(Flagged { relation: original.clone(), flags: Vec::new() }),
            Body::Select(block) => self.inner_block((**block).clone(), &name)?,
            Body::Set { operator, all, branches } => {
                let mut names = Names::default();
                let mut normal = Vec::new();
                for branch in branches {
                    let is_constant = *branch
                        == Block { outputs: branch.outputs.clone(), line: branch.line, ..Block::default() }
                        && branch.late().all(|value| matches!(value.op, Op::Literal(_)));
                    let mut branch = if is_constant {
                        branch.clone()
                    } else {
                        self.inner_block(branch.clone(), &format!("{name}_part"))?
                    };
                    for position in (0..branch.outputs.len()).filter(|_| normal.is_empty()) {
                        branch.outputs[position].0 =
                            names.fresh(&name_for(&branch, &branch.outputs[position].1));
                    }
                    normal.push(branch);
                }
                let stacked = Relation::new(&name, Body::Set { operator, all: true, branches: normal });
                let mut block = Block::all_of(Rc::new(stacked));
                if !all {
                    block.group = Some(block.from[0].columns());
                    self.group(&mut block, &name, true)?;
                }
                block
            }
        };
        let values: Vec<Expr> = block.outputs.iter().map(|(_, output)| output.clone()).collect();
        if !block.from[0].columns().starts_with(&values) {
            self.step(&mut block, &name, &values)?;
        }
        let flags = block.filter.iter().filter_map(Expr::as_column).map(|(_, position)| position).collect();
        let flagged = Flagged { relation: block.from[0].relation.clone(), flags };
        self.done.push((original.clone(), flagged.clone()));
        Ok(flagged)
    }
}
