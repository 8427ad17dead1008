//! Writes the journal of a simulated week, then times reading it: `week DIR`.
//!
//! 100 workers in three regions send 1,000 requests a second to one endpoint. To be quick, one
//! frame holds a region's whole load for one of the timeline's final intervals, and latencies are
//! drawn once for each length of frame. So the journal has the sums of a real week, from far fewer
//! frames, and its records lie in fewer rows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use common::plan::{Arrivals, Endpoint, Load, Pacing, Plan, RequestType, Shape, Stage, Target};
use common::{
    Cell, Count, EndpointId, ErrorKind, Flow, Histogram, Lane, MemberId, MemberLog, Metric, Micros,
    PieceKey, Purpose, RegionId, Results, RunId, RunLog, RunSpec, Span, Step, StepClock, StepId,
    StepLog, Stop, StopReason, Tally, Totals,
};
use prost::Message;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, LogNormal};
use tokenstorm_journal::{AcceptedFrame, Commit, Error, Journal, Reader};

const HOUR: u64 = 3600;
const WEEK: u64 = 7 * 24 * HOUR;
const WORKERS: u32 = 100;
const REGIONS: [&str; 3] = ["eu", "us", "asia"];
const RATE_PER_REGION: u64 = 333;
const OUTPUT_TOKENS: u64 = 200;
/// Beyond this many draws, each stands for several samples.
const MAX_DRAWS: u64 = 100_000;

fn frame_length(second: u64) -> u64 {
    let by_time_left = [(900, 1), (2 * HOUR, 10), (8 * HOUR, 60), (48 * HOUR, 600)];
    by_time_left
        .into_iter()
        .find(|&(left, _)| WEEK - second <= left)
        .map_or(HOUR, |(_, length)| length)
}

/// The coordinator keeps the first million records, then 50,000 each time that the count doubles.
fn records_kept_by(second: u64) -> u64 {
    let sent = second * RATE_PER_REGION * REGIONS.len() as u64;
    let doublings = (sent as f64 / 1e6).log2().max(0.0);
    sent.min(1_000_000) + (50_000.0 * doublings) as u64
}

fn latencies(rng: &mut ChaCha8Rng, median_ms: f64, spread: f64, count: u64) -> Histogram {
    let shape = LogNormal::new((median_ms * 1e3).ln(), spread).expect("the spread is positive");
    let (mut histogram, draws) = (Histogram::default(), count.min(MAX_DRAWS));
    for draw in 0..draws {
        let samples = count / draws + u64::from(draw < count % draws);
        histogram.record_many(Micros(shape.sample(rng) as u64), samples);
    }
    histogram
}

fn tally(rng: &mut ChaCha8Rng, region: RegionId, seconds: u64) -> Tally {
    let mut tally = Tally::default();
    let successes = (RATE_PER_REGION - 1) * seconds;
    (0..seconds).for_each(|_| tally.add_failure(ErrorKind::ServerError, "overloaded"));
    for count in [Count::Succeeded, Count::Good, Count::GoodFromDue, Count::CountedByUsage] {
        tally.add(count, successes);
    }
    for count in
        [Count::OutputTokens, Count::SteadyTokens, Count::StreamedTokens, Count::TextEvents]
    {
        tally.add(count, successes * OUTPUT_TOKENS);
    }
    tally.add(Count::InputTokens, successes * 500);
    let ttft_ms = 300.0 + 80.0 * f64::from(region.0);
    for (metric, median_ms, spread, count) in [
        (Metric::Ttft, ttft_ms, 0.4, successes),
        (Metric::TtftFromDue, ttft_ms + 0.5, 0.4, successes),
        (Metric::Itl, 20.0, 0.3, successes * (OUTPUT_TOKENS - 1)),
        (Metric::Tpot, 21.0, 0.1, successes),
        (Metric::E2e, ttft_ms + 4200.0, 0.2, successes),
        (Metric::E2eFromDue, ttft_ms + 4200.5, 0.2, successes),
        (Metric::SendLag, 0.5, 0.3, successes + seconds),
    ] {
        tally.latencies[metric] = latencies(rng, median_ms, spread, count);
    }
    tally.add(Count::BusyMicros, tally.latencies[Metric::E2e].exact().unwrap_or_default().sum.0);
    tally
}

