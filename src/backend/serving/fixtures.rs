//! The statement with which a test fills an executor.

use crate::backend::tokens::tokens_from;

/// `ON EXECUTOR name`, and then text in that store's own language.
pub struct Fixture<'a> {
    pub executor: String,
    pub body: &'a str,
}

impl Fixture<'_> {
    pub fn parse(text: &str) -> Option<Fixture<'_>> {
        let mut tokens = tokens_from(text, 0);
        tokens.next().filter(|token| token.is_word("on"))?;
        tokens.next().filter(|token| token.is_word("executor"))?;
        let name = tokens.next()?;
        Some(Fixture { executor: name.value(), body: &text[name.start + name.source.len()..] })
    }
}
