//! Workers as child processes. They speak the same protocol as remote ones.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Result, anyhow, bail};
use proto::ClusterKey;

pub const DEFAULT_REGION: &str = "local";
/// A `--key` that means: read it from standard input, and end when that closes.
pub const KEY_FROM_PARENT: &str = "-";
const MOST_LOCAL_WORKERS: u32 = 256;

/// Dropping it ends them.
pub struct LocalWorkers(Vec<Child>);

impl LocalWorkers {
    pub fn start(
        wanted: &[(Option<String>, u32)],
        coordinator: SocketAddr,
        key: &ClusterKey,
    ) -> Result<Self> {
        let total: u32 = wanted.iter().map(|(_, count)| count).sum();
        if total > MOST_LOCAL_WORKERS {
            bail!(
                "one machine runs at most {MOST_LOCAL_WORKERS} workers, and one worker already uses every core"
            );
        }
        let cores = (std::thread::available_parallelism()?.get() / total.max(1) as usize).max(1);
        let key_line = serde_json::to_string(&key.to_pem())?;
        let mut workers = Self(Vec::new());
        for (region, count) in wanted {
            let region = region.as_deref().unwrap_or(DEFAULT_REGION);
            for number in 1..=*count {
                let child = Command::new(std::env::current_exe()?)
                    .args(["worker", "--join", &coordinator.to_string(), "--key", KEY_FROM_PARENT])
                    .args([
                        format!("--region={region}"),
                        format!("--name={region}-{number}"),
                        format!("--cores={cores}"),
                    ])
                    .env(
                        "TOKENSTORM_LOG",
                        std::env::var_os("TOKENSTORM_LOG").unwrap_or("warn".into()),
                    )
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    // Ctrl-C is for the coordinator, which drains them.
                    .process_group(0)
                    .spawn();
                let child = workers
                    .0
                    .push_mut(child.map_err(|error| anyhow!("cannot start a worker: {error}"))?);
                child.stdin.iter_mut().try_for_each(|stdin| writeln!(stdin, "{key_line}"))?;
            }
        }
        Ok(workers)
    }
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill());
        self.0.iter_mut().for_each(|child| _ = child.wait());
    }
}

/// The child's end. Its key dies with its parent, so it could never deliver anything after that.
pub fn key_from_parent() -> Result<ClusterKey> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    });
    Ok(ClusterKey::from_pem(
        &serde_json::from_str::<String>(&line).map_err(|_| proto::KeyError::NotAKey)?,
    )?)
}
