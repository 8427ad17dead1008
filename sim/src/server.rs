//! Listens, and serves each connection.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::engine::Engine;
use crate::fault::FaultPicker;
use crate::lock::lock;
use crate::{Error, FaultRule, Settings, Truth, routes, tls};

/// Deep enough that a burst of connections is not dropped and retried a second later.
const BACKLOG: u32 = 65_535;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// A running server. Dropping it closes the listener and every connection.
pub struct Server {
    address: SocketAddr,
    ca_pem: Option<String>,
    engine: Arc<Engine>,
    listening: JoinSet<()>,
}

impl Server {
    /// Where to connect. For a server on every interface, this is loopback.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Scheme, host and port, which the paths of all APIs follow.
    pub fn origin(&self) -> String {
        let scheme = if self.ca_pem.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// The OpenAI base URL, which ends in `/v1`.
    pub fn url(&self) -> String {
        self.origin() + "/v1"
    }

    /// The certificate to trust, when the server uses TLS.
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }

    pub fn truth(&self) -> Truth {
        self.engine.truth().clone()
    }

    /// Replaces the fault rules, from the next request on.
    pub fn set_faults(&self, rules: impl IntoIterator<Item = FaultRule>) {
        *lock(&self.engine.faults) = FaultPicker::new(rules.into_iter().collect());
    }
}

/// Binds, and serves in the background until the server is dropped or its lifetime is over.
pub async fn start(settings: Settings) -> Result<Server, Error> {
    let backends = settings
        .backends
        .iter()
        .map(|name| HeaderValue::from_str(name).map_err(|_| Error::BackendName(name.clone())));
    let backends = backends.collect::<Result<_, _>>()?;
    let (listener, address) =
        bind(settings.listen).map_err(|cause| Error::Listen(settings.listen, cause))?;
    let (acceptor, ca_pem) =
        settings.tls.then(|| tls::self_signed(address.ip())).transpose()?.unzip();
    if let (Some(path), Some(pem)) = (&settings.ca_out, &ca_pem) {
        let written = tokio::fs::write(path, pem).await;
        written.map_err(|cause| Error::WriteCertificate(path.clone(), cause))?;
    }
    let lifetime = settings.lifetime.unwrap_or(Duration::MAX);
    let engine = Arc::new(Engine::new(settings));
    let accepting = accept(listener, acceptor, backends, engine.clone());
    let mut listening = JoinSet::new();
    listening.spawn(async move {
        tokio::select! { () = accepting => {}, () = tokio::time::sleep(lifetime) => {} }
    });
    Ok(Server { address, ca_pem, engine, listening })
}

/// Prints the base URL as a line on standard output, then serves until the lifetime is over.
pub async fn serve(settings: Settings) -> Result<(), Error> {
    let mut server = start(settings).await?;
    let mut stdout = io::stdout();
    writeln!(stdout, "{}", server.url()).and_then(|()| stdout.flush()).map_err(Error::Print)?;
    server.listening.join_next().await;
    Ok(())
}

fn bind(listen: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let (socket, loopback) = match listen {
        SocketAddr::V4(_) => (TcpSocket::new_v4()?, Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => (TcpSocket::new_v6()?, Ipv6Addr::LOCALHOST.into()),
    };
    socket.set_reuseaddr(true)?;
    socket.bind(listen)?;
    let mut address = socket.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(loopback);
    }
    Ok((socket.listen(BACKLOG)?, address))
}

async fn accept(
    listener: TcpListener,
    acceptor: Option<TlsAcceptor>,
    backends: Vec<HeaderValue>,
    engine: Arc<Engine>,
) {
    let mut backends = backends.into_iter().cycle();
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    engine.truth().connections += 1;
                    let connection = Connection { engine: engine.clone(), backend: backends.next() };
                    connections.spawn(connection.serve(socket, acceptor.clone()));
                }
                // Out of files, most likely: the connection waits in the backlog.
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

#[derive(Clone)]
struct Connection {
    engine: Arc<Engine>,
    backend: Option<HeaderValue>,
}

impl Connection {
    async fn serve(self, mut socket: TcpStream, acceptor: Option<TlsAcceptor>) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let served = match acceptor {
            None => self.speak_http(&mut socket, false).await,
            Some(acceptor) => {
                let secured = Box::pin(acceptor.accept(&mut socket)).await?;
                let is_http2 = secured.get_ref().1.alpn_protocol() == Some(tls::HTTP2);
                self.speak_http(Box::new(secured), is_http2).await
            }
        };
        // Only the reset fault makes a body fail, and closing with no linger sends the reset.
        if served.is_err_and(|error| error.is_user()) {
            socket.set_zero_linger()?;
        }
        Ok(())
    }

    async fn speak_http(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        is_http2: bool,
    ) -> hyper::Result<()> {
        let Settings { max_streams, idle_timeout, .. } = self.engine.settings;
        let service = service_fn(move |request| {
            let Self { engine, backend } = self.clone();
            async move {
                let mut response = routes::respond(engine, request).await;
                if let Some(backend) = backend {
                    response.headers_mut().insert("x-backend", backend);
                }
                Ok::<_, Infallible>(response)
            }
        });
        if is_http2 {
            let mut http = http2::Builder::new(TokioExecutor::new());
            http.max_concurrent_streams(max_streams.get());
            Box::pin(http.serve_connection(TokioIo::new(stream), service)).await
        } else {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(idle_timeout);
            http.serve_connection(TokioIo::new(stream), service).await
        }
    }
}
