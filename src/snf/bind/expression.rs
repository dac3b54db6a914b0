//! Names, literals and operators.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator as Binary, Expr as Sql};

use super::{Binder, Visible, refuse_any, same_name};
use crate::{
    snf::{
        MOST_DEPTH, MOST_OPERATIONS, Refusal, Translated,
        tree::{Expr, Op, Use},
    },
    text::{sql_string, suggest},
};

/// Each comparison, and the one that is true just when it is false.
const COMPARISONS: [(Binary, &str, &str); 6] = [
    (Binary::Eq, "=", "<>"),
    (Binary::NotEq, "<>", "="),
    (Binary::Lt, "<", ">="),
    (Binary::LtEq, "<=", ">"),
    (Binary::Gt, ">", "<="),
    (Binary::GtEq, ">=", "<"),
];

fn operator(op: &Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Plus => "+",
        Binary::Minus => "-",
        Binary::Multiply => "*",
        Binary::Divide => "/",
        Binary::DuckIntegerDivide => "//",
        Binary::Modulo => "%",
        Binary::StringConcat => "||",
        Binary::And => "AND",
        Binary::Or => "OR",
        _ => COMPARISONS.iter().find(|(own, ..)| own == op)?.1,
    })
}

/// Whether the parser may have grouped these operands otherwise than DuckDB does.
fn needs_brackets(op: &Binary, operands: [&Sql; 2]) -> bool {
    let is_sum_or_product = |op: &Binary| operator(op).is_some_and(|op| "+ - * // %".contains(op));
    operands.iter().any(|operand| match operand {
        Sql::BinaryOp { op: inner, .. } if *op == Binary::StringConcat => is_sum_or_product(inner),
        Sql::BinaryOp { op: Binary::StringConcat, .. } => is_sum_or_product(op),
        _ => false,
    })
}

