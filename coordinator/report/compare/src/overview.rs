//! The tables that every format of a comparison leads with: what differed, and the main figures.

use std::collections::{BTreeMap, BTreeSet};

use common::Metric;
use report::Table;
use report::text::{ABSENT, millis, number, or_absent, percent, shorten, usd};
use serde_json::Value;

use crate::config;
use crate::run::Run;
use crate::setup::Setup;

const MAX_VALUES: usize = 4;
const MAX_SETTING: usize = 100;

pub fn describe_setting(value: &Value) -> String {
    let text = match value {
        Value::Null => "(none)".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "(none)".into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(describe_setting)).join(", "),
        other => other.to_string(),
    };
    shorten(&text, MAX_SETTING)
}

/// A run's settings, with its loads in place of their stages.
fn worth_showing(run: &Run) -> BTreeMap<String, Value> {
    let shown = run.config.iter().filter(|(key, _)| !config::is_incidental(key));
    let mut settings = BTreeMap::from_iter(shown.map(|(key, it)| (key.clone(), it.clone())));
    let load = run.tested.iter().find(|(label, _)| *label == "Load");
    // A study's steps depend on its results.
    let study = run.curves.iter().find_map(|it| Some(format!("steps of {}", it.axis?)));
    let load = study.or(load.map(|(_, load)| load.clone()));
    settings.extend(load.map(|load| ("load".into(), load.into())));
    settings
}

/// Each setting in which the runs differ, with its value in each of them. Labels come first.
pub fn differences(runs: &[Run]) -> Vec<(String, Vec<String>)> {
    let settings = Vec::from_iter(runs.iter().map(worth_showing));
    let keys = BTreeSet::from_iter(settings.iter().flat_map(|it| it.keys()));
    let rows = keys.into_iter().filter_map(|key| {
        let values = Vec::from_iter(settings.iter().map(|it| it.get(key).unwrap_or(&Value::Null)));
        let differs = values.iter().any(|value| *value != values[0]);
        differs.then(|| (key.clone(), values.into_iter().map(describe_setting).collect()))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(key, _)| !key.starts_with("labels."));
    rows
}

/// As in `gpu: H100 → A100`.
pub fn describe_difference((key, values): &(String, Vec<String>)) -> String {
    let mut values = values.clone();
    if values.len() > MAX_VALUES {
        values.dedup();
    }
    match &values[..] {
        [first, .., last] if values.len() > MAX_VALUES => {
            format!("{key}: {first} → … → {last} ({} values)", BTreeSet::from_iter(&values).len())
        }
        _ => format!("{key}: {}", values.join(" → ")),
    }
}

/// A row for each setup, at its main load.
pub fn results(setups: &[Setup]) -> Option<Table> {
    let headings = [
        "<", "<load", "<SLO", "tokens/s", "per GPU", "per user", "TTFT p95", "E2E p95", "failed",
        "$/M out",
    ];
    let mut table = Table::new("Results", &headings);
    let has_failures = setups.iter().any(|setup| setup.main_point().group.requests.failed > 0);
    for setup in setups {
        let point = setup.main_point();
        let group = &point.group;
        table.add_judged(
            point.standing(),
            [
                setup.name().into(),
                point.load.clone(),
                point.standing().map_or(ABSENT.into(), |outcome| outcome.to_string()),
                or_absent(group.throughput(), number),
                or_absent(group.output_tokens_per_s_per_gpu, number),
                or_absent(group.per_user_tokens_per_s, number),
                or_absent(group.latency(Metric::Ttft).p95, millis),
                or_absent(group.latency(Metric::E2e).p95, millis),
                or_absent(group.error_rate.filter(|_| has_failures), percent),
                or_absent(group.cost_per_million_tokens_usd.output, usd),
            ],
        );
    }
    if setups.iter().any(|setup| setup.held().is_some()) {
        table.add_note("A sweep or search is shown at the heaviest load that met the SLO.");
    } else if setups.iter().any(|it| it.curve.axis.is_some() && it.curve.objectives.is_empty()) {
        table.add_note("A sweep is shown at its heaviest load before throughput stops growing.");
    }
    table.finish()
}
