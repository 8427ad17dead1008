//! Memory, and a run's fixed cost in time.

use anyhow::{Result, ensure};

use super::speed::SHORT;
use crate::Bench;
use crate::clients::{Load, Ours, PROMPT_TOKENS, ours_alone, peer_alone};
use crate::figures::Figure;
use crate::servers::Server;

pub fn idle(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load {
        streams: 15_000,
        requests: 15_000,
        prompt_tokens: PROMPT_TOKENS,
        tokens: 4,
        ttft_ms: 50,
        itl_ms: 2000,
    };
    let run = ours_alone(bench, &load, |run| run.set("load.start=6000/s"))?;
    let held = run.peak_streams()?;
    Ok(vec![
        Figure::new("the worker's memory a stream, KB", run.usage.children_peak_mb * 1e3 / held)
            .at_most(50.0),
        Figure::new("streams short of 15,000 at the server", load.streams as f64 - held)
            .at_most(0.0),
    ])
}

/// The probe is answered at once too, so all of the time is the client's.
pub fn overhead(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { streams: 1, requests: 1, ..SHORT };
    let referee = Server::referee(bench, &load)?;
    let ours = Ours::new(bench, &referee, &load).with_probe().start()?.finish()?;
    let reported = ours.summary.count("/overall/requests/succeeded")?;
    let served = referee.truth()?.count("/completed")?;
    let probes = ours.summary.count("/unmeasured_requests")?;
    ensure!(
        reported == load.requests && served == reported + probes,
        "{reported} requests and {probes} probes were reported, and {served} served"
    );
    let peer = peer_alone(bench, &load)?.map(|run| run.usage);
    Ok(vec![
        Figure::new("start to report, ms", ours.usage.wall.as_secs_f64() * 1e3)
            .beside(peer.as_ref().map(|usage| usage.wall.as_secs_f64() * 1e3))
            .at_most(500.0),
        Figure::new("CPU, ms", ours.usage.cpu.as_secs_f64() * 1e3)
            .beside(peer.map(|usage| usage.cpu.as_secs_f64() * 1e3)),
    ])
}

pub fn soak(bench: &Bench) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (name, requests) in [("500,000", 500_000), ("5,000,000", 5_000_000)] {
        let usage = ours_alone(bench, &Load { requests, ..SHORT }, |run| run)?.usage;
        figures.extend([
            Figure::new(format!("worker over {name}, MB"), usage.children_peak_mb),
            Figure::new(format!("coordinator over {name}, MB"), usage.own_peak_mb),
        ]);
    }
    Ok(figures)
}
