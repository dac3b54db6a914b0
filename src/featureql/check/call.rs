//! Calls: choosing the signature that fits.

use super::{
    Checker,
    convert::{entity_clash, temporal_literal},
};
use crate::featureql::{
    Function, FunctionKind, Literal, Signature, Span, Type,
    dag::{NodeId, Op},
    error::{Checked, Fault, code, near_names},
    function, functions,
    functions::{DATE_UNITS, Parameter, Pattern, date_unit},
    syntax::ast::{Call, Expr, ExprKind},
    types::Clash,
};

/// Names that are called like functions and are not in the table.
const FORMS: [&str; 18] = [
    "BIND_COLUMNS",
    "BIND_KEYSET",
    "BIND_SQL",
    "BIND_VALUE",
    "BIND_VALUES",
    "CAST",
    "ENTITY",
    "EXTEND",
    "EXTERNAL_COLUMNS",
    "EXTERNAL_REDIS",
    "INPUT",
    "KEYSET",
    "RELATED",
    "SOURCE_JDBC",
    "SOURCE_REDIS",
    "TRANSFORM",
    "TRY_CAST",
    "VARIANT",
];

/// A signature with its arguments converted for it.
pub(super) struct Fitted {
    pub signature: &'static Signature,
    pub arguments: Vec<NodeId>,
    pub ty: Type,
}

fn parameter(signature: &Signature, index: usize) -> &Parameter {
    &signature.parameters[index.min(signature.parameters.len() - 1)]
}

fn is_variable(pattern: &Pattern) -> bool {
    matches!(pattern, Pattern::Same | Pattern::SameNumber)
}

fn instantiate(pattern: &Pattern, variable: &Type) -> Type {
    match pattern {
        Pattern::Exactly(ty) => ty.clone(),
        Pattern::Array(element) => Type::array(instantiate(element, variable)),
        _ => variable.clone(),
    }
}

/// Matches a type that is not left to [`Checker::unify`], adding what it says about `T` or `N`.
fn match_type(pattern: &Pattern, ty: &Type, variable: &mut Type) -> Result<(), Clash> {
    match (pattern, ty.base()) {
        (Pattern::Any, _) | (_, Type::Null) => {}
        (Pattern::Exactly(wanted), ty) if wanted == ty => {}
        (Pattern::Array(element), Type::Array(ty)) => match_type(element, ty, variable)?,
        (Pattern::Same, _) => *variable = variable.unify(ty)?,
        (Pattern::SameNumber, Type::Decimal(_)) => *variable = variable.unify(&Type::Decimal(None))?,
        (Pattern::SameNumber, number) if number.is_numeric() => *variable = variable.unify(number)?,
        _ => return Err(Clash::Types),
    }
    Ok(())
}

impl<'a> Checker<'a> {
    pub(super) fn call(&mut self, call: &'a Call, span: Span) -> Checked<NodeId> {
        let found = function(&call.name).filter(|function| function.kind != FunctionKind::Operator);
        if let Some(function) = found.filter(|function| function.kind != FunctionKind::Scalar) {
            return self.reduction(function, call, span);
        }
        let is_lineage = matches!(call.name.as_str(), "IS_DOWNSTREAM_OF" | "IS_UPSTREAM_OF");
        if found.is_none() && call.name != "RELATED" && !is_lineage {
            let known =
                functions().flat_map(|function| function.aliases.iter().chain([&function.name])).copied();
            let hint = match near_names(&call.name, known.chain(FORMS), "") {
                near if near.starts_with("did you mean") => near,
                _ => "`rowmake docs functions` lists them".to_owned(),
            };
            let message = format!("no function is named {}", call.name);
            return Err(Fault::new(code::UNKNOWN_FUNCTION, call.name_span, message, hint));
        }
        let has_clause = call.filter.is_some() || call.within.is_some() || call.over.is_some();
        if has_clause || call.distinct || call.star || !call.order.is_empty() || !call.group.is_empty() {
            let hint = "DISTINCT, *, ORDER BY, FILTER, GROUP BY and OVER go with an aggregate itself, as in \
                `ROUND((SUM(X) GROUP BY K), 2)`";
            return Err(Fault::new(
                code::MISPLACED,
                span,
                format!("{} is not an aggregate", call.name),
                hint,
            ));
        }
        match (call.name.as_str(), call.arguments.as_slice()) {
            ("RELATED", arguments) => self.related(arguments, &call.children, span),
            _ if is_lineage => self.lineage(call, span),
            ("TYPEOF", [value]) => {
                let value = self.expr(value)?;
                Ok(self.dag.text(self.dag[value].ty.to_string()))
            }
            ("JSON_PARSE_AS", [json, Expr { kind: ExprKind::Type(ty), .. }]) => {
                let (json, ty) = (self.expr(json)?, self.resolve_type(ty)?);
                let arguments = vec![json, self.dag.literal(Literal::Null, ty)];
                self.apply(&call.name, arguments, span)
            }
            ("JSON_PARSE_AS", _) => {
                let hint = "write JSON_PARSE_AS(text, TYPE 'ROW(a BIGINT)')";
                Err(Fault::new(code::TYPE, span, "JSON_PARSE_AS takes a text and a type", hint))
            }
            (name, arguments) => {
                self.exprs(arguments).and_then(|arguments| self.apply(name, arguments, span))
            }
        }
    }

