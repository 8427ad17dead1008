//! What a plan says of its sessions.

use super::{Agent, Distribution, Plan, RequestType, Shape};
use crate::{Metric, Micros, RequestTypeId};

/// A mean session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionShape {
    pub calls: f64,
    /// Those that follow one another. Sub-agents' calls may not.
    pub calls_in_a_row: f64,
    /// Between those, in all.
    pub pauses: Micros,
}

impl SessionShape {
    /// How long it lasts if each reply takes this long.
    pub fn length(self, reply: Micros) -> Micros {
        Micros((reply.0 as f64 * self.calls_in_a_row) as u64) + self.pauses
    }

    /// One call and its pause.
    pub fn cycle(self, reply: Micros) -> Micros {
        Micros((self.length(reply).0 as f64 / self.calls_in_a_row) as u64)
    }
}

impl RequestType {
    fn session_shape(&self) -> SessionShape {
        let (calls, calls_in_a_row, pause) = match self.agent {
            Some(Agent { steps, subagents, subagent_steps, tool_time, .. }) => {
                let with_subagents = |count: f64| steps.mean() + count * subagent_steps.mean();
                (
                    with_subagents(subagents.mean()),
                    with_subagents(subagents.mean().min(1.0)),
                    tool_time,
                )
            }
            None => {
                let turns = self.turns.map_or(1.0, Distribution::mean);
                (turns, turns, self.think_time)
            }
        };
        SessionShape {
            calls,
            calls_in_a_row,
            pauses: Micros((pause.mean() * (calls_in_a_row - 1.0)) as u64),
        }
    }
}

impl Plan {
    /// As far as the profile or its recordings state it.
    pub fn session_shape(&self) -> SessionShape {
        if let Some(sessions) = &self.load.sessions {
            let calls = sessions.corpus.mean_calls().max(1.0);
            let pauses = Micros((sessions.corpus.mean_pause().0 as f64 * (calls - 1.0)) as u64);
            return SessionShape { calls, calls_in_a_row: calls, pauses };
        }
        let weights: f64 = self.requests.iter().map(|request| request.weight).sum();
        let mean = |part: fn(SessionShape) -> f64| {
            let parts = self.requests.iter().map(|it| part(it.session_shape()) * it.weight);
            parts.sum::<f64>() / weights
        };
        SessionShape {
            calls: mean(|it| it.calls),
            calls_in_a_row: mean(|it| it.calls_in_a_row),
            pauses: Micros(mean(|it| it.pauses.0 as f64) as u64),
        }
    }

    /// Whether its sessions are agents', generated or recorded.
    pub fn has_agents(&self) -> bool {
        self.load.sessions.is_some() || self.requests.iter().any(|it| it.agent.is_some())
    }

    /// Whether a session may have several calls in flight.
    pub fn has_subagents(&self) -> bool {
        let mut agents = self.requests.iter().filter_map(|request| request.agent);
        self.load.sessions.is_some() || agents.any(|agent| agent.subagents.largest() > 0)
    }

    /// Whether even a single request of this type counts as a session.
    pub fn has_sessions(&self, id: RequestTypeId) -> bool {
        let request = &self.requests[id];
        self.load.sessions.is_some()
            || request.agent.is_some()
            || request.turns.is_some()
            || self.limit_on_sessions().is_some()
    }

    /// The highest limit on the time of a session.
    pub fn limit_on_sessions(&self) -> Option<Micros> {
        let regional = self.endpoints.iter().flat_map(|it| it.targets()).flat_map(|it| &it.slos);
        let slos = self.requests.iter().map(|request| &request.slo).chain(regional);
        let limits = slos.flat_map(|slo| &slo.latencies).filter(|it| it.metric == Metric::Session);
        limits.map(|it| it.limit).max()
    }

    /// How many of a load's first jobs start midway: one for each user that it begins with.
    /// Their priming counts as warm-up, so the load must have one.
    pub fn midway_jobs(&self, shape: &Shape) -> u64 {
        let applies = self.load.midway && shape.is_closed_loop() && shape.warm_up().is_some();
        if applies { shape.stages[0].from as u64 } else { 0 }
    }
}
