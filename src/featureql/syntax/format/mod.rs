//! Syntax tree to text, in one layout. Comments move to the line above their item.

mod expression;
mod spelling;
mod statement;

use rustc_hash::FxHashMap;

use self::spelling::dotted;
pub use self::spelling::{closable, write_name, write_word};
use super::ast::{Expr, Name, Script};
use crate::featureql::Span;

/// Full names to write instead of the names at these offsets, as they were spelled there.
pub type Renames = FxHashMap<(usize, String), String>;

const INDENT: &str = "    ";

pub fn format_script(script: &Script, text: &str) -> String {
    let mut writer = Writer { text, comments: &script.comments, multiline: true, ..Writer::default() };
    for statement in &script.statements {
        writer.statement(statement);
    }
    writer.comments_before(text.len(), "");
    writer.out.trim_end().to_owned() + "\n"
}

/// On one line.
pub fn format_expression(expr: &Expr, renames: Option<&Renames>) -> String {
    let mut writer = Writer { renames, ..Writer::default() };
    writer.open_ended(expr);
    writer.out
}

#[derive(Default)]
struct Writer<'a> {
    out: String,
    text: &'a str,
    /// Those not yet written.
    comments: &'a [Span],
    renames: Option<&'a Renames>,
    multiline: bool,
    /// Where a name may be a row's field, whose letter case shows in results.
    keep_case: bool,
}

impl Writer<'_> {
    fn put(&mut self, text: &str) {
        self.out.push_str(text);
    }

    fn each<T>(&mut self, elements: &[T], mut write: impl FnMut(&mut Self, &T)) {
        for (index, element) in elements.iter().enumerate() {
            self.put(if index == 0 { "" } else { ", " });
            write(self, element);
        }
    }

    fn name(&mut self, name: &Name) {
        let text = match self.renames.and_then(|renames| renames.get(&(name.span.start, name.key()))) {
            Some(full) => match full.strip_suffix(&name.key()).filter(|_| self.keep_case) {
                Some(namespace) => write_name(&format!("{namespace}{}", name.written())),
                None => write_name(full),
            },
            None if self.keep_case => dotted(name.parts.iter().map(String::as_str)),
            None => {
                let parts: Vec<String> = name.parts.iter().map(|part| part.to_uppercase()).collect();
                dotted(parts.iter().map(String::as_str))
            }
        };
        self.put(&text);
    }

    fn keeping_case(&mut self, write: impl FnOnce(&mut Self)) {
        let outer = (self.keep_case, self.multiline);
        (self.keep_case, self.multiline) = (true, false);
        write(self);
        (self.keep_case, self.multiline) = outer;
    }
}
