//! The HTTP client for each of an endpoint's metrics pages.

use std::collections::HashMap;
use std::time::Duration;

use common::plan::{Endpoint, Target};
use common::{ExposeSecret, SecretPlace, Secrets};
use reqwest::{Client, Identity};
use url::Url;

use crate::connect::{http_builder, root_cause};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Pages that need the same TLS settings share a client, as each loads the system's certificates.
pub struct Clients<'a> {
    endpoint: &'a Endpoint,
    secrets: &'a Secrets,
    /// By whether it uses TLS, and by the position of the target at its origin.
    built: HashMap<(bool, Option<usize>), Client>,
}

impl<'a> Clients<'a> {
    pub fn new(endpoint: &'a Endpoint, secrets: &'a Secrets) -> Self {
        Self { endpoint, secrets, built: HashMap::new() }
    }

    pub fn open(&mut self, page: &str) -> Result<(Client, Url), String> {
        let url = Url::parse(page).map_err(|error| error.to_string())?;
        let is_at_origin =
            |it: &Target| it.base_url().is_ok_and(|own| own.origin() == url.origin());
        let (place, target) =
            self.endpoint.targets().enumerate().find(|(_, it)| is_at_origin(it)).unzip();
        let key = (url.scheme() == "https", place);
        let client = match self.built.get(&key) {
            Some(client) => client.clone(),
            None => self.build(key.0, target).map_err(|error| root_cause(&error))?,
        };
        self.built.insert(key, client.clone());
        Ok((client, url))
    }

    /// A client certificate is a secret, so it is shown only to the origin of its `target`.
    fn build(&self, uses_tls: bool, target: Option<&Target>) -> reqwest::Result<Client> {
        let own = target.and_then(|target| target.connection.as_ref());
        let connection = own.unwrap_or(&self.endpoint.connection);
        let ca_pem = connection.ca_pem.as_deref().map(str::as_bytes);
        let mut builder = http_builder(uses_tls && !connection.insecure, ca_pem)?
            .tls_danger_accept_invalid_certs(connection.insecure);
        let pem = |place| {
            let credential = target?.credentials.iter().find(|it| it.place == place)?;
            Some(self.secrets.get(&credential.source.id())?.expose_secret())
        };
        if let Some((certificate, key)) =
            pem(SecretPlace::ClientCertificate).zip(pem(SecretPlace::ClientKey))
        {
            // One file may hold both.
            let both =
                if certificate == key { key.into() } else { format!("{certificate}\n{key}") };
            builder = builder.identity(Identity::from_pem(both.as_bytes())?);
        }
        builder.timeout(TIMEOUT).build()
    }
}
