//! Workers as child processes. They speak the same protocol as remote ones.

use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use proto::ClusterKey;

pub const DEFAULT_REGION: &str = "local";
/// A `--key` that means: read it from standard input, and end when that closes.
pub const KEY_FROM_PARENT: &str = "-";
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Dropping it ends them.
pub struct LocalWorkers {
    workers: Vec<(Command, Child)>,
    key_line: String,
}

fn spawn(command: &mut Command, key_line: &str) -> Result<Child> {
    let mut child = command.spawn().map_err(|error| anyhow!("cannot start a worker: {error}"))?;
    child.stdin.iter_mut().try_for_each(|stdin| writeln!(stdin, "{key_line}"))?;
    Ok(child)
}

impl LocalWorkers {
    pub fn start(
        wanted: &[(Option<String>, u32)],
        coordinator: SocketAddr,
        key: &ClusterKey,
    ) -> Result<Self> {
        let total: u32 = wanted.iter().map(|(_, count)| count).sum();
        let cores = (std::thread::available_parallelism()?.get() / total.max(1) as usize).max(1);
        let mut all = Self { workers: Vec::new(), key_line: serde_json::to_string(&key.to_pem())? };
        for (region, count) in wanted {
            let region = region.as_deref().unwrap_or(DEFAULT_REGION);
            for number in 1..=*count {
                let mut command = Command::new(std::env::current_exe()?);
                command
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
                    .process_group(0);
                let child = spawn(&mut command, &all.key_line)?;
                all.workers.push((command, child));
            }
        }
        Ok(all)
    }

    /// Replaces any that is killed, since no other worker can ever join.
    pub async fn supervise(mut self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for (command, child) in &mut self.workers {
                if child
                    .try_wait()
                    .is_ok_and(|status| status.is_some_and(|status| status.signal().is_some()))
                {
                    match spawn(command, &self.key_line) {
                        Ok(replacement) => *child = replacement,
                        Err(error) => tracing::warn!("{error}"),
                    }
                }
            }
        }
    }
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        self.workers.iter_mut().for_each(|(_, child)| _ = child.kill());
        self.workers.iter_mut().for_each(|(_, child)| _ = child.wait());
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
