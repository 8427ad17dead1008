//! From a prompt to a request that is ready to send. Any thread can do it.

use std::sync::Arc;

use common::{Prompt, RequestTypeId};

use crate::body::BodyBuilder;
use crate::request::{Prepared, RequestSpec};

pub struct Preparer {
    /// By endpoint and route: one for each request type, then one for each streamed probe.
    pub(crate) bodies: Vec<Vec<Arc<BodyBuilder>>>,
    pub(crate) streamed_probes: Vec<RequestTypeId>,
}

impl Preparer {
    pub fn prepare(&self, spec: RequestSpec) -> Prepared {
        let RequestSpec { endpoint, request_type, ids, .. } = spec;
        let (bodies, probes) = (&self.bodies[endpoint.index()], &self.streamed_probes);
        let probe = probes.iter().position(|&id| spec.is_streamed_probe && id == request_type);
        let route = probe.map_or(request_type.index(), |place| bodies.len() - probes.len() + place);
        let (body, output_limit) = bodies[route].build(spec);
        let has_own_fields = !matches!(spec.prompt, Prompt::Messages { extras: None, .. });
        Prepared { endpoint, request_type, route, ids, body, has_own_fields, output_limit }
    }
}
