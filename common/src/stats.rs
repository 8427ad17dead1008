//! How far chance can move a figure. Requests that follow each other share a queue, so they are
//! not independent samples: the spread between batches of them shows by how much.

/// A result this many standard errors from a limit is outside its 95% interval.
pub const Z_95: f64 = 1.96;
/// Spreads are measured over this many batches, and over no fewer than `MIN_BATCHES`.
pub const BATCHES: u64 = 10;
const MIN_BATCHES: usize = 4;

/// The standard error of Σ amount ÷ Σ size over batches of (amount, size). It is widened as
/// Student's t is, so that it can be used with [`Z_95`].
pub fn error_of_ratio(batches: impl Iterator<Item = (f64, f64)> + Clone) -> Option<f64> {
    let count = batches.clone().count();
    let (amount, size) = batches.clone().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    (count >= MIN_BATCHES && size > 0.0).then(|| {
        let squares: f64 = batches.map(|it| (it.0 - it.1 * amount / size).powi(2)).sum();
        let freedom = count as f64 - 1.0;
        let widening = 1.0 + 1.21 / freedom + 1.8 / freedom.powi(2);
        (squares * count as f64 / freedom).sqrt() / size * widening
    })
}

/// `hits` among `trials` independent ones. Neither need be whole.
#[derive(Clone, Copy)]
pub struct Proportion {
    pub hits: f64,
    pub trials: f64,
}

impl Proportion {
    /// By how many standard errors it is above `share`; negative if it is below. This is the signed
    /// root of the binomial deviance, corrected for continuity, which holds even for one hit or none.
    pub fn z_from(self, share: f64) -> f64 {
        let expected = self.trials * share;
        let hits = match self.hits > expected {
            true => (self.hits - (1.0 + share) / 3.0).max(expected),
            false => (self.hits + (2.0 - share) / 3.0).min(expected),
        };
        let term = |seen: f64, due: f64| if seen > 0.0 { seen * (seen / due).ln() } else { 0.0 };
        let deviance = term(hits, expected) + term(self.trials - hits, self.trials - expected);
        (2.0 * deviance).max(0.0).sqrt().copysign(hits - expected)
    }

    /// The 95% interval of the true share.
    pub fn interval(self) -> [f64; 2] {
        let seen = self.hits / self.trials;
        [0.0, 1.0].map(|mut outside| {
            let mut inside = seen;
            for _ in 0..40 {
                let middle = f64::midpoint(inside, outside);
                let is_outside = self.z_from(middle).abs() > Z_95;
                *(if is_outside { &mut outside } else { &mut inside }) = middle;
            }
            inside
        })
    }
}

/// The least-squares line through some points.
pub struct Trend {
    /// How much it rises from the first point to the last.
    pub rise: f64,
    /// Its slope ÷ that slope's standard error.
    pub t: f64,
}

impl Trend {
    pub fn of(points: &[(f64, f64)]) -> Self {
        let count = points.len() as f64;
        let sum =
            |term: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| term(x, y)).sum::<f64>();
        let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
        let spread = sum(&|x, _| (x - mean_x).powi(2));
        let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread;
        let scatter = sum(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2)) / (count - 2.0);
        let rise = slope * (points[points.len() - 1].0 - points[0].0);
        Self { rise, t: slope / (scatter / spread).sqrt().max(f64::MIN_POSITIVE) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_close_to_the_exact_binomial_ones() {
        // Clopper and Pearson's, for each count of hits and trials.
        for (hits, trials, exact) in [
            (0.0, 60.0, [0.0, 0.0596]),
            (2.0, 30.0, [0.0082, 0.2207]),
            (50.0, 100.0, [0.3983, 0.6017]),
            (5.0, 5.0, [0.4782, 1.0]),
        ] {
            let interval = Proportion { hits, trials }.interval();
            for (ours, exact) in interval.into_iter().zip(exact) {
                assert!((ours - exact).abs() <= exact * 0.1, "{hits} of {trials}: {interval:?}");
            }
        }
    }

    #[test]
    fn a_trend_is_told_from_scatter() {
        let line = |heights: [f64; 5]| Trend::of(&[0, 1, 2, 3, 4].map(|x| (x as f64, heights[x])));
        let (rising, level) = (line([1.0, 2.1, 2.9, 4.1, 5.0]), line([1.0, 3.0, 1.0, 3.0, 1.0]));
        assert!((rising.rise - 4.0).abs() < 1e-9 && rising.t > 20.0);
        assert_eq!((level.rise, level.t), (0.0, 0.0));
    }
}
