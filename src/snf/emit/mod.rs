//! Hop 2: Spine Normal Form to FeatureQL.
//!
//! The tables whose keys make rows become bound inputs (`scans`), each CTE's columns become features of those
//! inputs (`views`), and each join becomes `RELATED` (`lookups`). Only what the result reads is written.

mod lookups;
mod scans;
mod values;
mod views;

use std::{collections::BTreeSet, rc::Rc};

use indexmap::IndexMap;

use self::{scans::Scan, views::View};
use super::{
    MOST_OPERATIONS, Refusal, Translated,
    spell::{self, Names, Text, plain},
    tree::{Block, Op, Relation},
};
use crate::featureql::{self, Catalog, Detail, DuckDbDialect, Session, write_word};

/// A FeatureQL expression, with what the language will infer from it.
#[derive(Debug, Clone)]
struct Value {
    text: Text,
    /// The scans whose inputs it reads.
    scans: BTreeSet<usize>,
    /// How many groupings lie below it.
    level: usize,
    /// Set when it is an aggregate and nothing more.
    aggregate: Option<Aggregate>,
}

#[derive(Debug, Clone)]
struct Aggregate {
    keys: Vec<Text>,
    counts: bool,
}

impl Value {
    fn of(text: Text, operands: &[Value]) -> Value {
        let scans = operands.iter().flat_map(|value| value.scans.iter().copied()).collect();
        Value {
            text,
            scans,
            level: operands.iter().map(|value| value.level).max().unwrap_or(0),
            aggregate: None,
        }
    }

    fn constant(text: impl Into<String>) -> Value {
        Value::of(Text::atom(text), &[])
    }

    fn apply(op: &Op, operands: &[Value]) -> Value {
        Value::of(spell::operation(op, &texts(operands)), operands)
    }

    fn not_null(self) -> Value {
        Value::apply(&Op::Postfix("IS NOT NULL"), &[self])
    }
}

fn texts(values: &[Value]) -> Vec<Text> {
    values.iter().map(|value| value.text.clone()).collect()
}

#[derive(Default)]
struct Emitter {
    /// Whether keys are typed by their entity.
    with_entities: bool,
    names: Names,
    /// By table.
    entities: IndexMap<String, String>,
    scans: Vec<Scan>,
    /// Each formula with its name.
    features: IndexMap<String, String>,
    /// By relation, and the scans that it must not use.
    views: Vec<(Rc<Relation>, Vec<usize>, Rc<View>)>,
    has_windows: bool,
    operations: usize,
}

pub fn emit(query: &Block) -> Translated<String> {
    // Entities forbid comparing the keys of unrelated tables, which SQL may do.
    let attempt = |with_entities| {
        let text = Emitter { with_entities, ..Emitter::default() }.query(query)?;
        compile(&text, Detail::Sql).map(|_| text)
    };
    attempt(true).or_else(|_| attempt(false))
}

fn compile(text: &str, detail: Detail) -> Translated<featureql::Translation> {
    let session = Session::private(Catalog::default(), &DuckDbDialect);
    session
        .translate(text, detail)
        .map_err(|error| Refusal(format!("FeatureQL does not allow it: {}", error.message)))
}

fn clause(keyword: &str, items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("{keyword}\n    {}\n", items.join(",\n    ")) }
}

impl Emitter {
    fn query(&mut self, query: &Block) -> Translated<String> {
        let view = self.block_view(Block { distinct: false, ..query.clone() }, &[])?;
        let mut read = Vec::new();
        for expr in query.outputs.iter().map(|(_, expr)| expr).chain(query.order.iter().map(|(key, _)| key)) {
            let value = self.value(&view, expr)?;
            read.push(self.named(value, "value"));
        }
        let rows = view.rows();
        let mut conditions = texts(&self.conditions(rows, &read)?);
        // A condition on a group's key alone is tested before the grouping, which a window or a total would notice.
        if rows.level > 0 && (self.has_windows || rows.has_total) && !conditions.is_empty() {
            let all = self.conditions(rows, &[])?;
            conditions = vec![Text::atom(format!("({}) IS TRUE", spell::conjunction(&texts(&all))))];
        }
        conditions.splice(0..0, texts(&rows.ignored_unless));

        let mut returned = Vec::new();
        for ((name, _), value) in query.outputs.iter().zip(&read) {
            let renamed = !name.is_empty() && self.names.take(&plain(name));
            let alias = renamed.then(|| format!(" AS {}", write_word(&plain(name).to_uppercase())));
            returned.push(value.text.text.clone() + &alias.unwrap_or_default());
        }
        let keys = read[query.outputs.len()..].iter().zip(&query.order);
        let order: Vec<_> = keys.map(|(key, (_, way))| (key.text.clone(), *way)).collect();
        let one = |text: String| Vec::from_iter((!text.is_empty()).then_some(text));
        let mut text = [
            clause("DEFINE", &self.definitions()),
            clause(if query.distinct { "RETURN DISTINCT" } else { "RETURN" }, &returned),
            clause("FOR", &self.bindings(&rows.scans)),
            clause("WHERE", &one(spell::conjunction(&conditions))),
            clause("ORDER BY", &one(spell::sort_keys(&order))),
        ]
        .concat();
        if query.is_cut() {
            text += &format!("LIMIT {}", query.limit.unwrap_or(i64::MAX.unsigned_abs() / 2));
            text.extend((query.offset > 0).then(|| format!(" OFFSET {}", query.offset)));
        }
        Ok(text.trim_end().to_owned())
    }

    fn definitions(&self) -> Vec<String> {
        let entities = self.entities.values().map(|name| format!("{name} := ENTITY()"));
        let features = self.features.iter().map(|(formula, name)| format!("{name} := {formula}"));
        entities.chain(self.scans.iter().flat_map(Scan::definitions)).chain(features).collect()
    }

    fn fresh(&mut self, wish: &str) -> String {
        write_word(&self.names.fresh(&plain(wish)).to_uppercase())
    }

    /// The value as a feature of its own, unless it is one already.
    fn named(&mut self, value: Value, wish: &str) -> Value {
        let formula = &value.text.text;
        if self.features.values().any(|name| name == formula)
            || self.scans.iter().any(|scan| scan.inputs.contains(formula))
        {
            return value;
        }
        let name = self.features.get(formula).cloned().unwrap_or_else(|| self.fresh(wish));
        self.features.insert(formula.clone(), name.clone());
        Value { text: Text::atom(name), ..value }
    }

    /// The type that the compiler gives an expression of the features so far.
    fn type_of(&mut self, formula: &str) -> Translated<String> {
        let name = self.fresh("typed");
        let definitions = [self.definitions(), vec![format!("{name} := {formula}")]].concat();
        let text =
            format!("{}RETURN 1\n{}", clause("DEFINE", &definitions), clause("FOR", &self.bindings(&[])));
        self.spend(text.len() / 16)?;
        let feature =
            compile(&text, Detail::Features)?.features.into_iter().find(|feature| feature.name == name);
        Ok(feature.map(|feature| feature.datatype).unwrap_or_default())
    }

    fn spend(&mut self, operations: usize) -> Translated<()> {
        self.operations += operations;
        if self.operations > MOST_OPERATIONS {
            return Err(Refusal::limit(MOST_OPERATIONS, "operations in its FeatureQL"));
        }
        Ok(())
    }
}
