//! Keeping credentials out of messages, logs and descriptions.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value as Json;

/// A shorter one would blot out ordinary words.
const SHORTEST: usize = 4;
const MASK: &str = "[secret]";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|CREDENTIALS)($|_)"));
static WRITTEN_OUT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i)://[^/\s:@]*:([^@\s/]+)@|(?:password|token|secret|api_key)["']?\s*[:=]\s*["']?([^\s"',&{}]+)"#,
    )
});

/// The longest first, since one may contain another.
#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// The values of variables that are named like secrets, and the passwords in any variable or in `files`.
    pub fn find(files: &[String]) -> Secrets {
        let mut texts: Vec<String> = files.iter().flat_map(std::fs::read_to_string).collect();
        let mut secrets = Vec::new();
        for (name, value) in std::env::vars_os() {
            let is_secret = SECRET_NAME.is_match(&name.to_string_lossy());
            if is_secret { &mut secrets } else { &mut texts }.push(value.to_string_lossy().trim().to_owned());
        }
        let found = texts.iter().flat_map(|text| WRITTEN_OUT.captures_iter(text));
        secrets.extend(found.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str().to_owned())));
        secrets.retain(|secret| secret.len() >= SHORTEST && secret != "true" && secret != "false");
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Secrets(secrets)
    }

    pub fn hide(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, MASK);
            }
        }
    }

    pub fn hide_in(&self, json: &mut Json) {
        match json {
            Json::String(text) => self.hide(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.hide_in(field)),
            _ => {}
        }
    }
}
