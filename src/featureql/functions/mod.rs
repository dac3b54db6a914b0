//! The function table, read from `table.txt`: signatures, meanings and default translations.

use std::{fmt, hash, ptr, sync::LazyLock};

use rustc_hash::FxHashMap;

use super::Type;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FunctionKind {
    Operator,
    Scalar,
    Aggregate,
    Window,
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    /// `numeric`, `text`, `date`, `array`, `json`, `conditional`, `aggregate` or `window`.
    pub area: &'static str,
    pub kind: FunctionKind,
    pub meaning: &'static str,
    pub signatures: Vec<Signature>,
}

#[derive(Debug)]
pub struct Signature {
    pub function: &'static str,
    /// As in the table: `(x N, places const BIGINT) -> N`.
    pub text: &'static str,
    pub(super) parameters: Vec<Parameter>,
    /// The last parameter may be repeated.
    pub(super) variadic: bool,
    pub(super) returns: Pattern,
    /// The default dialect's template.
    pub translation: String,
}

#[derive(Debug)]
pub(super) struct Parameter {
    pub pattern: Pattern,
    pub constant: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Pattern {
    Exactly(Type),
    /// `T`
    Same,
    /// `N`
    SameNumber,
    Any,
    Unit,
    Array(Box<Pattern>),
}

impl Signature {
    pub(super) fn kind(&self) -> Option<FunctionKind> {
        function(self.function).map(|function| function.kind)
    }

    /// Whether it gives 0 rather than NULL over no rows.
    pub(super) fn counts(&self) -> bool {
        self.function.starts_with("COUNT")
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.function, self.text)
    }
}

// Each signature exists once, in the table.
impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Eq for Signature {}

impl hash::Hash for Signature {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        ptr::hash(self, state);
    }
}

static TABLE: LazyLock<Vec<Function>> = LazyLock::new(|| read_table(include_str!("table.txt")));

static BY_NAME: LazyLock<FxHashMap<&str, &Function>> = LazyLock::new(|| {
    let names = |function: &'static Function| {
        function.aliases.iter().chain([&function.name]).map(move |name| (*name, function))
    };
    TABLE.iter().flat_map(names).collect()
});

/// Every function that is called by name, in the table's order.
pub fn functions() -> impl Iterator<Item = &'static Function> {
    TABLE.iter().filter(|function| function.kind != FunctionKind::Operator)
}

/// A function or operator by its upper-case name or alias.
pub fn function(name: &str) -> Option<&'static Function> {
    BY_NAME.get(name).copied()
}

pub(super) const DATE_UNITS: [&str; 10] =
    ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

/// The unit of time that a word names, in any case and number.
pub(super) fn date_unit(word: &str) -> Option<&'static str> {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    DATE_UNITS.into_iter().find(|unit| unit.eq_ignore_ascii_case(singular))
}

/// The table is part of the source, and a test reads all of it: a malformed line is a bug here.
fn read_table(table: &'static str) -> Vec<Function> {
    let (mut functions, mut area) = (Vec::<Function>::new(), "");
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[') {
            area = heading.trim_end_matches(']');
        } else if let Some(signature) = line.strip_prefix("  ") {
            let function = functions.last_mut().expect("a signature follows its function");
            function.signatures.push(read_signature(function, signature));
        } else {
            let (names, meaning) = line.split_once(": ").expect("a function has a meaning");
            let mut aliases: Vec<&str> = names.split(", ").collect();
            let kind = match area {
                "operator" => FunctionKind::Operator,
                "aggregate" => FunctionKind::Aggregate,
                "window" => FunctionKind::Window,
                _ => FunctionKind::Scalar,
            };
            let name = aliases.remove(0);
            functions.push(Function { name, aliases, area, kind, meaning, signatures: Vec::new() });
        }
    }
    functions
}

fn read_signature(function: &Function, line: &'static str) -> Signature {
    let (text, translation) = match line.split_once(" = ") {
        Some((text, translation)) => (text, translation.to_owned()),
        None => {
            let over = if function.kind == FunctionKind::Scalar { "" } else { "{over}" };
            (line, format!("{}({{args}}){over}", function.name.to_lowercase()))
        }
    };
    let (parameters, returns) = text[1..].split_once(") -> ").expect("a signature has a result");
    let parameter = |parameter: &str| Parameter {
        pattern: read_pattern(parameter.rsplit(' ').next().unwrap_or(parameter)),
        constant: parameter.contains(" const "),
    };
    Signature {
        function: function.name,
        text,
        parameters: parameters.trim_end_matches('.').split_terminator(", ").map(parameter).collect(),
        variadic: parameters.ends_with("..."),
        returns: read_pattern(returns),
        translation,
    }
}

fn read_pattern(text: &str) -> Pattern {
    match text {
        "T" => Pattern::Same,
        "N" => Pattern::SameNumber,
        "ANY" => Pattern::Any,
        "UNIT" => Pattern::Unit,
        _ => match text.strip_prefix("ARRAY(").and_then(|inner| inner.strip_suffix(')')) {
            Some(element) => Pattern::Array(Box::new(read_pattern(element))),
            None => Pattern::Exactly(Type::scalar(text).expect("a signature names known types")),
        },
    }
}
