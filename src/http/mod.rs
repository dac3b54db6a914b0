//! The HTTP API. Routes come from the registry, since a pipeline adds its own while the server runs.

mod guard;
mod openapi;
mod stream;

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use serde_json::{Map, Value as Json};

pub use self::guard::{Guard, token};
use crate::{
    features::definitions::OnlineStore,
    graph::Cancel,
    ops::service::{Answer, Definitions, Entry, Fault, Form, Order, Pace, Service},
    text,
};

/// Set on a reply whose operation ran and found a fault: a query with an error, or a test that failed.
pub const FAILED_HEADER: &str = "rowmake-failed";
/// Sent by a client that is not to write, even where the server would let it.
pub const READ_ONLY_HEADER: &str = "rowmake-read-only";
/// A read up to this size takes less time than handing it to another thread would.
const INLINE_BYTES: usize = 16 << 10;
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

struct Server {
    service: Arc<Service>,
    guard: Arc<Guard>,
}

pub fn router(service: Arc<Service>, guard: Arc<Guard>) -> Router {
    let server = Arc::new(Server { service, guard });
    Router::new().fallback(async move |request: Request| {
        let (head, body) = request.into_parts();
        server.answer(&head, body).await.unwrap_or_else(|fault| refusal(&fault, form(&head.headers)))
    })
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn refusal(fault: &Fault, form: Form) -> Response {
    let status = StatusCode::from_u16(fault.status).unwrap_or(StatusCode::BAD_REQUEST);
    let mut response = match form {
        Form::Json => reply(status, JSON, fault.json().to_string()),
        Form::Text => reply(status, TEXT, fault.text()),
    };
    let headers = response.headers_mut();
    match status {
        StatusCode::UNAUTHORIZED => {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
        }
        StatusCode::METHOD_NOT_ALLOWED => {
            let allowed = if fault.message.ends_with("GET") { "GET" } else { "POST" };
            headers.insert(header::ALLOW, HeaderValue::from_static(allowed))
        }
        _ => None,
    };
    response
}

/// Whether it is the first type that the client accepts.
fn prefers(headers: &HeaderMap, media_type: &str) -> bool {
    headers.get(header::ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(media_type.as_bytes()))
}

fn form(headers: &HeaderMap) -> Form {
    if prefers(headers, "text/plain") { Form::Text } else { Form::Json }
}

/// The operation that a request is for, the arguments in its path, and whether its route streams.
type Found = (Arc<Entry>, Map<String, Json>, bool);

fn find(definitions: &Definitions, head: &Parts) -> Result<Found, Fault> {
    let (path, mut other_method) = (head.uri.path(), None);
    let method = if head.method == "HEAD" { "GET" } else { head.method.as_str() };
    let routes =
        || definitions.entries.iter().flat_map(|entry| entry.routes.iter().map(move |it| (entry, it)));
    for (entry, route) in routes() {
        match route.bind(path) {
            Some(arguments) if route.method == method => {
                return Ok((entry.clone(), arguments, route.streams));
            }
            Some(_) => other_method = Some(route.method.as_str()),
            None => {}
        }
    }
    match (path.strip_prefix("/tools/").filter(|_| method == "POST"), other_method) {
        (Some(name), _) => Ok((definitions.tool(name)?, Map::new(), false)),
        (_, Some(method)) => Err(Fault::new(405, "METHOD-NOT-ALLOWED", format!("this path takes {method}"))),
        _ => {
            let near = text::suggest(path, routes().map(|(_, route)| route.path.as_str()));
            Err(Fault::not_found(format!("there is no such route{near}"))
                .hint("GET /capabilities lists them all"))
        }
    }
}

async fn read_body(head: &Parts, body: Body, limit: usize) -> Result<Bytes, Fault> {
    let too_large = || {
        Fault::new(413, "TOO-LARGE", format!("a body may have at most {}", bytesize::ByteSize(limit as u64)))
            .hint("send less at a time, or raise `max_body` in the pipeline's `serve` section")
    };
    let declared =
        head.headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    axum::body::to_bytes(body, limit).await.map_err(|_| too_large())
}

/// The body's fields, the query's and the path's, as one object.
fn arguments(
    head: &Parts,
    body: &[u8],
    entry: &Entry,
    mut in_path: Map<String, Json>,
) -> Result<Map<String, Json>, Fault> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut arguments = match body.trim_ascii() {
        [] => Map::new(),
        _ => serde_json::from_slice(body).map_err(|error| Fault {
            location: vec![crate::featureql::Location { line: error.line(), column: error.column() }],
            ..Fault::invalid(format!("the body must be a JSON object: {error}"))
        })?,
    };
    for (name, text) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
        let kind = entry.input["properties"][&*name]["type"].as_str();
        let is_typed = matches!(kind, Some("boolean" | "integer" | "number")) || name == "structured";
        let typed = is_typed.then(|| serde_json::from_str(&text.to_lowercase()).ok()).flatten();
        match (arguments.get_mut(&*name), kind) {
            (Some(Json::Array(earlier)), Some("array")) => earlier.push(text.into()),
            (_, Some("array")) => drop(arguments.insert(name.into(), vec![text].into())),
            _ => drop(arguments.insert(name.into(), typed.unwrap_or_else(|| text.into()))),
        }
    }
    arguments.append(&mut in_path);
    Ok(arguments)
}

