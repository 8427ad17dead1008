//! One request to an LLM endpoint: its body, its connection and its reply.
//!
//! Each module imports only from those before it: `error`, `encode` and `transcript`;
//! `request`; `api`; `body` and `decode`; `prepare`; `net`; `route`; `exchange` and `models`.

mod api;
mod body;
pub mod decode;
mod encode;
mod error;
mod exchange;
mod models;
mod net;
mod prepare;
mod redact;
mod request;
mod route;
mod timer;
mod transcript;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use common::plan::{Endpoint, Plan, RequestType};
use common::{
    Asked, EndpointId, Micros, Price, Probe, Reply, RequestTypeId, SecretPlace, Secrets, Service,
    TokenPrice,
};

use self::api::RouteSettings;
use self::error::ConfigError;
pub use self::error::SetupError;
use self::exchange::Exchange;
pub use self::models::{ListError, some_of as some_of_models};
use self::net::{Connector, Identity, Transport};
pub use self::prepare::Preparer;
use self::redact::Redactor;
pub use self::request::{Prepared, RequestSpec, SendOptions};
use self::route::Route;

/// Sends a plan's requests from one thread.
pub struct Client {
    plan: Arc<Plan>,
    region: String,
    endpoints: Vec<EndpointClient>,
    preparer: Arc<Preparer>,
    redactor: RefCell<Redactor>,
}

struct EndpointClient {
    transport: Rc<Transport>,
    /// One for each request type, then one for each of the streamed probes.
    routes: Vec<Route>,
}

/// The way to one endpoint, for every variant of the plan.
fn transport(plan: &Plan, id: EndpointId, region: &str) -> Result<Rc<Transport>, ConfigError> {
    let endpoint = &plan.endpoints[id];
    let (url, connection) = (endpoint.target(region).base_url()?, endpoint.connection(region));
    let mut connector = Connector::new(url, connection, plan.load.timeouts.connect)?;
    for variant in plan.variants() {
        for request in &variant.requests {
            let route = Route::new(&variant.endpoints[id], region, &connector, request)?;
            connector.ignores_request_host |= route.has_virtual_host();
        }
    }
    Ok(Rc::new(Transport::new(connector, connection.lifetime)?))
}

fn transports(plan: &Plan, region: &str) -> Result<Vec<Rc<Transport>>, SetupError> {
    let endpoints = EndpointId::zip(&plan.endpoints);
    endpoints.map(|(id, endpoint)| transport(plan, id, region).map_err(of(endpoint))).collect()
}

impl Client {
    pub fn new(plan: Arc<Plan>, region: &str, secrets: &Secrets) -> Result<Self, SetupError> {
        Self::over(&transports(&plan, region)?, plan, region, secrets)
    }

    /// One for each of the plan's variants. They share their connections.
    pub fn of_variants(
        plan: &Arc<Plan>,
        region: &str,
        secrets: &Secrets,
    ) -> Result<Vec<Self>, SetupError> {
        let transports = transports(plan, region)?;
        let client = |plan: &Arc<Plan>| Self::over(&transports, plan.clone(), region, secrets);
        plan.shared_variants().map(client).collect()
    }

