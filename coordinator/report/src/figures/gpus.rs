//! The GPUs behind a set of requests.

use std::collections::BTreeSet;

use crate::run::{Part, Run};

/// How many GPUs served `parts`, if they are of one endpoint and had those GPUs to themselves.
/// `peers` are all the requests that shared the endpoint. Regions with different URLs are different
/// deployments, each of the endpoint's `gpus`.
pub fn gpus_serving(run: &Run, parts: &[Part], peers: &[Part]) -> Option<u32> {
    let endpoint = parts.first()?.lane.endpoint;
    let gpus = run.plan().endpoints[endpoint].gpus?;
    let url = |part: &Part| run.target(part.lane).url.as_str();
    let urls: BTreeSet<_> = parts.iter().map(url).collect();
    let sent = |part: &Part| part.totals.tally.sent();
    let shared =
        peers.iter().filter(|part| part.lane.endpoint == endpoint && urls.contains(url(part)));
    let is_alone = parts.iter().all(|part| part.lane.endpoint == endpoint)
        && parts.iter().map(sent).sum::<u64>() == shared.map(sent).sum::<u64>();
    is_alone.then(|| gpus.saturating_mul(urls.len() as u32))
}
