//! Whether a report says what the server saw, however many workers sent the load.

use anyhow::{Result, ensure};

use super::Race;
use crate::Bench;
use crate::clients::{Latency, Load, Measured, Ours, PROMPT_TOKENS, ours_alone};
use crate::figures::Figure;
use crate::servers::Server;

const LIGHT: Load = Load {
    streams: 50,
    requests: 150,
    prompt_tokens: PROMPT_TOKENS,
    tokens: 32,
    ttft_ms: 50,
    itl_ms: 10,
};
const LATENCIES: [Latency; 3] = [Latency::Ttft, Latency::Itl, Latency::E2e];
const MAX_MEDIAN_ERROR_MS: f64 = 1.0;

pub fn accuracy(bench: &Bench) -> Result<Vec<Figure>> {
    let race = Race::run(bench, &LIGHT)?;
    check_input_and_streams(&race.ours)?;
    let mut figures = Vec::new();
    for latency in LATENCIES {
        figures.push(race.error(latency, 50)?.at_most(MAX_MEDIAN_ERROR_MS));
    }
    for workers in [3, 10] {
        let run = ours_alone(bench, &LIGHT, |run| run.on_workers(workers))?;
        check_input_and_streams(&run)?;
        let errors = LATENCIES.into_iter().map(|latency| run.error_ms(latency, 50));
        let worst = errors.collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max);
        let label = format!("worst of those from {workers} workers, ms");
        figures.push(Figure::new(label, worst).at_most(MAX_MEDIAN_ERROR_MS));
    }
    // One seed is one schedule, so the server should see the same arrivals each time.
    for workers in [1, 3, 10] {
        let load = Load { tokens: 1, ..LIGHT };
        let truth = ours_alone(bench, &load, |run| run.at_rate(200).on_workers(workers))?.truth;
        let label = |what| format!("arrivals from {workers}: {what}, ms");
        figures.extend([
            Figure::new(label("first to last"), truth.number("/arrival_span_s")? * 1e3),
            Figure::new(label("gap at p90"), truth.number("/arrival_gap_ms/p90")?),
        ]);
    }
    Ok(figures)
}

fn check_input_and_streams(run: &Measured) -> Result<()> {
    let (reported, billed) =
        (run.summary.count("/overall/tokens/input")?, run.truth.count("/prompt_tokens")?);
    ensure!(reported == billed, "{reported} input tokens were reported, and {billed} billed");
    let peak = run.truth.count("/peak_in_flight")?;
    ensure!(peak == LIGHT.streams, "the server saw {peak} streams, not {}", LIGHT.streams);
    Ok(())
}

/// Prices are dollars a million tokens, so a token costs that many microdollars.
const INPUT_PRICE: u64 = 1;
const OUTPUT_PRICE: u64 = 4;
const CAP_MICRODOLLARS: u64 = 250_000;

pub fn cap(bench: &Bench) -> Result<Vec<Figure>> {
    // These would cost ten times the cap.
    let load = Load {
        streams: 48,
        requests: 4000,
        prompt_tokens: PROMPT_TOKENS,
        tokens: 128,
        ttft_ms: 20,
        itl_ms: 2,
    };
    let referee = Server::referee(bench, &load)?;
    let run = Ours::new(bench, &referee, &load)
        .with_probe()
        .on_workers(3)
        .set(format!("endpoint.price={{input={INPUT_PRICE},output={OUTPUT_PRICE}}}"))
        .set(format!("budget.max_spend={}", CAP_MICRODOLLARS as f64 / 1e6));
    let (summary, truth) = (run.start()?.finish()?.summary, referee.truth()?);
    let bill = truth.count("/prompt_tokens")? * INPUT_PRICE
        + truth.count("/completion_tokens")? * OUTPUT_PRICE;
    // A median could hide one overspend.
    ensure!(bill <= CAP_MICRODOLLARS, "the bill was {bill} µ$, over the cap of {CAP_MICRODOLLARS}");
    let reported = (summary.number("/spend_usd")? * 1e6).round();
    Ok(vec![
        Figure::new(
            "the server's bill, % of the cap",
            100.0 * bill as f64 / CAP_MICRODOLLARS as f64,
        )
        .at_most(100.0),
        Figure::new("error in the reported spend, µ$", (reported - bill as f64).abs()).at_most(0.0),
    ])
}
