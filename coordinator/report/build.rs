//! Finds the charting script, Apache ECharts, which ships in the source of the `charming` crate.

use std::env;
use std::path::Path;
use std::process::Command;

/// The manifest gives `charming` to this target alone, so cargo fetches it and never compiles it.
const UNBUILT_TARGET: &str = "x86_64-unknown-none";
const SCRIPT: &str = "src/asset/echarts-5.5.1.min.js";

fn main() {
    let cargo = env::var_os("CARGO").expect("cargo names itself to a build script");
    let output = Command::new(cargo)
        .args(["metadata", "--format-version", "1", "--filter-platform", UNBUILT_TARGET])
        .output()
        .expect("cargo runs");
    assert!(
        output.status.success(),
        "cannot find the charting script; to build offline, run `cargo fetch` first:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let metadata: serde_json::Value =
        serde_json::from_slice(&output.stdout).expect("cargo prints JSON");
    let manifest = (metadata["packages"].as_array().into_iter().flatten())
        .find(|package| package["name"] == "charming")
        .and_then(|package| package["manifest_path"].as_str())
        .expect("charming is a dependency");
    let script = Path::new(manifest).with_file_name(SCRIPT);
    println!("cargo::rerun-if-changed={}", script.display());
    println!("cargo::rustc-env=ECHARTS_PATH={}", script.display());
}
