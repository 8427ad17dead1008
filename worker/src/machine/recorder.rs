//! Results that have not been put in a frame yet.

use common::cache::{Outline, Reuse};
use common::plan::Slo;
use common::{
    Bin, BinKey, Cell, Count, Ending, Flow, Lane, Metric, Micros, Money, PieceKey, Reply, Results,
    Span, Sum, Tally, Totals, context_bucket, turn_bucket,
};
use rustc_hash::FxHashSet;

use super::figures::{Figures, Observation, gaps, succeeded};
use super::job::{Claimed, InFlight};

/// Past this many, results stop opening new seconds, so that a frame stays small after a long outage.
const MAX_PIECES: usize = 4096;
const MAX_BACKENDS: usize = 256;

/// What a request made of the endpoint's cache. Empty unless it succeeded.
#[derive(Default)]
pub struct CacheUse {
    pub reuse: Option<Reuse>,
    pub shared_start: Option<Outline>,
    pub lost_tokens: u64,
    pub lost_money: Money,
}

/// One ended request.
pub struct Ended<'a> {
    pub flight: &'a InFlight,
    pub is_in_session: bool,
    pub slo: &'a Slo,
    pub observation: &'a Observation,
    pub figures: Figures,
    pub cache: CacheUse,
    /// Billed or estimated. `None` where tokens have no price.
    pub cost: Option<Money>,
}

impl Ended<'_> {
    pub fn claimed(&self) -> &Claimed {
        &self.flight.claimed
    }

    pub fn reply(&self) -> &Reply {
        &self.observation.reply
    }

    pub fn is_timed_success(&self) -> bool {
        succeeded(self.reply()) && !self.observation.frozen
    }

    pub fn is_good(&self, lag: Micros) -> bool {
        let passes = self.is_timed_success() && !self.observation.check_failed;
        passes && self.figures.meets(self.slo, self.reply(), lag)
    }

    pub fn place(&self) -> (usize, Option<u64>) {
        (self.claimed().turn, self.is_in_session.then(|| self.claimed().context_tokens()))
    }

    fn span(&self) -> Span {
        Span { from: self.flight.sent, until: self.flight.sent + self.figures.e2e }
    }

    fn tokens_in(&self, span: Span) -> u64 {
        let tokens = self.figures.usage.output as f64;
        let before = |time| {
            (tokens * self.figures.arrived_before(self.reply(), time - self.flight.sent)).round()
                as u64
        };
        before(span.until).saturating_sub(before(span.from))
    }

    /// What it adds to the bin in which it was due.
    fn sums(&self, good: bool) -> Bin {
        let mut bin = Bin::default();
        bin[Sum::Ended] = 1;
        bin[Sum::Failed] = self.reply().failure().is_some().into();
        bin[Sum::CostPicodollars] = self.cost.unwrap_or_default().0;
        if self.is_timed_success() {
            let Figures { ttft, tpot, e2e, .. } = self.figures;
            bin[Sum::Timed] = 1;
            bin[Sum::Slow] = (!good && !self.observation.check_failed).into();
            bin[Sum::FirstTextMicros] = ttft.unwrap_or(e2e).0;
            bin[Sum::TpotMicros] = tpot.unwrap_or_default().0;
            bin[Sum::E2eMicros] = e2e.0;
        }
        bin
    }
}

#[derive(Default)]
pub struct Recorder {
    results: Results,
    backends: FxHashSet<String>,
}

impl Recorder {
    pub fn take(&mut self) -> Results {
        std::mem::take(&mut self.results)
    }

    /// `turn` is its number, and the length of its context if it is in a session.
    fn piece(
        &mut self,
        at: Micros,
        cell: Cell,
        (turn, context_tokens): (usize, Option<u64>),
        backend: Option<&String>,
    ) -> &mut Totals {
        let pieces = &mut self.results.pieces;
        let latest = pieces.last_key_value().filter(|_| pieces.len() >= MAX_PIECES);
        let second = latest.map_or(at.whole_secs(), |(key, _)| key.second);
        let backend = backend.map(|name| {
            if !self.backends.contains(name) && self.backends.len() < MAX_BACKENDS {
                self.backends.insert(name.clone());
            }
            self.backends.get(name).map_or("other", String::as_str).to_owned()
        });
        let (turn, context) = (turn_bucket(turn as u32), context_tokens.map(context_bucket));
        pieces.entry(PieceKey { second, cell, turn, context, backend }).or_default()
    }

    /// Where a job's counts go when it has no reply.
    pub fn tally(&mut self, at: Micros, claimed: &Claimed) -> &mut Tally {
        &mut self.piece(at, claimed.cell(), (claimed.turn, None), None).tally
    }

    pub fn tally_of(&mut self, at: Micros, cell: Cell) -> &mut Tally {
        &mut self.piece(at, cell, (0, None), None).tally
    }

    fn flow(&mut self, at: Micros, lane: Lane) -> &mut Flow {
        self.results.flows.entry((at.whole_secs(), lane)).or_default()
    }

