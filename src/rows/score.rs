//! Whether an answer's rows are right: a bag, in order only as far as the oracle orders them.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, VecDeque},
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Row, Value, compare::exact_number, diff_lines, render_row};
use crate::text::count;

/// Doubles may differ by this share of their size, which allows for the order of a sum.
const RELATIVE_TOLERANCE: f64 = 1e-9;
/// And by this much, for a difference that should be zero.
const ABSOLUTE_TOLERANCE: f64 = 1e-12;

/// Every answer that is right. Columns count by position; their names are free.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub width: usize,
    blocks: Vec<Block>,
}

/// The answer's next `take` rows are any of these, in any order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Block {
    rows: Vec<Row>,
    take: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Mismatch {
    pub reason: String,
    pub diff: String,
}

impl Expected {
    /// These rows in any order.
    pub fn bag(width: usize, rows: Vec<Row>) -> Expected {
        Expected::ordered(width, [rows])
    }

    /// These groups in this order. The rows of a group are tied.
    pub fn ordered(width: usize, groups: impl IntoIterator<Item = Vec<Row>>) -> Expected {
        Expected { width, blocks: groups.into_iter().map(|rows| Block { take: rows.len(), rows }).collect() }
    }

    /// From one sorted result with its ties broken one way, and the same with them broken the other way.
    /// The two have listed the same rows exactly where a tie ends.
    pub fn from_tie_breaks(width: usize, rising: Vec<Row>, falling: &[Row]) -> Expected {
        let (mut groups, mut group, mut balance) =
            (Vec::new(), Vec::new(), FxHashMap::<String, i64>::default());
        for (row, other) in rising.into_iter().zip(falling) {
            for (row, change) in [(&row, 1), (other, -1)] {
                let text = format!("{row:?}");
                let left = balance.remove(&text).unwrap_or(0) + change;
                balance.extend((left != 0).then_some((text, left)));
            }
            group.push(row);
            if balance.is_empty() {
                groups.push(std::mem::take(&mut group));
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
        Expected::ordered(width, groups)
    }

    /// Under OFFSET and LIMIT. Where they cut through a tie, any of its rows will do.
    pub fn window(mut self, mut offset: usize, mut limit: usize) -> Expected {
        self.blocks.retain_mut(|block| {
            let skipped = offset.min(block.take);
            block.take = (block.take - skipped).min(limit);
            (offset, limit) = (offset - skipped, limit - block.take);
            block.take > 0
        });
        self
    }

    /// One right answer.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.blocks.iter().flat_map(|block| &block.rows[..block.take])
    }

    /// Whether different bags of rows are right.
    pub fn cuts_a_tie(&self) -> bool {
        self.blocks
            .iter()
            .any(|Block { rows, take }| *take < rows.len() && rows.iter().any(|row| *row != rows[0]))
    }

    /// No row, or one of only zeros and NULLs: what many wrong queries return too.
    pub fn is_vacuous(&self) -> bool {
        let is_nothing = |value: &Value| *value == Value::Null || number(value) == Some(0.0);
        self.rows().count() <= 1 && self.rows().flatten().all(is_nothing)
    }

    pub fn check(&self, width: usize, rows: &[Row]) -> Result<(), Mismatch> {
        let wanted = self.rows().count();
        let mut in_order = false;
        let reason = if width != self.width {
            format!("expected {}, got {width}", count(self.width, "column"))
        } else if rows.len() != wanted {
            format!("expected {}, got {}", count(wanted, "row"), rows.len())
        } else if self.admits(rows) {
            return Ok(());
        } else if is_part_of(rows, &self.rows().cloned().collect::<Vec<_>>()) {
            in_order = true;
            "the rows are in the wrong order".to_owned()
        } else {
            "the rows differ".to_owned()
        };
        let mut sides: [Vec<String>; 2] = [
            self.rows().map(|row| render_row(row)).collect(),
            rows.iter().map(|row| render_row(row)).collect(),
        ];
        if !in_order {
            sides.iter_mut().for_each(|lines| lines.sort_unstable());
        }
        let hint = if width == self.width && sides[0] == sides[1] { " in type" } else { "" };
        Err(Mismatch { reason: reason + hint, diff: diff_lines(&sides[0], &sides[1]) })
    }

    fn admits(&self, mut rows: &[Row]) -> bool {
        self.blocks
            .iter()
            .all(|block| rows.split_off(..block.take).is_some_and(|next| is_part_of(next, &block.rows)))
    }
}

fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Int(value) => Some(*value as f64),
        Value::Decimal(digits) => digits.parse().ok(),
        Value::Double(value) => Some(*value),
        _ => None,
    }
}

