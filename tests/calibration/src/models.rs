//! The modelled servers, each with the SLO that it is held to.

use crate::server::Settings;

pub const OUTPUT_TOKENS: u64 = 8;
pub const PREFIXES: u32 = 16;

#[derive(Clone, Copy)]
pub struct Model {
    pub name: &'static str,
    pub server: Settings,
    /// Limits at p95. The error rate is held to the usual 1%.
    pub ttft_s: f64,
    pub tpot_s: Option<f64>,
    /// The range of a closed loop's think time. Without it, arrivals are Poisson.
    pub think_s: Option<[f64; 2]>,
    /// In requests a second, or users. `--truth` measures it again.
    pub capacity: f64,
}

/// Eight slots, and replies of one second.
const SLOTS: Settings = Settings {
    slots: 8,
    prefill_s: 0.3,
    token_s: 0.1,
    slowdown: 0.0,
    spread: 0.1,
    cache_miss_s: 0.0,
    request_limit: None,
    error_rate: 0.0,
};
const QUEUE: Model = Model {
    name: "fixed-slot queue",
    server: SLOTS,
    ttft_s: 1.0,
    tpot_s: None,
    think_s: None,
    capacity: 6.39,
};

pub const MODELS: [Model; 8] = [
    QUEUE,
    Model {
        name: "continuous batching",
        server: Settings { slots: 64, prefill_s: 0.2, token_s: 0.07, slowdown: 0.06, ..SLOTS },
        tpot_s: Some(0.16),
        capacity: 11.83,
        ..QUEUE
    },
    Model {
        name: "heavy-tailed service",
        server: Settings { spread: 1.2, ..SLOTS },
        ttft_s: 1.5,
        capacity: 6.11,
        ..QUEUE
    },
    Model {
        name: "long replies",
        server: Settings {
            slots: 32,
            prefill_s: 0.5,
            token_s: 1.5,
            slowdown: 0.01,
            spread: 0.3,
            ..SLOTS
        },
        ttft_s: 2.0,
        capacity: 1.81,
        ..QUEUE
    },
    Model { name: "prefix cache", server: Settings { cache_miss_s: 1.0, ..SLOTS }, ..QUEUE },
    Model {
        name: "fixed-window rate limit",
        server: Settings { slots: 64, request_limit: Some(240), ..SLOTS },
        capacity: 3.83,
        ..QUEUE
    },
    Model {
        name: "rare errors",
        server: Settings { slots: 4, error_rate: 0.0025, ..SLOTS },
        ttft_s: 1.5,
        capacity: 3.04,
        ..QUEUE
    },
    Model {
        name: "users who think",
        server: Settings { slots: 4, ..SLOTS },
        ttft_s: 1.5,
        think_s: Some([5.0, 15.0]),
        capacity: 40.0,
        ..QUEUE
    },
];

impl Model {
    /// A level that a profile can state.
    pub fn level(&self, share_of_capacity: f64) -> f64 {
        let level = self.capacity * share_of_capacity;
        if self.think_s.is_some() {
            level.round().max(1.0)
        } else {
            (level * 100.0).round() / 100.0
        }
    }

    /// All that is not the load's level and length is left to the defaults.
    pub fn profile(&self, level: f64, duration: &str) -> String {
        let load = match self.think_s {
            Some([min, max]) => {
                format!("concurrency = {level}\nthink_time = {{ min = '{min}s', max = '{max}s' }}")
            }
            None => format!("rate = {level}"),
        };
        let cache = format!("cache = {{ shared_prefix = 100, groups = {PREFIXES} }}");
        let cache = if self.server.cache_miss_s > 0.0 { &cache } else { "" };
        let tpot =
            self.tpot_s.map_or(String::new(), |limit| format!("tpot = {{ p95 = '{limit}s' }}"));
        format!(
            "{cache}\n[endpoint]\nurl = 'http://127.0.0.1/v1'\nmodel = 'm'\n\
             [load]\n{load}\nduration = '{duration}'\n\
             [request]\ninput_tokens = 200\noutput_tokens = {OUTPUT_TOKENS}\n\
             [slo]\nttft = {{ p95 = '{}s' }}\n{tpot}",
            self.ttft_s
        )
    }
}
