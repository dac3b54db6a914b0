//! `SHOW FEATURES` and `SHOW DOCS`: queries whose inputs are bound to the catalog's or the manual's rows.

use super::Checker;
use crate::featureql::{
    Docs, Literal, Span, Type,
    dag::{Binding, Dag, NodeId, Op, Output, Rows, Select},
    error::{Checked, Fault, code},
    syntax::ast::{Call, Expr, ExprKind, Name, Query, Subject},
};

const FEATURE_COLUMNS: [&str; 6] = ["NAME", "DATATYPE", "FUNCTION", "INPUTS", "FORMULA", "POSITION"];
const DOC_COLUMNS: [&str; 2] = ["NAME", "CATEGORY"];

fn texts(dag: &mut Dag, texts: &[String]) -> NodeId {
    let elements = texts.iter().map(|text| dag.text(text)).collect();
    dag.add(Op::Array, elements, Type::array(Type::Varchar))
}

impl<'a> Checker<'a> {
    pub fn show(
        &mut self,
        subject: Subject,
        namespace: Option<&Name>,
        query: &'a Query,
        docs: &dyn Docs,
    ) -> Checked<(Select, Vec<Type>)> {
        let (always, on_request): (&[&str], _) = match subject {
            Subject::Features => (&FEATURE_COLUMNS, "DEPENDENCIES"),
            Subject::Docs => (&DOC_COLUMNS, "CONTENT"),
        };
        for &name in always.iter().chain([&on_request]) {
            let column = self.dag.input(match name {
                "INPUTS" | "DEPENDENCIES" => Type::array(Type::Varchar),
                "POSITION" => Type::Bigint,
                _ => Type::Varchar,
            });
            self.dag.labels.insert(column, (name.into(), query.span));
            self.shown.insert(name, column);
            self.bound.insert(column, 0);
        }
        let (inputs, place): (Vec<NodeId>, _) =
            (self.shown.values().copied().collect(), self.dag.input(Type::Bigint));
        self.dag.bindings.push(Binding {
            inputs,
            rows: Rows::Listed { rows: Vec::new(), place },
            span: query.span,
        });
        self.namespaces.extend(namespace.map(Name::key));
        if let Some(item) = query.returned.iter().find(|item| item.binding().is_some()) {
            return Err(Fault::new(
                code::MISPLACED,
                item.span,
                "SHOW takes no binding",
                "include a column or an expression",
            ));
        }
        self.declare(query)?;
        let mut outputs: Vec<Output> =
            always.iter().map(|&name| Output { name: name.to_owned(), node: self.shown[name] }).collect();
        outputs.extend(
            self.outputs(&query.returned)?
                .0
                .into_iter()
                .filter(|output| !always.contains(&output.name.as_str())),
        );
        let types = outputs.iter().map(|output| self.dag[output.node].ty.clone()).collect();
        let mut select = Select { bindings: vec![0], ..self.presentation(query, outputs)? };

        let outputs = select.outputs.iter().map(|output| output.node);
        let roots: Vec<NodeId> = outputs
            .chain(select.conditions.clone())
            .chain(select.order.iter().map(|(key, _)| *key))
            .collect();
        let mut read = roots.iter().flat_map(|&root| self.dag.facts(root).inputs.iter());
        if let Some(&input) = read.find(|input| !self.bound.contains_key(input)) {
            return Err(self.unbound(input, query.span));
        }
        // The manual's text goes into the SQL only when something reads it.
        let optional = self.shown[on_request];
        let is_read =
            roots.iter().any(|&root| self.dag.depends_on(root, optional) || self.dag.facts(root).relational);
        let dag = &mut self.dag;
        let rows = match subject {
            Subject::Features => {
                let features = self.catalog.in_namespace(namespace.map(Name::key).as_deref());
                let row = |feature: &crate::featureql::Feature| {
                    let [name, datatype, function, formula] =
                        [&feature.name, &feature.datatype, &feature.function, &feature.formula]
                            .map(|text| dag.text(text));
                    let (inputs, dependencies) =
                        (texts(dag, &feature.inputs), texts(dag, &feature.dependencies));
                    vec![
                        name,
                        datatype,
                        function,
                        inputs,
                        formula,
                        dag.integer(feature.position),
                        dependencies,
                    ]
                };
                features.into_iter().map(row).collect()
            }
            Subject::Docs => {
                let row = |doc: &crate::featureql::Doc| {
                    [doc.name.as_str(), doc.category, if is_read { &doc.content } else { "" }]
                        .map(|text| dag.text(text))
                        .to_vec()
                };
                docs.entries().iter().map(row).collect()
            }
        };
        self.dag.bindings[0].rows = Rows::Listed { rows, place };
        self.order_as_listed(&mut select, &roots);
        Ok((select, types))
    }

    /// `IS_DOWNSTREAM_OF(name)` and `IS_UPSTREAM_OF(name)`.
    pub(super) fn lineage(&mut self, call: &Call, span: Span) -> Checked<NodeId> {
        let name = match call.arguments.as_slice() {
            _ if !self.shown.contains_key("FORMULA") => None,
            [Expr { kind: ExprKind::Name(name), .. }] => Some(name.clone()),
            [Expr { kind: ExprKind::Literal(Literal::Text(name)), span }] => {
                Some(Name { parts: vec![name.clone()], span: *span })
            }
            _ => None,
        };
        let Some(name) = name else {
            let hint = format!("write SHOW FEATURES WHERE {}(FEATURE_NAME)", call.name);
            return Err(Fault::new(
                code::MISPLACED,
                span,
                format!("{} takes one feature, in SHOW FEATURES", call.name),
                hint,
            ));
        };
        let id = self.resolve(&name)?;
        let start = [self.definitions[id].name.as_str()];
        let related = match call.name.as_str() {
            "IS_DOWNSTREAM_OF" => self.catalog.downstream_of(start),
            _ => self.catalog.upstream_of(start),
        };
        if related.is_empty() {
            return Ok(self.dag.literal(Literal::Boolean(false), Type::Boolean));
        }
        let arguments = [self.shown["NAME"]]
            .into_iter()
            .chain(related.into_iter().map(|name| self.dag.text(name)))
            .collect();
        self.apply("IN", arguments, span)
    }
}
