//! Operators, literals and calls, by precedence climbing.

use std::mem;

use super::{
    ast::{Bound, Call, Expr, ExprKind, Frame, Item, Literal, Over, precedence},
    lexer::{COMPARISONS, Kind},
    parser::Parser,
};
use crate::featureql::{
    Span,
    error::{Checked, Fault, code},
    functions::date_unit,
    limits,
};

const POSTFIX: [&str; 6] = ["IS NULL", "IS NOT NULL", "IS TRUE", "IS NOT TRUE", "IS FALSE", "IS NOT FALSE"];
const AMONG: [&str; 10] = [
    "IN",
    "NOT IN",
    "LIKE ANY",
    "LIKE ALL",
    "ILIKE ANY",
    "ILIKE ALL",
    "NOT LIKE ANY",
    "NOT LIKE ALL",
    "NOT ILIKE ANY",
    "NOT ILIKE ALL",
];
const INFIX: [&str; 16] = [
    "+",
    "-",
    "*",
    "/",
    "//",
    "%",
    "^",
    "||",
    "AND",
    "OR",
    "LIKE",
    "ILIKE",
    "NOT LIKE",
    "NOT ILIKE",
    "IS DISTINCT FROM",
    "IS NOT DISTINCT FROM",
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Checked<Expr> {
        self.tighter_than(0)
    }

    fn tighter_than(&mut self, floor: u8) -> Checked<Expr> {
        let first = self.peek().span;
        let sibling_height = mem::take(&mut self.height);
        let mut kind = self.nested(Self::operand)?;
        loop {
            self.height += 1;
            if self.height > limits::EXPRESSION_HEIGHT {
                let what = "operators in one expression";
                return Err(Fault::past_limit(self.peek().span, limits::EXPRESSION_HEIGHT, what));
            }
            let left = Expr { kind, span: self.since(first) };
            match self.next_operator() {
                Some((operator, strength)) if strength > floor => {
                    self.eat(operator);
                    kind = self.apply(operator, strength, left)?;
                }
                _ => {
                    self.height = self.height.max(sibling_height);
                    return Ok(left);
                }
            }
        }
    }

    fn next_operator(&self) -> Option<(&'static str, u8)> {
        if self.at(",") || self.at(")") {
            return None;
        }
        let find = |operators: &[&'static str], strength| {
            operators.iter().find(|operator| self.at(operator)).map(|operator| (*operator, strength))
        };
        find(&["[", ".", "::"], precedence::POSTFIX)
            .or_else(|| find(&AMONG, precedence::MEMBERSHIP))
            .or_else(|| find(&INFIX, 0).map(|(operator, _)| (operator, precedence::of_infix(operator))))
            .or_else(|| find(&COMPARISONS, precedence::COMPARISON))
            .or_else(|| find(&POSTFIX, precedence::IS))
            .or_else(|| find(&["BETWEEN", "NOT BETWEEN"], precedence::MEMBERSHIP))
    }

    fn apply(&mut self, operator: &'static str, strength: u8, left: Expr) -> Checked<ExprKind> {
        Ok(match operator {
            "[" => {
                let index = self.nested(Self::index)?;
                self.expect("]")?;
                ExprKind::Index(Box::new([left, index]))
            }
            "." if self.peek().kind == Kind::Word && self.is(1, "(") => {
                self.nested(|p| p.call(Some(left)))?
            }
            "." => {
                let hint = "take a field with square brackets: `row[field]`".to_owned();
                return Err(Fault { hint, ..self.unexpected("a function call") });
            }
            "::" => ExprKind::Cast { value: Box::new(left), to: self.type_expr()?, or_null: false },
            "BETWEEN" | "NOT BETWEEN" => {
                let low = self.tighter_than(strength)?;
                self.expect("AND")?;
                let operands = Box::new([left, low, self.tighter_than(strength)?]);
                ExprKind::Between { negated: operator != "BETWEEN", operands }
            }
            _ if POSTFIX.contains(&operator) => ExprKind::Postfix(operator, Box::new(left)),
            _ if AMONG.contains(&operator) => {
                let list = self.bracketed(|parser| parser.list(Self::expression))?;
                ExprKind::Among { operator, value: Box::new(left), list }
            }
            "==" => self.apply("=", strength, left)?,
            "!=" => self.apply("<>", strength, left)?,
            _ if self.peek().kind == Kind::Places => self.rounded(operator, left)?,
            _ => {
                let right = self.tighter_than(strength)?;
                if operator.ends_with("LIKE") && self.at("ESCAPE") {
                    return self.like_escape(operator, left, right);
                }
                ExprKind::Infix(operator, Box::new([left, right]))
            }
        })
    }

    fn rounded(&mut self, operator: &'static str, left: Expr) -> Checked<ExprKind> {
        let token = self.advance();
        let written = token.text;
        let hint =
            format!("`{operator}{written}` compares at that many decimal places; the number is 0{written}");
        let Some(places) = written[1..].parse().ok().filter(|places| *places <= 18) else {
            return Err(Fault::new(code::SYNTAX, token.span, "at most 18 decimal places compare", hint));
        };
        let operand = self.peek().span;
        let right = self
            .tighter_than(precedence::COMPARISON)
            .map_err(|fault| if fault.span == operand { Fault { hint, ..fault } } else { fault })?;
        Ok(ExprKind::Rounded(operator, places, Box::new([left, right])))
    }

    fn like_escape(&mut self, operator: &str, text: Expr, pattern: Expr) -> Checked<ExprKind> {
        let (first, keyword) = (text.span, self.advance().span);
        let arguments = vec![text, pattern, self.tighter_than(precedence::MEMBERSHIP)?];
        let kind = plain_call(&format!("{}_ESCAPE", operator.trim_start_matches("NOT ")), keyword, arguments);
        if operator.starts_with("NOT") {
            return Ok(ExprKind::Prefix("NOT", Box::new(Expr { kind, span: self.since(first) })));
        }
        Ok(kind)
    }

    /// A field may have a reserved word for its name.
    fn index(&mut self) -> Checked<Expr> {
        if self.is_word(0) && self.is(1, "]") && !self.at("NULL") {
            let name = self.field_name()?;
            return Ok(Expr { span: name.span, kind: ExprKind::Name(name) });
        }
        self.expression()
    }

    fn operand(&mut self) -> Checked<ExprKind> {
        if let Some(literal) = self.literal()? {
            return Ok(ExprKind::Literal(literal));
        }
        let token = self.peek();
        let openers = ["NOT", "-", "+", "(", "ARRAY [", "[", "CASE", "CURRENT_DATE", "CURRENT_TIMESTAMP"];
        Ok(match self.eat_any(&openers) {
            Some("NOT") => ExprKind::Prefix("NOT", Box::new(self.tighter_than(precedence::NOT)?)),
            Some(sign @ ("-" | "+")) => {
                ExprKind::Prefix(sign, Box::new(self.tighter_than(precedence::SIGN)?))
            }
            Some("(") => {
                let mut items = self.list(Self::expression)?;
                self.expect(")")?;
                let unnamed = |expr: Expr| Item { names: Vec::new(), span: expr.span, expr };
                match items.len() {
                    1 => items.remove(0).kind,
                    _ => ExprKind::Row(items.into_iter().map(unnamed).collect()),
                }
            }
            Some("ARRAY [" | "[") => {
                let elements = if self.at("]") { Vec::new() } else { self.list(Self::expression)? };
                self.expect("]")?;
                ExprKind::Array(elements)
            }
            Some("CASE") => self.case()?,
            Some(clock) => {
                self.eat("( )");
                plain_call(clock, token.span, Vec::new())
            }
            None if self.at("TYPE") && self.ahead(1).kind == Kind::Text => self.quoted_type()?,
            None if token.kind == Kind::Word
                && self.is(1, "(")
                && (self.name_length(0) > 0 || self.at("ARRAY")) =>
            {
                self.call(None)?
            }
            None if self.name_length(0) > 0 => ExprKind::Name(self.name()?),
            None => return Err(self.unexpected("an expression")),
        })
    }

    fn literal(&mut self) -> Checked<Option<Literal>> {
        let before_text = self.ahead(1).kind == Kind::Text;
        Ok(Some(match self.peek().kind {
            Kind::Integer => Literal::Integer(self.advance().text.to_owned()),
            Kind::Decimal => Literal::Decimal(self.advance().text.to_owned()),
            Kind::Double => Literal::Double(self.advance().text.to_owned()),
            Kind::Text => Literal::Text(self.text()?),
            _ if self.eat("NULL") => Literal::Null,
            _ if self.eat("TRUE") => Literal::Boolean(true),
            _ if self.eat("FALSE") => Literal::Boolean(false),
            _ if before_text && self.eat("DATE") => Literal::Date(self.text()?),
            _ if before_text && self.eat("TIMESTAMP") => Literal::Timestamp(self.text()?),
            _ if (before_text || self.ahead(1).kind == Kind::Integer) && self.eat("INTERVAL") => {
                let amount = if before_text { self.text()? } else { self.advance().text.to_owned() };
                match date_unit(self.peek().text) {
                    Some(_) => Literal::Interval(format!("{amount} {}", self.advance().text.to_lowercase())),
                    None => Literal::Interval(amount),
                }
            }
            _ => return Ok(None),
        }))
    }

    fn case(&mut self) -> Checked<ExprKind> {
        let subject = (!self.at("WHEN")).then(|| self.expression()).transpose()?.map(Box::new);
        let mut branches = Vec::new();
        while branches.is_empty() || self.at("WHEN") {
            self.expect("WHEN")?;
            let condition = self.expression()?;
            self.expect("THEN")?;
            branches.push((condition, self.expression()?));
        }
        let otherwise = self.eat("ELSE").then(|| self.expression()).transpose()?.map(Box::new);
        self.expect("END")?;
        Ok(ExprKind::Case { subject, branches, otherwise })
    }

    fn call(&mut self, mut receiver: Option<Expr>) -> Checked<ExprKind> {
        let token = self.advance();
        let name = token.text.to_uppercase();
        self.expect("(")?;
        if let Some(form) = self.special_form(&name, token.span, &mut receiver)? {
            self.expect(")")?;
            return Ok(form);
        }
        let mut call = Call { name, name_span: token.span, method: receiver.is_some(), ..Call::default() };
        call.arguments.extend(receiver);
        call.distinct = self.eat("DISTINCT");
        call.star = self.eat("*");
        if !call.star && !self.at(")") && !self.at("ORDER BY") {
            call.arguments.extend(self.list(Self::expression)?);
        }
        if call.name == "SUBSTRING" {
            for keyword in ["FROM", "FOR"] {
                call.arguments.extend(self.eat(keyword).then(|| self.expression()).transpose()?);
            }
        }
        if call.name == "RELATED" && self.eat("FOR") {
            call.children = self.list(Self::name)?;
        }
        call.order = self.order_by()?;
        self.expect(")")?;
        call.filter = self.predicate_after("FILTER")?;
        call.within = self.predicate_after("WITHIN")?;
        if self.eat("OVER") {
            call.over = Some(self.bracketed(Self::over)?);
        } else if self.eat("GROUP BY") {
            call.group = self.group_keys()?;
        }
        Ok(ExprKind::Call(Box::new(call)))
    }

    fn predicate_after(&mut self, keyword: &str) -> Checked<Option<Expr>> {
        let predicate = |parser: &mut Self| parser.expect("WHERE").and_then(|()| parser.expression());
        self.eat(keyword).then(|| self.bracketed(predicate)).transpose()
    }

    /// After the first key only names continue the list, since the commas may be the query's own.
    fn group_keys(&mut self) -> Checked<Vec<Expr>> {
        if self.at("(") {
            return self.bracketed(|parser| parser.list(Self::expression));
        }
        let mut keys = vec![self.tighter_than(precedence::SIGN)?];
        loop {
            let after = 1 + self.name_length(1);
            let is_key = after > 1
                && !["(", ".", ":="].iter().any(|next| self.is(after, next))
                && !matches!(self.ahead(after).kind, Kind::Text | Kind::Integer);
            if !(is_key && self.eat(",")) {
                return Ok(keys);
            }
            keys.push(self.tighter_than(precedence::SIGN)?);
        }
    }

    fn over(&mut self) -> Checked<Over> {
        let mut over = Over::default();
        if self.eat("PARTITION BY") {
            over.partition = self.list(Self::expression)?;
        }
        over.order = self.order_by()?;
        if let Some(unit) = self.eat_any(&["ROWS", "RANGE", "GROUPS"]) {
            let between = self.eat("BETWEEN");
            let start = self.bound()?;
            let end = if between { self.expect("AND").and_then(|()| self.bound())? } else { Bound::Current };
            over.frame = Some(Frame { unit, start, end });
        }
        Ok(over)
    }

    fn bound(&mut self) -> Checked<Bound> {
        if self.eat("CURRENT ROW") {
            return Ok(Bound::Current);
        }
        let mut distance = None;
        if !self.eat("UNBOUNDED") {
            let expected = "a number, an interval, `UNBOUNDED` or `CURRENT ROW`";
            distance = Some(self.literal()?.ok_or_else(|| self.unexpected(expected))?);
        }
        match self.eat_any(&["PRECEDING", "FOLLOWING"]) {
            Some("PRECEDING") => Ok(Bound::Preceding(distance)),
            Some(_) => Ok(Bound::Following(distance)),
            None => Err(self.unexpected("`PRECEDING` or `FOLLOWING`")),
        }
    }
}

pub(super) fn plain_call(name: &str, name_span: Span, arguments: Vec<Expr>) -> ExprKind {
    ExprKind::Call(Box::new(Call { name: name.to_owned(), name_span, arguments, ..Call::default() }))
}
