//! Rows and arrays of rows: fields, sources, `EXTEND` and `TRANSFORM`.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Checker, call::Fitted, defined_twice, only_renames, related::Replacements};
use crate::featureql::{
    Field, Identifier, Literal, Origin, Span, Type,
    dag::{Children, Collapse, NodeId, Op, Parts, Reduction, Select, Source},
    error::{Checked, Fault, code, near_names},
    syntax::ast::{Columns, Direction, Expr, ExprKind, Extend, Item, Name, Query},
};

/// The names inside one `TRANSFORM`.
pub(super) struct RowScope<'a> {
    outer: Option<usize>,
    element: NodeId,
    place: NodeId,
    definitions: FxHashMap<String, &'a Expr>,
    /// By variant and name; `None` while it is being checked.
    values: FxHashMap<(usize, String), Option<NodeId>>,
}

pub(super) fn row_type(fields: Vec<(String, Type, Span)>) -> Checked<Type> {
    let mut seen = FxHashSet::default();
    if let Some((name, _, span)) = fields.iter().find(|(name, ..)| !seen.insert(name.to_uppercase())) {
        let message = format!("the row has two fields named {name}");
        return Err(Fault::new(code::DUPLICATE_NAME, *span, message, "rename one with AS"));
    }
    Ok(Type::Row(fields.into_iter().map(|(name, ty, _)| Field { name, ty }).collect()))
}

/// The name that an item gives a field: its own, or that of the feature or field which it reads.
fn field_name(item: &Item, index: usize) -> String {
    let read = match &item.expr.kind {
        ExprKind::Index(operands) => operands[1].as_name(),
        _ => item.expr.as_name(),
    };
    let last_part = item.names.first().or(read).and_then(|name| name.parts.last());
    last_part.cloned().unwrap_or_else(|| Field::default_name(index))
}

fn field_index(fields: &[Field], name: &str, span: Span) -> Checked<usize> {
    fields.iter().position(|field| field.is_named(name)).ok_or_else(|| {
        let hint = near_names(name, fields.iter().map(|field| field.name.as_str()), "check the row's fields");
        Fault::new(code::UNKNOWN_FIELD, span, format!("the row has no field named {name}"), hint)
    })
}

impl<'a> Checker<'a> {
    fn build_row(&mut self, fields: Vec<(String, NodeId, Span)>) -> Checked<NodeId> {
        let values = fields.iter().map(|(_, node, _)| *node).collect();
        let ty = row_type(
            fields.into_iter().map(|(name, node, span)| (name, self.dag[node].ty.clone(), span)).collect(),
        )?;
        Ok(self.dag.add(Op::Row, values, ty))
    }

    pub(super) fn row(&mut self, items: &'a [Item]) -> Checked<NodeId> {
        let fields = items
            .iter()
            .enumerate()
            .map(|(index, item)| Ok((field_name(item, index), self.expr(&item.expr)?, item.span)));
        let mut fields: Vec<_> = fields.collect::<Checked<_>>()?;
        // `ROW(X, X)` names nothing twice.
        let mut seen = FxHashSet::default();
        for (index, (name, ..)) in fields.iter_mut().enumerate() {
            if !seen.insert(name.to_uppercase()) && items[index].names.is_empty() {
                *name = Field::default_name(index);
            }
        }
        self.build_row(fields)
    }

    pub(super) fn index(&mut self, base: &'a Expr, index: &'a Expr, span: Span) -> Checked<NodeId> {
        let base_node = self.expr(base)?;
        let ty = self.dag[base_node].ty.clone();
        let written = match &index.kind {
            ExprKind::Name(name) => Some(name.written()),
            ExprKind::Literal(Literal::Text(name)) => Some(name.clone()),
            _ => None,
        };
        match (&ty, written, &index.kind) {
            (Type::Row(fields), Some(name), _) => {
                Ok(self.dag.field(base_node, field_index(fields, &name, index.span)?))
            }
            (Type::Row(fields), None, ExprKind::Literal(Literal::Integer(digits)))
                if let Some(position) = digits.parse().ok().filter(|at| (1..=fields.len()).contains(at)) =>
            {
                Ok(self.dag.field(base_node, position - 1))
            }
            (Type::Array(element), written, _) => {
                let field = element
                    .fields()
                    .zip(written)
                    .map(|(fields, name)| (fields, field_index(fields, &name, index.span)));
                let position = match field {
                    Some((fields, Ok(at))) => {
                        return Ok(self.dag.add(
                            Op::FieldOfEach(at),
                            vec![base_node],
                            Type::array(fields[at].ty.clone()),
                        ));
                    }
                    Some((_, Err(no_field))) => match self.expr(index) {
                        Ok(node) if self.text_literal(node).is_some() => return Err(no_field),
                        Err(fault) if fault.code == code::UNKNOWN_FEATURE && fault.span == index.span => {
                            return Err(no_field);
                        }
                        position => position?,
                    },
                    None => self.expr(index)?,
                };
                self.apply("ELEMENT_AT", vec![base_node, position], span)
            }
            _ => {
                let hint = "a row takes `row[field]`, and an array `array[1]`";
                Err(Fault::new(code::TYPE, span, format!("{ty} has no such field or element"), hint))
            }
        }
    }

