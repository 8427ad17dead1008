//! A run's spans and metrics, for OpenTelemetry and Prometheus.
//!
//! It all runs beside the coordinator and is fed by its commits, so workers need no collector.

mod connect;
mod error;
mod metrics;
mod resource;
mod run_end;
mod servers;
mod settings;
mod spans;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use common::{Cells, RunSpec, Secrets, plan};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::error::Error;
use self::run_end::RunEnd;
pub use self::servers::scrape_servers;
use self::settings::{Environment, Settings, Signal};
use self::state::Shared;

/// Whether the profile or the `OTEL_*` variables name a collector for spans.
pub fn wants_traces(settings: &plan::Telemetry) -> bool {
    Settings { profile: settings, environment: &process_environment }.wants(Signal::Traces)
}

/// The share of requests that the `OTEL_*` variables want traced, if they say.
pub fn sample_ratio(settings: &plan::Telemetry) -> Result<Option<f64>, Error> {
    Settings { profile: settings, environment: &process_environment }.sample_ratio()
}

/// The origin of the collector of each signal that has one, under `traces` or `metrics`.
pub fn collectors(settings: &plan::Telemetry) -> Result<BTreeMap<String, String>, Error> {
    Settings { profile: settings, environment: &process_environment }.origins()
}

fn process_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Dropping it stops all exports at once.
pub struct Telemetry {
    /// `None` when nothing is configured.
    shared: Option<Arc<Shared>>,
    spans: Option<spans::Queue>,
    /// Dropped to tell the tasks that the run is over.
    running: watch::Sender<()>,
    tasks: JoinSet<()>,
}

impl Telemetry {
    /// `cells` are the results so far, for a resumed run.
    pub async fn start(spec: &RunSpec, secrets: &Secrets, cells: &Cells) -> Result<Self, Error> {
        Self::start_in(&process_environment, spec, secrets, cells).await
    }

    async fn start_in(
        environment: &Environment,
        spec: &RunSpec,
        secrets: &Secrets,
        cells: &Cells,
    ) -> Result<Self, Error> {
        let profile = &spec.plan.telemetry;
        let settings = Settings { profile, environment };
        let for_traces = settings.collector(Signal::Traces, secrets)?;
        let for_metrics = settings.collector(Signal::Metrics, secrets)?;
        let (running, end) = watch::channel(());
        let mut telemetry = Self { shared: None, spans: None, running, tasks: JoinSet::new() };
        if for_traces.is_none() && for_metrics.is_none() && profile.prometheus_listen.is_none() {
            return Ok(telemetry);
        }
        let (shared, end) = (Arc::new(Shared::new(spec, cells)), RunEnd(end));
        if let Some(collector) = for_traces {
            let (queue, sender) = spans::Sender::new(&collector, &settings, shared.clone())?;
            telemetry.spans = Some(queue);
            telemetry.tasks.spawn(sender.run(end.clone()));
        }
        if let Some(collector) = for_metrics {
            let pusher = metrics::Pusher::new(collector, &settings, shared.clone())?;
            telemetry.tasks.spawn(pusher.run(end.clone()));
        }
        if let Some(address) = &profile.prometheus_listen {
            let listener = tokio::net::TcpListener::bind(address)
                .await
                .map_err(|cause| Error::Listen { address: address.clone(), cause })?;
            telemetry.tasks.spawn(metrics::serve(listener, shared.clone(), end));
        }
        telemetry.shared = Some(shared);
        Ok(telemetry)
    }

    /// Call it after each durable commit. It waits for no network.
    pub fn observe(&self, commit: &journal::Commit) {
        let Some(shared) = &self.shared else { return };
        shared.run().apply(commit);
        if let Some(queue) = &self.spans {
            queue.offer(commit, shared);
        }
    }

    /// Makes the last exports, and lets Prometheus see the final counts. Says what was lost.
    pub async fn finish(mut self) -> Option<String> {
        drop(self.running);
        while self.tasks.join_next().await.is_some() {}
        self.shared?.export_stats().losses()
    }
}
