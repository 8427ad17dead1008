//! The causes of cache misses, from the request records.

use std::collections::BTreeMap;

use common::cache::{Call, Diagnosis, Loss, cost_of_losing, pool_workers};
use common::{Cell, Count, EndpointId, Micros, Money, Price, Usage};
use proto::Record;
use rustc_hash::FxHashMap;

use crate::class::{Class, Names};
use crate::run::{Run, Scope};

/// Fewer requests than this show no speed.
const MIN_REQUESTS_FOR_A_SPEED: usize = 4;
/// Nor do prompts whose uncached parts differ by less.
const MIN_TOKENS_FOR_A_SPEED: u64 = 64;

/// One endpoint's requests, of every phase, as the warm-up is evidence too.
#[derive(Default)]
struct Calls {
    calls: Vec<Call>,
    /// Of the measured calls that may have lost something: the place of each in `calls`, and what
    /// its worker counted as lost.
    classes: Vec<(usize, Class, u64)>,
    /// Each measured request's uncached prompt tokens, and its TTFT.
    prefills: Vec<(u64, Micros)>,
}

#[derive(Default)]
pub struct MissScan {
    /// A run that can have lost nothing is not looked into.
    is_needed: Option<bool>,
    names: Names,
    endpoints: BTreeMap<EndpointId, Calls>,
}

/// What one endpoint's requests show of its cache.
pub struct Evidence {
    /// Without its `losses`.
    pub diagnosis: Diagnosis,
    /// What an uncached prompt token adds to TTFT.
    pub prefill_ms_per_token: Option<f64>,
}

/// What some requests' records say that they lost.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    pub loss: Loss,
    /// The part of it that no worker counted, as only another had sent the text, and its cost.
    pub uncounted_tokens: u64,
    pub uncounted_money: Money,
}

impl Recorded {
    fn add(&mut self, other: &Self) {
        for (cause, &tokens) in &other.loss {
            self.loss[cause] = self.loss[cause].saturating_add(tokens);
        }
        self.uncounted_tokens = self.uncounted_tokens.saturating_add(other.uncounted_tokens);
        self.uncounted_money += other.uncounted_money;
    }
}

fn needs_pooling(run: &Run) -> bool {
    run.contents.state.members.len() > 1 && run.total(Count::SharedStart) > 0
}

#[derive(Default)]
pub struct Misses {
    names: Names,
    losses: FxHashMap<Class, Recorded>,
    pub evidence: BTreeMap<EndpointId, Evidence>,
}

impl MissScan {
    pub fn add(&mut self, run: &Run, worker: &str, record: &Record) {
        let is_needed = || run.total(Count::CacheLostTokens) > 0 || needs_pooling(run);
        if !*self.is_needed.get_or_insert_with(is_needed) {
            return;
        }
        let class = self.names.class_of(worker, record);
        let Some(call) = record.cache_call(class.backend) else { return };
        let endpoint = self.endpoints.entry(class.cell.lane.endpoint).or_default();
        if run.is_measured(&class.cell) {
            if call.lost_tokens() > 0 || call.shared_start.is_some() {
                endpoint.classes.push((endpoint.calls.len(), class, call.lost_tokens()));
            }
            let uncached = record.input_tokens.saturating_sub(record.cached_tokens);
            let ttft = record.ttft_us.filter(|_| call.is_timed);
            endpoint.prefills.extend(ttft.map(|ttft| (uncached, Micros(ttft))));
        }
        endpoint.calls.push(call);
    }

    pub fn finish(self, run: &Run) -> Misses {
        let mut misses = Misses { names: self.names, ..Misses::default() };
        for (endpoint, Calls { mut calls, classes, prefills }) in self.endpoints {
            if needs_pooling(run) {
                pool_workers(&mut calls);
            }
            let mut diagnosis = Diagnosis::of(&calls);
            let losses = std::mem::take(&mut diagnosis.losses);
            for (index, class, counted) in classes {
                let call = &calls[index];
                if call.lost_tokens() > 0 {
                    let recorded = recorded(run, class.cell, call, losses[index], counted);
                    misses.losses.entry(class).or_default().add(&recorded);
                }
            }
            // Where hits go unreported, the uncached tokens are not known.
            let prefill_ms_per_token = ms_per_token(prefills).filter(|_| diagnosis.reports_hits);
            misses.evidence.insert(endpoint, Evidence { diagnosis, prefill_ms_per_token });
        }
        misses
    }
}

