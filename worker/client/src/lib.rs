//! One request to an LLM endpoint: its body, its connection and its reply.
//!
//! Each module imports only from those before it: `error` and `request`; `encode` and
//! `transcript`; `api`; `body` and `decode`; `net`; `route`; `exchange`.

mod api;
mod body;
pub mod decode;
mod encode;
mod error;
mod exchange;
mod net;
mod redact;
mod request;
mod route;
mod timer;
mod transcript;

use std::cell::RefCell;
use std::sync::Arc;

use common::plan::{Endpoint, Input, Plan, RequestType};
use common::{
    Asked, EndpointId, Micros, Price, Probe, Reply, RequestTypeId, Secrets, Service, TokenPrice,
};

use self::api::RouteSettings;
use self::error::ConfigError;
pub use self::error::SetupError;
use self::exchange::Exchange;
use self::net::{Connector, Transport};
use self::redact::Redactor;
pub use self::request::{Prepared, RequestSpec, SendOptions};
use self::route::Route;

/// Sends a plan's requests from one thread.
pub struct Client {
    plan: Arc<Plan>,
    region: String,
    endpoints: Vec<EndpointClient>,
    streamed_probes: Vec<RequestTypeId>,
    redactor: RefCell<Redactor>,
}

struct EndpointClient {
    transport: Transport,
    /// One for each request type, then one for each of `Client::streamed_probes`.
    routes: Vec<Route>,
}

impl EndpointClient {
    fn new(
        plan: &Plan,
        endpoint: &Endpoint,
        region: &str,
        probes: &[RequestType],
    ) -> Result<Self, ConfigError> {
        let url = endpoint.target(region).base_url()?;
        let routes = plan
            .requests
            .iter()
            .chain(probes)
            .map(|request| Route::new(endpoint, region, &url, request));
        let routes: Vec<_> = routes.collect::<Result<_, _>>()?;
        let mut connector = Connector::new(url, &endpoint.connection, plan.load.timeouts.connect)?;
        connector.ignores_request_host = routes.iter().any(Route::has_virtual_host);
        Ok(Self { transport: Transport::new(connector, endpoint.connection.lifetime)?, routes })
    }
}

impl Client {
    pub fn new(plan: Arc<Plan>, region: &str, secrets: &Secrets) -> Result<Self, SetupError> {
        let streamed_probes = Probe::Streamed.request_types(&plan);
        let streamed =
            |&id: &RequestTypeId| RequestType { stream: true, ..plan.requests[id].clone() };
        let probes: Vec<_> = streamed_probes.iter().map(streamed).collect();
        let endpoints = plan
            .endpoints
            .iter()
            .map(|endpoint| {
                EndpointClient::new(&plan, endpoint, region, &probes).map_err(of(endpoint))
            })
            .collect::<Result<_, _>>()?;
        let client = Self {
            plan,
            region: region.into(),
            endpoints,
            streamed_probes,
            redactor: RefCell::default(),
        };
        client.set_secrets(secrets)?;
        Ok(client)
    }

    /// Uses these credentials from the next request on. After an error the old ones stay.
    pub fn set_secrets(&self, secrets: &Secrets) -> Result<(), SetupError> {
        let mut updates = Vec::new();
        for (endpoint, client) in self.plan.endpoints.iter().zip(&self.endpoints) {
            let credentials = &endpoint.target(&self.region).credentials;
            let proxy_login = route::proxy_login(credentials, secrets).map_err(of(endpoint))?;
            let heads = client.routes.iter().map(|route| route.with_credentials(secrets));
            let heads: Vec<_> = heads.collect::<Result<_, _>>().map_err(of(endpoint))?;
            updates.push((client, proxy_login, heads));
        }
        self.redactor.borrow_mut().learn(secrets);
        for (client, proxy_login, heads) in updates {
            client.transport.set_proxy_login(proxy_login);
            for (route, head) in client.routes.iter().zip(heads) {
                route.head.replace(head);
            }
        }
        Ok(())
    }

    pub fn prepare(&self, spec: RequestSpec) -> Prepared {
        let RequestSpec { endpoint, request_type, .. } = spec;
        let probe = self
            .streamed_probes
            .iter()
            .position(|&id| spec.is_streamed_probe && id == request_type);
        let route = probe.map_or(request_type.index(), |place| self.plan.requests.len() + place);
        let (body, output_limit) = self.endpoints[endpoint.index()].routes[route].body.build(spec);
        Prepared { endpoint, request_type, route, body: body.into(), output_limit }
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
        let is_row = matches!(self.plan.requests[prepared.request_type].input, Input::Dataset(_));
        if !is_row || !price.and_then(Price::of_tokens).is_some_and(TokenPrice::depends_on_service)
        {
            return Service::default();
        }
        serde_json::from_slice(&prepared.body)
            .map_or_else(|_| Service::default(), |body| Asked::in_body(&body).service)
    }

    /// Hides the credentials in generated text. Text must pass through this to leave the worker.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.borrow().clean_text(text)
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
