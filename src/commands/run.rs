//! `run` and `resume`: everything that can be checked is checked here, before anything is sent.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use common::plan::Plan;
use common::{Micros, Money, RunLog, RunSpec, SecretSource, Secrets, StopReason, Study};
use coordinator::RunClock;
use coordinator::machine::Machine;
use journal::{Journal, RunState};
use profile::Loaded;

use super::estimate::{estimate, open_workload};
use super::{block_on, cores};
use crate::exit::Exit;
use crate::flags::{ClusterFlags, ProfileFlags, WaitFlags};
use crate::launch::local_workers::DEFAULT_REGION;
use crate::launch::{self, Launch, Venue};
use crate::terminal::say;

const RESOLVED_PROFILE: &str = "resolved.toml";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub profile: ProfileFlags,
    /// The directory for the journal and the reports [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// If DIR holds a run, carry it on, or report it again if it is over; for supervisors
    #[arg(long, requires = "out")]
    resume_if_exists: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Args)]
pub struct Resume {
    /// The run's directory
    dir: PathBuf,
    /// Raise the run's spend cap to this
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_spend: Option<Money>,
    /// Take remote workers here [default: where the run did before]
    #[arg(long, value_name = "ADDR", help_heading = "Cluster")]
    listen: Option<String>,
    #[command(flatten)]
    wait: WaitFlags,
}

fn dollars(text: &str) -> Result<Money> {
    let amount = text
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|usd: &f64| *usd > 0.0)
        .map(Money::from_usd);
    amount
        .filter(|amount| *amount <= Money::MAX_CAP)
        .ok_or_else(|| anyhow!("give dollars, up to {}", Money::MAX_CAP))
}

fn time_of_day() -> Micros {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
}

/// The network gets threads of its own, as the coordinator's waits on the disk.
pub fn coordinate(future: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    block_on(cores().min(4), future)
}

impl Run {
    pub fn execute(self, study: Option<Study>) -> Result<Exit> {
        let loaded = self.profile.load()?;
        self.execute_loaded(loaded, study)
    }

    pub fn execute_loaded(self, loaded: Loaded, study: Option<Study>) -> Result<Exit> {
        let ClusterFlags { listen, wait, .. } = &self.cluster;
        if let Some(dir) =
            self.out.as_ref().filter(|dir| self.resume_if_exists && journal::exists(dir))
        {
            let (journal, mut state) = Journal::reopen(dir)?;
            state.spec.expected_workers = self.cluster.expected_workers();
            if state.log.ended && !state.log.suspended {
                return launch::publish(dir);
            }
            return carry_on(
                dir,
                journal,
                state,
                loaded.inline_secrets,
                listen.clone(),
                wait,
                None,
            );
        }
        let spec = RunSpec {
            study,
            listen: listen.clone(),
            expected_workers: self.cluster.expected_workers(),
            profile_path: self.profile.profile.map(std::path::absolute).transpose()?,
            ..RunSpec::default()
        };
        start(spec, loaded, self.out, wait)
    }
}

/// Starts a new run. `spec` says where and how; the rest of it is filled in here.
pub fn start(
    spec: RunSpec,
    loaded: Loaded,
    out: Option<PathBuf>,
    wait: &WaitFlags,
) -> Result<Exit> {
    let Loaded { mut plan, inline_secrets, resolved_toml } = loaded;
    plan.telemetry.tracing = telemetry::wants_traces(&plan.telemetry);
    check_regions(&plan, &spec)?;
    let workload = open_workload(&plan)?;
    let estimate = estimate(&plan, spec.study.as_ref(), &workload, &spec.expected_workers);
    if estimate.endpoints.iter().any(|endpoint| endpoint.figures.says_something()) {
        say(format_args!("{estimate}\n"));
    }
    if let Some(reason) = profile::missing_cap(&plan) {
        bail!(reason);
    }
    let secrets = profile::read_secrets(&plan, &inline_secrets)?;
    coordinate(async {
        let venue = Venue::open(spec.listen.as_deref(), wait.key.as_deref()).await?;
        let (clock, version) =
            (RunClock::starting_at(Micros::ZERO), env!("CARGO_PKG_VERSION").into());
        let listen = venue.remote_address();
        let spec = RunSpec {
            id: common::RunId(rand::random()),
            started: time_of_day(),
            version,
            plan,
            listen,
            ..spec
        };
        let telemetry = telemetry::Telemetry::start(&spec, &secrets, &Default::default()).await?;
        let dir = out.unwrap_or_else(|| {
            let time =
                humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "-");
            Path::new("runs").join(format!("{time}-{}", &spec.name()[..4]))
        });
        check_is_free(&dir)?;
        let journal = Journal::create(&dir, &spec)?;
        let resolved = dir.join(RESOLVED_PROFILE);
        std::fs::write(&resolved, resolved_toml)
            .map_err(|error| anyhow!("cannot write {}: {error}", resolved.display()))?;
        let machine = Machine::start(spec, workload, clock.now(), wait.wait.into());
        Launch { dir, machine, journal, clock, venue, secrets, inline_secrets, telemetry }
            .run()
            .await
    })
}

