//! What stays the same for all requests of one type to one endpoint.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::plan::{Endpoint, RequestType};
use common::{Credential, ExposeSecret, Micros, RequestIds, SecretPlace, Secrets};
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING,
};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};
use url::{Position, Url};

use crate::api::{self, Dialect, RouteSettings};
use crate::body::BodyBuilder;
use crate::error::ConfigError;
use crate::net::Connector;

#[derive(Clone)]
pub struct RequestHead {
    pub url: Url,
    pub headers: HeaderMap,
}

pub struct Route {
    pub dialect: Rc<dyn Dialect>,
    pub body: Arc<BodyBuilder>,
    pub stream: bool,
    pub backend_header: Option<HeaderName>,
    /// With the current credentials.
    pub head: RefCell<RequestHead>,
    without_credentials: RequestHead,
    /// The headers whose values have a placeholder for an id.
    id_headers: Vec<HeaderName>,
    pub model: String,
    /// The address that requests go to, without its query, which may hold a key.
    pub shown_url: String,
    credentials: Vec<Credential>,
}

impl Route {
    pub fn new(
        endpoint: &Endpoint,
        region: &str,
        connector: &Connector,
        request: &RequestType,
    ) -> Result<Self, ConfigError> {
        let (target, connection, base) =
            (endpoint.target(region), endpoint.connection(region), &connector.url);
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
        if connection.lifetime == Some(Micros::ZERO) && !connection.http2 {
            // The side that closes first keeps the port for a minute, and we have few to spare.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        dialect.add_headers(&mut headers);
        for (name, value) in endpoint.headers.iter().chain(&target.headers).chain(&request.headers)
        {
            let value =
                HeaderValue::from_str(value).map_err(|_| ConfigError::HeaderValue(name.clone()))?;
            headers.insert(header_name(name)?, value);
        }
        headers.remove(CONTENT_LENGTH);
        headers.remove(TRANSFER_ENCODING);

        let shown_url = url[..Position::AfterPath].to_owned();
        // HTTP/2 takes the host from the URL. A proxy that forwards plain requests would connect
        // to that host, so there the header stays a header.
        let is_forwarded = connector.proxy.as_ref().is_some_and(|proxy| proxy.forwards(&url));
        if connection.http2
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
        let has_ids = |(_, value): &(_, &HeaderValue)| {
            RequestIds::are_in(&String::from_utf8_lossy(value.as_bytes()))
        };
        let id_headers = headers.iter().filter(has_ids).map(|(name, _)| name.clone()).collect();
        let head = RequestHead { url, headers };
        Ok(Self {
            id_headers,
            model: settings.model.into(),
            body: BodyBuilder::new(dialect.clone(), endpoint, request, settings)?.into(),
            dialect,
            stream: settings.stream,
            backend_header: endpoint.backend_header.as_deref().map(header_name).transpose()?,
            head: RefCell::new(head.clone()),
            without_credentials: head,
            shown_url,
            credentials: inherited.chain(&request.credentials).cloned().collect(),
        })
    }

    pub fn head_for(&self, ids: RequestIds) -> RequestHead {
        let mut head = self.head.borrow().clone();
        for name in &self.id_headers {
            let filled = ids.fill(&String::from_utf8_lossy(head.headers[name].as_bytes()));
            head.headers.insert(name, filled.try_into().expect("an id is valid in any header"));
        }
        head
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
                SecretPlace::ProxyAuth
                | SecretPlace::ClientCertificate
                | SecretPlace::ClientKey => continue,
            };
            head.headers.insert(name, secret_header(credential, &value)?);
        }
        Ok(head)
    }
}

/// The secret for this place, if there is one.
pub fn secret_for<'a>(
    place: SecretPlace,
    credentials: &[Credential],
    secrets: &'a Secrets,
) -> Result<Option<&'a str>, ConfigError> {
    let credential = credentials.iter().find(|credential| credential.place == place);
    credential.map(|credential| value_of(credential, secrets)).transpose()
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
