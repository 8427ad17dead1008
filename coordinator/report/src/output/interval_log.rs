//! `latency.hlog`: the timeline in HdrHistogram's interval log format.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use common::{Metric, Micros};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::Report;
use crate::figures::time_buckets;

pub fn interval_log(report: &Report, mut out: &mut dyn Write) -> io::Result<()> {
    let run = &report.run;
    let started = UNIX_EPOCH + Duration::from(run.contents.state.spec.started);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are microseconds. Each tag is an endpoint and a latency.")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(1e3)
        .begin_log_with(&mut out, &mut serializer)?;
    let in_tag = |c: char| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    for bucket in time_buckets(run, Micros::ZERO) {
        for (endpoint, name) in run.endpoints() {
            let tally = bucket.period(|lane| lane.endpoint == endpoint).tally;
            let name: String = name.chars().map(in_tag).collect();
            for metric in [Metric::Ttft, Metric::Itl, Metric::Tpot, Metric::E2e] {
                let histogram = &tally.latencies[metric];
                if histogram.count() > 0 {
                    let (from, length) = (bucket.span.from.into(), bucket.span.length().into());
                    let tag = format!("{name}.{metric}");
                    log.write_histogram(&histogram.to_dense(), from, length, Tag::new(&tag))
                        .map_err(io::Error::other)?;
                }
            }
        }
    }
    Ok(())
}
