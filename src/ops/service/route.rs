//! An operation's place in the HTTP API.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub method: String,
    /// A segment such as `{name}` is an argument.
    pub path: String,
    /// Events are sent as they happen, and the reply is the last of them.
    #[serde(skip)]
    pub streams: bool,
}

fn placeholder(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

impl Route {
    /// From `GET /path`.
    pub fn new(text: &str) -> Route {
        let (method, path) = text.split_once(' ').unwrap_or(("POST", text));
        Route { method: method.into(), path: path.into(), streams: false }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter_map(placeholder)
    }

    /// The arguments in a request's path, if it is this route's.
    pub fn bind(&self, path: &str) -> Option<Map<String, Json>> {
        if !self.path.contains('{') {
            return (self.path == path).then(Map::new);
        }
        let (mut given, mut arguments) = (path.split('/'), Map::new());
        for segment in self.path.split('/') {
            match (placeholder(segment), given.next()?) {
                (Some(name), value) if !value.is_empty() => {
                    arguments.insert(name.into(), percent_decode_str(value).decode_utf8_lossy().into());
                }
                (None, value) if value == segment => {}
                _ => return None,
            }
        }
        given.next().is_none().then_some(arguments)
    }

    /// The path for these arguments and those that are left for the body, if this route can carry them.
    pub fn fill(&self, mut arguments: Map<String, Json>) -> Option<(String, Map<String, Json>)> {
        let segments = self.path.split('/').map(|segment| {
            let Some(name) = placeholder(segment) else { return Some(segment.to_owned()) };
            let value = arguments.remove(name)?;
            // A URL's parser resolves `.` and `..`, however they are escaped.
            let value = value.as_str().filter(|value| !value.trim_matches('.').is_empty())?;
            Some(utf8_percent_encode(value, ESCAPED).to_string())
        });
        let path = segments.collect::<Option<Vec<_>>>()?.join("/");
        (self.method == "POST" || arguments.is_empty()).then_some((path, arguments))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method, self.path)
    }
}
