//! Which servers are trusted.

use std::sync::{Arc, LazyLock};

use common::plan::Connection;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::ConfigError;

/// Reading these takes milliseconds, so it happens once, and only for HTTPS.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub fn config(connection: &Connection, is_used: bool) -> Result<ClientConfig, ConfigError> {
    let mut roots = if is_used { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() };
    if let Some(pem) = &connection.ca_pem {
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok);
        let (added, _) = roots.add_parsable_certificates(certificates);
        if added == 0 {
            return Err(ConfigError::CaFile);
        }
    }
    #[expect(deprecated, reason = "ring builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![if connection.http2 { "h2" } else { "http/1.1" }.into()];
    Ok(config)
}
