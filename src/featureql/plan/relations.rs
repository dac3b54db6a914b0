//! Sources and bindings as relations.

use std::mem;

use indexmap::IndexMap;

use super::{
    DUPLICATE_KEY, Planner, Read,
    frame::{Base, Scan},
    grains::Scope,
    live::column_name,
    text::{Names, SqlQuery},
};
use crate::{
    backend::serving::Live,
    featureql::{
        Identifier, Origin, Span, Type,
        dag::{Binding, Children, NodeId, Op, Rows},
        error::{Checked, Fault, code},
    },
};

const REPEATED: &str = "repeated";

pub struct SourceUse {
    pub cte: String,
    /// The columns that something reads, with their names in the CTE.
    columns: IndexMap<usize, String>,
    names: Names,
    pub unique: bool,
}

#[derive(Clone)]
pub struct BoundRelation {
    cte: String,
    columns: Vec<(NodeId, String)>,
}

impl Planner<'_, '_> {
    pub(super) fn source(&mut self, index: usize) -> &mut SourceUse {
        self.sources.entry(index).or_insert_with(|| {
            let source = &self.dag.sources[index];
            let mut names = Names::default();
            names.fresh("", REPEATED);
            let cte = self.names.fresh("src_", &source.name);
            let unique = match source.origin {
                Origin::Live(ref live) => !matches!(live, Live::Table(..)),
                _ => (self.is_unique)(source),
            };
            SourceUse { cte, columns: IndexMap::new(), names, unique }
        })
    }

    pub(super) fn source_column(&mut self, index: usize, alias: &str, column: usize) -> String {
        self.source(index);
        let (used, wish) = (&mut self.sources[&index], &self.dag.sources[index].columns[column].0.text);
        let name = used
            .columns
            .entry(column)
            .or_insert_with(|| self.dialect.identifier(&used.names.fresh("", wish)));
        format!("{alias}.{name}")
    }

    /// The source for a `FROM` clause that may hold it already, and its name there.
    pub(super) fn source_relation(&mut self, index: usize, from: &[String]) -> (String, String) {
        let cte = self.source(index).cte.clone();
        if from.iter().any(|relation| relation.split(' ').take(3).any(|word| word == cte)) {
            let alias = self.names.fresh("", &cte);
            return (format!("{cte} AS {alias}"), alias);
        }
        (cte.clone(), cte)
    }

    /// A condition that stops the query at a row whose key matched two rows. It names the keys of the rows that
    /// look up, which also keeps an optimizer from testing rows that nothing looks up.
    pub(super) fn guard(&mut self, index: usize, alias: &str, keys: &[String]) -> Option<String> {
        if self.source(index).unique {
            return None;
        }
        let (dialect, source) = (self.dialect, &self.dag.sources[index]);
        let as_text = |(key, (_, ty)): (&String, &(Identifier, Type))| {
            dialect.cast(key, Some(ty), &Type::Varchar, false)
        };
        let keys: Vec<String> = keys.iter().zip(&source.columns).map(as_text).collect();
        let opening = dialect.string(&format!("{DUPLICATE_KEY}{}: ", source.name));
        let raise = dialect.raise(&format!("{opening} || {}", keys.join(" || ', ' || ")));
        Some(format!("CASE WHEN {alias}.{} THEN {raise} ELSE TRUE END", dialect.identifier(REPEATED)))
    }

    /// Written last, when the columns that are read are known.
    pub(super) fn source_ctes(&mut self) -> Checked<Vec<String>> {
        let mut ctes = Vec::new();
        for (index, used) in mem::take(&mut self.sources) {
            let (source, mut fetched) = (&self.dag.sources[index], Vec::new());
            let relation = match &source.origin {
                Origin::Live(live) => {
                    fetched.extend(
                        (0..source.keys).chain(used.columns.keys().copied().filter(|at| *at >= source.keys)),
                    );
                    self.live_source(index, live.clone(), &fetched)?
                }
                origin => self.origin(origin, source.span)?,
            };
            let source = &self.dag.sources[index];
            let value = |column: usize| {
                let ((name, ty), place) =
                    (&source.columns[column], fetched.iter().position(|at| *at == column));
                self.dialect.declared_column(place.map(column_name).as_ref().unwrap_or(name), ty)
            };
            let mut query = SqlQuery { from: vec![format!("{relation} AS t")], ..SqlQuery::default() };
            let mut columns: Vec<(&usize, &String)> = used.columns.iter().collect();
            columns.sort();
            query.columns =
                columns.iter().map(|(column, name)| format!("{} AS {name}", value(**column))).collect();
            if !used.unique {
                let each_key =
                    |write: &dyn Fn(usize) -> String| (0..source.keys).map(write).collect::<Vec<_>>();
                query
                    .columns
                    .push(format!("repeats.key_1 IS NOT NULL AS {}", self.dialect.identifier(REPEATED)));
                query.from.push(format!(
                    "LEFT JOIN (SELECT {} FROM {relation} AS t GROUP BY {} HAVING count(*) > 1) AS repeats",
                    each_key(&|key| format!("{} AS key_{}", value(key), key + 1)).join(", "),
                    each_key(&|key| (key + 1).to_string()).join(", "),
                ));
                let equal = each_key(&|key| format!("repeats.key_{} = {}", key + 1, value(key)));
                query.from.push(format!("  ON {}", equal.join(" AND ")));
            }
            ctes.push(query.as_cte(&used.cte, self.dialect.inlined()));
            self.reads.push(Read {
                origin: source.origin.clone(),
                feature: source.name.clone(),
                columns: columns.iter().map(|(column, _)| source.columns[**column].0.clone()).collect(),
                positions: 0,
                span: source.span,
            });
        }
        Ok(ctes)
    }

