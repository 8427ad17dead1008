//! One request to an LLM endpoint: its body, its connection and its reply.

mod api;
mod body;
mod clock;
pub mod decode;
mod exchange;
mod net;
mod redact;
mod route;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use common::plan::{CancelAfter, Endpoint, LimitField, Plan};
use common::{Micros, Prompt, Reply, Secrets, TokenBound};

use self::api::Site;
use self::exchange::Exchange;
use self::net::Pool;
use self::redact::Redactor;
use self::route::{Address, Route};

/// Why a plan's requests cannot be sent at all.
#[derive(Debug, thiserror::Error)]
#[error("endpoint {endpoint:?}: {problem}")]
pub struct SetupError {
    endpoint: String,
    problem: String,
}

impl SetupError {
    fn of(endpoint: &Endpoint) -> impl Fn(String) -> Self {
        |problem| Self { endpoint: endpoint.name.clone(), problem }
    }
}

/// What to request. The indices are into the plan's endpoints and request types.
#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub endpoint: usize,
    pub request_type: usize,
    pub prompt: &'a Prompt,
    pub output_tokens: u32,
    /// Takes the place of the endpoint's usual field, where the API has a choice.
    pub limit_field: Option<LimitField>,
}

/// A request that is ready to send, any number of times.
#[derive(Clone, Debug)]
pub struct Prepared {
    endpoint: usize,
    request_type: usize,
    body: Bytes,
    bound: TokenBound,
}

impl Prepared {
    /// The most tokens that a server which obeys the output limit can bill, its own template aside.
    pub fn bound(&self) -> TokenBound {
        self.bound
    }
}

#[derive(Clone, Debug)]
pub struct SendOptions {
    /// The origin of the reply's times and of the timeouts.
    pub started: Instant,
    pub traceparent: Option<String>,
    pub keep_text: bool,
    pub cancel: Option<CancelAfter>,
    /// A stream with more text events or tokens than this, over all its choices, is cut.
    pub max_text_events: u64,
    pub fresh_connection: bool,
}

/// Sends a plan's requests from one thread.
pub struct Client {
    plan: Arc<Plan>,
    region: String,
    /// By endpoint.
    pools: Vec<Pool>,
    /// By endpoint, then by request type.
    routes: Vec<Vec<Route>>,
    redactor: RefCell<Redactor>,
}

impl Client {
    pub fn new(plan: Arc<Plan>, region: &str, secrets: &Secrets) -> Result<Self, SetupError> {
        let (mut pools, mut routes) = (Vec::new(), Vec::new());
        for endpoint in &plan.endpoints {
            let error = SetupError::of(endpoint);
            let url =
                endpoint.target(region).base_url().map_err(|cause| error(cause.to_string()))?;
            let pool = Pool::new(&url, &endpoint.connection, plan.load.timeouts.connect);
            pools.push(pool.map_err(&error)?);
            let of_types =
                plan.requests.iter().map(|request| Route::new(endpoint, region, &url, request));
            routes.push(of_types.collect::<Result<_, _>>().map_err(&error)?);
        }
        let client =
            Self { plan, region: region.into(), pools, routes, redactor: RefCell::default() };
        client.set_secrets(secrets)?;
        Ok(client)
    }

    /// Uses these credentials from the next request on. After an error the old ones stay.
    pub fn set_secrets(&self, secrets: &Secrets) -> Result<(), SetupError> {
        let mut heads = Vec::new();
        let mut proxy_logins = Vec::new();
        for (index, endpoint) in self.plan.endpoints.iter().enumerate() {
            let error = SetupError::of(endpoint);
            let credentials = &endpoint.target(&self.region).credentials;
            let login = route::proxy_login(credentials, secrets).map_err(&error)?;
            for route in &self.routes[index] {
                let Address { url, headers } = route.sign(secrets).map_err(&error)?;
                let head = self.pools[index].dialer.request_head(&url, headers, login.as_ref());
                heads.push(Rc::new(head.map_err(&error)?));
            }
            proxy_logins.push(login);
        }
        self.redactor.borrow_mut().learn(secrets);
        for (route, head) in self.routes.iter().flatten().zip(heads) {
            route.head.replace(head);
        }
        for (pool, login) in self.pools.iter().zip(proxy_logins) {
            pool.dialer.set_proxy_login(login);
        }
        Ok(())
    }

    pub fn prepare(&self, ask: Ask) -> Prepared {
        let (body, bound) = self.routes[ask.endpoint][ask.request_type].body.build(ask);
        Prepared {
            endpoint: ask.endpoint,
            request_type: ask.request_type,
            body: body.into(),
            bound,
        }
    }

    /// Makes one request, inside a [`tokio::task::LocalSet`]. Dropping the future hangs up.
    pub async fn send(&self, prepared: &Prepared, options: SendOptions) -> Reply {
        let route = &self.routes[prepared.endpoint][prepared.request_type];
        let mut exchange = Exchange::new(route, prepared, options, &self.plan.load.timeouts);
        exchange.run(&self.pools[prepared.endpoint]).await;
        let mut reply = exchange.into_reply();
        self.redactor.borrow().clean_reply(&mut reply);
        reply
    }

    /// The quickest of three bare TCP handshakes. `None` through a proxy, or if none succeeds.
    pub async fn round_trip(&self, endpoint: usize) -> Option<Micros> {
        self.pools[endpoint].dialer.round_trip().await
    }
}

/// Where the endpoint's streamed requests go, without credentials.
pub fn request_url(endpoint: &Endpoint, region: &str) -> String {
    let target = endpoint.target(region);
    let Ok(mut url) = target.base_url() else {
        return target.url.clone();
    };
    let site = Site { model: &target.model, overrides_model: false, stream: true };
    api::dialect(endpoint, &url).complete_url(&mut url, site);
    url.into()
}
