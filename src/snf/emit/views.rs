//! A CTE as features: which bound rows are its rows, and each of its columns on demand.

use std::{cell::RefCell, rc::Rc};

use rustc_hash::FxHashMap;

use super::{Emitter, Value};
use crate::snf::{
    Refusal, Translated,
    grain::lookup_at,
    spell::Text,
    tree::{Block, Body, Call, Expr, Join, Op, Relation},
};

/// The combinations of some scans' rows, after some groupings, that pass some conditions.
#[derive(Clone, Default)]
pub struct Rows {
    pub scans: Vec<usize>,
    pub level: usize,
    pub filter: Vec<Value>,
    /// After a grouping: a condition of that level which holds for every group that SQL would have.
    pub presence: Option<Value>,
    /// Whether some groups fail it.
    pub has_empty_groups: bool,
    /// Whether one of the groupings has no keys.
    pub has_total: bool,
    /// After a grouping: the conditions without which a bound row counts for nothing.
    pub ignored_unless: Vec<Value>,
}

/// Where the rows of a `FROM` item that is not a lookup come from.
#[derive(Clone)]
pub enum Driver {
    Scan(usize),
    View(Rc<View>),
}

#[derive(Default)]
pub struct View {
    pub block: Block,
    /// By position in `FROM`; a lookup has none.
    pub drivers: Vec<Option<Driver>>,
    pub joined: Rows,
    pub grouped: Option<Rows>,
    pub keys: Vec<Value>,
    pub columns: RefCell<FxHashMap<usize, Value>>,
}

impl View {
    pub fn rows(&self) -> &Rows {
        self.grouped.as_ref().unwrap_or(&self.joined)
    }
}

fn is_paired(block: &Block) -> bool {
    (1..block.from.len()).any(|position| lookup_at(&block.from, position).is_none())
}

/// Whether each column depends on one bound row alone, and so keeps its value when rows are paired with others.
fn is_rowwise(relation: &Relation) -> bool {
    let Body::Select(block) = &relation.body else { return true };
    let is_plain = block.group.is_none() && !block.distinct && !block.has_window();
    is_plain && block.from.first().is_some_and(|driver| is_paired(block) || is_rowwise(&driver.relation))
}

impl Emitter {
    pub(super) fn view(&mut self, relation: &Rc<Relation>, taken: &[usize]) -> Translated<Rc<View>> {
        if let Some((.., view)) =
            self.views.iter().find(|(own, avoids, _)| Rc::ptr_eq(own, relation) && avoids == taken)
        {
            return Ok(view.clone());
        }
        let view = match &relation.body {
            Body::Select(block) if !block.from.is_empty() => self.block_view((**block).clone(), taken)?,
            _ => self.block_view(Block::all_of(relation.clone()), taken)?,
        };
        self.views.push((relation.clone(), taken.to_vec(), view.clone()));
        Ok(view)
    }

    pub(super) fn block_view(&mut self, mut block: Block, taken: &[usize]) -> Translated<Rc<View>> {
        if block.distinct {
            if block.group.is_some() || block.has_window() {
                return Err(Refusal::construct("DISTINCT beside an aggregate or a window in one CTE"));
            }
            block.group = Some(block.outputs.iter().map(|(_, output)| output.clone()).collect());
        }
        if block.from.is_empty() && (block.group.is_some() || block.has_window() || !block.filter.is_empty())
        {
            return Err(Refusal::construct("an aggregate, a window or a WHERE with no FROM"));
        }
        let paired = is_paired(&block);
        let mut view = View { block, ..View::default() };
        for position in 0..view.block.from.len() {
            let item = view.block.from[position].clone();
            if position > 0 && lookup_at(&view.block.from, position).is_some() {
                view.drivers.push(None);
                if item.join == Join::Inner {
                    let found = self.found_if(&view, position)?;
                    view.joined.filter.extend(found);
                }
                continue;
            }
            let taken = [taken, &view.joined.scans].concat();
            let is_computed = matches!(&item.relation.body, Body::Select(block) if !block.from.is_empty());
            if is_computed && (!paired || is_rowwise(&item.relation)) {
                let driver = self.view(&item.relation, &taken)?;
                let mut rows = driver.rows().clone();
                rows.scans.splice(0..0, view.joined.scans);
                rows.filter.splice(0..0, view.joined.filter);
                view.joined = rows;
                view.drivers.push(Some(Driver::View(driver)));
            } else {
                let scan = self.scan(&item.relation, &taken)?;
                view.joined.scans.push(scan);
                view.drivers.push(Some(Driver::Scan(scan)));
            }
            for condition in &item.on {
                let pairing = self.value(&view, condition)?;
                view.joined.filter.push(self.named(pairing, "is_pair"));
            }
        }
        let filter = self.values(&view, &view.block.filter)?;
        view.joined.filter.extend(filter);
        if let Some(keys) = view.block.group.clone() {
            self.group(&mut view, &keys)?;
        }
        Ok(Rc::new(view))
    }

    fn group(&mut self, view: &mut View, keys: &[Expr]) -> Translated<()> {
        let keys = self.values(view, keys)?;
        view.keys = keys.into_iter().map(|key| self.named(key, "group_key")).collect();
        let before = &view.joined;
        let count = self.aggregate(before, Call::new("COUNT", []), &view.keys)?;
        let count = Value { text: Text::atom(format!("({})", count.text.text)), ..count };
        let comparison = Op::Infix(if view.keys.is_empty() { ">=" } else { ">" });
        view.grouped = Some(Rows {
            scans: before.scans.clone(),
            level: before.level + 1,
            filter: Vec::new(),
            presence: Some(Value::apply(&comparison, &[count, Value::constant("0")])),
            has_empty_groups: !view.keys.is_empty() && (before.has_empty_groups || !before.filter.is_empty()),
            has_total: before.has_total || view.keys.is_empty(),
            ignored_unless: if before.level == 0 { &before.filter } else { &before.ignored_unless }.clone(),
        });
        Ok(())
    }

    pub(super) fn column(&mut self, view: &View, position: usize) -> Translated<Value> {
        if let Some(known) = view.columns.borrow().get(&position) {
            return Ok(known.clone());
        }
        let (name, expr) = &view.block.outputs[position];
        let mut value = self.unnamed(view, expr)?;
        if !matches!(expr.op, Op::Literal(_)) {
            let source =
                expr.as_column().and_then(|(item, at)| Some(&view.block.item(item)?.relation.columns[at]));
            value = self.named(value, source.filter(|_| name.is_empty()).unwrap_or(name));
        }
        view.columns.borrow_mut().insert(position, value.clone());
        Ok(value)
    }

    /// What must hold for an aggregate or a query that reads `values` to run over just these rows. FeatureQL
    /// infers the rows from what is read, so a scan or a grouping that nothing reads gets a condition that does.
    pub(super) fn conditions(&mut self, rows: &Rows, values: &[Value]) -> Translated<Vec<Value>> {
        let mut conditions = rows.filter.clone();
        let read = Value::of(Text::atom(""), &[values, &conditions].concat());
        conditions.extend(rows.presence.clone().filter(|_| rows.has_empty_groups || read.level < rows.level));
        for &scan in rows.scans.iter().filter(|scan| rows.level == 0 && !read.scans.contains(scan)) {
            conditions.push(self.anchor(scan)?.not_null());
        }
        Ok(conditions)
    }
}
