//! A figure's standard error, by the method of batch means.
//!
//! Requests that share a queue are slow together, so they are not independent samples. Long spans
//! of a run nearly are. A figure is worked out for each of a few batches, and their spread
//! about the whole run's value gives its standard error. The more each slice resembles the next,
//! the fewer and longer the batches.

use common::{Count, Histogram, Micros};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::figure::Figure;
use crate::slices::{SLICES, Slice};

/// Numbers of batches, each with the highest correlation of neighbouring slices that allows it.
const BATCHES: [(usize, f64); 3] = [(10, 0.1), (5, 0.4), (4, f64::INFINITY)];
/// An interval wider than this factor says nothing. A figure near zero gives one.
const MAX_INTERVAL_FACTOR: f64 = 1000.0;
/// A histogram's own resolution.
const MIN_RELATIVE_ERROR: f64 = 0.0005;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    /// `None` with too few samples.
    pub error: Option<StandardError>,
}

/// How many standard errors reach to the end of an interval with confidence 1 - `alpha`.
fn quantile(degrees_of_freedom: f64, alpha: f64) -> Option<f64> {
    let spread = StudentsT::new(0.0, 1.0, degrees_of_freedom.min(1000.0)).ok()?;
    Some(spread.inverse_cdf(1.0 - alpha / 2.0))
}

impl Estimate {
    /// At 95%.
    pub fn interval(self, figure: Figure) -> Option<[f64; 2]> {
        let margin = self.error?.size * quantile(self.error?.degrees_of_freedom, 0.05)?;
        let ends = [-margin, margin].map(|by| match figure.is_share() {
            true => (self.value + by).clamp(0.0, 1.0),
            false => self.value * by.exp(),
        });
        (margin.exp() < MAX_INTERVAL_FACTOR).then_some(ends)
    }
}

/// For a share, the error of the share. For any other figure, the error of its logarithm.
#[derive(Clone, Copy, Debug)]
pub struct StandardError {
    pub size: f64,
    degrees_of_freedom: f64,
}

impl StandardError {
    /// The error of the same figure for this share of the samples.
    pub fn for_share(self, share: f64) -> Self {
        Self { size: self.size / share.sqrt(), ..self }
    }
}

/// One load, in each way that it may be batched.
pub struct Batches {
    slices: Vec<Slice>,
    batchings: [Vec<Slice>; BATCHES.len()],
    whole: Slice,
}

impl Batches {
    pub fn new(slices: Vec<Slice>) -> Self {
        let batchings = BATCHES
            .map(|(count, _)| slices.chunks(SLICES / count).map(Slice::joined).collect::<Vec<_>>());
        Self { whole: Slice::joined(&batchings[0]), batchings, slices }
    }

    #[cfg(test)]
    pub fn value(&self, figure: Figure) -> Option<f64> {
        Some(figure.in_slice(&self.whole)?.0)
    }

    pub fn output_tokens(&self) -> u64 {
        self.whole.tally.counts[Count::OutputTokens]
    }

    /// The correlation of each slice with the next.
    fn autocorrelation(&self, figure: Figure) -> f64 {
        // A slice's mean shows a queue's memory with less noise than its percentile does.
        let figure = figure.mean().unwrap_or(figure);
        let values: Vec<_> =
            self.slices.iter().filter_map(|it| Some(figure.in_slice(it)?.0)).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let covariance: f64 =
            values.windows(2).map(|pair| (pair[0] - mean) * (pair[1] - mean)).sum();
        let variance: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        if variance > 0.0 { covariance / variance } else { 0.0 }
    }

    pub fn error(&self, figure: Figure) -> Option<StandardError> {
        let (whole, samples) = figure.in_slice(&self.whole)?;
        match figure {
            Figure::Percentile(_, share) if samples < share.samples_needed() as f64 => return None,
            // Under an hourly price, records carry no cost, and unit costs vary as the rate does.
            Figure::CostPerRequest if whole == 0.0 => return self.error(Figure::RequestsPerS),
            Figure::CostPerMillionOutputTokens if whole == 0.0 => {
                return self.error(Figure::OutputTokensPerS);
            }
            _ => {}
        }
        let autocorrelation = self.autocorrelation(figure);
        let batches =
            &self.batchings[BATCHES.iter().position(|(_, most)| autocorrelation <= *most)?];
        let deviations: Vec<_> = (batches.iter().filter_map(|batch| figure.in_slice(batch)))
            .map(|(value, weight)| (value - whole) * weight / samples)
            .collect();
        let degrees_of_freedom =
            deviations.len().checked_sub(1).filter(|&degrees_of_freedom| degrees_of_freedom > 0)?
                as f64;
        let squares: f64 = deviations.iter().map(|deviation| deviation * deviation).sum();
        let size = (squares * (degrees_of_freedom + 1.0) / degrees_of_freedom)
            .sqrt()
            .max(jackknife(figure, batches, whole));
        Some(if figure.is_share() {
            // Batches with no failure at all do not show that there can be none.
            let share = (whole * samples + 1.0) / (samples + 2.0);
            match (share * (1.0 - share) / (samples + 2.0)).sqrt() {
                independent if independent > size => {
                    StandardError { size: independent, degrees_of_freedom: samples }
                }
                _ => StandardError { size, degrees_of_freedom },
            }
        } else {
            StandardError { size: (size / whole).max(MIN_RELATIVE_ERROR), degrees_of_freedom }
        })
    }
}

/// A percentile may depend on one slow period, which shows when its batch is left out.
fn jackknife(figure: Figure, batches: &[Slice], whole: f64) -> f64 {
    let Figure::Percentile(metric, share) = figure else { return 0.0 };
    let without = |left_out: usize| {
        let mut rest = Histogram::default();
        let others = batches.iter().enumerate().filter(|(place, _)| *place != left_out);
        others.for_each(|(_, batch)| rest.merge(&batch.tally.latencies[metric]));
        rest.percentile(share).map_or(whole, Micros::as_millis_f64)
    };
    let squares: f64 = (0..batches.len()).map(|place| (without(place) - whole).powi(2)).sum();
    (squares * (1.0 - 1.0 / batches.len() as f64)).sqrt()
}

/// As a fraction of the base; for a share, as a plain difference.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub estimate: f64,
    pub interval: Option<[f64; 2]>,
}

impl Change {
    /// The interval has confidence 1 - `alpha`. `None` if a ratio would divide by zero.
    pub fn new(figure: Figure, base: Estimate, other: Estimate, alpha: f64) -> Option<Self> {
        let margin = base.error.zip(other.error).and_then(|(one, two)| {
            let variance = one.size.powi(2) + two.size.powi(2);
            // Welch's approximation.
            let uncertainty = |it: StandardError| it.size.powi(4) / it.degrees_of_freedom;
            let degrees_of_freedom = variance.powi(2) / (uncertainty(one) + uncertainty(two));
            Some(quantile(degrees_of_freedom, alpha)? * variance.sqrt())
        });
        let margin =
            margin.filter(|margin| figure.is_share() || margin.exp() < MAX_INTERVAL_FACTOR);
        let shifted = |by: f64| match figure.is_share() {
            true => (other.value - base.value + by).clamp(-1.0, 1.0),
            false if other.value == base.value => by.exp_m1(),
            false => other.value / base.value * by.exp() - 1.0,
        };
        let interval = margin.map(|margin| [shifted(-margin), shifted(margin)]);
        shifted(0.0).is_finite().then(|| Self { estimate: shifted(0.0), interval })
    }

    /// Whether its interval leaves out zero.
    pub fn is_significant(&self) -> bool {
        self.interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }
}
