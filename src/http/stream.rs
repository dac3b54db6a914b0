//! A run's events as they happen: a line of JSON each, or server-sent events.

use std::{convert::Infallible, sync::Arc};

use axum::{body::Body, http::StatusCode, response::Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value as Json, json};
use tokio::{sync::mpsc, task::JoinSet};

use crate::ops::service::{Answer, Fault, Form, Order, Service};

pub const EVENTS: &str = "text/event-stream";
pub const LINES: &str = "application/x-ndjson";

/// The reply without its results, which have all been sent.
fn last_event(answer: Result<Answer, Fault>) -> Json {
    let (mut event, mut rest) = match answer {
        Ok(answer) => (
            json!({"event": "done", "succeeded": answer.succeeded}),
            serde_json::from_str(&answer.body).unwrap_or_default(),
        ),
        Err(fault) => (json!({"event": "error"}), fault.json()),
    };
    for (name, value) in rest.as_object_mut().into_iter().flatten().filter(|(name, _)| *name != "results") {
        event[name] = value.take();
    }
    event
}

pub async fn respond(service: Arc<Service>, order: Order, as_events: bool) -> Result<Response, Fault> {
    let (sender, mut events) = mpsc::unbounded_channel();
    // Dropping the set, as a client that hangs up does, cancels the run.
    let mut run = JoinSet::new();
    run.spawn(service.perform(Order { form: Form::Json, events: Some(sender), ..order }));
    let outcome = async |mut run: JoinSet<Result<Answer, Fault>>| {
        run.join_next()
            .await
            .and_then(Result::ok)
            .unwrap_or_else(|| Err(Fault::unavailable("the server is stopping")))
    };
    // A request that is refused before anything happens gets a status that says so.
    let all = match events.recv().await {
        None => stream::iter([last_event(Ok(outcome(run).await?))]).boxed(),
        Some(first) => stream::iter([first])
            .chain(stream::poll_fn(move |context| events.poll_recv(context)))
            .chain(stream::once(async move { last_event(outcome(run).await) }))
            .boxed(),
    };
    let written = all.map(move |event| {
        Ok::<_, Infallible>(if as_events { format!("data: {event}\n\n") } else { format!("{event}\n") })
    });
    Ok(super::reply(StatusCode::OK, if as_events { EVENTS } else { LINES }, Body::from_stream(written)))
}
