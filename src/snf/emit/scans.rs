//! Inputs, and the rows that they are bound to: a table's keys, or the elements of an array.

use std::rc::Rc;

use indexmap::IndexMap;

use super::{Emitter, Value};
use crate::{
    featureql::write_word,
    snf::{
        Refusal, Table, Translated,
        functions::featureql_type,
        spell::{Names, Text, plain},
        tree::{Block, Body, Call, Relation},
    },
};

pub struct Scan {
    pub relation: Rc<Relation>,
    pub inputs: Vec<String>,
    /// Of each input.
    types: Vec<String>,
    kind: Kind,
}

enum Kind {
    /// The source's name, and the declaration of each column that is read.
    Table { source: String, origin: String, columns: IndexMap<usize, String> },
    /// A relation that is not a table's rows is collected into an array, to whose elements one input is bound.
    Listed { array: String, fields: Vec<String> },
}

impl Scan {
    pub fn definitions(&self) -> Vec<String> {
        let inputs = self.inputs.iter().zip(&self.types).map(|(name, ty)| format!("{name} := INPUT({ty})"));
        let Kind::Table { source, origin, columns } = &self.kind else { return inputs.collect() };
        let columns = columns.values().cloned().collect::<Vec<_>>().join(",\n        ");
        inputs
            .chain([format!(
                "{source} := EXTERNAL_COLUMNS(\n        {columns}\n        FROM {origin}\n    )"
            )])
            .collect()
    }

    fn binding(&self) -> String {
        let inputs = if self.inputs.len() == 1 {
            self.inputs[0].clone()
        } else {
            format!("({})", self.inputs.join(", "))
        };
        match &self.kind {
            Kind::Listed { array, .. } => format!("{inputs} := BIND_VALUES({array})"),
            Kind::Table { origin, .. } => {
                let key: Vec<String> =
                    self.relation.keys[0].iter().map(|&at| write_word(&self.relation.columns[at])).collect();
                format!("{inputs} := BIND_COLUMNS({} FROM {origin})", key.join(", "))
            }
        }
    }

    pub fn is_of(&self, relation: &Rc<Relation>) -> bool {
        match (&self.relation.body, &relation.body) {
            (Body::Table(own), Body::Table(other)) => own.name == other.name,
            _ => Rc::ptr_eq(&self.relation, relation),
        }
    }
}

/// `stem_name`, unless the name says what it is of already.
fn prefixed(stem: &str, name: &str) -> String {
    let (stem, name) = (plain(stem), plain(name));
    if name.starts_with(stem.trim_end_matches('s')) { name } else { format!("{stem}_{name}") }
}

impl Emitter {
    /// The bindings of the result's own scans, and those of arrays, which nothing else would find.
    pub(super) fn bindings(&self, own: &[usize]) -> Vec<String> {
        let is_bound =
            |(at, scan): &(usize, &Scan)| own.contains(at) || matches!(scan.kind, Kind::Listed { .. });
        self.scans.iter().enumerate().filter(is_bound).map(|(_, scan)| scan.binding()).collect()
    }

    /// A scan of the relation that is not among `taken`. Rows that are paired need an input each.
    pub(super) fn scan(&mut self, relation: &Rc<Relation>, taken: &[usize]) -> Translated<usize> {
        if let Some(free) =
            (0..self.scans.len()).find(|at| !taken.contains(at) && self.scans[*at].is_of(relation))
        {
            return Ok(free);
        }
        let scan = match &relation.body {
            Body::Table(table) => self.table_scan(relation, table)?,
            _ => self.listed_scan(relation)?,
        };
        self.scans.push(scan);
        Ok(self.scans.len() - 1)
    }

    fn table_scan(&mut self, relation: &Rc<Relation>, table: &Table) -> Translated<Scan> {
        let key = relation.keys.first().ok_or_else(|| table.lacks_key())?;
        let others = self.scans.iter().filter(|scan| scan.is_of(relation)).count();
        let stem =
            if others == 0 { relation.name.clone() } else { format!("{}_{}", relation.name, others + 1) };
        let (mut inputs, mut types, mut columns) = (Vec::new(), Vec::new(), IndexMap::new());
        for &position in key {
            let (name, ty) = (&relation.columns[position], self.column_type(table, position)?);
            let suffix = if key.len() > 1 { "_key" } else { "" };
            let input = self.fresh(&format!("{}{suffix}", prefixed(&stem, name)));
            columns.insert(position, format!("{} {ty} BIND TO {input}", write_word(name)));
            inputs.push(input);
            types.push(ty);
        }
        let source = self.names.fresh(&format!("tables.{}", plain(&stem))).to_uppercase();
        let origin =
            format!("TABLE({})", table.name.split('.').map(write_word).collect::<Vec<_>>().join("."));
        Ok(Scan { relation: relation.clone(), inputs, types, kind: Kind::Table { source, origin, columns } })
    }

