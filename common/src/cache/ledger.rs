//! Which backend was sent each prefix, and when.

use rustc_hash::FxHashMap;

use super::outline::{Measure, Outline, PrefixSize};
use super::reuse::{Held, Reuse};
use super::rounding::Rounding;
use crate::Micros;
use crate::random::Key;

/// For each of a ledger's two generations, which then takes some 20 MB.
const MAX_SHARED_USES: usize = 150_000;
/// A header that differs in every reply must not make each lookup longer.
const MAX_USES_OF_A_SEGMENT: usize = 256;
const MAX_HELD_PARTS: usize = 4;

/// A call whose prompt the server processed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    /// Any number that stands for its backend.
    pub backend: u64,
    pub sent: Micros,
    /// When it left the server's queue, as far as is known.
    pub started: Micros,
    /// When its first token came, and so its prompt was surely cached.
    pub ready: Micros,
    pub ended: Micros,
    pub input_tokens: u64,
    pub cached_tokens: u64,
}

/// The calls that took a segment to one backend, up to one length.
#[derive(Clone, Copy)]
struct Use {
    backend: u64,
    length: u64,
    first_ready: Micros,
    last_started: Micros,
    last_ended: Micros,
    /// Of the shortest of their prompts, which gives the best estimate of the prefix.
    measure: Measure,
}

/// The segments that were sent, each known by a hash of the prompt up to its start and its id.
#[derive(Default)]
pub struct Prefixes {
    uses: FxHashMap<u64, Vec<Use>>,
    count: usize,
}

impl Prefixes {
    fn of(&self, key: Key) -> &[Use] {
        self.uses.get(&key.0).map_or(&[], Vec::as_slice)
    }

    /// Returns whether an older use had to be forgotten.
    fn add(&mut self, key: Key, mut new: Use) -> bool {
        let uses = self.uses.entry(key.0).or_insert_with(|| Vec::with_capacity(1));
        self.count -= uses.len();
        uses.retain(|old| {
            if (old.backend, old.length) == (new.backend, new.length) {
                new.first_ready = new.first_ready.min(old.first_ready);
                new.last_started = new.last_started.max(old.last_started);
                new.last_ended = new.last_ended.max(old.last_ended);
                if old.measure.length < new.measure.length {
                    new.measure = old.measure;
                }
            }
            old.backend != new.backend || old.length > new.length
        });
        let is_full = uses.len() >= MAX_USES_OF_A_SEGMENT;
        if is_full {
            uses.remove(0);
        }
        uses.push(new);
        self.count += uses.len();
        is_full
    }
}

/// What one worker knows of one endpoint's cache, besides each session's own [`Prefixes`].
#[derive(Default)]
pub struct Ledger {
    shared: Prefixes,
    older_shared: Prefixes,
    has_forgotten: bool,
    rounding: Rounding,
}

/// A prefix that earlier calls sent.
#[derive(Clone, Copy)]
struct Match {
    length: u64,
    by: Use,
    is_shared: bool,
}

impl Ledger {
    /// Notes the call, and says what it could have reused. `None` if nothing.
    pub fn account(
        &mut self,
        session: &mut Prefixes,
        outline: &Outline,
        call: &Served,
    ) -> Option<Reuse> {
        self.rounding.observe(call.cached_tokens);
        let measure = Measure::of(outline, call.input_tokens);
        let (mut anywhere, mut here) = (None::<Match>, Vec::new());
        let (mut key, mut offset) = (Key(0), 0);
        for segment in outline.segments.iter().filter(|segment| segment.length > 0) {
            key = key.with(segment.id);
            if segment.is_shared {
                self.bring_forward(key);
            }
            let prefixes = if segment.is_shared { &mut self.shared } else { &mut *session };
            let matches = prefixes.of(key).iter().filter(|it| it.first_ready <= call.sent);
            let matches = matches.map(|&by| Match {
                length: offset + by.length.min(segment.length),
                by,
                is_shared: segment.is_shared,
            });
            let reaches = |longest: Option<&Match>| longest.map_or(0, |it| it.length) == offset;
            if reaches(anywhere.as_ref()) {
                let best = |it: &Match| (it.length, std::cmp::Reverse(it.by.measure.length));
                anywhere = matches.clone().max_by_key(best).or(anywhere);
            }
            if reaches(here.last()) {
                // On one backend the later uses are the shorter, as a longer one replaces them.
                for found in matches.rev().filter(|it| it.by.backend == call.backend) {
                    extend(&mut here, found);
                }
            }
            self.has_forgotten |= prefixes.add(
                key,
                Use {
                    backend: call.backend,
                    length: segment.length,
                    first_ready: call.ready,
                    last_started: call.started,
                    last_ended: call.ended,
                    measure,
                },
            );
            (key, offset) = (key.with(segment.length), offset + segment.length);
        }
        if self.shared.count > MAX_SHARED_USES {
            self.has_forgotten |= self.older_shared.count > 0;
            self.older_shared = std::mem::take(&mut self.shared);
        }
        Some(self.compare(call, measure, anywhere?, &here))
    }

