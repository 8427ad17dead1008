//! The method, on simulated queues whose truth is known; and the gate's rules.

use common::plan::{Shape, Stage};
use common::{Metric, Micros, Purpose, Share, StageId, Step, StepClock, StepId, StepLog};
use proto::Record;
use proto::record::Outcome;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, Gamma};
use serde_json::json;

use super::*;
use crate::estimate::{Batches, Estimate};
use crate::run::{MeasuredLoad, RunInfo};
use crate::slices::{Slice, Slicer};

const PAIRS: u64 = 100;
const REQUESTS: f64 = 3000.0;
const FIGURES: [Figure; 5] = [
    Figure::Mean(Metric::E2e),
    Figure::Percentile(Metric::E2e, Share::P50),
    Figure::Percentile(Metric::E2e, Share::P95),
    Figure::RequestsPerS,
    Figure::ErrorRate,
];

/// Poisson arrivals at some slots. With all its times stretched by `scale`, so is every latency.
#[derive(Clone, Copy, Debug)]
struct Queue {
    slots: usize,
    utilisation: f64,
    /// The gamma shape of the service times: 1 is exponential, and more is steadier.
    steadiness: f64,
    scale: f64,
}

fn named(dir: &str, loads: Vec<MeasuredLoad>) -> Run {
    let info =
        RunInfo { dir: dir.into(), run: String::new(), unfinished: None, capacity: json!(null) };
    Run { info, config: Default::default(), loads }
}

impl Queue {
    fn run(self, seed: u64) -> Run {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let service = Gamma::new(self.steadiness, self.scale / self.steadiness).unwrap();
        let gap_s = self.scale / (self.utilisation * self.slots as f64);
        let [warmup, length] =
            [0.1, 1.0].map(|part| Micros::from_secs_f64(part * REQUESTS * gap_s));
        let stage = |warmup, length| Stage { warmup, ..Stage::level("", 1.0, Some(length)) };
        let shape =
            Shape { stages: vec![stage(true, warmup), stage(false, length)], ..Shape::default() };
        let purpose = Purpose::Load { level: None };
        let step = Step { id: StepId(0), purpose, shape, lanes: Vec::new(), input_tokens: None };
        let logged = StepLog {
            step,
            clock: StepClock::default(),
            progress: Vec::new(),
            ended: None,
            trial: None,
        };
        let mut slicer = Slicer::new(&logged, warmup + length);
        let (mut due, mut free) = (Micros::ZERO, vec![Micros::ZERO; self.slots]);
        while due < warmup + length {
            let slot = free.iter_mut().min().unwrap();
            let waited = *slot - due;
            *slot = due + waited + Micros::from_secs_f64(rng.sample(service));
            let e2e_us = Some((*slot - due).0);
            let mut record = Record { due_us: due.0, e2e_us, weight: 1, ..Record::default() };
            // Failures come in bursts too: they are likelier in a long queue.
            if rng.random_bool(if waited.as_secs_f64() > self.scale { 0.03 } else { 0.005 }) {
                record.set_outcome(Outcome::Failed);
            }
            slicer.add_record(StageId((due >= warmup).into()), &record);
            due += Micros::from_secs_f64(rng.sample::<f64, _>(Exp1) * gap_s);
        }
        let (whole, batches) = (Slice::joined(&slicer.slices), Batches::new(slicer.slices));
        let estimates = FIGURES.map(|figure| {
            let value = figure.in_slice(&whole).unwrap().0;
            (figure, Estimate { value, error: batches.error(figure) })
        });
        named(
            "",
            vec![MeasuredLoad { endpoint: "sim".into(), step: None, estimates: estimates.into() }],
        )
    }

    /// Of seeded pairs of this queue and one `slower` times as slow: the share of intervals that
    /// cover the truth, for each figure, and the share on which a 10% gate on p95 fires.
    fn trial(self, slower: f64) -> ([f64; 5], f64) {
        let limits = ["e2e.p95=10%".parse().unwrap()];
        let truths = [slower - 1.0, slower - 1.0, slower - 1.0, 1.0 / slower - 1.0, 0.0];
        let (mut covered, mut fired) = ([0; 5], 0);
        for seed in 0..PAIRS {
            let other = Self { scale: slower, ..self }.run(PAIRS + seed);
            let comparison = Comparison::new(&self.run(seed), &[other], &FIGURES, &limits);
            fired += u32::from(comparison.verdict == Verdict::Regression);
            for (place, row) in comparison.others[0].loads[0].figures.iter().enumerate() {
                // No interval makes no claim.
                let [low, high] = row.change.unwrap().interval.unwrap_or([-1.0, f64::INFINITY]);
                covered[place] += u32::from((low..=high).contains(&truths[place]));
            }
        }
        let share = |count: u32| f64::from(count) / PAIRS as f64;
        println!("{self:?} × {slower}: covered {:?}, fired {}", covered.map(share), share(fired));
        (covered.map(share), share(fired))
    }

    fn assert_calibrated(self) {
        let (covered, fired) = self.trial(1.0);
        assert!(covered.iter().all(|&share| share >= 0.9) && fired <= 0.05, "seeds from 0");
    }
}

const BUSY: Queue = Queue { slots: 8, utilisation: 0.7, steadiness: 4.0, scale: 1.0 };

#[test]
fn intervals_hold_on_a_busy_queue() {
    BUSY.assert_calibrated();
}

#[test]
fn intervals_hold_on_a_heavily_loaded_batch() {
    Queue { slots: 16, utilisation: 0.95, ..BUSY }.assert_calibrated();
}

#[test]
fn intervals_hold_on_one_heavily_loaded_slot() {
    Queue { slots: 1, utilisation: 0.9, steadiness: 1.0, ..BUSY }.assert_calibrated();
}

