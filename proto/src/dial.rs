//! Reaching a coordinator.

use std::error::Error;
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tonic::transport::{Channel, Endpoint, Uri};

use crate::cluster_client::ClusterClient;
use crate::{ClusterKey, MAX_FRAME_BYTES, MAX_TO_WORKER_BYTES};

/// Without pings, a dead peer would look idle for ever.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How to reach a coordinator.
pub struct Address {
    /// `HOST:PORT`.
    pub coordinator: String,
    /// A URL, which may hold a password.
    pub proxy: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("the proxy must be an http://, socks5:// or socks5h:// URL")]
    BadProxy,
    #[error("`{0}` is not an address; give the coordinator's as HOST:PORT")]
    BadAddress(String),
    #[error("the coordinator at {0} has another key; copy its key file to this machine")]
    WrongKey(String),
    #[error("no coordinator answers at {address}: {cause}")]
    Unreachable { address: String, cause: String },
}

pub async fn dial(to: &Address, key: &ClusterKey) -> Result<ClusterClient<Channel>, DialError> {
    let address = to.coordinator.as_str();
    let endpoint = Endpoint::from_shared(format!("https://{address}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some())
        .ok_or_else(|| DialError::BadAddress(address.into()))?
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .connect_timeout(CONNECT_TIMEOUT);
    let tls = key.client_tls().timeout(CONNECT_TIMEOUT);
    let proxy = to.proxy.as_deref().map(|url| proxy_for(url, endpoint.uri())).transpose()?;
    let connected = async { connect(endpoint.tls_config(tls)?, proxy.as_ref()).await }.await;
    let route = match &proxy {
        Some(proxy) => format!("{address} through {}", proxy.uri()),
        None => address.into(),
    };
    let client = ClusterClient::new(connected.map_err(|error| explain(&route, &error))?);
    Ok(client
        .max_decoding_message_size(MAX_TO_WORKER_BYTES)
        .max_encoding_message_size(MAX_FRAME_BYTES))
}

fn proxy_for(url: &str, coordinator: &Uri) -> Result<Intercept, DialError> {
    let is_known =
        |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h"));
    Matcher::builder()
        .all(url)
        .build_lossy()
        .intercept(coordinator)
        .filter(is_known)
        .ok_or(DialError::BadProxy)
}

/// TLS runs inside the tunnel, so a proxy sees no secret.
async fn connect(
    endpoint: Endpoint,
    proxy: Option<&Intercept>,
) -> Result<Channel, tonic::transport::Error> {
    let Some(proxy) = proxy else { return endpoint.connect().await };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let uri = proxy.uri().clone();
    if uri.scheme_str() == Some("http") {
        let login = proxy.basic_auth().cloned().into_iter();
        return endpoint
            .connect_with_connector(login.fold(Tunnel::new(uri, tcp), Tunnel::with_auth))
            .await;
    }
    let resolves_here = uri.scheme_str() == Some("socks5");
    let socks = SocksV5::new(uri, tcp).local_dns(resolves_here);
    let with_login = |socks: SocksV5<_>, (user, password): (&str, &str)| {
        socks.with_auth(user.into(), password.into())
    };
    endpoint.connect_with_connector(proxy.raw_auth().into_iter().fold(socks, with_login)).await
}

fn explain(address: &str, error: &(dyn Error + 'static)) -> DialError {
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    let mut tls_errors = causes()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
    if tls_errors.any(|error| matches!(error, rustls::Error::InvalidCertificate(_))) {
        return DialError::WrongKey(address.into());
    }
    DialError::Unreachable {
        address: address.into(),
        cause: causes().last().unwrap_or(error).to_string(),
    }
}
