//! The client against recordings, scripted servers and the simulated endpoint.

mod apis;
mod billing;
mod bodies;
mod captures;
mod connections;
mod decoding;
mod endings;
mod errors;
mod framing;
mod gateways;
mod http2;
mod mock;
mod responses;
mod tools;

use std::sync::Arc;
use std::time::Instant;

use common::plan::{Api, CustomApi, Endpoint, Framing, Plan, RequestType, Target};
use common::{
    Credential, EndpointId, ErrorKind, Message, Prompt, Reply, RequestTypeId, Role, SecretPlace,
    SecretSource, Secrets,
};
use serde_json::json;
use tokenstorm_client::{Client, Prepared, RequestSpec, SendOptions};

const TOKENS: u32 = 20;

/// On the kind of runtime that a worker's core has.
fn run(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build_local(Default::default()).unwrap().block_on(test);
}

/// One endpoint and one streamed request type. A custom API is the simulator's application.
fn plan(api: Api, url: &str) -> Plan {
    let custom = (api == Api::Custom).then(|| CustomApi {
        template: json!({"question": "{{prompt}}", "limit": "{{max_tokens}}"}),
        framing: match url.rsplit('/').next() {
            Some("json") => Framing::Json,
            Some("ndjson") => Framing::Ndjson,
            _ => Framing::Sse,
        },
        text_pointer: "/answer".into(),
        input_tokens_pointer: Some("/usage/input".into()),
        output_tokens_pointer: Some("/usage/output".into()),
        done_pointer: Some("/done".into()),
        ..CustomApi::default()
    });
    let default_target = Target { url: url.into(), model: "m".into(), ..Target::default() };
    let endpoint =
        Endpoint { name: "test".into(), api, custom, default_target, ..Endpoint::default() };
    Plan { endpoints: vec![endpoint], requests: vec![RequestType::default()], ..Plan::default() }
}

fn client(plan: Plan) -> Client {
    Client::new(Arc::new(plan), "", &Secrets::new()).unwrap()
}

fn credential(place: SecretPlace, variable: &str) -> Credential {
    Credential { place, source: SecretSource::Env(variable.into()) }
}

fn secrets(variables: &[(&str, &str)]) -> Secrets {
    let id = |name: &str| SecretSource::Env(name.into()).id();
    variables.iter().map(|&(name, value)| (id(name), value.into())).collect()
}

fn client_with_secret(mut plan: Plan, place: SecretPlace, secret: &str) -> Client {
    plan.endpoints[0].default_target.credentials.push(credential(place, "KEY"));
    Client::new(Arc::new(plan), "", &secrets(&[("KEY", secret)])).unwrap()
}

fn question(text: &str) -> Prompt {
    Prompt::of([Message::new(Role::User, text.into())])
}

fn spec(prompt: &Prompt) -> RequestSpec<'_> {
    RequestSpec {
        endpoint: EndpointId(0),
        request_type: RequestTypeId(0),
        prompt,
        output_tokens: TOKENS,
        ids: Default::default(),
        limit_field: None,
        is_streamed_probe: false,
    }
}

fn prepared(client: &Client) -> Prepared {
    client.prepare(spec(&question("Tell me a long story about the sea.")))
}

fn options() -> SendOptions {
    SendOptions {
        started: Instant::now(),
        traceparent: None,
        keep_text: true,
        cancel: None,
        max_text_events: TOKENS.into(),
        fresh_connection: false,
    }
}

async fn send(client: &Client) -> Reply {
    client.send(&prepared(client), options()).await
}

async fn send_each(client: &Client, count: usize) -> Vec<Reply> {
    let mut replies = Vec::new();
    for _ in 0..count {
        replies.push(send(client).await);
    }
    replies
}

fn kind(reply: &Reply) -> Option<ErrorKind> {
    reply.failure().map(|failure| failure.kind)
}

fn message(reply: &Reply) -> &str {
    &reply.failure().expect("a failure").message
}
