//! One core: its own runtime, its own connections, and a task for each job that it claims.

use std::cell::{Cell, OnceCell};
use std::error::Error;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use client::Client;
use common::Micros;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_local};

use crate::alarm::{Alarms, Timer};
use crate::health::Pulse;
use crate::session;
use crate::shared::Shared;

thread_local! {
    /// For the runtime's hooks, which can hold nothing of one thread's own.
    static CORE: OnceCell<Weak<Core>> = const { OnceCell::new() };
}

const CLAIMS_AT_ONCE: u64 = 16;
/// Below this, waking for each event costs little, and is the most exact.
const STREAMS_WORTH_BATCHING: u32 = 200;
const MAX_ROUND: Micros = Micros(600);
/// How long a nap may hold up a send that is due.
const SEND_SLACK: Micros = Micros(200);

pub struct Core {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub client: Client,
    pub pulse: Pulse,
    pub alarms: Alarms,
    /// The requests in flight.
    pub streams: Cell<u32>,
    last_nap_end: Cell<Micros>,
}

/// Answers once the core is ready to send.
pub fn start_core(shared: Arc<Shared>, index: usize) -> oneshot::Receiver<Result<(), String>> {
    let (ready, answer) = oneshot::channel();
    // If the thread cannot start, `ready` is dropped and the caller sees that.
    let _ = std::thread::Builder::new().name(format!("core-{index}")).spawn(move || {
        match set_up(shared, index) {
            Ok((runtime, core, timer)) => {
                let _ = ready.send(Ok(()));
                runtime.block_on(serve(core, timer));
            }
            Err(error) => _ = ready.send(Err(error.to_string())),
        }
    });
    answer
}

fn set_up(
    shared: Arc<Shared>,
    index: usize,
) -> Result<(LocalRuntime, Rc<Core>, Timer), Box<dyn Error>> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .on_thread_park(|| {
            CORE.with(|core| core.get().and_then(Weak::upgrade).iter().for_each(nap))
        })
        .build_local(LocalOptions::default())?;
    let timer = runtime.block_on(async { Timer::new() })?;
    let client = Client::new(shared.plan.clone(), &shared.region, &shared.secrets.borrow())?;
    let (pulse, alarms) = (Pulse::new(shared.clock), Alarms::new(shared.clock));
    let core = Rc::new(Core {
        index,
        shared,
        client,
        pulse,
        alarms,
        streams: Cell::new(0),
        last_nap_end: Cell::default(),
    });
    CORE.with(|own| _ = own.set(Rc::downgrade(&core)));
    Ok((runtime, core, timer))
}

/// A wake-up costs more than the event that it brings, so a busy core lets a few events gather.
/// They are stamped up to one round of work and nap late. So the round grows only with the load,
/// and a core whose work fills it does not nap.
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
            if let Err(error) = core.client.set_secrets(&secrets.borrow_and_update()) {
                tracing::warn!("keeping the old credentials: {error}");
            }
        }
    };
    tokio::select! {
        Ok(error) = ringing => panic!("a core's timer failed: {error}"),
        () = follow_secrets => {}
        () = pace(&core) => {}
        () = core.pulse.watch(&core.shared) => {}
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
        for (count, ticket) in (1..).zip(claims) {
            let closed_loop = ticket.job.due_us.is_none();
            sessions.spawn_local(session::serve(core.clone(), ticket));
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
