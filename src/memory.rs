//! Whether this machine can hold the requests of a load that it is to send itself.

use std::fs;

use anyhow::{Result, ensure};
use common::plan::{Pacing, Plan};
use nix::sys::resource::{Resource, getrlimit};

/// An image is held in its prompt and in the body that is written from it.
const COPIES: f64 = 2.0;

/// Refuses a load whose generated images would kill the worker, and each one that replaced it.
pub fn check_images(plan: &Plan) -> Result<()> {
    let shape = &plan.load.shape;
    // How many requests an open loop has in flight is up to the endpoint.
    let Pacing::Users { .. } = shape.pacing else { return Ok(()) };
    let in_flight = shape.stages.iter().map(|it| it.from.max(it.to)).fold(0.0, f64::max);
    let in_flight = in_flight.min(shape.requests.map_or(f64::INFINITY, |count| count as f64));
    let weighted =
        plan.requests.iter().filter_map(|it| Some(it.weight * it.images?.bytes() as f64));
    let mean_bytes = weighted.sum::<f64>() / plan.requests.iter().map(|it| it.weight).sum::<f64>();
    let needed = COPIES * mean_bytes * in_flight * plan.endpoints.len() as f64;
    let Some(limit) = (needed > 0.0).then(limit_bytes).flatten() else { return Ok(()) };
    ensure!(
        needed <= limit as f64,
        "the images of {in_flight} users take {:.1} GB, and this machine allows {:.1} GB; use fewer \
         users or smaller images, or spread the load over a cluster",
        needed / 1e9,
        limit as f64 / 1e9
    );
    Ok(())
}

/// The least of the machine's memory, its container's and `ulimit -v`.
fn limit_bytes() -> Option<u64> {
    let of_machine = fs::read_to_string("/proc/meminfo").ok().and_then(|info| {
        let kib = info.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>();
        Some(kib.ok()? << 10)
    });
    let of_container = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    let of_process = getrlimit(Resource::RLIMIT_AS).ok().map(|(soft, _)| soft);
    [of_machine, of_process].into_iter().chain(of_container).flatten().min()
}
