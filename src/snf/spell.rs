//! Writing expressions, which SQL and FeatureQL spell alike, and choosing names.

use rustc_hash::FxHashSet;

use super::tree::{Call, Direction, Op};

/// Text, and how tightly it holds together as an operand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Text {
    pub text: String,
    strength: Strength,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Or,
    And,
    Not,
    Comparison,
    Other,
    Sum,
    Product,
    Atom,
}

impl Text {
    pub fn atom(text: impl Into<String>) -> Text {
        Text { text: text.into(), strength: Strength::Atom }
    }

    fn at_least(&self, strength: Strength) -> String {
        if self.strength >= strength { self.text.clone() } else { format!("({})", self.text) }
    }

    pub fn operand(&self) -> String {
        self.at_least(Strength::Atom)
    }
}

pub fn list<'t>(texts: impl IntoIterator<Item = &'t Text>) -> String {
    texts.into_iter().map(|text| text.text.as_str()).collect::<Vec<_>>().join(", ")
}

pub fn conjunction(conditions: &[Text]) -> String {
    match conditions {
        [only] => only.text.clone(),
        _ => conditions.iter().map(|text| text.at_least(Strength::And)).collect::<Vec<_>>().join(" AND "),
    }
}

/// An operation on one row's values. Columns, calls and subqueries are the caller's to write.
pub fn operation(op: &Op, args: &[Text]) -> Text {
    use Strength::*;
    let at = |position: usize, strength| args[position].at_least(strength);
    let (text, strength) = match op {
        Op::Literal(text) if text.starts_with("INTERVAL") => (text.clone(), Product),
        Op::Literal(text) => (text.clone(), Atom),
        Op::Prefix("NOT") => (format!("NOT {}", at(0, Atom)), Not),
        Op::Prefix(sign) => (format!("{sign}{}", at(0, Atom)), Sum),
        Op::Postfix(test) => (format!("{} {test}", at(0, Other)), Comparison),
        Op::Infix(operator) => {
            let (left, own, right) = match *operator {
                "OR" => (Or, Or, Not),
                "AND" => (And, And, Not),
                "+" | "-" => (Sum, Sum, Product),
                "*" | "/" | "%" => (Product, Product, Atom),
                "||" | "//" => (Atom, Other, Atom),
                // Parsers disagree on how far these reach.
                "IS DISTINCT FROM" | "IS NOT DISTINCT FROM" => (Atom, Or, Atom),
                _ => (Other, Comparison, Other),
            };
            let left = if args[0].strength == Or && *operator == "OR" { at(0, Atom) } else { at(0, left) };
            (format!("{left} {operator} {}", at(1, right)), own)
        }
        Op::Between => {
            (format!("{} BETWEEN {} AND {}", at(0, Other), at(1, Other), at(2, Other)), Comparison)
        }
        Op::InList => (format!("{} IN ({})", at(0, Other), list(&args[1..])), Comparison),
        Op::Case => {
            let branch = |pair: &[Text]| match pair {
                [when, then] => format!("WHEN {} THEN {} ", when.text, then.text),
                _ => format!("ELSE {} ", pair[0].text),
            };
            (format!("CASE {}END", args.chunks(2).map(branch).collect::<String>()), Atom)
        }
        Op::Cast { to, or_null } => {
            (format!("{}CAST({} AS {to})", if *or_null { "TRY_" } else { "" }, args[0].text), Atom)
        }
        Op::Function(name) | Op::Unknown(name) => (format!("{name}({})", list(args)), Atom),
        Op::Column(_) | Op::Call(_) | Op::Subquery(..) => (String::new(), Atom),
    };
    Text { text, strength }
}

pub fn sort_keys(keys: &[(Text, Direction)]) -> String {
    let key = |(key, way): &(Text, Direction)| {
        let descending = if way.descending { " DESC" } else { "" };
        format!("{}{descending}{}", key.text, if way.nulls_first { " NULLS FIRST" } else { "" })
    };
    keys.iter().map(key).collect::<Vec<_>>().join(", ")
}

/// An aggregate or window call. `within` is FeatureQL's limit on the rows that take part in a window.
pub fn call(call: &Call<Text>, within: &[Text]) -> Text {
    let clause = |keyword: &str, body: String| (!body.is_empty()).then(|| format!("{keyword}{body}"));
    let predicate = |keyword: &str, conditions: &[Text]| {
        (!conditions.is_empty()).then(|| format!(" {keyword} (WHERE {})", conjunction(conditions)))
    };
    let mut text =
        format!("{}({}{}", call.name, if call.distinct { "DISTINCT " } else { "" }, list(&call.args));
    text.extend((call.name == "count" && call.args.is_empty()).then_some('*'));
    text.extend(clause(" ORDER BY ", sort_keys(&call.order)).filter(|_| call.frame.is_none()));
    text.push(')');
    text.extend(predicate("FILTER", &call.filter).into_iter().chain(predicate("WITHIN", within)));
    if let Some(frame) = &call.frame {
        let partition = clause("PARTITION BY ", list(&call.partition));
        let parts = [partition, clause("ORDER BY ", sort_keys(&call.order)), clause("", frame.clone())];
        text += &format!(" OVER ({})", parts.into_iter().flatten().collect::<Vec<_>>().join(" "));
    }
    Text::atom(text)
}

/// Names that differ whatever their letter case.
#[derive(Default)]
pub struct Names(FxHashSet<String>);

impl Names {
    /// Whether the name was still free.
    pub fn take(&mut self, name: &str) -> bool {
        self.0.insert(name.to_lowercase())
    }

    pub fn fresh(&mut self, wish: &str) -> String {
        let (mut name, mut number) = (wish.to_owned(), 1);
        while !self.take(&name) {
            number += 1;
            name = format!("{wish}_{number}");
        }
        name
    }
}

/// A name of lower-case letters, digits and underscores that is near this one.
pub fn plain(name: &str) -> String {
    let words: Vec<&str> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let name = words.join("_").to_lowercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("value{name}") }
}
