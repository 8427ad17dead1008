//! A reqwest client that holds one connection.
//!
//! reqwest's own pool does not say whether a request opened a connection, cannot retire one by
//! age, and puts every HTTP/2 stream on a single one. With a client for each, all three are ours.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Instant;

use common::Micros;
use tower::Service;
use tower::layer::layer_fn;

pub struct Lane {
    pub client: reqwest::Client,
    pub created: Instant,
    pub in_flight: Cell<usize>,
    pub idle_since: Cell<Instant>,
    pub last_was_stream: Cell<bool>,
    /// It takes no more requests.
    pub is_retired: Cell<bool>,
    connects: Shared,
}

/// The connections that a lane has opened: one, and another whenever the server closed the last.
#[derive(Clone, Copy, Default)]
pub struct Connects {
    pub begun: u64,
    pub made: u64,
    /// How long the last took, until a request claims it.
    pub unclaimed_time: Option<Micros>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Connects>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Connects> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lane {
    pub fn new(builder: reqwest::ClientBuilder, now: Instant) -> reqwest::Result<Self> {
        let connects = Shared::default();
        let shared = connects.clone();
        let timed = layer_fn(move |connector| Timed { connector, connects: shared.clone() });
        let builder = builder.pool_max_idle_per_host(1).pool_idle_timeout(None);
        Ok(Self {
            client: builder.connector_layer(timed).build()?,
            created: now,
            in_flight: Cell::new(0),
            idle_since: Cell::new(now),
            last_was_stream: Cell::new(false),
            is_retired: Cell::new(false),
            connects,
        })
    }

    pub fn connects(&self) -> MutexGuard<'_, Connects> {
        self.connects.lock()
    }
}

#[derive(Clone)]
struct Timed<S> {
    connector: S,
    connects: Shared,
}

impl<S: Service<R, Future: Send + 'static>, R> Service<R> for Timed<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, destination: R) -> Self::Future {
        let (started, connects) = (Instant::now(), self.connects.clone());
        connects.lock().begun += 1;
        let connecting = self.connector.call(destination);
        Box::pin(async move {
            let connection = connecting.await?;
            let mut connects = connects.lock();
            connects.made += 1;
            connects.unclaimed_time = Some(started.elapsed().into());
            Ok(connection)
        })
    }
}
