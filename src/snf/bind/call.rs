//! Function, aggregate and window calls.

use sqlparser::ast;

use super::{Binder, direction, expression::unknown, refuse_any, same_name};
use crate::snf::{
    Refusal, Translated, functions,
    tree::{Call, Direction, Expr, Op},
};

pub fn scalar(name: &str, mut args: Vec<Expr>) -> Expr {
    let unit = match (name, args.as_slice()) {
        ("date_part" | "datepart", [Expr { op: Op::Literal(unit), .. }, _]) => unit.to_lowercase(),
        _ => String::new(),
    };
    match (name, unit.trim_matches('\'')) {
        (_, "epoch" | "isodow") => scalar(unit.trim_matches('\''), args.split_off(1)),
        (_, "doy") => scalar("dayofyear", args.split_off(1)),
        (_, "dow") => scalar("dayofweek", args.split_off(1)),
        ("dayofweek", _) => scalar("isodow", args).infix("%", Expr::literal(7)),
        _ if functions::scalar(name).is_some() => Expr::new(Op::Function(name.to_owned()), args),
        _ => unknown(format!("the function {name}"), args),
    }
}

impl Binder<'_> {
    pub(super) fn function(&mut self, function: &ast::Function) -> Translated<Expr> {
        let name = function.name.to_string().to_lowercase();
        let list = match &function.args {
            ast::FunctionArguments::List(list) => list,
            ast::FunctionArguments::None => return Ok(unknown(name.to_uppercase(), Vec::new())),
            ast::FunctionArguments::Subquery(_) => {
                return Err(Refusal::construct(format!("{name} of a subquery")));
            }
        };
        let is_aggregate = functions::aggregate(&name).is_some() || name == "count_if";
        let having_keys = self.scope().having_keys.take_if(|_| is_aggregate);
        let mut call = Call::new(&name, []);
        call.distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        for arg in &list.args {
            match arg {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(arg)) => call.args.push(self.expr(arg)?),
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard) if name == "count" => {}
                other => return Err(Refusal::construct(format!("the argument {other}"))),
            }
        }
        for clause in &list.clauses {
            match clause {
                ast::FunctionArgumentClause::OrderBy(keys) if function.over.is_none() => {
                    call.order = self.sort_keys(keys)?;
                }
                other => return Err(Refusal::construct(format!("`{other}` inside {name}"))),
            }
        }
        refuse_any(&[
            (!function.within_group.is_empty(), "WITHIN GROUP"),
            (function.null_treatment.is_some(), "IGNORE NULLS"),
        ])?;
        call.filter = self.conditions(function.filter.as_deref())?;
        if is_aggregate {
            self.scope().having_keys = having_keys;
        }
        if let (true, [condition]) = (name == "count_if", call.args.as_slice()) {
            // Like a sum, it is NULL over no rows.
            let one_or_zero =
                Expr::new(Op::Cast { to: "INTEGER".to_owned(), or_null: false }, [condition.clone()]);
            (call.name, call.args) = ("sum".to_owned(), vec![one_or_zero]);
        }
        match &function.over {
            Some(over) if functions::window(&call.name).is_some() => self.window(over, &mut call)?,
            None if is_aggregate => {}
            None => return Ok(scalar(&name, call.args)),
            Some(_) => return Ok(unknown(format!("the window function {name}"), call.args)),
        }
        Ok(call.into())
    }

    fn sort_keys(&mut self, keys: &[ast::OrderByExpr]) -> Translated<Vec<(Expr, Direction)>> {
        keys.iter().map(|key| Ok((self.expr(&key.expr)?, direction(&key.options)?))).collect()
    }

    fn window(&mut self, over: &ast::WindowType, call: &mut Call<Expr>) -> Translated<()> {
        let (own, name) = match over {
            ast::WindowType::WindowSpec(spec) => (Some(spec.clone()), spec.window_name.as_ref()),
            ast::WindowType::NamedWindow(name) => (None, Some(name)),
        };
        let named = name.map(|name| {
            match self.scope().windows.iter().find(|window| same_name(&window.0.value, &name.value)) {
                Some(ast::NamedWindowDefinition(_, ast::NamedWindowExpr::WindowSpec(spec)))
                    if spec.window_name.is_none() =>
                {
                    Ok(spec.clone())
                }
                _ => Err(Refusal(format!("the window {name} is not spelled out in a WINDOW clause"))),
            }
        });
        let frame = call.frame.insert(String::new());
        for spec in named.transpose()?.into_iter().chain(own) {
            call.partition.extend(self.exprs(&spec.partition_by)?);
            call.order.extend(self.sort_keys(&spec.order_by)?);
            if let Some(ast::WindowFrame { units, start_bound, end_bound }) = &spec.window_frame {
                let end = end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow);
                *frame = format!("{units} BETWEEN {} AND {}", self.bound(start_bound)?, self.bound(end)?);
            }
        }
        Ok(())
    }

    fn bound(&mut self, bound: &ast::WindowFrameBound) -> Translated<String> {
        let (distance, side) = match bound {
            ast::WindowFrameBound::Preceding(Some(distance)) => (distance, "PRECEDING"),
            ast::WindowFrameBound::Following(Some(distance)) => (distance, "FOLLOWING"),
            other => return Ok(other.to_string()),
        };
        match self.expr(distance)?.op {
            Op::Literal(distance) => Ok(format!("{distance} {side}")),
            _ => Err(Refusal::construct("a window frame of computed size")),
        }
    }
}
