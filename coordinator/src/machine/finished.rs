//! The latest steps of a study that have ended, for the status.

use common::assessment::Assessment;
use common::{Axis, FinishedStep, Metric, Micros, RunSpec, RunView, Share, StepLog};

use super::ledger::Ledger;

const MAX_KEPT: usize = 8;

/// Each is assessed once, when it ends.
#[derive(Default)]
pub struct FinishedSteps(pub Vec<FinishedStep>);

impl FinishedSteps {
    /// Those before the last step, which a resumed run may carry on.
    pub fn so_far(spec: &RunSpec, ledger: &Ledger) -> Self {
        let (mut finished, steps) = (Self::default(), &ledger.log.steps);
        let earlier =
            &steps[steps.len().saturating_sub(MAX_KEPT + 1)..steps.len().saturating_sub(1)];
        earlier.iter().for_each(|logged| finished.add(spec, ledger, logged));
        finished
    }

    pub fn add(&mut self, spec: &RunSpec, ledger: &Ledger, logged: &StepLog) {
        let (Some(study), Some(level)) = (&spec.study, logged.step.level()) else { return };
        let plan = spec.plan.of(&logged.step);
        let run = RunView { plan, log: &ledger.log, cells: &ledger.cells };
        for assessment in Assessment::of_step(run, logged) {
            let load = (study.axis() != Axis::None)
                .then(|| format!("{}={}", study.axis(), (level * 1e3).round() / 1e3));
            let endpoint = run.label(Some(assessment.endpoint), None, None);
            let names = [endpoint, load.unwrap_or_default(), plan.variant.to_string()];
            let p95 = |metric| assessment.tally.latencies[metric].percentile(Share::P95);
            self.0.push(FinishedStep {
                step: logged.step.id.0,
                name: Vec::from_iter(names.into_iter().filter(|it| !it.is_empty())).join(", "),
                slo: plan.has_objectives().then(|| assessment.outcome()),
                requests_per_s: assessment.throughput.map(|it| it.requests_per_s),
                output_tokens_per_s: assessment.throughput.map(|it| it.output_tokens_per_s),
                ttft_p95_ms: p95(Metric::Ttft).map(Micros::as_millis_f64),
                e2e_p95_ms: p95(Metric::E2e).map(Micros::as_millis_f64),
            });
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_KEPT));
    }
}
