//! The endpoints that load is sent to. Each measurement gets a fresh one.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Url};

use crate::clients::Load;
use crate::json::Json;
use crate::process::{MAX_LIFE, Process, pinned};
use crate::{Bench, runtime};

fn referee_path(bench: &Bench) -> PathBuf {
    bench.scratch.path().join("referee")
}

pub fn compile_referee(bench: &Bench) -> Result<()> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/referee.c");
    let compiled = Command::new("cc").args(["-O2", source, "-o"]).arg(referee_path(bench)).status();
    ensure!(compiled.context("cannot run cc")?.success(), "cannot compile {source}");
    Ok(())
}

pub struct Server {
    _process: Process,
    /// What an API's own path follows.
    pub root: String,
    ca_file: Option<PathBuf>,
}

impl Server {
    pub fn referee(bench: &Bench, load: &Load) -> Result<Self> {
        let mut command = pinned(bench.options.server_core, &referee_path(bench));
        command.args(["0", &MAX_LIFE.as_secs().to_string()]);
        let (_process, port) = start(command)?;
        let root = format!("http://127.0.0.1:{port}/ttft{}/itl{}", load.ttft_ms, load.itl_ms);
        Ok(Self { _process, root, ca_file: None })
    }

    /// Serves HTTPS if there is a file to write its authority's certificate to.
    pub fn sim(bench: &Bench, load: &Load, ca_file: Option<PathBuf>) -> Result<Self> {
        let mut command = pinned(bench.options.server_core, &bench.options.binary);
        command.args(["sim", "--listen=127.0.0.1:0", "--prefill=0s", "--prefix-cache=0"]).args([
            format!("--lifetime={}s", MAX_LIFE.as_secs()),
            format!("--batch={}", load.streams),
            format!("--ttft={}ms", load.ttft_ms),
            format!("--itl={}ms", load.itl_ms),
        ]);
        if let Some(path) = &ca_file {
            command.args(["--tls", "--ca-out"]).arg(path);
        }
        let (_process, url) = start(command)?;
        Ok(Self { _process, root: url.trim_end_matches("/v1").into(), ca_file })
    }

    pub fn base_url(&self) -> String {
        format!("{}/v1", self.root)
    }

    /// The server's own counts and timings so far.
    pub fn truth(&self) -> Result<Json> {
        #[expect(deprecated, reason = "ring builds with only a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = reqwest::Client::builder().no_proxy();
        if let Some(path) = &self.ca_file {
            client = client.tls_certs_only([Certificate::from_pem(&std::fs::read(path)?)?]);
        }
        let url = Url::parse(&self.root)?.join("/truth")?;
        let body =
            runtime()?.block_on(async { client.build()?.get(url).send().await?.bytes().await })?;
        Json::parse(&body)
    }
}

/// Gives the first line that it prints, which says where it listens.
fn start(mut command: Command) -> Result<(Process, String)> {
    let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let first_line = process.0.stdout.as_mut().and_then(|out| BufReader::new(out).lines().next());
    Ok((process, first_line.with_context(|| format!("{command:?} did not start"))??))
}
