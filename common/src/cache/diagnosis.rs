//! Gives each of an endpoint's lost tokens a cause, where the evidence shows one.

use enum_map::{Enum, EnumMap};

use super::call::Call;
use super::evidence::{Capacity, LastUse, Lifetime, Trial, longest_kept};
use super::pressure::{History, Pressure};
use super::reuse::{Held, Reuse};
use crate::Micros;

/// No provider is known to ask for more before it caches a prefix.
const LARGEST_MINIMUM: u64 = 4096 + 128;
/// The most that luck may have to do with the misses that show a minimum.
const MAX_CHANCE: f64 = 0.01;
/// A hit that passes all shared text by this much is on the session's own.
const CLEARLY_OWN_TOKENS: u64 = 128;
/// A retry may leave a prompt on a backend unseen, so a few such hits show nothing.
const MAX_SHARE_OF_HITS_ELSEWHERE: f64 = 0.02;
/// Routing is no cause where sessions that stay on their backend hit this seldom, in this many calls.
const MIN_SHARE_OF_HITS_AT_HOME: f64 = 0.05;
const CALLS_THAT_SHOW_NO_HITS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum Cause {
    Routing,
    Eviction,
    Expiry,
    Unknown,
    /// The prefix is shorter than any that the server caches, so it is no loss after all.
    TooShort,
}

/// Tokens that could have come from the cache and did not.
pub type Loss = EnumMap<Cause, u64>;

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// Of each call, in the order given.
    pub losses: Vec<Loss>,
    pub reports_hits: bool,
    pub names_backends: bool,
    /// Calls hit text that only other backends had been sent.
    pub backends_share_a_cache: bool,
    pub lifetime: Option<Lifetime>,
    /// Roughly the tokens that one backend's cache holds.
    pub capacity: Option<u64>,
}

/// A call that came back to text which its backend had been sent.
struct Revisit {
    call: usize,
    /// The part that most of the loss is in, or the last part if none was lost.
    part: Held,
    lost_tokens: u64,
    /// Where the hit ended inside that part, if it did.
    kept_until: Option<u64>,
    pressure: EnumMap<LastUse, Pressure>,
}

impl Diagnosis {
    /// The calls of several workers must have been through [`super::pool_workers`].
    pub fn of(calls: &[Call]) -> Self {
        let (minimum, common_start) = (minimum(calls), common_start(calls));
        let mut diagnosis = Self {
            losses: vec![Loss::default(); calls.len()],
            reports_hits: calls.iter().any(|call| call.cached_tokens > 0),
            names_backends: calls.iter().any(|call| call.backend.is_some()),
            backends_share_a_cache: backends_share_a_cache(calls, common_start),
            ..Self::default()
        };
        let (mut revisits, staying_helps) = (Vec::new(), staying_helps(calls, common_start));
        for (index, call) in calls.iter().enumerate() {
            let Some(reuse) = &call.reuse else { continue };
            let (loss, lost) = (&mut diagnosis.losses[index], call.lost_tokens());
            let knows = |is_shared: bool| !is_shared || !reuse.is_incomplete;
            if call.cached_tokens == 0 && reuse.ideal_tokens < minimum {
                loss[Cause::TooShort] = lost;
                continue;
            }
            if call.backend.is_none() || !diagnosis.reports_hits || diagnosis.backends_share_a_cache
            {
                loss[Cause::Unknown] = lost;
                continue;
            }
            let revisit = Revisit::of(index, call, reuse, minimum, common_start);
            let lost_here = revisit.as_ref().map_or(0, |it| it.lost_tokens);
            loss[Cause::Unknown] = lost_here;
            let is_routed =
                reuse.is_elsewhere && knows(reuse.is_shared) && (reuse.is_shared || staying_helps);
            loss[if is_routed { Cause::Routing } else { Cause::Unknown }] += lost - lost_here;
            let is_timed = |it: &Revisit| call.is_timed && it.part.since_start > Micros::ZERO;
            revisits.extend(revisit.filter(|it| is_timed(it) && knows(it.part.is_shared)));
        }
        // A server may treat a system prompt unlike a session's own text, so neither is evidence
        // about the other.
        let histories = EnumMap::from_fn(|from| History::of(calls, from));
        let (shared, own) = revisits.into_iter().partition(|it| it.part.is_shared);
        for revisits in [shared, own] {
            diagnosis.explain(calls, &histories, revisits);
        }
        diagnosis
    }

