//! Bindings: the values that inputs take.

use super::{Checker, Meaning, convert::check_column_type, related::Replacements};
use crate::{
    featureql::{
        Origin, Span, Type,
        dag::{self, NodeId, Op, Rows},
        error::{Checked, Fault, code},
        syntax::{
            ast::{Binding, Expr, Item, Name},
            write_name,
        },
    },
    text::count,
};

/// A larger value is not written into a `VALUES` list, where nothing in it can be shared.
const LISTED_SIZE: usize = 100;

impl<'a> Checker<'a> {
    pub(super) fn input_named(&mut self, name: &Name) -> Checked<NodeId> {
        let declare =
            format!("declare it: `DEFINE {} := INPUT(BIGINT)`, with the type of its values", name.key());
        let node = self.value_of(name).map_err(|fault| match fault.hint.starts_with("define it") {
            true => Fault { hint: declare.clone(), ..fault },
            false => fault,
        })?;
        if !matches!(self.dag[node].op, Op::Input(_)) {
            let hint = format!("only an input is bound: {declare}. VARIANT replaces other features");
            return Err(Fault::new(
                code::BINDING,
                name.span,
                format!("{} is not an input", name.key()),
                hint,
            ));
        }
        Ok(node)
    }

    /// Notes which inputs are bound together, which `RELATED` has to know before any value is checked.
    pub(super) fn declare_binding(&mut self, item: &Item) -> Checked<usize> {
        let mut inputs = Vec::new();
        for name in &item.names {
            inputs.push(self.input_named(name)?);
        }
        let index = self.dag.bindings.len();
        for (name, &input) in item.names.iter().zip(&inputs) {
            if self.bound.insert(input, index).is_some() {
                let message = format!("{} is bound twice", name.key());
                return Err(Fault::new(code::BINDING, name.span, message, "keep one of its bindings"));
            }
        }
        let rows = Rows::Listed { rows: Vec::new(), place: self.dag.input(Type::Bigint) };
        self.dag.bindings.push(dag::Binding { inputs, rows, span: item.span });
        Ok(index)
    }

    pub(super) fn bind(&mut self, index: usize, binding: &'a Binding, span: Span) -> Checked<()> {
        let inputs = self.dag.bindings[index].inputs.clone();
        let expect_columns = |given: usize| match given == inputs.len() {
            true => Ok(()),
            false => Err(width_mismatch(inputs.len(), &count(given, "column"), span)),
        };
        self.dag.bindings[index].rows = match binding {
            Binding::Value(value) => {
                let node = self.bound_value(value)?;
                let cells = self.cells(node, &inputs, value.span)?;
                self.constants.extend(inputs.iter().copied().zip(cells));
                let array = self.array(vec![node], span)?;
                self.values(array, &inputs, value.span)?
            }
            Binding::Values(values) => {
                let array = self.bound_value(values)?;
                self.values(array, &inputs, values.span)?
            }
            Binding::Columns(declared) => {
                expect_columns(declared.columns.len())?;
                let names = declared.columns.iter().map(|column| column.name.clone()).collect();
                Rows::Columns { origin: declared.origin.clone(), names }
            }
            Binding::Sql(sql) => Rows::Columns { origin: Origin::Sql(sql.clone()), names: Vec::new() },
            Binding::Keyset(name) => {
                let id = self.resolve(name)?;
                let Meaning::Keyset(origin, columns) = self.meaning(id, name.span)? else {
                    let hint = "declare one: `K := KEYSET(id BIGINT#ENTITY FROM TABLE(t))`";
                    return Err(Fault::new(
                        code::BINDING,
                        name.span,
                        format!("{} is not a keyset", name.key()),
                        hint,
                    ));
                };
                expect_columns(columns.len())?;
                for ((_, ty), &input) in columns.iter().zip(&inputs) {
                    let column = self.dag.input(ty.clone());
                    self.assign(column, input, name.span)?;
                }
                Rows::Columns { origin, names: columns.into_iter().map(|(name, _)| name).collect() }
            }
        };
        if let Rows::Columns { .. } = self.dag.bindings[index].rows {
            for &input in &inputs {
                check_column_type(self.dag.label(input).unwrap_or_default(), &self.dag[input].ty, span)?;
            }
        }
        Ok(())
    }