    fn column_type(&mut self, table: &Table, position: usize) -> Translated<String> {
        let column = &table.columns[position];
        let ty = featureql_type(&column.ty).ok_or_else(|| {
            Refusal::construct(format!("the type {} of the column {}", column.ty, column.name))
        })?;
        let entity = if table.key == [position] { Some(&table.name) } else { column.references.as_ref() };
        let Some(entity) = entity.filter(|_| self.with_entities) else { return Ok(ty) };
        if !self.entities.contains_key(entity) {
            let name = self.fresh(entity.rsplit('.').next().unwrap_or_default());
            self.entities.insert(entity.clone(), name);
        }
        Ok(format!("{ty}#{}", self.entities[entity]))
    }

    fn listed_scan(&mut self, relation: &Rc<Relation>) -> Translated<Scan> {
        let mut names = Names::default();
        let fields: Vec<String> =
            relation.columns.iter().map(|name| write_word(&names.fresh(&plain(name)))).collect();
        let parts = relation.blocks().iter().map(|block| self.collected(block, &fields, &relation.name));
        let parts: Vec<String> = parts.collect::<Translated<_>>()?;
        let array =
            if parts.len() == 1 { parts[0].clone() } else { format!("ARRAY_CONCAT({})", parts.join(", ")) };
        let is_set = matches!(relation.body, Body::Set { all: false, .. });
        let array = Value::constant(if is_set { format!("ARRAY_DISTINCT({array})") } else { array });
        let array = self.named(array, &format!("all_{}", relation.name)).text.text;
        let ty = self.type_of(&format!("{array}[1]"))?;
        let inputs = vec![self.fresh(&format!("{}_row", relation.name))];
        Ok(Scan { relation: relation.clone(), inputs, types: vec![ty], kind: Kind::Listed { array, fields } })
    }

    /// A block's rows as an array.
    fn collected(&mut self, block: &Block, fields: &[String], name: &str) -> Translated<String> {
        let view = self.block_view(block.clone(), &[])?;
        let values: Vec<Value> =
            (0..fields.len()).map(|at| self.column(&view, at)).collect::<Translated<_>>()?;
        let cells: Vec<String> = values
            .iter()
            .zip(fields)
            .map(|(value, field)| format!("{} AS {field}", value.text.text))
            .collect();
        let row = Value::of(Text::atom(format!("ROW({})", cells.join(", "))), &values);
        if block.from.is_empty() {
            return Ok(format!("ARRAY[{}]", row.text.text));
        }
        let rows = self.aggregate(view.rows(), Call::new("ARRAY_AGG", [row]), &[])?;
        let rows = self.related(&[], &rows, view.rows());
        Ok(self.named(rows, &format!("{name}_rows")).text.text)
    }

    /// A column as the scan's source has it, which is NULL for a key that is not there.
    pub(super) fn field(&mut self, scan: usize, position: usize) -> Translated<Value> {
        let relation = self.scans[scan].relation.clone();
        let ty = if let Body::Table(table) = &relation.body {
            self.column_type(table, position)?
        } else {
            String::new()
        };
        let Scan { kind, inputs, .. } = &mut self.scans[scan];
        let name = write_word(&relation.columns[position]);
        let (text, stem) = match kind {
            Kind::Listed { fields, .. } => {
                (format!("{}[{}]", inputs[0], fields[position]), relation.name.clone())
            }
            Kind::Table { source, columns, .. } => {
                columns.entry(position).or_insert_with(|| format!("{name} {ty}"));
                (format!("{source}[{name}]"), source.trim_start_matches("TABLES.").to_owned())
            }
        };
        let value = Value { scans: [scan].into(), ..Value::constant(text) };
        let is_input = matches!(&relation.body, Body::Table(table) if table.key == [position]);
        Ok(if is_input { value } else { self.named(value, &prefixed(&stem, &relation.columns[position])) })
    }

    /// A column on the scan's own rows.
    pub(super) fn scanned(&mut self, scan: usize, position: usize) -> Translated<Value> {
        match &self.scans[scan].relation.body {
            Body::Table(table) if table.key == [position] => self.anchor(scan),
            _ => self.field(scan, position),
        }
    }

    /// A value that is never NULL and that ties an expression to the scan's rows.
    pub(super) fn anchor(&mut self, scan: usize) -> Translated<Value> {
        match self.scans[scan].inputs.as_slice() {
            [input] => Ok(Value { scans: [scan].into(), ..Value::constant(input) }),
            _ => self.field(scan, self.scans[scan].relation.keys[0][0]),
        }
    }
}
