//! The load past which throughput stops growing.

use super::trial::Trial;
use crate::plan::Plan;
use crate::{Count, Metric};

/// A gain under this share is no growth.
const MIN_GAIN: f64 = 0.1;
/// How many standard errors throughput must fall short of growing with the load.
const BEYOND_CHANCE: f64 = 2.5;

struct Point {
    level: f64,
    throughput: f64,
    /// The variance of the throughput's logarithm.
    variance: f64,
    queue_grew: bool,
}

impl Point {
    fn of(plan: &Plan, trial: &Trial) -> Option<Self> {
        let assessment = &trial.assessment;
        let (counts, e2e) = (assessment.tally.counts, &assessment.tally.latencies[Metric::E2e]);
        // Embeddings have no output tokens.
        let has_tokens = counts[Count::OutputTokens] > 0;
        let throughput = match assessment.throughput {
            Some(steady) if has_tokens => steady.output_tokens_per_s,
            Some(steady) => steady.requests_per_s,
            None => {
                counts[if has_tokens { Count::OutputTokens } else { Count::Succeeded }] as f64
                    / trial.length.as_secs_f64()
            }
        };
        // Users who never think vary only as their replies do. Arrivals vary by their own chance too.
        let arrivals = plan.load.shape.load_variance();
        let replies = e2e.variance() / (e2e.mean_ms()? * 1e3).powi(2).max(1.0);
        let in_window = assessment.throughput.map(|it| it.requests_per_s * it.time.as_secs_f64());
        let variance = (arrivals + replies) / in_window.unwrap_or(e2e.count() as f64);
        Some(Self {
            level: trial.level,
            throughput,
            variance,
            queue_grew: assessment.growth.is_some(),
        })
    }
}

/// The first level that no higher one beats by much, if some higher one is surely saturated.
pub fn knee(plan: &Plan, trials: &[Trial]) -> Option<f64> {
    let counted = trials.iter().filter(|trial| trial.grade.is_some());
    let mut points: Vec<_> = counted.filter_map(|trial| Point::of(plan, trial)).collect();
    points.sort_by(|one, other| one.level.total_cmp(&other.level));
    let is_knee = |own: &&Point| {
        let mut higher = points.iter().filter(|other| other.level > own.level);
        // When levels are close together, even perfect scaling gains little in one step.
        let is_flat = |other: &Point| {
            other.throughput
                < own.throughput * (1.0 + MIN_GAIN.min((other.level / own.level - 1.0) / 2.0))
        };
        let is_saturated = |other: &Point| {
            let shortfall = (own.throughput / own.level / (other.throughput / other.level)).ln();
            other.queue_grew || shortfall > BEYOND_CHANCE * (own.variance + other.variance).sqrt()
        };
        higher.clone().all(is_flat) && higher.any(is_saturated)
    };
    points.iter().find(is_knee).map(|point| point.level)
}