/// A misspelt region would send its load to the default URL. Remote workers that were only
/// counted have no regions yet, so for them the report warns instead.
fn check_regions(plan: &Plan, spec: &RunSpec) -> Result<()> {
    let unnamed = spec.listen.is_none().then_some(DEFAULT_REGION);
    let regions = spec.expected_workers.iter().map(|(region, _)| region.as_deref().or(unnamed));
    let Some(regions) = regions.collect::<Option<Vec<_>>>() else { return Ok(()) };
    if let Some(missing) =
        plan.named_regions().into_iter().find(|name| !regions.contains(&name.as_str()))
    {
        let flag = if unnamed.is_some() { "--workers" } else { "--expect" };
        let regions = regions.join(", ");
        bail!(
            "the profile has settings for region {missing}, but the workers are in {regions}; name it in {flag}, as in {missing}=1, or take it out of the profile"
        );
    }
    Ok(())
}

/// A run's reports outlive its journal when someone deletes that to save space.
fn check_is_free(dir: &Path) -> Result<()> {
    let mut outputs = report::file_names().chain([RESOLVED_PROFILE]);
    match outputs.find(|name| dir.join(name).exists()) {
        _ if dir.is_file() => bail!("{} is a file, and --out takes a directory", dir.display()),
        Some(name) if !journal::exists(dir) => {
            bail!("{} already holds {name}; choose another directory", dir.display())
        }
        _ => Ok(()),
    }
}

impl Resume {
    pub fn execute(self) -> Result<Exit> {
        let (journal, mut state) = Journal::reopen(&self.dir)?;
        let (spec, log) = (&state.spec, &state.log);
        match (self.max_spend, log.cap.or(spec.plan.max_spend)) {
            (Some(_), None) => bail!("this run has no cap to raise"),
            (Some(new), Some(old)) if new < old => {
                bail!("--max-spend can only raise the cap, which is {old}")
            }
            _ => {}
        }
        let over = why_it_is_over(log, self.max_spend);
        over.iter().for_each(say);
        if over.is_some() && log.ended {
            return launch::publish(&self.dir);
        }
        // A run that is over but died in its drain only finishes that.
        state.log.suspended = over.is_none();
        // Keys that are written in the profile are never stored, so they are read from it again.
        let has_inline_secrets = spec
            .plan
            .credentials()
            .any(|credential| matches!(credential.source, SecretSource::Profile(_)));
        let inline_secrets = match spec.profile_path.as_ref().filter(|_| has_inline_secrets) {
            Some(path) => profile::load(path, &[], spec.plan.seed)?.inline_secrets,
            None => Secrets::new(),
        };
        carry_on(&self.dir, journal, state, inline_secrets, self.listen, &self.wait, self.max_spend)
    }
}

fn why_it_is_over(log: &RunLog, new_cap: Option<Money>) -> Option<String> {
    use StopReason::*;
    match log.stop.as_ref()?.reason {
        Interrupted | NoWorkers | Quota | KeyRejected | ErrorRate => None,
        SpendCap if new_cap > log.cap => None,
        SpendCap => Some(
            "This run has reached its spend cap. To carry it on, raise that with --max-spend."
                .into(),
        ),
        reason => Some(format!("This run is over ({reason}), so there is nothing to carry on.")),
    }
}

fn carry_on(
    dir: &Path,
    journal: Journal,
    state: RunState,
    inline_secrets: Secrets,
    listen: Option<String>,
    wait: &WaitFlags,
    cap: Option<Money>,
) -> Result<Exit> {
    let spec = &state.spec;
    if listen.is_some() && spec.listen.is_none() {
        bail!("this run is on local workers, so it takes no --listen");
    }
    let workload = open_workload(&spec.plan)?;
    let secrets = profile::read_secrets(&spec.plan, &inline_secrets)?;
    say(format_args!("Carrying on run {} with the profile that it began with.", spec.name()));
    coordinate(async {
        let venue = Venue::open(
            listen.as_ref().or(state.spec.listen.as_ref()).map(String::as_str),
            wait.key.as_deref(),
        )
        .await?;
        let telemetry = telemetry::Telemetry::start(&state.spec, &secrets, &state.cells).await?;
        // Run time never goes back, whatever the time of day has done.
        let clock = RunClock::starting_at(
            (time_of_day() - state.spec.started).max(state.log.now + Micros(1)),
        );
        let machine = Machine::resume(state, workload, clock.now(), wait.wait.into(), cap);
        Launch {
            dir: dir.into(),
            machine,
            journal,
            clock,
            venue,
            secrets,
            inline_secrets,
            telemetry,
        }
        .run()
        .await
    })
}
