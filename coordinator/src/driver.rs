//! The loop around the machine: inputs in, then a durable commit, and only then messages out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use common::{ExposeSecret, Micros, Secrets, Status, StopReason};
use journal::{Commit, Journal};
use proto::{ClusterKey, Goodbye, Prepare, ToWorker, from_worker, to_worker};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};

use crate::error::Error;
use crate::input::{Command, Input, LinkSender};
use crate::machine::{LinkId, Machine, Outgoing, TICK};
use crate::service;

const INBOX_SIZE: usize = 512;
const STATUS_EVERY: Micros = Micros::from_millis(250);
const WAIT_FOR_HANG_UPS: Duration = Duration::from_secs(1);

/// Steers and watches a run from other tasks.
#[derive(Clone)]
pub struct Remote {
    inbox: mpsc::Sender<Input>,
    pub status: watch::Receiver<Status>,
}

impl Remote {
    /// Does nothing once the run has ended.
    pub async fn send(&self, command: Command) {
        let _ = self.inbox.send(Input::Command(command)).await;
    }
}

/// Run time: monotonic within one coordinator process.
#[derive(Clone, Copy)]
pub struct RunClock {
    base: Micros,
    since: Instant,
}

impl RunClock {
    pub fn starting_at(base: Micros) -> Self {
        Self { base, since: Instant::now() }
    }

    pub fn now(self) -> Micros {
        self.base + self.since.elapsed().into()
    }
}

pub struct Coordinator {
    machine: Machine,
    journal: Journal,
    clock: RunClock,
    prepare: Prepare,
    links: BTreeMap<LinkId, LinkSender>,
    inbox: mpsc::Receiver<Input>,
    remote: Remote,
    status: watch::Sender<Status>,
}

fn expose(secrets: &Secrets) -> proto::Secrets {
    proto::Secrets {
        values: secrets
            .iter()
            .map(|(id, value)| (id.clone(), value.expose_secret().into()))
            .collect(),
    }
}

impl Coordinator {
    pub fn new(machine: Machine, journal: Journal, clock: RunClock, secrets: &Secrets) -> Self {
        let (sender, inbox) = mpsc::channel(INBOX_SIZE);
        let status = watch::Sender::new(machine.status(clock.now()));
        let remote = Remote { inbox: sender, status: status.subscribe() };
        let prepare = Prepare { secrets: Some(expose(secrets)), ..machine.preparation() };
        Self { machine, journal, clock, prepare, links: BTreeMap::new(), inbox, remote, status }
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Runs to the end, and shows `observe` each commit once it is durable. This future waits on
    /// the disk, so give it a thread of its own, as `block_on` does.
    pub async fn run(
        mut self,
        listener: TcpListener,
        key: &ClusterKey,
        mut observe: impl FnMut(&Commit),
    ) -> Result<(), Error> {
        let (finish, finished) = oneshot::channel::<()>();
        let Remote { inbox, status } = self.remote();
        let server = service::serve(listener, key, inbox, status, async { _ = finished.await })?;
        let (mut inputs, mut status_at) = (Vec::new(), Micros::ZERO);
        let mut has_estimated = false;
        while !self.machine.has_ended() {
            let _ =
                tokio::time::timeout(TICK.into(), self.inbox.recv_many(&mut inputs, INBOX_SIZE))
                    .await;
            inputs.drain(..).for_each(|input| self.take(input));
            let now = self.clock.now();
            let store = |commit| self.journal.commit(&commit).map(|()| observe(&commit));
            self.machine
                .advance(now, store)?
                .into_iter()
                .for_each(|(link, message)| self.send(link, message));
            has_estimated = has_estimated || self.start_estimate();
            if now >= status_at || self.machine.has_ended() {
                status_at = now + STATUS_EVERY;
                self.status.send_replace(self.machine.status(now));
            }
        }
        drop((finish, self.links, self.inbox));
        self.journal.close()?;
        let _ = tokio::time::timeout(WAIT_FOR_HANG_UPS, server).await;
        Ok(())
    }

    /// Starts the estimate on its own thread, as a large plan's takes seconds. Gives false, and
    /// starts nothing, until the load has begun.
    fn start_estimate(&self) -> bool {
        let Some(estimate) = self.machine.estimate_after_baseline() else { return false };
        let inbox = self.remote.inbox.clone();
        std::thread::spawn(move || {
            let Some(range) = estimate() else { return };
            let text = format!("estimate, from half the baseline's speed to just over it: {range}");
            let _ = inbox.blocking_send(Input::Command(Command::Show(text)));
        });
        true
    }

    fn take(&mut self, input: Input) {
        let (machine, now) = (&mut self.machine, self.clock.now());
        match input {
            Input::Opened(link, sender) => _ = self.links.insert(link, sender),
            Input::Message(link, message) => match *message {
                from_worker::Message::Hello(hello) => machine.hello(now, link, hello),
                from_worker::Message::Frame(frame) => machine.frame(now, link, frame),
                from_worker::Message::SetupError(cause) => machine.setup_error(now, link, &cause),
                from_worker::Message::Notice(text) => machine.notice(now, link, &text),
            },
            Input::Unreadable(link, cause) => {
                machine.refuse(now, link, format!("its message cannot be read: {cause}"))
            }
            Input::Closed(link) => machine.link_closed(link),
            Input::Command(Command::Stop { detail, at_once }) => {
                machine.stop(now, StopReason::Interrupted, detail);
                if at_once {
                    machine.abort(now);
                }
            }
            Input::Command(Command::Suspend { detail }) => machine.suspend(now, detail),
            Input::Command(Command::ServerSample(sample)) => machine.server_sample(now, sample),
            Input::Command(Command::Show(text)) => machine.show(text),
            Input::Command(Command::Secrets(secrets)) => {
                let secrets = Some(expose(&secrets));
                if secrets != self.prepare.secrets {
                    self.prepare.secrets = secrets;
                    machine.secrets_changed(now);
                }
            }
        }
    }

    fn send(&mut self, link: LinkId, outgoing: Outgoing) {
        let is_last =
            matches!(outgoing, Outgoing::Goodbye(_) | Outgoing::Refused(_) | Outgoing::Close);
        let message = match outgoing {
            Outgoing::Prepare => Some(to_worker::Message::Prepare(self.prepare.clone())),
            Outgoing::Secrets => self.prepare.secrets.clone().map(to_worker::Message::Secrets),
            // Stamped now, or the commit's time would skew the worker's idea of run time.
            Outgoing::Lease(lease) => Some(to_worker::Message::Lease(proto::Lease {
                sent_us: self.clock.now().0,
                ..lease
            })),
            Outgoing::Goodbye(reason) => Some(to_worker::Message::Goodbye(Goodbye { reason })),
            Outgoing::Refused(cause) => Some(to_worker::Message::Refused(cause)),
            Outgoing::Close => None,
        };
        if let (Some(sender), Some(_)) = (self.links.get(&link), &message) {
            // A link that has broken reports that by itself.
            let _ = sender.send(Ok(ToWorker { message }));
        }
        if is_last {
            self.links.remove(&link);
        }
    }
}
