//! How fast a model generated a reply, as far as its stream shows that.

use common::{Micros, Reply, Usage};

/// A gap is none of the model's if it is under this, and `PACE_OVER_TINY_GAP` times shorter than
/// the reply's mean pace from the send.
const TINY_GAP: Micros = Micros::from_millis(3);
const PACE_OVER_TINY_GAP: u64 = 40;
/// A stream is buffered if this many tokens come at once, on average. Speculative decoding gives fewer.
const BUFFERED_EVENTS: usize = 6;
/// Reasoning with this many times the answer's tokens to an event was only summarized.
const SUMMARIZED: u64 = 3;

/// The events of a reply that carried its tokens as they were generated.
pub struct StreamedText<'a> {
    reply: &'a Reply,
    times: &'a [Micros],
    pub tokens: u64,
}

impl<'a> StreamedText<'a> {
    /// Reasoning that was hidden, or only summarized, is left out with the events before the answer.
    pub fn of(reply: &'a Reply, usage: Usage) -> Self {
        let times = if reply.streamed { &reply.text_times[..] } else { &[] };
        let (before, answer) =
            times.split_at(times.partition_point(|&time| Some(time) < reply.first_answer));
        let answer_tokens = usage.output.saturating_sub(usage.reasoning);
        let is_hidden = reply.first_answer.is_some()
            && usage.reasoning.saturating_mul(answer.len() as u64)
                > answer_tokens.saturating_mul(SUMMARIZED * before.len() as u64);
        let (times, tokens) =
            if is_hidden { (answer, answer_tokens) } else { (times, usage.output) };
        Self { reply, times, tokens }
    }

    /// The tokens of the first event, and of any that came together with it, were generated before
    /// it came, so they are left out. Where events carry several, its share of the text says how
    /// many it had.
    pub fn tpot(&self) -> Option<Micros> {
        let [_, .., last] = *self.times else { return None };
        let Reply { first_text_bytes, text_bytes, text_times, .. } = self.reply;
        let events = self.times.len() as u64;
        let in_first = match self.tokens >= events + events / 2
            && self.times.len() == text_times.len()
        {
            true => (self.tokens as f64 * *first_text_bytes as f64 / (*text_bytes).max(1) as f64)
                .round() as u64,
            false => 1,
        };
        let later = self.tokens.checked_sub(in_first.max(1)).filter(|&later| later > 0)?;
        let from = self.real_gaps().next().unwrap_or(0);
        let gaps = (events - 1) as f64;
        let timed_tokens = later as f64 * (gaps - from as f64) / gaps;
        Some(Micros(((last - self.times[from]).0 as f64 / timed_tokens).round() as u64))
    }

    /// The index of each event after which the stream waited for the model.
    fn real_gaps(&self) -> impl Iterator<Item = usize> {
        let events = self.times.len().max(1) as u64;
        let tiny = TINY_GAP.min(Micros(self.reply.end.0 / PACE_OVER_TINY_GAP / events));
        let gaps = self.times.windows(2).map(|pair| pair[1] - pair[0]);
        gaps.enumerate().filter_map(move |(index, gap)| (gap > tiny).then_some(index))
    }

    pub fn is_buffered(&self) -> bool {
        let events = self.times.len();
        let lumps = 1 + self.real_gaps().count();
        let is_all_at_once = lumps == 1 && events > 0 && self.tokens >= BUFFERED_EVENTS as u64;
        is_all_at_once || events >= BUFFERED_EVENTS * lumps
    }

    /// `None` if the speed could be seen.
    pub fn tpot_at_most(&self) -> Option<Micros> {
        if self.is_buffered() {
            return Some(Micros(self.reply.end.0 / self.tokens.saturating_sub(1).max(1)));
        }
        // No token is shorter than a byte, so some of these were never sent.
        let has_hidden_tokens = (1..self.tokens).contains(&self.reply.text_bytes);
        let [first, .., last] = *self.times else { return None };
        has_hidden_tokens.then(|| Micros((last - first).0 / (self.times.len() as u64 - 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event is when it came in milliseconds, and its tokens of four bytes.
    fn reply(events: impl IntoIterator<Item = (u64, u64)>) -> (Reply, Usage) {
        let (times, tokens): (Vec<_>, Vec<_>) =
            events.into_iter().map(|(ms, n)| (Micros::from_millis(ms), n)).unzip();
        let output = tokens.iter().sum();
        let reply = Reply {
            streamed: true,
            first_answer: Some(times[0]),
            end: times[times.len() - 1],
            text_times: times,
            first_text_bytes: 4 * tokens[0],
            text_bytes: 4 * output,
            ..Reply::default()
        };
        (reply, Usage { output, ..Usage::default() })
    }

    fn speed((reply, usage): &(Reply, Usage)) -> (Option<f64>, Option<f64>) {
        let text = StreamedText::of(reply, *usage);
        (text.tpot().map(Micros::as_millis_f64), text.tpot_at_most().map(Micros::as_millis_f64))
    }

    #[test]
    fn the_tokens_of_the_first_event_are_not_in_tpot() {
        assert_eq!(speed(&reply([(400, 20), (800, 20), (1200, 20)])), (Some(20.0), None));
        assert_eq!(speed(&reply([(200, 1), (300, 4), (400, 4)])), (Some(25.0), None));
    }

    #[test]
    fn nor_are_those_that_a_gateway_held_back_and_sent_with_it() {
        let held_at_first = (0..16).map(|n| (100 + 50 * n.max(11), 1));
        assert_eq!(speed(&reply(held_at_first)), (Some(50.0), None));
        let in_fives = (0..15).map(|n| (300 + n / 5 * 250, 2));
        assert_eq!(speed(&reply(in_fives)), (Some(25.0), None));
    }

    #[test]
    fn a_stream_held_to_its_end_or_flushed_in_lumps_is_buffered() {
        assert_eq!(speed(&reply((0..21).map(|n| (1980 + n, 1)))), (Some(1.0), Some(100.0)));
        assert_eq!(speed(&reply((0..51).map(|n| (1250 + n / 25 * 625, 1)))).1, Some(50.0));
        assert_eq!(speed(&reply([(1000, 21)])), (None, Some(50.0)));
    }

    #[test]
    fn a_fast_model_and_speculative_decoding_are_not() {
        assert_eq!(speed(&reply((0..200).map(|n| (500 + n, 1)))), (Some(1.0), None));
        assert_eq!(speed(&reply((0..60).map(|n| (500 + n / 3 * 30, 1)))).1, None);
    }

    #[test]
    fn reasoning_behind_a_summary_is_left_out() {
        let (mut summarized, _) = reply((0..21).map(|n| (2700 + 25 * n, 1)));
        summarized.first_answer = Some(summarized.text_times[1]);
        let usage = Usage { output: 120, reasoning: 100, ..Usage::default() };
        assert_eq!(speed(&(summarized, usage)), (Some(25.0), None));
    }

    #[test]
    fn more_tokens_than_bytes_leave_the_speed_unknown() {
        let (answer, _) = reply((0..20).map(|n| (2700 + 25 * n, 1)));
        assert_eq!(speed(&(answer, Usage { output: 120, ..Usage::default() })).1, Some(25.0));
    }
}
