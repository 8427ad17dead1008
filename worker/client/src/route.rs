//! What stays the same for all requests of one type to one endpoint.

use std::cell::RefCell;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::plan::{Endpoint, RequestType};
use common::{Credential, ExposeSecret, Micros, SecretPlace, Secrets};
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING,
};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};
use url::{Position, Url};

use crate::api::{self, Dialect, RouteSettings};
use crate::body::BodyBuilder;
use crate::error::ConfigError;

#[derive(Clone)]
pub struct RequestHead {
    pub url: Url,
    pub headers: HeaderMap,
}

pub struct Route {
    pub dialect: Rc<dyn Dialect>,
    pub body: BodyBuilder,
    pub stream: bool,
    pub backend_header: Option<HeaderName>,
    /// With the current credentials.
    pub head: RefCell<RequestHead>,
    without_credentials: RequestHead,
    /// The address that requests go to, without its query, which may hold a key.
    pub shown_url: String,
    credentials: Vec<Credential>,
}

impl Route {
    pub fn new(
        endpoint: &Endpoint,
        region: &str,
        base: &Url,
        request: &RequestType,
    ) -> Result<Self, ConfigError> {
        let target = endpoint.target(region);
        let dialect = api::dialect(endpoint, base);
        let settings = RouteSettings {
            model: request.model.as_ref().unwrap_or(&target.model),
            overrides_model: request.model.is_some(),
            stream: request.stream && endpoint.can_stream(),
        };
        let mut url = base.clone();
        dialect.complete_url(&mut url, settings);

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if endpoint.connection.lifetime == Some(Micros::ZERO) && !endpoint.connection.http2 {
            // The side that closes first keeps the port for a minute, and we have few to spare.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        dialect.add_headers(&mut headers);
        for (name, value) in endpoint.headers.iter().chain(&request.headers) {
            let value =
                HeaderValue::from_str(value).map_err(|_| ConfigError::HeaderValue(name.clone()))?;
            headers.insert(header_name(name)?, value);
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);

        let shown_url = url[..Position::AfterPath].to_owned();
        // HTTP/2 takes the host from the URL. A proxy that forwards plain requests would connect
        // to that host, so there the header stays a header.
        let is_forwarded = endpoint.connection.proxy.is_some() && url.scheme() == "http";
        if endpoint.connection.http2
            && !is_forwarded
            && let Some(host) = headers.remove(HOST)
        {
            set_authority(&mut url, &host).ok_or(ConfigError::HostHeader)?;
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
        let head = RequestHead { url, headers };
        Ok(Self {
            body: BodyBuilder::new(dialect.clone(), endpoint, request, settings)?,
            dialect,
            stream: settings.stream,
            backend_header: endpoint.backend_header.as_deref().map(header_name).transpose()?,
            head: RefCell::new(head.clone()),
            without_credentials: head,
            shown_url,
            credentials: inherited.chain(&request.credentials).cloned().collect(),
        })
    }

    /// Whether requests name another host than the one that they are sent to.
    pub fn has_virtual_host(&self) -> bool {
        self.without_credentials.url[..Position::AfterPath] != self.shown_url
    }

    pub fn with_credentials(&self, secrets: &Secrets) -> Result<RequestHead, ConfigError> {
        let mut head = self.without_credentials.clone();
        for credential in &self.credentials {
            let secret = value_of(credential, secrets)?;
            let (name, value) = match &credential.place {
                SecretPlace::ApiKey => {
                    if let Some((name, value)) = self.dialect.second_key_header(secret, &head.url) {
                        head.headers.entry(name).or_insert(secret_header(credential, &value)?);
                    }
                    self.dialect.key_header(secret)
                }
                SecretPlace::Header(name) => (header_name(name)?, secret.into()),
                SecretPlace::BasicAuth => (AUTHORIZATION, basic(secret)),
                SecretPlace::Query(name) => {
                    head.url.query_pairs_mut().append_pair(name, secret);
                    continue;
                }
                SecretPlace::ProxyAuth => continue,
            };
            head.headers.insert(name, secret_header(credential, &value)?);
        }
        Ok(head)
    }
}

/// The value of the `Proxy-Authorization` header, if there is one.
pub fn proxy_login(
    credentials: &[Credential],
    secrets: &Secrets,
) -> Result<Option<HeaderValue>, ConfigError> {
    let login = credentials.iter().find(|credential| credential.place == SecretPlace::ProxyAuth);
    login.map(|login| secret_header(login, &basic(value_of(login, secrets)?))).transpose()
}

fn set_authority(url: &mut Url, host: &HeaderValue) -> Option<()> {
    let authority = Authority::try_from(host.as_bytes()).ok()?;
    url.set_host(Some(authority.host())).ok()?;
    url.set_port(authority.port_u16()).ok()
}

fn value_of<'a>(credential: &Credential, secrets: &'a Secrets) -> Result<&'a str, ConfigError> {
    let id = credential.source.id();
    let value = secrets.get(&id).map(|secret| secret.expose_secret().trim());
    value.filter(|value| !value.is_empty()).ok_or(ConfigError::NoCredential(id))
}

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn secret_header(credential: &Credential, value: &str) -> Result<HeaderValue, ConfigError> {
    let mut value = HeaderValue::from_str(value)
        .map_err(|_| ConfigError::InvalidCredential(credential.source.id()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    name.parse().map_err(|_| ConfigError::HeaderName(name.into()))
}
