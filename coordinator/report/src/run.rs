//! A journal's contents, with lost requests counted and ways to pick out a part.

use std::collections::BTreeSet;

use common::plan::{Plan, Rental, Target};
use common::{
    Cell, Count, EndpointId, Lane, Micros, Presence, Purpose, RegionId, RequestTypeId, RunLog,
    RunView, Span, StageId, StepId, StepLog, StopReason, Tally, Totals, VariantId,
};
use journal::{Contents, Slice, SliceKey};

pub struct Run {
    pub contents: Contents,
}

/// A set of measured requests. A field that is `None` matches any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scope<'a> {
    pub step: Option<StepId>,
    pub stage: Option<StageId>,
    pub endpoint: Option<EndpointId>,
    pub region: Option<RegionId>,
    pub request_type: Option<RequestTypeId>,
    /// Cannot be combined with `stage` or `request_type`, since slices are not split by those.
    pub slice: Option<&'a Slice>,
    /// It picks out a variant's probes and baseline. For a load, give `step` too.
    pub variant: Option<VariantId>,
}

fn allows<Id: PartialEq>(wanted: Option<Id>, actual: Id) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

impl Scope<'_> {
    pub fn in_lane(self, lane: Lane) -> Self {
        Self { endpoint: Some(lane.endpoint), region: Some(lane.region), ..self }
    }

    pub fn has_step(&self, step: StepId) -> bool {
        allows(self.step, step)
    }

    pub fn has_stage(&self, step: StepId, stage: StageId) -> bool {
        self.has_step(step) && allows(self.stage, stage)
    }

    pub fn has_lane(&self, lane: Lane) -> bool {
        allows(self.endpoint, lane.endpoint) && allows(self.region, lane.region)
    }

    pub fn has_cell(&self, cell: &Cell) -> bool {
        self.has_stage(cell.step, cell.stage)
            && self.has_lane(cell.lane)
            && allows(self.request_type, cell.request_type)
    }

    /// Whether it holds every request of its lanes.
    pub fn is_whole_lanes(&self) -> bool {
        self.request_type.is_none() && self.slice.is_none()
    }
}

/// One of the journal's totals: a cell, or a slice of one step and lane.
pub struct Part<'a> {
    pub step: StepId,
    pub lane: Lane,
    pub cell: Option<Cell>,
    pub totals: &'a Totals,
}

impl<'a> From<&Part<'a>> for common::steady::Part<'a> {
    fn from(&Part { step, lane, totals, .. }: &Part<'a>) -> Self {
        Self { step, lane, totals }
    }
}

impl Run {
    pub fn new(mut contents: Contents) -> Self {
        crate::format_1::add_steady_work(&mut contents);
        let mut run = Self { contents };
        // Requests with no outcome count as unknown. That includes those of a live run, since a
        // journal does not show whether its coordinator is alive.
        let members = run.contents.state.members.iter();
        let unknown: Vec<_> = members
            .flat_map(|member| member.open_requests().map(|open| (member.name.clone(), open)))
            .filter(|(_, (_, count))| *count > 0)
            .collect();
        for (worker, (cell, count)) in unknown {
            run.contents.state.cells.entry(cell).or_default().tally.add(Count::Unknown, count);
            if run.is_measured(&cell) {
                let key =
                    SliceKey { slice: Slice::Worker(worker), step: cell.step, lane: cell.lane };
                run.contents.slices.entry(key).or_default().tally.add(Count::Unknown, count);
            }
        }
        run
    }

