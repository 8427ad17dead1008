//! How a command differs from the stored run that it would carry on. A plan holds no secrets.

use anyhow::Result;
use common::RunSpec;
use common::plan::{Input, Sessions};
use serde_json::{Value, json};

use crate::fingerprint;

const MAX_VALUE_CHARS: usize = 80;

/// A line for each setting that differs. The cap has rules of its own, and is left out.
///
/// The plans decide whether anything differs. The lines are about the two resolved `profiles` where
/// those show it, since they have the user's own keys and units.
pub fn in_settings(stored: &RunSpec, given: &RunSpec, profiles: [&str; 2]) -> Vec<String> {
    let mut lines = between([stored, given].map(|spec| {
        let mut plan = spec.plan.clone();
        plan.change_variants(|plan| {
            (plan.max_spend, plan.uncapped, plan.telemetry.tracing) = (None, false, false);
            (plan.telemetry.sample_ratio, plan.telemetry.states_spans_per_s) = (None, false);
            // These follow from other settings, and a run of journal format 1 does not have them.
            plan.reference_baseline = false;
            plan.load.sessions = plan.load.sessions.as_ref().map(Sessions::as_stated);
            for request in &mut plan.requests {
                request.slo.states_error_rate = false;
                if let Input::Dataset(dataset) = &mut request.input {
                    dataset.recorded_lengths = false;
                    // The stored run keeps the commit that it began with.
                    dataset.hub.iter_mut().for_each(|hub| hub.commit = None);
                }
            }
        });
        json!(plan)
    }));
    if !lines.is_empty()
        && let Some(settings) = as_written(stored, profiles[0]).zip(as_written(given, profiles[1]))
    {
        lines = Some(between(settings.into())).filter(|it| !it.is_empty()).unwrap_or(lines);
    }
    lines.extend(between([stored, given].map(|spec| {
        let workers = if spec.listen.is_some() { "remote" } else { "local" };
        let grid = Vec::from_iter(spec.plan.variants().map(|it| it.variant.to_string()));
        json!({"study": spec.study, "grid": grid, "workers": workers})
    })));
    lines
}

fn as_written(spec: &RunSpec, profile: &str) -> Option<Value> {
    let mut settings: toml::Table = profile.parse().ok().filter(|_| !profile.is_empty())?;
    settings.remove("budget");
    let mut settings = json!(settings);
    // A profile that states no seed resolves to a new one each time, which the run does not use.
    settings["seed"] = json!(spec.plan.seed);
    Some(settings)
}

/// A line for each of the run's files whose contents have changed.
pub fn in_files(stored: &RunSpec) -> Result<Vec<String>> {
    let digests = fingerprint::file_digests(&stored.plan)?;
    let changed = stored.file_digests.iter().filter(|(path, was)| digests.get(*path) != Some(was));
    Ok(changed.map(|(path, _)| format!("{} has changed or is gone", path.display())).collect())
}

fn between([was, is]: [Value; 2]) -> Vec<String> {
    let mut lines = Vec::new();
    compare(&[], &was, &is, &mut lines);
    lines
}

fn compare(path: &[&str], was: &Value, is: &Value, lines: &mut Vec<String>) {
    match (was, is) {
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                compare(&[path, &[key]].concat(), &was[key], &is[key], lines);
            }
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            for (index, (was, is)) in before.iter().zip(after).enumerate() {
                compare(&[path, &[&index.to_string()]].concat(), was, is, lines);
            }
        }
        _ if was == is => {}
        _ => lines.push(match short(was).zip(short(is)) {
            Some((was, is)) => format!("{} was {was}, and is now {is}", path.join(".")),
            None => format!("{} has changed", path.join(".")),
        }),
    }
}

fn short(value: &Value) -> Option<String> {
    let text = if value.is_null() { "unset".into() } else { value.to_string() };
    (text.chars().count() <= MAX_VALUE_CHARS).then_some(text)
}
