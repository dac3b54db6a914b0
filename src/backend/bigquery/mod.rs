//! BigQuery, through its REST API. A private database is a dataset.

mod credentials;
mod decode;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};

use self::credentials::Credentials;
use super::{
    Cause, Cells, Connection, Delivery, EngineError, Interrupter, OpenOptions,
    server::{
        Driver, Flavor, Place,
        http::{Http, parse_url},
        values::deliver_count,
    },
};
use crate::{graph::Cancel, rows::Shape};

const ENDPOINT: &str = "https://bigquery.googleapis.com";

/// Not `Debug`, since it may hold a token.
#[derive(Default)]
pub struct BigQueryConfig {
    pub project: String,
    pub dataset: Option<String>,
    pub location: Option<String>,
    pub endpoint: Option<String>,
    /// A key file, or `metadata`.
    pub credentials: Option<String>,
    pub token: Option<String>,
    /// A query that would cost more fails instead.
    pub max_bytes_billed: Option<u64>,
}

pub struct BigQuery(Arc<Service>);

struct Service {
    http: Http,
    credentials: Credentials,
    config: BigQueryConfig,
}

impl BigQuery {
    pub fn new(mut config: BigQueryConfig) -> Result<BigQuery> {
        let endpoint = parse_url(config.endpoint.as_deref().unwrap_or(ENDPOINT)).context("its `endpoint`")?;
        let credentials = Credentials::new(config.token.take(), config.credentials.take());
        Ok(BigQuery(Arc::new(Service {
            http: Http::new("BigQuery", endpoint, true, None)?,
            credentials,
            config,
        })))
    }
}

/// The path below the project, and the query's parameters. Those without a value are left out.
type Address<'a> = (&'a [&'a str], &'a [(&'a str, Option<&'a str>)]);

impl Service {
    fn request(
        &self,
        method: Method,
        (path, parameters): Address,
        cancel: &Cancel,
    ) -> Result<RequestBuilder, EngineError> {
        let mut url = self.http.url(&[&["bigquery", "v2", "projects", &self.config.project], path].concat());
        for (name, value) in parameters.iter().filter_map(|(name, value)| Some((name, (*value)?))) {
            url.query_pairs_mut().append_pair(name, value);
        }
        Ok(self.http.request(method, url)?.bearer_auth(self.credentials.token(cancel)?))
    }

    /// `harmless` is a status that means the work is done: an earlier try has made the thing, or it is gone.
    fn call(
        &self,
        (method, body): (Method, Option<Json>),
        address: Address,
        harmless: Option<u16>,
        cancel: &Cancel,
    ) -> Result<Json, EngineError> {
        let request = body.iter().fold(self.request(method, address, cancel)?, RequestBuilder::json);
        let reply = self.http.send(request, cancel)?;
        match reply.status.as_u16() {
            204 => Ok(Json::Null),
            200 => self.http.parse(&reply),
            status if Some(status) == harmless => Ok(Json::Null),
            status => {
                let said: Json = serde_json::from_slice(&reply.body).unwrap_or_default();
                Err(failure(status, &said["error"]["errors"][0]["reason"], &said["error"]["message"]))
            }
        }
    }
}

/// A job's own failure comes with the status 200.
fn failure(status: u16, reason: &Json, message: &Json) -> EngineError {
    let reason = reason.as_str().unwrap_or("error");
    let cause = match (reason, status) {
        ("invalidQuery" | "invalid" | "notFound" | "duplicate", _) => Cause::Statement,
        ("backendError" | "internalError" | "jobBackendError" | "jobInternalError", _) => Cause::Transient,
        ("rateLimitExceeded" | "jobRateLimitExceeded", _) | (_, 500) => Cause::Transient,
        _ => Cause::Unavailable,
    };
    let message = message.as_str().map_or(format!("BigQuery answered {status}"), str::to_owned);
    EngineError::new(format!("{reason}: {message}")).because(cause)
}

impl Driver for BigQuery {
    fn flavor(&self) -> Flavor {
        Flavor::BigQuery
    }

    fn address(&self) -> String {
        let BigQueryConfig { project, dataset, location, max_bytes_billed, .. } = &self.0.config;
        format!("{} {project} {:?}", self.0.http.base, (dataset, location, max_bytes_billed))
    }

    /// The service has none to tell, but it must be there.
    fn version(&self) -> Result<String, EngineError> {
        let first = (&["datasets"][..], &[("maxResults", Some("1"))][..]);
        self.0.call((Method::GET, None), first, None, &Cancel::default()).map(|_| String::new())
    }

    fn connect(&self, place: Place, _: &OpenOptions) -> Result<Box<dyn Connection>, EngineError> {
        let dataset = if let Place::Private(name) = place {
            Some(name.to_owned())
        } else {
            self.0.config.dataset.clone()
        };
        Ok(Box::new(Jobs { service: self.0.clone(), dataset, cancel: Cancel::default() }))
    }

