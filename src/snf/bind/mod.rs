//! SQL text to a tree whose names are resolved, by DuckDB's rules.

mod call;
mod expression;
mod from;

use std::rc::Rc;

use sqlparser::{
    ast::{self, Spanned},
    dialect::DuckDbDialect,
    parser::Parser,
};

use super::{
    Refusal, Table, Translated,
    tree::{Block, Body, Call, Direction, Expr, Op, Relation},
};

/// A column that a name can mean.
#[derive(Clone)]
struct Visible {
    table: String,
    name: String,
    value: Expr,
    /// `USING` merged it into another, so only its qualified name finds it.
    merged: bool,
    /// No `*` shows it.
    hidden: bool,
}

#[derive(Default)]
struct Scope {
    columns: Vec<Visible>,
    aliases: Vec<(String, Expr)>,
    windows: Vec<ast::NamedWindowDefinition>,
    /// In `HAVING`, outside aggregates: the group's keys. Any other column gives way to an alias there.
    having_keys: Option<Vec<Expr>>,
}

struct Binder<'s> {
    tables: &'s [Table],
    ctes: Vec<Rc<Relation>>,
    /// Innermost last.
    scopes: Vec<Scope>,
    /// Scopes below this one are hidden from a subquery in `FROM`.
    floor: usize,
    depth: usize,
    size: usize,
}

pub fn bind(sql: &str, tables: &[Table]) -> Translated<Block> {
    if sql.len() > super::MOST_BYTES {
        return Err(Refusal::limit(super::MOST_BYTES, "bytes"));
    }
    let statements = Parser::parse_sql(&DuckDbDialect {}, sql.trim_start_matches('\u{feff}'))
        .map_err(|error| Refusal(format!("the SQL cannot be read: {error}")))?;
    let [ast::Statement::Query(query)] = statements.as_slice() else {
        return Err(Refusal("the SQL must be one query".to_owned()));
    };
    Binder { tables, ctes: Vec::new(), scopes: Vec::new(), floor: 0, depth: 0, size: 0 }.block(query)
}

fn refuse_any(constructs: &[(bool, &str)]) -> Translated<()> {
    constructs.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(Refusal::construct(name)))
}

fn same_name(left: &str, right: &str) -> bool {
    left.eq_ignore_ascii_case(right)
}

fn as_block(body: Body) -> Block {
    match body {
        Body::Select(block) => *block,
        other => Block::all_of(Rc::new(Relation::new("combined", other))),
    }
}

fn whole_number(expr: &ast::Expr) -> Option<u64> {
    matches!(expr, ast::Expr::Value(_)).then(|| expr.to_string().parse().ok()).flatten()
}

fn direction(options: &ast::OrderByOptions) -> Translated<Direction> {
    refuse_any(&[(matches!(options.sort, Some(ast::OrderBySort::Using(_))), "ORDER BY ... USING")])?;
    let descending = matches!(options.sort, Some(ast::OrderBySort::Desc));
    Ok(Direction { descending, nulls_first: options.nulls_first == Some(true) })
}

