//! One session. Trino keeps none: the client repeats, in headers, what earlier statements have set.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Url, header::HeaderMap};
use serde::Deserialize;
use serde_json::Value as Json;

use super::{Cluster, decode::TrinoColumn};
use crate::{
    backend::{
        Cause, Cells, Connection, Delivery, EngineError, Interrupter,
        server::values::deliver_count,
        tokens::{span, statements, tokenize},
    },
    graph::Cancel,
    rows::Shape,
};

/// Errors of the cluster's own that another try may not meet.
const TRANSIENT: [&str; 13] = [
    "ABANDONED_QUERY",
    "ABANDONED_TASK",
    "CLUSTER_OUT_OF_MEMORY",
    "NO_NODES_AVAILABLE",
    "PAGE_TRANSPORT_ERROR",
    "PAGE_TRANSPORT_TIMEOUT",
    "QUERY_QUEUE_FULL",
    "REMOTE_HOST_GONE",
    "REMOTE_TASK_ERROR",
    "REMOTE_TASK_MISMATCH",
    "SERVER_SHUTTING_DOWN",
    "SERVER_STARTING_UP",
    "TOO_MANY_REQUESTS_FAILED",
];

/// The response headers that set and clear one entry of a request header's list.
const LISTS: [(&str, &str, &str); 3] = [
    ("X-Trino-Session", "X-Trino-Set-Session", "X-Trino-Clear-Session"),
    ("X-Trino-Prepared-Statement", "X-Trino-Added-Prepare", "X-Trino-Deallocated-Prepare"),
    ("X-Trino-Role", "X-Trino-Set-Role", "X-Trino-Clear-Role"),
];
/// The response headers that give a request header its value.
const VALUES: [(&str, &str); 4] = [
    ("X-Trino-Catalog", "X-Trino-Set-Catalog"),
    ("X-Trino-Schema", "X-Trino-Set-Schema"),
    ("X-Trino-Path", "X-Trino-Set-Path"),
    (TRANSACTION, "X-Trino-Started-Transaction-Id"),
];
const TRANSACTION: &str = "X-Trino-Transaction-Id";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    next_uri: Option<String>,
    columns: Option<Vec<TrinoColumn>>,
    data: Option<Vec<Vec<Json>>>,
    error: Option<QueryError>,
    update_type: Option<String>,
    update_count: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryError {
    message: Option<String>,
    error_name: String,
    error_type: String,
}

impl QueryError {
    fn classified(self) -> EngineError {
        let QueryError { message, error_name, error_type } = self;
        let cause = match (error_type.as_str(), error_name.as_str()) {
            (_, name) if TRANSIENT.contains(&name) => Cause::Transient,
            (_, "USER_CANCELED" | "ADMINISTRATIVELY_KILLED" | "ADMINISTRATIVELY_PREEMPTED") => {
                Cause::Unavailable
            }
            (_, "NOT_SUPPORTED") => Cause::Unsupported,
            ("USER_ERROR", _) => Cause::Statement,
            ("EXTERNAL", _) => Cause::Transient,
            _ => Cause::Unavailable,
        };
        EngineError::new(format!("{error_name}: {}", message.unwrap_or_default())).because(cause)
    }
}

pub struct TrinoConnection {
    cluster: Arc<Cluster>,
    headers: IndexMap<&'static str, String>,
    /// By request header and name. The values are percent-encoded.
    entries: IndexMap<(&'static str, String), String>,
    cancel: Cancel,
}

impl TrinoConnection {
    pub(super) fn new(cluster: Arc<Cluster>, schema: &str, settings: &[(String, String)]) -> TrinoConnection {
        let zone = settings.iter().find(|(name, _)| name == "TimeZone").map_or("UTC", |(_, zone)| zone);
        let headers = [
            ("X-Trino-Source", "rowmake"),
            ("X-Trino-Catalog", &cluster.catalog),
            ("X-Trino-Schema", schema),
            ("X-Trino-Time-Zone", zone),
            ("X-Trino-Language", "en-US"),
            // Without this, times are cut to milliseconds.
            ("X-Trino-Client-Capabilities", "PARAMETRIC_DATETIME,PATH"),
            (TRANSACTION, "NONE"),
        ];
        let property = |(name, value): &(String, String)| {
            ((LISTS[0].0, name.clone()), utf8_percent_encode(value, NON_ALPHANUMERIC).to_string())
        };
        let (headers, entries) = (
            headers.map(|(name, value)| (name, value.to_owned())).into(),
            cluster.settings.iter().map(property).collect(),
        );
        TrinoConnection { cluster, headers, entries, cancel: Cancel::default() }
    }

