//! Which servers are trusted, and the certificate that we show them.

use std::sync::{Arc, LazyLock, RwLock};

use common::plan::Connection;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ResolvesClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::error::ConfigError;

/// Reading these takes milliseconds, so it happens once, and only for HTTPS.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

#[expect(deprecated, reason = "ring builds with only a C compiler")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

pub fn config(
    connection: &Connection,
    is_used: bool,
    identity: Arc<Identity>,
) -> Result<ClientConfig, ConfigError> {
    let mut roots = if is_used { SYSTEM_ROOTS.clone() } else { RootCertStore::empty() };
    let own = connection.ca_pem.as_deref().map(certificates).unwrap_or_default();
    if connection.ca_pem.is_some() && roots.add_parsable_certificates(own.clone()).0 == 0 {
        return Err(ConfigError::CaFile);
    }
    let verifier = Verifier { roots, trusted_as_they_are: own, trusts_any: connection.insecure };
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(identity);
    if connection.has_client_certificate {
        // A resumed session would keep the old certificate after a renewal.
        config.resumption = rustls::client::Resumption::disabled();
    }
    config.alpn_protocols = vec![if connection.http2 { "h2" } else { "http/1.1" }.into()];
    Ok(config)
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect()
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// A self-signed certificate usually calls itself a CA and has no list of names, either of which
    /// would fail the usual checks. The handshake still proves that the server has its key.
    trusted_as_they_are: Vec<CertificateDer<'static>>,
    trusts_any: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.trusts_any && !self.trusted_as_they_are.contains(certificate) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                algorithms,
            )?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
        .or_else(|error| self.check_by_key(error, message, certificate, signed))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
        .or_else(|error| self.check_by_key(error, message, certificate, signed))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl Verifier {
    /// The usual checks cannot read a version 1 certificate, which `openssl x509 -req` makes.
    fn check_by_key(
        &self,
        error: Error,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trusts_any {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let mut store = RootCertStore::empty();
        if !self.trusted_as_they_are.contains(certificate)
            || store.add(certificate.clone()).is_err()
        {
            return Err(error);
        }
        let key = der_sequence(&store.roots[0].subject_public_key_info).into();
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &key,
            signed,
            &PROVIDER.signature_verification_algorithms,
        )
    }
}

/// A trust anchor holds its key without this header.
fn der_sequence(contents: &[u8]) -> Vec<u8> {
    let header = match (contents.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => vec![0x30, short],
        [0, low] => vec![0x30, 0x81, low],
        [high, low] => vec![0x30, 0x82, high, low],
    };
    [&header, contents].concat()
}

/// The client certificate for new connections. It can change during a run.
#[derive(Debug, Default)]
pub struct Identity(RwLock<Option<Arc<CertifiedKey>>>);

impl Identity {
    pub fn parse(certificate_pem: &str, key_pem: &str) -> Result<Arc<CertifiedKey>, ConfigError> {
        let chain = Some(certificates(certificate_pem)).filter(|chain| !chain.is_empty());
        let chain = chain.ok_or(ConfigError::ClientCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
            .map_err(|_| ConfigError::ClientKey)?;
        let key =
            PROVIDER.key_provider.load_private_key(key).map_err(|_| ConfigError::ClientKey)?;
        let certified = CertifiedKey::new(chain, key);
        // `openssl x509 -req` can make an old-style certificate, which only the server can check.
        match certified.keys_match() {
            Err(Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
                Err(ConfigError::ClientKeyMismatch)
            }
            _ => Ok(Arc::new(certified)),
        }
    }

    pub fn set(&self, certified: Option<Arc<CertifiedKey>>) {
        *self.0.write().expect("no holder panics") = certified;
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(
        &self,
        _issuers: &[&[u8]],
        _schemes: &[SignatureScheme],
    ) -> Option<Arc<CertifiedKey>> {
        self.0.read().expect("no holder panics").clone()
    }

    fn has_certs(&self) -> bool {
        self.0.read().expect("no holder panics").is_some()
    }
}