    fn bound_value(&mut self, expr: &'a Expr) -> Checked<NodeId> {
        let node = self.expr(expr)?;
        let single: Vec<NodeId> = self
            .dag
            .facts(node)
            .inputs
            .iter()
            .copied()
            .filter(|input| self.constants.contains_key(input))
            .collect();
        let mut known: Replacements = single.iter().map(|input| (*input, self.constants[input])).collect();
        let node = self.substitute(node, &single, &mut known, expr.span)?;
        if !self.dag.is_constant(node) {
            let hint =
                "use constants, inputs given one value by an earlier BIND_VALUE, or RELATED(aggregate)";
            return Err(Fault::new(
                code::BINDING,
                expr.span,
                "a binding's values cannot change from row to row",
                hint,
            ));
        }
        Ok(node)
    }

    fn values(&mut self, array: NodeId, inputs: &[NodeId], span: Span) -> Checked<Rows> {
        let place = self.dag.input(Type::Bigint);
        let given = self.dag[array].clone();
        let Some(element) = given.ty.element() else {
            let message = format!("BIND_VALUES takes an array, not {}", given.ty);
            return Err(Fault::new(
                code::TYPE,
                span,
                message,
                "write ARRAY[...], or BIND_VALUE for one value",
            ));
        };
        let is_small =
            |&node: &NodeId| !self.dag.facts(node).relational && self.dag.facts(node).size <= LISTED_SIZE;
        if given.op == Op::Array && given.args.iter().all(is_small) {
            let rows = given.args.iter().map(|&value| self.cells(value, inputs, span));
            return Ok(Rows::Listed { rows: rows.collect::<Checked<_>>()?, place });
        }
        let element = self.dag.input(element.clone());
        Ok(Rows::Elements { array, element, values: self.cells(element, inputs, span)?, place })
    }

    /// The value for each input.
    fn cells(&mut self, value: NodeId, inputs: &[NodeId], span: Span) -> Checked<Vec<NodeId>> {
        let value = match &self.dag[value].op {
            Op::Narrow(integer) => self.dag.literal(integer.clone(), Type::Bigint),
            _ => value,
        };
        let width = self.dag[value].ty.fields().map(|fields| fields.len());
        match inputs {
            [input] if width != Some(1) || self.dag[*input].ty.is_nested() => {
                Ok(vec![self.assign(value, *input, span)?])
            }
            _ if width == Some(inputs.len()) => {
                let cell = |(index, &input)| {
                    let field = self.dag.field(value, index);
                    self.assign(field, input, span)
                };
                inputs.iter().enumerate().map(cell).collect()
            }
            _ => Err(width_mismatch(inputs.len(), &format!("values of type {}", self.dag[value].ty), span)),
        }
    }

    pub(super) fn unbound(&self, input: NodeId, span: Span) -> Fault {
        let name = write_name(self.dag.label(input).unwrap_or_default());
        let is_listed = |source: &&dag::Source| {
            source.declared_keys == [input] && !matches!(source.origin, Origin::Live(_))
        };
        let values = match self.dag.sources.iter().find(is_listed) {
            Some(source) => format!("BIND_COLUMNS({} FROM {})", source.columns[0].0, source.origin),
            None => "BIND_VALUES(ARRAY[...])".to_owned(),
        };
        Fault::new(
            code::UNBOUND,
            span,
            format!("the input {name} is not bound"),
            format!("add `FOR {name} := {values}`"),
        )
    }
}

fn width_mismatch(inputs: usize, given: &str, span: Span) -> Fault {
    let message = format!("this binds {} to {given}", count(inputs, "input"));
    Fault::new(
        code::BINDING,
        span,
        message,
        "give one value for each: `(X, Y) := BIND_VALUES(ARRAY[ROW(1, 2)])`",
    )
}
