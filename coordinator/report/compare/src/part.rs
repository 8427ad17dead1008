//! Naming a set of requests.

use std::fmt;

use common::{EndpointId, RegionId, RequestTypeId, StepId};
use report::Scope;
use serde::Serialize;

/// Which of an endpoint's requests are meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part<Type = String, Region = String> {
    Whole,
    Request(Type),
    Region(Region),
}

impl Part {
    /// Empty for the whole.
    pub fn label(&self) -> String {
        match self {
            Self::Whole => String::new(),
            Self::Request(name) => format!("request {name}"),
            Self::Region(name) => format!("region {name}"),
        }
    }
}

pub type PartId = Part<RequestTypeId, RegionId>;

impl PartId {
    pub fn scope(&self, step: StepId, endpoint: EndpointId) -> Scope<'static> {
        let whole = Scope { step: Some(step), endpoint: Some(endpoint), ..Scope::default() };
        match *self {
            Self::Whole => whole,
            Self::Request(id) => Scope { request_type: Some(id), ..whole },
            Self::Region(id) => Scope { region: Some(id), ..whole },
        }
    }
}

/// One part of one endpoint's load, in one step.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoadName {
    pub endpoint: String,
    /// A study's name for the step, such as `rate=10`.
    pub step: Option<String>,
    pub part: Part,
}

impl fmt::Display for LoadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.part {
            Part::Whole => {}
            Part::Request(name) => write!(f, "request {name} on ")?,
            Part::Region(name) => write!(f, "region {name} of ")?,
        }
        f.write_str(&self.endpoint)?;
        self.step.iter().try_for_each(|step| write!(f, " at {step}"))
    }
}
