//! The worker's stream to its coordinator: dialling, redialling, and carrying messages both ways.

use std::time::Duration;

use common::Micros;
use proto::{DialError, FromWorker, Hello, LastResults, PROTOCOL, from_worker, to_worker};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::error::Error;
use crate::health;
use crate::run::{Run, SetupError};
use crate::settings::Settings;
use crate::shared::Clock;

const REDIAL_AFTER: Duration = Duration::from_millis(250);
/// How long a worker that is leaving, and has drained, waits for a coordinator to take its results.
const MAX_WAIT_TO_DELIVER: Micros = Micros::from_secs(20);
const DRAIN_CHECKED_EVERY: Duration = Duration::from_millis(10);
const SOCKETS_CHECKED_EVERY: Micros = Micros::from_secs(5);

pub struct Link {
    settings: Settings,
    clock: Clock,
    open_files_limit: u64,
    leave: watch::Receiver<bool>,
    incarnation: u64,
    run: Option<Run>,
}

impl Link {
    pub fn new(settings: Settings, leave: watch::Receiver<bool>) -> Self {
        let open_files_limit = health::raise_open_files_limit();
        Self { settings, clock: Clock::start(), open_files_limit, leave, incarnation: 0, run: None }
    }

    pub async fn serve(&mut self) -> Result<(), Error> {
        let mut last_problem = String::new();
        let mut last_busy = self.clock.now();
        loop {
            let problem = match proto::dial(&self.settings.join, &self.settings.key).await {
                Ok(client) => self.exchange_messages(client).await?,
                Err(error @ DialError::Unreachable { .. }) => Some(error.to_string()),
                Err(error) => return Err(error.into()),
            };
            if let Some(problem) = problem.filter(|problem| *problem != last_problem) {
                tracing::info!("{problem}; trying again");
                last_problem = problem;
            }
            let leaving = self.check_leave();
            match &self.run {
                None if leaving => return Ok(()),
                Some(run) if leaving && run.shared.machine().is_idle() => {
                    if self.clock.now() - last_busy > MAX_WAIT_TO_DELIVER {
                        return Err(Error::Undelivered);
                    }
                }
                _ => last_busy = self.clock.now(),
            }
            let _ = tokio::time::timeout(REDIAL_AFTER, self.leave.changed()).await;
        }
    }

    /// For when no coordinator can ever answer: stops sending, drains, and gives what is unstored.
    pub async fn last_results(self) -> Option<LastResults> {
        let shared = &self.run.as_ref()?.shared;
        let stopped = shared.machine().stop_sending(self.clock.now());
        shared.wake_cores();
        while !shared.machine().is_idle() {
            tokio::time::sleep(DRAIN_CHECKED_EVERY).await;
        }
        let frames = shared.machine().last_frames(self.clock.now());
        Some(LastResults { incarnation: self.incarnation, stopped_us: stopped.0, frames })
    }

    fn check_leave(&mut self) -> bool {
        let leaving = *self.leave.borrow_and_update();
        if let Some(run) = self.run.as_ref().filter(|_| leaving) {
            run.shared.machine().leave(self.clock.now());
            run.shared.wake_cores();
        }
        leaving
    }

    fn hello(&mut self) -> Hello {
        if self.run.is_none() {
            self.incarnation = rand::random();
        }
        Hello {
            protocol: PROTOCOL,
            name: self.settings.name.clone(),
            region: self.settings.region.clone(),
            cores: self.settings.cores.get() as u32,
            incarnation: self.incarnation,
            run: self.run.as_ref().map(|run| run.id.0),
            acked_lease: self.run.as_ref().map_or(0, |run| run.shared.machine().acked_lease()),
            sent_us: self.clock.now().0,
            open_files_limit: self.open_files_limit,
        }
    }

    /// Talks until the stream ends. Gives what broke it, if anything did.
    async fn exchange_messages(
        &mut self,
        mut client: proto::cluster_client::ClusterClient<tonic::transport::Channel>,
    ) -> Result<Option<String>, Error> {
        // The machine's window of unacknowledged frames is what bounds this channel.
        let (outgoing, stream) = mpsc::unbounded_channel();
        let send = |message| _ = outgoing.send(FromWorker { message: Some(message) });
        let broken =
            |status: tonic::Status| Ok(Some(format!("lost the coordinator: {}", status.message())));
        send(from_worker::Message::Hello(self.hello()));
        let mut incoming = match client.work(UnboundedReceiverStream::new(stream)).await {
            Ok(response) => response.into_inner(),
            Err(status) => return broken(status),
        };
        if let Some(run) = &self.run {
            run.shared.machine().relink();
        }
        let mut next_socket_check = self.clock.now() + Micros::SECOND;
        loop {
            let shared = self.run.as_ref().map(|run| run.shared.clone());
            let mut next_frame_at = Micros::NEVER;
            if let Some(shared) = &shared {
                if self.clock.now() >= next_socket_check {
                    next_socket_check = self.clock.now() + SOCKETS_CHECKED_EVERY;
                    let sockets = health::sockets_in_use(self.open_files_limit);
                    shared.machine().note_health(&sockets);
                }
                let mut machine = shared.machine();
                while let Some(frame) = machine.next_frame(self.clock.now()) {
                    send(from_worker::Message::Frame(frame));
                }
                next_frame_at = machine.next_frame_at();
            }
            let frame_wanted = async {
                shared.as_ref()?.frame_wanted.notified().await;
                Some(())
            };
            let message = tokio::select! {
                message = incoming.message() => message,
                Some(()) = frame_wanted => continue,
                () = tokio::time::sleep_until(self.clock.deadline(next_frame_at)) => continue,
                Ok(()) = self.leave.changed() => {
                    if self.check_leave() && self.run.is_none() {
                        return Ok(None);
                    }
                    continue;
                }
            };
            match message.map(|message| message?.message) {
                Err(status) => return broken(status),
                Ok(None) => return Ok(Some("the coordinator closed the link".into())),
                Ok(Some(to_worker::Message::Refused(cause))) => return Err(Error::Refused(cause)),
                Ok(Some(to_worker::Message::Goodbye(goodbye))) => {
                    if let Some(run) = self.run.take() {
                        tracing::info!("done with run {}", run.id);
                    }
                    return Ok(goodbye.reason);
                }
                Ok(Some(message)) => {
                    if let Err(cause) = self.handle(message).await {
                        send(from_worker::Message::SetupError(cause.to_string()));
                    }
                    let notices = self.run.iter_mut().flat_map(|run| run.notices.drain(..));
                    notices.map(from_worker::Message::Notice).for_each(send);
                }
            }
        }
    }

    async fn handle(&mut self, message: to_worker::Message) -> Result<(), SetupError> {
        match (message, &self.run) {
            (to_worker::Message::Prepare(prepare), None) => {
                tracing::info!("joined run {}", common::RunId(prepare.run));
                self.run = Some(Run::prepare(prepare, &self.settings, self.clock).await?);
                self.check_leave();
            }
            (to_worker::Message::Secrets(secrets), Some(run)) => run.set_secrets(secrets),
            (to_worker::Message::Lease(lease), Some(run)) => {
                let now = self.clock.now();
                run.shared.machine().take_lease(now, lease)?;
                run.shared.wake_cores();
            }
            _ => {}
        }
        Ok(())
    }
}
