//! How quickly an endpoint answers, which decides how much a closed loop sends.

use common::{Count, Metric, Micros, Tally};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Speed {
    pub first_token_s: f64,
    pub tokens_per_s: f64,
    /// Where the model ends its replies by itself, their mean length.
    #[serde(skip)]
    pub reply_tokens: Option<f64>,
}

impl Speed {
    /// A large model under load.
    pub const SLOW: Self = Self { first_token_s: 2.0, tokens_per_s: 20.0, reply_tokens: None };
    /// A small one with nothing else to do.
    pub const FAST: Self = Self { first_token_s: 0.1, tokens_per_s: 300.0, reply_tokens: None };

    /// `None` if no request succeeded.
    pub fn measured(tally: &Tally) -> Option<Self> {
        let mean_s = |metric| tally.latencies[metric].mean_ms().map(|ms| ms / 1e3);
        let succeeded = tally.counts[Count::Succeeded];
        let tokens = common::ratio(tally.counts[Count::OutputTokens], succeeded)?;
        let (e2e, first_token) = (mean_s(Metric::E2e)?, mean_s(Metric::Ttft));
        let first_token_s = first_token.unwrap_or(if tokens > 0.0 { 0.0 } else { e2e });
        let ends_by_itself = tally.counts[Count::Truncated] * 2 < succeeded;
        Some(Self {
            first_token_s,
            tokens_per_s: tokens.max(1.0) / (e2e - first_token_s).max(Micros(1).as_secs_f64()),
            reply_tokens: ends_by_itself.then_some(tokens),
        })
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            first_token_s: self.first_token_s / factor,
            tokens_per_s: self.tokens_per_s * factor,
            ..self
        }
    }

    pub fn seconds_for(self, output_tokens: f64) -> f64 {
        self.first_token_s + output_tokens / self.tokens_per_s
    }
}
