//! The one credential that a cluster's machines share, used for mutual TLS at both ends.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};

/// Every coordinator goes by this name, so the key works at any address.
const SERVER_NAME: &str = "tokenstorm";
const CERTIFICATE_END: &str = "-----END CERTIFICATE-----";

/// PEM text: the CA's certificate, the leaf's certificate, then the leaf's private key.
#[derive(Clone)]
pub struct ClusterKey {
    authority: String,
    identity: String,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it is not a cluster key; make one with `tokenstorm keygen FILE`")]
    NotAKey,
    #[error("a key could not be made: {0}")]
    Generate(#[from] rcgen::Error),
}

impl ClusterKey {
    /// The CA's own key is thrown away, so nothing else can ever be signed for this cluster.
    pub fn generate() -> Result<Self, KeyError> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "tokenstorm cluster");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut leaf = CertificateParams::new([SERVER_NAME.to_owned()])?;
        leaf.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let identity = leaf.signed_by(&key, &authority)?.pem() + &key.serialize_pem();
        Ok(Self { authority: authority.pem(), identity })
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let pem = pem.trim_start_matches('\u{feff}');
        let split = pem.find(CERTIFICATE_END).ok_or(KeyError::NotAKey)? + CERTIFICATE_END.len();
        let (authority, identity) = pem.split_at(split);
        let is_certificate = |text: &str| CertificateDer::from_pem_slice(text.as_bytes()).is_ok();
        let has_key = PrivateKeyDer::from_pem_slice(identity.as_bytes()).is_ok();
        if !(is_certificate(authority) && is_certificate(identity) && has_key) {
            return Err(KeyError::NotAKey);
        }
        Ok(Self { authority: format!("{authority}\n"), identity: identity.trim_start().into() })
    }

    pub fn to_pem(&self) -> String {
        format!("{}{}", self.authority, self.identity)
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(&self.identity, &self.identity)
    }

    pub fn server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.identity())
            .client_ca_root(Certificate::from_pem(&self.authority))
    }

    pub fn client_tls(&self) -> ClientTlsConfig {
        let authority = Certificate::from_pem(&self.authority);
        ClientTlsConfig::new()
            .identity(self.identity())
            .ca_certificate(authority)
            .domain_name(SERVER_NAME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_however_it_was_saved_and_half_of_one_does_not() {
        let pem = ClusterKey::generate().unwrap().to_pem();
        assert_eq!(ClusterKey::from_pem(&format!("\u{feff}{pem}")).unwrap().to_pem(), pem);
        assert!(ClusterKey::from_pem(&pem.replace('\n', "\r\n")).is_ok());
        assert!(ClusterKey::from_pem(&pem[..pem.len() / 2]).is_err());
    }
}
