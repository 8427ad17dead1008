//! Per-request records, and the choice of which are kept and which get a span.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use common::{Ending, EndpointId, Micros};
use proto::record::Outcome;
use proto::{Frame, Message, Record, Traced};

use super::figures::gaps;
use super::job::Claimed;
use super::recorder::Ended;

/// The key of `Records.records`: field 1, with a length.
const RECORDS_FIELD_KEY: u8 = 0x0a;
const BYTES_WORTH_A_FRAME: usize = 4 << 20;
/// Only a long outage gets this far. Later records then stand for the ones passed over, and
/// requests get no span.
const MAX_BYTES: usize = 16 << 20;
const SLOWEST_KEPT: usize = 20;
const MAX_SPAN_TEXT_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Records {
    pub one_in: u32,
    pub event_times: bool,
    pub spans: SpanBudget,
    encoded: Vec<u8>,
    count: u32,
    passed_over: u32,
    /// For each endpoint, the longest E2Es so far.
    longest: BTreeMap<EndpointId, BinaryHeap<Reverse<Micros>>>,
    slowest: Vec<Record>,
    traced: Vec<Traced>,
    traced_bytes: usize,
}

/// A bucket that holds two seconds' spans. Ordinary requests draw only on its upper half, which
/// leaves the rest for those that fail, miss an SLO or are among the slowest.
#[derive(Default)]
pub struct SpanBudget {
    pub per_s: f64,
    drawn: f64,
    updated: Micros,
}

impl SpanBudget {
    fn draw(&mut self, now: Micros, depth: f64) -> bool {
        self.drawn = (self.drawn - (now - self.updated).as_secs_f64() * self.per_s).max(0.0);
        self.updated = self.updated.max(now);
        let granted = self.per_s > 0.0 && self.drawn + 1.0 <= depth * self.per_s.max(1.0);
        self.drawn += f64::from(u8::from(granted));
        granted
    }

    pub fn draw_ordinary(&mut self, now: Micros) -> bool {
        self.draw(now, 1.0)
    }
}

impl Records {
    pub fn is_large(&self) -> bool {
        self.encoded.len() + self.traced_bytes > BYTES_WORTH_A_FRAME
    }

    pub fn move_into(&mut self, frame: &mut Frame) {
        self.trim_slowest();
        frame.records = std::mem::take(&mut self.encoded).into();
        frame.record_count = std::mem::take(&mut self.count);
        frame.slowest = std::mem::take(&mut self.slowest);
        frame.traced = std::mem::take(&mut self.traced);
        self.traced_bytes = 0;
    }

    pub fn add_skipped(&mut self, claimed: &Claimed) {
        self.keep(Record { outcome: Outcome::Skipped.into(), ..asked(claimed) });
    }

    pub fn add(&mut self, now: Micros, ended: &Ended, good: bool) {
        let (claimed, observation) = (ended.claimed(), ended.observation);
        let measured = claimed.step().is_measured(claimed.cell().stage);
        let slow = measured
            && ended.is_timed_success()
            && self.is_among_slowest(claimed.endpoint, ended.figures.e2e);
        let notable = slow || !(good || ended.reply().ending == Ending::Cancelled);
        let has_span = claimed.may_have_span
            && self.traced_bytes < MAX_BYTES
            && (ended.flight.sampled || (notable && self.spans.draw(now, 2.0)));
        let trace = observation.trace.filter(|_| has_span);
        let mut record = Record { good, trace: trace.map(Vec::from), ..describe(ended) };
        if trace.is_some() {
            let cut = |text: &str| text[..text.floor_char_boundary(MAX_SPAN_TEXT_BYTES)].to_owned();
            let prompt = observation.prompt_text.as_deref().map(cut);
            let reply = prompt.is_some().then(|| cut(&ended.reply().answer));
            let traced = Traced { record: Some(record.clone()), prompt, reply };
            self.traced_bytes += traced.encoded_len();
            self.traced.push(traced);
        }
        if slow {
            self.slowest.push(record.clone());
            if self.slowest.len() > 4 * SLOWEST_KEPT * self.longest.len() {
                self.trim_slowest();
            }
        }
        if self.event_times {
            let times = ended.reply().text_times.iter();
            record.event_gaps_us = times
                .scan(Micros::ZERO, |last, &time| Some((time - std::mem::replace(last, time)).0))
                .collect();
        }
        self.keep(record);
    }

