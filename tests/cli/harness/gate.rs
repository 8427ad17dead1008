//! Holding a run in its middle, however fast or slow the machine is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::endpoints::{Sim, profile};
use super::waiting::{runtime, wait_until};

/// A load that [`Gate::midway`] holds after its probe and baseline, and well before its end.
pub const SIXTY_REQUESTS: &str = "[load]\nconcurrency = 4\nrequests = 60";

/// Passes some requests on to an endpoint, and holds the rest until it is opened.
pub struct Gate {
    pub url: String,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    passes: Semaphore,
    held: AtomicU64,
}

impl Gate {
    pub fn after(requests: usize, sim: &Sim) -> Self {
        let runtime = runtime();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let state = Arc::new(State { passes: Semaphore::new(requests), held: AtomicU64::new(0) });
        let (endpoint, shared) = (sim.address(), state.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(endpoint).await else { continue };
                let [(from_client, mut to_client), (mut from_server, to_server)] = [client, server]
                    .map(|stream| {
                        let _ = stream.set_nodelay(true);
                        stream.into_split()
                    });
                tokio::spawn(pass_requests(from_client, to_server, shared.clone()));
                tokio::spawn(
                    async move { tokio::io::copy(&mut from_server, &mut to_client).await },
                );
            }
        });
        Self { url, state, _runtime: runtime }
    }

    pub fn midway(sim: &Sim) -> Self {
        Self::after(24, sim)
    }

    pub fn profile(&self, rest: &str) -> String {
        profile(&self.url, rest)
    }

    #[track_caller]
    pub fn wait_to_hold(&self, requests: u64) {
        let held = || self.state.held.load(Ordering::Relaxed);
        wait_until(&format!("the gate holds {requests} requests"), || held() >= requests);
        assert_eq!(held(), requests, "the requests in flight");
    }

    pub fn open(&self) {
        self.state.passes.close();
    }
}

async fn pass_requests(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, state: Arc<State>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        // A client waits for each reply, so a request always starts a read.
        if buffer[..length].starts_with(b"POST ") {
            match state.passes.try_acquire() {
                Ok(pass) => pass.forget(),
                Err(_) => {
                    state.held.fetch_add(1, Ordering::Relaxed);
                    let _closed = state.passes.acquire().await;
                    state.held.fetch_sub(1, Ordering::Relaxed);
                }
            }
        }
        if to.write_all(&buffer[..length]).await.is_err() {
            break;
        }
    }
}