fn success(entry: &Entry, Answer { body, form, succeeded }: Answer) -> Response {
    let mut response = match (entry.name.as_str(), form) {
        // Feast's clients expect no body from the one, and a 202 when the others go on in the background.
        ("push", _) => StatusCode::OK.into_response(),
        ("materialize" | "materialize-incremental", _) if body.starts_with('{') => {
            reply(StatusCode::ACCEPTED, JSON, body)
        }
        (_, Form::Json) => reply(StatusCode::OK, JSON, body),
        (_, Form::Text) => reply(StatusCode::OK, TEXT, body),
    };
    if !succeeded {
        response.headers_mut().insert(FAILED_HEADER, HeaderValue::from_static("true"));
    }
    response
}

impl Server {
    /// What holds nothing of the project, and so needs no token.
    fn public_page(head: &Parts) -> Option<Response> {
        let page = |content_type, text: &'static str| {
            ([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], reply(StatusCode::OK, content_type, text))
                .into_response()
        };
        match (head.method.as_str(), head.uri.path()) {
            ("GET", "/") => Some(Redirect::temporary("docs").into_response()),
            ("GET", "/docs") => Some(page("text/html; charset=utf-8", include_str!("docs.html"))),
            ("GET", "/docs.js") => Some(page("text/javascript; charset=utf-8", include_str!("docs.js"))),
            _ => None,
        }
    }

    async fn answer(&self, head: &Parts, body: Body) -> Result<Response, Fault> {
        self.guard.check_sender(&head.headers)?;
        if let Some(page) = Server::public_page(head) {
            return Ok(page);
        }
        if head.uri.path() != "/health" {
            self.guard.check_token(&head.headers)?;
        }
        if head.method == "GET" && head.uri.path() == "/openapi.json" {
            let document = openapi::document(&self.service.definitions(), self.guard.needs_token());
            return Ok(reply(StatusCode::OK, JSON, document.to_string()));
        }
        let mut definitions = self.service.recent_definitions();
        let (entry, in_path, streams) = match find(&definitions, head) {
            Ok(found) if found.0.pace == Pace::Instant => found,
            _ => {
                definitions = self.service.definitions();
                find(&definitions, head)?
            }
        };
        let body = read_body(head, body, definitions.settings.max_body).await?;
        entry.refusal.clone().map_or(Ok(()), Err)?;
        let arguments = match body.len() {
            ..=INLINE_BYTES => arguments(head, &body, &entry, in_path),
            _ => tokio::task::block_in_place(|| arguments(head, &body, &entry, in_path)),
        }?;
        let is_local = matches!(definitions.store.registry.online_store, Ok(OnlineStore::Sqlite {}));
        let read_only = head.headers.contains_key(READ_ONLY_HEADER);
        let order =
            Order { read_only, ..Order::new(entry.clone(), definitions, arguments, form(&head.headers)) };
        if streams {
            return stream::respond(self.service.clone(), order, prefers(&head.headers, stream::EVENTS))
                .await;
        }
        let answer = match entry.pace {
            Pace::Instant if is_local && body.len() <= INLINE_BYTES => {
                self.service.perform_here(order, Cancel::default())
            }
            _ => self.service.clone().perform(order).await,
        };
        Ok(success(&entry, answer?))
    }
}
