//! Plays one reply out over time, with its fault if it has one.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::admission::Admitted;
use crate::api::{Api, EventWriter, Framing};
use crate::api_error::ApiError;
use crate::engine::{Engine, Outcome, RequestGuard};
use crate::prompts::Prompt;
use crate::reply::{Delta, Reply};
use crate::{Fault, Timings};

/// Events that are due together share a write, up to this size.
const WRITE_BYTES: usize = 32 * 1024;
/// Writes that may wait for a slow client before the model waits too.
const WRITES_AHEAD: usize = 4;
const DRIP_GAP: Duration = Duration::from_millis(50);
const ENDLESS_LINE_GAP: Duration = Duration::from_millis(1);
/// Time for what was written to leave before a reset discards it.
const RESET_GRACE: Duration = Duration::from_millis(10);

type Chunk = io::Result<Bytes>;

struct Generation {
    engine: Arc<Engine>,
    api: &'static dyn Api,
    replica: usize,
    reply: Reply,
    streamed: bool,
    fault: Option<Fault>,
    writer: EventWriter,
    client: mpsc::Sender<Chunk>,
    jitter: Option<Box<ChaCha8Rng>>,
    /// When the latest token was due. The next one is due a gap after this, not after now.
    due: Instant,
    made: u64,
    billed: u64,
    text: String,
}

/// Starts the reply, which runs until it ends or the receiver is dropped.
pub fn spawn(
    engine: Arc<Engine>,
    api: &'static dyn Api,
    admitted: Admitted,
    fault: Option<Fault>,
    guard: RequestGuard,
    arrived: Instant,
) -> mpsc::Receiver<Chunk> {
    let Admitted { reply, prompt, streamed, replica, mut batch_entry } = admitted;
    let (client, body) = mpsc::channel(WRITES_AHEAD);
    let jitter = (engine.settings.jitter > 0.0).then(|| {
        let mut random = ChaCha8Rng::seed_from_u64(engine.settings.seed);
        random.set_stream(reply.number);
        Box::new(random)
    });
    let mut generation = Generation {
        writer: EventWriter::new(api.framing()),
        client: client.clone(),
        due: arrived,
        made: 0,
        billed: 0,
        text: String::new(),
        engine,
        api,
        replica,
        reply,
        streamed,
        fault,
        jitter,
    };
    let play = async move {
        let entered = batch_entry.enter(arrived).await;
        generation.reply.times.queue = entered - arrived;
        generation.prefill(prompt, entered).await;
        let outcome = generation.decode().await;
        generation.bill();
        // Count it before the last bytes leave, so a client that has its reply finds it counted.
        batch_entry.leave(generation.due);
        guard.close(outcome);
        generation.end().await;
    };
    tokio::spawn(async move {
        tokio::select! { biased; () = client.closed() => {}, () = play => {} }
    });
    body
}

impl Generation {
    async fn prefill(&mut self, prompt: Prompt, entered: Instant) {
        let (settings, reply) = (&self.engine.settings, &mut self.reply);
        let cached = self.engine.prefill(self.replica, &prompt, reply.prompt_tokens);
        reply.cached_tokens = if settings.hide_cached_tokens { 0 } else { cached };
        let uncached = reply.prompt_tokens - cached;
        let planned = settings.ttft + settings.prefill.mul_f64(uncached as f64);
        self.reply.times.prefill = self.jittered(planned);
        self.due = entered + self.reply.times.prefill;
        if self.streamed {
            self.api.open(&mut self.writer, &self.reply);
        }
        if self.reply.timings == Timings::Header {
            sleep_until(self.due).await;
        }
        self.wait_until_due().await;
    }

    async fn decode(&mut self) -> Outcome {
        let first_due = self.due;
        let fault_at = match self.fault {
            Some(Fault::ErrorBeforeText | Fault::StallBeforeText | Fault::DripKeepalives) => 0,
            None | Some(Fault::IgnoreLimit | Fault::NoUsage | Fault::NoText) => self.reply.tokens,
            Some(_) => self.reply.tokens.min(self.engine.settings.fault_after.into()),
        };
        self.make_tokens(fault_at).await;
        match self.fault {
            Some(Fault::ErrorBeforeText | Fault::ErrorAfterText) => {
                self.write_error();
                return Outcome::Failed;
            }
            Some(Fault::Cut | Fault::Reset) => {
                self.write_unfinished();
                return Outcome::Failed;
            }
            Some(Fault::StallBeforeText | Fault::StallAfterText) => self.stall().await,
            Some(Fault::DripKeepalives) => self.repeat(self.keepalive(), DRIP_GAP).await,
            Some(Fault::DripTokens) if !self.streamed => self.repeat(" ".into(), DRIP_GAP).await,
            Some(Fault::EndlessLine) => {
                self.writer.raw(if self.is_sse() { "data: {\"text\":\"" } else { "{\"text\":\"" });
                self.repeat("x".repeat(WRITE_BYTES), ENDLESS_LINE_GAP).await;
            }
            _ => {}
        }
        self.make_tokens(self.reply.tokens).await;
        self.reply.times.decode = self.due - first_due;
        if self.streamed {
            self.api.close(&mut self.writer, &self.reply);
        } else {
            self.writer.raw(self.api.whole(&self.reply));
        }
        Outcome::Completed
    }

