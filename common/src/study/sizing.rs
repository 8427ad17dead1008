//! Steps that choose their own length: the most that they may take, and when they have enough.

use crate::assessment::AMPLE;
use crate::plan::{Cache, Pacing, Plan, Shape, Stage};
use crate::{Count, ErrorKind, Metric, Micros, Share, Sizing, Tally};

/// The most that a load of `duration = "auto"` lasts. It leaves half a minute of five for the
/// probe, the baseline and the drain.
pub const AUTO_LENGTH: Micros = Micros::from_secs(270);
/// Providers count their rate limits by the minute.
pub(super) const RATE_LIMIT_WINDOW: Micros = Micros::from_secs(60);
/// The error rate above which an endpoint is given time to recover.
const FAILING: f64 = 0.25;
/// Recorded sessions can last for hours.
const MOST_FOR_SESSIONS: Micros = Micros::from_secs(1800);
/// A step sees sessions end or pass their limit if it lasts this many times as long.
const SESSION_LIMITS_IN_A_STEP: u64 = 3;
/// A rate's longest sessions have built up after this many mean ones.
const SESSIONS_TO_FILL: u64 = 2;
const ASSUMED_TPOT: Micros = Micros::from_millis(20);

/// What a step needs before it can pass, and the most that it is given to get out of the noise.
pub(super) struct Length {
    pub least_time: Micros,
    /// In mean reply times.
    pub least_replies: u64,
    /// Fewer may be a lull in random arrivals.
    pub least_requests: u64,
    /// Of a rate limit, if there is one. Two hold a whole one, wherever they start.
    least_windows: u64,
    /// How far inside its limits it must be to end early, in standard errors.
    pub certainty: f64,
    most_requests: u64,
    most_time: Micros,
    /// In cycles of one user or session.
    warm_up: u64,
    /// In mean sessions of agents, as the mix of their contexts changes that slowly.
    least_sessions: f64,
}

impl Sizing {
    pub fn is_search(self) -> bool {
        matches!(self, Self::Coarse | Self::Fine | Self::Confirm)
    }

    pub(super) fn length(self) -> Length {
        let secs = Micros::from_secs;
        let auto = Length {
            least_time: secs(10),
            least_replies: 10,
            least_requests: 300,
            least_windows: 2,
            certainty: 2.5,
            most_requests: u64::MAX,
            most_time: AUTO_LENGTH,
            warm_up: 0,
            least_sessions: 1.0,
        };
        match self {
            Self::Fixed | Self::Auto => auto,
            Self::Coarse => Length {
                least_time: secs(3),
                least_replies: 2,
                least_requests: 30,
                certainty: 0.5,
                most_requests: 100,
                most_time: secs(40),
                warm_up: 1,
                least_sessions: 0.15,
                ..auto
            },
            Self::Fine => Length {
                least_time: secs(5),
                least_replies: 5,
                least_requests: 200,
                certainty: 1.5,
                most_requests: 800,
                most_time: secs(100),
                warm_up: 2,
                least_sessions: 0.5,
                ..auto
            },
            Self::Confirm => Length {
                // Limits and pauses often come by the minute.
                least_time: secs(60),
                least_replies: 10,
                least_requests: 800,
                least_windows: 4,
                certainty: 2.0,
                most_requests: 4000,
                most_time: secs(420),
                warm_up: 3,
                least_sessions: 1.0,
            },
        }
    }

    /// The least measured time of a step. The profile's own length is a minimum for a search.
    pub(super) fn least_time(self, plan: &Plan, pace: Pace) -> Micros {
        let Length { least_time, least_replies, least_windows, .. } = self.length();
        let shape = &plan.load.shape;
        let given =
            shape.stages.last().and_then(|stage| stage.duration).filter(|_| !plan.load.auto_length);
        let given = given.unwrap_or_default().times(if self == Self::Confirm { 2 } else { 1 });
        let windows = RATE_LIMIT_WINDOW.times(if pace.is_rate_limited { least_windows } else { 0 });
        let own =
            if self == Self::Auto && shape.is_closed_loop() { Micros::ZERO } else { least_time };
        own.max(given)
            .max(windows)
            .max(pace.reply.times(least_replies) + think_time(shape).times(2))
            .max(self.least_for_sessions(plan, pace))
    }

    fn least_for_sessions(self, plan: &Plan, pace: Pace) -> Micros {
        let session = plan.session_shape().length(pace.reply);
        // With no warm-up of its own, a rate's first sessions must be a small part of it.
        let is_filling = self == Self::Auto && !plan.load.shape.is_closed_loop();
        let sessions = self.length().least_sessions * if is_filling { 5.0 } else { 1.0 };
        let of_agents = Micros((session.0 as f64 * sessions) as u64).min(MOST_FOR_SESSIONS);
        let limit = plan.limit_on_sessions().unwrap_or_default();
        limit.times(SESSION_LIMITS_IN_A_STEP).max(if plan.has_agents() {
            of_agents
        } else {
            Micros::ZERO
        })
    }

