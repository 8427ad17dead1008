//! The settings in which two runs differ.

use std::collections::{BTreeMap, BTreeSet};

use common::plan::{Plan, Slo};
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub key: String,
    pub base: Value,
    pub value: Value,
}

fn flatten(key: String, value: &Value, config: &mut BTreeMap<String, Value>) {
    match value.as_object() {
        Some(object) => {
            let dot = if key.is_empty() { "" } else { "." };
            object.iter().for_each(|(name, it)| flatten(format!("{key}{dot}{name}"), it, config));
        }
        None => drop(config.insert(key, value.clone())),
    }
}

/// A report's `contract` flattened to dotted keys, with its SLO.
pub fn of(contract: &Value, plan: &Plan) -> BTreeMap<String, Value> {
    let mut config = BTreeMap::new();
    flatten(String::new(), contract, &mut config);
    for request in &plan.requests {
        let Slo { max_error_rate, min_goodput, min_per_user_tokens_per_s, .. } = request.slo;
        let others = [
            ("error_rate", max_error_rate.map(|it| format!("{}%", it.as_percent()))),
            ("goodput", min_goodput.map(|it| format!("{}%", it.as_percent()))),
            ("per_user_tokens_per_s", min_per_user_tokens_per_s.map(|it| it.to_string())),
        ];
        config.extend(others.into_iter().filter_map(|(name, limit)| {
            Some((format!("workload.{}.slo.{name}", request.name), limit?.into()))
        }));
        for limit in &request.slo.latencies {
            let percentile = limit.percentile.as_percent();
            let key = format!("workload.{}.slo.{}.p{percentile}", request.name, limit.metric);
            config.insert(key, limit.limit.to_string().into());
        }
    }
    config
}

/// Whether it differs between runs by chance, or by the steps that a search happened to take.
pub fn is_incidental(key: &str) -> bool {
    ["seed", "calibration", "load_model.stages", "versions.report"].contains(&key)
}

/// The settings that runs of one profile share. Their labels say which build each one tested.
pub fn of_profile(config: &BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    let is_kept = |key: &str| {
        !is_incidental(key)
            && !["labels.", "versions.", "counting_"].iter().any(|it| key.starts_with(it))
    };
    config
        .iter()
        .filter(|(key, _)| is_kept(key))
        .map(|(key, it)| (key.clone(), it.clone()))
        .collect()
}

/// Labels first.
pub fn differences(
    base: &BTreeMap<String, Value>,
    other: &BTreeMap<String, Value>,
) -> Vec<Difference> {
    let keys: BTreeSet<_> = base.keys().chain(other.keys()).collect();
    let mut differences: Vec<_> = (keys.into_iter())
        .map(|key| {
            let [base, value] =
                [base, other].map(|config| config.get(key).cloned().unwrap_or_default());
            Difference { key: key.clone(), base, value }
        })
        .filter(|difference| difference.base != difference.value)
        .collect();
    differences.sort_by_key(|difference| !difference.key.starts_with("labels."));
    differences
}
