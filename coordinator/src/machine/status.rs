//! The run at a glance.

use std::collections::BTreeMap;

use common::{
    Axis, Count, EndpointId, EndpointStatus, Histogram, Micros, Money, Percentiles, Presence,
    RunSpec, Share, Sizing, Status, StepLog, Tally, WorkerStatus,
};

use super::cluster::{self, Cluster};
use super::ledger::Ledger;
use super::phase::Phase;
use super::recent::{RECENT_SECONDS, SHOWN_METRICS};

pub fn of(
    now: Micros,
    spec: &RunSpec,
    phase: &Phase,
    cluster: &Cluster,
    ledger: &Ledger,
) -> Status {
    let (plan, log) = (&spec.plan, &ledger.log);
    let spent = ledger.cells.values().map(|totals| totals.tally.token_cost()).sum::<Money>()
        + log.time_cost;
    let mut targets = plan.endpoints.iter().flat_map(|endpoint| endpoint.targets());
    let is_priced = targets.any(|target| target.price.is_some());
    // A restarted worker replaces the earlier member of the same name.
    let ready = cluster.members.iter().filter(|member| member.is_ready());
    let latest: BTreeMap<_, _> = ready.map(|member| (&member.log.name, member)).collect();
    let workers = latest.into_values().map(|member| WorkerStatus {
        name: member.log.name.clone(),
        region: member.log.region.clone(),
        presence: member.log.presence,
        in_flight: if member.log.presence == Presence::Lost { 0 } else { member.in_flight },
        cpu: member.cpu,
    });
    let endpoints = EndpointId::zip(&plan.endpoints);
    Status {
        run: spec.name(),
        phase: match phase {
            Phase::Gathering { .. } | Phase::Paused { .. } => {
                format!("waiting for workers: {}", cluster::joined(spec, &cluster.members))
            }
            Phase::Running(step) => stage(now, spec, &log.steps[step.id]),
            Phase::Stopping { .. } => {
                format!(
                    "draining ({})",
                    log.stop.as_ref().map_or(String::new(), |stop| stop.reason.to_string())
                )
            }
            Phase::Ended => "ended".into(),
        },
        elapsed_s: now.as_secs_f64(),
        progress: progress(now, ledger),
        spend_usd: (is_priced || spent > Money::ZERO).then(|| spent.as_usd()),
        max_spend_usd: log.cap.map(Money::as_usd),
        endpoints: endpoints
            .map(|(id, endpoint)| of_endpoint(now, id, &endpoint.name, phase, ledger))
            .collect(),
        workers: workers.collect(),
        finished_steps: Vec::new(),
        events: ledger.latest_events.iter().cloned().collect(),
        stop_reason: log.stop.as_ref().map(|stop| stop.reason),
        ended: log.ended,
    }
}

fn stage(now: Micros, spec: &RunSpec, StepLog { step, clock, .. }: &StepLog) -> String {
    let offset = clock.offset(now);
    let stage = if offset < step.shape.duration() {
        &step.shape.stages[step.shape.stage_at(offset)].name
    } else {
        "draining"
    };
    let has_levels = spec.study.as_ref().is_some_and(|study| study.axis() != Axis::None);
    let stage = match step.level().filter(|_| has_levels) {
        Some(level) => format!("step at {level}: {stage}"),
        None => stage.into(),
    };
    let (plan, count) = (spec.plan.of(step), spec.plan.variants().count());
    match plan.is_in_a_grid() {
        true => format!("{stage}, variant {} of {count}: {}", step.variant.0 + 1, plan.variant),
        false => stage,
    }
}

fn progress(now: Micros, ledger: &Ledger) -> Option<f64> {
    let StepLog { step, clock, progress, .. } = ledger.log.steps.last()?;
    let duration = Some(step.shape.duration())
        .filter(|&it| it != Micros::NEVER && step.sizing == Sizing::Fixed);
    let by_time = duration.and_then(|duration| common::ratio(clock.offset(now).0, duration.0));
    let by_count = step.shape.requests.and_then(|requests| {
        let counted = common::cells_of(&ledger.cells, step.id)
            .filter(|(cell, _)| !step.is_load() || step.is_measured(cell.stage));
        let done = counted.map(|(_, totals)| totals.tally.scheduled()).sum();
        common::ratio(done, requests * progress.len() as u64)
    });
    by_time.into_iter().chain(by_count).reduce(f64::max).map(|share| share.min(1.0))
}

fn percentiles(histogram: &Histogram) -> Option<Percentiles> {
    let [p50, p95, p99] = histogram
        .percentiles([Share::P50, Share::P95, Share::P99])
        .map(|value| value.map(Micros::as_millis_f64));
    Some(Percentiles { p50: p50?, p95: p95?, p99: p99? })
}

fn of_endpoint(
    now: Micros,
    endpoint: EndpointId,
    name: &str,
    phase: &Phase,
    ledger: &Ledger,
) -> EndpointStatus {
    let interim = phase.step().and_then(|step| step.watch.interim(endpoint));
    let mut so_far = Tally::default();
    for (cell, totals) in &ledger.cells {
        if cell.lane.endpoint == endpoint && ledger.log.steps[cell.step].step.is_load() {
            let Tally { counts, errors, .. } = &totals.tally;
            so_far.merge(&Tally { counts: *counts, errors: errors.clone(), ..Tally::default() });
        }
    }
    // A second's frames take a moment to come in.
    let until = (now - Micros::from_millis(300)).whole_secs();
    let step_began =
        ledger.log.steps.last().map_or(0, |logged| logged.clock.start.whole_secs() + 1);
    let from = until.saturating_sub(RECENT_SECONDS).max(step_began).min(until);
    let recent = ledger.recent.sum(from..until, endpoint);
    let per_second = |count| common::ratio(recent.counts[count], until - from).unwrap_or(0.0);
    let [ttft_ms, itl_ms, e2e_ms] =
        SHOWN_METRICS.map(|metric| percentiles(&recent.latencies[metric]));
    EndpointStatus {
        name: name.into(),
        succeeded: so_far.counts[Count::Succeeded],
        failed: so_far.counts[Count::Failed],
        skipped: so_far.skipped(),
        commonest_error: so_far.describe_errors(),
        requests_per_s: per_second(Count::Succeeded),
        output_tokens_per_s: per_second(Count::OutputTokens),
        ttft_ms,
        itl_ms,
        e2e_ms,
        tokens_in_lumps: so_far.tokens_per_lump().is_some(),
        slo: interim.map(|interim| interim.outcome),
        slo_reason: interim.and_then(|interim| interim.reason.clone()),
    }
}
