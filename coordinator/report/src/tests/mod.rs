//! Reports of runs that are built by hand.

mod diagnosis;
mod figures;
mod outputs;
mod page;
mod servers;
mod size;
mod studies;
mod verdicts;
mod vllm;

use common::plan::{
    Arrivals, Distribution, Endpoint, LatencyLimit, Pacing, Plan, RequestType, Shape, Stage,
};
use common::*;
use journal::{Contents, Interval, Slice, SliceKey};
use proto::record::Outcome;
use serde_json::Value;

use crate::records::RecordScan;
use crate::run::Run;
use crate::{Report, Verdict};

const PROBE: StepId = StepId(0);
const BASELINE: StepId = StepId(1);
const LOAD: StepId = StepId(2);

const fn ms(millis: u64) -> Micros {
    Micros::from_millis(millis)
}

const fn secs(secs: u64) -> Micros {
    Micros::from_secs(secs)
}

fn span(from_s: u64, until_s: u64) -> Span {
    Span { from: secs(from_s), until: secs(until_s) }
}

fn cell(step: StepId) -> Cell {
    Cell { step, ..Cell::default() }
}

fn in_lane(step: StepId, endpoint: u32, region: u32) -> Cell {
    Cell { lane: Lane { endpoint: EndpointId(endpoint), region: RegionId(region) }, ..cell(step) }
}

fn users(level: f64) -> Shape {
    let pacing = Pacing::Users { think_time: Distribution::Fixed(0), start_gap: Micros::ZERO };
    Shape { pacing, stages: vec![Stage::level("load", level, Some(secs(20)))], requests: None }
}

fn arrivals(rate: f64) -> Shape {
    Shape {
        pacing: Pacing::Arrivals { process: Arrivals::Constant, max_in_flight: None },
        ..users(rate)
    }
}

/// Requests that are all alike, sent `gap` apart.
#[derive(Clone)]
struct Requests {
    cell: Cell,
    worker: &'static str,
    count: u64,
    first: Micros,
    gap: Micros,
    ttft: Micros,
    e2e: Micros,
    input: u64,
    output: u64,
    failure: Option<(ErrorKind, String)>,
}

/// One a second for 20 s, each taking 1 s.
fn requests() -> Requests {
    Requests {
        cell: cell(LOAD),
        worker: "a",
        count: 20,
        first: Micros::ZERO,
        gap: secs(1),
        ttft: ms(100),
        e2e: secs(1),
        input: 400,
        output: 101,
        failure: None,
    }
}

fn failures(count: u64, kind: ErrorKind, message: &str) -> Requests {
    Requests {
        count,
        gap: ms(10),
        e2e: ms(100),
        failure: Some((kind, message.into())),
        ..requests()
    }
}

struct Fixture {
    contents: Contents,
    records: Vec<(&'static str, proto::Record)>,
}

impl Fixture {
    /// A finished run of one endpoint from one region, whose load starts at 0.
    fn new(shape: Shape) -> Self {
        let mut fixture = Self { contents: Contents::default(), records: Vec::new() };
        fixture.plan().endpoints = vec![Endpoint { name: "prod".into(), ..Endpoint::default() }];
        fixture.plan().requests = vec![RequestType::default()];
        fixture.plan().load.shape = shape.clone();
        *fixture.log() = RunLog { regions: vec!["eu".into()], ended: true, ..RunLog::default() };
        fixture.add_step(
            Purpose::Probe {
                request_types: vec![RequestTypeId(0)],
                streamed: false,
                has_real_limit: false,
            },
            users(1.0),
            Micros::ZERO,
        );
        fixture.add_step(Purpose::Baseline, users(1.0), Micros::ZERO);
        fixture.add_step(Purpose::Load { level: None }, shape, Micros::ZERO);
        fixture
    }

    fn plan(&mut self) -> &mut Plan {
        &mut self.contents.state.spec.plan
    }

    fn log(&mut self) -> &mut RunLog {
        &mut self.contents.state.log
    }

    fn add_step(&mut self, purpose: Purpose, shape: Shape, start: Micros) -> StepId {
        let log = self.log();
        let id = StepId::from_index(log.steps.len());
        log.now = start + shape.duration();
        let step = Step {
            id,
            purpose,
            shape,
            lanes: vec![Lane::default()],
            input_tokens: None,
            sizing: Default::default(),
            variant: Default::default(),
        };
        let clock = StepClock { start, ..StepClock::default() };
        log.steps.push(StepLog {
            step,
            clock,
            progress: Vec::new(),
            ended: Some(log.now),
            trial: None,
        });
        id
    }

    fn with_lanes(mut self, endpoints: &[&str], regions: &[&str]) -> Self {
        let endpoint = |name: &&str| Endpoint { name: name.to_string(), ..Endpoint::default() };
        self.plan().endpoints = endpoints.iter().map(endpoint).collect();
        self.log().regions = regions.iter().map(|name| name.to_string()).collect();
        let lanes: Vec<_> = Run::new(self.contents.clone()).lanes().collect();
        self.log().steps.iter_mut().for_each(|log| log.step.lanes = lanes.clone());
        self
    }