    fn is_among_slowest(&mut self, endpoint: EndpointId, e2e: Micros) -> bool {
        let longest = self.longest.entry(endpoint).or_default();
        if longest.len() == SLOWEST_KEPT {
            if longest.peek().is_some_and(|Reverse(least)| e2e <= *least) {
                return false;
            }
            longest.pop();
        }
        longest.push(Reverse(e2e));
        true
    }

    fn trim_slowest(&mut self) {
        self.slowest.retain(|record| {
            let least =
                record.cell.and_then(|cell| self.longest.get(&EndpointId(cell.endpoint))?.peek());
            least.is_some_and(|Reverse(least)| record.e2e_us() >= least.0)
        });
    }

    fn keep(&mut self, record: Record) {
        self.passed_over += 1;
        if self.passed_over >= self.one_in && self.encoded.len() < MAX_BYTES {
            let record = Record { weight: std::mem::take(&mut self.passed_over), ..record };
            self.encoded.push(RECORDS_FIELD_KEY);
            record.encode_length_delimited(&mut self.encoded).expect("a Vec takes any length");
            self.count += 1;
        }
    }
}

fn asked(claimed: &Claimed) -> Record {
    let turn = claimed.current_turn();
    Record {
        cell: Some(claimed.cell().into()),
        index: claimed.job.index,
        turn: claimed.turn as u32,
        due_us: claimed.due_in_run_time().0,
        asked_input_tokens: turn.generated_tokens(),
        asked_output_tokens: claimed.output_tokens(),
        recorded_session: claimed.job.name.clone(),
        weight: 1,
        ..Record::default()
    }
}

fn describe(ended: &Ended) -> Record {
    let (reply, figures) = (ended.reply(), &ended.figures);
    let timed =
        |time: Option<Micros>| time.filter(|_| !ended.observation.frozen).map(|time| time.0);
    let outcome = match reply.ending {
        Ending::Failed(_) if reply.local_shortage => Outcome::Skipped,
        Ending::Failed(_) => Outcome::Failed,
        Ending::Cancelled => Outcome::Cancelled,
        _ => Outcome::Succeeded,
    };
    Record {
        outcome: outcome.into(),
        due_us: (ended.flight.sent - ended.flight.send_lag).0,
        send_lag_us: ended.flight.send_lag.0,
        ttft_us: timed(figures.ttft),
        first_answer_us: timed(figures.first_answer),
        tpot_us: timed(figures.tpot),
        e2e_us: timed(Some(figures.e2e)),
        after_text_us: reply.text_times.last().map_or(0, |&last| (reply.end - last).0),
        longest_gap_us: timed(gaps(reply).max()),
        connect_us: timed(reply.connect),
        input_tokens: figures.usage.input,
        output_tokens: figures.usage.output,
        cached_tokens: figures.usage.cached,
        reasoning_tokens: figures.usage.reasoning,
        cost_picodollars: ended.cost.map(|cost| cost.0),
        retries: ended.flight.retries,
        tool_calls: reply.tool_calls.len() as u32,
        status: reply.status.map(u32::from),
        error_kind: reply.failure().map(|failure| failure.kind.to_string()),
        error_message: reply.failure().map(|failure| failure.message.clone()),
        finish_reason: reply.finish_reason.clone(),
        backend: reply.backend.clone(),
        reuse: ended.cache.reuse.as_ref().map(Into::into),
        shared_start: ended.cache.shared_start.as_ref().map(Into::into),
        server_queue_us: reply.server_times.queue.map(|time| time.0),
        context_tokens: ended.place().1,
        ..asked(ended.claimed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampled_records_carry_the_weight_of_those_passed_over() {
        let mut records = Records { one_in: 4, ..Records::default() };
        (0..12).for_each(|index| records.keep(Record { index, ..Record::default() }));
        let mut frame = Frame::default();
        records.move_into(&mut frame);
        let kept = proto::Records::decode(frame.records).unwrap().records;
        assert_eq!(
            kept.iter().map(|record| (record.index, record.weight)).collect::<Vec<_>>(),
            [(3, 4), (7, 4), (11, 4)]
        );
    }

    #[test]
    fn notable_requests_get_spans_first_and_the_rate_stays_bounded() {
        let mut budget = SpanBudget { per_s: 10.0, ..SpanBudget::default() };
        let (mut ordinary, mut notable) = (0, 0);
        for millis in 0..10_000 {
            ordinary += u32::from(budget.draw_ordinary(Micros::from_millis(millis)));
            notable +=
                u32::from(millis % 200 == 0 && budget.draw(Micros::from_millis(millis), 2.0));
        }
        assert_eq!(notable, 50);
        assert!((50..=70).contains(&ordinary), "{ordinary}");
    }
}