fn tolerance(size: f64) -> f64 {
    size.abs() * RELATIVE_TOLERANCE + ABSOLUTE_TOLERANCE
}

fn holds_double(value: &Value) -> bool {
    match value {
        Value::Double(_) => true,
        Value::List(items) => items.iter().any(holds_double),
        Value::Struct(fields) => fields.iter().any(|(_, value)| holds_double(value)),
        _ => false,
    }
}

/// A row as the text of what must be equal, and the numbers that need only be close.
#[derive(Default)]
struct Split {
    exact: String,
    near: Vec<f64>,
}

impl Split {
    fn add(&mut self, value: &Value, inexact: bool) {
        let text = match (value, number(value)) {
            (_, Some(number)) if inexact && number.is_finite() => {
                self.near.push(number + 0.0);
                "~".to_owned()
            }
            (Value::Double(special), _) => special.to_string(),
            (_, Some(_)) => format!("{:?}", exact_number(&value.to_string())),
            // Engines disagree on which of the two a truncated date is.
            (Value::Date(date), _) => jiff::civil::DateTime::from(*date).to_string(),
            (Value::Text(text), _) => format!("{text:?}"),
            (Value::List(items), _) => {
                items.iter().for_each(|item| self.add(item, inexact));
                format!("[{}]", items.len())
            }
            (Value::Struct(fields), _) => {
                fields.iter().for_each(|(_, field)| self.add(field, inexact));
                format!("{{{}}}", fields.len())
            }
            _ => value.to_string(),
        };
        self.exact.extend([&text, "\t"]);
    }

    fn matches(&self, other: &Split) -> bool {
        let close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance(a.abs().max(b.abs()));
        self.exact == other.exact && self.near.iter().zip(&other.near).all(close)
    }

    fn order(&self, other: &Split) -> Ordering {
        self.exact
            .cmp(&other.exact)
            .then_with(|| self.near.partial_cmp(&other.near).unwrap_or(Ordering::Equal))
    }
}

/// Whether each row of `part` can be paired with a row of its own in `whole`.
fn is_part_of(part: &[Row], whole: &[Row]) -> bool {
    if whole.starts_with(part) {
        return true;
    }
    let has_double = |column: usize| part.iter().chain(whole).any(|row| holds_double(&row[column]));
    let inexact: Vec<bool> = (0..part[0].len()).map(has_double).collect();
    let [part, whole] = [part, whole].map(|rows| {
        let split = |row: &Row| {
            let mut split = Split::default();
            row.iter().zip(&inexact).for_each(|(value, inexact)| split.add(value, *inexact));
            split
        };
        let mut rows: Vec<Split> = rows.iter().map(split).collect();
        rows.sort_unstable_by(Split::order);
        rows
    });
    // Sorted alike, nearly all rows meet their partners.
    let (mut pairs, mut unpaired, mut next) = (Pairs::new(&part, &whole), Vec::new(), 0);
    for (index, row) in part.iter().enumerate() {
        next +=
            whole[next..].iter().take_while(|other| !row.matches(other) && other.order(row).is_lt()).count();
        if whole.get(next).is_some_and(|other| row.matches(other)) {
            pairs.owners[next] = Some(index);
            next += 1;
        } else {
            unpaired.push(index);
        }
    }
    unpaired.into_iter().all(|index| pairs.make_room_for(index))
}

/// Closeness is not transitive, so a row may have to give up its partner to another.
struct Pairs<'a> {
    part: &'a [Split],
    whole: &'a [Split],
    /// For each row of `whole`, its partner in `part`.
    owners: Vec<Option<usize>>,
    unseen: BTreeSet<usize>,
}

