//! The state that all connections share.

use std::sync::{Arc, Mutex, MutexGuard};

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use tokio::time::Instant;

use crate::batch::Batch;
use crate::fault::FaultPicker;
use crate::limits::RateLimits;
use crate::lock::lock;
use crate::prompts::Prompt;
use crate::recent::Recent;
use crate::{Fleet, Settings, Truth};

const PROMPTS_REMEMBERED: usize = 200_000;

pub struct Engine {
    pub settings: Settings,
    pub started: Instant,
    /// One for each replica.
    pub batches: Vec<Arc<Batch>>,
    pub faults: Mutex<FaultPicker>,
    pub limits: Mutex<RateLimits>,
    fleet: Mutex<Fleet>,
    prompts: Mutex<Recent<()>>,
    truth: Mutex<Truth>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let started = Instant::now();
        let batch = |_| Arc::new(Batch::new(settings.batch.get(), settings.queue));
        Self {
            started,
            batches: (0..settings.replica_count()).map(batch).collect(),
            faults: Mutex::new(FaultPicker::new(settings.faults.clone())),
            limits: Mutex::new(RateLimits::new(&settings, started)),
            fleet: Mutex::new(Fleet::new(&settings)),
            prompts: Mutex::new(Recent::new(PROMPTS_REMEMBERED)),
            truth: Mutex::new(Truth {
                by_key: vec![0; settings.api_keys.len()],
                by_replica: vec![0; settings.replica_count()],
                ..Truth::default()
            }),
            settings,
        }
    }

    pub fn truth(&self) -> MutexGuard<'_, Truth> {
        lock(&self.truth)
    }

    /// Remembers the prompt, and returns whether it was known already.
    pub fn repeats(&self, prompt: &Prompt) -> bool {
        let mut prompts = lock(&self.prompts);
        let known = prompts.get(prompt.hash).is_some();
        prompts.insert(prompt.hash, ());
        known
    }

    pub fn route(&self, prompt: &Prompt, headers: &HeaderMap) -> usize {
        let session = headers.get(&self.settings.session_header).map(HeaderValue::as_bytes);
        let requests_at = |replica: usize| self.batches[replica].present();
        let replica = lock(&self.fleet).route(&prompt.prefixes, session, requests_at);
        self.truth().by_replica[replica] += 1;
        replica
    }

    /// Bills a prompt of `tokens`, caches it, and returns how many of them were cached already.
    pub fn prefill(&self, replica: usize, prompt: &Prompt, tokens: u64) -> u64 {
        let lookup = lock(&self.fleet).serve(replica, &prompt.prefixes, self.started.elapsed());
        // The template's tokens come first, so any hit includes them.
        let template = tokens.saturating_sub(self.settings.tokens_in(prompt.words));
        let cached = if lookup.cached_tokens > 0 { template + lookup.cached_tokens } else { 0 };
        let cached = cached.min(tokens);
        let mut truth = self.truth();
        truth.prompt_tokens += tokens;
        truth.cached_tokens += cached;
        truth.cache_misses += lookup.misses;
        cached
    }

    /// Prometheus text, under vLLM's names, for all replicas together. Cache use is the share of
    /// the batches that is taken.
    pub fn metrics(&self) -> String {
        let total = |of: fn(&Batch) -> u32| self.batches.iter().map(|it| f64::from(of(it))).sum();
        let (running, waiting): (f64, f64) = (total(Batch::running), total(Batch::waiting));
        let slots = f64::from(self.settings.batch.get()) * self.batches.len() as f64;
        let truth = self.truth();
        [
            ("num_requests_running", "gauge", running),
            ("num_requests_waiting", "gauge", waiting),
            ("kv_cache_usage_perc", "gauge", running / slots),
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
