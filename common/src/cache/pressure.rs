//! How much different text a backend used in a span of time. A cache that drops what was least
//! recently used loses a prefix once this, counted from the prefix's last use, passes its size.

use std::collections::BTreeMap;

use super::call::Call;
use super::evidence::LastUse;
use super::reuse::Held;
use crate::{Micros, Span};

/// Each backend's uses of its cache, in order of time.
pub struct History {
    from: LastUse,
    backends: BTreeMap<u32, Vec<Touch>>,
}

struct Touch {
    at: Micros,
    tokens: u64,
    /// Those of its tokens that were used earlier, each with when.
    used_before: Vec<(Micros, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub tokens: u64,
    pub touches: usize,
}

impl History {
    pub fn of(calls: &[Call], from: LastUse) -> Self {
        let mut history = Self { from, backends: BTreeMap::new() };
        for call in calls {
            let Some(backend) = call.backend else { continue };
            let weighted = |tokens: u64| tokens.saturating_mul(call.weight.max(1).into());
            let used_before = call.held().iter().scan(0, |end, part| {
                let tokens = part.tokens.saturating_sub(std::mem::replace(end, part.tokens));
                Some((history.last_use(call, part), weighted(tokens)))
            });
            let (used_before, input) = (used_before.collect(), weighted(call.input_tokens));
            let tokens = input.saturating_add(weighted(call.output_tokens));
            let touches = history.backends.entry(backend).or_default();
            match from {
                LastUse::CallStart => touches.push(Touch { at: call.started, tokens, used_before }),
                LastUse::CallEnd => touches.extend([
                    Touch { at: call.started, tokens: input, used_before },
                    Touch { at: call.ended, tokens, used_before: vec![(call.started, input)] },
                ]),
            }
        }
        history.backends.values_mut().for_each(|touches| touches.sort_by_key(|touch| touch.at));
        history
    }

    fn last_use(&self, call: &Call, part: &Held) -> Micros {
        // A call that is still running last used it at its start.
        let from = if part.since_end == Micros::ZERO { LastUse::CallStart } else { self.from };
        call.started - part.idle()[from]
    }

    /// For each call and a part of its prefix, the pressure from that part's last use until a time.
    pub fn pressures<'a>(
        &self,
        asked: impl ExactSizeIterator<Item = (&'a Call, &'a Held, Micros)>,
    ) -> Vec<Pressure> {
        let mut found = vec![Pressure::default(); asked.len()];
        let mut by_backend = BTreeMap::<u32, (Vec<usize>, Vec<Span>)>::new();
        for (index, (call, part, until)) in asked.enumerate() {
            let Some(backend) = call.backend else { continue };
            let (indexes, spans) = by_backend.entry(backend).or_default();
            indexes.push(index);
            spans.push(Span { from: self.last_use(call, part), until });
        }
        for (backend, (indexes, spans)) in by_backend {
            let pressures = pressures(&self.backends[&backend], &spans);
            indexes.into_iter().zip(pressures).for_each(|(index, it)| found[index] = it);
        }
        found
    }
}

fn pressures(touches: &[Touch], spans: &[Span]) -> Vec<Pressure> {
    let position = |time| touches.partition_point(|touch| touch.at < time);
    let mut order: Vec<_> = (0..spans.len()).collect();
    order.sort_by_key(|&index| spans[index].until);
    // Each token is counted at the latest touch so far that used it.
    let (mut tokens, mut next) = (Sums(vec![0; touches.len() + 1]), 0);
    let mut pressures = vec![Pressure::default(); spans.len()];
    for index in order {
        let (from, until) = (position(spans[index].from), position(spans[index].until));
        for (place, touch) in touches.iter().enumerate().take(until).skip(next) {
            tokens.add(place, touch.tokens.into());
            for &(when, moved) in &touch.used_before {
                tokens.add(position(when), -i128::from(moved));
            }
        }
        next = until;
        let inside = (tokens.before(until) - tokens.before(from)).clamp(0, u64::MAX.into());
        pressures[index] = Pressure { tokens: inside as u64, touches: until.saturating_sub(from) };
    }
    pressures
}

/// A Fenwick tree.
struct Sums(Vec<i128>);

impl Sums {
    fn add(&mut self, place: usize, amount: i128) {
        let mut node = place + 1;
        while let Some(sum) = self.0.get_mut(node) {
            *sum += amount;
            node += 1 << node.trailing_zeros();
        }
    }

    fn before(&self, place: usize) -> i128 {
        let nodes = std::iter::successors(Some(place), |&node| Some(node & node.checked_sub(1)?));
        nodes.map(|node| self.0[node]).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_used_twice_in_a_span_counts_once() {
        let touch = |at, tokens, before: &[(u64, u64)]| Touch {
            at: Micros(at),
            tokens,
            used_before: before.iter().map(|&(when, tokens)| (Micros(when), tokens)).collect(),
        };
        let touches = [
            touch(10, 1000, &[]),
            touch(20, 500, &[]),
            touch(30, 1200, &[(10, 1000)]),
            touch(40, 1300, &[(30, 1200)]),
        ];
        let spans = [(20, 50), (10, 30), (10, 50), (35, 50), (50, 60)];
        let spans = spans.map(|(from, until)| Span { from: Micros(from), until: Micros(until) });
        let found: Vec<_> =
            pressures(&touches, &spans).iter().map(|it| (it.tokens, it.touches)).collect();
        assert_eq!(found, [(1800, 3), (1500, 2), (1800, 4), (1300, 1), (0, 0)]);
    }
}
