//! What a thousand workers cost their coordinator.

use std::net::TcpListener;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use proto::ClusterKey;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, timeout};

use super::speed::PACED;
use crate::clients::{Load, Ours};
use crate::figures::Figure;
use crate::process::cpu_so_far;
use crate::servers::Server;
use crate::simulated_worker::{self, Fleet};
use crate::{Bench, runtime};

const WORKERS: u64 = 1000;
/// Users start over about one reply's length, so that replies end evenly.
const RAMP: Duration = Duration::from_secs(5);
/// By then every frame carries a full second of replies.
const SETTLED_AFTER: Duration = Duration::from_secs(7);
const WATCHED_FOR: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(120);

pub fn fleet(bench: &Bench) -> Result<Vec<Figure>> {
    let load = Load { streams: WORKERS * bench.options.fleet_streams, ..PACED };
    let (key, dir) = (ClusterKey::generate()?, bench.new_dir()?);
    let key_file = dir.path().join("key.pem");
    std::fs::write(&key_file, key.to_pem())?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    // A profile needs an endpoint, though nothing is sent to it.
    let referee = Server::referee(bench, &load)?;
    let coordinator = Ours::new(bench, &referee, &load)
        .set("load.requests=unset")
        .set(format!("load.duration={}s", (SETTLED_AFTER + WATCHED_FOR).as_secs()))
        .set(format!("load.start={}/s", load.streams / RAMP.as_secs()))
        .flag(format!("--listen={address}"))
        .flag(format!("--key={}", key_file.display()))
        .flag(format!("--expect={WORKERS}"))
        .flag(format!("--wait={}s", PATIENCE.as_secs()))
        .start()?;

    let id = coordinator.process.id();
    let workers = std::thread::spawn(move || {
        let work = async { timeout(PATIENCE, serve(&address, &key, &load, id)).await };
        LocalSet::new().block_on(&runtime()?, work).context("the simulated workers gave up")?
    });
    let ended = coordinator.finish()?;
    let (mut figures, replies) = workers.join().map_err(|_| anyhow!("a worker panicked"))??;
    let reported = ended.summary.count("/overall/requests/succeeded")?;
    ensure!(reported == replies, "{reported} requests were reported, and {replies} made up");
    figures
        .push(Figure::new("coordinator's peak memory, MB", ended.usage.peak_mb()).at_most(512.0));
    Ok(figures)
}

/// Gives the figures of the steady part, and how many replies there were in all.
async fn serve(
    address: &str,
    key: &ClusterKey,
    load: &Load,
    coordinator: u32,
) -> Result<(Vec<Figure>, u64)> {
    let (fleet, mut workers) = (Rc::new(Fleet::new(load)), JoinSet::new());
    for number in 0..WORKERS {
        let client = loop {
            match proto::dial(&proto::Address { coordinator: address.into(), proxy: None }, key)
                .await
            {
                Ok(client) => break client,
                Err(error) => _ = cpu_so_far(coordinator).context(error)?,
            }
            sleep(Duration::from_millis(20)).await;
        };
        let fleet = fleet.clone();
        workers.spawn_local(async move { simulated_worker::serve(number, client, &fleet).await });
    }
    let all_served = async {
        while let Some(served) = workers.join_next().await {
            served??;
        }
        Ok(())
    };
    let (figures, ()) = tokio::try_join!(watch(&fleet, coordinator), all_served)?;
    Ok((figures, fleet.traffic.borrow().replies))
}

async fn watch(fleet: &Fleet, coordinator: u32) -> Result<Vec<Figure>> {
    fleet.load_began.notified().await;
    sleep(SETTLED_AFTER).await;
    let (since, cpu_before, before) =
        (Instant::now(), cpu_so_far(coordinator)?, *fleet.traffic.borrow());
    sleep(WATCHED_FOR).await;
    let (cpu, after) = (cpu_so_far(coordinator)? - cpu_before, *fleet.traffic.borrow());
    let seconds = since.elapsed().as_secs_f64();
    let frames = (after.frames - before.frames) as f64;
    Ok(vec![
        Figure::new("streams", before.streams as f64),
        Figure::new("replies a second", (after.replies - before.replies) as f64 / seconds),
        Figure::new("frames a second", frames / seconds),
        Figure::new("bytes a frame", (after.frame_bytes - before.frame_bytes) as f64 / frames),
        Figure::new(
            "bytes of leases a frame",
            (after.lease_bytes - before.lease_bytes) as f64 / frames,
        ),
        Figure::new("coordinator's cores", cpu.as_secs_f64() / seconds).at_most(1.0),
    ])
}
