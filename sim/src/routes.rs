//! Turns one HTTP request into its response.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Request, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::admission::{self, Admitted};
use crate::api::{self, Api, Headers, RawRequest};
use crate::api_error::ApiError;
use crate::engine::{Engine, Outcome, RequestGuard};
use crate::{Fault, Timings, generation};

const MAX_BODY_BYTES: usize = 64 << 20;
const REDIRECT_PATH: &str = "/redirected";
const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";
const HTML_PAGE: &str = "<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Please sign in.</body></html>\n";

type Body = UnsyncBoxBody<Bytes, io::Error>;
type Response = hyper::Response<Body>;

pub async fn respond(engine: Arc<Engine>, request: Request<Incoming>) -> Response {
    let arrived = Instant::now() + engine.settings.network_delay;
    let path = request.uri().path();
    if let Some(api) = api::at(path).filter(|_| request.method() == Method::POST) {
        return infer(engine, api, request, arrived).await;
    }
    cross_network(arrived).await;
    let ok = |content_type, text| whole(StatusCode::OK, content_type, text, Headers::new());
    match (request.method(), path) {
        (&Method::GET | &Method::HEAD, "/health") => ok(JSON, json!({"status": "ok"}).to_string()),
        (&Method::GET, "/v1/models") => ok(JSON, models(&engine).to_string()),
        (&Method::GET, "/metrics") => ok("text/plain; version=0.0.4", engine.metrics()),
        (&Method::GET, "/truth") => ok(JSON, json!(*engine.truth()).to_string()),
        _ => {
            engine.truth().redirects_followed += u64::from(path == REDIRECT_PATH);
            let hint = "Not found. For chat, POST to /v1/chat/completions.\n";
            whole(StatusCode::NOT_FOUND, TEXT, hint.into(), Headers::new())
        }
    }
}

async fn cross_network(arrival: Instant) {
    if arrival > Instant::now() {
        sleep_until(arrival).await;
    }
}

fn models(engine: &Engine) -> Value {
    let (served, any) = (&engine.settings.models, ["sim".to_string()]);
    let names = if served.is_empty() { &any[..] } else { served };
    let models = names.iter().map(|id| json!({"id": id, "object": "model", "owned_by": "sim"}));
    json!({"object": "list", "data": models.collect::<Value>()})
}

async fn infer(
    engine: Arc<Engine>,
    api: &'static dyn Api,
    request: Request<Incoming>,
    arrived: Instant,
) -> Response {
    let guard = RequestGuard::open(&engine);
    let mut headers = Headers::new();
    let checked = check(&engine, api, request, guard.number, &mut headers).await;
    cross_network(arrived).await;
    let (admitted, fault) = match checked {
        Ok(admitted) => admitted,
        Err(error) => {
            guard.close(Outcome::Failed);
            return refuse(api, &error, headers);
        }
    };
    let content_type = if admitted.streamed { api.framing().content_type() } else { JSON };
    if let Some(response) = fault.and_then(|fault| in_place_of_reply(fault, content_type)) {
        guard.close(Outcome::Failed);
        return response;
    }
    let timed_header = engine.settings.timings == Timings::Header;
    let headers_wait = timed_header || !admitted.streamed;
    let mut chunks = generation::spawn(engine, api, admitted, fault, guard, arrived);
    let first = if headers_wait { chunks.recv().await } else { None };
    if timed_header {
        headers.push(api.time_header(arrived.elapsed()));
    }
    let chunks = stream::iter(first).chain(stream::poll_fn(move |task| chunks.poll_recv(task)));
    let body = StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync();
    response(StatusCode::OK, content_type, body, headers)
}

async fn check(
    engine: &Engine,
    api: &dyn Api,
    request: Request<Incoming>,
    number: u64,
    response_headers: &mut Headers,
) -> Result<(Admitted, Option<Fault>), ApiError> {
    let (head, body) = request.into_parts();
    engine.truth().traceparents += u64::from(head.headers.contains_key("traceparent"));
    let bytes = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|cause| {
        let most = MAX_BODY_BYTES >> 20;
        ApiError::Invalid(format!("Cannot read the body, which may have {most} MiB: {cause}."))
    })?;
    admission::check_key(engine, api, &head.headers)?;
    let body: Value = serde_json::from_slice(&bytes.to_bytes())
        .map_err(|cause| ApiError::Invalid(format!("The body is not JSON: {cause}.")))?;
    let inference =
        api.read(&RawRequest { head: &head, body: &body, settings: &engine.settings })?;
    let fault = admission::choose_fault(engine, &head.headers)?;
    let admitted =
        admission::admit(engine, api, inference, &head.headers, number, fault, response_headers)?;
    Ok((admitted, fault))
}

fn in_place_of_reply(fault: Fault, content_type: &str) -> Option<Response> {
    Some(match fault {
        Fault::Html => whole(StatusCode::OK, "text/html", HTML_PAGE.into(), Headers::new()),
        Fault::Empty => whole(StatusCode::OK, content_type, String::new(), Headers::new()),
        Fault::Redirect => {
            let location = vec![("location".into(), REDIRECT_PATH.into())];
            whole(StatusCode::TEMPORARY_REDIRECT, TEXT, String::new(), location)
        }
        _ => return None,
    })
}

fn refuse(api: &dyn Api, error: &ApiError, mut headers: Headers) -> Response {
    if let ApiError::RateLimited(wait) = error {
        headers.extend(api.retry_headers(*wait));
    }
    whole(api.status(error), JSON, api.error(error).to_string(), headers)
}

fn whole(status: StatusCode, content_type: &str, text: String, headers: Headers) -> Response {
    let body = Full::new(Bytes::from(text)).map_err(|never| match never {}).boxed_unsync();
    response(status, content_type, body, headers)
}

fn response(status: StatusCode, content_type: &str, body: Body, headers: Headers) -> Response {
    let start = hyper::Response::builder().status(status).header("content-type", content_type);
    let built = headers.into_iter().fold(start, |so_far, (name, value)| so_far.header(name, value));
    built.body(body).expect("these headers hold only fixed names, numbers and times")
}
