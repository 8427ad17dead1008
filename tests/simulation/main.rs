//! The real coordinator and worker machines, on simulated time: under seeded faults here, and under
//! chosen ones in `scripted`.
//!
//! `SEEDS=10000` tries more seeds, and `SEED=7` only that one.

mod disk;
mod endpoint;
mod network;
mod node;
mod scenario;
mod scripted;
#[path = "../support/summary.rs"]
mod summary;
mod world;

use common::StopReason;

use self::scenario::Scenario;
use self::world::World;

const SEEDS_BY_DEFAULT: u64 = 300;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a whole number"))
}

#[test]
fn no_result_is_lost_or_doubled_and_the_cap_holds() {
    let seeds = number_from("SEED")
        .map_or(0..number_from("SEEDS").unwrap_or(SEEDS_BY_DEFAULT), |seed| seed..seed + 1);
    let mut endings = Vec::new();
    for seed in seeds {
        let ending = std::panic::catch_unwind(|| World::new(Scenario::draw(seed)).run());
        endings.push(
            ending.unwrap_or_else(|_| panic!("SEED={seed}: {:#?}", Scenario::draw(seed).outline())),
        );
    }
    let share = |wanted: fn(&world::Ending) -> bool| {
        endings.iter().filter(|ending| wanted(ending)).count() * 100 / endings.len()
    };
    let shares = [
        ("stopped by the cap", share(|ending| ending.reason == StopReason::SpendCap)),
        ("completed", share(|ending| ending.reason == StopReason::Completed)),
        ("left requests unknown", share(|ending| ending.unknown > 0)),
        (
            "lost a worker, yet ended with every result",
            share(|ending| ending.lost_a_worker && ending.unknown == 0),
        ),
        ("resumed", share(|ending| ending.resumes > 0)),
        ("took in what local workers had left", share(|ending| ending.recovered)),
        ("repeated a probe", share(|ending| ending.probes_repeated)),
        ("started sessions midway", share(|ending| ending.started_midway)),
        ("dropped calls after a failure", share(|ending| ending.left_calls_unsent)),
    ];
    println!("{} seeds, in percent: {shares:?}", endings.len());
    // The checks prove little unless the seeds reach each kind of ending.
    assert!(endings.len() < 100 || shares.iter().all(|(_, percent)| *percent >= 5), "{shares:?}");
}