    fn bring_forward(&mut self, key: Key) {
        if let Some(uses) = self.older_shared.uses.remove(&key.0) {
            self.older_shared.count -= uses.len();
            self.shared.count += uses.len();
            self.shared.uses.insert(key.0, uses);
        }
    }

    fn compare(&self, call: &Served, own: Measure, anywhere: Match, here: &[Match]) -> Reuse {
        let size = |found: &Match| {
            let nearest =
                if found.by.measure.length <= own.length { found.by.measure } else { own };
            let PrefixSize { likely, least } = nearest.prefix(found.length);
            PrefixSize { likely: likely.min(own.tokens), least: least.min(own.tokens) }
        };
        let covers = |tokens, size: PrefixSize| self.rounding.covers(tokens, size);
        let (cached, ideal) = (call.cached_tokens, size(&anywhere));
        let parts = here.iter().map(|found| (found, size(found)));
        // A part too short to show in the count is evidence of nothing.
        let held = parts.filter(|&(_, size)| !covers(0, size)).map(|(found, size)| Held {
            tokens: size.likely,
            since_end: call.started - found.by.last_ended,
            since_start: call.started - found.by.last_started,
            is_shared: found.is_shared,
            is_kept: covers(cached, size),
        });
        let mut held: Vec<_> = held.collect();
        if held.len() > MAX_HELD_PARTS {
            held.drain(1..=held.len() - MAX_HELD_PARTS);
        }
        Reuse {
            ideal_tokens: if covers(cached, ideal) { cached } else { ideal.likely },
            is_elsewhere: here.last().is_none_or(|found| found.length < anywhere.length),
            held,
            is_shared: anywhere.is_shared,
            is_incomplete: self.has_forgotten,
        }
    }
}