impl Binder<'_> {
    fn scope(&mut self) -> &mut Scope {
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    fn block(&mut self, query: &ast::Query) -> Translated<Block> {
        self.query(query).map(as_block)
    }

    /// A CTE or a subquery in `FROM`.
    fn relation(&mut self, name: &str, query: &ast::Query) -> Translated<Relation> {
        let floor = std::mem::replace(&mut self.floor, self.scopes.len());
        let body = self.query(query)?;
        self.floor = floor;
        Ok(Relation::new(name, body))
    }

    fn query(&mut self, query: &ast::Query) -> Translated<Body> {
        refuse_any(&[
            (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (query.fetch.is_some(), "FETCH"),
            (!query.locks.is_empty() || !query.pipe_operators.is_empty(), "a clause after LIMIT"),
        ])?;
        let known = self.ctes.len();
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let mut relation = self.relation(&cte.alias.name.value, &cte.query)?;
            relation.lines = Some((cte.alias.name.span.start.line, cte.closing_paren_token.0.span.end.line));
            for (name, given) in relation.columns.iter_mut().zip(&cte.alias.columns) {
                name.clone_from(&given.name.value);
            }
            self.ctes.push(Rc::new(relation));
        }
        let mut body = match &*query.body {
            ast::SetExpr::Select(select) => {
                Body::Select(Box::new(self.select(select, query.order_by.as_ref())?))
            }
            other if query.order_by.is_none() && query.limit_clause.is_none() => self.set(other)?,
            other => {
                let mut block = Block::all_of(Rc::new(Relation::new("combined", self.set(other)?)));
                self.scopes.push(Scope { aliases: block.outputs.clone(), ..Scope::default() });
                block.order = self.order(query.order_by.as_ref(), &block)?;
                self.scopes.pop();
                Body::Select(Box::new(block))
            }
        };
        if let (Some(clause), Body::Select(block)) = (&query.limit_clause, &mut body) {
            let ast::LimitClause::LimitOffset { limit, offset, .. } = clause else {
                return Err(Refusal::construct("LIMIT with a comma"));
            };
            let number =
                |expr| whole_number(expr).ok_or_else(|| Refusal::construct("a computed LIMIT or OFFSET"));
            block.limit = limit.as_ref().map(number).transpose()?;
            block.offset = offset.as_ref().map_or(Ok(0), |offset| number(&offset.value))?;
        }
        self.ctes.truncate(known);
        Ok(body)
    }

    fn set(&mut self, set: &ast::SetExpr) -> Translated<Body> {
        let (left, op, quantifier, right) = match set {
            ast::SetExpr::Select(select) => return Ok(Body::Select(Box::new(self.select(select, None)?))),
            ast::SetExpr::Query(query) => return self.query(query),
            ast::SetExpr::Values(values) => {
                self.scopes.push(Scope::default());
                let mut branches = Vec::new();
                for row in &values.rows {
                    let names = (0..).map(|position| format!("col{position}"));
                    branches.push(Block {
                        outputs: names.zip(self.exprs(&row.content)?).collect(),
                        ..Block::default()
                    });
                }
                self.scopes.pop();
                return combined("UNION", true, branches);
            }
            ast::SetExpr::SetOperation { left, op, set_quantifier, right } => {
                (left, op, set_quantifier, right)
            }
            _ => return Err(Refusal::construct("a statement inside a query")),
        };
        let operator = match op {
            ast::SetOperator::Union => "UNION",
            ast::SetOperator::Intersect => "INTERSECT",
            _ => "EXCEPT",
        };
        let all = match quantifier {
            ast::SetQuantifier::All => true,
            ast::SetQuantifier::Distinct | ast::SetQuantifier::None => false,
            _ => return Err(Refusal::construct("UNION BY NAME")),
        };
        let mut branches = match self.set(left)? {
            Body::Set { operator: own, all: own_all, branches } if (own, own_all) == (operator, all) => {
                branches
            }
            other => vec![as_block(other)],
        };
        branches.push(as_block(self.set(right)?));
        combined(operator, all, branches)
    }

    fn select(&mut self, select: &ast::Select, order: Option<&ast::OrderBy>) -> Translated<Block> {
        refuse_any(&[
            (select.top.is_some(), "TOP"),
            (select.into.is_some(), "SELECT INTO"),
            (select.projection.is_empty(), "FROM without SELECT"),
            (
                !select.lateral_views.is_empty() || !select.connect_by.is_empty(),
                "a lateral view or CONNECT BY",
            ),
        ])?;
        self.scopes.push(Scope { windows: select.named_window.clone(), ..Scope::default() });
        let mut block = Block { line: select.select_token.0.span.start.line, ..Block::default() };
        for joined in &select.from {
            self.joined(joined, &mut block)?;
        }
        for item in &select.projection {
            let outputs = self.select_item(item)?;
            block.outputs.extend(outputs);
        }
        block.filter.extend(self.conditions(select.selection.as_ref())?);
        block.group = self.group(&select.group_by, &block)?;
        self.scope().having_keys = Some(block.group.clone().unwrap_or_default());
        block.having = self.conditions(select.having.as_ref())?;
        self.scope().having_keys = None;
        block.qualify = self.conditions(select.qualify.as_ref())?;
        block.order = self.order(order, &block)?;
        match &select.distinct {
            Some(ast::Distinct::On(keys)) => {
                refuse_any(&[(block.has_window(), "DISTINCT ON with a window")])?;
                let keys =
                    keys.iter().map(|key| self.output_or_value(key, &block)).collect::<Translated<_>>()?;
                block.qualify.push(Call::row_number(keys, block.order.clone()).infix("=", Expr::literal(1)));
            }
            distinct => block.distinct = matches!(distinct, Some(ast::Distinct::Distinct)),
        }
        if !block.having.is_empty() || block.late().any(|expr| expr.has(Expr::is_aggregate)) {
            block.group.get_or_insert_default();
        }
        let own = block.ids();
        let is_outer = |node: &Expr| node.is_aggregate() && !node.reads().is_empty() && !node.reads_any(&own);
        refuse_any(&[(
            block.exprs().any(|expr| expr.has(is_outer)),
            "an aggregate of an outer query in a subquery",
        )])?;
        self.scopes.pop();
        Ok(block)
    }

    fn select_item(&mut self, item: &ast::SelectItem) -> Translated<Vec<(String, Expr)>> {
        let (table, options) = match item {
            ast::SelectItem::UnnamedExpr(expr) => {
                let name = match expr {
                    ast::Expr::Identifier(name) => Some(name),
                    ast::Expr::CompoundIdentifier(parts) => parts.last(),
                    _ => None,
                };
                return Ok(vec![(name.map(|name| name.value.clone()).unwrap_or_default(), self.expr(expr)?)]);
            }
            ast::SelectItem::ExprWithAlias { expr, alias } => {
                let output = (alias.value.clone(), self.expr(expr)?);
                self.scope().aliases.push(output.clone());
                return Ok(vec![output]);
            }
            ast::SelectItem::Wildcard(options) => (None, options),
            ast::SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => (from::name_parts(name).pop(), options),
            other => return Err(Refusal::construct(format!("the select item {other}"))),
        };
        refuse_any(&[(!options.to_string().is_empty(), "* with EXCLUDE, REPLACE or RENAME")])?;
        let wanted =
            |column: &&Visible| table.as_ref().map_or(!column.merged, |t| same_name(t, &column.table));
        let columns = self.scope().columns.iter().filter(wanted).filter(|column| !column.hidden);
        let outputs: Vec<_> = columns.map(|column| (column.name.clone(), column.value.clone())).collect();
        match outputs.is_empty() {
            true => Err(Refusal(format!("line {}: {item} matches no column", item.span().start.line))),
            false => Ok(outputs),
        }
    }

    fn conditions(&mut self, condition: Option<&ast::Expr>) -> Translated<Vec<Expr>> {
        condition.map_or(Ok(Vec::new()), |condition| Ok(self.expr(condition)?.split("AND")))
    }

    fn group(&mut self, group: &ast::GroupByExpr, block: &Block) -> Translated<Option<Vec<Expr>>> {
        let keys: Vec<Expr> = match group {
            ast::GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let is_key =
                    |expr: &&Expr| !expr.has(|e| matches!(e.op, Op::Call(_))) && !expr.reads().is_empty();
                block.outputs.iter().map(|(_, expr)| expr).filter(is_key).cloned().collect()
            }
            ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                let key = |key| output_at(key, block).unwrap_or_else(|| self.expr(key));
                keys.iter().map(key).collect::<Translated<_>>()?
            }
            _ => return Err(Refusal::construct("GROUP BY with ROLLUP, CUBE or TOTALS")),
        };
        Ok((!keys.is_empty()).then_some(keys))
    }

    fn order(&mut self, order: Option<&ast::OrderBy>, block: &Block) -> Translated<Vec<(Expr, Direction)>> {
        match order.map(|order| &order.kind) {
            None => Ok(Vec::new()),
            Some(ast::OrderByKind::All(options)) => {
                block.outputs.iter().map(|(_, expr)| Ok((expr.clone(), direction(options)?))).collect()
            }
            Some(ast::OrderByKind::Expressions(keys)) => {
                let key = |key: &ast::OrderByExpr| match key.expr.to_string().eq_ignore_ascii_case("ALL") {
                    true => {
                        block.outputs.iter().map(|(_, e)| Ok((e.clone(), direction(&key.options)?))).collect()
                    }
                    false => Ok(vec![(self.output_or_value(&key.expr, block)?, direction(&key.options)?)]),
                };
                Ok(keys.iter().map(key).collect::<Translated<Vec<Vec<_>>>>()?.concat())
            }
        }
    }

    /// In `ORDER BY`, a number or a bare name means an output before anything else.
    fn output_or_value(&mut self, key: &ast::Expr, block: &Block) -> Translated<Expr> {
        if let ast::Expr::Nested(inner) = key {
            return self.output_or_value(inner, block);
        }
        if let ast::Expr::Identifier(name) = key {
            let is_named = |(own, _): &&(String, Expr)| same_name(own, &name.value);
            let aliased = self.scope().aliases.iter().rfind(is_named);
            if let Some((_, output)) = aliased.or_else(|| block.outputs.iter().find(is_named)) {
                return Ok(output.clone());
            }
        }
        output_at(key, block).unwrap_or_else(|| self.expr(key))
    }
}

fn output_at(key: &ast::Expr, block: &Block) -> Option<Translated<Expr>> {
    let position = whole_number(key)?;
    let output = (position as usize).checked_sub(1).and_then(|at| block.outputs.get(at));
    Some(
        output
            .map(|(_, expr)| expr.clone())
            .ok_or_else(|| Refusal(format!("no column is at position {position}"))),
    )
}

fn combined(operator: &'static str, all: bool, branches: Vec<Block>) -> Translated<Body> {
    if branches.is_empty() || branches.iter().any(|branch| branch.outputs.len() != branches[0].outputs.len())
    {
        return Err(Refusal(format!("the sides of {operator} differ in their number of columns")));
    }
    refuse_any(&[(
        branches.iter().any(|block| !block.outer_reads().is_empty()),
        "a correlated set operation",
    )])?;
    Ok(Body::Set { operator, all, branches })
}
