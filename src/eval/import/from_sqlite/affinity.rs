//! SQLite's conversions between text and numbers, spelled out as casts.

use std::ops::ControlFlow::Continue;

use sqlparser::ast::{BinaryOperator as Operator, Expr, Value};

use super::{Class, Flow, Rewriter, aggregate, parse};

#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub class: Class,
    holds: Class,
    /// Only a column has an affinity, which converts what it is compared with.
    is_column: bool,
}

impl Rewriter<'_> {
    pub(super) fn kind(&self, expr: &Expr) -> Option<Kind> {
        let value = |class| Some(Kind { class, holds: Class::Text, is_column: false });
        if let Some((.., column)) = self.scopes.iter().rev().find_map(|scope| scope.find(expr)) {
            return column.map(|column| Kind { class: column.class, holds: column.holds, is_column: true });
        }
        match (expr, aggregate(expr)) {
            (_, Some((name, argument))) => match name.as_str() {
                "count" => value(Class::Integer),
                "avg" | "total" => value(Class::Real),
                _ => Some(Kind { is_column: false, ..self.kind(argument?)? }),
            },
            (Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. }, _) => self.kind(inner),
            (Expr::Subquery(query), _) => self.subqueries.get(&query.to_string()).copied(),
            (Expr::Cast { data_type, .. }, _) => value(
                [Class::Integer, Class::Real, Class::Text]
                    .into_iter()
                    .find(|class| class.sql_type() == data_type.to_string())?,
            ),
            (Expr::Value(literal), _) => match &literal.value {
                Value::Number(digits, _) => {
                    value(if digits.parse::<i64>().is_ok() { Class::Integer } else { Class::Real })
                }
                Value::SingleQuotedString(_) => value(Class::Text),
                _ => None,
            },
            (Expr::BinaryOp { op: Operator::StringConcat, .. }, _) => value(Class::Text),
            (Expr::BinaryOp { left, right, .. }, _) => {
                let whole = [self.kind(left)?.class, self.kind(right)?.class] == [Class::Integer; 2];
                value(if whole { Class::Integer } else { Class::Real })
            }
            _ => None,
        }
    }

    /// In arithmetic, a text is the number that it starts with, or 0.
    pub(super) fn as_number(&self, expr: &mut Expr) -> Flow {
        *expr = match self.kind(expr).filter(|kind| kind.class == Class::Text).map(|kind| kind.holds) {
            None => return Continue(()),
            Some(Class::Text) => parse(format!(
                r"CAST(COALESCE(NULLIF(regexp_extract({expr}, '^\s*([-+]?(\d+\.?\d*|\.\d+))', 1), ''), CASE WHEN {expr} IS NOT NULL THEN '0' END) AS DOUBLE)"
            ))?,
            Some(class) => parse(format!("CAST({expr} AS {})", class.sql_type()))?,
        };
        Continue(())
    }

    /// Converts `expr` if SQLite would when comparing it with something of the kind `other`: a numeric column
    /// makes a number of text, and otherwise a text column makes text of a number.
    pub(super) fn align(&self, expr: &mut Expr, other: Option<Kind>) -> Flow {
        let Some((own, other)) = self.kind(expr).zip(other).filter(|(_, other)| other.is_column) else {
            return Continue(());
        };
        let literal = if let Expr::Value(literal) = expr { Some(literal.value.clone()) } else { None };
        *expr = match (own.class == Class::Text, other.class == Class::Text, literal) {
            (true, false, Some(Value::SingleQuotedString(text)))
                if text.parse::<f64>().is_ok_and(f64::is_finite) =>
            {
                parse(text)?
            }
            (true, false, None) if own.holds != Class::Text => {
                parse(format!("CAST({expr} AS {})", own.holds.sql_type()))?
            }
            (true, false, None) => parse(format!("TRY_CAST({expr} AS DOUBLE)"))?,
            // Any other text is greater than every number.
            (true, false, Some(_)) => parse("CAST('infinity' AS DOUBLE)".to_owned())?,
            (false, true, Some(Value::Number(digits, _))) => Expr::value(Value::SingleQuotedString(digits)),
            (false, true, None) if !own.is_column => parse(format!("CAST({expr} AS VARCHAR)"))?,
            _ => return Continue(()),
        };
        Continue(())
    }

    pub(super) fn rewrite_operator(&self, left: &mut Expr, op: &mut Operator, right: &mut Expr) -> Flow {
        use Operator::*;
        match op {
            Eq | NotEq | Lt | LtEq | Gt | GtEq => {
                let kinds = (self.kind(left), self.kind(right));
                self.align(left, kinds.1)?;
                self.align(right, kinds.0)
            }
            Plus | Minus | Multiply | Divide | Modulo => {
                self.as_number(left)?;
                self.as_number(right)?;
                let is_whole = |expr: &Expr| self.kind(expr).is_some_and(|kind| kind.class == Class::Integer);
                if *op == Divide {
                    *op = if is_whole(left) && is_whole(right) { DuckIntegerDivide } else { Divide };
                    if !right.to_string().parse::<f64>().is_ok_and(|divisor| divisor != 0.0) {
                        *right = parse(format!("NULLIF({right}, 0)"))?;
                    }
                }
                Continue(())
            }
            _ => Continue(()),
        }
    }
}