    pub fn view(&self) -> RunView<'_> {
        RunView { plan: self.plan(), log: self.log(), cells: &self.contents.state.cells }
    }

    pub fn plan(&self) -> &Plan {
        &self.contents.state.spec.plan
    }

    pub fn variant(&self, id: VariantId) -> &Plan {
        self.plan().get(id).expect("it is one of the run's variants")
    }

    /// The plans of the steps that a scope may hold.
    pub fn plans(&self, scope: Scope) -> impl Iterator<Item = &Plan> {
        let own = scope.step.and_then(|id| Some(self.step(id)?.step.variant)).or(scope.variant);
        self.plan().variants().filter(move |plan| allows(own, plan.variant.id))
    }

    /// Whether the run has a verdict.
    pub fn has_objectives(&self) -> bool {
        self.plan().variants().any(Plan::has_objectives)
    }

    pub fn log(&self) -> &RunLog {
        &self.contents.state.log
    }

    /// `None` until the run has ended.
    pub fn stop_reason(&self) -> Option<StopReason> {
        let reason = self.log().stop.as_ref().map_or(StopReason::Completed, |stop| stop.reason);
        self.log().ended.then_some(reason)
    }

    pub fn step(&self, id: StepId) -> Option<&StepLog> {
        self.log().steps.get(id.index())
    }

    pub fn load_steps(&self) -> impl Iterator<Item = &StepLog> {
        self.log().steps.iter().filter(|log| log.step.is_load())
    }

    /// When its last request had ended, or the latest time known.
    pub fn end_of(&self, step: &StepLog) -> Micros {
        step.ended.unwrap_or(self.log().now)
    }

    /// The times when the full load was not sent, because a worker or the coordinator was down.
    pub fn outages(&self) -> Vec<Span> {
        let pauses = self.load_steps().flat_map(|log| &log.clock.pauses);
        let so_far = |span: &Span| Span { until: span.until.min(self.log().now), ..*span };
        Span::union(self.log().outages.iter().chain(pauses).map(so_far))
    }

    pub fn is_measured(&self, cell: &Cell) -> bool {
        self.step(cell.step).is_some_and(|log| log.step.is_measured(cell.stage))
    }

    pub fn phase(&self, cell: &Cell) -> Phase {
        match self.step(cell.step).map(|log| &log.step.purpose) {
            Some(Purpose::Probe { .. }) => Phase::Probe,
            Some(Purpose::Baseline) => Phase::Baseline,
            _ if self.is_measured(cell) => Phase::Measured,
            _ => Phase::Warmup,
        }
    }

    /// The phase that the figures describe. If the probe failed, it is all that the run sent.
    pub fn shown_phase(&self) -> Phase {
        match self.stop_reason() {
            Some(StopReason::Probe) => Phase::Probe,
            _ => Phase::Measured,
        }
    }

    pub fn cells(&self, phase: Phase, scope: Scope) -> impl Iterator<Item = (&Cell, &Totals)> {
        let steps = StepId::of(&self.log().steps).filter(move |&step| scope.has_step(step));
        let first = |step| Cell { step, ..Cell::default() };
        // Skips whole steps, so that the many baseline lookups do not scan the load's cells.
        let may_hold = move |&step: &StepId| {
            let step = &self.log().steps[step].step;
            step.is_load() == matches!(phase, Phase::Warmup | Phase::Measured)
                && allows(scope.variant, step.variant)
        };
        (steps.filter(may_hold))
            .flat_map(move |step| {
                self.contents
                    .state
                    .cells
                    .range(first(step)..)
                    .take_while(move |(cell, _)| cell.step == step)
            })
            .filter(move |(cell, _)| scope.has_cell(cell) && self.phase(cell) == phase)
    }

    pub fn tally(&self, phase: Phase, scope: Scope) -> Tally {
        self.cells(phase, scope).map(|(_, totals)| &totals.tally).sum()
    }

    /// Every request of the run, measured or not.
    pub fn total(&self, count: Count) -> u64 {
        let counts = self.contents.state.cells.values().map(|totals| totals.tally.counts[count]);
        counts.fold(0, u64::saturating_add)
    }

    pub fn parts(&self, scope: Scope) -> Vec<Part<'_>> {
        let Some(slice) = scope.slice else {
            let cells = self.cells(self.shown_phase(), scope);
            return cells
                .map(|(&cell, totals)| Part {
                    step: cell.step,
                    lane: cell.lane,
                    cell: Some(cell),
                    totals,
                })
                .collect();
        };
        let first = SliceKey { slice: slice.clone(), step: StepId(0), lane: Lane::default() };
        (self.contents.slices.range(first..))
            .take_while(|(key, _)| key.slice == *slice)
            .filter(|(key, _)| scope.has_step(key.step) && scope.has_lane(key.lane))
            .map(|(key, totals)| Part { step: key.step, lane: key.lane, cell: None, totals })
            .collect()
    }

    pub fn has_requests(&self, scope: Scope) -> bool {
        self.cells(self.shown_phase(), scope).next().is_some()
    }

    pub fn slices(&self) -> BTreeSet<&Slice> {
        self.contents.slices.keys().map(|key| &key.slice).collect()
    }

    pub fn endpoints(&self) -> impl Iterator<Item = (EndpointId, &str)> {
        EndpointId::zip(self.plan().endpoints.iter().map(|endpoint| endpoint.name.as_str()))
    }

    pub fn regions(&self) -> impl Iterator<Item = (RegionId, &str)> {
        RegionId::zip(self.log().regions.iter().map(String::as_str))
    }

    pub fn request_types(&self) -> impl Iterator<Item = (RequestTypeId, &str)> {
        RequestTypeId::zip(self.plan().requests.iter().map(|request| request.name.as_str()))
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.endpoints().flat_map(|(endpoint, _)| {
            self.regions().map(move |(region, _)| Lane { endpoint, region })
        })
    }

    pub fn rentals(&self) -> Vec<Rental> {
        self.plan().rentals(&self.log().regions)
    }

    pub fn target(&self, lane: Lane) -> &Target {
        self.plan().endpoints[lane.endpoint].target(self.region_name(lane.region))
    }

    pub fn endpoint_name(&self, endpoint: EndpointId) -> &str {
        self.plan().endpoints.get(endpoint.index()).map_or("", |endpoint| &endpoint.name)
    }

    pub fn region_name(&self, region: RegionId) -> &str {
        self.log().regions.get(region.index()).map_or("", String::as_str)
    }

    pub fn request_name(&self, request_type: RequestTypeId) -> &str {
        self.plan().requests.get(request_type.index()).map_or("", |request| &request.name)
    }

    /// The endpoint, region, request type and variant of a scope, each only if the run has several.
    pub fn label(&self, scope: Scope) -> String {
        let place = self.view().label(scope.endpoint, scope.region, scope.request_type);
        let variant = scope.variant.filter(|_| !self.plan().other_variants.is_empty());
        let variant = variant.map(|id| self.variant(id).variant.to_string());
        let names = Some(place).filter(|it| !it.is_empty()).into_iter().chain(variant);
        Vec::from_iter(names).join(" / ")
    }

    /// The workers that are lost and have not come back to report their pending requests.
    pub fn lost_workers(&self) -> Vec<String> {
        let members = self.contents.state.members.iter();
        let lost = members.filter(|member| member.presence == Presence::Lost);
        lost.map(|member| member.name.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Probe,
    Baseline,
    Warmup,
    Measured,
}
