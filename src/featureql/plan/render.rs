//! One node as a SQL expression.

use std::cell::OnceCell;

use super::Planner;
use crate::backend::tokens::tokens_from;
use crate::featureql::{
    Call, Lack, Literal, Operand, Signature,
    dag::{Node, NodeId, Op, Reduction},
    error::{Checked, Fault, code},
    limits,
    syntax::ast::Direction,
};

/// How often a template writes an argument; at least once, so that nothing goes uncounted.
pub fn mentions(template: &str, argument: usize) -> usize {
    let opening = [b'{', b'0' + argument.min(10) as u8];
    template.as_bytes().windows(3).filter(|it| it[..2] == opening && b"}:".contains(&it[2])).count().max(1)
}

/// Without the brackets that only made it safe as an operand.
pub fn unbracketed(sql: String) -> String {
    if !sql.starts_with('(') || sql.starts_with("(SELECT ") || sql.len() > 400 {
        return sql;
    }
    let mut depth = 0;
    let closing = tokens_from(&sql, 0).find(|token| {
        depth += i32::from(token.is_mark(b'(')) - i32::from(token.is_mark(b')'));
        depth == 0
    });
    // A dialect whose strings have escapes of their own could hide a bracket from this count.
    match closing {
        Some(token) if token.start + 1 == sql.len() && !sql.contains('\\') => {
            sql[1..sql.len() - 1].to_owned()
        }
        _ => sql,
    }
}

pub(super) trait Render<'a, 'p: 'a> {
    fn planner(&mut self) -> &mut Planner<'a, 'p>;

    /// An argument: its expression, or the column that holds it.
    fn operand(&mut self, id: NodeId) -> Checked<String>;

    /// What every window is partitioned by.
    fn partition(&self) -> Option<NodeId> {
        None
    }

    fn operands(&mut self, ids: &[NodeId]) -> Checked<Vec<String>> {
        ids.iter().map(|&id| limits::recurse(|| self.operand(id))).collect()
    }

    fn expression(&mut self, id: NodeId) -> Checked<String> {
        let Node { op, args, ty } = self.planner().dag[id].clone();
        if let Op::Aggregate(call) | Op::Window(call) = &op {
            return self.reduction(id, call, matches!(op, Op::Window(_)));
        }
        let values = self.operands(&args)?;
        let planner = self.planner();
        let dialect = planner.dialect;
        let operand_type = || &planner.dag[args[0]].ty;
        let fields = || operand_type().element().unwrap_or(operand_type()).fields().map_or(&[][..], |it| it);
        planner.supported(dialect.check_type(&ty))?;
        let sql = match op {
            Op::Literal(literal @ (Literal::Null | Literal::Integer(_))) => {
                dialect.cast(&dialect.literal(&literal), None, &ty, false)
            }
            Op::Literal(literal) | Op::Narrow(literal) => dialect.literal(&literal),
            Op::Call(signature) => {
                planner.supported(dialect.call(planner.call(id, signature, &args, values)))?
            }
            Op::Case => {
                let branch = |branch: &[String]| match branch {
                    [condition, result] => format!(" WHEN {} THEN {result}", unbracketed(condition.clone())),
                    _ => format!(" ELSE {}", branch[0]),
                };
                format!("CASE{} END", values.chunks(2).map(branch).collect::<String>())
            }
            Op::Cast { .. }
                if ty.entity().or(operand_type().entity()).is_some() && operand_type().stored_like(&ty) =>
            {
                values.concat()
            }
            Op::Cast { or_null } => {
                planner.supported(dialect.convert(&values[0], operand_type(), &ty, or_null))?
            }
            Op::Array if values.is_empty() => dialect.empty_array(&ty),
            Op::Array => dialect.array(&values, &ty),
            Op::Row => dialect.row(&values, &ty),
            Op::Field(index) => dialect.field(&values[0], index, &fields()[index]),
            Op::FieldOfEach(index) => dialect.field_of_each(&values[0], index, &fields()[index]),
            Op::Input(_) | Op::Lookup { .. } | Op::Collapse(_) | Op::Aggregate(_) | Op::Window(_) => {
                let (name, span) = planner.describe(id, &[]);
                return Err(Fault::new(
                    code::GRAIN,
                    span,
                    format!("{name} has no value here"),
                    "compute it in the query",
                ));
            }
        };
        planner.counted(sql)
    }

    fn reduction(&mut self, id: NodeId, call: &Reduction, is_window: bool) -> Checked<String> {
        let (mut parts, dialect) = (self.planner().dag.parts(id), self.planner().dialect);
        let arguments = self.operands(&parts.arguments)?;
        let filter = parts.filter.map(|filter| self.operand(filter)).transpose()?.map(unbracketed);
        // Engines refuse a literal as an aggregate's sort key.
        parts.order.retain(|(key, _)| {
            is_window || !matches!(self.planner().dag[*key].op, Op::Literal(_) | Op::Narrow(_))
        });
        let mut order = Vec::new();
        for (key, Direction { descending, nulls_first }) in parts.order {
            let (value, planner) = (self.operand(key)?, self.planner());
            let value = planner.supported(dialect.sortable(&value, &planner.dag[key].ty))?;
            order.push(match is_window {
                true => dialect.sort_key(&value, descending, nulls_first),
                false => dialect.aggregate_sort_key(&value, descending, nulls_first),
            });
        }
        let planner = self.planner();
        planner.supported(parts.keys.iter().try_for_each(|&key| dialect.check_key(&planner.dag[key].ty)))?;
        let (mut order, mut window) =
            ((!order.is_empty()).then(|| format!("ORDER BY {}", order.join(", "))), String::new());
        if is_window {
            let keys = self.operands(&self.partition().into_iter().chain(parts.keys).collect::<Vec<_>>())?;
            let partition = (!keys.is_empty()).then(|| format!("PARTITION BY {}", keys.join(", ")));
            let lack = OnceCell::new();
            let distance =
                |it: &Literal| dialect.frame_distance(it).map_err(|it| lack.set(it)).unwrap_or_default();
            let frame = call.frame.as_ref().map(|frame| frame.spell(distance));
            self.planner().supported(lack.into_inner().map_or(Ok(()), Err))?;
            window = format!(
                " OVER ({})",
                [partition, order.take(), frame].into_iter().flatten().collect::<Vec<_>>().join(" ")
            );
        }
        let (planner, order) = (self.planner(), order.map_or(String::new(), |order| format!(" {order}")));
        let plain = planner.call(id, call.signature, &parts.arguments, arguments);
        let sql = planner.supported(dialect.call(Call {
            distinct: call.distinct,
            order,
            filter,
            window,
            ..plain
        }))?;
        planner.counted(sql)
    }
}

