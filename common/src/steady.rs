//! The time in which an endpoint is full under a level load: the rates in it, and whether it lasts.

use crate::plan::{Plan, Shape};
use crate::stats::{BATCHES, Trend, error_of_ratio};
use crate::{
    BinKey, Count, EndpointId, Lane, Metric, Micros, Money, RunView, Series, Share, Span, StageId,
    StepId, StepLog, Sum, Tally, Totals, WORK_UNITS, ratio,
};

/// A rate over less time than this is noise.
const MIN_WINDOW: Micros = Micros::from_millis(500);

/// The steady part of one stage, for one endpoint.
pub struct Window {
    pub step: StepId,
    pub stage: StageId,
    pub endpoint: EndpointId,
    /// Each with how much of it is in the window.
    bins: Vec<(BinKey, Micros)>,
}

/// One level stage of one endpoint. Its spans count from the stage's start.
pub struct LevelStage<'a> {
    run: RunView<'a>,
    logged: &'a StepLog,
    endpoint: EndpointId,
    stage: StageId,
    /// Where the stage starts in the step.
    start: Micros,
    /// The time in which its full load was offered.
    offered: Span,
    /// How long a warm-up had offered the same load before it.
    warm_up: Micros,
    /// When the sessions that started midway in that warm-up had all been primed.
    primed: Option<Micros>,
    totals: Totals,
    /// The mean E2E of the first requests at this level, which met no queue of its making.
    first_replies: Micros,
}

impl<'a> LevelStage<'a> {
    pub fn all(run: RunView<'a>, logged: &'a StepLog, endpoint: EndpointId) -> Vec<Self> {
        let StepLog { step, clock, .. } = logged;
        let starts: Vec<_> = step.shape.stage_spans().map(|span| span.from).collect();
        let totals_of = |stage| {
            run.totals(step.id, |cell| cell.lane.endpoint == endpoint && cell.stage == stage)
        };
        let of_stage = |(stage, offsets): (StageId, Span)| {
            let (start, stages) = (starts[stage.index()], &step.shape.stages);
            let warm_up = (stage.index().checked_sub(1))
                .filter(|&before| stages[before].warmup && stages[before].to == stages[stage].to);
            let totals = totals_of(stage);
            let opening = warm_up.map(|before| totals_of(StageId::from_index(before)));
            let primed = opening.as_ref().and_then(|it| it.tally.latencies[Metric::Primed].exact());
            let batches =
                [opening.as_ref().map(|it| &it.series), Some(&totals.series)].into_iter().flatten();
            let first = batches.flat_map(|series| series.batches(BATCHES, |_| true)).next();
            // While a step runs, the work of the requests in flight has not been reported.
            let known_until = logged.ended.unwrap_or(run.log.now - slow_reply(&totals.tally));
            let until = offsets.until.min(clock.offset(clock.offered_until().min(known_until)));
            Self {
                run,
                logged,
                endpoint,
                stage,
                start,
                offered: Span { from: offsets.from - start, until: until - start },
                warm_up: warm_up.map_or(Micros::ZERO, |before| start - starts[before]),
                primed: primed.map(|exact| exact.max),
                totals,
                first_replies: Micros::from_secs_f64(
                    first.map_or(0.0, |it| it.mean_s(Sum::E2eMicros)),
                ),
            }
        };
        step.shape.steady_offsets().map(of_stage).collect()
    }

    fn shape(&self) -> &Shape {
        &self.logged.step.shape
    }

    fn offset(&self, run_time: Micros) -> Micros {
        self.logged.clock.offset(run_time) - self.start
    }

    /// The window opens once the first sessions have had time to end, and keeps at least the last
    /// quarter, since under overload latency never settles. `None` if the endpoint never filled.
    pub fn window(&self) -> Option<Window> {
        let Self { offered, warm_up, .. } = *self;
        let tally = &self.totals.tally;
        // Behind a queue that grows, the endpoint was full long before its slowest replies.
        let is_queued = self.growth().is_some_and(|growth| growth.metric == Metric::Ttft);
        let reply =
            slow_reply(tally).min(if is_queued { self.first_replies } else { Micros::NEVER });
        let filling = match self.primed {
            Some(primed) => primed + self.run.plan.session_shape().cycle(reply),
            None => session_time(self.run.plan, tally, reply),
        };
        let filled = offered.from + filling - warm_up;
        let latest = offered.until - MIN_WINDOW.max(Micros(offered.length().0 / 4));
        let outages = self.run.log.outages.iter();
        let outages: Vec<_> =
            outages.map(|it| [it.from, it.until].map(|at| self.offset(at))).collect();
        let is_clean =
            |part: &Span| outages.iter().all(|it| it[1] <= part.from || part.until <= it[0]);
        let bins: Vec<_> = BinKey::covering(self.stage, offered)
            .filter(|(_, part)| (part.from >= filled || part.until > latest) && is_clean(part))
            .collect();
        // A closed loop is full as soon as its users have started.
        let is_full = self.shape().is_closed_loop()
            || warm_up + bins.first()?.1.from
                >= session_time(self.run.plan, tally, self.first_replies);
        let bins = bins.into_iter().map(|(key, part)| (key, part.length())).collect();
        is_full.then_some(Window {
            step: self.logged.step.id,
            stage: self.stage,
            endpoint: self.endpoint,
            bins,
        })
    }

