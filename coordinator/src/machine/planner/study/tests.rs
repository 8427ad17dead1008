//! Studies of a modelled endpoint: slots that serve requests in order of arrival.

use std::sync::Arc;

use common::plan::{Arrivals, Endpoint, LatencyLimit, Pacing, Plan, RequestType, Shape, Stage};
use common::{
    Cell, Count, DispatchProgress, Metric, Micros, Share, Span, StepClock, StepId, StepLog,
};
use workload::Workload;

use super::*;

const SLOTS: usize = 16;
const SERVICE: Micros = Micros::from_millis(400);
const CAPACITY: f64 = 40.0;
const TOKENS: u64 = 100;

fn search(seed: u64, process: Arrivals, first: f64, e2e_limit: Micros) -> RunSpec {
    let mut request = RequestType::default();
    request.slo.latencies =
        vec![LatencyLimit { metric: Metric::E2e, percentile: Share::P95, limit: e2e_limit }];
    let mut plan = Plan {
        seed,
        endpoints: vec![Endpoint::default()],
        requests: vec![request],
        ..Plan::default()
    };
    plan.load.shape = Shape {
        pacing: Pacing::Arrivals { process, max_in_flight: None },
        stages: vec![Stage::level("load", first, Some(Micros::from_secs(20)))],
        requests: None,
    };
    let study = Study::Search { axis: Axis::Rate, precision: 0.05, max_steps: 10 };
    RunSpec { plan, study: Some(study), ..RunSpec::default() }
}

fn record(cells: &mut Cells, step: &Step, due: Micros, end: Micros, streamed: bool) {
    let cell = |stage| Cell { step: step.id, stage, ..Cell::default() };
    let tally = &mut cells.entry(cell(step.shape.stage_at(due))).or_default().tally;
    tally.add(Count::Succeeded, 1);
    tally.add(Count::OutputTokens, TOKENS);
    tally.latencies[Metric::E2e].record(end - due);
    let output = Span { from: end - if streamed { SERVICE } else { Micros(1) }, until: end };
    let tokens_in = |span: Span| span.overlap(output).length().0 * TOKENS / output.length().0;
    for (stage, span) in step.shape.steady_offsets() {
        cells.entry(cell(stage)).or_default().tally.add(Count::SteadyTokens, tokens_in(span));
    }
}

/// Runs a whole study, each step from time 0. With `watched`, hopeless steps end early.
fn run(spec: &RunSpec, watched: bool) -> RunLog {
    run_with(spec, watched, |_, _, _| {})
}

/// `after` may change what each step left behind.
fn run_with(
    spec: &RunSpec,
    watched: bool,
    after: impl Fn(StepId, &mut RunLog, &mut Cells),
) -> RunLog {
    let workload = Workload::open(Arc::new(spec.plan.clone())).unwrap();
    let mut log = RunLog { regions: vec!["local".into()], ..RunLog::default() };
    let mut cells = Cells::new();
    while let Some(step) = next_load(spec, &mut log, &cells, vec![Lane::default()]) {
        let (clock, progress) = (StepClock::default(), Vec::new());
        log.steps.push(StepLog { step: step.clone(), clock, progress, ended: None, trial: None });
        let (mut requests, mut recorded) = (Vec::<Span>::new(), 0);
        let streamed = spec.plan.requests[0].stream;
        for job in workload.jobs(&step, 0) {
            let now = Micros(job.unwrap().due_us.unwrap());
            while let Some(request) = requests.get(recorded).filter(|it| it.until <= now) {
                record(&mut cells, &step, request.from, request.until, streamed);
                recorded += 1;
            }
            let in_flight = (requests.len() - recorded) as u64;
            if watched && is_hopeless(spec, &log, &cells, in_flight, now) {
                log.steps.last_mut().unwrap().clock.stopped_at = Some(now);
                break;
            }
            log.now = now;
            let free = requests.len().checked_sub(SLOTS).map_or(now, |ahead| requests[ahead].until);
            requests.push(Span { from: now, until: now.max(free) + SERVICE });
        }
        for request in &requests[recorded..] {
            record(&mut cells, &step, request.from, request.until, streamed);
        }
        let logged = log.steps.last_mut().unwrap();
        logged.progress =
            vec![DispatchProgress { next_index: requests.len() as u64, ..Default::default() }];
        logged.ended =
            Some(requests.last().map_or(Micros::ZERO, |it| it.until).max(step.shape.duration()));
        after(step.id, &mut log, &mut cells);
    }
    log
}

fn passed(logged: &StepLog) -> bool {
    logged.trial.as_ref().unwrap().passed
}

fn capacity(log: &RunLog) -> f64 {
    let passes = log.steps.iter().filter(|logged| passed(logged));
    passes.map(|logged| logged.step.shape.level()).fold(0.0, f64::max)
}

fn assert_lands(spec: &RunSpec) {
    let log = run(spec, true);
    let trials: Vec<_> = log.steps.iter().map(|it| (it.step.shape.level(), &it.trial)).collect();
    let is_close = (capacity(&log) / CAPACITY - 1.0).abs() <= 0.05;
    assert!(is_close && trials.len() <= 10, "seed {}: {trials:#?}", spec.plan.seed);
}

