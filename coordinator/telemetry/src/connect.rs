//! Clients for collectors and metrics pages. None connects until it is used.

use reqwest::{Certificate, ClientBuilder, Identity, redirect};
use tonic::transport::{self, Channel, ClientTlsConfig, Endpoint};

use crate::Error;
use crate::settings::Collector;

/// It follows no redirect and no proxy variable, so a credential goes only where it was meant to.
pub fn http_builder(uses_tls: bool, ca_pem: Option<&[u8]>) -> reqwest::Result<ClientBuilder> {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
    let authorities = Certificate::from_pem_bundle(ca_pem.unwrap_or_default())?;
    // Loading the system's certificates takes time, and fails where there are none.
    Ok(if uses_tls { builder.tls_certs_merge(authorities) } else { builder.tls_certs_only([]) })
}

/// The deepest cause says the most, and holds no URL.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

pub fn connection_error(error: impl std::error::Error) -> Error {
    Error::Connection(root_cause(&error))
}

impl Collector {
    fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// It sends the collector's headers by itself.
    pub fn http_client(&self) -> Result<reqwest::Client, Error> {
        let build = || {
            let mut builder = http_builder(self.uses_tls(), self.ca_pem.as_deref())?;
            if let Some(pem) = &self.identity_pem {
                builder = builder.identity(Identity::from_pem(pem)?);
            }
            builder.default_headers(self.headers.clone()).timeout(self.timeout).build()
        };
        build().map_err(connection_error)
    }

    pub fn grpc_channel(&self) -> Result<Channel, Error> {
        let origin = self.url.origin().ascii_serialization();
        let mut endpoint = Endpoint::from_shared(origin).map_err(connection_error)?;
        if self.uses_tls() {
            let mut system = rustls::RootCertStore::empty();
            system.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let mut tls = ClientTlsConfig::new()
                .trust_anchors(system.roots)
                .ca_certificates(self.ca_pem.iter().map(transport::Certificate::from_pem));
            if let Some(pem) = &self.identity_pem {
                tls = tls.identity(transport::Identity::from_pem(pem, pem));
            }
            endpoint = endpoint.tls_config(tls).map_err(connection_error)?;
        }
        // Without pings, a connection to a collector that has vanished would be used for ever.
        let endpoint = endpoint.http2_keep_alive_interval(self.timeout);
        Ok(endpoint.connect_timeout(self.timeout).timeout(self.timeout).connect_lazy())
    }
}
