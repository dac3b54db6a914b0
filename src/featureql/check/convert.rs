//! Literals, and moving values between types.

use jiff::{Timestamp, civil, tz::TimeZone};

use super::Checker;
use crate::featureql::{
    Field, Literal, Span, Type,
    dag::{NodeId, Op},
    error::{Checked, Fault, code},
    functions::date_unit,
    types::Clash,
};

/// The literal in the spelling that every engine reads, and its type.
pub(super) fn checked_literal(literal: &Literal, span: Span) -> Checked<(Literal, Type)> {
    let invalid = |message: String, hint: &str| Fault::new(code::LITERAL, span, message, hint);
    let too_large =
        |ty: &str| invalid(format!("this number does not fit a {ty}"), "a DOUBLE holds up to 1.7e308");
    let temporal = |text: &str, ty: Type, example: &str| match temporal_literal(text, &ty) {
        Some(literal) => Ok((literal, ty)),
        None => {
            Err(invalid(format!("'{text}' is not a valid {ty}"), &format!("write it like {ty} '{example}'")))
        }
    };
    match literal {
        Literal::Null => Ok((Literal::Null, Type::Null)),
        Literal::Boolean(_) => Ok((literal.clone(), Type::Boolean)),
        Literal::Text(_) => Ok((literal.clone(), Type::Varchar)),
        Literal::Integer(digits) => match digits.parse::<i64>() {
            Ok(value) => Ok((Literal::Integer(value.to_string()), Type::Bigint)),
            Err(_) => Err(too_large("BIGINT")),
        },
        Literal::Decimal(digits) if digits.len() > 39 => Err(too_large("DECIMAL")),
        Literal::Decimal(_) => Ok((literal.clone(), Type::Decimal(None))),
        Literal::Double(digits) if digits.parse().is_ok_and(f64::is_finite) => {
            Ok((literal.clone(), Type::Double))
        }
        Literal::Double(_) => Err(too_large("DOUBLE")),
        Literal::Date(text) => temporal(text, Type::Date, "2024-01-31"),
        Literal::Timestamp(text) => temporal(text, Type::Timestamp, "2024-01-31 13:45:00"),
        Literal::Interval(text) => temporal(text, Type::Interval, "2 days 3 hours"),
    }
}

/// The date, time or interval that a text spells.
pub(super) fn temporal_literal(text: &str, ty: &Type) -> Option<Literal> {
    let text = text.trim();
    let starts_with_year = text.as_bytes().get(4) == Some(&b'-');
    match ty.base() {
        Type::Date if starts_with_year && text.len() == 10 => {
            Some(Literal::Date(text.parse::<civil::Date>().ok()?.to_string()))
        }
        Type::Timestamp if starts_with_year => {
            let in_utc = text.parse::<Timestamp>().map(|instant| TimeZone::UTC.to_datetime(instant));
            let time = in_utc.or_else(|_| text.parse::<civil::DateTime>()).ok()?;
            Some(Literal::Timestamp(format!("{} {}", time.date(), time.time())))
        }
        Type::Interval => {
            let words: Vec<&str> = text.split_whitespace().collect();
            let is_amount = |word: &str| {
                word.parse::<f64>().is_ok()
                    && word.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte))
            };
            let is_part = |part: &[&str]| match part {
                [amount, unit] => is_amount(amount) && date_unit(unit).is_some(),
                _ => part[0].contains(':') && part[0].parse::<civil::Time>().is_ok(),
            };
            (!words.is_empty() && words.chunks(2).all(is_part)).then(|| Literal::Interval(words.join(" ")))
        }
        _ => None,
    }
}

pub(super) fn entity_clash(left: &str, right: &str, span: Span) -> Fault {
    let message = format!("a key of {left} does not go with a key of {right}");
    let hint =
        format!("use a feature that is a key of {left}; if this is meant, cast one, as in `KEY::BIGINT`");
    Fault::new(code::ENTITY, span, message, hint)
}