    pub(super) fn column_types(&mut self, declared: &Columns) -> Checked<Vec<(Identifier, Type)>> {
        let typed = declared.columns.iter().filter_map(|column| Some((column, column.ty.as_ref()?)));
        typed
            .map(|(column, ty)| {
                let ty = self.resolve_type(ty)?;
                super::convert::check_column_type(&column.name.text, &ty, column.span)?;
                Ok((column.name.clone(), ty))
            })
            .collect()
    }

    /// `EXTERNAL_COLUMNS` is a row of lookups, of which only those that are read reach the SQL.
    pub(super) fn external(&mut self, declared: &'a Columns) -> Checked<NodeId> {
        let columns = self.column_types(declared)?;
        row_type(
            declared
                .columns
                .iter()
                .map(|column| (column.name.text.clone(), Type::Null, column.span))
                .collect(),
        )?;
        let stored = |(name, ty): &(Identifier, Type)| (name.clone(), ty.base().clone());
        let (mut keys, mut key_columns) = (Vec::new(), Vec::new());
        for (column, typed) in declared.columns.iter().zip(&columns) {
            let Some(bound_to) = &column.bound_to else { continue };
            let (key, slot) = (self.expr(bound_to)?, self.dag.input(typed.1.clone()));
            let ty = self.common_type(
                &[slot, key],
                bound_to.span,
                "a column and the feature that it is bound to",
            )?;
            keys.push(self.widen(key, &ty, bound_to.span)?);
            key_columns.push(stored(typed));
        }
        if keys.is_empty() {
            let hint = "add `BIND TO INPUT_NAME` after the key column's type";
            return Err(Fault::new(code::BINDING, declared.origin_span, "this source has no key", hint));
        }
        let origin = self.origin_of(declared)?;
        let source = self.source(origin, &key_columns, &keys, declared.origin_span)?;
        let mut fields = Vec::new();
        for (typed, declaration) in columns.into_iter().zip(&declared.columns) {
            let column = self.dag.sources[source].columns.insert_full(stored(&typed)).0;
            let lookup = self.dag.add(Op::Lookup { source, column }, keys.clone(), typed.1);
            fields.push((typed.0.text, lookup, declaration.span));
        }
        self.build_row(fields)
    }

    /// The source with this origin and these key columns, which is added if it is new.
    pub(super) fn source(
        &mut self,
        origin: Origin,
        key_columns: &[(Identifier, Type)],
        keys: &[NodeId],
        span: Span,
    ) -> Checked<usize> {
        self.spend(self.dag.sources.len(), span)?;
        // Redis's values are of every kind, and an engine may cast those that another expression looked up.
        let is_shared = !matches!(origin, Origin::Live(crate::backend::serving::Live::Redis(_)));
        let same = |source: &Source| {
            source.origin == origin
                && source.columns.iter().take(source.keys).eq(key_columns)
                && (is_shared || source.declared_keys == keys)
        };
        Ok(self.dag.sources.iter().position(same).unwrap_or_else(|| {
            self.dag.sources.push(Source {
                name: self.at.defining.map_or("source", |id| &self.definitions[id].name).to_owned(),
                origin,
                columns: key_columns.iter().cloned().collect(),
                keys: keys.len(),
                declared_keys: keys.to_vec(),
                span: self.in_text(span),
            });
            self.dag.sources.len() - 1
        }))
    }

    pub(super) fn extend(&mut self, extend: &'a Extend, span: Span) -> Checked<NodeId> {
        let base = self.expr(&extend.base)?;
        let Some(element) = self.dag[base].ty.element().cloned() else {
            return self.extend_row(base, extend, span);
        };
        let (element, place) = (self.dag.input(element), self.dag.input(Type::Bigint));
        let row = self.extend_row(element, extend, span)?;
        self.over_elements(base, (element, place), row, Select::default(), span)
    }

