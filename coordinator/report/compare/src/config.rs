//! The settings in which two runs differ.

use std::collections::{BTreeMap, BTreeSet};

use common::plan::Plan;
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

/// A report's `contract` flattened to dotted keys, with the limits that goodput depends on.
pub fn of(contract: &Value, plan: &Plan) -> BTreeMap<String, Value> {
    let mut config = BTreeMap::new();
    flatten(String::new(), contract, &mut config);
    for request in &plan.requests {
        for limit in request.slo.per_request() {
            let percentile = limit.percentile.as_percent();
            let key = format!("workload.{}.slo.{}.p{percentile}", request.name, limit.metric);
            config.insert(key, limit.limit.to_string().into());
        }
    }
    config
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
