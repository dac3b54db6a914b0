//! Many-to-one joins as `RELATED`.

use std::rc::Rc;

use super::{
    Emitter, Value, texts,
    views::{Rows, View},
};
use crate::snf::{
    Refusal, Translated,
    grain::{KeyMatch, lookup_at},
    spell::{self, Text},
    tree::{Body, Call, Expr, Item, Join, Op, Relation},
};

/// A join's key, and the rest of its `ON`.
fn parts(view: &View, position: usize) -> (&Item, Vec<KeyMatch>, Vec<Expr>) {
    let (item, key) = (&view.block.from[position], lookup_at(&view.block.from, position).unwrap_or_default());
    let rest = item.on.iter().enumerate().filter(|(at, _)| key.iter().all(|part| part.condition != *at));
    let rest = rest.map(|(_, condition)| condition.clone()).collect();
    (item, key, rest)
}

fn always_has_one_row(relation: &Relation) -> bool {
    let Body::Select(block) = &relation.body else { return false };
    let keeps = |(at, item): (usize, &Item)| {
        (at > 0 && item.join == Join::Left) || (item.on.is_empty() && always_has_one_row(&item.relation))
    };
    block.is_total() || (block.group.is_none() && block.from.iter().enumerate().all(keeps))
}

fn or_zero(value: Value) -> Value {
    Value::apply(&Op::Function("COALESCE".to_owned()), &[value, Value::constant("0")])
}

impl Emitter {
    /// A column of the join at `position`, which is NULL where the join finds no row.
    pub(super) fn looked_up(&mut self, view: &View, position: usize, column: usize) -> Translated<Value> {
        let value = self.by_key(view, position, column, false)?;
        let rest = self.rest_of_on(view, position)?;
        let condition =
            rest.into_iter().reduce(|left, right| Value::apply(&Op::Infix("AND"), &[left, right]));
        Ok(condition.map_or(value.clone(), |condition| {
            Value::apply(&Op::Function("IF".to_owned()), &[condition, value])
        }))
    }

    /// The conditions beside the key's, tested on the row that the key finds.
    fn rest_of_on(&mut self, view: &View, position: usize) -> Translated<Vec<Value>> {
        let (item, key, rest) = parts(view, position);
        if rest.is_empty() {
            return Ok(Vec::new());
        }
        let mut by_key_alone =
            View { drivers: view.drivers.clone(), joined: view.joined.clone(), ..View::default() };
        by_key_alone.block.from.clone_from(&view.block.from);
        by_key_alone.block.from[position].on =
            key.iter().map(|part| item.on[part.condition].clone()).collect();
        self.values(&by_key_alone, &rest)
    }

    /// The conditions under which an inner join keeps a row.
    pub(super) fn found_if(&mut self, view: &View, position: usize) -> Translated<Vec<Value>> {
        let (item, key, _) = parts(view, position);
        let mut conditions = self.rest_of_on(view, position)?;
        match key.first() {
            None if always_has_one_row(&item.relation) => {}
            None => return Err(Refusal::construct("an inner join to a CTE of at most one row")),
            Some(_) if self.own_scan(view, position)?.is_some() => {}
            Some(part) => conditions.push(self.by_key(view, position, part.column, false)?.not_null()),
        }
        Ok(conditions)
    }

    /// The scan that a join merely reads again by its own key, as `base` does with the spine.
    fn own_scan(&mut self, view: &View, position: usize) -> Translated<Option<usize>> {
        let (item, key, _) = parts(view, position);
        for &scan in view.joined.scans.iter().filter(|_| item.is_table() && view.joined.level == 0) {
            let mut is_same = self.scans[scan].is_of(&item.relation);
            for part in &key {
                is_same =
                    is_same && self.value(view, &part.value)?.text == self.scanned(scan, part.column)?.text;
            }
            if is_same {
                return Ok(Some(scan));
            }
        }
        Ok(None)
    }

