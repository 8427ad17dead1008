//! Where a series of measurements moved to another level.
//!
//! Each way to cut the series in two, or to cut a stretch out of it, gets a t test against the
//! scatter from one run to the next. That scatter includes whatever differs between days, which no
//! run's own interval can see. The tests share one small chance of a false alarm.

use std::ops::Range;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The runs that set the level that a change is from.
const MIN_BEFORE: usize = 3;
/// A level that has ended must have lasted this many runs, so that a bad night or two is no change.
const MIN_STRETCH: usize = 3;
/// In a stretch of up to this many runs, a few bad nights could carry the mean.
const SHORT_STRETCH: usize = 8;
/// Neighbours that are more alike than this show a second change, which must not hide the first.
const MAX_CORRELATION: f64 = 0.35;
/// The last run alone may be one bad night, so its test is this many times stricter.
const LONE_RUN_PENALTY: f64 = 10_000.0;

#[derive(Clone, Copy)]
pub struct Sample {
    pub value: f64,
    /// Its standard error within its own run.
    pub error: f64,
}

pub fn median(samples: &[Sample]) -> f64 {
    let mut values = Vec::from_iter(samples.iter().map(|sample| sample.value));
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// How much of a stretch's distance from the level `outside` it is shown by nearly all its runs.
fn agreement(stretch: &[Sample], outside: f64) -> f64 {
    if stretch.len() > SHORT_STRETCH {
        return 1.0;
    }
    let mean = stretch.iter().map(|it| it.value - outside).sum::<f64>() / stretch.len() as f64;
    let mut shares = Vec::from_iter(stretch.iter().map(|it| (it.value - outside) / mean));
    shares.sort_by(f64::total_cmp);
    Some(shares[stretch.len() / 4]).filter(|it| *it > 0.0).map_or(0.0, |it| it.min(1.0))
}

/// Runs that resemble their neighbours tell less than independent ones, by this factor of variance.
fn inflation(samples: &[Sample], stretch: &Range<usize>) -> f64 {
    let pieces = [&samples[..stretch.start], &samples[stretch.clone()], &samples[stretch.end..]];
    let residuals = Vec::from_iter(pieces.into_iter().flat_map(|piece| {
        let mean = piece.iter().map(|it| it.value).sum::<f64>() / piece.len() as f64;
        piece.iter().map(move |it| it.value - mean)
    }));
    let covariance: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
    let squares = residuals.iter().map(|it| it * it).sum::<f64>().max(f64::MIN_POSITIVE);
    let correlation = (covariance / squares).clamp(0.0, MAX_CORRELATION);
    (1.0 + correlation) / (1.0 - correlation)
}

/// The stretch that differs most surely from the rest, if it is beyond chance.
fn surest_stretch(samples: &[Sample], alpha: f64) -> Option<Range<usize>> {
    let count = samples.len();
    let spread = StudentsT::new(0.0, 1.0, count.checked_sub(2)? as f64).ok()?;
    let mean = samples.iter().map(|it| it.value).sum::<f64>() / count as f64;
    let squares: f64 = samples.iter().map(|it| (it.value - mean).powi(2)).sum();
    let own_noise = samples.iter().map(|it| it.error.powi(2)).sum::<f64>() / count as f64;
    let mut sums = vec![0.0];
    samples.iter().for_each(|it| sums.push(sums[sums.len() - 1] + it.value - mean));
    let t = |stretch: &Range<usize>| {
        let (inside, all) = (stretch.len() as f64, count as f64);
        let sum = sums[stretch.end] - sums[stretch.start];
        let between = sum.powi(2) * all / inside / (all - inside);
        let variance = ((squares - between) / (all - 2.0)).max(own_noise).max(f64::MIN_POSITIVE);
        let outside = mean - sum / (all - inside);
        (between / variance).sqrt() * agreement(&samples[stretch.clone()], outside)
    };
    let starts = || MIN_BEFORE.min(count)..count;
    let ends = starts().filter(|start| count - start > 1).map(|start| start..count);
    let middles =
        starts().flat_map(|start| (start + MIN_STRETCH..count).map(move |end| start..end));
    let lone = starts().last().map(|start| start..count);
    let families =
        [(ends.collect(), 2.0), (middles.collect(), 2.0), (Vec::from_iter(lone), LONE_RUN_PENALTY)];
    let best = families.into_iter().filter_map(|(stretches, penalty): (Vec<_>, f64)| {
        let tests = stretches.len() as f64 * penalty;
        let scored = stretches.into_iter().map(|stretch| (t(&stretch), stretch));
        let (t, best) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
        Some((2.0 * spread.sf(t / inflation(samples, &best).sqrt()) * tests, best))
    });
    let (chance, stretch) = best.min_by(|one, other| one.0.total_cmp(&other.0))?;
    (chance < alpha).then_some(stretch)
}

fn cut(samples: &[Sample], offset: usize, alpha: f64, starts: &mut Vec<usize>) {
    let Some(stretch) = surest_stretch(samples, alpha) else { return };
    let pieces = [0..stretch.start, stretch.clone(), stretch.end..samples.len()];
    for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
        starts.extend((piece.start > 0).then_some(offset + piece.start));
        cut(&samples[piece.clone()], offset + piece.start, alpha, starts);
    }
}

/// The stretches over which the series is level. Neighbours differ by at least `least`, and `alpha`
/// is the chance of finding several in a series that has one.
pub fn levels(samples: &[Sample], least: f64, alpha: f64) -> Vec<Range<usize>> {
    let mut starts = Vec::new();
    cut(samples, 0, alpha, &mut starts);
    let mut levels = Vec::<Range<usize>>::new();
    let ends = starts.iter().copied().chain([samples.len()]);
    for piece in [0].into_iter().chain(starts.iter().copied()).zip(ends).map(|(from, to)| from..to)
    {
        let level = |range: &Range<usize>| median(&samples[range.clone()]);
        match levels.last_mut() {
            Some(last) if (level(last) - level(&piece)).abs() < least => last.end = piece.end,
            _ => levels.push(piece),
        }
    }
    levels.retain(|level| !level.is_empty());
    levels
}