    fn extend_row(&mut self, row: NodeId, extend: &'a Extend, span: Span) -> Checked<NodeId> {
        let Some(own) = self.dag[row].ty.fields().cloned() else {
            let message = format!("EXTEND takes a row or an array of rows, not {}", self.dag[row].ty);
            return Err(Fault::new(code::TYPE, extend.base.span, message, "build one with ROW(KEY AS name)"));
        };
        let (mut keys, mut inputs) = (Vec::new(), Vec::new());
        for name in &extend.via {
            keys.push(self.dag.field(row, field_index(&own, &name.written(), name.span)?));
        }
        for name in &extend.bound_to {
            inputs.push(self.input_named(name)?);
        }
        if !inputs.is_empty() && inputs.len() != keys.len() {
            return Err(Fault::new(
                code::BINDING,
                span,
                "VIA and BIND TO differ in length",
                "name one input for each field",
            ));
        }
        let mut fields: Vec<_> = own
            .iter()
            .enumerate()
            .map(|(at, field)| (field.name.clone(), self.dag.field(row, at), span))
            .collect();
        for item in &extend.added {
            let target = self.related_target(&item.expr)?;
            let (node, used_keys) = self.relate(&keys, target, &inputs, &[], item.span)?;
            if !used_keys && !self.dag.is_constant(target) {
                return Err(self.unrelated(&keys, target, item.span));
            }
            fields.push((field_name(item, fields.len()), node, item.span));
        }
        let extended = self.build_row(fields)?;
        self.null_with(row, extended, span)
    }

    pub(super) fn transform(&mut self, rows: &'a Expr, query: &'a Query) -> Checked<NodeId> {
        let array = self.expr(rows)?;
        let Some(row) = self.dag[array].ty.element().filter(|element| element.fields().is_some()).cloned()
        else {
            let message = format!("TRANSFORM takes an array of rows, not {}", self.dag[array].ty);
            return Err(Fault::new(
                code::TYPE,
                rows.span,
                message,
                "for plain arrays there are the ARRAY_ functions",
            ));
        };
        let items = || query.defined.iter().chain(&query.returned).chain(&query.bindings);
        let binding = items().find(|item| item.binding().is_some()).map(|item| item.span);
        if let Some(span) = binding.or(query.namespaces.first().map(|name| name.span)) {
            let hint = "its rows are the array's; FROM and bindings belong to the outer query";
            return Err(Fault::new(
                code::MISPLACED,
                span,
                "TRANSFORM takes neither FROM nor a binding",
                hint,
            ));
        }
        let mut definitions = FxHashMap::default();
        for (item, name) in
            items().filter(|item| !only_renames(item)).filter_map(|item| Some((item, item.defines()?)))
        {
            if definitions.insert(name.key(), &item.expr).is_some() {
                return Err(defined_twice(name));
            }
        }
        let (element, place) = (self.dag.input(row), self.dag.input(Type::Bigint));
        let outer = self.at;
        self.row_scopes.push(RowScope {
            outer: outer.rows,
            element,
            place,
            definitions,
            values: FxHashMap::default(),
        });
        (self.at.rows, self.at.in_related) = (Some(self.row_scopes.len() - 1), false);
        let checked = self.transform_query(query);
        self.at = outer;
        let (row, select) = checked?;
        self.over_elements(array, (element, place), row, select, query.span)
    }

    fn transform_query(&mut self, query: &'a Query) -> Checked<(NodeId, Select)> {
        self.exprs(query.defined.iter().map(|item| &item.expr))?;
        let (mut fields, mut outputs) = (Vec::new(), Vec::new());
        for (index, item) in query.returned.iter().enumerate() {
            let (name, node) = (field_name(item, index), self.own_value(item)?);
            outputs.push(crate::featureql::dag::Output { name: name.to_uppercase(), node });
            fields.push((name, node, item.span));
        }
        Ok((self.build_row(fields)?, self.presentation(query, outputs)?))
    }

    /// Inside its own definition, a name is the field or outer feature that it hides.
    fn own_value(&mut self, item: &'a Item) -> Checked<NodeId> {
        match (self.at.rows, item.defines().filter(|_| !only_renames(item))) {
            (Some(scope), Some(name)) => {
                self.row_definition(scope, name, &item.expr)?.map_or_else(|| self.expr(&item.expr), Ok)
            }
            _ => self.expr(&item.expr),
        }
    }

