//! How often tokenstorm's conclusions are wrong. The real coordinator, worker, assessment and search
//! run on simulated time against modelled servers whose true capacity is known.

mod cluster;
mod models;
mod server;
mod trials;
mod truth;

use std::process::ExitCode;

use clap::Parser;
use common::EndpointId;
use common::study::Trial;

use self::models::{MODELS, Model};
use self::trials::Conclusions;

/// Prints a Markdown table of how often each conclusion is wrong, and fails if one is too often
#[derive(Parser)]
struct Flags {
    /// Seeds for each model
    #[arg(long, default_value = "200")]
    seeds: u64,
    #[arg(long, default_value = "0")]
    first_seed: u64,
    /// Only the models whose name holds one of these
    #[arg(long, value_delimiter = ',')]
    models: Vec<String>,
    /// Measure each model's true capacity instead
    #[arg(long)]
    truth: bool,
    /// Show each search's steps and each quick run instead
    #[arg(long)]
    steps: bool,
}

struct Column {
    heading: &'static str,
    /// Over all models together. One model may be twice as bad.
    limit: f64,
    of: fn(&[&Conclusions]) -> f64,
}

fn percent(all: &[&Conclusions], is_wrong: fn(&Conclusions) -> bool) -> f64 {
    100.0 * all.iter().filter(|it| is_wrong(it)).count() as f64 / all.len() as f64
}

fn median(all: &[&Conclusions], value: fn(&Conclusions) -> f64) -> f64 {
    let mut values: Vec<_> = all.iter().map(|it| value(it)).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

const COLUMNS: [Column; 9] = [
    Column {
        heading: "median result, % of truth",
        limit: f64::INFINITY,
        of: |all| median(all, |it| it.found * 100.0),
    },
    Column { heading: "over 1.05", limit: 5.0, of: |all| percent(all, |it| it.found > 1.05) },
    Column { heading: "under 0.8", limit: 5.0, of: |all| percent(all, |it| it.found < 0.8) },
    Column {
        heading: "truth outside range",
        limit: 10.0,
        of: |all| percent(all, |it| !it.range_holds_truth),
    },
    Column {
        heading: "median minutes",
        limit: 15.0,
        of: |all| median(all, |it| it.search_time.as_secs_f64() / 60.0),
    },
    Column {
        heading: "passes at 1.25",
        limit: 1.0,
        of: |all| percent(all, |it| it.passes_overload),
    },
    Column {
        heading: "no pass at 0.7",
        limit: 5.0,
        of: |all| percent(all, |it| !it.passes_light_load),
    },
    Column { heading: "false knee", limit: 5.0, of: |all| percent(all, |it| it.false_knee) },
    Column { heading: "false queue", limit: 5.0, of: |all| percent(all, |it| it.false_queue) },
];

/// Says whether every figure is within `slack` times its limit. Those that are not are in bold.
fn print_row(name: &str, all: &[&Conclusions], slack: f64) -> bool {
    let figures = COLUMNS.map(|column| ((column.of)(all), column.limit * slack));
    let cells =
        figures.map(
            |(value, limit)| {
                if value > limit { format!("**{value:.1}**") } else { format!("{value:.1}") }
            },
        );
    println!("| {name} | {} |", cells.join(" | "));
    figures.iter().all(|(value, limit)| value <= limit)
}

fn print_steps(model: &Model, seed: u64) {
    let search = trials::search(model, seed);
    println!("{}, seed {seed}: {}", model.name, search.view().log.now);
    for trial in Trial::all(search.view(), EndpointId(0)) {
        let Trial { level, sizing, grade, length, assessment, .. } = &trial;
        let (share, requests, certainty) =
            (level / model.capacity, assessment.tally.sent(), trial.certainty);
        let worst = assessment.worst().map(ToString::to_string).unwrap_or_default();
        println!(
            "  {share:.2} {sizing:?} {grade:?}, {requests} in {length}, z {certainty:.1}: {worst}"
        );
    }
    for (share, run) in
        [0.7, 1.25].into_iter().filter_map(|it| Some((it, trials::run_at(model, it, seed)?)))
    {
        let worst = run.worst().map(ToString::to_string).unwrap_or_default();
        println!("  run at {share}: {}, {} requests: {worst}", run.outcome(), run.tally.sent());
    }
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    let is_wanted = |model: &&Model| {
        flags.models.is_empty() || flags.models.iter().any(|it| model.name.contains(it))
    };
    let (models, seeds) =
        (MODELS.iter().filter(is_wanted), flags.first_seed..flags.first_seed + flags.seeds.max(1));
    if flags.truth {
        models.for_each(|model| println!("{}: {:.3}", model.name, truth::capacity(model)));
        return ExitCode::SUCCESS;
    }
    if flags.steps {
        models.for_each(|model| seeds.clone().for_each(|seed| print_steps(model, seed)));
        return ExitCode::SUCCESS;
    }
    println!(
        "| model | {} |\n|-{}|",
        COLUMNS.map(|it| it.heading).join(" | "),
        "|-".repeat(COLUMNS.len())
    );
    let (mut all, mut holds) = (Vec::new(), true);
    for model in models {
        let own: Vec<_> = seeds.clone().map(|seed| Conclusions::of(model, seed)).collect();
        holds &= print_row(model.name, &Vec::from_iter(&own), 2.0);
        all.extend(own);
    }
    holds &= !all.is_empty() && print_row("all", &Vec::from_iter(&all), 1.0);
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table bounds how often each of these happens. One seed of each model has none of them.
    #[test]
    fn a_seed_of_each_model_gives_the_right_conclusions() {
        for (model, seed) in MODELS.iter().zip(0..) {
            let seen = Conclusions::of(model, seed);
            let faults = [
                !(0.8..=1.05).contains(&seen.found),
                !seen.range_holds_truth,
                seen.passes_overload,
                !seen.passes_light_load,
                seen.false_knee,
                seen.false_queue,
            ];
            assert_eq!(faults, [false; 6], "{}, seed {seed}: {}", model.name, seen.found);
        }
    }
}