    fn over(
        transports: &[Rc<Transport>],
        plan: Arc<Plan>,
        region: &str,
        secrets: &Secrets,
    ) -> Result<Self, SetupError> {
        let streamed_probes = Probe::Streamed.request_types(&plan);
        let streamed =
            |&id: &RequestTypeId| RequestType { stream: true, ..plan.requests[id].clone() };
        let probes: Vec<_> = streamed_probes.iter().map(streamed).collect();
        let of_endpoint = |(endpoint, transport): (&Endpoint, &Rc<Transport>)| {
            let route = |request| Route::new(endpoint, region, &transport.connector, request);
            let routes = plan.requests.iter().chain(&probes).map(route);
            let routes = routes.collect::<Result<_, _>>().map_err(of(endpoint))?;
            Ok(EndpointClient { transport: transport.clone(), routes })
        };
        let endpoints = plan.endpoints.iter().zip(transports).map(of_endpoint);
        let endpoints = endpoints.collect::<Result<Vec<_>, SetupError>>()?;
        let bodies = |it: &EndpointClient| it.routes.iter().map(|it| it.body.clone()).collect();
        let preparer = Preparer { bodies: endpoints.iter().map(bodies).collect(), streamed_probes };
        let client = Self {
            plan,
            region: region.into(),
            endpoints,
            preparer: preparer.into(),
            redactor: RefCell::default(),
        };
        let proxies =
            client.endpoints.iter().filter_map(|it| it.transport.connector.proxy.as_ref());
        let logins =
            proxies.filter_map(|proxy| Some((proxy.url.to_string(), proxy.login.clone()?.into())));
        client.redactor.borrow_mut().learn(&logins.collect());
        client.set_secrets(secrets)?;
        Ok(client)
    }

    /// Uses these credentials from the next request on. After an error the old ones stay.
    pub fn set_secrets(&self, secrets: &Secrets) -> Result<(), SetupError> {
        let mut updates = Vec::new();
        for (endpoint, client) in self.plan.endpoints.iter().zip(&self.endpoints) {
            let credentials = &endpoint.target(&self.region).credentials;
            let secret =
                |place| route::secret_for(place, credentials, secrets).map_err(of(endpoint));
            let proxy_login = secret(SecretPlace::ProxyAuth)?.map(String::from);
            let pems = secret(SecretPlace::ClientCertificate)?.zip(secret(SecretPlace::ClientKey)?);
            let identity = pems.map(|(certificate, key)| Identity::parse(certificate, key));
            let identity = identity.transpose().map_err(of(endpoint))?;
            let heads = client.routes.iter().map(|route| route.with_credentials(secrets));
            let heads: Vec<_> = heads.collect::<Result<_, _>>().map_err(of(endpoint))?;
            updates.push((client, proxy_login, identity, heads));
        }
        self.redactor.borrow_mut().learn(secrets);
        for (client, proxy_login, identity, heads) in updates {
            client.transport.set_proxy_login(proxy_login);
            client.transport.connector.identity.set(identity);
            for (route, head) in client.routes.iter().zip(heads) {
                route.head.replace(head);
            }
        }
        Ok(())
    }

    pub fn prepare(&self, spec: RequestSpec) -> Prepared {
        self.preparer.prepare(spec)
    }

    /// For preparing requests on another thread.
    pub fn preparer(&self) -> &Arc<Preparer> {
        &self.preparer
    }

    /// Makes one request, on a [`tokio::runtime::LocalRuntime`]. Dropping the future hangs up.
    ///
    /// A stream that an HTTP/2 server refuses unprocessed is sent again. Nothing else is.
    /// The reply's generated text is as the server sent it: see [`Self::redact`].
    pub async fn send(&self, prepared: &Prepared, options: SendOptions) -> Reply {
        let EndpointClient { transport, routes } = &self.endpoints[prepared.endpoint.index()];
        let route = &routes[prepared.route];
        let mut exchange = Exchange::new(route, prepared, options, &self.plan.load.timeouts);
        exchange.run(transport).await;
        let mut reply = exchange.into_reply();
        self.redactor.borrow().clean_reply(&mut reply);
        if let Some(usage) = &mut reply.usage {
            usage.service = usage.service.or(self.service_of_row(prepared));
        }
        reply
    }

    /// The service that a dataset's row asked for, where that could change its price.
    fn service_of_row(&self, prepared: &Prepared) -> Service {
        let price = self.plan.price(prepared.endpoint, &self.region, prepared.request_type);
        if !prepared.has_own_fields
            || !price.and_then(Price::of_tokens).is_some_and(TokenPrice::depends_on_service)
        {
            return Service::default();
        }
        serde_json::from_slice(prepared.body.outline())
            .map_or_else(|_| Service::default(), |body| Asked::in_body(&body).service)
    }

