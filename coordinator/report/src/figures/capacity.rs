//! The load that one endpoint holds, in the shape of `summary.json`.

use common::Axis;
use serde::Serialize;
use serde::ser::SerializeMap;

use super::json_number;

#[derive(Clone, Copy)]
pub struct Capacity {
    pub axis: Axis,
    pub level: f64,
    /// The true capacity is in it. It has no top if no load missed beyond chance.
    pub range: (f64, Option<f64>),
    /// The lightest load above `level` that did not hold.
    pub next_level: Option<f64>,
    /// It held in a search's long step.
    pub confirmed: bool,
}

impl Capacity {
    pub fn new(axis: Axis, found: common::study::Capacity) -> Self {
        let common::study::Capacity { level, next_level, range, is_confirmed, .. } = found;
        // Outward, to three digits or to whole users. An end that is a step's own level stays.
        let round = |end: f64, outward: fn(f64) -> f64| {
            let digits = if axis == Axis::Rate { 2.0 - end.log10().floor() } else { 0.0 };
            let scale = 10_f64.powf(digits.clamp(0.0, 3.0));
            let is_whole = ((end * 1e3).round() - end * 1e3).abs() < 1e-6;
            if is_whole { end } else { (outward(end * scale) / scale).max(*axis.levels().start()) }
        };
        let range = (round(range.0, f64::floor), range.1.map(|top| round(top, f64::ceil)));
        Self { axis, level, range, next_level, confirmed: is_confirmed }
    }
}

impl Serialize for Capacity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pair = |low, high: Option<f64>| [json_number(low), high.and_then(json_number)];
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry(&self.axis, &json_number(self.level))?;
        map.serialize_entry("range", &pair(self.range.0, self.range.1))?;
        map.serialize_entry("bracket", &pair(self.level, self.next_level))?;
        map.serialize_entry("confirmed", &self.confirmed)?;
        map.end()
    }
}