/// Adds a longer match, in place of the last one if the same call used both.
fn extend(matches: &mut Vec<Match>, found: Match) {
    let kind = |it: &Match| (it.by.last_started, it.is_shared);
    match matches.last_mut() {
        Some(last) if found.length <= last.length => {}
        Some(last) if kind(last) == kind(&found) => *last = found,
        _ => matches.push(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::Segment;

    /// Ids from 100 on are shared.
    fn outline(segments: &[(u64, u64)]) -> Outline {
        let segment = |&(id, length)| Segment { id, length, is_shared: id >= 100 };
        Outline { segments: segments.iter().map(segment).collect(), ..Outline::default() }
    }

    /// It is sent at `second`, has its first token a second later, and ends after two.
    fn call(backend: u64, second: u64, input_tokens: u64, cached_tokens: u64) -> Served {
        let [sent, ready, ended] = [0, 1, 2].map(|later| Micros::from_secs(second + later));
        Served { backend, sent, started: sent, ready, ended, input_tokens, cached_tokens }
    }

    fn session() -> impl FnMut(&[(u64, u64)], Served) -> Option<Reuse> {
        let (mut ledger, mut own) = (Ledger::default(), Prefixes::default());
        move |segments, call| ledger.account(&mut own, &outline(segments), &call)
    }

    fn parts(reuse: &Reuse) -> Vec<(u64, u64, bool)> {
        let part = |held: &Held| (held.tokens, held.since_end.whole_secs(), held.is_kept);
        reuse.held.iter().map(part).collect()
    }

    #[test]
    fn the_ideal_is_the_earlier_prompt_as_the_server_counted_it() {
        let mut send = session();
        assert_eq!(send(&[(0, 1000)], call(0, 0, 1337, 0)), None);
        let missed = send(&[(0, 1000), (1, 300)], call(0, 10, 1750, 0)).unwrap();
        assert_eq!((missed.ideal_tokens, parts(&missed)), (1337, vec![(1337, 8, false)]));
        let rounded = send(&[(0, 1000), (1, 300), (2, 300)], call(0, 15, 2200, 1664)).unwrap();
        assert_eq!((rounded.ideal_tokens, parts(&rounded)), (1664, vec![(1750, 3, true)]));
    }

    #[test]
    fn a_backend_still_holds_what_it_was_sent_two_calls_ago() {
        let mut send = session();
        send(&[(0, 500)], call(0, 0, 530, 0));
        let second = send(&[(0, 500), (1, 100)], call(1, 3, 640, 0)).unwrap();
        assert_eq!((second.ideal_tokens, second.is_elsewhere, parts(&second)), (530, true, vec![]));
        let third = send(&[(0, 500), (1, 100), (2, 200)], call(0, 6, 850, 527)).unwrap();
        assert_eq!((third.ideal_tokens, third.is_elsewhere), (640, true));
        assert_eq!(parts(&third), [(530, 4, true)]);
    }

    #[test]
    fn a_prompt_that_had_no_first_token_yet_could_not_be_reused() {
        let mut send = session();
        send(
            &[(100, 1000), (0, 100)],
            Served { ready: Micros::from_secs(2), ..call(0, 0, 1100, 0) },
        );
        assert_eq!(send(&[(100, 1000), (1, 100)], call(0, 1, 1100, 0)), None);
        assert_eq!(send(&[(100, 1000), (2, 100)], call(0, 2, 1100, 0)).unwrap().ideal_tokens, 1000);
    }

    #[test]
    fn a_compacted_prompt_keeps_its_start_and_each_part_has_its_own_idle_time() {
        let mut send = session();
        send(&[(0, 8000)], call(0, 0, 8000, 0));
        let compacted = send(&[(0, 3000), (1, 500)], call(0, 50, 3500, 0)).unwrap();
        assert_eq!(compacted.ideal_tokens, 3000);
        let resumed = send(&[(0, 8000), (2, 100)], call(0, 60, 8100, 2992)).unwrap();
        assert_eq!(resumed.ideal_tokens, 8000);
        assert_eq!(parts(&resumed), [(3000, 8, true), (8000, 58, false)]);
    }

    #[test]
    fn an_estimated_prefix_shows_no_loss_when_the_rest_is_denser_or_holds_an_image() {
        for (rest, has_media, input) in [(1000, false, 4000), (20, true, 49_000)] {
            let mut ledger = Ledger::default();
            let outline = Outline { rest, has_media, ..outline(&[(100, 1000)]) };
            let mut send = |call| ledger.account(&mut Prefixes::default(), &outline, &call);
            send(call(0, 0, input, 0));
            assert_eq!(send(call(0, 5, input, 992)).unwrap().ideal_tokens, 992);
            assert_eq!(send(call(0, 9, input, 0)).unwrap().ideal_tokens, 1250);
        }
    }

    #[test]
    fn shared_text_in_use_is_remembered_and_the_rest_is_bounded() {
        let mut ledger = Ledger::default();
        let mut reuse = None;
        for number in 0..3 * MAX_SHARED_USES as u64 {
            let outline = outline(&[(100, 1000), (101 + number, 1000)]);
            reuse = ledger.account(&mut Prefixes::default(), &outline, &call(0, number, 2000, 0));
            assert!(number == 0 || reuse.as_ref().is_some_and(|it| it.ideal_tokens == 1000));
        }
        assert!(reuse.unwrap().is_incomplete);
        assert!(ledger.shared.count + ledger.older_shared.count <= 2 * MAX_SHARED_USES + 2);
    }
}