    /// The array of `row` for each element, filtered, grouped, ordered and cut as `select` says.
    fn over_elements(
        &mut self,
        array: NodeId,
        (element, place): (NodeId, NodeId),
        row: NodeId,
        mut select: Select,
        span: Span,
    ) -> Checked<NodeId> {
        // What does not depend on the element is computed on the outer row and handed in.
        let is_inner = |checker: &Self, node| {
            checker.dag.depends_on(node, element) || checker.dag.depends_on(node, place)
        };
        let mut roots: Vec<NodeId> =
            select.order.iter().map(|(key, _)| *key).chain(select.conditions.clone()).collect();
        roots.push(row);
        let mut args = self.dag.walk(&roots, |node| is_inner(self, node));
        args.retain(|&node| !is_inner(self, node) && !self.dag.is_constant(node) && node != array);
        args.insert(0, array);
        let parameters: Vec<NodeId> =
            args.iter().map(|&arg| self.dag.input(self.dag[arg].ty.clone())).collect();
        let mut inside: Replacements = args.iter().copied().zip(parameters.iter().copied()).collect();
        let mut row = row;
        for node in
            select.order.iter_mut().map(|(key, _)| key).chain(&mut select.conditions).chain([&mut row])
        {
            *node = self.rewrite(*node, &mut inside, span, &|checker, node| {
                Ok((!is_inner(checker, node)).then_some(node))
            })?;
        }

        let level_of = |node: &NodeId| self.dag.facts(*node).level;
        let level = roots.iter().map(|root| level_of(&inside[root])).max().unwrap_or(0);
        let (last, conditions): (Vec<NodeId>, _) =
            select.conditions.iter().partition(|node| level_of(node) == level && level > 0);
        select.order.push((if level == 0 { place } else { row }, Direction::default()));
        let filter = (!last.is_empty()).then(|| self.joined("AND", &last, span)).transpose()?;
        let Fitted { signature, arguments, ty } = self.fit_named("ARRAY_AGG", vec![row], span)?;
        let parts = Parts { arguments, filter, order: select.order, ..Parts::default() };
        let aggregate = self.dag.reduce(Op::Aggregate, Reduction::plain(signature), parts, ty.clone());
        self.dag.labels.insert(aggregate, ("TRANSFORM".into(), self.in_text(span)));
        let collapse =
            Collapse { aggregate, children: Children::Elements { element, place }, parameters, conditions };
        let collapsed = self.dag.add(Op::Collapse(Rc::new(collapse)), args, ty.clone());

        let empty = self.dag.add(Op::Array, Vec::new(), ty);
        let mut result = self.apply("COALESCE", vec![collapsed, empty], span)?;
        if select.distinct {
            result = self.apply("ARRAY_DISTINCT", vec![result], span)?;
        }
        if select.limit.is_some() || select.offset.is_some() {
            let longest = u64::from(i32::MAX.unsigned_abs()) - 1;
            let skipped = select.offset.unwrap_or(0).min(longest);
            let last = (skipped + select.limit.unwrap_or(longest)).min(longest);
            let arguments = vec![result, self.dag.integer(skipped + 1), self.dag.integer(last)];
            result = self.apply("ARRAY_SLICE", arguments, span)?;
        }
        self.null_with(array, result, span)
    }

    /// A field or definition of the `TRANSFORM`s around this place. A field wins, as a column does in SQL.
    pub(super) fn row_feature(&mut self, name: &Name) -> Checked<Option<NodeId>> {
        let mut next = self.at.rows;
        while let Some(scope) = next {
            let (element, written) = (self.row_scopes[scope].element, name.written());
            let fields = self.dag[element].ty.fields();
            if let Some(index) =
                fields.and_then(|fields| fields.iter().position(|field| field.is_named(&written)))
            {
                return Ok(Some(self.dag.field(element, index)));
            }
            if let Some(expr) = self.row_scopes[scope].definitions.get(&name.key()) {
                match self.row_definition(scope, name, expr)? {
                    Some(node) => return Ok(Some(node)),
                    None if self.row_scopes[scope].outer.is_none() && self.find(name)?.is_none() => {
                        let message = format!("{} depends on itself", name.key());
                        return Err(Fault::new(
                            code::CYCLE,
                            name.span,
                            message,
                            "define it from the row's fields",
                        ));
                    }
                    None => {}
                }
            }
            next = self.row_scopes[scope].outer;
        }
        Ok(None)
    }

    /// `None` while the definition is being checked.
    fn row_definition(&mut self, scope: usize, name: &Name, expr: &'a Expr) -> Checked<Option<NodeId>> {
        let key = (self.at.variant, name.key());
        if let Some(&known) = self.row_scopes[scope].values.get(&key) {
            return Ok(known);
        }
        self.row_scopes[scope].values.insert(key.clone(), None);
        let outer = self.at;
        (self.at.rows, self.at.in_related) = (Some(scope), false);
        let node = self.expr(expr);
        self.at = outer;
        let node = Some(node?);
        self.row_scopes[scope].values.insert(key, node);
        Ok(node)
    }

    pub(super) fn row_field_names(&self) -> impl Iterator<Item = &str> {
        let fields = self.at.rows.and_then(|scope| self.dag[self.row_scopes[scope].element].ty.fields());
        fields.into_iter().flat_map(|fields| fields.iter()).map(|field| field.name.as_str())
    }

    /// The element's position, where an aggregate or window is over a `TRANSFORM`'s rows.
    pub(super) fn row_place(&self) -> Option<NodeId> {
        self.at.rows.filter(|_| !self.at.in_related).map(|scope| self.row_scopes[scope].place)
    }
}
