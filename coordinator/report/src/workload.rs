//! What must be alike for the figures of two loads to be about their endpoints.

use std::collections::{BTreeMap, BTreeSet};

use common::RunSpec;
use common::plan::{Pacing, Plan, RequestType, Slo, TotalsSlo};
use serde_json::{Value, json};

/// These say how the endpoint is asked to serve a request, and not what is asked of it.
const NOT_WORK: [&str; 9] =
    ["name", "weight", "slo", "model", "price", "credentials", "headers", "body", "checks"];

/// The work that a load asks for, whatever its level, by the names of its settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload(BTreeMap<String, Value>);

/// A file is the same if its contents are, wherever it lies.
fn with_digests(value: Value, spec: &RunSpec) -> Value {
    match value {
        Value::String(text) => {
            spec.file_digests.get(std::path::Path::new(&text)).cloned().unwrap_or(text).into()
        }
        Value::Object(fields) => {
            fields.into_iter().map(|(name, it)| (name, with_digests(it, spec))).collect()
        }
        other => other,
    }
}

/// In an order that does not depend on the profile's.
fn types(plan: &Plan) -> Vec<&RequestType> {
    let mut types = Vec::from_iter(&plan.requests);
    types.sort_by_key(|request| &request.name);
    types
}

impl Workload {
    pub fn of(spec: &RunSpec, plan: &Plan, regions: &[String]) -> Self {
        let mut settings = BTreeMap::new();
        let all_weights: f64 = plan.requests.iter().map(|request| request.weight).sum();
        for request in types(plan) {
            let prefix = match plan.requests.len() {
                1 => String::new(),
                _ => format!("{}.", request.name),
            };
            let Value::Object(fields) = json!(request) else { continue };
            let work = fields.into_iter().filter(|(name, _)| !NOT_WORK.contains(&name.as_str()));
            let share = ("weight".into(), json!((request.weight / all_weights * 1e6).round()));
            settings.extend(work.chain([share]).map(|(name, it)| (format!("{prefix}{name}"), it)));
        }
        let pacing = match &plan.load.shape.pacing {
            Pacing::Users { think_time, .. } => json!({ "users": think_time }),
            Pacing::Arrivals { process, .. } => json!({ "arrivals": process }),
            Pacing::Trace { trace, .. } => json!({ "trace": trace }),
        };
        let weights = Vec::from_iter(regions.iter().map(|it| (it, plan.load.region_weight(it))));
        let regions = (regions.len() > 1).then_some((weights, plan.load.replicate));
        let rest = [
            ("kind of load", pacing),
            ("regions", json!(regions)),
            ("cache", json!(plan.cache)),
            ("cold_start", json!(plan.cold_start)),
        ];
        settings.extend(rest.map(|(name, value)| (name.into(), value)));
        Self(settings.into_iter().map(|(name, it)| (name, with_digests(it, spec))).collect())
    }

    /// The names of the settings that differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        if !self.0.keys().eq(other.0.keys()) {
            return vec!["request types".into()];
        }
        let differing = self.0.iter().filter(|(name, value)| other.0[*name] != **value);
        differing.map(|(name, _)| name.clone()).collect()
    }
}

/// Every limit that one endpoint is held to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objectives {
    of_types: Vec<Slo>,
    of_regions: BTreeMap<String, Vec<Slo>>,
    totals: TotalsSlo,
}

impl Objectives {
    pub fn of(plan: &Plan, endpoint: common::EndpointId, regions: &[String]) -> Self {
        let own = BTreeSet::from_iter(regions.iter().filter(|it| plan.has_own_slo(endpoint, it)));
        let of_region =
            |it: &String| (it.clone(), plan.endpoints[endpoint].target(it).slos.clone());
        Self {
            of_types: types(plan).into_iter().map(|request| request.slo.clone()).collect(),
            of_regions: own.into_iter().map(of_region).collect(),
            totals: plan.totals_slo,
        }
    }

    /// Each request type's, and those of regions that have their own.
    pub fn slos(&self) -> impl Iterator<Item = &Slo> + Clone {
        self.of_types.iter().chain(self.of_regions.values().flatten())
    }

    pub fn totals(&self) -> TotalsSlo {
        self.totals
    }

    pub fn is_empty(&self) -> bool {
        self.totals == TotalsSlo::default() && self.slos().all(|slo| *slo == Slo::default())
    }
}