pub fn unknown(what: impl Into<String>, args: Vec<Expr>) -> Expr {
    Expr::new(Op::Unknown(what.into()), args)
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &Sql) -> Translated<Expr> {
        self.depth += 1;
        self.size += 1;
        if self.depth > MOST_DEPTH {
            return Err(Refusal::limit(MOST_DEPTH, "operators inside one another"));
        }
        if self.size > MOST_OPERATIONS {
            return Err(Refusal::limit(MOST_OPERATIONS, "operations once its aliases are expanded"));
        }
        let bound = self.compound(expr)?;
        self.depth -= 1;
        Ok(bound)
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Sql>) -> Translated<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    fn apply<'e>(&mut self, op: Op, args: impl IntoIterator<Item = &'e Sql>) -> Translated<Expr> {
        Ok(Expr::new(op, self.exprs(args)?))
    }

    fn compound(&mut self, expr: &Sql) -> Translated<Expr> {
        let function = |name: &str| Op::Function(name.to_owned());
        let not_if = |negated: &bool, expr: Expr| if *negated { expr.negated() } else { expr };
        match expr {
            Sql::Identifier(name) => self.column(None, name),
            Sql::CompoundIdentifier(parts) if let [.., table, name] = parts.as_slice() => {
                self.column(Some(table), name)
            }
            Sql::Nested(inner) => self.expr(inner),
            Sql::Value(value) => Ok(literal(&value.value)),
            Sql::TypedString(typed) => {
                let (to, value) = (typed.data_type.to_string(), literal(&typed.value.value));
                Ok(match (to.as_str(), &value.op) {
                    ("DATE" | "TIMESTAMP", Op::Literal(text)) => Expr::literal(format!("{to} {text}")),
                    _ => Expr::new(Op::Cast { to, or_null: false }, [value]),
                })
            }
            Sql::Interval(interval) if interval.last_field.is_none() => self.interval(interval),
            Sql::IsNull(value) => self.apply(Op::Postfix("IS NULL"), [&**value]),
            Sql::IsNotNull(value) => self.apply(Op::Postfix("IS NOT NULL"), [&**value]),
            Sql::IsTrue(value) => self.apply(Op::Postfix("IS TRUE"), [&**value]),
            Sql::IsNotTrue(value) => self.apply(Op::Postfix("IS NOT TRUE"), [&**value]),
            Sql::IsFalse(value) => self.apply(Op::Postfix("IS FALSE"), [&**value]),
            Sql::IsNotFalse(value) => self.apply(Op::Postfix("IS NOT FALSE"), [&**value]),
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                let overreaches = matches!(**right, Sql::BinaryOp { op: Binary::And | Binary::Or, .. });
                refuse_any(&[(overreaches, "IS DISTINCT FROM before AND or OR without brackets")])?;
                let differs = matches!(expr, Sql::IsDistinctFrom(..));
                let op = if differs { "IS DISTINCT FROM" } else { "IS NOT DISTINCT FROM" };
                self.apply(Op::Infix(op), [&**left, right])
            }
            Sql::UnaryOp { op: ast::UnaryOperator::Not, expr } => Ok(self.expr(expr)?.negated()),
            Sql::UnaryOp { op: ast::UnaryOperator::Minus, expr } => self.apply(Op::Prefix("-"), [&**expr]),
            Sql::UnaryOp { op: ast::UnaryOperator::Plus, expr } => self.expr(expr),
            Sql::BinaryOp { left, op, right } => {
                let op = match operator(op) {
                    _ if needs_brackets(op, [left, right]) => {
                        Op::Unknown("|| beside arithmetic without brackets".to_owned())
                    }
                    Some(known) => Op::Infix(known),
                    None => Op::Unknown(format!("the operator {op}")),
                };
                self.apply(op, [&**left, right])
            }
            Sql::Between { expr, negated, low, high } => {
                Ok(not_if(negated, self.apply(Op::Between, [&**expr, low, high])?))
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let name = if matches!(expr, Sql::Like { .. }) { "LIKE" } else { "ILIKE" };
                let escaped = || function(&format!("{}_escape", name.to_lowercase()));
                let op = if escape_char.is_some() { escaped() } else { Op::Infix(name) };
                Ok(not_if(
                    negated,
                    self.apply(op, [&**text, pattern].into_iter().chain(escape_char.as_deref()))?,
                ))
            }
            Sql::In { expr, target: ast::InTarget::List(list), negated, .. } if !list.is_empty() => {
                Ok(not_if(negated, self.apply(Op::InList, [&**expr].into_iter().chain(list))?))
            }
            Sql::In { expr, target: ast::InTarget::Subquery(query), negated, .. } => {
                Ok(not_if(negated, self.subquery(Use::Any("="), query, Some(expr))?))
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right }
                if let Sql::Subquery(query) = &**right
                    && let Some((_, own, opposite)) =
                        COMPARISONS.iter().find(|(op, ..)| op == compare_op) =>
            {
                let all = matches!(expr, Sql::AllOp { .. });
                Ok(not_if(
                    &all,
                    self.subquery(Use::Any(if all { opposite } else { own }), query, Some(left))?,
                ))
            }
            Sql::Exists { subquery, negated } => {
                Ok(not_if(negated, self.subquery(Use::Exists, subquery, None)?))
            }
            Sql::Subquery(query) => self.subquery(Use::Scalar(0), query, None),
            Sql::Cast { kind, expr, data_type, format: None } => {
                let or_null = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                self.apply(Op::Cast { to: data_type.to_string(), or_null }, [&**expr])
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let mut args = Vec::new();
                for branch in conditions {
                    args.push(match operand {
                        Some(subject) => self.apply(Op::Infix("="), [&**subject, &branch.condition])?,
                        None => self.expr(&branch.condition)?,
                    });
                    args.push(self.expr(&branch.result)?);
                }
                args.extend(self.exprs(else_result.as_deref())?);
                Ok(Expr::new(Op::Case, args))
            }
            Sql::Extract { field, expr, .. } => {
                let unit = Expr::literal(sql_string(field.to_string().to_lowercase().trim_matches('\'')));
                Ok(super::call::scalar("date_part", vec![unit, self.expr(expr)?]))
            }
            Sql::Ceil { expr: value, field } | Sql::Floor { expr: value, field }
                if *field == ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime) =>
            {
                self.apply(
                    function(if matches!(expr, Sql::Ceil { .. }) { "ceil" } else { "floor" }),
                    [&**value],
                )
            }
            Sql::Position { expr, r#in } => self.apply(function("strpos"), [&**r#in, expr]),
            Sql::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.apply(function("substr"), [&**expr, from].into_iter().chain(substring_for.as_deref()))
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.apply(function(name), [&**expr].into_iter().chain(characters))
            }
            Sql::Function(call) => self.function(call),
            other => {
                let is_query = |part: &Sql| match part {
                    Sql::Subquery(_)
                    | Sql::Exists { .. }
                    | Sql::In { target: ast::InTarget::Subquery(_), .. } => ControlFlow::Break(()),
                    _ => ControlFlow::Continue(()),
                };
                let what = format!("the expression `{other}`");
                refuse_any(&[(ast::visit_expressions(other, is_query).is_break(), &what)])?;
                Ok(unknown(what, Vec::new()))
            }
        }
    }

    fn interval(&mut self, interval: &ast::Interval) -> Translated<Expr> {
        let unit =
            interval.leading_field.as_ref().map(|unit| format!(" {}", unit.to_string().to_lowercase()));
        let of = |amount: &str| {
            Expr::literal(format!("INTERVAL '{amount}{}'", unit.as_deref().unwrap_or_default()))
        };
        let amount = self.expr(&interval.value)?;
        Ok(match &amount.op {
            // DuckDB cuts a fraction off before a unit.
            Op::Literal(text) if unit.is_some() && text.contains('.') => {
                unknown("a fractional INTERVAL", Vec::new())
            }
            Op::Literal(text) => of(text.trim_matches('\'')),
            _ => of("1").infix("*", amount),
        })
    }

    fn subquery(&mut self, how: Use, query: &ast::Query, compared: Option<&Sql>) -> Translated<Expr> {
        let (args, block) = (self.exprs(compared)?, self.block(query)?);
        refuse_any(&[(
            how != Use::Exists && block.outputs.len() != 1,
            "a subquery of several columns as a value",
        )])?;
        Ok(Expr::new(Op::Subquery(how, Box::new(block)), args))
    }

    fn column(&mut self, table: Option<&ast::Ident>, name: &ast::Ident) -> Translated<Expr> {
        let line = name.span.start.line;
        let is_meant = |column: &&Visible| {
            same_name(&column.name, &name.value)
                && table.map_or(!column.merged, |table| same_name(&table.value, &column.table))
        };
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            let columns: Vec<&Visible> = scope.columns.iter().filter(is_meant).collect();
            let alias = scope.aliases.iter().rfind(|(own, _)| table.is_none() && same_name(own, &name.value));
            let is_ungrouped = |keys: &Vec<Expr>| columns.iter().all(|column| !keys.contains(&column.value));
            let value = match (columns.as_slice(), alias) {
                ([], None) => continue,
                ([], Some((_, value))) => value,
                (_, Some((_, value))) if scope.having_keys.as_ref().is_some_and(is_ungrouped) => value,
                ([column], _) => &column.value,
                _ => return Err(Refusal(format!("line {line}: more than one table has the column {name}"))),
            };
            let is_outer = depth + 1 < self.scopes.len();
            refuse_any(&[
                (depth < self.floor, "a lateral subquery in FROM"),
                (
                    is_outer && value.has(|part| matches!(part.op, Op::Call(_))),
                    "an outer aggregate in a subquery",
                ),
            ])?;
            self.size += value.nodes().len();
            return Ok(value.clone());
        }
        let known = self.scopes.iter().flat_map(|scope| &scope.columns).map(|column| column.name.as_str());
        let table = table.map(|table| format!("{table}.")).unwrap_or_default();
        Err(Refusal(format!("line {line}: no column is named {table}{name}{}", suggest(&name.value, known))))
    }
}

fn literal(value: &ast::Value) -> Expr {
    match value {
        ast::Value::Number(digits, _) if digits.starts_with('.') => Expr::literal(format!("0{digits}")),
        ast::Value::Number(digits, _) => Expr::literal(digits.replace('_', "")),
        ast::Value::SingleQuotedString(text) => Expr::literal(sql_string(text)),
        ast::Value::Boolean(truth) => Expr::literal(if *truth { "TRUE" } else { "FALSE" }),
        ast::Value::Null => Expr::literal("NULL"),
        other => unknown(format!("the literal {other}"), Vec::new()),
    }
}
