//! What the endpoint got, where failed requests are retried.

use common::{Count, Tally, ratio};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Attempts {
    pub sent: u64,
    pub first_attempt_errors: u64,
    pub first_attempt_error_rate: Option<f64>,
    /// Attempts for each request.
    pub amplification: Option<f64>,
}

impl Attempts {
    pub fn of(tally: &Tally) -> Self {
        let (counts, requests) = (&tally.counts, tally.sent());
        let (sent, errors) = (requests + counts[Count::Retries], counts[Count::FirstAttemptFailed]);
        Self {
            sent,
            first_attempt_errors: errors,
            first_attempt_error_rate: ratio(errors, requests),
            amplification: ratio(sent, requests),
        }
    }
}