    /// Moves what was lost on its own backend from unknown to eviction or expiry.
    fn explain(
        &mut self,
        calls: &[Call],
        histories: &EnumMap<LastUse, History>,
        mut revisits: Vec<Revisit>,
    ) {
        for (from, history) in histories {
            let asked =
                revisits.iter().map(|it| (&calls[it.call], &it.part, calls[it.call].started));
            for (index, pressure) in history.pressures(asked).into_iter().enumerate() {
                revisits[index].pressure[from] = pressure;
            }
        }
        // Once records are sampled, the pressure is too rough to be evidence.
        let exact = revisits.iter().filter(|it| calls[it.call].weight <= 1);
        let mut trials: Vec<_> = exact.flat_map(|it| it.trials(calls)).collect();
        let lifetime = Lifetime::find(&trials);
        let clock = lifetime.map_or(LastUse::CallStart, |it| it.from);
        let shortest_lifetime = longest_kept(clock, &trials).unwrap_or_default();
        trials.retain(|trial| !lifetime.is_some_and(|it| it.may_explain(trial)));
        let capacity = Capacity::find(&trials);
        self.lifetime = lifetime.or(self.lifetime);
        self.capacity = capacity.map(|it| it.tokens).or(self.capacity);

        // Where either limit would have removed a prefix, the cause is the one that came first.
        revisits.retain(|it| it.lost_tokens > 0);
        let evicted_within = |idle: Micros| -> Vec<bool> {
            let Some(capacity) = capacity else { return vec![false; revisits.len()] };
            let asked = revisits.iter().map(|it| {
                let call = &calls[it.call];
                (call, &it.part, call.started - (it.part.idle()[clock] - idle))
            });
            let pressures = histories[capacity.from].pressures(asked);
            pressures.iter().map(|pressure| pressure.tokens > capacity.tokens).collect()
        };
        let evicted_first = evicted_within(shortest_lifetime);
        let perhaps_evicted_first = evicted_within(lifetime.map_or(Micros::NEVER, |it| it.lost));
        for (index, revisit) in revisits.iter().enumerate() {
            let has_expired = lifetime.is_some_and(|it| it.explains(&revisit.trial(calls)));
            let cause = if evicted_first[index] {
                Cause::Eviction
            } else if has_expired && !perhaps_evicted_first[index] {
                Cause::Expiry
            } else {
                continue;
            };
            self.losses[revisit.call][Cause::Unknown] -= revisit.lost_tokens;
            self.losses[revisit.call][cause] += revisit.lost_tokens;
        }
    }
}

impl Revisit {
    fn of(index: usize, call: &Call, reuse: &Reuse, minimum: u64, start: u64) -> Option<Self> {
        let (last, cached) = (reuse.held.last()?, call.cached_tokens);
        if cached == 0 && last.tokens < minimum {
            return None;
        }
        let lost_tokens = match (last.is_kept, reuse.is_elsewhere) {
            (true, _) => 0,
            (false, true) => last.tokens.saturating_sub(cached).min(call.lost_tokens()),
            (false, false) => call.lost_tokens(),
        };
        let middle = cached.saturating_add(lost_tokens / 2);
        let place = reuse.held.iter().position(|part| !part.is_kept && part.tokens > middle);
        let place = place.unwrap_or(reuse.held.len() - 1);
        let part = reuse.held[place];
        let from = reuse.held[..place].last().map_or(0, |before| before.tokens).max(start);
        let is_inside = cached.saturating_sub(from) > part.tokens / 10;
        let kept_until = Some(cached).filter(|_| lost_tokens > 0 && is_inside);
        Some(Self { call: index, part, lost_tokens, kept_until, pressure: EnumMap::default() })
    }

