//! How much load is offered, and for how long.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Distribution, Sessions};
use crate::id::indexed_by;
use crate::{Micros, Span, StageId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub shape: Shape,
    /// With these, each of the shape's arrivals or users plays a recorded session.
    pub sessions: Option<Sessions>,
    /// It ends once its SLO is decided, and the shape's duration is only the most that it takes.
    pub auto_length: bool,
    pub timeouts: Timeouts,
    /// The first sessions of agents start past their first call: see `Plan::midway_jobs`.
    pub midway: bool,
    /// How many times a failed request may be sent again, as an SDK would.
    pub retries: u32,
    /// Each region sends the whole load, not a share of it.
    pub replicate: bool,
    /// Each region's share of a split load; one that is not named weighs 1.
    pub region_weights: BTreeMap<String, u32>,
}

impl Load {
    /// Whether it ends when its file does, if nothing ends it sooner.
    pub fn has_a_recording(&self) -> bool {
        self.sessions.is_some() || matches!(self.shape.pacing, Pacing::Trace { .. })
    }

    pub fn region_weight(&self, region: &str) -> u32 {
        self.region_weights.get(region).copied().unwrap_or(1)
    }
}

/// The load on one endpoint over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub pacing: Pacing,
    /// At least one. A warm-up comes first, and only the last may be endless.
    pub stages: Vec<Stage>,
    /// The load ends after this many measured requests, or with its stages.
    pub requests: Option<u64>,
}

