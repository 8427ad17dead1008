//! A group's cache hits beside the ideal, and what the difference went to.

use std::collections::BTreeMap;

use common::cache::{Cause, Diagnosis};
use common::{Count, EndpointId, Metric, Micros, Money, Tally, ratio};
use enum_map::EnumMap;
use serde::Serialize;

use super::per;
use crate::misses::{Misses, Recorded};
use crate::run::{Part, Scope};

const LEAST_IDEAL: f64 = 0.05;
const LEAST_LOSS: f64 = 0.01;

/// Shares are of the prompt tokens of successes.
#[derive(Default, Serialize)]
pub struct Cache {
    /// `None` without prompt tokens, or in a run that is older than this figure.
    pub ideal_hit_share: Option<f64>,
    pub hit_share: Option<f64>,
    pub lost_to: LostTo,
    pub lost_tokens: u64,
    /// What prefilling them again added to the mean TTFT, without any queue that it caused.
    pub lost_ttft_ms: Option<f64>,
    /// What they cost beyond the price of hits.
    pub lost_usd: Option<f64>,
    /// Of one endpoint, where its misses show it: the range in which its cache's lifetime lies.
    pub lifetime_s: Option<[f64; 2]>,
    /// Likewise, roughly what one backend's cache holds.
    pub capacity_tokens: Option<u64>,
    /// Of one endpoint that lost something.
    #[serde(skip)]
    pub diagnosis: Option<Diagnosis>,
}

/// They add up to the ideal hit share less the real one.
#[derive(Clone, Copy, Default, Serialize)]
pub struct LostTo {
    pub routing: f64,
    pub eviction: f64,
    pub expiry: f64,
    pub unknown: f64,
}

impl LostTo {
    pub fn total(self) -> f64 {
        self.routing + self.eviction + self.expiry + self.unknown
    }
}

impl Cache {
    /// `tally` is the sum of `parts`, which are those of `scope`.
    pub fn of(misses: &Misses, scope: Scope, parts: &[Part], tally: &Tally) -> Self {
        // The counts say how much each endpoint lost, and its records say to what.
        let mut counted = BTreeMap::<EndpointId, (f64, f64)>::new();
        for Part { lane, totals, .. } in parts {
            let (tokens, usd) = counted.entry(lane.endpoint).or_default();
            *tokens += totals.tally.counts[Count::CacheLostTokens] as f64;
            *usd += Money(totals.tally.counts[Count::CacheLostPicodollars]).as_usd();
        }
        let (mut lost, mut lost_usd, mut lost_ms) =
            (EnumMap::<Cause, f64>::default(), 0.0, Some(0.0));
        for (&endpoint, &(tokens, usd)) in &counted {
            let Recorded { loss, uncounted_tokens, uncounted_money } = misses.loss(scope, endpoint);
            let (tokens, usd) = (tokens + uncounted_tokens as f64, usd + uncounted_money.as_usd());
            if tokens == 0.0 {
                continue;
            }
            let mut recorded = loss.map(|_, tokens| tokens as f64);
            if recorded.values().all(|&tokens| tokens == 0.0) {
                recorded[Cause::Unknown] = 1.0;
            }
            let all: f64 = recorded.values().sum();
            recorded.iter().for_each(|(cause, part)| lost[cause] += tokens * part / all);
            let real = 1.0 - recorded[Cause::TooShort] / all;
            let speed = misses.evidence.get(&endpoint).and_then(|it| it.prefill_ms_per_token);
            lost_usd += usd * real;
            lost_ms = lost_ms.zip(speed).map(|(so_far, ms)| so_far + ms * tokens * real);
        }
        let counts = &tally.counts;
        let share = |cause| per(lost[cause], counts[Count::InputTokens] as f64).unwrap_or(0.0);
        let lost_to = LostTo {
            routing: share(Cause::Routing),
            eviction: share(Cause::Eviction),
            expiry: share(Cause::Expiry),
            unknown: share(Cause::Unknown),
        };
        let hit_share = ratio(counts[Count::CachedTokens], counts[Count::InputTokens]);
        let is_judged = counts[Count::CacheJudged] > 0;
        let only_endpoint = counted.keys().next().filter(|_| counted.len() == 1);
        let diagnosis = only_endpoint.and_then(|id| Some(&misses.evidence.get(id)?.diagnosis));
        let lifetime = diagnosis.and_then(|it| it.lifetime);
        Self {
            ideal_hit_share: hit_share.filter(|_| is_judged).map(|real| real + lost_to.total()),
            hit_share,
            lost_to,
            lost_tokens: (lost_to.total() * counts[Count::InputTokens] as f64).round() as u64,
            lost_ttft_ms: (lost_ms.filter(|_| is_judged))
                .and_then(|ms| per(ms, counts[Count::Succeeded] as f64))
                .zip(tally.latencies[Metric::Ttft].mean_ms())
                .map(|(added, mean)| added.min(mean)),
            lost_usd: (is_judged && tally.token_cost() > Money::ZERO).then_some(lost_usd),
            lifetime_s: lifetime.map(|it| [it.kept, it.lost].map(Micros::as_secs_f64)),
            capacity_tokens: diagnosis.and_then(|it| it.capacity),
            diagnosis: diagnosis.cloned(),
        }
    }

    /// Whether enough could be reused for the figures to be worth showing.
    pub fn matters(&self) -> bool {
        self.ideal_hit_share.is_some_and(|share| share >= LEAST_IDEAL)
    }

    /// Whether enough was lost to be worth a finding.
    pub fn falls_short(&self) -> bool {
        self.matters() && self.lost_to.total() >= LEAST_LOSS
    }
}
