//! Limits on requests and tokens in fixed windows of time.

use std::time::Duration;

use tokio::time::Instant;

use crate::Settings;

/// What is left of one limit.
#[derive(Clone, Copy)]
pub struct LimitState {
    /// `requests` or `tokens`, as headers spell them.
    pub unit: &'static str,
    pub limit: u64,
    pub remaining: u64,
}

pub struct RateLimits {
    window: Duration,
    window_end: Instant,
    states: [Option<LimitState>; 2],
}

pub struct Decision {
    pub allowed: bool,
    pub states: [Option<LimitState>; 2],
    pub reset_in: Duration,
}

impl RateLimits {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        let states = [("requests", settings.request_limit), ("tokens", settings.token_limit)]
            .map(|(unit, limit)| limit.map(|limit| LimitState { unit, limit, remaining: limit }));
        Self { window: settings.limit_window, window_end: now, states }
    }

    /// Takes one request of `tokens` if both limits have room. A window starts with a request.
    pub fn take(&mut self, tokens: u64, now: Instant) -> Decision {
        if now >= self.window_end {
            self.window_end = now + self.window;
            self.states.iter_mut().flatten().for_each(|left| left.remaining = left.limit);
        }
        let costs = [1, tokens];
        let mut wanted = self.states.iter().zip(costs);
        let allowed = wanted.all(|(left, cost)| left.is_none_or(|left| left.remaining >= cost));
        for (left, cost) in self.states.iter_mut().zip(costs) {
            if let Some(left) = left.as_mut().filter(|_| allowed) {
                left.remaining -= cost;
            }
        }
        let reset_in_ms = (self.window_end - now).as_micros().div_ceil(1000) as u64;
        let reset_in = Duration::from_millis(reset_in_ms);
        Decision { allowed, states: self.states, reset_in }
    }
}