    fn origin(&self, origin: &Origin, span: Span) -> Checked<String> {
        self.dialect.origin(origin).ok_or_else(|| {
            let message = format!("{} cannot read {origin}", self.dialect.name());
            Fault::new(code::UNSUPPORTED, span, message, "load it into a table there, or use another backend")
        })
    }

    /// The rows of a scope before any grouping. `roots` are what will be computed on them.
    pub(super) fn ungrouped_base(&mut self, scope: &Scope, roots: &[NodeId]) -> Checked<Base> {
        let mut base = Base::default();
        if let Children::Bindings(bindings) = scope.children {
            for &index in bindings {
                self.add_binding(&mut base, index, roots)?;
            }
        }
        let Some(domain) = &scope.domain else { return Ok(base) };
        base.cross_join(domain.cte.clone());
        base.values.extend(domain.values());
        if let (&Children::Elements { element, place }, Some((array, value))) =
            (scope.children, domain.values().nth(1))
        {
            base.from.push(self.dialect.unnest(&value, &self.dag[array].ty, "elements"));
            base.values
                .extend([(element, "elements.element".to_owned()), (place, "elements.place".to_owned())]);
        }
        Ok(base)
    }

    fn add_binding(&mut self, base: &mut Base, index: usize, roots: &[NodeId]) -> Checked<()> {
        self.count_join()?;
        let Some((source, keys)) = self.scanned_source(&self.dag.bindings[index], roots) else {
            let BoundRelation { cte, columns } = self.bound_relation(index)?;
            columns.into_iter().for_each(|(input, column)| base.set(input, format!("{cte}.{column}")));
            base.cross_join(cte);
            return Ok(());
        };
        self.scanned.push(source);
        let (relation, alias) = self.source_relation(source, &base.from);
        base.cross_join(relation);
        let values: Vec<String> =
            (0..keys.len()).map(|key| self.source_column(source, &alias, key)).collect();
        keys.iter().zip(&values).for_each(|(&input, value)| base.set(input, value.clone()));
        base.conditions.extend(self.guard(source, &alias, &values));
        let present: Vec<String> = values.iter().map(|value| format!("{value} IS NOT NULL")).collect();
        let mut has_key = (!self.source(source).unique).then(|| present.join(" AND "));
        if matches!(self.dag.bindings[index].rows, Rows::Keys { .. }) {
            base.conditions.extend(has_key.take());
        }
        base.scans.push(Scan { source, alias, keys, has_key });
        Ok(())
    }

    /// The source whose own rows a binding gives, so that its columns are read with no join, and its keys' inputs.
    fn scanned_source(&self, binding: &Binding, roots: &[NodeId]) -> Option<(usize, Vec<NodeId>)> {
        let (origin, names) = match &binding.rows {
            Rows::Keys { source, columns } if columns.len() == self.dag.sources[*source].keys => {
                return Some((*source, binding.inputs.clone()));
            }
            Rows::Columns { origin, names } if !names.is_empty() => (origin, names),
            _ => return None,
        };
        self.dag.walk(roots, |node| self.dag.facts(node).relational).into_iter().find_map(|node| {
            let (Op::Lookup { source: index, .. }, keys) = (&self.dag[node].op, &self.dag[node].args) else {
                return None;
            };
            let source = &self.dag.sources[*index];
            let is_bound_to = |(&key, (column, ty)): (&NodeId, &(Identifier, Type))| {
                let name = binding.inputs.iter().position(|&input| input == key).map(|at| &names[at]);
                name == Some(column) && self.dag[key].ty.stored_like(ty)
            };
            let whole = keys.len() == names.len() && binding.inputs.iter().all(|input| keys.contains(input));
            (source.origin == *origin && whole && keys.iter().zip(&source.columns).all(is_bound_to))
                .then(|| (*index, keys.clone()))
        })
    }

