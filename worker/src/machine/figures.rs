//! What one reply means: its tokens, its latencies, and whether it was good.

use common::plan::Slo;
use common::{Count, Ending, Metric, Micros, Reply, Usage, ratio};

use super::speed::StreamedText;

/// A reply, and what only the sender knows about it.
#[derive(Default)]
pub struct Observation {
    pub reply: Reply,
    /// A tokenizer's count of the prompt and the reply, where the server gave none.
    pub tokenized: Option<Usage>,
    /// Roughly the prompt's tokens, erring low.
    pub prompt_tokens: u64,
    pub check_failed: bool,
    /// The only check that failed was for the expected answer.
    pub wrong_answer: bool,
    /// This process stood still while the request ran, so its times are not the endpoint's.
    pub frozen: bool,
    pub round_trip: Option<Micros>,
    /// The trace id and span id that it was sent with.
    pub trace: Option<[u8; 24]>,
    /// The prompt, if spans are to hold content.
    pub prompt_text: Option<String>,
}

pub fn succeeded(reply: &Reply) -> bool {
    !matches!(reply.ending, Ending::Cancelled | Ending::Failed(_))
}

/// Some servers send a usage of zeros with a reply that plainly has tokens.
pub fn credible_usage(reply: &Reply) -> Option<Usage> {
    reply.usage.filter(|usage| usage.output > 0 || reply.text_times.is_empty())
}

#[derive(Debug, PartialEq)]
pub struct Figures {
    pub usage: Usage,
    pub counted_by: Count,
    /// The output tokens that came as text events.
    pub streamed_tokens: u64,
    pub ttft: Option<Micros>,
    pub first_answer: Option<Micros>,
    pub tpot: Option<Micros>,
    pub e2e: Micros,
    pub is_buffered: bool,
    /// Where the model's speed could not be seen, the most that its TPOT can have been.
    pub tpot_at_most: Option<Micros>,
}

impl Figures {
    /// `output_limit` is the most tokens that the request asked for.
    pub fn of(observation: &Observation, output_limit: u64) -> Self {
        let reply = &observation.reply;
        let events = reply.text_times.len() as u64;
        let (usage, counted_by) = match (credible_usage(reply), observation.tokenized) {
            // An application may count only its output.
            (Some(usage), tokenized) if usage.input == 0 => {
                let input = tokenized.map_or(observation.prompt_tokens, |counted| counted.input);
                (Usage { input, ..usage }, Count::CountedByUsage)
            }
            (Some(usage), _) => (usage, Count::CountedByUsage),
            (None, Some(usage)) => (usage, Count::CountedByTokenizer),
            (None, None) => {
                let input = if events > 0 { observation.prompt_tokens } else { 0 };
                // A reply that says it reached its limit did, however many tokens an event held.
                let output = if reply.ending == Ending::Truncated {
                    output_limit.max(events)
                } else {
                    events
                };
                (Usage { input, output, ..Usage::default() }, Count::CountedByEvents)
            }
        };
        let ttft = reply.text_times.first().copied().filter(|_| reply.streamed);
        let first_answer = reply.first_answer.filter(|_| reply.streamed);
        let text = StreamedText::of(reply, usage);
        Self {
            usage,
            counted_by,
            streamed_tokens: text.tokens,
            ttft,
            first_answer,
            tpot: text.tpot(),
            e2e: reply.end,
            is_buffered: text.is_buffered(),
            tpot_at_most: text.tpot_at_most(),
        }
    }

    /// Whether a request that we hung up on had already missed a limit.
    pub fn was_late(&self, slo: &Slo) -> bool {
        slo.per_request().any(|objective| match objective.metric {
            Metric::Ttft => {
                self.ttft.map_or(self.e2e >= objective.limit, |it| it > objective.limit)
            }
            Metric::FirstAnswer => {
                self.first_answer.map_or(self.e2e >= objective.limit, |it| it > objective.limit)
            }
            Metric::E2e => self.e2e >= objective.limit,
            _ => false,
        })
    }

    /// Whether it meets every latency limit at once, had it been sent `lag` later than it was.
    pub fn meets(&self, slo: &Slo, reply: &Reply, lag: Micros) -> bool {
        slo.per_request().all(|objective| match objective.metric {
            Metric::Ttft => self.ttft.unwrap_or(self.e2e) + lag <= objective.limit,
            // It reasoned until its tokens ran out.
            Metric::FirstAnswer if self.ttft.is_some() && self.first_answer.is_none() => false,
            Metric::FirstAnswer => self.first_answer.unwrap_or(self.e2e) + lag <= objective.limit,
            Metric::Tpot => self.tpot.is_none_or(|tpot| tpot <= objective.limit),
            Metric::Itl => {
                let count = gaps(reply).len() as u64;
                let within = gaps(reply).filter(|&gap| gap <= objective.limit).count() as u64;
                count == 0 || within >= objective.percentile.rank_among(count)
            }
            _ => self.e2e + lag <= objective.limit,
        })
    }

    /// The share of the reply that had arrived before `time`, by its events.
    pub fn arrived_before(&self, reply: &Reply, time: Micros) -> f64 {
        match reply.text_times.len() {
            0 => f64::from(self.e2e < time),
            events => {
                reply.text_times.partition_point(|&event| event < time) as f64 / events as f64
            }
        }
    }