    fn is_alone(&self) -> bool {
        self.pressure[LastUse::CallStart].touches <= 1
    }

    fn trial(&self, calls: &[Call]) -> Trial {
        let is_mostly_gone = calls[self.call].cached_tokens < self.part.tokens / 2;
        Trial {
            idle: self.part.idle(),
            pressure: self.pressure.map(|_, pressure| pressure.tokens),
            was_undisturbed: self.is_alone() && is_mostly_gone,
            is_lost: self.lost_tokens > 0,
        }
    }

    /// A prefix is evicted from its end, so a start that survived had that much less pressure.
    fn trials(&self, calls: &[Call]) -> impl Iterator<Item = Trial> {
        let whole = self.trial(calls);
        let start = self.kept_until.filter(|_| !self.is_alone()).map(|kept| {
            let after = self.part.tokens.saturating_sub(kept);
            let pressure = whole.pressure.map(|_, tokens| tokens.saturating_sub(after));
            Trial { pressure, is_lost: false, ..whole }
        });
        std::iter::once(whole).chain(start)
    }
}

fn hits_own_text(call: &Call, common_start: u64) -> bool {
    let shared = call.held().iter().rfind(|part| part.is_shared).map_or(0, |part| part.tokens);
    call.cached_tokens > shared.max(common_start).saturating_add(CLEARLY_OWN_TOKENS)
}

/// Whether sessions hit their own text on backends that they had never been to.
fn backends_share_a_cache(calls: &[Call], common_start: u64) -> bool {
    let newcomers = calls.iter().filter(|call| {
        call.reuse.as_ref().is_some_and(|reuse| !reuse.is_shared)
            && call.held().iter().all(|part| part.is_shared)
    });
    let hits = newcomers.clone().filter(|call| hits_own_text(call, common_start)).count();
    hits as f64 > newcomers.count() as f64 * MAX_SHARE_OF_HITS_ELSEWHERE
}

/// False if sessions miss even where their last call went, so that no routing would have helped.
fn staying_helps(calls: &[Call], common_start: u64) -> bool {
    let stayed = calls.iter().filter(|call| {
        call.reuse.as_ref().is_some_and(|reuse| !reuse.is_shared && !reuse.is_elsewhere)
    });
    let is_hit = |call: &&Call| call.lost_tokens() == 0 || hits_own_text(call, common_start);
    let (hits, stayed) = (stayed.clone().filter(is_hit).count(), stayed.count());
    stayed < CALLS_THAT_SHOW_NO_HITS || hits as f64 >= stayed as f64 * MIN_SHARE_OF_HITS_AT_HOME
}

/// The shortest hit, if every shorter prefix missed and that is more than chance. Otherwise zero.
fn minimum(calls: &[Call]) -> u64 {
    let hits = calls.iter().map(|call| call.cached_tokens).filter(|&tokens| tokens > 0);
    let Some(shortest) = hits.min().map(|tokens| tokens.min(LARGEST_MINIMUM)) else { return 0 };
    let (mut shorter, mut longer, mut missed) = (0, 0.0, 0.0);
    for (call, part) in calls.iter().filter_map(|call| Some((call, call.held().last()?))) {
        if part.tokens < shortest {
            shorter += 1;
        } else {
            longer += 1.0;
            missed += f64::from(call.cached_tokens == 0);
        }
    }
    let chance = f64::powi((missed + 0.5) / (longer + 1.0), shorter);
    if chance <= MAX_CHANCE || (shorter > 0 && missed == 0.0) { shortest } else { 0 }
}

/// The longest hit of a call with no text of its session's to reuse. It may be on text that we do
/// not know of, such as a gateway's system prompt.
fn common_start(calls: &[Call]) -> u64 {
    let firsts = calls.iter().filter(|call| call.reuse.as_ref().is_none_or(|it| it.is_shared));
    firsts.map(|call| call.cached_tokens).max().unwrap_or(0)
}
