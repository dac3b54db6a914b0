//! Expressions whose value depends on one row.

use super::{Checker, convert::checked_literal};
use crate::featureql::{
    Literal, Span, Type,
    dag::{NodeId, Op},
    error::{Checked, Fault, code},
    limits,
    syntax::ast::{Expr, ExprKind},
};

impl<'a> Checker<'a> {
    pub(super) fn expr(&mut self, expr: &'a Expr) -> Checked<NodeId> {
        let span = expr.span;
        self.spend(1, span)?;
        if self.depth == limits::DEPENDENCY_DEPTH {
            return Err(Fault::past_limit(
                span,
                limits::DEPENDENCY_DEPTH,
                "operations in one chain of features",
            ));
        }
        self.depth += 1;
        let node = limits::recurse(|| match &expr.kind {
            ExprKind::Name(name) => self.value_of(name),
            ExprKind::Infix(operator, operands) => self.infix(operator, operands, span),
            _ => self.compound(expr),
        });
        self.depth -= 1;
        let node = node?;
        if self.dag.facts(node).grains > limits::GRAINS {
            return Err(Fault::past_limit(span, limits::GRAINS, "aggregations inside one another"));
        }
        match self.dag[node].ty.extent() {
            (depth, _) if depth > limits::TYPE_DEPTH => {
                Err(Fault::past_limit(span, limits::TYPE_DEPTH, "levels in one type"))
            }
            (_, fields) if fields > limits::TYPE_FIELDS => {
                Err(Fault::past_limit(span, limits::TYPE_FIELDS, "fields in one type"))
            }
            (_, fields) => self.spend(fields / 16, span).map(|()| node),
        }
    }

