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
        let common::study::Capacity { level, next_level, upper_bound, is_confirmed, .. } = found;
        Self { axis, level, range: (level, upper_bound), next_level, confirmed: is_confirmed }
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
