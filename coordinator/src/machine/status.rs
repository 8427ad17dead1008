//! The run at a glance.

use std::collections::BTreeMap;

use common::{
    Count, EndpointStatus, Histogram, Metric, Micros, Money, Percentiles, PieceKey, Presence,
    Purpose, Share, Status, StepLog, Tally, WorkerStatus,
};

use super::Machine;

const RECENT_SECONDS: u64 = 5;
const SHOWN_METRICS: [Metric; 3] = [Metric::Ttft, Metric::Itl, Metric::E2e];

/// What ended in the last few seconds, by second and endpoint.
#[derive(Default)]
pub struct Recent(BTreeMap<(u64, u32), Tally>);

impl Recent {
    pub fn add(&mut self, now: Micros, key: &PieceKey, tally: &Tally) {
        let recent = self.0.entry((key.second, key.cell.lane.endpoint)).or_default();
        [Count::Succeeded, Count::OutputTokens]
            .into_iter()
            .for_each(|count| recent.add(count, tally.counts[count]));
        SHOWN_METRICS
            .into_iter()
            .for_each(|metric| recent.latencies[metric].merge(&tally.latencies[metric]));
        while self
            .0
            .first_key_value()
            .is_some_and(|((second, _), _)| second + RECENT_SECONDS + 2 < now.whole_secs())
        {
            self.0.pop_first();
        }
    }
}

fn percentiles(histogram: &Histogram) -> Option<Percentiles> {
    let [p50, p95, p99] = histogram
        .percentiles([Share::P50, Share::P95, Share::P99])
        .map(|value| value.map(Micros::as_millis_f64));
    Some(Percentiles { p50: p50?, p95: p95?, p99: p99? })
}

impl Machine {
    pub fn status(&self, now: Micros) -> Status {
        let plan = &self.spec.plan;
        let spent = self.members.iter().map(|member| member.log.account.spent).sum::<Money>()
            + self.log.time_cost;
        let is_priced = plan
            .endpoints
            .iter()
            .flat_map(|endpoint| endpoint.targets())
            .any(|target| target.price.is_some());
        // A restarted worker takes the place of its earlier self.
        let latest: BTreeMap<_, _> = self
            .members
            .iter()
            .filter(|member| member.is_ready())
            .map(|member| (&member.log.name, member))
            .collect();
        let workers = latest.into_values().map(|member| WorkerStatus {
            name: member.log.name.clone(),
            region: member.log.region.clone(),
            presence: member.log.presence,
            in_flight: if member.log.presence == Presence::Lost { 0 } else { member.in_flight },
            cpu: member.cpu,
        });
        Status {
            run: self.spec.name(),
            phase: self.phase(now),
            elapsed_s: now.as_secs_f64(),
            progress: self.log.steps.last().and_then(|logged| self.progress(now, logged)),
            spend_usd: (is_priced || spent > Money::ZERO).then(|| spent.as_usd()),
            max_spend_usd: self.log.cap.map(Money::as_usd),
            endpoints: (0..plan.endpoints.len() as u32)
                .map(|endpoint| self.endpoint_status(now, endpoint))
                .collect(),
            workers: workers.collect(),
            events: self.latest_events.iter().cloned().collect(),
            stop_reason: self.log.stop.as_ref().map(|stop| stop.reason),
            ended: self.log.ended,
        }
    }

    fn phase(&self, now: Micros) -> String {
        let running = self.log.steps.last().filter(|_| self.gathering_since.is_none());
        let (Some(StepLog { step, clock, .. }), None) = (running, &self.log.stop) else {
            return match &self.log.stop {
                None => format!("waiting for workers: {}", self.workers_against_expected()),
                Some(_) if self.log.ended => "ended".into(),
                Some(stop) => format!("draining ({})", stop.reason),
            };
        };
        let offset = clock.offset(now);
        let stage = if offset < step.shape.duration() {
            &step.shape.stages[step.shape.stage_at(offset)].name
        } else {
            "draining"
        };
        match step.purpose {
            Purpose::Load { level: Some(level) } => format!("step at {level}: {stage}"),
            _ => stage.into(),
        }
    }

    fn progress(&self, now: Micros, StepLog { step, clock, .. }: &StepLog) -> Option<f64> {
        let duration = Some(step.shape.duration()).filter(|&duration| duration != Micros::NEVER);
        let by_time = duration.and_then(|duration| common::ratio(clock.offset(now).0, duration.0));
        let by_count = step.shape.requests.and_then(|requests| {
            let counts = |stage| !step.is_load() || step.is_measured(stage);
            let cells =
                self.cells.iter().filter(|(cell, _)| cell.step == step.id && counts(cell.stage));
            common::ratio(
                cells.map(|(_, totals)| totals.tally.scheduled()).sum(),
                requests * self.feeds.len() as u64,
            )
        });
        by_time.into_iter().chain(by_count).reduce(f64::max).map(|share| share.min(1.0))
    }

    fn endpoint_status(&self, now: Micros, endpoint: u32) -> EndpointStatus {
        let mut so_far = Tally::default();
        let of_load = |step: u32| self.log.steps[step as usize].step.is_load();
        for (_, totals) in self
            .cells
            .iter()
            .filter(|(cell, _)| cell.lane.endpoint == endpoint && of_load(cell.step))
        {
            so_far.merge(&Tally {
                counts: totals.tally.counts,
                errors: totals.tally.errors.clone(),
                ..Tally::default()
            });
        }
        // A second's frames take a moment to come in.
        let until = (now - Micros::from_millis(300)).whole_secs();
        let step_began =
            self.log.steps.last().map_or(0, |logged| logged.clock.start.whole_secs() + 1);
        let from = until.saturating_sub(RECENT_SECONDS).max(step_began).min(until);
        let seconds = self.recent.0.range((from, 0)..(until, 0));
        let recent: Tally =
            seconds.filter(|((_, its), _)| *its == endpoint).map(|(_, tally)| tally).sum();
        let per_second = |count| common::ratio(recent.counts[count], until - from).unwrap_or(0.0);
        let [ttft_ms, itl_ms, e2e_ms] =
            SHOWN_METRICS.map(|metric| percentiles(&recent.latencies[metric]));
        EndpointStatus {
            name: self.spec.plan.endpoints[endpoint as usize].name.clone(),
            succeeded: so_far.counts[Count::Succeeded],
            failed: so_far.counts[Count::Failed],
            skipped: so_far.skipped(),
            commonest_error: so_far
                .commonest_error()
                .map(|_| super::stop_rules::describe_errors(&so_far)),
            requests_per_s: per_second(Count::Succeeded),
            output_tokens_per_s: per_second(Count::OutputTokens),
            ttft_ms,
            itl_ms,
            e2e_ms,
        }
    }
}
