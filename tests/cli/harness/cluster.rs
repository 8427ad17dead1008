//! A coordinator and workers that are started one by one, and a link that can fail between them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::endpoints::ClosedPort;
use super::process::{Home, Process};
use super::waiting::{runtime, wait_until};

pub struct Cluster {
    pub home: Home,
    port: ClosedPort,
}

impl Cluster {
    pub fn new() -> Self {
        let home = Home::new();
        home.spawn("keygen key").exits(0);
        Self { home, port: ClosedPort::new() }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// `expect` may end with more flags.
    pub fn run(&self, profile: &str, expect: &str) -> Process {
        self.home.run(profile, &format!("--listen {} --key key --expect {expect}", self.address()))
    }

    /// Any command that joins the cluster.
    pub fn join(&self, arguments: &str) -> Process {
        self.home.spawn(&format!("{arguments} --join {} --key key", self.address()))
    }

    /// `name` may end with more flags.
    pub fn worker(&self, name: &str) -> Process {
        self.join(&format!("worker --cores 1 --name {name}"))
    }

    pub fn worker_behind(&self, relay: &Relay, name: &str) -> Process {
        self.home
            .spawn(&format!("worker --cores 1 --name {name} --join {} --key key", relay.address))
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.join("status --json").exits(0).stdout()).unwrap()
    }

    #[track_caller]
    pub fn wait_for_worker(&self, name: &str, presence: &str) {
        wait_until(&format!("{name} is {presence}"), || {
            let is_so = |worker: &Value| worker["name"] == name && worker["presence"] == presence;
            self.status()["workers"].as_array().unwrap().iter().any(is_so)
        });
    }

    #[track_caller]
    pub fn stop(&self) {
        self.join("stop").exits(0);
    }
}

/// Passes bytes to a coordinator and back, except in a direction that is set to lose them.
pub struct Relay {
    address: SocketAddr,
    pub drops_frames: Arc<AtomicBool>,
    pub drops_leases: Arc<AtomicBool>,
    _runtime: Runtime,
}

impl Relay {
    pub fn to(coordinator: SocketAddr) -> Self {
        let runtime = runtime();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let losses = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let [drops_frames, drops_leases] = losses.clone();
        let accept = async move {
            while let Ok((worker, _)) = listener.accept().await {
                let Ok(coordinator) = TcpStream::connect(coordinator).await else { continue };
                let [(from_worker, to_worker), (from_coordinator, to_coordinator)] =
                    [worker, coordinator].map(TcpStream::into_split);
                tokio::spawn(pass(from_worker, to_coordinator, losses[0].clone()));
                tokio::spawn(pass(from_coordinator, to_worker, losses[1].clone()));
            }
        };
        runtime.spawn(accept);
        Self { address, drops_frames, drops_leases, _runtime: runtime }
    }
}

async fn pass(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, loses: Arc<AtomicBool>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        if !loses.load(Ordering::Relaxed) && to.write_all(&buffer[..length]).await.is_err() {
            break;
        }
    }
}