fn recorded(run: &Run, cell: Cell, call: &Call, loss: Loss, counted_tokens: u64) -> Recorded {
    let uncounted_tokens = call.lost_tokens().saturating_sub(counted_tokens);
    let price = run.step(cell.step).filter(|_| uncounted_tokens > 0).and_then(|log| {
        let region = run.region_name(cell.lane.region);
        run.plan().of(&log.step).price(cell.lane.endpoint, region, cell.request_type)
    });
    let usage = Usage { input: call.input_tokens, cached: call.cached_tokens, ..Usage::default() };
    Recorded {
        loss: loss.map(|_, tokens| tokens.saturating_mul(call.weight.into())),
        uncounted_tokens,
        uncounted_money: (price.and_then(Price::of_tokens))
            .map_or(Money::ZERO, |price| cost_of_losing(uncounted_tokens, usage, price)),
    }
}

/// The slope from the requests with the least to prefill to those that do half of all prefill. It
/// joins their lower quartiles, which leaves out most of any queue. A rise that leaves the heavy
/// requests' quartile under the light ones' median may be noise, and gives `None`.
fn ms_per_token(mut prefills: Vec<(u64, Micros)>) -> Option<f64> {
    prefills.sort_unstable();
    let half = prefills.iter().map(|&(tokens, _)| tokens as f64).sum::<f64>() / 2.0;
    let mut so_far = 0.0;
    let heavy = prefills.iter().rev().take_while(|&&(tokens, _)| {
        so_far += tokens as f64;
        so_far <= half
    });
    let [light, heavy] =
        [prefills.len() / 8, heavy.count()].map(|it| it.max(MIN_REQUESTS_FOR_A_SPEED));
    let heavy_from = prefills.len().checked_sub(heavy).filter(|&from| from >= light)?;
    let quartiles = |part: &[(u64, Micros)]| {
        let mut times: Vec<_> = part.iter().map(|&(_, ttft)| ttft).collect();
        times.sort_unstable();
        (part[part.len() / 4].0, times[part.len() / 4], times[part.len() / 2])
    };
    let (light, heavy) = (quartiles(&prefills[..light]), quartiles(&prefills[heavy_from..]));
    let tokens = Some(heavy.0 - light.0).filter(|&tokens| tokens >= MIN_TOKENS_FOR_A_SPEED)?;
    Some((heavy.1 - light.1).as_millis_f64() / tokens as f64).filter(|_| heavy.1 > light.2)
}

impl Misses {
    /// What the records of one endpoint's requests in `scope` lost.
    pub fn loss(&self, scope: Scope, endpoint: EndpointId) -> Recorded {
        let is_in_scope = self.names.matcher(Scope { endpoint: Some(endpoint), ..scope });
        let mut total = Recorded::default();
        self.losses
            .iter()
            .filter(|(class, _)| is_in_scope(class))
            .for_each(|(_, it)| total.add(it));
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_speed_of_prefill_is_found_from_a_few_misses_and_despite_a_queue() {
        let request = |number: u64| {
            let tokens =
                if number.is_multiple_of(20) { 20_000 + 50 * number } else { 300 + number % 7 };
            let queue = if number.is_multiple_of(3) { 900_000 } else { 0 };
            (tokens, Micros(40_000 + 100 * tokens + queue))
        };
        let slope = ms_per_token((0..400).map(request).collect()).unwrap();
        assert!((0.095..0.11).contains(&slope), "{slope}");
        assert_eq!(ms_per_token(vec![(300, Micros(50_000)); 100]), None);
        assert_eq!(ms_per_token(Vec::new()), None);
    }
}
