//! One core: its own runtime, its own connections, and a task for each job that it claims.

use std::cell::{Cell, OnceCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use client::Client;
use common::Micros;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_local};

use crate::alarm::{Alarms, Timer};
use crate::background::{Background, wake_promptly};
use crate::core::Core;
use crate::health::Heartbeat;
use crate::session;
use crate::shared::Shared;

thread_local! {
    /// This thread's core. Runtime hooks must be `Send`, so they cannot capture it.
    static CORE: OnceCell<Weak<Core>> = const { OnceCell::new() };
}

const CLAIMS_AT_ONCE: u64 = 16;
/// Below this, waking for each event costs little, and is the most exact.
const STREAMS_WORTH_BATCHING: u32 = 200;
const MAX_ROUND: Micros = Micros(600);
/// How long a nap may hold up a send that is due.
const SEND_SLACK: Micros = Micros(200);

#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("a core could not start: {0}")]
    Runtime(#[from] std::io::Error),
    #[error(transparent)]
    Client(#[from] client::SetupError),
}

/// Answers once the core is ready to send, with what the run's user should know about it.
pub fn start_core(
    shared: Arc<Shared>,
    index: usize,
) -> oneshot::Receiver<Result<Vec<String>, CoreError>> {
    let (ready, answer) = oneshot::channel();
    // If the thread cannot start, `ready` is dropped and the caller sees that.
    let _ = std::thread::Builder::new().name(format!("core-{index}")).spawn(move || {
        match set_up(shared, index) {
            Ok((runtime, core, timer)) => {
                let _ = ready.send(Ok(core.clients[0].proxies_from_variables().collect()));
                runtime.block_on(serve(core, timer));
            }
            Err(error) => _ = ready.send(Err(error)),
        }
    });
    answer
}

fn set_up(shared: Arc<Shared>, index: usize) -> Result<(LocalRuntime, Rc<Core>, Timer), CoreError> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .on_thread_park(|| {
            CORE.with(|core| core.get().and_then(Weak::upgrade).iter().for_each(nap))
        })
        .build_local(LocalOptions::default())?;
    let timer = runtime.block_on(async { Timer::new() })?;
    let plan = &shared.variants[0].plan;
    let clients = Client::of_variants(plan, &shared.region, &shared.secrets.borrow())?;
    let (heartbeat, alarms) = (Heartbeat::new(shared.clock), Alarms::new(shared.clock));
    // A thread inherits how it is scheduled, so this one comes first.
    let background = Background::start(index)?;
    wake_promptly();
    let core = Rc::new(Core {
        index,
        shared,
        clients,
        heartbeat,
        background,
        alarms,
        streams: Cell::new(0),
        last_nap_end: Cell::default(),
    });
    CORE.with(|own| _ = own.set(Rc::downgrade(&core)));
    Ok((runtime, core, timer))
}

/// Waking up costs more than handling one event, so a busy core sleeps briefly and handles several.
/// That delays their timestamps by up to one round of work and sleep. The round is therefore short
/// under a light load, and a core that is busy for all of it does not sleep.
fn nap(core: &Rc<Core>) {
    let (streams, clock) = (core.streams.get(), core.shared.clock);
    if streams >= STREAMS_WORTH_BATCHING {
        let round_end = core.last_nap_end.get() + Micros(streams.into()).min(MAX_ROUND);
        let end = core.alarms.next().map_or(round_end, |due| round_end.min(due + SEND_SLACK));
        std::thread::sleep((end - clock.now()).into());
        core.last_nap_end.set(clock.now());
    }
}

async fn serve(core: Rc<Core>, timer: Timer) {
    let ringer = core.clone();
    let ringing = spawn_local(async move { ringer.alarms.ring(timer).await });
    let mut secrets = core.shared.secrets.clone();
    let follow_secrets = async {
        while secrets.changed().await.is_ok() {
            let secrets = secrets.borrow_and_update();
            if let Err(error) = core.clients.iter().try_for_each(|it| it.set_secrets(&secrets)) {
                tracing::warn!("keeping the old credentials: {error}");
            }
        }
    };
    tokio::select! {
        Ok(error) = ringing => panic!("a core's timer failed: {error}"),
        () = follow_secrets => {}
        () = pace(&core) => {}
        () = core.heartbeat.watch(&core.shared, || core.background.cpu()) => {}
    }
}

async fn pace(core: &Rc<Core>) {
    let (shared, clock) = (&core.shared, core.shared.clock);
    let mut sessions = JoinSet::new();
    loop {
        while sessions.try_join_next().is_some() {}
        if shared.machine().is_aborted() {
            sessions.abort_all();
        }
        // A timer wakes up to a millisecond late, so this takes everything that is due.
        let claims =
            std::iter::from_fn(|| shared.act(|machine| machine.claim(core.index, clock.now())));
        for (count, claimed) in (1..).zip(claims) {
            let closed_loop = claimed.is_closed_loop();
            sessions.spawn_local(session::serve(core.clone(), claimed));
            if closed_loop || count % CLAIMS_AT_ONCE == 0 {
                // Lets these go out, and replies come in, before any more clocks are started.
                tokio::task::yield_now().await;
                while sessions.try_join_next().is_some() {}
            }
        }
        let next = shared.machine().next_claim_at(core.index, clock.now());
        let _ = tokio::time::timeout_at(
            clock.deadline(next),
            shared.work_arrived[core.index].notified(),
        )
        .await;
    }
}
