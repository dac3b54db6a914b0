//! A normalized query as SQL text, with its spine and a comment for each grain.

use std::rc::Rc;

use sqlparser::keywords::{RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER, RESERVED_FOR_TABLE_ALIAS};

use crate::{
    snf::{
        Refusal, Translated,
        grain::lookup_at,
        spell::{self, Names, Text, plain},
        tree::{Block, Body, Expr, Item, Join, Op, Relation, relations_below},
    },
    text::sql_identifier,
};

/// What DuckDB reserves, beside what the parser does.
const RESERVED: &str = "all analyse analyze and anti any array as asc asof asymmetric at authorization binary both \
    by case cast check collate collation column concurrently constraint create cross current_date current_time \
    current_timestamp current_user default deferrable desc describe distinct do else end except false fetch for \
    foreign freeze from full glob grant group having ilike in initially inner intersect into is isnull join lambda \
    lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or order outer \
    overlaps pivot pivot_longer pivot_wider placing positional primary qualify references returning right select \
    semi show similar some summarize symmetric table tablesample then to trailing true union unique unpack unpivot \
    user using variadic verbose when where window with";

fn identifier(name: &str) -> String {
    let by_parser = [RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS, RESERVED_FOR_IDENTIFIER].concat();
    let is_reserved = RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(name))
        || by_parser.iter().any(|word| format!("{word:?}").eq_ignore_ascii_case(name));
    if plain(name).eq_ignore_ascii_case(name) && !is_reserved {
        name.to_owned()
    } else {
        sql_identifier(name)
    }
}

struct Printer {
    ctes: Vec<(Rc<Relation>, String)>,
}

pub fn print(query: &Block) -> Translated<String> {
    let mut relations = relations_below(query);
    let mut names = Names::default();
    for table in relations.extract_if(.., |relation| matches!(relation.body, Body::Table(_))) {
        names.take(&table.name);
    }
    if !names.take("spine") {
        return Err(Refusal::construct("a table named spine"));
    }
    // The CTE that the result's rows start from gets the spine, or is it.
    let mut first = query.from[0].relation.clone();
    while let Some(driver) = first.blocks()[0].from.first().filter(|driver| !driver.is_table()) {
        first = driver.relation.clone();
    }
    let mut spined = first.blocks()[0].clone();
    let is_spine = spined.from.is_empty() || (spined.from.len() > 1 && lookup_at(&spined.from, 1).is_none());
    if !is_spine {
        let table = &mut spined.from[0];
        let mut keys = Block::all_of(table.relation.clone());
        keys.outputs =
            table.relation.keys[0].iter().map(|&position| keys.outputs[position].clone()).collect();
        let spine = Item::new(Relation::select("spine", keys));
        let pairs = table.relation.keys[0].iter().zip(spine.columns());
        table.on = pairs.map(|(&position, key)| table.column(position).infix("=", key)).collect();
        relations.insert(0, spine.relation.clone());
        spined.from.insert(0, spine);
    }
    let spine = if is_spine { first.clone() } else { relations[0].clone() };
    let mut name = |relation: &Rc<Relation>| match Rc::ptr_eq(relation, &spine) {
        true => "spine".to_owned(),
        false => names.fresh(&plain(&relation.name)),
    };
    let printer =
        Printer { ctes: relations.iter().map(|relation| (relation.clone(), name(relation))).collect() };
    let cte = |(relation, name): &(Rc<Relation>, String)| {
        let blocks = if Rc::ptr_eq(relation, &first) && !is_spine {
            std::slice::from_ref(&spined)
        } else {
            relation.blocks()
        };
        let body = blocks
            .iter()
            .map(|block| printer.block(block, "    "))
            .collect::<Vec<_>>()
            .join("\n    UNION ALL\n");
        format!(
            "-- grain: {}\n{} AS (\n{body}\n)",
            grain(relation).replace(['\n', '\r'], " "),
            identifier(name)
        )
    };
    let ctes: Vec<String> = printer.ctes.iter().map(cte).collect();
    Ok(format!("WITH\n{}\n{}", ctes.join(",\n"), printer.block(query, "")))
}

/// What one row of the relation is.
fn grain(relation: &Relation) -> String {
    let block = match &relation.body {
        Body::Table(_) => return relation.name.clone(),
        Body::Set { .. } => return format!("a row of {}", relation.name),
        Body::Select(block) => block,
    };
    match &block.group {
        Some(keys) if !keys.is_empty() => relation.columns[..keys.len()].join(", "),
        None if !block.from.is_empty() => {
            let drivers = (0..block.from.len()).filter(|&at| at == 0 || lookup_at(&block.from, at).is_none());
            drivers.map(|at| grain(&block.from[at].relation)).collect::<Vec<_>>().join(" x ")
        }
        _ => "one row".to_owned(),
    }
}

