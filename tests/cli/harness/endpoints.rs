//! Endpoints to aim at.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use clap::{Args, FromArgMatches};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use super::waiting::{PATIENCE, runtime, wait_until};

/// A key of `[endpoint]`: the price at which [`Sim::bill`] charges.
pub const PRICE: &str = "price = { input = 1, output = 136 }";

/// A profile with one endpoint. `rest` may begin with more of that endpoint's keys.
pub fn profile(url: &str, rest: &str) -> String {
    let small = "[request]\ninput_tokens = 20\noutput_tokens = 5";
    let request = if rest.contains("[request]") { "" } else { small };
    format!("[endpoint]\nurl = '{url}'\nmodel = 'sim'\n{rest}\n{request}\n")
}

/// It has a thread of its own, so that no other test holds it up.
pub struct Sim {
    server: sim::Server,
    _runtime: Runtime,
}

impl Deref for Sim {
    type Target = sim::Server;

    fn deref(&self) -> &sim::Server {
        &self.server
    }
}

impl Sim {
    /// A quick server, changed by these flags of `tokenstorm sim`.
    pub fn start(flags: &str) -> Self {
        let flags = format!("sim --listen 127.0.0.1:0 --ttft 5ms --itl 1ms {flags}");
        let command = sim::Settings::augment_args(clap::Command::new("sim"));
        let matches =
            command.args_override_self(true).try_get_matches_from(flags.split_whitespace());
        let settings = sim::Settings::from_arg_matches(&matches.unwrap()).unwrap();
        let runtime = runtime();
        Self { server: runtime.block_on(sim::start(settings)).unwrap(), _runtime: runtime }
    }

    pub fn profile(&self, rest: &str) -> String {
        profile(&self.url(), rest)
    }

    pub fn fail_with(&self, rule: &str) {
        self.set_faults([rule.parse().unwrap()]);
    }

    #[track_caller]
    pub fn wait_for_more(&self, requests: u64) {
        let total = self.truth().started + requests;
        wait_until(&format!("the server sees {total} requests"), || self.truth().started >= total);
    }

    #[track_caller]
    pub fn wait_for_in_flight(&self, requests: u64) {
        wait_until(&format!("{requests} are in flight"), || self.truth().in_flight == requests);
    }

    pub fn bill(&self) -> f64 {
        let truth = self.truth();
        (truth.prompt_tokens + truth.completion_tokens * 136) as f64 / 1e6
    }
}

/// A port that refuses connections. It is not handed to anyone else, but can be listened on by name.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

#[derive(Clone)]
pub struct Seen {
    pub head: String,
    pub body: Value,
}

/// A server that answers each request as it is told, and remembers it.
pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    /// `answer` gets each request with its number, from 0.
    pub fn start(answer: impl Fn(&Seen, usize) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                let mut log = log.lock().unwrap();
                let _ = stream.write_all(answer(&request, log.len()).as_bytes());
                log.push(request);
            }
        });
        Self { url, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

fn read_request(stream: &TcpStream) -> Option<Seen> {
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    if head.starts_with("GET") {
        return Some(Seen { head, body: Value::Null });
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    let mut body = vec![0; length.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Seen { head, body: serde_json::from_slice(&body).ok()? })
}

/// A whole response. `status` may end with more header lines.
pub fn http(status: &str, content_type: &str, body: &str) -> String {
    let headers = format!("content-type: {content_type}\r\ncontent-length: {}", body.len());
    format!("HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{body}")
}

/// A chat reply of one event, which bills 12 tokens in and 3 out.
pub fn chat_stream(text: &str) -> String {
    let choice = json!({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 3}});
    http(
        "200 OK",
        "text/event-stream",
        &format!("data: {choice}\n\ndata: {usage}\n\ndata: [DONE]\n\n"),
    )
}