#[test]
fn a_search_finds_the_capacity_from_any_start_though_the_slo_never_fails() {
    for seed in 0..20 {
        let first = [1.0, 7.0, 25.0, 41.0, 150.0][seed as usize % 5];
        assert_lands(&search(seed, Arrivals::Poisson, first, Micros::from_secs(600)));
    }
}

#[test]
fn even_arrivals_need_neither_streams_nor_a_loose_slo() {
    for (first, stream, limit_ms) in [(3.0, true, 500), (11.0, false, 600_000), (90.0, false, 900)]
    {
        let mut spec = search(0, Arrivals::Constant, first, Micros::from_millis(limit_ms));
        spec.plan.requests[0].stream = stream;
        assert_lands(&spec);
    }
}

#[test]
fn a_growing_queue_is_named_as_the_reason() {
    let log = run(&search(0, Arrivals::Constant, 44.0, Micros::from_secs(600)), true);
    let reason = &log.steps[0].trial.as_ref().unwrap().reason;
    assert!(reason.starts_with("the queue grows: 40.0 requests/s were served"), "{reason}");
}

#[test]
fn only_steps_that_would_fail_end_early() {
    for (seed, limit) in [(1, Micros::SECOND), (2, Micros::from_secs(600))] {
        let spec = search(seed, Arrivals::Poisson, 12.0, limit);
        let (watched, whole) = (run(&spec, true), run(&spec, false));
        let stopped = watched.steps.iter().position(|it| it.clock.stopped_at.is_some());
        assert_eq!(stopped, whole.steps.iter().position(|it| !passed(it)), "seed {seed}");
        assert!(watched.steps[stopped.unwrap()].clock.stopped_at < Some(Micros::from_secs(15)));
    }
}

#[test]
fn a_missed_floor_on_throughput_sends_the_search_up() {
    let mut spec = search(0, Arrivals::Constant, 5.0, Micros::SECOND);
    spec.plan.totals_slo.min_output_tokens_per_s = Some(3000.0);
    assert!(!passed(&run(&spec, true).steps[0]));
    assert_lands(&spec);
}

#[test]
fn users_are_searched_in_whole_numbers_within_the_estimate() {
    use super::trial::{Finding, Outcome};
    let study = Study::Search { axis: Axis::Concurrency, precision: 0.05, max_steps: 10 };
    for (first, most) in (1..=128).flat_map(|most| [(1.0, most - 1), (16.0, most)]) {
        let (most, mut findings) = (f64::from(most), Vec::new());
        while let Some(level) = bracket::next_level(Axis::Concurrency, 0.05, first, &findings) {
            assert!(level.fract() == 0.0 && level <= study.highest_levels(first)[findings.len()]);
            let outcome =
                if level <= most { Outcome::Passed } else { Outcome::TooHeavy("".into()) };
            findings.push(Finding { level, outcome, ceiling: None });
            if findings.len() == 10 {
                break;
            }
        }
        let found = findings.iter().map(|it| it.level).filter(|&it| it <= most).fold(0.0, f64::max);
        assert!(found * 1.05 >= most, "from {first} to {most}: {findings:?}");
    }
}

#[test]
fn a_sweep_keeps_the_profile_at_each_level() {
    let sweep = |axis| {
        let study = Some(Study::Sweep { axis, levels: vec![2.0, 4.0] });
        let log = run(&RunSpec { study, ..search(0, Arrivals::Constant, 1.0, SERVICE) }, true);
        let steps = log.steps.into_iter().map(|logged| logged.step);
        steps
            .map(|it| (it.shape.level(), it.input_tokens, it.shape.duration().whole_secs()))
            .collect::<Vec<_>>()
    };
    assert_eq!(sweep(Axis::Rate), [(2.0, None, 20), (4.0, None, 20)]);
    assert_eq!(sweep(Axis::InputTokens), [(1.0, Some(2), 20), (1.0, Some(4), 20)]);
}

#[test]
fn a_step_that_we_disturbed_is_repeated_once() {
    let spec = search(0, Arrivals::Constant, 5.0, Micros::SECOND);
    let levels =
        |log: &RunLog| log.steps.iter().map(|it| it.step.shape.level()).collect::<Vec<_>>();
    let losing = |steps: &[u32]| {
        run_with(&spec, false, |step, _, cells| {
            if steps.contains(&step.0) {
                let totals = cells.entry(Cell { step, ..Cell::default() }).or_default();
                totals.tally.add(Count::Unknown, 50);
            }
        })
    };
    let once = losing(&[1]);
    assert_eq!(levels(&once)[..4], [5.0, 10.0, 10.0, 40.0]);
    assert_eq!(capacity(&once), CAPACITY);
    assert_eq!(levels(&losing(&[1, 2])), [5.0, 10.0, 10.0]);
    let always_down = run_with(&spec, false, |_, log, _| {
        log.outages = vec![Span { from: Micros::ZERO, until: Micros::from_secs(5) }; 2];
    });
    assert_eq!(levels(&always_down), [5.0, 5.0]);
    assert!(always_down.steps[1].trial.as_ref().unwrap().reason.ends_with("for 25% of it"));
}
