//! What stays the same for all requests of one type to one endpoint.

use std::cell::RefCell;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::plan::{Endpoint, RequestType};
use common::{Credential, ExposeSecret, Micros, SecretPlace, Secrets};
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use url::{Position, Url};

use crate::api::{self, Dialect, Site};
use crate::body::BodyBuilder;
use crate::net::RequestHead;

pub const AGENT: &str = concat!("tokenstorm/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct Address {
    pub url: Url,
    pub headers: HeaderMap,
}

pub struct Route {
    pub dialect: Rc<dyn Dialect>,
    pub body: BodyBuilder,
    pub stream: bool,
    pub backend_header: Option<HeaderName>,
    /// With the current credentials.
    pub head: RefCell<Rc<RequestHead>>,
    unsigned: Address,
    credentials: Vec<Credential>,
}

impl Route {
    pub fn new(
        endpoint: &Endpoint,
        region: &str,
        base: &Url,
        request: &RequestType,
    ) -> Result<Self, String> {
        let target = endpoint.target(region);
        let dialect = api::dialect(endpoint, base);
        let site = Site {
            model: request.model.as_ref().unwrap_or(&target.model),
            overrides_model: request.model.is_some(),
            stream: request.stream && dialect.can_stream(),
        };
        let mut url = base.clone();
        dialect.complete_url(&mut url, site);

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        if endpoint.connection.lifetime == Some(Micros::ZERO) && !endpoint.connection.http2 {
            // The side that closes first keeps the port for a minute, and we have few to spare.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        dialect.add_headers(&mut headers);
        for (name, value) in endpoint.headers.iter().chain(&request.headers) {
            let value = HeaderValue::from_str(value)
                .map_err(|_| format!("header {name:?} has a line break or control character"))?;
            headers.insert(header_name(name)?, value);
        }

        // A request type's credential or header takes the place of the endpoint's.
        let is_replaced = |credential: &&Credential| match &credential.place {
            place if request.credentials.iter().any(|own| own.place == *place) => true,
            SecretPlace::Header(name) => {
                request.headers.keys().any(|own| own.eq_ignore_ascii_case(name))
            }
            _ => false,
        };
        let inherited = target.credentials.iter().filter(|credential| !is_replaced(credential));
        let unsigned = Address { url, headers };
        Ok(Self {
            body: BodyBuilder::new(dialect.clone(), endpoint, request, site)?,
            dialect,
            stream: site.stream,
            backend_header: endpoint.backend_header.as_deref().map(header_name).transpose()?,
            head: RefCell::default(),
            unsigned,
            credentials: inherited.chain(&request.credentials).cloned().collect(),
        })
    }

    /// The URL without its query, which may hold a key.
    pub fn shown_url(&self) -> &str {
        &self.unsigned.url[..Position::AfterPath]
    }

    pub fn sign(&self, secrets: &Secrets) -> Result<Address, String> {
        let mut address = self.unsigned.clone();
        for credential in &self.credentials {
            let secret = value_of(credential, secrets)?;
            let (name, value) = match &credential.place {
                SecretPlace::ApiKey => self.dialect.key_header(secret),
                SecretPlace::Header(name) => (header_name(name)?, secret.into()),
                SecretPlace::BasicAuth => (AUTHORIZATION, basic(secret)),
                SecretPlace::Query(name) => {
                    address.url.query_pairs_mut().append_pair(name, secret);
                    continue;
                }
                SecretPlace::ProxyAuth => continue,
            };
            address.headers.insert(name, secret_header(credential, &value)?);
        }
        Ok(address)
    }
}

/// The value of the `Proxy-Authorization` header, if there is one.
pub fn proxy_login(
    credentials: &[Credential],
    secrets: &Secrets,
) -> Result<Option<HeaderValue>, String> {
    let login = credentials.iter().find(|credential| credential.place == SecretPlace::ProxyAuth);
    login.map(|login| secret_header(login, &basic(value_of(login, secrets)?))).transpose()
}

fn value_of<'a>(credential: &Credential, secrets: &'a Secrets) -> Result<&'a str, String> {
    let id = credential.source.id();
    let value = secrets.get(&id).map(|secret| secret.expose_secret().trim());
    value.filter(|value| !value.is_empty()).ok_or_else(|| format!("{id} holds no credential"))
}

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn secret_header(credential: &Credential, value: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::from_str(value).map_err(|_| {
        let id = credential.source.id();
        format!("{id} has a line break or control character; it must hold the credential alone")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("{name:?} is not a valid header name"))
}