/// Writes small constants, which need no frame.
impl<'a, 'p> Render<'a, 'p> for Planner<'a, 'p> {
    fn planner(&mut self) -> &mut Planner<'a, 'p> {
        self
    }

    fn operand(&mut self, id: NodeId) -> Checked<String> {
        self.expression(id)
    }
}

impl Planner<'_, '_> {
    /// A cell of a `VALUES` list, whose first row settles the width of integers.
    pub(super) fn listed_value(&mut self, id: NodeId, after_first: bool) -> Checked<String> {
        match &self.dag[id].op {
            Op::Literal(integer @ Literal::Integer(_)) if after_first => Ok(self.dialect.literal(integer)),
            _ => self.expression(id),
        }
    }

    pub(super) fn counted(&mut self, sql: String) -> Checked<String> {
        self.bytes += sql.len();
        if self.bytes > limits::SQL_BYTES {
            return Err(Fault::past_limit(self.span, limits::SQL_BYTES, "bytes of expressions in its SQL"));
        }
        Ok(sql)
    }

    pub(super) fn supported<T>(&self, answer: Result<T, Lack>) -> Checked<T> {
        answer.map_err(|lack| Fault::lack(self.span, self.dialect.name(), lack))
    }

    /// A call with no clauses. `values` are the SQL of `arguments`.
    fn call(
        &self,
        id: NodeId,
        signature: &'static Signature,
        arguments: &[NodeId],
        values: Vec<String>,
    ) -> Call<'_> {
        let operand = |(&id, sql): (&NodeId, String)| {
            let Node { op, ty, .. } = &self.dag[id];
            Operand {
                sql,
                ty,
                literal: if let Op::Literal(it) | Op::Narrow(it) = op { Some(it) } else { None },
            }
        };
        let (arguments, (distinct, order, filter, window)) =
            (arguments.iter().zip(values).map(operand).collect(), Default::default());
        Call { signature, arguments, ty: &self.dag[id].ty, distinct, order, filter, window }
    }
}
