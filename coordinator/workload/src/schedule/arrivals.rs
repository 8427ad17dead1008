//! Due times of an open loop. Arrivals are drawn at a rate of one, as *positions*; an arrival is
//! due when the area under the stages' rate reaches its position.

use common::plan::{Arrivals, Shape};
use common::random::Key;
use common::{Micros, Span};
use rand::RngExt;
use rand_distr::Gamma;

/// A stage's rate over time.
struct Ramp {
    span: Span,
    rate: f64,
    /// The change of rate in a second.
    slope: f64,
    first_position: f64,
    end_position: f64,
}

pub struct RateCurve(Vec<Ramp>);

impl RateCurve {
    pub fn new(shape: &Shape) -> Self {
        let mut position = 0.0;
        let ramps = shape.stages.iter().zip(shape.stage_spans()).map(|(stage, span)| {
            let secs = stage.duration.map_or(f64::INFINITY, Micros::as_secs_f64);
            let mean_rate = (stage.from + stage.to) / 2.0;
            let area = if mean_rate > 0.0 { mean_rate * secs } else { 0.0 };
            let first_position = position;
            // Rounded, or 0.1 a second for 30 s would come to a hair over 3 and admit a fourth.
            position = ((position + area) * 1e6).round() / 1e6;
            let slope = (stage.to - stage.from) / secs;
            Ramp { span, rate: stage.from, slope, first_position, end_position: position }
        });
        Self(ramps.collect())
    }

    /// The arrivals expected in the first `stages` stages; infinite if they have no end.
    pub fn arrivals_in(&self, stages: usize) -> f64 {
        self.0[..stages].last().map_or(0.0, |ramp| ramp.end_position)
    }

    pub fn due(&self, position: f64) -> Option<Micros> {
        let ramp = self.0.get(self.0.partition_point(|ramp| ramp.end_position <= position))?;
        let area = position - ramp.first_position;
        let rate_then = (ramp.rate * ramp.rate + 2.0 * ramp.slope * area).max(0.0).sqrt();
        let secs = if area > 0.0 { 2.0 * area / (ramp.rate + rate_then) } else { 0.0 };
        Some((ramp.span.from + Micros::from_secs_f64(secs)).min(ramp.span.until - Micros(1)))
    }
}

/// The gamma shape of the gaps between arrivals; `None` if they are all equal.
fn gap_shape(process: Arrivals) -> Option<f64> {
    match process {
        Arrivals::Constant => None,
        Arrivals::Poisson => Some(1.0),
        Arrivals::Gamma { shape } => Some(shape),
    }
}

pub struct DueTimes {
    curve: RateCurve,
    random: Option<RandomPositions>,
}

impl DueTimes {
    pub fn new(shape: &Shape, process: Arrivals, key: Key) -> Self {
        let random = gap_shape(process).and_then(|shape| RandomPositions::new(shape, key));
        Self { curve: RateCurve::new(shape), random }
    }

    /// Calls must come in rising order of `index`.
    pub fn of(&mut self, index: u64) -> Option<Micros> {
        self.curve.due(self.random.as_mut().map_or(index as f64, |random| random.of(index)))
    }
}

const BATCH: u64 = 1024;

/// Gaps come in batches whose length is drawn first, so that resuming a long run skips a batch in
/// one draw. Gamma gaps are independent of their sum, so scaling them to it changes nothing.
struct RandomPositions {
    key: Key,
    gap: Gamma<f64>,
    batch_length: Gamma<f64>,
    next_batch: u64,
    next_batch_start: f64,
    positions: Vec<f64>,
}

impl RandomPositions {
    fn new(shape: f64, key: Key) -> Option<Self> {
        Some(Self {
            key,
            gap: Gamma::new(shape, 1.0).ok()?,
            batch_length: Gamma::new(shape * BATCH as f64, 1.0 / shape).ok()?,
            next_batch: 0,
            next_batch_start: 0.0,
            positions: vec![0.0; BATCH as usize],
        })
    }

    fn of(&mut self, index: u64) -> f64 {
        while self.next_batch <= index / BATCH {
            let mut generator = self.key.with(self.next_batch).generator();
            let length = generator.sample(self.batch_length);
            if self.next_batch == index / BATCH {
                let mut sum = f64::MIN_POSITIVE;
                for position in &mut self.positions {
                    sum += generator.sample(self.gap);
                    *position = sum;
                }
                for position in &mut self.positions {
                    *position = self.next_batch_start + *position / sum * length;
                }
            }
            self.next_batch += 1;
            self.next_batch_start += length;
        }
        self.positions[(index % BATCH) as usize]
    }
}
