//! Whether a query is in Spine Normal Form, and where it is not.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlparser::{
    dialect::DuckDbDialect,
    tokenizer::{Token, Tokenizer, Whitespace},
};

use super::{
    grain::{lookup_at, match_key},
    tree::{Block, Body, Expr, Item, Join, Op, Relation, Use, relations_below},
};

/// One way in which a query is not in SNF.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Violation {
    /// `spine`, `grain`, `join`, `flag`, `subquery`, `presentation`, `columns` or `fragment`.
    pub rule: String,
    pub line: u64,
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "line {}: {} ({})", self.line, self.message, self.rule)
    }
}

#[derive(Default)]
struct Checker(Vec<Violation>);

pub fn check(sql: &str, query: &Block, original: Option<&Block>) -> Vec<Violation> {
    let mut checker = Checker::default();
    let mut relations = relations_below(query);
    relations.retain(|relation| !matches!(relation.body, Body::Table(_)));
    relations.sort_by_key(|relation| relation.lines);
    let mut comments = grain_comments(sql).into_iter().peekable();
    let mut after_previous = 0;
    for relation in &relations {
        checker.relation(relation);
        // A comment above a CTE or inside it is that CTE's, and no other's.
        let Some((first, last)) = relation.lines else { continue };
        while comments.next_if(|line| *line < after_previous).is_some() {}
        if comments.next_if(|line| *line <= last).is_none() {
            checker.note(
                "grain",
                first,
                format!("{} needs a comment such as `-- grain: vessel`", relation.name),
            );
        }
        after_previous = last;
    }
    checker.presentation(query);
    checker.spine(query);
    original.iter().for_each(|original| checker.columns(query, original));
    checker.0.sort_by_key(|violation| violation.line);
    checker.0
}

/// The lines of the comments that name a grain.
fn grain_comments(sql: &str) -> Vec<u64> {
    let names_grain =
        |text: &str| text.to_lowercase().split_once("grain:").is_some_and(|(_, it)| !it.trim().is_empty());
    let tokens = Tokenizer::new(&DuckDbDialect {}, sql).tokenize_with_location().unwrap_or_default();
    let comments = tokens.into_iter().filter(|token| match &token.token {
        Token::Whitespace(
            Whitespace::SingleLineComment { comment, .. } | Whitespace::MultiLineComment(comment),
        ) => names_grain(comment),
        _ => false,
    });
    comments.map(|token| token.span.start.line).collect()
}

/// Whether it only pairs rows that are related many to many, which makes them an entity of their own.
fn is_pairing(block: &Block) -> bool {
    let links_columns = |condition: &Expr| {
        !condition.sides().is_empty() && condition.args.iter().all(|side| side.as_column().is_some())
    };
    let is_partner = |at: usize| {
        let item = &block.from[at];
        item.join == Join::Inner && item.on.iter().all(links_columns) && lookup_at(&block.from, at).is_none()
    };
    block.from.len() > 1
        && (1..block.from.len()).all(is_partner)
        && match_key(&block.from[0], &block.from[1].on, &[block.from[1].id]).is_none()
        && block.group.is_none()
        && block.outputs.iter().all(|(_, output)| output.as_column().is_some() || output.reads().is_empty())
}

impl Checker {
    fn note(&mut self, rule: &str, line: u64, message: String) {
        self.0.push(Violation { rule: rule.to_owned(), line: line.max(1), message });
    }

    fn relation(&mut self, relation: &Relation) {
        let (name, line) = (&relation.name, relation.blocks()[0].line);
        if relation.lines.is_none() {
            self.note("subquery", line, format!("{name} is a subquery; make it a CTE"));
        }
        if let Body::Set { operator: operator @ ("EXCEPT" | "INTERSECT"), .. } = relation.body {
            self.note("fragment", line, format!("{operator} is outside the fragment that SNF covers"));
        }
        for block in relation.blocks() {
            let is_branch = matches!(relation.body, Body::Set { .. });
            let picks_by_flags =
                is_branch && block.filter.iter().all(|condition| condition.as_column().is_some());
            let dropping = [
                ("WHERE", !block.filter.is_empty() && !picks_by_flags),
                ("HAVING", !block.having.is_empty()),
                ("QUALIFY or DISTINCT ON", !block.qualify.is_empty()),
                ("LIMIT", block.is_cut()),
            ];
            for (clause, _) in dropping.iter().filter(|(_, is_used)| *is_used) {
                let rule = if name.eq_ignore_ascii_case("spine") { "spine" } else { "flag" };
                let advice = "make the condition a boolean column, for FILTER or the final WHERE";
                self.note(rule, block.line, format!("{name} drops rows with {clause}; {advice}"));
            }
            let multiplies = |at: &usize| !is_pairing(block) && lookup_at(&block.from, *at).is_none();
            for item in (1..block.from.len()).filter(multiplies).map(|at| &block.from[at]) {
                self.note("join", item.line, many_rows(item));
            }
            self.expressions(block, name);
        }
    }