impl Shape {
    /// When each stage runs, counted from the start of the first.
    pub fn stage_spans(&self) -> impl Iterator<Item = Span> + '_ {
        self.stages.iter().scan(Micros::ZERO, |elapsed, stage| {
            let from = *elapsed;
            *elapsed += stage.duration.unwrap_or(Micros::NEVER);
            Some(Span { from, until: *elapsed })
        })
    }

    pub fn duration(&self) -> Micros {
        self.stage_spans().last().map_or(Micros::ZERO, |span| span.until)
    }

    /// The length of the warm-up, which is always the first stage.
    pub fn warm_up(&self) -> Option<Micros> {
        self.stages.first().filter(|stage| stage.warmup)?.duration
    }

    /// The stage that runs at `offset`; past the end, the last.
    pub fn stage_at(&self, offset: Micros) -> StageId {
        let running = self.stage_spans().position(|span| offset < span.until);
        StageId::from_index(running.unwrap_or(self.stages.len() - 1))
    }

    /// Whether it has a duration or a number of requests.
    pub fn has_length(&self) -> bool {
        self.duration() != Micros::NEVER || self.requests.is_some()
    }

    pub fn is_closed_loop(&self) -> bool {
        matches!(self.pacing, Pacing::Users { .. })
    }

    /// The variance of a number of arrivals, as a share of that number. `None` unless it has a rate.
    pub fn dispersion(&self) -> Option<f64> {
        let Pacing::Arrivals { process, .. } = self.pacing else { return None };
        Some(match process {
            Arrivals::Constant => 0.0,
            Arrivals::Poisson => 1.0,
            Arrivals::Gamma { shape } => 1.0 / shape,
        })
    }

    /// Whether chance decides when its requests are sent.
    pub fn is_random(&self) -> bool {
        match self.pacing {
            Pacing::Users { think_time, .. } => think_time.largest() > 0,
            _ => self.dispersion() != Some(0.0),
        }
    }

    /// The variance of the number of requests that it offers in a given time, as a share of that
    /// number. Users who think are taken to be as random as Poisson arrivals.
    pub fn load_variance(&self) -> f64 {
        self.dispersion().unwrap_or(f64::from(self.is_random()))
    }

    /// The users of a closed loop, or the requests that an open one may have in flight.
    pub fn slots(&self) -> Option<u32> {
        match self.pacing {
            Pacing::Users { .. } => {
                self.stages.iter().map(|stage| stage.from.max(stage.to).ceil() as u32).max()
            }
            Pacing::Arrivals { max_in_flight, .. } | Pacing::Trace { max_in_flight, .. } => {
                max_in_flight
            }
        }
    }

    /// The first offset, from `offset` on, at which user number `slot` is active.
    pub fn next_active(&self, slot: u32, offset: Micros) -> Option<Micros> {
        let Pacing::Users { start_gap, .. } = self.pacing else { return None };
        let slot_level = f64::from(slot);
        let mut users_before = 0.0;
        self.stages.iter().zip(self.stage_spans()).find_map(|(stage, span)| {
            let crossing = || {
                let progress = (slot_level - stage.from) / (stage.to - stage.from);
                span.from + Micros((span.length().0 as f64 * progress) as u64)
            };
            let newcomers_ahead = slot.saturating_sub(users_before as u32);
            // A warm-up that only primes the cache has no length, and starts no users.
            users_before = if span.from < span.until { stage.to } else { users_before };
            let paced = span.from + start_gap.times(newcomers_ahead.into());
            let active = match (slot_level < stage.from, slot_level < stage.to) {
                (true, true) => Span { from: paced, ..span },
                (true, false) => Span { from: paced, until: crossing() },
                (false, true) => Span { from: crossing(), ..span },
                (false, false) => return None,
            };
            let start = active.from.max(offset);
            active.contains(start).then_some(start)
        })
    }

    /// The part of each stage that offers a full, level load: no warm-up, ramp, rest or paced start.
    pub fn steady_offsets(&self) -> impl Iterator<Item = (StageId, Span)> + '_ {
        self.stage_spans().enumerate().filter_map(|(index, span)| {
            let stage = &self.stages[index];
            let mut from = span.from;
            if let Pacing::Users { start_gap, .. } = self.pacing {
                let users_before =
                    index.checked_sub(1).map_or(0.0, |before| self.stages[before].to);
                from += start_gap.times((stage.to - users_before - 1.0) as u64);
            }
            let has_load = stage.to > 0.0 || matches!(self.pacing, Pacing::Trace { .. });
            (has_load && !stage.warmup && stage.from == stage.to)
                .then_some((StageId::from_index(index), Span { from, ..span }))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pacing {
    /// Open loop: a stage's level is arrivals a second.
    Arrivals { process: Arrivals, max_in_flight: Option<u32> },
    /// Closed loop: a stage's level is users. New users start `start_gap` apart, and
    /// `think_time` is in microseconds.
    Users { think_time: Distribution, start_gap: Micros },
    /// Open loop, timed by a file. Stages have no level, and the load also ends with the file.
    Trace { trace: Trace, max_in_flight: Option<u32> },
}

impl Default for Pacing {
    fn default() -> Self {
        Self::Users { think_time: Distribution::Fixed(0), start_gap: Micros::ZERO }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    Poisson,
    Constant,
    /// A shape below 1 is burstier than Poisson.
    Gamma {
        shape: f64,
    },
}

/// The level moves in a straight line from `from` to `to`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub from: f64,
    pub to: f64,
    pub duration: Option<Micros>,
    /// Paid for, but not measured.
    pub warmup: bool,
}

indexed_by!(StageId => Stage);

impl Stage {
    pub fn level(name: &str, level: f64, duration: Option<Micros>) -> Self {
        Self { name: name.into(), from: level, to: level, duration, warmup: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub path: PathBuf,
    pub speed: f64,
    /// The part to replay, in the trace's own time since its first row.
    pub window: Span,
    pub columns: TraceColumns,
}

/// For a log whose columns have no well-known names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceColumns {
    pub time: Option<String>,
    /// What 1 means in a numeric time column.
    pub time_unit: Option<Micros>,
    /// A `strftime` pattern, for dates that could be read two ways.
    pub time_format: Option<String>,
    pub input_tokens: Option<String>,
    pub output_tokens: Option<String>,
    /// The column that names each row's request type.
    pub request: Option<String>,
    /// The column with each request's own prompt or messages.
    pub prompt: Option<String>,
    /// The log's own prompts are not sent.
    pub generates_prompts: bool,
    /// What one of its `hash_ids` stands for.
    pub block_tokens: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeouts {
    pub total: Micros,
    pub connect: Micros,
    pub first_token: Option<Micros>,
    /// The longest wait for more text once some has come.
    pub idle: Option<Micros>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            total: Micros::from_secs(600),
            connect: Micros::from_secs(5),
            first_token: None,
            idle: Some(Micros::from_secs(120)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users(start_gap_ms: u64, stages: &[(f64, f64)]) -> Shape {
        let stage =
            |&(from, to)| Stage { from, ..Stage::level("", to, Some(Micros::from_secs(10))) };
        let start_gap = Micros::from_millis(start_gap_ms);
        let pacing = Pacing::Users { think_time: Distribution::Fixed(0), start_gap };
        Shape { pacing, stages: stages.iter().map(stage).collect(), requests: None }
    }

    #[test]
    fn users_follow_ramps_up_and_down() {
        let shape = users(0, &[(0.0, 10.0), (10.0, 10.0), (10.0, 0.0)]);
        let active =
            |slot, secs| shape.next_active(slot, Micros::from_secs(secs)).map(Micros::whole_secs);
        assert_eq!(
            [active(0, 0), active(4, 0), active(4, 15), active(4, 25)],
            [0, 4, 15, 25].map(Some)
        );
        assert_eq!([active(4, 26), active(10, 0), active(0, 30)], [None; 3]);
    }

    #[test]
    fn a_stage_without_load_is_not_steady() {
        let shape = users(0, &[(4.0, 4.0), (0.0, 0.0), (4.0, 4.0)]);
        assert_eq!(shape.steady_offsets().map(|(stage, _)| stage.0).collect::<Vec<_>>(), [0, 2]);
    }

    #[test]
    fn only_new_users_are_paced_and_the_load_is_steady_once_all_have_started() {
        let shape = users(10, &[(100.0, 100.0), (200.0, 200.0)]);
        assert_eq!(shape.next_active(50, Micros::ZERO), Some(Micros::from_millis(500)));
        assert_eq!(shape.next_active(50, Micros::from_secs(10)), Some(Micros::from_secs(10)));
        assert_eq!(shape.next_active(150, Micros::ZERO), Some(Micros::from_millis(10_500)));
        let steady: Vec<_> = shape.steady_offsets().map(|(_, span)| span.from).collect();
        assert_eq!(steady, [Micros::from_millis(990), Micros::from_millis(10_990)]);
    }
}
