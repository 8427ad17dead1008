//! A coordinator's process: its workers, its signals, its screen and, at the end, its report.

pub mod display;
pub mod local_workers;
pub mod signals;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use common::plan::Plan;
use coordinator::machine::Machine;
use coordinator::{Command, Coordinator, Remote, RunClock};
use journal::{Directory, Journal};
use proto::ClusterKey;
use telemetry::Telemetry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::display::Screen;
use self::local_workers::LocalWorkers;
use self::signals::{Signal, Signals};
use crate::credentials::Credentials;
use crate::exit::Exit;
use crate::flags::read_key;
use crate::terminal::{self, say};

const KEYS_REREAD_EVERY: Duration = Duration::from_millis(500);

/// Where workers join, and the key that they need.
pub struct WorkerPort {
    listener: TcpListener,
    address: SocketAddr,
    key: ClusterKey,
    is_local: bool,
}

impl WorkerPort {
    /// With no address, it is a loopback port for local workers, whose key stays in memory.
    pub async fn open(address: Option<&str>, key: Option<&Path>) -> Result<Self> {
        let key = match (address, key) {
            (None, None) => ClusterKey::generate()?,
            (Some(_), Some(path)) => read_key(path)?,
            (Some(_), None) => {
                bail!("this run has remote workers, so give their key with --key FILE")
            }
            (None, Some(_)) => bail!("--key is for remote workers, and this run has local ones"),
        };
        let wanted = address.unwrap_or("127.0.0.1:0");
        let listener = TcpListener::bind(wanted)
            .await
            .map_err(|error| anyhow!("cannot listen on {wanted}: {error}"))?;
        Ok(Self { address: listener.local_addr()?, listener, key, is_local: address.is_none() })
    }

    pub fn remote_address(&self) -> Option<String> {
        (!self.is_local).then(|| self.address.to_string())
    }
}

pub struct Launch {
    pub dir: PathBuf,
    pub machine: Machine,
    pub journal: Journal,
    pub clock: RunClock,
    pub port: WorkerPort,
    pub credentials: Credentials,
    pub telemetry: Telemetry,
}

impl Launch {
    pub async fn run(self) -> Result<Exit> {
        let Self { dir, machine, journal, clock, port, credentials, telemetry } = self;
        let dir = Directory::open(&dir)?;
        let signals = Signals::listen()?;
        let plan = Arc::new(machine.spec().plan.clone());
        let mut tasks = JoinSet::new();
        let mut workers = None;
        if port.is_local {
            let wanted = &machine.spec().expected_workers;
            workers = Some(LocalWorkers::start(wanted, port.address, &port.key, &dir.path()?)?);
        } else {
            say(format_args!("Listening for workers on {}", port.address));
        }
        let coordinator = Coordinator::new(machine, journal, clock, credentials.values());
        let remote = coordinator.remote();
        tasks.spawn(obey_signals(signals, remote.clone()));
        let secrets = credentials.values().clone();
        let key_was_rejected = Arc::<AtomicBool>::default();
        tasks.spawn(reread_keys(
            plan.clone(),
            credentials,
            key_was_rejected.clone(),
            remote.clone(),
        ));
        tasks.spawn(show_progress(remote.clone()));
        let (step_count, steps) = tokio::sync::watch::channel(0);
        tasks.spawn(telemetry::scrape_servers(plan, secrets, steps, move |sample| {
            let remote = remote.clone();
            tokio::spawn(async move { remote.send(Command::ServerSample(sample)).await });
        }));

        let supervising = async {
            match &mut workers {
                Some(workers) => workers.supervise().await,
                None => std::future::pending().await,
            }
        };
        let observe = |commit: &journal::Commit| {
            telemetry.observe(commit);
            let steps = commit.log.steps.len();
            step_count.send_if_modified(|count| std::mem::replace(count, steps) != steps);
            let mut pieces = commit.frames.iter().flat_map(|frame| frame.results.pieces.values());
            if pieces.any(|piece| piece.tally.errors_of(common::ErrorKind::Auth) > 0) {
                key_was_rejected.store(true, Ordering::Relaxed);
            }
        };
        let outcome = tokio::select! {
            outcome = coordinator.run(port.listener, &port.key, observe) => outcome,
            never = supervising => match never {},
        };
        if let (Some(workers), Ok(()), Ok(dir)) = (workers, &outcome, dir.path()) {
            workers.dismiss(&dir);
        }
        tasks.shutdown().await;
        // Requests have been sent, so from here on an error is no longer bad input.
        let exit = outcome
            .map_err(anyhow::Error::from)
            .and_then(|()| publish(&dir.path()?))
            .unwrap_or_else(|error| {
                terminal::complain(&error);
                Exit::NoVerdict
            });
        telemetry.finish().await.into_iter().for_each(say);
        Ok(exit)
    }
}

/// Writes a run's outputs, and prints its report.
pub fn publish(dir: &Path) -> Result<Exit> {
    let report = report::write_all(dir)?;
    terminal::print(report.terminal(terminal::wants_color()));
    say(format_args!(
        "\nCharts are in {}, beside the other files.",
        dir.join("report.html").display()
    ));
    Ok(report.verdict().into())
}

async fn obey_signals(mut signals: Signals, remote: Remote) {
    let detail = "it was stopped with Ctrl-C".to_owned();
    let first = match signals.next().await {
        Signal::Interrupt => Command::Stop { detail: detail.clone(), at_once: false },
        Signal::Terminate => {
            Command::Suspend { detail: "its coordinator was told to terminate".into() }
        }
    };
    remote.send(first).await;
    signals.next().await;
    remote.send(Command::Stop { detail, at_once: true }).await;
}

async fn reread_keys(
    plan: Arc<Plan>,
    mut credentials: Credentials,
    was_rejected: Arc<AtomicBool>,
    remote: Remote,
) {
    loop {
        tokio::time::sleep(KEYS_REREAD_EVERY).await;
        let (plan, was_rejected) = (plan.clone(), was_rejected.swap(false, Ordering::Relaxed));
        let reread = tokio::task::spawn_blocking(move || {
            credentials.renew(was_rejected);
            credentials.refresh(&plan);
            credentials
        });
        let Ok(fresh) = reread.await else { return };
        credentials = fresh;
        remote.send(Command::Secrets(credentials.values().clone())).await;
    }
}

async fn show_progress(mut remote: Remote) {
    let mut screen = Screen::open();
    while remote.status.changed().await.is_ok() {
        let status = remote.status.borrow_and_update().clone();
        // A terminal that has stopped reading must not hold up the network.
        tokio::task::block_in_place(|| screen.show(&status));
    }
}