fn can_cast(from: &Type, to: &Type) -> bool {
    let is_number = |ty: &Type| ty.is_numeric() || *ty == Type::Boolean;
    match (from.base(), to.base()) {
        (Type::Null, _) | (_, Type::Varchar) => true,
        (Type::Array(from), Type::Array(to)) => can_cast(from, to),
        (Type::Row(from), Type::Row(to)) => {
            from.len() == to.len() && from.iter().zip(to.iter()).all(|(from, to)| can_cast(&from.ty, &to.ty))
        }
        (Type::Varchar, to) => !to.is_nested(),
        (Type::Date | Type::Timestamp, Type::Date | Type::Timestamp) => true,
        (from, to) => from == to || is_number(from) && is_number(to),
    }
}

/// Engines cast rows by name, FeatureQL by position: they agree only when the names do.
fn names_agree(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Array(from), Type::Array(to)) => names_agree(from, to),
        (Type::Row(from), Type::Row(to)) => from
            .iter()
            .zip(to.iter())
            .all(|(from, to)| from.is_named(&to.name) && names_agree(&from.ty, &to.ty)),
        _ => true,
    }
}

fn holds_open_decimal(ty: &Type) -> bool {
    match ty.base() {
        Type::Array(element) => holds_open_decimal(element),
        Type::Row(fields) => fields.iter().any(|field| holds_open_decimal(&field.ty)),
        other => *other == Type::Decimal(None),
    }
}

/// A column is cast to its type, and a cast to a bare DECIMAL would round it to three places.
pub(super) fn check_column_type(name: &str, ty: &Type, span: Span) -> Checked<()> {
    if !holds_open_decimal(ty) {
        return Ok(());
    }
    let message = format!("{name} is read from a column, so its DECIMAL needs its digits");
    Err(Fault::new(code::TYPE, span, message, "declare it as the source does, such as DECIMAL(12,2)"))
}