impl<'a> Pairs<'a> {
    fn new(part: &'a [Split], whole: &'a [Split]) -> Pairs<'a> {
        Pairs { part, whole, owners: vec![None; whole.len()], unseen: (0..whole.len()).collect() }
    }

    /// The rows of `whole` that are near enough in their first number.
    fn candidates(&self, row: &Split) -> std::ops::Range<usize> {
        let first = |split: &Split| split.near.first().copied().unwrap_or(0.0);
        let bound = |side: f64| {
            let edge = (&row.exact, first(row) + side * tolerance(first(row)));
            self.whole.partition_point(|other| (&other.exact, first(other)) < edge)
        };
        bound(-2.0)..bound(2.0)
    }

    /// Searches, breadth first, for a chain of exchanges that ends at a free row.
    fn make_room_for(&mut self, newcomer: usize) -> bool {
        // For each row reached: who would take it, and which row that one would leave.
        let mut claims = FxHashMap::<usize, (usize, Option<usize>)>::default();
        let mut seekers = VecDeque::from([(newcomer, None)]);
        while let Some((seeker, leaves)) = seekers.pop_front() {
            let row = &self.part[seeker];
            let candidates = self.unseen.range(self.candidates(row)).copied();
            for found in candidates.filter(|at| row.matches(&self.whole[*at])).collect::<Vec<_>>() {
                self.unseen.remove(&found);
                claims.insert(found, (seeker, leaves));
                let Some(owner) = self.owners[found] else {
                    for at in std::iter::successors(Some(found), |at| claims[at].1) {
                        self.owners[at] = Some(claims[&at].0);
                    }
                    self.unseen.extend(claims.keys());
                    return true;
                };
                seekers.push_back((owner, Some(found)));
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::{Value::*, *};

    fn column(numbers: &[i64]) -> Vec<Row> {
        numbers.iter().map(|number| vec![Int(*number)]).collect()
    }

    fn same(a: Value, b: Value) -> bool {
        Expected::bag(1, vec![vec![a]]).check(1, &[vec![b]]).is_ok()
    }

    #[test]
    fn a_bag_counts_duplicates_and_columns() {
        let expected = Expected::bag(1, column(&[1, 2, 2]));
        assert!(expected.check(1, &column(&[2, 1, 2])).is_ok());
        assert!(
            expected.check(1, &column(&[1, 1, 2])).is_err() && expected.check(1, &column(&[1, 2])).is_err()
        );
        assert_eq!(
            Expected::bag(2, Vec::new()).check(1, &[]).unwrap_err().reason,
            "expected 2 columns, got 1"
        );
    }

    #[test]
    fn ties_are_free_even_at_a_limit() {
        let all = Expected::from_tie_breaks(1, column(&[9, 1, 2, 3, 0]), &column(&[9, 3, 2, 1, 0]));
        assert!(all.check(1, &column(&[9, 2, 3, 1, 0])).is_ok() && !all.cuts_a_tie());
        assert!(all.check(1, &column(&[1, 9, 2, 3, 0])).unwrap_err().reason.contains("order"));
        let top = all.clone().window(0, 3);
        assert!(top.cuts_a_tie() && top.check(1, &column(&[9, 3, 1])).is_ok());
        assert!(top.check(1, &column(&[9, 3, 3])).is_err() && top.check(1, &column(&[9, 3, 0])).is_err());
        assert!(all.window(3, 5).check(1, &column(&[1, 0])).is_ok());
    }

    #[test]
    fn only_doubles_have_a_tolerance() {
        assert!(same(Decimal("2.50".into()), Decimal("2.5".into())) && same(Int(3), Double(3.0000000000001)));
        assert!(same(Double(0.1 + 0.2), Decimal("0.3".into())) && same(Double(f64::NAN), Double(f64::NAN)));
        assert!(
            !same(Int(10_000_000_000_000), Int(10_000_000_000_001)) && !same(Double(0.001), Double(0.002))
        );
        for other in [Int(0), Text(String::new()), Text("NULL".into()), Double(f64::NAN), Bool(false)] {
            assert!(!same(Null, other));
        }
        assert!(!same(Int(1), Text("1".into())) && !same(Double(f64::INFINITY), Double(f64::MAX)));
    }

    #[test]
    fn pairing_agrees_with_trying_every_pairing() {
        fn pairs(part: &[[i32; 2]], whole: &[[i32; 2]]) -> bool {
            let Some((row, rest)) = part.split_first() else { return true };
            let close = |other: [i32; 2]| (0..2).all(|at| (row[at] - other[at]).abs() <= 1);
            (0..whole.len())
                .any(|at| close(whole[at]) && pairs(rest, &[&whole[..at], &whole[at + 1..]].concat()))
        }
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let steps = [4, 5].map(|rows| Vec::from_iter((0..rows).map(|_| [rng.i32(0..4), rng.i32(0..4)])));
            let row = |steps: &[i32; 2]| steps.map(|step| Double(1.0 + 7e-10 * f64::from(step))).to_vec();
            let [part, whole] = steps.each_ref().map(|rows| rows.iter().map(row).collect::<Vec<_>>());
            assert_eq!(is_part_of(&part, &whole), pairs(&steps[0], &steps[1]), "{steps:?}");
        }
    }
}
