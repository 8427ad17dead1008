mod datasets;
mod errors;
mod files;
mod gateways;
mod grids;
mod overrides;
mod plans;
mod price_rules;
mod prices;
mod secrets;

use std::path::{Path, PathBuf};

use common::plan::Plan;
use tokenstorm_profile::{Error, Loaded, parse};

const ENDPOINT: &str = "[endpoint]\nurl = 'http://127.0.0.1:8000/v1'\nmodel = 'sim'\n";
const LOAD: &str = "[load]\nrate = 5\nduration = '10s'\n";

fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")
}

fn try_load(text: &str, overrides: &[&str]) -> Result<Loaded, Error> {
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    parse(text, "p.toml", &examples(), &overrides, 42)
}

fn plan(text: &str, overrides: &[&str]) -> Plan {
    try_load(text, overrides).unwrap_or_else(|error| panic!("{error}")).plan
}

fn error(text: &str, overrides: &[&str]) -> String {
    try_load(text, overrides).expect_err(text).to_string()
}

/// A profile with these lines in its endpoint, or in tables after it.
fn with(lines: &str) -> String {
    format!("{ENDPOINT}{lines}\n{LOAD}")
}

fn with_load(lines: &str) -> String {
    format!("{ENDPOINT}[load]\n{lines}\n")
}

#[track_caller]
fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "expected {expected:?} in:\n{message}");
}