    fn create(&self, name: &str, _seeded: bool) -> Result<(), EngineError> {
        let config = &self.0.config;
        let dataset = json!({"datasetReference": {"projectId": config.project, "datasetId": name}, "location": config.location});
        self.0
            .call((Method::POST, Some(dataset)), (&["datasets"], &[]), Some(409), &Cancel::default())
            .map(drop)
    }

    fn remove(&self, name: &str) -> Result<(), EngineError> {
        let address = (&["datasets", name][..], &[("deleteContents", Some("true"))][..]);
        self.0.call((Method::DELETE, None), address, Some(404), &Cancel::default()).map(drop)
    }

    fn list(&self) -> Result<Vec<String>, EngineError> {
        let (mut names, mut page) = (Vec::new(), Json::Null);
        while page.is_null() || page["nextPageToken"].is_string() {
            let address = (&["datasets"][..], &[("pageToken", page["nextPageToken"].as_str())][..]);
            page = self.0.call((Method::GET, None), address, None, &Cancel::default())?;
            let datasets = page["datasets"].as_array().into_iter().flatten();
            names.extend(
                datasets.filter_map(|it| it["datasetReference"]["datasetId"].as_str()).map(str::to_owned),
            );
        }
        Ok(names)
    }

    fn catalog(&self) -> Option<&str> {
        Some(&self.0.config.project)
    }
}

/// Each text is one job, and a script gives the rows of its last statement.
struct Jobs {
    service: Arc<Service>,
    dataset: Option<String>,
    cancel: Cancel,
}

impl Jobs {
    /// The id is ours, so that a request which is sent twice runs once. `location` is known once it has started.
    fn run(
        &self,
        (id, location): (&str, &mut Option<String>),
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        let (service, project) = (&self.service, &self.service.config.project);
        let job = json!({
            "jobReference": {"projectId": project, "jobId": id, "location": location},
            "configuration": {"query": {
                "query": sql,
                "useLegacySql": false,
                "defaultDataset": self.dataset.as_ref().map(|name| json!({"projectId": project, "datasetId": name})),
                "maximumBytesBilled": service.config.max_bytes_billed.map(|bytes| bytes.to_string()),
            }},
        });
        let job = service.call((Method::POST, Some(job)), (&["jobs"], &[]), Some(409), &self.cancel)?;
        if let Some(error) = job["status"].get("errorResult") {
            return Err(failure(200, &error["reason"], &error["message"]));
        }
        *location = job["jobReference"]["location"].as_str().map(str::to_owned).or(location.take());
        let (mut page, mut columns) = (Json::Null, None);
        loop {
            let parameters = [
                ("location", location.as_deref()),
                ("pageToken", page["pageToken"].as_str()),
                ("maxResults", (cells == Cells::Discard).then_some("0")),
                ("formatOptions.useInt64Timestamp", Some("true")),
            ];
            page = service.call((Method::GET, None), (&["queries", id], &parameters), None, &self.cancel)?;
            let changed = page["numDmlAffectedRows"].as_str().and_then(|count| count.parse().ok());
            match page["schema"]["fields"].as_array() {
                _ if page["jobComplete"] != true => continue,
                _ if cells == Cells::Discard => return Ok(()),
                _ if columns.is_some() => {}
                Some(fields) if changed.is_none() => {
                    let given = columns.insert(fields.iter().map(decode::column).collect::<Vec<_>>());
                    receive(Delivery::Start(given.clone(), Shape::Rows))?;
                }
                _ => return deliver_count(changed, receive),
            }
            let rows = page["rows"].as_array().into_iter().flatten();
            receive(Delivery::Rows(
                rows.map(|row| decode::row(row, columns.iter().flatten(), cells)).collect(),
            ))?;
            if !page["pageToken"].is_string() {
                return Ok(());
            }
        }
    }
}

impl Connection for Jobs {
    fn stream(
        &mut self,
        sql: &str,
        cells: Cells,
        receive: &mut dyn FnMut(Delivery) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        if super::tokens::tokens_from(sql, 0).next().is_none() {
            return Ok(());
        }
        self.cancel.0.store(false, Relaxed);
        let (id, mut location) =
            (format!("rowmake_{:032x}", fastrand::u128(..)), self.service.config.location.clone());
        let result = self.run((&id, &mut location), sql, cells, receive);
        if result.as_ref().is_err_and(|error| self.cancel.is_set() || error.cause == Cause::Transient) {
            let address = (&["jobs", &id, "cancel"][..], &[("location", location.as_deref())][..]);
            let request = self.service.request(Method::POST, address, &self.cancel);
            request.into_iter().for_each(|request| self.service.http.send_once(request.json(&json!({}))));
        }
        result
    }

    fn interrupter(&self) -> Interrupter {
        let cancel = self.cancel.clone();
        Arc::new(move || cancel.set())
    }
}
