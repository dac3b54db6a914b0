//! Expressions, aggregates and windows.

use std::convert::Infallible;

use super::{
    Aggregate, Emitter, Value, texts,
    views::{Driver, Rows, View},
};
use crate::snf::{
    Refusal, Translated, functions,
    spell::{self, Text},
    tree::{Call, Expr, Op},
};

fn operands(call: &Call<Value>) -> Vec<Value> {
    let order = call.order.iter().map(|(key, _)| key);
    call.args.iter().chain(&call.filter).chain(&call.partition).chain(order).cloned().collect()
}

fn written(call: &Call<Value>, within: &[Value]) -> Text {
    let Ok(call) = call.try_map(|value| Ok::<_, Infallible>(value.text.clone()));
    spell::call(&call, &texts(within))
}

impl Emitter {
    pub(super) fn values(&mut self, view: &View, exprs: &[Expr]) -> Translated<Vec<Value>> {
        exprs.iter().map(|expr| self.value(view, expr)).collect()
    }

    /// An operand. An aggregate is named, since its `GROUP BY` would run on into what follows.
    pub(super) fn value(&mut self, view: &View, expr: &Expr) -> Translated<Value> {
        let value = self.unnamed(view, expr)?;
        Ok(match &expr.op {
            Op::Call(call) if expr.is_aggregate() => self.named(value, &format!("group_{}", call.name)),
            _ => value,
        })
    }

    pub(super) fn unnamed(&mut self, view: &View, expr: &Expr) -> Translated<Value> {
        self.spend(1)?;
        if let Some((_, key)) =
            view.block.group.iter().flatten().zip(&view.keys).find(|(key, _)| *key == expr)
        {
            return Ok(key.clone());
        }
        if let Some(value) = self.count_or_zero(view, expr)? {
            return Ok(value);
        }
        let op = match &expr.op {
            &Op::Column((item, column)) => {
                let position = view.block.from.iter().position(|own| own.id == item).unwrap_or_default();
                return match &view.drivers[position] {
                    Some(Driver::Scan(scan)) => self.scanned(*scan, column),
                    Some(Driver::View(driver)) => self.column(driver, column),
                    None => self.looked_up(view, position, column),
                };
            }
            Op::Call(call) => return self.call(view, call),
            Op::Subquery(..) => return Err(Refusal::construct("a subquery")),
            Op::Unknown(what) => return Err(Refusal::construct(what)),
            Op::Function(name) => Op::Function(functions::scalar(name).unwrap_or_default()),
            Op::Cast { to, or_null } => {
                // A narrow integer type fails where BIGINT would not, and TRY_CAST turns that into a value.
                let is_alike = |ty: &String| !(*or_null && ty == "BIGINT" && !to.eq_ignore_ascii_case(ty));
                let ty = functions::featureql_type(to).filter(is_alike);
                Op::Cast {
                    to: ty.ok_or_else(|| Refusal::construct(format!("this cast to {to}")))?,
                    or_null: *or_null,
                }
            }
            other => other.clone(),
        };
        Ok(Value::apply(&op, &self.values(view, &expr.args)?))
    }

    fn call(&mut self, view: &View, sql: &Call<Expr>) -> Translated<Value> {
        let mut call = sql.try_map(|operand| self.value(view, operand))?;
        call.name = functions::window(&sql.name).unwrap_or_default();
        match (sql.name.as_str(), call.args.as_slice()) {
            // DuckDB's skip a row whose value is NULL; FeatureQL's do not.
            ("arg_min" | "arg_max" | "min_by" | "max_by", [value, _]) => {
                call.filter.push(value.clone().not_null())
            }
            ("median" | "quantile_cont", [value, ..])
                if self.type_of(&value.text.text)?.starts_with("DECIMAL") =>
            {
                return Err(Refusal::construct(format!("{} of a DECIMAL, which DuckDB rounds,", sql.name)));
            }
            ("string_agg", [_]) => call.args.push(Value::constant("','")),
            _ => {}
        }
        if call.frame.is_none() {
            return self.aggregate(&view.joined, call, &view.keys);
        }
        self.has_windows = true;
        if call.args.is_empty() && sql.name == "count" {
            call.args.push(Value::constant("1"));
        }
        let within = self.conditions(view.rows(), &operands(&call))?;
        Ok(Value::of(written(&call, &within), &[operands(&call), within].concat()))
    }

    pub(super) fn aggregate(
        &mut self,
        rows: &Rows,
        mut call: Call<Value>,
        keys: &[Value],
    ) -> Translated<Value> {
        if call.args.is_empty() {
            call.args.push(match rows.scans.first().filter(|_| rows.level == 0) {
                Some(&scan) => self.anchor(scan)?,
                None => Value::constant("1"),
            });
        }
        let conditions = self.conditions(rows, &[&operands(&call), keys].concat())?;
        call.filter.splice(0..0, conditions);
        let mut distinct: Vec<Text> = Vec::new();
        keys.iter()
            .for_each(|key| distinct.extend((!distinct.contains(&key.text)).then(|| key.text.clone())));
        let grouping =
            if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", spell::list(&distinct)) };
        Ok(Value {
            text: Text::atom(written(&call, &[]).text + &grouping),
            scans: rows.scans.iter().copied().collect(),
            level: rows.level + 1,
            aggregate: Some(Aggregate { keys: distinct, counts: call.name == "COUNT" }),
        })
    }
}
