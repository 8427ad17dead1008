//! What each request could have read from the endpoint's cache, and what it cost that it did not.

use std::hash::BuildHasher;

use common::Money;
use common::cache::{Outline, Reuse, Served, cost_of_losing};
use rustc_hash::FxBuildHasher;

use super::billing::final_usage;
use super::figures::{Figures, Observation, succeeded};
use super::job::InFlight;
use super::outline::outline;
use super::recorder::CacheUse;
use super::state::Machine;

impl Machine {
    /// Notes where the prompt went.
    pub(super) fn use_cache(
        &mut self,
        flight: &InFlight,
        observation: &Observation,
        figures: &Figures,
    ) -> CacheUse {
        let (reply, usage) = (&observation.reply, figures.usage);
        let accounted = self.account(flight, observation, figures);
        let Some((mut reuse, outline)) = accounted.filter(|_| succeeded(reply)) else {
            return CacheUse::default();
        };
        let mut shared_start = outline.shared_start();
        if final_usage(reply).is_none() {
            // It may have been a hit, so it is evidence of nothing.
            reuse = reuse.map(|it| Reuse { ideal_tokens: it.ideal_tokens, ..Reuse::default() });
            shared_start = None;
        }
        let lost_tokens =
            reuse.as_ref().map_or(0, |it| it.ideal_tokens.saturating_sub(usage.cached));
        let price = self.pricing.tariff(flight.claimed.tariff_key()).price();
        let lost_money = (price.filter(|_| lost_tokens > 0))
            .map_or(Money::ZERO, |price| cost_of_losing(lost_tokens, usage, price));
        CacheUse { reuse, shared_start, lost_tokens, lost_money }
    }

    fn account(
        &mut self,
        flight: &InFlight,
        observation: &Observation,
        figures: &Figures,
    ) -> Option<(Option<Reuse>, Outline)> {
        let (claimed, reply, sent) = (&flight.claimed, &observation.reply, flight.sent);
        let was_processed = succeeded(reply) || figures.ttft.is_some();
        // Embeddings keep no cache, and a probe shares nothing with the load.
        if !was_processed || flight.quote.bound.output == 0 || claimed.step().probe().is_some() {
            return None;
        }
        let outline = outline(self.plan.of(claimed.step()), claimed)?;
        let served = Served {
            backend: FxBuildHasher.hash_one(&reply.backend),
            sent,
            started: sent + reply.server_times.queue.unwrap_or_default(),
            ready: sent + figures.ttft.unwrap_or(figures.e2e),
            ended: sent + figures.e2e,
            input_tokens: figures.usage.input,
            cached_tokens: figures.usage.cached,
        };
        let session = &mut self.trees.get(claimed.tree).prefixes;
        let ledger = self.caches.entry(claimed.endpoint).or_default();
        Some((ledger.account(session, &outline, &served), outline))
    }
}
