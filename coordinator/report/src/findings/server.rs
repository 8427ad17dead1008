//! What limits the figures that come from servers' and GPUs' own metrics.

use common::EndpointId;

use super::finding::Findings;
use crate::figures::{Engine, GpuGap, GpuUse, Group};
use crate::run::{Run, Scope};
use crate::summary::Summary;
use crate::text::{about, count, counted, number, some_of};

/// In a shorter step the second or so that is lost at each edge is a large part.
const MIN_SECONDS: f64 = 10.0;
const WELL_COVERED: f64 = 0.75;

/// The figures of the steps that `holds` picks, and words for where those are.
fn picked<'a, T>(
    steps: &[(&str, &'a T)],
    holds: impl Fn(&T) -> bool,
) -> Option<(Vec<&'a T>, String)> {
    let (names, found): (Vec<_>, Vec<_>) =
        steps.iter().copied().filter(|(_, it)| holds(it)).unzip();
    let place =
        if names.first()?.is_empty() { String::new() } else { format!(" ({})", some_of(&names)) };
    Some((found, place))
}

impl Findings {
    pub(super) fn servers(&mut self, run: &Run, summary: &Summary) {
        for (endpoint, _) in run.endpoints() {
            let steps: Vec<(&str, &Group)> = summary.steps_of(endpoint).collect();
            let engines =
                steps.iter().filter_map(|(name, it)| Some((*name, it.side.server.as_ref()?)));
            let gpus = steps.iter().filter_map(|(name, it)| Some((*name, it.side.gpu.as_ref()?)));
            let label = run.label(Scope { endpoint: Some(endpoint), ..Scope::default() });
            // A run that was stored before counters were read has none.
            if run.contents.server_samples.iter().all(|sample| !sample.totals.is_empty()) {
                self.engines(&label, &engines.collect::<Vec<_>>());
            }
            self.gpus(run, endpoint, &label, &gpus.collect::<Vec<_>>());
        }
    }

    fn engines(&mut self, label: &str, steps: &[(&str, &Engine)]) {
        let ratios = |found: Vec<&Engine>| {
            found.iter().filter_map(|it| it.output_tokens_ratio).collect::<Vec<_>>()
        };
        let is_covered = |it: &Engine| it.coverage.is_none_or(|share| share >= WELL_COVERED);
        let has_restarted = |it: &Engine| it.restarts > Some(0);
        if let Some((found, place)) = picked(steps, Engine::has_other_traffic) {
            let text = format!(
                "The server had other traffic: it generated up to {} times as many tokens as this \
                 load asked of it{place}. Its own figures include that traffic, and ours were \
                 measured beside it.",
                number(ratios(found).into_iter().fold(0.0, f64::max))
            );
            self.warn("server_shared", about(label, &text));
        }
        if let Some((found, place)) = picked(steps, has_restarted) {
            let restarts = found.iter().filter_map(|it| it.restarts).sum();
            let text = format!(
                "The server's counters went back {}{place}. Either it restarted, or one of the \
                 `metrics_urls` is a load balancer: list each replica's own page.",
                counted(restarts, "time")
            );
            self.warn("server_restarted", about(label, &text));
        }
        let is_sound = |it: &Engine| it.seconds >= MIN_SECONDS && !has_restarted(it);
        if let Some((_, place)) = picked(steps, |it| is_sound(it) && !is_covered(it)) {
            let text = format!(
                "The server's metrics could not be read for much of the time{place}, so its own \
                 figures are absent or leave some requests out."
            );
            self.note("server_unread", about(label, &text));
        }
        if let Some((found, place)) =
            picked(steps, |it| is_sound(it) && is_covered(it) && it.saw_too_little())
        {
            let text = format!(
                "The server's metrics counted as little as {} of the tokens that we received{place}. \
                 A replica may be missing from `metrics_urls`.",
                crate::text::percent(ratios(found).into_iter().fold(1.0, f64::min))
            );
            self.note("server_partly_seen", about(label, &text));
        }
    }

    fn gpus(&mut self, run: &Run, endpoint: EndpointId, label: &str, steps: &[(&str, &GpuUse)]) {
        for gap in [GpuGap::Unread, GpuGap::TooShort, GpuGap::OtherCount, GpuGap::Shared] {
            let Some((found, place)) = picked(steps, |it| it.gap == Some(gap)) else { continue };
            let text = match (gap, found[0].refresh_s) {
                (GpuGap::Unread, _) => format!(
                    "There are no GPU figures{place}, since a page of `gpu_metrics_urls` could not \
                     be read."
                ),
                (GpuGap::TooShort, Some(refresh)) => format!(
                    "There are no GPU figures{place}, since the exporter refreshes only every {} s. \
                     Measure for at least {} s, or start it with --collect-interval 1000.",
                    count(refresh.round().max(1.0) as u64),
                    count(2 * refresh.round().max(1.0) as u64 + 2)
                ),
                (GpuGap::TooShort, None) => format!(
                    "There are no GPU figures{place}, since the exporter did not refresh twice \
                     during the run. By default it does every 30 s: measure for over a minute, or \
                     start it with --collect-interval 1000."
                ),
                (GpuGap::OtherCount, _) => format!(
                    "Joules a token are left out: the exporter's pages have {}, but `gpus` is {}. \
                     To pick the endpoint's own, end a page's URL with their labels, as in #gpu=0,1.",
                    counted(found[0].count.unwrap_or(0).into(), "GPU"),
                    run.plan().endpoints[endpoint].gpus.unwrap_or(0)
                ),
                (GpuGap::Shared, _) => format!(
                    "Joules a token are left out{place}, since the GPUs also served other requests."
                ),
            };
            self.note("gpu_figures_absent", about(label, &text));
        }
        if steps.iter().any(|(_, it)| it.has_mig) {
            let text = "The GPUs are split into MIG instances. Power and joules a token are of each \
                        whole GPU, whatever its other instances ran.";
            self.note("gpu_mig", about(label, text));
        }
    }
}