    /// TTFT p95 within 200 ms, and at most 1% of errors.
    fn with_slo(mut self) -> Self {
        for request in &mut self.plan().requests {
            let limit =
                LatencyLimit { metric: Metric::Ttft, percentile: Share::P95, limit: ms(200) };
            request.slo.latencies = vec![limit];
            request.slo.max_error_rate = Some(Share(10_000));
        }
        self
    }

    fn stopped(mut self, reason: StopReason) -> Self {
        self.log().stop = Some(Stop { reason, detail: String::new() });
        self
    }

    fn tally(&mut self, cell: Cell) -> &mut Tally {
        &mut self.contents.state.cells.entry(cell).or_default().tally
    }

    fn with(mut self, requests: Requests) -> Self {
        (0..requests.count).for_each(|index| self.add(&requests, index));
        self
    }

    fn add(&mut self, like: &Requests, index: u64) {
        let sent = like.first + like.gap.times(index);
        let active = Span { from: sent, until: sent + like.e2e };
        let log = self.log().steps[like.cell.step].clone();
        let output = if like.failure.is_some() { 0 } else { like.output };
        let mut tally = Tally::default();
        tally.add(Count::BusyMicros, like.e2e.0);
        if let Some((kind, message)) = &like.failure {
            tally.add_failure(*kind, message);
        } else {
            for count in [Count::Succeeded, Count::Good, Count::GoodFromDue, Count::CountedByUsage]
            {
                tally.add(count, 1);
            }
            tally.add(Count::InputTokens, like.input);
            tally.add(Count::OutputTokens, output);
            let tpot = Micros((like.e2e - like.ttft).0 / (output - 1));
            tally.latencies[Metric::Ttft].record(like.ttft);
            tally.latencies[Metric::Tpot].record(tpot);
            tally.latencies[Metric::Itl].record_many(tpot, output - 1);
            tally.latencies[Metric::E2e].record(like.e2e);
        }
        let mut series = Series::default();
        let is_work = log.step.is_load() && like.failure.is_none();
        for steady in log.clock.steady_spans(&log.step.shape).iter().filter(|_| is_work) {
            let done_by = |time: Micros| (time - sent).0 as f64 / like.e2e.0 as f64;
            series.add_work(steady, active, [1.0, output as f64], done_by);
        }
        let totals = Totals { tally, active: Some(active), series };
        let Cell { step, lane, stage, .. } = like.cell;
        self.contents.state.cells.entry(like.cell).or_default().merge(&totals);
        if log.step.is_measured(stage) {
            let key = SliceKey { slice: Slice::Worker(like.worker.into()), step, lane };
            self.contents.slices.entry(key).or_default().merge(&totals);
        }
        if log.step.is_load() {
            let second = (active.until - Micros(1)).whole_secs();
            let timeline = &mut self.contents.timeline;
            let found = timeline
                .binary_search_by_key(&(secs(second), lane), |each| (each.span.from, each.lane));
            let at = found.unwrap_or_else(|at| {
                timeline.insert(
                    at,
                    Interval { span: span(second, second + 1), lane, ..Interval::default() },
                );
                at
            });
            timeline[at].tally.merge(&totals.tally);
            let flow =
                Flow { due: 1, sent: 1, output_tokens: output, busy: like.e2e, ..Flow::default() };
            timeline[at].flow.merge(&flow);
        }
        let outcome = if like.failure.is_some() { Outcome::Failed } else { Outcome::Succeeded };
        let record = proto::Record {
            cell: Some(like.cell.into()),
            index,
            outcome: outcome.into(),
            due_us: sent.0,
            ttft_us: like.failure.is_none().then_some(like.ttft.0),
            e2e_us: Some(like.e2e.0),
            input_tokens: like.input,
            output_tokens: output,
            weight: 1,
            ..proto::Record::default()
        };
        self.records.push((like.worker, record));
    }

    fn add_member(&mut self, name: &str, presence: Presence) -> &mut MemberLog {
        let members = &mut self.contents.state.members;
        members.push(MemberLog { name: name.into(), presence, cores: 2, ..MemberLog::default() });
        members.last_mut().unwrap()
    }

    fn report(&self) -> Report {
        let run = Run::new(self.contents.clone());
        let mut scan = RecordScan::default();
        self.records.iter().for_each(|(worker, record)| scan.add(&run, worker, record));
        Report::new(run, scan)
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.report().json()).unwrap()
    }

    #[track_caller]
    fn assert_verdict(&self, verdict: Verdict, words: &str) {
        let summary = self.report().summary;
        assert_eq!(summary.verdict, verdict, "{}", summary.reason);
        assert_says(&summary.reason, words);
    }

    /// The text of every finding of one kind.
    fn findings(&self, kind: &str) -> String {
        let findings = self.report().summary.findings.into_iter();
        findings.filter(|finding| finding.kind == kind).map(|finding| finding.text + "\n").collect()
    }
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    let close = value.as_f64().is_some_and(|value| (value - expected).abs() <= expected * 1e-3);
    assert!(close, "{value} is not {expected}");
}