    /// How long a rate's sessions take to build up, if that is much of this stage. Until then they
    /// are fewer, and their contexts shorter.
    pub fn time_to_fill(&self) -> Option<Micros> {
        let shape = self.shape();
        let is_timed = shape.requests.is_none() && shape.duration() != Micros::NEVER;
        let filling = session_time(self.run.plan, &self.totals.tally, self.first_replies);
        let is_filling = self.start + Micros(self.offered.until.0 / 4) < filling;
        (self.run.plan.has_agents() && is_timed && !shape.is_closed_loop() && is_filling)
            .then_some(filling)
    }

    /// The same after pauses of the run, which end every session. The new ones start from nothing.
    pub fn time_to_refill(&self) -> Option<Micros> {
        let refilling = session_time(self.run.plan, &self.totals.tally, self.first_replies);
        let restarts = self.logged.clock.pauses.iter().map(|pause| self.offset(pause.from));
        let light = restarts.map(|from| Span { from, until: from + refilling });
        let light = Span::union(light).into_iter().map(|it| it.overlap(self.offered).length().0);
        let is_much = light.sum::<u64>() > self.offered.length().0 / 4;
        (self.run.plan.has_agents() && is_much).then_some(refilling)
    }

    /// How an open loop's latency climbs, if that is beyond chance. A pause lets a queue drain, so
    /// this looks at the longest stretch without one.
    pub fn growth(&self) -> Option<Growth> {
        const MIN_BATCHES: usize = 5;
        const MIN_T: f64 = 4.0;
        const MIN_RISE: f64 = 0.25;
        let dispersion = self.shape().dispersion()?;
        let pauses = self.logged.clock.pauses.iter().map(|pause| self.offset(pause.from));
        let end = self.offset(self.logged.clock.offered_until()).min(self.stage_length());
        let edges: Vec<_> =
            [Micros::ZERO].into_iter().chain(pauses.filter(|&at| at < end)).chain([end]).collect();
        let last_due =
            self.totals.series.0.iter().rfind(|(_, bin)| bin[Sum::Ended] > 0)?.0.span().until;
        let stretches = edges.windows(2).map(|it| Span { from: it[0], until: it[1].min(last_due) });
        let stretch = stretches.max_by_key(|stretch| stretch.length())?;
        // The first replies meet an endpoint that is filling, and the last one that is emptying.
        let quarter = Micros(stretch.length().0 / 4);
        let from = stretch.from + quarter.min(self.first_replies.times(2) - self.warm_up);
        let middle = Span { from, until: stretch.until - quarter.min(self.first_replies) };
        let mut batches =
            self.totals.series.batches(BATCHES, |key| middle.contains(key.span().from));
        batches.retain(|batch| batch.sums[Sum::Timed] > 0);
        let (first, last) =
            batches.first().zip(batches.last()).filter(|_| batches.len() >= MIN_BATCHES)?;
        let requests: f64 = batches.iter().map(|batch| batch.sums[Sum::Ended] as f64).sum();
        // Random arrivals alone move a busy queue by about the root of their number.
        let by_chance = 2.0 + (requests * (dispersion + 0.1)).sqrt();
        let of_latency = |(metric, sum)| {
            let points: Vec<_> = batches.iter().map(|it| (it.due_s, it.mean_s(sum))).collect();
            let Trend { rise, t } = Trend::of(&points);
            let backlog = rise * requests / middle.length().as_secs_f64();
            let strength =
                (t / MIN_T).min(backlog / by_chance).min(rise / first.mean_s(sum) / MIN_RISE);
            let [from, to] = [first, last].map(|batch| Micros::from_secs_f64(batch.mean_s(sum)));
            (strength >= 1.0).then_some(Growth {
                metric,
                from,
                to,
                strength,
                first_replies: self.first_replies,
            })
        };
        let is_streamed = self.totals.tally.latencies[Metric::Ttft].count() > 0;
        let latencies = [(Metric::Ttft, Sum::FirstTextMicros), (Metric::E2e, Sum::E2eMicros)];
        latencies.into_iter().skip((!is_streamed).into()).find_map(of_latency)
    }