fn frame(member: &MemberLog, time: Span, tally: Tally, record_count: u64) -> AcceptedFrame {
    let lane = Lane {
        endpoint: EndpointId(0),
        region: RegionId::from_index(member.id.index() % REGIONS.len()),
    };
    let (cell, second) = (Cell { lane, ..Cell::default() }, time.from.whole_secs());
    let (sent, output_tokens) = (tally.sent(), tally.counts[Count::OutputTokens]);
    let busy = Micros(tally.counts[Count::BusyMicros]);
    let flow = Flow { due: sent, sent, output_tokens, steady_tokens: output_tokens, busy };
    let record = |index| proto::Record {
        cell: Some(cell.into()),
        index: second * RATE_PER_REGION + index,
        due_us: time.from.0 + time.length().0 * index / record_count,
        send_lag_us: 500,
        ttft_us: Some(250_000 + index * 7919 % 200_000),
        tpot_us: Some(21_000),
        e2e_us: Some(4_400_000 + (second + index) * 7919 % 900_000),
        input_tokens: 500,
        output_tokens: OUTPUT_TOKENS,
        asked_output_tokens: OUTPUT_TOKENS as u32,
        good: true,
        status: Some(200),
        finish_reason: Some("length".into()),
        weight: (sent / record_count) as u32,
        ..proto::Record::default()
    };
    let records: Vec<_> = (0..record_count).map(record).collect();
    let totals = Totals { tally, active: Some(time), ..Totals::default() };
    let results = Results {
        pieces: [(PieceKey { second, cell, ..PieceKey::default() }, totals)].into(),
        flows: [((second, lane), flow)].into(),
    };
    let frame = proto::Frame {
        results: Some((&results).into()),
        slowest: records.iter().max_by_key(|record| record.e2e_us).into_iter().cloned().collect(),
        records: proto::Records { records }.encode_to_vec().into(),
        record_count: record_count as u32,
        ..proto::Frame::default()
    };
    AcceptedFrame { worker: member.name.clone(), frame, results }
}

fn spec_and_log() -> (RunSpec, RunLog) {
    let rate = (RATE_PER_REGION * REGIONS.len() as u64) as f64;
    let shape = Shape {
        pacing: Pacing::Arrivals { process: Arrivals::Poisson, max_in_flight: None },
        stages: vec![Stage::level("soak", rate, Some(Micros::from_secs(WEEK)))],
        requests: None,
    };
    let (url, model) = ("http://127.0.0.1:8000/v1".into(), "simulated".into());
    let default_target = Target { url, model, ..Target::default() };
    let plan = Plan {
        endpoints: vec![Endpoint {
            name: "simulated".into(),
            default_target,
            ..Endpoint::default()
        }],
        load: Load { shape: shape.clone(), ..Load::default() },
        requests: vec![RequestType::default()],
        ..Plan::default()
    };
    let lanes =
        RegionId::of(&REGIONS).map(|region| Lane { endpoint: EndpointId(0), region }).collect();
    let step = Step {
        id: StepId(0),
        purpose: Purpose::Load { level: None },
        shape,
        lanes,
        input_tokens: None,
        sizing: Default::default(),
        variant: Default::default(),
    };
    let step = StepLog {
        step,
        clock: StepClock::default(),
        progress: Vec::new(),
        ended: None,
        trial: None,
    };
    let log = RunLog {
        regions: REGIONS.map(String::from).into(),
        steps: vec![step],
        ..RunLog::default()
    };
    let (started, version) = (Micros::from_secs(1_700_000_000), env!("CARGO_PKG_VERSION").into());
    (RunSpec { id: RunId(1), started, version, plan, ..RunSpec::default() }, log)
}

fn write(dir: &Path) -> Result<(), Error> {
    let (spec, log) = spec_and_log();
    let mut journal = Journal::create(dir, &spec)?;
    let member = |id: MemberId| MemberLog {
        id,
        name: format!("worker-{}", id.0),
        region: REGIONS[id.index() % REGIONS.len()].into(),
        cores: 4,
        ..MemberLog::default()
    };
    let mut commit = Commit {
        log,
        members: (0..WORKERS).map(MemberId).map(member).collect(),
        ..Commit::default()
    };
    let (mut rng, mut tallies) = (ChaCha8Rng::seed_from_u64(1), BTreeMap::new());
    let (mut second, mut turn) = (0, 0);
    while second < WEEK {
        let length = frame_length(second);
        let time =
            Span { from: Micros::from_secs(second), until: Micros::from_secs(second + length) };
        let records =
            (records_kept_by(second + length) - records_kept_by(second)) / REGIONS.len() as u64;
        commit.frames.clear();
        for region in RegionId::of(&REGIONS) {
            // A region's workers take turns to report its whole load.
            let members = commit.members[region.index()..].iter().step_by(REGIONS.len());
            let member = members.cycle().nth(turn).expect("every region has workers");
            let drawn = tallies.entry((region, length));
            let drawn = drawn.or_insert_with(|| tally(&mut rng, region, length));
            commit.frames.push(frame(member, time, drawn.clone(), records));
        }
        commit.log.now = time.until;
        journal.commit(&commit)?;
        (second, turn) = (second + length, turn + 1);
    }
    commit.frames.clear();
    commit.log.steps[0].ended = Some(commit.log.now);
    commit.log.stop = Some(Stop { reason: StopReason::Completed, detail: String::new() });
    commit.log.ended = true;
    journal.commit(&commit)?;
    journal.close()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: week DIR")?);
    let started = Instant::now();
    write(&dir)?;
    let megabytes = dir.join("journal.sqlite").metadata()?.len() as f64 / 1e6;
    println!("wrote {megabytes:.0} MB in {:.1?}", started.elapsed());

    let started = Instant::now();
    let reader = Reader::open(&dir)?;
    let intervals = reader.contents()?.timeline.len();
    let mut records = 0_u64;
    reader.for_each_record(|_, _| {
        records += 1;
        Ok(())
    })?;
    println!("read {intervals} intervals and {records} records in {:.1?}", started.elapsed());
    Ok(())
}
