//! `latency.hlog`: the timeline in HdrHistogram's interval log format.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use common::{Histogram, Metric, Micros, Tally};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::Report;
use crate::figures::time_buckets;
use crate::run::{Phase, Scope};

const METRICS: [Metric; 4] = [Metric::Ttft, Metric::Itl, Metric::Tpot, Metric::E2e];

pub fn interval_log(report: &Report, mut out: &mut dyn Write) -> io::Result<()> {
    let run = &report.run;
    let started = UNIX_EPOCH + Duration::from(run.contents.state.spec.started);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are microseconds. Each tag is an endpoint and a latency.")
        .add_comment("Requests of a warm-up are under ENDPOINT.warmup.")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(1e3)
        .begin_log_with(&mut out, &mut serializer)?;
    let in_tag = |c: char| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    // The timeline mixes the phases. A warm-up's samples are told by their values, earliest first.
    let mut warm_ups: Vec<_> = run.endpoints().map(|_| Tally::default()).collect();
    let mut steps = run.load_steps().peekable();
    for bucket in time_buckets(run, Micros::ZERO) {
        while let Some(begun) = steps.next_if(|log| log.clock.start < bucket.span.until) {
            for (cell, totals) in
                run.cells(Phase::Warmup, Scope { step: Some(begun.step.id), ..Scope::default() })
            {
                let latencies = &mut warm_ups[cell.lane.endpoint.index()].latencies;
                METRICS
                    .into_iter()
                    .for_each(|metric| latencies[metric].merge(&totals.tally.latencies[metric]));
            }
            if journal::rounds_timeline(run.log().now) {
                warm_ups
                    .iter_mut()
                    .flat_map(|it| it.latencies.values_mut())
                    .for_each(Histogram::round);
            }
        }
        for ((endpoint, name), warm_up) in run.endpoints().zip(&mut warm_ups) {
            let mut tally = bucket.period(|lane| lane.endpoint == endpoint).tally;
            let name: String = name.chars().map(in_tag).collect();
            for metric in METRICS {
                let unmeasured =
                    tally.latencies[metric].take_shared(&mut warm_up.latencies[metric]);
                let phases = [("", &tally.latencies[metric]), (".warmup", &unmeasured)];
                for (phase, histogram) in phases.into_iter().filter(|(_, it)| it.count() > 0) {
                    let (from, length) = (bucket.span.from.into(), bucket.span.length().into());
                    let tag = format!("{name}{phase}.{metric}");
                    log.write_histogram(&histogram.to_dense(), from, length, Tag::new(&tag))
                        .map_err(io::Error::other)?;
                }
            }
        }
    }
    Ok(())
}
