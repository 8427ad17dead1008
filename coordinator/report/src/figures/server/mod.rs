//! The server's side of a step, from the differences between samples of its metrics pages.

mod engine;
mod gpu;
mod window;

use std::collections::BTreeMap;

use common::{EndpointId, ServerSample};
use serde::Serialize;

pub use self::engine::Engine;
pub use self::gpu::{GpuGap, GpuUse};
use self::window::Window;
use crate::run::{Part, Run, Scope};

/// Each is present in every group of a run that reads such pages, so that groups have the same
/// columns. It has figures only in a group of all one endpoint's requests in one step or stage.
#[derive(Default, Serialize)]
pub struct ServerSide {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Engine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuUse>,
}

/// A run's samples by page, each in order of time.
pub struct ServerPages<'a> {
    run: &'a Run,
    samples: BTreeMap<(EndpointId, usize), Vec<&'a ServerSample>>,
}

impl<'a> ServerPages<'a> {
    pub fn new(run: &'a Run) -> Self {
        let mut samples = BTreeMap::<_, Vec<_>>::new();
        for sample in run.contents.server_samples.iter().filter(|it| !it.totals.is_empty()) {
            samples.entry((sample.endpoint, sample.replica as usize)).or_default().push(sample);
        }
        Self { run, samples }
    }

    /// `parts` are those of `scope`, and `output_tokens_per_s` is their rate.
    pub fn side(
        &self,
        scope: Scope,
        parts: &[Part],
        output_tokens_per_s: Option<f64>,
    ) -> ServerSide {
        let endpoints = &self.run.plan().endpoints;
        let mut side = ServerSide {
            server: endpoints.iter().any(|it| !it.metrics_urls.is_empty()).then(Engine::default),
            gpu: endpoints.iter().any(|it| !it.gpu_metrics_urls.is_empty()).then(GpuUse::default),
        };
        let reads_pages = side.server.is_some() || side.gpu.is_some();
        let Some(window) = reads_pages.then(|| Window::of(self.run, scope, parts)).flatten() else {
            return side;
        };
        let endpoint = &endpoints[window.endpoint];
        let count = endpoint.metrics_urls.len() + endpoint.gpu_metrics_urls.len();
        let page =
            |place| self.samples.get(&(window.endpoint, place)).map_or(&[][..], Vec::as_slice);
        let pages: Vec<_> = (0..count).map(page).collect();
        let (engines, nodes) = pages.split_at(endpoint.metrics_urls.len());
        if !engines.is_empty() {
            side.server = Some(Engine::new(self.run, &window, engines));
        }
        if !nodes.is_empty() {
            let is_shared = side.server.as_ref().is_some_and(Engine::has_other_traffic);
            side.gpu = Some(GpuUse::new(self.run, &window, nodes, output_tokens_per_s, is_shared));
        }
        side
    }
}
