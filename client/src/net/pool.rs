//! One endpoint's connections: which to reuse, and when to open another.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use common::Micros;
use common::plan::Connection;
use http::HeaderValue;
use reqwest::{Proxy, redirect, retry};
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use super::dns::Resolver;
use super::lane::{Connects, Lane};
use super::{run_ready_tasks, tls};

/// Below the 100 that HTTP/2 advises servers to allow.
const STREAMS_PER_CONNECTION: usize = 64;
/// Firewalls forget idle connections without a word, some after a few minutes.
const LONGEST_IDLE: Duration = Duration::from_secs(90);
/// A server that closes a connection after a stream does so within this time.
const RIGHT_AFTER: Duration = Duration::from_millis(50);
const HANDSHAKES: usize = 3;

/// What the endpoint does with a connection once it has streamed a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterStream {
    Unknown,
    KeepsOpen,
    Closes,
}

pub struct Pool {
    url: Url,
    tls: rustls::ClientConfig,
    resolver: Resolver,
    proxy: Option<Proxy>,
    proxy_login: RefCell<Option<HeaderValue>>,
    /// Lanes from before this log in to the proxy with an old password.
    login_changed: Cell<Option<Instant>>,
    http2: bool,
    lifetime: Duration,
    connect_timeout: Duration,
    streams_per_lane: Cell<usize>,
    after_stream: Cell<AfterStream>,
    /// The lanes with room for a request, the latest at the back.
    available: RefCell<VecDeque<Rc<Lane>>>,
}

impl Pool {
    pub fn new(
        url: &Url,
        connection: &Connection,
        connect_timeout: Micros,
    ) -> Result<Self, String> {
        let proxy_url = connection.proxy.as_deref();
        let proxy = proxy_url.map(Proxy::all).transpose().ok().filter(|_| {
            proxy_url.is_none_or(|url| url.starts_with("http") || !url.contains("://"))
        });
        let proxy = proxy.ok_or("its proxy must be an http:// or https:// URL")?;
        let uses_tls =
            proxy_url.into_iter().chain([url.as_str()]).any(|url| url.starts_with("https:"));
        Ok(Self {
            url: url.clone(),
            tls: tls::config(connection, uses_tls)?,
            resolver: Resolver::system(),
            proxy,
            proxy_login: RefCell::default(),
            login_changed: Cell::new(None),
            http2: connection.http2,
            lifetime: connection.lifetime.map_or(Duration::MAX, Duration::from),
            connect_timeout: connect_timeout.into(),
            streams_per_lane: Cell::new(if connection.http2 { STREAMS_PER_CONNECTION } else { 1 }),
            after_stream: Cell::new(AfterStream::Unknown),
            available: RefCell::default(),
        })
    }

    pub fn set_proxy_login(&self, login: Option<HeaderValue>) {
        let old = self.proxy_login.replace(login);
        if old.is_some() && old != *self.proxy_login.borrow() {
            self.login_changed.set(Some(Instant::now()));
        }
    }

    pub fn lease(self: &Rc<Self>, fresh: bool) -> reqwest::Result<Lease> {
        let now = Instant::now();
        let reused = if fresh { None } else { self.take_available(now) };
        let lane = reused.map_or_else(|| Lane::new(self.builder(), now).map(Rc::new), Ok)?;
        let ahead = lane.in_flight.replace(lane.in_flight.get() + 1);
        if ahead + 1 < self.streams_per_lane.get() && self.is_usable(&lane, now) {
            self.available.borrow_mut().push_back(lane.clone());
        }
        let before = *lane.connects();
        let idle_after_stream = (!self.http2 && lane.last_was_stream.get())
            .then(|| now.duration_since(lane.idle_since.get()));
        Ok(Lease { pool: self.clone(), lane, before, ahead, idle_after_stream, is_clean: false })
    }

    fn take_available(&self, now: Instant) -> Option<Rc<Lane>> {
        let mut available = self.available.borrow_mut();
        while available.pop_front_if(|lane| !self.is_usable(lane, now)).is_some() {}
        if self.after_stream.get() == AfterStream::Closes {
            // By now a close has been noticed, so trying the lane is safe, and shows if the lesson was wrong.
            return available.pop_front_if(|lane| {
                !lane.last_was_stream.get()
                    || now.duration_since(lane.idle_since.get()) >= RIGHT_AFTER
            });
        }
        std::iter::from_fn(|| available.pop_back()).find(|lane| self.is_usable(lane, now))
    }

    fn is_usable(&self, lane: &Lane, now: Instant) -> bool {
        let in_flight = lane.in_flight.get();
        !lane.is_retired.get()
            && in_flight < self.streams_per_lane.get()
            && now.duration_since(lane.created) < self.lifetime
            && (in_flight > 0 || now.duration_since(lane.idle_since.get()) < LONGEST_IDLE)
            && self.login_changed.get().is_none_or(|changed| lane.created >= changed)
    }

    fn builder(&self) -> reqwest::ClientBuilder {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .dns_resolver(self.resolver.clone())
            .connect_timeout(self.connect_timeout)
            // A redirect would take the key elsewhere, and a retry would spend money unseen.
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .no_proxy();
        if let Some(proxy) = self.proxy.clone() {
            let login = self.proxy_login.borrow().clone();
            builder = builder.proxy(login.into_iter().fold(proxy, Proxy::custom_http_auth));
        }
        if self.http2 { builder.http2_prior_knowledge() } else { builder.http1_only() }
    }