    /// A page's address comes from the server, and credentials go only to the one that the user named.
    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, EngineError> {
        let Cluster { http, user, password, token, .. } = &*self.cluster;
        let is_named = url.origin() == http.base.origin();
        let request = http.request(method, url)?.header("X-Trino-User", user);
        Ok(match (password, token) {
            (Some(password), _) if is_named => request.basic_auth(user, Some(password)),
            (_, Some(token)) if is_named => request.bearer_auth(token),
            _ => request,
        })
    }

    fn fetch(&mut self, request: RequestBuilder, is_first: bool) -> Result<Page, EngineError> {
        let http = &self.cluster.http;
        let reply = http.send(request, &self.cancel)?;
        let page = match reply.status.as_u16() {
            200 => http.parse(&reply)?,
            401 | 403 => {
                return Err(
                    http.fault(Cause::Unavailable, &format!("refused the credentials: {}", reply.status))
                );
            }
            404 | 410 if !is_first => return Err(http.fault(Cause::Transient, "has lost the query")),
            _ => {
                let said: String = String::from_utf8_lossy(&reply.body).chars().take(200).collect();
                return Err(http.fault(Cause::Unavailable, &format!("answered {}: {said}", reply.status)));
            }
        };
        self.remember(&reply.headers);
        Ok(page)
    }

    fn remember(&mut self, headers: &HeaderMap) {
        let all = |name: &str| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        for (header, set) in VALUES {
            self.headers.extend(all(set).map(|value| (header, value.to_owned())));
        }
        self.headers.extend(all("X-Trino-Clear-Transaction-Id").map(|_| (TRANSACTION, "NONE".to_owned())));
        for (header, set, clear) in LISTS {
            let pairs = all(set).filter_map(|pair| pair.split_once('='));
            self.entries.extend(pairs.map(|(name, value)| ((header, name.to_owned()), value.to_owned())));
            all(clear).for_each(|name| _ = self.entries.shift_remove(&(header, name.to_owned())));
        }
    }

    /// `pending` is the address of the page that has not been read, if the query ends early.
    fn run(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
        pending: &mut Option<Url>,
    ) -> Result<(), EngineError> {
        let mut request =
            self.request(Method::POST, self.cluster.http.url(&["v1", "statement"]))?.body(sql.to_owned());
        let entries = self.entries.iter().map(|((header, name), value)| (*header, format!("{name}={value}")));
        for (name, value) in self.headers.clone().into_iter().chain(entries) {
            request = request.header(name, value);
        }
        let (mut columns, mut changed) = (None, None);
        loop {
            let page = self.fetch(request, pending.is_none())?;
            let unreadable =
                |_| self.cluster.http.fault(Cause::Unavailable, "gave no valid address for the next page");
            *pending = page.next_uri.as_deref().map(Url::parse).transpose().map_err(unreadable)?;
            page.error.map_or(Ok(()), |error| Err(error.classified()))?;
            changed = page.update_count.or(changed);
            if cells != Cells::Discard && page.update_type.is_none() {
                if let Some(given) = page.columns.filter(|given| columns.is_none() && !given.is_empty()) {
                    let given = columns.insert(given.iter().map(TrinoColumn::column).collect::<Vec<_>>());
                    receive(Delivery::Start(given.clone(), Shape::Rows))?;
                }
                if let Some((data, columns)) = page.data.zip(columns.as_ref()) {
                    receive(Delivery::Rows(
                        data.into_iter().map(|row| super::decode::row(row, columns, cells)).collect(),
                    ))?;
                }
            }
            match pending {
                Some(next) => request = self.request(Method::GET, next.clone())?,
                None if columns.is_some() || cells == Cells::Discard => return Ok(()),
                None => return deliver_count(changed, receive),
            }
        }
    }
}

impl Connection for TrinoConnection {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        self.cancel.0.store(false, Relaxed);
        for statement in statements(&tokenize(sql)) {
            let mut pending = None;
            let result = self.run(&sql[span(statement)], cells, receive, &mut pending);
            if let Some(request) = pending.and_then(|page| self.request(Method::DELETE, page).ok()) {
                self.cluster.http.send_once(request);
            }
            result?;
        }
        Ok(())
    }

    fn interrupter(&self) -> Interrupter {
        let cancel = self.cancel.clone();
        Arc::new(move || cancel.set())
    }
}
