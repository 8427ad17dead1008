//! One endpoint's figures, step by step.

use common::EndpointId;

use crate::figures::Group;
use crate::summary::Summary;

impl Summary {
    /// The steps of a study that the endpoint took part in. Outside a study they are the stages of
    /// a lone endpoint's load, or else the whole load, which has no name.
    pub(crate) fn steps_of(&self, endpoint: EndpointId) -> impl Iterator<Item = (&str, &Group)> {
        let steps: Vec<_> = match &self.study {
            Some(study) => (study.steps.iter().filter(|step| !step.superseded))
                .map(|step| (step.name.as_str(), &step.by_endpoint.0[endpoint.index()].1))
                .collect(),
            None if self.by_endpoint.0.len() == 1 && self.by_stage.0.len() > 1 => {
                self.by_stage.0.iter().map(|(name, group)| (name.as_str(), group)).collect()
            }
            None => vec![("", &self.by_endpoint.0[endpoint.index()].1)],
        };
        steps.into_iter().filter(|(_, group)| group.tally.sent() > 0)
    }
}