    fn expressions(&mut self, block: &Block, name: &str) {
        for node in block.exprs().flat_map(Expr::nodes) {
            if let Op::Subquery(how, inner) = &node.op {
                let what = match how {
                    Use::Exists => "EXISTS",
                    Use::Any(_) => "IN (SELECT ...)",
                    Use::Scalar(_) if inner.outer_reads().is_empty() => "a scalar subquery",
                    Use::Scalar(_) => "a correlated subquery",
                };
                self.note(
                    "subquery",
                    inner.line,
                    format!("{name} has {what}; collapse it into a CTE and join that"),
                );
            }
            if let Op::Call(call) = &node.op
                && node.is_aggregate()
                && call.args.iter().any(|arg| arg.op == Op::Case)
            {
                let advice = "use FILTER (WHERE flag), or compute the value in the CTE before";
                self.note("flag", block.line, format!("{name} has CASE inside {}; {advice}", call.name));
            }
        }
    }

    fn presentation(&mut self, query: &Block) {
        let excess = [
            (
                "read one CTE, with no join",
                !matches!(query.from.as_slice(), [only] if only.relation.lines.is_some()),
            ),
            ("not aggregate", query.group.is_some()),
            ("have no window", query.has_window()),
        ];
        for (duty, _) in excess.iter().filter(|(_, fails)| *fails) {
            self.note(
                "presentation",
                query.line,
                format!("the final SELECT must {duty}; that belongs in a CTE"),
            );
        }
        self.expressions(query, "the final SELECT");
    }

    fn spine(&mut self, query: &Block) {
        let drivers =
            std::iter::successors(query.from.first(), |item| item.relation.blocks().first()?.from.first());
        let mut drivers = drivers.map(|item| &item.relation).filter(|relation| relation.lines.is_some());
        let Some(spine) = drivers.find(|relation| relation.name.eq_ignore_ascii_case("spine")) else {
            let message = "the result's rows must come, through each first FROM, from a CTE named spine";
            return self.note("spine", query.line, message.to_owned());
        };
        let is_universe = |block: &Block| {
            let is_key = |(_, output): &(String, Expr)| !output.has(|node| matches!(node.op, Op::Call(_)));
            let reads_table = matches!(block.from.as_slice(), [only] if only.is_table());
            let has_key = !spine.keys.is_empty() || spine.blocks().len() > 1;
            block.from.is_empty()
                || is_pairing(block)
                || (reads_table && has_key && block.outputs.iter().all(is_key))
        };
        if let Some(block) = spine.blocks().iter().find(|block| !is_universe(block)) {
            self.note(
                "spine",
                block.line,
                "spine must select the whole key of one table, with no join or aggregate".to_owned(),
            );
        }
    }

    fn columns(&mut self, query: &Block, original: &Block) {
        let (own, wanted) = (&query.outputs, &original.outputs);
        if own.len() != wanted.len() {
            let message = format!("the original has {} columns, and this has {}", wanted.len(), own.len());
            return self.note("columns", query.line, message);
        }
        let positions = |outputs: &[(String, Expr)], name: &str| -> Vec<usize> {
            (0..outputs.len())
                .filter(|&at| !name.is_empty() && outputs[at].0.eq_ignore_ascii_case(name))
                .collect()
        };
        for (position, (name, _)) in wanted.iter().enumerate() {
            let found = positions(own, name);
            if !found.is_empty() && !found.contains(&position) && !own[position].0.is_empty() {
                let message = format!(
                    "{name} is column {} of the original, and column {} here",
                    position + 1,
                    found[0] + 1
                );
                self.note("columns", query.line, message);
            }
        }
    }
}

fn many_rows(item: &Item) -> String {
    let key = item.relation.keys.first().map(|key| key.iter().map(|&at| item.relation.columns[at].as_str()));
    let key = key.map_or("it has no key".to_owned(), |key| {
        format!("its key is ({})", key.collect::<Vec<_>>().join(", "))
    });
    format!("the join to {} is not many-to-one: {key}; collapse it with GROUP BY in a CTE first", item.alias)
}
