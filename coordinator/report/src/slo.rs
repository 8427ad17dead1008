//! A verdict and an assessment's checks, in the shape of `summary.json`.

use common::assessment::{Assessment, Check, Doubt, Objective, Outcome, Quantity};
use common::{Micros, VariantId};
use serde::Serialize;

use crate::run::{Phase, Run, Scope};
use crate::text::about;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
    #[strum(to_string = "NO SLO")]
    NoSlo,
}

/// One objective, for one endpoint and type of request.
#[derive(Serialize)]
pub struct SloCheck {
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub check: Check,
    pub phase: Phase,
    /// In a study, the step that it is of.
    pub step: Option<String>,
    pub endpoint: String,
    pub region: Option<String>,
    pub request: Option<String>,
    #[serde(serialize_with = "as_text")]
    pub objective: Objective,
    pub unit: &'static str,
    pub limit: Option<f64>,
    /// `None` with no samples, or where the percentile is a timeout or a hang-up.
    pub actual: Option<f64>,
    /// The 95% interval of `actual`.
    pub interval: [Option<f64>; 2],
    pub samples: u64,
    pub result: Outcome,
    pub within_noise: bool,
    pub doubt: Option<Doubt>,
    pub detail: Option<String>,
}

fn as_text<S: serde::Serializer>(objective: &Objective, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(objective)
}

fn in_units(quantity: Quantity) -> (Option<f64>, &'static str) {
    match quantity {
        Quantity::Time(time) => ((time != Micros::NEVER).then(|| time.as_millis_f64()), "ms"),
        Quantity::Fraction(fraction) => (Some(fraction), "fraction"),
        Quantity::TokensPerSecond(rate) => (Some(rate), "tokens/s"),
        Quantity::Cost(cost) => (Some(cost.as_usd()), "usd"),
    }
}

impl SloCheck {
    pub fn all_of(
        run: &Run,
        assessment: &Assessment,
        variant: VariantId,
        phase: Phase,
        step: Option<&str>,
    ) -> Vec<Self> {
        let of_check = |check: &Check| {
            let (limit, unit) = in_units(check.limit);
            let number = |quantity: Option<Quantity>| in_units(quantity?).0;
            Self {
                label: run.label(Scope {
                    endpoint: Some(assessment.endpoint),
                    region: check.region,
                    request_type: check.request_type,
                    variant: Some(variant),
                    ..Scope::default()
                }),
                phase,
                step: step.map(Into::into),
                endpoint: run.endpoint_name(assessment.endpoint).into(),
                region: check.region.map(|id| run.region_name(id).into()),
                request: check.request_type.map(|id| run.request_name(id).into()),
                objective: check.objective,
                unit,
                limit,
                actual: number(check.actual),
                interval: check.interval.map(number),
                samples: check.samples,
                result: check.standing.outcome(),
                within_noise: check.is_within_noise(),
                doubt: check.standing.doubt(),
                detail: check.detail.clone(),
                check: check.clone(),
            }
        };
        assessment.checks.iter().map(of_check).collect()
    }

    pub fn describe(&self) -> String {
        about(&self.label, &self.check.to_string())
    }
}
