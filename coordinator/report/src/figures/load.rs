//! The load that was offered, as the profile set it.

use common::plan::{Arrivals, Pacing, Plan, Shape, Stage};
use common::{Micros, StageId, StepLog};

use super::per;
use crate::run::{Run, Scope};
use crate::text;

#[derive(Default)]
pub struct Offered {
    /// The most users of a closed loop.
    pub users: Option<f64>,
    /// The mean arrivals a second of an open loop.
    pub rate: Option<f64>,
}

/// The load that the lanes of `scope` get together, as a multiple of a stage's level.
fn multiple(run: &Run, log: &StepLog, scope: Scope) -> f64 {
    let load = &run.plan().load;
    let weight = |region| f64::from(load.region_weight(run.region_name(region)));
    let all_regions: f64 = run.regions().map(|(region, _)| weight(region)).sum();
    let lanes = log.step.lanes.iter().filter(|&&lane| scope.has_lane(lane));
    if load.replicate {
        return lanes.count() as f64;
    }
    per(lanes.map(|lane| weight(lane.region)).sum(), all_regions).unwrap_or(0.0)
}

/// The most requests that the load lets be in flight at once, if it has a limit.
pub fn max_in_flight(run: &Run, scope: Scope) -> Option<u32> {
    let steps = run.load_steps().filter(|log| scope.has_step(log.step.id));
    let of_step = |log: &StepLog| {
        let is_exceeded =
            log.step.shape.is_closed_loop() && run.plan().of(&log.step).has_subagents();
        let slots = log.step.shape.slots().filter(|_| !is_exceeded)?;
        Some((f64::from(slots) * multiple(run, log, scope)).ceil() as u32)
    };
    steps.filter_map(of_step).max()
}

impl Offered {
    pub fn new(run: &Run, scope: Scope) -> Self {
        let mut offered = Self::default();
        if !scope.is_whole_lanes() {
            return offered;
        }
        let (mut arrivals, mut seconds) = (0.0, 0.0);
        for log in run.load_steps() {
            let (shape, multiple) = (&log.step.shape, multiple(run, log, scope));
            let end = log.clock.offset(log.clock.stopped_at.unwrap_or(run.end_of(log)));
            for (index, (stage, span)) in StageId::zip(shape.stages.iter().zip(shape.stage_spans()))
            {
                let ran = span.until.min(end) - span.from;
                if stage.warmup || ran == Micros::ZERO || !scope.has_stage(log.step.id, index) {
                    continue;
                }
                let progress = ran.0 as f64 / span.length().0 as f64;
                let reached = stage.from + (stage.to - stage.from) * progress;
                match shape.pacing {
                    Pacing::Users { .. } => {
                        let users = stage.from.max(reached).ceil() * multiple;
                        offered.users = Some(users.max(offered.users.unwrap_or(0.0)));
                    }
                    Pacing::Arrivals { .. } => {
                        arrivals += (stage.from + reached) / 2.0 * multiple * ran.0 as f64;
                        seconds += ran.0 as f64;
                    }
                    Pacing::Trace { .. } => {}
                }
            }
        }
        Self { rate: per(arrivals, seconds), ..offered }
    }
}

/// The load model in words, without its level.
pub fn describe_pacing(pacing: &Pacing) -> String {
    let limited = |model: String, most: &Option<u32>| match most {
        Some(most) => format!("open loop, {model}, at most {most} in flight"),
        None => format!("open loop, {model}"),
    };
    match pacing {
        Pacing::Users { think_time, .. } if think_time.largest() == 0 => "closed loop".into(),
        Pacing::Users { think_time, .. } => {
            format!("closed loop, mean think time {}", text::millis(think_time.mean() / 1e3))
        }
        Pacing::Arrivals { process, max_in_flight } => {
            let model = match process {
                Arrivals::Poisson => "Poisson arrivals".into(),
                Arrivals::Constant => "constant arrivals".into(),
                Arrivals::Gamma { shape } => format!("gamma arrivals of shape {shape}"),
            };
            limited(model, max_in_flight)
        }
        Pacing::Trace { trace, max_in_flight } => {
            limited(format!("trace {} at {}x", trace.path.display(), trace.speed), max_in_flight)
        }
    }
}

pub fn describe_stage(plan: &Plan, shape: &Shape, stage: &Stage) -> String {
    let level = match stage.from == stage.to {
        true => stage.to.to_string(),
        false => format!("{} to {}", stage.from, stage.to),
    };
    let level = match shape.pacing {
        Pacing::Users { .. } if level == "1" => "1 user".into(),
        Pacing::Users { .. } => format!("{level} users"),
        Pacing::Arrivals { .. } => format!("{level} {}/s", plan.arrivals_name()),
        Pacing::Trace { .. } => "the trace".into(),
    };
    let length = match (stage.duration, shape.requests) {
        (Some(_), _) if plan.load.auto_length && !stage.warmup => " until decided".into(),
        (Some(Micros::ZERO), _) if stage.warmup => " priming the cache".into(),
        (Some(duration), _) => format!(" for {duration}"),
        (None, Some(requests)) => format!(" for {}", text::counted(requests, "request")),
        (None, None) => String::new(),
    };
    format!("{level}{length}{}", if stage.warmup { " (warm-up)" } else { "" })
}