    /// Hides the credentials in generated text. Text must pass through this to leave the worker.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.borrow().clean_text(text)
    }

    /// For each endpoint that a proxy variable applies to, a sentence that says so.
    pub fn proxies_from_variables(&self) -> impl Iterator<Item = String> {
        self.plan.endpoints.iter().zip(&self.endpoints).filter_map(|(endpoint, client)| {
            let proxy = client.transport.connector.proxy.as_ref()?;
            let (name, url, variable) = (&endpoint.name, &proxy.url[..url::Position::AfterPort], proxy.variable?);
            Some(format!("reaches endpoint {name} through {url}, as {variable} says; proxy = \"none\" turns that off"))
        })
    }

    /// The models that the server offers to this type of request's key.
    pub async fn models(
        &self,
        endpoint: EndpointId,
        request_type: RequestTypeId,
    ) -> Result<Vec<String>, ListError> {
        let EndpointClient { transport, routes } = &self.endpoints[endpoint.index()];
        let head = routes[request_type.index()].head_for(Default::default());
        let listed =
            models::list(self.plan.endpoints[endpoint].api, &transport.connector, head).await;
        let redactor = self.redactor.borrow();
        match listed {
            Ok(names) => Ok(names.iter().map(|name| redactor.clean_name(name)).collect()),
            Err(ListError::Failed(message)) => {
                Err(ListError::Failed(redactor.clean_message(&message)))
            }
            Err(error) => Err(error),
        }
    }

    /// The context that the server lists for this type of request's model.
    pub async fn context_tokens(
        &self,
        endpoint: EndpointId,
        request_type: RequestTypeId,
    ) -> Option<u32> {
        let EndpointClient { transport, routes } = &self.endpoints[endpoint.index()];
        let (api, route) = (self.plan.endpoints[endpoint].api, &routes[request_type.index()]);
        let head = route.head_for(Default::default());
        models::context_tokens(api, &transport.connector, head, &route.model).await
    }

    /// If a request was refused and the server does not list its model, adds what it does list.
    pub async fn explain_refusal(
        &self,
        endpoint: EndpointId,
        request_type: RequestTypeId,
        reply: &mut Reply,
    ) {
        use common::ErrorKind::{Auth, BadRequest, NotFound};
        let common::Ending::Failed(failure) = &mut reply.ending else { return };
        let model = &self.endpoints[endpoint.index()].routes[request_type.index()].model;
        let is_wanted =
            |name: &String| name == model || name.strip_suffix(":latest") == Some(model);
        let may_be_the_model = failure.kind == NotFound
            || matches!(failure.kind, Auth | BadRequest)
                && failure.message.to_lowercase().contains("model");
        if may_be_the_model
            && let Ok(names) = self.models(endpoint, request_type).await
            && !names.iter().any(is_wanted)
        {
            let message = failure.message.trim_end_matches('.');
            failure.message = format!("{message}. The server lists {}", models::some_of(&names));
        }
    }

    /// The quickest of three bare TCP handshakes. `None` through a proxy, or if none succeeds.
    pub async fn round_trip(&self, endpoint: EndpointId) -> Option<Micros> {
        self.endpoints[endpoint.index()].transport.connector.round_trip().await
    }
}

fn of(endpoint: &Endpoint) -> impl Fn(ConfigError) -> SetupError {
    |problem| SetupError { endpoint: endpoint.name.clone(), problem }
}

/// Where the endpoint's streamed requests go, without credentials.
pub fn request_url(endpoint: &Endpoint, region: &str) -> String {
    let target = endpoint.target(region);
    let Ok(mut url) = target.base_url() else {
        return target.url.clone();
    };
    let settings = RouteSettings { model: &target.model, overrides_model: false, stream: true };
    api::dialect(endpoint, &url).complete_url(&mut url, settings);
    url.into()
}
