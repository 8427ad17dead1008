//! A modelled inference server on simulated time. It knows nothing of tokenstorm but its replies.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

use common::random::{Generator, Key};
use common::{Ending, ErrorKind, Failure, Micros, QuotaReading, QuotaUnit, Reply, Usage};
use rand::RngExt;
use rand_distr::StandardNormal;

const RATE_LIMIT_WINDOW: Micros = Micros::from_secs(60);
const REFUSAL_TIME: Micros = Micros::from_millis(5);

#[derive(Clone, Copy)]
pub struct Settings {
    /// Requests beyond these wait their turn.
    pub slots: usize,
    pub prefill_s: f64,
    pub token_s: f64,
    /// Each other request in the batch adds this share to a token's time.
    pub slowdown: f64,
    /// The σ of a lognormal factor, of mean 1, on a request's time for tokens.
    pub spread: f64,
    /// What a prefix that is not in the cache adds to the prefill.
    pub cache_miss_s: f64,
    /// In each fixed window of a minute.
    pub request_limit: Option<u32>,
    pub error_rate: f64,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub prefix: u64,
}

struct Running {
    request: Request,
    sent: Micros,
    token_s: f64,
    reply: Reply,
}

pub struct Server {
    settings: Settings,
    generator: Generator,
    requests: BTreeMap<u64, Running>,
    waiting: VecDeque<u64>,
    in_batch: usize,
    /// When each request next has a token or a refusal.
    events: BinaryHeap<Reverse<(Micros, u64)>>,
    cached: BTreeSet<u64>,
    window_end: Micros,
    in_window: u32,
}

impl Server {
    pub fn new(settings: Settings, seed: u64) -> Self {
        let mut generator = Key(seed).with(u64::MAX).generator();
        Self {
            settings,
            window_end: Micros(generator.random_range(0..RATE_LIMIT_WINDOW.0)),
            generator,
            requests: BTreeMap::new(),
            waiting: VecDeque::new(),
            in_batch: 0,
            events: BinaryHeap::new(),
            cached: BTreeSet::new(),
            in_window: 0,
        }
    }

    pub fn submit(&mut self, now: Micros, id: u64, request: Request) {
        let Settings { spread, token_s, request_limit, error_rate, .. } = self.settings;
        while now >= self.window_end {
            (self.window_end, self.in_window) = (self.window_end + RATE_LIMIT_WINDOW, 0);
        }
        self.in_window += 1;
        let refusal = match request_limit {
            Some(limit) if self.in_window > limit => Some((429, ErrorKind::RateLimited)),
            _ => self.generator.random_bool(error_rate).then_some((500, ErrorKind::ServerError)),
        };
        let failure = |(_, kind)| Ending::Failed(Failure { kind, message: String::new() });
        let left = request_limit
            .map(|limit| (1.0 - f64::from(self.in_window) / f64::from(limit)).max(0.0));
        let reply = Reply {
            ending: refusal.map_or(Ending::Truncated, failure),
            status: Some(refusal.map_or(200, |(status, _)| status)),
            streamed: refusal.is_none(),
            quota: QuotaReading {
                tightest: left.map(|left| (QuotaUnit::Requests, left)),
                ..QuotaReading::default()
            },
            ..Reply::default()
        };
        let factor = (spread * self.generator.sample::<f64, _>(StandardNormal)
            - spread * spread / 2.0)
            .exp();
        self.requests.insert(id, Running { request, sent: now, token_s: token_s * factor, reply });
        match refusal {
            Some(_) => self.events.push(Reverse((now + REFUSAL_TIME, id))),
            None => self.waiting.push_back(id),
        }
        self.fill_batch(now);
    }

    fn fill_batch(&mut self, now: Micros) {
        while let Some(id) = self.waiting.pop_front_if(|_| self.in_batch < self.settings.slots) {
            let is_cached = self.cached.contains(&self.requests[&id].request.prefix);
            let prefill_s =
                self.settings.prefill_s + if is_cached { 0.0 } else { self.settings.cache_miss_s };
            self.events.push(Reverse((now + Micros::from_secs_f64(prefill_s), id)));
            self.in_batch += 1;
        }
    }

    /// Goes on until a reply ends, and gives when it did. `None` if none does by `until`.
    pub fn next_reply(&mut self, until: Micros) -> Option<(Micros, u64, Reply)> {
        while let Some(&Reverse((now, id))) = self.events.peek().filter(|event| event.0.0 <= until)
        {
            self.events.pop();
            let Running { request, sent, token_s, reply } = self.requests.get_mut(&id)?;
            reply.end = now - *sent;
            if reply.streamed {
                reply.text_times.push(reply.end);
                if reply.first_answer.is_none() {
                    reply.first_answer = Some(reply.end);
                    self.cached.insert(request.prefix);
                }
                if (reply.text_times.len() as u64) < request.output_tokens {
                    let gap_s =
                        *token_s * (1.0 + self.settings.slowdown * (self.in_batch - 1) as f64);
                    self.events.push(Reverse((now + Micros::from_secs_f64(gap_s), id)));
                    continue;
                }
                reply.usage = Some(Usage {
                    input: request.input_tokens,
                    output: request.output_tokens,
                    ..Usage::default()
                });
                self.in_batch -= 1;
                self.fill_batch(now);
            }
            return Some((now, id, self.requests.remove(&id)?.reply));
        }
        None
    }
}
