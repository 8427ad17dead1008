//! The baseline: a few requests of each type from one user, before any load.

use common::assessment::{Assessment, Objective};
use common::plan::Input;
use common::{
    EndpointId, Lane, Metric, Micros, Money, Observed, Purpose, REFERENCE_TIME, RunSpec, RunView,
    Skip, SkipCause, SkipRule, Step, Stop, StopReason, Study, Tally, Tariff, cells_of,
};
use workload::Workload;

use super::next::{describe_lane, one_at_a_time};

/// A baseline that is only for reference takes at most this fraction of the load's time and cap.
const TENTH: u64 = 10;

/// Lanes may share a server, so each has its baseline alone.
pub fn next(spec: &RunSpec, run: RunView, workload: &Workload, lanes: &[Lane]) -> Option<Step> {
    let last = run.steps().next_back().map(|logged| &logged.step);
    let done = last.filter(|step| step.purpose == Purpose::Baseline).map(|step| step.lanes[0]);
    let mut left =
        lanes.iter().filter(|&&lane| Some(lane) > done && !last.is_some_and(Step::is_load));
    let requests = workload.baseline_requests(run.plan.variant.id, run.log.regions.len());
    left.find_map(|&lane| {
        let step = one_at_a_time(run.plan, run.log, Purpose::Baseline, vec![lane], requests);
        let step = if run.plan.baseline {
            step
        } else {
            shortened(run, workload, step, lanes.len() as u64, spec.plan.variants().count() as u64)
        };
        (step.shape.requests > Some(0)).then_some(step)
    })
}

/// Fits the baseline of one of `lanes`, in one of `variants`, into its share of the time and the cap.
fn shortened(run: RunView, workload: &Workload, mut step: Step, lanes: u64, variants: u64) -> Step {
    let (plan, lane) = (run.plan, step.lanes[0]);
    let shape = &plan.load.shape;
    let users = shape.slots().filter(|_| shape.is_closed_loop());
    let of_load =
        users.map_or(Micros::NEVER, |users| Micros(shape.duration().times(users.into()).0 / TENTH));
    let time = Micros(REFERENCE_TIME.min(of_load).0 / lanes);
    // A request that starts in the first half is cut off at the end of the second.
    step.shape.stages[0].duration = Some(Micros(time.0 / 2));

    let own = run.steps().flat_map(|logged| cells_of(run.cells, logged.step.id));
    let probes: Tally = own.filter(|(cell, _)| cell.lane == lane).map(|(_, it)| &it.tally).sum();
    let fastest = |metric| probes.latencies[metric].exact().map_or(Micros::ZERO, |exact| exact.min);
    let mut money =
        run.log.cap.map_or(Money::UNLIMITED, |cap| cap.scaled(1, TENTH * lanes * variants));
    let calibration =
        run.log.calibrations.iter().find(|it| (it.variant, it.lane) == (step.variant, lane));
    let fitting = workload.jobs(&step, 0).map_while(Result::ok).take_while(|job| {
        let (id, turn) = (job.request_type_id(), job.turns[0].turn_size());
        let added = run
            .log
            .added_tokens
            .iter()
            .find(|it| (it.variant, it.lane, it.request_type) == (step.variant, lane, id));
        let counting = Observed {
            tokens_per_word: calibration.and_then(|found| found.tokens_per_word),
            added_tokens: added.map(|added| added.tokens),
        };
        let tariff = Tariff::new(plan, lane.endpoint, &run.log.regions[lane.region], id);
        let worst_case = tariff.quote(&turn, counting).worst_case;
        // Only a synthetic prompt is sure to be answered at length.
        let is_long = matches!(plan.requests[id].input, Input::Synthetic(_));
        let reply = fastest(Metric::Ttft)
            + fastest(Metric::Tpot).times(if is_long { turn.output_tokens.into() } else { 0 });
        let fits = worst_case <= money && reply <= time;
        money -= worst_case;
        fits
    });
    step.shape.requests = step.shape.requests.min(Some(fitting.count() as u64));
    step
}

/// In a grid, a variant that one user alone cannot pass is left out on that endpoint.
pub fn skip(spec: &RunSpec, run: RunView, step: &Step) -> Option<Skip> {
    if matches!(spec.study, Some(Study::Sweep { skip: SkipRule::Never, .. })) {
        return None;
    }
    let (variant, endpoint) = (step.variant, step.lanes[0].endpoint);
    let miss = Assessment::baseline_miss(run, endpoint)?;
    let errors = miss.tally.describe_errors().map_or(String::new(), |it| format!("; {it}"));
    let reason = format!("one user alone misses the SLO: {}{errors}", miss.reason(run)?);
    Some(Skip { variant, endpoint, from: None, cause: SkipCause::Baseline, reason })
}

/// Stops the run if a single user already misses an SLO, since more load cannot do better. A study
/// goes on while any endpoint may still have a result.
pub fn gate(spec: &RunSpec, run: RunView, step: &Step) -> Option<Stop> {
    let miss = |endpoint| Assessment::baseline_miss(run, endpoint);
    let check = miss(step.lanes[0].endpoint)?.worst()?.clone();
    if spec.study.is_some() && EndpointId::of(&run.plan.endpoints).any(|it| miss(it).is_none()) {
        return None;
    }
    let place = describe_lane(run.plan, run.log, Lane { region: check.region?, ..step.lanes[0] });
    let name = &run.plan.requests[check.request_type?].name;
    let errors = run.totals(step.id, |_| true).tally.describe_errors();
    let errors = errors.map_or(String::new(), |errors| format!("; {errors}"));
    let is_slow = check.objective != Objective::ErrorRate;
    let hint = if is_slow { ". If the server was still cold, set a warm-up" } else { "" };
    let detail = format!("at {place}, request type {name}: {check}{errors}{hint}");
    Some(Stop { reason: StopReason::Baseline, detail })
}