    async fn make_tokens(&mut self, until: u64) {
        while self.made < until {
            let size = if self.made == 0 { 1 } else { self.engine.settings.tokens_per_event.get() };
            let part_end = self.reply.span(self.reply.part_at(self.made)).end;
            let tokens = self.made..(self.made + u64::from(size)).min(until).min(part_end);
            if self.made > 0 {
                let gap = self.token_gap() * (tokens.end - tokens.start) as u32;
                if !gap.is_zero() {
                    let gap = self.jittered(gap);
                    self.due += gap;
                    self.wait_until_due().await;
                }
            }
            self.made = tokens.end;
            if self.streamed && self.reply.has_text {
                self.write_delta(tokens);
            }
            if self.writer.size() >= WRITE_BYTES {
                self.flush().await;
            }
        }
    }

    fn token_gap(&self) -> Duration {
        let settings = &self.engine.settings;
        let others = self.engine.batches[self.replica].running().saturating_sub(1);
        let gap = settings.itl + settings.itl_growth * others;
        if self.fault == Some(Fault::DripTokens) { gap.max(DRIP_GAP) } else { gap }
    }

    fn jittered(&mut self, time: Duration) -> Duration {
        let spread = self.engine.settings.jitter;
        match &mut self.jitter {
            Some(random) => time.mul_f64(1.0 + random.random_range(-spread..=spread)),
            None => time,
        }
    }

    fn write_delta(&mut self, tokens: Range<u64>) {
        let part = self.reply.part_at(tokens.start);
        let span = self.reply.span(part);
        let (opens_part, closes_part) = (tokens.start == span.start, tokens.end == span.end);
        self.text.clear();
        self.reply.write_text(&mut self.text, part, tokens);
        let quoted = &crate::api::quoted(&self.text);
        let delta = Delta { part, quoted, opens_part, closes_part };
        self.api.delta(&mut self.writer, &self.reply, &delta);
    }

    fn write_error(&mut self) {
        if self.streamed {
            self.api.fail(&mut self.writer, &ApiError::Internal);
        } else {
            self.writer.raw(self.api.error(&ApiError::Internal));
        }
    }

    fn write_unfinished(&mut self) {
        if !self.streamed {
            let whole = self.api.whole(&self.reply).to_string();
            self.writer.raw(&whole[..whole.floor_char_boundary(whole.len() / 2)]);
        }
    }

    fn is_sse(&self) -> bool {
        self.streamed && self.api.framing() != Framing::Lines
    }

    fn keepalive(&self) -> String {
        if self.is_sse() { self.api.keepalive() } else { "\n" }.into()
    }

    async fn stall(&mut self) {
        self.flush().await;
        let Some(stall) = self.engine.settings.stall else { return std::future::pending().await };
        self.due += stall;
        self.wait_until_due().await;
    }

    /// Never returns: it ends when the client leaves.
    async fn repeat(&mut self, text: String, gap: Duration) {
        loop {
            self.writer.raw(&text);
            self.flush().await;
            sleep(gap).await;
        }
    }

    async fn wait_until_due(&mut self) {
        if self.due > Instant::now() {
            self.flush().await;
            sleep_until(self.due).await;
        }
    }

    fn bill(&mut self) {
        self.engine.truth().completion_tokens += (self.made - self.billed) * self.reply.choices;
        self.billed = self.made;
    }

    async fn flush(&mut self) {
        self.bill();
        if self.writer.size() > 0 {
            // A client that has left is noticed by the task, which then drops this reply.
            let _ = self.client.send(Ok(self.writer.take())).await;
        }
    }

    async fn end(mut self) {
        self.flush().await;
        if self.fault == Some(Fault::Reset) {
            sleep(RESET_GRACE).await;
            let _ = self.client.send(Err(io::ErrorKind::ConnectionReset.into())).await;
        }
    }
}
