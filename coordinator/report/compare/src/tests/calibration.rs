//! How often the intervals and the gate are wrong. `PAIRS=1000` tries more seeds, and with
//! `--nocapture` prints the rows of the manual's table.

use super::queue::{BUSY, QUIET, Queue, compare};
use crate::Verdict;

const PAIRS_BY_DEFAULT: u64 = 40;

/// Shares of the pairs of runs.
#[derive(Debug)]
struct Shares {
    passed: f64,
    regressed: f64,
    /// Whose interval covers the true change, for the figure where that is rarest. It means
    /// nothing where only a part has changed.
    covered: f64,
}

/// Compares seeded pairs of runs under `e2e.p95=10%`.
fn trial(name: &str, base: Queue, other: Queue) -> Shares {
    let pairs = std::env::var("PAIRS").map_or(PAIRS_BY_DEFAULT, |text| text.parse().unwrap());
    let slower = other.scale / base.scale;
    let truths = [slower - 1.0, slower - 1.0, slower - 1.0, 1.0 / slower - 1.0, 0.0];
    let (mut covered, mut verdicts) = ([0; 5], Vec::new());
    for seed in 0..pairs {
        let comparison = compare(&base.run(2 * seed), other.run(2 * seed + 1), "e2e.p95=10%");
        verdicts.push(comparison.verdict);
        let rows = &comparison.others[0].loads[0].figures;
        for ((row, truth), covered) in rows.iter().zip(truths).zip(&mut covered) {
            // No interval makes no claim.
            let [low, high] = row.change.unwrap().interval.unwrap_or([-1.0, f64::INFINITY]);
            *covered += usize::from((low..=high).contains(&truth));
        }
    }
    let share = |count: usize| count as f64 / pairs as f64;
    let [passed, undecided, regressed] = [Verdict::Pass, Verdict::Undecided, Verdict::Regression]
        .map(|wanted| share(verdicts.iter().filter(|&&verdict| verdict == wanted).count()));
    let covered = share(covered.into_iter().min().unwrap());
    let percents = [passed, undecided, regressed, covered].map(|it| format!("{:.1}%", it * 100.0));
    println!("| {name} | {} |", percents.join(" | "));
    Shares { passed, regressed, covered }
}

/// Gives the share that passed.
#[track_caller]
fn raises_few_false_alarms(name: &str, queue: Queue) -> f64 {
    let shares = trial(name, queue, queue);
    assert!(shares.regressed <= 0.05 && shares.covered >= 0.85, "{shares:?}");
    shares.passed
}

#[track_caller]
fn rarely_passes(name: &str, base: Queue, other: Queue) {
    let shares = trial(name, base, other);
    assert!(shares.passed <= 0.05, "{shares:?}");
}

#[track_caller]
fn is_caught(name: &str, base: Queue, other: Queue) {
    let shares = trial(name, base, other);
    assert!(shares.regressed >= 0.95, "{shares:?}");
}

const SMALL: Queue = Queue { requests: 40, slots: 8, ..QUIET };
/// Each type is 4% of the requests.
const MIXED: Queue = Queue { types: 25, regions: 4, ..QUIET };

#[test]
fn identical_healthy_runs_pass() {
    assert!(raises_few_false_alarms("quiet, same", QUIET) >= 0.95);
}

#[test]
fn identical_healthy_runs_of_many_types_and_regions_pass() {
    assert!(raises_few_false_alarms("mixed, same", MIXED) >= 0.85);
}

#[test]
fn a_busy_queue_raises_few_false_alarms() {
    raises_few_false_alarms("busy, same", BUSY);
}

#[test]
fn many_types_and_regions_on_a_busy_queue_raise_few_false_alarms() {
    raises_few_false_alarms("busy and mixed, same", Queue { types: 25, regions: 4, ..BUSY });
}

#[test]
fn a_heavily_loaded_batch_raises_few_false_alarms() {
    raises_few_false_alarms(
        "16 slots at 95%, same",
        Queue { slots: 16, utilisation: 0.95, ..BUSY },
    );
}

#[test]
fn one_heavily_loaded_slot_raises_few_false_alarms() {
    let queue = Queue { slots: 1, utilisation: 0.9, steadiness: 1.0, ..BUSY };
    raises_few_false_alarms("1 slot at 90%, same", queue);
}

#[test]
fn a_regression_just_past_the_limit_rarely_passes() {
    rarely_passes("quiet, 11% slower", QUIET, Queue { scale: 1.11, ..QUIET });
}

#[test]
fn a_regression_just_past_the_limit_rarely_passes_on_a_busy_queue() {
    rarely_passes("busy, 11% slower", BUSY, Queue { scale: 1.11, ..BUSY });
}

#[test]
fn a_regression_that_40_requests_cannot_show_rarely_passes() {
    rarely_passes("40 requests, 18% slower", SMALL, Queue { scale: 1.18, ..SMALL });
}

#[test]
fn a_clear_regression_is_caught() {
    is_caught("busy, 30% slower", BUSY, Queue { scale: 1.3, ..BUSY });
}

#[test]
fn a_rare_type_that_is_four_times_as_slow_is_caught() {
    // It starts quick, so that it does not reach the whole's p95.
    is_caught(
        "mixed, a type 4 times as slow",
        Queue { first_type: 0.2, ..MIXED },
        Queue { first_type: 0.8, ..MIXED },
    );
}

#[test]
fn a_rare_type_that_is_four_times_as_slow_rarely_passes_on_eight_samples() {
    let base = Queue { requests: 200, first_type: 0.2, ..MIXED };
    rarely_passes(
        "mixed, 200 requests, a type 4 times as slow",
        base,
        Queue { first_type: 0.8, ..base },
    );
}

#[test]
fn a_rare_type_that_is_30_percent_slower_mostly_fails() {
    let base = Queue { first_type: 0.5, ..MIXED };
    let shares = trial("mixed, a type 30% slower", base, Queue { first_type: 0.65, ..base });
    assert!(shares.passed <= 0.3, "{shares:?}");
}

#[test]
fn a_region_that_is_half_as_slow_again_is_caught() {
    let base = Queue { first_region: 0.5, ..MIXED };
    is_caught("mixed, a region 50% slower", base, Queue { first_region: 0.75, ..base });
}
