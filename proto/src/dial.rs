//! Reaching a coordinator.

use std::error::Error;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};

use crate::cluster_client::ClusterClient;
use crate::{ClusterKey, MAX_FRAME_BYTES, MAX_TO_WORKER_BYTES};

/// Without pings, a dead peer would look idle for ever.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("`{0}` is not an address; give the coordinator's as HOST:PORT")]
    BadAddress(String),
    #[error("the coordinator at {0} has another key; copy its key file to this machine")]
    WrongKey(String),
    #[error("no coordinator answers at {address}: {cause}")]
    Unreachable { address: String, cause: String },
}

pub async fn dial(address: &str, key: &ClusterKey) -> Result<ClusterClient<Channel>, DialError> {
    let endpoint = Endpoint::from_shared(format!("https://{address}"))
        .ok()
        .filter(|endpoint| endpoint.uri().port().is_some())
        .ok_or_else(|| DialError::BadAddress(address.into()))?
        .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .connect_timeout(CONNECT_TIMEOUT);
    let tls = key.client_tls().timeout(CONNECT_TIMEOUT);
    let connected = async { endpoint.tls_config(tls)?.connect().await }.await;
    let client = ClusterClient::new(connected.map_err(|error| explain(address, &error))?);
    Ok(client
        .max_decoding_message_size(MAX_TO_WORKER_BYTES)
        .max_encoding_message_size(MAX_FRAME_BYTES))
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
