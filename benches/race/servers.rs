//! The endpoints that load is sent to. Each measurement gets a fresh one.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Certificate, Url};

use crate::clients::Load;
use crate::json::Json;
use crate::process::{MAX_LIFE, Process, pinned};
use crate::{Bench, runtime};

const NGINX_CONFIG: &str = "
    daemon off; master_process off; pid nginx.pid;
    events { worker_connections 8192; multi_accept on; }
    http {
        access_log off;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
        uwsgi_temp_path .; scgi_temp_path .;
        upstream referee { server UPSTREAM; keepalive 2048; }
        server {
            listen LISTEN ssl backlog=4096;
            ssl_protocols TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;
            location / {
                proxy_pass http://referee; proxy_buffering off;
                proxy_http_version 1.1; proxy_set_header Connection '';
            }
        }
    }";

/// Compiles the referee and the floor, for [`Bench::program`].
pub fn compile_programs(bench: &Bench) -> Result<()> {
    for name in ["referee", "floor"] {
        let source = format!("{}/benches/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let compiled =
            Command::new("cc").args(["-O2", &source, "-o"]).arg(bench.program(name)).status();
        ensure!(compiled.context("cannot run cc")?.success(), "cannot compile {source}");
    }
    Ok(())
}

pub struct Server {
    processes: Vec<Process>,
    /// What an API's own path follows.
    pub root: String,
    /// What signed its certificate, if it serves HTTPS.
    pub ca_file: Option<PathBuf>,
}

impl Server {
    pub fn referee(bench: &Bench, load: &Load) -> Result<Self> {
        let mut command = pinned(bench.options.server_core, &bench.program("referee"));
        command.args(["0", &MAX_LIFE.as_secs().to_string()]);
        let (process, port) = start(command)?;
        let root = format!("http://127.0.0.1:{port}/ttft{}/itl{}", load.ttft_ms, load.itl_ms);
        Ok(Self { processes: vec![process], root, ca_file: None })
    }

    /// A referee behind nginx, which ends TLS. Both are on the server's core.
    pub fn nginx(bench: &Bench, load: &Load) -> Result<Self> {
        let (mut referee, dir) = (Self::referee(bench, load)?, bench.new_dir()?.keep());
        // The referee spins between tokens, and would take half of the core from nginx.
        let id = referee.processes[0].0.id().to_string();
        let reniced = Command::new("renice").args(["19", "-p", &id]).stdout(Stdio::null()).status();
        ensure!(reniced.context("cannot run renice")?.success(), "cannot renice the referee");
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(dir.join("cert.pem"), own.cert.pem())?;
        fs::write(dir.join("key.pem"), own.signing_key.serialize_pem())?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let upstream = Url::parse(&referee.root)?;
        let config = NGINX_CONFIG
            .replace("LISTEN", &address.to_string())
            .replace("UPSTREAM", upstream.authority());
        fs::write(dir.join("nginx.conf"), config)?;

        let mut command = pinned(bench.options.server_core, &bench.options.nginx);
        command.args(["-c", "nginx.conf", "-e", "stderr", "-p"]).arg(&dir);
        let mut nginx = Process(command.spawn()?);
        while TcpStream::connect(address).is_err() {
            ensure!(nginx.0.try_wait()?.is_none(), "nginx did not start; name it with --nginx");
            std::thread::sleep(Duration::from_millis(10));
        }
        referee.processes.push(nginx);
        let root = format!("https://{address}{}", upstream.path());
        Ok(Self { root, ca_file: Some(dir.join("cert.pem")), ..referee })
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
        let (process, url) = start(command)?;
        Ok(Self { processes: vec![process], root: url.trim_end_matches("/v1").into(), ca_file })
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
            client = client.tls_certs_only([Certificate::from_pem(&fs::read(path)?)?]);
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
