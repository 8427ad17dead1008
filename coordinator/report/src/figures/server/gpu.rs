//! What the GPUs drew in one step. An exporter's values stand still between its refreshes, so only
//! the time from one refresh to another, both under the step's load, says anything about the step.

use common::ServerTotal::*;
use common::{Gpus, SCRAPE_EVERY, ServerSample, ServerTotals, Span};
use serde::Serialize;

use super::window::Window;
use crate::figures::ratio::per;
use crate::run::Run;

/// A step that holds one whole refresh interval always has this much of its time in such intervals.
const MIN_COVERAGE: f64 = 0.3;
/// Under a load that changes, only this much of the time has the mean power of all of it.
const FULL_COVERAGE: f64 = 0.9;
/// A refresh is timed to a second, so over less time than this the power gauge is more exact than
/// the energy counter, if it was read `MIN_READINGS` times.
const MIN_ENERGY_SECONDS: f64 = 20.0;
const MIN_READINGS: f64 = 2.0;

#[derive(Default, Serialize)]
pub struct GpuUse {
    /// The physical GPUs on the pages.
    pub count: Option<u32>,
    /// How often the slowest exporter's values changed.
    pub refresh_s: Option<f64>,
    /// Of all the GPUs together.
    pub power_w: Option<f64>,
    pub joules_per_output_token: Option<f64>,
    /// From 0 to 1, as a mean over the GPUs.
    pub utilization: Option<f64>,
    #[serde(skip)]
    pub has_mig: bool,
    #[serde(skip)]
    pub gap: Option<GpuGap>,
}

/// Why figures are absent. After the first two, only the joules a token are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuGap {
    Unread,
    TooShort,
    /// The pages have another number of GPUs than the endpoint's `gpus`.
    OtherCount,
    /// The GPUs also served requests that are not these.
    Shared,
}

/// One exporter's GPUs in the window.
struct Node {
    gpus: Gpus,
    watts: Option<f64>,
    utilization: Option<f64>,
    coverage: f64,
}

/// Each interval from one refresh to a later one, with what was counted in it.
fn intervals<'a>(samples: &'a [&ServerSample]) -> impl Iterator<Item = (Span, ServerTotals)> + 'a {
    samples.windows(2).filter_map(|pair| {
        // Nobody saw the refresh that a coordinator's first sample shows.
        let start = Some(&pair[0].totals).filter(|totals| totals.get(Samples) > Some(0.0))?;
        let rise = pair[1].totals.since(start).filter(|it| it.get(Resets).unwrap_or(0.0) == 0.0)?;
        Some((Span { from: pair[0].at, until: pair[1].at }, rise))
    })
}

/// The median time between refreshes, over the whole run.
fn refresh_s(samples: &[&ServerSample]) -> Option<f64> {
    const ENOUGH: usize = 99;
    let each = intervals(samples)
        .filter_map(|(span, rise)| per(span.length().as_secs_f64(), rise.get(Samples)?));
    let mut lengths: Vec<_> = each.take(ENOUGH).collect();
    lengths.sort_by(f64::total_cmp);
    lengths.get(lengths.len() / 2).copied()
}

impl Node {
    fn new(run: &Run, window: &Window, samples: &[&ServerSample]) -> Option<Self> {
        // A refresh is seen up to one reading late.
        let from = samples.partition_point(|it| it.at < window.loaded.from + SCRAPE_EVERY);
        let inside =
            samples.get(from..samples.partition_point(|it| it.at <= window.loaded.until))?;
        let (mut totals, mut seconds, outages) = (ServerTotals::default(), 0.0, run.outages());
        for (span, rise) in intervals(inside) {
            if outages.iter().all(|outage| outage.overlap(span).length().0 == 0) {
                totals.merge(&rise);
                seconds += span.length().as_secs_f64();
            }
        }
        let readings = totals.get(Samples)?;
        let mean = |total| per(totals.get(total)?, readings);
        let by_energy = totals.get(Joules).and_then(|joules| per(joules, seconds));
        let prefers_gauge = seconds < MIN_ENERGY_SECONDS && readings >= MIN_READINGS;
        Some(Self {
            gpus: inside.last()?.gpus?,
            watts: if prefers_gauge {
                mean(Watts).or(by_energy)
            } else {
                by_energy.or(mean(Watts))
            },
            utilization: mean(Utilization),
            coverage: per(seconds, window.seconds(window.loaded))
                .filter(|&it| it >= MIN_COVERAGE)?,
        })
    }
}

impl GpuUse {
    pub fn new(
        run: &Run,
        window: &Window,
        pages: &[&[&ServerSample]],
        output_tokens_per_s: Option<f64>,
        has_other_traffic: bool,
    ) -> Self {
        if pages.iter().any(|samples| samples.is_empty()) {
            return Self { gap: Some(GpuGap::Unread), ..Self::default() };
        }
        let refreshes: Option<Vec<_>> = pages.iter().map(|samples| refresh_s(samples)).collect();
        let refresh_s = refreshes.and_then(|all| all.into_iter().reduce(f64::max));
        let nodes: Option<Vec<_>> = pages.iter().map(|it| Node::new(run, window, it)).collect();
        let Some(nodes) = nodes else {
            // Two intervals and a reading always hold a whole one, if the page answers.
            let is_long =
                refresh_s.is_some_and(|it| window.seconds(window.loaded) > 3.0 * (it + 1.0));
            let gap = Some(if is_long { GpuGap::Unread } else { GpuGap::TooShort });
            return Self { refresh_s, gap, ..Self::default() };
        };
        let count: u32 = nodes.iter().map(|node| node.gpus.count).sum();
        let power_w: Option<f64> = nodes.iter().map(|node| node.watts).sum();
        let used = nodes.iter().map(|node| Some(node.utilization? * f64::from(node.gpus.count)));
        let stated = run.plan().endpoints[window.endpoint].gpus;
        let gap = if stated.is_some_and(|stated| stated != count) {
            Some(GpuGap::OtherCount)
        } else {
            (has_other_traffic || shares_a_page(run, window)).then_some(GpuGap::Shared)
        };
        let is_typical = window.is_level || nodes.iter().all(|node| node.coverage >= FULL_COVERAGE);
        let tokens_per_s = output_tokens_per_s.filter(|_| gap.is_none() && is_typical);
        Self {
            count: Some(count),
            refresh_s,
            power_w,
            joules_per_output_token: power_w
                .zip(tokens_per_s)
                .and_then(|(watts, it)| per(watts, it)),
            utilization: used.sum::<Option<f64>>().map(|sum| sum / f64::from(count)),
            has_mig: nodes.iter().any(|node| node.gpus.has_mig),
            gap,
        }
    }
}

/// Whether another endpoint of the step names the same GPUs.
fn shares_a_page(run: &Run, window: &Window) -> bool {
    let pages = |endpoint: common::EndpointId| &run.plan().endpoints[endpoint].gpu_metrics_urls;
    let mut others = window.logged.step.endpoints().into_iter().filter(|&it| it != window.endpoint);
    others.any(|other| pages(other).iter().any(|url| pages(window.endpoint).contains(url)))
}
