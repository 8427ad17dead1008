//! Findings about the endpoint: where it saturates, where its time goes, and how it drifts.

use common::steady::Growth;
use common::{EndpointId, Micros};

use super::finding::Findings;
use crate::figures::{Breakdown, Cause, Drift, Sample};
use crate::run::{Run, Scope};
use crate::study::round_level;
use crate::summary::Summary;
use crate::text::{self, about, millis, percent};

/// A median that grows by this factor, over enough requests, has drifted.
const DRIFT_FACTOR: f64 = 1.25;
const DRIFT_MS: f64 = 5.0;
const DRIFT_REQUESTS: u64 = 30;
const DRIFT_ERROR_RATE: f64 = 0.05;
const STALL_MS: f64 = 2000.0;

fn explain(time: &Breakdown) -> String {
    let first = millis(time.first_text_ms);
    let wait = match time.generation_ms {
        Some(_) => format!("the {first} to the first token"),
        None => format!("the {first} to the reply"),
    };
    let [network, queueing, model, generation, slowed] = [
        time.network_ms,
        time.queueing_ms,
        time.model_ms,
        time.generation_ms,
        time.generation_slowed_ms,
    ]
    .map(|part| part.map(millis));
    let part =
        |time: &Option<String>, what: &str| time.as_ref().map(|time| format!("{time} is {what}"));
    let parts = [part(&network, "network"), part(&queueing, "queueing"), part(&model, "the model")];
    let parts = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let split = if parts.is_empty() { String::new() } else { format!(" Of {wait}, {parts}.") };
    match time.cause {
        Cause::Network if time.farther_ms >= 1.0 => {
            let farther = millis(time.farther_ms);
            format!("The network adds {farther} more than from the nearest region.{split}")
        }
        Cause::Network => format!("The network slows the start.{split}"),
        Cause::Queueing => {
            let much = time.generation_slowed_ms.is_some_and(|ms| ms * 10.0 > time.first_text_ms);
            let slowed = slowed
                .filter(|_| much)
                .map(|time| format!(" A full batch adds {time} after that."));
            format!(
                "The load makes requests wait: it is queueing.{split}{}",
                slowed.unwrap_or_default()
            )
        }
        Cause::Batching => format!(
            "Tokens come more slowly in a full batch: that is {} of the {} that generating takes.{split}",
            slowed.unwrap_or_default(),
            generation.unwrap_or_default()
        ),
        Cause::Buffering => format!(
            "Streams are buffered on their way, so {wait} includes generating, and the model's own \
             speed is unknown."
        ),
        Cause::Model => {
            let share = time
                .inference_share
                .map(|share| format!(": {} of a reply is inference", percent(share)));
            let rest =
                generation.map(|time| format!(" After the first token, generating takes {time}."));
            format!(
                "Most of the time goes to the model{}.{split}{}",
                share.unwrap_or_default(),
                rest.unwrap_or_default()
            )
        }
        Cause::Unknown if time.queueing_ms.is_some() => format!(
            "The load adds little to {wait}. Whether that goes to the model or to a gateway on the \
             way is unknown, as the server reports no timings."
        ),
        Cause::Unknown => format!(
            "Whether {wait} goes to the model or to a queue is unknown: the server reports no \
             timings, and no baseline with prompts of this length settles it."
        ),
    }
}

fn changes(drift: &Drift) -> Vec<String> {
    type Median = fn(&Sample) -> Option<f64>;
    let medians: [(&str, Median); 3] = [
        ("TTFT", |sample| sample.ttft_p50_ms),
        ("TPOT", |sample| sample.tpot_p50_ms),
        ("E2E", |sample| sample.e2e_p50_ms.filter(|_| sample.ttft_p50_ms.is_none())),
    ];
    let (first, last) = (&drift.first, &drift.last);
    let slower = medians.into_iter().filter_map(|(name, median)| {
        let (before, after) = median(first).zip(median(last))?;
        let drifted = first.succeeded.min(last.succeeded) >= DRIFT_REQUESTS
            && after > before * DRIFT_FACTOR
            && after > before + DRIFT_MS;
        drifted.then(|| format!("median {name} went from {} to {}", millis(before), millis(after)))
    });
    let errors = (first.error_rate.zip(last.error_rate))
        .filter(|(before, after)| {
            first.succeeded >= DRIFT_REQUESTS && after - before > DRIFT_ERROR_RATE
        })
        .map(|(before, after)| {
            format!("errors went from {} to {}", percent(before), percent(after))
        });
    slower.chain(errors).collect()
}

