//! One core: its own runtime, its own connections, and a task for each job that it claims.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use client::Client;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, LocalSet};

use crate::health::Pulse;
use crate::session;
use crate::shared::Shared;

thread_local! {
    /// The requests that this core has in flight.
    pub static STREAMS: Cell<u32> = const { Cell::new(0) };
}

const CLAIMS_AT_ONCE: u64 = 16;
/// Below this, waking for each event costs little, and is the most exact.
const STREAMS_WORTH_BATCHING: u32 = 200;
const LONGEST_NAP: Duration = Duration::from_micros(600);

pub struct Core {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub client: Client,
    pub pulse: Pulse,
}

/// Answers once the core is ready to send.
pub fn start_core(shared: Arc<Shared>, index: usize) -> oneshot::Receiver<Result<(), String>> {
    let (ready, answer) = oneshot::channel();
    // If the thread cannot start, `ready` is dropped and the caller sees that.
    let _ = std::thread::Builder::new().name(format!("core-{index}")).spawn(move || {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(nap).build();
        let client = Client::new(shared.plan.clone(), &shared.region, &shared.secrets.borrow());
        match (runtime, client) {
            (Ok(runtime), Ok(client)) => {
                let _ = ready.send(Ok(()));
                let core = Rc::new(Core { index, pulse: Pulse::new(shared.clock), shared, client });
                LocalSet::new().block_on(&runtime, serve(core));
            }
            (Err(error), _) => _ = ready.send(Err(error.to_string())),
            (_, Err(error)) => _ = ready.send(Err(error.to_string())),
        }
    });
    answer
}

/// A wake-up costs more than the event that it brings, so a busy core lets a few events gather.
/// They are stamped up to one nap late, which is why the nap grows only with the load.
fn nap() {
    let streams = STREAMS.get();
    if streams >= STREAMS_WORTH_BATCHING {
        std::thread::sleep(Duration::from_micros(streams.into()).min(LONGEST_NAP));
    }
}

async fn serve(core: Rc<Core>) {
    let mut secrets = core.shared.secrets.clone();
    let follow_secrets = async {
        while secrets.changed().await.is_ok() {
            if let Err(error) = core.client.set_secrets(&secrets.borrow_and_update()) {
                tracing::warn!("keeping the old credentials: {error}");
            }
        }
    };
    tokio::select! {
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
