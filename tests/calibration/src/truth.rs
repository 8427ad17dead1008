//! A model's true capacity, from very long runs that use none of tokenstorm's logic.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use common::Micros;
use common::random::Key;
use rand::RngExt;
use rand_distr::Exp1;

use crate::models::{Model, OUTPUT_TOKENS, PREFIXES};
use crate::server::{Request, Server};

const REQUESTS: u64 = 1_000_000;
/// More than this in flight is a queue that will never drain.
const HOPELESS: u64 = 5000;

fn meets_slo(model: &Model, level: f64) -> bool {
    let (mut server, mut generator) = (Server::new(model.server, 0), Key(1).generator());
    let mut pause = || {
        Micros::from_secs_f64(match model.think_s {
            Some([min, max]) => generator.random_range(min..max),
            None => generator.sample::<f64, _>(Exp1) / level,
        })
    };
    let sources = if model.think_s.is_some() { level as usize } else { 1 };
    let mut due: BinaryHeap<_> = (0..sources).map(|_| Reverse(pause())).collect();
    let (mut sent, mut ended, mut failed, mut late, mut slow) = (0, 0, 0, 0, 0);
    while ended < REQUESTS && sent - ended < HOPELESS {
        let next = due.peek().map_or(Micros::NEVER, |due| due.0);
        if let Some((now, _, reply)) = server.next_reply(next) {
            ended += 1;
            due.extend(model.think_s.map(|_| Reverse(now + pause())));
            let [first, .., last] = reply.text_times[..] else {
                failed += 1;
                continue;
            };
            late += u64::from(first.as_secs_f64() > model.ttft_s);
            let tpot_s = (last - first).as_secs_f64() / (OUTPUT_TOKENS - 1) as f64;
            slow += u64::from(model.tpot_s.is_some_and(|limit| tpot_s > limit));
        } else {
            due.pop();
            let prefix = sent % u64::from(PREFIXES);
            server.submit(
                next,
                sent,
                Request { input_tokens: 0, output_tokens: OUTPUT_TOKENS, prefix },
            );
            sent += 1;
            due.extend(model.think_s.is_none().then(|| Reverse(next + pause())));
        }
    }
    ended == REQUESTS && failed * 100 <= ended && late.max(slow) * 20 <= ended - failed
}

pub fn capacity(model: &Model) -> f64 {
    let (mut low, mut high) = (0.5_f64, 128.0);
    while high > low * 1.002 {
        let middle = (low * high).sqrt();
        *(if meets_slo(model, middle) { &mut low } else { &mut high }) = middle;
    }
    if model.think_s.is_some() { low.floor() } else { low }
}