    pub async fn round_trip(&self) -> Option<Micros> {
        if self.proxy.is_some() {
            return None;
        }
        let host = self.url.host_str()?.trim_matches(['[', ']']);
        let port = self.url.port_or_known_default()?;
        let mut times = Vec::new();
        let handshakes = async {
            for address in self.resolver.next_addresses(host).await.unwrap_or_default() {
                while times.len() < HANDSHAKES {
                    let started = Instant::now();
                    let Ok(_open) = TcpStream::connect(SocketAddr::new(address.ip(), port)).await
                    else {
                        break;
                    };
                    times.push(started.elapsed().into());
                }
            }
        };
        // Those that finished in time still count.
        let _ = timeout(self.connect_timeout, handshakes).await;
        times.into_iter().min()
    }
}

/// One request's place on a connection.
pub struct Lease {
    pool: Rc<Pool>,
    lane: Rc<Lane>,
    before: Connects,
    /// How many requests the connection was already carrying.
    ahead: usize,
    idle_after_stream: Option<Duration>,
    is_clean: bool,
}

impl Lease {
    pub fn client(&self) -> &reqwest::Client {
        &self.lane.client
    }

    /// Whether the request went to a connection that was open before it.
    pub fn is_reused(&self) -> bool {
        self.before.made > 0 && self.lane.connects().begun == self.before.begun
    }

    /// Until this is true, nothing can have been sent.
    pub fn has_connected(&self) -> bool {
        self.lane.connects().made > 0
    }

    pub fn claim_connect_time(&self) -> Option<Micros> {
        let is_reused = self.is_reused();
        self.lane.connects().unclaimed_time.take().filter(|_| !is_reused)
    }

    /// Whether other requests on the connection could hold this one up.
    pub fn is_shared(&self) -> bool {
        self.ahead > 0
    }

    /// The server would not take this request beside those ahead of it.
    pub fn note_stream_limit(&self) {
        let limit = &self.pool.streams_per_lane;
        limit.set(limit.get().min(self.ahead.max(1)));
    }

    /// The connection that the last request left carried this one.
    pub fn note_reuse_worked(&self) {
        if self.idle_after_stream.is_some() {
            self.pool.after_stream.set(AfterStream::KeepsOpen);
        }
    }

    /// The connection that the last request left closed under this one.
    pub fn note_reuse_failed(&self) {
        if self.idle_after_stream.is_some_and(|idle| idle < RIGHT_AFTER) {
            self.note_closes_after_streams();
        }
    }

    pub fn note_closes_after_streams(&self) {
        if self.pool.after_stream.get() == AfterStream::Unknown && !self.pool.http2 {
            self.pool.after_stream.set(AfterStream::Closes);
        }
    }

    pub fn retire(&self) {
        self.lane.is_retired.set(true);
    }

    /// The whole body was read, so the connection can carry another request.
    pub async fn release(mut self, was_stream: bool) {
        // hyper takes the connection back in a task that is ready now, and would open another for a
        // request that came sooner.
        run_ready_tasks().await;
        self.lane.last_was_stream.set(was_stream);
        self.is_clean = true;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (pool, lane, now) = (&self.pool, &self.lane, Instant::now());
        // Hanging up closes an HTTP/1.1 connection, but only one stream of an HTTP/2 one.
        if !self.is_clean && !pool.http2 {
            self.retire();
        }
        let in_flight = lane.in_flight.get();
        lane.in_flight.set(in_flight - 1);
        lane.idle_since.set(now);
        // Each lease holds one reference, and the list of available lanes the only other.
        let is_listed = Rc::strong_count(lane) > in_flight;
        if !is_listed && pool.is_usable(lane, now) {
            pool.available.borrow_mut().push_back(lane.clone());
        }
    }
}

// Other systems route only one loopback address.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    async fn address_reached(pool: &Rc<Pool>) -> SocketAddr {
        let lease = pool.lease(true).unwrap();
        lease.client().get(pool.url.clone()).send().await.unwrap().remote_addr().unwrap()
    }

    #[tokio::test]
    async fn connections_take_each_address_in_turn_and_follow_new_answers() {
        let first = sim::start(sim::Settings::instant()).await.unwrap();
        let port = first.address().port();
        let [a, b, c] = [1, 2, 3].map(|host| SocketAddr::from(([127, 0, 0, host], port)));
        let serve = |listen| sim::start(sim::Settings { listen, ..sim::Settings::instant() });
        let _others = (serve(b).await.unwrap(), serve(c).await.unwrap());

        let answer = Arc::new(Mutex::new(Some(vec![a, b])));
        let pool_with = |answer_lifetime| {
            let answer = answer.clone();
            let lookup =
                move |_: &str| answer.lock().unwrap().clone().ok_or(std::io::Error::other("down"));
            let url = Url::parse(&format!("http://replicas.test:{port}/health")).unwrap();
            let pool = Pool::new(&url, &Connection::default(), Micros::from_secs(30)).unwrap();
            Rc::new(Pool { resolver: Resolver::new(Arc::new(lookup), answer_lifetime), ..pool })
        };
        let (caching, asking) = (pool_with(Duration::from_secs(3600)), pool_with(Duration::ZERO));
        for pool in [&caching, &asking] {
            let mut reached = [address_reached(pool).await, address_reached(pool).await];
            reached.sort();
            assert_eq!(reached, [a, b]);
        }

        *answer.lock().unwrap() = Some(vec![c]);
        assert_ne!(address_reached(&caching).await, c);
        assert_eq!(address_reached(&asking).await, c);
        *answer.lock().unwrap() = None;
        assert_eq!(address_reached(&asking).await, c);
    }
}
