//! Sending one load from either client, and checking that the server really served it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use tempfile::TempDir;

use crate::Bench;
use crate::json::Json;
use crate::process::{Metered, Usage, pinned};
use crate::servers::Server;

pub const PROMPT_TOKENS: u64 = 128;
const LOG: &str = "log";
/// Where either client leaves its figures.
const SUMMARY: &str = "out/summary.json";

/// A closed loop, and the pace at which the server answers it.
#[derive(Clone, Copy)]
pub struct Load {
    pub streams: u64,
    pub requests: u64,
    pub prompt_tokens: u64,
    pub tokens: u64,
    pub ttft_ms: u64,
    pub itl_ms: u64,
}

impl Load {
    pub fn all_tokens(&self) -> u64 {
        self.requests * self.tokens
    }
}

/// A client that has started.
pub struct Running {
    pub process: Metered,
    dir: TempDir,
}

pub struct Ended {
    pub usage: Usage,
    pub summary: Json,
}

impl Running {
    fn start(command: Command, dir: TempDir) -> Result<Self> {
        Ok(Self { process: Metered::start(command, &dir.path().join(LOG))?, dir })
    }

    pub fn finish(self) -> Result<Ended> {
        let (status, usage) = self.process.finish()?;
        let log = fs::read_to_string(self.dir.path().join(LOG))?;
        let summary = fs::read(self.dir.path().join(SUMMARY))
            .with_context(|| format!("the client wrote no summary ({status}):\n{log}"))?;
        Ok(Ended { usage, summary: Json::parse(&summary)? })
    }
}

/// A `tokenstorm run` that is being put together.
pub struct Ours<'a> {
    bench: &'a Bench,
    /// A profile takes only one of `concurrency` and `rate`.
    level: String,
    flags: Vec<String>,
}

impl<'a> Ours<'a> {
    /// It sends no probe, so the server's truth holds the measured requests and no others.
    pub fn new(bench: &'a Bench, server: &Server, load: &Load) -> Self {
        let level = format!("--concurrency={}", load.streams);
        let trust =
            server.ca_file.iter().map(|file| format!("--set=endpoint.ca_file={}", file.display()));
        Self { bench, level, flags: trust.chain(["--model=m".into()]).collect() }
            .set("seed=1")
            .set("cold_start=true")
            .set(format!("endpoint.url={}", server.base_url()))
            .set(format!("load.requests={}", load.requests))
            .set(format!("request.input_tokens={}", load.prompt_tokens))
            .set(format!("request.output_tokens={}", load.tokens))
    }

    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Overrides a profile key.
    pub fn set(self, assignment: impl Into<String>) -> Self {
        self.flag("--set").flag(assignment)
    }

    /// Makes it an open loop.
    pub fn at_rate(self, requests_per_s: u64) -> Self {
        Self { level: format!("--rate={requests_per_s}"), ..self }
    }

    pub fn on_workers(self, count: u32) -> Self {
        self.flag(format!("--workers={count}"))
    }

    pub fn with_probe(self) -> Self {
        self.set("cold_start=false")
    }

    pub fn start(self) -> Result<Running> {
        let (options, dir) = (&self.bench.options, self.bench.new_dir()?);
        let mut command = pinned(options.client_core, &options.binary);
        command
            .args(["run", &self.level])
            .args(self.flags)
            .arg("--out")
            .arg(dir.path().join("out"));
        Running::start(command, dir)
    }

    /// Runs it, and requires that both ends counted exactly this load.
    pub fn deliver(self, server: &Server, load: &Load) -> Result<Measured> {
        Measured::checked(Client::Ours, self.start()?.finish()?, server, load)
    }
}

/// Our client against a fresh referee.
pub fn ours_alone(
    bench: &Bench,
    load: &Load,
    adjust: impl FnOnce(Ours) -> Ours,
) -> Result<Measured> {
    let referee = Server::referee(bench, load)?;
    adjust(Ours::new(bench, &referee, load)).deliver(&referee, load)
}

fn peer_command(bench: &Bench, referee: &Server, load: &Load, dir: &TempDir) -> Option<Command> {
    let mut command = pinned(bench.options.client_core, bench.options.peer.as_ref()?);
    command
        .env("HOME", dir.path())
        .args(["--backend=openai-chat", "--model=m", "--disable-tqdm", "--save-result"])
        // It has no option to trust a private authority.
        .args(referee.ca_file.as_ref().map(|_| "--insecure"))
        .args(["--percentile-metrics=ttft,itl,e2el", "--metric-percentiles=50,99"])
        .args([
            format!("--base-url={}", referee.root),
            format!("--max-concurrency={}", load.streams),
            format!("--num-prompts={}", load.requests),
            format!("--random-input-len={}", load.prompt_tokens),
            format!("--random-output-len={}", load.tokens),
        ])
        .arg("--tokenizer")
        .arg(&bench.options.peer_tokenizer)
        .arg("--result-filename")
        .arg(dir.path().join(SUMMARY));
    Some(command)
}

