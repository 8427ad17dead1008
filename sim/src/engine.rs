//! The state that all connections share.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

use crate::batch::Batch;
use crate::fault::FaultPicker;
use crate::limits::RateLimits;
use crate::lock::lock;
use crate::prompts::Prompts;
use crate::{Settings, Truth};

pub struct Engine {
    pub settings: Settings,
    pub started: Instant,
    pub batch: Arc<Batch>,
    pub faults: Mutex<FaultPicker>,
    pub limits: Mutex<RateLimits>,
    pub prompts: Prompts,
    truth: Mutex<Truth>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let started = Instant::now();
        Self {
            started,
            batch: Arc::new(Batch::new(settings.batch.get(), settings.queue)),
            faults: Mutex::new(FaultPicker::new(settings.faults.clone())),
            limits: Mutex::new(RateLimits::new(&settings, started)),
            prompts: Prompts::new(settings.prefix_cache),
            truth: Mutex::new(Truth {
                by_key: vec![0; settings.api_keys.len()],
                ..Truth::default()
            }),
            settings,
        }
    }

    pub fn truth(&self) -> MutexGuard<'_, Truth> {
        lock(&self.truth)
    }

    /// Prometheus text, under vLLM's names. Cache use is the share of the batch that is taken.
    pub fn metrics(&self) -> String {
        let (running, waiting) = (f64::from(self.batch.running()), f64::from(self.batch.waiting()));
        let truth = self.truth();
        [
            ("num_requests_running", "gauge", running),
            ("num_requests_waiting", "gauge", waiting),
            ("kv_cache_usage_perc", "gauge", running / f64::from(self.settings.batch.get())),
            ("prompt_tokens_total", "counter", truth.prompt_tokens as f64),
            ("generation_tokens_total", "counter", truth.completion_tokens as f64),
        ]
        .map(|(name, kind, value)| {
            format!("# TYPE vllm:{name} {kind}\nvllm:{name}{{model_name=\"sim\"}} {value}\n")
        })
        .concat()
    }
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Completed,
    Failed,
    Aborted,
}

/// Counts one request in [`Truth`]. If it is dropped without `close`, the request counts as
/// aborted.
pub struct RequestGuard {
    engine: Arc<Engine>,
    outcome: Outcome,
    pub number: u64,
}

impl RequestGuard {
    pub fn open(engine: &Arc<Engine>) -> Self {
        let mut truth = engine.truth();
        truth.started += 1;
        truth.in_flight += 1;
        truth.peak_in_flight = truth.peak_in_flight.max(truth.in_flight);
        Self { engine: engine.clone(), outcome: Outcome::Aborted, number: truth.started }
    }

    pub fn close(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let mut truth = self.engine.truth();
        truth.in_flight -= 1;
        match self.outcome {
            Outcome::Completed => truth.completed += 1,
            Outcome::Failed => truth.failed += 1,
            Outcome::Aborted => truth.aborted += 1,
        }
    }
}