    /// `coalesce(count, 0)` of a collapsed CTE is just what `RELATED` gives.
    pub(super) fn count_or_zero(&mut self, view: &View, expr: &Expr) -> Translated<Option<Value>> {
        if let (Op::Function(name), [value, fallback]) = (&expr.op, expr.args.as_slice())
            && (name.as_str(), fallback) == ("coalesce", &Expr::literal(0))
            && let Some((item, column)) = value.as_column()
            && let Some(position) = view.block.from.iter().position(|own| own.id == item)
            && view.drivers[position].is_none()
            && !view.block.from[position].is_table()
            && view.keys.is_empty()
            && parts(view, position).2.is_empty()
        {
            return self.by_key(view, position, column, true).map(Some);
        }
        Ok(None)
    }

    fn by_key(
        &mut self,
        view: &View,
        position: usize,
        column: usize,
        null_as_zero: bool,
    ) -> Translated<Value> {
        if let Some(scan) = self.own_scan(view, position)? {
            return self.scanned(scan, column);
        }
        let (item, key, _) = parts(view, position);
        let mut keys = Vec::new();
        for part in &key {
            let value = self.value(view, &part.value)?;
            keys.push(self.named(value, &format!("{}_key", item.relation.name)));
        }
        if item.is_table() {
            return self.of_table(&item.relation, keys, column);
        }
        let other = self.view(&item.relation, &[])?;
        let (wanted, rows) = (self.column(&other, column)?, other.rows());
        let mut grouped_by = Vec::new();
        for part in &key {
            let own = self.column(&other, part.column)?;
            grouped_by.push(self.named(own, "group_key"));
        }
        // An aggregate over a missing group is NULL, as a join's column is, unless it counts.
        let direct = wanted.aggregate.as_ref().filter(|aggregate| {
            let is_same_grain = wanted.level == rows.level && aggregate.keys == texts(&grouped_by);
            is_same_grain && rows.filter.is_empty() && (!aggregate.counts || null_as_zero || key.is_empty())
        });
        let is_count = direct.is_some_and(|aggregate| aggregate.counts);
        let collapsed = match direct {
            Some(_) => wanted,
            None => self.aggregate(rows, Call::new("ANY_VALUE", [wanted]), &grouped_by)?,
        };
        let value = self.related(&keys, &collapsed, rows);
        Ok(if null_as_zero && !is_count { or_zero(value) } else { value })
    }

    fn of_table(&mut self, table: &Rc<Relation>, mut keys: Vec<Value>, column: usize) -> Translated<Value> {
        // A table that is read by a bare input could be taken for the one whose rows that input stands for.
        for key in &mut keys {
            if let Some(scan) = self.scans.iter().position(|scan| scan.inputs.contains(&key.text.text)) {
                *key = self.field(scan, self.scans[scan].relation.keys[0][0])?;
            }
        }
        let scan = self.scan(table, &[])?;
        let field = self.field(scan, column)?.text.text;
        let text = match keys.as_slice() {
            [key] if self.with_entities => format!("{}.RELATED({field})", key.text.operand()),
            _ => {
                let inputs = self.scans[scan].inputs.join(", ");
                format!("VARIANT({field} REPLACING {inputs} WITH {})", spell::list(&texts(&keys)))
            }
        };
        Ok(Value::of(Text::atom(text), &keys))
    }

    /// An aggregate over `rows`, at the keys.
    pub(super) fn related(&self, keys: &[Value], aggregate: &Value, rows: &Rows) -> Value {
        let receiver = match keys {
            [] => String::new(),
            [key] => format!("{}.", key.text.operand()),
            _ => format!("({}).", spell::list(&texts(keys))),
        };
        let inputs: Vec<&str> =
            rows.scans.iter().flat_map(|&scan| &self.scans[scan].inputs).map(String::as_str).collect();
        let children =
            if rows.scans.len() > 1 { format!(" FOR {}", inputs.join(", ")) } else { String::new() };
        Value::of(Text::atom(format!("{receiver}RELATED({}{children})", aggregate.text.text)), keys)
    }
}
