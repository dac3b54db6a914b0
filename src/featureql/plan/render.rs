//! One node as a SQL expression.

use super::Planner;
use crate::backend::tokens::tokens_from;
use crate::featureql::{
    Literal, Signature, Type,
    dag::{Node, NodeId, Op, Reduction},
    error::{Checked, Fault, code},
    limits,
};

/// How often a template writes an argument; at least once, so that nothing goes uncounted.
pub fn mentions(template: &str, argument: usize) -> usize {
    let placeholder = [b'{', b'0' + argument.min(10) as u8, b'}'];
    template.as_bytes().windows(3).filter(|window| *window == placeholder).count().max(1)
}

/// Without the brackets that only made it safe as an operand.
pub fn unbracketed(sql: String) -> String {
    if !sql.starts_with('(') || sql.len() > 400 {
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

/// What a template's placeholders stand for, beside the arguments.
#[derive(Default)]
struct Clauses {
    distinct: &'static str,
    order: String,
    over: String,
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
        let field_name = |row: Option<&Type>, index: usize| {
            row.and_then(Type::fields).map_or(String::new(), |fields| fields[index].name.clone())
        };
        let sql = match op {
            Op::Literal(literal @ (Literal::Null | Literal::Integer(_))) => {
                dialect.cast(&dialect.literal(&literal), None, &ty, false)
            }
            Op::Literal(literal) | Op::Narrow(literal) => dialect.literal(&literal),
            Op::Call(signature) => planner.fill(signature, &values, &Clauses::default(), &ty)?,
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
            Op::Cast { or_null } => dialect.cast(&values[0], Some(operand_type()), &ty, or_null),
            Op::Array if values.is_empty() => dialect.empty_array(&ty),
            Op::Array => dialect.array(&values, &ty),
            Op::Row => dialect.row(&values, &ty),
            Op::Field(index) => dialect.field(&values[0], &field_name(Some(operand_type()), index)),
            Op::FieldOfEach(index) => {
                dialect.field_of_each(&values[0], &field_name(operand_type().element(), index))
            }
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
        let mut clauses =
            Clauses { distinct: if call.distinct { "DISTINCT " } else { "" }, ..Clauses::default() };
        if let Some(filter) = parts.filter {
            clauses.over = format!(" FILTER (WHERE {})", unbracketed(self.operand(filter)?));
        }
        // Engines refuse a literal as an aggregate's sort key.
        parts.order.retain(|(key, _)| {
            is_window || !matches!(self.planner().dag[*key].op, Op::Literal(_) | Op::Narrow(_))
        });
        let mut order = Vec::new();
        for (key, direction) in parts.order {
            order.push(dialect.sort_key(&self.operand(key)?, direction.descending, direction.nulls_first));
        }
        let order = (!order.is_empty()).then(|| format!("ORDER BY {}", order.join(", ")));
        if is_window {
            let keys = self.operands(&self.partition().into_iter().chain(parts.keys).collect::<Vec<_>>())?;
            let partition = (!keys.is_empty()).then(|| format!("PARTITION BY {}", keys.join(", ")));
            let frame = call.frame.as_ref().map(|frame| frame.spell(|literal| dialect.literal(literal)));
            clauses.over += &format!(
                " OVER ({})",
                [partition, order, frame].into_iter().flatten().collect::<Vec<_>>().join(" ")
            );
        } else {
            clauses.order = order.map_or(String::new(), |order| format!(" {order}"));
        }
        let planner = self.planner();
        let sql = planner.fill(call.signature, &arguments, &clauses, &planner.dag[id].ty)?;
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

    fn fill(
        &self,
        signature: &Signature,
        arguments: &[String],
        clauses: &Clauses,
        ty: &Type,
    ) -> Checked<String> {
        let Some(mut template) = self.dialect.translation(signature) else {
            let message = format!("{} has no {signature}", self.dialect.name());
            return Err(Fault::new(
                code::UNSUPPORTED,
                self.span,
                message,
                "use another function, or another backend",
            ));
        };
        let mut sql = String::new();
        while let Some((before, (placeholder, after))) =
            template.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            sql += before;
            match (placeholder, placeholder.parse().ok().and_then(|at: usize| arguments.get(at))) {
                (_, Some(argument)) => sql += argument,
                ("args", _) => sql.extend([clauses.distinct, &arguments.join(", "), &clauses.order]),
                ("rest", _) => sql += &arguments[1..].join(", "),
                ("distinct", _) => sql += clauses.distinct,
                ("order", _) => sql += &clauses.order,
                ("over", _) => sql += &clauses.over,
                ("type", _) => sql += &self.dialect.type_name(ty),
                ("json_type", _) => sql += &self.dialect.json_type(ty),
                (other, _) => sql.extend(["{", other, "}"]),
            }
            template = after;
        }
        Ok(sql + template)
    }
}
