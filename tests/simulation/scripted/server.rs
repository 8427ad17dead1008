//! An endpoint that answers as a test tells it to, and remembers what it was sent.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use common::{Ending, EndpointId, ErrorKind, Failure, Micros, Money, RegionId, Reply, Usage};

use crate::endpoint::{Script, cost_of, prompt_tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Since the load's first request. `None` for a probe or a baseline.
    pub at: Option<Micros>,
    /// Since the run began.
    pub run_time: Micros,
    /// Its place in the schedule.
    pub index: u64,
    pub turn: usize,
    pub endpoint: EndpointId,
    /// Regions are numbered in the order of their names.
    pub region: RegionId,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Request {
    pub fn is_from(&self, time: Micros) -> bool {
        self.at >= Some(time)
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    /// As many tokens as were asked for. `itl` is for each token, however many an event carries.
    Stream { ttft: Micros, itl: Micros, tokens_per_event: u64 },
    /// An error status, a millisecond later.
    Refuse(u16, ErrorKind),
    /// A 400 with these words.
    Complain(&'static str),
    /// A 429 with this `Retry-After`.
    Limit(Micros),
    /// As `after_ms(60)`, with this many tokens added to the prompt.
    Adding(u64),
    /// From this backend, which counts `input` tokens and had `cached` of them.
    Cached { ttft: Micros, input: u64, cached: u64, backend: usize },
    /// As `after_ms(60)`, with no usage.
    WithoutUsage,
    /// As `after_ms(60)`, and then changed by this.
    Altered(fn(&mut Reply)),
}

/// For each endpoint, a server that works on this many requests at once, each for `service`. The
/// rest wait in order.
pub fn slots(counts: &'static [usize], service: Micros) -> impl Fn(&Request) -> Answer {
    let free_at =
        RefCell::new(Vec::from_iter(counts.iter().map(|&count| vec![Micros::ZERO; count])));
    move |request| {
        let mut free_at = free_at.borrow_mut();
        let slot = free_at[request.endpoint.index()].iter_mut().min().expect("it has a slot");
        let (start, itl) = (request.run_time.max(*slot), Micros(service.0 / request.output_tokens));
        *slot = start + service;
        Answer::Stream { ttft: start - request.run_time + itl, itl, tokens_per_event: 1 }
    }
}

/// A server that refuses what is past `limit` in each minute, and states no limit.
pub fn per_minute(limit: u32) -> impl Fn(&Request) -> Answer {
    let used = Cell::new((0, 0));
    move |request| {
        let (minute, (last, count)) = (request.run_time.whole_secs() / 60, used.get());
        used.set((minute, if minute == last { count + 1 } else { 1 }));
        match used.get().1 > limit {
            true => Answer::Refuse(429, ErrorKind::RateLimited),
            false => Answer::after_ms(60),
        }
    }
}

impl Answer {
    /// The first token comes after this many milliseconds, and then one every ten.
    pub fn after_ms(ttft: u64) -> Self {
        let [ttft, itl] = [ttft, 10].map(Micros::from_millis);
        Self::Stream { ttft, itl, tokens_per_event: 1 }
    }

    fn reply(self, request: &Request) -> Reply {
        match self {
            Self::Stream { ttft, itl, tokens_per_event } => {
                let (input, output) = (request.input_tokens, request.output_tokens);
                let events = (0..output).step_by(tokens_per_event as usize);
                let text_times: Vec<_> = events.map(|token| ttft + itl.times(token)).collect();
                Reply {
                    ending: Ending::Truncated,
                    status: Some(200),
                    streamed: true,
                    first_answer: Some(ttft),
                    end: text_times[text_times.len() - 1],
                    text_times,
                    usage: Some(Usage { input, output, ..Usage::default() }),
                    ..Reply::default()
                }
            }
            Self::Complain(words) => Reply {
                ending: Ending::Failed(Failure {
                    kind: ErrorKind::BadRequest,
                    message: words.into(),
                }),
                ..Self::Refuse(400, ErrorKind::BadRequest).reply(request)
            },
            Self::Limit(wait) => Reply {
                retry_after: Some(wait),
                ..Self::Refuse(429, ErrorKind::RateLimited).reply(request)
            },
            Self::Adding(tokens) => Self::after_ms(60)
                .reply(&Request { input_tokens: request.input_tokens + tokens, ..*request }),
            Self::Cached { ttft, input, cached, backend } => {
                let reply =
                    Self::Stream { ttft, itl: Micros(10_000), tokens_per_event: 1 }.reply(request);
                let usage = reply.usage.map(|usage| Usage { input, cached, ..usage });
                Reply { usage, backend: Some(backend.to_string()), ..reply }
            }
            Self::Altered(alter) => {
                let mut reply = Self::after_ms(60).reply(request);
                alter(&mut reply);
                reply
            }
            Self::WithoutUsage => Reply { usage: None, ..Self::after_ms(60).reply(request) },
            Self::Refuse(status, kind) => Reply {
                ending: Ending::Failed(Failure { kind, message: format!("HTTP {status}") }),
                status: Some(status),
                end: Micros::from_millis(1),
                ..Reply::default()
            },
        }
    }
}

/// A request of the load. Its times count from the first of them.
#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub request: Request,
    pub from: Micros,
    pub until: Micros,
}

#[derive(Default)]
pub struct Log {
    pub load: Vec<Served>,
    /// Of every phase.
    pub requests: u64,
    first_at: Option<Micros>,
}

pub fn script(
    answer: impl Fn(&Request) -> Answer + 'static,
    bills_tokens: bool,
    log: Rc<RefCell<Log>>,
) -> Script {
    Box::new(move |now, claimed| {
        let mut log = log.borrow_mut();
        let request = Request {
            at: claimed.step().is_load().then(|| now - *log.first_at.get_or_insert(now)),
            run_time: now,
            index: claimed.job.index,
            turn: claimed.turn,
            endpoint: claimed.endpoint,
            region: claimed.cell().lane.region,
            input_tokens: prompt_tokens(claimed),
            output_tokens: claimed.output_tokens().into(),
        };
        let reply = answer(&request).reply(&request);
        log.requests += 1;
        log.load.extend(request.at.map(|from| Served { request, from, until: from + reply.end }));
        let billed = reply.usage.filter(|_| bills_tokens).map_or(Money::ZERO, cost_of);
        (reply, billed)
    })
}