    /// Calls a scalar function or operator of the table.
    pub(super) fn apply(&mut self, name: &str, arguments: Vec<NodeId>, span: Span) -> Checked<NodeId> {
        let Fitted { signature, arguments, ty } = self.fit_named(name, arguments, span)?;
        Ok(self.dag.add(Op::Call(signature), arguments, ty))
    }

    pub(super) fn fit_named(&mut self, name: &str, arguments: Vec<NodeId>, span: Span) -> Checked<Fitted> {
        let unknown = || Fault::new(code::UNKNOWN_FUNCTION, span, format!("no function is named {name}"), "");
        self.fit(function(name).ok_or_else(unknown)?, arguments, span)
    }

    pub(super) fn fit(
        &mut self,
        function: &'static Function,
        arguments: Vec<NodeId>,
        span: Span,
    ) -> Checked<Fitted> {
        for signature in &function.signatures {
            match self.match_signature(signature, &arguments) {
                Ok(variable) => return self.convert_arguments(signature, arguments, &variable, span),
                Err(Clash::Entities(left, right)) => return Err(entity_clash(&left, &right, span)),
                Err(Clash::Types) => {}
            }
        }
        let given: Vec<String> =
            arguments.iter().take(8).map(|&node| self.dag[node].ty.to_string()).collect();
        let taken: Vec<&str> = function.signatures.iter().map(|signature| signature.text).collect();
        let mut hint = format!("it takes {}", taken.join(" or "));
        let letters = [(" T", "T is any one type"), (" N", "N is a number")];
        for (letter, meaning) in letters {
            if [",", ")", "."].iter().any(|end| hint.replace('(', " ").contains(&format!("{letter}{end}"))) {
                hint += &format!("; {meaning}");
            }
        }
        if hint.contains("UNIT") {
            hint += &format!("; UNIT is one of '{}'", DATE_UNITS.join("', '").to_uppercase());
        }
        let message = format!("`{}` cannot take ({})", function.name, given.join(", "));
        Err(Fault::new(code::TYPE, span, message, hint))
    }

    /// What `T` or `N` stands for, if the arguments fit.
    fn match_signature(&self, signature: &Signature, arguments: &[NodeId]) -> Result<Type, Clash> {
        let wanted = signature.parameters.len();
        if arguments.len() < wanted || (arguments.len() > wanted && !signature.variadic) {
            return Err(Clash::Types);
        }
        let (mut variable, mut alike) = (Type::Null, Vec::new());
        for (index, &node) in arguments.iter().enumerate() {
            let (ty, text) = (&self.dag[node].ty, self.text_literal(node));
            match &parameter(signature, index).pattern {
                Pattern::Same => alike.push(node),
                Pattern::Unit => text.and_then(date_unit).map(drop).ok_or(Clash::Types)?,
                Pattern::Exactly(Type::Double) if ty.is_numeric() => {}
                Pattern::Exactly(Type::Timestamp) if *ty.base() == Type::Date => {}
                Pattern::Exactly(time) if text.is_some_and(|text| temporal_literal(text, time).is_some()) => {
                }
                pattern => match_type(pattern, ty, &mut variable)?,
            }
        }
        if variable == Type::Null && signature.returns == Pattern::SameNumber {
            variable = Type::Bigint;
        }
        self.unify(variable, &alike).map_err(|(clash, ..)| clash)
    }

    fn convert_arguments(
        &mut self,
        signature: &'static Signature,
        mut arguments: Vec<NodeId>,
        variable: &Type,
        span: Span,
    ) -> Checked<Fitted> {
        let width_shows = !matches!(signature.returns, Pattern::Exactly(_));
        let mut alike = Vec::new();
        for (index, node) in arguments.iter_mut().enumerate() {
            let Parameter { pattern, constant } = parameter(signature, index);
            if *constant && !matches!(&self.dag[*node].op, Op::Literal(literal) if *literal != Literal::Null)
            {
                let message = format!("argument {} of {} must be a literal", index + 1, signature.function);
                return Err(Fault::new(
                    code::TYPE,
                    span,
                    message,
                    format!("write the value out: {signature}"),
                ));
            }
            *node = match pattern {
                Pattern::Unit => {
                    self.dag.text(self.text_literal(*node).and_then(date_unit).unwrap_or_default())
                }
                Pattern::Any => *node,
                _ => self.widen(*node, &instantiate(pattern, variable), span)?,
            };
            if is_variable(pattern) && width_shows {
                alike.push(index);
            } else {
                *node = self.narrow(*node);
            }
        }
        let mut values: Vec<NodeId> = alike.iter().map(|&index| arguments[index]).collect();
        self.narrow_together(&mut values, variable);
        alike.into_iter().zip(values).for_each(|(index, value)| arguments[index] = value);
        Ok(Fitted { signature, arguments, ty: instantiate(&signature.returns, variable) })
    }
}
