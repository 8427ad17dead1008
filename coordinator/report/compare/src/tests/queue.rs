//! Seeded runs of a queue.

use std::rc::Rc;

use common::plan::{Shape, Stage};
use common::{
    Cell, Lane, Metric, Micros, Purpose, RegionId, RequestTypeId, Share, StageId, Step, StepClock,
    StepId, StepLog,
};
use proto::Record;
use proto::record::Outcome;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Exp1, Gamma};

use crate::Comparison;
use crate::figure::Figure;
use crate::load::{LoadSlicer, MeasuredLoad, Reported};
use crate::part::{LoadName, Part};
use crate::run::{Run, RunInfo};
use crate::slices::Window;

pub const FIGURES: [Figure; 6] = [
    Figure::Mean(Metric::E2e),
    Figure::Percentile(Metric::E2e, Share::P50),
    Figure::Percentile(Metric::E2e, Share::P95),
    Figure::RequestsPerS,
    Figure::ErrorRate,
    Figure::ReplyLength,
];

/// Poisson arrivals at some slots. With all its times stretched by `scale`, so is every latency.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub requests: u32,
    pub slots: usize,
    pub utilisation: f64,
    /// The gamma shape of the service times: 1 is exponential, and more is steadier.
    pub steadiness: f64,
    pub scale: f64,
    /// The share of requests that fail. Six times as many do in a long queue.
    pub failures: f64,
    /// Requests take these in turn. They are named `t0` and `r0` and so on.
    pub types: u32,
    pub regions: u32,
    /// The latencies of type `t0` and of region `r0` are stretched by these factors besides.
    pub first_type: f64,
    pub first_region: f64,
    /// The mean output tokens of a reply.
    pub tokens: u64,
}

pub const QUIET: Queue = Queue {
    requests: 1000,
    slots: 32,
    utilisation: 0.5,
    steadiness: 16.0,
    scale: 1.0,
    failures: 0.0,
    types: 1,
    regions: 1,
    first_type: 1.0,
    first_region: 1.0,
    tokens: 100,
};

pub const BUSY: Queue =
    Queue { requests: 3000, slots: 8, utilisation: 0.7, steadiness: 4.0, failures: 0.005, ..QUIET };

pub fn run_of(dir: &str, loads: Vec<MeasuredLoad>) -> Run {
    let info = RunInfo { dir: dir.into(), ..RunInfo::default() };
    Run { info, loads, ..Run::default() }
}

/// `limits` is as `--max-regression` takes it.
pub fn compare(base: &Run, other: Run, limits: &str) -> Comparison {
    let limits = Vec::from_iter(limits.split_terminator(',').map(|limit| limit.parse().unwrap()));
    let base = Run {
        info: base.info.clone(),
        config: base.config.clone(),
        loads: base.loads.clone(),
        capacities: base.capacities.clone(),
        ..Run::default()
    };
    Comparison::new(vec![base, other], &FIGURES, &limits)
}

fn window(warmup: Micros, length: Micros) -> Window {
    let stage = |warmup, length| Stage { warmup, ..Stage::level("", 1.0, Some(length)) };
    let shape =
        Shape { stages: vec![stage(true, warmup), stage(false, length)], ..Shape::default() };
    let purpose = Purpose::Load { level: None };
    let step = Step {
        id: StepId(0),
        purpose,
        shape,
        lanes: Vec::new(),
        input_tokens: None,
        sizing: Default::default(),
        variant: Default::default(),
    };
    let logged = StepLog {
        step,
        clock: StepClock::default(),
        progress: Vec::new(),
        ended: None,
        trial: None,
    };
    Window::new(&logged, warmup + length)
}

impl Queue {
    pub fn run(self, seed: u64) -> Run {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let service = Gamma::new(self.steadiness, self.scale / self.steadiness).unwrap();
        let gap_s = self.scale / (self.utilisation * self.slots as f64);
        let [warmup, length] =
            [0.1, 1.0].map(|part| Micros::from_secs_f64(part * f64::from(self.requests) * gap_s));
        let mut slicer = LoadSlicer::new(
            Rc::new(window(warmup, length)),
            self.types as usize,
            self.regions as usize,
        );
        let (mut due, mut free) = (Micros::ZERO, vec![Micros::ZERO; self.slots]);
        for index in 0.. {
            if due >= warmup + length {
                break;
            }
            let slot = free.iter_mut().min().unwrap();
            let waited = *slot - due;
            *slot = due + waited + Micros::from_secs_f64(rng.sample(service));
            let (request_type, region) = (index % self.types, index / self.types % self.regions);
            let stretch = |place, factor| if place == 0 { factor } else { 1.0 };
            let stretch =
                stretch(request_type, self.first_type) * stretch(region, self.first_region);
            let mut record = Record {
                due_us: due.0,
                e2e_us: Some(((*slot - due).0 as f64 * stretch) as u64),
                output_tokens: rng.random_range(self.tokens / 2..=self.tokens * 3 / 2),
                ..Record::default()
            };
            let is_long_queue = waited.as_secs_f64() > self.scale;
            if rng.random_bool((self.failures * if is_long_queue { 6.0 } else { 1.0 }).min(1.0)) {
                record.set_outcome(Outcome::Failed);
            }
            let cell = Cell {
                stage: StageId((due >= warmup).into()),
                request_type: RequestTypeId(request_type),
                lane: Lane { region: RegionId(region), ..Lane::default() },
                ..Cell::default()
            };
            slicer.add_record(cell, &record);
            due += Micros::from_secs_f64(rng.sample::<f64, _>(Exp1) * gap_s);
        }
        let loads = slicer.finish(&FIGURES, |part, batches| {
            let part = match part {
                Part::Whole => Part::Whole,
                Part::Request(id) => Part::Request(format!("t{}", id.0)),
                Part::Region(id) => Part::Region(format!("r{}", id.0)),
            };
            let values = FIGURES.map(|figure| batches.value(figure));
            let name = LoadName { endpoint: "sim".into(), step: None, part };
            Reported {
                name,
                conditions: Default::default(),
                values: values.into(),
                distrusted: Vec::new(),
            }
        });
        run_of("", loads)
    }
}