    pub fn skip(&mut self, claimed: &Claimed, why: Count) {
        let due = claimed.due_in_run_time();
        self.tally(due, claimed).add(why, 1);
        self.flow(due, claimed.cell().lane).due += 1;
    }

    /// Gives back the tally that the request went into.
    pub fn record(&mut self, ended: &Ended, good: bool) -> &mut Tally {
        let (claimed, cell, span) = (ended.claimed(), ended.claimed().cell(), ended.span());
        if claimed.step().is_load() {
            self.record_flow(ended, cell);
            if !claimed.is_priming() {
                self.record_work(ended, cell);
            }
        }
        let totals = self.piece(span.until, cell, ended.place(), ended.reply().backend.as_ref());
        totals.cover(span);
        if claimed.step().is_load() && !claimed.is_priming() {
            let due = claimed.due - claimed.current.stage_starts[cell.stage.index()];
            totals.series.add(BinKey::at(cell.stage, due), &ended.sums(good));
        }
        let tally = &mut totals.tally;
        count_outcome(tally, ended);
        if succeeded(ended.reply()) {
            count_success(tally, ended);
        }
        if ended.is_timed_success() {
            record_latencies(tally, ended);
        }
        tally.add(Count::Good, good.into());
        tally.add(
            Count::GoodFromDue,
            (good && (claimed.is_closed_loop() || ended.is_good(ended.flight.send_lag))).into(),
        );
        tally
    }

    fn record_flow(&mut self, ended: &Ended, cell: Cell) {
        let span = ended.span();
        self.flow(ended.flight.sent - ended.flight.send_lag, cell.lane).due += 1;
        self.flow(ended.flight.sent, cell.lane).sent += 1;
        let counts_tokens = succeeded(ended.reply());
        for second in span.from.whole_secs()..=span.until.whole_secs() {
            let second =
                Span { from: Micros::from_secs(second), until: Micros::from_secs(second + 1) };
            self.flow(second.from, cell.lane).merge(&Flow {
                busy: span.overlap(second).length(),
                output_tokens: if counts_tokens { ended.tokens_in(second) } else { 0 },
                ..Flow::default()
            });
        }
    }

    /// Credits a success to each stage under whose full load some of it was done.
    fn record_work(&mut self, ended: &Ended, cell: Cell) {
        let (claimed, reply) = (ended.claimed(), ended.reply());
        let active = Span { until: ended.span().until + Micros(1), ..ended.span() };
        let spans = &claimed.current.steady;
        let spans = &spans[spans.partition_point(|steady| steady.span.until <= active.from)..];
        let spans =
            spans.iter().take_while(|steady| succeeded(reply) && steady.span.from < active.until);
        // A request from a heavier stage that runs on into a lighter one is left out of that
        // stage's steady rate.
        let stages = &claimed.step().shape.stages;
        let own_level = match claimed.slot.filter(|_| claimed.is_closed_loop()) {
            Some(user) => f64::from(user + 1),
            None => stages[cell.stage].from.max(stages[cell.stage].to),
        };
        let done_by =
            |time| ended.figures.done_before(reply, time - active.from, claimed.is_closed_loop());
        for steady in spans.filter(|steady| own_level <= stages[steady.stage].to.ceil()) {
            let cell = Cell { stage: steady.stage, ..cell };
            let piece = self.piece(ended.span().until, cell, ended.place(), reply.backend.as_ref());
            piece.series.add_work(
                steady,
                active,
                [1.0, ended.figures.usage.output as f64],
                done_by,
            );
        }
    }
}

fn count_outcome(tally: &mut Tally, ended: &Ended) {
    let (reply, usage) = (ended.reply(), ended.figures.usage);
    match &reply.ending {
        // A frozen worker lets its own timeouts and connections lapse, so the fault may be ours.
        Ending::Failed(_) if ended.observation.frozen => tally.add(Count::Unknown, 1),
        Ending::Failed(_) if reply.local_shortage => tally.add(Count::SkippedInOutage, 1),
        Ending::Failed(failure) => tally.add_failure(failure.kind, &failure.message),
        Ending::Cancelled => tally.add(Count::Cancelled, 1),
        Ending::Stopped | Ending::Truncated | Ending::Filtered => tally.add(Count::Succeeded, 1),
        Ending::Unconfirmed => {
            tally.add(Count::Succeeded, 1);
            tally.add(Count::UnconfirmedEnd, 1);
            if let Some(reason) = &reply.finish_reason {
                tally.note_unknown_finish_reason(reason);
            }
        }
    }
    if !succeeded(reply) {
        tally.add(Count::WastedInputTokens, usage.input);
        tally.add(Count::WastedOutputTokens, usage.output);
    }
    if reply.ending == Ending::Cancelled && ended.claimed().cancels() && !ended.flight.is_cut_short
    {
        record_hang_up(tally, ended);
    }
    tally.add(Count::LaterTurns, (ended.claimed().turn > 0).into());
    if ended.claimed().is_priming() {
        tally.latencies[Metric::Primed]
            .record(ended.claimed().current.clock().offset(ended.span().until));
    }
    tally.add(
        Count::RateLimitInUse,
        reply.quota.tightest.is_some_and(|(_, left)| left < 0.9).into(),
    );
    tally.add(Count::BusyMicros, reply.end.0);
    tally.add(Count::HeldBack, reply.held_back.into());
    tally.add(Count::RefusedStream, (reply.refused_tries > 0).into());
    tally
        .add(Count::NearRateLimit, reply.quota.tightest.is_some_and(|(_, left)| left < 0.1).into());
    tally.latencies[Metric::SendLag].record(ended.flight.send_lag);
    if let Some(round_trip) = ended.observation.round_trip {
        tally.latencies[Metric::RoundTrip].record(round_trip);
    }
}

