//! A worker's real state machine on a real link to the coordinator, with made-up replies.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use common::{Ending, Health, Micros, Reply, Usage};
use proto::cluster_client::ClusterClient;
use proto::{FromWorker, Hello, Message, PROTOCOL, from_worker, to_worker};
use tokio::sync::{Notify, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use worker::machine::{Admission, InFlight, Machine, Observation};

use crate::clients::{Load, PROMPT_TOKENS};

const REGION: &str = "simulated";
const DIFFERENT_REPLIES: usize = 1000;

/// Totals over all workers.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Open now.
    pub streams: u64,
    pub replies: u64,
    pub frames: u64,
    pub frame_bytes: u64,
    pub lease_bytes: u64,
}

/// What the workers share.
pub struct Fleet {
    pub traffic: RefCell<Traffic>,
    pub load_began: Notify,
    epoch: Instant,
    replies: Vec<Observation>,
}

impl Fleet {
    pub fn new(load: &Load) -> Self {
        Self {
            traffic: RefCell::default(),
            load_began: Notify::new(),
            epoch: Instant::now(),

            replies: (0..DIFFERENT_REPLIES).map(|_| made_up_reply(load)).collect(),
        }
    }

    fn now(&self) -> Micros {
        self.epoch.elapsed().into()
    }
}

/// Its times vary by half either way: a frame's size depends on the buckets that they fill.
fn made_up_reply(load: &Load) -> Observation {
    let around = |millis: u64| Micros(rand::random_range(millis * 500..=millis * 1500));
    let times =
        std::iter::successors(Some(around(load.ttft_ms)), |&time| Some(time + around(load.itl_ms)));
    let text_times: Vec<_> = times.take(load.tokens as usize).collect();
    let reply = Reply {
        ending: Ending::Truncated,
        status: Some(200),
        finish_reason: Some("length".into()),
        streamed: true,
        first_answer: text_times.first().copied(),
        end: text_times.last().copied().unwrap_or_default(),
        text_times,
        usage: Some(Usage { input: PROMPT_TOKENS, output: load.tokens, ..Usage::default() }),
        ..Reply::default()
    };
    Observation { reply, prompt_tokens: PROMPT_TOKENS, ..Observation::default() }
}

struct Worker<'a> {
    fleet: &'a Fleet,
    machine: Machine,
    /// By when each ends, then by its job.
    in_flight: BTreeMap<(Micros, u64), (InFlight, &'a Observation)>,
}

impl Worker<'_> {
    fn end_and_start_requests(&mut self, now: Micros) {
        let mut traffic = self.fleet.traffic.borrow_mut();
        while let Some(entry) = self.in_flight.first_entry().filter(|entry| entry.key().0 <= now) {
            let (flight, observation) = entry.remove();
            let next_turn = self.machine.finish(now, flight, observation);
            next_turn.into_iter().for_each(|claimed| self.machine.abandon(now, claimed));
            (traffic.streams, traffic.replies) = (traffic.streams - 1, traffic.replies + 1);
        }
        while let Some(claimed) = self.machine.claim(0, now) {
            match self.machine.admit(now, claimed) {
                Admission::Send(flight) => {
                    let observation = &self.fleet.replies[rand::random_range(..DIFFERENT_REPLIES)];
                    let key = (now + observation.reply.end, flight.claimed.job.index);
                    self.in_flight.insert(key, (flight, observation));
                    traffic.streams += 1;
                    self.fleet.load_began.notify_one();
                }
                Admission::Early(claimed, _) | Admission::Wait(claimed) => {
                    self.machine.abandon(now, claimed)
                }
                Admission::Dropped => {}
            }
        }
    }

    fn next_frame(&mut self, now: Micros) -> Option<proto::Frame> {
        let frame = self.machine.next_frame(now)?;
        let mut traffic = self.fleet.traffic.borrow_mut();
        traffic.frames += 1;
        traffic.frame_bytes += frame.encoded_len() as u64;
        // A real worker's frames each carry one of these.
        self.machine.note_health(&Health { watched: Micros::SECOND, ..Health::default() });
        Some(frame)
    }

    fn next_action_at(&mut self, now: Micros) -> Micros {
        let next_end = self.in_flight.first_key_value().map_or(Micros::NEVER, |(key, _)| key.0);
        let next_claim = self.machine.next_claim_at(0, now);
        next_end.min(next_claim).min(self.machine.next_frame_at()).min(now + Micros::SECOND)
    }
}

/// Takes part in one run.
pub async fn serve(number: u64, mut client: ClusterClient<Channel>, fleet: &Fleet) -> Result<()> {
    let (outgoing, stream) = mpsc::unbounded_channel();
    let send = |message| _ = outgoing.send(FromWorker { message: Some(message) });
    send(from_worker::Message::Hello(Hello {
        protocol: PROTOCOL,
        name: format!("simulated-{number}"),
        region: REGION.into(),
        cores: 1,
        incarnation: rand::random(),
        sent_us: fleet.now().0,
        open_files_limit: u32::MAX.into(),
        ..Hello::default()
    }));
    let mut incoming = client.work(UnboundedReceiverStream::new(stream)).await?.into_inner();
    let mut next_message = async || {
        incoming.message().await?.and_then(|order| order.message).context("the link closed")
    };
    let plan = match next_message().await? {
        to_worker::Message::Prepare(prepare) => serde_json::from_str(&prepare.plan_json)?,
        other => bail!("the coordinator began with {other:?}"),
    };
    let machine = Machine::new(plan, REGION, 1);
    let mut worker = Worker { fleet, machine, in_flight: BTreeMap::new() };
    loop {
        let now = fleet.now();
        worker.end_and_start_requests(now);
        while let Some(frame) = worker.next_frame(now) {
            send(from_worker::Message::Frame(frame));
        }
        let deadline = fleet.epoch + Duration::from(worker.next_action_at(now));
        let Ok(message) = tokio::time::timeout_at(deadline.into(), next_message()).await else {
            continue;
        };
        match message? {
            to_worker::Message::Lease(lease) => {
                fleet.traffic.borrow_mut().lease_bytes += lease.encoded_len() as u64;
                worker.machine.take_lease(fleet.now(), lease)?;
            }
            to_worker::Message::Goodbye(proto::Goodbye { reason: None }) => return Ok(()),
            other => bail!("the coordinator sent {other:?}"),
        }
    }
}
