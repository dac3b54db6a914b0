//! The shapes that a query has. Each has a card that shows its SNF and its FeatureQL.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    grain::{inner_conditions, reach},
    tree::{Block, Body, Expr, Item, Join, Op, Use, relations_below},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tag {
    Pointwise,
    Lookup,
    ChildAggregation,
    SemiJoin,
    AntiJoin,
    Total,
    Group,
    Distinct,
    TopN,
    Window,
    SelfJoin,
    ManyToMany,
    ScalarSubquery,
    DerivedTable,
    SetOperation,
    /// `EXCEPT` or `INTERSECT`.
    FragmentLimit,
}

impl Tag {
    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
    }

    /// The help page of this shape.
    pub fn card(self) -> String {
        format!("sql2fql_{}", self.name())
    }
}

pub fn tags(query: &Block) -> BTreeSet<Tag> {
    let mut tags = BTreeSet::new();
    of_block(query, &mut tags);
    for relation in relations_below(query) {
        relation.blocks().iter().for_each(|block| of_block(block, &mut tags));
        match relation.body {
            Body::Table(_) => {}
            Body::Select(_) => tags.extend([Tag::DerivedTable]),
            Body::Set { operator: "UNION", .. } => tags.extend([Tag::SetOperation]),
            Body::Set { .. } => tags.extend([Tag::SetOperation, Tag::FragmentLimit]),
        }
    }
    tags.extend(tags.is_empty().then_some(Tag::Pointwise));
    tags
}

fn of_block(block: &Block, tags: &mut BTreeSet<Tag>) {
    let conditions = inner_conditions(block);
    let reaches = |root: &Item| reach(&block.from, &conditions, &[root.id]).len();
    let keys = block.group.clone().unwrap_or_default();
    let is_parent = |item: &Item| {
        let is_grouped_by =
            |key: &Vec<usize>| !key.is_empty() && key.iter().all(|&at| keys.contains(&item.column(at)));
        item.relation.keys.iter().any(is_grouped_by) && reaches(item) < block.from.len()
    };
    let has_one_root =
        block.from.iter().any(|item| item.join == Join::Inner && reaches(item) == block.from.len());
    let has_parent = block.from.iter().any(is_parent);
    let has_outer_join = block.from.iter().any(|item| item.join != Join::Inner);
    let is_repeated =
        |item: &Item| block.from.iter().filter(|other| other.relation == item.relation).count() > 1;
    let shapes = [
        (Tag::Lookup, !has_parent && block.from.iter().any(|item| reaches(item) > 1)),
        (Tag::ChildAggregation, has_parent),
        (Tag::ManyToMany, block.from.len() > 1 && !has_one_root && !has_parent && !has_outer_join),
        (Tag::SetOperation, block.from.len() > 1 && !has_one_root && !has_parent && has_outer_join),
        (Tag::SelfJoin, block.from.iter().any(is_repeated)),
        (Tag::Total, block.is_total()),
        (Tag::Group, !keys.is_empty() && !has_parent),
        (Tag::Distinct, block.distinct),
        (Tag::TopN, block.is_cut()),
        (Tag::Window, block.has_window()),
    ];
    tags.extend(shapes.iter().filter(|(_, applies)| *applies).map(|(tag, _)| tag));
    block.exprs().for_each(|expr| of_subqueries(expr, false, tags));
}

fn of_subqueries(expr: &Expr, negated: bool, tags: &mut BTreeSet<Tag>) {
    if let Op::Subquery(how, block) = &expr.op {
        tags.insert(match how {
            Use::Scalar(_) => Tag::ScalarSubquery,
            _ if negated => Tag::AntiJoin,
            _ => Tag::SemiJoin,
        });
        of_block(block, tags);
    }
    let negated = negated != (expr.op == Op::Prefix("NOT"));
    expr.children().into_iter().for_each(|child| of_subqueries(child, negated, tags));
}