/// The peer against a fresh referee, if there is a peer.
pub fn peer_alone(bench: &Bench, load: &Load) -> Result<Option<Measured>> {
    peer_on(bench, &Server::referee(bench, load)?, load)
}

pub fn peer_on(bench: &Bench, referee: &Server, load: &Load) -> Result<Option<Measured>> {
    let dir = bench.new_dir()?;
    let Some(command) = peer_command(bench, referee, load, &dir) else { return Ok(None) };
    fs::create_dir(dir.path().join("out"))?;
    let ended = Running::start(command, dir)?.finish()?;
    Measured::checked(Client::Peer, ended, referee, load).map(Some)
}

/// What a client that only reads the events takes, and how far off even that one is.
pub struct Floor {
    pub usage: Usage,
    pub itl_error_ms: f64,
}

pub fn floor(bench: &Bench, load: &Load) -> Result<Floor> {
    let (referee, dir) = (Server::referee(bench, load)?, bench.new_dir()?);
    let url = Url::parse(&format!("{}/chat/completions", referee.base_url()))?;
    let mut command = pinned(bench.options.client_core, &bench.program("floor"));
    command.arg(url.port().context("the referee has no port")?.to_string()).arg(url.path());
    command.args([load.streams, load.requests, load.tokens].map(|number| number.to_string()));
    let (status, usage) = Metered::start(command, &dir.path().join(LOG))?.finish()?;
    let truth = referee.truth()?;
    let served = truth.count("/completion_tokens")?;
    ensure!(
        status.success() && served == load.all_tokens(),
        "the floor read {served} tokens ({status})"
    );
    let p99: f64 = fs::read_to_string(dir.path().join(LOG))?.trim().parse()?;
    Ok(Floor { usage, itl_error_ms: (p99 - truth.number("/itl_ms/p99")?).abs() })
}

/// The peer's CPU a request when it makes its prompts and sends none of them.
pub fn peer_prompt_us(bench: &Bench, load: &Load) -> Result<Option<f64>> {
    let (referee, dir) = (Server::referee(bench, load)?, bench.new_dir()?);
    let Some(mut command) = peer_command(bench, &referee, load, &dir) else { return Ok(None) };
    command.arg("--dry-run");
    let (status, usage) = Metered::start(command, &dir.path().join(LOG))?.finish()?;
    ensure!(status.success(), "the peer's dry run failed ({status})");
    Ok(Some(usage.cpu_us_per(load.requests)))
}

#[derive(Clone, Copy, Debug)]
enum Client {
    Ours,
    Peer,
}

#[derive(Clone, Copy)]
pub enum Latency {
    Ttft,
    Itl,
    E2e,
}

impl Latency {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Itl => "ITL",
            Self::E2e => "E2E",
        }
    }
}

/// A client's account of a load, beside the server's.
pub struct Measured {
    client: Client,
    pub usage: Usage,
    pub summary: Json,
    pub truth: Json,
}

impl Measured {
    fn checked(client: Client, ended: Ended, server: &Server, load: &Load) -> Result<Self> {
        let (Ended { usage, summary }, truth) = (ended, server.truth()?);
        let (requests, tokens) = match client {
            Client::Ours => ("/overall/requests/succeeded", "/overall/tokens/output"),
            Client::Peer => ("/completed", "/total_output_tokens"),
        };
        for (what, counted, asked) in [
            ("requests that it reported", summary.count(requests)?, load.requests),
            ("tokens that it reported", summary.count(tokens)?, load.all_tokens()),
            ("requests that the server saw", truth.count("/started")?, load.requests),
            ("requests that the server completed", truth.count("/completed")?, load.requests),
            ("tokens that the server sent", truth.count("/completion_tokens")?, load.all_tokens()),
        ] {
            ensure!(counted == asked, "{client:?}: the {what} were {counted}, not {asked}");
        }
        Ok(Self { client, usage, summary, truth })
    }

    /// How far the client's percentile is from the referee's.
    pub fn error_ms(&self, latency: Latency, percentile: u8) -> Result<f64> {
        let name = latency.name().to_lowercase();
        let reported = self.summary.number(&match (self.client, latency) {
            (Client::Ours, _) => format!("/overall/{name}_ms/p{percentile}"),
            (Client::Peer, Latency::E2e) => format!("/p{percentile}_e2el_ms"),
            (Client::Peer, _) => format!("/p{percentile}_{name}_ms"),
        })?;
        Ok((reported - self.truth.number(&format!("/{name}_ms/p{percentile}"))?).abs())
    }

    pub fn peak_streams(&self) -> Result<f64> {
        self.truth.number("/peak_in_flight")
    }
}
