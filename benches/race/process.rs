//! Pinned child processes, and what they use.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// No measurement takes this long, so whatever is still running then has hung.
pub const MAX_LIFE: Duration = Duration::from_secs(20 * 60);
const MEMORY_READ_EVERY: Duration = Duration::from_millis(10);
/// The unit of CPU time in /proc.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub fn pin_self(core: u32) -> Result<()> {
    let mut taskset = Command::new("taskset");
    taskset.args(["-a", "-p", "-c", &core.to_string(), &std::process::id().to_string()]);
    let status = taskset.stdout(Stdio::null()).status().context("cannot run taskset")?;
    ensure!(status.success(), "cannot use core {core}; choose another with --server-core");
    Ok(())
}

/// It inherits no variables, so no proxy, key or collector of the user's plays a part.
pub fn pinned(core: u32, program: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &core.to_string()]).arg(program).stdin(Stdio::null());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Dropping it ends the process.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Usage {
    pub wall: Duration,
    /// User and system time, with that of its children.
    pub cpu: Duration,
    pub own_peak_mb: f64,
    /// The sum of their peaks.
    pub children_peak_mb: f64,
}

impl Usage {
    pub fn peak_mb(&self) -> f64 {
        self.own_peak_mb + self.children_peak_mb
    }

    pub fn cpu_us_per(&self, count: u64) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / count as f64
    }
}

/// A process that is being measured.
pub struct Metered {
    process: Process,
    started: Instant,
}

impl Metered {
    pub fn start(mut command: Command, log: &Path) -> Result<Self> {
        let log = File::create(log)?;
        command.stdout(log.try_clone()?).stderr(log);
        Ok(Self { started: Instant::now(), process: Process(command.spawn()?) })
    }

    pub fn id(&self) -> u32 {
        self.process.0.id()
    }

    /// No other child may be waited for meanwhile, or its CPU would be counted too.
    pub fn finish(mut self) -> Result<(ExitStatus, Usage)> {
        let (id, cpu_before) = (self.id(), cpu_of_ended_children()?);
        let mut peaks = BTreeMap::new();
        let status = loop {
            let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))
                .context("this kernel does not list a process's children")?;
            let family = children.split_whitespace().flat_map(str::parse).chain([id]);
            // The latest reading is the right one: until it execs, a child shows its parent's.
            peaks.extend(family.filter_map(|id| Some((id, peak_mb(id)?))));
            std::thread::sleep(MEMORY_READ_EVERY);
            if let Some(status) = self.process.0.try_wait()? {
                break status;
            }
            ensure!(self.started.elapsed() < MAX_LIFE, "the client has hung");
        };
        let usage = Usage {
            wall: self.started.elapsed(),
            cpu: cpu_of_ended_children()? - cpu_before,
            own_peak_mb: peaks.remove(&id).unwrap_or(f64::NAN),
            children_peak_mb: peaks.values().sum(),
        };
        Ok((status, usage))
    }
}

fn cpu_of_ended_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

fn peak_mb(id: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kibibytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

/// The user and system time of a process that is still running.
pub fn cpu_so_far(id: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("cannot read a process's CPU time")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(CLOCK_TICK * ticks.sum::<Result<u32, _>>()?)
}