    /// A search's step at `level`: a warm-up, and the most that it may then take.
    pub fn shape(self, plan: &Plan, level: f64, pace: Pace) -> Shape {
        let (profile, length) = (&plan.load.shape, self.length());
        let (turns, session) = (plan.mean_turns(), plan.session_shape().length(pace.reply));
        // Sessions that start midway are at their lasting load as soon as they are primed.
        let (first, cycle) = match plan.load.midway {
            true => (pace.priming.times(level as u64), plan.session_shape().cycle(pace.reply)),
            false => (session, session),
        };
        let (requests_per_s, start) = match profile.pacing {
            Pacing::Users { start_gap, .. } => {
                let round = (session + think_time(profile)).as_secs_f64().max(1e-3);
                (level * turns / round, start_gap.times(level as u64) + first)
            }
            _ => (level * turns, Micros::ZERO),
        };
        let time_of = |requests: u64| Micros::from_secs_f64(requests as f64 / requests_per_s);

        let cache = match plan.cache {
            Cache::SharedPrefix { groups, .. } => {
                time_of(2 * u64::from(groups)).min(length.most_time)
            }
            _ => Micros::ZERO,
        };
        // A window that an earlier step used up must have ended before this one is measured.
        let recovery =
            if pace.was_refused || pace.was_failing { RATE_LIMIT_WINDOW } else { Micros::ZERO };
        let filling = start + cycle.times(length.warm_up);
        let is_long = plan.has_agents() && !plan.load.midway;
        let warm_up = (if is_long { filling.min(MOST_FOR_SESSIONS) } else { filling } + cache)
            .max(recovery)
            .max(profile.warm_up().unwrap_or_default());

        let wanted = length.most_requests.max((AMPLE + 1) * plan.requests_needed());
        let most = (time_of(wanted).min(length.most_time))
            .max(self.least_time(plan, pace))
            // Replies may be slower at this level than at the last.
            .max(pace.reply.times(2 * length.least_replies))
            // Users send nothing while they wait, so a step must outlast far slower replies too.
            .max(if profile.is_closed_loop() {
                Self::Coarse.length().most_time
            } else {
                Micros::ZERO
            })
            .max(self.least_for_sessions(plan, pace).times(2))
            .max(time_of(profile.requests.unwrap_or(0)).times(4));
        let name = if self == Self::Confirm { "confirmation" } else { "load" };
        let stages = vec![
            Stage { warmup: true, ..Stage::level("warmup", level, Some(warm_up)) },
            Stage::level(name, level, Some(most)),
        ];
        Shape { pacing: profile.pacing.clone(), stages, requests: None }
    }
}

/// A sweep's step at `level`. A rate of agents gets time to build up, unless it has a warm-up.
pub fn sweep_shape(plan: &Plan, level: f64) -> Shape {
    let mut shape = plan.load.shape.at_level(level);
    let is_timed = shape.requests.is_none() && shape.duration() != Micros::NEVER;
    if plan.has_agents() && is_timed && !shape.is_closed_loop() && shape.warm_up().is_none() {
        // Assumed and not measured, so that the estimate knows each step's length.
        let tokens = plan.requests.iter().map(|it| it.output_tokens.mean()).fold(0.0, f64::max);
        let reply = Pace::ASSUMED.reply + ASSUMED_TPOT.times(tokens as u64);
        let filling = plan.session_shape().length(reply).times(SESSIONS_TO_FILL);
        let warm_up = Stage::level("warmup", level, Some(filling.min(MOST_FOR_SESSIONS)));
        shape.stages.insert(0, Stage { warmup: true, ..warm_up });
    }
    shape
}

fn think_time(shape: &Shape) -> Micros {
    match shape.pacing {
        Pacing::Users { think_time, .. } => Micros(think_time.mean() as u64),
        _ => Micros::ZERO,
    }
}

/// What is known of an endpoint that bears on how long a step must be.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The mean E2E.
    pub reply: Micros,
    /// What each session that starts midway adds to the time that priming takes.
    pub priming: Micros,
    /// It has refused requests at a rate limit, or said that the load uses up a part of one.
    pub is_rate_limited: bool,
    /// It refused some in its latest step.
    pub was_refused: bool,
    /// It failed many there, so it may be restarting.
    pub was_failing: bool,
}

impl Pace {
    /// Before anything has been sent.
    pub const ASSUMED: Self = Self {
        reply: Micros::SECOND,
        priming: Micros::SECOND,
        is_rate_limited: false,
        was_refused: false,
        was_failing: false,
    };

    pub fn of(tally: &Tally) -> Self {
        let mean = tally.latencies[Metric::E2e].mean_ms().map(|ms| Micros((ms * 1e3) as u64));
        let was_refused =
            tally.errors_of(ErrorKind::RateLimited) + tally.counts[Count::RateLimitedAttempts] > 0;
        let is_rate_limited = was_refused || tally.counts[Count::RateLimitInUse] > 0;
        let (reply, primed) =
            (mean.unwrap_or(Self::ASSUMED.reply), &tally.latencies[Metric::Primed]);
        let priming = primed.exact().map_or(reply, |exact| Micros(exact.max.0 / primed.count()));
        let was_failing = tally.error_rate() > Some(FAILING);
        Self { reply, priming, is_rate_limited, was_refused, was_failing }
    }
}

/// Whether the requests waited so alike that none can have queued.
pub(super) fn shows_no_queue(tally: &Tally) -> bool {
    let streamed = &tally.latencies[Metric::Ttft];
    let waits = if streamed.count() > 0 { streamed } else { &tally.latencies[Metric::E2e] };
    let [quick, slow] = waits.percentiles([Share(100_000), Share::P95]);
    quick
        .zip(slow)
        .is_some_and(|(quick, slow)| slow <= quick + Micros(quick.0 / 2) + Micros::from_millis(20))
}