    /// The share of the request's work that was done before `time`. A closed loop's users may move
    /// in lockstep, so their wait counts evenly. An open loop's may be a queue, where nothing is done.
    pub fn done_before(&self, reply: &Reply, time: Micros, is_closed_loop: bool) -> f64 {
        let wait = self.ttft.filter(|_| !self.is_buffered).unwrap_or(self.e2e);
        let share_of = |part: Micros| {
            if is_closed_loop { ratio(part.0, self.e2e.0).unwrap_or(0.0) } else { 0.0 }
        };
        share_of(time.min(wait)) + (1.0 - share_of(wait)) * self.arrived_before(reply, time)
    }
}

/// The ITL samples.
pub fn gaps(reply: &Reply) -> impl ExactSizeIterator<Item = Micros> + '_ {
    let times = if reply.streamed { &reply.text_times[..] } else { &[] };
    times.windows(2).map(|pair| pair[1] - pair[0])
}

#[cfg(test)]
mod tests {
    use common::plan::LatencyLimit;
    use common::{Histogram, Share};

    use super::*;

    fn stream(times_ms: impl IntoIterator<Item = u64>, output: u64) -> Observation {
        let text_times: Vec<_> = times_ms.into_iter().map(Micros::from_millis).collect();
        let reply = Reply {
            streamed: true,
            first_answer: text_times.first().copied(),
            end: *text_times.last().unwrap(),
            text_times,
            usage: Some(Usage { input: 12, output, ..Usage::default() }),
            ..Reply::default()
        };
        Observation { reply, ..Observation::default() }
    }

    fn itl(observation: &Observation) -> Histogram {
        let mut histogram = Histogram::default();
        gaps(&observation.reply).for_each(|gap| histogram.record(gap));
        histogram
    }

    fn ms(millis: u64) -> Option<Micros> {
        Some(Micros::from_millis(millis))
    }

    #[test]
    fn the_worked_values_come_out() {
        let four = stream([900, 945, 1000, 1060], 4);
        assert_eq!(
            (Figures::of(&four, 0).ttft, Some(Figures::of(&four, 0).e2e)),
            (ms(900), ms(1060))
        );
        assert_eq!(format!("{:.1}", itl(&four).mean_ms().unwrap()), "53.3");

        let long = Figures::of(&stream((0..200).map(|token| 400 + 25 * token), 200), 0);
        assert_eq!((Some(long.e2e), long.tpot), (ms(5375), ms(25)));

        assert_eq!(Figures::of(&stream([1200, 3000, 5200], 101), 0).tpot, ms(40));
    }

    #[test]
    fn tpot_uses_the_tokens_that_came_and_itl_the_events() {
        assert_eq!(Figures::of(&stream((0..11).map(|token| 100 + 20 * token), 11), 0).tpot, ms(20));
        let chunked = stream((0..11).map(|chunk| 100 + 40 * chunk), 41);
        assert_eq!((Figures::of(&chunked, 0).tpot, itl(&chunked).mean_ms()), (ms(10), Some(40.0)));
        let slow_start = itl(&stream((0..11).map(|token| 1000 + 10 * token), 11));
        assert_eq!((slow_start.count(), slow_start.mean_ms()), (10, Some(10.0)));
    }

    #[test]
    fn hidden_reasoning_does_not_flatter_tpot() {
        let mut hidden = stream((0..11).map(|token| 5000 + 20 * token), 511);
        hidden.reply.usage.as_mut().unwrap().reasoning = 500;
        assert_eq!(Figures::of(&hidden, 0).tpot, ms(20));
    }

    #[test]
    fn an_unstreamed_reply_has_no_ttft_and_its_e2e_stands_in() {
        let mut whole = stream([300], 20);
        whole.reply.streamed = false;
        let figures = Figures::of(&whole, 0);
        assert_eq!((figures.ttft, figures.tpot), (None, None));
        let limit = LatencyLimit {
            metric: Metric::Ttft,
            percentile: Share::P95,
            limit: Micros::from_millis(299),
        };
        assert!(!figures.meets(
            &Slo { latencies: vec![limit], ..Slo::default() },
            &whole.reply,
            Micros::ZERO
        ));
    }

    #[test]
    fn a_request_meets_itl_if_the_stated_share_of_its_gaps_does() {
        let one_stall_in_ten = stream((0..10).map(|token| 10 * token).chain([500]), 11);
        let meets = |percentile| {
            let limit =
                LatencyLimit { metric: Metric::Itl, percentile, limit: Micros::from_millis(20) };
            let slo = Slo { latencies: vec![limit], ..Slo::default() };
            Figures::of(&one_stall_in_ten, 0).meets(&slo, &one_stall_in_ten.reply, Micros::ZERO)
        };
        assert_eq!((meets(Share::P90), meets(Share::P95)), (true, false));
    }

    #[test]
    fn a_usage_of_zeros_gives_way_to_counting_events() {
        let figures = Figures::of(&stream([10, 20, 30], 0), 0);
        assert_eq!((figures.usage.output, figures.counted_by), (3, Count::CountedByEvents));
    }
}