/// A user who hangs up has waited at least this long, which may already be too long.
fn record_hang_up(tally: &mut Tally, ended: &Ended) {
    let figures = &ended.figures;
    match figures.ttft {
        Some(ttft) => tally.latencies[Metric::CancelledTtft].record(ttft),
        None => tally.latencies[Metric::CancelledWait].record(figures.e2e),
    }
    tally.latencies[Metric::CancelledE2e].record(figures.e2e);
    tally.add(Count::CancelledLate, figures.was_late(ended.slo).into());
}

fn count_success(tally: &mut Tally, ended: &Ended) {
    let (observation, reply, figures) = (ended.observation, ended.reply(), &ended.figures);
    let usage = figures.usage;
    let generates = ended.flight.quote.bound.output > 0;
    let prompt_cut =
        observation.prompt_tokens >= 100 && usage.input * 10 < observation.prompt_tokens * 9;
    for (count, amount) in [
        (figures.counted_by, 1),
        (Count::InputTokens, usage.input),
        (Count::OutputTokens, usage.output),
        (Count::CachedTokens, usage.cached),
        (Count::CacheWriteTokens, usage.cache_write),
        (Count::CacheJudged, 1),
        (Count::SharedStart, ended.cache.shared_start.is_some().into()),
        (Count::CacheLostTokens, ended.cache.lost_tokens),
        (Count::CacheLostPicodollars, ended.cache.lost_money.0),
        (Count::ReasoningTokens, usage.reasoning),
        (Count::Untimed, observation.frozen.into()),
        (Count::Truncated, (reply.ending == Ending::Truncated).into()),
        (Count::Filtered, (reply.ending == Ending::Filtered).into()),
        (Count::NoText, (generates && reply.text_times.is_empty()).into()),
        (Count::PromptCut, (prompt_cut && usage.input > 0).into()),
        (Count::CheckFailed, observation.check_failed.into()),
        (Count::WrongAnswer, observation.wrong_answer.into()),
        (Count::Buffered, figures.is_buffered.into()),
        (Count::ToolCalls, reply.tool_calls.len() as u64),
        (Count::CalledTools, (!reply.tool_calls.is_empty()).into()),
    ] {
        tally.add(count, amount);
    }
    if figures.ttft.is_some() {
        tally.add(Count::TextEvents, reply.text_times.len() as u64);
        tally.add(Count::StreamedTokens, figures.streamed_tokens);
    }
    if let Some(tokens) = ended.claimed().current_turn().generated_tokens() {
        tally.add(Count::AskedInputTokens, tokens.into());
        // One event says nothing of an unstreamed reply's length, and a tool call is meant to be short.
        let is_counted = reply.streamed || figures.counted_by != Count::CountedByEvents;
        if generates && is_counted && reply.tool_calls.is_empty() {
            let asked = u64::from(ended.claimed().output_tokens());
            tally.add(Count::AskedOutputTokens, asked);
            tally.add(Count::SyntheticOutputTokens, usage.output);
            tally.add(Count::Short, (usage.output.saturating_mul(2) < asked).into());
        }
    }
}

fn record_latencies(tally: &mut Tally, ended: &Ended) {
    let (reply, figures) = (ended.reply(), &ended.figures);
    let server = reply.server_times;
    let parts = server.prefill.map(|prefill| {
        prefill + server.queue.unwrap_or_default() + server.decode.unwrap_or_default()
    });
    let open_loop = !ended.claimed().is_closed_loop();
    for (metric, value) in [
        (Metric::Ttft, figures.ttft),
        (Metric::FirstAnswer, figures.first_answer),
        (Metric::Tpot, figures.tpot),
        (Metric::TpotAtMost, figures.tpot_at_most),
        (Metric::E2e, Some(figures.e2e)),
        (Metric::Connect, reply.connect),
        (Metric::ServerQueue, server.queue),
        (Metric::ServerPrefill, server.prefill),
        (Metric::ServerDecode, server.decode),
        (Metric::OutsideServer, server.total.or(parts).map(|inside| figures.e2e - inside)),
    ] {
        let Some(value) = value else { continue };
        tally.latencies[metric].record(value);
        if let Some(from_due) = metric.counted_from_due().filter(|_| open_loop) {
            tally.latencies[from_due].record(value + ended.flight.send_lag);
        }
    }
    let itl = &mut tally.latencies[Metric::Itl];
    gaps(reply).for_each(|gap| itl.record(gap));
}
