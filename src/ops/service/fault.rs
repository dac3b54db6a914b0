//! Why a request was not carried out, in the one shape that every error has.

use serde_json::{Value as Json, json};

use crate::{
    featureql::{self, Location},
    features::{Refusal, listed},
    graph::Stop,
};

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// As HTTP numbers it.
    pub status: u16,
    pub code: String,
    pub message: String,
    pub location: Vec<Location>,
    pub hint: String,
}

impl Fault {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Fault {
        Fault {
            status,
            code: code.into(),
            message: message.into(),
            location: Vec::new(),
            hint: String::new(),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Fault {
        Fault::new(422, "VALIDATION-ERROR", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Fault {
        Fault::new(403, "FORBIDDEN", message)
    }

    pub fn read_only(what: &str) -> Fault {
        Fault::forbidden(format!("{what} is a write, and this server is read-only"))
            .hint("start it with --allow-writes")
    }

    pub fn not_found(message: impl Into<String>) -> Fault {
        Fault::new(404, "NOT-FOUND", message)
    }

    pub fn no_tool<'a>(name: &str, available: impl IntoIterator<Item = &'a str>) -> Fault {
        Fault::not_found(format!("there is no tool `{name}`. Available: {}", listed(available)))
    }

    pub fn unavailable(message: impl Into<String>) -> Fault {
        Fault::new(503, "UNAVAILABLE", message).hint("`rowmake doctor` checks the stores and backends")
    }

    pub fn hint(self, hint: impl Into<String>) -> Fault {
        Fault { hint: hint.into(), ..self }
    }

    pub fn json(&self) -> Json {
        let Fault { code, message, location, hint, .. } = self;
        json!({"errors": [{"code": code, "message": message, "location": location, "hint": hint}]})
    }

    pub fn text(&self) -> String {
        let hint = if self.hint.is_empty() { String::new() } else { format!("hint: {}\n", self.hint) };
        format!("error: {}\n{hint}", self.message)
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Fault {
        let message = format!("{error:#}");
        if let Some(fault) = error.downcast_ref::<Fault>() {
            return fault.clone();
        }
        if let Some(featureql::Error { code, location, hint, .. }) = error.downcast_ref() {
            return Fault { location: location.clone(), ..Fault::new(422, code, message).hint(hint) };
        }
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Refusal::Unknown(_)), _) => Fault::not_found(message),
            (Some(Refusal::Invalid(_)), _) => Fault::invalid(message),
            (_, Some(Stop::TimedOut(_))) => Fault::new(408, "TIMEOUT", message)
                .hint("ask for less, or raise the limit in the pipeline's `serve` section"),
            _ => Fault::new(400, "REQUEST-ERROR", message),
        }
    }
}
