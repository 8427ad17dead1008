//! CPU and error at loads that press one core.

use anyhow::{Result, ensure};

use super::Race;
use crate::Bench;
use crate::clients::{Latency, Load, Ours, PROMPT_TOKENS, floor};
use crate::figures::Figure;
use crate::servers::Server;

pub const PACED: Load = Load {
    streams: 1000,
    requests: 2000,
    prompt_tokens: PROMPT_TOKENS,
    tokens: 256,
    ttft_ms: 50,
    itl_ms: 20,
};
pub const SHORT: Load = Load {
    streams: 64,
    requests: 20_000,
    prompt_tokens: PROMPT_TOKENS,
    tokens: 1,
    ttft_ms: 0,
    itl_ms: 0,
};

pub fn paced(bench: &Bench) -> Result<Vec<Figure>> {
    let (race, floor) = (Race::run(bench, &PACED)?, floor(bench, &PACED)?);
    Ok(vec![
        race.cpu("token", PACED.all_tokens())?.times_less(1.5),
        Figure::new(
            "the floor: a client that only reads, µs",
            floor.usage.cpu_us_per(PACED.all_tokens()),
        ),
        race.error(Latency::Ttft, 99)?.at_most(5.0),
        race.error(Latency::Itl, 99)?.at_most(1.0),
        Figure::new("the floor's, which is the machine's noise, ms", floor.itl_error_ms),
        race.memory()?.at_most(80.0),
        race.peak_streams()?,
    ])
}

pub fn defaults(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { prompt_tokens: 1024, tokens: 128, ..PACED };
    let race = Race::run(bench, &load)?;
    Ok(vec![
        race.cpu("token", load.all_tokens())?.times_less(2.5),
        race.error(Latency::Ttft, 99)?.at_most(5.0),
        race.error(Latency::Itl, 99)?.at_most(1.0),
    ])
}

pub fn long(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { requests: 1000, prompt_tokens: 8000, tokens: 128, ..PACED };
    Ok(vec![Race::run(bench, &load)?.cpu("token", load.all_tokens())?.times_less(10.0)])
}

/// The referee cannot see nginx's own delay, so this gives no errors.
pub fn nginx(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { streams: 500, requests: 1000, ..PACED };
    let race = Race::on(Server::nginx, bench, &load)?;
    Ok(vec![race.cpu("token", load.all_tokens())?.times_less(1.3), race.memory()?])
}

pub fn dense(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { streams: 2000, requests: 4000, ..PACED };
    let race = Race::run(bench, &load)?;
    Ok(vec![
        race.cpu("token", load.all_tokens())?,
        race.error(Latency::Ttft, 99)?.at_most(20.0),
        race.error(Latency::Itl, 99)?.at_most(5.0),
        race.peak_streams()?,
    ])
}

pub fn saturated(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { streams: 32, requests: 4000, tokens: 256, ..SHORT };
    Ok(vec![Race::run(bench, &load)?.cpu("token", load.all_tokens())?.times_less(2.5)])
}

pub fn short(bench: &Bench) -> Result<Vec<Figure>> {
    Ok(vec![Race::run(bench, &SHORT)?.cpu("request", SHORT.requests)?.times_less(7.0)])
}

/// The peer does not report its send lag, so this is ours alone.
pub fn open(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { ttft_ms: 20, ..SHORT };
    let referee = Server::referee(bench, &load)?;
    let ended = Ours::new(bench, &referee, &load).at_rate(5000).start()?.finish()?;
    let (summary, truth) = (&ended.summary, referee.truth()?);
    let (reported, served) =
        (summary.count("/overall/requests/succeeded")?, truth.count("/completed")?);
    ensure!(reported == served, "{reported} requests were reported, and {served} served");
    Ok(vec![
        Figure::new("send lag at p99, ms", summary.number("/overall/send_lag_ms/p99")?)
            .at_most(2.0),
        Figure::new("arrivals not served", load.requests as f64 - served as f64).at_most(0.0),
        Figure::new(
            "arrivals a second at the server",
            served as f64 / truth.number("/arrival_span_s")?,
        ),
        Figure::new("CPU a request, µs", ended.usage.cpu_us_per(served)),
    ])
}
