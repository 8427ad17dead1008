//! The cells of a grid that get no load, and why.

use serde::{Deserialize, Serialize};

use crate::{EndpointId, StepId, VariantId};

/// When a sweep leaves out heavier cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipRule {
    #[default]
    Never,
    /// Past a cell from which more load can teach nothing.
    Overloaded,
    /// Also past one that clearly misses the SLO.
    Missed,
}

/// Some or all of one variant's loads on one endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skip {
    pub variant: VariantId,
    pub endpoint: EndpointId,
    /// The lightest level that is left out. `None` is all of them.
    pub from: Option<f64>,
    pub cause: SkipCause,
    /// Without a full stop.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipCause {
    /// Under a cap, the server refused the variant's own prompt.
    Probe,
    /// One user alone misses its SLO.
    Baseline,
    /// This step was no heavier, and was too much.
    Overload(StepId),
}
