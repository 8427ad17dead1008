//! Sets up reqwest clients for one endpoint.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use common::Micros;
use common::plan::Connection;
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, redirect, retry};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use super::dns::Resolver;
use super::hooks;
use super::proxy::Proxy;
use super::tls::{self, Identity};
use crate::error::ConfigError;

const AGENT: &str = concat!("tokenstorm/", env!("CARGO_PKG_VERSION"));
/// After this much silence, an HTTP/2 connection with open streams is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const MAX_HEADERS: usize = 256;
const MAX_HTTP2_HEAD_BYTES: u32 = 256 << 10;
/// Bytes are read as they come, so a wide window costs no memory and never slows the server.
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
const HANDSHAKES: usize = 3;

pub struct Connector {
    pub url: Url,
    tls: ClientConfig,
    resolver: Resolver,
    pub proxy: Option<Proxy>,
    pub identity: Arc<Identity>,
    /// Connections go to the endpoint's own host, whichever one a request's URL names.
    pub ignores_request_host: bool,
    /// `user:password`.
    pub(super) proxy_login: RefCell<Option<String>>,
    pub(super) http2: bool,
    pub(super) timeout: Duration,
}

impl Connector {
    pub fn new(url: Url, connection: &Connection, timeout: Micros) -> Result<Self, ConfigError> {
        let proxy = Proxy::choose(connection, &url, |name| std::env::var(name).ok())?;
        let uses_tls =
            proxy.iter().map(|proxy| &proxy.url).chain([&url]).any(|url| url.scheme() == "https");
        let identity = Arc::<Identity>::default();
        Ok(Self {
            url,
            tls: tls::config(connection, uses_tls, identity.clone())?,
            identity,
            resolver: Resolver::system(),
            proxy,
            ignores_request_host: false,
            proxy_login: RefCell::default(),
            http2: connection.http2,
            timeout: timeout.into(),
        })
    }

    /// A client that keeps `is_connected` true from one successful connect until the next begins.
    pub(super) fn client(
        &self,
        max_idle_connections: usize,
        is_connected: Arc<AtomicBool>,
    ) -> reqwest::Result<reqwest::Client> {
        let mut builder = hooks::time_connects(self.builder()?, is_connected);
        if self.ignores_request_host {
            builder = hooks::always_connect_to(&self.url, builder, self.builder()?)?;
        }
        builder.pool_max_idle_per_host(max_idle_connections).build()
    }

    fn builder(&self) -> reqwest::Result<ClientBuilder> {
        let mut builder = reqwest::Client::builder()
            .user_agent(AGENT)
            // A compressor may hold tokens back, so we decode its output but do not ask for it.
            .default_headers(HeaderMap::from_iter([(
                ACCEPT_ENCODING,
                HeaderValue::from_static("identity"),
            )]))
            .tls_backend_preconfigured(self.tls.clone())
            .dns_resolver(self.resolver.clone())
            .connect_timeout(self.timeout)
            .pool_idle_timeout(None)
            // A redirect would take the key elsewhere, and a retry would spend money unseen.
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .no_proxy();
        // An overloaded server may leave a large body unread for longer than this would allow.
        #[cfg(target_os = "linux")]
        {
            builder = builder.tcp_user_timeout(None);
        }
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(proxy.for_reqwest(self.proxy_login.borrow().as_deref())?);
        }
        if !self.http2 {
            return Ok(builder.http1_only().http1_max_headers(MAX_HEADERS));
        }
        Ok(builder
            .http2_prior_knowledge()
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .http2_max_header_list_size(MAX_HTTP2_HEAD_BYTES))
    }

    /// A request that is no part of the load, on a connection of its own.
    pub fn get(&self, url: Url) -> reqwest::Result<reqwest::RequestBuilder> {
        Ok(self.client(0, Arc::default())?.get(url))
    }

    /// The quickest of a few bare TCP handshakes.
    pub async fn round_trip(&self) -> Option<Micros> {
        if self.proxy.is_some() {
            return None;
        }
        let host = self.url.host_str()?.trim_matches(['[', ']']);
        let port = self.url.port_or_known_default()?;
        let mut times = Vec::new();
        let handshakes = async {
            for address in self.resolver.next_addresses(host).await.unwrap_or_default() {
                let address = SocketAddr::new(address.ip(), port);
                while times.len() < HANDSHAKES {
                    let started = Instant::now();
                    let Ok(_open) = TcpStream::connect(address).await else { break };
                    times.push(started.elapsed().into());
                }
            }
        };
        // Those that finished in time still count.
        let _ = timeout(self.timeout, handshakes).await;
        times.into_iter().min()
    }
}