    pub(super) fn exprs(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Checked<Vec<NodeId>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn condition(&mut self, expr: &'a Expr) -> Checked<NodeId> {
        let node = self.expr(expr)?;
        match self.dag[node].ty.base() {
            Type::Boolean | Type::Null => self.widen(node, &Type::Boolean, expr.span),
            other => {
                let message = format!("a condition must be BOOLEAN, and this is {other}");
                Err(Fault::new(code::TYPE, expr.span, message, "compare it with something, as in `X <> 0`"))
            }
        }
    }

    fn compound(&mut self, expr: &'a Expr) -> Checked<NodeId> {
        let span = expr.span;
        let misplaced = |what: &str, hint: &str| Err(Fault::new(code::MISPLACED, span, what, hint));
        match &expr.kind {
            ExprKind::Literal(literal) => self.literal(literal, span),
            ExprKind::Name(name) => self.value_of(name),
            ExprKind::Prefix(operator, operand) | ExprKind::Postfix(operator, operand) => {
                if let ("-", ExprKind::Literal(Literal::Integer(digits))) = (*operator, &operand.kind) {
                    return self.literal(&Literal::Integer(format!("-{digits}")), span);
                }
                let operand = self.expr(operand)?;
                self.apply(operator, vec![operand], span)
            }
            ExprKind::Infix(operator, operands) => self.infix(operator, operands, span),
            ExprKind::Rounded(operator, places, operands) => {
                let mut rounded = Vec::new();
                for operand in operands.iter() {
                    let arguments = vec![self.expr(operand)?, self.dag.integer(places)];
                    rounded.push(self.apply("ROUND", arguments, operand.span).map_err(|fault| Fault {
                        message: format!("`{operator}.{places}` compares only numbers"),
                        hint: format!("use plain `{operator}`"),
                        ..fault
                    })?);
                }
                self.apply(operator, rounded, span)
            }
            ExprKind::Between { negated, operands } => {
                let operands = self.exprs(operands.iter())?;
                let between = self.apply("BETWEEN", operands, span)?;
                self.negated_if(*negated, between, span)
            }
            ExprKind::Among { operator, value, list } => self.among(operator, value, list, span),
            ExprKind::Case { subject, branches, otherwise } => {
                self.case(subject.as_deref(), branches, otherwise.as_deref(), span)
            }
            ExprKind::Cast { value, to, or_null } => {
                let (value, to) = (self.expr(value)?, self.resolve_type(to)?);
                self.cast(value, &to, *or_null, span)
            }
            ExprKind::Array(elements) => {
                let elements = self.exprs(elements)?;
                self.array(elements, span)
            }
            ExprKind::Row(items) => self.row(items),
            ExprKind::Index(operands) => self.index(&operands[0], &operands[1], span),
            ExprKind::Call(call) => self.call(call, span),
            ExprKind::External(declared) => self.external(declared),
            ExprKind::Redis(keys, source) => self.redis(keys, source, span),
            ExprKind::Extend(extend) => self.extend(extend, span),
            ExprKind::Transform(rows, query) => self.transform(rows, query),
            ExprKind::Variant { target, replaced, with } => self.variant(target, replaced, with, span),
            ExprKind::Type(_) => {
                misplaced("a type is not a value", "TYPE '...' goes in JSON_PARSE_AS(text, TYPE '...')")
            }
            ExprKind::Bind(_) => misplaced("a binding is not a value", "write `FOR INPUT_NAME := BIND_...`"),
            ExprKind::Entity | ExprKind::Input(_) | ExprKind::Keyset(_) | ExprKind::Executor(_) => {
                misplaced("this needs a name of its own", "define it by itself, as in `ID := INPUT(BIGINT)`")
            }
        }
    }

    fn literal(&mut self, literal: &Literal, span: Span) -> Checked<NodeId> {
        let (literal, ty) = checked_literal(literal, span)?;
        Ok(self.dag.literal(literal, ty))
    }

    fn infix(&mut self, operator: &str, operands: &'a [Expr; 2], span: Span) -> Checked<NodeId> {
        let with_null =
            operands.iter().any(|operand| matches!(operand.kind, ExprKind::Literal(Literal::Null)));
        if with_null && matches!(operator, "=" | "<>") && self.at.stored_via.is_none() && self.at.variant == 0
        {
            let message = "a comparison with NULL is never true";
            self.warnings.push(Fault::new(
                code::NULL_COMPARISON,
                span,
                message,
                "write IS NULL or IS NOT NULL",
            ));
        }
        let arguments = vec![self.expr(&operands[0])?, self.expr(&operands[1])?];
        let node = self.apply(operator.trim_start_matches("NOT "), arguments, span)?;
        self.negated_if(operator.starts_with("NOT "), node, span)
    }

    fn negated_if(&mut self, negated: bool, node: NodeId, span: Span) -> Checked<NodeId> {
        if negated { self.apply("NOT", vec![node], span) } else { Ok(node) }
    }

    /// As in SQL, `x NOT LIKE ANY (a, b)` is `x NOT LIKE a OR x NOT LIKE b`.
    fn among(&mut self, operator: &str, value: &'a Expr, list: &'a [Expr], span: Span) -> Checked<NodeId> {
        let (value, list) = (self.expr(value)?, self.exprs(list)?);
        let negated = operator.starts_with("NOT ");
        let Some((test, quantifier)) = operator.trim_start_matches("NOT ").split_once(' ') else {
            let found = self.apply("IN", [vec![value], list].concat(), span)?;
            return self.negated_if(negated, found, span);
        };
        let mut tests = Vec::new();
        for pattern in list {
            let matches = self.apply(test, vec![value, pattern], span)?;
            tests.push(self.negated_if(negated, matches, span)?);
        }
        self.joined(if quantifier == "ANY" { "OR" } else { "AND" }, &tests, span)
    }

    /// One or more conditions as a balanced tree.
    pub(super) fn joined(&mut self, operator: &str, conditions: &[NodeId], span: Span) -> Checked<NodeId> {
        if let [only] = conditions {
            return Ok(*only);
        }
        let (left, right) = conditions.split_at(conditions.len() / 2);
        let halves = vec![self.joined(operator, left, span)?, self.joined(operator, right, span)?];
        self.apply(operator, halves, span)
    }

    fn case(
        &mut self,
        subject: Option<&'a Expr>,
        branches: &'a [(Expr, Expr)],
        otherwise: Option<&'a Expr>,
        span: Span,
    ) -> Checked<NodeId> {
        let subject = subject.map(|subject| self.expr(subject)).transpose()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for (when, result) in branches {
            conditions.push(match subject {
                Some(subject) => {
                    self.expr(when).and_then(|value| self.apply("=", vec![subject, value], when.span))?
                }
                None => self.condition(when)?,
            });
            results.push(self.expr(result)?);
        }
        results.extend(self.exprs(otherwise)?);
        let ty = self.make_alike(&mut results, span, "the results of CASE")?;
        let mut args: Vec<NodeId> =
            conditions.iter().zip(&results).flat_map(|(when, then)| [*when, *then]).collect();
        args.extend(results.get(conditions.len()));
        Ok(self.dag.add(Op::Case, args, ty))
    }

    pub(super) fn array(&mut self, mut elements: Vec<NodeId>, span: Span) -> Checked<NodeId> {
        let ty = self.make_alike(&mut elements, span, "the elements of an array")?;
        Ok(self.dag.add(Op::Array, elements, Type::array(ty)))
    }
}