    fn stage_length(&self) -> Micros {
        self.shape().stages[self.stage].duration.unwrap_or(Micros::NEVER)
    }
}

fn slow_reply(tally: &Tally) -> Micros {
    tally.latencies[Metric::E2e].percentile(Share::P95).unwrap_or_default()
}

/// How long a session lasts if each of its replies takes `reply`.
fn session_time(plan: &Plan, tally: &Tally, reply: Micros) -> Micros {
    if plan.has_agents() {
        return plan.session_shape().length(reply);
    }
    let think = plan.requests.iter().map(|request| request.think_time.mean()).fold(0.0, f64::max);
    let later_turns = tally.requests_per_session() - 1.0;
    reply + Micros(((reply.0 as f64 + think) * later_turns) as u64)
}

/// A mean latency that climbs under a level load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub metric: Metric,
    pub from: Micros,
    pub to: Micros,
    /// 1 is just beyond chance.
    pub strength: f64,
    /// The mean E2E before it began.
    pub first_replies: Micros,
}

/// The results of some requests in one step and lane.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub step: StepId,
    pub lane: Lane,
    pub totals: &'a Totals,
}

/// The rates of successes in one endpoint's steady windows, whichever stage sent them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throughput {
    pub time: Micros,
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    /// The standard error of the token rate, as a share of it.
    pub relative_error: Option<f64>,
}

impl Throughput {
    /// `None` if the windows are too short to give a rate.
    pub fn of<'a>(windows: impl IntoIterator<Item = &'a Window>, parts: &[Part]) -> Option<Self> {
        let mut bins = Vec::new();
        for window in windows {
            let mut series = Series::default();
            let own = parts
                .iter()
                .filter(|it| (it.step, it.lane.endpoint) == (window.step, window.endpoint));
            own.for_each(|part| series.merge(&part.totals.series));
            bins.extend(
                window
                    .bins
                    .iter()
                    .map(|(key, time)| (series.0.get(key).copied().unwrap_or_default(), *time)),
            );
        }
        let time = Some(Micros(bins.iter().map(|(_, time)| time.0).sum()))
            .filter(|&it| it >= MIN_WINDOW)?;
        let rate = |sum| {
            bins.iter().map(|(bin, _)| bin[sum] as f64).sum::<f64>()
                / WORK_UNITS
                / time.as_secs_f64()
        };
        let output_tokens_per_s = rate(Sum::TokenWork);
        let (mut batches, mut elapsed) = ([(0.0, 0.0); BATCHES as usize], 0);
        for (bin, length) in &bins {
            let batch = &mut batches[(elapsed * BATCHES / time.0) as usize];
            *batch =
                (batch.0 + bin[Sum::TokenWork] as f64 / WORK_UNITS, batch.1 + length.as_secs_f64());
            elapsed += length.0;
        }
        let error = error_of_ratio(batches.into_iter().filter(|(_, seconds)| *seconds > 0.0));
        Some(Self {
            time,
            requests_per_s: rate(Sum::RequestWork),
            output_tokens_per_s,
            relative_error: error
                .filter(|_| output_tokens_per_s > 0.0)
                .map(|it| it / output_tokens_per_s),
        })
    }
}

/// What hourly prices add to the unit costs of one endpoint's `parts`: their share, by time in
/// flight among `peers`, of the time that their work takes at the steady rate. With no steady rate
/// that time is `active`.
pub fn steady_hourly_cost(
    run: RunView,
    parts: &[Part],
    peers: &[Part],
    throughput: Option<Throughput>,
    active: Micros,
) -> Money {
    let total = |parts: &[Part], count, lanes: Option<&[Lane]>| -> u64 {
        let own = parts.iter().filter(|part| lanes.is_none_or(|lanes| lanes.contains(&part.lane)));
        own.map(|part| part.totals.tally.counts[count]).fold(0, u64::saturating_add)
    };
    let at_steady_rate = throughput.and_then(|steady| {
        let rates = [
            (Count::OutputTokens, steady.output_tokens_per_s),
            (Count::Succeeded, steady.requests_per_s),
        ];
        let (count, rate) = rates.into_iter().find(|(_, rate)| *rate > 0.0)?;
        Some(total(parts, count, None) as f64 / rate)
    });
    let usd_per_s = run.plan.rentals(&run.log.regions).into_iter().filter_map(|rental| {
        let busy = |parts| total(parts, Count::BusyMicros, Some(&rental.lanes));
        Some(rental.usd_per_s() * ratio(busy(parts), busy(peers))?)
    });
    Money::from_usd(usd_per_s.sum::<f64>() * at_steady_rate.unwrap_or(active.as_secs_f64()))
}
