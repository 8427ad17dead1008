//! Opens connections to one endpoint: DNS, TCP, the proxy and TLS.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use common::Micros;
use common::plan::Connection;
use http::header::{HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use url::Url;

use super::dns::Resolver;
use super::request::write_header;
use super::{RequestHead, Trouble, tls};
use crate::decode::{Part, ResponseReader};
use crate::route::AGENT;

/// Firewalls forget idle connections without a word, some after a few minutes.
const MAX_IDLE: Duration = Duration::from_secs(90);
/// Probes keep them from doing so during a long wait for a reply.
const PROBE_EVERY: Duration = Duration::from_secs(15);
const PROBES: u32 = 3;
/// How long the system's choice of IP version is tried alone (RFC 6555).
const HEAD_START: Duration = Duration::from_millis(300);
const HANDSHAKES: usize = 3;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// Plain TCP is not boxed: among a thousand streams, each pointer followed is a cache miss.
pub type Socket = Either<TcpStream, Box<dyn Stream>>;

/// The endpoint or its proxy.
struct Peer {
    /// An IPv6 address is in brackets.
    host: String,
    port: u16,
    tls: Option<Arc<ClientConfig>>,
}

impl Peer {
    fn new(url: &Url, connection: &Connection, protocol: Option<&str>) -> Result<Self, String> {
        let is_secure = url.scheme() == "https";
        let tls = tls::config(connection, is_secure, protocol)?;
        let (host, port) =
            url.host_str().zip(url.port_or_known_default()).ok_or("it has no host")?;
        Ok(Self { host: host.into(), port, tls: is_secure.then(|| Arc::new(tls)) })
    }

    fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    async fn secure(&self, socket: Socket) -> io::Result<Socket> {
        let Some(config) = self.tls.clone() else { return Ok(socket) };
        let name = ServerName::try_from(self.bare_host().to_owned()).map_err(io::Error::other)?;
        Ok(Either::Right(Box::new(TlsConnector::from(config).connect(name, socket).await?)))
    }
}

pub struct Dialer {
    endpoint: Peer,
    proxy: Option<Peer>,
    resolver: Resolver,
    proxy_login: RefCell<Option<HeaderValue>>,
    /// Connections from before this logged in to the proxy with an old password.
    login_changed: Cell<Option<Instant>>,
    lifetime: Duration,
    pub(super) timeout: Duration,
}

impl Dialer {
    pub fn new(url: &Url, connection: &Connection, timeout: Micros) -> Result<Self, String> {
        let proxy = connection.proxy.as_deref().map(|proxy| {
            let scheme = if proxy.contains("://") { "" } else { "http://" };
            let url = Url::parse(&format!("{scheme}{proxy}")).ok();
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            Peer::new(&url.ok_or("its proxy must be an http:// or https:// URL")?, connection, None)
        });
        let protocol = if connection.http2 { "h2" } else { "http/1.1" };
        Ok(Self {
            endpoint: Peer::new(url, connection, Some(protocol))?,
            proxy: proxy.transpose()?,
            resolver: Resolver::system(),
            proxy_login: RefCell::default(),
            login_changed: Cell::new(None),
            lifetime: connection.lifetime.map_or(Duration::MAX, Duration::from),
            timeout: timeout.into(),
        })
    }

    pub fn set_proxy_login(&self, login: Option<HeaderValue>) {
        let old = self.proxy_login.replace(login);
        if old.is_some() && old != *self.proxy_login.borrow() {
            self.login_changed.set(Some(Instant::now()));
        }
    }

    /// A proxy sees a plain request, and takes its login from it. A tunnel has its own.
    pub fn request_head(
        &self,
        url: &Url,
        mut headers: HeaderMap,
        proxy_login: Option<&HeaderValue>,
    ) -> Result<RequestHead, String> {
        let is_forwarded = self.proxy.is_some() && self.endpoint.tls.is_none();
        if let Some(login) = proxy_login.filter(|_| is_forwarded) {
            headers.entry(PROXY_AUTHORIZATION).or_insert_with(|| login.clone());
        }
        RequestHead::new(url, headers, is_forwarded)
    }

    pub(super) fn may_reuse(&self, opened: Instant, idle: Duration, now: Instant) -> bool {
        idle < MAX_IDLE
            && now - opened < self.lifetime
            && self.login_changed.get().is_none_or(|changed| opened >= changed)
    }

    pub(super) async fn connect(&self) -> Result<Socket, Trouble> {
        let steps = async {
            let mut socket = Either::Left(self.connect_tcp().await?);
            if let Some(proxy) = &self.proxy {
                socket = proxy.secure(socket).await?;
                if self.endpoint.tls.is_some() {
                    self.open_tunnel(&mut socket).await?;
                }
            }
            self.endpoint.secure(socket).await
        };
        let connected = timeout(self.timeout, steps).await.map_err(|_| self.timed_out())?;
        connected.map_err(|error| Trouble::connecting(&error, self.proxy.is_some()))
    }

    pub(super) fn timed_out(&self) -> Trouble {
        Trouble::connecting(&no_answer(), self.proxy.is_some())
    }

    /// The quickest of a few bare TCP handshakes.
    pub async fn round_trip(&self) -> Option<Micros> {
        if self.proxy.is_some() {
            return None;
        }
        let mut times = Vec::new();
        let handshakes = async {
            for address in self.addresses().await.unwrap_or_default() {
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

    async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let peer = self.proxy.as_ref().unwrap_or(&self.endpoint);
        if let Ok(address) = peer.bare_host().parse() {
            return Ok(vec![SocketAddr::new(address, peer.port)]);
        }
        let unresolved = |error| io::Error::other(format!("its name did not resolve ({error})"));
        let mut addresses = self.resolver.next_addresses(&peer.host).await.map_err(|error| {
            if super::failures::local_shortage(&error).is_some() {
                error
            } else {
                unresolved(error)
            }
        })?;
        addresses.iter_mut().for_each(|address| address.set_port(peer.port));
        Ok(addresses)
    }

    async fn connect_tcp(&self) -> io::Result<TcpStream> {
        let addresses = self.addresses().await?;
        let (preferred, others) = addresses.split_at(
            addresses.partition_point(|address| address.is_ipv4() == addresses[0].is_ipv4()),
        );
        let mut preferred = std::pin::pin!(self.first_to_answer(preferred));
        let fallback = async {
            sleep(HEAD_START).await;
            self.first_to_answer(others).await
        };
        let stream = tokio::select! {
            result = &mut preferred => match result {
                Ok(stream) => stream,
                Err(error) => self.first_to_answer(others).await.map_err(|_| error)?,
            },
            Ok(stream) = fallback, if !others.is_empty() => stream,
        };
        stream.set_nodelay(true)?;
        let probes = TcpKeepalive::new().with_time(PROBE_EVERY).with_interval(PROBE_EVERY);
        SockRef::from(&stream).set_tcp_keepalive(&probes.with_retries(PROBES))?;
        Ok(stream)
    }

    /// Tries each in turn, for its share of the timeout.
    async fn first_to_answer(&self, addresses: &[SocketAddr]) -> io::Result<TcpStream> {
        let mut first_error = None;
        for address in addresses {
            let share = self.timeout / addresses.len() as u32;
            match timeout(share, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => first_error.get_or_insert(error),
                Err(_) => first_error.get_or_insert_with(no_answer),
            };
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("its name has no address")))
    }

    async fn open_tunnel(&self, socket: &mut Socket) -> io::Result<()> {
        let target = format!("{}:{}", self.endpoint.host, self.endpoint.port);
        let mut request = format!("CONNECT {target} HTTP/1.1\r\n").into_bytes();
        write_header(&mut request, HOST.as_str(), target.as_bytes());
        write_header(&mut request, USER_AGENT.as_str(), AGENT.as_bytes());
        if let Some(login) = &*self.proxy_login.borrow() {
            write_header(&mut request, PROXY_AUTHORIZATION.as_str(), login.as_bytes());
        }
        request.extend_from_slice(b"\r\n");
        socket.write_all(&request).await?;
        socket.flush().await?;

        // In TLS the client speaks first, so no byte of the tunnel can be read here by mistake.
        let (mut reader, mut status, mut bytes) = (ResponseReader::default(), None, Vec::new());
        loop {
            bytes.clear();
            if socket.read_buf(&mut bytes).await? == 0 {
                return Err(io::Error::other("the proxy closed the connection"));
            }
            let read = reader.feed(&bytes, |part| {
                if let Part::Head(code, _) = part {
                    status = Some(code);
                }
            });
            let problem = match (status, read) {
                (Some(status), _) if status.is_success() => return Ok(()),
                (Some(status), _) => format!("the proxy answered HTTP {status}"),
                (None, Err(error)) => format!("the proxy did not answer in HTTP: {error}"),
                (None, Ok(())) => continue,
            };
            return Err(io::Error::other(problem));
        }
    }
}

fn no_answer() -> io::Error {
    io::Error::other("no answer within the connect timeout")
}

// Other systems route only one loopback address.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::Mutex;

    use super::*;

    async fn address_reached(dialer: &Dialer) -> SocketAddr {
        dialer.connect_tcp().await.unwrap().peer_addr().unwrap()
    }

    #[tokio::test]
    async fn connections_take_each_address_in_turn_and_follow_new_answers() {
        let first = sim::start(sim::Settings::instant()).await.unwrap();
        let port = first.address().port();
        let [a, b, c, closed] =
            [1, 2, 3, 4].map(|host| SocketAddr::from(([127, 0, 0, host], port)));
        let serve = |listen| sim::start(sim::Settings { listen, ..sim::Settings::instant() });
        let _others = (serve(b).await.unwrap(), serve(c).await.unwrap());
        // Bound but not listening, so it refuses connections.
        let refusing = tokio::net::TcpSocket::new_v4().unwrap();
        refusing.bind(closed).unwrap();

        let answer = Arc::new(Mutex::new(Some(vec![a, b])));
        let dialer_with = |answer_lifetime| {
            let answer = answer.clone();
            let lookup =
                move |_: &str| answer.lock().unwrap().clone().ok_or(io::Error::other("down"));
            let url = Url::parse(&format!("http://replicas.test:{port}/health")).unwrap();
            let dialer = Dialer::new(&url, &Connection::default(), Micros::from_secs(30)).unwrap();
            Dialer { resolver: Resolver::new(Arc::new(lookup), answer_lifetime), ..dialer }
        };
        let (caching, asking) =
            (dialer_with(Duration::from_secs(3600)), dialer_with(Duration::ZERO));
        for dialer in [&caching, &asking] {
            let mut reached = [address_reached(dialer).await, address_reached(dialer).await];
            reached.sort();
            assert_eq!(reached, [a, b]);
        }

        *answer.lock().unwrap() = Some(vec![c, closed]);
        assert_ne!(address_reached(&caching).await, c);
        assert_eq!(address_reached(&asking).await, c);
        *answer.lock().unwrap() = None;
        assert_eq!(address_reached(&asking).await, c);
    }
}
