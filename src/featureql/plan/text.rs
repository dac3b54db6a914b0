//! The shape of a generated query, and names for its parts.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::featureql::Origin;

#[derive(Default)]
pub struct SqlQuery {
    pub distinct: bool,
    pub columns: Vec<String>,
    /// A relation, then its joins.
    pub from: Vec<String>,
    pub conditions: Vec<String>,
    /// `GROUP BY`, `ORDER BY` and so on.
    pub tail: Vec<String>,
}

impl SqlQuery {
    pub fn name_columns(&mut self, names: impl IntoIterator<Item = String>) {
        for (column, name) in self.columns.iter_mut().zip(names) {
            *column += &format!(" AS {name}");
        }
    }

    /// Lines are indented as they are put together, since a literal may hold line breaks of its own.
    pub fn text(&self, indent: &str) -> String {
        let mut text = format!("{indent}SELECT{}", if self.distinct { " DISTINCT" } else { "" });
        let gap = if self.columns.len() > 1 { format!("\n{indent}  ") } else { " ".to_owned() };
        for (index, column) in self.columns.iter().enumerate() {
            text.extend([if index == 0 { "" } else { "," }, &gap, column]);
        }
        for (index, relation) in self.from.iter().enumerate() {
            text.extend(["\n", indent, if index == 0 { "FROM " } else { "" }, relation]);
        }
        for (index, condition) in self.conditions.iter().enumerate() {
            text.extend(["\n", indent, if index == 0 { "WHERE " } else { "  AND " }, condition]);
        }
        self.tail.iter().for_each(|line| text.extend(["\n", indent, line]));
        text
    }

    pub fn as_cte(&self, name: &str, hint: &str) -> String {
        format!("{name} AS {hint}(\n{}\n)", self.text("  "))
    }
}

/// Hands out short lower-case names, each once.
#[derive(Default)]
pub struct Names {
    taken: FxHashSet<String>,
    last_number: FxHashMap<String, usize>,
}

impl Names {
    /// A CTE must not hide a table that the user's SQL names.
    pub fn avoiding<'a>(origins: impl Iterator<Item = &'a Origin>) -> Names {
        let mut names = Names::default();
        for origin in origins {
            let text = origin.to_string().to_lowercase();
            let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
            names.taken.extend(words.filter(|word| word.contains('_')).map(str::to_owned));
        }
        names
    }

    /// With a prefix that ends in `_`, the name needs no quotes.
    pub fn fresh(&mut self, prefix: &str, wish: &str) -> String {
        let plain = |character: char| {
            if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' }
        };
        let last_part = wish.rsplit('.').next().unwrap_or(wish);
        let stem: String = prefix.chars().chain(last_part.chars().map(plain)).take(48).collect();
        if self.taken.insert(stem.clone()) {
            return stem;
        }
        let number = self.last_number.entry(stem.clone()).or_insert(1);
        loop {
            *number += 1;
            let name = format!("{stem}_{number}");
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