/// The type without the digits of its decimals.
fn with_open_decimals(ty: &Type) -> Type {
    let field = |field: &Field| Field { name: field.name.clone(), ty: with_open_decimals(&field.ty) };
    match ty.base() {
        Type::Array(element) => Type::array(with_open_decimals(element)),
        Type::Row(fields) => Type::Row(fields.iter().map(field).collect()),
        Type::Decimal(_) => Type::Decimal(None),
        other => other.clone(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Conversion {
    /// Beside other values, where the engine finds the common type of numbers itself.
    Implicit,
    /// Into an input.
    Assigned,
    Cast {
        or_null: bool,
    },
}

impl Checker<'_> {
    pub(super) fn text_literal(&self, node: NodeId) -> Option<&str> {
        match &self.dag[node].op {
            Op::Literal(Literal::Text(text)) => Some(text),
            _ => None,
        }
    }

    /// The type that holds `start` and all the values. Quoted text stands for a time beside one.
    pub(super) fn unify(&self, start: Type, values: &[NodeId]) -> Result<Type, (Clash, Type, Type)> {
        let unify = |so_far: Type, ty: &Type| so_far.unify(ty).map_err(|clash| (clash, so_far, ty.clone()));
        let mut typed = values.iter().filter(|&&node| self.text_literal(node).is_none());
        let ty = typed.try_fold(start, |so_far, &node| unify(so_far, &self.dag[node].ty))?;
        values.iter().filter_map(|&node| self.text_literal(node)).try_fold(ty, |so_far, text| {
            match so_far.base() {
                Type::Date if text.trim().len() > 10 => Ok(Type::Timestamp),
                Type::Date | Type::Timestamp | Type::Interval => Ok(so_far),
                _ => unify(so_far, &Type::Varchar),
            }
        })
    }

    pub(super) fn common_type(&self, values: &[NodeId], span: Span, what: &str) -> Checked<Type> {
        self.unify(Type::Null, values).map_err(|(clash, left, right)| match clash {
            Clash::Entities(left, right) => entity_clash(&left, &right, span),
            Clash::Types => {
                let message = format!("{what} must have one type, and these are {left} and {right}");
                Fault::new(code::TYPE, span, message, format!("cast one, as in `CAST(x AS {left})`"))
            }
        })
    }

    pub(super) fn make_alike(&mut self, values: &mut [NodeId], span: Span, what: &str) -> Checked<Type> {
        let ty = self.common_type(values, span, what)?;
        for value in values.iter_mut() {
            *value = self.widen(*value, &ty, span)?;
        }
        self.narrow_together(values, &ty);
        Ok(ty)
    }

    /// Among values of one type, a single BIGINT is enough to make the result one.
    pub(super) fn narrow_together(&mut self, values: &mut [NodeId], ty: &Type) {
        let is_integer = |node: &NodeId| matches!(self.dag[*node].op, Op::Literal(Literal::Integer(_)));
        let kept = usize::from(*ty.base() == Type::Bigint && values.iter().all(is_integer));
        for value in values.iter_mut().skip(kept) {
            *value = self.narrow(*value);
        }
    }

    pub(super) fn narrow(&mut self, node: NodeId) -> NodeId {
        match &self.dag[node].op {
            Op::Literal(integer @ Literal::Integer(_)) => {
                self.dag.add(Op::Narrow(integer.clone()), Vec::new(), Type::Bigint)
            }
            _ => node,
        }
    }

    /// The value, fit to stand beside others of a type that it unifies to.
    pub(super) fn widen(&mut self, node: NodeId, to: &Type, span: Span) -> Checked<NodeId> {
        self.convert(node, to, Conversion::Implicit, span)
    }

    /// The value as that of an input, which must hold it without loss.
    pub(super) fn assign(&mut self, node: NodeId, input: NodeId, span: Span) -> Checked<NodeId> {
        let to = self.dag[input].ty.clone();
        self.check_assignable(node, &to, span).map_err(|fault| match self.dag.label(input) {
            Some(name) if fault.code == code::TYPE => {
                Fault { message: format!("{name} {}", fault.message), ..fault }
            }
            _ => fault,
        })?;
        self.convert(node, &to, Conversion::Assigned, span)
    }

    fn check_assignable(&self, node: NodeId, to: &Type, span: Span) -> Checked<()> {
        let value = &self.dag[node];
        if let (Op::Array, Some(element)) = (&value.op, to.element()) {
            return value.args.iter().try_for_each(|&arg| self.check_assignable(arg, element, span));
        }
        if let (Op::Row, Some(fields)) = (&value.op, to.fields().filter(|all| all.len() == value.args.len()))
        {
            let named_alike =
                value.ty.fields().into_iter().flat_map(|own| own.iter()).zip(fields.iter()).enumerate();
            if named_alike.into_iter().all(|(index, (own, field))| {
                own.is_named(&field.name) || own.name == Field::default_name(index)
            }) {
                let mut pairs = value.args.iter().zip(fields.iter());
                return pairs.try_for_each(|(&arg, field)| self.check_assignable(arg, &field.ty, span));
            }
        }
        match self.unify(to.clone(), &[node]) {
            Ok(wider) if with_open_decimals(&wider).stored_like(&with_open_decimals(to)) => Ok(()),
            Err((Clash::Entities(left, right), ..)) => Err(entity_clash(&left, &right, span)),
            _ => {
                let message = format!("takes {to}, and this is {}", value.ty);
                Err(Fault::new(code::TYPE, span, message, format!("cast it: `CAST(x AS {})`", to.base())))
            }
        }
    }

    pub(super) fn cast(&mut self, node: NodeId, to: &Type, or_null: bool, span: Span) -> Checked<NodeId> {
        let from = &self.dag[node].ty;
        if !can_cast(from, to) {
            let hint = match (from.base(), to.is_nested()) {
                (Type::Varchar, true) => "read JSON with JSON_PARSE_AS(text, TYPE '...')",
                _ => "numbers cast to numbers, times to times, and anything to and from VARCHAR",
            };
            return Err(Fault::new(code::TYPE, span, format!("{from} cannot be cast to {to}"), hint));
        }
        self.convert(node, to, Conversion::Cast { or_null }, span)
    }

    fn convert(&mut self, node: NodeId, to: &Type, how: Conversion, span: Span) -> Checked<NodeId> {
        let (from, is_cast) = (&self.dag[node].ty, matches!(how, Conversion::Cast { .. }));
        if (from == to && !(is_cast && holds_open_decimal(to))) || (!is_cast && from.stored_like(to)) {
            return Ok(node);
        }
        // A NULL beside rows has taken their field names, which must not stop it from taking others.
        if *from == Type::Null || self.dag[node].op == Op::Literal(Literal::Null) {
            return Ok(self.dag.literal(Literal::Null, to.clone()));
        }
        let keeps_number = match how {
            Conversion::Implicit => from.is_numeric() && to.is_numeric(),
            Conversion::Assigned => with_open_decimals(from).stored_like(to),
            Conversion::Cast { .. } => false,
        };
        if keeps_number {
            return Ok(node);
        }
        let spelled = self.text_literal(node).filter(|_| !is_cast).and_then(|text| match to.base() {
            Type::Date => Some(Literal::Date(text.to_owned())),
            Type::Timestamp => Some(Literal::Timestamp(text.to_owned())),
            Type::Interval => Some(Literal::Interval(text.to_owned())),
            _ => None,
        });
        if let Some(literal) = spelled {
            return Ok(self.dag.literal(checked_literal(&literal, span)?.0, to.clone()));
        }
        self.convert_parts(node, to, how, span)
    }

    fn convert_parts(&mut self, node: NodeId, to: &Type, how: Conversion, span: Span) -> Checked<NodeId> {
        let value = self.dag[node].clone();
        if let (Op::Array, Some(element)) = (&value.op, to.element()) {
            let elements = value.args.iter().map(|&arg| self.convert(arg, element, how, span));
            let elements = elements.collect::<Checked<_>>()?;
            return Ok(self.dag.add(Op::Array, elements, to.clone()));
        }
        let by_name = names_agree(&value.ty, to);
        if let Some(fields) = to.fields().filter(|_| value.op == Op::Row || !by_name) {
            let mut values = Vec::new();
            for (index, field) in fields.iter().enumerate() {
                let own = self.dag.field(node, index);
                values.push(self.convert(own, &field.ty, how, span)?);
            }
            let row = self.dag.add(Op::Row, values, to.clone());
            return self.null_with(node, row, span);
        }
        if !by_name {
            let message = format!("the fields of {} are not named like those of {to}", value.ty);
            return Err(Fault::new(code::TYPE, span, message, "rename them with TRANSFORM"));
        }
        Ok(match how {
            Conversion::Implicit if holds_open_decimal(to) => node,
            Conversion::Cast { or_null } => {
                let value = if value.ty.stored_like(to) { node } else { self.narrow(node) };
                self.dag.add(Op::Cast { or_null }, vec![value], to.clone())
            }
            _ => {
                let value = self.narrow(node);
                self.dag.add(Op::Cast { or_null: false }, vec![value], to.clone())
            }
        })
    }

    /// `value`, or NULL where `original` is.
    pub(super) fn null_with(&mut self, original: NodeId, value: NodeId, span: Span) -> Checked<NodeId> {
        if matches!(self.dag[original].op, Op::Row | Op::Array) {
            return Ok(value);
        }
        let present = self.apply("IS NOT NULL", vec![original], span)?;
        Ok(self.dag.add(Op::Case, vec![present, value], self.dag[value].ty.clone()))
    }
}