// Other systems route only one loopback address.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::Mutex;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Servers on three addresses with one port, and a name whose answer the test sets.
    struct Replicas {
        addresses: [SocketAddr; 3],
        answer: Arc<Mutex<Option<Vec<SocketAddr>>>>,
        connector: Connector,
        _servers: Vec<sim::Server>,
    }

    impl Replicas {
        async fn start(answer_lifetime: Duration) -> Self {
            let mut servers = vec![sim::start(sim::Settings::instant()).await.unwrap()];
            let port = servers[0].address().port();
            let addresses = [1, 2, 3].map(|host| SocketAddr::from(([127, 0, 0, host], port)));
            for &listen in &addresses[1..] {
                let settings = sim::Settings { listen, ..sim::Settings::instant() };
                servers.push(sim::start(settings).await.unwrap());
            }
            let answer = Arc::new(Mutex::new(Some(addresses[..2].to_vec())));
            let shared = answer.clone();
            let lookup =
                move |_: &str| shared.lock().unwrap().clone().ok_or(std::io::Error::other("down"));
            let url = Url::parse(&format!("http://replicas.test:{port}/health")).unwrap();
            let connector = Connector {
                resolver: Resolver::new(Arc::new(lookup), answer_lifetime),
                ..Connector::new(url, &Connection::default(), Micros::from_secs(30)).unwrap()
            };
            Self { addresses, answer, connector, _servers: servers }
        }

        async fn reached(&self) -> SocketAddr {
            let client = self.connector.client(0, Arc::default()).unwrap();
            client.get(self.connector.url.clone()).send().await.unwrap().remote_addr().unwrap()
        }

        fn answer_with(&self, addresses: Option<Vec<SocketAddr>>) {
            *self.answer.lock().unwrap() = addresses;
        }
    }

    #[tokio::test]
    async fn connections_take_each_address_in_turn() {
        let replicas = Replicas::start(HOUR).await;
        let mut reached = [replicas.reached().await, replicas.reached().await];
        reached.sort();
        assert_eq!(reached, replicas.addresses[..2]);
    }

    #[tokio::test]
    async fn a_new_answer_is_followed_only_once_the_old_one_has_expired() {
        for (answer_lifetime, is_followed) in [(HOUR, false), (Duration::ZERO, true)] {
            let replicas = Replicas::start(answer_lifetime).await;
            replicas.reached().await;
            replicas.answer_with(Some(vec![replicas.addresses[2]]));
            assert_eq!(replicas.reached().await == replicas.addresses[2], is_followed);
        }
    }

    #[tokio::test]
    async fn an_address_that_refuses_is_passed_over() {
        let replicas = Replicas::start(HOUR).await;
        let open = replicas.addresses[0];
        let closed = SocketAddr::from(([127, 0, 0, 4], open.port()));
        // Bound but not listening, so it refuses connections.
        let refusing = tokio::net::TcpSocket::new_v4().unwrap();
        refusing.bind(closed).unwrap();
        replicas.answer_with(Some(vec![open, closed]));
        assert_eq!([replicas.reached().await, replicas.reached().await], [open; 2]);
    }

    #[tokio::test]
    async fn the_last_answer_stands_while_lookups_fail() {
        let replicas = Replicas::start(Duration::ZERO).await;
        replicas.answer_with(Some(vec![replicas.addresses[2]]));
        replicas.reached().await;
        replicas.answer_with(None);
        assert_eq!(replicas.reached().await, replicas.addresses[2]);
    }
}
