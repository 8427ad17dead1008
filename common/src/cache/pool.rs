//! Shared text across workers, each of which knows only what it sent itself.

use super::call::Call;
use super::ledger::{Ledger, Prefixes, Served};

/// Works out again what each call could have reused of shared text, from all workers' calls.
/// Where it cannot, the worker's own figure stands, and is marked incomplete.
pub fn pool_workers(calls: &mut [Call]) {
    let mut order: Vec<_> = (0..calls.len()).collect();
    order.sort_by_key(|&index| calls[index].sent);
    let (mut ledger, mut is_sampled) = (Ledger::default(), false);
    for index in order {
        let call = &mut calls[index];
        is_sampled |= call.weight > 1;
        let served = Served {
            backend: call.backend.map_or(u64::MAX, u64::from),
            sent: call.sent,
            started: call.started,
            ready: call.ready,
            ended: call.ended,
            input_tokens: call.input_tokens,
            cached_tokens: call.cached_tokens,
        };
        let outline = call.shared_start.take().filter(|_| !is_sampled);
        let pooled = outline.and_then(|it| ledger.account(&mut Prefixes::default(), &it, &served));
        match (&mut call.reuse, pooled) {
            (None, pooled) => call.reuse = pooled,
            (Some(own), Some(pooled))
                if own.is_shared && pooled.ideal_tokens >= own.ideal_tokens =>
            {
                *own = pooled;
            }
            (Some(own), _) => own.is_incomplete = true,
        }
    }
}
