//! What each attempt shows of the endpoint's rate limits.

use std::collections::{BTreeMap, BTreeSet};

use common::{
    Count, ErrorKind, Lane, Micros, QuotaUnit, RateLimit, Reply, RequestTypeId, StatedQuota,
    VariantId,
};

use super::job::Claimed;
use super::recorder::Recorder;

#[derive(Default)]
pub struct Quotas {
    latest: BTreeMap<(VariantId, Lane, RequestTypeId), Vec<RateLimit>>,
    unreported: BTreeSet<(VariantId, Lane, RequestTypeId)>,
}

impl Quotas {
    /// Those that have changed, as JSON.
    pub fn report(&mut self) -> Vec<String> {
        let stated = std::mem::take(&mut self.unreported).into_iter().map(
            |key @ (variant, lane, request_type)| StatedQuota {
                variant,
                lane,
                request_type,
                limits: self.latest[&key].clone(),
            },
        );
        stated.filter_map(|quota| serde_json::to_string(&quota).ok()).collect()
    }

    /// `at` is in run time.
    pub fn note(&mut self, at: Micros, claimed: &Claimed, reply: &Reply, recorder: &mut Recorder) {
        let (limits, Self { latest, unreported }) = (&reply.quota.limits, self);
        let lane = claimed.current.lane(claimed.endpoint);
        let key = (claimed.step().variant, lane, claimed.job.request_type_id());
        let is_limited =
            reply.failure().is_some_and(|failure| failure.kind == ErrorKind::RateLimited);
        // A refusal may state only the limit that it is for.
        let is_news =
            |known: Option<&Vec<_>>| known.is_none_or(|known| known != limits && !is_limited);
        if !limits.is_empty() && is_news(latest.get(&key)) {
            latest.insert(key, limits.clone());
            unreported.insert(key);
        }
        if is_limited {
            let tally = recorder.tally(at, claimed);
            tally.add(Count::RateLimitedAttempts, 1);
            match reply.quota.exceeded {
                Some(QuotaUnit::Requests) => tally.add(Count::LimitedByRequests, 1),
                Some(_) => tally.add(Count::LimitedByTokens, 1),
                None => {}
            }
        }
    }
}
