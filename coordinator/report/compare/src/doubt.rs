//! Whether a run's figure can be trusted, by the assessment that judges SLOs.
//!
//! Each figure is held to its own value, worsened by the gate's limit. A sound figure meets that. One
//! does not if requests that were skipped, lost, cut or buffered, or that timed out, could move it so far.

use common::assessment::{Assessment, Doubt, Standing};
use common::plan::{LatencyLimit, Plan, Slo};
use common::{Metric, Micros, Share, Tally};

use crate::figure::Figure;
use crate::limit::Limit;

/// A mean says little once the requests that could be slow reach this percentile.
const PERCENTILE_FOR_A_MEAN: Share = Share::P95;

/// Why a figure may be further from the truth than a limit allows.
#[derive(Clone, Debug)]
pub struct Distrust {
    pub reason: String,
    /// The truth is worse than the figure, so a rise from this base may not be a real one.
    pub flatters: bool,
}

impl From<Doubt> for Distrust {
    fn from(doubt: Doubt) -> Self {
        Self {
            reason: format!("{doubt}: {}", doubt.remedy()),
            flatters: doubt != Doubt::QueueGrows,
        }
    }
}

fn slo_at_own_value(limit: &Limit, tally: &Tally) -> Option<Slo> {
    let latency = |metric: Metric, percentile| {
        // With no sample at all, the assessment says why there is none.
        let own = tally.latencies[metric].percentile(percentile).unwrap_or_default();
        let limit = Micros::from_secs_f64(own.as_secs_f64() * (1.001 + limit.allowed));
        Some(Slo { latencies: vec![LatencyLimit { metric, percentile, limit }], ..Slo::default() })
    };
    let share =
        |fraction: f64| Share((fraction.clamp(0.0, 1.0) * Share::WHOLE.0 as f64).ceil() as _);
    match limit.figure {
        Figure::Percentile(metric, percentile) => latency(metric, percentile),
        Figure::Mean(metric) => latency(metric, PERCENTILE_FOR_A_MEAN),
        Figure::PerUserTokensPerS => latency(Metric::Tpot, PERCENTILE_FOR_A_MEAN),
        Figure::ErrorRate => {
            let max_error_rate = Some(share(tally.error_rate()? + limit.allowed));
            Some(Slo { max_error_rate, ..Slo::default() })
        }
        Figure::Goodput => {
            let min_goodput = Some(share(tally.goodput()? - limit.allowed - 1e-6));
            Some(Slo { min_goodput, ..Slo::default() })
        }
        // Lighter requests raise a throughput and lower a cost as they would shorten E2E.
        Figure::OutputTokensPerS
        | Figure::RequestsPerS
        | Figure::CostPerRequest
        | Figure::CostPerMillionOutputTokens => latency(Metric::E2e, PERCENTILE_FOR_A_MEAN),
        Figure::ReplyLength | Figure::Capacity => None,
    }
}

/// `load_doubts` are those of the whole load that `tally` is a part of.
pub fn distrust(
    limit: &Limit,
    plan: &Plan,
    tally: &Tally,
    load_doubts: &[Doubt],
) -> Option<Distrust> {
    let figure = limit.figure;
    let is_latency =
        matches!(figure, Figure::Percentile(..) | Figure::Mean(_) | Figure::PerUserTokensPerS);
    let is_of_each_request = is_latency || figure.is_share();
    // An overloaded endpoint shows its true throughput, but its latencies grow with the run's length.
    let applies = |doubt: &Doubt| is_latency || *doubt != Doubt::QueueGrows;
    let assessment = Assessment::against(slo_at_own_value(limit, tally)?, tally.clone());
    let check = assessment.worst()?;
    match check.standing {
        // The intervals cover few samples, and latencies are compared from the send.
        Standing::Met
        | Standing::Undecided(Doubt::NoSamples | Doubt::TooFewSamples | Doubt::SendLag) => {}
        // Rates and costs count what was served, timed or not.
        Standing::Undecided(Doubt::Skipped | Doubt::LostRequests) if !is_of_each_request => {}
        // An unstreamed reply has no first token to miss.
        Standing::Undecided(Doubt::NoText) if plan.requests.iter().any(|it| !it.stream) => {}
        Standing::Undecided(doubt) => return Some(doubt.into()),
        Standing::Missed if is_of_each_request => {
            let reason = match is_latency {
                true => "the requests that timed out, or whose users hung up, could change it",
                false => "the time that users waited after failures could change it",
            };
            return Some(Distrust { reason: reason.into(), flatters: true });
        }
        Standing::Missed => {}
    }
    load_doubts.iter().copied().find(applies).map(Distrust::from)
}