impl Printer {
    fn name(&self, relation: &Rc<Relation>) -> String {
        let cte = self.ctes.iter().find(|(cte, _)| Rc::ptr_eq(cte, relation));
        cte.map_or_else(|| relation.name.clone(), |(_, name)| name.clone())
    }

    fn block(&self, block: &Block, indent: &str) -> String {
        let mut names = Names::default();
        let aliases: Vec<String> =
            block.from.iter().map(|item| names.fresh(&self.name(&item.relation))).collect();
        let column_name = |expr: &Expr| {
            let (item, position) = expr.as_column()?;
            Some(block.item(item)?.relation.columns[position].as_str())
        };
        let is_renamed =
            |(name, value): &(String, Expr)| !name.is_empty() && column_name(value) != Some(name);
        let qualify =
            block.from.len() > 1 || (!block.order.is_empty() && block.outputs.iter().any(is_renamed));
        let text = |expr: &Expr| write(expr, block, if qualify { &aliases } else { &[] });
        let all = |conditions: &[Expr]| spell::conjunction(&conditions.iter().map(text).collect::<Vec<_>>());
        let output = |output: &(String, Expr)| match is_renamed(output) {
            true => format!("{} AS {}", text(&output.1).text, identifier(&output.0)),
            false => text(&output.1).text,
        };
        let outputs: Vec<String> = block.outputs.iter().map(output).collect();
        let gap = if outputs.concat().len() > 70 { format!("\n{indent}    ") } else { " ".to_owned() };
        let distinct = if block.distinct { " DISTINCT" } else { "" };
        let mut lines = vec![format!("SELECT{distinct}{gap}{}", outputs.join(&format!(",{gap}")))];
        for (position, (item, alias)) in block.from.iter().zip(&aliases).enumerate() {
            let name = self.name(&item.relation);
            let mut relation = match &item.relation.body {
                Body::Table(table) => table.name.split('.').map(identifier).collect::<Vec<_>>().join("."),
                _ => identifier(&name),
            };
            relation.extend((*alias != name).then(|| format!(" AS {}", identifier(alias))));
            lines.push(match (item.join, item.on.is_empty()) {
                _ if position == 0 => format!("FROM {relation}"),
                (Join::Inner, true) => format!("CROSS JOIN {relation}"),
                (Join::Inner, false) => format!("JOIN {relation} ON {}", all(&item.on)),
                (_, true) => format!("LEFT JOIN {relation} ON TRUE"),
                (_, false) => format!("LEFT JOIN {relation} ON {}", all(&item.on)),
            });
        }
        let keys: Vec<Text> = block.group.iter().flatten().map(text).collect();
        let order: Vec<_> = block.order.iter().map(|(key, way)| (text(key), *way)).collect();
        let clauses = [
            ("WHERE", all(&block.filter)),
            ("GROUP BY", spell::list(&keys)),
            ("ORDER BY", spell::sort_keys(&order)),
            ("LIMIT", block.limit.map(|limit| limit.to_string()).unwrap_or_default()),
            ("OFFSET", if block.offset > 0 { block.offset.to_string() } else { String::new() }),
        ];
        lines.extend(
            clauses.iter().filter(|(_, body)| !body.is_empty()).map(|(word, body)| format!("{word} {body}")),
        );
        lines.iter().map(|line| format!("{indent}{line}")).collect::<Vec<_>>().join("\n")
    }
}

/// With no aliases, columns go by their bare names.
fn write(expr: &Expr, block: &Block, aliases: &[String]) -> Text {
    match &expr.op {
        Op::Column((id, column)) => {
            let position = block.from.iter().position(|item| item.id == *id);
            let name =
                position.map(|at| identifier(&block.from[at].relation.columns[*column])).unwrap_or_default();
            let alias = position.and_then(|at| aliases.get(at));
            Text::atom(alias.map_or(name.clone(), |alias| format!("{}.{name}", identifier(alias))))
        }
        Op::Call(call) => {
            let Ok(call) =
                call.try_map(|operand| Ok::<_, std::convert::Infallible>(write(operand, block, aliases)));
            spell::call(&call, &[])
        }
        op => {
            spell::operation(op, &expr.args.iter().map(|arg| write(arg, block, aliases)).collect::<Vec<_>>())
        }
    }
}
