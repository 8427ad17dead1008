//! How often a trend's change point is wrong. `SERIES=10000` tries more seeds, and with
//! `--nocapture` prints the rows of the manual's table.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{StandardNormal, StudentT};

use crate::change_point::{Sample, levels};
use crate::trend::ALPHA;

const SERIES_BY_DEFAULT: u64 = 100;
/// A trend looks at about this many figures, and they share its chance of a false alarm.
const FIGURES: usize = 6;
/// How much a figure varies from night to night, and how much of that a run's own error shows.
const SCATTER: f64 = 0.05;
const OWN_ERROR: f64 = 0.02;

type Noise = fn(&mut ChaCha8Rng, f64) -> f64;
const NORMAL: Noise = |rng, _| rng.sample(StandardNormal);
const HEAVY_TAILED: Noise = |rng, _| rng.sample(StudentT::new(3.0).unwrap());
const BAD_NIGHTS: Noise =
    |rng, last| NORMAL(rng, last) + if rng.random_bool(0.03) { 8.0 } else { 0.0 };
const CORRELATED: Noise = |rng, last| 0.3 * last + 0.954 * NORMAL(rng, last);

/// The first run of each new level that is found in a series whose true levels are `truth`.
fn found(rng: &mut ChaCha8Rng, noise: Noise, truth: &[f64]) -> Vec<usize> {
    let mut last = 0.0;
    let samples = Vec::from_iter(truth.iter().map(|level| {
        last = noise(rng, last);
        Sample { value: level.ln() + SCATTER * last, error: OWN_ERROR }
    }));
    let levels = levels(&samples, 0.05_f64.ln_1p(), ALPHA / FIGURES as f64);
    levels[1..].iter().map(|level| level.start).collect()
}

/// The share of seeds for which `happens`.
fn share(name: &str, happens: impl Fn(&mut ChaCha8Rng) -> bool) -> f64 {
    let seeds = std::env::var("SERIES").map_or(SERIES_BY_DEFAULT, |text| text.parse().unwrap());
    let count = (0..seeds).filter(|&seed| happens(&mut ChaCha8Rng::seed_from_u64(seed))).count();
    let share = count as f64 / seeds as f64;
    println!("| {name} | {:.1}% |", share * 100.0);
    share
}

#[test]
fn noise_is_seldom_called_a_change() {
    for (name, noise, most) in [
        ("normal", NORMAL, 0.03),
        ("heavy-tailed", HEAVY_TAILED, 0.05),
        ("3% bad nights", BAD_NIGHTS, 0.08),
        ("correlated", CORRELATED, 0.1),
    ] {
        for runs in [10, 50] {
            // A last run that is far off is said to stand out, which is true even of a bad night.
            let changes =
                |rng: &mut _| found(rng, noise, &vec![1.0; runs]).iter().any(|at| at + 1 < runs);
            let in_any_figure = |rng: &mut _| (0..FIGURES).any(|_| changes(rng));
            let false_alarms = share(&format!("{name}, {runs} runs"), in_any_figure);
            assert!(false_alarms <= most, "{name}, {runs} runs: {false_alarms}");
        }
    }
}

#[test]
fn a_real_change_is_found_within_a_run_of_where_it_was() {
    let steps = |lengths: &[(usize, f64)]| {
        Vec::from_iter(lengths.iter().flat_map(|&(runs, level)| vec![level; runs]))
    };
    for (name, truth, changes, least) in [
        ("20% for the last 20 of 50", steps(&[(30, 1.0), (20, 1.2)]), &[30][..], 0.95),
        ("10% for the last 20 of 50", steps(&[(30, 1.0), (20, 1.1)]), &[30], 0.65),
        ("30% for the last 3 of 50", steps(&[(47, 1.0), (3, 1.3)]), &[47], 0.9),
        ("30% for 5 of 50, then mended", steps(&[(20, 1.0), (5, 1.3), (25, 1.0)]), &[20, 25], 0.9),
        ("twice, in the last of 50", steps(&[(49, 1.0), (1, 2.0)]), &[49], 0.95),
        ("50% for the last 4 of 10", steps(&[(6, 1.0), (4, 1.5)]), &[6], 0.85),
    ] {
        let is_right = |rng: &mut _| {
            let found = found(rng, NORMAL, &truth);
            found.len() == changes.len()
                && found.iter().zip(changes).all(|(it, at)| it.abs_diff(*at) <= 1)
        };
        let right = share(name, is_right);
        assert!(right >= least, "{name}: {right}");
    }
}

#[test]
fn a_sure_change_too_small_to_matter_is_none() {
    let samples = |step: f64| {
        Vec::from_iter(
            (0..20).map(|run| Sample { value: if run < 10 { 0.0 } else { step }, error: 0.001 }),
        )
    };
    assert_eq!(levels(&samples(0.03), 0.05, ALPHA).len(), 1);
    assert_eq!(levels(&samples(0.06), 0.05, ALPHA), [0..10, 10..20]);
    assert!(levels(&[], 0.05, ALPHA).is_empty());
}
