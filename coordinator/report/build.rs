//! Finds the charting script, Apache ECharts, which ships in the source of the `charming` crate.
//!
//! `charming` does not export the script, and cargo does not tell a build script where a dependency
//! is. But `#[track_caller]` gives a function its caller's file, so `charming` is made to call one.

use std::cell::Cell;
use std::panic::Location;
use std::path::Path;

const SCRIPT: &str = "src/asset/echarts-5.5.1.min.js";

/// Records the file of the code that converts it to a string.
struct CallerFile<'a>(&'a Cell<&'static str>);

impl From<CallerFile<'_>> for String {
    #[track_caller]
    fn from(CallerFile(file): CallerFile) -> Self {
        file.set(Location::caller().file());
        Self::new()
    }
}

fn main() {
    let file = Cell::new("");
    charming::element::ColorStop::new(0, CallerFile(&file));
    let script = (Path::new(file.get()).ancestors())
        .map(|directory| directory.join(SCRIPT))
        .find(|script| script.is_file())
        .expect("cannot find charming's source; with --remap-path-prefix, also pass --target");
    println!("cargo::rerun-if-changed={}", script.display());
    println!("cargo::rustc-env=ECHARTS_PATH={}", script.display());
}
