//! Credentials. A plan only says where each comes from, so it is safe to store and print.

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    Env(String),
    /// Read again as the run goes on, so that a token can rotate.
    File(PathBuf),
    /// Written in the profile itself, at this key.
    Profile(String),
    /// The output of this program and its arguments. Only a coordinator runs it.
    Command(Vec<String>),
}

impl SecretSource {
    /// The key of its value in [`Secrets`].
    pub fn id(&self) -> String {
        match self {
            Self::Env(name) => format!("variable {name}"),
            Self::File(path) => format!("file {}", path.display()),
            Self::Profile(key) => format!("profile key {key}"),
            Self::Command(words) => format!("command {words:?}"),
        }
    }
}

/// Where a request carries a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretPlace {
    /// Wherever the API expects its key.
    ApiKey,
    Header(String),
    Query(String),
    /// `user:password` for the endpoint.
    BasicAuth,
    /// `user:password` for the proxy.
    ProxyAuth,
    /// These two are PEM text, for mutual TLS. The certificate is here so that both can rotate.
    ClientCertificate,
    ClientKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub place: SecretPlace,
    pub source: SecretSource,
}

/// The credentials' values, by [`SecretSource::id`].
pub type Secrets = BTreeMap<String, SecretString>;
