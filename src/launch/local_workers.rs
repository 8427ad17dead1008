//! Workers as child processes. They speak the same protocol as remote ones.
//!
//! A child's standard input closes when its parent dies. It then drains, and writes the results that
//! were not stored to its standard output. That is a file in the run's directory, which stays locked
//! for as long as the child lives.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use proto::{ClusterKey, LastResults, Message};

use crate::terminal::say;

pub const DEFAULT_REGION: &str = "local";
/// A `--key` that means: read it from standard input, and drain when that closes.
pub const KEY_FROM_PARENT: &str = "-";
const LOOK_EVERY: Duration = Duration::from_secs(1);
const RESULTS_FOLDER: &str = "workers";
const LOCK_TRIED_EVERY: Duration = Duration::from_millis(50);

/// Dropping it lets them drain, as a crash would.
pub struct LocalWorkers {
    workers: Vec<(Command, Child)>,
    key_line: String,
}

fn spawn(command: &mut Command, key_line: &str) -> Result<Child> {
    let mut child = command.spawn().map_err(|error| anyhow!("cannot start a worker: {error}"))?;
    child.stdin.iter_mut().try_for_each(|stdin| writeln!(stdin, "{key_line}"))?;
    Ok(child)
}

fn results_file(dir: &Path) -> std::io::Result<File> {
    let folder = dir.join(RESULTS_FOLDER);
    fs::create_dir_all(&folder)?;
    let file = File::create_new(folder.join(format!("{:016x}", rand::random::<u64>())))?;
    file.lock()?;
    Ok(file)
}

/// What the workers of a coordinator that died have left, once they have drained. One that was
/// killed, or is not done within `patience`, leaves nothing.
pub fn last_results(dir: &Path, patience: Duration) -> Result<Vec<LastResults>> {
    let (folder, started) = (dir.join(RESULTS_FOLDER), Instant::now());
    let (mut all, mut has_said) = (Vec::new(), false);
    for entry in folder.exists().then(|| fs::read_dir(&folder)).transpose()?.into_iter().flatten() {
        let path = entry?.path();
        let file = File::open(&path)?;
        while file.try_lock().is_err() && started.elapsed() < patience {
            if !std::mem::replace(&mut has_said, true) {
                say("Waiting for the requests that were in flight when the run stopped.");
            }
            std::thread::sleep(LOCK_TRIED_EVERY);
        }
        all.extend(LastResults::decode_length_delimited(&fs::read(&path)?[..]));
    }
    Ok(all)
}

impl LocalWorkers {
    pub fn start(
        wanted: &[(Option<String>, u32)],
        coordinator: SocketAddr,
        key: &ClusterKey,
        dir: &Path,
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
                        ["TOKENSTORM_LOG", "RUST_LOG"]
                            .into_iter()
                            .find_map(std::env::var_os)
                            .unwrap_or("warn".into()),
                    )
                    .env_remove("TOKENSTORM_PROXY")
                    .stdin(Stdio::piped())
                    .stdout(results_file(dir).context("cannot make a file for a worker's results")?)
                    // Ctrl-C is for the coordinator, which drains them.
                    .process_group(0);
                let child = spawn(&mut command, &all.key_line)?;
                all.workers.push((command, child));
            }
        }
        Ok(all)
    }

    /// Replaces any that is killed, since no other worker can ever join.
    pub async fn supervise(&mut self) -> std::convert::Infallible {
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

    /// For a run that has ended: the journal has all their results.
    pub fn dismiss(mut self, dir: &Path) {
        self.workers.iter_mut().for_each(|(_, child)| _ = child.kill());
        self.workers.iter_mut().for_each(|(_, child)| _ = child.wait());
        // Results that are left behind are never counted twice.
        let _ = fs::remove_dir_all(dir.join(RESULTS_FOLDER));
    }
}

/// The child's end.
pub fn key_from_parent() -> Result<ClusterKey> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(ClusterKey::from_pem(
        &serde_json::from_str::<String>(&line).map_err(|_| proto::KeyError::NotAKey)?,
    )?)
}

/// The key dies with the parent, so after this no coordinator can reach the child.
pub async fn parent_is_gone() {
    let (gone, seen) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        drop(gone);
    });
    let _ = seen.await;
}

pub fn leave_results(results: &LastResults) -> Result<()> {
    let mut file = std::io::stdout();
    file.write_all(&results.encode_length_delimited_to_vec())?;
    Ok(file.flush()?)
}
