//! A run's plan and results together, which is all that its conclusions follow from.

use crate::plan::Plan;
use crate::{
    Cell, Cells, EndpointId, RegionId, RequestTypeId, RunLog, Step, StepId, StepLog, Totals,
    cells_of,
};

#[derive(Clone, Copy)]
pub struct RunView<'a> {
    /// In a grid, a view is of this one variant.
    pub plan: &'a Plan,
    pub log: &'a RunLog,
    pub cells: &'a Cells,
}

impl<'a> RunView<'a> {
    /// The view of the variant that a step runs under.
    pub fn of(self, step: &Step) -> Self {
        Self { plan: self.plan.of(step), ..self }
    }

    /// The steps of its own variant.
    pub fn steps(self) -> impl DoubleEndedIterator<Item = &'a StepLog> {
        self.log.steps_of(self.plan.variant.id)
    }

    /// The sum of one step's `wanted` cells.
    pub fn totals(self, step: StepId, wanted: impl Fn(&Cell) -> bool) -> Totals {
        cells_of(self.cells, step).filter(|(cell, _)| wanted(cell)).map(|(_, totals)| totals).sum()
    }

    /// The names of an endpoint, a region and a request type, each only if the run has several.
    pub fn label(
        self,
        endpoint: Option<EndpointId>,
        region: Option<RegionId>,
        request_type: Option<RequestTypeId>,
    ) -> String {
        let (endpoints, regions, requests) =
            (&self.plan.endpoints, &self.log.regions, &self.plan.requests);
        let names = [
            endpoint
                .filter(|_| endpoints.len() > 1)
                .and_then(|id| Some(&endpoints.get(id.index())?.name)),
            region.filter(|_| regions.len() > 1).and_then(|id| regions.get(id.index())),
            request_type
                .filter(|_| requests.len() > 1)
                .and_then(|id| Some(&requests.get(id.index())?.name)),
        ];
        names.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" / ")
    }
}