#[test]
fn the_gate_fires_on_a_real_regression() {
    let (covered, fired) = BUSY.trial(1.3);
    assert!(covered.iter().all(|&share| share >= 0.9) && fired >= 0.95, "seeds from 0");
}

fn verdict(base: &Run, other: Run, limit: &str) -> Verdict {
    Comparison::new(base, &[other], &FIGURES, &[limit.parse().unwrap()]).verdict
}

#[test]
fn only_a_change_for_the_worse_past_the_limit_is_a_regression() {
    let (fast, slow) = (|| BUSY.run(1), || Queue { scale: 2.0, ..BUSY }.run(2));
    assert_eq!(verdict(&fast(), slow(), "requests_per_s=10%"), Verdict::Regression);
    assert_eq!(verdict(&slow(), fast(), "requests_per_s=10%"), Verdict::Pass);
    assert_eq!(verdict(&slow(), fast(), "e2e.mean=10%"), Verdict::Pass);
    assert_eq!(verdict(&fast(), slow(), "e2e.mean=150%"), Verdict::Pass);
}

#[test]
fn what_was_not_measured_is_never_a_pass() {
    let base = BUSY.run(1);
    assert_eq!(verdict(&base, BUSY.run(2), "ttft.p95=10%"), Verdict::Undecided);
    assert_eq!(verdict(&base, named("", Vec::new()), "e2e.p95=10%"), Verdict::Undecided);
    let mut unfinished = BUSY.run(2);
    unfinished.info.unfinished = Some("has not finished".into());
    assert_eq!(verdict(&base, unfinished, "e2e.p95=10%"), Verdict::Undecided);
}

#[test]
fn endpoints_are_matched_by_name_and_never_pooled() {
    let with = |scales: [(&str, f64); 2]| {
        let load = |(name, scale): (&str, f64)| MeasuredLoad {
            endpoint: name.into(),
            ..Queue { scale, ..BUSY }.run(1).loads.remove(0)
        };
        named("", scales.map(load).into())
    };
    let base = with([("a", 1.0), ("b", 2.0)]);
    assert_eq!(verdict(&base, with([("b", 2.0), ("a", 1.0)]), "e2e.p50=5%"), Verdict::Pass);
    assert_eq!(verdict(&base, with([("a", 2.0), ("b", 1.0)]), "e2e.p50=5%"), Verdict::Regression);
    assert_eq!(verdict(&base, with([("a", 1.0), ("c", 2.0)]), "e2e.p50=5%"), Verdict::Undecided);
}

#[test]
fn limits_that_make_no_sense_are_refused() {
    assert_eq!("ttft_ms.p999=5%".parse::<Limit>(), "ttft.p99.9 = 5 %".parse());
    for text in
        ["ttft.p95", "ttft.p95=0.1", "ttft=1%", "e2e.p50=-1%", "e2e.p50=inf%", "goodput=100%"]
    {
        assert!(text.parse::<Limit>().is_err(), "{text}");
    }
}

#[test]
fn differing_labels_come_first_and_stay_text() {
    let run = |dir, gpu: &str, seed: u64| Run {
        config: config::of(
            &json!({ "cache": seed, "labels": { "gpu": gpu, "quant": "fp8" } }),
            &Default::default(),
        ),
        ..named(dir, Vec::new())
    };
    let other = run("<b>", "`<img>\n\x1b[2J", 2);
    let comparison = Comparison::new(&run("a", "H100", 1), &[other], &FIGURES, &[]);
    let label = "labels.gpu: H100 → `<img> \u{fffd}[2J";
    assert!(comparison.text().ends_with(&format!("differ:\n  {label}\n  cache: 1 → 2\n")));
    assert!(comparison.markdown().starts_with("### \\<b\\> against a\n"));
    assert!(comparison.markdown().contains("H100 → \\`\\<img\\> \u{fffd}\\[2J\n"));
}

/// A run whose `figure` is changed by `value`, with a standard error of `noise`.
fn altered(figure: Figure, value: impl Fn(f64) -> f64, noise: f64) -> Run {
    let mut run = BUSY.run(1);
    let (_, estimate) = run.loads[0].estimates.iter_mut().find(|it| it.0 == figure).unwrap();
    estimate.value = value(estimate.value);
    estimate.error.as_mut().unwrap().size = noise;
    run
}

#[test]
fn a_broken_endpoint_does_not_pass_on_its_survivors() {
    let (base, broken) = (BUSY.run(1), || altered(Figure::ErrorRate, |_| 0.89, 0.01));
    assert_eq!(verdict(&base, broken(), "e2e.p95=10%"), Verdict::Regression);
    assert_eq!(verdict(&base, broken(), "error_rate=95%"), Verdict::Pass);
    assert_eq!(Comparison::new(&base, &[broken()], &FIGURES, &[]).verdict, Verdict::NoGate);
}

#[test]
fn noise_excuses_no_more_than_twice_the_limit() {
    let slower = |by: f64| altered(FIGURES[0], |mean| mean * by, 0.3);
    assert_eq!(verdict(&BUSY.run(1), slower(1.15), "e2e.mean=10%"), Verdict::Pass);
    assert_eq!(verdict(&BUSY.run(1), slower(1.25), "e2e.mean=10%"), Verdict::Undecided);
}

#[test]
fn a_latency_near_zero_has_no_interval() {
    let other = altered(FIGURES[0], |_| 0.001, 500.0);
    let comparison = Comparison::new(&BUSY.run(1), &[other], &FIGURES, &[]);
    assert_eq!(comparison.others[0].loads[0].figures[0].change.unwrap().interval, None);
}
