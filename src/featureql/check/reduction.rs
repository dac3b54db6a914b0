//! Aggregate and window calls.

use super::{Checker, call::Fitted, convert::checked_literal};
use crate::featureql::{
    Function, FunctionKind, Literal, Span, Type,
    dag::{NodeId, Op, Parts, Reduction},
    error::{Checked, Fault, code},
    syntax::ast::{Bound, Call, Direction, Frame, Over, SortKey},
};

impl<'a> Checker<'a> {
    pub(super) fn reduction(
        &mut self,
        function: &'static Function,
        call: &'a Call,
        span: Span,
    ) -> Checked<NodeId> {
        check_clauses(function, call, span)?;
        let arguments = self.exprs(&call.arguments)?;
        let Fitted { signature, arguments, ty } = self.fit(function, arguments, span)?;
        let filter = call.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        let mut parts = Parts { arguments, filter, anchor: self.row_place(), ..Parts::default() };
        let reduction = Reduction { distinct: call.distinct, ..Reduction::plain(signature) };
        if let Some(over) = &call.over {
            return self.window(function, call, over, (reduction, parts, ty), span);
        }
        parts.keys = self.exprs(&call.group)?;
        parts.order = self.sort_keys(&call.order)?;
        if call.distinct && parts.order.iter().any(|(key, _)| !parts.arguments.contains(key)) {
            let message = "with DISTINCT, an aggregate can be ordered only by its argument";
            return Err(Fault::new(
                code::MISPLACED,
                span,
                message,
                "order by the argument, or drop DISTINCT",
            ));
        }
        if matches!(function.name, "ARRAY_AGG" | "STRING_AGG") {
            // Ties are broken too, so that the result is the same on every run.
            let value = parts.arguments[0];
            let by_place = parts.anchor.filter(|_| !call.distinct && self.dag.facts(value).level == 0);
            let last = by_place.unwrap_or(value);
            if parts.order.iter().all(|(key, _)| *key != last) {
                parts.order.push((last, Direction::default()));
            }
        } else {
            parts.order.clear();
        }
        Ok(self.dag.reduce(Op::Aggregate, reduction, parts, ty))
    }

    pub(super) fn sort_keys(&mut self, keys: &'a [SortKey]) -> Checked<Vec<(NodeId, Direction)>> {
        keys.iter().map(|key| Ok((self.expr(&key.expr)?, key.direction))).collect()
    }

    fn window(
        &mut self,
        function: &Function,
        call: &'a Call,
        over: &'a Over,
        (mut reduction, mut parts, ty): (Reduction, Parts, Type),
        span: Span,
    ) -> Checked<NodeId> {
        parts.keys = self.exprs(&over.partition)?;
        parts.order = self.sort_keys(&over.order)?;
        let of_elements =
            parts.arguments.iter().chain(&parts.keys).all(|&node| self.dag.facts(node).level == 0);
        if parts.order.is_empty()
            && of_elements
            && (function.kind == FunctionKind::Window || over.frame.is_some())
        {
            parts.order.extend(parts.anchor.map(|place| (place, Direction::default())));
        }
        reduction.frame = over.frame.as_ref().map(|frame| self.frame(frame, &parts, span)).transpose()?;
        let Some(within) = &call.within else { return Ok(self.dag.reduce(Op::Window, reduction, parts, ty)) };
        let condition = self.condition(within)?;
        let takes_part = self.apply("IS TRUE", vec![condition], span)?;
        parts.keys.push(takes_part);
        let window = self.dag.reduce(Op::Window, reduction, parts, ty.clone());
        Ok(self.dag.add(Op::Case, vec![takes_part, window], ty))
    }

    fn frame(&self, frame: &Frame, parts: &Parts, span: Span) -> Checked<Frame> {
        let invalid = |message: &str, hint: &str| Err(Fault::new(code::MISPLACED, span, message, hint));
        let side = |bound: &Bound| match bound {
            Bound::Preceding(_) => 0,
            Bound::Current => 1,
            Bound::Following(_) => 2,
        };
        let endless = frame.start == Bound::Following(None) || frame.end == Bound::Preceding(None);
        if endless || side(&frame.start) > side(&frame.end) {
            return invalid("this frame ends before it starts", "write BETWEEN n PRECEDING AND n FOLLOWING");
        }
        let mut frame = frame.clone();
        for bound in [&mut frame.start, &mut frame.end] {
            let (Bound::Preceding(Some(distance)) | Bound::Following(Some(distance))) = bound else {
                continue;
            };
            let (literal, ty) = checked_literal(distance, span)?;
            let fits = match (frame.unit, parts.order.as_slice()) {
                ("RANGE", [(key, _)]) => match self.dag[*key].ty.base() {
                    Type::Date | Type::Timestamp => ty == Type::Interval,
                    key => key.is_numeric() && ty.is_numeric(),
                },
                ("RANGE", _) => false,
                _ => matches!(literal, Literal::Integer(_)),
            };
            if !fits {
                let hint = "ROWS and GROUPS take whole numbers; RANGE takes one ORDER BY key, and a number for \
                    numbers or an INTERVAL for times";
                return invalid("this frame's distance does not fit", hint);
            }
            *distance = literal;
        }
        Ok(frame)
    }
}

fn check_clauses(function: &Function, call: &Call, span: Span) -> Checked<()> {
    let (name, is_window) = (&call.name, function.kind == FunctionKind::Window);
    let (message, hint) = if call.star && (function.name != "COUNT" || call.distinct || call.method) {
        (format!("{name} cannot take * here"), "only COUNT(*) does; name a feature".to_owned())
    } else if call.distinct && call.arguments.is_empty() {
        ("DISTINCT needs a value".to_owned(), "write COUNT(DISTINCT feature)".to_owned())
    } else if call.over.is_none() && (is_window || call.within.is_some()) {
        (format!("{name} needs a window here"), "add OVER (PARTITION BY ... ORDER BY ...)".to_owned())
    } else if is_window && (call.distinct || call.filter.is_some()) {
        (
            format!("{name} takes neither DISTINCT nor FILTER"),
            "limit its rows with WITHIN (WHERE ...)".to_owned(),
        )
    } else if call.over.is_some() && !call.order.is_empty() {
        ("a window is ordered in its OVER".to_owned(), "write OVER (ORDER BY ...)".to_owned())
    } else {
        return Ok(());
    };
    Err(Fault::new(code::MISPLACED, span, message, hint))
}