    fn bound_relation(&mut self, index: usize) -> Checked<BoundRelation> {
        let binding = self.dag.bindings[index].clone();
        match self.bindings.get(&index) {
            Some(Some(relation)) => return Ok(relation.clone()),
            Some(None) => {
                let message = "this binding's values are computed from the binding itself";
                return Err(Fault::new(code::CYCLE, binding.span, message, "use BIND_COLUMNS or BIND_SQL"));
            }
            None => self.bindings.insert(index, None),
        };
        let mut nodes = binding.inputs.clone();
        if let Rows::Listed { place, .. } | Rows::Elements { place, .. } = binding.rows {
            nodes.push(place);
        }
        let mut names = Names::default();
        let columns: Vec<String> =
            nodes.iter().map(|&node| self.column_name(&mut names, node, "place")).collect();
        let cte = self.names.fresh("for_", self.dag.label(nodes[0]).unwrap_or_default());
        let outer_steps = mem::take(&mut self.steps);
        let body = self.binding_query(&binding, &columns)?;
        self.shared.extend(mem::replace(&mut self.steps, outer_steps));
        self.shared.push(format!("{cte} AS (\n{body}\n)"));
        let relation = BoundRelation { cte, columns: nodes.into_iter().zip(columns).collect() };
        self.bindings.insert(index, Some(relation.clone()));
        Ok(relation)
    }

    fn binding_query(&mut self, binding: &Binding, columns: &[String]) -> Checked<String> {
        let types: Vec<Type> = binding.inputs.iter().map(|&input| self.dag[input].ty.clone()).collect();
        let mut query = SqlQuery::default();
        match &binding.rows {
            Rows::Listed { rows, .. } if rows.is_empty() => {
                let null = |ty| self.dialect.cast("NULL", None, ty, false);
                let row = types.iter().chain([&Type::Bigint]).map(null).collect();
                query.from.push(format!("({}) AS t", self.dialect.values(columns, &[row])));
                (query.columns, query.conditions) = (columns.to_vec(), vec!["FALSE".to_owned()]);
                return Ok(query.text("  "));
            }
            Rows::Listed { rows, .. } => {
                let mut written = Vec::new();
                for (index, row) in rows.iter().enumerate() {
                    let cells = row.iter().map(|&cell| self.listed_value(cell, index > 0));
                    written.push(cells.chain([Ok((index + 1).to_string())]).collect::<Checked<_>>()?);
                }
                return Ok(format!("  {}", self.dialect.values(columns, &written)));
            }
            &Rows::Elements { array, element, ref values, place } => {
                let mut whole = self.frame(Base::default(), &[array], &[], None)?;
                whole.name_columns(["list".to_owned()]);
                let mut base = Base::default();
                base.cross_join(self.names.fresh("list_", "values"));
                self.step(&base.from[0], &whole)?;
                base.from.push(self.dialect.unnest(
                    &format!("{}.list", base.from[0]),
                    &self.dag[array].ty,
                    "elements",
                ));
                base.values
                    .extend([(element, "elements.element".to_owned()), (place, "elements.place".to_owned())]);
                query = self.frame(base, &[values.as_slice(), &[place]].concat(), &[], None)?;
            }
            Rows::Columns { origin: Origin::Live(live), names } => {
                let table = self.live_binding(
                    live,
                    names.iter().cloned().zip(types.clone()).collect(),
                    binding.span,
                )?;
                query.from.push(format!("{table} AS t"));
                let column = |(at, ty)| self.dialect.declared_column(&column_name(at), ty);
                query.columns = types.iter().enumerate().map(column).collect();
            }
            Rows::Columns { origin, names } => {
                let by_position = |at| Identifier { text: format!("column_{}", at + 1), quoted: false };
                let positions: Vec<Identifier> = (names.len()..types.len()).map(by_position).collect();
                let renamed: Vec<&str> = positions.iter().map(|name| name.text.as_str()).collect();
                let relation = self.origin(origin, binding.span)?;
                query.from.push(match renamed.is_empty() {
                    true => format!("{relation} AS t"),
                    false => self.dialect.by_position(&relation, &renamed),
                });
                query.columns = names
                    .iter()
                    .chain(&positions)
                    .zip(&types)
                    .map(|(name, ty)| self.dialect.declared_column(name, ty))
                    .collect();
                self.reads.push(Read {
                    origin: origin.clone(),
                    feature: self.dag.label(binding.inputs[0]).unwrap_or_default().to_owned(),
                    columns: names.clone(),
                    positions: positions.len(),
                    span: binding.span,
                });
            }
            Rows::Keys { source, columns: keys } => {
                self.scanned.push(*source);
                let cte = self.source(*source).cte.clone();
                query.columns = keys.iter().map(|&key| self.source_column(*source, &cte, key)).collect();
                query.conditions = query.columns.iter().map(|key| format!("{key} IS NOT NULL")).collect();
                (query.distinct, query.from) = (true, vec![cte]);
            }
        }
        query.name_columns(columns.iter().cloned());
        Ok(query.text("  "))
    }
}
