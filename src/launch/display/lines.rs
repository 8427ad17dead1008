//! Progress as plain lines, for a log file or a pipe.

use common::{EndpointStatus, FinishedStep, Status};

use super::words::{self, WorkerGroup, fit};

const COLUMNS: usize = 100;
const NAME_COLUMNS: usize = 16;
const STEP_COLUMNS: usize = 44;
const MAX_REGIONS: usize = 20;
/// Lines come a tenth of the run's age apart, within these bounds.
const GAP_S: (f64, f64) = (5.0, 600.0);

fn headline(status: &Status) -> String {
    let progress = status.progress.map(|share| format!("{:.0}%", share * 100.0));
    let spend = words::spend(status).map(|spend| format!("cost {spend}"));
    let parts: Vec<_> = [fit(&status.phase, 56)].into_iter().chain(progress).chain(spend).collect();
    parts.join(", ")
}

fn figures(status: &Status, endpoint: &EndpointStatus) -> String {
    let name = match status.endpoints.len() {
        1 => String::new(),
        _ => format!("{}: ", fit(&endpoint.name, NAME_COLUMNS)),
    };
    let latencies = [("ttft", endpoint.ttft_ms), ("e2e", endpoint.e2e_ms)].into_iter();
    let latency = latencies
        .filter_map(|(metric, values)| Some(format!("; {metric} p95 {}", words::time(values?.p95))))
        .next()
        .unwrap_or_default();
    format!("  {name}{}; {}{latency}", words::outcomes(endpoint), words::throughput(endpoint))
}

fn all_figures(status: &Status) -> impl Iterator<Item = String> {
    let begun = status.endpoints.iter().filter(|it| it.succeeded + it.failed + it.skipped > 0);
    begun.flat_map(|endpoint| {
        let error = endpoint.commonest_error.iter().map(|error| format!("    mostly {error}"));
        let slo = endpoint.slo.map(|slo| format!("    SLO {}", words::slo(slo, endpoint)));
        [figures(status, endpoint)].into_iter().chain(error).chain(slo)
    })
}

fn finished(step: &FinishedStep) -> String {
    format!("done {}", words::finished(step, STEP_COLUMNS))
}

/// A whole status, once.
pub fn describe(status: &Status) -> String {
    let title =
        format!("run {}, {}: {}", status.run, words::clock(status.elapsed_s), headline(status));
    let groups = WorkerGroup::by_region(status, MAX_REGIONS).into_iter();
    let lines = [title]
        .into_iter()
        .chain(all_figures(status))
        .chain(status.finished_steps.iter().map(finished))
        .chain(groups.map(|group| {
            format!("workers in {}: {}", fit(&group.name, NAME_COLUMNS), group.describe())
        }))
        .chain(status.events.iter().map(|event| format!("event: {event}")));
    lines.map(|line| fit(&line, COLUMNS)).collect::<Vec<_>>().join("\n")
}

/// What has been said so far.
#[derive(Default)]
pub struct Log {
    phase: String,
    events: Vec<String>,
    last_finished: Option<u32>,
    figures_at_s: f64,
}

impl Log {
    /// The lines that this status calls for, which is often none.
    pub fn news(&mut self, status: &Status) -> Vec<String> {
        // The latest few events slide: the new ones follow those that both lists hold.
        let seen = (0..=self.events.len().min(status.events.len()))
            .rfind(|&shared| self.events.ends_with(&status.events[..shared]));
        let mut lines = status.events[seen.unwrap_or(0)..].to_vec();
        self.events.clone_from(&status.events);
        let steps = status.finished_steps.iter();
        lines.extend(steps.clone().filter(|it| Some(it.step) > self.last_finished).map(finished));
        self.last_finished = steps.map(|it| it.step).max().max(self.last_finished);

        let is_new_phase = self.phase != status.phase;
        let gap_s = (status.elapsed_s / 10.0).clamp(GAP_S.0, GAP_S.1);
        let is_due = status.elapsed_s >= self.figures_at_s + gap_s;
        if (is_new_phase || is_due) && !status.ended {
            lines.push(headline(status));
            lines.extend(words::hint(status).filter(|_| is_new_phase).map(String::from));
        }
        if is_due && !status.ended {
            lines.extend(all_figures(status));
            self.figures_at_s = status.elapsed_s;
        }
        self.phase.clone_from(&status.phase);
        let clock = words::clock(status.elapsed_s);
        lines.into_iter().map(|line| fit(&format!("[{clock}] {line}"), COLUMNS)).collect()
    }
}
