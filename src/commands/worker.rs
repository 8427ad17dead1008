//! `worker`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::flags::{JoinFlags, read_key};
use crate::launch::local_workers;
use crate::launch::signals::Signals;

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    cluster: JoinFlags,
    /// The region that it sends from
    #[arg(long, value_name = "NAME", default_value = local_workers::DEFAULT_REGION)]
    region: String,
    /// Its name in reports [default: the host's name]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Cores to send on; its share of the load is in proportion [default: all]
    #[arg(long, value_name = "N")]
    cores: Option<NonZeroUsize>,
    /// Accept TCP connections here while it lives, for a supervisor's probes
    #[arg(long, value_name = "ADDR")]
    health_listen: Option<SocketAddr>,
}

impl Worker {
    pub async fn execute(self) -> Result<()> {
        let mut signals = Signals::listen()?;
        let is_local = self.cluster.key.to_str() == Some(local_workers::KEY_FROM_PARENT);
        let key =
            if is_local { local_workers::key_from_parent()? } else { read_key(&self.cluster.key)? };
        if let Some(address) = self.health_listen {
            let listener = TcpListener::bind(address)
                .await
                .map_err(|error| anyhow!("cannot listen on {address}: {error}"))?;
            tokio::spawn(async move {
                loop {
                    if listener.accept().await.is_err() {
                        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                    }
                }
            });
        }
        let name = match self.name {
            Some(name) => name,
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        let cores = self.cores.map_or_else(std::thread::available_parallelism, Ok)?;
        let settings = worker::Settings {
            join: self.cluster.address(),
            key,
            name,
            region: self.region,
            cores,
        };
        let leave = watch::Sender::new(false);
        let twice = async {
            signals.next().await;
            tracing::info!("draining; a second signal stops at once");
            leave.send_replace(true);
            signals.next().await;
        };
        let orphaned = async {
            if is_local {
                local_workers::parent_is_gone().await
            } else {
                std::future::pending().await
            }
        };
        tokio::select! {
            served = worker::serve(settings, leave.subscribe(), orphaned) => {
                served?.iter().try_for_each(local_workers::leave_results)
            }
            () = twice => bail!("stopped before draining, so what was in flight counts as unknown"),
        }
    }
}