impl Findings {
    pub(super) fn knees(&mut self, run: &Run, summary: &Summary) {
        let Some(study) = &summary.study else { return };
        for (endpoint, knee) in EndpointId::zip(study.knee.values()) {
            let Some(step) = study.steps.iter().rfind(|step| {
                Some(step.level) == *knee
                    && step.by_endpoint.0[endpoint.index()].1.requests.scheduled > 0
            }) else {
                continue;
            };
            let tokens = step.by_endpoint.0[endpoint.index()].1.throughput().filter(|&n| n > 0.0);
            let tokens =
                tokens.map(|rate| format!(", with {} output tokens/s", text::number(rate)));
            let level = study.describe(step.level);
            let text = format!(
                "Of the loads tried, throughput stops growing at {level}{}.",
                tokens.unwrap_or_default()
            );
            let label = run.label(Scope { endpoint: Some(endpoint), ..Scope::default() });
            self.note("knee", about(&label, &text));
        }
    }

    pub(super) fn causes(&mut self, run: &Run, summary: &Summary) {
        if summary.is_grid() {
            return self.causes_in_a_grid(summary);
        }
        for times in summary.time_breakdown.chunk_by(|one, next| one.endpoint == next.endpoint) {
            let step = summary.study.iter().filter_map(|study| {
                Some(format!(
                    "{}={}",
                    study.axis,
                    round_level(study.examined(times[0].lane.endpoint)?.level)
                ))
            });
            // Regions that agree need saying only once.
            let agree = times.iter().all(|time| time.cause == times[0].cause);
            let slowest = times.iter().max_by(|a, b| a.first_text_ms.total_cmp(&b.first_text_ms));
            for time in
                times.iter().filter(|&time| !agree || slowest.is_some_and(|s| s.lane == time.lane))
            {
                let lane = run.label(Scope::default().in_lane(time.lane));
                let mut label: Vec<_> = step.clone().collect();
                label.extend(Some(lane).filter(|lane| !lane.is_empty()));
                let others = if agree && times.len() > 1 {
                    " The cause is the same in every region."
                } else {
                    ""
                };
                self.note("diagnosis", about(&label.join(", "), &(explain(time) + others)));
            }
        }
    }

    /// One for each cause, as a grid may have hundreds of variants.
    fn causes_in_a_grid(&mut self, summary: &Summary) {
        let times = &summary.time_breakdown;
        for (place, time) in times.iter().enumerate() {
            let is_alike = |other: &&Breakdown| other.cause == time.cause;
            if times[..place].iter().any(|other| is_alike(&other)) {
                continue;
            }
            let others = match times.iter().filter(is_alike).count() - 1 {
                0 => String::new(),
                others => format!(
                    " The cause is the same in {}.",
                    text::counted(others as u64, "other case")
                ),
            };
            self.note("diagnosis", about(&time.label, &(explain(time) + &others)));
        }
    }

    pub(super) fn queues(&mut self, run: &Run, summary: &Summary) {
        for (endpoint, growth) in &summary.growth {
            let Growth { metric, from, to, .. } = growth;
            let text = format!(
                "The queue grows under a level load, so this load would not last: mean {metric} rose from {from} to {to}."
            );
            self.warn("queue_grows", about(&run.view().label(Some(*endpoint), None, None), &text));
        }
    }

    pub(super) fn drift(&mut self, summary: &Summary) {
        let at = Micros::from_secs_f64;
        for drift in &summary.drift {
            let changes = changes(drift);
            if !changes.is_empty() {
                let text = format!(
                    "It got worse under the same load: from the first fifth to the last, {}. The \
                     worst interval began at {}.",
                    changes.join(", and "),
                    at(drift.worst.from_s)
                );
                self.warn("drift", about(&drift.label, &text));
            }
        }
        for stall in summary.stalls.iter().filter(|stall| stall.longest_stall_ms >= STALL_MS) {
            let when =
                stall.longest_stall_at_s.map(|due| format!(", in a request due at {}", at(due)));
            let length = millis(stall.longest_stall_ms);
            let text = format!("A stream stalled for {length}{}.", when.unwrap_or_default());
            self.note("stall", about(&stall.label, &text));
        }
    }
}
